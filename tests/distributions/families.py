"""The families under test. Each gives its parameter points and a naive formula in mpmath.

`tails(t, *params)` returns F(t) and S(t); everything else that the tests expect follows from it.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np

import icfast


@dataclass(frozen=True)
class Family:
    name: str
    points: list[tuple[float, ...]]
    tails: Callable

    def at(self, point):
        return getattr(icfast, self.name)(*point)

    def log_prob(self, lower, upper, *params):
        """At the working precision, which must exceed what the subtraction loses."""
        if lower == upper:
            step = (abs(lower) or 1) * mp.mpf(10) ** (-mp.mp.dps // 2)
            return self.log_prob(lower - step, upper + step, *params) - mp.log(2 * step)
        origin = 0 if getattr(icfast, self.name).positive else -mp.inf
        before, after_lower = (0, 1) if lower == origin else self.tails(mp.mpf(lower), *params)
        before_upper, after = (1, 0) if upper == mp.inf else self.tails(mp.mpf(upper), *params)
        if before + after < 0.5:
            return mp.log1p(-before - after)
        return mp.log(before_upper - before if before < after else after_lower - after)

    def terms(self, lower, upper, point):
        """The log-probability, gradient and Hessian, by central differences."""
        k, step = len(point), mp.mpf(10) ** -25
        unit = np.eye(k, dtype=int)

        @functools.cache
        def shifted(*moves):
            params = (p + move * step for p, move in zip(point, moves, strict=True))
            return self.log_prob(mp.mpf(lower), mp.mpf(upper), *params)

        def even(moves):
            return shifted(*moves.tolist()) + shifted(*(-moves).tolist()) - 2 * shifted(*[0] * k)

        with mp.workdps(200 if upper - lower > 1e-30 or lower == upper else 450):
            grad = [(shifted(*e.tolist()) - shifted(*(-e).tolist())) / (2 * step) for e in unit]
            hess = [
                [even(e) if e @ f else (even(e + f) - even(e) - even(f)) / 2 for f in unit]
                for e in unit
            ]
            hess = np.array(hess) / step**2
            return float(shifted(*[0] * k)), np.array(grad, float), hess.astype(float)


def from_hazard(hazard):
    return -mp.expm1(-hazard), mp.exp(-hazard)


def extreme(z):
    return from_hazard(mp.exp(min(z, 720)))


def logistic(z):
    return 1 / (1 + mp.exp(-z)), 1 / (1 + mp.exp(z))


def normal(z):
    tail = mp.ncdf(-abs(z))
    return (tail, 1 - tail) if z < 0 else (1 - tail, tail)


def gamma(k, x):
    """By the convergent or the asymptotic series; mpmath's gammainc can take minutes here."""
    if x > 1e300:
        return mp.mpf(1), mp.mpf(0)
    if x > 1500:
        above = x ** (k - 1) * mp.exp(-x) * mp.hyp2f0(1, 1 - k, -1 / x) / mp.gamma(k)
        return 1 - above, above
    with mp.extradps(100 * int(x / 200) + 100):
        below = x**k * mp.exp(-x) * mp.hyp1f1(1, mp.mpf(k) + 1, x) / mp.gamma(mp.mpf(k) + 1)
        return below, 1 - below


def gengamma(t, mu, sigma, q):
    k = mp.mpf(q) ** -2
    return gamma(k, k * mp.exp(q * (mp.log(t) - mu) / sigma))[:: 1 if q > 0 else -1]


def gompertz(t, shape, rate):
    return from_hazard(rate * mp.expm1(min(shape * t, 740)) / shape)


SHAPE_SCALE = [(1.5, 4.0), (0.4, 3e-9), (25.0, 2e7), (1.0, 1.0)]
MU_SIGMA = [(0.0, 1.0), (1.25, 0.05), (-6.0, 3.0)]

FAMILIES = [
    Family("Exponential", [(0.2,), (3e8,)], lambda t, rate: from_hazard(rate * t)),
    Family("Weibull", SHAPE_SCALE, lambda t, k, scale: extreme(k * mp.log(t / scale))),
    Family("LogLogistic", SHAPE_SCALE, lambda t, k, scale: logistic(k * mp.log(t / scale))),
    Family("LogNormal", MU_SIGMA, lambda t, mu, sigma: normal((mp.log(t) - mu) / sigma)),
    Family("Normal", MU_SIGMA, lambda t, mu, sigma: normal((t - mu) / sigma)),
    Family("Logistic", MU_SIGMA, lambda t, mu, sigma: logistic((t - mu) / sigma)),
    Family("ExtremeValue", MU_SIGMA, lambda t, mu, sigma: extreme((t - mu) / sigma)),
    Family("Gamma", [(2.3, 0.5), (0.7, 2e6), (41.7, 3.0)], lambda t, k, rate: gamma(k, rate * t)),
    Family("GenGamma", [(0.5, 0.7, 1.3), (-4.0, 0.3, -0.6), (1.0, 1.5, 0.23)], gengamma),
    Family("Gompertz", [(0.3, 0.1), (1e-7, 2.0), (0.09, 3e-5)], gompertz),
]
