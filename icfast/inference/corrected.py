"""Carries the analyses that start from a maximum over to a fit that was corrected for bias.

To first order the corrected estimate is a shift and a stretch of the one that it came from, so that
one's confidence intervals and bootstrap draws are shifted and stretched likewise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from icfast._typing import Floats, Mask
from icfast.inference import between_within, borrowed_shapes
from icfast.inference.episode_variance import is_widened
from icfast.inference.estimation import fit_model, restricted_loglik
from icfast.inference.sieve import fit_sieve, is_sieved
from icfast.inference.wald import quadratic_form
from icfast.models.centres import many_centres, of_strata, with_indicators_coded
from icfast.models.fitted import Fitted
from icfast.models.variance import error_ratios
from icfast.optimize.newton import ConvergenceError

_UNCORRECTED, _POOLED = WeakKeyDictionary[Fitted, Fitted](), WeakKeyDictionary[Fitted, Fitted]()


def uncorrected(fit: Fitted) -> Fitted:
    """The maximum-likelihood fit of the same model, for whatever needs a score of 0."""
    if fit.correction and fit not in _UNCORRECTED:
        model, cohort = fit.spec.without_limit(), fit.cohort
        lent = borrowed_shapes.events_to_lend(model, cohort)
        if lent is not None and borrowed_shapes.has_borrowed(fit):
            _UNCORRECTED[fit] = borrowed_shapes.fit_borrowing(model, cohort, lent, fit.n_threads)
        elif has_random_centres(fit):
            _UNCORRECTED[fit] = _with_own_centres(fit)
        else:
            _UNCORRECTED[fit] = fit_model(model, cohort, fit.n_threads)
    return _UNCORRECTED.get(fit, fit)


def _with_own_centres(fit: Fitted) -> Fitted:
    """The smallest centres can leave no maximum, and the shared parameters are then held."""
    model = fit.spec.without_limit()
    with suppress(ConvergenceError):
        return fit_model(model, fit.cohort, fit.n_threads)
    shared = between_within.in_both(model, source(fit).spec) & np.isfinite(fit.params)
    held = between_within.holding(model, fit.estimate.theta, shared)
    return fit_model(held, fit.cohort, fit.n_threads)


def has_random_centres(fit: Fitted, kind: str = "") -> bool:
    """`kind` may be "levels" or "strata"."""
    return fit.correction.endswith(f"{kind} corrected by {between_within.METHOD}")


def source(fit: Fitted, names: Iterable[str] = ()) -> Fitted:
    """The maximum from which the estimates of these parameters came, under the same names."""
    if not (has_random_centres(fit) or is_sieved(fit)):
        return uncorrected(fit)
    if fit not in _POOLED and is_sieved(fit):
        _POOLED[fit] = fit_sieve(fit) or uncorrected(fit)
    elif fit not in _POOLED:
        cohort = with_indicators_coded(fit.cohort)
        centres = many_centres(fit.spec, cohort) or of_strata(cohort)
        _POOLED[fit] = between_within.fit_frailty(fit.spec, cohort, centres, fit.n_threads)
    pooled, own = _POOLED[fit], np.array(fit.param_names)
    # A coefficient may be infinite within the centres alone, and then stays so.
    finite = np.array(pooled.param_names)[np.isfinite(pooled.params)]
    agrees = np.isfinite(fit.params) == np.isin(own, finite)
    shared = own[between_within.in_both(fit.spec, pooled.spec) & agrees]
    return pooled if set(names) <= set(shared) else uncorrected(fit)


def carried_limits(
    fit: Fitted, name: str, limits: Callable[[Fitted], tuple[float, float]]
) -> tuple[float, float]:
    """The `limits` of one parameter."""
    if name not in fit.param_names:
        return limits(fit)  # which refuses it
    found, j = limits(original := source(fit, [name])), fit.param_names.index(name)
    if original is fit:
        is_ratio = j < fit.spec.n_coef and np.isfinite(fit.params[j])
        factor = fit.variance.shrinkage if is_ratio else 1.0
        return min(found[0], factor * found[0]), max(found[1], factor * found[1])
    if not np.isfinite(fit.params[j] + original.params[k := original.param_names.index(name)]):
        return found
    ratio = (fit.cov[j, j] / original.cov[k, k]) ** 0.5 if original.cov[k, k] > 0 else 1.0
    moved = fit.params[j] + (np.array(found) - original.params[k]) * ratio
    low, high = np.maximum(moved, fit.spec.floors[j])
    return float(low), float(high)


def likelihood_ratio(fit: Fitted, names: list[str]) -> tuple[float, int]:
    """Of these parameters against 0, in their `source`; and its degrees of freedom."""
    original = source(fit)
    if (shared := [name for name in names if name in original.param_names]) != names:
        # For the centres' levels stand their means and their frailty, whose sd is last.
        added = ~np.isin(original.param_names, fit.param_names) & original.spec.is_effect
        names = [*shared, *np.array(original.param_names)[added].tolist(), original.param_names[-1]]
    null = restricted_loglik(original, dict.fromkeys(names, 0.0))
    return max(2 * (original.loglik - null), 0.0), len(names)


def maxima(fits: Sequence[Fitted]) -> list[Fitted]:
    """Whose likelihoods are comparable, as a nonparametric baseline's is not with a spline's."""
    is_alike = fits[0].spec.has_density or all(map(has_random_centres, fits))
    return [source(fit) if is_alike else uncorrected(fit) for fit in fits]


def added_effects(inner: Fitted, outer: Fitted) -> list[str]:
    """The coefficients that `inner` lacks, if they are free and are all that it lacks."""
    added = ~np.isin(outer.param_names, inner.param_names) & outer.spec.is_effect
    names = np.array(outer.param_names)[added].tolist()
    is_all = len(names) == outer.n_params - inner.n_params
    return names if is_all and not outer.spec.fixed.keys() & names else []


def carried_ratio(inner: Fitted, outer: Fitted) -> tuple[float, int]:
    """The likelihood ratio of two nested fits, and its degrees of freedom.

    It changes in proportion as the correction, or a wider variance, changes Wald's test of the
    coefficients that `inner` lacks.
    """
    null, original = maxima([inner, outer])
    statistic, df = max(2 * (original.loglik - null.loglik), 0.0), original.n_params - null.n_params
    borrows = any(map(borrowed_shapes.has_borrowed, (inner, outer)))  # perhaps not both
    is_plain = original is outer and not (borrows or is_widened(outer))
    if not (names := added_effects(inner, outer)) or is_plain:
        return statistic, df
    if outer.spec.held[np.isin(outer.param_names, names)].any():
        return statistic, df
    # The null must keep the centres' means, or the spline.
    if borrows or has_random_centres(outer) or is_sieved(outer):
        (statistic, df), original = likelihood_ratio(outer, names), source(outer)
        if not set(names) <= set(original.param_names):
            return statistic, df

    def wald(fit: Fitted, cov: Floats) -> float:
        at = [*map(fit.param_names.index, names)]
        return quadratic_form(fit.estimate.theta[at], cov[np.ix_(at, at)])

    ours, theirs = wald(outer, outer.variance.cov), wald(original, original.estimate.cov)
    return statistic * ours / theirs if theirs else statistic, df


def carried_changes(
    changes: Floats, fit: Fitted, original: Fitted, rng: np.random.Generator
) -> Floats:
    """Draws of theta, from the deviations of draws of its `source`."""
    known = np.ones(len(fit.param_names), bool)
    if has_random_centres(fit):
        known = between_within.in_both(fit.spec, original.spec)
    at = [*map(original.param_names.index, np.array(fit.param_names)[known])]
    ratios = error_ratios(
        fit.variance.cov[np.ix_(known, known)], original.variance.cov[np.ix_(at, at)]
    )
    return completed_draws(changes[:, at] * ratios, known, fit, rng)


def completed_draws(changes: Floats, known: Mask, fit: Fitted, rng: np.random.Generator) -> Floats:
    """Draws of theta, in which the `known` have these deviations and the rest are normal."""
    if not known.all():
        cov = fit.variance.cov
        free = rng.multivariate_normal(0.0 * known, cov, len(changes), "ignore", method="eigh")
        slopes = np.linalg.pinv(cov[np.ix_(known, known)], hermitian=True) @ cov[known]
        changes = free + (changes - free[:, known]) @ slopes
    return fit.estimate.theta + changes
