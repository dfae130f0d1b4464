"""Score tests within strata that are too small for baselines of their own.

A baseline fitted to a few subjects biases their scores, and over many strata the bias outgrows the
standard error (Neyman and Scott 1948). So such strata share one
baseline h, each shifted by a normal random effect: z = h(t) + x'b + sigma u. The strata's means of
x are covariates too (Mundlak 1978, Econometrica 46), and what is tested is centred in each
stratum, so that only comparisons within strata count. h is a broken line in the pooled NPMLE,
and u is integrated out by `quadrature`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._kernels.families.links import Link
from icfast._typing import Floats, Mask
from icfast.distributions.links import STANDARD
from icfast.inference.quadrature import Nodes, Posterior
from icfast.inference.scores import Adjusted, adjust, within_strata
from icfast.inference.shrinkage import first_order_bias
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import Design
from icfast.inputs.encoding import Encoding
from icfast.models.control import find_estimate
from icfast.models.estimate import Estimate
from icfast.models.expansion import by_stratum
from icfast.models.likelihood import SubjectLikelihood
from icfast.models.link_scale import LinkRows, LinkTerms, broken_lines, choose_knots, jump_bounds
from icfast.models.semiparametric.model import SemiparametricModel
from icfast.optimize.newton import maximize

LEAST_SIZE, SIZE_PER_STRATUM = 20, 5  # a stratum's own baseline needs both
N_KNOTS, N_NODES = 6, 7
RIDGE = 1e-4  # holds still whatever the data say nothing of
START_SD = 0.5


def in_small_strata(cohort: Cohort) -> Mask:
    """Which rows are in strata that are small, or small beside their number."""
    if cohort.strata is None:
        return np.zeros(len(cohort), bool)
    sizes = np.bincount(cohort.strata, cohort.subjects)
    if (n_strata := int(np.count_nonzero(sizes))) == 1:
        return np.zeros(len(cohort), bool)
    return (sizes < max(LEAST_SIZE, SIZE_PER_STRATUM * n_strata))[cohort.strata]


class SharedBaseline:
    """The fit to rows of positive weight; X is (covariates, rows), standardised."""

    def __init__(self, cohort: Cohort, link: Link, X: Floats) -> None:
        assert cohort.strata is not None
        self.strata = np.unique(cohort.strata, return_inverse=True)[1]
        self.n_strata, self.weights = int(self.strata.max()) + 1, cohort.row_weights()
        # The unit of sampling weights must not count as information about a stratum.
        self.unit = self.weights.sum() / cohort.n_obs
        self.weights = self.weights / self.unit
        self.sums = by_stratum(self.weights[None], self.strata, self.n_strata)
        self.rows = LinkRows(link, pooled_bounds(cohort, link))
        self.offset = 0.0 if cohort.offset is None else cohort.offset - cohort.offset.mean()
        knots = choose_knots(self.rows.bounds, N_KNOTS)
        self.baseline = self.rows.design(partial(broken_lines, knots=knots))
        self.cohort, within = cohort, within_strata(X, cohort)
        covariates = np.r_[within, X - within]
        self.design = np.concatenate([self.baseline, self.rows.design(lambda h: covariates)], 2)
        self.modes = np.zeros(self.n_strata)
        start = np.r_[np.zeros(self.design.shape[2]), START_SD]
        self.theta = maximize(self._penalised, start, max_iter=50, tolerance=1e-3).params

    def test_shifts(self, columns: Floats) -> tuple[Adjusted, Floats]:
        """Of adding each of these (columns, rows) to the linear predictor; and the residuals.

        The information is taken from the residuals' spread within strata, as under permutation, so
        that the test holds its level whatever the strata's true baselines.
        """
        within = within_strata(columns, self.cohort)
        test, residuals = self._test(self.rows.design(lambda h: within))
        sizes = self.sums.sum(axis=1)[self.strata]
        parts = test.rows - within * (residuals - within_strata(residuals[None], self.cohort))
        weights = self.weights * sizes / np.maximum(sizes - 1, sizes / 2)
        # The fitted parameters take their degrees of freedom from the rows that are compared.
        n = float(self.weights @ within.any(axis=0))
        weights *= n / max(n - len(self.theta), n / 2, 1)
        return test._replace(information=(parts * weights) @ parts.T), residuals

    def test_drifts(self, columns: Floats) -> Adjusted:
        """Of adding each of them times the baseline."""
        fitted = np.einsum("kipn,p->kin", self.baseline, self.theta[: self.baseline.shape[2]])
        fitted[:, 1] += 1.0
        return self._test(fitted[:, :, None] * within_strata(columns, self.cohort))[0]

    def _test(self, tested: Floats) -> tuple[Adjusted, Floats]:
        """With each row's score for a shift."""
        k = tested.shape[2]
        design, theta = np.concatenate([tested, self.design], 2), np.r_[np.zeros(k), self.theta]
        _, scores, information = self._integrate(design, theta)
        is_tested = np.arange(len(theta)) < k
        return adjust(scores, self.weights * self.unit, information * self.unit, is_tested), scores[
            k
        ]

    def _penalised(self, theta: Floats) -> Quadratic:
        value, scores, information = self._integrate(self.design, theta)
        gradient = scores @ self.weights - RIDGE * theta
        information += RIDGE * np.eye(len(theta))
        rounding = 1e-5 * self.n_strata  # of the quadrature
        return Quadratic(value - RIDGE * float(theta @ theta) / 2, rounding, gradient, information)

    @np.errstate(all="ignore")
    def _integrate(self, design: Floats, theta: Floats) -> tuple[float, Floats, Floats]:
        """The log-likelihood, the rows' mean scores given their strata's data, and the information.
        The last of theta is sigma."""
        inputs, sd, size = np.einsum("kipn,p->ikn", design, theta[:-1]), theta[-1], len(theta)

        def terms(u: Floats) -> LinkTerms:
            return self.rows.terms(inputs[0] + self.offset + sd * u[self.strata], 1 + inputs[1])

        modes = self.modes
        for _ in range(30):
            at = terms(modes)
            slope = sd * (self.sums @ at.gradient[:, 0].sum(axis=0)) - modes
            precision = 1 + sd**2 * np.maximum(self.sums @ at.curvature[:, 0, 0].sum(axis=0), 0)
            modes = modes + np.clip(slope / precision, -1, 1)
            if not (slope**2 / precision).max() > 1e-2:
                break
        if not np.isfinite(modes).all() or inputs[1].min() <= -1:
            return -np.inf, np.zeros((size, len(self.strata))), np.eye(size)
        self.modes = modes
        nodes = Nodes.around(modes, precision**-0.5, N_NODES)
        at_nodes = [terms(u) for u in nodes.u]
        posterior = Posterior(nodes, np.array([self.sums @ at.logp for at in at_nodes]))

        def mean(name: str, power: int = 0) -> Any:
            weights = (posterior.mass * nodes.u**power)[:, self.strata]
            return sum(getattr(at, name) * p for at, p in zip(at_nodes, weights, strict=True))

        average = LinkTerms(posterior.logliks, mean("gradient"), mean("curvature"))
        scores = np.vstack([average.scores(design), mean("gradient", 1)[:, 0].sum(axis=0)])
        information = np.empty((size, size))
        information[:-1, :-1] = average.information(design, self.weights)
        with_sd = np.einsum("kipn,kin->p", design, mean("curvature", 1)[:, 0] * self.weights)
        information[-1, :-1] = information[:-1, -1] = with_sd
        information[-1, -1] = mean("curvature", 2)[:, 0, 0].sum(axis=0) @ self.weights
        given = np.empty((size, *nodes.u.shape))
        for q, (at, u) in enumerate(zip(at_nodes, nodes.u, strict=True)):
            own = np.vstack([at.scores(design), u[self.strata] * at.gradient[:, 0].sum(axis=0)])
            given[:, q] = (self.sums @ own.T).T
        information -= posterior.lost_information(posterior.centred(given))
        return float(posterior.logliks.sum()), scores, information


def pooled_bounds(cohort: Cohort, link: Link) -> Floats:
    """`LinkRows.bounds` under one NPMLE for all rows. Any rising function of time would serve."""
    jumps = _pooled(cohort, "ph")[1].jumps
    assert jumps is not None
    with np.errstate(divide="ignore"):
        hazard = np.exp(jump_bounds(jumps, 0, cohort, np.arange(len(cohort))))
        return STANDARD[link].inverse_cumulative_hazard(hazard)


def pooled_bias(cohort: Cohort, kind: str) -> float:
    """The proportion by which that NPMLE's jumps inflate the coefficients fitted on its scale."""
    likelihood, estimate = _pooled(cohort, kind)
    return first_order_bias(likelihood, estimate.theta)


def _pooled(cohort: Cohort, kind: str) -> tuple[SubjectLikelihood, Estimate]:
    alike = cohort.outcomes_alone()
    model = SemiparametricModel.for_cohort(kind, alike, Encoding(Design("X", [])))
    return (likelihood := model.likelihood(alike)), find_estimate(model, likelihood)
