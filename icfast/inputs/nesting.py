"""Turns rows that are episodes into one row a subject, and checks that they make a history."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices
from icfast.inputs.arguments import of_kind
from icfast.inputs.categories import as_categories, refuse_missing
from icfast.inputs.cohort import Cohort
from icfast.inputs.episodes import Episodes
from icfast.inputs.messages import name_items, refuse_rows
from icfast.inputs.new_rows import NewRows

ROUNDING = 1e-12  # relative: times this close, as after a change of unit, are the same
SINGLE_PRECISION = 1e-6
_CHANGING = ("offset", "episodes")
_CONSTANT = [k for k in of_kind("bound", "number", "pair", "labels") if k not in _CHANGING]


@dataclass(slots=True)
class Histories:
    """Rows by subject, in their order of first appearance, and then by time."""

    order: Indices | None  # of the rows; None if they are so already
    first: Indices  # as in `Episodes`
    start: Floats
    stop: Floats
    ids: Any  # by subject

    @classmethod
    def read(cls, start: Floats, stop: Floats, ids: Any, index: Any) -> Histories:
        refuse_rows(
            ~(start < stop),
            index,
            "episodes has a missing end, or a stop that is not after its start,",
            "Each row is a span of time (start, stop]; leave out those of no length.",
        )
        subject, order = subject_codes(ids, index), None
        new = subject[1:] != subject[:-1]
        if np.where(new, subject[1:] < subject[:-1], start[1:] < start[:-1]).any():
            order = np.lexsort((start, subject))
            start, stop, new = start[order], stop[order], np.diff(subject[order]) > 0
        first = np.flatnonzero(np.r_[True, new, True])[: len(start) + 1]
        own = cls(
            order, first, start, stop, ids[first[:-1] if order is None else order[first[:-1]]]
        )
        uneven = np.flatnonzero((start[1:] != stop[:-1]) & ~new)
        gap, slack = start[uneven + 1] - stop[uneven], ROUNDING * abs(start[uneven + 1])
        remedy = "Each must start where the one before stops"
        if (abs(gap) < SINGLE_PRECISION * abs(start[uneven + 1])).all():
            own.refuse(
                uneven[abs(gap) > slack],
                "episodes fail to meet in the last digits",
                f"{remedy}; one column may have been rounded, or stored as float32.",
            )
        own.refuse(uneven[gap < -slack], "episodes overlap", f"{remedy}; look for repeated rows.")
        own.refuse(
            uneven[gap > slack],
            "episodes leave a gap",
            f"{remedy}, as the event may have come at any time; carry the covariates forward.",
        )
        return own

    def refuse(self, rows: Indices, problem: str, remedy: str) -> None:
        """If there are any such rows, in this order, raise an error that names their subjects."""
        if len(rows):
            named = self.ids[np.unique(np.searchsorted(self.first, rows, "right") - 1)].tolist()
            plural = "s" * (len(named) > 1)
            raise ValueError(f"{problem} for subject{plural} {name_items(named)}. {remedy}")

    def require_constant(self, values: Any, name: str) -> None:
        if values is not None:
            values = values if self.order is None else values[self.order]
            changes = values[1:] != values[:-1]
            changes[self.first[1:-1] - 1] = False
            self.refuse(
                np.nonzero(changes)[0],
                f"{name} differs between the episodes",
                "It describes the whole subject, so repeat it on each of the subject's rows.",
            )

    def episodes(self, X: Any, rows: Cohort | NewRows, n_given: int) -> Episodes:
        own = Episodes(self.first, self.start, X, rows.predictors, rows.offset, n_given)
        if self.order is not None:
            own = own.rearranged(self.order, self.first)
        return replace(own, start=np.maximum(self.start, 0.0))

    def given_at(self, rows: Indices) -> Indices:
        """Where these rows were before they were put in order."""
        return rows if self.order is None else self.order[rows]


def subject_codes(ids: Any, index: Any) -> Indices:
    """Numbers that rise with the first appearance of each ID."""
    if ids is None:
        raise ValueError("episodes needs id, to say which rows belong to the same subject.")
    if ids.dtype.kind in "iu" and (ids[1:] >= ids[:-1]).all():
        return ids
    import pandas

    refuse_missing(as_categories(ids, "id"), "id", index, "Give every episode its subject.")
    return pandas.factorize(ids)[0]


def nest_cohort(rows: Cohort, start: Floats, stop: Floats, index: Any) -> Cohort:
    """Each subject keeps the row of the last episode in which it may have been at risk."""
    if not rows.positive:
        raise ValueError(
            "episodes needs times that count from 0, and a family of proportional hazards, such as "
            "'weibull' with model='ph', or 'cox'."
        )
    histories = Histories.read(start, stop, rows.ids, index)
    for name in _CONSTANT:
        histories.require_constant(getattr(rows, name), name)
    _require_whole_history(histories, rows)
    heads, tails = histories.first[:-1], histories.first[1:] - 1
    at = histories.given_at(heads)
    entry = 0.0 if rows.entry is None else rows.entry[at]
    histories.refuse(
        heads[histories.start[heads] > entry * (1 + ROUNDING)],
        f"episodes leave a gap after {'time 0' if rows.entry is None else 'entry'}",
        "Start the first episode then; or, if the subject came under observation later, give "
        "that time as entry.",
    )
    upper = rows.upper[at]
    end = np.where(upper < np.inf, upper, rows.lower[at])
    if rows.cutoff is not None:
        end = np.where(rows.cutoff[at] < np.inf, rows.cutoff[at], end)
    histories.refuse(
        tails[histories.stop[tails] < end * (1 - ROUNDING)],
        "episodes leave a gap at the end",
        "They must reach upper, or lower if there was no event, and any cutoff. Extend the last "
        "one; its stop may be inf.",
    )
    episodes = histories.episodes(rows.covariates, rows, len(rows) + rows.n_dropped)
    episodes.start[heads] = np.minimum(episodes.start[heads], entry)
    is_begun = episodes.start < end.repeat(tails - heads + 1)
    is_followed = np.roll(is_begun, -1)
    is_begun[heads], is_followed[tails] = True, False
    subjects = rows.take(histories.given_at(np.flatnonzero(is_begun & ~is_followed)))
    return replace(subjects, episodes=episodes)


def refuse_unnested(rows: Cohort) -> None:
    """Rows that are plainly episodes would otherwise each count as a subject."""
    ids, lower, upper = rows.ids, rows.lower, rows.upper
    assert ids is not None
    try:
        repeats = np.flatnonzero(ids[1:] == ids[:-1])
    except TypeError:  # some are missing
        return
    if not len(repeats) or any((x[repeats] != x[repeats + 1]).any() for x in (lower, upper)):
        return
    if (rows.X[repeats] != rows.X[repeats + 1]).any():
        raise ValueError(
            f"id repeats with the same bounds and other covariates, as for "
            f"{name_items(ids[repeats[:1]].tolist())}. If these rows are a subject's history, name "
            "their start and stop in episodes. If they are separate outcomes, give a cluster."
        )


def nest_new_rows(rows: NewRows, start: Floats, stop: Floats, ids: Any, index: Any) -> NewRows:
    """Without `ids`, all the rows are one path."""
    histories = Histories.read(start, stop, np.zeros(len(rows), int) if ids is None else ids, index)
    histories.require_constant(rows.strata, "strata")
    histories.require_constant(rows.frailty, "frailty")
    _require_whole_history(histories, rows)
    subjects = rows.take(histories.given_at(histories.first[1:] - 1))
    return replace(subjects, episodes=histories.episodes(rows.X, rows, len(rows)))


def _require_whole_history(histories: Histories, rows: Cohort | NewRows) -> None:
    """In a mixture, to have been event-free so far says something of the subject."""
    histories.require_constant(rows.predictors.get("cure"), "cure")
    if "cure" in rows.predictors or (isinstance(rows, Cohort) and rows.frailty is not None):
        heads = histories.first[:-1]
        histories.refuse(
            heads[histories.start[heads] > 0],
            "episodes leave a gap after time 0",
            "With cure or frailty, the hazard before any entry counts too, so start the first "
            "episode at 0.",
        )
