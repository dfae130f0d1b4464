"""A parametric regression whose linear predictor has a random effect b for each group.

b is normal, or the logarithm of a gamma variate of mean 1 (Duchateau and Janssen 2008, The Frailty
Model). Coefficients compare subjects of one group.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from icfast._typing import Floats, Mask
from icfast.distributions.base import Distribution
from icfast.distributions.frailty.density import Frailty
from icfast.distributions.frailty.marginal import Marginal
from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import NewRows
from icfast.models.base import Model, PriorForm
from icfast.models.estimate import DEFAULTS, Control, Estimate, NotConverged
from icfast.models.frailty import shared
from icfast.models.frailty.likelihood import FrailtyLikelihood
from icfast.models.frailty.prior import Prior
from icfast.models.limit import Limit
from icfast.models.parametric import ParametricModel
from icfast.models.regression import observed
from icfast.models.scaling import typical_time
from icfast.models.solver import QUADRATURE_TOLERANCE, WARM_START_EVERY, WARM_START_ROWS, Solver
from icfast.optimize.active_set import BoundedPoint, maximize_holding
from icfast.optimize.extrapolation import Extrapolation
from icfast.optimize.newton import Optimum, maximize
from icfast.optimize.ridge import Ridge

MAX_ITER = 60
UNRESOLVED = "the integrands are too sharp"
MOST_ERROR = 1e-7  # an error of quadrature, relative to the log-likelihood
NEAR = 3e-3  # a step of this size leaves an error of about QUADRATURE_TOLERANCE


class _ResolvedPoint(BoundedPoint):
    """Ends a search where integrands are too sharp for any grid, as on the way to infinity."""

    def newton_step(self) -> tuple[Floats, float, bool]:
        if self.rounding > MOST_ERROR * abs(self.value):
            raise NotConverged(self.params, cause=UNRESOLVED)
        return super().newton_step()


@dataclass(frozen=True, slots=True)
class FrailtyModel(shared.WithFrailty, ParametricModel):
    """theta ends with the frailty's standard deviation, which `layout` leaves out."""

    is_gamma: bool = False
    truncation: str | None = None
    prior: Prior | None = None  # only for small centres, so it is never saved

    def to_reported(self, theta: Any) -> Any:
        reported = ParametricModel.to_reported(self, theta)
        reported[..., -1] *= self.baseline.input_unit(0)
        return reported

    def likelihood(  # type: ignore[override]
        self, cohort: Cohort, n_threads: int | None = None, near: Estimate | None = None
    ) -> FrailtyLikelihood:
        return FrailtyLikelihood(self, self.used_rows(cohort), n_threads)

    def maximise(self, likelihood: Any, control: Control) -> Estimate:
        null, sd = ParametricModel.maximise(self, likelihood.independent, control), shared.START
        if self.kind == "aft":  # the linear predictor is then in units of the baseline's spread
            sd /= max(likelihood.typical_slope(null.theta), 1.0)
        if control.ridge:  # a frailty changes none of the directions that lead to infinity
            return null._replace(theta=np.append(null.theta, sd))
        return self._estimate(likelihood, np.append(null.theta, sd), control, null)

    def maximise_from(self, likelihood: Any, start: Floats, control: Control) -> Estimate:
        held, null = self.held, None
        if not held[-1]:
            start = np.append(start[:-1], start[-1] or shared.START)
            with suppress(NotConverged):
                solver = Solver.of(likelihood.independent, DEFAULTS)
                null = solver.maximise_holding(self._off_floors(start)[:-1], held[:-1])
        return self._estimate(likelihood, start, control, null)

    def near_limit(
        self, likelihood: Any, failure: NotConverged, ridge: float
    ) -> tuple[Self, Any, Floats]:
        """From the limit of the model without a frailty, which may set some strata aside."""
        if failure.cause == UNRESOLVED or self._runs_away(failure):
            raise failure
        without = self._without_frailty()
        without, _, theta = without.near_limit(likelihood.independent, failure, ridge)
        model, start = self, np.append(theta, shared.START)
        if without.limit is not None:
            model = replace(self, limit=Limit.without(without.limit.aside, len(start)))
            likelihood = likelihood.of_model(model)
        start = model._off_floors(self.with_fixed(start))
        optimum = maximize_holding(Ridge(likelihood, ridge), start, self.held, max_iter=MAX_ITER)
        return model, likelihood, optimum.params

    def _without_frailty(self) -> ParametricModel:
        return ParametricModel(**self._fields_of(ParametricModel))

    def _marginal(self, estimate: Estimate, rows: NewRows | Cohort) -> Distribution:
        kernel, inputs = self.baseline.kernel(), self.all_inputs(estimate.theta, rows)
        if isinstance(rows, Cohort):
            kernel = observed(kernel, replace(rows, entry=None, cutoff=None))[0]
        frailty = Frailty(float(estimate.theta[-1]), self.is_gamma)
        return Marginal(kernel, self.of_inputs, inputs, frailty)

    cumulative_hazard_se = Model.cumulative_hazard_se  # the shortcut knows nothing of frailty

    def prior_form(self, cohort: Cohort) -> PriorForm:
        form, unit = ParametricModel.prior_form(self, cohort), typical_time(cohort)[1]
        spreads = {len(form.scales): 1.0 if self.positive else unit}
        return form._replace(scales=np.append(form.scales, 1.0), spreads=spreads)

    def _given(self, estimate: Estimate, rows: NewRows | Cohort, frailties: Floats) -> Distribution:
        inputs = self.all_inputs(estimate.theta, rows)
        inputs[0] += frailties
        return self.of_inputs(inputs)

    def _estimate(
        self, likelihood: Any, start: Floats, control: Control, null: Estimate | None
    ) -> Estimate:
        held, solver = self.held, Solver.of(likelihood, control)
        solver.control = Control(
            None, control.max_iter or MAX_ITER, control.tol or QUADRATURE_TOLERANCE
        )
        optimum: Any = None
        near: Any = None

        def maximise(start: Floats) -> Estimate:
            nonlocal optimum, near
            optimum, near = _search(solver, likelihood, start, held)
            found = solver.estimate_at(optimum, likelihood)
            theta = np.append(found.theta[:-1], abs(found.theta[-1]))
            changed = self.baseline.make_roots_positive(self.layout.split(theta)[1])
            if changed or found.theta[-1] < -shared.ZERO:
                found = solver.maximise_holding(np.where(held, start, theta), held)
                theta = found.theta
            at_floor = (self.floors == 0) & ~held & (theta < shared.ZERO)
            return found._replace(theta=np.where(at_floor, 0.0, np.where(held, start, theta)))

        found = shared.find_maximum(maximise, self._off_floors(start), null)
        near = near if np.array_equal(found.theta, optimum.params) else None
        return shared.with_effects(found, likelihood.moments(found.theta, near), null)


def _search(solver: Solver, likelihood: Any, start: Floats, held: Mask) -> tuple[Optimum, Any]:
    """With the last pass over all the groups, which has their posteriors."""
    unbounded, limits, passes = np.zeros_like(held), solver.control.limits(), None
    if likelihood.n_rows >= WARM_START_ROWS:
        rough, likelihood = likelihood.for_search()
        first = replace(solver, control=Control(None, MAX_ITER, NEAR))
        near = first.run(rough, [start], (unbounded, held))
        start, solver.n_iter = near.params if near.converged else start, first.n_iter
        sample = partial(likelihood, every=WARM_START_EVERY)
        passes = Extrapolation(likelihood, sample, limits["tolerance"]) if near.converged else None
    evaluate = partial(_ResolvedPoint, passes or likelihood, unbounded, held)
    optimum = maximize(evaluate, start, **limits)
    solver.n_iter += optimum.n_iter
    return optimum, passes.last_pass[1] if passes and passes.last_pass else optimum.point.expansion
