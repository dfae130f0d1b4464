"""A fit as JSON holds it. Every shape is checked on reading, as the kernels trust them."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import numpy as np

from icfast._typing import Floats
from icfast.fitting.baselines.base import Baseline
from icfast.fitting.families import choose_family
from icfast.fitting.model import Model
from icfast.fitting.parametric import ParametricModel
from icfast.fitting.results import Fit
from icfast.fitting.solver import Estimate
from icfast.inputs.cohort import KINDS
from icfast.inputs.encoding import Encoding

# A baseline's fields: the name of each in a file, which never changes, and what it may hold.
SETTINGS = {
    "unit": ("time_unit", "positive"),
    "origin": ("time_origin", "number"),
    "spread": ("time_spread", "positive"),
    "knots": ("knots", "rising"),
}


def write_fit(fit: Fit) -> dict[str, Any]:
    model, estimate = fit.spec, fit.estimate
    return {
        "family": model.family,
        "model": model.kind,
        "subjects": fit.n_obs,
        "subjects_by_kind": {kind: float(count) for kind, count in fit.kind_counts.items()},
        "dropped_rows": int(fit.n_dropped),
        "loglik": float(estimate.loglik),
        "iterations": int(estimate.n_iter),
        "covariates": model.encoding.to_state(),
        "centres": model.scaling[0].tolist(),
        "inverse_scales": model.scaling[1].tolist(),
        "baseline": _write_baseline(model),
        "working_estimates": estimate.theta.tolist(),
        "working_covariance": estimate.cov.tolist(),
        "working_robust_covariance": None if fit.robust_cov is None else fit.robust_cov.tolist(),
    }


def read_fit(contents: Any) -> Fit:
    """Raises KeyError or ValueError for anything that `write_fit` could not have written."""
    saved = _Section(contents, "fit")
    model = _read_model(saved)
    size = len(model.param_names)
    estimate = Estimate(
        saved.array("working_estimates", size),
        saved.covariance("working_covariance", size),
        saved.number("loglik"),
        saved.count("iterations"),
    )
    robust_cov = None
    if contents["working_robust_covariance"] is not None:
        robust_cov = saved.covariance("working_robust_covariance", size)
    by_kind = saved.section("subjects_by_kind")
    kinds = {kind: by_kind.number(kind) for kind in KINDS}
    n_obs, n_dropped = saved.positive("subjects"), saved.count("dropped_rows")
    return Fit(model, estimate, robust_cov, n_obs, n_dropped, None, known_kinds=kinds)


def _write_baseline(model: Model) -> dict[str, Any]:
    assert isinstance(model, ParametricModel)
    return {
        SETTINGS[name][0]: np.asarray(getattr(model.baseline, name)).tolist()
        for name in _setting_names(type(model.baseline))
    }


def _read_model(saved: _Section) -> Model:
    family = saved.values["family"]
    row, kind = choose_family(family, saved.values["model"] or "")
    encoding = Encoding.from_state(saved.values["covariates"])
    width = len(encoding.names) + len(encoding.ancillary_names)
    scaling = np.array([saved.array("centres", width), saved.array("inverse_scales", width)])
    if (scaling[1] <= 0).any():
        raise ValueError("inverse_scales must be positive.")
    source, settings = row.load(), saved.section("baseline")
    own = {
        name: getattr(settings, SETTINGS[name][1])(SETTINGS[name][0])
        for name in _setting_names(source)
    }
    baseline = source(family, kind, **own)
    if encoding.ancillary is not None and not baseline.takes_ancillary:
        raise ValueError(f"family {family!r} takes no ancillary covariates.")
    return ParametricModel(family, kind, bool(row.positive), encoding, scaling, baseline)


def _setting_names(source: type[Baseline]) -> list[str]:
    return [field.name for field in fields(source)[len(fields(Baseline)) :]]


class _Section:
    """A JSON object whose entries are checked as they are taken."""

    def __init__(self, values: Any, name: str) -> None:
        if not isinstance(values, dict):
            raise ValueError(f"{name} must be an object.")
        self.values = values

    def section(self, key: str) -> _Section:
        return _Section(self.values[key], key)

    def array(self, key: str, *shape: int) -> Floats:
        array = np.array(self.values[key])
        if array.shape != shape or array.dtype.kind not in "if":
            raise ValueError(f"{key} must be {f'{shape} numbers' if shape else 'a number'}.")
        return array.astype(np.float64)

    def number(self, key: str) -> float:
        self.array(key)
        return self.values[key]

    def positive(self, key: str) -> float:
        if self.number(key) <= 0:
            raise ValueError(f"{key} must be positive.")
        return self.values[key]

    def count(self, key: str) -> int:
        if type(self.values[key]) is not int or self.values[key] < 0:
            raise ValueError(f"{key} must be a whole number.")
        return self.values[key]

    def rising(self, key: str) -> tuple[float, ...]:
        values = self.array(key, np.size(self.values[key]))
        if (values[1:] <= values[:-1]).any():
            raise ValueError(f"{key} must rise.")
        return tuple(values.tolist())

    def covariance(self, key: str, size: int) -> Floats:
        matrix = self.array(key, size, size)
        if (matrix.diagonal() < 0).any():
            raise ValueError(f"{key} has a negative variance.")
        return matrix
