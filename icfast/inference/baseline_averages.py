"""Weighted means of rows' survival or restricted means, under a nonparametric baseline.

Each is a weighted sum of the mean survival at the baseline's levels; see `baseline_rows`.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices
from icfast.inference import bends
from icfast.inference.averages import Averages, Means
from icfast.inference.baseline_intervals import refuse_beyond_follow_up
from icfast.inference.baseline_rows import STEP, Gradient, SegmentRows, excess
from icfast.inference.baseline_weights import (
    across_gaps,
    area_weights,
    is_unseen,
    placing_variance,
    survival_weights,
)
from icfast.inference.levels import normal_quantile
from icfast.inference.turnbull import Band

LEVELS = 200  # at which the mean survival is worked out; it is smooth between them


class BaselineTerms:
    """How the means depend on the baseline. Every array is by setting, in its first axis.

    A quantity is a row of `mix` times the means.
    """

    def __init__(self, band: Band, t: float, is_area: bool, level: float) -> None:
        self.band, self.errors, self.t, self.is_area, self.level = (
            band,
            band.errors,
            t,
            is_area,
            level,
        )
        self.by_theta: Any = 0.0
        self.bridged: Any = 0.0  # what spanning the gaps adds to the plain areas
        self.lift: Any = 0.0  # what a smooth curve would add to them, under delayed entry
        self.gradient: dict[int, Any] = defaultdict(float)  # by segment, as are the next two
        self.survival: dict[int, Any] = defaultdict(float)
        self.areas: dict[int, Floats] = {}  # the weights of the levels, in a restricted mean
        # By segment, and then time: the five values under the baseline's limits at that time.
        self.at_time: dict[int, Any] = defaultdict(float)
        self.at_changes: dict[tuple[int, float], Any] = defaultdict(float)

    def add(self, part: SegmentRows, shares: Floats, setting: Floats) -> None:
        """These rows, with their weights in the setting that the column `setting` marks."""
        t, segment = self.t, part.segment
        weights = survival_weights(part.curve, np.array([t]))[0]
        if self.is_area:
            weights = self.areas[segment] = area_weights(part.curve, t)
        levels, gathered = _some_levels(part, weights)
        found, survival = part.gradient(gathered, levels), part.survival(levels)
        values = survival @ gathered
        self.by_theta += setting * (shares @ found.by_theta - self._absorbed(part, found, shares))
        if part.paths is None:
            slopes = shares @ part.gradient(np.ones(len(levels)), levels).by_jumps
            self.gradient[segment] += setting * (weights * _spread(part, levels, slopes))[1:-1]
        else:
            self.gradient[segment] += setting * (shares @ found.by_jumps)
            moved = part.at_changes(found.by_change, values, self.level)
            times, which = np.unique(part.paths.start, return_inverse=True)
            sums = [np.bincount(which, own * shares[part.paths.subject]) for own in moved]
            for time, own in zip(times, np.transpose(sums), strict=True):
                self.at_changes[segment, time] += setting * own
        if self.is_area:
            curve = _spread(part, levels, shares @ survival)
            self.survival[segment] += setting * curve
            self.bridged += setting[:, 0] * (across_gaps(part.curve, t) @ curve)
            smooth = part.curve.smooth.area(-np.inf, t, part.shift)
            self.lift += setting[:, 0] * np.nan_to_num(shares @ (smooth - values))
        if not self.is_area or (is_unseen(part.curve, t) and part.fit.spec.positive):
            ends, area = (
                part.survival_at_limits(np.array([t]), self.level) @ shares,
                shares @ values,
            )
            if self.is_area:  # which lies between t times survival and t
                ends = np.r_[area, t * ends[1], t * shares.sum(), area, area]
            self.at_time[segment] += setting * ends

    def _absorbed(self, part: SegmentRows, found: Gradient, shares: Floats) -> Floats:
        """The part of the gradient, by infinite coefficients, that the baseline cancels: it moves
        with them where the reference level has no events."""
        absorbed, p = np.zeros(found.by_theta.shape[1]), part.x.shape[1]
        if (limit := part.fit.spec.limit) is not None:
            finite = shares * ~part.curve.errors.is_unbounded(part.x)
            absorbed[limit.at] = limit.directions[:, :p] @ (finite @ found.by_theta[:, :p])
        return absorbed

    def by_jumps(self, mix: Floats) -> dict[int, Floats]:
        return {segment: mix @ own for segment, own in self.gradient.items()}

    def placing_variance(self, mix: Floats) -> Any:
        return sum(
            placing_variance(
                self.band.curve(segment), weights, mix @ np.diff(self.survival[segment])
            )
            for segment, weights in self.areas.items()
        )

    def excess(self, mix: Floats) -> Any:
        """(2, quantities): the squares to add below and above."""
        squares: Any = sum(
            (excess((mix @ own).T) for own in self.at_time.values()), np.zeros((2, 1))
        )
        if self.at_changes:
            squares = squares + excess((mix @ np.array([*self.at_changes.values()])).T).sum(axis=-1)
        if self.areas:
            lift = normal_quantile(self.level) * mix @ self.lift.clip(0)
            squares = squares + np.maximum([-lift, lift], 0.0) ** 2
        return squares

    @np.errstate(all="ignore")
    def bent(self, mix: Floats, estimate: Floats, ends: Floats, null: float | None) -> Floats:
        """The `ends` of intervals, with allowance for the curve's `bends`.

        They bias a contrast, whose `null` value is given, mostly in proportion to its size. That
        part only scales the interval, so it costs the test of no effect nothing.
        """
        if not self.areas:
            return ends
        biases = self._bends(1.0)[1:] @ mix.T
        if null is not None:
            up, down = (self._bends(1 + step) for step in (STEP, -STEP))
            if null:  # a ratio compares logarithms
                up, down = (np.vstack([np.log(x[0]), np.log1p(x[1:] / x[0])]) for x in (up, down))
            change = (up - down).sum(axis=1)
            gains = np.nan_to_num(change[1:] / change[0], posinf=0.0, neginf=0.0)[:, None]
            biases -= gains * (estimate - null)
            scaled = [ends, *(ends + gain * (ends - null) for gain in gains.clip(-1))]
            ends = np.array([np.fmin.reduce(scaled)[0], np.fmax.reduce(scaled)[1]])
        return bends.widened(estimate, ends[0], ends[1], biases, normal_quantile(self.level))

    def _bends(self, risk: float) -> Any:
        """(1 + smooth curves, settings): the areas and their biases, at this relative risk."""
        total: Any = 0.0
        for segment, own in self.survival.items():
            own = own[:, :1] * (own / own[:, :1].clip(1e-300)) ** risk
            biases = bends.biases(self.band.curve(segment), own, self.t)
            total += np.vstack([own @ self.areas[segment], biases])
        return total


class SemiparametricAverages(Averages):
    @cached_property
    def band(self) -> Band:
        return Band(self.fit)

    def at(self, t: float, measure: str, level: float) -> dict[str | None, Means]:
        refuse_beyond_follow_up(self.band, np.array(t))
        terms = BaselineTerms(self.band, t, measure == "restricted_mean", level)
        for setting, rows in zip(np.eye(len(self.samples)), self.samples, strict=True):
            for at, part in SegmentRows.split(self.band, rows, LEVELS):
                terms.add(part, self.shares[at], setting[:, None])
        shift = self._linear(terms.by_theta, terms.bridged)
        return {None: Means(self._values(t, measure), shift, terms)}


def _some_levels(part: SegmentRows, weights: Floats) -> tuple[Indices, Floats]:
    """Levels between which the rest may be interpolated, and the weights that fall to them."""
    used = np.flatnonzero(weights)
    if len(used) <= 2:
        return used, weights[used]
    levels = np.arange(min(used[-1] + 2, len(weights)))
    if len(levels) <= LEVELS or part.paths is not None:
        return levels, weights[levels]
    transformed = part.transformed[levels]
    grid = np.searchsorted(transformed, np.linspace(transformed[1], transformed[-2], LEVELS))
    some = np.union1d(grid, levels[[0, -1]])
    place = _spread(part, some, np.arange(len(some), dtype=float))
    below, rest = place.astype(np.intp), weights * (place % 1)
    gathered: Any = np.bincount(np.r_[below, below + 1], np.r_[weights - rest, rest])
    return some, gathered[: len(some)]


def _spread(part: SegmentRows, levels: Indices, values: Floats) -> Floats:
    """From some levels to all."""
    transformed = part.transformed.clip(-1e100, 1e100)
    return (
        np.interp(transformed, transformed[levels], values)
        if len(levels)
        else np.zeros(len(transformed))
    )
