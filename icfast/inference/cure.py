"""The cure fraction, and its profile-likelihood interval {pi: 2 (l - l_p(pi)) <= z^2}.

Short follow-up leaves a long, level ridge towards pi = 0 (Li, Taylor and Sy 2001, Statistics and
Probability Letters 54). The curvature at the maximum hides it, so Wald intervals undercover.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._typing import Floats
from icfast.inference import level_profile
from icfast.inference.delta import LINKS
from icfast.inference.level_trace import MAX_STRATA, PRECISE_LOGIT, RIDGE
from icfast.inference.levels import t_quantile
from icfast.inference.profile import invert_ratio
from icfast.inputs.encoding import NewRows
from icfast.models.cure.hazards import cure_block, logit_design
from icfast.models.fitted import Fitted
from icfast.models.likelihood import defined
from icfast.optimize.active_set import BoundedPoint, maximize_holding
from icfast.optimize.ridge import Ridge

EXTREME = 12.0  # a logit beyond which the fraction is as good as 0 or 1
FIRST_STEP = 0.5
LONGEST_STEP, SETTLED = 3.0, 1e-4  # in standardised parameters; the error is about the square
MAX_STEPS = 8

as_fraction = LINKS["logit"].back


@np.errstate(all="ignore")
def profile_limits(fit: Fitted, rows: NewRows, level: float) -> tuple[Floats, Floats]:
    model, estimate, design = fit.spec, fit.estimate, logit_design(fit.spec, rows)
    plain, own = (((design @ cov) * design).sum(axis=1) for cov in (estimate.cov, fit.variance.cov))
    t = t_quantile(level, fit.variance.df(design))
    ends = design @ estimate.theta + np.c_[[-1, 1]] * t * np.sqrt(own)
    is_doubtful = plain > PRECISE_LOGIT**2
    if model.limit is not None:
        is_doubtful |= model.limit.moves(design)
    if fit.correction or _is_fixed(fit):
        is_doubtful[:] = False  # the estimate is not the maximum along the profile
    doubtful = np.flatnonzero(is_doubtful)
    _, first, alike = np.unique(design[doubtful], axis=0, return_index=True, return_inverse=True)
    z = t * np.sqrt(np.where(plain > 0, own / plain, 1.0))  # adjusted for the design effect
    likelihood = defined(fit.subject_likelihood()) if len(doubtful) else None
    found = [_profile_logit(fit, likelihood, design[row], z[row]) for row in doubtful[first]]
    ends[:, doubtful] = np.reshape(found, (-1, 2))[alike].T
    low, high = as_fraction(ends)
    if model.has_density:
        return low, high
    least, most = _under_heavy_tail(fit, rows, level)
    # Cox's fraction is the higher of the two, unless its baseline has absorbed a plateau.
    return np.fmin(low, least), high if model.limit is None else np.fmax(high, most)


def least_fraction(fit: Fitted, rows: NewRows, level: float) -> Floats:
    """The lower limit if events go on after the last one seen, which Cox's likelihood denies."""
    return _under_heavy_tail(fit, rows, level)[0]


@np.errstate(all="ignore")
def _under_heavy_tail(fit: Fitted, rows: NewRows, level: float) -> Floats:
    """(2, rows): both limits."""
    design, profile = logit_design(fit.spec, rows), fit.variance.profile
    if profile is None or fit.spec.n_strata > MAX_STRATA:  # then known only if the user fixed it
        return np.repeat([[float(_is_fixed(fit))], [0.0]], len(rows), axis=1)
    effect = level_profile.design_effect(fit.estimate, fit.variance, design)
    z = t_quantile(level, fit.variance.df(design)) * effect**0.5
    ends = level_profile.limits(profile, lambda theta: (design @ theta, design), z)
    return as_fraction(np.array(ends))


def has_short_plateau(fit: Fitted, stratum: int, end: float) -> bool:
    """Whether a Cox cure model has too few subjects past the `end` of its last jump to fill one of
    the `visit_windows`. That jump is infinite by assumption, so only the curve before it holds."""
    if "cure" not in fit.spec.encoding.predictors:
        return False
    rows = fit.cohort
    counts = rows.row_counts() * (True if rows.strata is None else rows.strata == stratum)
    return bool(counts @ (rows.lower >= end) < counts.sum() ** (2 / 3))


def _is_fixed(fit: Fitted) -> bool:
    return any(name.startswith("cure:intercept") for name in fit.spec.fixed)


def _profile_logit(fit: Fitted, likelihood: Any, combination: Floats, z: float) -> list[float]:
    ends = [_by_newton(fit, likelihood, combination, side * z) for side in (-1, 1)]
    if None in ends:
        bounds = (
            side * EXTREME if end is None else None for side, end in zip((-1, 1), ends, strict=True)
        )
        found = _by_bracketing(fit, combination, z, *bounds)
    return [found[k] if end is None else end for k, end in enumerate(ends)]


def _by_newton(fit: Fitted, likelihood: Any, combination: Floats, z: float) -> float | None:
    """Each step goes to where the quadratic expansion has that end of the interval (Venzon and
    Moolgavkar 1988, Applied Statistics 37). None unless that soon settles, as along a ridge."""
    theta, free = fit.estimate.theta, ~fit.spec.held
    if fit.spec.limit is not None or (fit.spec.floors[free] == theta[free]).any():
        return None
    cov, gradient, value, last = fit.estimate.cov, 0.0 * theta, fit.loglik, LONGEST_STEP
    for _ in range(MAX_STEPS):
        ascent, along = cov @ gradient, cov @ combination
        room = 2 * (value - fit.loglik) + gradient @ ascent + z * z
        step = ascent + np.copysign(np.sqrt(room / (combination @ along)), z) * along
        if not (size := abs(step).max()) < last:
            break
        theta, last = theta + step, size
        if size < SETTLED:
            return float(combination @ theta)
        point = BoundedPoint(likelihood, np.zeros_like(free), ~free, theta)
        if not point.is_finite() or (inverse := point.covariance()) is None:
            break
        cov, gradient, value = inverse, point.expansion.gradient, point.value
    return None


def _by_bracketing(
    fit: Fitted, combination: Floats, z: float, floor: float | None, ceiling: float | None
) -> tuple[float, float]:
    """With the cure covariates centred on a row, its logit is one parameter, and can be held.
    A side whose bound is None is not searched."""
    model, (block, at, levels) = fit.spec.without_limit(), cure_block(fit.spec)
    j = next(j for j in levels if combination[j])
    scaling = model.scaling.copy()
    scaling[0, block.columns] += combination[at] / scaling[1, block.columns]
    rows = fit.spec.used_rows(fit.cohort)
    likelihood = defined(replace(model, scaling=scaling).likelihood(rows, fit.n_threads))
    held = model.held | (np.arange(len(combination)) == j)
    best = float(np.clip(combination @ fit.estimate.theta, -EXTREME, EXTREME))
    visited = {best: fit.estimate.theta}

    def greatest(logit: float) -> float:
        start = visited[min(visited, key=lambda known: abs(known - logit))].copy()
        start[j] = logit
        evaluate = Ridge(likelihood, RIDGE, centre=start)
        optimum = maximize_holding(evaluate, start, held, max_iter=60, tolerance=SETTLED)
        visited[logit] = optimum.params
        return optimum.value

    # The first step is short, as the curvature says little of a ridge.
    ends = invert_ratio(
        greatest, best, FIRST_STEP / z, fit.loglik, z, floor or best, ceiling or best
    )
    low, high = (math.copysign(math.inf, end) if abs(end) == EXTREME else end for end in ends)
    return low, high
