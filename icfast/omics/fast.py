"""Tests of features under a model that has an `Expansion`, in one visit to each value.

That visit fills a missing value with the feature's mean, which serves unless the covariates explain
much of the feature. If they do, a visit to the missing values alone moves them onto its regression.
Only where that is too rough, or they depend on the outcome, is a feature filled and visited again.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from icfast._blas import single_threaded_blas
from icfast._kernels.scans.missing_sums import residual_sums
from icfast._typing import Floats, Indices, Mask
from icfast.models.expansion import Expansion
from icfast.omics.blocks import Block, Sparse, dense_block
from icfast.omics.missing import Filler
from icfast.omics.null_model import COLLINEAR, NO_INFORMATION, OK, SEPARATED, NullModel, Tests
from icfast.omics.panel import shared_property
from icfast.omics.saddlepoint import Saddlepoint
from icfast.omics.score import RARE_PROPORTION, TOLERATED_EXCESS, Scores, ScoreTest
from icfast.omics.small_centres import small_centres
from icfast.omics.squared_scores import is_doubtful, unflattened
from icfast.omics.tails import SMALLEST_Z

TOLERATED_SHIFT = 0.02  # in z, from filling with the mean; or in the variance, from its cases
# Moving the filled values in one step errs by about their leverage times the change that it makes.
INFORMATION_ERROR, LEAST_LEVERAGE = 0.01, 0.1


class ExpansionTest:
    """Row i of the null model is sample `samples[i]` of the `n_samples` in every block."""

    def __init__(
        self, null: NullModel, expansion: Expansion, samples: Indices, n_samples: int
    ) -> None:
        self.null, self.samples, self.unit = null, samples, expansion.unit
        self.score_test = ScoreTest(null, expansion, samples, n_samples)
        self.saddlepoint = _saddlepoint_of(self.score_test)
        self.centres = small_centres(
            null, samples, n_samples, lambda: null.weights * self.score_test.slope / self.unit
        )

    @shared_property
    def filler(self) -> Filler:
        return Filler(self.null)

    def __call__(self, block: Block, factors: Any = 1.0) -> Tests:
        """`factors` are those of `complete`, for features that it has filled."""
        scores = self.score_test(block)
        return self.from_scores(block, scores._replace(variance=scores.variance * factors))

    def from_scores(self, block: Block, scores: Scores) -> Tests:
        """The scores may be changed in place."""
        again = (
            self._adjust_filled(block, scores) if scores.n_missing.any() else scores.n_missing > 0
        )
        tests = self._finish(block, scores._replace(status=np.where(again, -1, scores.status)))
        for features in block.batches(np.flatnonzero(again)):
            filled, factors = self._filled(block.columns(features))
            own = self.score_test(filled)
            is_separated = (scores.status[features] == SEPARATED) & (own.status == OK)
            own = own._replace(
                status=np.where(is_separated, SEPARATED, own.status),
                variance=own.variance * factors,
            )
            redone = self._finish(filled, own)._replace(n_missing=scores.n_missing[features])
            for column, values in zip(tests, redone, strict=True):
                column[features] = values
        return tests

    def complete(self, matrix: Any) -> tuple[Any, Floats]:
        """Compressed columns filled in place, and what to multiply their scores' variances by."""
        factors, missing = np.ones(matrix.shape[1]), np.flatnonzero(np.isnan(matrix.data))
        if len(missing):
            scores = self.score_test(block := Sparse(matrix))
            owner = np.searchsorted(matrix.indptr, missing, "right") - 1
            values = (scores.centre + scores.fill)[owner]
            for features in block.batches(np.flatnonzero(self.needs_regression(scores)[0])):
                filled, factors[features] = self._filled(block.columns(features))
                own = np.isin(owner, features)
                at = matrix.indices[missing[own]], np.searchsorted(features, owner[own])
                values[own] = filled.values[at]
            matrix.data[missing] = values
        return matrix, factors

    def information(self, block: Block) -> Floats:
        """That of `Tests` before any floor, for features without missing values."""
        return self.score_test(block).information / self.unit**2

    def covariances(self, matrix: Any, spans: list[slice]) -> list[Floats]:
        return self.score_test.covariances(matrix, spans)

    def needs_regression(self, scores: Scores) -> tuple[Mask, Mask]:
        """Where the mean will not serve for missing values; and where those follow the outcome."""
        total = self.score_test.total_curvature
        lost, imbalance = abs(scores.missing_curvature), abs(scores.missing_score)
        # Their residuals, as seen and as by chance, times their departures from the mean.
        shift = (imbalance + np.sqrt(lost)) * np.sqrt(scores.explained / scores.adjusted / total)
        is_open = np.isin(scores.status, (OK, SEPARATED, COLLINEAR, NO_INFORMATION))
        is_open &= scores.n_missing > 0
        is_skewed = imbalance > TOLERATED_SHIFT * total
        return is_open & (is_skewed | ~(shift < TOLERATED_SHIFT)), is_skewed

    def _adjust_filled(self, block: Block, scores: Scores) -> Mask:
        """Correct `scores` in place, where that is quick. Returns the features that need more."""
        test, (again, is_skewed) = self.score_test, self.needs_regression(scores)
        few = np.flatnonzero(again & ~is_skewed)
        if not len(few) or test.panel.row_of_sample is None:
            return again
        score, square = np.concatenate([*self._residual_sums(block, scores, few)]).T
        leverage = square / scores.explained[few]
        score, square = score / (1 - leverage), square / (1 - leverage)
        error = np.maximum(leverage, LEAST_LEVERAGE) * abs(square) / scores.information[few]
        serves = (leverage < 1) & (error < INFORMATION_ERROR)
        few, score, square = few[serves], score[serves], square[serves]
        scores.variance[few] *= 1 - square / scores.information[few]
        scores.score[few] -= score
        scores.information[few] -= square
        scores.adjusted[few] -= square
        again[few] = False
        return again

    def _residual_sums(self, block: Block, scores: Scores, features: Indices) -> Iterator[Floats]:
        (table, strata), p = self._table, self.null.spec.n_coef
        for own in block.batches(features) if isinstance(block, Sparse) else [features]:
            values, at = block.values, own
            if isinstance(block, Sparse):
                values, at = block.columns(own), np.arange(len(own))
            coefficients = np.zeros((len(own), table.shape[1]))
            coefficients[:, 2 : 2 + p] = scores.fitted[own, :p]
            levels = np.ascontiguousarray(scores.fill[own, None] - scores.fitted[own, p:])
            yield residual_sums(values, at, table, strata, coefficients, levels)

    @shared_property
    def _table(self) -> tuple[Floats, Indices | None]:
        """The table and the strata of `residual_sums`."""
        test, cohort = self.score_test, self.null.cohort
        X = np.ascontiguousarray(self.null.spec.standardise(cohort.X).T)
        table = test.panel.by_sample(
            [test.weights * test.slope, test.weights * test.curvature, *X], 8
        )
        if cohort.strata is None:
            return table, None
        strata = np.zeros(len(table), np.intp)
        strata[self.samples] = cohort.strata
        return table, strata

    def _finish(self, block: Block, scores: Scores) -> Tests:
        is_tested = np.isin(scores.status, (OK, SEPARATED))
        score, unit = np.where(is_tested, scores.score, np.nan), self.unit
        scores = scores._replace(score=score)
        test = self.score_test
        if self.centres is None:  # else their floor serves
            scores = self._borne_out(block, scores)
        variance, log_p = self.saddlepoint(block, scores)
        information, variance = scores.information, np.where(is_tested, variance, np.nan)
        if self.centres is None and test.bands is not None:  # the tail needs no such help
            shown = self._shown(block, scores, is_doubtful(information, scores.expected))
            information, variance = unflattened(information, variance, shown, test.is_robust)
        sums = score / unit, information / unit**2, variance / unit**2
        jump = self.saddlepoint.jumps(scores) / unit
        tests = Tests(scores.status, scores.n_missing, *sums, log_p, jump)
        if (centres := self.centres) is None:
            return tests
        noise = test.noise_information / unit**2
        return centres.floored(block, tests, centres.noise_variance / noise)

    def _borne_out(self, block: Block, scores: Scores) -> Scores:
        """With no more information lost to the other parameters than the squared scores lose."""
        doubtful = is_doubtful(scores.information, scores.adjusted)
        # Gamma shapes take a noisy amount, and that scales the tail.
        if not self.score_test.is_concave and self.score_test.bands is None:
            is_far = scores.score**2 > SMALLEST_Z**2 * scores.variance
            doubtful |= is_far & (scores.information < (1 - TOLERATED_EXCESS) * scores.adjusted)
        shown = self._shown(block, scores, doubtful)
        information = np.fmax(scores.information, np.minimum(shown, scores.adjusted))
        growth = 1.0 if self.score_test.is_robust else information / scores.information
        return scores._replace(information=information, variance=scores.variance * growth)

    def _shown(self, block: Block, scores: Scores, doubtful: Mask) -> Floats:
        """The information that the squared scores show, where it is `doubtful`; or else NaN."""
        test, shown = self.score_test, np.full(len(doubtful), np.nan)
        doubtful = doubtful & np.isfinite(scores.score)
        if test.bands is not None:  # a rare feature's information is not the observed one
            doubtful &= scores.carried >= RARE_PROPORTION
        if not doubtful.any():
            return shown
        with single_threaded_blas():
            for j in np.flatnonzero(doubtful):
                x = block.columns(np.array([j]))[self.samples, 0] - scores.centre[j]
                x[np.isnan(x)] = scores.fill[j]
                shown[j] = test.squared_scores.unexplained(x * test.slope) / test.dispersion
        return shown

    @single_threaded_blas()
    def _filled(self, columns: Floats) -> tuple[Block, Floats]:
        """The complete features, and what to multiply the variances of their scores by.

        Where cases lack more values, or fewer, the rows that are left have other residuals than
        the model implies. A sandwich sees that for itself.
        """
        columns, factors = np.asfortranarray(columns), np.ones(columns.shape[1])
        for j, column in enumerate(columns.T):
            if self.score_test.is_robust:
                column[self.samples] = self.filler(column[self.samples])
            else:
                column[self.samples], ratio = self._dispersion(column[self.samples])
                factors[j] = ratio / self._whole_dispersion if ratio > 0 else 1.0
        return dense_block(columns), factors

    def _dispersion(self, feature: Floats) -> tuple[Floats, float]:
        """The filled feature, and the residuals' variance over the model's where it has values."""
        test = self.score_test
        filled, variance = self.filler.fill(feature, test.slope)
        present = test.weights * (feature == feature)
        return filled, variance * present.sum() / (present @ test.curvature)

    @shared_property
    def _whole_dispersion(self) -> float:
        return self._dispersion(np.zeros(len(self.samples)))[1]


def _saddlepoint_of(test: ScoreTest) -> Saddlepoint:
    """The others import SciPy's sparse matrices."""
    if test.bands is not None:
        from icfast.omics.resampled import ResampledDesignSaddlepoint, ResampledSaddlepoint

        return (ResampledDesignSaddlepoint if test.is_robust else ResampledSaddlepoint)(test)
    if test.is_robust:
        from icfast.omics.design_tails import DesignSaddlepoint

        return DesignSaddlepoint(test)
    return Saddlepoint(test)
