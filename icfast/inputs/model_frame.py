"""The one pipeline for fitted and new rows: look up, convert, align, drop, and then code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from icfast._typing import Indices, Mask, UserData
from icfast.inputs.arguments import ROW_ARGUMENTS
from icfast.inputs.categories import as_categories, is_missing, refuse_lookalikes
from icfast.inputs.covariates import Covariates
from icfast.inputs.numbers import as_array
from icfast.inputs.rows import Sample, as_vector, check_length, common_index
from icfast.inputs.strata import combine, compact_codes, find_labels
from icfast.inputs.tables import Table, look_up
from icfast.inputs.vectors import check_finite


@dataclass(slots=True)
class ModelFrame:
    """The columns that a model reads, converted and of one length, but not yet coded."""

    covariates: dict[str, Covariates]  # by argument
    columns: dict[str, dict[str, Any]]  # of the other arguments, by their names in messages
    sample: Sample

    @classmethod
    def read(
        cls,
        given: dict[str, UserData],
        covariates: dict[str, Covariates],
        table: Table | None,
        recycle: bool = False,
    ) -> ModelFrame:
        """Read the arguments that are `given`, as values or as names of columns of `table`.

        A scalar stands for every row; with `recycle`, so does an argument with a single row.
        """
        found = {k: _find(v, k, table) for k, v in given.items() if k not in covariates}
        fetched = {name: part.fetch() for name, part in covariates.items()}
        passed = {name: given.get(name) for name in covariates}
        raw = dict(_flatten(found)) | passed | dict(_flatten(fetched))
        index = common_index({k: v for k, v in raw.items() if not (recycle and _is_single(v))})
        columns = {
            argument: {name: _convert(values, name, argument) for name, values in group.items()}
            for argument, group in found.items()
        }
        lengths = {name: len(x) for name, x in _flatten(columns) if getattr(x, "ndim", 1)}
        for name, part in covariates.items():
            part.convert(fetched[name], index)
            lengths |= part.lengths()
        if recycle and table is not None and not (lengths and isinstance(table.frame, dict)):
            lengths = {table.argument: table.length()} | lengths
        if index is not None:
            lengths["A pandas argument"] = len(index)
        lengths = {name: n for name, n in lengths.items() if n != 1 or not recycle}
        first, size = next(iter(lengths.items()), ("", 1))
        for name, length in lengths.items():
            check_length(name, length, first, size)

        for group in columns.values():
            for name, column in group.items():
                if not getattr(column, "ndim", 1):
                    group[name] = np.broadcast_to(column, size)
                elif len(column) != size:
                    group[name] = column[np.zeros(size, np.intp)]
        for part in covariates.values() if recycle else ():
            part.recycle(size)
        return cls(covariates, columns, Sample(size, index))

    def incomplete(self) -> Mask:
        """The rows that lack a needed value, or both bounds."""
        missing = np.isnan(self.columns["lower"]["lower"]) & np.isnan(
            self.columns["upper"]["upper"]
        )
        for argument, group in self.columns.items():
            for column in () if ROW_ARGUMENTS[argument].may_be_missing else group.values():
                missing |= is_missing(column)
        for part in self.covariates.values():
            for mask in part.missing():
                missing |= mask
        return missing

    def keep(self, rows: Indices) -> None:
        """Leave out all other rows. Messages go on naming rows as the caller knows them."""
        for part in self.covariates.values():
            part.keep(rows)
        for group in self.columns.values():
            group |= {name: column[rows] for name, column in group.items()}
        sample = self.sample
        sample.size, sample.index = len(rows), rows if sample.index is None else sample.index[rows]

    def vectors(self) -> dict[str, Any]:
        """Checked copies of the numbers, pairs and IDs, by argument."""
        vectors = {}
        for argument, group in self.columns.items():
            row = ROW_ARGUMENTS[argument]
            if row.kind in ("number", "pair", "id"):
                for name, column in () if row.may_be_missing else group.items():
                    check_finite(column, name, self.sample)
                is_pair = row.kind == "pair"
                vectors[argument] = (
                    np.array([*group.values()]).T if is_pair else group[argument].copy()
                )
        return vectors

    def codes(self, levels: dict[str, list[Any]]) -> dict[str, Indices]:
        """Each row's position in `levels`, by argument. Levels not yet known are added to it."""
        codes, sample = {}, self.sample
        for argument, group in self.columns.items():
            row = ROW_ARGUMENTS[argument]
            if row.kind != "labels":
                continue
            column = combine(group, sample, row.may_be_missing)
            if not row.in_likelihood:  # the model has no need to remember these
                codes[argument] = compact_codes(column)
                continue
            for_messages = argument, sample.index, sample.weighed
            if levels.get(argument):
                codes[argument] = column.recode(levels[argument], *for_messages)
                continue
            for name, own in group.items():
                refuse_lookalikes(own, name, sample.weighed)
            levels[argument], codes[argument] = column.learn(*for_messages)
        return codes


def _flatten(groups: dict[str, dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    return (item for group in groups.values() for item in group.items())


def _is_single(values: UserData) -> bool:
    """A single row goes with every other, whatever its label in an index."""
    return getattr(values, "shape", ())[:1] == (1,)


def _find(values: UserData, argument: str, table: Table | None) -> dict[str, UserData]:
    """The caller's columns that an argument stands for, by their names in messages."""
    kind = ROW_ARGUMENTS[argument].kind
    if kind not in ("labels", "pair"):
        return {argument: look_up(values, argument, table)}
    if kind == "pair" and isinstance(values, list | tuple) and len(values) == 2:
        return {f"{argument}[{j}]": look_up(end, argument, table) for j, end in enumerate(values)}
    columns = find_labels(values, argument, table)
    if kind == "pair" and len(columns) != 2:
        raise ValueError(f"{argument} is not a pair. Give two columns: its start and its end.")
    return columns


def _convert(values: UserData, name: str, argument: str) -> Any:
    kind = ROW_ARGUMENTS[argument].kind
    if kind == "labels":
        return as_categories(values, name)
    if kind != "id":
        return as_vector(values, name)
    ids = np.atleast_1d(as_array(values, labels=True))
    if ids.size != len(ids):
        raise ValueError(f"{name} has shape {ids.shape}. Give one label per row.")
    return ids.ravel()
