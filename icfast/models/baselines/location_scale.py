"""The seven location-scale families: F(t | x) = G((y - intercept - x'b) / sigma).

G is a link, and y is time or its logarithm. In b / sigma and 1 / sigma the log-likelihood is
concave (Burridge 1981, JRSS B 43), so it is maximised there.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from icfast._kernels.base.quadratic import transformed
from icfast._kernels.families.links import Link
from icfast._kernels.families.location_scale import Form, LocationScale
from icfast._typing import Floats
from icfast.distributions import location_scale as distributions
from icfast.distributions.base import Distribution
from icfast.distributions.links import LINKS
from icfast.inputs.cohort import Cohort
from icfast.models.baselines.base import FAR_LEVEL, NOBODY_LEFT, ConcaveForm, FamilyBaseline, Merged
from icfast.models.estimate import Estimate, NotConverged
from icfast.models.scaling import time_spread
from icfast.models.solver import Bounds, KernelLikelihood, Solver
from icfast.models.state import Section
from icfast.optimize.multistart import Multistart
from icfast.optimize.newton import Optimum

FLAT = 1e-8  # a slope on time of fewer standard errors than this is rounding around 0


class Member(NamedTuple):
    link: Link
    log_time: bool
    distribution: Any
    free_slope: bool = True


MEMBERS = {
    "exponential": Member(Link.EXTREME, True, distributions.Exponential, free_slope=False),
    "weibull": Member(Link.EXTREME, True, distributions.Weibull),
    "lognormal": Member(Link.NORMAL, True, distributions.LogNormal),
    "loglogistic": Member(Link.LOGISTIC, True, distributions.LogLogistic),
    "normal": Member(Link.NORMAL, False, distributions.Normal),
    "logistic": Member(Link.LOGISTIC, False, distributions.Logistic),
    "extreme": Member(Link.EXTREME, False, distributions.ExtremeValue),
}


@dataclass(frozen=True, slots=True)
class LocationScaleBaseline(FamilyBaseline):
    """With y = log(t / unit), or (t - origin) / unit on the whole line, and link G:

    aft: F = G((y - intercept) / sigma).  ph, po: F = G(intercept + shape * y).
    """

    unit: float = 1.0
    origin: float = 0.0
    spread: float = 1.0  # of y; sets the starting value
    reference: float | None = None  # the time at which curves of different shape are compared

    @classmethod
    def for_cohort(cls, family: str, model: str, cohort: Cohort, **options: Any) -> Self:
        log_time, merged = MEMBERS[family].log_time, options.get("merged")
        centre, spread = time_spread(cohort, log_time)
        if not log_time:
            return cls(family, model, spread, centre)
        if "ancillary" in cohort.predictors and model != "aft":
            total, weight = _log_times(cohort) if merged is None else merged(_log_times, np.add)
            reference = math.exp(total / weight if weight else 0.0)
            return cls(family, model, reference, 0.0, spread, reference)
        return cls(family, model, math.exp(min(max(centre, -700.0), 700.0)), 0.0, spread)

    @classmethod
    def for_parts(
        cls, family: str, model: str, sample: Cohort, merged: Merged, **options: Any
    ) -> Self:
        return cls.for_cohort(family, model, sample, merged=merged)

    def description(self) -> list[str]:
        if self.reference is None:
            return []
        what = "cumulative hazards" if self.model == "ph" else "the odds of the event"
        return [f"shapes differ, so ratios compare {what} at time {self.reference:.4g}"]

    @property
    def param_names(self) -> tuple[str, ...]:
        if not MEMBERS[self.family].free_slope:
            return ("intercept",)
        return ("intercept", "log_sigma" if self.model == "aft" else "log_shape")

    @classmethod
    def from_state(cls, family: str, model: str, saved: Section) -> Self:
        unit, spread = saved.positive("time_unit"), saved.positive("time_spread")
        reference = saved.positive("reference_time") if "reference_time" in saved.values else None
        return cls(family, model, unit, saved.number("time_origin"), spread, reference)

    def state(self) -> dict[str, Any]:
        state = {"time_unit": self.unit, "time_origin": self.origin, "time_spread": self.spread}
        return state if self.reference is None else state | {"reference_time": self.reference}

    def input_unit(self, k: int) -> float:
        return 1.0 if k or MEMBERS[self.family].log_time else self.unit

    @property
    def proportional(self) -> str | None:
        return {link: kind for kind, link in LINKS.items()}.get(MEMBERS[self.family].link)

    @property
    def is_linear(self) -> bool:
        return True

    def scale_signs(self, second: Floats) -> Floats:
        return np.full(len(second), float(MEMBERS[self.family].free_slope))

    def spread_slope(self, second: float) -> float:
        return float(MEMBERS[self.family].free_slope)

    def valley(self, intercepts: Floats) -> tuple[Floats, Floats] | None:
        """As the level of H grows and the shape shrinks, the hazard becomes a multiple of 1 / t."""
        if self.model != "ph" or len(intercepts) < 2 or intercepts[0] < NOBODY_LEFT:
            return None
        return np.array([FAR_LEVEL, intercepts.sum() - FAR_LEVEL]), np.array([1.0, -1.0])

    def kernel(self) -> LocationScale:
        return self._kernel(Form.ACCELERATED if self.model == "aft" else Form.HAZARD)

    def unstandardised(self) -> Self:
        return replace(self, unit=self.reference or 1.0, origin=0.0)

    def measured_in(self, origin: float, unit: float) -> Self:
        if self.reference is not None:  # the parameters have no unit already
            return self
        return replace(self, unit=self.unit / unit, origin=(self.origin - origin) / unit)

    def to_reported(self, intercepts: Any) -> Any:
        member, reported, log_unit = MEMBERS[self.family], intercepts.copy(), math.log(self.unit)
        if not member.log_time:
            reported[..., 0] = self.origin + self.unit * reported[..., 0]
            reported[..., 1] += log_unit
        elif self.model == "aft":
            reported[..., 0] += log_unit
        elif self.reference is None:
            reported[..., 0] -= log_unit * (np.exp(reported[..., 1]) if member.free_slope else 1.0)
        return reported

    def distribution(self, inputs: Floats) -> Distribution:
        member, accelerated = MEMBERS[self.family], self.model == "aft"
        log_sigma = (inputs[1] if accelerated else -inputs[1]) if member.free_slope else 0.0
        sigma = np.exp(log_sigma)
        mu = inputs[0] if accelerated else -inputs[0] * sigma
        if not member.log_time:
            return member.distribution(self.origin + self.unit * mu, self.unit * sigma)
        mu = mu + math.log(self.unit)
        if member.link == Link.NORMAL:
            return member.distribution(mu, sigma)
        if member.free_slope:
            return member.distribution._from_log("scale", mu, shape=1 / sigma)
        return member.distribution._from_log("rate", -mu)

    def estimate(self, solver: Solver) -> Estimate:
        """Solve in the concave parameterisation first; often that is the whole job."""
        if self._has_two_stages(solver):
            return solver.in_two_stages(self._estimate)
        return self._estimate(solver, solver)

    def _has_two_stages(self, solver: Solver) -> bool:
        stratified = solver.n_strata > 1 and self.model == "aft"
        return MEMBERS[self.family].free_slope and (stratified or solver.n_further > 0)

    def _estimate(self, first: Solver, solver: Solver) -> Estimate:
        member = MEMBERS[self.family]
        p, n_strata = solver.n_coef, solver.n_strata
        slopes = range(p + 1, p + 2 * n_strata, 2) if member.free_slope else ()
        kernel, starts = self._kernel(Form.LINEAR), self._starts(solver)
        if first.further:
            first = replace(first, further=())
        if solver.control.ridge and slopes:
            return self._under_ridge(replace(first, rough=False), solver, slopes)
        if solver.restart and slopes:
            best = _maximise_with_rising_slopes(first, kernel, next(self._starts(solver)), slopes)
            if best is not None:
                first, starts = replace(first, restart=False), iter([best])
        try:
            concave = first.maximise(kernel, starts)
        except NotConverged as failure:
            failure.falling = any(failure.theta[at] < 0 for at in slopes)
            raise
        if not member.free_slope:
            return concave._replace(theta=-concave.theta) if self.model == "aft" else concave
        # Only current-status rows allow a slope of 0 or less. Its size is judged by its error.
        if any(concave.theta[at] < FLAT * math.sqrt(concave.cov[at, at]) for at in slopes):
            raise NotConverged(concave.theta, falling=True)
        theta, jacobian = self._leave_concave(concave.theta, p)
        if self._has_two_stages(solver):
            return solver.maximise(self.kernel(), [np.append(theta, np.zeros(solver.n_further))])
        return Estimate(theta, transformed(concave.cov, jacobian), concave.loglik, concave.n_iter)

    def _under_ridge(self, first: Solver, solver: Solver, slopes: Sequence[int]) -> Estimate:
        """A small stratum's best curve may be flat, or a step."""
        evaluate, bounds = _with_rising_slopes(first, self._kernel(Form.LINEAR), slopes)
        optimum = first.run(evaluate, self._starts(solver), bounds)
        concave, p, at = optimum.params, solver.n_coef, list(slopes)
        if not self._has_two_stages(solver):
            concave[at] = np.maximum(concave[at], FLAT**2)
            return solver.rough_estimate(self._leave_concave(concave, p)[0], optimum.value)
        # Start each stratum from a moderate curve with the same median, or as near as is moderate.
        typical = 1 / self.spread
        slope = np.maximum(concave[at], typical / 4)
        concave[p::2] *= np.minimum(4 * typical / slope, 1.0)
        concave[at] = np.minimum(slope, 4 * typical)
        theta = self._leave_concave(concave, p)[0]
        if self.model == "aft":
            theta[:p] = -concave[:p] / np.median(concave[at])
        return solver.maximise(self.kernel(), [np.append(theta, np.zeros(solver.n_further))])

    def concave_form(self, intercepts: Floats) -> ConcaveForm:
        accelerated, concave = self.model == "aft", intercepts.copy()
        concave[1:] = np.exp(-concave[1:] if accelerated else concave[1:])
        factor = -float(concave[1:].prod()) if accelerated else 1.0
        concave[0] *= factor
        return ConcaveForm(
            self._kernel(Form.LINEAR), concave, factor, tuple(range(1, len(concave)))
        )

    def from_concave(self, intercepts: Floats) -> tuple[Floats, float]:
        accelerated = self.model == "aft"
        factor = -float(intercepts[1:].prod()) if accelerated else 1.0
        log_slope = np.log(intercepts[1:])
        return np.append(intercepts[0] / factor, -log_slope if accelerated else log_slope), factor

    def _kernel(self, form: Form) -> LocationScale:
        link, log_time, _, free_slope = MEMBERS[self.family]
        return LocationScale(
            link, form, log_time, self.unit, self.origin, free_slope, self.model == "aft"
        )

    def _starts(self, solver: Solver) -> Iterator[Floats]:
        """Ever flatter or later distributions, for when an outlier makes the first impossible."""
        for attempt in range(200):
            if MEMBERS[self.family].free_slope:
                intercepts = [-0.3, 32.0**-attempt / self.spread]
            else:
                intercepts = [-0.3 - 100.0 * attempt]
            yield np.array([0.0] * solver.n_coef + intercepts * solver.n_strata)

    def _leave_concave(self, concave: Floats, p: int) -> tuple[Floats, Floats]:
        """From F = G(a + c y + x'b) to the standardised parameters, with the Jacobian."""
        theta, accelerated = concave.tolist(), self.model == "aft"
        jacobian, sign = np.zeros((len(theta), len(theta))), -1.0 if accelerated else 1.0
        for at in range(p + 1, len(theta), 2):
            slope = theta[at]
            theta[at], jacobian[at, at] = sign * math.log(slope), sign / slope
            # The first stratum's slope also scales the coefficients.
            for j in range(0 if at == p + 1 else at - 1, at):
                jacobian[j, j] = -1.0 / slope if accelerated else 1.0
                if accelerated:
                    theta[j] /= -slope
                    jacobian[j, at] = theta[j] / -slope
        return np.array(theta), jacobian


def _with_rising_slopes(
    solver: Solver, kernel: LocationScale, slopes: Sequence[int]
) -> tuple[KernelLikelihood, Bounds]:
    is_slope = np.isin(np.arange(solver.n_coef + 2 * solver.n_strata), slopes)
    evaluate = solver.evaluator(kernel, is_slope.astype(float))
    return evaluate, (is_slope, np.zeros_like(is_slope))


def _log_times(cohort: Cohort) -> Floats:
    """The weighted sum of the logs of the bounds that are not open, and their total weight."""
    bounds, weights = np.append(cohort.lower, cohort.upper), np.tile(cohort.row_weights(), 2)
    closed = (bounds > 0) & (bounds < np.inf)
    return np.array([(weights[closed] * np.log(bounds[closed])).sum(), weights[closed].sum()])


def _maximise_with_rising_slopes(
    solver: Solver, kernel: LocationScale, start: Floats, slopes: Sequence[int]
) -> Floats | None:
    """The maximum of truncated current-status rows; None for other rows.

    Their slopes must be bounded: below 0, a truncated row's probability would exceed 1.
    """
    evaluate = solver.evaluator(kernel)
    if not evaluate(0 * start, 0).value > -np.inf:
        return None
    ridged, bounds = _with_rising_slopes(solver, kernel, slopes)

    def solve(start: Floats) -> Optimum:
        return solver.run(ridged, [start], bounds)

    search = Multistart(solve, solve(0 * start), solver.subject_weight)
    best = search.start_from(steepness * start for steepness in (1, 4, 16))
    if (falling := bool((best.params[list(slopes)] <= 0).any())) or not best.converged:
        raise solver.failure(best.params, kernel, falling=falling)
    return best.params
