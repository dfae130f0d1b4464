"""Columns of labels as integer codes: categorical covariates, strata and clusters."""

from __future__ import annotations

import math
import re
import unicodedata
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np

from icfast._typing import Indices, Mask, UserData
from icfast.inputs.messages import DATE_AS_TEXT, LIMIT_AS_TEXT, name_items, refuse_rows, text_remedy
from icfast.inputs.numbers import as_array, as_numbers, is_a, kind_of, through_narwhals

_NUMBER_AS_TEXT = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*%?\s*")
_RANGE_AS_TEXT = re.compile(r"\s*[\d.]+\s*(\+|(-|\u2013|to)\s*[\d.]+)\s*")
_GENOTYPE = re.compile(r"(([a-z])/?\2)+", re.IGNORECASE)  # in which letter case is the allele
_FEW_COUNTS = 10  # as in the levels 0, 1, 2 and ">2"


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
        levels = list(dict.fromkeys(self._plain_labels(used)))
        if not self.ordered and len(set(map(type, levels))) == 1:  # as a key is slow
            return sorted(levels)
        return levels if self.ordered else sorted(levels, key=lambda x: (isinstance(x, str), x))

    def learn(self, name: str, index: Any, weighed: Mask | None) -> tuple[list[Any], Indices]:
        """The `levels` that occur in rows of some weight, and the rows' codes among them."""
        used = self.used(weighed)
        if self.ordered or not self._are_integers:
            return (levels := self.levels(used)), self.recode(levels, name, index, weighed)
        used = used[np.argsort(self.labels[used], kind="stable")]
        table = np.append(np.zeros(len(self.labels), np.intp), -1)
        table[used] = np.arange(len(used))
        return self.labels[used].tolist(), table.take(self.codes)

    def recode(self, levels: list[Any], name: str, index: Any, weighed: Mask | None) -> Indices:
        """Each row's position in `levels`. A row of no weight may have any label."""
        positions = {level: position for position, level in enumerate(levels)}
        labels = self._plain_labels(np.arange(len(self.labels)))
        table = np.array([*map(positions.get, labels, repeat(-1)), -1], np.intp)
        codes = table.take(self.codes)
        if (table[:-1] < 0).any():
            unknown = (codes < 0) & (self.codes >= 0)
            unseen = unknown if weighed is None else unknown & weighed
            refuse_rows(
                unseen,
                index,
                f"{name} has the unseen level {name_items(self.levels(self.used(unseen)))}",
                f"The levels known to the model are {name_items(levels)}.",
            )
            codes[unknown] = 0
        return codes

    @property
    def _are_integers(self) -> bool:
        """As IDs are, of which there may be very many."""
        return isinstance(self.labels, np.ndarray) and self.labels.dtype.kind in "iu"

    def _plain_labels(self, positions: Indices) -> list[Any]:
        if self._are_integers:
            return self.labels[positions].tolist()
        return [plain(self.labels[position]) for position in positions.tolist()]


def plain(label: Any) -> Any:
    """A label as JSON can hold it; dates and intervals become their text."""
    if type(label) in (int, str):
        return label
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
    if (column := _text_or_categorical(values)) is not None:
        return _from_narwhals(column)
    import pandas

    if isinstance(getattr(values, "dtype", None), pandas.CategoricalDtype):
        categorical = pandas.Categorical(values)
        return _without_blanks(Categories(categorical.codes, categorical.categories.tolist(), True))
    if not isinstance(values, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        values = np.atleast_1d(as_array(values, labels=True))
        if values.ndim != 1:
            raise ValueError(f"{name} has shape {values.shape}. Give one label per row.")
    try:
        codes, uniques = pandas.factorize(values)
    except TypeError as error:
        raise ValueError(f"{name} cannot be read as labels ({error}). Give one per row.") from None
    if uniques.dtype.kind in "fiub":
        return Categories(codes, np.asarray(uniques))
    labels = pandas.Index(uniques, tupleize_cols=False).tolist()
    return _without_blanks(Categories(codes, labels, declared=False))


def read_column(values: UserData, name: str, index: Any) -> Any:
    """A covariate as an array of numbers or, if it is text or categorical, as `Categories`."""
    dtype = getattr(values, "dtype", None)
    if (
        is_a(dtype, "pandas", "CategoricalDtype", "StringDtype")
        or _text_or_categorical(values) is not None
        or getattr(dtype, "kind", "") in ("U", "T")
    ):
        return as_categories(values, name)
    array = as_array(values)
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}. Give one value per row.")
    if array.dtype.kind in "OS" and any(isinstance(item, str | bytes) for item in array):
        return as_categories(array, name)
    return as_numbers(array, name, index)


def refuse_disguised_numbers(levels: list[Any], name: str) -> None:
    """Refuse text that is mostly numbers or dates: a level for each is rarely what is meant."""

    def matching(pattern: re.Pattern[str]) -> list[Any]:
        return [level for level in levels if pattern.fullmatch(str(level))]

    numbers, limits = matching(_NUMBER_AS_TEXT), matching(LIMIT_AS_TEXT)
    are_counts = len(numbers) <= _FEW_COUNTS and all(str(x).strip().isdigit() for x in numbers)
    if are_counts and (limits or matching(_RANGE_AS_TEXT)):
        return  # bands, such as "1", "2-4" and ">4"
    for what, found in (
        ("dates", matching(DATE_AS_TEXT)),
        ("numbers", limits[:1] + numbers + limits[1:]),
    ):
        if 2 * len(found) > len(levels):
            others = sorted(set(levels) - set(found), key=str)
            raise ValueError(
                f"{name} holds {what} stored as text, such as {name_items(found[:2])}"
                + (f", along with {name_items(others, 3)}" if others else "")
                + f". {text_remedy(str(found[0])) or 'Convert it to numbers.'} If these are "
                "categories, wrap it in C() in a formula or give it a categorical dtype."
            )


def refuse_lookalikes(column: Categories, name: str, weighed: Mask | None) -> None:
    """Refuse text with levels such as "placebo" and "Placebo ", which may or may not be one."""
    seen: dict[str, str] = {}
    for label in () if column.declared else (column.labels[j] for j in column.used(weighed)):
        if isinstance(label, str):
            text = unicodedata.normalize("NFKC", label).strip().removesuffix(".")
            first = seen.setdefault(text if _GENOTYPE.fullmatch(text) else text.casefold(), label)
            if first != label:
                raise ValueError(
                    f"{name} has the levels {name_items(sorted([first, label]))}, which differ "
                    "only by letter case or spaces, or a full stop or character width. If they are "
                    "one level, spell them alike. If not, wrap the column in C() in a formula or "
                    "give it a categorical dtype."
                )


def is_missing(column: Any) -> Mask:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)


def refuse_missing(column: Any, name: str, index: Any, remedy: str) -> None:
    refuse_rows(is_missing(column), index, f"{name} has missing values", remedy)


def _text_or_categorical(values: UserData) -> Any:
    """Narwhals' view of such a column, an Arrow dictionary inside pandas included; else None."""
    arrow_type = getattr(getattr(values, "dtype", None), "pyarrow_dtype", None)
    if is_a(arrow_type, "pyarrow", "DictionaryType"):
        import pyarrow

        values = pyarrow.array(values)
    if (column := through_narwhals(values)) is None:
        return None
    import narwhals.stable.v2 as narwhals

    is_text = column.dtype in (narwhals.String, narwhals.Categorical, narwhals.Enum)
    return column if is_text else None


def _from_narwhals(column: Any) -> Categories:
    import narwhals.stable.v2 as narwhals

    ordered, declared = narwhals.is_ordered_categorical(column), column.dtype != narwhals.String
    if declared and column.implementation.is_pyarrow():  # already coded, by values of any type
        coded = column.to_native().to_pandas().array
        return _without_blanks(Categories(coded.codes, coded.categories.tolist(), ordered))
    column = column if declared else column.cast(narwhals.String)  # Arrow cannot search its views
    found = column.cat.get_categories() if ordered else column.unique(maintain_order=True)
    labels = found.drop_nulls().to_list()
    codes = np.full(len(column), -1)
    if labels:
        positions = range(len(labels))
        coded = column.replace_strict(labels, positions, default=-1, return_dtype=narwhals.Int64)
        codes = coded.to_numpy()
    return _without_blanks(Categories(codes, labels, ordered, declared))


def _without_blanks(column: Categories) -> Categories:
    blank = [i for i, x in enumerate(column.labels) if isinstance(x, str | bytes) and not x.strip()]
    if blank:
        column.codes = np.where(np.isin(column.codes, blank), -1, column.codes)
    return column
