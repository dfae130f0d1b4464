"""Score tests of features under any model, from its likelihood l with one more covariate.

Let d be the direction in which the other parameters follow the feature's. The score is U = d' l'
with the information -d' l'' d (Rao 1948), and K(t) = t U - l(t d) + l(0) gives the saddlepoint of
`tails`. Each feature costs a pass of that likelihood.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from icfast._blas import single_threaded_blas
from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Indices
from icfast.inference.clusters import score_variance
from icfast.inference.sandwich import needs_sandwich
from icfast.inference.scores import NEGLIGIBLE, ROUNDING, adjustment, generalised_inverse
from icfast.models.estimate import NotConverged
from icfast.models.expansion import real_bounds
from icfast.omics import null_model as codes
from icfast.omics.blocks import Block
from icfast.omics.missing import Filler
from icfast.omics.null_model import NullModel, Tests
from icfast.omics.panel import shared_property
from icfast.omics.score import RARE_PROPORTION, TOLERATED_EXCESS
from icfast.omics.small_centres import small_centres
from icfast.omics.squared_scores import SquaredScores, is_doubtful, unflattened
from icfast.omics.tails import SMALLEST_Z, log_sandwich_tail, log_tail
from icfast.optimize.newton import maximize

UNTESTED = (np.nan,) * 5
N_PROBES = 8  # features that together have every row as a carrier once
NUDGE = 1e-3  # of the linear predictor, over which a curvature shows its slope
N_INDICATORS = 64  # of rows, in one pass of the likelihood


class LikelihoodTest:
    """Row i of the null model is sample `samples[i]` of the `n_samples` in every block."""

    unit = 1.0  # as in `Expansion`

    def __init__(self, null: NullModel, samples: Indices, n_samples: int) -> None:
        self.null, self.samples, self.filler = null, samples, Filler(null)
        self.used, self.centres, self.widening = np.unique(samples), None, null.widening
        # A partial likelihood has no parameters for its strata, so it needs no floors.
        if not null.spec.is_partial:
            self.centres = small_centres(null, samples, n_samples, self._slopes)
        if self.centres is not None:
            features, variances = self.centres.noise(N_PROBES)
            self.dispersion = 1 / np.median([*map(self._information, features)] / variances)
            self.widening = max(self.widening, self.dispersion)
        elif self._has_own_scores:  # as `ScoreTest._dispersion`
            variance, information, _ = np.sum([*map(self._noise_sums, self._noise)], axis=0)
            if variance > (1 + TOLERATED_EXCESS) * information > 0:
                self.widening = max(self.widening, variance / information)

    @single_threaded_blas()
    def __call__(self, block: Block, factors: Any = 1.0) -> Tests:
        """`factors` are those of `complete`, for features that it has filled."""
        factors = np.broadcast_to(factors, m := block.shape[1])
        (status, n_missing), results = np.zeros((2, m), np.intp), np.empty((m, 5))
        for j in range(m):
            feature = block.columns(np.array([j]))[:, 0]
            n_missing[j] = np.isnan(feature[self.used]).sum()
            status[j], results[j] = self._test(feature[self.samples], n_missing[j], factors[j])
        tests = Tests(status, n_missing, *results.T)
        if self.centres is None:
            return tests
        return self.centres.floored(block, tests, self.dispersion)

    def complete(self, matrix: Any) -> tuple[Any, Floats]:
        """As `ExpansionTest.complete`."""
        factors = np.ones(matrix.shape[1])
        for j in range(matrix.shape[1]):
            own = slice(*matrix.indptr[j : j + 2])
            if np.isnan(matrix.data[own]).any():
                feature = matrix[:, [j]].toarray()[:, 0]
                factors[j] = self._missing_factor(feature[self.samples])
                feature[self.samples] = self.filler(feature[self.samples])
                matrix.data[own] = feature[matrix.indices[own]]
        return matrix, factors

    def information(self, block: Block) -> Floats:
        return self(block).information

    def covariances(self, matrix: Any, spans: list[slice]) -> list[Floats]:
        """As `ScoreTest.covariances`."""
        results = []
        for own in spans:
            likelihood, theta, start, _, directions, units = self._with(
                matrix[:, own].toarray()[self.samples]
            )
            is_robust, directions = needs_sandwich(likelihood.subjects), directions / units[:, None]
            modelled = self.widening * start.information
            variance = score_variance(likelihood, theta) if is_robust else modelled
            results.append(directions @ variance @ directions.T)
        return results

    def _with(
        self, columns: Floats, is_centred: bool = False
    ) -> tuple[Any, Floats, Quadratic, Indices, Floats, Floats]:
        """The likelihood with these features; theta and its value at the null; their positions in
        theta, the directions in which the other parameters follow them, and their units."""
        null = self.null
        model, cohort, estimate, at = null.spec.with_covariates(null.estimate, null.cohort, columns)
        if is_centred:  # already, on 0; the model would take one of their values for the origin
            model = replace(model, scaling=model.scaling.copy())
            model.scaling[0, at - model.coef_at.start] = 0.0
        likelihood, theta = model.likelihood(cohort, 1, estimate), estimate.theta
        start = likelihood(theta)
        directions = adjustment(start.information, np.isin(np.arange(len(theta)), at), model.held)
        return likelihood, theta, start, at, directions, model.coef_scale[at - model.coef_at.start]

    def _information(self, feature: Floats) -> float:
        _, _, start, _, (direction,), (unit,) = self._with(feature[:, None])
        return float(direction @ start.information @ direction / unit**2)

    @property
    def _has_own_scores(self) -> bool:
        """Whether a row's score is its feature times a residual, of the model's own variance."""
        return not self.null.spec.is_partial and self.null.cohort.sampling_weights is None

    @shared_property
    def _noise(self) -> Floats:
        """Arbitrary features of 1 and -1 by row, whatever the rows' order and coding."""
        rows, X = self.null.cohort, self.filler.X
        distance = (X @ generalised_inverse(X.T @ X)[0] * X).sum(axis=1) * len(X)
        order = np.lexsort((distance.round(6), rows.upper, rows.lower))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (N_PROBES, len(order)))
        return signs[:, np.argsort(order)]

    def _noise_sums(self, noise: Floats) -> tuple[float, float, float]:
        """Its score's variance given the outcomes; then its information, adjusted and not."""
        likelihood, theta, start, (at,), (direction,), _ = self._with(noise[:, None], True)
        variance = likelihood.subjects.row_weights() @ likelihood.scores(theta)[:, at] ** 2
        return variance, direction @ start.information @ direction, start.information[at, at]

    def _missing_factor(self, feature: Floats) -> float:
        """If gaps follow the outcome, the rows that are left can vary more than the model says."""
        is_missing, has_event = np.isnan(feature), real_bounds(self.null.cohort)[1]
        if not (is_missing.any() and self._has_own_scores and np.ptp(has_event * 1)):
            return 1.0
        if abs(is_missing[has_event].mean() - is_missing[~has_event].mean()) <= TOLERATED_EXCESS:
            return 1.0
        variance, _, information = self._noise_sums(self._noise[0] * ~is_missing)
        return float(np.fmax(variance / information / self._whole_ratio, 1.0))

    @shared_property
    def _whole_ratio(self) -> float:
        variance, _, information = self._noise_sums(self._noise[0])
        return variance / information

    def _slopes(self) -> Floats:
        """Each row's weighted residual: the score of a feature that it alone carries."""
        null, n, slopes = self.null, len(self.samples), []
        for first in range(0, n, N_INDICATORS):
            columns = np.eye(n, min(N_INDICATORS, n - first), -first)
            model, cohort, start, at = null.spec.with_covariates(
                null.estimate, null.cohort, columns
            )
            gradient = model.likelihood(cohort, null.n_threads, start)(start.theta, 1).gradient
            slopes.append(gradient[at] / model.coef_scale[at - model.coef_at.start])
        return np.concatenate(slopes)

    def _test(
        self, feature: Floats, n_missing: Indices, factor: float
    ) -> tuple[int, tuple[float, ...]]:
        from scipy.special import log_ndtr

        null, present = self.null, feature[feature == feature]
        if not len(present):
            return codes.ALL_MISSING, UNTESTED
        if not np.isfinite(present @ present):
            return codes.INFINITE, UNTESTED
        if null.has_too_few(n_missing, len(self.used)):
            return codes.TOO_FEW, UNTESTED
        if present.min() == present.max():
            return codes.CONSTANT, UNTESTED
        filled = self.filler(feature)[:, None]
        likelihood, theta, start, (at,), (direction,), (unit,) = self._with(filled)
        score = direction @ start.gradient
        information = direction @ start.information @ direction
        alone = start.information[at, at]
        # A partial likelihood leaves only rounding of a feature that is level in every risk set.
        if abs(information) <= max(NEGLIGIBLE * abs(alone), ROUNDING * null.weights.sum()):
            return codes.COLLINEAR, UNTESTED
        observed = information
        if information < 0:  # the likelihood is not concave; squared scores have the same mean
            information = _score_moments(likelihood, theta, direction)[0]
        elif is_doubtful(information, alone):
            information = self._borne_out(likelihood, theta, start, at, information)
        widening = self.widening * factor * self._missing_factor(feature)
        variance = information * widening
        x, design = (filled[:, 0] - filled.mean()) * unit, likelihood.subjects
        # A sandwich grows with a rare feature's events, but only it sees how they were sampled.
        is_rare = np.mean(abs(x - np.median(x))) ** 2 < RARE_PROPORTION * np.mean(x**2)
        uses_sandwich = design.sampling_weights is not None or (
            design.cluster is not None and not is_rare
        )
        if uses_sandwich:
            variance = direction @ score_variance(likelihood, theta) @ direction
        if not (information > 0 and variance > 0):
            return codes.NO_INFORMATION, UNTESTED

        def along(t: Floats) -> Quadratic:
            try:
                point = likelihood(theta + t * direction)
            except NotConverged:
                return Quadratic(-np.inf, 0.0, np.zeros(1), np.ones((1, 1)))
            line = direction[None]
            curvature = line @ point.information @ line.T
            return Quadratic(point.value, point.rounding, line @ point.gradient, curvature)

        tail = log_ndtr(-(z := abs(score) / np.sqrt(variance)))
        if z > SMALLEST_Z:
            best = maximize(along, np.zeros(1), max_iter=30, tolerance=1e-4)
            saddlepoint = best.value - start.value, best.params[0], best.point.information[0, 0]
            effect, guard = widening, -np.inf
            if uses_sandwich:  # as in `design_tails`
                modelled, unclustered, _ = _score_moments(likelihood, theta, direction)
                dispersion, jump, _ = self._residuals
                effect = dispersion * variance / modelled
                jump *= np.sum(x**3) / (x @ x) * variance / unclustered
                guard = log_sandwich_tail(score, variance, jump)
            elif design.cluster is not None:
                fitted = theta + best.params[0] * direction
                clustered = direction @ score_variance(likelihood, fitted) @ direction
                effect = max(clustered / _score_moments(likelihood, fitted, direction)[1], 1.0)
                effect *= widening
            z = score / np.sqrt(information * effect)
            tail = max(log_tail(z, *saddlepoint, 1 / effect), guard)
        log_p = min(tail + np.log(2), 0.0)
        if not is_rare and is_doubtful(information, self._residuals[2] * np.mean(x**2)):
            shown = _score_moments(likelihood, theta, direction)[0]
            information, variance = unflattened(information, variance, shown, uses_sandwich)
        jump = 0.0
        if is_rare and information == observed and "cure" not in null.spec.encoding.predictors:
            step = NUDGE / abs(x).max()
            jump = (along(np.full(1, step)).information[0, 0] / information - 1) / step
        status = codes.SEPARATED if null.is_separated_by(feature) else codes.OK
        return status, (score / unit, information / unit**2, variance / unit**2, log_p, jump / unit)

    def _borne_out(
        self, likelihood: Any, theta: Floats, start: Quadratic, at: int, information: float
    ) -> float:
        """With no more lost to the other parameters than the squared scores lose."""
        scores, weights = likelihood.scores(theta).T, likelihood.subjects.row_weights()
        others = SquaredScores([np.delete(scores, at, axis=0)], weights)
        kept = others.unexplained(scores[at]) / (weights @ scores[at] ** 2)
        shown = float(kept * start.information[at, at])
        return shown if is_doubtful(information, shown) else information

    @shared_property
    def _residuals(self) -> tuple[float, float, float]:
        """The residuals' variance over the model's; their third cumulant over their second; and
        the information in noise of variance 1."""
        totals, n = np.zeros(5), len(self.samples)
        order = np.random.default_rng(0).permutation(n)  # lest a probe coincide with a covariate
        for k in range(min(N_PROBES, n)):
            x = (order % N_PROBES == k) * 1.0
            likelihood, theta, start, _, (direction,), (unit,) = self._with(x[:, None])
            modelled, second, third = _score_moments(likelihood, theta, direction)
            information = direction @ start.information @ direction
            third /= unit * (1 - 2 * x.mean())
            totals += information, modelled, second, third, x.var() * unit**2
        return totals[1] / totals[0], totals[3] / totals[2], totals[0] / totals[4]


def _score_moments(likelihood: Any, theta: Floats, direction: Floats) -> tuple[float, float, float]:
    """With u a subject's score along the direction: the sums of w u^2, (w u)^2, (w u)^3."""
    subjects = likelihood.subjects
    u, weights = likelihood.scores(theta) @ direction, subjects.row_weights()
    weighted = u * weights / subjects.row_counts()
    return weights @ u**2, weights @ (u * weighted), weights @ (u * weighted**2)
