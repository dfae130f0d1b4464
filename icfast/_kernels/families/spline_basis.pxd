# The rising curves whose non-negative sums are monotone natural cubic splines in log time.
#
# The spline's slope is a quadratic B-spline that is constant beyond the outer knots. It has one
# coefficient for each span between knots: the middle ordinate of its Bezier form there. Its value
# at a knot is a weighted mean of the two neighbouring coefficients.

from libc.math cimport INFINITY

from icfast._kernels.base.row_model cimport TILE, Tile
from icfast._kernels.families.time_axis cimport place_on_log_axis
from icfast._kernels.base.vecmath cimport at_least, at_most


cdef struct LogBounds:
    double start[TILE]  # the lower bound; the upper one if that is open
    double width[TILE]  # 0 unless both bounds are real
    double point[TILE]  # 1 for an exact time, else 0


cdef struct Ordinates:
    # The weights of a span's three Bezier ordinates.
    double left
    double middle
    double right


cdef struct Parts:
    # What a span adds to its own coefficient's curve, and to its neighbours'.
    double before[TILE]
    double own[TILE]
    double after[TILE]


cdef inline void place_bounds(Tile* tile, double per_unit, LogBounds* out) noexcept nogil:
    cdef Py_ssize_t i
    cdef double[TILE] units, y_upper
    cdef double start
    for i in range(tile.n):
        units[i] = per_unit
    place_on_log_axis(tile, units, out.start, y_upper, out.width)
    for i in range(tile.n):
        start = y_upper[i] if out.start[i] == -INFINITY else out.start[i]
        out.start[i] = start if start < INFINITY else 0.0
        out.width[i] = out.width[i] if out.width[i] < INFINITY else 0.0
        out.point[i] = 1.0 if tile.lower[i] == tile.upper[i] else 0.0


cdef inline Ordinates _integral(double s, double t, double length) noexcept nogil:
    """`length` times the mean of each Bernstein polynomial over (s, t); no term is negative."""
    cdef double a = 1.0 - s, b = 1.0 - t, third = length * (1.0 / 3)
    return Ordinates(
        third * (a * a + a * b + b * b),
        third * (2.0 * (s * a + t * b) + s * b + t * a),
        third * (s * s + s * t + t * t),
    )


cdef inline double _clip(double x, double high) noexcept nogil:
    return at_most(at_least(x, 0.0), high)


cdef inline void spline_basis(
    const double* knots, Py_ssize_t n_spans, const LogBounds* bounds, Py_ssize_t n,
    double* level, double* rise,
) noexcept nogil:
    """Each curve at the start, measured from the knot at 0; and its gain over the width, or its
    slope at a point. The width is shared out among the spans, so a narrow one keeps its digits."""
    cdef Py_ssize_t i, m, at, last = (n_spans - 1) * TILE, n_rising = 0
    cdef double left, right, length, per_length, to_before, to_after, y, w, s, part
    cdef bint below
    cdef Ordinates gain
    cdef Parts parts
    for i in range(n):  # a tile of survival probabilities has none
        n_rising += bounds.width[i] + bounds.point[i] != 0.0
    for m in range(n_spans):
        for i in range(m * TILE, m * TILE + n):
            level[i] = rise[i] = 0.0
    left, right = knots[0], knots[n_spans]
    for i in range(n):
        y, w = bounds.start[i], bounds.width[i]
        level[i] = at_most(y - left, 0.0)
        rise[i] = _clip(left - y, w) + (bounds.point[i] if y < left else 0.0)
    for i in range(n):
        y, w = bounds.start[i], bounds.width[i]
        level[last + i] += at_least(y - right, 0.0)
        rise[last + i] += w - _clip(right - y, w) + (bounds.point[i] if y >= right else 0.0)
    for m in range(n_spans):
        left, right, at = knots[m], knots[m + 1], m * TILE
        length, below = right - left, left < 0.0
        per_length = 1.0 / length
        to_before = length / (right - knots[m - 1]) if m else 0.0
        to_after = length / (knots[m + 2] - left) if m < n_spans - 1 else 0.0
        for i in range(n):
            s = _clip((bounds.start[i] - left) * per_length, 1.0)
            _split(_integral(s, below, (s - below) * length), to_before, to_after, &parts, i)
        _share(&parts, m > 0, m < n_spans - 1, n, level + at)
        if not n_rising:
            continue
        for i in range(n):
            y, w = bounds.start[i], bounds.width[i]
            s = _clip((y - left) * per_length, 1.0)
            part = _clip(right - y, w) - _clip(left - y, w)
            part += bounds.point[i] if (left <= y) & (y < right) else 0.0
            gain = _integral(s, _clip((y - left + w) * per_length, 1.0), part)
            _split(gain, to_before, to_after, &parts, i)
        _share(&parts, m > 0, m < n_spans - 1, n, rise + at)


cdef inline void _split(
    Ordinates weights, double to_before, double to_after, Parts* parts, Py_ssize_t i
) noexcept nogil:
    parts.before[i], parts.after[i] = weights.left * to_before, weights.right * to_after
    parts.own[i] = (
        weights.left * (1.0 - to_before) + weights.middle + weights.right * (1.0 - to_after)
    )


cdef inline void _share(
    const Parts* parts, bint has_before, bint has_after, Py_ssize_t n, double* own
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        own[i] += parts.own[i]
    for i in range(n if has_before else 0):
        own[i - TILE] += parts.before[i]
    for i in range(n if has_after else 0):
        own[i + TILE] += parts.after[i]
