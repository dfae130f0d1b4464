"""Cox's partial likelihood, in which each stratum's baseline cancels however small the stratum:

    l(b) = sum over events i of (x_i'b - log sum over j at risk in i's stratum of exp(x_j'b))

(Cox 1975, Biometrika 62), with Efron's form for ties (1977, JASA 72). It needs the order of the
events, so exact or right-censored times. The baseline is the full likelihood's best at b.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from icfast._blas import quiet_blas
from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Indices, Mask
from icfast.inputs.cohort import Cohort
from icfast.models.base import Model
from icfast.models.centres import is_right_censored, many_centres
from icfast.models.estimate import Control, Estimate
from icfast.models.likelihood import SubjectLikelihood
from icfast.models.semiparametric.likelihood import JointNotConverged, invert
from icfast.models.semiparametric.model import SemiparametricModel
from icfast.models.semiparametric.profile import ProfileLikelihood
from icfast.models.semiparametric.support import covering
from icfast.optimize.active_set import BoundedPoint
from icfast.optimize.newton import maximize


class RiskSets:
    """The distinct event times, counted from 1 by stratum and then time. A row is at risk at those
    in (first, last]. Each tied event has a term, whose risk set lacks a `fraction` of the tied."""

    def __init__(self, cohort: Cohort) -> None:
        assert cohort.strata is not None
        entry = cohort.lower[:0] if cohort.entry is None else cohort.entry
        ranks = np.unique(np.append(cohort.lower, entry), return_inverse=True)[1] + 1
        base = cohort.strata * (len(ranks) + 1)
        exits, self.weights = base + ranks[: len(base)], cohort.row_weights()
        self.events = np.flatnonzero((cohort.lower == cohort.upper) & (self.weights > 0))
        times = np.unique(exits[self.events])
        self.size, self.last = len(times) + 1, np.searchsorted(times, exits, "right")
        self.first = np.searchsorted(
            times, base + (ranks[len(base) :] if len(entry) else 0), "right"
        )
        self.first = np.minimum(self.first, self.last)
        tied = np.ceil(self.of_events(cohort.row_counts())).astype(np.intp)
        self.time = np.repeat(np.arange(self.size), tied)
        self.fraction = (np.arange(len(self.time)) - (tied.cumsum() - tied)[self.time]) / tied[
            self.time
        ]
        self.term_weights = self.of_events(self.weights)[self.time] / tied[self.time]

    def of_events(self, values: Floats) -> Floats:
        return np.bincount(self.last[self.events], values[self.events], self.size).astype(float)

    def by_term(self, values: Floats) -> Floats:
        """The rows' total over each term's risk set."""
        at_risk = covering(self.first, self.last, self.size, values)
        return at_risk[self.time] - self.fraction * self.of_events(values)[self.time]

    def by_row(self, values: Floats) -> Floats:
        """The terms' total over the risk sets that hold each row."""
        running = np.bincount(self.time, values, self.size).cumsum()
        totals = running[self.last] - running[self.first]
        absent = np.bincount(self.time, values * self.fraction, self.size)
        totals[self.events] -= absent[self.last[self.events]]
        return totals

    def at_own_event(self, values: Floats) -> Floats:
        """The terms' mean at each row's event time, or 0 if it is censored."""
        means = np.bincount(self.time, values, self.size) / np.bincount(self.time).clip(1)
        own = np.zeros(len(self.last))
        own[self.events] = means[self.last[self.events]]
        return own


class _Terms(NamedTuple):
    predictor: Floats  # by row
    totals: Floats  # of risk, by term
    means: Floats  # (coefficients, terms): of the covariates, weighted by risk
    expected: Floats  # each row's number of events


class PartialLikelihood(ProfileLikelihood):
    """The full likelihood stays underneath, for whatever needs the baseline."""

    def __init__(self, full: ProfileLikelihood, model: SemiparametricModel) -> None:
        vars(self).update(vars(full))
        self._model = model

    @cached_property
    def _rows(self) -> tuple[RiskSets, Floats, Floats, Floats]:
        """The risk sets, the covariates by column, the offset, and 1 for an event."""
        cohort, sets = self.cohort, RiskSets(self.cohort)
        strata, is_event = cohort.strata, np.zeros(len(cohort))
        assert strata is not None
        offset = np.zeros(len(cohort)) if cohort.offset is None else cohort.offset
        columns = np.vstack([self._model.standardise(cohort.X).T, offset])
        for column in columns:  # a stratum's mean cancels, and would cost the running sums digits
            column -= (np.bincount(strata, column) / np.bincount(strata).clip(1))[strata]
        is_event[sets.events] = 1.0
        return sets, columns[:-1], columns[-1], is_event

    def _terms(self, theta: Floats) -> _Terms:
        (sets, columns, offset, _), strata = self._rows, self.cohort.strata
        assert strata is not None
        predictor = np.einsum("j,jr->r", theta, columns) + offset
        highest = np.full(strata.max() + 1, -np.inf)
        np.maximum.at(highest, strata, predictor)
        predictor -= highest[strata]
        risk = np.exp(predictor)
        weighted = sets.weights * risk
        totals = sets.by_term(weighted)
        sums = np.reshape([sets.by_term(weighted * x) for x in columns], (len(theta), len(totals)))
        expected = risk * sets.by_row(sets.term_weights / totals)
        return _Terms(predictor, totals, sums / totals, expected)

    @np.errstate(all="ignore")  # far from the maximum the value is not finite, which says so
    def __call__(self, theta: Floats, order: int = 2, every: int = 1) -> Quadratic:
        (sets, columns, _, is_event), terms = self._rows, self._terms(theta)
        gained = np.sum(sets.weights * is_event * terms.predictor)
        lost = sets.term_weights * np.log(terms.totals)
        with quiet_blas(columns.size):
            gradient = columns @ (sets.weights * (is_event - terms.expected))
            information = (columns * (sets.weights * terms.expected)) @ columns.T
            information -= (terms.means * sets.term_weights) @ terms.means.T
        rounding = 1e-13 * (abs(gained) + abs(lost).sum() + sets.term_weights.sum())
        # A risk set's total is a running sum, which keeps the rounding of rows that have left it.
        rounding += 1e-14 * terms.totals.max(initial=0.0) * np.sum(sets.term_weights / terms.totals)
        return Quadratic(gained - lost.sum(), rounding, gradient, information)

    def pointwise(self, theta: Floats) -> Floats:
        (sets, _, _, is_event), terms = self._rows, self._terms(theta)
        return is_event * terms.predictor - sets.at_own_event(np.log(terms.totals))

    def scores(self, theta: Floats) -> Floats:
        """The score residuals (Lin and Wei 1989, JASA 84)."""
        (sets, columns, _, is_event), terms = self._rows, self._terms(theta)
        scores, risk = columns * (is_event - terms.expected), np.exp(terms.predictor)
        for score, means in zip(scores, terms.means, strict=True):
            score += risk * sets.by_row(sets.term_weights * means / terms.totals)
            score -= sets.at_own_event(means)
        return scores.T

    def score_products(self, theta: Floats, weights: Floats | None) -> Floats:
        return SubjectLikelihood.score_products(self, theta, weights)

    def score_totals(self, theta: Floats, groups: Indices) -> Floats:
        return SubjectLikelihood.score_totals(self, theta, groups)

    def profile(self, estimate: Estimate, j: int, held: Mask) -> Callable[[float], float]:
        return SubjectLikelihood.profile(self, estimate, j, held)


@dataclass(frozen=True, slots=True)
class PartialModel(SemiparametricModel):
    """Cox's model, with its coefficients from the partial likelihood."""

    is_partial: ClassVar[bool] = True

    @classmethod
    def of(cls, model: Model) -> PartialModel:
        return cls(**{field.name: getattr(model, field.name) for field in fields(cls)})

    def likelihood(
        self, cohort: Cohort, n_threads: int | None = None, near: Estimate | None = None
    ) -> PartialLikelihood:
        full = SemiparametricModel.likelihood(self, cohort, n_threads, near)
        return PartialLikelihood(full, self)

    def description(self, estimate: Estimate) -> list[str]:
        method = "partial likelihood with Efron's ties, as the strata are many and small"
        return [method, *SemiparametricModel.description(self, estimate)]

    def state(self, estimate: Estimate) -> dict[str, Any]:
        return SemiparametricModel.state(self, estimate) | {"partial_likelihood": True}

    def _estimate(
        self,
        likelihood: ProfileLikelihood,
        start: Floats | None,
        held: Mask | None,
        control: Control,
    ) -> Estimate:
        if not self.n_coef:
            curve = SemiparametricModel._estimate(self, likelihood, start, held, control)
            return curve._replace(loglik=likelihood(curve.theta).value)
        assert isinstance(likelihood, PartialLikelihood)
        held = self.held if held is None else held
        evaluate = partial(BoundedPoint, likelihood, np.zeros_like(held), held)
        start = self.rough_start() if start is None else start
        optimum = maximize(evaluate, start, **control.limits(max_iter=50))
        theta = optimum.params
        cov = invert(likelihood(theta).information, held) if optimum.converged else None
        if cov is None:  # the full likelihood has no maximum either, and can say why
            raise JointNotConverged(likelihood.maximise(start, held, control).point)
        curve = SemiparametricModel._estimate(self, likelihood, theta, np.ones_like(held), control)
        return curve._replace(cov=cov, loglik=optimum.value, n_iter=optimum.n_iter)


def partial_if_possible(model: Model, cohort: Cohort) -> PartialModel | None:
    """Cox regression on right-censored times in many strata becomes a `PartialModel`."""
    if isinstance(model, PartialModel):
        return model
    if type(model) is SemiparametricModel and model.kind == "ph" and is_right_censored(cohort):
        centres = many_centres(model, cohort)
        if centres is not None and not centres.levels:
            return PartialModel.of(model)
    return None
