"""The likelihood of strata that share a baseline but for a normal random level.

Stratum s contributes the log of the mean, over a standard normal u, of the product of its rows'
likelihoods with sd u added to their linear predictors. The mean is by `inference.quadrature`.
The sd is the last unpenalised coefficient.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Indices
from icfast.inference.centre_means import weighted_by_centre
from icfast.inference.quadrature import Nodes, Posterior
from icfast.models.scaling import unit_scaling
from icfast.penalised.likelihood import Curvature, Expansion, Problem, unscaled

N_NODES = 15


class RandomLevelLikelihood:
    """Each row is repeated for every node. The `problem` has one baseline, and standardised X.

    Its columns from `first_mean` on are constant within strata. Sampling weights are split between
    each stratum and its subjects, as `fit` splits them.
    """

    def __init__(self, problem: Problem, weights: Floats, levels: Floats, first_mean: int) -> None:
        from scipy.sparse import csr_array

        cohort, self.features = problem.cohort, problem.features
        assert cohort.strata is not None
        n, self.strata = len(cohort), cohort.strata
        self.columns, self.first_mean = cohort.X, first_mean
        self.members = csr_array((np.ones(n), (self.strata, range(n))), (levels.shape[1], n))
        self.sizes = self.members @ (cohort.row_weights() > 0)  # in rows
        own, split = (
            np.ones(len(self.sizes)),
            weighted_by_centre(replace(cohort, frailty=self.strata)),
        )
        if split.sampling_weights is not None:
            own[self.strata] = split.sampling_weights
        self.stratum_weights, self.powers = own / weights.sum(), weights / own[self.strata]
        self.row_weights, repeats = weights / weights.sum(), np.tile(np.arange(n), N_NODES)
        rows = replace(cohort, covariates=cohort.X[:, problem.unpenalised], strata=None)
        rows = rows.take(repeats)
        self.X = np.asfortranarray(np.c_[0 * repeats, rows.X, 0.0 * repeats])
        self.place_nodes(levels)
        offset = None if problem.offset is None else problem.offset[repeats]
        self.rows = replace(problem, cohort=rows, offset=offset).likelihood(
            self.X, unit_scaling(self.X.shape[1]), np.ones(len(repeats)), 1
        )

    def __call__(self, columns: Indices, coef: Floats, shared: Floats) -> RandomLevelExpansion:
        return RandomLevelExpansion(self, self.features.combine(columns, coef), shared)

    def place_nodes(self, levels: Floats) -> None:
        """Around these means and standard deviations of each stratum's u."""
        self.levels, self.nodes = levels, Nodes.around(levels[0], levels[1], N_NODES)
        self.X[:, -1] = self.nodes.u[:, self.strata].ravel()

    def by_stratum(self, values: Floats) -> Floats:
        """(nodes, strata): the weighted totals of (nodes, rows)."""
        return (self.members @ (values * self.powers).T).T


class RandomLevelExpansion(Expansion):
    forcing = 3e-3

    @np.errstate(all="ignore")  # a trial step may be impossible
    def __init__(self, source: RandomLevelLikelihood, score: Floats, shared: Floats) -> None:
        self._source, rows, theta = source, source.rows, np.append(1.0, shared)
        source.X[:, 0] = np.tile(score, N_NODES)
        terms = rows.terms(theta, 2).reshape(-1, N_NODES, len(score))
        self._log_probs = terms[0].copy()
        terms[:, :, source.powers == 0] = 0.0  # a row that is held out may be impossible
        self.posterior = posterior = Posterior(source.nodes, source.by_stratum(terms[0]))
        self._weights = weights = posterior.mass[:, source.strata] * source.row_weights
        terms[:, weights == 0] = 0.0
        self._slopes, self._mixed = terms[1], -terms[rows.mixed_terms]
        self.residuals = (weights * self._slopes).sum(axis=0)

        by_input = terms[1:].reshape(len(terms) - 1, -1)
        by_row = (rows.by_parameter(by_input, j) for j in range(1, len(theta)))
        scores = np.array([source.by_stratum(each.reshape(N_NODES, -1)) for each in by_row])
        self._scores = posterior.centred(scores)
        lost = posterior.lost_information(self._scores, source.stratum_weights)
        given = Quadratic.unpack(rows.sums(theta, weights.ravel()))
        information, self.shared_gradient = given.information[1:, 1:] - lost, given.gradient[1:]
        value = (posterior.logliks * source.stratum_weights).sum()
        self.quadratic = Quadratic(value, given.rounding, self.shared_gradient, information)

    def gradient(self, columns: Indices) -> Floats:
        return self._source.features.products(columns, self.residuals[None])[0]

    def curvature(self, columns: Indices, shared: Indices) -> Curvature:
        """Among the features, the covariance of a stratum's slopes is spread over its rows. For
        features centred within strata that is exact in pairs, and otherwise right on average."""
        source, weights = self._source, self._weights
        mixed = self._mixed.reshape(len(self._mixed), -1)
        cross = np.empty((len(shared), weights.shape[1]))
        for line, j in zip(cross, shared.tolist(), strict=True):
            given = source.rows.by_parameter(mixed, 1 + j).reshape(weights.shape)
            lost = self._slopes * self._scores[j][:, source.strata]
            line[:] = (weights * (given - lost)).sum(axis=0)
        slopes = self._slopes - (self.posterior.mass[:, source.strata] * self._slopes).sum(axis=0)
        totals, sizes = source.by_stratum(slopes)[:, source.strata], source.sizes[source.strata]
        own = slopes * source.powers
        lost = slopes * (own - (totals - own) / np.maximum(sizes - 1, 1))
        within, between = (
            (weights * (self._mixed[0] - each)).sum(axis=0) for each in (lost, slopes * totals)
        )
        information = self.quadratic.information.take(shared, 0).take(shared, 1)
        found = Curvature(source.features, columns, np.sqrt(within.clip(0)), cross, information)
        return found if (columns < source.first_mean).all() else self._with_means(found, between)

    def _with_means(self, found: Curvature, between: Floats) -> Curvature:
        """A stratum's mean m has each row's curvature `between`, with itself and with a centred d.
        Completing the square leaves a multiple of m beside each d, and one more row a stratum."""
        source, (_, columns, root, cross, information) = self._source, found
        is_mean, X = columns >= source.first_mean, source.columns[:, columns]
        share = np.divide(between, root**2, out=np.zeros(len(root)), where=root > 0).clip(-1, 1)
        means = np.zeros((len(source.sizes), len(columns)))
        means[source.strata] = X * is_mean
        X[:, is_mean] *= share[:, None]
        root = np.r_[root, np.sqrt((source.members @ (between - (share * root) ** 2)).clip(0))]
        cross = np.c_[cross, (source.members @ (cross * (1 - share)).T).T]
        return Curvature(
            unscaled(np.r_[X, means]), np.arange(len(columns)), root, cross, information
        )

    def log_probs(self) -> Floats:
        """Given the rows of its stratum that have weight."""
        log_mass = self.posterior.log_mass[:, self._source.strata]
        return np.logaddexp.reduce(log_mass + self._log_probs)
