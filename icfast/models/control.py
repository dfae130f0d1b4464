"""The user's hold on the optimiser: starting values, fixed parameters and stopping rules."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from icfast._typing import Floats
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import Design
from icfast.inputs.messages import name_items
from icfast.models.base import Model
from icfast.models.estimate import DEFAULTS, Control, Estimate, NotConverged
from icfast.optimize.multistart import is_worth_searching
from icfast.optimize.newton import ConvergenceError


def read_control(init: Any, max_iter: Any, tol: Any) -> Control:
    if init is max_iter is tol is None:
        return DEFAULTS
    if max_iter is not None and not (_is_a(max_iter, Integral) and max_iter > 0):
        raise ValueError(
            f"max_iter must be a positive whole number; got {max_iter!r}. To evaluate the "
            "likelihood at given values, pass them all as fixed=, or use icfast.Likelihood."
        )
    if tol is not None and not (_is_a(tol, Real) and 0 < tol < 1):
        raise ValueError(f"tol must lie between 0 and 1, such as 1e-9; got {tol!r}.")
    return Control(init, max_iter and int(max_iter), tol and float(tol))


def fix_parameters(model: Model, fixed: Any) -> Model:
    """The model in which these reported parameters are not estimated."""
    values = _read_values(fixed, "fixed", model)
    at = [model.param_names.index(name) for name in values]
    # An intercept mixes standardised parameters, so no one of those could stand for it.
    if (np.count_nonzero(model.jacobian(model.rough_start())[at], axis=1) > 1).any():
        model = model.unstandardised()
    return replace(model, fixed=values)


def find_estimate(model: Model, likelihood: Any, control: Control = DEFAULTS) -> Estimate:
    """The maximum over the parameters that are not fixed; or `NotConverged`."""
    if not model.fixed and control.init is None:
        return model.maximise(likelihood, control)
    given = _read_values(control.init or {}, "init", model) | dict(model.fixed)
    found, rows = list[Estimate](), likelihood.cohort
    is_rugged = control.init is None and model.has_density and rows.window()[0] is not None
    is_rugged &= is_worth_searching(len(rows), len(model.param_names))
    for start in _starts(model, likelihood, given, is_rugged):
        try:
            found.append(model.maximise_from(likelihood, start, control))
        except NotConverged as last:
            failure = last
        if found and not is_rugged:
            break
    if not found:
        raise failure
    return max(found, key=lambda each: each.loglik)


def estimate_or_limit(
    model: Model, likelihood: Any, control: Control = DEFAULTS, refuse_collinear: bool = False
) -> tuple[Model, Estimate]:
    """As `find_estimate`; or, if there is no maximum, the model with its `limit` and the rest."""
    model = model.without_limit()
    try:
        return model, find_estimate(model, likelihood, control)
    except NotConverged as failure:
        from icfast.models.diagnosis.collinearity import collinearity
        from icfast.models.recession import find_limit

        if refuse_collinear and (error := collinearity(model, likelihood.cohort)):
            raise error from None
        found = find_limit(model, likelihood, failure)
        if found is None:
            raise
        # An ordinary maximum may have been passed over under the user's settings, or for a higher
        # ridge, which a truncated density can have.
        rows, is_plain = likelihood.cohort, model.has_density and model.n_strata == 1
        rugged = rows.cutoff is not None or (rows.entry is not None and is_plain)
        if found[0].limit is None and (control is not DEFAULTS or rugged):
            raise
        return found


def explain(failure: NotConverged, model: Model, cohort: Cohort, control: Control) -> Exception:
    """The model's diagnosis, unless the user's own settings are all that stood in the way."""
    if control is not DEFAULTS:
        with suppress(NotConverged):
            n_iter = find_estimate(model, model.likelihood(cohort)).n_iter
            settings = (name for name, value in control._asdict().items() if value is not None)
            return ConvergenceError(
                f"The fit did not converge under the given {' and '.join(settings)}, but the "
                f"defaults reach a maximum in {n_iter} iterations. Leave those settings out, "
                "raise max_iter, or start nearer."
            )
    error = model.diagnose(failure, cohort)
    if model.fixed:
        error.args = (f"{error} With {name_items(list(model.fixed))} fixed, check the values too.",)
    return error


def _starts(
    model: Model, likelihood: Any, given: dict[str, float], is_rugged: bool
) -> Iterator[Floats]:
    """The given values; the others from the unconstrained maximum, then from a rough guess. A
    truncated likelihood may have several maxima, so it starts from that without X too."""
    names, rough = model.param_names, model.rough_start()
    at, values = [names.index(name) for name in given], np.array([*given.values()])
    slopes, guesses = model.jacobian(rough).diagonal(), [rough]
    if len(given) < len(names):
        with suppress(NotConverged):
            guesses.insert(0, replace(model, fixed={}).maximise(likelihood, DEFAULTS).theta)
        if is_rugged and model.n_coef:
            with suppress(NotConverged):
                guesses.append(_without_covariates(model, likelihood.cohort))
    for guess in guesses:
        with np.errstate(all="ignore"):
            start = model.with_reported(guess, at, values, slopes)
        yield start


def _without_covariates(model: Model, cohort: Cohort) -> Floats:
    rows = cohort.with_columns(slice(0))
    null = replace(model, fixed={}).for_rows(rows, replace(model.encoding, design=Design("X", [])))
    return np.append(np.zeros(model.n_coef), null.maximise(null.likelihood(rows), DEFAULTS).theta)


def _read_values(given: Any, argument: str, model: Model) -> dict[str, float]:
    names = model.param_names
    if not (isinstance(given, Mapping) or hasattr(given, "to_dict")):
        raise ValueError(
            f"{argument} must be a dict from names of parameters ({name_items(names)}) to "
            f"numbers; got a {type(given).__name__}."
        )
    floors = dict(zip(names, model.floors, strict=True))
    for name, value in given.items():
        if name not in floors:
            raise ValueError(
                f"{argument} has {name!r}, but the parameters are {name_items(names)}."
            )
        if not (_is_a(value, Real) and math.isfinite(value) and value >= floors[name]):
            bound = f", at least {floors[name]:g}" if floors[name] > -np.inf else ""
            raise ValueError(f"{argument}[{name!r}] must be a finite number{bound}; got {value!r}.")
    return {name: float(value) for name, value in given.items()}


def _is_a(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
