"""Tail probabilities of scores that are far from normal.

A subject's residual r has a null distribution that depends on its risk and on its visits, of which
those after an event are unknown. Its own log-likelihood l stands in for both:
K(t) = t r - l(t) + l(0), with t added to the linear predictor, is the cumulant generating function
of r in an exponential family, such as one visit under proportional odds or an exact time under
proportional hazards, and exp(t r - K(t)) has expectation 1 under any schedule. A feature's K is the
sum over subjects, and the formula of Barndorff-Nielsen (1986) turns it into a tail probability.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from icfast._blocks import map_rows
from icfast._kernels.scans.interleave import interleave
from icfast._kernels.scans.tilt import split_rows
from icfast._typing import Floats, Indices, Mask
from icfast.omics.blocks import Block
from icfast.omics.panel import BLOCK_ROWS, shared_property
from icfast.omics.score import RARE_PROPORTION, Scores, ScoreTest
from icfast.omics.tails import SMALLEST_Z, log_tail, solve_saddlepoints

TOLERATED_ERROR = 0.1  # a bound on the normal approximation's error in log p
LIGHT_TILT = 0.2  # rows tilted by less than this many jumps are summed through three cumulants
BATCH_ROWS = 2**15


class Tilt(NamedTuple):
    """One feature, less its regression on the covariates: its heavy rows, and the rest in sum."""

    rows: Indices
    values: Floats
    variance: float  # of those
    rest_third: float
    moments: tuple[float, ...] = ()  # for its design effects


class Saddlepoint:
    def __init__(self, test: ScoreTest) -> None:
        self.test, self.null = test, test.null
        squared_scores = test.weights * test.slope**2
        # The size of the residuals that make a score skewed: near 1 for a rare event's.
        self.jump = self.skewness = np.sqrt(squared_scores @ test.slope**2 / squared_scores.sum())

    def __call__(self, block: Block, scores: Scores) -> tuple[Floats, Floats]:
        """Each score's variance, and the log of twice the tail on the score's own side."""
        scores = self._with_variances(block, scores)
        return scores.variance, self._log_p(block, scores)

    def jumps(self, scores: Scores) -> Floats:
        """As `steps` takes them. Curvatures that are far from concave do not show them."""
        is_known = self.test.bands is None and scores.lean.any()
        return scores.lean * (self._bend if is_known else 0.0)

    def _with_variances(self, block: Block, scores: Scores) -> Scores:
        return scores

    def _log_p(self, block: Block, scores: Scores) -> Floats:
        from scipy.special import log_ndtr

        z = abs(scores.score) / np.sqrt(scores.variance)
        tail = log_ndtr(-z)
        skew_bound = self.skewness * np.sqrt(abs(scores.fourth)) / scores.adjusted
        is_normal = z**3 * skew_bound / 6 < TOLERATED_ERROR
        wanted = np.flatnonzero((z > SMALLEST_Z) & ~is_normal)
        tilts, n_rows = [], 0
        for count, j in enumerate(wanted.tolist(), 1):
            tilts.append(self._tilt(block, scores, j))
            n_rows += len(tilts[-1].rows)
            if n_rows > BATCH_ROWS or count == len(wanted):
                batch = wanted[count - len(tilts) : count]
                tail[batch] = self._log_tail(tilts, scores.take(batch))
                tilts, n_rows = [], 0
        return np.minimum(tail + np.log(2), 0.0)

    @shared_property
    def _table(self) -> Floats:
        """As `split_rows` takes it. A third cumulant is found by a difference of the second."""
        test, null, step = self.test, self.null, 1e-5 / self.jump
        X, table = null.cohort.X, np.empty((len(test.slope), null.spec.n_coef + 2))

        def fill(rows: slice) -> None:
            weights, curvature = test.weights[rows], test.curvature[rows]
            third = (test.shifted(np.arange(rows.start, rows.stop))(step)[2] - curvature) / step
            design = np.ascontiguousarray(null.spec.standardise(X[rows]).T)
            lines = [*design, weights * curvature, weights * third]
            interleave(lines, None, table[rows], 0, len(weights))

        map_rows(fill, len(table), BLOCK_ROWS, null.n_threads)
        return table

    @shared_property
    def _bend(self) -> float:
        """The rows' third cumulant over their second."""
        return float(self._table[:, -1].sum() / self._table[:, -2].sum())

    def _departures(self, block: Block, scores: Scores, j: int) -> tuple[Indices, Floats]:
        """The rows where a rare feature leaves its centre, or else all rows; and by how much."""
        # A common feature is quicker to read whole than by its carriers.
        kind = Block if scores.carried[j] >= RARE_PROPORTION else type(block)
        panel, (samples, x) = self.test.panel, kind.departures(block, j, scores.centre[j])
        if scores.n_missing[j]:
            x[np.isnan(x)] = scores.fill[j]
        most = RARE_PROPORTION * len(panel.samples)
        if samples is not None:
            if len(samples) < most and panel.row_of_sample is not None:
                rows = samples if panel.in_order else panel.row_of_sample[samples]
                used = (rows >= 0) & (x != 0)
                return rows[used], x[used]
            x = np.bincount(samples, x, panel.n_samples).astype(np.float64, copy=False)
        x = x if panel.in_order else x[panel.samples]
        departs = x != 0
        if np.count_nonzero(departs) < most:
            return np.flatnonzero(departs), x[departs]
        return np.arange(len(x)), x

    def _split(self, block: Block, scores: Scores, j: int, least: float) -> Any:
        regression = self.null.cohort.strata, scores.fitted[j].copy()
        return split_rows(self._table, *regression, least, *self._departures(block, scores, j))

    def _tilt(self, block: Block, scores: Scores, j: int) -> Tilt:
        least = LIGHT_TILT * scores.adjusted[j] / abs(scores.score[j] * self.jump)
        return Tilt(*self._split(block, scores, j, least))

    def _is_rare(self, scores: Scores) -> Mask:
        return scores.carried < RARE_PROPORTION

    def _log_tail(self, tilts: list[Tilt], scores: Scores) -> Floats:
        # K is adjusted for the covariates alone. The rest of the variance's correction scales it.
        z, scale = scores.score / np.sqrt(scores.variance), scores.adjusted / scores.variance
        return log_tail(z, *self._solve(tilts, scores.score, scores.adjusted), scale)

    def _solve(
        self, tilts: list[Tilt], score: Floats, variance: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The greatest t score - K(t) of each feature, with its t and K''(t)."""
        rows, x = (np.concatenate([tilt[k] for tilt in tilts]) for k in range(2))
        owner = np.repeat(np.arange(len(tilts)), [len(tilt.rows) for tilt in tilts])
        weights, terms = self.test.weights[rows], self.test.shifted(rows)
        null_logp, null_slope, _ = terms(0.0)
        # The rest is a Poisson variable with the same three cumulants.
        rest = np.maximum(variance - [tilt.variance for tilt in tilts], 1e-12 * variance)
        most = LIGHT_TILT * variance / abs(score)
        jump = np.clip([tilt.rest_third for tilt in tilts] / rest, -most, most)
        jump = np.where(abs(jump) < 1e-5 * most, 1e-5 * most, jump)

        def cumulants(t: Floats) -> Floats:
            shift = t[owner] * x
            logp, slope, curvature = terms(shift)
            by_row = (
                null_logp - logp + shift * null_slope,
                x * (null_slope - slope),
                x * x * curvature,
            )
            grown = np.expm1(jump * t)
            light = [(grown - jump * t) / jump**2, grown / jump, grown + 1]
            heavy = [np.bincount(owner, weights * part, len(t)) for part in by_row]
            return rest * light + heavy

        largest = np.zeros(len(score))
        np.maximum.at(largest, owner, abs(x))
        return solve_saddlepoints(cumulants, score, variance, 3 / (self.jump * largest))
