# Elementwise work on a tile's columns, which are aligned and padded as gram.pxd describes.

from icfast._kernels.gram cimport column_sum, padded
from icfast._kernels.row_model cimport TILE


cdef inline void weigh(
    double* columns, Py_ssize_t n_columns, const double* weight, Py_ssize_t n
) noexcept nogil:
    """Weigh and pad. A row of no weight adds nothing, even where its terms are infinite."""
    cdef Py_ssize_t i, j
    cdef double* column
    for j in range(n_columns):
        column = columns + j * TILE
        if weight:
            for i in range(n):
                column[i] = 0.0 if weight[i] == 0.0 else column[i] * weight[i]
        for i in range(n, padded(n)):
            column[i] = 0.0


cdef inline void multiply(
    const double* columns, Py_ssize_t n_columns, const double* factor, Py_ssize_t n, double* out
) noexcept nogil:
    """Each padded column times `factor`; a copy if that is NULL."""
    cdef Py_ssize_t i, j
    for j in range(n_columns):
        for i in range(padded(n)):
            out[j * TILE + i] = columns[j * TILE + i] * (factor[i] if factor else 1.0)


cdef inline void gather(
    const double* table, Py_ssize_t stride, const Py_ssize_t* codes, Py_ssize_t n, double* column
) noexcept nogil:
    """column[i] += table[codes[i], 0]."""
    cdef Py_ssize_t i
    for i in range(n):
        column[i] += table[codes[i] * stride]


cdef inline void scatter(
    const double* columns, Py_ssize_t n_columns, const Py_ssize_t* codes, Py_ssize_t n,
    double* table, Py_ssize_t stride,
) noexcept nogil:
    """table[codes[i], j] += column j at row i."""
    cdef Py_ssize_t i, j, k, block, differences = 0
    cdef double[4] values
    cdef double* row
    for i in range(n):
        differences |= codes[i] ^ codes[0]
    if not differences:  # as in sorted data, where each addition would wait for the last
        for j in range(n_columns):
            table[codes[0] * stride + j] += column_sum(columns + j * TILE, n)
        return
    for block in range(n_columns // 4):
        j = 4 * block
        for i in range(n):
            row = table + codes[i] * stride + j
            for k in range(4):
                values[k] = columns[(j + k) * TILE + i]
            for k in range(4):
                row[k] += values[k]
    for j in range(n_columns - n_columns % 4, n_columns):
        for i in range(n):
            table[codes[i] * stride + j] += columns[j * TILE + i]
