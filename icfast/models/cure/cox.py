"""Cox's mixture cure model: S(t | x, z) = pi(z) + (1 - pi(z)) exp(-Lambda(t) exp(x'b)).

Any plateau could be the tail of Lambda instead, so the susceptible are taken to have the event by
the last one that was seen (Sy and Taylor 2000, Biometrics 56).
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from icfast._typing import Floats, Mask
from icfast.distributions.cure import CuredCurve
from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import NewRows
from icfast.models.cumulative.joint import CumulativeJoint
from icfast.models.cumulative.model import CumulativeModel
from icfast.models.cumulative.profile import CumulativeProfile
from icfast.models.cumulative.terms import HazardForm, HazardTerms
from icfast.models.cure.hazards import cure_form, logit_design
from icfast.models.estimate import Control, Estimate, NotConverged
from icfast.models.layout import Block, Layout
from icfast.models.likelihood import SubjectLikelihood
from icfast.models.scaling import unit_scaling
from icfast.optimize.newton import ConvergenceError

PENALTY = 1e-7  # any less, and what it adds to the information is lost in rounding
ROUGHLY = Control(tol=1e-3)


class CoxCureLikelihood(CumulativeProfile):
    working_design = SubjectLikelihood.working_design


@dataclass(frozen=True, slots=True)
class CoxCureModel(CumulativeModel):
    """theta is the coefficients; then, for the logit of pi, its intercepts and coefficients."""

    @property
    def layout(self) -> Layout:
        block = Block("cure", 0, slice(self.n_coef, self.scaling.shape[1]))
        return Layout(self.n_coef, self.n_strata, 1, (block,))

    @property
    def param_names(self) -> list[str]:
        labels = self.encoding.strata_labels
        own = ["intercept"] if labels is None else [f"intercept[{label}]" for label in labels]
        own += self.encoding.predictors["cure"].names
        return [*self.encoding.names, *(f"cure:{name}" for name in own)]

    @property
    def is_effect(self) -> Mask:
        is_effect = np.ones(self.layout.size, bool)
        is_effect[self.layout.intercepts] = False
        return is_effect

    def to_reported(self, theta: Any) -> Any:
        (coef, levels, own), (centre, per_scale) = self.layout.split(theta), self.scaling
        own = own * per_scale[self.n_coef :]
        levels = levels[..., 0] - (own @ centre[self.n_coef :])[..., None]
        return np.concatenate([coef * self.coef_scale, levels, own], axis=-1)

    def unstandardised(self) -> Self:
        return replace(self, scaling=unit_scaling(self.scaling.shape[1]))

    def hazard_form(self, cohort: Cohort, is_open: bool = False) -> HazardForm:
        """If the tail `is_open`, the susceptible may outlive the last event."""
        design = np.asfortranarray(logit_design(self, cohort)[:, self.n_coef :])
        strata = np.zeros(len(cohort), np.intp) if cohort.strata is None else cohort.strata
        ends = None if is_open else _last_events(cohort, self.n_strata)[strata]
        form = cure_form(cohort, design, ends)
        return form._replace(terms=partial(_kept_finite, form.terms, cohort.upper == np.inf))

    def likelihood(  # type: ignore[override]
        self, cohort: Cohort, n_threads: int | None = None, near: Estimate | None = None
    ) -> CoxCureLikelihood:
        return CoxCureLikelihood(cohort, self.joint(cohort, n_threads), n_threads, near)

    def with_open_tail(self, own: CoxCureLikelihood, start: Floats, held: Mask) -> Floats:
        """The best theta if events may go on, at the start's cure intercepts, which nothing else
        would then identify. The start itself if there is none."""
        form, held = self.hazard_form(own.cohort, is_open=True), held.copy()
        joint = CumulativeJoint(own.cohort, form, self.scaling, self.n_strata, own.n_threads)
        held[self.layout.intercepts] = True
        with suppress(NotConverged):
            likelihood = CumulativeProfile(own.cohort, joint, own.n_threads, None)
            likelihood.solution(start)
            return likelihood.maximise(start, held, ROUGHLY).params[joint.n_nodes :]
        return start

    def distribution(self, estimate: Estimate, rows: NewRows | Cohort) -> Any:
        susceptible = CumulativeModel.distribution(self, estimate, rows)
        return CuredCurve(susceptible, logit_design(self, rows) @ estimate.theta)

    def contains_baseline(self, other: Any) -> bool:
        """No cure lies on the boundary, where the usual test does not hold."""
        return "cure" in other.encoding.predictors

    def description(self, estimate: Estimate) -> list[str]:
        return [
            "mixture cure model, on the logit of never having the event",
            "whoever outlives the last event counts as cured (Sy and Taylor 2000)",
            *CumulativeModel.description(self, estimate),
        ]

    def diagnose(self, failure: NotConverged, cohort: Cohort) -> Exception:
        if np.isinf(_last_events(cohort, self.n_strata)).any() and (cohort.upper < np.inf).any():
            return ConvergenceError(
                "Nobody is known to have outlived the last event, so a nonparametric baseline "
                "cannot tell cure from late events. Leave cure out, or use a parametric family."
            )
        return CumulativeModel.diagnose(self, failure, cohort)

    def _estimate(
        self, likelihood: Any, start: Floats | None, held: Mask | None, control: Control
    ) -> Estimate:
        if start is None:  # with half of those who had no event cured
            start, rows = self.rough_start(), likelihood.cohort
            censored = np.average(rows.upper == np.inf, weights=rows.weights).clip(0.01)
            start[self.layout.intercepts] = np.log(censored / (2 - censored))
        else:  # from a rough baseline, the first step could lose a good start
            with suppress(NotConverged):
                likelihood.solution(start)
        return CumulativeModel._estimate(self, likelihood, start, held, control)


def _kept_finite(
    terms: Callable[[Floats, Floats], HazardTerms], censored: Mask, hazards: Floats, own: Floats
) -> HazardTerms:
    """Those without an event can be cured, so the best jump among the last may be infinite. Under
    a negligible penalty on their hazard it is merely large, and Newton's method finds it."""
    found = terms(hazards, own)
    found.logp[:] -= PENALTY * censored * hazards[: len(censored)]
    found.by_total[: len(censored)] -= PENALTY * censored
    return found


def _last_events(cohort: Cohort, n_strata: int) -> Floats:
    """By stratum, the last upper bound that anyone outlived; inf if some event came after it."""
    ends, weighed = np.full(n_strata, np.inf), cohort.row_weights() > 0
    observed = cohort.observed_bounds()[0]
    for s, rows in enumerate(cohort.rows_by_stratum(n_strata)):
        lower, upper = observed[rows[weighed[rows]]], cohort.upper[rows[weighed[rows]]]
        seen = upper < np.inf
        last = upper.max(where=upper <= lower.max(where=~seen, initial=-np.inf), initial=-np.inf)
        if ((lower < last) | (upper == last))[seen].all():
            ends[s] = last
    return ends
