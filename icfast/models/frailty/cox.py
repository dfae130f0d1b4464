"""Cox's model with a shared frailty: H(t | x, b) = Lambda(t) exp(x'coef + b), for any Lambda.

Zeng, Gao and Lin 2017, Biometrika 104.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Mask
from icfast.distributions.base import Distribution
from icfast.distributions.frailty.density import Frailty
from icfast.distributions.frailty.proportional import MarginalHazards
from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import NewRows
from icfast.models.cumulative.model import CumulativeModel
from icfast.models.cumulative.profile import CumulativeProfile
from icfast.models.cumulative.terms import HazardForm
from icfast.models.estimate import DEFAULTS, Control, Estimate, NotConverged
from icfast.models.frailty import shared
from icfast.models.frailty.hazards import GroupHazards
from icfast.models.frailty.working import with_frailty
from icfast.models.semiparametric.model import SemiparametricModel
from icfast.models.working import Design


class CoxFrailtyLikelihood(shared.GroupLikelihood, CumulativeProfile):
    @property
    def hazards(self) -> GroupHazards:
        return self.joint.form.terms  # type: ignore[return-value]

    @property
    def groups(self) -> Any:  # type: ignore[override]
        return self.hazards.groups

    def moments(self, theta: Floats, near: Any = None) -> shared.Moments:
        """The variances include the error of the baseline's overall level, given theta."""
        solution, own = self.solution(theta), np.eye(len(theta))[:, -1:]
        totals = solution.point.hazards
        level = np.where(totals < np.inf, totals, 0.0), np.zeros(1)
        changes = level, *zip(solution.changes(), own, strict=True)
        mean, variance, slopes = self.hazards.moments(totals, theta[-1], changes)
        variance += slopes[:, 0] ** 2 / self._of_level(theta)
        return shared.Moments(mean, variance, slopes[:, 1:])

    def log_determinant(self, theta: Floats, point: Quadratic, free: Mask) -> float:
        of_coef = np.linalg.slogdet(point.information[np.ix_(free, free)])[1]
        return float(of_coef + np.log(abs(self._of_level(theta))))

    def _of_level(self, theta: Floats) -> float:
        """The information about the logarithm of a factor on the whole baseline."""
        point = self.solution(theta).point
        level = np.where(point.hazards < np.inf, point.hazards, 0.0)
        return float(self.joint.unit * level @ point.informed(level, np.zeros(1))[0])

    def working_design(self, theta: Floats) -> Design:
        return with_frailty(super().working_design(theta), self.subjects, theta)

    def draw_frailties(self, theta: Floats, rng: np.random.Generator, given_rows: bool) -> Floats:
        return self.hazards.draw(
            lambda: self.solution(theta).point.hazards, theta[-1], rng, given_rows
        )


@dataclass(frozen=True, slots=True)
class CoxFrailtyModel(shared.WithFrailty, CumulativeModel):  # type: ignore[misc]
    """theta is the coefficients, then the frailty's standard deviation."""

    is_gamma: bool = False
    truncation: str | None = None

    def to_reported(self, theta: Any) -> Any:
        return theta * np.append(self.coef_scale, 1.0)

    def hazard_form(self, cohort: Cohort) -> HazardForm:
        return GroupHazards(cohort, self.is_gamma, self.truncates_subjects).form

    def likelihood(  # type: ignore[override]
        self, cohort: Cohort, n_threads: int | None = None, near: Estimate | None = None
    ) -> CoxFrailtyLikelihood:
        return CoxFrailtyLikelihood(cohort, self.joint(cohort, n_threads), n_threads, near)

    def _without_frailty(self) -> SemiparametricModel:
        kind = CumulativeModel if "episodes" in self.encoding.columns else SemiparametricModel
        return kind(**self._fields_of(kind))

    def _marginal(self, estimate: Estimate, rows: NewRows | Cohort) -> Distribution:
        assert estimate.jumps is not None
        kinks = np.unique(estimate.jumps.intervals[np.isfinite(estimate.jumps.intervals)])
        frailty = Frailty(float(estimate.theta[-1]), self.is_gamma)
        return MarginalHazards(self._given(estimate, rows, np.zeros(len(rows))), frailty, kinks)

    def _given(self, estimate: Estimate, rows: NewRows | Cohort, frailties: Floats) -> Distribution:
        return CumulativeModel.distribution(self, estimate, shared.with_offset(rows, frailties))

    def _estimate(
        self, likelihood: Any, start: Floats | None, held: Mask | None, control: Control
    ) -> Estimate:
        without, null = self._without_frailty(), None
        independent = without.likelihood(likelihood.cohort, likelihood.n_threads)
        if start is None or held is None:
            null = without.maximise(independent, control)
            start, held = np.append(null.theta, shared.START), self.held
        elif not held[-1]:
            start = np.append(start[:-1], start[-1] or shared.START)
            with suppress(NotConverged):
                null = without._estimate(independent, start[:-1], held[:-1], DEFAULTS)

        def maximise(start: Floats) -> Estimate:
            found = likelihood.estimate(start, held, control, self.n_strata)
            if (sd := found.theta[-1]) < -shared.ZERO:
                return maximise(np.append(found.theta[:-1], -sd))
            return found.at(np.append(found.theta[:-1], sd if held[-1] or sd > shared.ZERO else 0))

        found = shared.find_maximum(maximise, start, null)
        return shared.with_effects(found, likelihood.moments(found.theta), null)
