"""Validates the numbers that go with each row: weights, offsets and truncation windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._typing import Floats
from icfast.inputs.categories import Categories, refuse_missing
from icfast.inputs.messages import refuse_rows
from icfast.inputs.rows import Sample


def check_finite(column: Any, name: str, sample: Sample) -> None:
    """Refuse missing labels, and missing or infinite numbers."""
    if isinstance(column, Categories) or not np.isfinite(column).all():
        refuse_missing(column, name, sample.index, sample.missing_remedy)
        if not isinstance(column, Categories):
            problem = f"{name} is infinite"
            refuse_rows(np.isinf(column), sample.index, problem, "Give finite numbers.")


def check_weights(values: Floats, name: str, index: Any) -> None:
    refuse_rows(values < 0, index, f"{name} is negative", "Give 0 to leave a row out.")
    if name == "counts":
        refuse_rows(
            values != np.floor(values),
            index,
            "counts is not a whole number",
            "counts are repeats of a row; pass survey or inverse-probability weights as "
            "sampling_weights.",
        )


def read_window(
    lower: Floats,
    upper: Floats,
    entry: Floats | None,
    cutoff: Floats | None,
    positive: bool,
    index: Any,
) -> tuple[Floats | None, Floats | None]:
    """Check that each row overlaps ``(entry, cutoff]``; None for a side that truncates nothing.

    Missing values are replaced in place.
    """
    origin = 0.0 if positive else -np.inf
    if entry is not None:
        if positive:
            refuse_rows(
                (entry < 0) & (entry > -np.inf),
                index,
                "entry is negative",
                "Times are positive here: give 0 for a subject followed from the origin.",
            )
        entry[~(entry > origin)] = origin
    if cutoff is not None:
        cutoff[np.isnan(cutoff)] = np.inf
        refuse_rows(
            cutoff <= (origin if entry is None else entry),
            index,
            "The truncation window (entry, cutoff] is empty",
            "cutoff must be later than entry and the origin; give NaN or inf for no cutoff.",
        )
    remedy = (
        "Such a subject could not have been sampled: check that entry, cutoff and the bounds "
        "share one origin and unit, or remove these rows."
    )
    outside = "(lower, upper] is wholly outside the truncation window"
    if entry is not None:
        refuse_rows(upper <= entry, index, f"{outside}, at or before entry,", remedy)
        entry = entry if (entry > origin).any() else None
    if cutoff is not None:
        after = (lower >= cutoff) & (upper > cutoff)
        refuse_rows(after, index, f"{outside}, after cutoff,", remedy)
        cutoff = cutoff if (cutoff < np.inf).any() else None
    return entry, cutoff
