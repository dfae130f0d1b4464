"""Accelerated models in which some strata have too few events for a spread of their own.

A stratum weighs on the coefficients as one over its estimated spread squared. With ten events or
fewer those weights can do more harm than good (Graybill and Deal 1959, Biometrics 15), and a spread
that collapses pins the coefficients. So such strata keep their own locations, and take the other
strata's mean shape.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices
from icfast.inference.between_within import BETWEEN
from icfast.inference.clusters import score_variance
from icfast.inference.estimation import fit_model
from icfast.inputs.cohort import Cohort
from icfast.models.base import Model
from icfast.models.centres import FEW_FOR_A_SHAPE, events_by_centre
from icfast.models.control import fix_parameters
from icfast.models.estimate import DEFAULTS, Control
from icfast.models.fitted import Fitted
from icfast.models.variance import error_ratios

NOTE = "strata with few events take the mean shape of the others"


def events_to_lend(model: Model, cohort: Cohort) -> Floats | None:
    """By stratum, with 0 for one that has few, unless none has more; or None if none borrows."""
    is_plain = cohort.frailty is None and "cure" not in cohort.predictors
    if not is_plain or model.kind != "aft" or cohort.strata is None or model.fixed:
        return None
    if not (model.n_coef and shapes_of(model).size):
        return None
    events = events_by_centre(cohort, cohort.strata)
    events = np.pad(events, (0, model.n_strata - len(events)))
    lends = (events > FEW_FOR_A_SHAPE) | (events == events.max())
    return events * lends if events[~lends].any() else None


def has_borrowed(fit: Fitted) -> bool:
    return fit.correction.startswith(NOTE)


def fit_borrowing(
    model: Model, cohort: Cohort, events: Floats, n_threads: int | None, control: Control = DEFAULTS
) -> Fitted:
    """The borrowed shapes are `fixed` in this fit. A first fit finds what the others have."""
    shapes, names = shapes_of(model), np.array(model.param_names)
    values = model.to_reported(model.rough_start())[shapes]
    for _ in range(2):
        fixed = zip(names[shapes][events == 0].flat, values[events == 0].flat, strict=True)
        held = fix_parameters(model, {str(name): value for name, value in fixed})
        fit = fit_model(held, cohort, n_threads, control)
        values[:] = _weights(fit, events) @ fit.finite_params[shapes]
    return fit


def released(fit: Fitted, held: Fitted, events: Floats) -> Fitted:
    """`fit` is `held`, or a correction of it. Its borrowed shapes become estimates, which err as
    the mean that they are. As they may be wrong, an error is at least the sandwich's."""
    shapes, follow = shapes_of(fit.spec), np.eye(len(fit.params))
    for of_input in shapes.T:
        follow[np.ix_(of_input[events == 0], of_input)] = _weights(fit, events)
    estimate = fit.estimate._replace(cov=follow @ fit.estimate.cov @ follow.T)
    method = fit.variance.method
    if not (fit.variance.is_robust or method.endswith(BETWEEN)):
        cov, p = held.estimate.cov, fit.spec.n_coef
        meat = score_variance(held.subject_likelihood(), held.estimate.theta)
        follow[:p] *= error_ratios(cov[:p] @ meat @ cov[:, :p], cov[:p, :p]).clip(1.0)[:, None]
        follow[:p] *= _for_noisy_weights(held, events) ** 0.5
        method += ", or the sandwich where greater; widened for the estimated shapes"
    variance = fit.variance._replace(cov=follow @ fit.variance.cov @ follow.T, method=method)
    correction = "; ".join(filter(None, [NOTE, fit.correction]))
    spec = replace(fit.spec, fixed={})
    return replace(fit, spec=spec, estimate=estimate, variance=variance, correction=correction)


def shapes_of(model: Any) -> Indices:
    """(strata, shapes): their positions in theta."""
    return model.layout.split(np.arange(model.layout.size))[1][:, 1:]


def _for_noisy_weights(fit: Fitted, events: Floats) -> float:
    """The factor in the variance of a weighted mean (Meier 1953, Biometrics 9)."""
    variances = fit.estimate.cov.diagonal()[shapes_of(fit.spec)[:, 0] - 1]  # of the locations
    shares = 1 / np.where(variances > 0, variances, np.inf)
    shares = (shares / shares.sum())[events > 1]
    return float(1 + 4 * np.sum(shares * (1 - shares) / (events[events > 1] - 1)))


def _weights(fit: Fitted, events: Floats) -> Floats:
    is_known = np.isfinite(fit.params[shapes_of(fit.spec)]).all(axis=1)
    weights = events * is_known if events @ is_known else events
    return weights / weights.sum()
