"""Intervals for the baseline of a stratum with few events, which it can follow too closely.

Their scores then vanish, so a robust variance is at least that of independent subjects. And a
spline or piecewise hazard becomes a spike, with no doubt left about the times around it. So its
intervals also hold those under the shape of the stratum with the most events. Both are our own.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from icfast._typing import Floats
from icfast.inference.levels import normal_quantile
from icfast.inference.leverage import SINGULAR
from icfast.inference.sparse_effects import FEW_EVENTS
from icfast.inputs.cohort import Cohort
from icfast.models.base import Model
from icfast.models.centres import FEW_FOR_A_SHAPE, is_multistate
from icfast.models.estimate import Estimate
from icfast.models.fitted import Fitted
from icfast.models.variance import Moments, excess
from icfast.models.working import Parameters
from icfast.optimize.active_set import maximize_holding


def stratum_events(model: Model, likelihood: Any) -> tuple[Floats, Floats]:
    """Each stratum's events, and the design effect of their weighted total as a Poisson count."""
    events, total, squares = likelihood.of_rows(partial(_event_sums, model.n_strata), np.add)
    return events, squares / np.where(total > 0, total, 1.0)


def _event_sums(n_strata: int, cohort: Cohort) -> Floats:
    """Of the events' sampling weights, to the powers 0, 1 and 2."""
    (rows,), sampled = np.nonzero(cohort.upper < np.inf), cohort.sampling_weights
    strata = np.zeros(len(rows), np.intp) if cohort.strata is None else cohort.strata[rows]
    weights = np.ones(len(rows)) if sampled is None else sampled[rows]
    counts = (weights > 0) * (1.0 if cohort.counts is None else cohort.counts[rows])
    return np.array([np.bincount(strata, counts * weights**k, n_strata) for k in range(3)])


def with_least_variance(
    model: Model, likelihood: Any, working: Parameters, bread: Floats, cov: Floats, moments: Moments
) -> tuple[Floats, Moments]:
    """A sandwich `cov`, and its moments, in which the variances so raised count as known."""
    columns, _, is_intercept = (own[: len(cov)] for own in working)
    if len(of_strata := columns[is_intercept > 0]) != model.n_strata:
        return cov, moments
    (events, effects), cov = stratum_events(model, likelihood), cov.copy()
    for k in (sparse := np.flatnonzero(events < FEW_EVENTS)):
        own = np.ix_(*[(bread.diagonal() > 0) & (columns == of_strata[k])] * 2)
        cov[own] = at_least(cov[own], effects[k] * bread[own])
    return cov, moments.known(np.isin(columns, of_strata[sparse]))


def at_least(cov: Floats, least: Floats) -> Floats:
    """A variance that is no less than either, in any direction."""
    if not least.any():
        return cov
    return cov + excess(least, cov, least + SINGULAR * np.diag(least.diagonal()))


@np.errstate(all="ignore")
def widened(
    fit: Fitted, quantity: Callable[[Estimate], Floats], level: float, limits: tuple[Floats, Floats]
) -> tuple[Floats, Floats]:
    """`limits` for a quantity of each row, extended to those under the borrowed shape."""
    if not len(found := smoothed(fit)):
        return limits
    theta, step = found[0], normal_quantile(level) * found[1]
    ends = [quantity(fit.estimate.at(theta + side * step)) for side in (-1, 1)]
    return np.fmin(limits[0], np.fmin(*ends)), np.fmax(limits[1], np.fmax(*ends))


def smoothed(fit: Fitted, likelihood_of: Callable[[Model], Any] | None = None) -> Floats:
    """theta under the borrowed shape, and the errors of the levels that were fitted to it; empty
    if no stratum borrows. Found when first needed, and kept for a fit without its rows."""
    if fit.smoothed is None and _is_flexible(fit):
        if likelihood_of is not None:
            fit.smoothed = _smoothed(fit, likelihood_of(fit.spec.without_limit()))
        elif fit.rows is not None:
            fit.smoothed = _smoothed(fit, fit.spec.without_limit().likelihood(fit.rows))
    return np.zeros(0) if fit.smoothed is None else fit.smoothed


def _is_flexible(fit: Fitted) -> bool:
    """A single set of piecewise rates is Poisson's, and needs no other shape."""
    boundary = fit.estimate.boundary
    return boundary is not None and (fit.spec.n_strata > 1 or not boundary.are_rates)


@np.errstate(all="ignore")
def _smoothed(fit: Fitted, likelihood: Any) -> Floats:
    model: Any = fit.spec.without_limit()
    events, effects = stratum_events(model, likelihood)
    borrows = (events > 0) & (events <= FEW_FOR_A_SHAPE)
    if is_multistate(likelihood.cohort) or not borrows.any():
        return np.zeros(0)
    theta, errors = fit.estimate.theta.copy(), np.zeros(len(fit.estimate.theta))
    at = model.layout.split(np.arange(len(theta)))[1]
    lender = theta if events.max() > FEW_FOR_A_SHAPE else model.rough_start()
    theta[at[borrows]] = lender[at[events.argmax()]]
    theta, levels = np.where(model.held, fit.estimate.theta, theta), at[borrows, 0]
    held = model.held | ~np.isin(np.arange(len(theta)), levels)
    theta = maximize_holding(likelihood, theta, held, max_iter=30).params
    errors[levels] = np.sqrt(effects[borrows] / likelihood(theta).information.diagonal()[levels])
    return np.nan_to_num([theta, errors * ~held], posinf=0.0)
