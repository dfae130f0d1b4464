"""Cuts subjects' episodes into the truncated rows of a plain regression."""

cimport numpy as cnp
from libc.math cimport INFINITY

from icfast._kernels.base.arrays cimport doubles, indices, unset

cnp.import_array()


cpdef enum Kind:
    FROM_ORIGIN  # the row survives, which is a term of its subject's log-likelihood
    FROM_ENTRY  # likewise, but truncated
    WHOLE_EVENT  # likewise, but it holds the event; the kernels are quicker with these apart
    EVENT  # its hazard is part of an event's interval, which spans several episodes
    NARROW_EVENT  # likewise, but the row is that part as an interval, to keep its digits
    WINDOW  # these two are the same for a window that has a cutoff
    NARROW_WINDOW
    N_KINDS


cdef struct Rows:
    Py_ssize_t size
    Py_ssize_t* episode
    Py_ssize_t* subject
    double* entry
    double* lower
    double* upper


def cut_episodes(subjects, firsts, starts, lowers, uppers, entries, cutoffs, double narrow):
    """For each `Kind`, its rows' episodes, subjects, entries, and lower and upper bounds.

    `firsts` and `starts` are as `Episodes` has them. A span is narrow below this part of its end.
    """
    cdef Py_ssize_t i, k, r, kind, n = len(lowers), size = 0, n_subjects = len(subjects)
    cdef const Py_ssize_t* subject = indices(subjects, n_subjects)
    cdef const Py_ssize_t* first = indices(firsts, n + 1)
    cdef const double* start = doubles(starts, first[n])
    cdef const double* lower = doubles(lowers, n)
    cdef const double* upper = doubles(uppers, n)
    cdef const double* entry = doubles(entries, n)
    cdef const double* cutoff = doubles(cutoffs, n)
    cdef double entered, end, low, high, begin, stop, survived
    cdef bint holds
    cdef Rows[<int>N_KINDS] rows
    for k in range(n_subjects):
        if not 0 <= subject[k] < n:
            raise IndexError("no such subject")
        size += first[subject[k] + 1] - first[subject[k]]
    found = []
    for kind in range(<int>N_KINDS):
        k = size if kind < WINDOW or cutoff else 0
        own = [unset(k, cnp.NPY_INTP if r < 2 else cnp.NPY_DOUBLE) for r in range(5)]
        rows[kind] = Rows(
            0, indices(own[0], k), indices(own[1], k), doubles(own[2], k), doubles(own[3], k),
            doubles(own[4], k),
        )
        found.append(own)
    with nogil:
        for k in range(n_subjects):
            i = subject[k]
            entered, end = entry[i] if entry else 0.0, cutoff[i] if cutoff else INFINITY
            low, high = max(lower[i], entered), min(upper[i], end)
            for r in range(first[i], first[i + 1]):
                begin = max(start[r], entered)
                stop = start[r + 1] if r + 1 < first[i + 1] else INFINITY
                holds = high < INFINITY and begin <= low and begin < high <= stop
                survived = min(low, stop)
                if holds:
                    add(rows + <int>WHOLE_EVENT, r, i, begin, low, high)
                elif begin < survived:
                    add(rows + <int>FROM_ORIGIN + (begin > 0.0), r, i, begin, survived, INFINITY)
                if high < INFINITY and not holds:
                    add_part(rows + <int>EVENT, r, i, begin, stop, low, high, narrow)
                if end < INFINITY:
                    add_part(rows + <int>WINDOW, r, i, begin, stop, entered, end, narrow)
    for kind in range(<int>N_KINDS):
        for column in found[kind]:
            column.resize(rows[kind].size, refcheck=False)  # in place, as no view of it exists
    return found


cdef inline void add_part(
    Rows* rows, Py_ssize_t r, Py_ssize_t i, double begin, double stop, double low, double high,
    double narrow,
) noexcept nogil:
    """The part of (low, high] that lies in this episode, if any."""
    begin, stop = max(begin, low), min(stop, high)
    if begin < stop and low > (1.0 - narrow) * high:
        add(rows + 1, r, i, begin, begin, stop)
    elif begin < stop:
        add(rows, r, i, begin, stop, INFINITY)


cdef inline void add(
    Rows* rows, Py_ssize_t r, Py_ssize_t i, double entry, double lower, double upper
) noexcept nogil:
    cdef Py_ssize_t at = rows.size
    rows.episode[at], rows.subject[at], rows.size = r, i, at + 1
    rows.entry[at], rows.lower[at], rows.upper[at] = entry, lower, upper
