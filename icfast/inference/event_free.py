"""Confidence intervals for what is predicted of a level or stratum without events.

Its estimated hazard is 0. The other end is the hazard at which all its subjects would stay
event-free with the probability of one tail, such as 2.5% (Geyer 2009, Electronic Journal of
Statistics 3); for equal follow-up that is Clopper and Pearson's limit. It is reached by an offset.
A stratum's shape is unknown too, so there the limit is the most extreme over a grid of shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.distributions.base import Distribution
from icfast.inference.levels import tail_probabilities
from icfast.inference.wald import design_effect
from icfast.inputs.cohort import Cohort
from icfast.inputs.new_rows import NewRows
from icfast.models.estimate import Estimate
from icfast.models.fitted import Fitted
from icfast.models.limit import LEAK, EventFree

FALLS = -np.log([0.5, 0.05, 0.025, 0.005, 1e-6])  # in log-likelihood, at which offsets are found
GRID = np.linspace(-4.0, 4.0, 17)  # of each standardised shape parameter, or log of a root
FARTHEST, BISECTIONS = 32.0, 40  # on the inverse hyperbolic sine of an offset
AGREES = 1e-3

Measure = Callable[[Distribution], Floats]


@np.errstate(all="ignore")
def narrowed(
    fit: Fitted,
    rows: NewRows,
    given: Floats | None,
    level: float,
    measure: Measure,
    limits: tuple[Floats, Floats],
    never: Floats | float,
) -> tuple[Floats, Floats]:
    """`limits`, with those of rows in groups without events replaced.

    The measure falls as the hazard rises, and is `never` without any hazard.
    """
    if (groups := tabulated(fit)) is None:
        return limits
    group = _positions(_keys(fit.spec, rows, groups.strata), groups.keys)
    (own,) = np.nonzero(np.broadcast_to(group >= 0, len(limits[0])))
    if not len(own):
        return limits
    if len(rows) > 1:
        rows, group = rows.take(own), group[own]
        given = given[own] if given is not None and len(given) > 1 else given
    from scipy.interpolate import make_interp_spline

    by_fall = make_interp_spline(np.log(FALLS), groups.offsets, 1, axis=2)
    offsets = by_fall(np.log(-np.log(tail_probabilities(level)[0])))[:, group]

    def under(estimate: Estimate, offset: Floats) -> Floats:
        d = fit.spec.distribution(_earliest(fit, estimate), _moved(rows, offset))[:, None]
        return measure(d if given is None else d.given(given))

    first, second, *shaped = map(under, _candidates(fit, groups.strata), offsets)
    is_stratum = (groups.keys.imag > 0)[group, None]
    least = np.where(is_stratum, np.fmin.reduce([first, *shaped]), first)
    (low, high), never = np.array(limits), np.broadcast_to(never, limits[0].shape)[own]
    # What still moves along the flat directions rests on some other unknown. And an offset says
    # nothing of a time when the baseline has no hazard.
    is_known = (is_stratum | np.isclose(first, second, AGREES, 0.0)) & (least < never)
    low[own], high[own] = np.where(is_known, [least, never], [low[own], high[own]])
    return low, high


@np.errstate(all="ignore")
def tabulated(fit: Fitted) -> EventFree | None:
    """Found when first needed, and kept for a fit that will not have its rows."""
    model, cohort = fit.spec, fit.rows
    if fit.event_free is not None or model.limit is None or cohort is None:
        return fit.event_free
    if not _are_plain(cohort):
        return None
    is_used = cohort.row_weights() > 0
    has_event = (cohort.upper < np.inf) & is_used
    strata = np.zeros(len(cohort), np.intp) if cohort.strata is None else cohort.strata
    empty = np.setdiff1d(strata, strata[has_event])
    keys = _keys(model, cohort, empty)
    if not model.has_density:  # whose stratum without events has no curve, and needs no limit
        is_used &= keys.imag == 0
    free = np.setdiff1d(keys[is_used], keys[has_event])
    if not 0 < len(free) <= len(model.limit.at):  # more are a covariate's values, not groups
        return None
    group = _positions(keys, free)
    # Once nobody else is known to be event-free, the baseline may be infinite.
    ends = np.full(model.n_strata, -np.inf)
    np.maximum.at(ends, strata[is_used & (group < 0)], cohort.lower[is_used & (group < 0)])
    ends[empty] = np.inf
    (own,) = np.nonzero(is_used & (group >= 0))
    rows = cohort.take(own)
    rows.lower = np.minimum(rows.lower, np.nextafter(ends, -np.inf)[strata[own]])
    offsets = [_offsets(fit, each, rows, group[own]) for each in _candidates(fit, empty)]
    fit.event_free = EventFree(free, empty, np.array(offsets))
    return fit.event_free


def _are_plain(cohort: Cohort) -> bool:
    """Whether the rows are independent, and only a low hazard can explain their lack of events."""
    others = cohort.frailty, cohort.episodes, cohort.cutoff, cohort.origin_window
    return all(x is None for x in (*others, cohort.cause, cohort.exit)) and not cohort.predictors


def _keys(model: Any, rows: NewRows | Cohort, empty: Indices) -> Any:
    """Alike for rows that go to the limit together: their drift, and i (1 + any empty stratum)."""
    direction = model.limit.any_direction[: model.n_coef]
    X = rows.covariates if isinstance(rows, Cohort) else rows.X
    drift = model.effect(X, direction * (abs(direction) > LEAK)).round(8)
    strata = 0 if rows.strata is None else rows.strata
    return drift + 1j * np.where(np.isin(strata, empty), strata + 1, 0)


def _positions(keys: Any, known: Any) -> Indices:
    at = np.minimum(known.searchsorted(keys), len(known) - 1)
    return np.where(known[at] == keys, at, -1)


def _candidates(fit: Fitted, empty: Indices) -> Iterator[Estimate]:
    """The estimate; another that fits as well; and then with each shape for the empty strata."""
    model: Any = fit.spec
    estimate, theta = fit.estimate, fit.estimate.theta
    yield estimate
    yield estimate.at(theta + model.limit.any_direction)
    if not (len(empty) and model.has_density):
        return
    shapes = model.layout.split(np.arange(len(theta)))[1][empty, 1:]
    is_free: Mask = ~model.without_limit().held
    is_root, start = model.floors == 0, theta.copy()
    start[shapes] = np.where(is_free, np.where(is_root, 0.0, model.rough_start()), theta)[shapes]
    for at in shapes.T:
        # A piecewise baseline's roots sum to their number, so these hold each piece alone.
        for value in (shapes.shape[1] + 1) * np.exp(1.5 * GRID) if is_root[at[0]] else GRID:
            moved = start.copy()
            moved[at] += value * is_free[at]
            yield estimate.at(moved)


def _offsets(fit: Fitted, estimate: Estimate, rows: Cohort, group: Indices) -> Floats:
    """(groups, falls): at which each group's rows lose so much log-likelihood, by bisection."""
    size = (group.max() + 1) * len(FALLS)
    cell = (group[:, None] * len(FALLS) + np.arange(len(FALLS))).ravel()
    rows = rows.take(np.arange(len(rows)).repeat(len(FALLS)))
    start = rows.origin if rows.entry is None else rows.entry
    times = np.array(np.broadcast_arrays(start, np.maximum(rows.lower, start)))
    weights, wanted = rows.row_weights() / design_effect(fit), np.resize(FALLS, size)
    towards_risk = -1.0 if fit.spec.kind == "aft" else 1.0
    found, step = np.zeros(size), FARTHEST
    for _ in range(BISECTIONS):
        moved = _moved(rows, towards_risk * np.sinh(found)[cell])
        before, after = fit.spec.distribution(estimate, moved).cumulative_hazard(times)
        falls = np.bincount(cell, weights * (after - before), size)
        found += np.where(falls < wanted, 1, -1) * (step := step / 2)
    return towards_risk * np.sinh(found).reshape(-1, len(FALLS))


def _moved(rows: Any, offset: Floats) -> Any:
    return replace(rows, offset=offset if rows.offset is None else offset + rows.offset)


def _earliest(fit: Fitted, estimate: Estimate) -> Estimate:
    """With each jump at the start of its interval, and a stratum's first at the origin."""
    if (jumps := estimate.jumps) is None:
        return estimate
    is_first = np.diff(jumps.strata, prepend=-1) > 0
    starts = np.where(is_first & fit.spec.positive, 0.0, jumps.intervals[:, 0])
    ends = np.minimum(np.nextafter(starts, np.inf), jumps.intervals[:, 1])
    return estimate._replace(jumps=jumps._replace(intervals=np.c_[starts, ends]))
