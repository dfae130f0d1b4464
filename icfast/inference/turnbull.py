"""Pointwise confidence intervals for Turnbull's curve, and for those of Cox's model.

Each end is a Wald limit, on the log-log scale, for the mean of the curve over a window of visits
near t: see `visit_windows`. On right-censored data the window is one time, and the interval is
Greenwood's. Before the first jump and after the last, the limit is Clopper and Pearson's for no
events, or no survivors. The interval for a quantile holds the times whose interval holds its
survival (Brookmeyer and Crowley 1982, Biometrics 38).
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from icfast._typing import Floats, Indices, UserData
from icfast.distributions.links import STANDARD
from icfast.distributions.nonparametric import NonparametricDistribution, below_points
from icfast.inference.baseline_errors import BaselineErrors
from icfast.inference.late_entry import Smooth
from icfast.inference.levels import normal_quantile, tail_probabilities
from icfast.inference.visit_windows import Tally, Visits
from icfast.inputs.encoding import NewRows
from icfast.models.fitted import Fitted
from icfast.models.semiparametric.model import SemiparametricModel

CELLS = 1 << 20  # limits by coefficients worked out at once, which bounds the memory


class Band:
    """Limits are arrays of rows by times, or by q; `given` is a column, or None."""

    def __init__(self, fit: Fitted) -> None:
        self.fit, self.errors = fit, BaselineErrors(fit)
        self.fitted = self.conditional(fit.cohort)
        self._curves: dict[int, CurveBand] = {}

    def survival_limits(
        self, rows: NewRows, times: Floats, given: Floats | None, level: float
    ) -> tuple[Floats, Floats]:
        return self._limits(CurveBand.survival_limit, rows, times, given, level)

    def quantile_limits(
        self, rows: NewRows, q: Floats, given: Floats | None, level: float
    ) -> tuple[Floats, Floats]:
        self.fitted[:1, None].quantile(q)  # which validates q
        return self._limits(CurveBand.quantile_limit, rows, q, given, level)

    def conditional(self, rows: UserData) -> NonparametricDistribution:
        """Cox's own curves: at a frailty of 0, and under the last covariates of a path."""
        plain = self.fit.estimate.at(self.fit.estimate.theta[: self.fit.spec.n_coef])
        return SemiparametricModel.distribution(self.fit.spec, plain, rows)  # type: ignore[arg-type]

    def _limits(
        self, limit: Any, rows: NewRows, values: Floats, given: Floats | None, level: float
    ) -> tuple[Floats, Floats]:
        normal_quantile(level)
        d, x = self.conditional(rows)[:, None], self.fit.spec.standardise(rows.X)
        segment, start = d._segment, np.array(-np.inf) if given is None else given
        if given is not None:
            d.given(given)  # which refuses a time that cannot pass without the event
            segment = d.table.segment_after(given, segment)
        columns = np.broadcast_arrays(np.arange(len(x))[:, None], d.shift, segment, start, values)
        row, shift, segment, start, values = (column.ravel() for column in columns)
        limits, order = np.empty((2, len(row))), np.argsort(segment, kind="stable")
        cuts = np.flatnonzero(np.diff(segment[order])) + 1
        block = CELLS // (4 + x.shape[1])
        for part in np.split(order, np.union1d(cuts, np.arange(block, len(row), block))):
            for side in (0, 1) if len(part) else ():
                asked = Rows(shift[part], x[row[part]], None if given is None else start[part])
                curve = self.curve(segment[part[0]])
                limits[side, part] = limit(curve, asked, values[part], not side, level)
        low, high = limits.reshape(2, *columns[0].shape)
        return low, high

    def curve(self, segment: int) -> CurveBand:
        if segment not in self._curves:
            order, cuts = self._by_segment
            self._curves[segment] = CurveBand(
                self, segment, order[cuts[segment] : cuts[segment + 1]]
            )
        return self._curves[segment]

    @cached_property
    def _by_segment(self) -> tuple[Indices, Indices]:
        segment = np.where(self.fit.cohort.row_weights() > 0, self.fitted._segment, -1)
        order = np.argsort(segment, kind="stable")
        return order, np.searchsorted(segment[order], np.arange(len(self.errors.last) + 1))


class Rows(NamedTuple):
    shift: Floats
    x: Floats  # standardised
    given: Floats | None


class _Means(NamedTuple):
    """The transformed baseline of the mean survival in some windows, and its errors."""

    window: Indices  # of each time asked for; the rest are by window
    h: Floats
    loads: Any
    variance: Floats  # beyond that of the loads on the knots
    rest: Floats  # of a change in the centre's shift, what the loads do not pass on


class CurveBand:
    """One segment of the baseline, with the rows that are fitted to it."""

    def __init__(self, band: Band, segment: int, rows: Indices) -> None:
        cohort, self.table = band.fit.cohort, band.fitted.table
        self.whole, self.errors = band.errors, band.errors.segment(segment)
        own = slice(self.errors.finite.start, self.errors.finite.stop + 1)
        intervals, self.transformed = band.errors.jumps.intervals[own], self.table.transformed[own]
        lower, upper = (bound[rows] for bound in cohort.observed_bounds())
        entry = np.full(len(rows), cohort.origin) if cohort.entry is None else cohort.entry[rows]
        subjects = np.ones(len(rows)) if cohort.subjects is None else cohort.subjects[rows]
        self.rows, fitted = rows, band.fitted[rows]
        self.shifts = fitted.shift
        probability, scores = self._row_terms(fitted, (lower, upper), entry)
        self.visits = Visits(intervals, (lower, upper), scores, subjects, probability)
        self.favours_early = self.visits.any_shared and np.ptp(entry.clip(-1e300)) > 0
        self.earliest = cohort.origin
        self.centre, self.centre_x = _median_event(band.fit, rows, fitted.shift, subjects)
        self.origin = entry.min() if len(rows) else cohort.origin
        begins, self.ends = below_points(*intervals.T), intervals[:, 1]
        self.begins, self.segment = begins, np.array(segment)
        # A point mass at the origin is not before it.
        self.origin = min(self.origin, begins[0])

        # Moving a little probability from the first jump to before t, or from the last to after t,
        # lowers the log-likelihood in proportion to an effective number of subjects.
        lower, risk = below_points(lower, upper), subjects * np.exp(fitted.shift.clip(max=300))
        early, entered = lower <= begins[0], entry <= begins[0]
        self.unfailed = Tally(
            -np.r_[lower[early], entry[entered]],
            np.r_[(risk / probability.clip(1e-100))[early], -risk[entered]],
        )
        late = (upper >= self.ends[-1]) & (upper < np.inf)
        late &= not band.fit.spec.n_coef and cohort.offset is None  # else it is not proportional
        survival = fitted[late].survival(lower[late])
        self.failed = Tally(upper[late], subjects[late] / survival.clip(1e-100))

    @cached_property
    @np.errstate(all="ignore")
    def smooth(self) -> Smooth:
        """It has a curve if entry biases this one, and if the rows differ only by their shifts."""
        fit, smooth = self.whole.fit, Smooth(self.table, self.origin, self.centre)
        is_plain = fit.cohort.episodes is None and len(fit.estimate.theta) == fit.spec.n_coef
        if not (self.favours_early and is_plain):
            return smooth
        return smooth.fitted(
            fit.cohort.outcomes_alone().take(self.rows), self.shifts, fit.spec.kind
        )

    @np.errstate(all="ignore")
    def survival_limit(self, rows: Rows, t: Floats, low: bool, level: float) -> Floats:
        hazard, variance, by_theta = self._hazard(rows, t, low)
        error = self.errors.half_widths(variance, by_theta, level)[int(low)] / hazard
        limit = np.exp(-hazard * np.exp(error if low else -error))
        if self.favours_early and not low:
            # The error of `late_entry` adds to the cumulative hazard, so this is on that scale.
            start = self.origin if rows.given is None else rows.given
            hazard = np.fmin(hazard, self.smooth.hazard(start, t, rows.shift))
            limit = np.exp(-hazard * np.maximum(1 - error, 0.0))
        limit = np.where(hazard > 0, np.where(hazard < np.inf, limit, 0.0), float(not low))
        log_tail, given = np.log(tail_probabilities(level)[0]), rows.given
        if low:
            bound = np.exp(np.exp(rows.shift) * log_tail / self.unfailed.up_to(-t))
            limit = np.fmax(limit, np.where(self.unfailed.up_to(-t) > 0, bound, 0.0))
        elif given is None:
            limit = np.fmin(limit, -np.expm1(log_tail / self.failed.up_to(t)))
        # No limit excludes a curve that fits as well as the estimate.
        jump, passed = self.table.locate(t, self.segment)
        inside = t > self.begins[jump - self.errors.finite.start]
        h = self.table.reached(jump, np.where(inside & low, 1.0, passed))
        hazard = self.table.hazard_at(h, rows.shift)
        if given is not None:
            hazard = np.maximum(
                hazard - self.table.cumulative_hazard(given, self.segment, rows.shift), 0
            )
        limit = (np.fmin if low else np.fmax)(limit, np.exp(-hazard))
        limit = np.where(self.errors.is_unbounded(rows.x), float(not low), limit)
        certain = t <= (self.origin if given is None else np.maximum(given, self.origin))
        return np.where(certain, 1.0, np.where(t == np.inf, 0.0, limit))

    def quantile_limit(self, rows: Rows, q: Floats, low: bool, level: float) -> Floats:
        """The first visit at which the limit for survival has fallen to 1 - q, by bisection."""
        times = np.r_[self.origin, self.visits.times, np.inf]
        # A lower limit falls just after a visit; an upper limit, at one.
        probes = np.nextafter(times, np.inf) if low else times
        before, after = np.full(len(q), -1), np.full(len(q), len(times) - 1)
        while (unsettled := after - before > 1).any():
            middle = np.maximum((before + after) // 2, 0)
            fallen = self.survival_limit(rows, probes[middle], low, level) <= 1 - q
            after = np.where(unsettled & fallen, middle, after)
            before = np.where(unsettled & ~fallen, middle, before)
        found = np.where(np.isin(probes[after], self.ends), probes[after], times[after])
        found = np.where(q == 0, self.earliest, found)
        return found if rows.given is None else np.maximum(found, rows.given)

    def _hazard(self, rows: Rows, t: Floats, low: bool) -> tuple[Floats, Floats, Floats]:
        """The cumulative hazard from `given` that bounds that to t, its variance, and its
        net gradient by theta."""
        # Outside the jumps, the nearest one bounds the curve.
        first = 0 if rows.given is None else np.searchsorted(self.ends[:-1], rows.given, "right")
        t = np.maximum(t, self.ends[first]) if low else np.minimum(t, self.begins[-1])
        ends = [(1.0, self._means(t, low))]
        if rows.given is not None:
            ends.append((-1.0, self._means(rows.given, not low)))
        hazard, variance = np.zeros((2, len(t)))
        by_theta, shared = np.zeros((2, *rows.x.shape))
        slopes = []
        for sign, means in ends:
            own = self.table.hazard_at(means.h[means.window], rows.shift)
            slope = sign * self.table.slope_at(own)
            spread = self.errors.covariance(means.loads, means.loads) + means.variance
            hazard, variance = hazard + sign * own, variance + slope**2 * spread[means.window]
            falls = means.loads @ self.errors.falls + np.outer(means.rest, self.centre_x)
            by_theta += slope[:, None] * (rows.x - falls[means.window])
            shared += slope[:, None] * (means.loads @ self.errors.cov_with_theta)[means.window]
            slopes.append(slope)
        if rows.given is not None:
            pair = (means.loads[means.window] for _, means in ends)
            variance += 2 * slopes[0] * slopes[1] * self.errors.covariance(*pair)
        return hazard, variance + self.whole.theta_variance(by_theta, shared), by_theta

    def _means(self, t: Floats, later: bool) -> _Means:
        from scipy import sparse

        position, asked = np.unique(self.visits.position(t, later), return_inverse=True)
        window, passed, proportion, departure, variance = self.visits.windows(position, later)
        reached = np.where(passed > 0, self.transformed[passed - 1], -np.inf)
        own = self.table.hazard_at(reached, self.centre)
        # Relative to each window's greatest survival, which keeps the digits in both tails.
        least = own[np.searchsorted(window, np.arange(len(position)))]
        fall = np.where(own == least[window], 0.0, -np.expm1(least[window] - own))
        hazard = least - np.log1p(-np.bincount(window, proportion * fall).clip(max=1.0))
        slopes = proportion * np.exp(hazard[window] - own) * self.table.slope_at(own)
        finite = (own > 0) & (own < np.inf)
        slopes = np.where(finite, slopes / self.table.slope_at(hazard)[window], 0.0)
        by_jumps = sparse.csr_array(
            (slopes[finite], (window[finite], passed[finite] - 1)),
            (len(position), len(self.transformed) - 1),
        )
        # The curve is most extreme next to a gap in the visits, where pooling draws it back.
        pull = np.nan_to_num(np.bincount(window, slopes * departure))
        h = STANDARD[self.table.link].inverse_cumulative_hazard(hazard) - self.centre
        h += np.maximum(pull, 0.0) if later else np.minimum(pull, 0.0)
        alone = np.bincount(window, slopes**2 * variance) + (by_jumps @ self.errors.bridge) ** 2
        return _Means(asked, h, by_jumps @ self.errors.basis, alone, 1 - by_jumps.sum(axis=1))

    @np.errstate(all="ignore")
    def _row_terms(
        self, d: NonparametricDistribution, bounds: tuple[Floats, Floats], entry: Floats
    ) -> tuple[Floats, Floats]:
        """Each row's probability, and its scores by the transformed baseline at its two bounds."""
        hazard = d._cumulative_hazard(np.array([below_points(*bounds), bounds[1]]))
        odds = 1 / np.expm1(hazard[1] - hazard[0])  # of outliving the interval
        scores = np.nan_to_num(
            self.table.slope_at(hazard) * [-1 - odds, odds], posinf=0.0, neginf=0.0
        )
        entered = 0.0 if self.whole.fit.cohort.entry is None else d._cumulative_hazard(entry)
        probability = np.exp(entered - hazard[0]) / (1 + odds)
        return probability, np.where([bounds[0] > entry, bounds[1] < np.inf], scores, np.nan)


def _median_event(
    fit: Fitted, rows: Indices, shifts: Floats, subjects: Floats
) -> tuple[float, Floats]:
    """Its shift, at which a curve's survival is pooled, and that shift's gradient. The centre of
    the whole cohort may be far from every row of a stratum."""
    counts = subjects * (fit.cohort.upper[rows] < np.inf)
    gradient = np.zeros(len(fit.estimate.theta))
    if not (counts.any() and shifts.any()):
        return 0.0, gradient
    median = np.quantile(shifts, 0.5, weights=counts, method="inverted_cdf")
    (own,) = np.nonzero((shifts == median) & (counts > 0))
    x = fit.spec.standardise(fit.cohort.take(rows[own]).X)
    gradient[: x.shape[1]] = np.average(x, 0, counts[own])
    return float(median), gradient
