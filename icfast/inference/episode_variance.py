"""The variance of the coefficients when covariates change inside censoring intervals.

Cox's jumps can then move to where the covariates suit them, as can any baseline's hazard if each
subject has one visit, and a spline's if few events are found at later ones. The profile likelihood
is then smooth only in pieces, and in small cohorts its curvature understates how far the estimate
moves with the data. So the sandwich's slope is found by resampling and least squares, after Zeng
and Lin (2008, Biostatistics 9). With b_g the estimate from a subsample of the delete-d jackknife,
and l_g the linear approximation to b_g - b,

    V = sandwich * (sum of l_g'(b_g - b) / sum of l_g'l_g)^2.

One slope for all the coefficients is our own economy. The jackknife's own sum of squares is too
large, as it counts each nonlinear term several times (Efron and Stein 1981, Annals of Statistics
9). The inverse information is multiplied by V's mean design effect (Rao and Scott 1981, JASA 76).
The slope multiplies a true effect as it does the noise, so it joins the bias in `shrinkage`.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from icfast.inference.bias_groups import linear_moves, subsample_counts
from icfast.inference.shrinkage import shrinkage_factor
from icfast.inference.stiff import with_least_variance
from icfast.inputs.cohort import Cohort
from icfast.models.centres import (
    count_events,
    count_later_events,
    has_changes,
    is_nearly_current_status,
    is_right_censored,
)
from icfast.models.estimate import Control, NotConverged
from icfast.models.fitted import Fitted

METHOD = "widened by a sandwich whose slope is from the jackknife"
SUBSAMPLES = 20
MAX_EVENTS = 5000  # the factor tends to 1, and is by then about 1% of a standard error
EVENTS_PER_PARAMETER = 10  # Peduzzi and others 1995
ROUGHLY = Control(tol=1e-3)


def is_widened(fit: Fitted) -> bool:
    return fit.variance.method.endswith(METHOD)


def dispersion(fit: Fitted) -> float:
    """The factor by which the inverse information was widened; 1 if the variance is robust."""
    if not is_widened(fit) or fit.variance.is_robust:
        return 1.0
    return float(fit.variance.cov.trace() / fit.estimate.cov.trace())


def _hazard_can_move(model: Any, cohort: Cohort) -> bool:
    """Whether too few events are timed for a baseline with a density to stay where it is."""
    is_flexible = len(model.baseline.param_names) > 2
    are_few = count_later_events(cohort) < EVENTS_PER_PARAMETER * np.count_nonzero(~model.held)
    return is_nearly_current_status(cohort) or (is_flexible and bool(are_few))


def with_episode_variance(fit: Fitted) -> Fitted:
    """With the wider variance, if this is such a fit."""
    model, cohort, (theta, cov, *_) = fit.spec, fit.cohort, fit.estimate
    if cohort.episodes is None or count_events(cohort) > MAX_EVENTS or is_right_censored(cohort):
        return fit
    if model.has_density and not _hazard_can_move(model, cohort):
        return fit
    if not has_changes(cohort):
        return fit
    free = np.flatnonzero(~model.held[: model.n_coef])
    likelihood = fit.subject_likelihood()
    subjects, whiten = likelihood.subjects, np.linalg.inv(np.linalg.cholesky(cov[free][:, free]))
    influence = likelihood.scores(theta) @ cov[:, free] @ whiten.T
    counts = subjects.row_counts() * (subjects.row_weights() > 0)
    everyone, fitted = np.zeros(len(subjects), np.intp), likelihood.pointwise(theta)
    actual = linear = 0.0
    subsamples = subsample_counts(counts, subjects, everyone, fitted, SUBSAMPLES)
    for kept, move in zip(
        subsamples, linear_moves(likelihood, fit.estimate, subsamples), strict=True
    ):
        part = model.likelihood(likelihood.repeated(kept), fit.n_threads)
        with suppress(NotConverged):  # some coefficient is infinite without these subjects
            change = model.maximise_from(part, theta, ROUGHLY).theta - theta
            actual += (whiten @ change[free]) @ (whiten @ move[free])
            linear += np.square(whiten @ move[free]).sum()
    if not linear:
        return fit
    sandwich = 1.0 if fit.variance.is_robust else (counts @ influence**2).mean()
    slope, method = actual / linear, f"{fit.variance.method}, {METHOD}"
    widened = fit.variance.cov * max(sandwich * slope**2, 1.0)
    factor = shrinkage_factor(model, likelihood, fit.estimate, widened, max(slope, 1.0))
    widened = with_least_variance(fit, widened, free)
    variance = fit.variance._replace(cov=widened, method=method, shrinkage=factor)
    return replace(fit, variance=variance)
