"""Rare features by their carriers alone: finding them, and products between features."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from icfast._kernels.base.arrays cimport doubles, flags, indices

cnp.import_array()


def packed_departures(packed, Py_ssize_t n_samples, by_code):
    """A packed variant's samples and their values, but for those of the code whose value is 0."""
    cdef Py_ssize_t first, i, count = 0
    cdef const uint8_t* codes = flags(packed, (n_samples + 3) // 4)
    cdef const double* value = doubles(by_code, 4)
    cdef uint64_t word = 0, usual = 0, others, low_bits = 0x5555555555555555ULL
    for i in range(4):
        if value[i] == 0.0:
            usual = i * low_bits
    samples, values = np.empty(n_samples + 32, np.intp), np.empty(n_samples + 32)
    cdef Py_ssize_t* at = indices(samples, n_samples)
    cdef double* x = doubles(values, n_samples)
    with nogil:
        for first from 0 <= first < n_samples by 32:
            if first + 32 <= n_samples:
                memcpy(&word, codes + (first >> 2), 8)
            else:
                memcpy(&word, codes + (first >> 2), (n_samples - first + 3) >> 2)
            others = word ^ usual
            others = (others | (others >> 1)) & low_bits
            while others:
                i, others = lowest_bit(others) >> 1, others & (others - 1)
                at[count], x[count] = first + i, value[(word >> (2 * i)) & 3]
                count += first + i < n_samples
    return samples[:count].copy(), values[:count].copy()


def sparse_gram(starts, rows, values, weights):
    """X' diag(weights) X, for the compressed columns that `starts` delimits.

    Each entry is linked to the one before it in its row, so only the pairs that meet are visited.
    """
    cdef Py_ssize_t j, k, other, m = len(starts) - 1, n = len(weights)
    cdef const Py_ssize_t* start = indices(starts, m + 1)
    cdef Py_ssize_t first = start[0], size = start[m] - start[0]
    cdef const Py_ssize_t* row = indices(rows, start[m]) + first
    cdef const double* x = doubles(values, start[m]) + first
    cdef const double* weight = doubles(weights, n)
    lower, links = np.zeros((m, m)), np.empty(2 * size + n, np.intp)
    cdef double* out = doubles(lower, m * m)
    cdef Py_ssize_t* before = indices(links, 2 * size + n)
    cdef Py_ssize_t* column = before + size
    cdef Py_ssize_t* latest = column + size
    cdef double weighted
    with nogil:
        for k in range(size):
            latest[row[k]] = -1
        for j in range(m):
            for k in range(start[j] - first, start[j + 1] - first):
                before[k], column[k], latest[row[k]] = latest[row[k]], j, k
                weighted, other = x[k] * weight[row[k]], k
                while other >= 0:
                    out[j * m + column[other]] += weighted * x[other]
                    other = before[other]
    return lower + np.tril(lower, -1).T
