"""Columns of labels as integer codes: categorical covariates, strata and clusters."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from icfast._typing import Indices, Mask, UserData
from icfast.inputs.messages import name_items, refuse_rows
from icfast.inputs.numbers import as_array, as_numbers, is_a, kind_of

_NUMBER_AS_TEXT = re.compile(r"\s*[<>]?[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*%?\s*")
_DATE_AS_TEXT = re.compile(r"\d{4}-\d\d-\d\d([ T].*)?|\d\d?/\d\d?/\d{2,4}")


@dataclass(slots=True)
class Categories:
    """Row i has the label ``labels[codes[i]]``, or none if its code is -1."""

    codes: Any
    labels: Any  # a sequence; some may be unused
    ordered: bool = False  # whether the user chose their order, or they are yet to be sorted
    declared: bool = True  # False for text that nobody has called categorical
    contrasts: Any = None  # formulaic's; None for treatment coding

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Categories:
        return replace(self, codes=self.codes[rows])

    def used(self, weighed: Mask | None = None) -> Indices:
        """Positions of the labels that occur in rows of some weight."""
        seen = np.zeros(len(self.labels) + 1, dtype=bool)
        seen[self.codes if weighed is None else self.codes[weighed]] = True
        return np.flatnonzero(seen[:-1])

    def levels(self, used: Indices) -> list[Any]:
        """These labels as plain values, in the order of their columns."""
        levels = list(dict.fromkeys(plain(self.labels[position]) for position in used.tolist()))
        return levels if self.ordered else sorted(levels, key=lambda x: (isinstance(x, str), x))

    def recode(self, levels: list[Any], name: str, index: Any, weighed: Mask | None) -> Indices:
        """Each row's position in `levels`. A row of no weight may have any label."""
        positions = {level: position for position, level in enumerate(levels)}
        table = np.array([*(positions.get(plain(label), -1) for label in self.labels), -1], np.intp)
        codes = table.take(self.codes)
        if (table[:-1] < 0).any():
            unseen = codes < 0 if weighed is None else (codes < 0) & weighed
            refuse_rows(
                unseen,
                index,
                f"{name} has the unseen level {name_items(self.levels(self.used(unseen)))}",
                f"The levels known to the model are {name_items(levels)}.",
            )
            np.maximum(codes, 0, out=codes)
        return codes


def plain(label: Any) -> Any:
    """A label as JSON can hold it; dates and intervals become their text."""
    if isinstance(label, tuple):
        return tuple(map(plain, label))
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    kind = kind_of(type(label))
    if kind == "f":
        if isinstance(label, np.generic):  # by way of text, float32's 0.1 is float64's
            label = float(str(label)) if isinstance(label, np.floating) else label.item()
        if isinstance(label, int):
            return label
        return float(label) if math.isfinite(label) else str(label)
    # A date reads the same from every library, whether or not it carries a time of day.
    return str(label).removesuffix(" 00:00:00") if kind == "M" else str(label)


def as_categories(values: UserData, name: str) -> Categories:
    """Code a column of any labels. Blank text is missing."""
    if is_a(values, "polars", "Series") and _is_polars_text(values):
        return _from_polars(values)
    import pandas

    if isinstance(getattr(values, "dtype", None), pandas.CategoricalDtype):
        categorical = pandas.Categorical(values)
        return Categories(categorical.codes, categorical.categories.tolist(), ordered=True)
    if is_a(values, "polars", "Series") and values.has_nulls():
        values = values.to_list()  # as an array, its integers would become floats
    if not isinstance(values, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        values = np.atleast_1d(as_array(values))
        if values.ndim != 1:
            raise ValueError(f"{name} has shape {values.shape}. Give one label per row.")
    try:
        codes, uniques = pandas.factorize(values)
    except TypeError as error:
        raise ValueError(f"{name} cannot be read as labels ({error}). Give one per row.") from None
    if uniques.dtype.kind in "fiub":
        return Categories(codes, np.asarray(uniques))
    labels = pandas.Index(uniques, tupleize_cols=False).tolist()
    return _without_blanks(Categories(codes, labels))


def read_column(values: UserData, name: str, index: Any) -> Any:
    """A covariate as an array of numbers or, if it is text or categorical, as `Categories`."""
    dtype = getattr(values, "dtype", None)
    if is_a(dtype, "pandas", "CategoricalDtype"):
        return as_categories(values, name)
    if is_a(values, "polars", "Series"):
        if _is_polars_text(values):
            return replace(_from_polars(values), declared=not _is_string(values))
    elif is_a(dtype, "pandas", "StringDtype") or getattr(dtype, "kind", "") in ("U", "T"):
        return replace(as_categories(values, name), declared=False)
    array = as_array(values)
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}. Give one value per row.")
    if array.dtype.kind in "OS" and any(isinstance(item, str | bytes) for item in array):
        return replace(as_categories(array, name), declared=False)
    return as_numbers(array, name, index)


def refuse_disguised_numbers(levels: list[Any], name: str) -> None:
    """Refuse text that is mostly numbers or dates: a level for each is rarely what is meant."""
    numbers = [x for x in levels if not isinstance(x, str) or _NUMBER_AS_TEXT.fullmatch(x)]
    dates = [x for x in levels if isinstance(x, str) and _DATE_AS_TEXT.fullmatch(x)]
    for what, found in (("numbers", numbers), ("dates", dates)):
        if 2 * len(found) > len(levels):
            others = sorted(set(levels) - set(found), key=str)
            raise ValueError(
                f"{name} holds {what} stored as text, such as {name_items(found[:2])}"
                + (f", along with {name_items(others, 3)}" if others else "")
                + ". Convert it to numbers, or, if these are categories, wrap it in C() in a "
                "formula or give it a categorical dtype."
            )


def is_missing(column: Any) -> Mask:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)


def refuse_missing(column: Any, name: str, index: Any, remedy: str) -> None:
    refuse_rows(is_missing(column), index, f"{name} has missing values", remedy)


def _is_string(series: Any) -> bool:
    import polars

    return bool(series.dtype == polars.String)


def _is_polars_text(series: Any) -> bool:
    import polars

    return series.dtype in (polars.String, polars.Categorical, polars.Enum)


def _from_polars(series: Any) -> Categories:
    import polars

    ordered = series.dtype == polars.Enum
    if not ordered:
        labels = series.unique(maintain_order=True).drop_nulls().cast(polars.String)
        series = series.cast(polars.Enum(labels))
    codes = series.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
    return _without_blanks(Categories(codes, series.dtype.categories.to_list(), ordered))


def _without_blanks(column: Categories) -> Categories:
    blank = [i for i, x in enumerate(column.labels) if isinstance(x, str | bytes) and not x.strip()]
    if blank:
        column.codes = np.where(np.isin(column.codes, blank), -1, column.codes)
    return column
