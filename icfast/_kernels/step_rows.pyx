# icfast: vectorised
"""The rows of a step-baseline model: log(G(h[upper] + x'b) - G(h[lower] + x'b)), given entry.

Bounds are nodes, and h is the baseline's height at each. A row's weighted terms are the log
probability; its gradient by the height at `lower` and at `upper`; the information that ties each
to the ground; that of the edge between them; and, with entry, the gradient and ground there.
"""

import numpy as np

from icfast._kernels.layout import Layout

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdlib cimport free

from icfast._kernels.columns cimport FEW_CODES, multiply, scatter
from icfast._kernels.gram cimport add_products, column_sum, dot
from icfast._kernels.links cimport Link, LinkTile, link_terms
from icfast._kernels.row_model cimport TILE
from icfast._kernels.scratch cimport allocate
from icfast._kernels.vecmath cimport at_least, at_most

cpdef enum Term:
    LOGP
    AT_LOWER
    AT_UPPER
    GROUND_LOWER
    GROUND_UPPER
    EDGE
    AT_ENTRY
    GROUND_ENTRY

ctypedef fused real:
    float
    double


@cython.final
cdef class StepRows:
    """Beside `p` columns there may be a factor's `codes`, with coefficients at `levels`."""

    cdef Link link
    cdef const Py_ssize_t[::1] lower, upper, entry, codes
    cdef const double[::1] offset
    cdef void* block
    cdef double* X  # standardised, in tiles of p columns
    cdef object layout
    cdef Py_ssize_t p, split, n_levels  # the factor's n_levels coefficients follow `split` columns'
    cdef readonly Py_ssize_t n, n_terms

    def __init__(self, Link link, lower, upper, entry, offset, Py_ssize_t p, codes, levels):
        self.link, self.n, self.p = link, len(lower), p
        self.lower, self.upper, self.entry, self.offset = lower, upper, entry, offset
        self.codes, self.n_levels = codes, len(levels)
        self.split = levels.start if levels else p
        self.layout = Layout(p + len(levels), levels, 0, 1, 0) if levels else None
        self.n_terms = EDGE + 1 if entry is None else GROUND_ENTRY + 1
        self.X = allocate((self.n // TILE + 1) * TILE * p, &self.block)

    def __dealloc__(self):
        free(self.block)

    def set_column(
        self, Py_ssize_t j, const real[:] values, const Py_ssize_t[::1] rows, double centre,
        double per_scale,
    ):
        cdef Py_ssize_t i, tile, count
        cdef double* column
        with nogil:
            for tile in range(self.n // TILE + 1):
                column, count = self.X + (tile * self.p + j) * TILE, min(TILE, self.n - tile * TILE)
                for i in range(count):
                    column[i] = (values[rows[tile * TILE + i]] - centre) * per_scale
                for i in range(count, TILE):
                    column[i] = 0.0

    def evaluate(
        self, const double[::1] heights, const double[::1] coef, const double[::1] weights,
        double[:, ::1] terms, Py_ssize_t start, Py_ssize_t stop,
    ):
        """Fill `terms` from `start`, a multiple of the tile; return sums for `by_coefficient`."""
        cdef Py_ssize_t i, tile, at, count, p = self.p
        cdef bint coded = self.n_levels > 0
        cdef Py_ssize_t q = p + coded  # a `Layout` expects a place for an intercept
        cdef double[:, ::1] sums = np.zeros((q + 1 + self.n_levels + coded, q + 2))
        cdef void* block
        cdef double* shift = allocate((p + 7 + FEW_CODES) * TILE, &block)
        cdef double* totals = shift + TILE  # the value, its size, the curvature and the slope
        cdef double* weighted = shift + 5 * TILE
        cdef const double* X
        with nogil:
            for tile in range(start // TILE, (stop + TILE - 1) // TILE):
                at, X = tile * TILE, self.X + tile * p * TILE
                count = min(TILE, stop - at)
                for i in range(4 * TILE if count < TILE else 0):
                    totals[i] = 0.0
                self.predict(coef, at, count, shift)
                self.tile_terms(&heights[0], shift, &weights[at], &terms[0, at], at, count, totals)
                sums[q, q] += column_sum(totals, TILE)
                sums[q, q + 1] += column_sum(totals + TILE, TILE)
                multiply(X, p, totals + 2 * TILE, TILE, weighted)
                add_products(weighted, p, X, p, TILE, True, &sums[0, 0], q + 2)
                add_products(X, p, totals + 3 * TILE, 1, TILE, False, &sums[q, 0], 1)
                if coded:
                    multiply(totals + 2 * TILE, 2, NULL, TILE, weighted + p * TILE)
                    scatter(
                        weighted, q + 1, &self.codes[at], count, &sums[q + 1, 0], q + 2,
                        weighted + (q + 1) * TILE,
                    )
        free(block)
        return np.asarray(sums)

    def by_coefficient(self, sums):
        """The total of what `evaluate` returns, as `Quadratic.unpack` takes it."""
        return self.layout.from_kernel(sums, 2) if self.n_levels else sums

    def largest_shift(self, const double[::1] coef, const double[::1] levels):
        """Among the rows that enter at a level of 0."""
        cdef double[TILE] shift
        cdef double largest = -INFINITY
        cdef Py_ssize_t i, tile, count
        for tile in range((self.n + TILE - 1) // TILE):
            count = min(TILE, self.n - tile * TILE)
            self.predict(coef, tile * TILE, count, shift)
            for i in range(count):
                if levels[self.entry[tile * TILE + i]] == 0.0:
                    largest = max(largest, shift[i])
        return largest

    cdef void predict(
        self, const double[::1] coef, Py_ssize_t at, Py_ssize_t count, double* shift
    ) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef const double* column
        cdef double factor
        for i in range(count):
            shift[i] = 0.0 if self.offset is None else self.offset[at + i]
        for j in range(self.p):
            column, factor = self.row(at) + j * TILE, coef[self.position(j)]
            for i in range(count):
                shift[i] += factor * column[i]
        for i in range(count if self.n_levels else 0):
            shift[i] += coef[self.split + self.codes[at + i] - 1] if self.codes[at + i] else 0.0

    cdef void tile_terms(
        self, const double* heights, const double* shift, const double* weights, double* terms,
        Py_ssize_t at, Py_ssize_t count, double* totals,
    ) noexcept nogil:
        cdef LinkTile t
        cdef Py_ssize_t i, n = self.n
        cdef const Py_ssize_t* lower = &self.lower[at]
        cdef const Py_ssize_t* upper = &self.upper[at]
        cdef double below, above, per_width
        for i in range(count):
            below, above = heights[lower[i]], heights[upper[i]]
            t.a[i], t.b[i], t.w[i] = below + shift[i], above + shift[i], above - below
        link_terms(self.link, &t, count, True)
        for i in range(count):  # in place, as the compiler cannot tell the outputs apart
            per_width = 1.0 / t.w[i]
            t.logp[i] = t.logp[i] if t.w[i] > 0.0 else -INFINITY
            t.a[i] = at_most(t.slope[i], 0.0) - t.stretch[i] * per_width
            t.b[i] = at_least(t.slope[i], 0.0) + t.stretch[i] * per_width
            t.cross[i] *= per_width * per_width
        weigh(terms + LOGP * n, t.logp, weights, 1.0, count)
        weigh(terms + AT_LOWER * n, t.a, weights, 1.0, count)
        weigh(terms + AT_UPPER * n, t.b, weights, 1.0, count)
        weigh(terms + GROUND_LOWER * n, t.curve_lower, weights, -1.0, count)
        weigh(terms + GROUND_UPPER * n, t.curve_upper, weights, -1.0, count)
        weigh(terms + EDGE * n, t.cross, weights, 1.0, count)
        for i in range(count):
            totals[i] = weights[i] * t.logp[i]
            totals[TILE + i] = weights[i] * (1.0 + fabs(t.logp[i]))
            totals[3 * TILE + i] = weights[i] * t.slope[i]
            totals[2 * TILE + i] = weights[i] * (t.curve_lower[i] + t.curve_upper[i])
        if self.entry is None:
            return
        for i in range(count):
            t.a[i], t.b[i], t.w[i] = heights[self.entry[at + i]] + shift[i], INFINITY, INFINITY
        link_terms(self.link, &t, count, True)
        weigh(terms + AT_ENTRY * n, t.slope, weights, -1.0, count)
        weigh(terms + GROUND_ENTRY * n, t.curve_lower, weights, 1.0, count)
        for i in range(count):
            terms[i] = totals[i] = totals[i] - weights[i] * t.logp[i]
            totals[TILE + i] += weights[i] * fabs(t.logp[i])
            totals[3 * TILE + i] -= weights[i] * t.slope[i]
            totals[2 * TILE + i] -= weights[i] * t.curve_lower[i]

    def node_gradient(self, const double[:, ::1] terms, Py_ssize_t n_nodes):
        cdef double[::1] gradient = np.zeros(n_nodes)
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.n):
                gradient[self.lower[i]] += terms[<int>AT_LOWER, i]
                gradient[self.upper[i]] += terms[<int>AT_UPPER, i]
            if self.entry is not None:
                for i in range(self.n):
                    gradient[self.entry[i]] += terms[<int>AT_ENTRY, i]
        return np.asarray(gradient)

    def node_information(
        self, const double[:, ::1] terms, const Py_ssize_t[::1] label, Py_ssize_t start,
        Py_ssize_t stop,
    ):
        """For each label: its information shared with each coefficient, its tie to the ground,
        and the sum of the sizes of that tie's terms."""
        cdef Py_ssize_t n_coef = self.p + self.n_levels
        cdef double[:, ::1] sums = np.zeros((label[label.shape[0] - 1] + 1, n_coef + 2))
        cdef double* out = &sums[0, 0]
        cdef Py_ssize_t i
        if start == stop:
            return np.asarray(sums)
        with nogil:
            self.add_runs(out, &label[0], &terms[<int>GROUND_LOWER, 0], start, stop)
            self.add_rows(out, &label[0], &self.upper[0], &terms[<int>GROUND_UPPER, 0], start, stop)
            if self.entry is not None:
                self.add_rows(
                    out, &label[0], &self.entry[0], &terms[<int>GROUND_ENTRY, 0], start, stop
                )
                for i in range(start, stop):  # node 0 is fixed, so an edge from it is such a tie
                    if label[self.lower[i]] == 0:
                        sums[label[self.upper[i]], n_coef] += terms[<int>EDGE, i]
        return np.asarray(sums)

    cdef void add_rows(
        self, double* sums, const Py_ssize_t* label, const Py_ssize_t* nodes, const double* ground,
        Py_ssize_t start, Py_ssize_t stop,
    ) noexcept nogil:
        cdef Py_ssize_t i, n_coef = self.p + self.n_levels
        cdef double* row
        for i in range(start, stop):
            if ground[i] != 0.0:
                row = sums + label[nodes[i]] * (n_coef + 2)
                self.add_covariates(row, i, ground[i])
                row[n_coef] += ground[i]
                row[n_coef + 1] += fabs(ground[i])

    cdef void add_runs(
        self, double* sums, const Py_ssize_t* label, const double* ground, Py_ssize_t start,
        Py_ssize_t stop,
    ) noexcept nogil:
        """`add_rows` for the lower bounds, which are sorted, and whose ties are not negative."""
        cdef Py_ssize_t i, j, end, limit, n_coef = self.p + self.n_levels
        cdef const Py_ssize_t* nodes = &self.lower[0]
        cdef double* row
        cdef double tie
        while start < stop:
            end, limit = start + 1, min(stop, (start // TILE + 1) * TILE)
            row, tie = sums + label[nodes[start]] * (n_coef + 2), ground[start]
            while end < limit and label[nodes[end]] == label[nodes[start]]:
                end, tie = end + 1, tie + ground[end]
            if end - start < 16:
                self.add_rows(sums, label, nodes, ground, start, end)
            else:
                for j in range(self.p):
                    row[self.position(j)] += dot(
                        self.row(start) + j * TILE, ground + start, end - start
                    )
                for i in range(start, end if self.n_levels else start):
                    self.add_level(row, i, ground[i])
                row[n_coef] += tie
                row[n_coef + 1] += tie
            start = end

    cdef inline const double* row(self, Py_ssize_t i) noexcept nogil:
        return self.X + (i // TILE) * self.p * TILE + i % TILE

    cdef inline Py_ssize_t position(self, Py_ssize_t j) noexcept nogil:
        """Of column j's coefficient."""
        return j if j < self.split else j + self.n_levels

    cdef inline void add_covariates(self, double* out, Py_ssize_t i, double factor) noexcept nogil:
        cdef Py_ssize_t j
        cdef const double* x = self.row(i)
        for j in range(self.split):
            out[j] += factor * x[j * TILE]
        if self.n_levels:
            self.add_level(out, i, factor)
            for j in range(self.split, self.p):
                out[j + self.n_levels] += factor * x[j * TILE]

    cdef inline void add_level(self, double* out, Py_ssize_t i, double value) noexcept nogil:
        if self.codes[i]:
            out[self.split + self.codes[i] - 1] += value

    def residual_scores(
        self, const double[:, ::1] terms, const Py_ssize_t[::1] label,
        const double[:, ::1] by_node, Py_ssize_t start, Py_ssize_t stop,
    ):
        """Each row's score for each coefficient, less its score for moving the nodes `by_node`."""
        cdef Py_ssize_t i, j, n_coef = self.p + self.n_levels, below, above, entry = 0
        cdef double[:, ::1] out = np.empty((stop - start, n_coef))
        cdef double at_lower, at_upper, at_entry = 0.0
        with nogil:
            for i in range(start, stop):
                below, above = label[self.lower[i]], label[self.upper[i]]
                at_lower, at_upper = terms[<int>AT_LOWER, i], terms[<int>AT_UPPER, i]
                if self.entry is not None:
                    entry, at_entry = label[self.entry[i]], terms[<int>AT_ENTRY, i]
                for j in range(n_coef):
                    out[i - start, j] = -at_entry * by_node[entry, j] - (
                        at_lower * by_node[below, j] + at_upper * by_node[above, j]
                    )
                self.add_covariates(&out[i - start, 0], i, at_lower + at_upper + at_entry)
        return np.asarray(out)


cdef inline void weigh(
    double* out, const double* values, const double* weights, double sign, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = sign * weights[i] * values[i]
