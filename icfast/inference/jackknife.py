"""The jackknife for the bias from many centres.

Each of G subsamples lacks one G-th of every centre. A centre with a fixed number of parameters
adds the same optimism to the profile log-likelihood l at any size, so

    G l(psi) - sum over g of l_g(psi)

is free of it (Hahn and Newey 2004, Econometrica 72; Dhaene and Jochmans 2015, Review of Economic
Studies 82). A nonparametric baseline gains jumps with its stratum's size m, and there the estimate
itself, with a bias of order m^-a, is extrapolated by the generalised jackknife

    psi - (mean of psi_g - psi) / (r^a - 1),    r = (m - 1) / (m - m / G - 1)

(Schucany, Gray and Owen 1971, JASA 66). The jackknifed likelihood is no true one, so its variance
is at least the sandwich over centres (Huber 1967). The range of a, the counting of m - 1 subjects
in r and in the variance, and the choice of the greater variance are our own, checked by simulation.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from icfast._blas import quiet_blas
from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats, Mask
from icfast.inference.bias_groups import linear_moves, subsample_counts
from icfast.inference.bias_profiles import PROFILES, ParametricProfiles, Profile
from icfast.models.centres import (
    Centres,
    are_few,
    count_events,
    events_by_centre,
    is_current_status,
)
from icfast.models.control import estimate_or_limit
from icfast.models.estimate import NotConverged
from icfast.models.fitted import Fitted
from icfast.optimize.newton import Optimum, maximize

TOLERANCE = 2e-3  # on the last step, which is taken, so the error is about its square
SETTLED = 0.2  # likewise, in standard errors
MAX_STEPS = 12
REFITS = 10  # subsamples, where each costs a whole fit
PINNED = 0.1  # times the variance under maximum likelihood


class Correction(NamedTuple):
    """The parameters that the centres share, freed of bias."""

    shared: Mask
    values: Floats
    cov: Floats
    method: str
    least: Floats | None = None  # a variance that replaces `cov` wherever it is the greater


def jackknife(fit: Fitted, centres: Centres) -> Correction | None:
    """From the maximum-likelihood fit; None if there is nothing to correct, or `NotConverged`."""
    model, cohort, theta = fit.spec, fit.cohort, fit.estimate.theta
    if cohort.frailty is not None or (centres.levels and not model.n_coef):
        return _jackknife_refits(fit, centres)
    likelihood = fit.subject_likelihood()
    if type(likelihood) not in PROFILES:
        return _jackknife_refits(fit, centres)
    profiles: Any = PROFILES[type(likelihood)](model, likelihood, theta, centres)
    shared = profiles.shared
    if not (shared & model.is_effect).any():
        return None
    has_events = events_by_centre(likelihood.cohort, centres.codes) > 0
    if not len(sizes := np.bincount(centres.codes, cohort.subjects)[has_events]):
        raise NotConverged(theta)
    counts = cohort.row_counts() * (cohort.row_weights() > 0) * has_events[centres.codes]
    subsamples = subsample_counts(counts, cohort, centres.codes, likelihood.pointwise(theta))
    parts = [profiles.with_counts(each) for each in subsamples]
    start, cov, least = theta[shared], fit.estimate.cov[np.ix_(shared, shared)], None
    with quiet_blas(len(cohort) * len(theta)):
        if not (model.has_density or centres.levels):
            estimates = [_maximum(part, start).params for part in parts]
            rough = estimates - linear_moves(likelihood, fit.estimate, subsamples)[:, shared]
            noise = np.cov(rough.T) / len(rough)
            ratio = _ratio(centres, sizes, subsamples)
            return _jackknife_estimate(fit, shared, estimates, ratio, noise)
        whole = profiles.with_counts(counts)
        # On the scale of time, a spread that shrinks to 0 in some subsample would pin the
        # coefficients. Their bias is small there, so one step from the maximum removes it.
        if model.kind == "aft" and not centres.levels and profiles.own.shape[1] > 1:
            found, at = start + cov @ _jackknifed(whole, parts, start).gradient, start
            if not np.isfinite(found).all():
                raise NotConverged(start)
        else:
            found, cov = _jackknife_likelihood(whole, parts, start, cov)
            at = found
        if model.has_density and not are_few(cohort, centres):
            least = cov @ _between_centres(profiles, counts, subsamples, at) @ cov
    cov = cov * sizes.sum() / _compared(sizes)  # its curvature is that of all the subjects
    return Correction(shared, found, cov, "the jackknifed profile likelihood", least)


def _compared(sizes: np.ndarray) -> float:
    """The number of comparisons within centres, each of which costs one subject."""
    return float((sizes - 1).clip(0).sum())


def _jackknifed(whole: Profile, parts: list[Profile], shared: Floats) -> Quadratic:
    point, others, n = whole(shared), [part(shared) for part in parts], len(parts)
    return Quadratic(
        n * point.value - sum(other.value for other in others),
        2 * n * point.rounding,
        n * point.gradient - sum(other.gradient for other in others),
        n * point.information - sum(other.information for other in others),
    )


def _between_centres(
    profiles: ParametricProfiles, counts: Floats, subsamples: list[Floats], shared: Floats
) -> Floats:
    """The variance of the jackknifed score, which is a sum over independent centres."""
    scores = len(subsamples) * profiles.scores(counts, shared)
    scores -= sum(profiles.scores(each, shared) for each in subsamples)
    scores = scores[np.bincount(profiles.centres.codes, counts, len(scores)) > 0]
    if not np.isfinite(scores).all():
        raise NotConverged(shared)
    return len(scores) * np.atleast_2d(np.cov(scores.T))


def _jackknife_likelihood(
    whole: Profile, parts: list[Profile], shared: Floats, cov: Floats
) -> tuple[Floats, Floats]:
    """The root of the score, from the maximum-likelihood estimate and its variance.

    A small centre's profile has kinks, at which a line search would stall. So steps are halved
    each time they turn back, which closes in on a kink as it does on a root.
    """
    usual, share, last = cov.diagonal(), 1.0, np.zeros(len(shared))
    for _ in range(MAX_STEPS):
        point = _jackknifed(whole, parts, shared)
        if not np.isfinite(point.gradient).all():
            break
        # Curvature that is not positive, or that pins a parameter, is that of a kink.
        if (own := point.covariance()) is not None and (own.diagonal() > PINNED * usual).all():
            cov = own
        share /= 2 if point.gradient @ last < 0 else 1
        last = share * cov @ point.gradient
        shared = shared + last
        if (abs(last) < np.maximum(SETTLED * usual**0.5, TOLERANCE)).all():
            return shared, cov
    raise NotConverged(shared)


def _jackknife_refits(fit: Fitted, centres: Centres) -> Correction | None:
    """Where the centres cannot be profiled out one by one, as when a frailty ties them together,
    each subsample is fitted whole. It lacks whole groups of each centre that has several."""
    model, cohort, theta = fit.spec, fit.cohort, fit.estimate.theta
    shared = model.is_effect & ~model.held & np.isfinite(fit.params)
    shared[centres.levels] = False
    if not shared.any():
        return None
    counts, units = cohort.row_counts() * (cohort.row_weights() > 0), cohort
    if cohort.frailty is None:
        fitted = fit.subject_likelihood().pointwise(theta)
    else:
        units = replace(cohort, cluster=cohort.frailty)
        fitted = model.effect(cohort.X, theta[: model.n_coef])
    subsamples, estimates = subsample_counts(counts, units, centres.codes, fitted, REFITS), []
    for each in subsamples:
        likelihood = model.likelihood(replace(cohort, counts=each), fit.n_threads)
        with suppress(NotConverged):
            own, estimate = estimate_or_limit(model, likelihood)
            if np.isfinite(own.reported(estimate.theta)[shared]).all():
                estimates.append(estimate.theta[shared])
    if len(estimates) <= max(len(subsamples) / 2, 1):
        raise NotConverged(theta)
    ratio = _ratio(centres, np.bincount(centres.codes, counts), subsamples)
    found = _jackknife_estimate(fit, shared, estimates, ratio)
    return found._replace(cov=found.cov * ratio)


def _ratio(centres: Centres, sizes: np.ndarray, subsamples: list[Floats]) -> float:
    left = np.mean([_compared(np.bincount(centres.codes, each)) for each in subsamples])
    return _compared(sizes) / max(float(left), 1.0)


def _jackknife_estimate(
    fit: Fitted, shared: Mask, estimates: list[Floats], ratio: float, noise: Floats | float = 0.0
) -> Correction:
    """Where the rate lies in a range, so does the bias, whose variance over it counts as error.

    So does the `noise` in the mean of the estimates, for extrapolation magnifies it. Jumps come and
    go between subsamples, which makes that far more than in a smooth model.
    """
    estimate, cov = fit.estimate.theta[shared], fit.estimate.cov[np.ix_(shared, shared)]
    rise = np.mean(estimates, axis=0) - estimate
    most, least = (1 / (ratio**rate - 1) for rate in _rates(fit))
    gain = (most + least) / 2
    cov = cov + (most - least) ** 2 / 12 * np.outer(rise, rise) + gain**2 * noise
    return Correction(shared, estimate - gain * rise, cov, "the generalised jackknife")


def _rates(fit: Fitted) -> tuple[float, float]:
    """The range of a. The bias follows the baseline's squared error, which is of order 1 / m for
    exact times or a common schedule and m^(-2/3) for visits at any time (Groeneboom and Wellner
    1992). With several visits a passes from 1 to 2/3 as events come to share their jumps."""
    cohort, jumps = fit.cohort, fit.estimate.jumps
    if jumps is None or cohort.strata is None:
        return 1.0, 1.0
    seen = cohort.upper < np.inf
    n_events = count_events(cohort)
    if len(np.unique(cohort.upper[seen])) ** 3 < n_events:
        return 1.0, 1.0
    if is_current_status(cohort):
        return 2 / 3, 2 / 3
    rate = (2 + np.isfinite(jumps.intervals[:, 1]).sum() / n_events) / 3
    half_width = min(rate - 2 / 3, abs(1 - rate))
    return rate - half_width, rate + half_width


@np.errstate(all="ignore")  # a step to where the rows are impossible is not taken
def _maximum(profile: Profile, start: Floats) -> Optimum[Quadratic]:
    optimum = maximize(profile, start, max_iter=20, tolerance=TOLERANCE)
    if not optimum.converged:
        raise NotConverged(optimum.params)
    return optimum
