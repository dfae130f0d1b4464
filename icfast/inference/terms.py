"""Tests that all of a term's coefficients are 0, each adjusted for every other term.

Wald's test has no value where a coefficient is infinite (Hauck and Donner 1977, JASA 72), so that
term gets the likelihood ratio, as does a factor with sparse levels. Under a robust variance it
is scaled as in `one_sided`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from icfast._typing import Indices
from icfast.inference import random_levels, sparse_effects
from icfast.inference.bartlett import BARTLETT, bartlett_factor
from icfast.inference.corrected import likelihood_ratio, source
from icfast.inference.level_profile import joint_statistic
from icfast.inference.wald import design_effect, joint_test
from icfast.inputs.design import Design
from icfast.models.base import Model
from icfast.models.fitted import Fitted
from icfast.optimize.newton import ConvergenceError

NOT_FINITE = "the likelihood ratio, as a coefficient is not finite"


class Predictor(NamedTuple):
    design: Design
    prefix: str  # of its parameters' names, such as "cure:"
    at: Indices  # of its coefficients in theta
    has_ratio: bool  # whether those are among `Fitted.coef`


def predictors(model: Model) -> Iterator[Predictor]:
    """The linear predictors that have covariates."""
    at, names = np.flatnonzero(model.is_effect), model.param_names
    for design in model.encoding.designs:
        own, at = np.split(at, [len(design.names)])
        if len(own):
            prefix = names[own[0]].removesuffix(design.names[0])
            yield Predictor(design, prefix, own, own[0] in range(len(names))[model.coef_at])


def term_tests(fit: Fitted) -> dict[str, dict[str, Any]]:
    """By term. Coefficients that are `fixed` are not tested."""
    is_fixed = np.isin(fit.param_names, list(fit.spec.fixed))
    return {
        part.prefix + term: _test(fit, at[~is_fixed[at]])
        for part in predictors(fit.spec)
        for term, columns in part.design.term_columns.items()
        if len(at := part.at[columns])
    }


def _test(fit: Fitted, at: Indices) -> dict[str, Any]:
    limit, theta = fit.spec.limit, fit.estimate.theta
    if not len(at):
        return {"statistic": math.nan, "df": 0, "p_value": math.nan}
    names = [fit.param_names[j] for j in at]
    if test := random_levels.random_levels_test(fit, names):
        return test | {"test": random_levels.METHOD}
    # One coefficient keeps the test that the summary gives it.
    if len(at) > 1 and not fit.variance.is_robust and (factor := bartlett_factor(fit, names)) > 1:
        with suppress(ConvergenceError):
            statistic, df = likelihood_ratio(fit, names)
            return joint_test(statistic / factor, df) | {"test": BARTLETT}
    if limit is not None and limit.affected[at].any():
        if len(at) == 1 and (root := fit.one_sided.get(at[0], {}).get(0.0)) is not None:
            return joint_test(root**2, 1) | {"test": NOT_FINITE}  # as a loaded fit knows
        statistic, df = likelihood_ratio(fit, names)
        return joint_test(statistic / design_effect(source(fit)), df) | {"test": NOT_FINITE}
    statistic, combinations = joint_statistic(fit, at), np.eye(len(theta))[at]
    if len(at) == 1:
        statistic = sparse_effects.weakened(fit, int(at[0]), statistic)
    return joint_test(statistic, len(at), fit.variance.joint_df(combinations))
