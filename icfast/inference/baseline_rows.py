"""The errors of weighted sums of rows' survival, under any model with a nonparametric baseline.

After k jumps a row's survival is a function of H_k, the sum of those jumps times its relative risk
at each; a frailty or a cure fraction changes only that function. This gives the gradient by the
baseline and the parameters, from which `BaselineErrors` gives Wald's variance. That serves an area,
which averages the curve. But between visits the baseline at any one time is not normal, so wherever
such a value enters, the length by which its own interval exceeds Wald's is added in squares (Zou
and Donner 2008).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icfast._typing import Floats, Indices
from icfast.distributions.jump_table import group_keys
from icfast.distributions.links import STANDARD
from icfast.inference.baseline_weights import survival_weights
from icfast.inference.turnbull import CELLS, Band, CurveBand, Rows
from icfast.inputs.new_rows import NewRows
from icfast.models.estimate import Estimate, Jumps

STEP = 1e-5
LEAST, MOST = -60.0, 600.0  # values of log H that stand for 0 and infinity


class Gradient(NamedTuple):
    """A row for each quantity."""

    by_jumps: Floats  # by the finite values of the transformed baseline
    by_theta: Floats
    by_frailty: Floats  # by the effect of the row's own group, in its standard errors
    by_change: Floats  # along paths: by the baseline at the start of each episode


class SegmentRows:
    """Rows that share a segment of the baseline. `levels` are positions among that curve's."""

    def __init__(self, band: Band, rows: NewRows, segment: int) -> None:
        self.fit, self.band, self.rows, self.segment = band.fit, band, rows, segment
        self.curve, self.paths = band.curve(segment), rows.episodes
        self.transformed = np.append(-np.inf, self.curve.transformed)
        self.x, self.shift = self._predictor(rows.X, rows.offset)
        if self.paths is not None:
            self.path_x, shift = self._predictor(self.paths.X, self.paths.offset)
            # Relative to the row's last episode, and ending with the 0 of the time before any.
            self.risk = np.append(np.exp(shift - self.shift[self.paths.subject]), 0.0)
            self.episode = self._episode_at(self.curve.ends[None])
            self.rises = self._rise(self.episode, self.transformed[:-1], self.transformed[1:])

    @classmethod
    def split(
        cls, band: Band, rows: NewRows, width: int | None, given: Floats | None = None
    ) -> Iterator[tuple[Indices, SegmentRows]]:
        """In blocks of bounded memory, if each row has `width` values; by default one a level."""
        segments = np.broadcast_to(band.conditional(rows)._segment, len(rows))
        if given is not None:
            segments = band.fitted.table.segment_after(given, segments)
        order = np.argsort(segments, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(segments[order])) + 1)[: len(rows)]:
            segment = int(segments[own[0]])
            cells = width if width and rows.episodes is None else len(band.curve(segment).ends)
            for block in np.array_split(own, min(1 + len(own) * cells // CELLS, len(own))):
                yield block, cls(band, rows.take(block), segment)

    def survival(self, levels: Indices) -> Floats:
        """(rows, levels)."""
        return np.exp(-self._hazard(self._transformed_at(levels)))

    @np.errstate(all="ignore")
    def gradient(self, weights: Floats, levels: Indices) -> Gradient:
        """Of each row's sum of `weights` times `survival`. Without paths, `by_jumps` has only the
        columns of these levels."""
        estimate, transformed, p = self.fit.estimate, self._transformed_at(levels), self.x.shape[1]
        weighted = -weights * np.exp(-self._hazard(transformed))

        def slopes(up: Floats, down: Floats) -> Floats:
            return np.nan_to_num(weighted * (up - down), posinf=0.0, neginf=0.0) / (2 * STEP)

        by_level = slopes(*(self._hazard(transformed + step) for step in (STEP, -STEP)))
        by_shift, by_change = by_level.sum(axis=1), np.empty(0)
        by_theta = np.zeros((len(self.rows), len(estimate.theta)))
        by_theta[:, :p] = by_shift[:, None] * self.x
        for j, step in enumerate(STEP * np.eye(len(estimate.theta))[p:], p):
            moved = (estimate.at(estimate.theta + own) for own in (step, -step))
            by_theta[:, j] = slopes(*(self._hazard(transformed, at) for at in moved)).sum(axis=1)
        if (paths := self.paths) is not None:
            later = np.zeros((len(self.rows), len(self.transformed) + 1))
            later[:, levels] = by_level * np.exp(-transformed)
            later = later[:, ::-1].cumsum(axis=1)[:, ::-1]  # by H at every level from this one on
            by_rise = later[:, 1:-1] * self.risk[self.episode]
            by_level = np.exp(self.transformed[1:-1]) * -np.diff(by_rise)
            by_risk = np.nan_to_num(later[:, 1:-1] * self.rises, posinf=0.0, neginf=0.0)
            by_episode = np.bincount(self.episode.ravel(), by_risk.ravel(), len(self.risk))[:-1]
            by_theta[:, :p] = np.add.reduceat(by_episode[:, None] * self.path_x, paths.first[:-1])
            change = np.diff(self.risk[:-1], prepend=0.0)
            change[paths.first[:-1]] = self.risk[paths.first[:-1]]
            passed = np.searchsorted(self.curve.ends, paths.start, "right")
            by_change = -change * later[paths.subject, passed + 1]
        by_frailty = np.zeros(len(self.rows))
        if (groups := self.rows.frailty) is not None and estimate.effects is not None:
            by_theta[:, :p] += by_shift[:, None] * estimate.effects.slopes[groups, :p]
            by_frailty = by_shift * np.sqrt(estimate.effects.variance[groups])
        return Gradient(by_level, by_theta, by_frailty, by_change)

    def by_all_jumps(self, by_jumps: Floats, levels: Indices) -> Floats:
        """That of `gradient`, with a column for every finite value of the baseline."""
        if self.paths is not None:
            return by_jumps
        whole = np.zeros((len(by_jumps), len(self.transformed)))
        whole[:, levels] = by_jumps
        return whole[:, 1:-1]

    @np.errstate(all="ignore")
    def survival_at_limits(self, t: Floats, level: float) -> Floats:
        """(5, rows): survival at t, one for all rows or one each, under `_baseline_limits`."""
        transformed = self._baseline_limits(t, level).T
        if self.paths is not None:
            jump = np.minimum(self.curve.ends.searchsorted(t, "right"), len(self.curve.ends) - 1)
            passed = np.where(np.arange(len(self.curve.ends)) < jump[:, None], self.rises, 0.0)
            rise = self._rise(
                self._episode_at(t[:, None]), self.transformed[jump, None], transformed
            )
            transformed = np.log(np.fmax(passed.sum(axis=1, keepdims=True) + rise, 0.0))
        return np.exp(-self._hazard(transformed.clip(LEAST, MOST))).T

    @np.errstate(all="ignore")
    def at_changes(self, by_change: Floats, value: Floats, level: float) -> Floats:
        """(5, episodes): each row's `value`, under `_baseline_limits` at each episode's start."""
        assert self.paths is not None
        baseline, value = (
            np.exp(self._baseline_limits(self.paths.start, level)),
            value[self.paths.subject],
        )
        change = np.where(by_change != 0, by_change * (baseline - baseline[0]) / value, 0.0)
        return value * np.exp(np.nan_to_num(change).clip(max=50.0))

    def _predictor(self, X: Floats, offset: Floats | None) -> tuple[Floats, Floats]:
        x = self.fit.spec.standardise(X)
        return x, x @ self.fit.estimate.theta[: x.shape[1]] + (0.0 if offset is None else offset)

    def _episode_at(self, t: Floats) -> Indices:
        """(rows, times), with the number of episodes for a time before the row's first."""
        paths = self.paths
        assert paths is not None
        asked = group_keys(np.arange(len(self.rows))[:, None], t)
        found = np.searchsorted(group_keys(paths.subject, paths.start), asked) - 1
        return np.where(found < paths.first[:-1, None], len(paths.start), found)

    @np.errstate(all="ignore")
    def _rise(self, episode: Indices, below: Floats, above: Floats) -> Floats:
        risk = self.risk[episode]
        return np.where(risk > 0, risk * (np.exp(above) - np.exp(below)), 0.0)

    @np.errstate(all="ignore")
    def _transformed_at(self, levels: Indices) -> Floats:
        """(1 or rows, levels): the baseline that would give the same H without a path."""
        if self.paths is None:
            transformed = self.transformed[None, levels]
        else:
            transformed = np.log(np.pad(self.rises.cumsum(axis=1), ((0, 0), (1, 0)))[:, levels])
        return np.where(
            transformed == -np.inf, LEAST - self.shift.max(), transformed.clip(max=MOST)
        )

    def _hazard(self, transformed: Floats, estimate: Estimate | None = None) -> Floats:
        """The model's cumulative hazard at each of `transformed`, from a baseline made of them."""
        rows, shape = replace(self.rows, episodes=None), (-1, transformed.shape[1])
        if len(transformed) > 1:  # they differ by row, so they act as offsets
            rows = rows.take(np.arange(len(rows)).repeat(shape[1]))
            rows.offset = transformed.ravel() + (0.0 if rows.offset is None else rows.offset)
            transformed = np.zeros((1, 1))
        times = np.arange(1.0, transformed.size + 2)
        strata = np.full(len(times), self.curve.table.strata[self.segment])
        made = Jumps(np.c_[times, times], np.append(transformed, np.inf), strata)
        estimate = (estimate or self.fit.estimate)._replace(jumps=made)
        distribution = self.fit.spec.distribution(estimate, rows)
        return distribution[:, None].cumulative_hazard(times[:-1]).reshape(shape)

    @np.errstate(all="ignore")
    def _baseline_limits(self, t: Floats, level: float) -> Floats:
        """(5, times): `centre_limits`, and then the ends of Wald's interval."""
        curve, table, (t, asked) = self.curve, self.curve.table, np.unique(t, return_inverse=True)
        (x, shift), transformed = centre_row(curve), centre_limits(curve, t, level)
        hazards, weights = table.hazard_at(self.transformed, shift), survival_weights(curve, t)
        survival = weights @ np.exp(-hazards)
        by_jumps = (weights * np.nan_to_num(np.exp(-hazards) * table.slope_at(hazards)))[:, 1:-1]
        by_theta = by_jumps.sum(axis=1, keepdims=True) * x
        se = np.sqrt(self.band.errors.variance_by_segment({self.segment: by_jumps}, by_theta)[0])
        se = np.nan_to_num(se / survival / table.slope_at(-np.log(survival)), posinf=0.0)
        wald = transformed[0] + curve.errors.critical_value(level) * se * np.array([[1], [-1]])
        return np.vstack([transformed, np.where(np.isnan(wald), transformed[0], wald)])[:, asked]


def centre_row(curve: CurveBand) -> tuple[Floats, float]:
    """The covariates and shift of a row at the centre of those at risk in the middle of a curve."""
    fit, middle = curve.whole.fit, len(curve.ends) // 2
    if middle and (len(fit.estimate.theta) or fit.cohort.offset is not None):
        x = (curve.errors.basis[[middle - 1]] @ curve.errors.falls)[0]
        return x, -curve.transformed[middle - 1]
    return np.zeros(len(fit.estimate.theta)), 0.0


@np.errstate(all="ignore")
def centre_limits(curve: CurveBand, t: Floats, level: float) -> Floats:
    """(3, times): the transformed baseline, and at the ends of `centre_row`'s interval."""
    table, (x, shift) = curve.table, centre_row(curve)
    row = Rows(np.full(len(t), shift), np.tile(x, (len(t), 1)), None)
    survival = np.exp(-table.cumulative_hazard(t, curve.segment, np.array(shift)))
    limits = [survival, *(curve.survival_limit(row, t, low, level) for low in (True, False))]
    transformed = STANDARD[table.link].inverse_cumulative_hazard(-np.log(limits)) - shift
    if "cure" in curve.whole.fit.spec.encoding.predictors:  # whose baseline ends by assumption
        transformed[:, transformed[0] == np.inf] = np.inf
    return transformed


def excess(values: Floats) -> Floats:
    """(2, ...): the squares to add below and above, given values under `_baseline_limits`."""
    pooled, wald = np.split(values[1:] - values[0], 2)
    sides = [
        f(pooled, 0, initial=0.0) ** 2 - f(wald, 0, initial=0.0) ** 2 for f in (np.min, np.max)
    ]
    return np.maximum(sides, 0.0)
