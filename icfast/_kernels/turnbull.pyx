"""Turnbull's innermost intervals, and running sums along the chain of nodes between them.

Node k is the point just after the k-th interval, counting from 1; node 0 is before them all.
Several chains may lie end to end, with `starts` marking the first node of each.
"""

import numpy as np

from libc.math cimport INFINITY


def rank_bounds(
    const double[::1] left, const Py_ssize_t[::1] left_ends,
    const Py_ssize_t[::1] right_order, const double[::1] right, const Py_ssize_t[::1] right_ends,
):
    """Each bound's node, the intervals, and the number of them up to the end of each stratum.

    Open `left` and closed `right` bounds are sorted within strata, which stop at the `ends`.
    The right bounds' nodes are returned in their order before sorting.
    """
    cdef Py_ssize_t s, at, i = 0, j = 0, k = 0, take_left, pending = 0
    cdef Py_ssize_t[::1] left_node = np.empty(left.shape[0], np.intp)
    cdef Py_ssize_t[::1] right_node = np.empty(right.shape[0], np.intp)
    cdef Py_ssize_t[::1] totals = np.empty(left_ends.shape[0], np.intp)
    cdef double[:, ::1] intervals = np.empty((left.shape[0] + 1, 2))
    with nogil:
        for s in range(left_ends.shape[0]):
            # The order is random, so write both outcomes rather than branch on it.
            while i < left_ends[s] and j < right_ends[s]:
                take_left = left[i] < right[j]
                intervals[k, 0], intervals[k, 1] = left[max(i - 1, 0)], right[j]
                k += pending & (1 - take_left)
                left_node[i] = right_node[right_order[j]] = k
                i, j, pending = i + take_left, j + 1 - take_left, take_left
            if i < left_ends[s] or pending:
                intervals[k, 0] = left[left_ends[s] - 1]
                intervals[k, 1] = right[j] if j < right_ends[s] else INFINITY
                left_node[i:left_ends[s]] = k
                k += 1
            for at in range(j, right_ends[s]):
                right_node[right_order[at]] = k
            i, j, pending, totals[s] = left_ends[s], right_ends[s], 0, k
    return (
        np.asarray(left_node), np.asarray(right_node), np.asarray(intervals[:k]), np.asarray(totals)
    )


def number_nodes(
    const unsigned char[::1] kept, const unsigned char[::1] final, Py_ssize_t[::1] lower,
    Py_ssize_t[::1] upper, Py_ssize_t[::1] entry,
):
    """Renumber bounds in place, with nodes only for intervals that are kept and not final.

    A final interval ends a chain, and an upper bound past it is infinite. Returns the `starts`.
    """
    cdef Py_ssize_t i, k, size = kept.shape[0], count = 0, current = 0, end = size
    cdef Py_ssize_t[::1] node = np.zeros(size, np.intp), chain_end = np.empty(size, np.intp)
    cdef unsigned char[::1] starts = np.zeros(size, np.uint8)
    with nogil:
        for k in range(1, size):
            if final[k]:
                current = 0
            elif kept[k]:
                count += 1
                starts[count], current = current == 0, count
            node[k] = current
        for k in reversed(range(size)):
            chain_end[k], end = end, k if final[k] else end
        for i in range(lower.shape[0]):
            k = node[upper[i]]
            upper[i], lower[i] = k if upper[i] < chain_end[lower[i]] else count + 1, node[lower[i]]
        for i in range(0 if entry is None else entry.shape[0]):
            entry[i] = node[entry[i]]
    return np.asarray(starts[:count + 1])


def pierce(const Py_ssize_t[::1] lower, const Py_ssize_t[::1] upper, unsigned char[::1] chosen):
    """Choose more nodes until each row's (lower, upper] has one; rows are sorted by `lower`."""
    cdef Py_ssize_t i, k, size = chosen.shape[0], latest = size
    cdef Py_ssize_t[::1] following = np.full(size + 1, size, np.intp)
    for k in reversed(range(1, size)):
        following[k - 1] = k if chosen[k] else following[k]
    for i in reversed(range(lower.shape[0])):
        if lower[i] and min(latest, following[lower[i]]) > upper[i]:
            latest = lower[i] + 1
            chosen[latest] = True


def climb(const double[::1] jumps, const unsigned char[::1] starts, bint first_is_free):
    """The running sums of each chain, with a spare place at the end; None if a jump is negative."""
    cdef Py_ssize_t k, size = starts.shape[0]
    cdef double[::1] levels = np.zeros(size + 1)
    cdef double level = 0.0
    cdef bint falls = False
    for k in range(1, size):
        level = jumps[k] if starts[k] else level + jumps[k]
        levels[k] = level
        falls |= (jumps[k] < 0.0) & (not (starts[k] & first_is_free))
    return None if falls else np.asarray(levels)


def working_set(
    const double[::1] jumps, const unsigned char[::1] starts, bint first_is_free,
    const double[::1] gradient,
):
    """The nodes that jump and, in each gap between them, the one where a jump would gain most.

    `gradient` is by each node's level. Returns those nodes after node 0; which of them start a
    chain; each node's label, the position among them that it moves with, and a last label for
    infinity; and the gradient summed by label.
    """
    cdef Py_ssize_t j, k, best = 0, size = starts.shape[0], at = size
    cdef double total = 0.0, most = 0.0
    cdef bint jumping
    cdef Py_ssize_t[::1] found = np.empty(size + 1, np.intp), label = np.empty(size + 1, np.intp)
    found[size] = size
    with nogil:
        for k in reversed(range(1, size)):
            total += gradient[k]
            jumping = (jumps[k] != 0.0) | (starts[k] & first_is_free)
            if (total > most) & (not jumping):
                best, most = k, total
            if jumping | starts[k]:
                at -= best != 0
                found[at] = best if best else found[at]
                at -= jumping
                found[at] = k if jumping else found[at]
                best, most, total = 0, 0.0, 0.0 if starts[k] else total
    cdef Py_ssize_t[::1] nodes = found[at - 1:]
    cdef Py_ssize_t m = nodes.shape[0] - 1, current = 0
    cdef unsigned char[::1] first = np.zeros(m, np.uint8)
    cdef double[::1] sums = np.zeros(m)
    nodes[0] = label[0] = 0
    with nogil:
        for j in range(m):
            first[j] = j > 0 and (current == 0 or starts[nodes[j]])
            current, total, label[nodes[j]] = j, gradient[nodes[j]], j
            for k in range(nodes[j] + 1, nodes[j + 1]):
                current = 0 if starts[k] else current
                total += gradient[k] if current else 0.0
                label[k] = current
            sums[j] = total if j else 0.0
    label[size] = m
    return np.asarray(nodes[:m]), np.asarray(first), np.asarray(label), np.asarray(sums)


def merge_pairs(
    const Py_ssize_t[::1] lower, const Py_ssize_t[::1] upper, const double[::1] weights,
    const Py_ssize_t[::1] label, bint edges_only,
):
    """Relabel rows sorted by `lower`, and add up the weights of those that become the same.

    With `edges_only`, rows that reach the first or the last label are left out.
    """
    cdef Py_ssize_t i, a, b, n = lower.shape[0], last = label[label.shape[0] - 1]
    cdef Py_ssize_t count = 0, run = 0, previous = -1, at, new
    cdef Py_ssize_t[::1] slot = np.full(last + 1, -1, np.intp)
    cdef Py_ssize_t[::1] first = np.empty(n, np.intp), second = np.empty(n, np.intp)
    cdef double[::1] total = np.empty(n)
    with nogil:
        for i in range(n):  # whether a pair is new is random, so there is no branch on it
            a, b = label[lower[i]], label[upper[i]]
            run, previous = run if a == previous else count, a
            first[count], second[count], total[count] = a, b, 0.0
            new = slot[b] < run
            slot[b] = at = slot[b] + new * (count - slot[b])
            total[at] += weights[i]
            count += new
        if edges_only:
            n, count = count, 0
            for i in range(n):
                first[count], second[count], total[count] = first[i], second[i], total[i]
                count += (first[i] != 0) & (second[i] != last)
    return np.asarray(first[:count]), np.asarray(second[:count]), np.asarray(total[:count])
