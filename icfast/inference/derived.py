"""Confidence intervals for what is derived from a fit; with a smooth baseline, by `delta`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._blocks import map_rows
from icfast._typing import Floats, UserData
from icfast.distributions.base import Distribution
from icfast.inference import delta, event_free, sparse_effects, sparse_strata, spread
from icfast.inference.baseline_draws import followed, simulated_limits, uses_baseline
from icfast.inference.baseline_intervals import SemiparametricIntervals
from icfast.inference.one_sided import infinite_effects
from icfast.inputs.arguments import NEW_ROW_ARGUMENTS
from icfast.inputs.encoding import NewRows
from icfast.inputs.numbers import as_floats
from icfast.models.base import Model
from icfast.models.estimate import Estimate
from icfast.models.fitted import Fitted
from icfast.models.variance import Variance

BLOCK_ROWS = 32_000  # of a model with few parameters, whose gradients then stay in cache


class Derived:
    """Shared by a fit, its bootstrap and its posterior. Each interval is a pair (low, high)."""

    spec: Model
    estimate: Estimate
    variance: Variance

    def limits(
        self,
        function: Callable[[Any], UserData],
        level: float = 0.95,
        *,
        link: str = "identity",
        rng: Any = 0,
    ) -> tuple[Floats, Floats]:
        """Give a confidence interval for any smooth function of the fit.

        It is the delta method's. But a function of a Cox model's baseline is simulated, by calling
        it with 2,000 draws of the curve and the coefficients (more at a higher level).

        Parameters
        ----------
        function : callable
            From a fit to a number or an array. It is called with copies that have other
            parameters, and may use their `params`, `coef` and predictions.
        level : float
            The confidence level.
        link : {"identity", "log", "logit", "survival"}
            The scale on which the interval is symmetric; "survival" is log(-log).
        rng : numpy.random.Generator or int
            For that simulation.

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([0, 1, 2], [2, 3, None], family="exponential")
        >>> low, high = result.limits(lambda f: f.distribution().mean(), link="log")
        >>> bool(low[0] < result.distribution().mean()[0] < high[0])
        True
        """

        def quantity(at: Estimate) -> Floats:
            return np.array(function(self._at(at)), float)

        (forward, back, _), value = delta.read_link(link), quantity(self.estimate)
        with np.errstate(all="ignore"):
            if np.isnan(forward(value)).any():
                raise ValueError(f"function gives NaN, or a value outside the range of {link=}.")
        fit, (least, most) = self._at(self.estimate), back(np.array([-np.inf, np.inf]))
        if uses_baseline(self.estimate, quantity):
            low, high = simulated_limits(fit, quantity, level, np.random.default_rng(rng))
        else:
            low, high = self._limits(quantity, level, link)
        if (limit := self.spec.limit) is not None:
            # Far out, a probability is 0 or 1 and has no slope, so infinite effects are undone.
            is_infinite = (limit.directions[:, infinite_effects(fit)] != 0).any(axis=1)
            travelled = (self.estimate.theta - self.spec.rough_start())[limit.at] * is_infinite
            undone = quantity(followed(fit, -travelled @ limit.directions))
            is_known = np.isclose(undone, value, delta.DRIFT)
            low, high = np.where(is_known, low, least), np.where(is_known, high, most)
        return np.clip(low, least, most), np.clip(high, least, most)

    def hazard_limits(
        self,
        X: UserData,
        times: UserData,
        level: float = 0.95,
        *,
        given: UserData = None,
        **row_values: UserData,
    ) -> tuple[Floats, Floats]:
        """Give pointwise intervals for the hazard, as rows by times, on the log scale.

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([0, 1, 2], [2, 3, None], family="exponential")
        >>> result.hazard_limits(None, [1, 2])[0].shape
        (1, 2)
        """
        rows, given = self._new_rows(X, given, row_values)
        times = read_grid(times, "times")
        low, high = self._row_limits(rows, given, lambda d, _: d.hazard(times), level, "log")
        ends = self._for_few_events(
            rows, given, level, lambda d: -d.hazard(times), (-high, -low), -0.0
        )
        return -ends[1], -ends[0]

    def mean_limits(
        self,
        X: UserData = None,
        level: float = 0.95,
        *,
        given: UserData = None,
        **row_values: UserData,
    ) -> tuple[Floats, Floats]:
        """Give an interval for each row's mean time, on the scale of `quantile_limits`.

        A nonparametric baseline cannot bound a mean from above, as the tail is unknown, so only
        the lower end is finite.

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([0, 1, 2], [2, 3, None], family="exponential")
        >>> result.mean_limits()[0].shape
        (1,)
        """
        rows, given = self._new_rows(X, given, row_values)
        if not self.spec.has_density:
            return tuple(self._semiparametric(rows, given, level).mean()[..., 0])
        limits = self._time_limits(rows, given, lambda d: d.mean(), level)
        low, high = self._for_few_events(rows, given, level, lambda d: d.mean(), limits, np.inf)
        return low[:, 0], high[:, 0]

    def restricted_mean_limits(
        self,
        X: UserData,
        times: UserData,
        level: float = 0.95,
        *,
        given: UserData = None,
        **row_values: UserData,
    ) -> tuple[Floats, Floats]:
        """Give intervals for the mean of min(T, time), as rows by times.

        They are symmetric in the logit of the proportion of that time which is event-free.

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([0, 1, 2], [2, 3, None], family="exponential")
        >>> bool(result.restricted_mean_limits(None, 2)[1][0, 0] < 2)
        True
        """
        rows, given = self._new_rows(X, given, row_values)
        times = read_grid(times, "times")
        limits = self._area_limits(rows, times, given, level)
        return self._for_few_events(
            rows, given, level, lambda d: d.restricted_mean(times), limits, times
        )

    def _area_limits(
        self, rows: NewRows, times: Floats, given: Floats | None, level: float
    ) -> tuple[Floats, Floats]:
        if not self.spec.has_density:
            return tuple(self._semiparametric(rows, given, level).restricted_mean(times))
        origin = self._origin(given)
        if not (np.isfinite(origin).all() and np.isfinite(times).all()):
            return self._time_limits(rows, given, lambda d: d.restricted_mean(times), level)

        def proportion(d: Distribution, origin: Floats) -> Floats:
            span = np.where(times > origin, times - origin, np.inf)
            return ((d.restricted_mean(times) - origin) / span).clip(0, 1)

        low, high = self._row_limits(rows, given, proportion, level, "logit")
        start = np.minimum(origin, times)
        return start + (times - start) * low, start + (times - start) * high

    def _for_few_events(
        self,
        rows: NewRows,
        given: Floats | None,
        level: float,
        measure: event_free.Measure,
        limits: tuple[Floats, Floats],
        never: Floats | float,
    ) -> tuple[Floats, Floats]:
        """`limits`, mended for groups with few events or none. A bootstrap and a posterior have
        intervals of their own."""
        if not isinstance(self, Fitted):
            return limits
        by_row = self._by_row(rows, given)
        limits = sparse_strata.widened(self, lambda at: measure(by_row(at)), level, limits)
        return event_free.narrowed(self, rows, given, level, measure, limits, never)

    def _at(self, estimate: Estimate) -> Any:
        """The fit, with other parameters."""
        if isinstance(self, Fitted):
            sparse_effects.skew(self)  # once, and at the estimate
            spread.traced(self)
        return replace(self, estimate=estimate)  # type: ignore[type-var]

    def _semiparametric(
        self, rows: NewRows, given: Floats | None, level: float
    ) -> SemiparametricIntervals:
        return SemiparametricIntervals(self._at(self.estimate), rows, given, level)

    def _is_normal(self) -> bool:
        """Whether `_limits` are plain Wald intervals, for which a model may have a shortcut."""
        return self._has_wald_errors() and not (isinstance(self, Fitted) and spread.traced(self))

    def _has_wald_errors(self) -> bool:
        """Whether those are at most reshaped by a spread, so that standard errors still serve."""
        if isinstance(self, Fitted) and len(sparse_effects.skew(self).skewness):
            return False
        return self.variance.profile is None and delta.near_boundary(self.estimate) is None

    def _point(self, quantity: delta.Quantity) -> Floats:
        return quantity(self.estimate)

    def _limits(
        self, quantity: delta.Quantity, level: float, link: str, rows: NewRows | None = None
    ) -> tuple[Floats, Floats]:
        return delta.limits(self, quantity, level, link, rows)

    def _row_limits(
        self,
        rows: NewRows,
        given: Floats | None,
        measure: Callable[[Distribution, Floats], Floats],
        level: float,
        link: str,
    ) -> tuple[Floats, Floats]:
        """Of a `measure` of the rows' distributions, as a column, and their origins."""

        def work(block: slice) -> tuple[Floats, Floats]:
            part = rows.take(block) if len(rows) > 1 else rows
            start = given[block] if given is not None and len(given) == len(rows) > 1 else given
            by_row, origin = self._by_row(part, start), self._origin(start)
            return self._limits(lambda at: measure(by_row(at), origin), level, link, part)

        size = max(BLOCK_ROWS * 16 // (16 + len(self.estimate.theta)), 1)
        low, high = np.concatenate(map_rows(work, max(len(rows), 1), size), axis=1)
        return low, high

    def _time_limits(
        self, rows: NewRows, given: Floats | None, time: Callable[[Any], Floats], level: float
    ) -> tuple[Floats, Floats]:
        """On the log of the time since the origin, if there is one. Never is no sure answer."""
        origin = self._origin(given)
        if not np.isfinite(origin).all():
            low, high = self._row_limits(rows, given, lambda d, _: time(d), level, "identity")
        else:
            waits = self._row_limits(rows, given, lambda d, start: time(d) - start, level, "log")
            low, high = (origin + wait for wait in waits)
        return np.where(low == np.inf, origin, low), high

    def _origin(self, given: Floats | None) -> Floats:
        return np.maximum(-np.inf if given is None else given, 0 if self.spec.positive else -np.inf)

    def _new_rows(
        self, X: UserData, given: UserData, row_values: dict[str, UserData]
    ) -> tuple[NewRows, Floats | None]:
        for name in row_values.keys() - NEW_ROW_ARGUMENTS:
            raise TypeError(f"{name}= is not one of given, {', '.join(NEW_ROW_ARGUMENTS[1:])}.")
        rows = self.spec.encoding.encode(X, **row_values)
        if given is None:
            return rows, None
        given = read_grid(given, "given")
        if len(given) not in (1, len(rows.X)) and len(rows.X) != 1:
            raise ValueError(
                f"given has {len(given)} values for {len(rows.X)} rows. Pass one, or one a row."
            )
        return rows, given[:, None]

    def _by_row(self, rows: NewRows, given: Floats | None) -> Callable[[Estimate], Distribution]:
        def under(estimate: Estimate) -> Distribution:
            distribution = self.spec.distribution(estimate, rows)[:, None]
            return distribution if given is None else distribution.given(given)

        return under


def read_grid(values: UserData, name: str) -> Floats:
    grid = np.atleast_1d(as_floats(values, name))
    if grid.ndim > 1 or np.isnan(grid).any():
        raise ValueError(f"{name} must be a number or a flat list of numbers, with none missing.")
    return grid
