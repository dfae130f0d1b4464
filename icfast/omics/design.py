"""A working model of the residuals under sampling weights and clusters, for rare features.

A sandwich variance is of no use for these: it grows with the carriers' events, so that z^2 never
exceeds their number. Instead, a subject with weight w, residual r and curvature c has the variance

    d = w v c + w (w - v) r^2,

where v is the weight that they would have had with an event. The terms are those of the cohort and
of sampling from it (Borgan and others 2000). The second is averaged over subjects at like risk, so
that d does not follow a subject's own residual. Residuals in one cluster share one correlation.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csc_array

from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Indices, Mask
from icfast.models.expansion import real_bounds
from icfast.models.layout import Block
from icfast.omics.follow_up import FollowUp
from icfast.omics.null_model import NullModel
from icfast.omics.panel import shared_property
from icfast.omics.sampled_carriers import SampledCarriers
from icfast.omics.tails import log_tail
from icfast.optimize.newton import maximize

N_BANDS, LEAST_BAND = 10, 200  # of risk; and the rows in one
N_CELLS = 32  # of a band's histogram of residuals


class Design:
    """`slope` and `curvature` are the rows' own, by the linear predictor. Rows are put in bands
    by that predictor. Given a `risk`, they go by it, and their band's mean r^2 stands for c."""

    def __init__(self, null: NullModel, slope: Floats, curvature: Floats, risk: Any = None) -> None:
        cohort, self.null = null.cohort, null
        cluster, self.counts = cohort.cluster, cohort.row_counts()
        self.sampled = sampled = null.weights / self.counts
        self.residual, is_expected = sampled * slope, risk is not None
        self.squares = self.counts * self.residual**2
        self.jump = self.squares @ self.residual / self.squares.sum()
        has_event = real_bounds(cohort)[1]
        self.follows_outcome, self.case_weight = self._case_weights(has_event)
        if risk is None:
            risk = null.spec.effect(cohort.X, null.estimate.theta[: null.spec.n_coef])
        self.n_bands = n = int(np.clip(len(risk) // LEAST_BAND, 1, N_BANDS))
        self.band = band = np.searchsorted(np.quantile(risk, np.arange(1, n) / n), risk)
        self.follow_up = None  # a curvature shows it only where the likelihood is concave
        if self.follows_outcome and not is_expected:
            self.follow_up = FollowUp(self.counts, has_event, band, slope, curvature)
        if is_expected:
            sums, sizes = (np.bincount(band, null.weights * each) for each in (slope**2, 1.0))
            curvature = sums[band] / sizes[band]
        self.information = null.weights * curvature.clip(0)
        first = self.information * self.case_weight
        # Where cases weigh more than others this is negative, but a variance cannot be.
        second = np.maximum(null.weights * (sampled - self.case_weight) * slope**2, -first)
        self.own_variance = first + second
        ratios = np.bincount(band, second) / np.maximum(np.bincount(band, first), 1e-300)
        self.variance = first * (1 + ratios[band])
        self.variance *= max(self.squares.sum() / self.variance.sum(), 1.0)
        self.weighting = self.variance.sum() / self.information.sum()
        self.correlation = 0.0
        if cluster is not None:
            spread = np.sqrt(self.variance * self.counts)
            self._spreads = csc_array((spread, (cluster, np.arange(len(slope)))))
            self._sizes = np.bincount(cluster, spread)
            totals = np.bincount(cluster, self.counts * self.residual)
            most = self._sizes @ self._sizes / (spread @ (spread / self.counts)) - 1
            seen = totals @ totals / self.squares.sum() - 1
            self.correlation = np.clip(seen / most, 0.0, 1.0) if most > 1e-9 else 0.0

    def effects(self, matrix: Any) -> tuple[Floats, Floats]:
        """The design effects of the weights and of the clusters, for compressed columns by row."""
        mean, squares = self.information @ matrix / self.information.sum(), matrix.power(2)

        def centred(squared: Floats, crossed: Floats, total: Any) -> Floats:
            return squared - 2 * mean * crossed + mean**2 * total

        information, independent = (
            centred(each @ squares, each @ matrix, each.sum())
            for each in (self.information, self.variance)
        )
        clustering = np.ones(len(mean))
        if self.correlation:
            totals, sizes = self._spreads @ matrix, self._sizes
            together = centred(totals.power(2).sum(axis=0), sizes @ totals, sizes @ sizes)
            clustering += self.correlation * (together / independent - 1)
        is_known = information > 0  # as it is unless the likelihood is not concave in any carrier
        weighting = np.where(is_known, independent / information, self.weighting)
        return weighting, np.where(is_known, clustering, 1.0)

    def in_tail(self, clustering: Floats, probability: Floats) -> Floats:
        """The clusters' design effects for large residuals, which are more alike than others.

        If each has the probability p, two in a cluster have p^2 + correlation p (1 - p). That is
        p^(2 / D) for the design effect D (Ledford and Tawn 1996). p is at most the cohort's own.
        """
        if not self.correlation:
            return clustering
        usual = self.squares.sum() ** 2 / (self.squares @ self.residual**2 * self.counts.sum())
        p = np.clip(probability, 1e-100, min(usual, 0.5))
        effect = 2 * np.log(p) / np.log(p * p + self.correlation * p * (1 - p))
        return np.maximum(1 + (clustering - 1) * (effect - 1) / self.correlation, clustering)

    def resampled_tail(self, rows: Indices, x: Floats, score: Any, rest: Any, scale: Any) -> Any:
        """The log tail if each row's weighted residual is drawn from those of rows at like risk
        (after Bi and others 2020). `rest` is the other rows' variance."""
        band, (residuals, log_mass, rounding) = self.band[rows], self._histograms
        if (seen := self.follow_up) is not None:
            residuals, log_mass = seen.lengthened(seen.ratio(rows, x), residuals, log_mass)
        score = score + x @ rounding[rows]  # or it could lie beyond every possible draw
        values = residuals[band] * (x * self.case_weight[rows])[:, None]
        log_mass, counts = log_mass[band], self.counts[rows]
        unit = max(abs(values).max(initial=0.0), np.sqrt(rest))
        values, score, rest = values / unit, score / unit, rest / unit**2

        def dual(t: Floats) -> Quadratic:
            exponents = log_mass + t * values
            top = exponents.max(axis=1)
            mass = np.exp(exponents - top[:, None])
            totals = mass.sum(axis=1)
            mean, square = ((mass * values**k).sum(axis=1) / totals for k in (1, 2))
            value = t[0] * (score - rest * t[0] / 2) - counts @ (top + np.log(totals))
            curvature = np.full((1, 1), rest + counts @ (square - mean**2))
            return Quadratic(value, 1e-12 * len(rows), score - rest * t - counts @ mean, curvature)

        best = maximize(dual, np.zeros(1), max_iter=30, tolerance=1e-4)
        z = score * np.sqrt(scale / dual(np.zeros(1)).information[0, 0])
        return log_tail(z, best.value, best.params[0], best.point.information[0, 0], scale)

    def _case_weights(self, has_event: Mask) -> tuple[bool, Floats]:
        """Whether the weights are correlated with the residuals, beyond chance; and v."""
        sampled, counts = self.sampled, self.counts
        products = (sampled - np.average(sampled, weights=counts)) * self.residual
        is_correlated = abs(products @ counts) > 2 * np.sqrt(products**2 @ counts)
        follows_outcome = bool(is_correlated and np.ptp(sampled) > 1e-9 * sampled.max())
        if not follows_outcome or has_event.all() or not has_event.any():
            return follows_outcome, sampled
        cases, others = (np.average(sampled, weights=counts * k) for k in (has_event, ~has_event))
        return True, sampled * np.where(has_event, 1.0, cases / others)

    @shared_property
    def carriers(self) -> SampledCarriers | None:
        """Of a case-cohort sample. Under a cutoff, no one's follow-up is hidden."""
        cohort, has_event = self.null.cohort, real_bounds(self.null.cohort)[1]
        if not self.follows_outcome or cohort.cutoff is not None or not np.ptp(has_event * 1):
            return None
        return SampledCarriers(self.null, has_event, self.counts * self.residual, self.weighting)

    @shared_property
    def _histograms(self) -> tuple[Floats, Floats, Floats]:
        """By band and cell, the centred residual and its log proportion; and by row, what
        using its cell's residual adds to a score."""
        band, n_bands, residual = self.band, self.n_bands, self.residual / self.case_weight
        cell = ((residual - residual.min()) / np.ptp(residual) * (N_CELLS - 1)).round()
        cell = cell.astype(np.intp)
        sizes, sums = (
            np.bincount(band * N_CELLS + cell, own, n_bands * N_CELLS)
            for own in (self.counts, self.counts * residual)
        )
        sizes, sums = sizes.reshape(n_bands, -1), sums.reshape(n_bands, -1)
        whole = sizes.sum(axis=1, keepdims=True)
        centred = np.where(sizes > 0, sums / sizes - sums.sum(axis=1, keepdims=True) / whole, 0.0)
        rounding = (centred[band, cell] - residual) * self.case_weight * self.counts
        return centred, np.log(sizes / whole), rounding


def fitted_squares(null: NullModel, further: tuple[Block, ...], slope: Floats) -> Floats:
    """The regression of r^2 on the covariates of every block, up to a constant."""
    X = null.spec.standardise(np.hstack([null.cohort.X, *(b.of(null.cohort) for b in further)]))
    return X @ np.linalg.lstsq(X, slope**2 - np.mean(slope**2), rcond=None)[0]
