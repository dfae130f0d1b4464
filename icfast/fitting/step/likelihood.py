"""The log-likelihood of a step baseline, in the form that the Newton driver climbs.

Parameters are the baseline's jumps, one a node, then the working coefficients. A jump's running
sum is a *level*. Without entry the level is the height h on the link's scale, in which the
likelihood is concave; a chain's first jump is then its first height, of either sign. With entry
the first intervals may be empty, at h = -inf, so the level is a cumulative hazard instead.
"""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np

from icfast._blocks import sum_blocks
from icfast._kernels import turnbull
from icfast._kernels.laplacian import Laplacian
from icfast._kernels.links import Link
from icfast._kernels.quadratic import Quadratic
from icfast._kernels.step_rows import StepRows, Term
from icfast._kernels.threads import map_blocks
from icfast._typing import Floats, Indices
from icfast.fitting.model import split_coded
from icfast.fitting.step.support import Support
from icfast.inputs.cohort import Cohort

LINKS = {"ph": Link.EXTREME, "po": Link.LOGISTIC}
BLOCK = 16_384
# Derivatives by odds of 0 are limits, taken at these odds: small enough to change no result, and
# large enough to leave the curvature three digits. They shrink once a row's shift is high.
LEAST_ODDS = 1e-13
HIGH_RISK = 5.0
DAMPINGS = (1e-13, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 1e3, 1e6)


class StepLikelihood:
    """With `merge`, rows are only counted, so there may be no covariates or offset."""

    def __init__(
        self,
        cohort: Cohort,
        support: Support,
        kind: str,
        scaling: Floats,
        n_threads: int | None,
        merge: bool = False,
    ) -> None:
        self.support, self.link, self.n_threads = support, LINKS[kind], n_threads
        self.n_nodes, self.n_coef = len(support.starts), cohort.covariates.shape[1]
        self.lower, self.upper, self.entry = support.lower, support.upper, support.entry
        self.first_is_free = self.entry is None
        rows, weights = support.rows, cohort.weights
        self.weights = np.ones(len(rows)) if weights is None else weights[rows]
        # Relative weights keep tolerances free of their unit.
        self.unit = 1.0 if weights is None or not len(rows) else float(self.weights.mean())
        self.weights /= self.unit
        if merge and self.entry is None:
            self.lower, self.upper, self.weights = turnbull.merge_pairs(
                self.lower, self.upper, self.weights, np.arange(self.n_nodes + 1), False
            )
        self.offset_centre = 0.0 if cohort.offset is None else float(np.median(cohort.offset))
        offset = None if cohort.offset is None else cohort.offset[rows] - self.offset_centre
        X, scaling, codes, levels = split_coded(cohort, scaling)
        codes, p = None if codes is None else codes[rows], X.shape[1]
        self.rows = StepRows(
            self.link, self.lower, self.upper, self.entry, offset, p, codes, levels
        )

        def set_columns(start: int, stop: int) -> None:
            for j in range(start, stop):
                self.rows.set_column(j, X[:, j], rows, *scaling[:, j])

        map_blocks(set_columns, p, 1 + 4 * BLOCK // (len(rows) + 1), n_threads)

    def __call__(self, params: Floats, held: int | None = None) -> StepPoint:
        """The expansion at `params`; steps from it leave the coefficient `held` alone."""
        return StepPoint(self, params, held)

    @np.errstate(all="ignore")
    def heights(self, levels: Floats, coef: Floats) -> tuple[Floats, Floats | None, Floats | None]:
        """The heights, and their first two derivatives by the levels unless they are the same."""
        if self.first_is_free:
            heights, slope, bend = levels, None, None
            heights[0] = -np.inf
        elif self.link == Link.EXTREME:  # a hazard before everyone's entry cancels; it is 1 here
            heights, slope = np.log1p(levels), 1 / (1 + levels)
            bend = -slope * slope
        else:
            excess = max(self.rows.largest_shift(coef, levels) - HIGH_RISK, 0.0)
            levels += LEAST_ODDS * np.exp(-excess)
            slope = -1 / np.expm1(-levels)
            heights, bend = levels - np.log(slope), slope * (1 - slope)
        heights[-1] = np.inf
        return heights, slope, bend


class StepPoint:
    """A `Point` whose Newton step also chooses where the baseline jumps."""

    def __init__(self, likelihood: StepLikelihood, params: Floats, held: int | None) -> None:
        self.likelihood, self.params, self.held = likelihood, params, held
        self.value, self.rounding = -np.inf, 0.0
        levels = turnbull.climb(params, likelihood.support.starts, likelihood.first_is_free)
        if levels is None:
            return
        rows, coef = likelihood.rows, params[likelihood.n_nodes :]
        heights, self.slope, self.bend = likelihood.heights(levels, coef)
        self.terms = np.empty((rows.n_terms, rows.n))
        work = partial(rows.evaluate, heights, coef, likelihood.weights, self.terms)
        sums = sum_blocks(work, rows.n, BLOCK, likelihood.n_threads)
        self.of_coef = Quadratic.unpack(rows.by_coefficient(sums))
        self.value, self.rounding = self.of_coef.value, self.of_coef.rounding

    def is_finite(self) -> bool:
        return self.value > -np.inf and self.of_coef.is_finite()

    @cached_property
    def by_height(self) -> Floats:
        return self.likelihood.rows.node_gradient(self.terms, self.likelihood.n_nodes + 1)

    @np.errstate(all="ignore")  # an overflow fails the solve
    def newton_step(self) -> tuple[Floats, float, bool]:
        likelihood, step = self.likelihood, np.zeros(len(self.params))
        by_level = self.by_height if self.slope is None else self.by_height * self.slope
        system = System(self, by_level)
        gradient = np.concatenate([system.gradient, self.of_coef.gradient])
        jumps = self.params[system.nodes]
        # A closer solve saves passes over the rows, which pays only if they cost more than it.
        reduction = 1e-5 if 20 * len(jumps) < likelihood.rows.n else 1e-3
        for damping in DAMPINGS:
            corner = self.of_coef.information.copy()
            diagonal = corner.ravel()[:: len(corner) + 1]
            diagonal += damping * (abs(diagonal) + damping * system.size.sum())
            inverse = invert(corner, self.held)
            if inverse is None:
                continue
            matrix = system.matrix(corner, damping)
            found = matrix.rising_step(
                gradient, jumps, likelihood.first_is_free, inverse, reduction
            )
            if found is not None and found[1] >= -self.rounding:
                step[system.nodes] = found[0][: len(jumps)]
                step[likelihood.n_nodes :] = found[0][len(jumps) :]
                return step, found[1], damping == DAMPINGS[0]
        return step, 0.0, False


class System:
    """The information about the levels at the nodes that jump, or would gain by `by_level`."""

    def __init__(self, point: StepPoint, by_level: Floats | None = None) -> None:
        likelihood, p = point.likelihood, point.likelihood.n_coef
        self.nodes, self.starts, self.label, self.gradient = turnbull.working_set(
            point.params,
            likelihood.support.starts,
            likelihood.first_is_free,
            np.zeros(likelihood.n_nodes) if by_level is None else by_level,
        )
        rows, m = likelihood.rows, len(self.nodes)
        work = partial(rows.node_information, point.terms, self.label)
        sums = sum_blocks(work, rows.n, max(BLOCK, 8 * m), likelihood.n_threads)
        sums = sums[:m].T.copy()
        sums[:, 0] = 0.0
        self.border, self.ground, self.size = sums[:p], sums[p], sums[p + 1]
        self.first, self.second, self.weight = turnbull.merge_pairs(
            likelihood.lower, likelihood.upper, point.terms[Term.EDGE], self.label, True
        )
        self.slope = np.ones(m)
        if point.slope is not None and point.bend is not None:
            bent: Any = np.bincount(self.label, point.by_height * point.bend)[:m]
            self._by_levels(point.slope[self.nodes], bent)

    def matrix(self, corner: Floats, damping: float = 0.0) -> Laplacian:
        ground = self.ground + damping * self.size
        edges = self.first, self.second, self.weight
        return Laplacian(ground, *edges, self.starts, self.border, corner)

    def _by_levels(self, slope: Floats, bent_gradient: Floats) -> None:
        """The chain rule from heights to levels, which keeps the Laplacian form."""
        before, after = slope[self.first], slope[self.second]
        uneven = self.weight * (before - after)
        ends: list[tuple[Indices, Floats]] = [(self.first, uneven), (self.second, -uneven)]
        pulls = sum(np.bincount(nodes, pull, len(slope)) for nodes, pull in ends)
        self.ground = slope * (self.ground * slope + pulls) - bent_gradient
        self.ground[0] = 0.0
        self.size *= slope * np.minimum(slope, 1.0)
        self.weight *= before * after
        self.border *= slope
        self.slope = slope


def invert(matrix: Floats, held: int | None = None) -> Floats | None:
    """The inverse without row and column `held`, which are left 0; None unless positive."""
    if held is not None:
        matrix = matrix.copy()
        matrix[held] = matrix[:, held] = np.arange(len(matrix)) == held
    inverse = Quadratic(0.0, 0.0, np.empty(len(matrix)), matrix).covariance()
    if held is not None and inverse is not None:
        inverse[held, held] = 0.0
    return inverse
