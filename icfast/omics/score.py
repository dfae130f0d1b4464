"""Score tests of a block of features against one null model."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from icfast._typing import Floats, Indices
from icfast.fitting.sandwich import needs_sandwich
from icfast.omics.blocks import Block, is_level
from icfast.omics.null_model import Expansion, NullModel, as_dense
from icfast.omics.panel import Panel

STATUSES = ("ok", "constant", "collinear", "separated", "all missing", "infinite", "no information")
OK, CONSTANT, COLLINEAR, SEPARATED, ALL_MISSING, INFINITE, NO_INFORMATION = range(len(STATUSES))

COLLINEAR_SHARE = 1e-10  # of a feature's variation that the covariates leave unexplained
MOST_DENSE_BASELINE = 36  # parameters; more are multiplied as a sparse matrix
TOLERATED_EXCESS = 0.05  # of the residuals' variance, which could be chance
N_CENTRE_ROWS = 15


class Scores(NamedTuple):
    """One row a feature. Sums are weighted, and in units of the linear predictor."""

    status: Indices
    n_missing: Indices
    centre: Floats
    fill: Floats  # the mean, less the centre
    score: Floats
    information: Floats  # left once all null parameters are allowed for
    variance: Floats  # of the score; the information, unless the model understates it
    fitted: Floats  # the regression on X and each stratum's intercept, weighted by curvature
    adjusted: Floats  # the information left after that regression alone
    fourth: Floats  # the curvature-weighted fourth moment


class ScoreTest:
    """Row i of the null model is sample `samples[i]` of the features."""

    def __init__(
        self, null: NullModel, samples: Indices, n_samples: int, n_threads: int | None
    ) -> None:
        cohort, spec, at_null = null.cohort, null.spec, null.expansion(n_threads)
        self.null, self.samples, self.n_samples = null, samples, n_samples
        self.weights = np.ones(len(cohort)) if cohort.weights is None else cohort.weights
        self.slope, self.curvature = at_null.scores[0], at_null.cross[0]
        self.design = np.asfortranarray(spec.standardise(cohort.X))
        self.is_robust = needs_sandwich(cohort)
        self._arrange(at_null)

        counts = np.ones(len(cohort)) if cohort.counts is None else cohort.counts
        self.total_count = counts.sum()
        has_lower, has_upper = self._real_bounds()
        probes = samples[_centre_rows(has_lower, has_upper)]
        side = has_lower.astype(np.float64) - has_upper
        vectors, sparse = self._by_parameter(at_null.cross * self.weights)
        self.n_dense, self.meat, self.by_cluster, self.shortfall = len(vectors), None, None, 1.0
        squares = np.zeros(len(cohort))
        if self.is_robust:
            from icfast.omics.robust import Sandwich

            scores, cross = (
                [np.array(dense).reshape(-1, len(cohort)), *matrices]
                for dense, matrices in (self._by_parameter(at_null.scores), (vectors, sparse))
            )
            sandwich = Sandwich(cohort, self.slope, scores, cross, self.cov)
            self.meat, self.shortfall, squares = sandwich.meat, sandwich.shortfall, sandwich.squares
            vectors += list(sandwich.with_scores[0])
            sparse += sandwich.with_scores[1:]
            if sandwich.by_cluster is not None:
                self.by_cluster = self._by_sample(sandwich.by_cluster)
        vectors = [self.weights * self.slope, counts, side, *vectors]
        weights = [(has_lower | has_upper) * 1.0, self.weights * self.curvature, squares]
        self.panel = Panel(vectors, weights, samples, n_samples, probes)
        self.sparse = [self._by_sample(matrix) for matrix in sparse]
        self.dispersion = self._dispersion()

    def __call__(self, block: Block) -> Scores:
        probed = block.at(self.panel.probes)
        centre = _median(probed, block, self.samples)
        products, powers, gap_products, gap_weights = block.sums(self.panel, centre)
        n_missing = np.rint(gap_weights[:, 3]).astype(np.intp)
        fill = np.where(n_missing, products[:, 1] / (self.total_count - gap_products[:, 1]), 0.0)
        products = products + fill[:, None] * gap_products
        powers = powers + abs(fill[:, None]) ** [1, 2, 2, 4] * gap_weights[:, [0, 1, 2, 1]]
        score, size, square = products[:, 0], powers[:, 0], powers[:, 1]
        sparse_products, by_cluster = self._sparse_products(block, centre, fill)
        cross, with_scores = (
            np.hstack(
                [products[:, 3 + k * self.n_dense :][:, : self.n_dense], *sparse_products[k:][:1]]
            )
            for k in range(2)
        )
        cross -= score[:, None] * self.drift
        fitted = _times(cross[:, self.linear], self.linear_cov)
        adjusted = square - _dots(fitted, cross[:, self.linear])
        left = cross[:, self.other] - _times(fitted, self.other_by_linear)
        information = adjusted - _dots(_times(left, self.other_cov), left)
        # Far from the null, a likelihood that is not concave may curve the wrong way.
        information = np.where(information > 0, information, adjusted)
        variance = information * self.dispersion
        if self.meat is not None:
            shares = _times(cross, self.cov)
            variance = powers[:, 2] + by_cluster
            variance += _dots(shares, _times(shares, self.meat) - 2 * with_scores)
        status = np.select(
            [
                n_missing == self.panel.totals[-1],
                ~np.isfinite(square),
                size == 0,
                abs(adjusted) <= COLLINEAR_SHARE * abs(square),
                ~((information > 0) & (variance > 0)),
                is_level(probed, centre) & (abs(products[:, 2]) >= size * (1 - 1e-12)),
            ],
            [ALL_MISSING, INFINITE, CONSTANT, COLLINEAR, NO_INFORMATION, SEPARATED],
        )
        return Scores(
            status, n_missing, centre, fill, score, information, variance, fitted, adjusted,
            powers[:, 3],
        )  # fmt: skip

    def _arrange(self, at_null: Expansion) -> None:
        """Order the parameters as X's, the ancillary ones, then the baselines'."""
        k, p, size = len(at_null.cross), self.null.spec.n_coef, len(at_null.cov)
        n_baseline = k * self.null.spec.n_strata
        order, first = np.r_[:p, p + n_baseline : size, p : p + n_baseline], size - n_baseline
        information, self.cov = (
            m[np.ix_(order, order)] for m in (at_null.information, at_null.cov)
        )
        self.linear = np.r_[:p, first:size:k]
        self.other = np.setdiff1d(np.arange(size), self.linear)
        self.linear_cov = np.linalg.inv(information[np.ix_(self.linear, self.linear)])
        self.other_by_linear = information[np.ix_(self.other, self.linear)]
        self.other_cov = self.cov[np.ix_(self.other, self.other)]
        # The derivative of a score by log sigma contains the score itself. Taking that out is the
        # change to concave coordinates, and makes a Weibull's aft and ph tests the same.
        self.drift = np.zeros(size)
        if at_null.scale_input is not None:
            scales = slice(first + at_null.scale_input, size, k)
            self.drift[scales] = (
                information.diagonal()[scales] / information.diagonal()[scales].sum()
            )

    def _by_parameter(self, by_input: Floats) -> tuple[list[Floats], list[Any]]:
        """Derivatives by each row's inputs as those by the parameters: vectors, then any matrix."""
        cohort, spec = self.null.cohort, self.null.spec
        vectors = list(self.design.T * by_input[0])
        if cohort.ancillary is not None:
            vectors += list(spec.standardise(cohort.ancillary, spec.n_coef).T * by_input[1])
        matrix = self.null.by_stratum(by_input)
        if cohort.strata is not None and matrix.shape[0] > MOST_DENSE_BASELINE:
            return vectors, [matrix]
        return [*vectors, *as_dense(matrix)], []

    def _by_sample(self, matrix: Any) -> Any:
        from scipy.sparse import csc_array

        entries = matrix.tocoo()
        places = entries.row, self.samples[entries.col]
        return csc_array((entries.data, places), shape=(matrix.shape[0], self.n_samples))

    def _sparse_products(
        self, block: Block, centre: Floats, fill: Floats
    ) -> tuple[list[Floats], Floats]:
        """The products with the sparse matrices, and the clusters' sum of squared scores."""
        products = [np.empty((len(centre), matrix.shape[0])) for matrix in self.sparse]
        squares = np.zeros(len(centre))
        if self.sparse or self.by_cluster is not None:
            for features in block.batches(np.arange(len(centre))):
                for matrix, out in zip(self.sparse, products, strict=True):
                    out[features] = as_dense(block.products(matrix, centre, fill, features)).T
                if self.by_cluster is not None:
                    totals = block.products(self.by_cluster, centre, fill, features)
                    squares[features] = (totals * totals).sum(axis=0)
        return products, squares

    def _real_bounds(self) -> tuple[Any, Any]:
        """Which rows would lose probability if their events were much earlier, and much later."""
        (lower, upper), (entry, cutoff) = self.null.bounds, self.null.window
        if entry is None or cutoff is None:
            return lower > self.null.origin, upper < np.inf
        return lower > entry, upper < cutoff

    def _dispersion(self) -> float:
        """The residuals' variance over what the model implies, if it is clearly more than 1."""
        excess, expected = self.slope**2 - self.curvature, np.sum(self.weights * self.curvature)
        total = np.sum(self.weights * excess)
        # One wild residual inflates its own standard error too, hence the second limit.
        noise = 2 * np.sqrt(np.sum(self.weights * excess**2))
        is_clear = total > min(noise, TOLERATED_EXCESS * expected)
        return 1 + total / expected if is_clear or self.is_robust else 1.0


def _centre_rows(has_lower: Any, has_upper: Any) -> Indices:
    """A few rows with both bounds, on which any feature that separates the outcomes is constant."""
    rows = np.flatnonzero(has_lower & has_upper)
    rows = rows if len(rows) else np.flatnonzero(has_lower | has_upper)
    return np.unique(rows[np.arange(N_CENTRE_ROWS) * len(rows) // N_CENTRE_ROWS])


def _median(values: Floats, block: Block, samples: Indices) -> Floats:
    """One of each feature's own values, so that subtracting it is exact where it matters."""
    n_present = np.count_nonzero(values == values, axis=0)
    centre = np.sort(values, axis=0)[(n_present - 1) // 2, np.arange(values.shape[1])]
    for features in block.batches(np.flatnonzero(n_present == 0)):
        centre[features] = np.fmin.reduce(block.columns(features)[samples], axis=0)
    return np.where(np.isfinite(centre), centre, 0.0)


def _times(rows: Floats, matrix: Floats) -> Floats:
    """rows @ matrix.T, but with each row's result the same whatever rows are beside it."""
    return np.einsum("ij,kj->ik", np.ascontiguousarray(rows), matrix)


def _dots(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->i", np.ascontiguousarray(first), np.ascontiguousarray(second))
