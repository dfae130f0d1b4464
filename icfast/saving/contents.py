"""A fit as JSON holds it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from icfast.inference import event_free, sparse_effects, sparse_strata, spread
from icfast.inference.one_sided import TABULATED, infinite_effects, tabulate_all
from icfast.inputs.cohort import KINDS
from icfast.models.build import read_model, write_model
from icfast.models.estimate import Boundary, Estimate
from icfast.models.fitted import Fitted
from icfast.models.limit import EventFree
from icfast.models.state import Section, spell_infinities
from icfast.models.variance import LevelProfile, Moments, Skew, Spreads, Variance


def write_fit(fit: Fitted, random_effects: bool = False) -> dict[str, Any]:
    tabulate_all(fit)
    profiles = {
        str(j): spell_infinities(np.array([fit.one_sided[j][at] for at in TABULATED]))
        for j in infinite_effects(fit)
    }
    model, estimate, groups = fit.spec, fit.estimate, event_free.tabulated(fit)
    skew, smoothed = sparse_effects.skew(fit), sparse_strata.smoothed(fit)
    spreads = spread.traced(fit)
    cov, method, is_robust, moments, profile, shrinkage = fit.variance
    if estimate.effects is not None and not random_effects:  # the groups may be patients
        encoding = replace(model.encoding, labels=model.encoding.labels | {"frailty": []})
        model = replace(model, encoding=encoding)
        estimate = estimate._replace(effects=estimate.effects.withheld())
    return {
        **write_model(model, model.state(estimate)),
        "subjects": fit.n_obs,
        "subjects_by_kind": {kind: float(count) for kind, count in fit.kind_counts.items()},
        "sampling": fit.sampling,
        "dropped_rows": int(fit.n_dropped),
        "correction": fit.correction,
        "loglik": float(estimate.loglik),
        "iterations": int(estimate.n_iter),
        "estimates": estimate.theta.tolist(),
        "inverse_information": estimate.cov.tolist(),
        **({} if estimate.boundary is None else {"boundary": _write_boundary(estimate.boundary)}),
        "variance": {
            "method": method,
            "robust": is_robust,
            "covariance": None if cov is estimate.cov else cov.tolist(),
            **({} if moments is None else {"moments": moments.state()}),
            **({} if profile is None else {"profile": profile.state()}),
            **({} if shrinkage == 1 else {"shrinkage": shrinkage}),
        },
        **({"one_sided": profiles} if profiles else {}),
        **({} if groups is None else {"event_free": groups.state()}),
        **({"skew": skew.state()} if len(skew.skewness) else {}),
        **({"spreads": spreads.state()} if spreads else {}),
        **({"smoothed": smoothed.tolist()} if len(smoothed) else {}),
    }


def read_fit(contents: Any) -> Fitted:
    """Raises KeyError or ValueError for anything that `write_fit` could not have written."""
    saved = Section(contents, "fit")
    model, jumps = read_model(saved)
    size = len(model.param_names)
    theta, cov = saved.array("estimates", size), saved.covariance("inverse_information", size)
    estimate = Estimate(theta, cov, saved.number("loglik"), saved.count("iterations"), jumps)
    estimate = model.restored(estimate, saved.section("baseline"))
    if "boundary" in saved.values:
        estimate = estimate._replace(boundary=_read_boundary(saved.section("boundary"), size))
    own = saved.section("variance")
    if own.values["covariance"] is not None:
        cov = own.covariance("covariance", size)
    moments = Moments.from_state(own.section("moments"), size) if "moments" in own.values else None
    variance = Variance(cov, own.typed("method", str), own.typed("robust", bool), moments)
    if "profile" in own.values:
        variance = variance._replace(profile=LevelProfile.from_state(own.section("profile"), size))
    if "shrinkage" in own.values:
        variance = variance._replace(shrinkage=own.positive("shrinkage"))
    by_kind = saved.section("subjects_by_kind")
    kinds = {kind: by_kind.number(kind) for kind in KINDS}
    n_obs, n_dropped = saved.positive("subjects"), saved.count("dropped_rows")
    fit = Fitted(model, estimate, variance, n_obs, n_dropped, None, known_kinds=kinds)
    fit.correction = saved.typed("correction", str) if "correction" in saved.values else ""
    if "sampling" in saved.values:
        fit.known_sampling = [*map(str, saved.typed("sampling", list))]
    for j in infinite_effects(fit):
        values = saved.section("one_sided").with_infinities(str(j), len(TABULATED))
        fit.one_sided[j] = dict(zip(TABULATED, values.tolist(), strict=True))
    if model.limit is not None and "event_free" in saved.values:
        sizes = model.n_strata, len(event_free.FALLS)
        fit.event_free = EventFree.from_state(saved.section("event_free"), *sizes)
    has_skew = "skew" in saved.values
    fit.skew = Skew.from_state(saved.section("skew"), size) if has_skew else Skew.none(size)
    fit.spreads = Spreads([], np.zeros(0))
    if "spreads" in saved.values:
        fit.spreads = Spreads.from_state(saved.section("spreads"), size)
    fit.smoothed = saved.array("smoothed", 2, size) if "smoothed" in saved.values else np.zeros(0)
    return fit


def _write_boundary(boundary: Boundary) -> dict[str, Any]:
    cov, steps, fall, parts, are_rates = boundary
    moves = {"steps": steps.tolist(), "fall": float(fall), "parts": parts.tolist()}
    return {"covariance": cov.tolist(), **moves, "are_rates": are_rates}


def _read_boundary(saved: Section, size: int) -> Boundary:
    count, fall = len(saved.typed("steps", list)), saved.positive("fall")
    cov, steps, parts = np.empty((0, 0)), np.empty((0, 2, size)), np.empty((0, 2))
    if count:
        cov, steps = saved.array("covariance", size, size), saved.array("steps", count, 2, size)
        parts = saved.array("parts", count, 2)
    return Boundary(cov, steps, fall, parts, saved.typed("are_rates", bool))
