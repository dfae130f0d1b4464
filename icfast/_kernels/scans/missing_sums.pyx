# icfast: vectorised
"""Sums over the samples in which a feature is missing."""

cimport numpy as cnp
from libc.stdint cimport int8_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset

import numpy as np

from icfast._kernels.base.arrays cimport doubles, indices
from icfast._kernels.base.gram cimport LANES, ZEROS, across_lanes, lanes
from icfast._kernels.base.scratch cimport prefetch
from icfast._kernels.scans.carriers cimport lowest_bit
from icfast._kernels.scans.feature_sums cimport load

cnp.import_array()

cdef enum:
    WORDS = 32  # of a bit for each sample
    TILE = 64 * WORDS  # samples whose rows of the table stay cached while every feature visits them
    AT_ONCE = 3  # marks taken from a word in one round
    AHEAD = 4  # features that are on their way from memory
    MISSING_INT8 = -127

cdef extern from *:
    """
    #if ICFAST_LANES == 8
    #define ICFAST_EVERY_OTHER(k) k, k + 2, k + 4, k + 6, k + 8, k + 10, k + 12, k + 14
    #elif ICFAST_LANES == 4
    #define ICFAST_EVERY_OTHER(k) k, k + 2, k + 4, k + 6
    #else
    #define ICFAST_EVERY_OTHER(k) k, k + 2
    #endif
    #if ICFAST_LANES == 1
    #define icfast_every_other(a, b, k) (k ? b : a)
    #elif defined(__clang__)
    #define icfast_every_other(a, b, k) __builtin_shufflevector(a, b, ICFAST_EVERY_OTHER(k))
    #else
    typedef long long icfast_places __attribute__((vector_size(8 * ICFAST_LANES)));
    #define icfast_every_other(a, b, k) \
        __builtin_shuffle(a, b, (icfast_places){ICFAST_EVERY_OTHER(k)})
    #endif
    """
    # Of two vectors end to end, from lane 0 or 1. Compilers do not find this in a loop.
    lanes every_other "icfast_every_other"(lanes first, lanes second, int start) noexcept nogil

cdef double[16] ONES_THEN_ZEROS = [1] * 8 + [0] * 8


cdef struct Visit:
    # One feature in one tile.
    const double* rows
    const Py_ssize_t* strata
    const double* coef
    const double* levels
    double* sums


def residual_sums(cnp.ndarray values, features, table, strata, coefficients, levels):
    """(features, 2): the sums of r e and c e^2 over each one's missing values.

    `values` is (samples, features), of floats or int8; or (bytes, features) in PLINK's codes. A
    sample's row of `table` starts with r and c, and e is its stratum's entry in the feature's
    `levels`, less the product of that row with its `coefficients`. The table has a multiple of 32
    rows and of 8 columns, and `strata` as many entries.
    """
    cdef Py_ssize_t k, top, count, m = len(features), n_strata = levels.shape[1]
    cdef Py_ssize_t n = table.shape[0], width = table.shape[1]
    result = np.zeros((m, 2))
    cdef const Py_ssize_t* feature = indices(features, m)
    cdef const Py_ssize_t* stratum = indices(strata, n)
    cdef const double* by_sample = doubles(table, n * width)
    cdef const double* coef = doubles(coefficients, m * width)
    cdef const double* level = doubles(levels, m * n_strata)
    cdef double* out = doubles(result, 2 * m)
    cdef const char* data = <const char*>cnp.PyArray_DATA(values)
    cdef Py_ssize_t down = values.strides[0], across = values.strides[1]
    cdef int kind = ("u1", "i1", "f4", "f8").index(values.dtype)
    cdef Py_ssize_t per_row = 1 if kind else 4, size = values.shape[0]
    if width % 8 or size * per_row > n or (kind == 0 and down != 1 and size > 1):
        raise TypeError("the table is not padded, or a variant's bytes are not adjacent")
    cdef uint64_t[WORDS] marks
    cdef const char* first
    cdef Visit visit
    with nogil:
        for top from 0 <= top < size * per_row by TILE:
            first = data + top // per_row * down
            count = min(TILE // per_row, size - top // per_row)
            visit.rows, visit.strata = by_sample + top * width, stratum + top if stratum else NULL
            for k in range(m):
                if kind == 0:
                    prefetch(first + feature[min(k + AHEAD, m - 1)] * across, TILE // 4 + 64)
                    mark_packed(<const uint8_t*>first + feature[k] * across, count, marks)
                else:
                    mark_values(first + feature[k] * across, down, count, kind, marks)
                visit.coef, visit.levels = coef + k * width, level + k * n_strata
                visit.sums = out + 2 * k
                if width == 16 and not stratum:  # constants are quicker
                    add_marked(&visit, marks, 16, False)
                else:
                    add_marked(&visit, marks, width, stratum != NULL)
    return result


cdef inline void add_marked(
    const Visit* visit, uint64_t* marks, Py_ssize_t width, bint has_strata
) noexcept nogil:
    """Each lane takes one of the marked samples."""
    cdef uint16_t[TILE + 8] at
    cdef lanes[8] terms
    cdef double[8] slope, curvature, level
    cdef Py_ssize_t a, j, first, count = list_marked(marks, at)
    cdef const double* row
    cdef lanes e, score = ZEROS, square = ZEROS
    memset(at + count, 0, 8 * sizeof(uint16_t))
    for first from 0 <= first < count by LANES:
        for a in range(LANES):
            row = visit.rows + at[first + a] * width
            terms[a] = load(row) * load(visit.coef)
            for j from LANES <= j < width by LANES:
                terms[a] = terms[a] + load(row + j) * load(visit.coef + j)
            slope[a], curvature[a] = row[0], row[1]
            level[a] = visit.levels[visit.strata[at[first + a]] if has_strata else 0]
        e = (load(level) - totals(terms)) * load(ONES_THEN_ZEROS + 8 - min(count - first, 8))
        score, square = score + e * load(slope), square + e * e * load(curvature)
    visit.sums[0] += across_lanes(score)
    visit.sums[1] += across_lanes(square)


cdef inline lanes totals(const lanes* terms) noexcept nogil:
    """Lane a is the sum across `terms[a]`."""
    if LANES <= 2:
        return pairs(terms[0], terms[1]) if LANES == 2 else terms[0]
    cdef lanes four = pairs(pairs(terms[0], terms[1]), pairs(terms[2], terms[3]))
    if LANES == 4:
        return four
    return pairs(four, pairs(pairs(terms[4], terms[5]), pairs(terms[6], terms[7])))


cdef inline lanes pairs(lanes first, lanes second) noexcept nogil:
    return every_other(first, second, 0) + every_other(first, second, 1)


cdef inline Py_ssize_t list_marked(uint64_t* marks, uint16_t* at) noexcept nogil:
    """The places of the marks, which are used up, and their number. As in `carriers`, they are
    taken in rounds, so that no branch depends on a word."""
    cdef Py_ssize_t[WORDS] firsts
    cdef uint64_t mark
    cdef Py_ssize_t i, _, first, kept, count = 0, n = WORDS
    for i in range(WORDS):
        firsts[i] = 64 * i
    while n:
        kept = 0
        for i in range(n):
            mark, first = marks[i], firsts[i]
            for _ in range(AT_ONCE):
                at[count] = first + lowest_bit(mark | <uint64_t>1 << 63)
                count += mark != 0
                mark &= mark - 1
            marks[kept], firsts[kept] = mark, first
            kept += mark != 0
        n = kept
    return count


cdef inline void mark_values(
    const char* column, Py_ssize_t step, Py_ssize_t size, int kind, uint64_t* marks
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef uint64_t mark, is_missing
    cdef const char* cell
    for k in range(WORDS):
        mark = 0
        for i in range(min(64, size - 64 * k)):
            cell = column + (64 * k + i) * step
            if kind == 1:
                is_missing = (<const int8_t*>cell)[0] == MISSING_INT8
            elif kind == 2:
                is_missing = (<const float*>cell)[0] != (<const float*>cell)[0]
            else:
                is_missing = (<const double*>cell)[0] != (<const double*>cell)[0]
            mark |= is_missing << i
        marks[k] = mark


cdef inline void mark_packed(
    const uint8_t* column, Py_ssize_t size, uint64_t* marks
) noexcept nogil:
    """Sets a bit for each code 01. Words are little-endian, as on x86-64 and Arm."""
    cdef uint8_t[16 * WORDS] last
    cdef uint16_t eight = 0
    cdef Py_ssize_t i
    if size < 16 * WORDS:
        column = <uint8_t*>memcpy(memset(last, 0, 16 * WORDS), column, size)
    for i in range(8 * WORDS):
        memcpy(&eight, column + 2 * i, 2)
        eight &= ~(eight >> 1) & 0x5555
        eight = (eight | eight >> 1) & 0x3333
        eight = (eight | eight >> 2) & 0x0F0F
        (<uint8_t*>marks)[i] = <uint8_t>(eight | eight >> 4)
