"""Score tests of a block of features against one null model (Rao 1948).

With r and c the slope and negated curvature of a subject's log-likelihood in the linear predictor,
a feature g has the score U = sum of g r and the information sum of g^2 c - B' I^-1 B. Here I is the
null parameters' information and B, which is linear in g, is that which they share with g. These are
the formulas of `inference.scores`, arranged as sums over a feature's values.

Where the log-likelihood is far from concave, as under a cure model, a few carriers' c can have any
sign. A rare feature then takes for c the mean of r^2 among subjects with like covariates.
"""

from __future__ import annotations

from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from icfast._blocks import map_rows
from icfast._typing import Floats, Indices
from icfast.inference.sandwich import needs_sandwich
from icfast.models.expansion import Expansion, as_dense, by_stratum, free_inverse, inner_products
from icfast.omics import null_model as codes
from icfast.omics.blocks import MISSING_INT8, Block, Sparse, is_level, usual_values
from icfast.omics.departures import gram
from icfast.omics.null_model import COLLINEAR_PROPORTION, NullModel
from icfast.omics.panel import BLOCK_ROWS, Panel, Sums, shared_property
from icfast.omics.squared_scores import SquaredScores
from icfast.omics.stratified import MOST_DENSE_BASELINE, product_with, product_with_cov, times

TOLERATED_EXCESS = 0.05  # of the residuals' variance, which could be chance
N_CENTRE_ROWS = 15
RARE_PROPORTION = 1 / 8  # with fewer rows off its centre than this, the others count as normal
MOST_CONVEXITY = 0.05  # the rows' negative curvatures over the total, in a nearly concave model

# The panel's vectors. A row's side is 1 or -1 if it only gains by a later or an earlier event.
SCORE, TOTAL, SIDE, FIRST_PARAMETER = range(4)


class Scores(NamedTuple):
    """One row a feature. Sums are weighted, and in units of the linear predictor."""

    status: Indices
    n_missing: Indices
    centre: Floats
    fill: Floats  # the mean, less the centre
    score: Floats
    information: Floats  # left once all null parameters are adjusted for
    variance: Floats  # of the score; the information, unless the model understates it
    fitted: Floats  # the regression on X and each stratum's intercept, weighted by curvature
    adjusted: Floats  # the information left after that regression alone
    clustering: Floats  # the design effect in the variance, if it is that of a working model
    carried: Floats  # (mean |x|)^2 / mean x^2: the carriers' proportion, but for traces of dosage
    fourth: Floats  # the curvature-weighted fourth moment
    lean: Floats  # about the third moment over the second, if the feature is rare; or else 0
    explained: Floats  # the sum of squares that the regression takes, beyond the mean's
    expected: Floats  # about the mean of `adjusted`, if the model is far from concave
    missing_score: Floats  # the sum of the residuals where it is missing
    missing_curvature: Floats

    def take(self, features: Indices | int) -> Scores:
        columns: list[Any] = [column[features] for column in self]
        return Scores(*columns)


class ScoreTest:
    """Row i of the null model is sample `samples[i]` of the features."""

    def __init__(
        self, null: NullModel, at_null: Expansion, samples: Indices, n_samples: int
    ) -> None:
        cohort, self.weights = null.cohort, null.weights
        self.further, self.shifted = at_null.further, at_null.shifted
        self.null, self.samples, self.n_samples = null, samples, n_samples
        self.slope, self.curvature = at_null.scores[0], at_null.cross[0]
        if not (self.slope**2).any():
            raise ValueError(
                "null_fit leaves a feature nothing to explain: it has no events, or reproduces "
                "every row. Check lower and upper, or use fewer covariates and strata."
            )
        self.is_robust, self.is_concave = needs_sandwich(cohort), at_null.is_concave
        at_null, self._by_input = self._arrange(at_null), at_null.scores

        counts = cohort.row_counts()
        self.total_count = counts.sum()
        has_lower, has_upper = at_null.sides
        probes = samples[_centre_rows(has_lower, has_upper)]
        side = has_lower.astype(np.float64) - has_upper
        cross = self._by_parameter(at_null.cross * self.weights)
        vectors, sparse, squares = [*cross[0]], cross[1:], np.zeros(len(cohort))
        self.n_dense, self.meat, self.by_cluster, self.shortfall = len(vectors), None, None, 1.0
        self.total_curvature, self.bands = self.weights @ self.curvature, None
        if self.weights @ np.maximum(-self.curvature, 0) > MOST_CONVEXITY * self.total_curvature:
            from icfast.omics.design import Design, fitted_squares

            risk = fitted_squares(null, self.further, self.slope)
            self.bands = Design(null, self.slope, self.curvature, risk)
            squares = self.bands.information
        if self.is_robust:
            from icfast.omics.robust import Sandwich

            scores = self._by_parameter(at_null.scores)
            sandwich = Sandwich(cohort, self.slope, scores, cross, self.cov)
            self.meat, self.shortfall, squares = sandwich.meat, sandwich.shortfall, sandwich.squares
            vectors += list(sandwich.with_scores[0])
            sparse += sandwich.with_scores[1:]
            if sandwich.by_cluster is not None:
                self.by_cluster = self._by_sample(sandwich.by_cluster)
        vectors = [self.weights * self.slope, counts, side, *vectors]  # SCORE, TOTAL, SIDE
        weights: list[Any] = [(has_lower | has_upper) * 1.0, self.weights * self.curvature, squares]
        self.panel = Panel(vectors, weights, samples, n_samples, probes, null.n_threads)
        self.sparse = [self._by_sample(matrix) for matrix in sparse]
        unweighted = cross if cohort.counts is None else [c / counts for c in cross]
        taken = np.sum(self.cov * inner_products(cross, unweighted))  # from a feature of noise
        self.noise_information = self.total_curvature - taken
        self.dispersion = self._dispersion(taken)

    def __call__(self, block: Block) -> Scores:
        probed = block.at(self.panel.probes)
        centre = usual_values(probed, block, self.samples)
        present = block.sums(self.panel, centre)
        n_missing, fill, products, powers = self._imputed_sums(present)
        size = present.powers[:, 0]
        score, (_, square, squared_scores, fourth) = products[:, SCORE], powers.T
        # In an int8 feature without missing values, the code for one is a value like any other.
        in_missing = np.where(n_missing, fill, MISSING_INT8 - centre)

        with_parameters = partial(self._with_parameters, block, products, centre, in_missing)
        cross = with_parameters(0)
        fitted = self.times_linear_cov(cross[:, self.linear])
        adjusted = square - _dots(fitted, cross[:, self.linear])
        left = cross[:, self.other] - self.times_other_by_linear(fitted)
        information = adjusted - _dots(self.times_other_cov(left), left)
        carried = (powers[:, 0] / len(self.samples)) ** 2
        levels = np.ascontiguousarray(cross[:, self.linear[self.null.spec.n_coef :]]).sum(axis=1)
        explained, usual = abs(square - levels**2 / self.total_curvature - adjusted), adjusted
        if self.bands is None:
            carried *= self.total_curvature / abs(square)
        else:
            expected = squared_scores
            if self.is_robust:  # the panel's weights are then the sandwich's
                expected = block.totals(self._expected_roots, centre, in_missing, squared=True)[
                    :, 0
                ]
            total = self.bands.information.sum()
            carried *= total / expected
            usual = expected - total * (products[:, TOTAL] / self.total_count) ** 2 - explained
            kept = 1 - (square - information) / np.maximum(square, expected)
            expected = expected * kept / (1.0 if self.is_robust else self.dispersion)
            information = np.where(carried < RARE_PROPORTION, expected, information)
        # Far from the null, a likelihood that is not concave may curve the wrong way.
        information = np.where(information > 0, information, adjusted)
        variance = information * self.dispersion
        if self.meat is not None:
            if self.by_cluster is not None:
                squared_scores = block.totals(self.by_cluster, centre, in_missing, squared=True)[
                    :, 0
                ]
            loadings = self.times_cov(cross)
            taken = _dots(loadings, 2 * with_parameters(1) - times(loadings, self.meat))
            variance = (squared_scores - taken) * self.shortfall
        is_one_sided = abs(present.products[:, SIDE]) >= size * (1 - 1e-12)
        causes = {
            codes.ALL_MISSING: n_missing == self.panel.n_used,
            codes.INFINITE: ~np.isfinite(square),
            codes.TOO_FEW: self.null.has_too_few(n_missing, int(self.panel.n_used)),
            codes.CONSTANT: size == 0,
            codes.COLLINEAR: abs(adjusted) <= COLLINEAR_PROPORTION * abs(square),
            codes.NO_INFORMATION: ~((information > 0) & (variance > 0)),
            codes.SEPARATED: is_level(probed, centre) & is_one_sided,
        }
        status = np.select(list(causes.values()), list(causes), codes.OK)
        sums = score, information, variance, fitted, adjusted, np.ones(len(size))
        missing = present.missing_products[:, SCORE], present.missing_weights[:, 1]
        lean = self._lean(products[:, TOTAL], powers, adjusted, carried)
        moments = carried, fourth, lean, explained, usual
        return Scores(status, n_missing, centre, fill, *sums, *moments, *missing)

    def times(self, factor: Floats) -> ScoreTest:
        """The test of each feature's product with `factor`, which has a value for each sample.

        The vectors are multiplied in place of the features. Only the score, information and
        variance are those of the product.
        """
        test, own, k = copy(self), factor[self.samples], self.panel.n_vectors
        lines, test.bands = self.panel.lines, None
        vectors = [line if j == TOTAL else line * own for j, line in enumerate(lines[:k])]
        weights = [lines[k], *(line * own**2 for line in lines[k + 1 :])]
        others = self.samples, self.n_samples, self.panel.probes, self.null.n_threads
        test.panel = Panel(vectors, weights, *others)
        test.sparse = [(matrix * factor).tocsc() for matrix in self.sparse]
        if self.by_cluster is not None:
            test.by_cluster = (self.by_cluster * factor).tocsc()
        return test

    def covariances(self, matrix: Any, spans: list[slice]) -> list[Floats]:
        """Of the scores in each span of complete compressed columns, up to a factor."""
        block, zeros = Sparse(matrix), np.zeros(matrix.shape[1])
        products = block.sums(self.panel, zeros).products
        cross = self._with_parameters(block, products, zeros, zeros, 0)
        loadings, weights = self.times_cov(cross), self.panel.weights[1]
        taken = cross
        if self.meat is not None:
            with_scores = self._with_parameters(block, products, zeros, zeros, 1)
            taken, weights = 2 * with_scores - times(loadings, self.meat), self.panel.weights[2]
        if self.by_cluster is not None:
            block, weights = Sparse(self.by_cluster @ matrix), np.ones(self.by_cluster.shape[0])
        explained = (loadings[own] @ taken[own].T for own in spans)
        return [
            gram(block, own, weights) - (part + part.T) / 2
            for own, part in zip(spans, explained, strict=True)
        ]

    @shared_property
    def squared_scores(self) -> SquaredScores:
        return SquaredScores(self._by_parameter(self._by_input), self.weights)

    @shared_property
    def _expected_roots(self) -> Any:
        from scipy.sparse import diags_array

        assert self.bands is not None
        return self._by_sample(diags_array(np.sqrt(self.bands.information)))

    def _with_parameters(
        self, block: Block, products: Floats, centre: Floats, in_missing: Floats, k: int
    ) -> Floats:
        """The products with the cross terms, or for k = 1 with the sandwich's scores."""
        dense = products[:, FIRST_PARAMETER + k * self.n_dense :][:, : self.n_dense]
        if not self.sparse:
            return dense
        return np.hstack([dense, block.totals(self.sparse[k], centre, in_missing)])

    def _lean(self, total: Floats, powers: Floats, adjusted: Floats, carried: Floats) -> Floats:
        """It is 1 - 2 p for values of 0 and 1, where p is the carriers' part of the information."""
        size, square, _, fourth = powers.T
        sign, value = np.clip(total / size, -1, 1), np.sqrt(fourth / square)
        # Carriers who all had early events have so little curvature that `carried` overstates them.
        is_few = (abs(sign) > 1 - 1e-9) & (size < RARE_PROPORTION * len(self.samples) * value)
        lean = sign * value * np.clip(2 * adjusted / square - 1, 0, 1)
        return np.where((is_few | (carried < RARE_PROPORTION)) & np.isfinite(lean), lean, 0.0)

    def _imputed_sums(self, present: Sums) -> tuple[Indices, Floats, Floats, Floats]:
        """The number missing and their fill; then `Sums.products` and `powers` once filled."""
        products, powers, missing_products, missing_weights = present
        n_missing = np.rint(missing_weights[:, -1]).astype(np.intp)
        mean = products[:, TOTAL] / (self.total_count - missing_products[:, TOTAL])
        fill = np.where(n_missing, mean, 0.0)
        products = products + fill[:, None] * missing_products
        powers = powers + abs(fill[:, None]) ** [1, 2, 2, 4] * missing_weights[:, [0, 1, 2, 1]]
        return n_missing, fill, products, powers

    def _arrange(self, at_null: Expansion) -> Expansion:
        """Order the parameters as X's, the further blocks', then the baselines'."""
        k, p, size = len(at_null.cross), self.null.spec.n_coef, len(at_null.cov)
        n_baseline = k * self.null.spec.n_strata
        order, first = np.r_[:p, p + n_baseline : size, p : p + n_baseline], size - n_baseline
        information, cov = (m[np.ix_(order, order)] for m in (at_null.information, at_null.cov))
        at_null = self._without_own_score(at_null._replace(information=information, cov=cov))
        information, self.cov = at_null.information, at_null.cov
        self.linear = np.r_[:p, first:size:k]
        self.other = np.setdiff1d(np.arange(size), self.linear)
        linear = information[np.ix_(self.linear, self.linear)]
        linear_cov = free_inverse(linear, self.cov.diagonal()[self.linear] != 0)
        strata = (np.arange(size) - first) // k
        self.times_linear_cov = product_with_cov(linear_cov, strata[self.linear])
        self.times_other_by_linear = product_with(information[np.ix_(self.other, self.linear)])
        self.times_other_cov = product_with_cov(self.cov, strata, self.other)
        self.times_cov = product_with_cov(self.cov, strata)
        return at_null

    def _without_own_score(self, at_null: Expansion) -> Expansion:
        """The derivative of a score by log sigma contains the score itself, whose mean is 0.

        Left in, it shrinks the variance just where the score is large. Taking it out is the change
        to concave coordinates, and makes a Weibull's aft and ph tests the same. Any multiple of the
        score is some such change, so without concave ones each derivative's regression on it goes.
        """
        weighted, own = self.weights * self.slope, np.zeros(at_null.cross.shape)
        if not at_null.is_concave:
            totals = at_null.cross @ self.weights
            left = at_null.cross[1:] - np.outer(totals[1:] / totals[0], self.curvature)
            own[1:] = np.outer(left @ weighted / (self.slope @ weighted), self.slope)
        elif at_null.scale_input is not None:
            own[at_null.scale_input] = self.slope
        else:
            return at_null
        at_null = at_null._replace(cross=at_null.cross - own)
        if self.null.spec.n_strata == 1 and not self.further:  # the null's own scores sum to 0
            return at_null
        ones = np.zeros(own.shape)
        ones[0] = 1.0
        change = inner_products(self._by_parameter(own * self.weights), self._by_parameter(ones))
        information = at_null.information - change - change.T
        cov = free_inverse(information, at_null.cov.diagonal() != 0)
        return at_null._replace(information=information, cov=cov)

    def _by_parameter(self, by_input: Floats) -> list[Any]:
        """Derivatives by each row's inputs as those by the parameters, (parameters, rows): a dense
        matrix, then a sparse one if the baselines are many."""
        cohort, spec, p = self.null.cohort, self.null.spec, self.null.spec.n_coef
        X, end, n_baseline = cohort.X, spec.scaling.shape[1], len(by_input) * spec.n_strata
        is_sparse = cohort.strata is not None and n_baseline > MOST_DENSE_BASELINE
        dense = np.empty((end + (0 if is_sparse else n_baseline), len(cohort)))

        def fill(rows: slice) -> None:
            np.multiply(spec.standardise(X[rows]).T, by_input[0, rows], out=dense[:p, rows])
            for block in self.further:
                Z = spec.standardise(block.of(cohort)[rows], block.columns.start)
                dense[block.columns, rows] = Z.T * by_input[block.input, rows]
            if not is_sparse:
                own = None if cohort.strata is None else cohort.strata[rows]
                dense[end:, rows] = as_dense(by_stratum(by_input[:, rows], own, spec.n_strata))

        map_rows(fill, len(cohort), BLOCK_ROWS, self.null.n_threads)
        return [dense, by_stratum(by_input, cohort.strata, spec.n_strata)] if is_sparse else [dense]

    def _by_sample(self, matrix: Any) -> Any:
        from scipy.sparse import csc_array

        entries = matrix.tocoo()
        places = entries.row, self.samples[entries.col]
        return csc_array((entries.data, places), shape=(matrix.shape[0], self.n_samples))

    def _dispersion(self, taken: float) -> float:
        """For a feature of pure noise, its score's variance over its mean information.

        Given the outcomes, the first is the sum of squared residuals, as under permutation. The
        second loses each row's leverage. In a concave model that is slight, and the ratio counts
        only if it is clearly more than 1.
        """
        weights, excess = self.weights, self.slope**2 - self.curvature
        if self.is_robust:
            return weights @ self.slope**2 / self.total_curvature
        total, expected = weights @ excess + taken, self.noise_information
        # One wild residual inflates its own standard error too, hence the second limit.
        noise = 2 * np.sqrt(weights @ excess**2)
        tolerated = min(noise, TOLERATED_EXCESS * expected)
        is_clear = tolerated > 0 and total > (tolerated if self.is_concave else 0.0)
        return 1 + total / expected if is_clear else 1.0


def _centre_rows(has_lower: Any, has_upper: Any) -> Indices:
    """A few rows with both bounds, on which any feature that separates the outcomes is constant."""
    rows = np.flatnonzero(has_lower & has_upper)
    rows = rows if len(rows) else np.flatnonzero(has_lower | has_upper)
    return np.unique(rows[np.arange(N_CENTRE_ROWS) * len(rows) // N_CENTRE_ROWS])


def _dots(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->i", np.ascontiguousarray(first), np.ascontiguousarray(second))
