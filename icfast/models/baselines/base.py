"""What a parametric family supplies to be fitted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from icfast._kernels.base.row_model import RowModel
from icfast._typing import Floats, Mask
from icfast.distributions.base import Distribution
from icfast.inputs.cohort import Cohort
from icfast.models.baselines.weights import Weights
from icfast.models.estimate import Estimate
from icfast.models.solver import Solver
from icfast.models.state import Section

# Scales of the default, logistic, priors. Their tails give way to data that disagree, yet keep
# every posterior moment finite where the likelihood levels off.
EFFECT_SCALE = 2.5
LOG_SHAPE_SCALE = 1.0

NOBODY_LEFT = 2.0  # a log cumulative hazard
FAR_LEVEL = 9.0  # one as good as infinite, at which differences in H keep twelve digits

# For a printout: each quantity's name, the link for its interval (if any), and its values.
Readable: TypeAlias = list[tuple[str, str, Floats]]

# Given a summary of a cohort and a way to merge two, gives that of all the parts of one.
Merged: TypeAlias = Callable[[Callable[[Cohort], Any], Callable[[Any, Any], Any]], Any]


class ConcaveForm(NamedTuple):
    """A baseline in the parameterisation that is easiest to maximise in, concave if it has one."""

    kernel: RowModel
    intercepts: Floats
    coef_factor: float = 1.0  # turns standardised coefficients into these
    bounded: tuple[int, ...] = ()  # inputs that may not be negative
    held: tuple[int, ...] = ()  # intercepts that the others make redundant


@dataclass(frozen=True, slots=True)
class Baseline(ABC):
    """A family and model, with time standardised.

    Each row has one *input* for each of `param_names`, which the kernel turns into a
    log-probability. Every input has an intercept in each stratum; X and the offset add to the
    first input, and further blocks of covariates to others. All range over the whole line.
    """

    family: str
    model: str

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """What `for_cohort` chose, as JSON can hold it."""

    @property
    @abstractmethod
    def param_names(self) -> tuple[str, ...]:
        """The reported names of the intercepts."""

    @abstractmethod
    def kernel(self) -> RowModel:
        """The kernel that takes the inputs."""

    @abstractmethod
    def estimate(self, solver: Solver) -> Estimate:
        """Find the maximum by `solver.maximise`, through easier parameters or models if any."""

    @abstractmethod
    def distribution(self, inputs: Floats) -> Distribution:
        """The distribution on the caller's time scale; `inputs[k]` is the k-th input."""

    @abstractmethod
    def unstandardised(self) -> Self:
        """The same baseline with inputs that are the reported parameters."""

    @abstractmethod
    def to_reported(self, intercepts: Any) -> Any:
        """Map `intercepts[..., k]` to the inputs of `unstandardised`.

        It must accept complex numbers, by which it is differentiated.
        """

    time_name: ClassVar[str] = "time"  # whose `distribution` this is

    def description(self) -> list[str]:
        """As in `Model`."""
        return []

    @property
    def is_readable(self) -> tuple[bool, ...]:
        """As in `Model`."""
        return (True,) * len(self.param_names)

    def readable(self, inputs: Floats) -> Readable:
        """As in `Model`, for each column of `inputs`."""
        return []

    def input_unit(self, k: int) -> float:
        """What one unit of the k-th input is in reported terms."""
        return 1.0

    @property
    def offset_inputs(self) -> Mapping[str, int]:
        """The inputs that any offset is added to, by the argument that has their covariates."""
        return {"X": 0}

    @property
    def predictor_inputs(self) -> Mapping[str, int]:
        """The input on which each further block of covariates acts, by argument of `fit`."""
        return {"ancillary": 1} if len(self.param_names) > 1 else {}

    @property
    def scale_input(self) -> int | None:
        """The input by whose exponential the first is divided, which every family names alike."""
        return self.param_names.index("log_sigma") if "log_sigma" in self.param_names else None

    def spread_slope(self, second: float) -> float:
        """About how far the log of the times' spread moves with the second input, for a family
        of one or two shapes; otherwise 0."""
        return 0.0

    def curves(self) -> list[tuple[Baseline, slice]]:
        """The families' own baselines that this is made of, with the places of their inputs."""
        return [(self, slice(0, len(self.param_names)))]

    @property
    def is_concave(self) -> bool:
        """Whether `concave_form` makes the log-likelihood concave, or nearly so, bar truncation."""
        return True

    @property
    def can_close_in(self) -> bool:
        """Whether the family has curves that put nearly every event at any one chosen time."""
        return len(self.param_names) > 1

    @property
    def needed_inputs(self) -> list[int]:
        """Those without a finite estimate of which, for some rows at least, a fit is of no use."""
        return list(range(len(self.param_names)))

    @property
    def floors(self) -> tuple[float, ...]:
        """The least value of each reported parameter."""
        return (-np.inf,) * len(self.param_names)

    @property
    def proportional(self) -> str | None:
        """As in `Model`."""
        return None if self.model == "aft" else self.model

    @property
    def is_linear(self) -> bool:
        """As in `Model`."""
        return False

    @abstractmethod
    def contains(self, other: Baseline) -> bool:
        """For `other` of this family or a special case of it: false if it has curves this lacks."""

    def with_known_level(self) -> Self:
        """For a model whose rows say how much hazard came before the first entry."""
        return self

    def valley(self, intercepts: Floats) -> tuple[Floats, Floats] | None:
        """With late entry: the far end of a curved ridge that these intercepts may be on, which
        Newton's steps would follow too slowly, and its direction there by the first of them."""
        return None

    def make_roots_positive(self, intercepts: Floats) -> bool:
        """Give, in place, the same curves by parameters above `floors`; whether any changed."""
        return False

    @property
    def known_from(self) -> float:
        """The time before which the data leave the cumulative hazard undetermined."""
        return 0.0

    def straight(self) -> tuple[Self, list[int]]:
        """A special case with no spurious maxima, and which of its inputs each of these equals."""
        return self, [*range(len(self.param_names))]

    def weights(self) -> Weights:
        """The inputs, with any weights in place of their roots."""
        kernel, none = self.kernel(), np.zeros(len(self.param_names), bool)
        return Weights(kernel, kernel, none, none, np.positive, np.positive)

    def concave_form(self, intercepts: Floats) -> ConcaveForm:
        """The baseline with these standardised intercepts, for a penalised fit to start from."""
        return ConcaveForm(self.kernel(), intercepts)

    def from_concave(self, intercepts: Floats) -> tuple[Floats, float]:
        """The standardised intercepts, and the `coef_factor`, at these of `concave_form`."""
        return intercepts, 1.0

    def measured_in(self, origin: float, unit: float) -> Self:
        """The same inputs, with reported parameters for time measured as (t - origin) / unit."""
        return replace(self, unit=self.unit / unit)  # type: ignore[attr-defined, call-arg]

    @property
    def prior_scales(self) -> tuple[float, ...]:
        """For each input's intercept, and for the coefficients that act on it."""
        return (EFFECT_SCALE,) + (LOG_SHAPE_SCALE,) * (len(self.param_names) - 1)

    @property
    def has_simplex(self) -> bool:
        """Whether the parameters with a floor of 0 have a fixed total, with an implied one."""
        return False

    def allows(self, intercepts: Floats) -> Mask | bool:
        """Whether all strata, in (..., strata, inputs), leave that implied one positive."""
        return True

    def scale_signs(self, second: Floats) -> Floats:
        """At these second inputs: 1 where that is the log of a scale or slope of the first input,
        -1 where it acts as minus that, and otherwise 0."""
        return np.zeros(len(second))


@dataclass(frozen=True, slots=True)
class FamilyBaseline(Baseline):
    """That of one of the families that `fit` takes, with no other model built around it."""

    options: ClassVar[tuple[str, ...]] = ()  # further keywords of `fit` that `for_cohort` takes

    @classmethod
    @abstractmethod
    def for_cohort(cls, family: str, model: str, cohort: Cohort, **options: Any) -> Self:
        """Choose the time unit, knots and the like for these rows."""

    @classmethod
    def for_parts(
        cls, family: str, model: str, sample: Cohort, merged: Merged, **options: Any
    ) -> Self:
        """As `for_cohort`, for rows that are held in parts."""
        return cls.for_cohort(family, model, sample, **options)

    @classmethod
    @abstractmethod
    def from_state(cls, family: str, model: str, saved: Section) -> Self:
        """The inverse of `state`."""

    def contains(self, other: Baseline) -> bool:
        return isinstance(other, FamilyBaseline)
