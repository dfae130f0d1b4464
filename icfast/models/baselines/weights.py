"""Maximises over weights that may not be negative, and reports their square roots.

In the weights a bound is easy to meet exactly. The roots range over the whole line, and in them a
maximum with a weight of 0 is a smooth one, so that everything built on a gradient and a covariance
applies.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from icfast._kernels.base.quadratic import transformed
from icfast._kernels.base.row_model import RowModel
from icfast._typing import Floats, Mask
from icfast.models.estimate import Estimate, NotConverged
from icfast.models.layout import Layout
from icfast.models.solver import Solver, is_flat
from icfast.optimize.derivatives import complex_step
from icfast.optimize.multistart import is_worth_searching
from icfast.optimize.newton import Optimum

NEARLY_ZERO = 1e-11  # a smaller weight's curvature, within an integral, is mostly rounding
RESTART_AXES = 8  # any weight may have a second maximum, not only the least precise
RUNAWAY_COEF = 8.0  # a log ratio, per typical step in a covariate, that no finite maximum has
SORTED = (
    "The likelihood has no finite maximum: the covariates all but sort the subjects by event "
    "time, so a coefficient and the baseline's steepness grow without limit together. Use fewer "
    "knots or covariates, or family='weibull'."
)
LEAST_WEIGHT = 1e-14  # keeps a curve where a stratum's weights all vanish


@dataclass(frozen=True)
class Weights:
    """A baseline's inputs, with weights in place of their roots."""

    kernel: RowModel
    root_kernel: RowModel
    is_weight: Mask  # by input, as is the next
    is_held: Mask  # the others make it redundant
    to_weights: Callable[[Floats], Floats]  # one stratum's intercepts
    from_roots: Callable[[Any], Any]  # the intercepts, from the roots on the last axis
    moved: Callable[[int], int] = int  # where an input that has covariates now stands
    is_integrated: bool = False  # whether the kernel is an integral over unseen times

    def start(self, theta: Floats, layout: Layout) -> Floats:
        coef, intercepts, further = layout.split(theta)
        return np.concatenate([coef, *map(self.to_weights, intercepts), further])

    def theta(self, roots: Any, layout: Layout) -> Any:
        """From `start`'s parameters on the last axis, laid out so, with the weights' roots."""
        coef, intercepts, further = layout.split(roots)
        intercepts = self.from_roots(intercepts).reshape(*roots.shape[:-1], -1)
        return np.concatenate([coef, intercepts, further], axis=-1)

    def maximise(self, solver: Solver, starts: Iterable[Floats]) -> Estimate:
        return self.highest_maximum(solver, self.first_maximum(solver, starts))

    def highest_maximum(self, solver: Solver, first: Estimate) -> Estimate:
        """The highest local maximum, unless the data reject it for a limit at infinity.

        Further starts range over the roots, where no bound is in their way.
        """
        if solver.control.ridge or not (
            solver.restart and is_worth_searching(solver.n_rows, len(first.theta))
        ):
            return first
        evaluate = solver.evaluator(self.root_kernel)
        known = Optimum(first.theta, first.loglik, evaluate(first.theta), 0, True)
        search = solver.multistart(evaluate, known)
        neutral = first.theta.copy()  # as no axis leads back from a maximum far along a ridge
        coef, intercepts, _ = evaluate.layout.split(neutral)
        coef[:] = intercepts[:, 0] = 0.0
        search.start_from([neutral])
        if (higher := search.search_axes(evaluate, RESTART_AXES)) is known:
            return first
        try:
            return self.first_maximum(solver, [self.start(higher.params, evaluate.layout)])
        except NotConverged:
            if search.rejects(known):
                raise
            return first

    def first_maximum(self, solver: Solver, starts: Iterable[Floats]) -> Estimate:
        further = tuple(block._replace(input=self.moved(block.input)) for block in solver.further)
        own, kernel, p = replace(solver, further=further), self.kernel, solver.n_coef
        layout = Layout(p, solver.n_strata, kernel.n_params, further)
        is_weight, held = np.zeros((2, layout.size), bool)
        layout.split(is_weight)[1][:], layout.split(held)[1][:] = self.is_weight, self.is_held
        evaluate: Any = own.evaluator(kernel, 1.0 * is_weight)
        if self.is_integrated or solver.likelihood.cohort.origin_window is not None:
            evaluate = partial(_off_zero, evaluate, is_weight)
        optimum = solver.run(evaluate, starts, (is_weight, held))
        point, params = optimum.point, optimum.params

        to_standardised = partial(self.theta, layout=layout)
        if solver.control.ridge:
            roots = params.copy()
            roots[is_weight] = np.sqrt(np.maximum(params[is_weight], LEAST_WEIGHT))
            return solver.rough_estimate(to_standardised(roots), optimum.value)
        zero = point.at_zero(params) if optimum.converged else held
        cov = point.covariance(zero) if optimum.converged else None
        if cov is None or is_flat(cov, optimum):
            sorted_out = point.is_finite() and abs(params[:p]).max(initial=0.0) > RUNAWAY_COEF
            raise own.failure(params, kernel, hint=SORTED if sorted_out else "")
        # Each curve's weights follow an input that is none.
        curves = np.flatnonzero(np.diff(is_weight, prepend=False) & is_weight)
        if np.logical_and.reduceat(zero | ~is_weight, curves).any():
            raise own.failure(params, kernel, falling=True)

        roots, per_weight = params.copy(), np.ones(len(params))
        roots[is_weight] = np.sqrt(params[is_weight] * ~zero[is_weight])
        per_weight[is_weight & ~zero] = 0.5 / roots[is_weight & ~zero]
        cov = cov * np.outer(per_weight, per_weight)
        cov[zero, zero] = point.half_width(zero)
        theta, plain = to_standardised(roots), own.evaluator(kernel)
        if solver.restart:  # a window can rest on weights that tend to 0, and are lost in the roots
            for under, at in ((solver.evaluator(self.root_kernel), theta), (plain, params * ~zero)):
                value = under(at, 0).value
                if not math.isclose(value, optimum.value, abs_tol=1e-5 * solver.subject_weight):
                    raise own.failure(params, kernel)
        cov = transformed(cov, complex_step(to_standardised, roots))
        return Estimate(theta, cov, optimum.value, solver.n_iter)


def _off_zero(
    evaluate: Any, is_weight: Mask, params: Floats, order: int = 2, every: int = 1
) -> Any:
    """An integral is summed on the log scale, so times of no hazard would add nothing to its
    gradient, and a weight that had reached 0 could never leave it."""
    return evaluate(np.where(is_weight, np.maximum(params, NEARLY_ZERO), params), order, every)
