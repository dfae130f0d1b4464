"""Scores and information for the coefficients, once the step heights have been allowed for."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from icfast._blas import quiet_blas
from icfast._kernels.step_rows import Term
from icfast._kernels.threads import map_blocks
from icfast._typing import Floats
from icfast.fitting.solver import Stalled
from icfast.fitting.step.likelihood import BLOCK, DAMPINGS, StepPoint, System

ACCURACY = 1e-7  # of the projections, relative to their size
FEW_ROWS = 2048


class Projection:
    """Regresses the scores of a point's covariates on those of the heights at its jumps."""

    def __init__(self, point: StepPoint) -> None:
        self.point, self.likelihood, self.system = point, point.likelihood, System(point)
        self.matrix = self.system.matrix(point.of_coef.information, DAMPINGS[0])

    def solve(self, targets: Floats, accuracy: float = ACCURACY) -> Floats:
        """The heights' inverse information times each row of `targets`."""
        solved = np.empty_like(targets)

        def work(start: int, stop: int) -> None:
            for j in range(start, stop):
                solution = self.matrix.solve(targets[j], accuracy)
                if solution is None:
                    raise Stalled(self.point.params[self.likelihood.n_nodes :])
                solved[j] = solution

        size = len(self.system.weight) + targets.shape[1]
        map_blocks(work, len(targets), 1 + BLOCK // size, self.likelihood.n_threads)
        return solved

    @cached_property
    def by_node(self) -> Floats:
        """(coefficients, nodes): how far each level falls as a coefficient rises."""
        return self.solve(self.system.border)

    def information(self) -> Floats:
        """Minus the Hessian of the profile log-likelihood, with the places of the jumps fixed."""
        explained = self.system.border @ self.by_node.T
        return self.point.of_coef.information - (explained + explained.T) / 2

    @cached_property
    def scores(self) -> Floats:
        """(rows, coefficients): weighted efficient scores, in the likelihood's order of rows."""
        return self._scores_of(0, self.likelihood.rows.n)

    def outer(self, weights: Floats | None) -> Floats:
        """The weighted sum of each row's scores times themselves, a few rows at a time."""
        n, scores_of = self.likelihood.rows.n, self._scores_of

        def work(start: int, stop: int) -> Floats:
            total = np.zeros((self.likelihood.n_coef,) * 2)
            for first in range(start, stop, FEW_ROWS):
                scores = scores_of(first, min(first + FEW_ROWS, stop))
                if weights is not None:
                    scores *= np.sqrt(weights[first : first + len(scores), None])
                total += scores.T @ scores
            return total

        block = max(BLOCK, 64 * self.likelihood.n_coef)  # whose totals take little room
        with quiet_blas(n * self.likelihood.n_coef):
            return reduce(np.add, map_blocks(work, n, block, self.likelihood.n_threads))

    @cached_property
    def _scores_of(self) -> Callable[[int, int], Floats]:
        by_height = np.zeros((len(self.system.nodes) + 1, len(self.by_node)))
        by_height[:-1] = (self.by_node * self.system.slope).T
        rows = self.likelihood.rows
        return partial(rows.residual_scores, self.point.terms, self.system.label, by_height)


class RowTerms:
    """A fitted step model's unweighted terms for each of the cohort's rows, in O(rows) memory.

    A row that has no weight or no information gets zeros.

    Attributes
    ----------
    log_prob, slope, curvature : (rows,)
        The log-probability, and its first two derivatives by the linear predictor.
    """

    def __init__(self, point: StepPoint, n_rows: int) -> None:
        self._point, self._n_rows, terms = point, n_rows, point.terms
        self.log_prob = self._by_row(terms[Term.LOGP])
        self.slope = self._by_row(sum(terms[gradient] for _, gradient, _ in self._ends))
        self.curvature = self._by_row(-sum(terms[ground] for _, _, ground in self._ends))

    @cached_property
    def scores(self) -> Floats:
        """(rows, coefficients): the efficient score for each working coefficient."""
        return self._by_row(self._projection.scores)

    def efficient_scores(self, Z: Floats) -> Floats:
        """(rows, k): the scores of new covariates at a coefficient of 0, less their projections
        on the scores of the step heights and of the fitted coefficients.

        A column's weighted total is its score statistic, and the weighted total of its squares
        (or, with clusters, of its clusters' squared totals) is that statistic's variance.
        """
        point, projection = self._point, self._projection
        system, rows = projection.system, point.likelihood.support.rows
        ends = [(system.label[nodes], *kinds) for nodes, *kinds in self._ends]
        size, Z = len(system.nodes) + 1, np.asarray(Z[rows].T, np.float64, order="C")
        targets = np.zeros((len(Z), size))
        for target, z in zip(targets, Z, strict=True):
            for nodes, _, ground in ends:
                target += np.bincount(nodes, point.terms[ground] * z, size)
        targets[:, 0] = 0.0
        targets[:, :-1] = projection.solve(targets[:, :-1] * system.slope) * system.slope
        targets[:, -1] = 0.0
        left = self._by_row(
            sum((point.terms[at] * (Z - targets[:, nodes])).T for nodes, at, _ in ends)
        )
        weighted = self.scores[rows].T * point.likelihood.weights
        return left - self.scores @ np.linalg.solve(
            weighted @ self.scores[rows], weighted @ left[rows]
        )

    @cached_property
    def _projection(self) -> Projection:
        return Projection(self._point)

    @property
    def _ends(self) -> list[tuple[np.ndarray, Term, Term]]:
        likelihood = self._point.likelihood
        ends = [
            (likelihood.lower, Term.AT_LOWER, Term.GROUND_LOWER),
            (likelihood.upper, Term.AT_UPPER, Term.GROUND_UPPER),
        ]
        if likelihood.entry is not None:
            ends.append((likelihood.entry, Term.AT_ENTRY, Term.GROUND_ENTRY))
        return ends

    def _by_row(self, weighted: Any) -> Floats:
        likelihood = self._point.likelihood
        values = np.zeros((self._n_rows, *weighted.shape[1:]))
        values[likelihood.support.rows] = (weighted.T / likelihood.weights).T
        return values
