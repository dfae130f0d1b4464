"""Validates the outcomes of multi-state data: causes, and the end of follow-up."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._typing import Floats, Mask, UserData
from icfast.inputs.arguments import keyed_name, label_text
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import Design
from icfast.inputs.encoding import Encoding
from icfast.inputs.messages import name_items


def find_causes(cohort: Cohort, labels: list[Any]) -> list[str]:
    """The labels of rows with an event. Any other, such as 0, only marks a censored row."""
    assert cohort.cause is not None
    of_events = (cohort.upper < np.inf) & (cohort.cause >= 0) & (cohort.row_weights() > 0)
    used = np.flatnonzero(np.bincount(cohort.cause[of_events]))
    return [label_text(labels[code]) for code in used]


def read_causes(cohort: Cohort, labels: list[Any], causes: list[str]) -> Floats:
    """Each row's position in `causes`, or -1 if it is censored."""
    if cohort.cause is None:
        raise ValueError("Competing risks need cause=, which is missing where a row is censored.")
    texts = map(label_text, labels)
    table = np.array([*(causes.index(text) if text in causes else -1.0 for text in texts), -1.0])
    positions, has_event = table[cohort.cause], cohort.upper < np.inf
    _refuse(
        cohort,
        has_event & (positions < 0),
        "cause is missing although upper is finite",
        "Give events of unknown cause a label of their own, and censored rows an upper of inf.",
    )
    wrong = ~has_event & (positions >= 0)
    shared = [causes[int(k)] for k in np.unique(positions[wrong])]
    _refuse(
        cohort,
        wrong,
        f"cause is that of some events ({name_items(shared)}) although upper is open",
        "Leave cause missing where a row is censored, and give a finite upper for each event; "
        "for a death on a known date, give that time as both bounds.",
    )
    return positions


def read_exits(cohort: Cohort) -> tuple[Floats, Floats]:
    """The checked times of exit, and whether each is a death."""
    exit, died = cohort.exit, cohort.died
    if exit is None or died is None:
        raise ValueError(
            "The illness-death model needs exit=, the time of death or of the last news of a "
            "subject, and died=, which says which of them it is."
        )
    _refuse(cohort, (died != 0) & (died != 1), "died is not 0 or 1", "Give 1 or True for a death.")
    _refuse(
        cohort,
        exit < np.where(cohort.upper < np.inf, cohort.upper, cohort.lower),
        "exit is before the last visit",
        "exit is the time of death or of the last news; check that it shares the bounds' origin.",
    )
    entry = 0.0 if cohort.entry is None else cohort.entry
    _refuse(
        cohort,
        (exit < entry) | ((exit == entry) & (died == 1)),
        "exit is not after entry (or time 0)",
        "Such a subject could not have been sampled: correct these rows, or remove them.",
    )
    return exit, died


def one_offset(by_transition: Mapping[Any, UserData]) -> UserData:
    """The offset that a dictionary gives to each of its transitions."""
    values = [*by_transition.values()]
    if not values or any(
        x is None or not (x is values[0] or np.array_equal(x, values[0])) for x in values
    ):
        raise ValueError(
            "offset is a dictionary, so it must give one or more transitions the same offset. Put "
            "any other in X, and hold its coefficient at 1, as in fixed={'death:log_rate': 1}."
        )
    return values[0]


def share_covariates(
    cohort: Cohort, encoding: Encoding, transitions: list[str]
) -> tuple[Cohort, Encoding]:
    """With covariates by transition, in their order. A plain X serves all, and is held once."""
    names = [keyed_name(transition) for transition in transitions]
    if encoding.names:
        designs = {name: replace(encoding.design, argument=name) for name in names}
        matrices = dict.fromkeys(names, cohort.X)
    else:
        designs = {name: encoding.predictors[name] for name in names if name in encoding.predictors}
        matrices = {name: cohort.predictors[name] for name in designs}
    return (
        replace(cohort, covariates=np.empty((len(cohort), 0), order="F"), predictors=matrices),
        replace(encoding, design=Design("X", []), predictors=designs),
    )


def _refuse(cohort: Cohort, wrong: Mask, problem: str, remedy: str) -> None:
    if wrong.any() and len(rows := np.flatnonzero(wrong & (cohort.row_weights() > 0))):
        raise ValueError(f"{problem} in {cohort.name_rows(rows)}. {remedy}")
