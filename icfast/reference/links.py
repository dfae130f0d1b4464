"""The three standard distributions: log density, log survival and log CDF, accurate in the tails.

Each function returns its value at `z`, then its first and second derivatives.
"""

from collections.abc import Callable
from math import erfc, exp, expm1, inf, log, log1p, pi, sqrt
from typing import NamedTuple

Curve = Callable[[float], tuple[float, float, float]]

LOG_ROOT_2PI = 0.5 * log(2 * pi)


class Link(NamedTuple):
    log_density: Curve
    log_survival: Curve
    log_cdf: Curve


def log1mexp(x: float) -> float:
    """log(1 - exp(-x)) for x > 0."""
    return log(-expm1(-x)) if x < 0.7 else log1p(-exp(-x))


def _exp(z: float) -> float:
    try:
        return exp(z)
    except OverflowError:
        return inf


def _extreme_log_density(z: float) -> tuple[float, float, float]:
    hazard = _exp(z)
    return z - hazard, 1 - hazard, -hazard


def _extreme_log_survival(z: float) -> tuple[float, float, float]:
    hazard = _exp(z)
    return -hazard, -hazard, -hazard


def _extreme_log_cdf(z: float) -> tuple[float, float, float]:
    hazard = _exp(z)
    if hazard == inf:
        return 0.0, 0.0, 0.0
    if hazard < 0.01:  # the slope, H / expm1(H), is near 1: take what it lacks from its series
        lack = hazard / 2 - hazard**2 / 12 + hazard**4 / 720
        return z - hazard - log1p(-lack), 1 - lack, (1 - lack) * (lack - hazard)
    slope = exp(z - hazard) / -expm1(-hazard)
    return log1mexp(hazard), slope, slope * (1 - slope - hazard)


def _logistic_log_survival(z: float) -> tuple[float, float, float]:
    odds = exp(-abs(z))
    cdf = (1 if z > 0 else odds) / (1 + odds)
    return -max(z, 0) - log1p(odds), -cdf, -odds / (1 + odds) ** 2


def _logistic_log_density(z: float) -> tuple[float, float, float]:
    value, slope, curvature = _logistic_log_survival(z)
    return z + 2 * value, 1 + 2 * slope, 2 * curvature


def _normal_log_density(z: float) -> tuple[float, float, float]:
    return -z * z / 2 - LOG_ROOT_2PI, -z, -1.0


def _normal_log_survival(z: float) -> tuple[float, float, float]:
    log_density = -z * z / 2 - LOG_ROOT_2PI
    if z > 5:  # Laplace's continued fraction gives hazard - z, and does not underflow
        excess = 0.0
        for k in range(40, 0, -1):
            excess = k / (z + excess)
        hazard = z + excess
        return log_density - log(hazard), -hazard, -hazard * excess
    tail = erfc(abs(z) / sqrt(2)) / 2
    value = log(tail) if z > 0 else log1p(-tail)
    hazard = exp(log_density - value)
    return value, -hazard, -hazard * (hazard - z)


def _symmetric(log_density: Curve, log_survival: Curve) -> Link:
    def log_cdf(z: float) -> tuple[float, float, float]:
        value, slope, curvature = log_survival(-z)
        return value, -slope, curvature

    return Link(log_density, log_survival, log_cdf)


EXTREME = Link(_extreme_log_density, _extreme_log_survival, _extreme_log_cdf)
LOGISTIC = _symmetric(_logistic_log_density, _logistic_log_survival)
NORMAL = _symmetric(_normal_log_density, _normal_log_survival)
