# icfast: vectorised
"""Sums of features over groups of samples, such as clusters or strata, and within them."""

cimport numpy as cnp
from libc.math cimport NAN
from libc.stdint cimport int8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

import numpy as np

from icfast._kernels.base.arrays cimport doubles, indices, new_matrix
from icfast._kernels.scans.feature_sums cimport load, store
from icfast._kernels.base.gram cimport LANES, ZEROS, lanes
from icfast._kernels.base.scratch cimport allocate, prefetch

cnp.import_array()

cdef enum:
    WIDTH = 16  # features at once
    DEPTH = 64  # samples in a tile: two words of packed genotypes
    AHEAD = 16  # samples, or entries, that are on their way from memory

cdef uint64_t ONE = 0x3FF0000000000000ULL, TWO = 0x4000000000000000ULL  # as doubles

ctypedef fused number:
    double
    float
    int8_t


cdef struct Job:
    const char* data
    Py_ssize_t down, across  # strides in bytes
    int kind
    Py_ssize_t n_samples, n_features, n_groups
    const double* centres
    const double* fills
    const Py_ssize_t* start  # of each sample's entries in the matrix
    const Py_ssize_t* group
    const double* weight


cdef object prepare(Job* job, cnp.ndarray values, centre, fill, matrix):
    """Returns the arrays that must outlive the job."""
    if values.dtype not in ("f8", "f4", "i1", "u1"):
        raise TypeError("values must be float64, float32 or bytes")
    if values.dtype == "u1" and values.strides[0] != 1 and values.shape[0] > 1:
        raise TypeError("a variant's bytes must be adjacent")
    arrays = matrix.indptr.astype("intp", copy=False), matrix.indices.astype("intp", copy=False)
    cdef Py_ssize_t n = matrix.shape[1], m = values.shape[1]
    job.data, job.kind = <const char*>cnp.PyArray_DATA(values), cnp.PyArray_TYPE(values)
    job.down, job.across = values.strides[0], values.strides[1]
    job.n_samples, job.n_features, job.n_groups = n, m, matrix.shape[0]
    job.centres, job.fills = doubles(centre, m), doubles(fill, m)
    job.start = indices(arrays[0], n + 1)
    job.group, job.weight = indices(arrays[1], job.start[n]), doubles(matrix.data, job.start[n])
    return arrays


def group_totals(cnp.ndarray values, centre, fill, matrix, bint squared):
    """(features, groups): `matrix` times each feature less its centre, with `fill` where missing;
    or, if `squared`, (features, 1): the sum of those totals' squares.

    `matrix` is (groups, samples), in compressed columns. `values` has a column for each feature:
    float64, float32, int8 with -127 if missing, or uint8 in PLINK's packing.
    """
    cdef Job job
    _arrays = prepare(&job, values, centre, fill, matrix)
    cdef Py_ssize_t a, j, k, width, n_groups = job.n_groups
    cdef cnp.ndarray result = new_matrix(job.n_features, 1 if squared else n_groups)
    cdef double* out = doubles(result, 0)
    cdef void* block = NULL
    cdef double* tile = allocate((DEPTH + n_groups) * WIDTH, &block)
    cdef double* totals = tile + DEPTH * WIDTH
    with nogil:
        for j from 0 <= j < job.n_features by WIDTH:
            width = min(WIDTH, job.n_features - j)
            find_totals(&job, j, tile, totals, False)
            if squared:
                memset(tile, 0, 8 * WIDTH)
                for k in range(n_groups):
                    for a in range(WIDTH):
                        tile[a] += totals[k * WIDTH + a] * totals[k * WIDTH + a]
                for a in range(width):
                    out[j + a] = tile[a]
            else:
                for a in range(width):
                    for k in range(n_groups):
                        out[(j + a) * n_groups + k] = totals[k * WIDTH + a]
    free(block)
    return result


def within_sums(cnp.ndarray values, centre, fill, matrix, table, powers):
    """(features, lines): the sums of each line of `table` times its power, 1, 2 or 4, of d.

    The other arguments are those of `group_totals`. A line has a value for each entry of `matrix`,
    where d is the feature less its weighted mean in that entry's group. If a missing value's fill
    is NaN, it has no part in the mean, and d is 0.
    """
    cdef Job job
    _arrays = prepare(&job, values, centre, fill, matrix)
    cdef Py_ssize_t a, c, j, k, top, first, stop, size, n_lines = len(powers)
    cdef Py_ssize_t n = job.n_samples, n_entries = job.start[n]
    owners = np.arange(n).repeat(np.diff(matrix.indptr))
    cdef const Py_ssize_t* sample = indices(owners, n_entries)
    cdef const Py_ssize_t* power = indices(powers, n_lines)
    cdef const double* lines = doubles(table, n_lines * n_entries)
    cdef cnp.ndarray result = new_matrix(job.n_features, n_lines)
    cdef double* out = doubles(result, 0)
    cdef void* block = NULL
    cdef double* tile = allocate((2 * DEPTH + n_lines + 2 * job.n_groups) * WIDTH, &block)
    cdef double* d = tile + DEPTH * WIDTH
    cdef double* sums = d + DEPTH * WIDTH
    cdef double* means = sums + n_lines * WIDTH
    cdef double* sizes = means + job.n_groups * WIDTH
    with nogil:
        for j from 0 <= j < job.n_features by WIDTH:
            find_totals(&job, j, tile, means, True)
            for k in range(job.n_groups * WIDTH):
                means[k] /= sizes[k]
            memset(sums, 0, 8 * n_lines * WIDTH)
            for top from 0 <= top < n by DEPTH:
                read_tile(&job, j, top, tile)
                stop = job.start[min(top + DEPTH, n)]
                for first from job.start[top] <= first < stop by DEPTH:
                    size = min(DEPTH, stop - first)
                    for k in range(size):
                        depart(
                            tile + (sample[first + k] - top) * WIDTH,
                            means + job.group[first + k] * WIDTH, d + k * WIDTH,
                        )
                    for c in range(n_lines):
                        add_line(sums + c * WIDTH, d, lines + c * n_entries + first, size, power[c])
            for a in range(min(WIDTH, job.n_features - j)):
                for c in range(n_lines):
                    out[(j + a) * n_lines + c] = sums[c * WIDTH + a]
    free(block)
    return result


cdef inline void find_totals(
    const Job* job, Py_ssize_t j, double* tile, double* totals, bint skips_nan
) noexcept nogil:
    """(groups, WIDTH), from feature j. If it `skips_nan`, the weights of the rest follow."""
    cdef Py_ssize_t i, k, top, n = job.n_samples
    cdef const Py_ssize_t* start = job.start
    cdef const Py_ssize_t* group = job.group
    cdef double* sizes = totals + job.n_groups * WIDTH
    cdef double[DEPTH * WIDTH] is_present
    memset(tile, 0, 8 * DEPTH * WIDTH)
    memset(totals, 0, 8 * job.n_groups * WIDTH * (1 + skips_nan))
    for top from 0 <= top < n by DEPTH:
        read_tile(job, j, top, tile)
        for i in range(DEPTH * WIDTH if skips_nan else 0):
            is_present[i] = 1.0 if tile[i] == tile[i] else 0.0
            tile[i] = tile[i] if tile[i] == tile[i] else 0.0
        for i in range(min(DEPTH, n - top)):
            for k in range(start[top + i], start[top + i + 1]):
                prefetch(totals + group[min(k + AHEAD, start[n] - 1)] * WIDTH, 8 * WIDTH)
                add_row(totals + group[k] * WIDTH, tile + i * WIDTH, job.weight[k])
                if skips_nan:
                    add_row(sizes + group[k] * WIDTH, is_present + i * WIDTH, job.weight[k])


cdef inline void depart(const double* x, const double* mean, double* d) noexcept nogil:
    cdef Py_ssize_t a
    cdef double[WIDTH] gap
    for a from 0 <= a < WIDTH by LANES:
        store(gap + a, load(x + a) - load(mean + a))
    for a in range(WIDTH):
        d[a] = gap[a] if gap[a] == gap[a] else 0.0


cdef inline void add_line(
    double* total, const double* d, const double* line, Py_ssize_t size, Py_ssize_t power
) noexcept nogil:
    cdef Py_ssize_t a, k
    cdef lanes[WIDTH] sums
    cdef lanes term
    for a in range(WIDTH // LANES):
        sums[a] = ZEROS
    for k in range(size):
        for a in range(WIDTH // LANES):
            term = load(d + k * WIDTH + a * LANES)
            term = term * term if power > 1 else term
            term = term * term if power > 2 else term
            sums[a] = sums[a] + term * line[k]
    for a in range(WIDTH // LANES):
        store(total + a * LANES, load(total + a * LANES) + sums[a])


cdef void read_tile(const Job* job, Py_ssize_t j, Py_ssize_t top, double* tile) noexcept nogil:
    """From feature j and sample `top`: the values less their centres, or their fills."""
    cdef Py_ssize_t a, width = min(WIDTH, job.n_features - j)
    cdef Py_ssize_t depth = min(DEPTH, job.n_samples - top), down = job.down, across = job.across
    cdef const char* first = job.data + j * across
    cdef double[2 * WIDTH] own
    for a in range(WIDTH):
        own[a] = job.centres[j + min(a, width - 1)]
        own[WIDTH + a] = job.fills[j + min(a, width - 1)]
    if job.kind == cnp.NPY_DOUBLE:
        read(<const double*>first, down, across, top, depth, width, tile)
    elif job.kind == cnp.NPY_FLOAT:
        read(<const float*>first, down, across, top, depth, width, tile)
    elif job.kind == cnp.NPY_INT8:
        read(<const int8_t*>first, down, across, top, depth, width, tile)
    else:
        unpack(first + top // 4, across, depth, width, tile)
    settle(tile, depth, own)


cdef inline void unpack(
    const char* data, Py_ssize_t across, Py_ssize_t depth, Py_ssize_t width, double* tile
) noexcept nogil:
    """The codes 00, 01, 10 and 11 become 2, NaN, 1 and 0. Words are little-endian."""
    cdef Py_ssize_t a, i, k
    cdef uint64_t[2][WIDTH] words
    cdef uint64_t[2] own = [0, 0]
    cdef uint64_t low, high, bits, one = ONE, two = TWO
    for a in range(WIDTH):
        if a < width and depth == DEPTH:
            memcpy(own, data + a * across, 16)
        elif a < width:
            memcpy(own, data + a * across, (depth + 3) // 4)
        words[0][a], words[1][a] = own[0], own[1]
    for k in range(2):
        for i in range(32):
            for a in range(WIDTH):
                low, high = 0 - (words[k][a] >> 2 * i & 1), 0 - (words[k][a] >> 2 * i + 1 & 1)
                bits = ~low & (high & one | ~high & two) | low & ~high
                memcpy(tile + (32 * k + i) * WIDTH + a, &bits, 8)


cdef inline void read(
    const number* data, Py_ssize_t down, Py_ssize_t across, Py_ssize_t top, Py_ssize_t depth,
    Py_ssize_t width, double* tile,
) noexcept nogil:
    """Samples from `top`, with NaN if missing."""
    cdef Py_ssize_t a, i
    cdef const char* line
    if across == sizeof(number) and width == WIDTH:
        for i in range(depth):
            line = <const char*>data + (top + i) * down
            prefetch(line + AHEAD * down, 64 + WIDTH * sizeof(number))
            for a in range(WIDTH):
                tile[i * WIDTH + a] = (<const number*>line)[a]
    else:
        for a in range(width):
            line = <const char*>data + a * across + top * down
            prefetch(line + DEPTH * down, DEPTH * sizeof(number))
            for i in range(depth):
                tile[i * WIDTH + a] = (<const number*>(line + i * down))[0]
    if number is int8_t:
        for i in range(depth * WIDTH):
            tile[i] = NAN if tile[i] == -127.0 else tile[i]


cdef inline void settle(double* tile, Py_ssize_t depth, const double* own) noexcept nogil:
    cdef Py_ssize_t a, i
    cdef double x
    for i in range(depth):
        for a in range(WIDTH):
            x = tile[i * WIDTH + a] - own[a]
            tile[i * WIDTH + a] = x if x == x else own[WIDTH + a]


cdef inline void add_row(double* total, const double* row, double weight) noexcept nogil:
    cdef Py_ssize_t a
    for a from 0 <= a < WIDTH by LANES:
        store(total + a, load(total + a) + load(row + a) * weight)
