# icfast: vectorised
"""The extreme-value, logistic and normal row kernels; links.pxd defines what they return.

One branch-free formula a link serves exact, left-, right- and interval-censored rows, so rows
need no sorting by kind.
"""

from libc.math cimport fabs

from icfast._kernels.vecmath cimport Decay, at_least, at_most, decay, log_near_one, vexp


cdef void link_terms(Link link, LinkTile* t, Py_ssize_t n, bint derivatives) noexcept nogil:
    if derivatives:
        each_row(link, t, n, True)
    else:
        each_row(link, t, n, False)


cdef inline void each_row(Link link, LinkTile* t, Py_ssize_t n, bint derivatives) noexcept nogil:
    cdef Py_ssize_t i
    if link == EXTREME:
        for i in range(n):
            extreme_row(t, i, derivatives)
    elif link == LOGISTIC:
        for i in range(n):
            logistic_row(t, i, derivatives)
    else:
        for i in range(n):
            normal_row(t, i, derivatives)


cdef inline void set_width_terms(
    LinkTile* t, Py_ssize_t i, double at_lower, double at_upper
) noexcept nogil:
    """From w f / P at each bound, which tends to 1 as the interval closes."""
    cdef bint exact = t.w[i] == 0.0
    t.stretch[i] = 1.0 if exact else at_most(at_lower, at_upper)
    t.cross[i] = 1.0 if exact else at_lower * at_upper


cdef inline void extreme_row(LinkTile* t, Py_ssize_t i, bint derivatives) noexcept nogil:
    """P = exp(-H) (1 - exp(-D)), where H = exp(a) and D = exp(b) (1 - exp(-w))."""
    cdef double b = t.b[i], w = at_most(t.w[i], 1e300)
    cdef bint exact = w == 0.0
    cdef Decay span = decay(w)
    cdef double H = vexp(t.a[i])
    cdef double share = 1.0 if exact else span.gone
    cdef double D = 0.0 if exact else at_most(vexp(b) * share, 800.0)
    cdef Decay event = decay(D)
    # Where 1 - exp(-D) rounds to D, take log D in two parts, as D itself may underflow.
    cdef bint slight = D < 1e-17
    t.logp[i] = (b if slight else 0.0) - H + log_near_one(
        share if slight else event.gone,
        (0.0 if exact else -span.left) if slight else -event.left,
    )
    if not derivatives:
        return
    cdef double inverse = 1.0 / (1.0 if slight else event.gone)
    cdef double rising = 1.0 if slight else D * inverse  # D / (1 - exp(-D))
    cdef double falling = rising * event.left  # D / (exp(D) - 1)
    cdef double D2 = D * D
    # (1 - falling) / (1 - exp(-D)), by the Bernoulli series where the difference would cancel.
    cdef double bend = (
        rising * (0.5 - D * (1.0 / 12 - D2 * (1.0 / 720 - D2 * (1.0 / 30240 - D2 / 1209600))))
        if D < 0.1 else (1.0 - falling) * inverse
    )
    cdef double per_share = 1.0 / share
    t.slope[i] = falling - H
    t.curve_lower[i] = -H * bend
    t.curve_upper[i] = -0.5 * H if exact else (bend * event.gone - D) * falling * per_share
    set_width_terms(t, i, span.left * rising * (w * per_share), falling * (w * per_share))


cdef inline void logistic_row(LinkTile* t, Py_ssize_t i, bint derivatives) noexcept nogil:
    """P = G(b) G(-a) (1 - exp(-w))."""
    cdef double a = t.a[i], b = t.b[i], w = at_most(t.w[i], 1e300)
    cdef bint exact = w == 0.0
    cdef Decay span = decay(w)
    cdef double odds_a = vexp(-fabs(a)), odds_b = vexp(-fabs(b))
    cdef double share = 1.0 if exact else span.gone
    cdef double excess = odds_a + odds_b + odds_a * odds_b
    cdef double inverse = 1.0 / (1.0 + excess)
    t.logp[i] = at_most(b, 0.0) - at_least(a, 0.0) + log_near_one(
        share * inverse, -(excess if exact else span.left + excess) * inverse
    )
    if not derivatives:
        return
    cdef double larger_a = (1.0 + odds_b) * inverse, larger_b = (1.0 + odds_a) * inverse
    cdef double below = odds_a * larger_a if a < 0.0 else larger_a  # G(a)
    cdef double above = odds_b * larger_b if b > 0.0 else larger_b  # 1 - G(b)
    cdef double common = w * span.left / share
    t.slope[i] = above - below
    t.curve_lower[i] = -odds_a * larger_a * larger_a
    t.curve_upper[i] = -odds_b * larger_b * larger_b
    set_width_terms(t, i, common + w * below, common + w * above)


cdef inline double mean_excess(double z) noexcept nogil:
    """E[Z - z | Z > z] for z >= 0, which is the normal hazard less z.

    A rational fit on the whole half-line with relative error 3e-17. Fitting this rather than
    erfcx keeps second derivatives precise in the far tail.
    """
    cdef double x = at_most(z, 1e20)
    cdef double top = 4317134.274576851 + x * (6218715.505165122 + x * (4521716.039880195 + x * (
        2142220.488018534 + x * (724701.7394120947 + x * (181928.6776999872 + x * (
            34257.9009294256 + x * (4783.645869888773 + x * (476.1964507494276 + x * (
                30.79460622149394 + x)))))))))
    # The last factor takes z itself, which carries the fit on as 1 / z beyond the limit on x.
    cdef double bottom = 5410725.419016465 + z * (10258208.444775397 + x * (
        9599810.090400143 + x * (5785155.041561581 + x * (2478669.478862828 + x * (
            790402.358379688 + x * (191311.20189248878 + x * (35204.29382964759 + x * (
                4845.235082342549 + x * (478.1964507493818 + x * (30.794606221494007 + x))))))))))
    return top / bottom


cdef inline void normal_row(LinkTile* t, Py_ssize_t i, bint derivatives) noexcept nogil:
    """Mirrored so that the bound nearer to 0 is the lower one; P is measured against its density.

    Three cases: both bounds in one tail, 0 between them, and narrow (or exact).
    """
    cdef double a = at_least(t.a[i], -1e200), b = at_most(t.b[i], 1e200)
    cdef double w = at_most(t.w[i], 1e201)
    cdef bint mirrored = a + b < 0.0
    cdef double near = -b if mirrored else a, far = -a if mirrored else b
    cdef Decay drop = decay(0.5 * w * (near + far))  # the far density over the near one
    cdef double log_density = -0.5 * near * near - 0.9189385332046728
    cdef double density = vexp(log_density)

    cdef double near_excess = mean_excess(fabs(near)), far_excess = mean_excess(far)
    cdef double near_tail = 1.0 / (fabs(near) + near_excess)
    cdef double far_tail = drop.left / (far + far_excess)
    cdef double outside = density * (near_tail + far_tail)

    # Narrow: average the density over the interval by its Hermite series about the midpoint.
    cdef bint narrow = w * (1.0 + far) < 0.1
    cdef double half = 0.5 * w if narrow else 0.0
    cdef double tilt = half * (near + half)
    cdef double s = tilt * tilt, r = half * half
    cdef double average = 1.0 + (s - r) * (1.0 / 6) + (
        (s * (s - 6.0 * r) + 3.0 * r * r) * (1.0 / 120)
        + (s * (s * (s - 15.0 * r) + 45.0 * r * r) - 15.0 * r * r * r) * (1.0 / 5040)
        + (s * s * (s * (s - 28.0 * r) + 210.0 * r * r) - r * r * r * (420.0 * s - 105.0 * r))
        * (1.0 / 362880)
    )
    cdef double midpoint_drop = half * (near + 0.5 * half)
    cdef double length = 1.0 if w == 0.0 else w

    cdef bint across = (near < 0.0) & (not narrow)
    cdef double mass = (
        length * average if narrow else (1.0 - outside if across else near_tail - far_tail)
    )
    t.logp[i] = (0.0 if across else log_density - midpoint_drop) + log_near_one(
        mass, -outside if across else mass - 1.0
    )
    if not derivatives:
        return

    # The derivatives need the near density over P, and how far the mean lies beyond `near`.
    cdef double inverse = 1.0 / mass
    cdef double ratio = inverse * (
        vexp(midpoint_drop) if narrow else (density if across else 1.0)
    )
    cdef double lean = tilt * length * inverse * (
        1.0 / 3 + (s - 3.0 * r) * (1.0 / 30) + (s * (s - 10.0 * r) + 15.0 * r * r) * (1.0 / 840)
        + (s * (s * (s - 21.0 * r) + 105.0 * r * r) - 105.0 * r * r * r) * (1.0 / 45360)
    )
    cdef double mean = near if w == 0.0 else ratio * drop.gone
    cdef double beyond = 0.5 * length * (1.0 - lean) if narrow else (
        mean - near if across
        else (near_excess * near_tail - far_tail * (far_excess + w)) * inverse
    )
    cdef double within = far - mean if across else length - beyond
    cdef double curve_near = -ratio * beyond, curve_far = -ratio * drop.left * within
    t.slope[i] = mean if mirrored else -mean
    t.curve_lower[i] = curve_far if mirrored else curve_near
    t.curve_upper[i] = curve_near if mirrored else curve_far
    set_width_terms(t, i, at_most(w * ratio, 1e300), drop.left * w * ratio)
