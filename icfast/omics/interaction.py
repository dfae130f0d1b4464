"""Tests of a feature's product with one covariate e, adjusted for the feature's main effect.

The test is the scan's own, of g (e - c), where c makes its score uncorrelated with g's. Where the
main effect is large enough to change a small p-value, the null model is first fitted again with g
in it (much as in the R package SPAGE).
"""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np

from icfast._blas import single_threaded_blas
from icfast._typing import Floats, Indices, Mask
from icfast.inputs.messages import name_items
from icfast.models.estimate import NotConverged
from icfast.models.fitted import Fitted
from icfast.omics import null_model as codes
from icfast.omics.blocks import Block, Sparse, dense_block
from icfast.omics.departures import compressed, departures
from icfast.omics.fast import INFORMATION_ERROR, ExpansionTest
from icfast.omics.null_model import Tests
from icfast.omics.panel import shared_property
from icfast.omics.saddlepoint import TOLERATED_ERROR
from icfast.omics.scanner import Scanner, tester_of
from icfast.omics.score import RARE_PROPORTION, Scores, ScoreTest
from icfast.omics.sources import Part
from icfast.omics.tails import SMALLEST_Z

STRONG_MAIN = np.log(1e-3)  # the log p-value of a main effect that may bias the product's score
LEAST_INFORMATION = 0.1  # of the product, against that were e independent of g


class InteractionScanner(Scanner):
    """`values` are those of the covariate that is called `name`, for each row of the fit."""

    def __init__(self, name: str, values: Floats, *arguments: Any) -> None:
        super().__init__(*arguments)
        if not np.ptp(values := values[self.null.rows]):
            raise ValueError(f"interaction={name!r} is constant in the analysed samples.")
        self.covariate, self.spread = np.zeros(self.n_samples), values.std()  # by sample, centred
        self.covariate[self.samples] = values = values - values.mean()
        if (self.covariate[self.samples] != values).any():
            raise ValueError(f"interaction={name!r} differs between rows that share an ID.")
        self.is_used = np.bincount(self.samples, minlength=self.n_samples) > 0

    @np.errstate(all="ignore")
    @single_threaded_blas()
    def test(self, block: Block, factors: Any = 1.0) -> Part:
        # The screen forms no products, so it could not permute them.
        if isinstance(self.tester, ExpansionTest) and self.tester.centres is None:
            scores = self.tester.score_test(block)
            sums, is_done = self._screen(self.tester, block, scores)
            main = self.tester.from_scores(block, scores)
        else:
            main = self.tester(block)
            sums, is_done = np.empty((5, block.shape[1])), np.zeros(block.shape[1], bool)
        is_done &= (main.status == codes.OK) & (main.log_p >= STRONG_MAIN)
        is_open = (main.status == codes.OK) & ~is_done
        tests = Tests(main.status, main.n_missing, *np.where(is_done, sums, np.nan))
        columns = departures(block, self.is_used, np.flatnonzero(is_open))
        for features in block.batches(np.flatnonzero(is_open)):
            matrix = compressed(list(islice(columns, len(features))), self.n_samples)
            own: list[Any] = [column[features] for column in main]
            found = self._products(matrix, Tests(*own))
            for column, values in zip(tests, found, strict=True):
                column[features] = values
        tests.jump[:] = 0.0  # a product has both signs, and its step stands whether screened or not
        return self.as_part(tests) | {"main_p_value": np.exp(main.log_p)}

    def finish(self, results: Part, chosen: Indices, refits: Floats) -> tuple[Part, Part]:
        tests, others = super().finish(results, chosen, refits)
        return tests, others | {"main_p_value": results["main_p_value"]}

    def refit_one(self, feature: Floats, n_threads: int) -> tuple[float, float]:
        feature = self.filled(feature)
        try:
            null = self.null.with_features(feature[:, None], n_threads)
        except NotConverged:
            return np.nan, np.nan
        return null.refit(feature * self.covariate[self.samples], np.asarray, n_threads)

    @shared_property
    def _sum_and_difference(self) -> list[ScoreTest]:
        assert isinstance(self.tester, ExpansionTest)
        return [self.tester.score_test.times(self.covariate + k * self.spread) for k in (1, -1)]

    def _screen(self, tester: ExpansionTest, block: Block, main: Scores) -> tuple[Floats, Mask]:
        """The last columns of `Tests` without forming any product, and where they suffice."""
        from scipy.special import log_ndtr

        above, below = (test(block) for test in self._sum_and_difference)
        centre = (above.information - below.information) / (4 * self.spread**2 * main.information)

        def at_centre(above: Floats, below: Floats, main: Floats) -> Floats:
            """A quadratic in c, from its values at e + spread and e - spread, and its curvature."""
            line = (above + below) / 2 - centre * (above - below) / 2
            return line + (centre**2 - 1) * self.spread**2 * main

        score = (above.score + below.score) / 2 - centre * self.spread * main.score
        information = at_centre(above.information, below.information, main.information)
        variance = at_centre(above.variance, below.variance, main.variance)
        z, unit = abs(score) / np.sqrt(variance), tester.unit
        # Missing values have the mean, which must not depend on the outcome or add much noise.
        noise = main.explained * main.missing_curvature / tester.score_test.total_curvature
        is_done = (z <= SMALLEST_Z) & ~tester.needs_regression(main)[1]
        is_done &= abs(noise) < INFORMATION_ERROR * main.information
        is_done &= information > LEAST_INFORMATION * self.spread**2 * main.information
        if tester.score_test.is_robust or tester.score_test.bands is not None:
            is_done &= main.carried >= RARE_PROPORTION
        sums = score / unit, information / unit**2, variance / unit**2, log_ndtr(-z) + np.log(2)
        return np.array([*sums, 0 * z]), is_done

    def _products(self, matrix: Any, main: Tests) -> Tests:
        """For compressed columns of departures, none of them empty."""
        starts, sizes = matrix.indptr[:-1], np.diff(matrix.indptr)
        e = self.covariate[matrix.indices]
        seen = np.where(abs(matrix.data) > 0, e, np.nan)
        is_level = ~(np.fmin.reduceat(seen, starts) < np.fmax.reduceat(seen, starts))
        matrix, factors = self.tester.complete(matrix)

        def times(values: Floats) -> Block:
            entries = matrix.data * values, matrix.indices, matrix.indptr
            return Sparse(type(matrix)(entries, shape=matrix.shape))

        # The informations of a sum and of a difference give that which g e and g share.
        above, below = (self.tester.information(times(e + k * self.spread)) for k in (1, -1))
        alone = main.information
        if isinstance(self.tester, ExpansionTest):  # like those two, before any floor
            alone = self.tester.information(Sparse(matrix))
        centres = np.nan_to_num((above - below) / (4 * self.spread * alone))
        tests = self.tester(times(e - centres.repeat(sizes)), factors)
        is_level |= tests.information < codes.COLLINEAR_PROPORTION * (above + below)
        tests = tests._replace(status=np.where(is_level, codes.COLLINEAR, tests.status))

        squares = matrix.data**2
        size = np.sqrt(np.add.reduceat(squares**2, starts) / np.add.reduceat(squares, starts))
        shift = abs(main.score / main.information * self.tester.unit) * size
        z_squared, main_squared = (each.score**2 / each.variance for each in (tests, main))
        # Ignoring a shift of the linear predictor errs in log p by at most about this.
        matters = shift * (z_squared + main_squared) / 2 > TOLERATED_ERROR
        matters &= (z_squared > SMALLEST_Z**2) | (main.log_p < STRONG_MAIN)
        for j in np.flatnonzero(matters & ~is_level):
            found = self._given_main_effect(matrix[:, [j]].toarray(), centres[j], factors[j])
            for column, value in zip(tests, found, strict=True):
                column[j] = value[0]
        for column in tests[2:]:
            column[is_level] = np.nan
        return tests._replace(n_missing=main.n_missing)

    def _given_main_effect(self, feature: Floats, centre: float, factor: float) -> Tests:
        try:
            null = self.null.with_features(feature[self.samples], 1)
            tester = tester_of(null, self.samples, self.n_samples)
        except (NotConverged, ValueError):
            return Tests(*np.array([[codes.REFIT_FAILED], [0]]), *np.full((5, 1), np.nan))
        return tester(dense_block(feature * (self.covariate - centre)[:, None]), factor)


def covariate_values(fit: Fitted, name: Any) -> Floats:
    """The column of X, or the two strata, that `name` stands for."""
    spec, cohort = fit.spec, fit.cohort
    if isinstance(name, str) and spec.encoding.strata_columns == [name] and spec.n_strata == 2:
        return np.asarray(cohort.strata, np.float64)
    design, X = spec.scanned_covariates(cohort)
    columns = {each: [j] for j, each in enumerate(design.names)} | design.term_columns
    if not isinstance(name, str) or name not in columns:
        raise ValueError(
            f"interaction={name!r} is not a covariate of null_fit, which has "
            f"{name_items(design.names) or 'none'}. Fit it with that covariate."
        )
    if len(own := list(columns[name])) > 1:
        raise ValueError(
            f"interaction={name!r} has {len(own)} columns. Name one of them, to test it against "
            f"all other levels: {name_items([design.names[j] for j in own])}."
        )
    values, episodes = np.asarray(X[:, own[0]], np.float64), cohort.episodes
    if episodes is not None and (episodes.X[:, own[0]] != values[episodes.subject]).any():
        raise ValueError(f"interaction={name!r} changes with time. Name a covariate that does not.")
    return values
