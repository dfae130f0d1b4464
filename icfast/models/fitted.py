"""The record of a fit, which is all that any analysis is given."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from icfast._kernels.base.quadratic import transformed
from icfast._typing import Floats
from icfast.inputs.cohort import Cohort
from icfast.models.base import Model
from icfast.models.estimate import Estimate
from icfast.models.likelihood import SubjectLikelihood
from icfast.models.limit import EventFree
from icfast.models.variance import Skew, Spreads, Variance


@dataclass(eq=False, repr=False)
class Fitted:
    """`icfast.Fit` describes the attributes, and adds the methods that users call."""

    spec: Model
    estimate: Estimate
    variance: Variance
    n_obs: float
    n_dropped: int
    rows: Cohort | None
    n_threads: int | None = None
    known_kinds: dict[str, float] | None = None  # stands in for the rows in a summary
    known_sampling: list[str] = field(default_factory=list)  # likewise
    correction: str = ""  # how the estimate was corrected for bias, as the printout says it
    # By infinite parameter and level, the finite end of its interval; see `inference.one_sided`.
    one_sided: dict[int, dict[float, float]] = field(default_factory=dict, kw_only=True)
    event_free: EventFree | None = field(default=None, kw_only=True)  # once that is needed
    skew: Skew | None = field(default=None, kw_only=True)  # likewise
    spreads: Spreads | None = field(default=None, kw_only=True)  # likewise
    smoothed: Floats | None = field(default=None, kw_only=True)  # see `inference.sparse_strata`

    @property
    def cohort(self) -> Cohort:
        """The fitted rows, for the methods that need them."""
        if self.rows is None:
            raise ValueError(
                "This needs the fitted rows, which a loaded or Dask fit does not hold. Give them "
                "again: fit = fit.with_rows(lower, upper, data=frame)."
            )
        return self.rows

    def subject_likelihood(self) -> SubjectLikelihood:
        return self.spec.likelihood(self.cohort, self.n_threads, self.estimate)

    @property
    def kind_counts(self) -> dict[str, float]:
        """The number of subjects with each kind of censoring."""
        return self.known_kinds or self.cohort.kind_counts()

    @property
    def sampling(self) -> list[str]:
        """Any truncation, weights and clusters, as the printout names them."""
        return self.known_sampling if self.rows is None else self.rows.sampling()

    @property
    def family(self) -> str:
        return self.spec.family

    @property
    def model(self) -> str:
        return self.spec.kind

    @property
    def names(self) -> list[str]:
        return self.spec.coef_names

    @property
    def coef(self) -> Floats:
        return self.spec.reported_coef(self.estimate.theta)

    @property
    def se(self) -> Floats:
        se = np.sqrt(self.variance.cov.diagonal()[self.spec.coef_at]) * self.spec.coef_scale
        return (
            se if self.spec.limit is None else abs(self.spec.limit.reported(se, self.spec.coef_at))
        )

    @property
    def param_names(self) -> list[str]:
        return self.spec.param_names

    @property
    def params(self) -> Floats:
        return self.spec.reported(self.estimate.theta)

    @property
    def finite_params(self) -> Floats:
        """`params`, with values that are as good as infinite in place of any that are."""
        return self.spec.to_reported(self.estimate.theta)

    @property
    def cov(self) -> Floats:
        cov = transformed(self.variance.cov, self.spec.jacobian(self.estimate.theta))
        np.fill_diagonal(cov, np.maximum(cov.diagonal(), 0.0))  # a robust one may be 0
        if (limit := self.spec.limit) is not None:
            variances = abs(limit.reported(cov.diagonal()))
            cov[limit.affected] = cov[:, limit.affected] = np.nan
            np.fill_diagonal(cov, variances)
        return (cov + cov.T) / 2

    @property
    def df(self) -> Floats:
        """The degrees of freedom of each parameter's standard error; finite if that is robust."""
        if self.variance.moments is None:
            return np.full(len(self.estimate.theta), np.inf)
        return self.variance.df(self.spec.jacobian(self.estimate.theta))

    @property
    def loglik(self) -> float:
        return self.estimate.loglik

    @property
    def n_iter(self) -> int:
        return self.estimate.n_iter

    @property
    def n_params(self) -> int:
        """The number of parameters that were estimated."""
        return len(self.estimate.theta) - len(self.spec.fixed)

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.n_obs) * self.n_params - 2 * self.loglik
