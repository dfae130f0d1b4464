"""The gamma family, and the generalised gamma of which it is the case sigma = q."""

from __future__ import annotations

import numpy as np

from icfast._kernels.gamma import GammaRows, GenGammaRows
from icfast._typing import Floats, UserData
from icfast.distributions import generic
from icfast.distributions.base import Distribution
from icfast.distributions.links import special
from icfast.distributions.parameters import Parameter
from icfast.distributions.tabulation import FEWEST_ROWS, tabulated

ZERO, ONE, INFINITY = np.array(0.0), np.array(1.0), np.array(np.inf)


class Gamma(Distribution):
    """The density is proportional to t^(shape - 1) exp(-rate t). `Distribution` lists the methods.

    Parameters
    ----------
    shape, rate : array_like
        Positive. The hazard tends to `rate`, from below if `shape` is above 1.

    Examples
    --------
    >>> import icfast
    >>> print(icfast.Gamma(shape=2, rate=0.5).hazard(2).round(10))
    0.25
    """

    shape = Parameter(positive=True)
    rate = Parameter(positive=True)
    _full_support = True

    def __init__(self, shape: UserData, rate: UserData) -> None:
        super().__init__(shape=shape, rate=rate)

    def _kernel(self) -> GammaRows:
        return GammaRows()

    def _hazard(self, t: Floats) -> Floats:
        log_survival, grad = self._log_prob(t, INFINITY, 1)
        ratio = np.exp(self._log_prob(t, t)[0] - log_survival)
        hazard = np.where(log_survival > -1, ratio, -grad[..., 1] / t * self.rate)
        hazard = np.where(t * self.rate > 1e17 * (1 + self.shape), self.rate, hazard)
        return np.where(t == 0, self.rate * 0.0 ** (self.shape - 1), hazard)

    def _inverse_cumulative_hazard(self, hazard: Floats) -> Floats:
        q = _shared(self.shape) ** -0.5
        return self._mean() * np.exp(q * _standard_quantile(hazard, q))

    def _mean(self) -> Floats:
        return self.shape / self.rate

    def _restricted_mean(self, t: Floats) -> Floats:
        return _area(self, t, np.log(self._mean()), Gamma(self.shape + 1, self.rate))


class GenGamma(Distribution):
    """The generalised gamma in Prentice's form. `Distribution` lists the methods.

    log T = mu + sigma log(q^2 X) / q, where X is gamma with shape 1 / q^2 and rate 1. It is
    lognormal at q = 0, Weibull at q = 1 and gamma at q = sigma.

    Parameters
    ----------
    mu, sigma : array_like
        The mode and the (positive) scale of log T.
    q : array_like
        Any real number; log T has a long left tail if it is positive, and a long right tail if it
        is negative. The mean is infinite unless sigma q is above -1.

    Examples
    --------
    >>> import icfast
    >>> icfast.GenGamma(mu=0, sigma=0.5, q=[-1, 0, 1]).survival(1).round(4)
    array([0.6321, 0.5   , 0.3679])
    """

    mu = Parameter()
    sigma = Parameter(positive=True)
    q = Parameter()
    _full_support = True

    def __init__(self, mu: UserData, sigma: UserData, q: UserData) -> None:
        super().__init__(mu=mu, sigma=sigma, q=q)

    def _kernel(self) -> GenGammaRows:
        return GenGammaRows()

    def _hazard(self, t: Floats) -> Floats:
        mu, sigma, q = self.mu, _shared(self.sigma), _shared(self.q)
        log_survival, grad = self._log_prob(t, INFINITY, 1)
        ratio = np.exp(self._log_prob(t, t)[0] - log_survival)
        hazard = np.where(log_survival > -1, ratio, grad[..., 0] / t)
        # If q is positive, the hazard goes as a power of time at both ends.
        power = np.where(q == sigma, 0.0, (q / sigma - 1) * np.log(t))
        late = np.exp(power - q * mu / sigma) / (q * sigma)
        unit_density = GenGamma(0, sigma, q)._log_prob(ONE, ONE)[0]
        early = np.exp(unit_density + q**-2.0 - mu)
        early = np.where(sigma * q == 1, early, np.where(sigma * q > 1, np.inf, 0.0))
        hazard = np.where(t == 0, early, np.where(t == np.inf, 0.0, hazard))
        far = (q > 0) & (q * (np.log(t) - mu) / sigma > 40 + np.log1p(q * q))
        return np.where(far, late, hazard)

    def _inverse_cumulative_hazard(self, hazard: Floats) -> Floats:
        return np.exp(self.mu + self.sigma * _standard_quantile(hazard, _shared(self.q)))

    def _mean(self) -> Floats:
        return np.where(self.sigma * self.q > -1, np.exp(self._size_biased()[0]), np.inf)

    def _restricted_mean(self, t: Floats) -> Floats:
        heavy = self.sigma * self.q <= -1
        area = generic.restricted_mean(self, t, heavy & (t < np.inf))
        return np.where(heavy, np.where(t < np.inf, area, t), _area(self, t, *self._size_biased()))

    def _size_biased(self) -> tuple[Floats, GenGamma]:
        """The log mean, and the law with density t f(t) / mean; placeholders if there is none."""
        sigma, q = _shared(self.sigma), _shared(np.where(self.sigma * self.q > -1, self.q, 0.0))
        shift, shrink = sigma**2 * _log1p_ratio(sigma * q), (1 + sigma * q) ** -0.5
        # At t = 1 the two densities differ by the mean alone.
        plain, biased = GenGamma(0, sigma, q), GenGamma(shift, sigma * shrink, q * shrink)
        log_mean = plain._log_prob(ONE, ONE)[0] - biased._log_prob(ONE, ONE)[0]
        return self.mu + log_mean, GenGamma(self.mu + shift, biased.sigma, biased.q)


def _shared(values: Floats) -> Floats:
    """One value for all rows if they agree, as a fit's shapes do; it is then worked on once."""
    agree = values.size > 1 and values.min() == values.max()
    return values.ravel()[:1].reshape((1,) * values.ndim) if agree else values


def _log1p_ratio(x: Floats) -> Floats:
    """log(1 + x) / x, which is 1 at 0."""
    return np.where(x == 0, 1.0, np.log1p(x) / x)


def _area(d: Distribution, t: Floats, log_mean: Floats, size_biased: Distribution) -> Floats:
    """E[min(T, t)]: the events by `t`, and the survivors."""
    events = np.exp(log_mean + size_biased._log_prob(ZERO, np.where(t > 0, t, 1.0))[0])
    return events + np.minimum(t, generic.LARGEST) * np.exp(-d._cumulative_hazard(t))


@np.errstate(all="ignore")
def _standard_quantile(hazard: Floats, q: Floats) -> Floats:
    """(log T - mu) / sigma at a cumulative hazard."""
    shape, one_q = np.broadcast_shapes(np.shape(hazard), np.shape(q)), q.size == 1
    hazard, q = (np.broadcast_to(x, shape).ravel() for x in (hazard, q))
    z = np.full(len(q), np.nan)
    if one_q and len(q) > 4 * FEWEST_ROWS:
        z = tabulated(lambda rows, level: _solve(np.exp(level), q[rows]), np.log(hazard))
    rest = np.flatnonzero(np.isnan(z))
    z[rest] = _solve(hazard[rest], q[rest])
    return z.reshape(shape)


def _solve(hazard: Floats, q: Floats) -> Floats:
    """By Halley's method on the smaller tail."""
    late = hazard > np.log(2)
    log_tail = np.where(late, -hazard, np.log(-np.expm1(-hazard)))
    # Mirror the early ones, so that every tail is an upper one.
    side = np.where(late, 1.0, -1.0)
    q = side * q
    z, ceiling = _first_guess(log_tail, q)
    rows = np.flatnonzero(np.isfinite(z) & (q * z > -1e12))  # beyond that, the guess is exact
    for _ in range(100):
        if not rows.size:
            break
        value, grad, hess = GenGamma(-z[rows], 1, q[rows])._log_prob(ONE, INFINITY, 2)
        step, bend = (value - log_tail[rows]) / grad[:, 0], hess[:, 0, 0] / grad[:, 0]
        z[rows] = np.minimum(z[rows] + step / np.clip(1 - step * bend / 2, 0.3, 3), ceiling[rows])
        rows = rows[abs(step) * (abs(bend) + abs(q[rows])) > 1e-5]  # the error goes as its cube
    return side * z


def _first_guess(log_tail: Floats, q: Floats) -> tuple[Floats, Floats]:
    """Near the point with this upper tail, and a bound above it."""
    normal = -special().ndtri_exp(log_tail)
    offset = normal - q / 3
    cube_root = offset * _log1p_ratio(q * offset / 3)  # Wilson and Hilferty's approximation
    # A small gamma variate x has the probability x^k / k! below it.
    k = q**-2.0
    log_below = np.where(q < 0, log_tail, np.log1p(-np.exp(log_tail)))
    small = ((log_below + special().gammaln(k + 1)) / k - np.log(k)) / q
    small = np.where(abs(q) > 1e-6, small, np.nan)
    reach = np.sqrt(-2 * log_tail) - abs(q) * log_tail  # by Chernoff's inequality
    ceiling = reach * _log1p_ratio(np.maximum(q, 0) * reach)
    z = np.minimum(np.where(q > 0, np.fmax(cube_root, small), np.fmin(cube_root, small)), ceiling)
    return np.where(log_tail == -np.inf, np.inf, z), ceiling
