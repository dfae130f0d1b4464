"""A distribution given that the event has not happened by some time."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from icfast._typing import Floats, UserData
from icfast.distributions import generic
from icfast.distributions.base import Distribution
from icfast.distributions.evaluation import INFINITY
from icfast.distributions.parameters import brief, require


class Conditional(Distribution):
    """T given T > start. Derivatives are by the parameters of the `whole` distribution."""

    def __init__(self, whole: Distribution, start: UserData) -> None:
        start, self._batch_shape = whole._read_times(start)
        require(
            np.asarray(whole.cumulative_hazard(start) < np.inf),
            "The time given",
            "one that can pass without the event",
        )
        self.whole, self.positive, self._kinks = whole, whole.positive, whole._kinks
        self._values = {"start": np.asarray(np.maximum(start, whole._origin))}

    def __repr__(self) -> str:
        return f"{self.whole!r}.given({brief(self._start)})"

    @property
    def _start(self) -> Floats:
        return self._values["start"]

    def _select(self, shape: tuple[int, ...], key: Any, new_shape: tuple[int, ...]) -> Self:
        part = super()._select(shape, key, new_shape)
        part.whole = self.whole._select(shape, key, new_shape)
        return part

    def _log_prob(
        self, lower: Floats, upper: Floats, order: int = 0, n_threads: int | None = None
    ) -> tuple[Floats, ...]:
        self._broadcast(lower=lower, upper=upper)
        past = upper <= self._start
        lower, upper = np.maximum(lower, self._start), np.where(past, np.inf, upper)
        inside = self.whole._log_prob(lower, upper, order, n_threads)
        beyond = self.whole._log_prob(self._start, INFINITY, order, n_threads)
        logp, *derivatives = (np.subtract(a, b, out=a) for a, b in zip(inside, beyond, strict=True))
        return (np.where(past, -np.inf, logp), *derivatives)

    def _cumulative_hazard(self, t: Floats) -> Floats:
        at_start = self.whole._cumulative_hazard(self._start)
        gain = np.where(t <= self._start, 0.0, self.whole._cumulative_hazard(t) - at_start)
        gain = np.broadcast_to(gain, self._broadcast(t=t)).copy()
        # Soon after the start the difference cancels, but the interval's probability does not.
        rows = np.flatnonzero(
            (gain < 0.01 * np.minimum(at_start, 50)) & (t > self._start) & (t < np.inf)
        )
        if rows.size:
            part, soon = self._rows(gain.shape, rows), np.broadcast_to(t, gain.shape).flat[rows]
            gain.flat[rows] = -np.log1p(-np.exp(part._log_prob(part._start, soon)[0]))
        return gain

    def _hazard(self, t: Floats) -> Floats:
        return np.where(t < self._start, 0.0, self.whole._hazard(t))

    def _inverse_cumulative_hazard(self, hazard: Floats) -> Floats:
        total = self.whole._cumulative_hazard(self._start) + hazard
        t = np.maximum(self.whole._inverse_cumulative_hazard(total), self._start)
        return np.where(hazard == 0, self._start, t)

    def _restricted_mean(self, t: Floats) -> Floats:
        area, hazard = self.whole._restricted_mean, self.whole._cumulative_hazard(self._start)
        mean = self._start + (area(t) - area(self._start)) * np.exp(hazard)
        cancels = (hazard > 7) | ((hazard < 1e-12) & (self._start < 0))  # in either tail
        mean = np.where(cancels, generic.restricted_mean(self, t, cancels), mean)
        return np.where(t <= self._start, t, mean)

    def _draw(self, lower: Floats, upper: Floats, uniform: Floats, n_threads: int | None) -> Floats:
        require(np.asarray(upper > self._start), "upper", "later than the time given")
        return self.whole._draw(np.maximum(lower, self._start), upper, uniform, n_threads)
