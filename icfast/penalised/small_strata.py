"""Penalised fits in strata too small for baselines of their own.

As in `fit`, the strata become random effects and the coefficients still compare subjects within
one. Each column enters less its stratum's mean, so nothing that a stratum shares can confound it
(Neuhaus and Kalbfleisch 1998, Biometrics 54). The means' own effects are left to the random level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np

from icfast._kernels.penalised.descent import Features
from icfast._typing import Floats, Mask
from icfast.inference.bias import FEW_OUTCOMES
from icfast.inference.estimation import fit_model
from icfast.inference.quadrature import Nodes, Posterior
from icfast.inputs.cohort import Cohort
from icfast.models.baselines.base import ConcaveForm
from icfast.models.centres import events_by_centre, many_centres, outcomes_per_parameter
from icfast.models.diagnosis.collinearity import collinearity
from icfast.models.frailty.shared import START
from icfast.models.parametric import ParametricModel
from icfast.optimize.newton import ConvergenceError
from icfast.penalised.likelihood import Problem, unscaled
from icfast.penalised.random_levels import RandomLevelExpansion, RandomLevelLikelihood
from icfast.penalised.solver import PathSolver, with_columns
from icfast.penalised.track import Solution, Track

N_NODES = 15
MAX_MOVES = 30  # of the nodes


def has_sparse_stratum(solver: PathSolver) -> bool:
    """Whether one has too few events to keep its own baseline finite, by the rule of `fit`."""
    if solver.model.n_strata == 1:
        return False
    assert solver.cohort.strata is not None
    events = events_by_centre(solver.cohort, solver.cohort.strata)
    return bool(events.min() - 1 < FEW_OUTCOMES * solver.model.layout.n_inputs)


def has_tiny_strata(solver: PathSolver) -> bool:
    """Whether they are many and too small on the whole, by the rule of `fit`."""
    strata = many_centres(*with_columns(solver.model, solver.cohort, solver.unpenalised[:0]))
    return strata is not None and outcomes_per_parameter(solver.cohort, strata) < FEW_OUTCOMES


@dataclass(slots=True)
class SmallStrataSolver(PathSolver):
    """`null_theta` holds the shared parameters of `RandomLevelLikelihood`."""

    within: Cohort  # with X standardised, less its strata's `means`
    means: Floats
    nodes: Nodes
    intercepts: Floats  # of one baseline for all rows

    note: ClassVar[str] = (
        "The strata are small, so they share one shape and have random levels; the coefficients "
        "compare subjects within them."
    )

    @classmethod
    def of(cls, solver: PathSolver) -> Self:
        """At the fit without the penalised columns, whose posteriors place the nodes."""
        model, cohort, n_strata = solver.model, solver.cohort, solver.model.n_strata
        assert cohort.strata is not None
        if error := collinearity(*with_columns(model, cohort, solver.unpenalised)):
            raise error
        X, weights = np.asfortranarray(model.standardise(cohort.X)), cohort.row_weights()
        sizes, means = (
            np.bincount(cohort.strata, weights, n_strata),
            np.zeros((n_strata, X.shape[1])),
        )
        np.add.at(means, cohort.strata, X * weights[:, None])
        means /= np.where(sizes > 0, sizes, 1.0)[:, None]
        X -= means[cohort.strata]

        plain, rows = with_columns(model, cohort, solver.unpenalised[:0])
        rows, encoding = replace(rows, strata=None, offset=None), replace(plain.encoding, labels={})
        plain = ParametricModel.for_cohort(model.baseline, rows, encoding)
        intercepts = fit_model(plain, rows, solver.n_threads).estimate.theta

        mean, sd = np.zeros(n_strata), np.ones(n_strata)
        common = {field.name: getattr(solver, field.name) for field in fields(PathSolver)}
        within, nodes = replace(cohort, covariates=X), Nodes.around(mean, sd, N_NODES)
        self = cls(**common, within=within, means=means, nodes=nodes, intercepts=intercepts)
        self.null_theta = np.r_[0.0 * self.unpenalised, START, self._form.intercepts]
        for _ in range(MAX_MOVES):
            (track,) = self.tracks([weights])
            if not track.solve(1.0, self.penalised[:0]):
                break
            self.null_theta, (moved, narrowed) = track.solution.shared, _levels(track).moments()
            if (abs(moved - mean) + abs(narrowed - sd) < sd / 10).all():
                return self
            # A posterior that falls between the nodes shows no spread.
            self.nodes = Nodes.around(mean := moved, sd := np.maximum(narrowed, sd / 2), N_NODES)
        raise ConvergenceError(
            "The strata are too small for baselines of their own, and no maximum was found with "
            "random levels. Use a simpler family or fewer unpenalised columns, or pass the strata "
            "as cluster instead."
        )

    @property
    def is_tall(self) -> bool:
        return False

    def unpredictable(self, weights: Floats) -> Mask:
        return np.zeros(len(weights), bool)

    def tracks(self, weights: Sequence[Floats], start: Solution | None = None) -> list[Track]:
        model, form = self.model, self._form
        problem = Problem(
            *(self.within, model.scaling, self.unpenalised, model.standard_offset(self.cohort)),
            *(form, self._features(), self.n_threads),
        )
        start = start or Solution(np.inf, np.zeros(model.n_coef), self.null_theta)
        likelihoods = (RandomLevelLikelihood(problem, own, self.nodes) for own in weights)
        return [Track(likelihood, form, self.l1_ratio, start) for likelihood in likelihoods]

    def advance(self, tracks: Sequence[Track], gradients: Floats, alpha: float) -> Floats | None:
        """An sd of 0 is always stationary, so a track must be moved once that is a minimum."""
        theta, q = PathSolver.advance(self, tracks, gradients, alpha), len(self.unpenalised)
        stuck = [track for track in tracks if track.expansion.quadratic.information[q, q] < 0]
        if theta is None or not stuck:
            return theta
        for track in stuck:
            shared = track.solution.shared.copy()
            shared[q] = START
            track.move_to(track.solution._replace(shared=shared))
        return PathSolver.advance(self, tracks, gradients, alpha)

    @property
    def _form(self) -> ConcaveForm:
        return self.model.baseline.concave_form(self.intercepts)

    def _needs_a_penalty(self) -> bool:
        return self.model.n_coef >= len(self.cohort) - self.model.n_strata

    def _theta(self, track: Track) -> Floats:
        """Each stratum's level is its posterior mean."""
        q, (_, coef, shared) = len(self.unpenalised), track.solution
        coef = coef.copy()
        coef[self.unpenalised] = shared[:q]
        with np.errstate(divide="ignore", invalid="ignore"):
            one = self.model.baseline.from_concave(shared[q + 1 :])[0]
        intercepts = np.tile(one, (self.model.n_strata, 1))
        intercepts[:, 0] += shared[q] * _levels(track).moments()[0]
        intercepts[:, 0] -= np.einsum("sj,j->s", self.means, coef)
        return np.append(coef, intercepts)

    def _features(self, rotated: bool = True) -> Features:
        return unscaled(self.within.X)


def _levels(track: Track) -> Posterior:
    assert isinstance(track.expansion, RandomLevelExpansion)
    return track.expansion.posterior
