# Bounds on the log-time axis, with the width carried in its own right.

from libc.math cimport INFINITY, log

from icfast._kernels.row_model cimport Tile
from icfast._kernels.vecmath cimport log_near_one, vlog


cdef struct Span:
    double lower
    double upper
    double width


cdef inline Span log_span(double lower, double upper, double per_unit) noexcept nogil:
    """log(t * per_unit) at both bounds, and their difference, from two logarithms.

    Open ends come out infinite. The products must not overflow or underflow.
    """
    cdef double growth = (upper - lower) / lower
    cdef bint narrow = growth < 0.4
    cdef double argument = 1.0 + growth if narrow else upper * per_unit
    cdef double second = log_near_one(argument, growth if narrow else argument - 1.0)
    cdef Span span
    span.lower = vlog(lower * per_unit)
    span.upper = span.lower + second if narrow else second
    span.width = second if narrow else second - span.lower
    return span


cdef inline bint out_of_range(double t, double per_unit) noexcept nogil:
    """Whether t is a real bound whose product with per_unit `log_span` cannot take."""
    return ((t > 0.0) & (t * per_unit < 1e-305)) | ((t < INFINITY) & (t * per_unit > 1e305))


cdef inline void place_on_log_axis(
    Tile* tile, const double* per_unit, double* y_lower, double* y_upper, double* y_width
) noexcept nogil:
    cdef const double* lower = tile.lower
    cdef const double* upper = tile.upper
    cdef Py_ssize_t i, n_extreme = 0
    cdef Span span
    for i in range(tile.n):
        span = log_span(lower[i], upper[i], per_unit[i])
        y_lower[i], y_upper[i], y_width[i] = span.lower, span.upper, span.width
        n_extreme += out_of_range(lower[i], per_unit[i]) | out_of_range(upper[i], per_unit[i])
    if n_extreme == 0:
        return
    for i in range(tile.n):
        if out_of_range(lower[i], per_unit[i]) or out_of_range(upper[i], per_unit[i]):
            span = log_span(lower[i], upper[i], 1.0)
            y_lower[i] = span.lower + log(per_unit[i])
            y_upper[i] = span.upper + log(per_unit[i])
            y_width[i] = span.width
