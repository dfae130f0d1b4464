"""A baseline that cannot bend between visits, for changing covariates whose effects are weak.

Between shared visits, only an effect says where the hazard lies. Without one that shape is not
identified (Davies 1977, Biometrika 64), and a flexible baseline takes whichever best suits the
noise. The estimates then avoid 0, on either side, which no curvature or local slope shows.

A hazard that is constant between quantiles of the visits has no such freedom, and without an effect
it loses nothing. So the estimate b varies as that model's estimate s does, and by b - s besides
(Hausman 1978, Econometrica 46). Its variance is taken to be at least

    V(s) + (b - s)(b - s)'.

Under a clear effect the shape is identified and s may be biased. So this is done only while the
mean square of its z statistics is under log(n) (Andrews and Cheng 2012, Econometrica 80). Joining
these is our own device.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.inference.estimation import fit_model
from icfast.inference.wald import quadratic_form
from icfast.inputs.cohort import Cohort
from icfast.models.baselines.piecewise import PiecewiseBaseline
from icfast.models.build import with_baseline
from icfast.models.centres import count_events, has_changes, is_right_censored
from icfast.models.fitted import Fitted
from icfast.models.variance import excess
from icfast.optimize.newton import ConvergenceError


def fit_stiff(fit: Fitted) -> Fitted | None:
    """None unless covariates change inside intervals, where the fit's baseline can bend."""
    model: Any = fit.spec.without_limit()
    cohort = fit.cohort
    if not has_changes(cohort) or is_right_censored(cohort) or cohort.predictors:
        return None
    is_event, number = cohort.upper < np.inf, int(np.cbrt(count_events(cohort) / model.n_strata))
    visits = cohort.upper[is_event]
    knots = quantiles(visits, cohort.row_weights()[is_event], number)
    knots = knots[knots < visits.max()]
    if model.has_density and len(model.baseline.param_names) <= min(len(knots) + 1, 2):
        return None  # a single shape, which the visits fix
    with suppress(ValueError, ConvergenceError):
        baseline = PiecewiseBaseline.for_cohort("piecewise", "ph", cohort, knots=knots)
        return fit_model(with_baseline(model, baseline, cohort), cohort, fit.n_threads)
    return None


def with_least_variance(fit: Fitted, cov: Floats, free: Indices) -> Floats:
    """`cov`, with at least that variance for the `free` coefficients. The rest follow them."""
    episodes = fit.cohort.episodes
    assert episodes is not None
    X = episodes.X[:, free]
    changing = free[(X[episodes.first[episodes.subject]] != X).any(axis=0)]
    if not (len(changing) and _has_gaps(fit.cohort)) or (stiff := fit_stiff(fit)) is None:
        return cov
    theta, own, among = stiff.estimate.theta, stiff.variance.cov, np.ix_(free, free)
    if not np.isfinite(stiff.coef[free]).all():
        return cov
    statistic = quadratic_form(theta[changing], own[np.ix_(changing, changing)])
    if statistic > len(changing) * np.log(fit.n_obs):
        return cov
    change = fit.estimate.theta[free] - theta[free]
    added = excess(own[among] + np.outer(change, change), cov[among], cov[among])
    slopes = np.linalg.solve(cov[among], cov[free]).T
    return cov + slopes @ added @ slopes.T


def _has_gaps(cohort: Cohort) -> bool:
    """Whether most of the k changes under follow-up lie where over sqrt(k) pass between one visit
    and anyone's next. Cox's model has further jumps there; elsewhere the visits fix the shape."""
    episodes = cohort.episodes
    assert episodes is not None
    last = np.where(cohort.upper < np.inf, cohort.upper, cohort.lower)
    changes = is_change(cohort) & (episodes.start < last[episodes.subject])
    visits = np.unique(np.r_[cohort.lower, cohort.upper])
    times, counts = episodes.start[changes], cohort.row_counts()[episodes.subject[changes]]
    gap = np.searchsorted(visits, times)
    sizes = np.bincount(gap, counts * (visits[gap] > times))
    return bool(2 * sizes[sizes**2 > counts.sum()].sum() > counts.sum())


def is_change(cohort: Cohort) -> Mask:
    """Which episodes have other covariates than their subject's one before."""
    episodes = cohort.episodes
    assert episodes is not None
    changes: Mask = (episodes.X != np.roll(episodes.X, 1, axis=0)).any(axis=1)
    changes[episodes.first[:-1]] = False
    return changes


def quantiles(times: Floats, weights: Floats, number: int) -> Floats:
    """So many, equally spaced in weight, less any ties."""
    order = np.argsort(times)
    passed = weights[order].cumsum()
    # Shrunk a little, so that rounding does not decide a tie.
    targets = np.arange(1, number + 1) / (number + 1) * passed[-1] * (1 - 1e-9)
    return np.unique(times[order][np.searchsorted(passed, targets)])
