"""From a model and its rows to an estimate with its variance."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from icfast.inference.boundary import with_boundary
from icfast.inference.frailty_sd import with_restricted_likelihood
from icfast.inference.sandwich import estimate_variance, refuse_few_clusters
from icfast.inputs.cohort import Cohort
from icfast.models.base import Model
from icfast.models.control import estimate_or_limit, explain, fix_parameters
from icfast.models.estimate import DEFAULTS, Control, NotConverged
from icfast.models.fitted import Fitted


def fit_model(
    model: Model, cohort: Cohort, n_threads: int | None = None, control: Control = DEFAULTS
) -> Fitted:
    """The fit to these rows, or an error that says why there is none."""
    model = model.without_limit()
    likelihood = model.likelihood(cohort, n_threads)
    refuse_few_clusters(likelihood.subjects, len(model.coef_names))
    try:
        model, estimate = estimate_or_limit(model, likelihood, control, refuse_collinear=True)
        if model.limit is not None:
            likelihood = model.likelihood(cohort, n_threads, estimate)
        estimate = with_boundary(model, likelihood, estimate)
        variance = estimate_variance(model, likelihood, estimate)
    except NotConverged as failure:
        raise explain(failure, model, cohort, control) from None
    n_obs = likelihood.counted.n_obs
    fit = Fitted(model, estimate, variance, n_obs, cohort.n_dropped, cohort, n_threads)
    return with_restricted_likelihood(fit, likelihood)


def restricted_loglik(fit: Fitted, values: Mapping[str, float]) -> float:
    """The supremum of the log-likelihood with these parameters held."""
    model = fix_parameters(fit.spec.without_limit(), {**fit.spec.fixed, **values})
    likelihood = model.likelihood(fit.cohort, fit.n_threads)
    try:
        return estimate_or_limit(model, likelihood)[1].loglik
    except NotConverged as failure:
        from icfast.models.recession import supremum

        with suppress(NotConverged):
            return supremum(model, likelihood, failure)
        raise explain(failure, model, fit.cohort, DEFAULTS) from None
