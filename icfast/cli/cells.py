"""Decides what a column of text holds: numbers or labels, and never a silent mix."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from icfast.inputs.messages import name_items, name_rows

# What a column is used as. A "covariate" may be numbers or text; "labels" may also be a mix.
Role = Literal["numbers", "covariate", "labels", "text"]

NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_LIKE_A_NUMBER = r"^[-+−<>≤≥=~(\p{Sc}\p{Zs}]*[.,]?\d[\d.,'’\p{Zs}]*([eE][-+]?\d+)? ?[%)\p{Sc}]?$"  # noqa: RUF001
_TRUTHS = pa.array(["False", "FALSE", "false", "True", "TRUE", "true"])
_OTHER_DECIMAL = {".": r"^[-+]?\d*,\d+([eE][-+]?\d+)?$", ",": r"^[-+]?\d*\.\d+([eE][-+]?\d+)?$"}


@dataclass(frozen=True)
class Notation:
    """How the file writes numbers and missing values."""

    decimal: str
    missing: tuple[str, ...]

    def read(self, cells: Any, name: str, role: Role) -> Any:
        """The cells as a NumPy or pandas array; `name` is for messages."""
        if role in ("numbers", "covariate") and (plain := self._numbers(cells)) is not None:
            return plain
        cells = self._without_missing(pc.utf8_trim_whitespace(cells))
        if role == "text":
            return _as_text(cells)
        if (numbers := self._numbers(cells)) is not None:
            return _as_labels(numbers, cells) if role == "labels" else numbers
        if (truths := pc.index_in(cells, _TRUTHS)).null_count == cells.null_count:
            return pc.greater(truths, 2).to_pandas(types_mapper=lambda _: pd.BooleanDtype()).array
        if role == "numbers" or (
            role == "covariate"
            and pc.any(pc.match_substring_regex(pc.unique(cells), _LIKE_A_NUMBER)).as_py()
        ):
            raise ValueError(self._explain(cells, name, role))
        return _as_text(cells)

    def _without_missing(self, cells: Any) -> Any:
        missing = pc.is_in(cells, pa.array(["", *self.missing]))
        return pc.if_else(missing, None, cells) if pc.any(missing).as_py() else cells

    def _with_points(self, cells: Any) -> Any:
        if self.decimal == ".":
            return cells
        # A point may then mark thousands, so it must not pass for a decimal one.
        return pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")

    def _numbers(self, cells: Any) -> Any:
        cells = self._with_points(self._without_missing(cells))
        try:
            pc.cast(cells[:100], pa.float64())  # a cast is slow to fail on a whole column
            return pc.cast(cells, pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None

    def _explain(self, cells: Any, name: str, role: Role) -> str:
        is_number = pc.match_substring_regex(self._with_points(cells), NUMBER)
        rows = np.flatnonzero(~pc.fill_null(is_number, True).to_numpy())
        wrong = cells.take(rows)
        value = wrong[0].as_py()
        if pc.all(pc.match_substring_regex(wrong, _OTHER_DECIMAL[self.decimal])).as_py():
            mark, other = ("comma", ",") if self.decimal == "." else ("point", ".")
            remedy = f"If the {mark} is a decimal mark, pass --decimal '{other}'"
            remedy += "; if it marks thousands, remove it"
        else:
            remedy = f"Correct it, or if it means missing, pass --na {name_items([value])}"
        if role == "covariate":
            remedy += "; if the column holds categories, name it with --text"
        return (
            f"{name} has {name_items([value])} where a number belongs, in {name_rows(rows + 1)}. "
            f"{remedy}."
        )


def _as_text(cells: Any) -> Any:
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():  # macOS decomposes accents
        distinct = pc.unique(cells).drop_null()
        composed = [unicodedata.normalize("NFC", text) for text in distinct.to_pylist()]
        cells = pa.array(composed).take(pc.index_in(cells, distinct))
    return pd.arrays.ArrowStringArray(cells)


def _as_labels(numbers: Any, cells: Any) -> Any:
    """Numbers, which sort as such, unless that would merge labels, as it would 1.1 and 1.10."""
    distinct = pd.unique(numbers[~np.isnan(numbers)])
    if len(distinct) < pc.count_distinct(cells).as_py():
        return _as_text(cells)
    is_whole = (distinct == np.floor(distinct)) & (abs(distinct) < 2**53)
    return pd.array(numbers, dtype="Int64") if is_whole.all() else numbers
