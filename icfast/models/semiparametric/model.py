"""Regression with an unspecified baseline: G^-1(F(t | x)) = h(t) + x'b, for a rising h.

G gives proportional hazards, which is Cox's model (Finkelstein 1986, Biometrics 42), or
proportional odds. The estimate of h is made of jumps.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from icfast._typing import Floats, Mask
from icfast.distributions.links import LINKS
from icfast.distributions.nonparametric import NonparametricDistribution
from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import Encoding, NewRows
from icfast.models.base import Model
from icfast.models.estimate import Control, Estimate, Jumps, NotConverged
from icfast.models.likelihood import defined
from icfast.models.scaling import cohort_scaling, unit_scaling
from icfast.models.semiparametric.jumps import (
    choose_starts,
    describe_ends,
    fitted_jumps,
    nonparametric_distribution,
    read_jumps,
    write_jumps,
)
from icfast.models.semiparametric.likelihood import JointLikelihood, JointNotConverged
from icfast.models.semiparametric.profile import ProfileLikelihood
from icfast.models.semiparametric.support import find_support
from icfast.models.state import Section
from icfast.optimize.newton import ConvergenceError

VAGUE = 1e4  # the variance of a standardised coefficient
TOO_FAR = 60.0  # a standardised coefficient


@dataclass(frozen=True, slots=True)
class SemiparametricModel(Model):
    """The parameters are the coefficients alone; the estimate holds the baseline's jumps."""

    has_density: ClassVar[bool] = False
    options: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def for_cohort(cls, kind: str, cohort: Cohort, encoding: Encoding) -> Self:
        if cohort.cutoff is not None:
            raise ValueError(
                "With a cutoff, the proportion of events after it is unknown to a nonparametric "
                "baseline, and the coefficients depend on it. Use a parametric family, such as "
                "'weibull'."
            )
        if cohort.origin_window is not None:
            raise ValueError(
                "origin_window needs a baseline with a density. Use family='spline' or "
                "'piecewise', which are nearly as flexible, or one such as 'lognormal'."
            )
        _refuse_predictors(encoding)
        return cls("semiparametric", kind, cohort.positive, encoding, cohort_scaling(cohort), {})

    @classmethod
    def from_state(
        cls, kind: str, encoding: Encoding, scaling: Floats, saved: Section
    ) -> tuple[Self, Jumps]:
        _refuse_predictors(encoding)
        positive = saved.typed("positive_times", bool)
        model = cls("semiparametric", kind, positive, encoding, scaling, {})
        return model, read_jumps(saved, model.n_strata)

    def state(self, estimate: Estimate) -> dict[str, Any]:
        assert estimate.jumps is not None
        return {"positive_times": bool(self.positive), **write_jumps(estimate.jumps)}

    @property
    def param_names(self) -> list[str]:
        return list(self.encoding.names)

    def to_reported(self, theta: Any) -> Any:
        return theta * self.coef_scale

    def unstandardised(self) -> Self:
        return replace(self, scaling=unit_scaling(self.n_coef))

    def likelihood(
        self, cohort: Cohort, n_threads: int | None = None, near: Estimate | None = None
    ) -> ProfileLikelihood:
        # Where rows do not differ, both models give the NPMLE, which hazards find more surely.
        kind = self.kind if self.scaling.size or cohort.offset is not None else "ph"
        support = find_support(cohort, self.n_strata, kind == "ph")
        joint, known = JointLikelihood(cohort, support, kind, self.scaling, n_threads), None
        if near is not None and near.jumps is not None and near.jumps.solution is not None:
            nodes, sizes = near.jumps.solution
            known = np.append(np.zeros(joint.n_nodes), near.theta)
            known[nodes] = sizes
            joint.centre_on(near.jumps.centre)
        likelihood = ProfileLikelihood(cohort, joint, known)
        if self.limit is not None:
            likelihood.go_far()
        return likelihood

    def near_limit(
        self, likelihood: Any, failure: NotConverged, ridge: float
    ) -> tuple[Self, Any, Floats]:
        if isinstance(failure, JointNotConverged) and failure.hopeless:
            raise failure
        if isinstance(likelihood, ProfileLikelihood):
            likelihood.go_far()
            theta = failure.theta  # which is usually there already
            if abs(theta).max(initial=0.0) < TOO_FAR:
                point = defined(likelihood)(theta)
                if point.is_finite() and abs(point.gradient[~self.held]).sum() < 1e3 * ridge:
                    return self, likelihood, theta
        return Model.near_limit(self, likelihood, failure, ridge)

    def maximise(self, likelihood: ProfileLikelihood, control: Control) -> Estimate:
        estimate = self._estimate(likelihood, None, None, control)
        # Once some rows are certain to rounding, the search can stop as if at a maximum. Unlike
        # nearly collinear columns, the vague direction then moves the linear predictor.
        variances = estimate.cov.diagonal()
        if variances.max(initial=0.0) * likelihood.joint.unit > VAGUE:
            direction = estimate.cov[variances.argmax()] / variances.max()
            if np.ptp(self.effect(likelihood.cohort.covariates, direction)) > 0.1:
                raise JointNotConverged(likelihood.projection(estimate.theta).point)
        return estimate

    def maximise_from(
        self, likelihood: ProfileLikelihood, start: Floats, control: Control
    ) -> Estimate:
        return self._estimate(likelihood, start, self.held, control)

    def diagnose(self, failure: NotConverged, cohort: Cohort) -> Exception:
        from icfast.models.semiparametric.diagnosis import diagnose

        return diagnose(failure, self, cohort)

    def distribution(self, estimate: Estimate, rows: NewRows | Cohort) -> NonparametricDistribution:
        jumps = self.refuse_degenerate(estimate)
        shift = self.standardise(rows.X) @ estimate.theta
        shift += 0.0 if rows.offset is None else rows.offset
        entry = rows.entry if isinstance(rows, Cohort) else None
        return nonparametric_distribution(
            jumps, LINKS[self.kind], self.positive, shift, rows.strata, entry
        )

    def description(self, estimate: Estimate) -> list[str]:
        assert estimate.jumps is not None
        return [*Model.description(self, estimate), *describe_ends(estimate.jumps)]

    def refuse_degenerate(self, estimate: Estimate) -> Jumps:
        jumps = estimate.jumps
        assert jumps is not None
        if jumps.degenerates_at is not None:
            raise ConvergenceError(
                f"The truncated estimate of the curve degenerates: it falls to 0 by time "
                f"{jumps.degenerates_at!r}, as nobody who had entered is known to have outlived "
                "that, yet most enter later. Keep only the rows whose entry is at least that "
                "time, for survival from then on, or only the others; or use a family such as "
                "'weibull'."
            )
        return jumps

    def prior_form(self, cohort: Cohort) -> NoReturn:
        raise ValueError(
            f"family={self.family!r} has no posterior: its jumps are placed by the data and grow "
            "in number with them. For a flexible baseline with a posterior, fit family='spline'."
        )

    def _estimate(
        self,
        likelihood: ProfileLikelihood,
        start: Floats | None,
        held: Mask | None,
        control: Control,
    ) -> Estimate:
        joint, optimum = likelihood.joint, likelihood.maximise(start, held, control)
        theta, cov = optimum.params[joint.n_nodes :].copy(), np.empty((0, 0))
        if len(theta):
            cov = likelihood.projection(theta).covariance(held) / joint.unit
        jumps = fitted_jumps(joint, optimum.params, LINKS[self.kind], self.positive)
        jumps = choose_starts(jumps, likelihood.cohort, LINKS[self.kind])
        return Estimate(theta, cov, optimum.value * joint.unit, optimum.n_iter, jumps)


def _refuse_predictors(encoding: Encoding) -> None:
    for name in encoding.predictors.keys() - {"cure"}:
        raise ValueError(
            f"{name}= acts on a parameter of the baseline, and a nonparametric baseline has none. "
            "Use strata, or a family such as 'weibull'."
        )
