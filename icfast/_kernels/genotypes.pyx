# icfast: vectorised
"""Products of genotypes, packed four to a byte as in PLINK, with a few vectors.

Four samples have 81 combinations of genotypes. Their contributions are tabulated once for all the
variants, so that a byte then costs one look-up in place of four multiplications.
"""

cimport numpy as cnp
from libc.stdint cimport int8_t, uint8_t
from libc.stdlib cimport free

from icfast._kernels.arrays cimport checked_data, doubles
from icfast._kernels.feature_sums cimport add_scaled, load, store
from icfast._kernels.gram cimport LANES, ZEROS, lanes
from icfast._kernels.scratch cimport allocate

cnp.import_array()

cdef enum:
    PANEL = 24  # columns of the basis that are tabulated at once
    TABLE = 81 * PANEL
    SPAN = 8  # bytes of a variant that are added while its sums are in registers
    MISSING = 1  # the two-bit code; 3, 2 and 0 are 0, 1 and 2 copies
    MISSING_INT8 = -127

cdef int[256] ENTRY  # where a byte's entry starts in its table, counting missing as 0 copies
for _byte in range(256):
    ENTRY[_byte] = PANEL * sum([(2, 0, 1, 0)[(_byte >> 2 * _k) & 3] * 3**_k for _k in range(4)])


def add_genotypes(cnp.ndarray packed, basis, doubled, sums, gaps):
    """Add g @ basis to `sums`, and the basis at missing values to `gaps`.

    `packed` is (bytes, variants) with any strides. `basis` has four rows for each byte,
    and a multiple of 24 columns. Two copies count `doubled[k]` in column k.
    """
    cdef Py_ssize_t b, j, k, first, n, n_bytes = packed.shape[0], m = packed.shape[1]
    cdef Py_ssize_t width = basis.shape[1], per_byte = packed.strides[0], per_j = packed.strides[1]
    if packed.dtype != "u1" or width % PANEL:
        raise TypeError("packed must hold bytes, and the basis a multiple of 24 columns")
    cdef const uint8_t* data = <const uint8_t*>cnp.PyArray_DATA(packed)
    cdef const double* rows = doubles(basis, 4 * n_bytes * width)
    cdef const double* twice = doubles(doubled, width)
    cdef double* total = doubles(sums, m * width)
    cdef double* gap = doubles(gaps, m * width)
    cdef void* block = NULL
    cdef double* tables = allocate(SPAN * TABLE, &block)
    cdef const uint8_t* codes
    cdef bint has_gaps
    with nogil:
        for first from 0 <= first < n_bytes by SPAN:
            n = min(SPAN, n_bytes - first)
            for k from 0 <= k < width by PANEL:
                for b in range(n):
                    tabulate(rows + 4 * (first + b) * width + k, width, twice + k, tables + b * TABLE)
                for j in range(m):
                    codes = data + first * per_byte + j * per_j
                    if n == SPAN:  # a constant, for which the loop is unrolled
                        has_gaps = look_up(codes, per_byte, SPAN, tables, total + j * width + k)
                    else:
                        has_gaps = look_up(codes, per_byte, n, tables, total + j * width + k)
                    if has_gaps and k == 0:
                        add_gaps(codes, per_byte, n, rows + 4 * first * width, width, gap + j * width)
    free(block)


def pack(cnp.ndarray values, cnp.ndarray packed, foreign):
    """Pack int8 `values` (samples, features), and mark the features that are not genotypes.

    `packed` is contiguous along the same axis as `values`, and starts as zeros.
    """
    cdef Py_ssize_t i, j, n = values.shape[0], m = values.shape[1]
    cdef Py_ssize_t per_i = values.strides[0], per_j = values.strides[1]
    cdef const int8_t* data = <const int8_t*>cnp.PyArray_DATA(values)
    cdef uint8_t* out = <uint8_t*>checked_data(packed, cnp.NPY_UINT8, (n + 3) // 4 * m)
    cdef uint8_t* marks = <uint8_t*>checked_data(foreign, cnp.NPY_BOOL, m)
    if values.dtype != "i1" or (per_i != 1 and per_j != 1):
        raise TypeError("values must be int8, and contiguous along one axis")
    with nogil:
        if per_i == 1:
            for j in range(m):
                marks[j] = pack_feature(data + j * per_j, n, out + j * ((n + 3) // 4))
        else:
            for i in range(n):
                pack_sample(data + i * per_i, m, 2 * (i & 3), out + (i >> 2) * m, marks)


cdef inline uint8_t code(int8_t value) noexcept nogil:
    cdef uint8_t called = 3 if value == 0 else (2 if value == 1 else 0)
    return MISSING if value == MISSING_INT8 else called


cdef inline uint8_t is_foreign(int8_t value) noexcept nogil:
    return (<uint8_t>value > 2) & (value != MISSING_INT8)


cdef uint8_t pack_feature(const int8_t* values, Py_ssize_t n, uint8_t* out) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint8_t foreign = 0
    for i in range(n):
        foreign |= is_foreign(values[i])
    for i in range(n >> 2):
        out[i] = (
            code(values[4 * i]) | code(values[4 * i + 1]) << 2
            | code(values[4 * i + 2]) << 4 | code(values[4 * i + 3]) << 6
        )
    for i in range(n & ~3, n):
        out[i >> 2] |= code(values[i]) << 2 * (i & 3)
    return foreign


cdef void pack_sample(
    const int8_t* values, Py_ssize_t m, int shift, uint8_t* out, uint8_t* foreign
) noexcept nogil:
    cdef Py_ssize_t j
    cdef uint8_t place = 1 << shift
    for j in range(m):
        out[j] |= <uint8_t>(code(values[j]) * place)
    for j in range(m):
        foreign[j] |= is_foreign(values[j])


cdef inline void tabulate(
    const double* rows, Py_ssize_t width, const double* twice, double* table
) noexcept nogil:
    cdef Py_ssize_t a, b, k, sample
    cdef lanes[4][3] single
    cdef lanes[9] low
    cdef lanes high
    for k from 0 <= k < PANEL by LANES:
        for sample in range(4):
            single[sample][0], single[sample][1] = ZEROS, load(rows + sample * width + k)
            single[sample][2] = single[sample][1] * load(twice + k)
        for b in range(9):
            low[b] = single[0][b % 3] + single[1][b // 3]
        for a in range(9):
            high = single[2][a % 3] + single[3][a // 3]
            for b in range(9):
                store(table + (9 * a + b) * PANEL + k, high + low[b])


cdef inline bint look_up(
    const uint8_t* codes, Py_ssize_t step, Py_ssize_t n, const double* tables, double* total
) noexcept nogil:
    """Add the entries of n bytes; return whether any holds a missing value."""
    cdef Py_ssize_t b, k
    cdef unsigned int byte, missing = 0
    cdef lanes[24] sums
    for k in range(PANEL // LANES):
        sums[k] = load(total + k * LANES)
    for b in range(n):
        byte = codes[b * step]
        missing |= byte & ~(byte >> 1)
        for k in range(PANEL // LANES):
            sums[k] = sums[k] + load(tables + b * TABLE + ENTRY[byte] + k * LANES)
    for k in range(PANEL // LANES):
        store(total + k * LANES, sums[k])
    return missing & 0x55 != 0


cdef void add_gaps(
    const uint8_t* codes, Py_ssize_t step, Py_ssize_t n, const double* rows, Py_ssize_t width,
    double* total,
) noexcept nogil:
    cdef Py_ssize_t i, n_missing = 0
    cdef Py_ssize_t[4 * SPAN + 1] missing
    for i in range(4 * n):  # listed without a branch, which could not be predicted
        missing[n_missing] = i
        n_missing += (codes[(i >> 2) * step] >> 2 * (i & 3)) & 3 == MISSING
    for i in range(n_missing):
        add_scaled(total, rows + missing[i] * width, 1.0, width)
