"""What a scan needs of a null fit, whatever its family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from icfast._kernels import rowwise
from icfast._kernels.row_model import RowModel
from icfast._kernels.spread import covariate_scaling
from icfast._typing import Floats, Indices
from icfast.fitting.parametric import ParametricModel
from icfast.fitting.results import Fit
from icfast.fitting.sandwich import needs_sandwich, score_variance
from icfast.fitting.solver import Solver, Stalled
from icfast.inputs.cohort import Cohort

# A row's log-probability, and its slope and negated curvature in the linear predictor.
Terms = tuple[Floats, Floats, Floats]


@dataclass(slots=True)
class Expansion:
    """The null log-likelihood about its maximum.

    Each row has a few *inputs*, the first being the linear predictor. Parameters are ordered as
    in a parametric model: X's, an intercept for each input in each stratum, the ancillary ones.
    """

    scores: Floats  # (inputs, rows): each row's unweighted gradient
    cross: Floats  # (inputs, rows): its negated derivative by the linear predictor
    information: Floats
    cov: Floats
    scale_input: int | None = None  # an input by whose exponential the predictor is divided


class NullModel(ABC):
    """A fit on its rows of positive weight, which `rows` places among the fit's own."""

    # What `kernel` takes, for each row.
    bounds: tuple[Floats, Floats]
    window: tuple[Floats, Floats] | tuple[None, None]
    inputs: Floats
    origin: float  # an open lower bound

    def __init__(self, fit: Fit) -> None:
        cohort, weights = fit.cohort, fit.cohort.weights
        self.rows = np.arange(len(cohort)) if weights is None else np.flatnonzero(weights)
        self.cohort = cohort if len(self.rows) == len(cohort) else cohort.take(self.rows)
        self.spec, self.estimate = fit.spec, fit.estimate

    @property
    def unit(self) -> float:
        """One unit of the linear predictor, in the terms of the public coefficients."""
        return 1.0

    @abstractmethod
    def kernel(self) -> RowModel: ...

    @abstractmethod
    def expansion(self, n_threads: int | None) -> Expansion: ...

    @abstractmethod
    def _fit(self, cohort: Cohort, scaling: Floats) -> tuple[float, float]:
        """The working coefficient and variance of the last column of X; or `Stalled`."""

    def refit(self, feature: Floats) -> tuple[float, float] | None:
        """The coefficient and standard error of one more covariate; None without a maximum."""
        X = np.empty((len(feature), self.spec.n_coef + 1), order="F")
        X[:, :-1], X[:, -1] = self.cohort.X, feature
        scaling = covariate_scaling(X, self.cohort.ancillary)
        try:
            coef, variance = self._fit(replace(self.cohort, covariates=X), scaling)
        except Stalled:
            return None
        unit = self.unit * scaling[1, self.spec.n_coef]
        return coef * unit, np.sqrt(variance) * unit

    def by_stratum(self, by_input: Floats) -> Any:
        """Derivatives by each row's inputs, as those by the intercepts; sparse with strata."""
        if self.cohort.strata is None:
            return by_input
        from scipy.sparse import csc_array

        k, n = by_input.shape
        params = (self.cohort.strata[:, None] * k + np.arange(k)).ravel()
        entries = by_input.T.ravel(), params, k * np.arange(n + 1)
        return csc_array(entries, shape=(k * self.spec.n_strata, n))

    def shifted(self, rows: Indices | slice) -> Callable[[Any], Terms]:
        """The terms of these rows, as a function of what is added to their linear predictors."""
        kernel, (predictor, *others) = self.kernel(), (values[rows] for values in self.inputs)
        lower, upper = (bound[rows] for bound in self.bounds)
        window = [end[rows] for end in self.window if end is not None]
        if window:
            lower, upper = np.maximum(lower, window[0]), np.minimum(upper, window[1])

        def terms(shift: Any) -> Terms:
            inputs = [predictor + shift, *others]
            own = row_terms(kernel, [lower, upper, *inputs])
            if window:
                for term, whole in zip(own, row_terms(kernel, [*window, *inputs]), strict=True):
                    term -= whole
            return own

        return terms


class ParametricNull(NullModel):
    spec: ParametricModel

    def __init__(self, fit: Fit) -> None:
        super().__init__(fit)
        self.bounds, self.window = (self.cohort.lower, self.cohort.upper), self.cohort.window()
        self.inputs = self.spec.inputs(self.estimate.theta, self.cohort)
        self.origin = self.cohort.origin

    @property
    def unit(self) -> float:
        return self.spec.baseline.coef_units[0]

    def kernel(self) -> RowModel:
        return self.spec.baseline.kernel()

    def expansion(self, n_threads: int | None) -> Expansion:
        likelihood, theta = self.spec.likelihood(self.cohort, n_threads), self.estimate.theta
        terms, k = likelihood.terms(theta, 2), likelihood.n_inputs
        cross = -terms[[1 + k + j * (j + 1) // 2 for j in range(k)]]
        information = likelihood(theta).information
        names = self.spec.baseline.param_names
        scale_input = names.index("log_sigma") if "log_sigma" in names else None
        return Expansion(terms[1 : 1 + k], cross, information, self.estimate.cov, scale_input)

    def _fit(self, cohort: Cohort, scaling: Floats) -> tuple[float, float]:
        spec, j = replace(self.spec, scaling=scaling), self.spec.n_coef
        n_ancillary = len(spec.encoding.ancillary_names)
        solver = Solver(spec.likelihoods(cohort, 1), len(cohort), j + 1, spec.n_strata, n_ancillary)
        theta, cov, _, _ = spec.baseline.estimate(solver)
        if not needs_sandwich(cohort):
            return theta[j], cov[j, j]
        return theta[j], cov[j] @ score_variance(spec.likelihood(cohort, 1), theta) @ cov[j]


def row_terms(kernel: RowModel, columns: list[Floats]) -> Terms:
    """`columns` are the bounds, then the kernel's inputs."""
    n, k = len(columns[0]), kernel.n_params
    logp, gradient, hessian = np.empty(n), np.empty((n, k)), np.empty((n, k, k))
    rowwise.log_prob(kernel, columns, logp, gradient, hessian, 0, n)
    return logp, gradient[:, 0], -hessian[:, 0, 0]


def as_dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray(order="C")
