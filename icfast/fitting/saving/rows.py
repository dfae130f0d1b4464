"""Gives a fit its rows back, once they prove to be the ones that were fitted."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from icfast._typing import UserData
from icfast.fitting.parametric import ParametricModel
from icfast.fitting.results import Fit
from icfast.fitting.sandwich import needs_sandwich, score_variance
from icfast.inputs.cohort import Cohort
from icfast.inputs.reading import read_cohort


def attach_rows(
    fit: Fit, lower: UserData, upper: UserData, X: UserData, arguments: dict[str, UserData]
) -> Fit:
    model = fit.spec
    arguments = {"missing": "drop" if fit.n_dropped else "raise", **arguments}
    cohort, _ = read_cohort(
        lower, upper, X, positive=model.positive, encoding=model.encoding, **arguments
    )
    if difference := _difference(fit, cohort):
        raise ValueError(
            f"These are not the rows that were fitted: {difference}. Pass the same data, with the "
            "same counts, sampling_weights, cluster, entry and cutoff; or fit the model again."
        )
    return replace(fit, rows=cohort, n_threads=arguments.get("n_threads"))


def _difference(fit: Fit, cohort: Cohort) -> str | None:
    """Unlike a hash, these checks allow another order of rows, or a trip through text."""
    if cohort.n_obs != fit.n_obs:
        return f"they are {cohort.n_obs:,.0f} subjects, not {fit.n_obs:,.0f}"
    for kind, count in cohort.kind_counts().items():
        if count != fit.kind_counts[kind]:
            return f"{count:,.0f} are {kind}, not {fit.kind_counts[kind]:,.0f}"
    if needs_sandwich(cohort) != (fit.robust_cov is not None):
        return f"the fit had {'no ' * (fit.robust_cov is None)}sampling_weights or cluster"
    model, (theta, cov, *_) = fit.spec, fit.estimate
    assert isinstance(model, ParametricModel)
    likelihood = model.likelihood(cohort)
    loglik = likelihood(theta, 0).value
    if not math.isclose(loglik, fit.loglik, rel_tol=1e-10, abs_tol=1e-8):
        return f"their log-likelihood is {loglik:.12g}, not {fit.loglik:.12g}"
    if fit.robust_cov is not None:
        variances = (cov @ score_variance(likelihood, theta) @ cov).diagonal()
        if not np.allclose(variances, fit.robust_cov.diagonal(), rtol=1e-6, atol=0):
            return "their clusters or weights give other standard errors"
    return None
