"""The restricted mean of a nonparametric curve with its interval, and the numbers at risk.

The restricted mean is linear in the curve, so its variance follows from the observed information.
On right-censored data that is the usual variance of the area under Kaplan-Meier's curve.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._typing import Floats
from icfast.distributions.nonparametric import NonparametricDistribution
from icfast.inference import bends
from icfast.inference.baseline_weights import across_gaps, area_weights, is_unseen, placing_variance
from icfast.inference.levels import normal_quantile
from icfast.inference.turnbull import Band, Rows
from icfast.inference.visit_windows import Tally
from icfast.models.fitted import Fitted

FEW_EVENTS = 25  # whose count has a standard error of a fifth


class RestrictedMeans:
    def __init__(self, band: Band, d: NonparametricDistribution) -> None:
        self.d, self.curve = d, band.curve(int(d._segment))
        self.hazard = np.exp(np.append(-np.inf, self.curve.transformed))
        self.survival = np.exp(-self.hazard)

    def estimate(self, t: Floats) -> Floats:
        bridged = [across_gaps(self.curve, time) @ self.survival for time in t]
        return self.d.restricted_mean(t) + bridged

    def with_limits(self, t: Floats, level: float) -> tuple[Floats, Floats, Floats, Floats]:
        """The estimates, their standard errors, and the confidence intervals."""
        mean, se, low, high = self.if_straight(t, level)
        low = np.fmin(low, self._from_few_events(t, mean, se, normal_quantile(level)))
        low, high = bends.widened(mean, low, high, self.biases(t), normal_quantile(level))
        return mean, se, np.maximum(low, np.minimum(self.curve.origin, t)), np.minimum(high, t)

    def biases(self, t: Floats) -> Floats:
        return np.hstack([bends.biases(self.curve, self.survival[None], x) for x in t])

    @np.errstate(all="ignore")
    def if_straight(self, t: Floats, level: float) -> tuple[Floats, Floats, Floats, Floats]:
        """As `with_limits`, with no allowance for the `biases` or for few events."""
        z, curve = normal_quantile(level), self.curve
        known = np.minimum(t, curve.begins[-1] if curve.ends[-1] == np.inf else np.inf)
        times, asked = np.unique(np.r_[t, known], return_inverse=True)
        mean, known_mean = np.split(self.estimate(times)[asked], 2)
        se, known_se = np.split(np.array([*map(self._error, times)])[asked], 2)
        low, half_width = np.maximum(known_mean - z * known_se, np.minimum(curve.origin, t)), z * se
        if curve.favours_early:  # an error in the first jumps multiplies all the rest
            half_width = (mean - curve.origin) * np.expm1(half_width / (mean - curve.origin))
        lift = np.fmax(curve.smooth.area(-np.inf, t, 0.0) - mean, 0.0)
        half_width = np.hypot(half_width, z * lift)
        high = np.fmin(mean + half_width, t)
        if (early := is_unseen(curve, t) & (t > curve.origin) & (curve.origin > -np.inf)).any():
            least = curve.survival_limit(Rows(0 * t, np.empty((len(t), 0)), None), t, True, level)
            low = np.where(early, curve.origin + (t - curve.origin) * least, low)
        return mean, se, low, np.where(early, t, high)

    @np.errstate(all="ignore")
    def _from_few_events(self, t: Floats, mean: Floats, se: Floats, z: float) -> Floats:
        """A lower limit on the logit scale, as the time lost is then as skewed as a count
        (Hashimoto and Kada 2022, Pharmaceutical Statistics 21); otherwise NaN."""
        lost, kept = t - mean, mean - self.curve.origin
        odds = lost / kept * np.exp(z * se * (1 / lost + 1 / kept))
        is_skewed = (lost > 0) & (lost**2 < FEW_EVENTS * se**2)
        return np.where(is_skewed, self.curve.origin + (lost + kept) / (1 + odds), np.nan)

    def _error(self, t: float) -> float:
        weights = area_weights(self.curve, t)
        by_jumps = {int(self.curve.segment): (weights * self.hazard * self.survival)[None, 1:-1]}
        variance = self.curve.whole.variance_by_segment(by_jumps, np.empty((1, 0)))[0][0]
        return np.sqrt(variance + placing_variance(self.curve, weights, np.diff(self.survival)))


def at_risk(fit: Fitted, t: Floats) -> Floats:
    """The sum over subjects who have entered of P(T >= t | their bounds), while they are seen."""
    cohort = fit.cohort
    counts, (lower, upper) = cohort.row_counts(), cohort.observed_bounds()
    number = Tally(-lower, counts).up_to(-np.maximum(t, cohort.origin))
    if cohort.entry is not None:  # at the first entry, those who enter then are shown
        entered_by = np.where(t == cohort.entry.min(), np.nextafter(t, np.inf), t)
        number = number - Tally(-cohort.entry, counts).up_to(-entered_by)

    # While t is within its bounds, a row adds (S(t) - S(upper)) / (S(lower) - S(upper)).
    rows = np.flatnonzero((lower < upper) & (upper < np.inf) & (counts > 0))
    d: Any = fit.spec.distribution(fit.estimate, cohort)[rows]
    table, before = d.table, np.nextafter(t, -np.inf)
    lower, upper = lower[rows], np.minimum(upper[rows], table.times[table.last[d._segment]])
    after = d.survival(upper)
    per_mass = counts[rows] / (d.survival(lower) - after)
    slope, offset = (
        Tally(np.r_[lower, upper], np.r_[weights, -weights]).up_to(before)
        for weights in (per_mass, per_mass * after)
    )
    hazard = table.cumulative_hazard(
        before, table.segment_after(before, np.array(0)), np.array(0.0)
    )
    return np.maximum(number + np.exp(-hazard) * slope - offset, 0.0).round(6)
