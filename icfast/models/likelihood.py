"""The likelihood of independent subjects, l(theta) = sum over i of w_i l_i(theta).

Variances, profiles, residuals, the posterior and saving are written once, against this.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._blas import quiet_blas
from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Indices, Mask
from icfast.inputs.cohort import Cohort
from icfast.models.estimate import Estimate, JumpInformation, NotConverged
from icfast.models.expansion import Expansion
from icfast.models.working import Design
from icfast.optimize.profile import hold_coordinate


class SubjectLikelihood(ABC):
    """A function of a model's standardised parameters. Only three methods must be supplied."""

    cohort: Cohort
    n_threads: int | None

    @property
    def subjects(self) -> Cohort:
        """One row for each independent term, with its weights and cluster."""
        return self.cohort

    @property
    def counted(self) -> Cohort:
        """One row for each subject as users count them, which may be a part of a term."""
        return self.subjects

    def repeated(self, times: Floats) -> Cohort:
        """The rows of a resample, in which each of `subjects` has these counts."""
        return replace(self.cohort, counts=times)

    @abstractmethod
    def __call__(self, theta: Floats, order: int = 2) -> Quadratic:
        """The value and, up to this order, the gradient and information."""

    @abstractmethod
    def pointwise(self, theta: Floats) -> Floats:
        """Each subject's unweighted log-likelihood."""

    @abstractmethod
    def scores(self, theta: Floats) -> Floats:
        """(subjects, parameters): the gradient of `pointwise`."""

    def of_model(self, model: Any) -> SubjectLikelihood:
        """The same rows under another `Model` of the same coding."""
        return model.likelihood(self.cohort, self.n_threads)

    def of_rows(self, summary: Callable[[Cohort], Any], merge: Callable[[Any, Any], Any]) -> Any:
        """A summary of all the rows; `merge` is for likelihoods that hold them in parts."""
        return summary(self.cohort.as_delays())

    def values(self, thetas: Floats) -> Floats:
        """The log-likelihood at each row of `thetas`."""
        return np.array([self(theta, 0).value for theta in thetas])

    def score_products(self, theta: Floats, weights: Floats | None) -> Floats:
        """The sum of each subject's score times its transpose, under these weights."""
        scores = self.scores(theta)
        if weights is not None:
            scores = np.where(weights[:, None] > 0, scores, 0.0) * np.sqrt(weights)[:, None]
        with quiet_blas(scores.size):
            return scores.T @ scores

    def weighted_score_products(self, theta: Floats) -> Floats:
        """`score_products` under the subjects' own weights."""
        return self.score_products(theta, self.subjects.weights)

    def score_totals(self, theta: Floats, groups: Indices) -> Floats:
        """(parameters, groups): the weighted total of the scores in each group of subjects."""
        return group_totals(self.scores(theta), self.subjects.weights, groups)

    def working_design(self, theta: Floats) -> Design:
        """The regression by which a robust variance judges each subject's leverage."""
        return Design.of_scores(self.scores(theta))

    def profile(self, estimate: Estimate, j: int, held: Mask) -> Callable[[float], float]:
        """The greatest log-likelihood as a function of theta[j], with the `held` unchanged."""
        return hold_coordinate(self, estimate.theta, estimate.cov, j, held)

    def jump_information(self, kind: str, estimate: Estimate) -> JumpInformation:
        """For the confidence intervals of a nonparametric baseline."""
        raise ValueError(
            "This model's nonparametric baseline has no confidence interval. Use family='spline'."
        )

    def bias_sums(self, theta: Floats) -> Floats | None:
        """For a nonparametric baseline, as `blocks.bias_sums` has them; see `shrinkage`."""
        return None

    def expansion(self, model: Any, estimate: Estimate) -> Expansion | None:
        """The score for any new covariate, under the model of which this is the likelihood.

        It makes scans fast. Without it, they use `Model.with_covariates` for each feature.
        """
        return None

    def completed(self, estimate: Estimate) -> Estimate:
        """A loaded estimate, with whatever a file leaves out that these rows give again."""
        return estimate

    def difference_from(self, estimate: Estimate) -> str | None:
        """What shows that these are not the rows behind `estimate`, if anything does."""
        loglik = (point := self(estimate.theta, 0)).value
        if math.isclose(loglik, estimate.loglik, rel_tol=1e-10, abs_tol=max(1e-8, point.rounding)):
            return None
        return f"their log-likelihood is {loglik:.12g}, not {estimate.loglik:.12g}"


def group_totals(scores: Floats, weights: Floats | None, groups: Indices) -> Floats:
    """(columns, groups). A row of no weight adds nothing, even if it is impossible."""
    columns = iter(scores.T)
    if weights is not None:
        columns = (np.where(weights > 0, column, 0.0) * weights for column in columns)
    totals = [np.bincount(groups, column) for column in columns]
    return np.reshape(totals, (scores.shape[1], groups.max(initial=-1) + 1))


def defined(
    likelihood: Callable[[Floats, int], Quadratic], patience: float = np.inf
) -> Callable[..., Quadratic]:
    """A profile likelihood that is -inf wherever its own inner maximum is not reached. Each such
    point costs a whole fit, so after `patience` of them it is -inf everywhere."""

    def evaluate(theta: Floats, order: int = 2, every: int = 1) -> Quadratic:
        nonlocal patience
        if patience > 0:
            try:
                return likelihood(theta, order)
            except NotConverged:
                patience -= 1
        return Quadratic(-np.inf, 0.0, np.zeros(len(theta)), np.eye(len(theta)))

    return evaluate
