"""Strata too small for a shape of their own, whose best curve is a step.

Such a step makes the density of an exact time infinite. On the scale of time it can also pin the
coefficients to whatever values line up two of the stratum's bounds. Neither is evidence, so these
rows are set aside. For predictions, the stratum is given the median shape of the others.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from icfast._typing import Floats, Mask
from icfast.inputs.cohort import Cohort
from icfast.models.base import Model
from icfast.models.diagnosis.causes import degenerate_strata, informative_rows, real_bounds
from icfast.models.estimate import Control, NotConverged
from icfast.models.limit import Limit
from icfast.optimize.active_set import maximize_holding
from icfast.optimize.ridge import Ridge

PINNED = 1e3  # times the usual information of a subject about a location
MAX_ROUNDS = 10
FAR = 50.0  # a standardised level at which no hazard is left
VALLEY_ERROR = 0.5  # in log-likelihood, from leaving the other parameters as they are


M = TypeVar("M", bound=Model)


def approach_limit(model: M, whole: Any, ridge: float, can_close_in: bool) -> tuple[M, Any, Floats]:
    """As `Model.near_limit`, for a `KernelLikelihood`."""
    control, n_strata = Control(max_iter=60, ridge=ridge), model.n_strata
    refuse_degenerate(model, whole, can_close_in)
    if n_strata == 1 or not can_close_in:
        return model, whole, model.maximise(whole, control).theta
    extents = whole.of_rows(partial(_extents, n_strata=n_strata), np.maximum)
    aside, likelihood = _share_a_point(extents), whole
    for _ in range(MAX_ROUNDS):
        if aside.all():
            break
        if aside.any():
            model = replace(
                model, limit=Limit.without(np.flatnonzero(aside), len(model.param_names))
            )
            likelihood = whole.of_model(model)
        theta = model.maximise(likelihood, control).theta
        if (more := _pinned(likelihood, theta) & ~aside).any():
            aside |= more
            continue
        lenders = ~aside & np.isfinite(extents[:2]).all(axis=0)
        if aside.any() and lenders.any():
            theta = _borrow_shapes(whole, theta, aside, lenders, ridge)
        return model, likelihood, theta
    raise NotConverged(model.rough_start(), whole)


def refuse_degenerate(model: Model, whole: Any, can_close_in: bool) -> None:
    """Raise `NotConverged` if no stratum's times determine a curve."""
    if whole.n_rows == len(rows := whole.cohort) and degenerate_strata(
        informative_rows(rows), model, can_close_in
    ):
        raise NotConverged(model.rough_start(), whole)


def has_a_step(cohort: Cohort, n_strata: int, can_close_in: bool) -> bool:
    """Whether some stratum's best curve is a step, perhaps at 0 or at infinity."""
    extents = _extents(cohort, n_strata)
    return bool(np.isinf(extents[:2]).any() or (can_close_in and _share_a_point(extents).any()))


def holds_small_shapes(model: Model, likelihood: Any) -> bool:
    """Whether some strata's shapes are fixed, among them all those that a step would fit."""
    is_held = likelihood.layout.split(model.held)[1][:, 1:].all(axis=1)
    if is_held.all() or not is_held.any():
        return bool(is_held.all())
    extents = likelihood.of_rows(partial(_extents, n_strata=model.n_strata), np.maximum)
    return bool(is_held[_share_a_point(extents)].all())


def follow_valleys(
    model: M,
    likelihood: Any,
    theta: Floats,
    valley: Callable[[Floats], Any],
    inputs: slice = slice(None),
) -> tuple[M, Floats]:
    """Take each stratum to the end of its `Baseline.valley`, unless that loses, to be held."""
    limit = model.limit or Limit.without(np.empty(0, np.intp), len(theta))
    least = likelihood(theta, 0).value - VALLEY_ERROR * likelihood.cohort.row_weights().mean()
    # The level is that of a typical event, from which an infinite effect can draw the centre away.
    rows = likelihood.cohort
    effects = model.effect(rows.covariates, theta[: model.n_coef])[rows.upper < np.inf]
    shift = np.median(effects) if len(effects) else 0.0
    for s, own in enumerate(likelihood.layout.split(np.arange(len(theta)))[1][:, inputs]):
        level = shift * (own == own[0])
        if s in limit.aside or (found := valley(theta[own] + level)) is None:
            continue
        far, direction = theta.copy(), np.zeros(len(theta))
        far[own], direction[own] = found[0] - level, found[1]
        if likelihood(far, 0).value > least:
            theta, limit = far, limit.with_more(own[:1], direction[None])
            model = replace(model, limit=limit)
    return model, theta


def without_hazard(model: Model, likelihood: Any, theta: Floats) -> Floats:
    """With no hazard in the strata without events.

    After late entries a curve that fell only before them would fit as well, and predict nonsense.
    """
    if model.n_strata == 1:
        return theta
    extents = likelihood.of_rows(partial(_extents, n_strata=model.n_strata), np.maximum)
    own = likelihood.layout.split(np.arange(len(theta)))[1][extents[1] == -np.inf]
    if not len(own):
        return theta
    moved = theta.copy()
    moved[own] = model.rough_start()[own]
    moved[own[:, 0]] = FAR if model.kind == "aft" else -FAR
    least = likelihood(theta, 0).value - VALLEY_ERROR * likelihood.cohort.row_weights().mean()
    return moved if likelihood(moved, 0).value >= least else theta


def _extents(cohort: Cohort, n_strata: int) -> Floats:
    """(3, strata): the latest lower bound, minus the earliest upper, and whether any is exact."""
    lower, upper = real_bounds(cohort)
    extents = np.full((3, n_strata), -np.inf)
    by_row = np.where(lower > cohort.origin, lower, -np.inf), -upper, lower == upper
    assert cohort.strata is not None
    for extent, values in zip(extents, by_row, strict=True):
        np.maximum.at(extent, cohort.strata, values.astype(float))
    return extents


def _share_a_point(extents: Floats) -> Mask:
    """Which strata a step would fit perfectly, other than one at 0 or at infinity."""
    last, first, has_exact = extents[0], -extents[1], extents[2] > 0
    return np.isfinite(last - first) & ((last < first) | ((last == first) & has_exact))


def _pinned(likelihood: Any, theta: Floats) -> Mask:
    """Which strata's curves have closed in on some of their bounds."""
    rows, layout = likelihood.cohort, likelihood.layout
    sizes = np.bincount(rows.strata, rows.row_weights(), layout.n_strata)
    each = layout.split(likelihood(theta).information.diagonal())[1][:, 0] / sizes
    used = each > 0
    if not used.any():
        return used
    usual = np.quantile(each[used], 0.5, weights=sizes[used], method="inverted_cdf")
    return each > PINNED * max(usual, 1.0)


def _borrow_shapes(
    likelihood: Any, theta: Floats, aside: Mask, lenders: Mask, ridge: float
) -> Floats:
    """theta, with the `aside` strata placed by their own rows, under the lenders' median shape."""
    layout = likelihood.layout
    theta, held = theta.copy(), np.ones(len(theta), bool)
    intercepts = layout.split(theta)[1]
    intercepts[aside] = np.median(intercepts[lenders], axis=0)
    layout.split(held)[1][aside, 0] = False
    return maximize_holding(Ridge(likelihood, ridge), theta, held, max_iter=30).params
