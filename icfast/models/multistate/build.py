"""Puts a multi-state model together from its arguments, or from a saved fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from icfast._typing import Floats
from icfast.inputs.arguments import label_text
from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import Encoding
from icfast.inputs.messages import name_items
from icfast.inputs.transitions import share_covariates
from icfast.models.base import Model
from icfast.models.baselines.base import Merged
from icfast.models.control import fix_parameters
from icfast.models.families import FAMILIES, Choice, choose_family
from icfast.models.multistate.competing import CompetingRisks
from icfast.models.multistate.illness_death import IllnessDeath
from icfast.models.multistate.model import MultiStateModel
from icfast.models.multistate.transitions import Transitions
from icfast.models.parametric import check_predictors
from icfast.models.state import Section

STRUCTURES: dict[str, type[Transitions]] = {
    own.title: own for own in (CompetingRisks, IllnessDeath)
}
HAZARDS = [name for name, row in FAMILIES.items() if row.parametric and "ph" in row.models]
MAX_INPUTS = 120  # every node of every row has a Hessian of this size


@dataclass(frozen=True)
class Plan:
    """What the user asked for. `family` and each option may be dictionaries by transition."""

    structure: type[Transitions]
    keys: list[Any]  # of X, if it is such a dictionary
    offset_keys: list[Any]  # likewise
    family: Any
    options: dict[str, Any]
    fixed: Any

    def __post_init__(self) -> None:
        families = [*self.family.values()] if isinstance(self.family, Mapping) else [self.family]
        known = {option for family in families for option in _choose(family).row.load().options}
        for option in self.options.keys() - known:
            raise ValueError(
                f"{option}= is not an argument of the {self.structure.title} model, nor a setting "
                f"of its families, which have {' and '.join(sorted(known)) or 'none'}."
            )

    def recode(self, cohort: Cohort, encoding: Encoding) -> tuple[Cohort, Encoding]:
        """The rows as read, with their covariates by transition."""
        self.structure.check_names(names := self.structure.find_names(cohort, encoding))
        _by_transition("X", dict.fromkeys(self.keys), names)
        return share_covariates(cohort, encoding, names)

    def build(self, cohort: Cohort, encoding: Encoding, merged: Merged | None = None) -> Model:
        """The model for recoded rows. With `merged`, they are a sample of rows held in parts."""
        names, parts, events = self.structure.find_names(cohort, encoding), [], []
        families = _by_transition("family", self.family, names)
        separate = partial(self.structure.separate, encoding=encoding, names=names)
        for k, (name, rows) in enumerate(zip(names, separate(cohort), strict=True)):
            row, family, _ = _choose(families.get(name, "weibull"))
            options = {
                key: values[name]
                for key, given in self.options.items()
                if name in (values := _by_transition(key, given, names))
                and (key in row.load().options or isinstance(given, Mapping))
            }
            try:
                choose_family(family, "ph", options)
                if merged is None:
                    parts.append(row.load().for_cohort(family, "ph", rows, **options))
                    events.append(_count_events(rows))
                else:
                    own = partial(_merged_for_transition, merged, separate, k)
                    parts.append(row.load().for_parts(family, "ph", rows, own, **options))
                    events.append(own(_count_events, add))
            except ValueError as error:
                raise ValueError(f"For the transition {name!r}: {error}") from None
        chosen = _by_transition("offset", dict.fromkeys(self.offset_keys or names), names)
        with_offset = [name for name in names if name in chosen and encoding.has_offset]
        baseline = _join(self.structure, names, parts, with_offset)
        model = MultiStateModel.for_cohort(baseline, cohort, encoding)
        model = replace(model, events=tuple(events))
        return model if self.fixed is None else fix_parameters(model, self.fixed)


def _count_events(rows: Cohort) -> float:
    return float(rows.row_counts() @ ((rows.upper < np.inf) & (rows.row_weights() > 0)))


def _merged_for_transition(merged: Merged, separate: Any, k: int, work: Any, merge: Any) -> Any:
    return merged(lambda cohort: work([*separate(cohort)][k]), merge)


def read_multistate(
    title: str, encoding: Encoding, scaling: Floats, state: Section
) -> MultiStateModel:
    """The inverse of `MultiStateModel.state`."""
    names, parts, with_offset, structure = [], [], [], STRUCTURES[title]
    for entry in (Section(own, "transitions") for own in state.typed("transitions", list)):
        row, family, _ = _choose(entry.typed("family", str))
        names.append(entry.typed("name", str))
        parts.append(row.load().from_state(family, "ph", entry.section("baseline")))
        if "has_offset" in entry.values and entry.typed("has_offset", bool):
            with_offset.append(names[-1])
    structure.check_names(names)
    check_predictors(baseline := _join(structure, names, parts, with_offset), encoding)
    events = tuple(state.array("events", len(names)).tolist())
    centres = state.optional("offset_centres", len(encoding.strata_labels or (None,)))
    return MultiStateModel(title, "ph", True, encoding, scaling, {}, baseline, centres, events)


def _join(
    structure: type[Transitions], names: list[str], parts: list[Any], with_offset: list[str]
) -> Transitions:
    baseline = structure(structure.title, "ph", tuple(names), tuple(parts), tuple(with_offset))
    if len(baseline.param_names) > MAX_INPUTS:
        raise ValueError(
            f"The baselines have {len(baseline.param_names)} parameters in all, and the limit is "
            f"{MAX_INPUTS}. Use fewer knots, or merge causes."
        )
    return baseline


def _choose(family: Any) -> Choice:
    if not isinstance(family, str) or family not in HAZARDS:
        raise ValueError(
            f"A transition needs proportional hazards with a density, so family must be one of "
            f"{', '.join(map(repr, HAZARDS))}; got {family!r}. 'spline' is the flexible one."
        )
    return choose_family(family, "ph")


def _by_transition(argument: str, given: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    values = {label_text(key): value for key, value in given.items()}
    if unknown := [key for key in values if key not in names]:
        hint = " To give columns of covariates, pass a data frame." if argument == "X" else ""
        raise ValueError(
            f"{argument} is a dictionary with {name_items(unknown)}, but the transitions are "
            f"{name_items(names)}.{hint}"
        )
    return values
