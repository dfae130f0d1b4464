"""Intervals for predictions, where the spread of the times or of a frailty is imprecise.

A tail quantile is then as skewed as the spread's estimate, which is also too small, and Wald's
interval misses on the outer side (Jeng and Meeker 2000, Technometrics 42). Given the spread it
serves. So the spread is profiled, and an interval is the union of those along it, as in
`level_profile`. That use of a profile is our own; `frailty_sd` supplies a frailty's.

The profile is Barndorff-Nielsen's (1983, Biometrika 70) modified one, in the empirical form of
Severini (1998, Biometrika 85). With J the information about the other parameters and B the sum of
the products of their scores, it adds -log|B / J| / 2, to first order. Its signed root is then
shifted by its mean (DiCiccio and Martin 1991, Biometrika 78). For normal times these give the
restricted likelihood, and nearly the exact noncentral t intervals. The same
adjustment's slope gives the bias of the location (Kosmidis and Lunardon 2024, JRSS B 86), which
skewed times have, and by which each interval is moved. With many covariates to few events the
variance gains terms of the order of that bias squared, so we add the square, by a rule of our own.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats
from icfast.inference import level_profile
from icfast.inference.levels import normal_quantile, t_quantile
from icfast.inference.wald import design_effect
from icfast.inputs.cohort import SAMPLING, Cohort
from icfast.models.fitted import Fitted
from icfast.models.likelihood import defined
from icfast.models.variance import MOST_SPREADS, LevelProfile, Spreads
from icfast.optimize.newton import maximize

METHOD = "intervals from the modified profile likelihood of the spread, which is imprecise"
PRECISE = 200**-0.5  # the standard error of log(sigma) from 100 normal times
DEPTH = 8.0  # the fall to which a profile is tabulated, which is past a 99.99% interval
LONGEST_STEP, MAX_STEPS = 0.5, 24  # in the log of the spread; on each side
STEP = 1e-3  # of a standard error
FLAT = 1e-3  # a slope or curvature of the log-likelihood that counts as none
FLOOR = 0.01  # under the eigenvalues of B / J, as a level of one subject has no score

Point = tuple[float, float, Floats, Floats]  # the spread, the profile, theta and its covariance


@np.errstate(all="ignore")
def traced(fit: Fitted, likelihood: Any = None) -> Spreads | None:
    """If any is imprecise. Found when first needed, and kept for a fit without its rows."""
    if fit.spreads is None and (likelihood is not None or fit.rows is not None):
        found, theta = [], fit.estimate.theta
        for own, step in _imprecise(fit, fit.cohort if likelihood is None else likelihood.cohort):
            likelihood = likelihood or fit.subject_likelihood()
            points = sorted(_trace(fit, likelihood, own, step), key=lambda point: point[0])
            if points and points[0][0] + step / 2 < own @ theta < points[-1][0] - step / 2:
                found.append(tabulated(points, float(own @ theta)))
        fit.spreads = Spreads(found, _bias(fit, likelihood) if found else np.zeros(0))
    return fit.spreads if fit.spreads is not None and fit.spreads.profiles else None


def half_widths(
    fit: Fitted, expand: level_profile.Expand, wald: Floats, level: float, df: Floats, added: Floats
) -> Floats:
    """Below and above a quantity, in place of `wald`. All else but theta has `added` variance.

    What each spread changes adds in squares (Zou and Donner 2008, Statistics in Medicine 27).
    """
    assert fit.spreads is not None
    (centre, gradient), stretch = expand(fit.estimate.theta), np.ones(())
    if fit.variance.is_robust:  # the profile then gives only the proportions of the interval
        variance = np.einsum("...j,...j", gradient @ fit.estimate.cov, gradient)
        plain = normal_quantile(level) * np.sqrt(design_effect(fit) * variance)
        stretch = np.where(plain * wald > 0, wald / plain, 1.0)
        wald, df, added = wald / stretch, np.full(df.shape, np.inf), np.zeros(())
    # The root at which a normal mean with these degrees of freedom has Student's interval.
    z = np.sqrt(df * np.log1p(t_quantile(level, df) ** 2 / df))
    z, squares, widest = np.where(df < np.inf, z, normal_quantile(level)), wald**2, wald
    for profile in fit.spreads.profiles:
        low, high = _limits(profile, expand, z, added)
        own = np.maximum([centre - low, high - centre], 0.0)
        squares = squares + np.where(np.isnan(own), 0.0, own**2 - wald**2)
        widest = np.fmax(widest, own) if len(fit.spreads.profiles) > 1 else wald
    bias = gradient @ fit.spreads.bias
    found = np.sqrt(np.maximum(squares, 0.0) + (z * bias) ** 2) + np.array([bias, -bias])
    found = np.where(np.isfinite(centre) & ~np.isnan(found), found, wald)  # not at a range's end
    return stretch * np.maximum(found, widest if _errs_too(fit) else 0.0)


def _errs_too(fit: Fitted) -> bool:
    """Whether a value is rejected only if Wald's test and each profile's reject it too.

    The likelihood ratio is itself liberal with a hidden level, few groups, delayed entry or a
    second shape, and with data that are nearly binary, as most events came before the first visit.
    """
    model: Any = fit.spec
    if fit.variance.profile is not None or fit.estimate.effects is not None:
        return True
    if SAMPLING["entry"] in fit.sampling:
        return True
    counts = fit.kind_counts
    is_binary = 2 * counts["left-censored"] > fit.n_obs - counts["right-censored"]
    return is_binary or any(len(own.param_names) > 2 for own, _ in model.baseline.curves())


def _limits(
    profile: LevelProfile, expand: level_profile.Expand, z: Floats, added: Floats
) -> tuple[Floats, Floats]:
    """With a point where the root is 0, as no segment of the union may cross that."""
    profile = level_profile.within(profile, np.max(z, initial=1.0))  # points are about 1 apart
    if not len(profile.roots):  # its top is between distant points, so Wald's interval stays
        return np.full_like(z, np.nan), np.full_like(z, np.nan)
    (centres, errors), roots = level_profile.along(profile, expand), profile.roots
    table = [roots, profile.is_open, centres, np.sqrt(np.maximum(errors**2 + added, 0.0))]
    for k in np.flatnonzero(roots[:-1] * roots[1:] < 0)[::-1]:
        part = roots[k] / (roots[k] - roots[k + 1])
        point = [0.0, 0.0, *(x[k] + part * (x[k + 1] - x[k]) for x in table[2:])]
        table = [np.insert(x, k + 1, own, 0) for x, own in zip(table, point, strict=True)]
    roots, is_open, centres, errors = table
    return level_profile.union(profile._replace(roots=roots, is_open=is_open), centres, errors, z)


def tabulated(
    points: list[Point], estimate: float, is_shifted: bool = True, depth: float = DEPTH
) -> LevelProfile:
    """From points in order. An end that has not fallen to this `depth` is open.

    Far out the adjustment may rise again, as the scores vanish where a fit is perfect. So the top
    is the first one uphill from the `estimate`, and nothing beyond a trough counts as likelier.
    """
    from scipy.interpolate import CubicSpline

    spreads, values, thetas, covs = map(np.array, zip(*points, strict=True))
    curve = CubicSpline(spreads, values, extrapolate=False)
    turns = np.array([spreads[0], *curve.derivative().roots(), spreads[-1]])
    estimate = np.clip(estimate, spreads[0], spreads[-1])
    best = max(turns[turns <= estimate].max(), turns[turns >= estimate].min(), key=curve)
    falls = np.maximum(curve(best) - values, 0.0)
    sides = [np.flatnonzero(side * (spreads - best) > 0)[::side] for side in (-1, 1)]
    for at in sides:
        falls[at] = np.maximum.accumulate(falls[at])
    roots = np.sign(spreads - best) * np.sqrt(2 * falls)
    if is_shifted and min(falls[0], falls[-1]) > 0.5:  # the root's mean is a third of the skewness
        below, above = (
            np.interp(1, [0, *abs(roots[at])], [0, *abs(spreads[at] - best)]) for at in sides
        )
        roots -= 2 * (above - below) / (above + below)
    is_open = np.zeros(len(roots))
    is_open[[0, -1]] = falls[[0, -1]] < depth
    return LevelProfile(roots, thetas, covs, is_open)


def _imprecise(fit: Fitted, rows: Cohort) -> Iterator[tuple[Floats, float]]:
    """Each such spread, as a combination of theta; and a step in it."""
    model, (theta, cov) = fit.spec, fit.estimate[:2]
    if fit.estimate.effects or fit.correction:
        return
    for own, slope in model.spreads(theta, rows) if model.n_strata <= MOST_SPREADS else []:
        is_lost = model.limit is not None and model.limit.moves(own)
        se = float(np.sqrt(design_effect(fit) * own @ cov @ own))
        if se * slope > PRECISE and not is_lost:
            yield own, min(se, LONGEST_STEP / slope)


def _trace(fit: Fitted, likelihood: Any, own: Floats, step: float) -> Iterator[Point]:
    (theta, cov), free = fit.estimate[:2], ~fit.spec.held
    j, each = (abs(own) * free).argmax(), np.eye(len(theta))
    free[j] = False
    others = (each - np.outer(each[j], own / own[j]))[:, free]  # moves that leave the spread alone
    none, unit = np.zeros(others.shape[1]), design_effect(fit)

    def solve(start: Floats) -> Point | None:
        def evaluate(move: Floats) -> Quadratic:
            point = defined(likelihood)(start + others @ move)
            information = others.T @ point.information @ others
            return Quadratic(point.value, point.rounding, point.gradient @ others, information)

        found = maximize(evaluate, none, max_iter=30)
        best, point, moves = start + others @ found.params, found.point, others
        if not found.converged and point.is_finite() and abs(point.gradient).max(initial=0) < FLAT:
            # Another parameter has run off, so it is held where it no longer matters.
            curvatures, axes = np.linalg.eigh(point.information)
            axes = axes[:, abs(curvatures) > FLAT]
            information = axes.T @ point.information @ axes
            point, moves = Quadratic(0, 0, point.gradient @ axes, information), others @ axes
        elif not found.converged:
            return None
        if (inverse := point.covariance()) is None:
            return None
        value = found.value / unit + _adjustment(likelihood, best, moves, point.information)
        given = unit * moves @ inverse @ moves.T
        return (own @ best, value, best, given) if value > -np.inf else None

    if (centre := solve(theta)) is None:
        return
    yield centre
    for side in (-1, 1):
        (_, top, last, _), move = centre, side * step * cov @ own / (own @ cov @ own)
        for _ in range(MAX_STEPS):
            if (point := solve(last + move)) is None:
                break
            yield point
            last, move, top = point[2], point[2] - last, max(top, point[1])
            if point[1] < top - DEPTH:
                break


def _adjustment(likelihood: Any, theta: Floats, moves: Floats, information: Floats) -> float:
    """-log|B / J| / 2 in the space of these `moves`, about which J is the `information`."""
    ratio = np.linalg.solve(
        information, moves.T @ likelihood.weighted_score_products(theta) @ moves
    )
    return -np.linalg.slogdet(ratio + FLOOR * np.eye(len(ratio)))[1] / 2


def _bias(fit: Fitted, likelihood: Any) -> Floats:
    """Of the coefficients and intercepts, given the spreads; 0 if it cannot be found."""
    theta = fit.estimate.theta
    moves = np.eye(len(theta))[:, fit.spec.is_location & ~fit.spec.held]

    def information(at: Floats) -> Floats:
        return moves.T @ likelihood(at).information @ moves

    with suppress(np.linalg.LinAlgError):
        axes = np.linalg.solve(np.linalg.cholesky(information(theta)), moves.T)
        down, up = (
            np.array([_adjustment(likelihood, at, moves, information(at)) for at in theta + step])
            for step in (-STEP * axes, STEP * axes)
        )
        slopes = np.nan_to_num((down - up) / (2 * STEP), posinf=0, neginf=0)
        return design_effect(fit) * slopes @ axes
    return 0 * theta
