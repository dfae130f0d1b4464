# icfast: vectorised
"""The kernels of the gamma and generalised gamma families, both on the log-gamma link."""

from libc.math cimport INFINITY, fabs, sqrt

from icfast._kernels.loggamma_link cimport ShapeTile, shape_terms
from icfast._kernels.loggamma_runs cimport BY_Q, BY_SHAPE, NO_SCORE, Score
from icfast._kernels.row_model cimport TILE, RowModel, Tile
from icfast._kernels.time_axis cimport place_on_log_axis
from icfast._kernels.vecmath cimport at_least, at_most, vexp, vlog


cdef struct Work:
    # z = c (log(t * per_unit) - shift)
    ShapeTile row
    double c[TILE]
    double shift[TILE]
    double per_unit[TILE]


cdef class GammaRows(RowModel):
    """Inputs are shape and rate or, given a fit's `unit`, -log(rate * unit) and log(shape)."""

    cdef bint fitted
    cdef double per_unit

    def __init__(self, unit=None):
        self.fitted = unit is not None
        self.per_unit = 1.0 / unit if self.fitted else 1.0
        self.n_params = self.n_inputs = 2
        self.cost = 60

    cdef void fill(self, Tile* tile) noexcept nogil:
        cdef Work work
        cdef const double* first = tile.inputs
        cdef const double* second = tile.inputs + TILE
        cdef double* out = tile.terms + TILE
        cdef bint fitted = self.fitted
        cdef double per_unit = self.per_unit, c, by_shape, by_rate, shape_shape, mixed, rate_rate
        cdef double per_shape, per_rate
        cdef Py_ssize_t i
        for i in range(tile.n):
            work.c[i] = sqrt(vexp(second[i]) if fitted else first[i])
            work.row.q[i] = 1.0 / work.c[i]
            work.shift[i] = first[i] + second[i] if fitted else 0.0
            work.per_unit[i] = per_unit if fitted else second[i] / first[i]
        evaluate(tile, &work, BY_SHAPE)
        for i in range(tile.n if tile.order else 0):
            # Each derivative times the parameters that it is taken by.
            c = work.c[i]
            by_shape, by_rate = work.row.by_shape[i], c * work.row.link.slope[i]
            shape_shape = work.row.shape_shape[i]
            mixed = c * (work.row.mixed_lower[i] + work.row.mixed_upper[i])
            rate_rate = c * c * (work.row.link.curve_lower[i] + work.row.link.curve_upper[i])
            per_shape, per_rate = 1.0 / first[i], 1.0 / second[i]
            out[i] = -by_rate if fitted else by_shape * per_shape
            out[TILE + i] = by_shape if fitted else by_rate * per_rate
            out[2 * TILE + i] = rate_rate if fitted else shape_shape * per_shape * per_shape
            out[3 * TILE + i] = -mixed if fitted else mixed * per_shape * per_rate
            out[4 * TILE + i] = (
                shape_shape + by_shape if fitted else (rate_rate - by_rate) * per_rate * per_rate
            )


cdef class GenGammaRows(RowModel):
    """Inputs are mu, sigma and q or, given a fit's `unit`, mu - log(unit), log(sigma) and q."""

    cdef bint fitted
    cdef double per_unit

    def __init__(self, unit=None):
        self.fitted = unit is not None
        self.per_unit = 1.0 / unit if self.fitted else 1.0
        self.n_params = self.n_inputs = 3
        self.cost = 80

    cdef void fill(self, Tile* tile) noexcept nogil:
        cdef Work work
        cdef const double* inputs = tile.inputs
        cdef bint fitted = self.fitted
        cdef double per_unit = self.per_unit
        cdef Py_ssize_t i
        for i in range(tile.n):
            work.shift[i], work.per_unit[i] = inputs[i], per_unit
            work.c[i] = vexp(-inputs[TILE + i]) if fitted else 1.0 / inputs[TILE + i]
            work.row.q[i] = inputs[2 * TILE + i]
        evaluate(tile, &work, BY_Q)
        for i in range(tile.n if tile.order else 0):
            differentiate(&work.row, i, work.c[i], fitted, tile.terms + TILE + i)


cdef inline void evaluate(Tile* tile, Work* work, Score score) noexcept nogil:
    cdef ShapeTile* row = &work.row
    cdef double log_lower[TILE]
    cdef double* logp = tile.terms
    cdef double jacobian
    cdef Py_ssize_t i
    place_on_log_axis(tile, work.per_unit, log_lower, row.link.b, row.link.w)
    for i in range(tile.n):
        row.link.a[i] = work.c[i] * (log_lower[i] - work.shift[i])
        row.link.b[i] = work.c[i] * (row.link.b[i] - work.shift[i])
        row.link.w[i] *= work.c[i]
    shape_terms(row, tile.n, score if tile.order else NO_SCORE)
    for i in range(tile.n):
        jacobian = vlog(work.c[i] * work.per_unit[i]) - log_lower[i]
        logp[i] = row.link.logp[i] + (jacobian if row.link.w[i] == 0.0 else 0.0)


cdef inline void differentiate(
    const ShapeTile* row, Py_ssize_t i, double c, bint log_sigma, double* out
) noexcept nogil:
    """By mu, sigma or its log, and q, from derivatives by a shift of z and a relative stretch."""
    cdef double a = row.link.a[i] if fabs(row.link.a[i]) < INFINITY else 0.0
    cdef double b = row.link.b[i] if fabs(row.link.b[i]) < INFINITY else 0.0
    cdef double at_lower = row.link.curve_lower[i] * a, at_upper = row.link.curve_upper[i] * b
    cdef double by_shift = row.link.slope[i]
    cdef double by_stretch = (
        at_most(by_shift, 0.0) * a + at_least(by_shift, 0.0) * b + row.link.stretch[i]
    )
    cdef double stretch_stretch = at_lower * a + at_upper * b - row.link.cross[i]
    cdef double per_sigma = 1.0 if log_sigma else c
    out[0] = -c * by_shift
    out[TILE] = -per_sigma * by_stretch
    out[2 * TILE] = row.by_shape[i]
    out[3 * TILE] = c * (c * (row.link.curve_lower[i] + row.link.curve_upper[i]))
    out[4 * TILE] = c * (per_sigma * (at_lower + at_upper + by_shift))
    out[5 * TILE] = per_sigma * (
        per_sigma * (stretch_stretch + (1.0 if log_sigma else 2.0) * by_stretch)
    )
    out[6 * TILE] = -c * (row.mixed_lower[i] + row.mixed_upper[i])
    out[7 * TILE] = -per_sigma * (row.mixed_lower[i] * a + row.mixed_upper[i] * b)
    out[8 * TILE] = row.shape_shape[i]
