"""One penalised solution, moved from penalty to penalty by proximal Newton steps.

The baseline and the unpenalised coefficients, together the *shared* parameters, are eliminated
from each quadratic model, so that coordinate descent sees only the features.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from icfast._kernels.descent import Features
from icfast._kernels.quadratic import Quadratic
from icfast._typing import Floats, Indices
from icfast.fitting.baselines.base import PlainForm
from icfast.fitting.likelihood import WorkingLikelihood
from icfast.inputs.cohort import Cohort

TOLERANCE = 1e-7  # on the optimality conditions, as a share of the penalty
LEAST_TOLERANCE = 1e-11
FORCING = 3e-3  # each quadratic model is solved to this share of the present violation
MAX_STEPS = 100
MAX_SWEEPS = 2000


@dataclass(slots=True)
class Problem:
    """What the fits to all folds have in common."""

    cohort: Cohort  # with the unpenalised covariates as X
    scaling: Floats  # of those
    offset_unit: float
    form: PlainForm
    features: Features
    l1_ratio: float


class Solution(NamedTuple):
    alpha: float
    coef: Floats  # of every standardised feature
    shared: Floats  # the unpenalised coefficients, then the baseline's intercepts


class Track:
    """Maximises the mean log-likelihood under `weights`, less the penalty."""

    def __init__(self, problem: Problem, weights: Floats, start: Solution) -> None:
        cohort, form = problem.cohort, problem.form
        self.features, self.l1_ratio = problem.features, problem.l1_ratio
        self.shares = weights / weights.sum()
        self.alpha, self.coef, self.shared = start.alpha, start.coef.copy(), start.shared
        self.earlier: list[Solution] = []
        # The features' score is a first covariate, with a coefficient of 1.
        self._X = np.zeros((len(cohort), 1 + cohort.X.shape[1]), order="F")
        self._X[:, 1:] = cohort.X
        rows = replace(cohort, covariates=self._X, counts=self.shares, sampling_weights=None)
        scaling = np.hstack([[[0.0], [1.0]], problem.scaling])
        self._likelihood = WorkingLikelihood(rows, scaling, 1, problem.offset_unit, 1, form.kernel)
        own = np.arange(len(self.shared)) - cohort.X.shape[1]
        self._bounded, self._held = np.isin(own, form.bounded), np.isin(own, form.held)
        k = np.arange(form.kernel.n_params)
        self._by_eta = 1 + len(k) + k * (k + 1) // 2  # second derivatives by eta and each input
        self._damping = 0.0
        used = np.flatnonzero(self.coef)
        self._point = self._evaluate(used, self.coef[used], self.shared)
        self._differentiate()

    def solution(self) -> Solution:
        return Solution(self.alpha, self.coef.copy(), self.shared)

    def solve(self, alpha: float, columns: Indices) -> bool:
        """Meet the optimality conditions on `columns`, which hold all that are in use."""
        coef = self.coef[columns]
        lasso, ridge = alpha * self.l1_ratio, alpha * (1 - self.l1_ratio)
        if alpha != self.alpha:
            coef = self._look_ahead(alpha, columns, coef)
        self.alpha, settled = alpha, alpha > 0
        for _ in range(MAX_STEPS):
            gradient = self.features.products(columns, self.residuals[None])[0]
            pull = gradient - ridge * coef
            excess = np.where(coef == 0, abs(pull) - lasso, abs(pull - lasso * np.sign(coef)))
            by_shared = self._point.gradient[1:]
            free = ~self._held & ~(self._bounded & (self.shared == 0) & (by_shared <= 0))
            worst = max(excess.max(initial=0.0), abs(by_shared[free]).max())
            if worst <= tolerance(alpha) and settled:
                self.coef[columns] = coef
                return True
            wanted = FORCING * worst
            step = self._propose(columns, coef, gradient, np.flatnonzero(free), wanted)
            found = None if step is None else self._search(columns, coef, gradient, *step)
            if found is None:
                break
            # Without a penalty, a small gradient may only mean a maximum at infinity.
            settled = alpha > 0 or abs(found - coef).max(initial=0.0) < 1e-4
            coef = found
            self._differentiate()
        return False

    def _look_ahead(self, alpha: float, columns: Indices, coef: Floats) -> Floats:
        """Continue the line through the last two solutions, if that is a better start."""
        self.earlier = [*self.earlier[-1:], self.solution()]
        first, last = self.earlier[0], self.earlier[-1]
        if not np.inf > first.alpha > last.alpha > alpha > 0:
            return coef
        reach = min(np.log(last.alpha / alpha) / np.log(first.alpha / last.alpha), 2.0)
        ahead = coef + reach * (coef - first.coef[columns])
        if self.l1_ratio:
            ahead[ahead * coef <= 0] = 0.0
        shared = self._clip(last.shared + reach * (last.shared - first.shared))
        point, self.alpha = self._evaluate(columns, ahead, shared), alpha
        if point.is_finite() and point.value - self._point.value > self._added_penalty(coef, ahead):
            coef, self.shared, self._point = ahead, shared, point
            self._differentiate()
        return coef

    def _propose(
        self, columns: Indices, coef: Floats, gradient: Floats, free: Indices, wanted: float
    ) -> tuple[Floats, Floats] | None:
        """The quadratic model's best coefficients, and the step in the shared parameters.

        Where the model is not convex, as under truncation, the shared parameters are damped.
        """
        information = self._point.information[1 + free][:, 1 + free]
        by_shared, by_eta = self._point.gradient[1 + free], self._curvatures
        cross = np.array([self._likelihood.by_parameter(by_eta, 1 + j) for j in free])
        root_weights = np.sqrt(np.maximum(by_eta[0], 0.0))
        lasso, ridge = self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)
        self._damping = self._damping / 4 if self._damping > 1e-3 else 0.0
        for _ in range(20):
            values, vectors = np.linalg.eigh(
                information + np.diag(self._damping * abs(information.diagonal()))
            )
            whitening = vectors / np.sqrt(np.maximum(abs(values), 1e-13 * abs(values).max()))
            shared, alone = whitening.T @ cross, by_shared @ whitening
            reduced = gradient - self.features.products(columns, (alone @ shared)[None])[0]
            best = self.features.descend(
                columns, coef, reduced, root_weights, shared, lasso, ridge, wanted, MAX_SWEEPS
            )
            if best is not None:
                step = np.zeros(len(self.shared))
                step[free] = whitening @ (
                    alone - shared @ self.features.combine(columns, best - coef)
                )
                return best, step
            self._damping = max(4 * self._damping, 0.01)
        return None

    def _search(
        self, columns: Indices, coef: Floats, gradient: Floats, best: Floats, step: Floats
    ) -> Floats | None:
        """Move as far towards the proposal as gains enough; the coefficients reached."""
        before = self._point
        gain = (
            gradient @ (best - coef) + before.gradient[1:] @ step - self._added_penalty(coef, best)
        )
        for _ in range(40):
            shared = self._clip(self.shared + step)
            point = self._evaluate(columns, best, shared)
            gained = point.value - before.value - self._added_penalty(coef, best)
            if gained >= 1e-4 * gain - 4 * before.rounding and point.is_finite():
                self.shared, self._point = shared, point
                return best
            best, step, gain = (coef + best) / 2, step / 2, gain / 2
        return None

    def _evaluate(self, columns: Indices, coef: Floats, shared: Floats) -> Quadratic:
        self._X[:, 0] = self.features.combine(columns, coef)
        return self._likelihood(np.append(1.0, shared))

    def _differentiate(self) -> None:
        """Each row's terms, at the point last evaluated."""
        terms = self._likelihood.terms(np.append(1.0, self.shared), 2)
        self.log_probs = terms[0].copy()
        terms[:, self.shares == 0] = 0.0  # a row that is held out may be impossible
        self.residuals = terms[1] * self.shares
        self._curvatures = terms[self._by_eta] * -self.shares

    def _added_penalty(self, old: Floats, new: Floats) -> float:
        by_squares = (1 - self.l1_ratio) / 2 * (new - old) * (new + old)
        return self.alpha * float(np.sum(self.l1_ratio * (abs(new) - abs(old)) + by_squares))

    def _clip(self, shared: Floats) -> Floats:
        return np.where(self._bounded, np.maximum(shared, 0.0), shared)


def tolerance(alpha: float) -> float:
    return LEAST_TOLERANCE + (TOLERANCE * min(alpha, 1.0) if alpha < np.inf else 0.0)
