"""The log-probability of one observation under a link, with its derivatives."""

from math import exp, expm1, inf, isnan, log, log1p, sqrt
from typing import NamedTuple

from .links import Curve, Link, log1mexp

# Three-point Gauss-Legendre rule on (0, 1), midpoint first. It is exact to 1e-13 while the log
# density changes by less than NARROW across the interval.
GAUSS = ((0.5, 8 / 18), (0.5 - sqrt(0.15), 5 / 18), (0.5 + sqrt(0.15), 5 / 18))
NARROW = 0.05


class Interval(NamedTuple):
    """Bounds on the model's axis. The width is kept because narrow bounds can round together."""

    start: float
    end: float
    width: float


class Term(NamedTuple):
    """A log-probability, and its derivatives as z becomes ``s * z + m``, at m = 0 and s = 1."""

    value: float
    m: float = 0.0
    s: float = 0.0
    mm: float = 0.0
    ms: float = 0.0
    ss: float = 0.0


def close_bounds(lower: float | None, upper: float | None) -> tuple[float, float]:
    """Turn missing bounds into infinite ones."""
    lower = -inf if lower is None or isnan(lower) else float(lower)
    upper = inf if upper is None or isnan(upper) else float(upper)
    if lower > upper:
        raise ValueError(f"lower ({lower}) is above upper ({upper}); swap or correct them.")
    return lower, upper


def time_interval(lower: float, upper: float) -> Interval:
    """``(lower, upper]`` on the axis of time."""
    return Interval(lower, upper, upper - lower)


def log_time_interval(lower: float, upper: float) -> Interval:
    """``(lower, upper]`` on the axis of log time."""
    if upper <= 0 or -inf < lower < 0:
        raise ValueError(f"({lower}, {upper}] needs a whole-line family, or positive times.")
    if lower <= 0:
        return Interval(-inf, log(upper), inf)
    start, end = log(lower), log(upper)
    return Interval(start, end, log1p((upper - lower) / lower) if end - start < 1 else end - start)


def log_prob(link: Link, interval: Interval, location: float, slope: float) -> Term:
    """The term for z = slope * (y - location); an exact y gives its density on the model's axis."""
    a = slope * (interval.start - location)
    width = slope * interval.width
    b = a + width if width < 1 else slope * (interval.end - location)
    if a == -inf:
        return Term(0.0) if b == inf else _at(link.log_cdf, b)
    if b == inf:
        return _at(link.log_survival, a)
    if width == 0:
        return _times_width(_at(link.log_density, a), slope)

    # Work in the nearer tail, whose probabilities are small and so are held accurately.
    tail, inner, outer = (link.log_survival, a, b) if a + b > 0 else (link.log_cdf, b, a)
    larger = _at(tail, inner)
    if width * (1 + abs(larger.m)) < NARROW:
        return _times_width(_mean_density(link, a, width), width)
    return _difference(larger, _at(tail, outer), width)


def _at(curve: Curve, z: float) -> Term:
    value, first, second = curve(z)
    return Term(value, first, z * first, second, z * second, z * second * z)


def _times_width(density: Term, width: float) -> Term:
    """Multiply by a length that stretches with s."""
    value, m, s, mm, ms, ss = density
    return Term(value + log(width), m, s + 1, mm, ms, ss - 1)


def _difference(larger: Term, smaller: Term, width: float) -> Term:
    """The log of the difference of two tail probabilities."""
    if smaller.value == -inf:
        return larger
    # Log tails are concave, so the tangent bounds the gap even where the two values round together.
    gap = max(larger.value - smaller.value, width * abs(larger.m))
    odds = exp(-gap) / -expm1(-gap)
    if odds == 0:
        return larger
    by_m, by_s = larger.m - smaller.m, larger.s - smaller.s
    spread = odds * (1 + odds)
    return Term(
        larger.value + log1mexp(gap),
        larger.m + odds * by_m,
        larger.s + odds * by_s,
        larger.mm + odds * (larger.mm - smaller.mm) - spread * by_m * by_m,
        larger.ms + odds * (larger.ms - smaller.ms) - spread * by_m * by_s,
        larger.ss + odds * (larger.ss - smaller.ss) - spread * by_s * by_s,
    )


def _mean_density(link: Link, start: float, width: float) -> Term:
    """The log of the mean density over a narrow interval, summed relative to its midpoint."""
    nodes = [_at(link.log_density, start + place * width) for place, _ in GAUSS]
    middle = nodes[0]
    total = m = s = mm = ms = ss = 0.0
    for node, (_, weight) in zip(nodes, GAUSS, strict=True):
        weight *= exp(node.value - middle.value)
        by_m, by_s = node.m - middle.m, node.s - middle.s
        total += weight
        m += weight * by_m
        s += weight * by_s
        mm += weight * (node.mm + by_m * by_m)
        ms += weight * (node.ms + by_m * by_s)
        ss += weight * (node.ss + by_s * by_s)
    m, s = m / total, s / total
    return Term(
        middle.value + log(total),
        middle.m + m,
        middle.s + s,
        mm / total - m * m,
        ms / total - m * s,
        ss / total - s * s,
    )
