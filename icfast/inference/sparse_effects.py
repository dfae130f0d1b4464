"""Intervals and tests for coefficients that rest on a few events, such as a rare level's.

With d events the log-likelihood of a log rate is -d (exp(x) - 1 - x). It is flat on one side, where
Wald's interval stops too soon: for one event, it rejects up to 13% of true values. So on that side
the interval runs on to Garwood's (1936, Biometrika 28) limit, which is exact for a Poisson count
and for exponential times alike. For any other likelihood, d is that of the curve above which has
the same fall at two standard errors, and its skewness is g = 1 / sqrt(d).

Other estimates depend on such coefficients, and the parts of their errors add in squares (Zou and
Donner 2008, Statistics in Medicine 27). The parts are the columns of a pivoted Cholesky factor of
the covariance, which is our own device: it finds a sparse reference level, or a cell of an
interaction, as one part, however many coefficients share it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from icfast._typing import Floats
from icfast.distributions.links import special
from icfast.inference.levels import normal_quantile
from icfast.inference.wald import coefficient_columns, two_sided
from icfast.inputs.cohort import Cohort
from icfast.inputs.matrices import CodedMatrix
from icfast.models.fitted import Fitted
from icfast.models.likelihood import defined
from icfast.models.variance import Skew

METHOD = "effects that rest on few events have intervals extended to Garwood's limit"
FEW_EVENTS = 5  # as in a contingency table (Cochran 1954)
BEST_KNOWN = 500  # parameters, among which the greatest information is sought
PROBE = 2.0  # standard errors
BISECTIONS = 30


@np.errstate(all="ignore")
def skew(fit: Fitted, likelihood: Any = None) -> Skew:
    """Found when first needed, and kept for a fit that will not have its rows."""
    if fit.skew is None:
        if likelihood is not None:
            fit.skew = _find(fit, likelihood.of_rows(_extremes, np.fmax), lambda: likelihood)
        elif fit.rows is not None:
            fit.skew = _find(fit, _extremes(fit.rows), fit.subject_likelihood)
    return fit.skew or Skew.none(len(fit.estimate.theta))


def half_widths(fit: Fitted, gradient: Floats, variance: Floats, z: Floats | float) -> Floats:
    """Below and above estimates of this variance, at the root z; NaN where they are Wald's."""
    if not len((parts := skew(fit)).skewness):
        return np.full((2, *np.shape(variance)), np.nan)
    added = parts.squares(gradient, np.asarray(variance), z)
    return np.sqrt(np.where(added > 0, z**2 * variance + added, np.nan))


def amend_table(fit: Fitted, columns: dict[str, Floats], level: float, gradient: Floats) -> None:
    """Extend Wald's intervals, and weaken his tests to match, in a row for each `gradient`."""
    if not len(skew(fit).skewness):
        return
    coef, ends = columns["coef"], partial(half_widths, fit, gradient, columns["se"] ** 2)
    below, above = ends(normal_quantile(level))
    columns["ci_lower"] = np.fmin(columns["ci_lower"], coef - below)
    columns["ci_upper"] = np.fmax(columns["ci_upper"], coef + above)
    towards_zero = (coef < 0).astype(np.intp), np.arange(len(coef))
    z = step = np.where(np.isnan([below, above])[towards_zero], np.nan, abs(coef) / columns["se"])
    for _ in range(BISECTIONS):  # for the least z whose interval holds 0
        z = z - (step := step / 2) * (ends(z - step)[towards_zero] > abs(coef))
    is_weaker = (p_value := two_sided(z, np.array(np.inf))) > columns["p_value"]
    columns["p_value"] = np.where(is_weaker, p_value, columns["p_value"])
    if "df" in columns:  # the t that has this p-value
        z = -special().stdtrit(columns["df"], p_value / 2)
    columns["z"] = np.where(is_weaker, np.copysign(z, coef), columns["z"])


def weakened(fit: Fitted, j: int, statistic: float) -> float:
    """Wald's statistic for theta[j] = 0, as a summary has it."""
    unit = np.eye(1, len(fit.estimate.theta), j)
    se = np.sqrt(unit @ fit.variance.cov[j])
    columns = coefficient_columns(unit @ fit.estimate.theta, se, fit.variance.df(unit), 0.95)
    amend_table(fit, columns, 0.95, unit)
    return min(statistic, columns["z"][0] ** 2)


def lines(fit: Fitted) -> list[str]:
    """For a printout."""
    return [METHOD] if len(skew(fit).skewness) else []


def _extremes(cohort: Cohort) -> Floats:
    """Each covariate's greatest value, and below it minus its least."""
    rows, parts = cohort if cohort.episodes is None else cohort.episodes, []
    for X in (rows.covariates, *rows.predictors.values()):
        own = X.others if isinstance(X, CodedMatrix) else X
        ends = np.array([own.max(axis=0, initial=-np.inf), -own.min(axis=0, initial=np.inf)], float)
        if isinstance(X, CodedMatrix):
            ends = np.insert(ends, [X.columns.start] * len(X.columns), [[1.0], [0.0]], axis=1)
        parts.append(ends)
    return np.hstack(parts)


def _find(fit: Fitted, extremes: Floats, likelihood_of: Callable[[], Any]) -> Skew:
    model, theta, cov = fit.spec, fit.estimate.theta, fit.estimate.cov
    left, factor, found = cov.diagonal().copy(), np.zeros((0, len(theta))), []
    effects = np.divide(fit.variance.cov.diagonal(), left, out=np.zeros(len(left)), where=left > 0)
    # 1 / d is about a coefficient's variance over the whole range of its covariate.
    weights = np.zeros(len(theta))
    weights[model.is_effect] = (extremes.sum(axis=0) * model.scaling[1]) ** 2
    weights *= effects * _information_per_event(fit, effects)
    skewness_along = None
    while (is_open := left * weights > 1 / FEW_EVENTS).any():
        j = np.where(is_open, left * weights, np.inf).argmin()  # a sum of two parts is greater
        column, weights[j] = (cov[j] - factor[:, j] @ factor) / left[j] ** 0.5, 0.0
        skewness_along = skewness_along or _skewness(defined(likelihood_of()), theta)
        direction = column * effects[j] ** 0.5
        if (sides := skewness_along(direction)).max() ** 2 > 1 / FEW_EVENTS:
            found.append((direction, sides))
        factor, left = np.vstack([factor, column]), left - column**2
    return Skew(*map(np.array, zip(*found, strict=True))) if found else Skew.none(len(theta))


def _information_per_event(fit: Fitted, effects: Floats) -> float:
    """At most 1 about a log hazard or log odds. About a log time, it grows as spread shrinks."""
    if fit.spec.kind != "aft" or not len(free := np.flatnonzero(effects > 0)):
        return 1.0
    cov = fit.estimate.cov
    best = free[cov.diagonal()[free].argsort()[:BEST_KNOWN]]
    information = np.linalg.pinv(cov[np.ix_(best, best)], hermitian=True).diagonal()
    events = max(fit.n_obs - fit.kind_counts["right-censored"], 1.0)
    return max(information.max() / np.median(effects[free]) / events, 1.0)


def _skewness(likelihood: Callable[..., Any], theta: Floats) -> Callable[[Floats], Floats]:
    """g, on the way back and on the way out along a direction; 0 where the fall is steep."""
    from scipy.optimize import brentq

    point = likelihood(theta, 2)  # whose slope is not 0 after a correction for bias

    def on_one_side(step: Floats) -> float:
        fall = point.value + point.gradient @ step - likelihood(theta + step, 0).value
        ratio = fall / (step @ point.information @ step)
        if not 0 < ratio < 0.499:
            return 0.0
        return brentq(lambda y: (np.expm1(-y) + y) / y**2 - ratio, 1e-3, 1 / ratio) / PROBE

    return lambda direction: np.array([on_one_side(s * PROBE * direction) for s in (-1, 1)])
