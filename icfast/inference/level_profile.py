"""Likelihood-ratio intervals where truncation hides the baseline's level, or follow-up hides cure.

The likelihood then has a long curved ridge, and Wald's intervals fail (Dufour 1997, Econometrica
65). So the level is profiled, in `level_trace`. Where it has the signed root r, a quantity lies
within sqrt(z^2 - r^2) of its standard errors given that level; its interval is the union of these.

The likelihood ratio errs too in small cohorts, but on the other side. So a value is rejected only
if both tests reject it, and each interval is the smallest that holds both.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices
from icfast.inference.levels import t_quantile
from icfast.inference.wald import quadratic_form
from icfast.inputs.cohort import Cohort
from icfast.models.base import Model
from icfast.models.estimate import Estimate
from icfast.models.fitted import Fitted
from icfast.models.variance import LevelProfile, Variance

GROWING = 0.1  # of a half-width, in the last step: an interval that is still growing has no end
BISECTIONS = 20
VAST = 1e3  # a z from which those still resolve a thousandth
ROUNDING = 1e-12  # in a square that should be 0, which its root would magnify

Expand = Callable[[Floats], tuple[Floats, Floats]]  # from theta to a value and its gradient


def hides_level(model: Any, cohort: Cohort) -> bool:
    is_late = cohort.entry is not None and model.has_density and 0 in model.baseline.floors
    return is_late or cohort.cutoff is not None


@np.errstate(all="ignore")
def limits(profile: LevelProfile, expand: Expand, z: Floats | float) -> tuple[Floats, Floats]:
    """(low, high) at the root z, for a quantity whose value and gradient `expand` gives."""
    profile = within(profile, z)
    return union(profile, *along(profile, expand), z)


def within(profile: LevelProfile, z: Floats | float) -> LevelProfile:
    """The points that an interval at the root z needs."""
    inside = np.pad(abs(profile.roots) <= np.max(z, initial=0.0), 1)
    needed = inside[:-2] | inside[1:-1] | inside[2:]
    return LevelProfile(*(values[needed] for values in profile))


@np.errstate(all="ignore")
def amend_table(fit: Fitted, columns: dict[str, Floats], level: float, expand: Expand) -> None:
    """Widen Wald's intervals, and weaken his tests to match, in a row for each of the values."""
    from scipy.special import stdtr

    profile, gradient = fit.variance.profile, expand(fit.estimate.theta)[1]
    assert profile is not None
    expanded, df = along(profile, expand), fit.variance.df(gradient)
    unit = design_effect(fit.estimate, fit.variance, gradient) ** 0.5
    low, high = union(profile, *expanded, unit * t_quantile(level, df))
    columns["ci_lower"] = np.fmin(columns["ci_lower"], low)
    columns["ci_upper"] = np.fmax(columns["ci_upper"], high)
    z = step = np.minimum(abs(columns["z"]), VAST)
    for _ in range(BISECTIONS):  # for the least z whose interval holds 0
        low, high = union(profile, *expanded, unit * (z - (step := step / 2)))
        z = z - step * ((low <= 0) & (high >= 0))
    z = np.where(z == VAST, abs(columns["z"]), z)
    columns["z"], columns["p_value"] = np.copysign(z, columns["z"]), 2 * stdtr(df, -z)


@np.errstate(all="ignore")
def joint_statistic(fit: Fitted, at: Indices) -> float:
    """Wald's statistic for theta[at] = 0; or, if less, the least along the profile."""
    theta, profile, among = fit.estimate.theta, fit.variance.profile, np.ix_(at, at)
    wald = quadratic_form(theta[at], fit.variance.cov[among])
    if profile is None:
        return wald
    if len(at) == 1:  # as the summary has it
        return weakened(fit, at[0], np.sqrt(wald)) ** 2
    given = [quadratic_form(x[at], cov[among]) for x, cov in zip(*profile[1:3], strict=True)]
    effect = design_effect(fit.estimate, fit.variance, np.eye(len(theta))[at]).mean()
    return float(np.fmin.reduce((profile.roots**2 + given) / effect, initial=wald))


def weakened(fit: Fitted, j: int, z: float) -> float:
    """The statistic z for parameter j against 0, or the profile's if that is nearer 0."""
    columns = dict.fromkeys(["z", "ci_lower", "ci_upper"], np.array([z]))
    amend_table(fit, columns, 0.95, reported(fit.spec, np.array([j])))
    return float(columns["z"][0])


def reported(model: Model, at: Indices | int) -> Expand:
    return lambda theta: (model.to_reported(theta)[at], model.jacobian(theta)[at])


def design_effect(estimate: Estimate, variance: Variance, gradient: Floats) -> Floats:
    """By which a likelihood ratio is divided (Rao and Scott 1981, JASA 76)."""
    own, model_based = (_variance(gradient, cov) for cov in (variance.cov, estimate.cov))
    return np.where(model_based > 0, own / model_based, 1.0)


def _variance(gradient: Floats, cov: Floats) -> Floats:
    return np.maximum(((gradient @ cov) * gradient).sum(axis=-1), 0.0)


def along(profile: LevelProfile, expand: Expand) -> tuple[Floats, Floats]:
    """A quantity's values along the profile, and its standard errors given each level."""
    values, gradients = zip(*map(expand, profile.thetas), strict=True)
    return np.array(values), np.sqrt([*map(_variance, gradients, profile.covs)])


def union(
    profile: LevelProfile, centres: Floats, errors: Floats, z: Floats | float
) -> tuple[Floats, Floats]:
    """With straight lines between the profile's points. NaN where it has no finite values."""
    (low, high), roots = np.full((2, *centres.shape[1:]), np.nan), abs(profile.roots)
    for a, b in _segments(profile.roots):
        rise = roots[b] - roots[a]
        part = np.multiply.outer(np.linspace(0, 1, 9), np.clip((z - roots[a]) / rise, 0.0, 1.0))
        centre, se = (x[a] + part * (x[b] - x[a]) for x in (centres, errors))
        left = np.sqrt(np.maximum(z**2 - (roots[a] + part * rise) ** 2 - ROUNDING, 0.0))
        half_width = np.where(roots[a] <= z, left * se, np.nan)
        low = np.fmin(low, np.fmin.reduce(centre - half_width))
        high = np.fmax(high, np.fmax.reduce(centre + half_width))
        for end, inner in ((a, b), (b, a)):
            if profile.is_open[end]:
                drift = centres[end] - centres[inner]
                spread = z * ((1 - GROWING) * errors[end] - errors[inner])
                low = np.where((roots[end] < z) & (spread - drift > 0), -np.inf, low)
                high = np.where((roots[end] < z) & (spread + drift > 0), np.inf, high)
    return low, high


def _segments(roots: Floats) -> Iterator[tuple[int, int]]:
    """Adjoining points of one stratum's profile, that with the smaller root first."""
    for a, b in pairwise(range(len(roots))):
        if roots[a] * roots[b] >= 0:
            yield (a, b) if abs(roots[a]) < abs(roots[b]) else (b, a)
