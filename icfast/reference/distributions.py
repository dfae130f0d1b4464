"""The seven location-scale distributions, for scalar parameters and bounds."""

from math import log
from typing import ClassVar, NamedTuple

from .intervals import close_bounds, log_prob, log_time_interval, time_interval
from .links import EXTREME, LOGISTIC, NORMAL, Link

LOCATION, LOG_SLOPE = 0, 1


class Parameter(NamedTuple):
    """The coordinate that a constructor argument sets, and that coordinate's derivatives by it."""

    coordinate: int
    first: float
    second: float


class LocationScale:
    """A distribution under which ``slope * (y - location)`` follows a link; y is t or log t.

    Examples
    --------
    >>> round(Exponential(rate=0.2).log_prob(2, 5), 6)
    -1.19587
    """

    link: ClassVar[Link]
    log_time: ClassVar[bool] = True
    location: float
    slope: float
    parameters: list[Parameter]

    def log_prob(self, lower: float | None, upper: float | None) -> float:
        """log P(lower < T <= upper), or the log density where the bounds are equal."""
        return self.log_prob_hess(lower, upper)[0]

    def log_prob_grad(self, lower: float | None, upper: float | None) -> tuple[float, list[float]]:
        """`log_prob`, and its gradient by the constructor's parameters."""
        return self.log_prob_hess(lower, upper)[:2]

    def log_prob_hess(
        self, lower: float | None, upper: float | None
    ) -> tuple[float, list[float], list[list[float]]]:
        """`log_prob`, and its gradient and Hessian by the constructor's parameters."""
        lower, upper = close_bounds(lower, upper)
        interval = (log_time_interval if self.log_time else time_interval)(lower, upper)
        term = log_prob(self.link, interval, self.location, self.slope)
        jacobian = -log(lower) if self.log_time and lower == upper else 0.0

        first = [-self.slope * term.m, term.s]
        mixed = -self.slope * (term.m + term.ms)
        second = [[self.slope**2 * term.mm, mixed], [mixed, term.s + term.ss]]
        grad = [first[p.coordinate] * p.first for p in self.parameters]
        hess = [
            [second[p.coordinate][q.coordinate] * p.first * q.first for q in self.parameters]
            for p in self.parameters
        ]
        for j, p in enumerate(self.parameters):
            hess[j][j] += first[p.coordinate] * p.second
        return term.value + jacobian, grad, hess


def _by_log(coordinate: int, sign: int, value: float) -> Parameter:
    """An argument whose coordinate is ``sign * log(value)``."""
    return Parameter(coordinate, sign / value, -sign / value / value)


class _ShapeScale(LocationScale):
    def __init__(self, shape: float, scale: float) -> None:
        self.location, self.slope = log(scale), shape
        self.parameters = [_by_log(LOG_SLOPE, 1, shape), _by_log(LOCATION, 1, scale)]


class _MuSigma(LocationScale):
    def __init__(self, mu: float, sigma: float) -> None:
        self.location, self.slope = mu, 1 / sigma
        self.parameters = [Parameter(LOCATION, 1.0, 0.0), _by_log(LOG_SLOPE, -1, sigma)]


class Exponential(LocationScale):
    """S(t) = exp(-rate t)."""

    link = EXTREME

    def __init__(self, rate: float) -> None:
        self.location, self.slope = -log(rate), 1.0
        self.parameters = [_by_log(LOCATION, -1, rate)]


class Weibull(_ShapeScale):
    """S(t) = exp(-(t / scale)^shape)."""

    link = EXTREME


class LogLogistic(_ShapeScale):
    """S(t) = 1 / (1 + (t / scale)^shape)."""

    link = LOGISTIC


class LogNormal(_MuSigma):
    """log T is normal, with mean `mu` and standard deviation `sigma`."""

    link = NORMAL


class Normal(_MuSigma):
    """T is normal, with mean `mu` and standard deviation `sigma`."""

    link, log_time = NORMAL, False


class Logistic(_MuSigma):
    """S(t) = 1 / (1 + exp((t - mu) / sigma))."""

    link, log_time = LOGISTIC, False


class ExtremeValue(_MuSigma):
    """S(t) = exp(-exp((t - mu) / sigma))."""

    link, log_time = EXTREME, False
