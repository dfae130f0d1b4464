"""Confidence intervals for each row's predictions, under a nonparametric baseline.

Survival and the area under it, given no event by a time, are ratios of two of the weighted sums of
`baseline_rows`. Survival with constant covariates and no further parameter is `turnbull.Band`'s.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._typing import Floats
from icfast.inference import bends, delta
from icfast.inference.baseline_rows import SegmentRows, excess
from icfast.inference.baseline_weights import (
    area_weights,
    is_unseen,
    placing_variance,
    survival_weights,
)
from icfast.inference.cure import has_short_plateau, least_fraction
from icfast.inference.levels import normal_quantile
from icfast.inference.turnbull import Band
from icfast.inputs.new_rows import NewRows
from icfast.models.fitted import Fitted


class SemiparametricIntervals:
    """Limits are (2, rows, times or q); `given` is a column, or None."""

    def __init__(self, fit: Fitted, rows: NewRows, given: Floats | None, level: float) -> None:
        self.fit, self.band, self.rows, self.given, self.level = fit, Band(fit), rows, given, level
        self.is_plain = rows.episodes is None and len(fit.estimate.theta) == fit.spec.n_coef
        d = fit.spec.distribution(fit.estimate, rows)[:, None]
        self.fitted = d if given is None else d.given(given)

    def survival(self, times: Floats) -> Any:
        if self.is_plain:
            return self.band.survival_limits(self.rows, times, self.given, self.level)
        limits = self._by_cell(times, self.fitted.survival(times), False)
        if "cure" in self.fit.spec.encoding.predictors:  # whose plateau may fall after follow-up
            least = least_fraction(self.fit, self.rows, self.level)[:, None]
            is_later = (times > _last_visit(self.band)) & (times < np.inf) & (limits[0] < 1)
            limits[0] = np.where(is_later, np.fmin(limits[0], least), limits[0])
        return limits

    def quantile(self, q: Floats) -> Any:
        """The first visits at which the limits for survival have fallen to 1 - q, by bisection."""
        if self.is_plain:
            return self.band.quantile_limits(self.rows, q, self.given, self.level)
        estimate, cohort = self.fitted.quantile(q), self.fit.cohort
        times, limits = np.unique(np.r_[cohort.origin, cohort.lower, cohort.upper, np.inf]), []
        for side, probes in enumerate((np.nextafter(times, np.inf), times)):
            before, after = np.full(estimate.shape, -1), np.full(estimate.shape, len(times) - 1)
            while (unsettled := after - before > 1).any():
                middle = np.maximum((before + after) // 2, 0)
                fallen = self.survival(probes[middle])[side] <= 1 - q
                after = np.where(unsettled & fallen, middle, after)
                before = np.where(unsettled & ~fallen, middle, before)
            limits.append(times[after])
        limits = [np.minimum(limits[0], estimate), np.maximum(limits[1], estimate)]
        return np.maximum(limits, -np.inf if self.given is None else self.given)

    def restricted_mean(self, times: Floats) -> Any:
        refuse_beyond_follow_up(self.band, times)
        return self._by_cell(times, self.fitted.restricted_mean(times), True)

    def mean(self) -> Any:
        """It is at least the mean restricted to the follow-up, after which nothing is known."""
        low, _ = self.restricted_mean(np.array([_last_visit(self.band)]))
        return np.array([low, np.full(low.shape, np.inf)])

    def _by_cell(self, times: Floats, estimate: Floats, is_area: bool) -> Floats:
        given = -np.inf if self.given is None else self.given
        cells = np.broadcast_arrays(np.arange(len(self.rows))[:, None], times, given, estimate)
        row, t, start, value = (cell.ravel() for cell in cells)
        limits = np.empty((2, len(row)))
        for at, part in SegmentRows.split(self.band, self.rows.take(row), None, start):
            limit = self._area if is_area else self._survival
            limits[:, at] = limit(part, t[at], start[at], value[at])
        return limits.reshape(2, *estimate.shape)

    @np.errstate(all="ignore")
    def _survival(
        self, part: SegmentRows, t: Floats, start: Floats, value: Floats | None = None
    ) -> Floats:
        """Wald's part is on the log-log scale."""
        above, below = (survival_weights(part.curve, own) for own in (t, start))
        ratio, half_width, squares, at_start = self._ratio(part, above, below, start, False)
        squares += excess(part.survival_at_limits(t, self.level) / at_start)
        limits = _widened(ratio if value is None else value, half_width, squares, "survival")
        is_later = (t > part.curve.begins[-1]) & (t < np.inf)
        stratum = part.curve.table.strata[part.segment]
        if is_later.any() and has_short_plateau(self.fit, stratum, part.curve.ends[-1]):
            before = self._survival(part, np.minimum(t, part.curve.begins[-1]), start)
            limits[1] = np.where(is_later, np.fmax(limits[1], before[1]), limits[1])
        return np.where(t <= np.maximum(start, part.curve.origin), 1.0, limits)

    @np.errstate(all="ignore")
    def _area(self, part: SegmentRows, t: Floats, start: Floats, value: Floats) -> Floats:
        """Wald's part is on the logit of the proportion of the time that is event-free."""

        def areas(times: Floats) -> Floats:
            distinct, asked = np.unique(times, return_inverse=True)
            return np.array([area_weights(part.curve, time) for time in distinct])[asked]

        t = np.where(t < np.inf, t, part.curve.ends[-1])
        origin = np.minimum(np.maximum(start, part.curve.earliest), t)
        is_bounded = bool(np.isfinite(origin).all())
        zero, span = (origin, t - origin) if is_bounded else (0.0, 1.0)
        above, below = areas(t), survival_weights(part.curve, start)
        if self.given is not None:  # survival to `given` is the slope of the area there
            step = 1e-7 * (t - origin)
            above, below = above - (before := areas(origin)), areas(origin + step) - before
            below = np.nan_to_num(below / step[:, None])
            below[abs(below) < 1e-6] = 0.0
        mean, half_width, squares, at_start = self._ratio(part, above, below, start, True)
        survival = part.survival(np.arange(above.shape[1])) / at_start.clip(1e-100)[:, None]
        bias = bends.largest_square(bends.biases(part.curve, survival, t, start))
        lift = np.fmax(part.curve.smooth.area(start, t, part.shift) - zero - mean, 0.0)
        squares += normal_quantile(self.level) ** 2 * np.array([bias, bias + lift**2])
        link = "logit" if is_bounded else "identity"
        low, high = zero + span * _widened(mean / span, half_width / span, squares / span**2, link)
        if (
            is_bounded
            and (
                early := is_unseen(part.curve, t)
                | ((half_width[0] < 1e-9 * span) & (mean > span / 2))
            ).any()
        ):
            least = self._survival(part, t, start)[0]
            low = np.where(early, zero + span * least, low)
            high = np.where(early, t, high)
        return np.array([np.fmin(low, value), np.minimum(np.fmax(high, value), t)])

    def _ratio(
        self, part: SegmentRows, above: Floats, below: Floats, start: Floats, is_area: bool
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """The ratio; on each side, Wald's half-width and the squares to add; the denominator."""
        levels = np.arange(above.shape[1])
        if not is_area:
            levels = levels[above.any(axis=0) | below.any(axis=0)]
        above, below, survival = above[:, levels], below[:, levels], part.survival(levels)
        at_start = (below * survival).sum(axis=1)
        ratio = (above * survival).sum(axis=1) / at_start
        found = part.gradient((above - ratio[:, None] * below) / at_start[:, None], levels)
        by_jumps = {part.segment: part.by_all_jumps(found.by_jumps, levels)}
        variance, by_theta = self.band.errors.variance_by_segment(by_jumps, found.by_theta)
        variance += found.by_frailty**2
        if is_area:
            variance += placing_variance(part.curve, above, np.diff(survival)) / at_start**2
        errors, squares = part.curve.errors, np.zeros((2, len(ratio)))
        half_width = errors.half_widths(variance, by_theta, self.level)
        half_width[:, errors.is_unbounded(part.x)] = np.inf
        if self.given is not None:
            ends = part.survival_at_limits(start, self.level)
            squares += excess(ratio * ends[0] / ends.clip(1e-100))
        if part.paths is not None:
            changes = excess(part.at_changes(found.by_change, ratio, self.level))
            squares += np.add.reduceat(changes, part.paths.first[:-1], axis=1)
        return ratio, half_width, squares, at_start


def _widened(value: Floats, half_width: Floats, squares: Floats, link: str) -> Floats:
    forward, back, run = delta.read_link(link)
    sides, (least, most) = np.array([[-1.0], [1.0]]), back(np.array([-np.inf, np.inf]))
    value = value.clip(least, most)
    wald = np.nan_to_num(back(forward(value) + sides * half_width / run(value)) - value)
    wald = np.where(half_width < np.inf, wald, np.inf)
    limits = np.clip(value + sides * np.sqrt(wald**2 + squares), least, most)
    return np.where(
        np.isnan(limits), [[least], [most]], limits
    )  # as when given is all but impossible


def _last_visit(band: Band) -> float:
    cohort = band.fit.cohort
    return max(cohort.lower.max(), cohort.upper.max(where=cohort.upper < np.inf, initial=-np.inf))


def refuse_beyond_follow_up(band: Band, times: Floats) -> None:
    if times.max() > (last := _last_visit(band)) and (band.fitted.table.times == np.inf).any():
        raise ValueError(
            f"times has {times.max():g}, but a nonparametric baseline is unknown after the last "
            f"visit, at {last:g}. Ask for earlier times, or extrapolate with a parametric family."
        )
