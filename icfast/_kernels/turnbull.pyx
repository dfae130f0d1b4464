"""Turnbull's innermost intervals, and running sums along the chain of nodes between them.

Node k is the point just after the k-th interval, counting from 1; node 0 is before them all.
Several chains may lie end to end, with `starts` marking the first node of each.
"""

import numpy as np

from libc.math cimport INFINITY


def rank_bounds(
    const double[::1] left, const Py_ssize_t[::1] left_ends,
    const double[::1] right, const Py_ssize_t[::1] right_ends,
):
    """Each bound's node, the intervals, and the number of them up to the end of each stratum.

    Open `left` and closed `right` bounds are sorted within strata, which stop at the `ends`.
    """
    cdef Py_ssize_t s, i = 0, j = 0, k = 0, take_left, pending = 0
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
                left_node[i] = right_node[j] = k
                i, j, pending = i + take_left, j + 1 - take_left, take_left
            if i < left_ends[s] or pending:
                intervals[k, 0] = left[left_ends[s] - 1]
                intervals[k, 1] = right[j] if j < right_ends[s] else INFINITY
                left_node[i:left_ends[s]] = k
                k += 1
            right_node[j:right_ends[s]] = k
            i, j, pending, totals[s] = left_ends[s], right_ends[s], 0, k
    return (
        np.asarray(left_node), np.asarray(right_node), np.asarray(intervals[:k]), np.asarray(totals)
    )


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

    `gradient` is by each node's level. Returns those nodes after node 0, which of them start a
    chain, and the position among them that every node follows, with one more for infinity.
    """
    cdef Py_ssize_t k, best = 0, count = 0, size = starts.shape[0], current = 0
    cdef double total = 0.0, most = 0.0
    cdef unsigned char[::1] chosen = np.zeros(size, np.uint8)
    cdef Py_ssize_t[::1] label = np.zeros(size + 1, np.intp)
    for k in reversed(range(1, size)):
        total += gradient[k]
        if jumps[k] != 0.0 or (starts[k] and first_is_free):
            chosen[k] = True
        elif total > most:
            best, most = k, total
        if chosen[k] or starts[k]:
            chosen[best], best, most = True, 0, 0.0
            total = 0.0 if starts[k] else total
    chosen[0] = True
    nodes = np.flatnonzero(chosen)
    cdef unsigned char[::1] first = np.zeros(len(nodes), np.uint8)
    for k in range(1, size):
        current = 0 if starts[k] else current
        if chosen[k]:
            count += 1
            first[count], current = current == 0, count
        label[k] = current
    label[size] = count + 1
    return nodes, np.asarray(first), np.asarray(label)


def merge_pairs(
    const Py_ssize_t[::1] lower, const Py_ssize_t[::1] upper, const double[::1] weights,
    const Py_ssize_t[::1] label, bint edges_only,
):
    """Relabel rows sorted by `lower`, and add up the weights of those that become the same.

    With `edges_only`, rows that reach the first or the last label are left out.
    """
    cdef Py_ssize_t i, a, b, n = lower.shape[0], last = label[label.shape[0] - 1]
    cdef Py_ssize_t count = 0, run = 0, previous = -1, at
    cdef Py_ssize_t[::1] slot = np.full(last + 1, -1, np.intp)
    cdef Py_ssize_t[::1] first = np.empty(n, np.intp), second = np.empty(n, np.intp)
    cdef double[::1] total = np.empty(n)
    with nogil:
        for i in range(n):
            a, b = label[lower[i]], label[upper[i]]
            if edges_only and (a == 0 or b == last):
                continue
            if a != previous:
                previous, run = a, count
            at = slot[b]
            if at < run:
                at = slot[b] = count
                first[at], second[at], total[at] = a, b, 0.0
                count += 1
            total[at] += weights[i]
    return np.asarray(first[:count]), np.asarray(second[:count]), np.asarray(total[:count])
