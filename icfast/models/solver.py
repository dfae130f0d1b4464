"""Maximises a parametric likelihood: starting values, a warm start, and the covariance."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import tee
from typing import Any, Protocol, Self, cast

import numpy as np

from icfast._kernels.base.quadratic import Quadratic, relative_size
from icfast._kernels.base.row_model import RowModel
from icfast._typing import Floats, Mask
from icfast.inputs.cohort import Cohort
from icfast.inputs.matrices import CodedMatrix
from icfast.models.estimate import Control, Estimate, NotConverged
from icfast.models.layout import Block, Layout
from icfast.optimize.active_set import BoundedPoint, maximize_holding
from icfast.optimize.extrapolation import Extrapolation
from icfast.optimize.multistart import Multistart, is_worth_searching
from icfast.optimize.newton import Evaluator, Optimum, P, maximize
from icfast.optimize.quasi_newton import QuasiNewton
from icfast.optimize.ridge import Ridge

WARM_START_EVERY = 16  # a large fit first solves on one tile in this many
WARM_START_ROWS = 8_000
# The last step is taken, so on many rows this bounds only the error of the standard errors.
WARM_TOLERANCE = 1e-7
QUADRATURE_TOLERANCE = 1e-5  # a step of this size leaves an error below that of an integral
MANY_EPISODES = 100_000  # from which that spares a pass, at the cost of an error's sixth digit
GUESS_EVERY = 4  # a Hessian from one tile in this many costs a gradient, and saves several
FINEST = 1e-21  # one row's variance, whose root leaves a residual only five digits above rounding
WIDE = 60  # parameters from which a dozen gradients cost less than three Hessians

Bounds = tuple[Mask, Mask] | None  # the parameters that may not be negative, and those held


class KernelLikelihood(Evaluator, Protocol):
    """A likelihood whose terms come from a family's kernel, wherever its rows are held."""

    @property
    def cohort(self) -> Cohort:
        """The rows, or a sample of them."""

    @property
    def kernel(self) -> RowModel: ...

    @property
    def layout(self) -> Layout: ...

    @property
    def n_rows(self) -> int: ...

    def under(self, kernel: RowModel, further: tuple[Block, ...]) -> Self:
        """The same rows under another kernel, with X and these further blocks."""

    def of_model(self, model: Any) -> Any:
        """The same rows under another `Model` of the same coding."""

    def of_rows(self, summary: Callable[[Cohort], Any], merge: Callable[[Any, Any], Any]) -> Any:
        """A summary of all the rows, given how to merge those of two parts."""


@dataclass(slots=True)
class Solver:
    """What a baseline may ask of the data."""

    likelihood: KernelLikelihood
    further: tuple[Block, ...]  # the blocks that are being fitted, beyond X
    control: Control
    n_rows: int
    n_coef: int
    n_strata: int
    restart: bool  # whether to look beyond the first maximum, as truncation calls for
    subject_weight: float  # the mean sampling weight, whose scale must change nothing
    n_iter: int = 0
    rough: bool = False  # whether a warm start is answer enough

    @classmethod
    def of(cls, likelihood: KernelLikelihood, control: Control) -> Self:
        rows, (n_coef, n_strata, _, further) = likelihood.cohort, likelihood.layout
        sampled = rows.sampling_weights
        weight = 1.0 if sampled is None else float(np.average(sampled, weights=rows.counts))
        truncated = rows.entry is not None or rows.cutoff is not None
        n_rows = likelihood.n_rows
        return cls(likelihood, further, control, n_rows, n_coef, n_strata, truncated, weight)

    @property
    def n_further(self) -> int:
        return sum(block.size for block in self.further) if self.further else 0

    def evaluator(self, kernel: RowModel, centre: Floats | float = 0.0) -> KernelLikelihood:
        """`centre` is where any ridge leaves the parameters that the data do not determine."""
        evaluate, ridge = self.likelihood.under(kernel, self.further), self.control.ridge
        return cast(KernelLikelihood, Ridge(evaluate, ridge, centre=centre)) if ridge else evaluate

    def failure(self, theta: Floats, kernel: RowModel, **diagnosis: object) -> NotConverged:
        return NotConverged(theta, self.evaluator(kernel), **diagnosis)  # type: ignore[arg-type]

    def in_two_stages(self, estimate: Callable[[Solver, Solver], Estimate]) -> Estimate:
        """`estimate(first, self)`, where `first` only finds a start, so a sample may serve it."""
        if self.n_rows >= WARM_START_ROWS and not (self.rough or self.restart):
            with suppress(NotConverged):  # only all the rows can say why
                return estimate(replace(self, rough=True), self)
        return estimate(self, self)

    def maximise(self, kernel: RowModel, starts: Iterable[Floats]) -> Estimate:
        """The maximum from the first of `starts` that has a finite likelihood."""
        evaluate = self.evaluator(kernel)
        if not self.restart:
            return self.estimate_at(self.run(evaluate, starts), evaluate)
        starts, again = tee(starts)
        search, start = self.multistart(evaluate, self.run(evaluate, starts)), next(again)
        if not search.highest.converged:
            search.start_from([start / 4, start * 4])
        if is_worth_searching(self.n_rows, len(start)):
            search.search_axes(evaluate)
        return self.estimate_at(search.highest, evaluate)

    def maximise_holding(self, start: Floats, held: Mask) -> Estimate:
        """The maximum of the likelihood as it is given, over the parameters that are not held."""
        optimum = maximize_holding(self.likelihood, start, held, **self.control.limits())
        self.n_iter += optimum.n_iter
        return self.estimate_at(optimum, self.likelihood)

    def multistart(self, evaluate: Evaluator, first: Optimum) -> Multistart:
        solve = partial(maximize, evaluate, **self.control.limits(max_iter=100))
        return Multistart(solve, first, self.subject_weight)

    def estimate_at(self, optimum: Optimum, likelihood: KernelLikelihood) -> Estimate:
        if self.control.ridge:
            return self.rough_estimate(optimum.params, optimum.value)
        cov = optimum.point.covariance() if optimum.converged else None
        if cov is None or is_flat(cov, optimum) or self._is_spike(cov):
            raise NotConverged(optimum.params, likelihood)
        return Estimate(optimum.params, cov, optimum.value, self.n_iter)

    def _is_spike(self, cov: Floats) -> bool:
        """Whether a curve has closed in on some exact times, until the rounding of their logarithms
        stopped it."""
        least = FINEST / (self.subject_weight * self.n_rows)
        is_fine = any(0 < variance < least for variance in cov.diagonal().tolist())
        return is_fine and self.likelihood.cohort.positive

    def rough_estimate(self, theta: Floats, value: float) -> Estimate:
        """Under a ridge, any point that was reached serves, and needs no covariance."""
        return Estimate(theta, np.zeros((len(theta),) * 2), value, self.n_iter)

    def run(self, evaluate: Any, starts: Iterable[Floats], bounds: Bounds = None) -> Optimum[Any]:
        """As `maximise`, for any `Evaluator`, and wherever it ends."""
        for attempt, start in enumerate(starts):
            optimum = None if attempt else self._from_warm_start(evaluate, start, bounds)
            optimum = optimum or maximize(_within(bounds, evaluate), start, **self.control.limits())
            if optimum.n_iter:
                break
        assert optimum is not None
        self.n_iter += optimum.n_iter
        return optimum

    def _from_warm_start(self, evaluate: Any, start: Floats, bounds: Bounds) -> Optimum[Any] | None:
        if self.n_rows < max(WARM_START_ROWS, 8 * WARM_START_EVERY * len(start)):
            return None
        on_sample = partial(evaluate, every=WARM_START_EVERY)
        rough = maximize(_within(bounds, on_sample), start, max_iter=40, tolerance=0.02)
        if not rough.converged:
            return None
        if self.rough:
            return rough
        rows = self.likelihood.cohort
        is_exact = rows.origin_window is rows.cause is rows.exit is None
        is_dear = rows.episodes is not None and self.n_rows >= MANY_EPISODES
        tolerance = WARM_TOLERANCE if is_exact and not is_dear else QUADRATURE_TOLERANCE
        limits = self.control.limits(max_iter=50, tolerance=tolerance)
        closer, n_dense = rough.params, self._n_dense(len(start))
        if n_dense >= WIDE and bounds is None:
            closer = self._by_gradients(evaluate, closer)
        elif n_dense == len(start):  # a sample says too little of a rare level or stratum
            evaluate = Extrapolation(evaluate, on_sample)
            nearby = _within(bounds, evaluate)
            closer = maximize(nearby, closer, max_iter=5, tolerance=0.002, is_near=True).params
            evaluate.tolerance = limits["tolerance"]
        optimum = maximize(_within(bounds, evaluate), closer, is_near=True, **limits)
        return optimum if optimum.converged else None

    def _by_gradients(self, evaluate: Evaluator, start: Floats) -> Floats:
        """Where a Hessian costs many gradients, do without one until the last step."""
        guessing = QuasiNewton(partial(evaluate, order=1), evaluate(start, every=GUESS_EVERY))
        closer = maximize(guessing, start, max_iter=30, tolerance=10 * WARM_TOLERANCE, is_near=True)
        self.n_iter += closer.n_iter
        return closer.params

    def _n_dense(self, size: int) -> int:
        """Levels and strata are looked up by code, and add little to a Hessian's cost."""
        X, n_covariates = self.likelihood.cohort.covariates, self.n_coef + self.n_further
        n_coded = len(X.columns) if isinstance(X, CodedMatrix) else 0
        return n_covariates - n_coded + (size - n_covariates) // self.n_strata


def _within(bounds: Bounds, evaluate: Callable[[Floats], Quadratic]) -> Callable[[Floats], Any]:
    if bounds is None:
        return evaluate
    return partial(BoundedPoint, cast(Evaluator, lambda theta, *_: evaluate(theta)), *bounds)


def is_flat(cov: Floats, optimum: Optimum[P]) -> bool:
    """Whether some parameter could double without a change in the value beyond its rounding."""
    return relative_size(np.sqrt(cov.diagonal()), optimum.params) * optimum.point.rounding**0.5 > 1
