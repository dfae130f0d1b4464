"""One penalised solution, moved from penalty to penalty by the Newton driver.

The steps are proximal (Lee, Sun and Saunders 2014): each maximises g'd - d'Hd / 2 less the penalty
at b + d, for the gradient g and information H. The shared parameters are eliminated from that
quadratic, so that coordinate descent sees only the features.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.models.baselines.base import ConcaveForm
from icfast.optimize import newton
from icfast.optimize.active_set import step_within_bounds
from icfast.penalised.likelihood import Curvature, Expansion, matrix_root

TOLERANCE = 1e-7  # on the optimality conditions, as a proportion of the penalty
LEAST_TOLERANCE = 1e-11
MAX_STEPS = 100
MAX_SWEEPS = 2000


class Solution(NamedTuple):
    alpha: float
    coef: Floats  # of every standardised feature
    shared: Floats  # the unpenalised coefficients, then the baseline's intercepts


class Track:
    """Maximises a mean log-likelihood less the penalty; `expansion` is at `solution`."""

    def __init__(
        self,
        likelihood: Callable[[Indices, Floats, Floats], Expansion],
        form: ConcaveForm,
        l1_ratio: float,
        start: Solution,
    ) -> None:
        self.likelihood, self.l1_ratio = likelihood, l1_ratio
        self.bounded, self.held = np.zeros((2, len(start.shared)), bool)
        first = len(start.shared) - len(form.intercepts)
        self.bounded[first:][list(form.bounded)] = self.held[first:][list(form.held)] = True
        self.damping = 0.0  # carried from step to step, as finding it takes several solves
        self.move_to(start)

    def move_to(self, start: Solution) -> None:
        self.solution = self._previous = start
        used = np.flatnonzero(start.coef)
        self.expansion = self.likelihood(used, start.coef[used], start.shared)

    def solve(self, alpha: float, columns: Indices) -> bool:
        """Meet the optimality conditions on `columns`, which hold all that are in use."""
        evaluate, last = partial(PenalisedPoint, self, alpha, columns), self.solution
        point = evaluate(np.concatenate([last.coef[columns], last.shared]), self.expansion)
        if alpha != last.alpha:
            if (ahead := self._look_ahead(alpha, columns)) is not None:
                trial = evaluate(ahead)
                point = trial if trial.is_finite() and trial.value > point.value else point
            self._previous = last
        run = partial(newton.maximize, evaluate, point.params, point, max_iter=MAX_STEPS)
        # Under a penalty there is no flat way to infinity, and an optimal point takes no step.
        optimum = run(tolerance=1e-15, max_flat=MAX_STEPS) if alpha else run()
        point, coef = optimum.point, np.zeros(len(last.coef))
        coef[columns] = point.coef
        self.solution, self.expansion = Solution(alpha, coef, point.shared), point.expansion
        return optimum.converged

    def _look_ahead(self, alpha: float, columns: Indices) -> Floats | None:
        """Where the line through the last two solutions leads."""
        first, last = self._previous, self.solution
        if not np.inf > first.alpha > last.alpha > alpha > 0:
            return None
        stride = min(np.log(last.alpha / alpha) / np.log(first.alpha / last.alpha), 2.0)
        coef = last.coef[columns]
        ahead = coef + stride * (coef - first.coef[columns])
        if self.l1_ratio:
            ahead[ahead * coef <= 0] = 0.0
        shared = last.shared + stride * (last.shared - first.shared)
        return np.concatenate([ahead, np.where(self.bounded & (shared < 0), 0.0, shared)])


class PenalisedPoint:
    """The driver's view of a track: `params` are the coefficients of `columns`, then the shared."""

    def __init__(
        self,
        track: Track,
        alpha: float,
        columns: Indices,
        params: Floats,
        expansion: Expansion | None = None,
    ) -> None:
        self.track, self.alpha, self.columns, self.params = track, alpha, columns, params
        self.lasso, self.ridge = alpha * track.l1_ratio, alpha * (1 - track.l1_ratio)
        self.coef, self.shared = params[: len(columns)], params[len(columns) :]
        self.expansion = expansion or track.likelihood(columns, self.coef, self.shared)
        penalty = self._added_penalty(np.zeros(len(columns)), self.coef)
        self.value = self.expansion.quadratic.value - penalty
        self.rounding = self.expansion.quadratic.rounding + 1e-15 * penalty

    def is_finite(self) -> bool:
        return (
            self.expansion.quadratic.is_finite() and not (self.shared[self.track.bounded] < 0).any()
        )

    def newton_step(self) -> tuple[Floats, float, bool]:
        """To the maximum of the penalised quadratic model; none if this point is optimal."""
        track, coef, shared = self.track, self.coef, self.shared
        gradient, by_shared = self.expansion.gradient(self.columns), self.expansion.shared_gradient
        pull = gradient - self.ridge * coef
        excess = abs(pull - self.lasso * np.sign(coef)) - self.lasso * (coef == 0)
        movable = (~(track.held | track.bounded & (shared == 0) & (by_shared <= 0))).nonzero()[0]
        violation = max(excess.max(initial=0.0), abs(by_shared[movable]).max())
        # Without a penalty, a small gradient may only mean a maximum at infinity.
        if self.alpha and violation <= tolerance(self.alpha):
            return np.zeros(len(self.params)), 0.0, True
        curvature = self.expansion.curvature(self.columns, movable)
        solve = partial(self._solve, curvature, gradient, by_shared[movable], violation)
        # Where the model is not convex, as under truncation, the shared parameters are damped.
        track.damping = track.damping / 4 if track.damping > 1e-3 else 0.0
        for _ in range(20):
            room = np.where(track.bounded, shared, np.inf)[movable]
            if (found := step_within_bounds(solve, room, np.ones(len(room), bool))) is not None:
                step = np.zeros(len(shared))
                step[movable], best = found
                gain = gradient @ (best - coef) + by_shared @ step - self._added_penalty(coef, best)
                if gain >= 0:  # or the sweeps, in single precision, have lost their way
                    return np.concatenate([best - coef, step]), float(gain), True
            track.damping = max(4 * track.damping, 0.01)
        return np.zeros(len(self.params)), 0.0, False

    def _solve(
        self,
        curvature: Curvature,
        gradient: Floats,
        by_shared: Floats,
        violation: float,
        free: Mask,
        taken: Floats,
        _: Floats,
    ) -> tuple[Floats, Floats] | None:
        """The shared step, which is `taken` where not `free`, and the best coefficients."""
        features, columns, root_weights, cross, information = curvature
        forced = np.where(free, 0.0, taken)
        information = information + np.diag(self.track.damping * abs(information.diagonal()))
        whitening = np.zeros((len(free), np.count_nonzero(free)))
        whitening[free] = matrix_root(information.compress(free, 0).compress(free, 1), inverse=True)
        # The shared step if no feature moved.
        alone = forced + whitening @ ((by_shared - information @ forced) @ whitening)
        found = features.descend(
            *(columns, self.coef, gradient, alone @ cross, root_weights, whitening.T @ cross),
            *(self.lasso, self.ridge, self.expansion.forcing * violation, MAX_SWEEPS),
        )
        return found and (alone - whitening @ found[1], found[0])

    def _added_penalty(self, old: Floats, new: Floats) -> float:
        """Term by term, so that a small change keeps its digits."""
        by_squares = self.ridge / 2 * ((new - old) @ (new + old)) if self.ridge else 0.0
        return float(self.lasso * (abs(new) - abs(old)).sum() + by_squares)


def tolerance(alpha: float) -> float:
    return LEAST_TOLERANCE + TOLERANCE * min(alpha, 1.0)
