"""What every model supplies: its parameters, a likelihood, a maximum, distributions, and state."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.distributions.base import Distribution
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import Design
from icfast.inputs.encoding import Encoding, NewRows
from icfast.models.estimate import Control, Estimate, NotConverged
from icfast.models.layout import InputGradients
from icfast.models.likelihood import SubjectLikelihood, defined
from icfast.models.limit import Limit
from icfast.models.scaling import BLOCK_CELLS as BLOCK_CELLS
from icfast.models.scaling import cohort_scaling, linear_predictor
from icfast.models.state import Section
from icfast.optimize.active_set import maximize_holding
from icfast.optimize.derivatives import complex_step
from icfast.optimize.ridge import Ridge

RATIO_NAMES = {"aft": "time_ratio", "ph": "hazard_ratio", "po": "odds_ratio"}


class PriorForm(NamedTuple):
    """What the default prior is placed on, and how the posterior bends."""

    coordinates: Callable[[Any], Any]  # from theta to parameters that have no units
    scales: Floats  # of those
    allows: Callable[[Floats], Mask | bool]  # whether theta meets any joint constraint
    uniform_roots: bool  # whether the parameters with a floor of 0 lie on a simplex
    # From theta to the positions of some locations, of the log-scale of each, and its sign.
    scale_pairs: Callable[[Floats], tuple[Indices, Indices, Floats]]
    # By position, a typical reported value of each standard deviation of a random effect.
    spreads: Mapping[int, float] = {}


# From an estimate to the fitted rows' distributions, with a new draw of whatever they share.
JointSampler: TypeAlias = Callable[[Estimate, np.random.Generator], Distribution]


@dataclass(frozen=True, slots=True)
class Model(ABC):
    """A model without its rows or estimates.

    All arithmetic is in *standardised* parameters theta, for time and covariates without units.
    theta is ordered as the *reported* parameters, and starts with the coefficients of X.
    """

    family: str
    kind: str  # aft, ph or po
    positive: bool  # whether time runs over (0, inf)
    encoding: Encoding
    scaling: Floats  # each covariate's centre, and below it the reciprocal of its scale
    fixed: Mapping[str, float]  # reported parameters that are not estimated
    limit: Limit | None = field(default=None, kw_only=True)  # if the rows gave no finite maximum

    # False for a baseline of jumps, whose number is not fixed and whose exact times have mass.
    has_density: ClassVar[bool] = True
    # True for a partial likelihood, from which the strata's baselines cancel.
    is_partial: ClassVar[bool] = False

    @property
    @abstractmethod
    def param_names(self) -> list[str]:
        """The names of the reported parameters."""

    @abstractmethod
    def to_reported(self, theta: Any) -> Any:
        """The reported parameters of `theta[..., :]`, which may be complex.

        The map is triangular, in some order of the parameters, with a constant diagonal.
        """

    @abstractmethod
    def unstandardised(self) -> Self:
        """The same model with theta equal to the reported parameters."""

    @abstractmethod
    def likelihood(
        self, cohort: Cohort, n_threads: int | None = None, near: Estimate | None = None
    ) -> SubjectLikelihood:
        """Of rows in this model's coding. `near` is their estimate, if that is known."""

    @abstractmethod
    def maximise(self, likelihood: Any, control: Control) -> Estimate:
        """The maximum over all parameters, from the model's own starts; or `NotConverged`."""

    @abstractmethod
    def maximise_from(self, likelihood: Any, start: Floats, control: Control) -> Estimate:
        """The maximum from `start`, whose `held` parameters stay; or `NotConverged`."""

    @abstractmethod
    def diagnose(self, failure: NotConverged, cohort: Cohort) -> Exception:
        """The error that tells the user why there is no maximum."""

    @abstractmethod
    def distribution(self, estimate: Estimate, rows: NewRows | Cohort) -> Distribution:
        """Each row's distribution."""

    def cumulative_hazard_se(
        self, estimate: Estimate, cov: Floats, rows: NewRows, times: Floats, given: Floats | None
    ) -> Floats | None:
        """The standard error of H(times) - H(given), if there is a quicker way than differences.

        times is (rows, k) and given (rows, 1).
        """
        return None

    @abstractmethod
    def prior_form(self, cohort: Cohort) -> PriorForm:
        """For a posterior given these rows."""

    @abstractmethod
    def state(self, estimate: Estimate) -> dict[str, Any]:
        """What a saved fit needs beyond the fields above and theta, as JSON can hold it."""

    @property
    def n_coef(self) -> int:
        return len(self.encoding.names)

    @property
    def n_strata(self) -> int:
        labels = self.encoding.strata_labels
        return 1 if labels is None else len(labels)

    @property
    def coef_at(self) -> slice:
        """Where theta has the coefficients that a fit reports with their ratios."""
        return slice(0, self.n_coef)

    @property
    def coef_names(self) -> list[str]:
        return list(self.encoding.names)

    @property
    def coef_scale(self) -> Floats:
        """The reported coefficients are those entries of theta times this."""
        return self.scaling[1, : self.n_coef]

    @property
    def floors(self) -> Floats:
        """The least value of each reported parameter."""
        return np.full(len(self.param_names), -np.inf)

    @property
    def is_effect(self) -> Mask:
        """Which parameters are covariates' coefficients, so that 0 is worth testing."""
        return np.arange(len(self.param_names)) < self.n_coef

    @property
    def is_location(self) -> Mask:
        """Which parameters only shift a linear predictor of the times, and change no shape."""
        return self.is_effect

    @property
    def is_readable(self) -> Mask:
        """Which parameters mean something to a reader; `readable` stands in for the others."""
        return np.ones(len(self.param_names), bool)

    @property
    def held(self) -> Mask:
        """Which parameters are `fixed`, or stay where the `limit` was reached."""
        held = np.array([name in self.fixed for name in self.param_names], bool)
        if self.limit is not None:
            held[self.limit.at] = True
        return held

    @property
    def ratio_name(self) -> str:
        """What exp(coef) is; or "time_shift", on the whole line, where coef itself is that."""
        return RATIO_NAMES[self.kind] if self.positive or self.kind != "aft" else "time_shift"

    @property
    def proportional(self) -> str | None:
        """Which of "ph" and "po" this model is, if either; an accelerated one may be."""
        return None if self.kind == "aft" else self.kind

    @property
    def is_linear(self) -> bool:
        """Whether the baseline, on the link's scale, can only shift and stretch."""
        return False

    def contains_baseline(self, other: Model) -> bool:
        """Whether `other`, of this family or a special case of it, has no curve that this lacks."""
        return True

    def description(self, estimate: Estimate) -> list[str]:
        """Lines for the printout, on whatever the family and model do not say."""
        lines = [f"fixed: {', '.join(self.fixed)}"] if self.fixed else []
        if self.limit is not None:
            lines += self.limit.description(self.param_names, self.encoding.strata_labels or [])
        return lines

    def readable(self, estimate: Estimate) -> dict[str, dict[str, float]]:
        """What a printout says of the baseline: by the link for its interval, and then by name."""
        return {}

    def reported(self, theta: Floats) -> Floats:
        """As `to_reported`, with infinity or NaN where the `limit` leaves no finite estimate."""
        values = self.to_reported(theta)
        return values if self.limit is None else self.limit.reported(values)

    def without_limit(self) -> Self:
        """The model as it was asked for, to be fitted to other rows or weights."""
        return self if self.limit is None else replace(self, limit=None)

    def covariate_rows(self, cohort: Cohort) -> Cohort:
        """Rows that hold every value which the covariates take."""
        return cohort

    def reported_coef(self, theta: Floats) -> Floats:
        coef = theta[self.coef_at] * self.coef_scale
        return coef if self.limit is None else self.limit.reported(coef, self.coef_at)

    def used_rows(self, cohort: Cohort) -> Cohort:
        """With the rows of any strata that the `limit` sets aside made certain."""
        if self.limit is None or not len(self.limit.aside) or cohort.strata is None:
            return cohort
        aside = np.isin(cohort.strata, self.limit.aside)
        lower = np.where(aside, cohort.origin, cohort.lower)
        return replace(cohort, lower=lower, upper=np.where(aside, np.inf, cohort.upper))

    def near_limit(
        self, likelihood: Any, failure: NotConverged, ridge: float
    ) -> tuple[Self, Any, Floats]:
        """This model and likelihood, less any strata to set aside, and the maximum under a
        `Ridge` of this strength, which is near the supremum; or `NotConverged`."""
        start = self.with_fixed(self.rough_start())
        optimum = maximize_holding(Ridge(defined(likelihood), ridge), start, self.held, max_iter=60)
        return self, likelihood, optimum.params

    def with_fixed(self, theta: Floats) -> Floats:
        at = [self.param_names.index(name) for name in self.fixed]
        values = np.array([*self.fixed.values()])
        return (
            self.with_reported(theta, at, values, self.jacobian(theta).diagonal()) if at else theta
        )

    def closes_in(self, theta: Floats, cohort: Cohort) -> bool:
        """Whether every row's distribution has shrunk to a point."""
        return False

    def is_of_use(self, theta: Floats, cohort: Cohort) -> bool:
        """Whether the `limit` leaves anything worth reporting."""
        return self.limit is None or not np.isnan(self.limit.signs).all()

    def joint_sampler(self, cohort: Cohort, given_rows: bool) -> JointSampler | None:
        """For rows that are not independent; `given_rows` conditions on their outcomes."""
        return None

    def restored(self, estimate: Estimate, state: Section) -> Estimate:
        """A saved estimate, with anything more of it that `state` wrote."""
        return estimate

    def input_gradients(self, rows: NewRows) -> InputGradients | None:
        """If each row's distribution depends on theta only through a few linear functions."""
        return None

    def spreads(self, theta: Floats, cohort: Cohort) -> list[tuple[Floats, float]]:
        """The combinations of theta that set the spread of each group's times, and about how far
        its logarithm moves with each; see `inference.spread`."""
        return []

    def own_martingale(self, estimate: Estimate, cohort: Cohort) -> Floats | None:
        """Residuals that do not follow from the rows' `distribution`, as one transition's."""
        return None

    def has_offset_in(self, predictor: str) -> bool:
        """Whether any offset goes with the covariates of this argument."""
        return predictor == "X"

    def as_multistate(self) -> Any:
        """This model, if it has several transitions."""
        raise ValueError(
            "This model has a single event, so use predict_survival. States belong to the fits "
            "of icfast.fit_competing and icfast.fit_illness_death."
        )

    def rough_start(self) -> Floats:
        return np.where(self.floors == 0, 1.0, 0.0)

    def for_rows(self, cohort: Cohort, encoding: Encoding) -> Self:
        """The same baseline with other covariates."""
        return replace(self, encoding=encoding, scaling=cohort_scaling(cohort), limit=None)

    def scanned_covariates(self, cohort: Cohort) -> tuple[Design, Floats]:
        """The covariates that `with_covariates` adds to."""
        return self.encoding.design, cohort.X

    def with_covariates(
        self, estimate: Estimate, cohort: Cohort, columns: Floats
    ) -> tuple[Self, Cohort, Estimate, Indices]:
        """The model and rows with more columns of X; a point of it that is this estimate, with 0
        for their coefficients; and where those are in theta."""
        p, k = self.n_coef, columns.shape[1]
        names = [*self.encoding.names, *(f"feature {j}" for j in range(k))]
        cohort = cohort.with_columns(slice(None), columns)
        model = self.for_rows(cohort, replace(self.encoding, design=Design("X", names)))
        # The others keep their own scaling, so that their parameters keep their meaning.
        scaling = np.insert(self.scaling, [p] * k, model.scaling[:, p : p + k], axis=1)
        theta = np.insert(estimate.theta, [p] * k, 0.0)
        return replace(model, scaling=scaling), cohort, estimate.at(theta), p + np.arange(k)

    def standardise(self, X: Floats, first: int = 0) -> Floats:
        """Covariates without their units; `first` is where a further block's columns begin."""
        centre, per_scale = self.scaling[:, first : first + X.shape[1]]
        return (X - centre) * per_scale

    def effect(self, X: Any, coef: Floats, first: int = 0) -> Floats:
        """``standardise(X, first) @ coef``, without a second X."""
        return linear_predictor(X, self.scaling[:, first : first + X.shape[1]], coef)

    def jacobian(self, theta: Floats) -> Floats:
        """The reported parameters' derivatives by theta."""
        return complex_step(self.to_reported, theta)

    def with_reported(self, theta: Floats, at: list[int], values: Floats, slopes: Floats) -> Floats:
        """theta, changed at these positions so that the reported parameters there are `values`.

        `slopes` is the diagonal of `jacobian`.
        """
        theta = theta.copy()
        for _ in range(3):  # settles coefficients, then shapes, then intercepts
            theta[..., at] += (values - self.to_reported(theta)[..., at]) / slopes[at]
        return theta
