"""The frailty's standard deviation, where the data say little of it, as with few groups.

Maximum likelihood underestimates sd, as it ignores that the coefficients were fitted too. With J
the information about those and the intercepts, the restricted likelihood (REML) is

    l_R(sd) = max over the other parameters of l - log|J| / 2

(Cox and Reid 1987, JRSS B 49). It gives sd's confidence interval. The error of a group's predicted
effect is averaged over it, as a posterior under a flat prior (Tierney and Kadane 1986, JASA 81).

Under wide intervals J also shrinks as sd grows, for the coefficients grow with it, and l_R then
favours too large an sd. So with many groups, where the true adjustment is slight, a smaller sd is
rejected only if l rejects it too. That rule is our own.

Where truncation selects groups, or a cutoff hides most events, l may level off as sd grows: those
seen could be the far tail of any population. J then vanishes, so l_R rises again. The table is then
of l alone; and as the posterior is improper, the average is only over sd's 95% interval.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from icfast._typing import Floats
from icfast.inference import spread
from icfast.inference.few_groups import FOR_RESTRICTION
from icfast.inference.levels import normal_quantile, t_quantile
from icfast.inputs.cohort import SAMPLING
from icfast.models.estimate import Restricted
from icfast.models.fitted import Fitted
from icfast.models.likelihood import defined
from icfast.models.variance import LevelProfile, Spreads
from icfast.optimize.active_set import maximize_holding

PRECISE = 0.1  # a standard error of log(sd) below which none of this changes a result much
DEPTH = 6.0  # the fall in l_R to which it is tabulated, which is past a 99.9% interval
MAX_POINTS = 12  # on each side
VAST = 20.0  # a standardised sd

F = TypeVar("F", bound=Fitted)


class _Point(NamedTuple):
    sd: float
    value: float  # of l_R
    loglik: float  # l, which is scaled alike
    theta: Floats
    errors: Floats  # (2, groups): the effects' squared errors, given theta and given only sd
    cov: Floats | None  # of theta, given sd


def with_restricted_likelihood(fit: F, likelihood: Any) -> F:
    """With l_R tabulated and the groups' variances averaged over it, if this is such a fit."""
    effects, theta, cov = fit.estimate.effects, fit.estimate.theta, fit.estimate.cov
    if effects is None or fit.spec.held[-1] or cov[-1, -1] < (PRECISE * theta[-1]) ** 2:
        return fit
    points, floor = _table(fit, likelihood, is_restricted=True), 0.0
    if _levels_off(fit, points):
        points = _table(fit, likelihood, is_restricted=False)
        floor = math.exp(-(normal_quantile(0.95) ** 2) / 2)
    if len(points) < 3:
        return fit
    sds, values, logliks, _, errors = map(np.array, [*zip(*points, strict=True)][:5])
    values -= values.max()
    ends = np.pad(sds, 1, "edge")
    weights = np.maximum(np.exp(values) - floor, 0.0) * (ends[2:] - ends[:-2])
    known, whole = np.average(errors, 0, weights)
    # The delta method adds the first-order part of sd's error, with that of the other parameters.
    linear = (effects.slopes @ cov[-1]) ** 2 / cov[-1, -1]
    variance = np.maximum(known - linear, effects.variance)
    if effects.n_groups >= FOR_RESTRICTION:
        values = np.maximum(values, np.where(sds <= theta[-1], logliks - logliks.max(), -np.inf))
    effects = effects._replace(variance=variance, restricted=Restricted(sds, values, whole))
    spreads = Spreads(_along(fit, points), 0 * theta)
    return replace(fit, estimate=fit.estimate._replace(effects=effects), spreads=spreads)


def _along(fit: Fitted, points: list[_Point]) -> list[LevelProfile]:
    """The profile along which marginal curves have their intervals, if the groups are few."""
    assert fit.estimate.effects is not None
    known = [(p.sd, p.value, p.theta, p.cov) for p in points if p.cov is not None]
    if fit.estimate.effects.n_groups >= FOR_RESTRICTION or len(known) < 3:
        return []
    if fit.variance.is_robust or not fit.spec.has_density:  # whose curves have other errors
        return []
    return [
        spread.tabulated(
            known, max(known, key=lambda point: point[1])[0], is_shifted=False, depth=0.0
        )
    ]


def _levels_off(fit: Fitted, points: list[_Point]) -> bool:
    model: Any = fit.spec
    if len(values := [point.value for point in points]) < 2:
        return False
    if model.truncation == "groups":
        return values[-1] >= max(values) - DEPTH
    # Few large groups make l_R fall slowly too, and they need it.
    return SAMPLING["cutoff"] in fit.sampling and values[-1] > values[-2]


def _table(fit: Fitted, likelihood: Any, is_restricted: bool) -> list[_Point]:
    return sorted(_tabulate(fit, likelihood, is_restricted), key=lambda point: point.sd)


def is_tabulated(fit: Fitted, j: int) -> bool:
    """Whether parameter j is an sd that has a restricted likelihood."""
    effects = fit.estimate.effects
    return effects is not None and effects.restricted is not None and j == len(effects.theta) - 1


@np.errstate(all="ignore")
def sd_interval(fit: Fitted, level: float) -> tuple[float, float]:
    """From l_R; or, where sd is precise, Wald's interval for its logarithm."""
    from scipy.interpolate import CubicSpline

    assert fit.estimate.effects is not None
    sd, table = fit.params[-1], fit.estimate.effects.restricted
    z = t_quantile(level, fit.df)[-1] if fit.variance.is_robust else normal_quantile(level)
    if table is None:
        factor = np.exp(z * np.nan_to_num(fit.cov[-1, -1] ** 0.5 / sd))
        return float(sd / factor * fit.variance.shrinkage), float(sd * factor)
    # On this scale l_R is nearly quadratic, both near 0 and where it falls as a power of sd.
    unit = table.sds[0] or table.sds[1]
    nodes, values = np.log1p((table.sds / unit) ** 2), table.logliks
    curve = CubicSpline(nodes, values, extrapolate=False)
    least = curve([nodes[0], *curve.derivative().roots(), nodes[-1]]).max() - z * z / 2
    crossings = curve.solve(least)
    ends = np.array([crossings.min(initial=np.inf), crossings.max(initial=0.0)])
    for side, (last, inner) in enumerate([(0, 1), (-1, -2)]):
        if values[last] > least:  # beyond the table, along its last chord
            fall = max(values[inner] - values[last], 0.0)
            ends[side] = nodes[last] + (nodes[last] - nodes[inner]) * (values[last] - least) / fall
    scale = unit * fit.spec.jacobian(fit.estimate.theta)[-1, -1]
    low, high = scale * np.sqrt(np.expm1(np.maximum(ends, 0.0)))
    return float(min(low, sd) * fit.variance.shrinkage), float(high)


def _tabulate(fit: Fitted, likelihood: Any, is_restricted: bool) -> Iterator[_Point]:
    """Outwards from the estimate, in steps of about one standard error."""
    estimate, held = fit.estimate, fit.spec.held.copy()
    held[-1], cov, effects = True, estimate.cov, estimate.effects
    assert effects is not None
    design_effect = fit.variance.cov[-1, -1] / cov[-1, -1] if fit.variance.is_robust else 1.0

    def solve(start: Floats) -> _Point | None:
        found = maximize_holding(defined(likelihood), start, held, max_iter=15, tolerance=0.01)
        if not found.point.is_finite():
            return None
        at, expansion = found.point.params, found.point.expansion
        value = loglik = found.value / design_effect
        if is_restricted:
            value -= likelihood.log_determinant(at, expansion, ~held) / 2
        mean, variance, slopes = likelihood.moments(at, expansion)
        known, given_sd = variance + (mean - effects.mean) ** 2, found.point.covariance()
        added = 0.0 if given_sd is None else ((slopes @ given_sd) * slopes).sum(axis=1)
        errors = np.array([known, known + added])
        point = _Point(start[-1], value, loglik, found.params, errors, given_sd)
        return point if np.isfinite(value + errors.sum()) else None

    if not design_effect > 0 or (centre := solve(estimate.theta)) is None:
        return
    yield centre
    top, se = centre.value, min(math.sqrt(cov[-1, -1] * design_effect), 0.3 + centre.sd / 3)
    for side in (1, -1):
        last, step, trend = centre, side * se, cov[-1] / cov[-1, -1]
        for _ in range(MAX_POINTS):
            if last.value < top - DEPTH or last.sd > VAST or (side < 0 and last.sd == 0):
                break
            sd = last.sd + step if last.sd + 1.25 * step > 0 else 0.0
            point = solve(np.append((last.theta + trend * (sd - last.sd))[:-1], sd))
            if point is None or (moved := _distance(last.value, point.value, top)) > 1.6:
                step /= 2
                continue
            yield point
            trend, top = (point.theta - last.theta) / (sd - last.sd), max(top, point.value)
            last, step = point, step / max(moved, 0.6)


def _distance(first: float, second: float, top: float) -> float:
    """Between two values of l_R, in standard errors."""
    top = max(top, second)
    return abs(math.sqrt(2 * (top - first)) - math.sqrt(2 * (top - second)))
