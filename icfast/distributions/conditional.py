"""A distribution given that the event has not happened by some time."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from icfast._typing import Floats, UserData
from icfast.distributions.base import Distribution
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
        self.whole, self.positive = whole, whole.positive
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
        beyond = self.whole._log_prob(self._start, np.array(np.inf), order, n_threads)
        logp, *derivatives = (a - b for a, b in zip(inside, beyond, strict=True))
        return (np.where(past, -np.inf, logp), *derivatives)

    def _cumulative_hazard(self, t: Floats) -> Floats:
        # Soon after the start the difference cancels, but the interval's probability does not.
        at_start = self.whole._cumulative_hazard(self._start)
        gain = self.whole._cumulative_hazard(t) - at_start
        soon = -np.log1p(-np.exp(self._log_prob(self._start, t)[0]))
        return np.where(t <= self._start, 0.0, np.where((gain < 0.5) & (t < np.inf), soon, gain))

    def _hazard(self, t: Floats) -> Floats:
        return np.where(t < self._start, 0.0, self.whole._hazard(t))

    def _inverse_cumulative_hazard(self, hazard: Floats) -> Floats:
        total = self.whole._cumulative_hazard(self._start) + hazard
        t = np.maximum(self.whole._inverse_cumulative_hazard(total), self._start)
        return np.where(hazard == 0, self._start, t)

    def _draw(self, lower: Floats, upper: Floats, uniform: Floats, n_threads: int | None) -> Floats:
        require(np.asarray(upper > self._start), "upper", "later than the time given")
        return self.whole._draw(np.maximum(lower, self._start), upper, uniform, n_threads)
