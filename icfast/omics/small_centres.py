"""Floors under the variances and p-values of scores, where the null model has many small centres.

Once a small centre's own parameters are fitted, its observed information says little of how much
its residuals vary, and may be all but 0. Permuting the feature within centres needs no information.
With Sgg and Srr the sums of squares of the feature and the residuals in a centre of m subjects, the
score then has the variance sum of Sgg Srr / (m - 1) (Mantel 1963, JASA 58). That cannot see
carriers who are at more risk than the rest of their centre, so the model's answer stays if larger.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from icfast._typing import Floats, Indices
from icfast.inference.scores import generalised_inverse
from icfast.models.centres import events_by_centre, many_centres
from icfast.omics.blocks import Block
from icfast.omics.null_model import NullModel, Tests
from icfast.omics.permutation import draws, log_permutation_tail
from icfast.omics.score import RARE_PROPORTION
from icfast.omics.tails import SMALLEST_Z

ENOUGH = 100  # terms, from which a sum of squares is within about a tenth
BATCH_VALUES = 2**18


def small_centres(
    null: NullModel, samples: Indices, n_samples: int, residuals: Callable[[], Floats]
) -> SmallCentres | None:
    """If there are many centres, and the small ones have more than a trace of the events."""
    cohort = null.cohort
    if (centres := many_centres(null.spec, cohort)) is None:
        return None
    events, counts = events_by_centre(cohort, centres.codes), cohort.row_counts()
    is_small = np.bincount(centres.codes, counts) <= ENOUGH
    if ENOUGH * events[is_small].sum() <= events.sum():
        return None
    return SmallCentres(null, centres.codes, samples, n_samples, residuals())


class SmallCentres:
    """A feature's score is its product with the rows' `residuals`, which are weighted. Here the
    rows are held in order of their centres."""

    def __init__(
        self, null: NullModel, codes: Indices, samples: Indices, n_samples: int, residuals: Floats
    ) -> None:
        from scipy.sparse import csc_array

        self.order = order = np.lexsort((residuals, codes))
        _, self.starts, self.centre = np.unique(
            codes[order], return_index=True, return_inverse=True
        )
        self.samples, self.counts = samples[order], null.cohort.row_counts()[order]
        self.sizes = sizes = self._totals(1.0)
        self.residuals = self._centred(residuals[order] / self.counts)  # of one subject
        self.spread = self._totals(self.residuals**2) / np.where(sizes > 1, sizes - 1, np.inf)
        self.noise_variance = self.spread @ (sizes - 1)
        is_whole = np.logical_and.reduceat(self.counts % 1 == 0, self.starts)
        self.is_small = (sizes <= ENOUGH) & is_whole & (self.spread > 0)
        rows = np.flatnonzero(self.is_small[self.centre])
        rows = rows.repeat(self.counts[rows].astype(np.intp))
        own = sizes[self.centre[rows]].astype(np.intp)
        self.tables = [rows[own == size].reshape(-1, size) for size in np.unique(own)]
        weighted = self._regress_on(null.spec.scanned_covariates(null.cohort)[1])

        # What `_floors` sums, with the rows in the order of their samples.
        ones, fourth = np.ones(len(sizes)), self._totals(self.residuals**4) / sizes
        by_centre = np.array([ones, self.spread, self.spread * self.is_small, ones, fourth])
        lines = np.vstack([by_centre[:, self.centre], self.residuals]) * self.counts
        rows = np.argsort(self.samples, kind="stable")
        self.lines = np.vstack([lines, weighted]).take(rows, axis=1)
        self.powers = np.array([2, 2, 2, 4, 4, 1] + [1] * len(weighted), np.intp)
        starts = np.searchsorted(self.samples[rows], np.arange(n_samples + 1))
        self.members = csc_array((self.counts[rows], self.centre[rows], starts))

    def _regress_on(self, X: Floats) -> Floats:
        """Returns the covariates that vary within centres, weighted for the regression."""
        firsts, spread = self.order[self.starts][self.centre], self.spread[self.centre]
        varies = [(column[self.order] != column[firsts]).any() for column in X.T]
        X = self._centred(X[:, np.flatnonzero(varies)][self.order].T)
        weighted = X * spread * self.counts
        self.inverse = generalised_inverse(weighted @ X.T)[0]
        # The residuals have lost their own regression, so noise must not lose it a second time.
        taken = np.sum(self.inverse * ((weighted * spread) @ X.T))
        self.shortfall = self.noise_variance / (self.noise_variance - taken)
        return weighted

    def noise(self, n_features: int) -> tuple[Floats, Floats]:
        """Arbitrary features by row of the null model, whatever their order; and the variances."""
        x = np.random.default_rng(0).standard_normal((n_features, len(self.order)))
        return x[:, np.argsort(self.order)], self._totals(self._centred(x) ** 2) @ self.spread

    def floored(self, block: Block, tests: Tests, dispersion: float) -> Tests:
        """The tests, changed in place. `dispersion` is noise's variance over its information."""
        least, variance, log_p = self._floors(block, tests)
        for column, floor in zip(tests[3:6], (least / dispersion, variance, log_p), strict=True):
            np.fmax(column, floor, out=column)
        return tests

    def _floors(self, block: Block, tests: Tests) -> tuple[Floats, ...]:
        """The least credible variances, then the floors under the model's variances and log
        p-values. They are NaN where the model's stand."""
        from scipy.special import log_ndtr

        sums = block.within(self.members, self.lines, self.powers, tests.n_missing)
        sums[~np.isfinite(tests.score)] = np.nan
        squares, whole, of_small, fourths, of_terms, score = sums[:, :6].T
        cross = np.ascontiguousarray(sums[:, 6:])
        explained = (np.einsum("ij,kj->ik", cross, self.inverse) * cross).sum(axis=1)
        variance = np.minimum((whole - explained) * self.shortfall, whole)
        n_terms, n_carriers = whole**2 / of_terms, squares**2 / fourths
        in_small = 2 * of_small > whole
        is_rare = n_carriers < RARE_PROPORTION * self.sizes.sum()
        # Scaling for the covariates would take a few carriers beyond their rarest permutation.
        variance = np.where(is_rare & (2 * variance > whole), whole, variance)
        variance[is_rare & ~in_small] = np.nan
        # The larger of two noisy variances costs power, so a common feature needs a clear excess.
        least = variance / np.where(is_rare, 1.0, 1 + 2 / np.sqrt(n_terms))
        variance[~is_rare & (tests.variance >= least)] = np.nan
        tail = log_ndtr(-abs(score) / np.sqrt(variance))
        is_far = np.maximum(tail, tests.log_p - np.log(2)) < log_ndtr(-SMALLEST_Z)
        wanted = np.flatnonzero(is_far & in_small & (n_terms < ENOUGH))
        size = max(BATCH_VALUES // len(self.samples), 1)
        for few in (wanted[start : start + size] for start in range(0, len(wanted), size)):
            x = self._centred(block.columns(few).T.take(self.samples, axis=1))
            signed = x * np.sign(score[few, None])
            parts = [draws(signed[:, rows], self.residuals[rows]) for rows in self.tables]
            scale = whole[few] / variance[few]
            tail[few] = log_permutation_tail(parts, abs(score[few]), whole[few], scale)
        return least, variance, np.minimum(tail + np.log(2), 0.0)

    def _totals(self, values: Floats | float) -> Floats:
        return np.add.reduceat(values * self.counts, self.starts, axis=-1)

    def _centred(self, values: Floats) -> Floats:
        """Less their centres' means, which missing values take."""
        values, sizes = np.ascontiguousarray(values, np.float64), self.sizes
        if has_missing := (is_missing := np.isnan(values)).any():
            values, sizes = np.where(is_missing, 0.0, values), self._totals(~is_missing * 1.0)
        means = self._totals(values) / np.where(sizes > 0, sizes, 1.0)
        values = values - means.take(self.centre, axis=-1)
        if has_missing:
            values[is_missing] = 0.0
        return values
