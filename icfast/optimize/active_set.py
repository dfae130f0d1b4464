"""Newton steps for parameters that may not be negative, and what a maximum says about them.

The step is that of a primal active-set method (Nocedal and Wright 2006, section 16.5).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Indices, Mask
from icfast.optimize.newton import Evaluator, Optimum, maximize

NEGLIGIBLE = 1e-7  # of a distance or a slope, measured in conditional standard errors
MANY_BOUNDS = 10  # from which a solve for each costs more than a search for blocks


Extra = TypeVar("Extra")


def step_within_bounds(
    solve: Callable[[Mask, Floats, Floats], tuple[Floats, Extra] | None],
    room: Floats,
    free: Mask,
    information: Floats | None = None,
) -> tuple[Floats, Extra] | None:
    """Follow a step until some parameter has fallen by its `room`, fix that, and solve again.

    `solve(free, taken, left)` gives the whole step, which equals `taken` wherever it is not free,
    and anything else that it found. Going part of the way leaves `left` of the free gradient.
    Blocks that the `information` does not join, such as strata without covariates, cannot move
    each other's steps. So each goes to its own first bound, in the same solve.
    """
    free, taken, left, blocks = free.copy(), np.zeros(len(room)), np.ones(len(room)), None
    while (found := solve(free, taken, left)) is not None:
        step = found[0]
        (blocking,) = (free & (step < -room)).nonzero()
        if not len(blocking):
            break
        if blocks is None:
            is_one = information is None or len(blocking) < MANY_BOUNDS
            blocks = np.zeros(len(room), np.intp) if is_one else _blocks(information, free)
        fractions = (room + taken)[blocking] / (taken - step)[blocking]
        order = fractions.argsort(kind="stable")
        stopped, at = np.unique(blocks[blocking[order]], return_index=True)
        first, by_block = blocking[order[at]], np.zeros(len(room))
        by_block[stopped] = fractions[order[at]]
        taken = np.maximum(taken + by_block[blocks] * (step - taken), -room)
        taken[first], free[first], left = -room[first], False, left * (1 - by_block[blocks])
    return found


def _blocks(information: Any, free: Mask) -> Indices:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(csr_array((information != 0) & free & free[:, None]), False)[1]


class BoundedPoint:
    """An expansion at `params`, of which the `bounded` stay at or above 0 and the `held` still."""

    def __init__(
        self,
        evaluate: Evaluator,
        bounded: Mask,
        held: Mask,
        params: Floats,
        order: int = 2,
        every: int = 1,
    ) -> None:
        self.params, self.bounded, self.held = params, bounded, held
        self.expansion = evaluate(params, order, every)
        self.value, self.rounding = self.expansion.value, self.expansion.rounding

    def is_finite(self) -> bool:
        return self.expansion.is_finite() and not (self.params[self.bounded] < 0).any()

    def newton_step(self) -> tuple[Floats, float, bool]:
        gradient = self.expansion.gradient

        def solve(free: Mask, taken: Floats, left: Floats) -> tuple[Floats, bool]:
            step, (direction, _, undamped) = taken.copy(), self._part(free).newton_step()
            step[free] += left[free] * direction
            return step, undamped

        free = ~self.held & ~(self.bounded & (self.params == 0) & (gradient <= 0))
        room = np.where(self.bounded, self.params, np.inf)
        found = step_within_bounds(solve, room, free, self.expansion.information)
        assert found is not None
        with np.errstate(invalid="ignore"):  # an infinite step ends the search
            return found[0], float(found[0] @ gradient), found[1]

    def at_zero(self, params: Floats) -> Mask:
        """Which of `params`, a negligible step from here, lie on their bound."""
        return self.bounded & (params * np.maximum(self._curvature(), 1.0) < NEGLIGIBLE)

    def covariance(self, zero: Mask | None = None) -> Floats | None:
        """With the held and the `zero` parameters fixed; None if the maximum is not unique."""
        zero = np.zeros_like(self.held) if zero is None else zero
        free, loose = ~self.held & ~zero, self._loose(zero)
        inverse = self._part(free).covariance()
        if inverse is None or ((loose & zero).any() and self._part(loose).covariance() is None):
            return None
        cov = np.zeros((len(free), len(free)))
        cov[np.ix_(free, free)] = inverse
        return cov

    def half_width(self, zero: Mask) -> Floats:
        """How far each of the `zero` can rise, alone, before the value has fallen by a half."""
        slope = self.expansion.gradient[zero]
        return 1 / (abs(slope) + np.hypot(slope, self._curvature()[zero]))

    def _loose(self, zero: Mask) -> Mask:
        """All that are not held, or pressed against their bound."""
        return ~self.held & ~(zero & (self.expansion.gradient < -NEGLIGIBLE * self._curvature()))

    def _curvature(self) -> Floats:
        return np.sqrt(abs(self.expansion.information.diagonal()))

    def _part(self, free: Mask) -> Quadratic:
        whole = self.expansion
        if free.all():
            return whole
        information = whole.information.compress(free, 0).compress(free, 1)
        return Quadratic(self.value, self.rounding, whole.gradient[free], information)


def maximize_holding(
    evaluate: Evaluator, start: Floats, held: Mask, **limits: Any
) -> Optimum[BoundedPoint]:
    """As `maximize`, over the parameters that are not held."""
    return maximize(partial(BoundedPoint, evaluate, np.zeros_like(held), held), start, **limits)
