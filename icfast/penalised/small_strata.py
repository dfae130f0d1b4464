"""Penalised fits in strata too small for baselines of their own.

As in `fit`, the strata become random effects and the coefficients still compare subjects within
one. Each column enters less its stratum's mean, so nothing that a stratum shares can confound it
(Neuhaus and Kalbfleisch 1998, Biometrics 54). The means have effects too, penalised as their
columns are. Left to the random level, they would make it wide and perhaps far from normal.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np

from icfast._kernels.penalised.descent import Features
from icfast._typing import Floats, Indices, Mask
from icfast.inference.bias import FEW_OUTCOMES
from icfast.inference.centre_means import with_means
from icfast.inference.estimation import fit_model
from icfast.inference.quadrature import Posterior
from icfast.inputs.cohort import Cohort
from icfast.models.baselines.base import ConcaveForm
from icfast.models.centres import events_by_centre, many_centres, outcomes_per_parameter
from icfast.models.diagnosis.collinearity import collinearity
from icfast.models.frailty.shared import START
from icfast.models.parametric import ParametricModel
from icfast.optimize.newton import ConvergenceError
from icfast.penalised.likelihood import Problem, unscaled
from icfast.penalised.new_strata import Population
from icfast.penalised.random_levels import RandomLevelExpansion, RandomLevelLikelihood
from icfast.penalised.signature import risk_scores
from icfast.penalised.solver import PathSolver, with_columns
from icfast.penalised.track import Solution, Track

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

    within: Cohort  # with X standardised, less its strata's `means`; then `_between`'s columns
    means: Floats
    exempt: Indices  # the unpenalised columns of `within`
    levels: Floats  # the mean and sd of each stratum's u, around which a track's nodes start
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
        between, n_exempt = _between(solver, X)
        X -= means[cohort.strata]
        exempt = np.r_[solver.unpenalised, X.shape[1] + np.arange(n_exempt)]
        X = np.asfortranarray(np.c_[X, between]) if between.size else X

        plain, rows = with_columns(model, cohort, solver.unpenalised[:0])
        rows, encoding = replace(rows, strata=None, offset=None), replace(plain.encoding, labels={})
        plain = ParametricModel.for_cohort(model.baseline, rows, encoding)
        intercepts = fit_model(plain, rows, solver.n_threads).estimate.theta

        common = {field.name: getattr(solver, field.name) for field in fields(PathSolver)}
        within, prior = replace(cohort, covariates=X), np.outer([0.0, 1.0], np.ones(n_strata))
        self = cls(
            **common, within=within, means=means, exempt=exempt, levels=prior, intercepts=intercepts
        )
        self.null_theta = np.r_[0.0 * exempt, START, self._form.intercepts]
        (track,) = self.tracks([weights])
        for _ in range(MAX_MOVES):
            if not track.solve(1.0, self.penalised[:0]):
                break
            if not _moves_nodes(track):
                self.null_theta, self.levels = track.solution.shared, _source(track).levels
                return self
        raise ConvergenceError(
            "The strata are too small for baselines of their own, and no maximum was found with "
            "random levels. Use a simpler family or fewer unpenalised columns, or pass the strata "
            "as cluster instead."
        )

    @property
    def candidates(self) -> Indices:
        means = np.arange(self.model.n_coef, self.within.X.shape[1])
        return np.r_[self.penalised, np.setdiff1d(means, self.exempt)]

    @property
    def is_tall(self) -> bool:
        return False

    def population(self, solution: Solution, theta: Floats) -> Population:
        model, q, coef = self.model, len(self.exempt), solution.coef.copy()
        coef[self.exempt] = solution.shared[:q]
        with np.errstate(divide="ignore", invalid="ignore"):
            level = model.baseline.from_concave(solution.shared[q + 1 :])[0][0]
        fixed, offset = (
            np.einsum("ij,j->i", self.within.X, coef),
            model.standard_offset(self.cohort),
        )
        fixed += level + (0.0 if offset is None else offset)
        scores, weights = risk_scores(model, theta, self.cohort), self.cohort.row_weights()
        return Population.of(scores, fixed, solution.shared[q], weights)

    def unpredictable(self, weights: Floats) -> Mask:
        return np.zeros(len(weights), bool)

    def tracks(self, weights: Sequence[Floats], start: Solution | None = None) -> list[Track]:
        model, form = self.model, self._form
        problem = Problem(
            *(self.within, model.scaling, self.exempt, model.standard_offset(self.cohort)),
            *(form, self._features(), self.n_threads),
        )
        start = start or Solution(np.inf, np.zeros(self.within.X.shape[1]), self.null_theta)
        likelihoods = (
            RandomLevelLikelihood(problem, own, self.levels, model.n_coef) for own in weights
        )
        return [Track(likelihood, form, self.l1_ratio, start) for likelihood in likelihoods]

    def advance(self, tracks: Sequence[Track], gradients: Floats, alpha: float) -> Floats | None:
        """The levels change as the means enter, and the nodes must follow them."""
        for _ in range(MAX_MOVES):
            theta = PathSolver.advance(self, tracks, gradients, alpha)
            if theta is None or not sum(self._leaves_0(t) or _moves_nodes(t) for t in tracks):
                break
        return theta

    def _leaves_0(self, track: Track) -> bool:
        """An sd of 0 is always stationary, so a track must be moved once that is a minimum."""
        q, shared = len(self.exempt), track.solution.shared.copy()
        if is_stuck := bool(track.expansion.quadratic.information[q, q] < 0):
            shared[q] = START
            track.move_to(track.solution._replace(shared=shared))
        return is_stuck

    @property
    def _form(self) -> ConcaveForm:
        return self.model.baseline.concave_form(self.intercepts)

    def _needs_a_penalty(self) -> bool:
        return self.model.n_coef >= len(self.cohort) - self.model.n_strata

    def _theta(self, track: Track) -> Floats:
        """Each stratum's level is its posterior mean."""
        q, p, (_, coef, shared) = len(self.exempt), self.model.n_coef, track.solution
        coef, between = coef.copy(), np.zeros(self.model.n_strata)
        coef[self.exempt] = shared[:q]
        between[self.within.strata] = np.einsum("ij,j->i", self.within.X[:, p:], coef[p:])
        with np.errstate(divide="ignore", invalid="ignore"):
            one = self.model.baseline.from_concave(shared[q + 1 :])[0]
        intercepts = np.tile(one, (self.model.n_strata, 1))
        intercepts[:, 0] += shared[q] * _levels(track).moments()[0]
        intercepts[:, 0] += between - np.einsum("sj,j->s", self.means, coef[:p])
        return np.append(coef[:p], intercepts)

    def _features(self, rotated: bool = True) -> Features:
        return unscaled(self.within.X)


def _between(solver: PathSolver, X: Floats) -> tuple[Floats, int]:
    """By row, the strata's means that `fit` gives coefficients; and how many come first, as
    unpenalised. They are left out if they could fit the sparse strata's levels, which would then be
    infinite: if they are as many as the strata, or most of those are large."""
    cohort, is_random = solver.cohort, has_tiny_strata(solver)

    def means(columns: Indices, offset: Floats | None, n_before: int) -> Floats:
        n_means = len(columns) + (offset is not None) + n_before
        if not (is_random and 0 < n_means < solver.model.n_strata - 1):
            return X[:, :0]
        rows = replace(cohort, covariates=X, offset=offset, strata=None, frailty=cohort.strata)
        return with_means(rows, {"X": columns}, ["X"]).X[:, len(columns) :]

    exempt = means(solver.unpenalised, solver.model.standard_offset(cohort), 0)
    return np.c_[exempt, means(solver.penalised, None, exempt.shape[1])], exempt.shape[1]


def _moves_nodes(track: Track) -> bool:
    """To the strata's posteriors, if any has strayed from them."""
    (mean, sd), (moved, narrowed) = _source(track).levels, _levels(track).moments()
    if (abs(moved - mean) + abs(narrowed - sd) < sd / 2).all():
        return False
    # A posterior that falls between the nodes shows no spread.
    _source(track).place_nodes(np.array([moved, np.maximum(narrowed, sd / 2)]))
    track.move_to(track.solution)
    return True


def _source(track: Track) -> RandomLevelLikelihood:
    assert isinstance(track.likelihood, RandomLevelLikelihood)
    return track.likelihood


def _levels(track: Track) -> Posterior:
    assert isinstance(track.expansion, RandomLevelExpansion)
    return track.expansion.posterior
