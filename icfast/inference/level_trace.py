"""Tabulates the profile likelihood of a level that the data may hide, for `level_profile`.

Under right truncation only F(t) / F(cutoff) is seen. As the cumulative hazard falls to 0 its level
cancels from that, and so do the coefficients. Delayed entry likewise hides the start of a flexible
baseline. Under short follow-up a long tail fits as well as cure does (Li, Taylor and Sy 2001,
Statistics and Probability Letters 54), and as the cure fraction falls to 0 its odds ratios lose all
meaning. Strata each have such a ridge, and the effects move along all of them at once, so there the
effects are profiled too.

Cox's cure model presumes that events end with the last one seen, so its own likelihood hides that
doubt. So it is fitted again without that, at the cure fraction of a model whose heavy tail lets
events go on: see `cure_tail`. From there its parameters follow that model's profile.
"""

from __future__ import annotations

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Indices, Mask
from icfast.inference.cure_tail import with_pareto_tail
from icfast.inference.level_profile import design_effect, hides_level
from icfast.inference.shrinkage import NEGLIGIBLE
from icfast.models.cure.hazards import cure_block, logit_design
from icfast.models.estimate import DEFAULTS, Estimate
from icfast.models.likelihood import defined
from icfast.models.solver import Solver
from icfast.models.variance import LevelProfile, Variance
from icfast.optimize.active_set import maximize_holding
from icfast.optimize.ridge import Ridge

METHOD = "intervals widened by the profile likelihood of the {}"
PRECISE_LEVEL, PRECISE_LOGIT = 0.02, 0.1  # standard errors within which a likelihood is quadratic
STRAIGHT = 0.05  # a root this near to Wald's, in proportion, at 2 standard errors, is as good
ROOT_STEP, LAST_ROOT = 0.5, 4.0
FARTHEST = 7.0  # at a thousandth of the hazard, the likelihood has all but reached its limit
RIDGE = 1e-6  # keeps finite any other parameter that would run away
VAGUE = 1e3  # the variance of a standardised parameter that has done so
WIDER = 10  # than a prior, is a ridge that hardly moves a profile but still lets each fit settle
MAX_STEPS = 32
SHORTEST = 1 / 16  # of the first step; a root that leaps within that has a break
MAX_STRATA = 10  # whose levels are each profiled

Point = tuple[float, Floats, Floats, float]  # one row of a `LevelProfile`


def with_level_profile(
    model: Any, likelihood: Any, estimate: Estimate, variance: Variance
) -> Variance:
    """`variance`, with the profile of each stratum's levels unless that is nearly quadratic."""
    rows, traced = likelihood.cohort, dict[str, list[Point]]()
    each, are_few = np.eye(len(estimate.theta)), model.n_strata <= MAX_STRATA

    def levels(at: Indices, combinations: Floats, precise: float) -> list[Level]:
        with np.errstate(all="ignore"):
            units = design_effect(estimate, variance, combinations) ** 0.5
        every = (Level(*own, precise) for own in zip(at, combinations, units, strict=True))
        return [level for level in every if not model.without_limit().held[level.j]]

    def points(levels: list[Level]) -> list[Point]:
        traces = (_Trace(model, likelihood, estimate, level) for level in levels)
        return [point for trace in traces for point in trace.points()]

    def finite(at: Indices, precise: float) -> list[Level]:
        return [own for own in levels(at, each[at], precise) if not own.is_lost(model)]

    if hides_level(model, rows) and are_few:
        at = model.layout.split(np.arange(len(each)))[1][:, 0]
        traced["baseline's level"] = points(finite(at, PRECISE_LEVEL))
    if "cure" in model.encoding.predictors:
        mean, at = np.average(logit_design(model, rows), 0, rows.weights), cure_block(model)[2]
        logits = np.tile(mean, (len(at), 1))  # each stratum's, at the mean covariates
        logits[:, at] = np.eye(len(at))
        fractions, effects = levels(at, logits, PRECISE_LOGIT) * are_few, []
        is_vague = (estimate.cov.diagonal()[at] > PRECISE_LOGIT**2) | model.held[at]
        if len(at) > 1 and (is_vague.any() or not model.has_density):
            effects = finite(np.flatnonzero(model.is_effect), 0.0)
        if model.has_density:
            traced |= {"cure fraction": points(fractions), "effects": points(effects)}
        else:
            traced["cure fraction under a Pareto tail"] = _borrowed(
                model, likelihood, estimate, mean, fractions + effects
            )
    if not any(traced.values()):
        return variance
    method = METHOD.format(" and the ".join(name for name, own in traced.items() if own))
    profile = LevelProfile(*map(np.array, zip(*chain(*traced.values()), strict=True)))
    return variance._replace(method=f"{variance.method}; {method}", profile=profile)


class Level(NamedTuple):
    """`combination` @ theta, in which theta[j] counts once."""

    j: int
    combination: Floats
    unit: float  # the root of its design effect
    precise: float  # a standard error within which it needs no profile

    def is_lost(self, model: Any) -> bool:
        """Whether it has no finite estimate."""
        return model.limit is not None and bool(model.limit.moves(self.combination))


def _borrowed(
    cox: Any, own: Any, estimate: Estimate, logit: Floats, levels: list[Level]
) -> list[Point]:
    """The profile under Pareto's tail, moved to pass through Cox's best point at its cure fraction.

    `logit` @ theta is the mean logit of that fraction. If Cox's model takes some group to have no
    cure, the baseline has absorbed that group's plateau, and the profile stays where it is.
    """
    start, is_absorbed = estimate.theta, _is_absorbed(cox, logit)
    if is_absorbed:
        start, cox = cox.rough_start(), cox.without_limit()
    if not (levels := [level for level in levels if not level.is_lost(cox)]) or not cox.positive:
        return []
    assert estimate.jumps is not None
    model, rows = with_pareto_tail(cox, estimate.jumps, own.cohort)
    likelihood, points = model.likelihood(rows, own.n_threads), list[Point]()
    at: Indices = np.array([*map(model.param_names.index, cox.param_names)])
    prior = Solver.of(likelihood, DEFAULTS).subject_weight  # a unit normal's information
    if (best := _near_maximum(model, likelihood, at, start, prior)) is None:
        return []
    shift = (estimate.theta - best.theta[at]) * (not is_absorbed)
    if logit @ shift > NEGLIGIBLE * (logit @ estimate.cov @ logit) ** 0.5:  # the tail matters
        shift = cox.without_limit().with_open_tail(own, best.theta[at], cox.held) - best.theta[at]
    for j, combination, *rest in levels:
        level = Level(at[j], combination @ np.eye(len(best.theta))[at], *rest)
        trace = _Trace(model, likelihood, best, level, prior * (cox.n_strata > 1), reported=at)
        found = trace.points() or trace.straight()
        points += [(r, x[at] + shift, cov[np.ix_(at, at)], end) for r, x, cov, end in found]
    return points


def _is_absorbed(cox: Any, logit: Floats) -> bool:
    if cox.limit is None or cox.fixed or cox.limit.affected[: cox.n_coef].any():
        return False
    return bool(cox.limit.moves(logit))


@np.errstate(all="ignore")
def _near_maximum(
    model: Any, likelihood: Any, at: Indices, values: Floats, prior: float
) -> Estimate | None:
    """The maximum may be infinite, or a whole ridge. So this has its value, but is the mode under a
    normal `prior` about the best point that has these `values`."""
    start, given, evaluate = model.rough_start(), model.held.copy(), defined(likelihood)
    start[at], given[at] = values, True
    found = _best_given(evaluate, _best_given(evaluate, start, given).params, model.held, prior)
    if not found.point.is_finite():
        return None
    cov = _inverse(found.point.expansion.information, ~model.held, np.eye(len(start)))
    return Estimate(found.params, cov, _best_given(evaluate, found.params, model.held).value, 0)


@np.errstate(all="ignore")
def _best_given(evaluate: Any, start: Floats, held: Mask, ridge: float = RIDGE) -> Any:
    ridged = Ridge(evaluate, ridge, centre=start)
    return maximize_holding(ridged, start, held, max_iter=30, tolerance=1e-3)


def _inverse(information: Floats, free: Mask, to_theta: Floats, prior: float = 0.0) -> Floats:
    """The covariance of theta, which is vast where the information is singular."""
    values, vectors = np.linalg.eigh(information[np.ix_(free, free)])
    axes = to_theta[:, free] @ vectors
    return axes / np.maximum(abs(values), max(1e-12 * abs(values).max(initial=0.0), prior)) @ axes.T


class _Trace:
    """The profile of one level. It is held by making it the parameter j.

    It ends, open, where another parameter runs away. If those have profiles of their own, the
    information of a `prior` keeps their variances finite instead.

    A stand-in, of which only some parameters are `reported`, is rough. Its last hazard may grow
    without end, so it accepts an unsettled point whose root has hardly risen. Its hazards between
    two visits may be unknown, which does not end it.
    """

    def __init__(
        self,
        model: Any,
        likelihood: Any,
        estimate: Estimate,
        level: Level,
        prior: float = 0.0,
        reported: Indices | None = None,
    ) -> None:
        self.prior, self.is_rough = prior, reported is not None
        self.reported = slice(None) if reported is None else reported
        self.model, self.likelihood, self.estimate = model, defined(likelihood), estimate
        (self.j, self.of_theta, self.unit, self.precise), self.is_lost = level, level.is_lost(model)
        self.held: Mask = (model.without_limit() if self.is_lost else model).held.copy()
        self.held[self.j], self.to_theta = True, np.eye(len(self.held))
        is_infinite = np.isinf(model.reported(estimate.theta)) & model.is_effect
        self.infinite = np.setdiff1d(np.flatnonzero(is_infinite), self.j)
        self.to_theta[self.j] += self.to_theta[self.j] - self.of_theta
        along = estimate.cov @ self.of_theta
        variance = max(float(self.of_theta @ along), 0.0)
        self.se, self.trend = self.unit * variance**0.5, along / (variance or 1.0)
        self.centre = 0.0, estimate.theta, estimate.cov - np.outer(self.trend, along), 0.0

    def points(self) -> list[Point]:
        """None, if Wald's intervals serve."""
        if self.is_lost:
            return self._from_below() if self.of_theta @ self.estimate.theta < 0 else []
        if self.se <= self.precise or self._is_quadratic():
            return []
        step = ROOT_STEP * min(self.se, 1.0)
        below, above = (self._outwards(self.centre, self.trend, s, step, FARTHEST) for s in (-1, 1))
        return below[::-1] + above[1:]

    def straight(self) -> list[Point]:
        """Those of a quadratic likelihood."""
        (_, theta, cov, _), roots = self.centre, LAST_ROOT * np.arange(-1.0, 2.0)
        return [(r * self.unit, theta + r * self.se * self.trend, cov, 0.0) for r in roots]

    @np.errstate(all="ignore")
    def at(self, start: Floats, level: float | None = None) -> tuple[Point, bool]:
        """The best point at the start's level, or this; and whether it was reached."""
        level = float(self.of_theta @ start) if level is None else level
        start, to_theta = np.where(np.arange(len(start)) == self.j, level, start), self.to_theta

        def evaluate(params: Floats, order: int = 2) -> Quadratic:
            point = self.likelihood(to_theta @ params, order)
            information = to_theta.T @ point.information @ to_theta
            return Quadratic(point.value, point.rounding, point.gradient @ to_theta, information)

        # An infinite effect's finite stand-in may have to go further out as the level moves.
        held = self.held & ~np.isin(np.arange(len(start)), self.infinite)
        found = _best_given(evaluate, start, held, max(RIDGE, self.prior / WIDER**2))
        if not found.point.is_finite():
            return (np.inf, to_theta @ start, self.centre[2], 0.0), False
        cov = _inverse(found.point.expansion.information, ~self.held, to_theta, self.prior)
        root = max(2 * (self.estimate.loglik - found.value), RIDGE**2) ** 0.5
        return (root, to_theta @ found.params, cov, 0.0), found.converged

    def _is_quadratic(self) -> bool:
        starts = (self.estimate.theta + 2 * side * self.se * self.trend for side in (-1, 1))
        roots = (self.at(start)[0][0] for start in starts)
        return all(abs(root / (2 * self.unit) - 1) < STRAIGHT for root in roots)

    def _from_below(self) -> list[Point]:
        """For an estimate of minus infinity. A negative root parts this from another stratum's."""
        theta, limit = self.estimate.theta, self.model.limit
        way = limit.directions[abs(limit.directions @ self.of_theta).argmax()]
        way = way / (self.of_theta @ way)
        # Some groups may keep their cure, or all may lose it together.
        neutral = np.where(limit.moves(np.eye(len(theta))), self.model.rough_start(), theta)
        starts = theta - way * (FARTHEST + self.of_theta @ theta), neutral
        root, theta, cov, _ = min((self.at(x, -FARTHEST)[0] for x in starts), key=lambda p: p[0])
        if root == np.inf:
            return []
        rest = self._outwards((root, theta, cov, 1.0), way, 1, 1.0, 2 * FARTHEST)
        return [(-RIDGE, theta, cov, 0.0), *rest]

    def _outwards(
        self, first: Point, trend: Floats, side: int, step: float, farthest: float
    ) -> list[Point]:
        """In steps that each raise the root by about `ROOT_STEP`."""
        points, rise, shortest = [first], ROOT_STEP * self.unit, SHORTEST * step
        for _ in range(MAX_STEPS):
            before, last, last_cov, _ = points[-1]
            start = last + side * step * trend
            (root, theta, cov, _), is_reached = self.at(start)
            if not (is_reached or (self.is_rough and root < abs(before) + 2 * rise)):
                trend, step = np.eye(len(theta))[self.j], step / 2
                continue
            if root > abs(before) + 2 * rise and step > shortest:  # off the end of a plateau
                step /= 2
                continue
            points.append((side * root, theta, cov, 0.0))
            if root > LAST_ROOT * self.unit:
                return points
            has_fled = cov.diagonal() > np.maximum(2 * last_cov.diagonal(), VAGUE)
            if has_fled[self.reported].any() or abs(self.of_theta @ (theta - first[1])) > farthest:
                break
            trend = (theta - last) / (side * step)
            step = min(step * rise / max(root - abs(before), rise / 2), 1.0)
        return [*points[:-1], (*points[-1][:3], 1.0)]
