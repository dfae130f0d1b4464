"""Variances and tails of scores under sampling weights and clusters.

The saddlepoint of the weighted likelihood is scaled by the design effects of the weights and of the
clusters (Rao and Scott 1984). The likelihood cannot see how subjects were sampled, so a second tail
is found, and the larger is kept: for a common feature that of the sandwich, adjusted for skewness;
and where weights follow the outcome and events are few, that of resampled residuals, or for a rare
feature that of `sampled_carriers`.
"""

from __future__ import annotations

from itertools import islice

import numpy as np

from icfast._blas import single_threaded_blas
from icfast._typing import Floats, Mask
from icfast.omics.blocks import Block
from icfast.omics.departures import compressed, departures
from icfast.omics.design import Design
from icfast.omics.saddlepoint import Saddlepoint, Tilt
from icfast.omics.score import Scores, ScoreTest
from icfast.omics.tails import log_sandwich_tail, log_tail

ENOUGH_EVENTS = 100  # expected among the carriers, from which a sandwich is within about a tenth


class DesignSaddlepoint(Saddlepoint):
    def __init__(self, test: ScoreTest) -> None:
        super().__init__(test)
        self.design = design = test.bands or Design(self.null, test.slope, test.curvature)
        self.is_used = np.bincount(test.samples, minlength=test.n_samples) > 0
        total = design.squares.sum()
        self.skewness = np.sqrt(design.squares @ design.residual**2 * test.total_curvature) / total

    @single_threaded_blas()
    def __call__(self, block: Block, scores: Scores) -> tuple[Floats, Floats]:
        return super().__call__(block, scores)

    def _with_variances(self, block: Block, scores: Scores) -> Scores:
        """Rare features take the working model's."""
        variance, clustering = scores.variance.copy(), scores.clustering.copy()
        rare = np.flatnonzero(self._is_rare(scores) & np.isfinite(scores.score))
        columns = departures(block, self.is_used, rare)
        for own in block.batches(rare):
            matrix = compressed(list(islice(columns, len(own))), self.test.n_samples)
            matrix.data[np.isnan(matrix.data)] = 0.0
            weighting, clustering[own] = self.design.effects(matrix[self.test.samples])
            variance[own] = scores.information[own] * weighting * clustering[own]
        variance[rare] *= self.test.shortfall
        return scores._replace(variance=variance, clustering=clustering)

    def _has_few_events(self, scores: Scores) -> Mask:
        return scores.adjusted**2 < ENOUGH_EVENTS * self.skewness**2 * abs(scores.fourth)

    def _is_rare(self, scores: Scores) -> Mask:
        return self._has_few_events(scores) & super()._is_rare(scores)

    def _log_tail(self, tilts: list[Tilt], scores: Scores) -> Floats:
        design, score = self.design, scores.score
        saddlepoint = self._solve(tilts, score, scores.adjusted)
        modelled, unclustered, second, third, phased = np.transpose(
            [tilt.moments for tilt in tilts]
        )
        clustering, is_rare = scores.variance / unclustered, self._is_rare(scores)
        guard = log_sandwich_tail(score, scores.variance, design.jump * third / second * clustering)
        probability = np.exp(-saddlepoint[0] * modelled / score**2)  # of each large residual
        clustering[is_rare] = design.in_tail(scores.clustering, probability)[is_rare]
        guard[is_rare] = -np.inf
        is_resampled = self._has_few_events(scores) & design.follows_outcome
        for k in np.flatnonzero(is_resampled).tolist():
            rows, x = tilts[k][:2]
            rest = max(scores.adjusted[k] - tilts[k].variance, 0.0) * design.weighting
            carriers = design.carriers if is_rare[k] else None
            tail = design.resampled_tail if carriers is None else carriers.tail
            found = tail(rows, x, score[k], rest, 1 / clustering[k])
            guard[k] = found if is_rare[k] else min(guard[k], found)
        # Few events make a sum of squared scores small, but equally so both of those in each ratio.
        effect = unclustered / modelled
        # Not so if the heavy subjects are those without one: their squares are of the second order,
        # and would stand for the whole variance. The information gives the cohort's part of it.
        effect[is_resampled] = np.fmin(effect, phased)[is_resampled]
        effect *= clustering * self.test.dispersion
        effect[is_rare] *= self.test.shortfall * (scores.information / scores.adjusted)[is_rare]
        z = score / np.sqrt(effect * scores.adjusted)
        return np.maximum(log_tail(z, *saddlepoint, 1 / effect), guard)

    def _tilt(self, block: Block, scores: Scores, j: int) -> Tilt:
        design, (rows, x, *_) = self.design, self._split(block, scores, j, 0.0)
        weighted, counts = x * x * design.squares[rows], design.counts[rows]
        phased = (x * x) @ design.own_variance[rows] / ((x * x) @ design.information[rows])
        counted = counts * (x := x - counts @ x / design.counts.sum()) ** 2
        moments = weighted @ (1 / design.sampled[rows]), weighted.sum(), counted.sum(), counted @ x
        return super()._tilt(block, scores, j)._replace(moments=(*moments, phased))
