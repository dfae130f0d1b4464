"""Fits a model whose likelihood has no single finite maximum, at the limit that it tends to.

Along a *direction of recession* d, l(theta + s d) never falls as s grows. In the limit some rows
are certain, and the others give the rest of the parameters their usual estimates (Geyer 2009,
Electronic Journal of Statistics 3). At the supremum such directions are the null space of the
information, which finds them for any model.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._blas import quiet_blas
from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Indices, Mask
from icfast.models.base import Model
from icfast.models.estimate import DEFAULTS, Control, Estimate, NotConverged
from icfast.models.likelihood import defined
from icfast.models.limit import LEAK, Limit
from icfast.optimize.active_set import maximize_holding
from icfast.optimize.ridge import Ridge

# Each is a multiple of the subjects' total weight, as the rounding error of the information is.
RIDGE = 1e-11  # enough to give every parameterisation a maximum
DAMPING = 1e-13
FLAT = (1e-9, 1e-7, 1e-5)  # curvatures; each is tried if the one before leaves no maximum
NO_LOSS = 1e-9  # of log-likelihood
MAX_STEPS = 40
PATIENCE = 5  # for points at which a nonparametric baseline has no maximum


def find_limit(
    model: Model, likelihood: Any, failure: NotConverged
) -> tuple[Model, Estimate] | None:
    """The model with its `limit`, and the estimate there; None if that is of no use."""
    weight = total_weight(likelihood)
    with suppress(NotConverged), np.errstate(all="ignore"):
        model, likelihood, theta = model.near_limit(likelihood, failure, RIDGE * weight)
        known = model.limit or Limit.without(np.empty(0, np.intp), len(theta))
        if model.closes_in(theta, likelihood.cohort):  # going further would only climb rounding
            failure.perfect = theta
            return None
        failed: tuple[list[int], float] = [], -np.inf  # what was last held, and the value there
        for flat in FLAT:
            theta, point = _level_off(likelihood, theta, model.held, DAMPING * weight)
            if abs(point.value) < NO_LOSS * weight or model.closes_in(theta, likelihood.cohort):
                failure.perfect = theta
                return None
            if not point.is_finite() or (failure.falling and model.n_strata == 1):
                return None
            limit = known.with_more(*_flat_directions(point.information, model.held, flat * weight))
            if limit.at.tolist() == failed[0] and point.value <= failed[1] + point.rounding:
                continue
            limited, failed = model, (limit.at.tolist(), point.value)
            if len(limit.at):
                signs = _signs(model, likelihood, theta, limit, point.value - NO_LOSS * weight)
                limited = replace(model, limit=limit._replace(signs=signs))
                if not limited.is_of_use(theta, likelihood.cohort):
                    return None
            with suppress(NotConverged):
                estimate = limited.maximise_from(likelihood, theta, Control(max_iter=50))
                if not _is_curved(likelihood, estimate, weight):
                    continue
                if limited.limit is None:  # an ordinary maximum, for an ordinary likelihood to hold
                    fresh = likelihood.of_model(limited)
                    estimate = limited.maximise_from(fresh, estimate.theta, DEFAULTS)
                return limited, estimate
    return None


def supremum(model: Model, likelihood: Any, failure: NotConverged) -> float:
    """Of the log-likelihood, where `find_limit` has no estimate to report; or `NotConverged`."""
    weight = total_weight(likelihood)
    with np.errstate(all="ignore"):
        model, likelihood, theta = model.near_limit(likelihood, failure, RIDGE * weight)
        theta, point = _level_off(likelihood, theta, model.held, DAMPING * weight)
    if not point.is_finite() or model.closes_in(theta, likelihood.cohort):
        raise failure
    return float(point.value)


def _is_curved(likelihood: Any, estimate: Estimate, weight: float) -> bool:
    """Whether the least curvature is real, and not the error of the information."""
    variances = estimate.cov.diagonal()
    if variances.max(initial=0.0) * FLAT[-1] * weight < 1:
        return True
    j = variances.argmax()
    step = estimate.cov[j] / variances[j] * min(variances[j] ** 0.5, 10.0)
    least = estimate.loglik - 0.01 * step[j] ** 2 / variances[j]
    return all(defined(likelihood)(estimate.theta + s, 0).value < least for s in (step, -step))


def total_weight(likelihood: Any) -> float:
    rows = likelihood.cohort  # perhaps a sample
    return float(rows.row_weights().mean()) * getattr(likelihood, "n_rows", len(rows))


def _level_off(
    likelihood: Any, theta: Floats, held: Mask, damping: float
) -> tuple[Floats, Quadratic]:
    """Go on until nothing is gained, in damped steps that leave the level directions alone."""
    evaluate = Ridge(defined(likelihood, PATIENCE), 0.0, damping)
    optimum = maximize_holding(evaluate, theta, held, max_iter=MAX_STEPS, max_flat=0)
    return optimum.point.params, optimum.point.expansion


def _flat_directions(information: Floats, held: Mask, flat: float) -> tuple[Indices, Floats]:
    """The parameters that a pivoted Cholesky factorisation leaves over, and their directions."""
    from scipy.linalg import lapack, solve_triangular

    (free,) = (~held).nonzero()
    matrix = information[np.ix_(free, free)]
    with quiet_blas(matrix.size):
        factor, order, rank, _ = lapack.dpstrf(matrix, tol=flat)
        rank *= bool(matrix.diagonal().max(initial=0.0) > flat)  # the first pivot is not tested
        kept, left = order[:rank] - 1, np.sort(order[rank:] - 1)
        upper, pulls = factor[:rank, :rank], matrix[np.ix_(kept, left)]
        follow = solve_triangular(upper, solve_triangular(upper, pulls, trans="T"))
    directions = np.zeros((len(left), len(held)))
    directions[:, free[kept]] = np.where(abs(follow) > LEAK / 100, -follow, 0.0).T
    directions[np.arange(len(left)), free[left]] = 1.0
    return free[left], directions


def _signs(model: Model, likelihood: Any, theta: Floats, limit: Limit, least: float) -> Floats:
    """A direction leads to infinity if the likelihood falls below `least` only on the way back."""

    def is_level(point: Floats, if_unknown: bool) -> bool:
        try:
            return bool(likelihood(point, 0).value >= least)
        except NotConverged:
            return if_unknown

    jacobian, travelled = model.jacobian(theta), (theta - model.rough_start())[limit.at]
    travelled *= [not is_level(theta - step, False) for step in (travelled * limit.directions.T).T]
    # A level between two others, each infinitely far from it, can go on only as they do. One
    # alone has nothing to meet, and so far out a risk set's sums are lost in rounding.
    is_several = np.count_nonzero(travelled) > 1
    if is_several and not is_level(theta + travelled @ limit.directions, False):
        travelled *= [is_level(theta + step, True) for step in (travelled * limit.directions.T).T]
    drift = jacobian @ (travelled @ limit.directions)
    infinite = abs(drift) > 100 * LEAK * abs(jacobian).max(axis=1)
    infinite &= (drift > 0) | (model.floors == -np.inf)
    return np.where(limit.moves(jacobian), np.where(infinite, np.sign(drift), np.nan), 0.0)
