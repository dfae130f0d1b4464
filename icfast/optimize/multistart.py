"""Newton-Raphson from several starts, for a function that may have several local maxima.

A truncated likelihood can have them, and can also rise above them all on the way to infinity; so
can the generalised gamma's. `Multistart` keeps the results, and proposes further starts along the
principal axes of a maximum or along one parameter's profile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats
from icfast.optimize.active_set import maximize_holding
from icfast.optimize.newton import Evaluator, Optimum

IMPRECISE = 0.05  # a standard error, over 1 + |parameter|, above which other maxima may be near
MAX_WORK = 200_000  # rows times parameters; in larger fits only a rare group's term is imprecise
DISTANCES = (-3, 3, -9, 9, -27, 27)  # in standard errors
QUADRATIC = 1.4  # falls within this factor of a quadratic's spare the search
HOPELESS = 60.0  # a fall in log-likelihood from which no start is tried
REJECTED = 1.92  # a fall that a likelihood-ratio test rejects at the 5% level
GAIN = 1e-6  # less is the same maximum
MOST_LOST = 3  # points in a row without a maximum, after which a profile is given up
RIPPLE = 1e-5  # the error of a point on a profile


def is_worth_searching(n_rows: int, n_params: int) -> bool:
    return max(n_rows, n_params**2) * n_params <= MAX_WORK


class Multistart:
    """`solve` takes a start to an optimiser result. `weight` is what one subject weighs.

    Attributes
    ----------
    highest : the highest result so far, converged or not.
    maximum : the highest that converged, if any did.
    """

    def __init__(self, solve: Callable[[Floats], Optimum], first: Optimum, weight: float) -> None:
        self.solve, self.weight = solve, weight
        self.highest, self.maximum = first, first if first.converged else None

    def add(self, result: Optimum) -> None:
        if self._beats(result, self.highest):
            self.highest = result
        if result.converged and (self.maximum is None or self._beats(result, self.maximum)):
            self.maximum = result

    def start_from(self, starts: Iterable[Floats]) -> Optimum:
        for start in starts:
            self.add(self.solve(start))
        return self.highest

    def rejects(self, maximum: Optimum) -> bool:
        """Whether the data reject this local maximum for a higher point, such as at infinity."""
        return self.highest.value > maximum.value + self.weight * REJECTED

    def search_axes(self, evaluate: Evaluator, n_axes: int = 3) -> Optimum:
        """Start along the least precise axes of each new maximum, unless it is near quadratic."""
        best, weight = self.highest, self.weight
        while best.converged and (cov := best.point.covariance()) is not None:
            if (np.sqrt(weight * cov.diagonal()) < IMPRECISE * (1 + abs(best.params))).all():
                break
            variances, axes = np.linalg.eigh(weight * cov)
            steps = (axes * np.sqrt(abs(variances))).T[-n_axes:]
            falls = (
                (best.value - evaluate(best.params + side * step, 0).value) / (weight * 3**2 / 2)
                for step in steps
                for side in (-3, 3)
            )
            if all(1 / QUADRATIC < fall < QUADRATIC for fall in falls):
                break
            starts = (best.params + distance * step for step in steps for distance in DISTANCES)
            least = best.value - weight * HOPELESS
            if self.start_from([x for x in starts if evaluate(x, 0).value > least]) is best:
                break
            best = self.highest
        return best

    def search_profile(self, points: Sequence[Optimum]) -> None:
        """Start from each of a profile's points that lies above both its neighbours."""
        for before, point, after in zip(points, points[1:], points[2:], strict=False):
            above = point.value > max(before.value, after.value) + self.weight * RIPPLE
            if above and not point.converged:
                self.start_from([point.params])
        for point in points:
            self.add(point)

    def _beats(self, result: Optimum, best: Optimum) -> bool:
        return result.value - result.point.rounding > best.value + self.weight * GAIN


def trace_profile(
    evaluate: Evaluator,
    origin: Optimum[Quadratic],
    j: int,
    grid: Iterable[float],
    move: Callable[[Floats, float], Floats],
    depth: float,
) -> Iterator[Optimum]:
    """The profile in parameter j at each value of `grid`, until it has fallen by `depth`.

    `move(params, value)` is the start at that value, from the solution at the one before.
    """
    best, params, n_lost = origin.value, origin.params, 0
    held = np.arange(len(params)) == j
    for value in grid:
        result = maximize_holding(evaluate, move(params, value), held, max_iter=25, tolerance=1e-3)
        if not result.point.is_finite():
            return
        params, best = result.params, max(best, result.value)
        yield Optimum(params, result.point.value, result.point, result.n_iter, False)
        n_lost = 0 if result.converged else n_lost + 1
        if result.value < best - depth or n_lost == MOST_LOST:
            return
