"""Gives a fit its rows back, once they prove to be the ones that were fitted."""

from __future__ import annotations

from dataclasses import replace
from typing import NoReturn, TypeVar

import numpy as np

from icfast._typing import UserData
from icfast.inference.bias import fit_centres
from icfast.inference.frailty_sd import with_restricted_likelihood
from icfast.inference.sandwich import estimate_variance, needs_sandwich
from icfast.inputs.cohort import Cohort
from icfast.inputs.reading import read_cohort
from icfast.models.base import Model
from icfast.models.centres import many_centres
from icfast.models.fitted import Fitted
from icfast.models.likelihood import SubjectLikelihood

REFITTED = 0.01  # relative; well above the error of the solvers behind a correction

F = TypeVar("F", bound=Fitted)


def attach_rows(
    fit: F, lower: UserData, upper: UserData, X: UserData, arguments: dict[str, UserData]
) -> F:
    """Unlike a hash, the checks here allow another order of rows, or a trip through text."""
    model, positive = fit.spec, fit.spec.positive if fit.spec.has_density else None
    arguments = {"missing": "drop" if fit.n_dropped else "raise", **arguments}
    n_threads = arguments.get("n_threads")
    cohort, encoding = read_cohort(
        lower, upper, X, positive=positive, encoding=model.encoding, **arguments
    )
    model = replace(model, encoding=encoding)
    likelihood = model.likelihood(cohort, n_threads)
    as_given = likelihood if model.limit is None else model.without_limit().likelihood(cohort)
    _check_counts(fit, as_given.counted)
    if difference := likelihood.difference_from(fit.estimate):
        _refuse(difference)
    _check_variance(fit, model, likelihood, cohort)
    estimate = likelihood.completed(fit.estimate)
    fit = replace(fit, spec=model, estimate=estimate, rows=cohort, n_threads=n_threads)
    return with_restricted_likelihood(fit, likelihood)


def _check_counts(fit: Fitted, subjects: Cohort) -> None:
    if subjects.n_obs != fit.n_obs:
        _refuse(f"they are {subjects.n_obs:,.0f} subjects, not {fit.n_obs:,.0f}")
    for kind, count in subjects.kind_counts().items():
        if count != fit.kind_counts[kind]:
            _refuse(f"{count:,.0f} are {kind}, not {fit.kind_counts[kind]:,.0f}")
    if len(fit.params) and needs_sandwich(subjects) != fit.variance.is_robust:
        _refuse(f"the fit had {'no ' * (not fit.variance.is_robust)}sampling_weights or cluster")


def _check_variance(
    fit: Fitted, model: Model, likelihood: SubjectLikelihood, cohort: Cohort
) -> None:
    """Only this shows the clusters. A file from an earlier release keeps the variance that its own
    method gave."""
    if not fit.correction:
        cov, method, *_ = estimate_variance(model, likelihood, fit.estimate)
        rounding = 1e-9 * fit.estimate.cov.diagonal()  # all there is, for a level of one cluster
        relative = 1e-6 if model.has_density else REFITTED  # as its jumps are found again
        agrees = np.allclose(cov.diagonal(), fit.variance.cov.diagonal(), relative, rounding)
        differs = method == fit.variance.method and not agrees
    else:  # a corrected fit's sandwich is that of another maximum, which must be found again
        differs = fit.variance.is_robust and _refit_differs(
            fit, fit_centres(model.without_limit(), cohort, likelihood.n_threads)
        )
    if differs:
        _refuse("they give other standard errors")


def _refit_differs(fit: Fitted, refit: Fitted) -> bool:
    """In the errors of the shared coefficients. Those of the centres' own parameters depend a
    little on how the columns were standardised, and so on the order of the rows."""
    if refit.correction != fit.correction:  # the clusters have a say in which one is used
        return True
    shared = fit.spec.is_effect & np.isfinite(fit.params)
    if centres := many_centres(refit.spec, refit.cohort):
        shared[list(centres.levels)] = False
    found, saved = refit.cov.diagonal()[shared], fit.cov.diagonal()[shared]
    is_same_method = refit.variance.method == fit.variance.method and np.allclose(
        refit.params[shared], fit.params[shared], REFITTED, 0
    )
    return is_same_method and not np.allclose(found, saved, REFITTED, 0, equal_nan=True)


def _refuse(difference: str) -> NoReturn:
    raise ValueError(
        f"These are not the rows that were fitted: {difference}. Pass the same data, with the "
        "same counts, sampling_weights, cluster, entry and cutoff; or fit the model again."
    ) from None
