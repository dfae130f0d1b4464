"""A model refitted within subgroups, and the test that a treatment's effect is the same in all.

With estimates b_g, that is Wald's test of b_g - b_1 = 0, which for independent subgroups is the Q
of Cochran (1954, Biometrics 10). Clusters and frailties that span subgroups correlate the
estimates, by as much as their influences are correlated. Where an estimate is infinite, the test is
the likelihood ratio against a common effect.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices
from icfast.inference.bias import fit_centres
from icfast.inference.corrected import source
from icfast.inference.estimation import restricted_loglik
from icfast.inference.terms import predictors
from icfast.inference.wald import design_effect, joint_test, quadratic_form
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import Design
from icfast.inputs.matrices import take_columns
from icfast.inputs.messages import name_items
from icfast.inputs.patterns import columns_using, partners
from icfast.models.base import Model
from icfast.models.diagnosis.collinearity import independent_columns
from icfast.models.fitted import Fitted


def treatment_names(model: Model, treatment: Any) -> list[str]:
    """The coefficients of one of the caller's columns."""
    parts, names = [part for part in predictors(model) if part.has_ratio], model.param_names
    at = [j for part in parts for j in part.at[columns_using(part.design, [treatment])]]
    if not at:
        known = [*dict.fromkeys(name for part in parts for name in part.design.columns)]
        raise ValueError(
            f"treatment must name one of the model's covariates ({name_items(known) or 'none'}); "
            f"got {treatment!r}."
        )
    if others := [name for part in parts for name in partners(part.design, [treatment])]:
        raise ValueError(
            f"{treatment!r} interacts with {name_items(others)} in this model, so it has no one "
            "effect in a subgroup. Fit it as a main effect, or use contrast."
        )
    if not (free := [names[j] for j in at if names[j] not in model.fixed]):
        raise ValueError(f"The effect of {treatment!r} is fixed. Fit the model with it free.")
    return free


def refit(fit: Fitted, rows: Indices, needed: list[str]) -> Fitted:
    """To these rows, without the strata, groups and columns that they lack."""
    model, cohort = fit.spec, replace(fit.cohort.take(rows), n_dropped=0)
    labels = dict(model.encoding.labels)
    for name in ("strata", "frailty", "cluster"):
        if (codes := getattr(cohort, name)) is not None:
            used, codes = np.unique(codes, return_inverse=True)
            setattr(cohort, name, codes)
            if name in labels:
                labels[name] = [labels[name][code] for code in used]
    designs = {design.argument: design for design in model.encoding.designs}
    for part in predictors(model):
        argument, names = part.design.argument, [part.prefix + x for x in part.design.names]
        is_needed, values = np.isin(names, needed), model.covariate_rows(cohort)
        X = values.covariates if argument == "X" else values.predictors[argument]
        # Those needed come last, so that no covariate is left out in order to keep one of them.
        kept = independent_columns(X, values.strata, np.argsort(is_needed, kind="stable"))
        if is_needed[kept].sum() < is_needed.sum():
            raise ValueError("The treatment lacks a level, or varies only as a covariate does.")
        if len(kept) < len(names):
            designs[argument] = Design(argument, [part.design.names[j] for j in kept])
            cohort = _with_columns(cohort, argument, kept)
    encoding = replace(model.encoding, design=designs.pop("X"), predictors=designs, labels=labels)
    model = model.for_rows(cohort, encoding)
    fixed = {name: value for name, value in model.fixed.items() if name in model.param_names}
    return fit_centres(replace(model, fixed=fixed), cohort, fit.n_threads)


def interaction_test(
    whole: Cohort, fits: list[tuple[Indices, Fitted]], names: list[str]
) -> dict[str, float]:
    """From each subgroup's rows and fit."""
    k, q = len(fits), len(names)
    if k < 2:
        return {"statistic": math.nan, "df": 0, "p_value": math.nan}
    own = [(fit, np.array([*map(fit.param_names.index, names)])) for _, fit in fits]
    coef = np.array([fit.params[at] for fit, at in own])
    if not np.isfinite(coef).all():
        return joint_test(_likelihood_ratio([fit for fit, _ in own], names, coef), q * (k - 1))
    cov = np.zeros((k * q, k * q))
    if (groups := whole.frailty if whole.cluster is None else whole.cluster) is not None:
        influence = np.vstack(
            [_influence(*pair, at, groups) for pair, (_, at) in zip(fits, own, strict=True)]
        )
        cov = influence @ influence.T
    for g, (fit, at) in enumerate(own):
        cov[g * q : (g + 1) * q, g * q : (g + 1) * q] = fit.cov[np.ix_(at, at)]
    against_first = np.kron(np.c_[-np.ones(k - 1), np.eye(k - 1)], np.eye(q))
    statistic = quadratic_form(against_first @ coef.ravel(), against_first @ cov @ against_first.T)
    least = min(fit.df[at].min() for fit, at in own)
    return joint_test(statistic, q * (k - 1), least)


def _with_columns(cohort: Cohort, argument: str, kept: Indices) -> Cohort:
    def changed(rows: Any) -> Any:
        if argument == "X":
            return replace(rows, covariates=take_columns(rows.covariates, kept))
        own = take_columns(rows.predictors[argument], kept)
        return replace(rows, predictors=rows.predictors | {argument: own})

    episodes = None if cohort.episodes is None else changed(cohort.episodes)
    return replace(changed(cohort), episodes=episodes)


def _influence(rows: Indices, fit: Fitted, at: Indices, groups: Indices) -> Floats:
    """(parameters, the whole cohort's groups), scaled to have the fit's own standard errors."""
    names = [fit.param_names[j] for j in at]
    plain, used = source(fit, names), np.unique(groups[rows])
    likelihood, theta = plain.subject_likelihood(), plain.estimate.theta
    subjects = likelihood.subjects
    codes = np.arange(len(subjects)) if subjects.cluster is None else subjects.cluster
    bread = plain.estimate.cov[[*map(plain.param_names.index, names)]]
    own = bread @ likelihood.score_totals(theta, codes)
    if len(used) > own.shape[1]:  # clusters that share a random centre share its influence
        joined = np.empty(len(used), np.intp)
        joined[fit.cohort.cluster] = np.asarray(plain.cohort.cluster)
        own = (own / np.bincount(joined))[:, joined]
    influence = np.zeros((len(at), groups.max() + 1))
    influence[:, used] = own * np.sqrt(fit.cov.diagonal()[at] / (own**2).sum(axis=1))[:, None]
    return influence


def _likelihood_ratio(fits: list[Fitted], names: list[str], coef: Floats) -> float:
    from scipy.optimize import minimize

    fits = [source(fit, names) for fit in fits]
    unit = fits[0].spec.coef_scale[[*map(fits[0].names.index, names)]]

    def deviance(common: Floats) -> float:
        values = dict(zip(names, common * unit, strict=True))
        falls = [(fit.loglik - restricted_loglik(fit, values)) / design_effect(fit) for fit in fits]
        return 2 * sum(falls)

    start = np.median(np.where(np.isfinite(coef), coef, 0.0), axis=0) / unit
    bounds, options = [(x - 10, x + 10) for x in start], {"eps": 1e-5, "ftol": 1e-7}
    return max(minimize(deviance, start, bounds=bounds, options=options).fun, 0.0)
