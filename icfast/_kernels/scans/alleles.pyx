# icfast: vectorised
"""Counts of alleles and of missing genotypes.

Each function fills `out`, (features, 4): over the samples that are `used`, the sum of the copies
and the number missing; over all samples, whether any value is no genotype, and whether a missing
one is written as a code that the other kernels would take for a value.
"""

cimport numpy as cnp
from libc.stdint cimport int8_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from icfast._kernels.base.arrays cimport checked_data, doubles, flags, indices
from icfast._kernels.base.scratch cimport prefetch

cnp.import_array()

cdef enum:
    LINE = 256  # values that are added side by side
    DEPTH = 32  # lines whose sums still fit in the values' own type
    WORDS = 24  # of packed genotypes, whose counts by byte still fit in a byte

ctypedef fused number:
    double
    float
    int8_t


def count_packed(cnp.ndarray values, used, out):
    """`values` is (bytes, variants) in PLINK's codes; `used` has each sample's low bit likewise."""
    cdef Py_ssize_t j, k, n = values.shape[0], m = values.shape[1], stride = values.strides[1]
    if values.dtype != "u1" or (n > 1 and values.strides[0] != 1):
        raise TypeError("values must be bytes, adjacent within a variant")
    cdef const uint8_t* data = <const uint8_t*>cnp.PyArray_DATA(values)
    cdef const uint8_t* mask = flags(used, n)
    cdef double* totals = doubles(out, 4 * m)
    cdef uint8_t[2][8 * WORDS] last
    cdef Py_ssize_t whole = n - n % (8 * WORDS)
    memset(last, 0, sizeof(last))
    memcpy(last[1], mask + whole, n - whole)
    with nogil:
        for j in range(m):
            for k from 0 <= k < whole by 8 * WORDS:
                prefetch(data + j * stride + k + 16 * 8 * WORDS, 8 * WORDS)
                add_words(data + j * stride + k, mask + k, totals + 4 * j)
            memcpy(last[0], data + j * stride + whole, n - whole)
            add_words(last[0], last[1], totals + 4 * j)


cdef inline void add_words(const uint8_t* data, const uint8_t* mask, double* total) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint64_t word = 0, used = 0, carries, copies = 0, missing = 0
    for i in range(WORDS):
        memcpy(&word, data + 8 * i, 8)
        memcpy(&used, mask + 8 * i, 8)
        carries = ~word & used
        copies += by_byte(carries + (carries & ~(word >> 1)))
        missing += by_byte(word & ~(word >> 1) & used)
    total[0] += across_bytes(copies)
    total[1] += across_bytes(missing)


cdef inline uint64_t by_byte(uint64_t word) noexcept nogil:
    """The sum of the four two-bit numbers in each byte."""
    word = (word & 0x3333333333333333ULL) + ((word >> 2) & 0x3333333333333333ULL)
    return (word + (word >> 4)) & 0x0F0F0F0F0F0F0F0FULL


cdef inline int across_bytes(uint64_t word) noexcept nogil:
    word = (word & 0x00FF00FF00FF00FFULL) + ((word >> 8) & 0x00FF00FF00FF00FFULL)
    return (word * 0x0001000100010001ULL) >> 48


def count_dense(cnp.ndarray values, used, out):
    """`values` is (samples, features), of float64, float32 or int8, contiguous along one axis.
    `used` is 1 or 0, in the same type."""
    cdef Py_ssize_t n = values.shape[0], m = values.shape[1], size = cnp.PyArray_ITEMSIZE(values)
    cdef Py_ssize_t down = values.strides[0], across = values.strides[1]
    if values.dtype not in ("f8", "f4", "i1") or size not in (down, across):
        raise TypeError("values must be float64, float32 or int8, and contiguous along one axis")
    cdef const char* data = <const char*>cnp.PyArray_DATA(values)
    cdef const void* mask = checked_data(used, cnp.PyArray_TYPE(values), n)
    cdef double* totals = doubles(out, 4 * m)
    with nogil:
        if size == 8:
            sweep(data, down, across, n, m, <const double*>mask, totals)
        elif size == 4:
            sweep(data, down, across, n, m, <const float*>mask, totals)
        else:
            sweep(data, down, across, n, m, <const int8_t*>mask, totals)


cdef void sweep(
    const char* data, Py_ssize_t down, Py_ssize_t across, Py_ssize_t n, Py_ssize_t m,
    const number* used, double* totals,
) noexcept nogil:
    cdef Py_ssize_t a, i, j, k, top
    cdef number[4 * LINE] sums
    cdef const number* line
    if down == sizeof(number):
        for j in range(m):
            line = <const number*>(data + j * across)
            for top from 0 <= top < n by DEPTH * LINE:
                memset(sums, 0, sizeof(sums))
                for i from top <= i < min(top + DEPTH * LINE, n) by LINE:
                    prefetch(line + i + 2 * LINE, LINE * sizeof(number))
                    if i + LINE <= n and are_copies(line + i):
                        for a in range(LINE):
                            sums[a] += line[i + a] * used[i + a]
                        continue
                    for a in range(min(LINE, n - i)):
                        add_value(line[i + a], used[i + a], &sums[a])
                for k in range(4):
                    totals[4 * j + k] += across_line(&sums[k * LINE])
                if totals[4 * j + 2]:
                    break
        return
    for top from 0 <= top < n by DEPTH:
        for j from 0 <= j < m by LINE:
            memset(sums, 0, sizeof(sums))
            for i in range(top, min(top + DEPTH, n)):
                line = <const number*>(data + i * down) + j
                prefetch(line + LINE, LINE * sizeof(number))
                if j + LINE <= m and are_copies(line):
                    for a in range(LINE if used[i] else 0):
                        sums[a] += line[a]
                    continue
                for a in range(min(LINE, m - j)):
                    add_value(line[a], used[i], &sums[a])
            for a in range(min(LINE, m - j)):
                for k in range(4):
                    totals[4 * (j + a) + k] += sums[k * LINE + a]


cdef inline bint are_copies(const number* line) noexcept nogil:
    """Whether a line's values all lie from 0 to 2. As unsigned bits, only those are at most 2."""
    cdef Py_ssize_t a
    cdef uint8_t byte = 0
    cdef uint32_t single = 0, most_single = 0
    cdef uint64_t word = 0, most_word = 0
    for a in range(LINE):
        if number is int8_t:
            byte = max(byte, <uint8_t>line[a])
        elif number is float:
            memcpy(&single, line + a, 4)
            most_single = max(most_single, single)
        else:
            memcpy(&word, line + a, 8)
            most_word = max(most_word, word)
    return byte <= 2 and most_single <= 0x40000000U and most_word <= 0x4000000000000000ULL


cdef inline void add_value(number x, number used, number* sums) noexcept nogil:
    """To four sums that are `LINE` apart."""
    cdef number zero = 0, one = 1
    cdef uint8_t is_copies, is_code, is_missing
    if number is int8_t:
        is_copies, is_code, is_missing = <uint8_t>x <= 2, x == -9, x == -127
    else:  # a dosage may be rounded to just above 2
        is_copies = (x >= zero) & (x <= <number>2.001)
        is_code, is_missing = (x == <number>-9) | (x == <number>-127), x != x
    sums[0] += x if is_copies & (used != zero) else zero
    sums[LINE] += used if is_code | is_missing else zero
    sums[2 * LINE] += zero if is_copies | is_code | is_missing else one
    sums[3 * LINE] += one if is_code else zero


cdef inline double across_line(const number* sums) noexcept nogil:
    cdef Py_ssize_t a, k
    cdef int whole = 0
    cdef double[8] parts = [0, 0, 0, 0, 0, 0, 0, 0]
    if number is int8_t:
        for a in range(LINE):
            whole += sums[a]
        return whole
    else:
        for a from 0 <= a < LINE by 8:
            for k in range(8):
                parts[k] += sums[a + k]
        for k in range(1, 8):
            parts[0] += parts[k]
        return parts[0]


def count_sparse(starts, samples, values, used, out):
    """Compressed columns of float64. `used` is 1 or 0, as float64."""
    cdef Py_ssize_t i, j, k, m = len(starts) - 1
    cdef const Py_ssize_t* start = indices(starts, m + 1)
    cdef const Py_ssize_t* sample = indices(samples, start[m])
    cdef const double* data = doubles(values, start[m])
    cdef const double* mask = doubles(used, 0)
    cdef double* totals = doubles(out, 4 * m)
    cdef double[4 * LINE] sums
    cdef double copies
    with nogil:
        for j in range(m):
            for k in range(4):
                sums[k * LINE] = 0
            copies = 0
            for i in range(start[j], start[j + 1]):
                if (data[i] >= 0) & (data[i] <= 2):
                    copies += data[i] * mask[sample[i]]
                else:
                    add_value(data[i], mask[sample[i]], &sums[0])
                    if sums[2 * LINE]:
                        break
            sums[0] += copies
            for k in range(4):
                totals[4 * j + k] = sums[k * LINE]
