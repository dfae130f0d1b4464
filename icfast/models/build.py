"""Puts a model together from its family and its arguments, or from a saved fit."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

import numpy as np

from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import Encoding
from icfast.models.base import Model
from icfast.models.baselines.base import Baseline, Merged
from icfast.models.control import fix_parameters
from icfast.models.estimate import Jumps
from icfast.models.families import Choice, choose_family
from icfast.models.limit import Limit
from icfast.models.parametric import ParametricModel, check_predictors
from icfast.models.state import Section

NEEDS_COX = (
    "With a nonparametric baseline, {} needs proportional hazards. Use family='cox', or "
    "family='spline' with model='po'."
)


def build_model(
    choice: Choice,
    cohort: Cohort,
    encoding: Encoding,
    options: dict[str, Any],
    fixed: Any = None,
    baseline: Baseline | None = None,
    frailty_distribution: Any = None,
    frailty_truncation: Any = None,
    merged: Merged | None = None,
) -> Model:
    """The model for these rows, not yet fitted. If they are only a sample, `baseline` is given,
    and `merged` summarises all of them."""
    row, family, kind = choice
    if "cure" in cohort.predictors and cohort.cutoff is not None and cohort.cutoff.max() < np.inf:
        raise ValueError(
            "With a cutoff in every row, the data hold only subjects who had the event, so they "
            "say nothing of cure. Leave cure out: the fit then describes the susceptible."
        )
    if row.parametric:
        baseline = baseline or row.load().for_cohort(family, kind, cohort.as_delays(), **options)
        model: Model = ParametricModel.for_cohort(_extended(baseline, encoding), cohort, encoding)
    else:
        model = row.load().for_cohort(kind, cohort, encoding)
    model = _by_hazards(model)
    if cohort.frailty is not None:
        from icfast.models.frailty.shared import check_groups, choose_truncation

        truncation = choose_truncation(frailty_truncation, cohort, merged)
        model = _with_frailty(model, frailty_distribution, truncation)
        check_groups(cohort)
    elif frailty_distribution is not None or frailty_truncation is not None:
        name = "truncation" if frailty_distribution is None else "distribution"
        raise ValueError(f"frailty_{name} needs the groups. Pass their labels as frailty.")
    return model if fixed is None else fix_parameters(model, fixed)


def write_model(model: Model, state: dict[str, Any]) -> dict[str, Any]:
    return {
        "family": model.family,
        "model": model.kind,
        "covariates": model.encoding.to_state(),
        "centres": model.scaling[0].tolist(),
        "inverse_scales": model.scaling[1].tolist(),
        "fixed": dict(model.fixed),
        "baseline": state,
        **({} if model.limit is None else {"limit": model.limit.state()}),
    }


def read_model(saved: Section) -> tuple[Model, Jumps | None]:
    """The inverse of `write_model`, with the part of the estimate that `Model.state` holds."""
    encoding, state = Encoding.from_state(saved.values["covariates"]), saved.section("baseline")
    width = sum(len(design.names) for design in encoding.designs)
    scaling = np.array([saved.array("centres", width), saved.array("inverse_scales", width)])
    if (scaling[1] <= 0).any():
        raise ValueError("inverse_scales must be positive.")
    if "transitions" in state.values:
        from icfast.models.multistate.build import read_multistate

        title = saved.typed("family", str)
        return _with_held(read_multistate(title, encoding, scaling, state), saved), None
    row, family, kind = choose_family(saved.typed("family", str), saved.typed("model", str))
    model: Model
    if row.parametric:
        baseline = _extended(row.load().from_state(family, kind, state), encoding)
        check_predictors(baseline, encoding)
        centres = state.optional("offset_centres", len(encoding.strata_labels or (None,)))
        common = family, kind, bool(row.positive), encoding, scaling
        model, jumps = ParametricModel(*common, {}, baseline, centres), None
    else:
        model, jumps = row.load().from_state(kind, encoding, scaling, state)
        if state.values.get("partial_likelihood"):
            from icfast.models.semiparametric.partial import PartialModel

            model = PartialModel.of(model)
    model = _by_hazards(model)
    if "frailty" in encoding.labels:
        from icfast.models.frailty.shared import read_truncation

        own = state.section("frailty")
        truncation = read_truncation(own.values.get("truncation"))
        model = _with_frailty(model, own.typed("distribution", str), truncation)

    return _with_held(model, saved), jumps


def _with_held(model: Model, saved: Section) -> Model:
    if "limit" in saved.values:
        limit = Limit.from_state(saved.section("limit"), len(model.param_names), model.n_strata)
        model = replace(model, limit=limit)
    fixed = saved.section("fixed")
    if not fixed.values.keys() <= set(model.param_names):
        raise ValueError("fixed must name parameters.")
    return replace(model, fixed={name: fixed.number(name) for name in fixed.values})


def with_baseline(model: Any, baseline: Baseline, cohort: Cohort) -> Model:
    """The same coefficients, on the same scale, and any frailty, with a parametric baseline."""
    other = _by_hazards(ParametricModel.for_cohort(baseline, cohort, model.encoding, model.scaling))
    if cohort.frailty is not None:
        other = _with_frailty(other, "gamma" if model.is_gamma else "normal", model.truncation)
    return replace(other, fixed=model.fixed)


def with_normal_frailty(model: ParametricModel) -> Model:
    """For centres, which are in the data whoever of their subjects is truncated."""
    return _with_frailty(_by_hazards(model), None, "subjects")


def _with_frailty(model: Model, distribution: Any, truncation: str | None) -> Model:
    has_episodes = "episodes" in model.encoding.columns
    if "cure" in model.encoding.predictors and (has_episodes or not model.has_density):
        raise ValueError(
            "cure and frailty together need a parametric or spline family, and no episodes. "
            "Pass the groups as cluster instead, for standard errors that adjust for them."
        )
    if model.has_density and has_episodes:
        from icfast.models.frailty.episodes import EpisodeFrailtyModel

        return EpisodeFrailtyModel.around(model, distribution, truncation)
    if model.has_density:
        from icfast.models.frailty.parametric import FrailtyModel

        return FrailtyModel.around(model, distribution, truncation)
    if model.kind != "ph":
        raise ValueError(NEEDS_COX.format("frailty"))
    from icfast.models.frailty.cox import CoxFrailtyModel

    return CoxFrailtyModel.around(model, distribution, truncation)


def _by_hazards(model: Model) -> Model:
    """The same baseline and coefficients, for episodes, or for cure without a density."""
    has_episodes = "episodes" in model.encoding.columns
    is_cox_cure = "cure" in model.encoding.predictors and not model.has_density
    if not (has_episodes or is_cox_cure):
        return model
    if model.kind != "ph" and has_episodes:
        raise ValueError(
            "episodes needs proportional hazards, under which a covariate acts at once. Pass "
            "model='ph', with family 'exponential', 'weibull', 'gompertz', 'piecewise', 'spline' "
            "or 'cox'."
        )
    if model.kind != "ph":
        raise ValueError(NEEDS_COX.format("cure"))
    from icfast.models.cumulative.model import CumulativeModel
    from icfast.models.cure.cox import CoxCureModel
    from icfast.models.episodes.model import EpisodeModel

    kind = EpisodeModel if model.has_density else CoxCureModel if is_cox_cure else CumulativeModel
    return kind(**{field.name: getattr(model, field.name) for field in fields(model) if field.init})


def _extended(baseline: Baseline, encoding: Encoding) -> Baseline:
    """With the models that the arguments build around it."""
    if "cure" in encoding.predictors:
        from icfast.models.baselines.cure import CureBaseline

        baseline = CureBaseline.around(baseline.with_known_level())
    return baseline
