"""The gamma, generalised gamma and Gompertz families, each started from a location-scale fit.

The first two are accelerated: log T = x'b + mu + sigma W, where W is log-gamma with shape q^-2
(Prentice 1974, Biometrika 61). The Gompertz hazard is exp(intercept + x'b + shape t).
"""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from icfast._kernels.families.gamma import GammaRows, GenGammaRows
from icfast._kernels.families.gompertz import GompertzRows
from icfast._typing import Floats
from icfast.distributions.gamma import Gamma, GenGamma
from icfast.distributions.gompertz import Gompertz
from icfast.inputs.cohort import Cohort
from icfast.models.baselines.base import EFFECT_SCALE, FamilyBaseline
from icfast.models.baselines.location_scale import LocationScaleBaseline
from icfast.models.baselines.profile_q import maximise_over_q
from icfast.models.estimate import Estimate, NotConverged
from icfast.models.solver import Solver
from icfast.models.state import Section

NO_MAXIMUM = "The likelihood has no finite maximum: it keeps rising as "
SMALL_LOG_SHAPE = 2.0  # below this, 1 / shape acts as the gamma family's sigma
RUNAWAY_Q = 4.0  # a search that fails beyond this was on its way to infinity


@dataclass(frozen=True, slots=True)
class _ShapeBaseline(FamilyBaseline):
    """Inputs are those of time divided by `unit`."""

    unit: float = 1.0
    spread: float = 1.0  # of log time

    simpler: ClassVar[tuple[str, ...]]  # the families to start from

    @classmethod
    def for_cohort(cls, family: str, model: str, cohort: Cohort, **options: Any) -> Self:
        weibull = LocationScaleBaseline.for_cohort("weibull", "aft", cohort)
        return cls(family, model, weibull.unit, weibull.spread)

    @classmethod
    def from_state(cls, family: str, model: str, saved: Section) -> Self:
        return cls(family, model, saved.positive("time_unit"), saved.positive("time_spread"))

    def state(self) -> dict[str, Any]:
        return {"time_unit": self.unit, "time_spread": self.spread}

    def unstandardised(self) -> Self:
        return replace(self, unit=1.0)

    def to_reported(self, intercepts: Any) -> Any:
        reported = intercepts.copy()
        reported[..., 0] += math.log(self.unit)
        return reported

    def estimate(self, solver: Solver) -> Estimate:
        """From the best simpler fit, whose own failure may explain this family's."""
        return solver.in_two_stages(self._estimate)

    def _estimate(self, first: Solver, solver: Solver) -> Estimate:
        p, n_strata = solver.n_coef, solver.n_strata
        plain = replace(first, further=(), restart=False)
        fits, falling = {}, False
        for family in self.simpler:
            try:
                baseline = LocationScaleBaseline(family, self.model, self.unit, 0.0, self.spread)
                fits[family] = baseline.estimate(plain)
            except NotConverged as failure:
                falling |= failure.falling
        starts = []
        for family, fit in sorted(fits.items(), key=lambda item: -item[1].loglik):
            intercepts = self._convert(family, fit.theta[p:].reshape(n_strata, -1))
            starts.append(np.r_[fit.theta[:p], intercepts.ravel(), np.zeros(solver.n_further)])
        end = p + n_strata * len(self.param_names)
        try:
            return self._maximise(solver, [*starts, np.zeros(end + solver.n_further)])
        except NotConverged as failure:
            cause = self._explain(failure.theta[p:end].reshape(n_strata, -1))
            raise solver.failure(
                failure.theta, self.kernel(), falling=falling, cause=cause
            ) from None

    @property
    def is_concave(self) -> bool:
        return False

    def _maximise(self, solver: Solver, starts: list[Floats]) -> Estimate:
        return solver.maximise(self.kernel(), starts)

    @abstractmethod
    def _convert(self, family: str, intercepts: Floats) -> Floats:
        """Each stratum's intercepts for a curve like that of the simpler family."""

    @abstractmethod
    def _explain(self, intercepts: Floats) -> str:
        """Why the search failed at these intercepts, if they show it."""


@dataclass(frozen=True, slots=True)
class GammaBaseline(_ShapeBaseline):
    """The first input is -log(rate)."""

    simpler = ("lognormal",)

    @property
    def param_names(self) -> tuple[str, ...]:
        return "intercept", "log_shape"

    def scale_signs(self, second: Floats) -> Floats:
        return np.where(second < SMALL_LOG_SHAPE, -1.0, 0.0)

    def spread_slope(self, second: float) -> float:
        return 0.5

    def kernel(self) -> GammaRows:
        return GammaRows(self.unit)

    def distribution(self, inputs: Floats) -> Gamma:
        return Gamma._from_log("rate", -inputs[0] - math.log(self.unit), shape=np.exp(inputs[1]))

    def _convert(self, family: str, intercepts: Floats) -> Floats:
        # Roughly match the mean and variance of log time.
        mu, variance = intercepts[:, 0], np.exp(2 * intercepts[:, 1])
        shape = (1 + np.sqrt(1 + 4 * variance)) / (2 * variance)
        return np.c_[mu - np.log(shape + 0.5) + 1 / shape, np.log(shape)]

    def _explain(self, intercepts: Floats) -> str:
        if intercepts[:, 1].min() > -8:
            return ""
        return (
            NO_MAXIMUM + "the gamma shape falls to 0, as it can when late entry hides early "
            "times. Use family='exponential', whose shape is fixed, or family='gompertz'."
        )


@dataclass(frozen=True, slots=True)
class GenGammaBaseline(_ShapeBaseline):
    """The first input is mu."""

    simpler = ("lognormal", "weibull")

    @property
    def param_names(self) -> tuple[str, ...]:
        return "intercept", "log_sigma", "q"

    def estimate(self, solver: Solver) -> Estimate:
        # At infinite q the curve stops dead at the extreme times, which in a small cohort is often
        # likelier than the maximum that estimates the truth. So restarts would only mislead.
        return _ShapeBaseline.estimate(self, replace(solver, restart=False))

    def scale_signs(self, second: Floats) -> Floats:
        return np.ones(len(second))

    def spread_slope(self, second: float) -> float:
        return 1.0

    def kernel(self) -> GenGammaRows:
        return GenGammaRows(self.unit)

    def distribution(self, inputs: Floats) -> GenGamma:
        return GenGamma(inputs[0] + math.log(self.unit), np.exp(inputs[1]), inputs[2])

    def _maximise(self, solver: Solver, starts: list[Floats]) -> Estimate:
        return maximise_over_q(solver, self.kernel(), starts)

    def _convert(self, family: str, intercepts: Floats) -> Floats:
        return np.c_[intercepts, np.full(len(intercepts), family == "weibull")]

    def _explain(self, intercepts: Floats) -> str:
        q = max(intercepts[:, 2], key=abs)
        if abs(q) < RUNAWAY_Q:
            return (
                "The fit did not reach a maximum: these data do not determine all three "
                "parameters of the generalised gamma, as when nearly everyone is event-free or "
                "there are under three visit times. Use family='weibull', 'lognormal' or 'gamma'."
            )
        sign, edge, remedy = ("+", "latest", "weibull") if q > 0 else ("-", "earliest", "lognormal")
        return (
            f"{NO_MAXIMUM}q runs to {sign}infinity, where the distribution stops dead at its "
            f"{edge} time. This is common with few events or few distinct visit times. Use "
            f"family='{remedy}' or 'loglogistic', which have one parameter fewer."
        )


@dataclass(frozen=True, slots=True)
class GompertzBaseline(_ShapeBaseline):
    """The first input is log(rate)."""

    simpler = ("exponential",)

    @property
    def param_names(self) -> tuple[str, ...]:
        return "intercept", "shape"

    def input_unit(self, k: int) -> float:
        return 1.0 / self.unit if k else 1.0

    @property
    def prior_scales(self) -> tuple[float, ...]:
        return EFFECT_SCALE, EFFECT_SCALE

    def spread_slope(self, second: float) -> float:
        return 1 / (1 + abs(second))

    def kernel(self) -> GompertzRows:
        return GompertzRows(self.unit)

    def to_reported(self, intercepts: Any) -> Any:
        return intercepts / [1.0, self.unit] - [math.log(self.unit), 0.0]

    def distribution(self, inputs: Floats) -> Gompertz:
        log_rate = inputs[0] - math.log(self.unit)
        return Gompertz._from_log("rate", log_rate, shape=inputs[1] / self.unit)

    def _convert(self, family: str, intercepts: Floats) -> Floats:
        return np.c_[intercepts, np.zeros(len(intercepts))]

    def _explain(self, intercepts: Floats) -> str:
        if intercepts[:, 1].min() > -8:
            return ""
        return (
            NO_MAXIMUM + "the Gompertz shape runs to -infinity, because the data show no rise in "
            "events after the first visit. Use family='exponential', whose shape is fixed, or a "
            "binary regression."
        )
