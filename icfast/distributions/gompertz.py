"""The Gompertz family, whose hazard changes exponentially with time."""

from __future__ import annotations

import numpy as np

from icfast._kernels.gompertz import GompertzRows
from icfast._typing import Floats, UserData
from icfast.distributions import generic
from icfast.distributions.base import Distribution
from icfast.distributions.parameters import Parameter
from icfast.distributions.tabulation import shared_means


class Gompertz(Distribution):
    """The hazard is rate exp(shape t). `Distribution` lists the methods.

    Parameters
    ----------
    shape : array_like
        Any real number, per unit of time. If it is negative, a share exp(rate / shape) never has
        the event: their time is infinite, and every ``(lower, inf]`` includes them.
    rate : array_like
        Positive; the hazard at time 0.

    Examples
    --------
    >>> import icfast, numpy as np
    >>> d = icfast.Gompertz(shape=-0.5, rate=0.25)
    >>> print(d.survival(np.inf).round(4), d.quantile(0.5))
    0.6065 inf
    """

    shape = Parameter()
    rate = Parameter(positive=True)

    def __init__(self, shape: UserData, rate: UserData) -> None:
        super().__init__(shape=shape, rate=rate)

    def _kernel(self) -> GompertzRows:
        return GompertzRows()

    @np.errstate(all="ignore")
    def _cumulative_hazard(self, t: Floats) -> Floats:
        hazard = self.rate * self._exposure(t)
        # exp(shape t) can overflow although, times a small rate, it would not.
        return np.where((hazard == np.inf) & (self.shape > 0), self._hazard(t) / self.shape, hazard)

    def _hazard(self, t: Floats) -> Floats:
        root = np.exp(np.where(self.shape == 0, 0.0, 0.5 * self.shape * t))
        return self.rate * root * root

    def _inverse_cumulative_hazard(self, hazard: Floats) -> Floats:
        t = self._duration(hazard / self.rate)
        overflowed = (np.log(hazard) + np.log(self.shape) - np.log(self.rate)) / self.shape
        return np.where((t == np.inf) & (self.shape > 0), overflowed, t)

    def _restricted_mean(self, t: Floats) -> Floats:
        return shared_means(Gompertz._area, self, t, "rate", log=True)

    def _area(self, t: Floats) -> Floats:
        endless = (self.shape < 0) & (t == np.inf)
        return np.where(endless, np.inf, generic.restricted_mean(self, t, ~endless))

    def _draw(self, lower: Floats, upper: Floats, uniform: Floats, n_threads: int | None) -> Floats:
        # Those who reach `lower` are Gompertz again, at the rate that they have reached.
        rate, exposure = self._hazard(lower), self._exposure(upper - lower)
        gain = np.where(upper == np.inf, np.inf, rate * exposure)
        uniform = np.maximum(uniform, 2.0**-54)
        needed = -np.log1p(uniform * np.expm1(-gain)) / rate
        wait = self._duration(np.where(gain < 1e-17, uniform * exposure, needed))
        return np.minimum(np.fmax(lower + wait, np.nextafter(lower, np.inf)), upper)

    def _exposure(self, t: Floats) -> Floats:
        """The integral of exp(shape t) from 0."""
        growth = self.shape * t
        return np.where(abs(growth) > 1e-17, np.expm1(growth) / self.shape, t)

    def _duration(self, exposure: Floats) -> Floats:
        """The inverse of `_exposure`; infinite beyond its range."""
        growth = np.maximum(self.shape * exposure, -1.0)
        return np.where(abs(growth) > 1e-17, np.log1p(growth) / self.shape, exposure)
