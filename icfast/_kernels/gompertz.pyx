# icfast: vectorised
"""The kernel of the Gompertz family, whose hazard is rate * exp(shape * t).

A row is survival to its lower bound, times an event within the hazard that accrues after it. The
second factor is a left-censored row of the extreme-value link, and 1 if there is no upper bound.
"""

from libc.math cimport INFINITY, fabs, log

from icfast._kernels.links cimport EXTREME, LinkTile, link_terms
from icfast._kernels.row_model cimport TILE, RowModel, Tile, copy_terms
from icfast._kernels.vecmath cimport Decay, at_least, decay, vexp, vlog


cdef struct Exposure:
    # The log of the integral of exp(shape * t) from 0, and its two derivatives by the shape.
    double log
    double mean
    double variance


cdef struct Work:
    LinkTile link
    double shape[TILE]
    double log_rate[TILE]
    double mean[TILE]  # of the exposure between the bounds
    double variance[TILE]
    double rate_rate[TILE]  # rate^2 times the second derivative by it, from which H drops out
    double terms[6][TILE]


cdef class GompertzRows(RowModel):
    """Inputs are shape and rate or, given a fit's `unit`, log(rate * unit) and shape * unit."""

    cdef bint fitted
    cdef double unit

    def __init__(self, unit=None):
        self.fitted = unit is not None
        self.unit = unit if self.fitted else 1.0
        self.n_params = self.n_inputs = 2
        self.cost = 10

    cdef void fill(self, Tile* tile) noexcept nogil:
        cdef Work work
        cdef const double* first = tile.inputs
        cdef const double* second = tile.inputs + TILE
        cdef bint fitted = self.fitted
        cdef double per_unit = 1.0 / self.unit, log_unit = log(self.unit)
        cdef Py_ssize_t i
        for i in range(tile.n):
            work.shape[i] = second[i] if fitted else first[i]
            work.log_rate[i] = first[i] if fitted else vlog(second[i])
        place_events(tile, &work, per_unit)
        link_terms(EXTREME, &work.link, tile.n, tile.order > 0)
        if tile.order:
            add_survival(tile, &work, per_unit, log_unit, True)
        else:
            add_survival(tile, &work, per_unit, log_unit, False)
        if tile.order and not fitted:
            convert_to_rate(tile, &work)
        copy_terms(work.terms[0], 2, tile)


cdef inline Exposure exposure(double shape, double time) noexcept nogil:
    cdef double u = shape * time, v = fabs(u), v2 = v * v
    cdef Decay fall = decay(v)
    cdef bint small = v < 0.15
    cdef double scale = 1.0 / fabs(shape), per_gone = 1.0 / fall.gone
    cdef double tail = time * fall.left * per_gone
    # The mean's distance from the heavier end; by the Bernoulli series where the terms cancel.
    cdef double inset = time * (
        0.5 - v * (1.0 / 12 - v2 * (1.0 / 720 - v2 * (1.0 / 30240 - v2 * (1.0 / 1209600))))
    ) if small else scale - tail
    cdef Exposure result
    result.log = at_least(u, 0.0) + vlog(time if v < 1e-17 else fall.gone * scale)
    result.mean = time - inset if u > 0.0 else inset
    result.variance = time * time * (
        1.0 / 12 - v2 * (1.0 / 240 - v2 * (1.0 / 6048 - v2 * (1.0 / 172800 - v2 * (1.0 / 5322240))))
    ) if small else scale * scale - tail * time * per_gone
    return result


cdef inline void place_events(Tile* tile, Work* work, double per_unit) noexcept nogil:
    """Give the link the log of the hazard between the bounds, or at an exact time."""
    cdef const double* lower = tile.lower
    cdef const double* upper = tile.upper
    cdef Py_ssize_t i
    cdef double start, width
    cdef bint closed
    cdef Exposure within
    for i in range(tile.n):
        start, width = lower[i] * per_unit, (upper[i] - lower[i]) * per_unit
        closed = upper[i] < INFINITY
        within = exposure(work.shape[i], width if closed else 0.0)
        work.link.a[i], work.link.w[i] = -INFINITY, INFINITY
        work.link.b[i] = (
            work.log_rate[i] + work.shape[i] * start + (0.0 if width == 0.0 else within.log)
            if closed else INFINITY
        )
        work.mean[i], work.variance[i] = start + within.mean, within.variance


cdef inline void add_survival(
    Tile* tile, Work* work, double per_unit, double log_unit, bint derivatives
) noexcept nogil:
    """Write the terms by the log rate and the shape."""
    cdef const double* lower = tile.lower
    cdef const double* upper = tile.upper
    cdef Py_ssize_t i
    cdef double H, slope, curve, mean
    cdef bint exact
    cdef Exposure before
    for i in range(tile.n):
        before = exposure(work.shape[i], lower[i] * per_unit)
        H, exact = vexp(work.log_rate[i] + before.log), lower[i] == upper[i]
        work.terms[0][i] = -INFINITY if H == INFINITY else (
            (work.link.b[i] - log_unit if exact else work.link.logp[i]) - H
        )
        if derivatives:
            slope, mean = 1.0 if exact else work.link.slope[i], work.mean[i]
            curve = 0.0 if exact else work.link.curve_upper[i]
            work.terms[1][i] = slope - H
            work.terms[2][i] = slope * mean - H * before.mean
            work.terms[3][i] = curve - H
            work.terms[4][i] = curve * mean - H * before.mean
            work.terms[5][i] = (
                curve * mean * mean + slope * work.variance[i]
                - H * before.mean * before.mean - H * before.variance
            )
            work.rate_rate[i] = curve - slope


cdef inline void convert_to_rate(Tile* tile, Work* work) noexcept nogil:
    """To the constructor's order and scale."""
    cdef const double* rate = tile.inputs + TILE
    cdef Py_ssize_t i
    cdef double per_rate
    for i in range(tile.n):
        per_rate = 1.0 / rate[i]
        work.terms[1][i], work.terms[2][i] = work.terms[2][i], work.terms[1][i] * per_rate
        work.terms[3][i] = work.terms[5][i]
        work.terms[4][i] *= per_rate
        work.terms[5][i] = work.rate_rate[i] * per_rate * per_rate
