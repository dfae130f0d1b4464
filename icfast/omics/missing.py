"""Missing values of a feature, filled by its regression on the covariates and strata.

A filled value then has no residual, so it adds nothing to the score (Buck 1960, JRSS B 22).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from icfast._typing import Floats, Indices
from icfast.inference.scores import generalised_inverse
from icfast.omics.null_model import NullModel

Regress = Callable[[Floats, Indices], tuple[Floats, float]]


class Filler:
    """Least squares on the rows that have a value. Features are by row of the null model."""

    def __init__(self, null: NullModel) -> None:
        cohort = null.cohort
        self.counts, self.n_strata = cohort.row_counts(), null.spec.n_strata
        self.strata = np.zeros(len(cohort), np.intp) if cohort.strata is None else cohort.strata
        X = np.asarray(null.spec.scanned_covariates(cohort)[1], np.float64)
        spread = X.std(axis=0)
        self.X = np.ascontiguousarray((X - X.mean(axis=0)) / np.where(spread > 0, spread, 1.0))
        self.totals = self._moments(self.X, self.counts, self.strata)

    def __call__(self, feature: Floats) -> Floats:
        return self.fill(feature)[0]

    def fill(self, feature: Floats, scores: Floats | None = None) -> tuple[Floats, float]:
        """The filled feature; and the residual variance of any `scores` in the same regression."""
        missing = np.flatnonzero(np.isnan(feature))
        if not len(missing) and scores is None:
            return feature, np.nan
        regress, spare = self._regression(feature, missing)
        filled = feature.copy()
        filled[missing] = regress(feature, missing)[0]
        return filled, np.nan if scores is None or spare < 1 else regress(scores, missing)[
            1
        ] / spare

    def fitted(self, feature: Floats) -> Floats:
        """The regression's value in every row."""
        regress, _ = self._regression(feature, np.flatnonzero(np.isnan(feature)))
        return regress(feature, np.arange(len(feature)))[0]

    def _regression(self, feature: Floats, missing: Indices) -> tuple[Regress, float]:
        """On the rows that are not `missing`; and its residual degrees of freedom."""
        X, strata = self.X.take(missing, axis=0), self.strata[missing]
        lost = self._moments(X, self.counts[missing], strata)
        products, sums = (a - b for a, b in zip(self.totals, lost, strict=True))
        is_seen = sums[:, -1] > 1e-9 * self.totals[1][:, -1]
        sizes = np.where(is_seen, sums[:, -1], np.inf)
        means = sums[:, :-1] / sizes[:, None]
        within = products - (means.T * sums[:, -1]) @ means
        is_varied = within.diagonal() > 1e-9 * self.totals[0].diagonal()
        inverse, rank = generalised_inverse(within * np.outer(is_varied, is_varied))

        def regress(values: Floats, rows: Indices) -> tuple[Floats, float]:
            """The fitted values in these rows, and the residual sum of squares."""
            centre = values[np.argmax(feature == feature)]
            weighted = self.counts * (values := values - centre)
            weighted[missing] = values[missing] = 0.0
            totals = self._by_stratum(weighted, self.strata)
            cross = weighted @ self.X - totals @ means
            coef = inverse @ cross
            levels = totals / sizes - means @ coef
            levels[~is_seen] = levels[is_seen].mean()  # a stratum without values: any will do
            squares = weighted @ values - totals @ (totals / sizes) - cross @ coef
            return centre + levels[self.strata[rows]] + self.X.take(rows, axis=0) @ coef, squares

        return regress, sums[:, -1].sum() - rank - is_seen.sum()

    def _moments(self, X: Floats, counts: Floats, strata: Indices) -> tuple[Floats, Floats]:
        """X'X of some rows; and by stratum, their sums of X and then their number."""
        weighted = np.multiply(X.T, counts, order="C")
        sums = [self._by_stratum(line, strata) for line in (*weighted, counts)]
        return weighted @ X, np.transpose(sums)

    def _by_stratum(self, values: Floats, strata: Indices) -> Floats:
        if self.n_strata == 1:
            return values.sum(keepdims=True)
        return np.bincount(strata, values, self.n_strata).astype(np.float64, copy=False)
