"""Tests a factor with many small levels, by taking them as random effects.

A small level adds more than its share to a likelihood ratio, and less to Wald's statistic, so over
many neither is chi-squared (Haberman 1977). As a normal frailty they have one parameter, which is
tested on its boundary (Self and Liang 1987, JASA 82).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icfast.inference import between_within
from icfast.inference.bias import FEW_OUTCOMES
from icfast.inference.estimation import restricted_loglik
from icfast.inference.wald import design_effect
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import MANY_LEVELS
from icfast.inputs.matrices import CodedMatrix
from icfast.models.base import Model
from icfast.models.centres import Centres, events_by_centre, many_centres, with_indicators_coded
from icfast.models.fitted import Fitted
from icfast.optimize.newton import ConvergenceError

METHOD = "the likelihood ratio of its small levels as random effects, on the boundary"


def random_levels_test(fit: Fitted, names: list[str]) -> dict[str, float] | None:
    """Of these coefficients against 0, if they include such levels, and those can be random."""
    if len(names) + 1 < MANY_LEVELS or (fit.rows is None and "small levels" not in fit.correction):
        return None
    cohort = with_indicators_coded(fit.cohort)
    centres = _small_levels(fit.spec, cohort)
    if centres is None or not (levels := {fit.param_names[j] for j in centres.levels}) <= {*names}:
        return None
    try:
        pooled = between_within.fit_frailty(fit.spec, cohort, centres, fit.n_threads)
        pooled = replace(pooled, spec=replace(pooled.spec, prior=None))  # type: ignore[call-arg]
        # The centres' means are held at 0, as each would cost a degree of freedom, and so power.
        is_mean = ~np.isin(pooled.param_names, fit.param_names) & pooled.spec.is_effect
        means = dict.fromkeys(np.array(pooled.param_names)[is_mean].tolist(), 0.0)
        tested = [*(name for name in names if name not in levels), pooled.param_names[-1]]
        best = restricted_loglik(pooled, means)
        null = restricted_loglik(pooled, means | dict.fromkeys(tested, 0.0))
    except (between_within.Unavailable, ConvergenceError):
        return None
    return boundary_test(max(2 * (best - null), 0.0) / design_effect(pooled), len(tested))


def boundary_test(statistic: float, df: int) -> dict[str, float]:
    """Of a likelihood ratio, one of whose parameters is a variance."""
    from scipy.special import chdtrc

    p_value = chdtrc([k for k in (df, df - 1) if k], statistic).sum() / 2 if statistic else 1.0
    return {"statistic": statistic, "df": df, "p_value": p_value}


def _small_levels(model: Model, cohort: Cohort) -> Centres | None:
    """The factor, if its levels are many for the events, or if those with few outnumber the root
    of them all, which is where their excess reaches the order of the statistic's spread."""
    if (centres := many_centres(model, cohort)) and centres.levels:
        return centres
    if not isinstance(X := cohort.covariates, CodedMatrix) or cohort.episodes is not None:
        return None
    n_small = np.count_nonzero(events_by_centre(cohort, X.codes) < FEW_OUTCOMES)
    return Centres(X.codes, X.columns) if n_small**2 > len(X.columns) + 1 else None
