"""Cox's coefficients from a smooth baseline, where covariates change and each has one visit.

An event that is found at the first visit may lie anywhere in the subject's history. Maximum
likelihood then gathers the hazard at the moments when the covariates best suit the outcomes, which
inflates their effects. A spline whose knots grow with the events cannot do that, and is efficient
too (Zhang, Hua and Huang 2010, Scandinavian Journal of Statistics 37). It has as many parameters as
a monotone curve needs: the cube root of a stratum's events (Groeneboom and Wellner 1992).
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from icfast._typing import Floats
from icfast.inference.episode_variance import MAX_EVENTS, with_episode_variance
from icfast.inference.estimation import fit_model
from icfast.inference.stiff import is_change, quantiles
from icfast.inputs.cohort import Cohort
from icfast.models.baselines.spline import SplineBaseline
from icfast.models.build import with_baseline
from icfast.models.centres import count_events, is_nearly_current_status, jumps_can_move
from icfast.models.fitted import Fitted
from icfast.optimize.newton import ConvergenceError

METHOD = "a spline sieve (Zhang, Hua and Huang 2010) and the first-order formula"


def is_sieved(fit: Fitted) -> bool:
    return fit.correction.endswith(METHOD)


def suits_sieve(fit: Fitted) -> bool:
    """Whether jumps can move, and nearly all have one visit. Beyond `MAX_EVENTS`
    the bias is slight; and a spline would fix the tail that Cox's cure model leaves open."""
    model, cohort = fit.spec, fit.cohort
    if not (jumps_can_move(model, cohort) and cohort.positive) or cohort.predictors:
        return False
    return count_events(cohort) <= MAX_EVENTS and is_nearly_current_status(cohort)


def fit_sieve(fit: Fitted) -> Fitted | None:
    """The same model with a spline for its baseline, if that has the same finite coefficients."""
    model, cohort = fit.spec.without_limit(), fit.cohort
    with suppress(ValueError, ConvergenceError):
        knots = _knots(cohort, int(np.cbrt(count_events(cohort) / model.n_strata)))
        baseline = SplineBaseline.for_cohort("spline", model.kind, cohort, knots=knots)
        sieve = fit_model(with_baseline(model, baseline, cohort), cohort, fit.n_threads)
        if np.array_equal(np.isfinite(sieve.coef), np.isfinite(fit.coef)):
            return with_episode_variance(sieve)
    return None


def _knots(cohort: Cohort, number: int) -> Floats:
    """Quantiles of the times at which the likelihood sees the baseline: the events' upper bounds,
    and the changes inside their intervals, which may all be before the first visit."""
    episodes = cohort.episodes
    assert episodes is not None
    lower, upper, subject = cohort.lower, cohort.upper, episodes.subject
    changes = is_change(cohort)
    changes &= (episodes.start > lower[subject].clip(0)) & (episodes.start < upper[subject])
    times, subject = np.r_[episodes.start[changes], upper], np.r_[subject[changes], : len(upper)]
    weights = np.where(upper < np.inf, cohort.row_weights(), 0.0)[subject]
    return quantiles(times, weights, number)
