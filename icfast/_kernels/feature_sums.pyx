# icfast: vectorised
"""Products of features with a few vectors, and their weighted powers, in one visit to each value.

With x a feature less its centre, row j of `sums` receives x @ basis, then the sums of |x| w0,
x^2 w1, x^2 w2 and x^4 w1. A missing x counts as 0, and its rows of the basis and of the weights
are added to row j of `gaps`. Each feature is summed in the order of the samples, so its result
does not depend on its neighbours.
"""

cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport int8_t
from libc.stdlib cimport free

from icfast._kernels.arrays cimport doubles, indices
from icfast._kernels.feature_sums cimport N_WEIGHTS, USED, add_scaled, load, store
from icfast._kernels.gram cimport LANES, ZEROS, across_lanes, lanes, padded
from icfast._kernels.scratch cimport allocate

cnp.import_array()

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define icfast_prefetch(address) __builtin_prefetch(address, 0, 2)
    #else
    #define icfast_prefetch(address)
    #endif
    #define ICFAST_GROUP (ICFAST_LANES == 8 ? 8 : 4)
    """
    void prefetch "icfast_prefetch"(const void* address) noexcept nogil
    enum:
        GROUP "ICFAST_GROUP"  # features whose running sums fit in the registers

cdef enum:
    LINE = 256  # values of a tile that are adjacent in the caller's array
    PITCH = LINE + 8  # so that a tile's lines do not share cache sets
    DEPTH = 16  # samples in a tile, when features are adjacent
    SWEEP = 8 * LINE  # samples whose basis stays cached while every feature visits it

ctypedef fused number:
    double
    float
    int8_t


cdef struct Job:
    const double* basis  # (samples, width); the width is a multiple of 16
    const double* weights  # (N_WEIGHTS, samples padded to a multiple of 8)
    const double* centre
    double* sums
    double* gaps
    double* tile
    Py_ssize_t n_samples, n_features, width, stride, weight_stride


cdef struct Ahead:
    # The next tile, fetched from memory a cache line at a time while this one is multiplied.
    const char* line
    Py_ssize_t at, length, stride


def add_dense(cnp.ndarray values, centre, basis, weights, sums, gaps):
    """`values` is (samples, features), of float64, float32 or int8, contiguous along one axis."""
    cdef void* block = NULL
    cdef Py_ssize_t n = values.shape[0], m = values.shape[1], size = cnp.PyArray_ITEMSIZE(values)
    cdef Job job = new_job(n, m, basis, sums, gaps)
    cdef bint by_feature = values.strides[0] == size
    cdef Py_ssize_t stride = values.strides[1 if by_feature else 0]
    cdef const void* data = cnp.PyArray_DATA(values)
    if values.dtype not in ("f8", "f4", "i1") or not (by_feature or values.strides[1] == size):
        raise TypeError("values must be float64, float32 or int8, and contiguous along one axis")
    job.centre, job.weight_stride = doubles(centre, m), weights.shape[1]
    job.weights = doubles(weights, N_WEIGHTS * padded(n))
    job.tile = allocate(DEPTH * PITCH + 4 * (m + 8), &block)
    with nogil:
        if size == 8:
            sweep(&job, <const double*>data, stride, by_feature)
        elif size == 4:
            sweep(&job, <const float*>data, stride, by_feature)
        else:
            sweep(&job, <const int8_t*>data, stride, by_feature)
    free(block)


def add_sparse(starts, samples, values, basis, weights, sums, gaps):
    """Compressed columns, whose centre is 0. Here `weights` is (samples, N_WEIGHTS)."""
    cdef Py_ssize_t j, k, m = len(starts) - 1
    cdef Job job = new_job(len(basis), m, basis, sums, gaps)
    cdef const Py_ssize_t* start = indices(starts, m + 1)
    cdef const Py_ssize_t* sample = indices(samples, start[m])
    cdef const double* value = doubles(values, start[m])
    cdef const double* by_sample = doubles(weights, N_WEIGHTS * job.n_samples)
    cdef const double* w
    cdef double* total
    cdef double x
    with nogil:
        for j in range(m):
            for k in range(start[j], start[j + 1]):
                x, w = value[k], by_sample + sample[k] * N_WEIGHTS
                if w[USED] == 0.0:
                    continue
                total = (job.sums if x == x else job.gaps) + j * job.stride
                add_scaled(total, job.basis + sample[k] * job.width, x if x == x else 1, job.width)
                total += job.width
                if x != x:
                    add_scaled(total, w, 1.0, N_WEIGHTS)
                    continue
                total[0] += fabs(x) * w[0]
                total[1] += x * x * w[1]
                total[2] += x * x * w[2]
                total[3] += x * x * w[1] * x * x


cdef Job new_job(Py_ssize_t n, Py_ssize_t m, basis, sums, gaps) except *:
    cdef Job job
    job.n_samples, job.n_features, job.width = n, m, basis.shape[1]
    if job.width % 16:
        raise TypeError("the basis must have a multiple of 16 columns")
    job.stride = job.width + N_WEIGHTS
    job.basis = doubles(basis, n * job.width)
    job.sums, job.gaps = doubles(sums, m * job.stride), doubles(gaps, m * job.stride)
    return job


cdef void sweep(Job* job, const number* data, Py_ssize_t stride, bint by_feature) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(DEPTH * PITCH + 4 * (job.n_features + 8)):
        job.tile[i] = 0.0
    if by_feature:
        sweep_features(job, data, stride)
    else:
        sweep_samples(job, data, stride)


cdef void sweep_features(Job* job, const number* data, Py_ssize_t stride) noexcept nogil:
    """Each feature's values are adjacent."""
    cdef Py_ssize_t a, i, j, n, first, stop, n_lines
    cdef const number* line
    cdef Ahead ahead = Ahead(NULL, 0, LINE * sizeof(number), stride)
    for first from 0 <= first < job.n_samples by SWEEP:
        stop = min(first + SWEEP, job.n_samples)
        for j from 0 <= j < job.n_features by GROUP:
            n_lines = min(GROUP, job.n_features - j)
            for i from first <= i < stop by LINE:
                n, line = min(LINE, stop - i), shifted(data + i, j * stride)
                for a in range(n_lines):
                    read_feature(job, shifted(line, a * stride), i, n, j + a, job.tile + a * PITCH)
                line = line + LINE if i + n < stop else shifted(data + first, (j + GROUP) * stride)
                ahead.line, ahead.at = <const char*>line, 0
                multiply(job, job.tile, 1, PITCH, i, n, j, &ahead)


cdef inline void read_feature(
    Job* job, const number* line, Py_ssize_t first, Py_ssize_t n, Py_ssize_t j, double* x
) noexcept nogil:
    cdef Py_ssize_t i, n_missing = 0, step = job.weight_stride
    cdef const double* w = job.weights + first
    cdef double* powers = job.sums + j * job.stride + job.width
    cdef double value, centre = job.centre[j]
    cdef lanes square, weighted, p0 = ZEROS, p1 = ZEROS, p2 = ZEROS, p3 = ZEROS
    for i in range(n):
        value = line[i] - centre
        value = value if w[USED * step + i] != 0.0 else 0.0
        x[i] = value
        n_missing += value != value
    for i in range(n if n_missing else 0):
        if x[i] != x[i]:
            x[i] = 0.0
            add_gap(job, first + i, j)
    for i in range(n, padded(n)):
        x[i] = 0.0
    for i from 0 <= i < n by LANES:
        square = load(x + i) * load(x + i)
        weighted = square * load(w + step + i)
        p0 = p0 + magnitude(x + i) * load(w + i)
        p1 = p1 + weighted
        p2 = p2 + square * load(w + 2 * step + i)
        p3 = p3 + weighted * square
    powers[0] += across_lanes(p0)
    powers[1] += across_lanes(p1)
    powers[2] += across_lanes(p2)
    powers[3] += across_lanes(p3)


cdef void sweep_samples(Job* job, const number* data, Py_ssize_t stride) noexcept nogil:
    """Each sample's values are adjacent."""
    cdef Py_ssize_t a, i, j, k, n, m, step = padded(job.n_features)
    cdef double* powers = job.tile + DEPTH * PITCH  # (4, features)
    cdef const number* line
    cdef Ahead ahead = Ahead(NULL, 0, 0, stride)
    for i from 0 <= i < job.n_samples by DEPTH:
        n = min(DEPTH, job.n_samples - i)
        for j from 0 <= j < job.n_features by LINE:
            m, line = min(LINE, job.n_features - j), shifted(data + j, i * stride)
            for a in range(n):
                read_sample(job, shifted(line, a * stride), i + a, j, m, job.tile + a * PITCH)
            add_powers(job, i, n, m, powers + j, step)
            k = j + m if j + m < job.n_features else 0
            ahead.line = <const char*>(line + LINE if k else shifted(data, (i + DEPTH) * stride))
            ahead.at, ahead.length = 0, min(LINE, job.n_features - k) * sizeof(number)
            for k from 0 <= k < m by GROUP:
                multiply(job, job.tile + k, PITCH, 1, i, n, j + k, &ahead)
    for j in range(job.n_features):
        for k in range(4):
            job.sums[j * job.stride + job.width + k] += powers[k * step + j]


cdef inline void read_sample(
    Job* job, const number* line, Py_ssize_t i, Py_ssize_t first, Py_ssize_t m, double* x
) noexcept nogil:
    cdef Py_ssize_t j, n_missing = 0
    cdef const double* centre = job.centre + first
    cdef double value
    if job.weights[USED * job.weight_stride + i] == 0.0:
        for j in range(m):
            x[j] = 0.0
        return
    for j in range(m):
        value = line[j] - centre[j]
        x[j] = value
        n_missing += value != value
    for j in range(m if n_missing else 0):
        if x[j] != x[j]:
            x[j] = 0.0
            add_gap(job, i, first + j)


cdef inline void add_powers(
    Job* job, Py_ssize_t first, Py_ssize_t n, Py_ssize_t m, double* powers, Py_ssize_t step
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef const double* x
    cdef const double* w
    cdef lanes square, weighted, p0, p1, p2, p3
    for j from 0 <= j < m by LANES:
        p0, p1 = load(powers + j), load(powers + step + j)
        p2, p3 = load(powers + 2 * step + j), load(powers + 3 * step + j)
        for i in range(n):
            x, w = job.tile + i * PITCH + j, job.weights + first + i
            square = load(x) * load(x)
            weighted = square * w[job.weight_stride]
            p0 = p0 + magnitude(x) * w[0]
            p1 = p1 + weighted
            p2 = p2 + square * w[2 * job.weight_stride]
            p3 = p3 + weighted * square
        store(powers + j, p0)
        store(powers + step + j, p1)
        store(powers + 2 * step + j, p2)
        store(powers + 3 * step + j, p3)


cdef inline void multiply(
    Job* job, const double* x, Py_ssize_t per_sample, Py_ssize_t per_feature,
    Py_ssize_t first, Py_ssize_t n, Py_ssize_t j, Ahead* ahead,
) noexcept nogil:
    """Add the products of a group of features, from the j-th, over n samples."""
    cdef Py_ssize_t a, i, k, at = ahead.at, length = ahead.length
    cdef const char* line = ahead.line
    cdef const double* row
    cdef double[16] spare  # takes the sums of features past the last
    cdef double* totals[8]
    cdef lanes[8][2] sums
    cdef lanes low, high
    for k from 0 <= k < job.width by 2 * LANES:
        for a in range(GROUP):
            if j + a < job.n_features:
                totals[a] = job.sums + (j + a) * job.stride + k
                sums[a][0], sums[a][1] = load(totals[a]), load(totals[a] + LANES)
            else:
                totals[a], sums[a][0], sums[a][1] = spare, ZEROS, ZEROS
        row = job.basis + first * job.width + k
        for i in range(n):
            if k == 0:
                prefetch(line + at)
                at += 64
                if at >= length:
                    line, at = line + ahead.stride, 0
            low, high = load(row), load(row + LANES)
            row += job.width
            for a in range(GROUP):
                sums[a][0] = sums[a][0] + low * x[i * per_sample + a * per_feature]
                sums[a][1] = sums[a][1] + high * x[i * per_sample + a * per_feature]
        for a in range(GROUP):
            store(totals[a], sums[a][0])
            store(totals[a] + LANES, sums[a][1])
    ahead.line, ahead.at = line, at


cdef void add_gap(Job* job, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t k
    cdef double* total = job.gaps + j * job.stride
    add_scaled(total, job.basis + i * job.width, 1.0, job.width)
    for k in range(N_WEIGHTS):
        total[job.width + k] += job.weights[k * job.weight_stride + i]


cdef inline const number* shifted(const number* data, Py_ssize_t n_bytes) noexcept nogil:
    return <const number*>(<const char*>data + n_bytes)


cdef inline lanes magnitude(const double* x) noexcept nogil:
    cdef Py_ssize_t k
    cdef double[8] lane
    for k in range(LANES):
        lane[k] = fabs(x[k])
    return load(lane)
