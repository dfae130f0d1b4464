"""A table in a file. DuckDB recognises the dialect of text; Arrow reads Parquet."""

from __future__ import annotations

import glob
import re
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from icfast.cli.cells import Notation, Role
from icfast.inputs.messages import name_items, name_rows
from icfast.inputs.tables import Table

HEADER_ROWS = 50  # how far down the header is looked for


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def open_table(path: Path, expected: Collection[str], options: Namespace) -> Source:
    """The table whose header is the first row with most of the `expected` names."""
    if not path.is_file():
        raise ValueError(f"{path} is not a file. Give the path of a CSV, TSV or Parquet file.")
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise ValueError(f"{path} is a spreadsheet. Save the sheet as CSV.")
    return _Parquet(path) if is_parquet(path) else _Text(path, expected, options)


class Source(ABC):
    path: Path
    names: list[str]

    def read(self, roles: dict[str, Role]) -> pd.DataFrame:
        """These columns, with rows numbered from 1."""
        positions = {name: self._position(name) for name in roles}
        cells = self._cells(sorted(set(positions.values())))
        columns = {
            name: self._convert(cells[str(positions[name])], f"{self.path} column {name!r}", role)
            for name, role in roles.items()
        }
        if not len(cells):
            raise ValueError(f"{self.path} has no rows below its header.")
        return pd.DataFrame(columns, index=pd.RangeIndex(1, len(cells) + 1), copy=False)

    def spelling(self, name: str) -> str:
        """The header's own; letter case matters only between columns that differ by it."""
        if name in self._positions:
            return name
        return next((own for own in self.names if own.casefold() == name.casefold()), name)

    def _position(self, name: str) -> int:
        return self._positions.column(self.spelling(name), "The command")[0]

    def _set_names(self, names: list[str]) -> None:
        self.names = names
        positions = {name: [j] for j, name in enumerate(names)}
        self._positions = Table(positions, names, str(self.path))

    @abstractmethod
    def _cells(self, positions: list[int]) -> Any:
        """An Arrow table of these columns, named by position."""

    @abstractmethod
    def _convert(self, cells: Any, name: str, role: Role) -> Any: ...


class _Parquet(Source):
    def __init__(self, path: Path) -> None:
        from pyarrow.parquet import ParquetFile

        self.path = path
        try:
            self._file = ParquetFile(path)
        except pa.ArrowInvalid as error:
            raise ValueError(f"{path} cannot be read: {error}") from None
        self._set_names(self._file.schema_arrow.names)

    def _cells(self, positions: list[int]) -> Any:
        table = self._file.read([self.names[j] for j in positions])
        return table.rename_columns([str(j) for j in positions]) if positions else table

    def _convert(self, cells: Any, name: str, role: Role) -> Any:
        return (cells.cast(pa.string()) if role == "text" else cells).to_pandas().array


class _Text(Source):
    def __init__(self, path: Path, expected: Collection[str], options: Namespace) -> None:
        self.path = path
        self._notation = Notation(options.decimal, ("NA", *options.na))
        connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        if options.threads:
            connection.execute("SET threads = ?", [options.threads])
        with self._reading():
            self._rows = connection.read_csv(
                glob.escape(str(path.absolute())),
                sep=options.delimiter and options.delimiter.replace(r"\t", "\t"),
                encoding=options.encoding,
                header=False,
                all_varchar=True,
                quotechar='"',
                escapechar='"',
                comment="",
                hive_partitioning=False,
                # Null then marks only a cell that a short row lacks, never an empty one.
                null_padding=True,
                na_values=["\x01"],
                parallel=False,  # DuckDB cannot pad in parallel if a cell has a line break
            )
            self._rows = self._rows.filter(self._has_content())
            top = [
                [cell.strip() for cell in row if cell is not None]
                for row in self._rows.limit(HEADER_ROWS).fetchall()
            ]
        if not top:
            raise ValueError(f"{path} is empty.")
        wanted = {name.casefold() for name in expected}
        matches = [len(wanted & {cell.casefold() for cell in row}) for row in top]
        self._header_row = int(np.argmax(matches))
        self._set_names(top[self._header_row])
        if wanted and not any(matches):
            raise ValueError(
                f"{path} has no header with {name_items(list(expected), 3)}: its first row has "
                f"{name_items(self.names)}. Check the names, or pass --delimiter."
            )

    def _has_content(self) -> str:
        columns = self._rows.columns
        every = ", ".join(columns)
        return f"CASE WHEN {columns[0]} > '!' THEN true ELSE trim(concat({every})) <> '' END"

    def _cells(self, positions: list[int]) -> Any:
        columns, width = self._rows.columns, len(self.names)
        ragged = f"{columns[width - 1]} IS NULL"
        if len(columns) > width:
            ragged += f" OR {columns[width]} IS NOT NULL"
        chosen = [f'{columns[j]} AS "{j}"' for j in positions]
        with self._reading():
            table = self._rows.project(", ".join([*chosen, f"{ragged} AS ragged"])).to_arrow_table()
        table = table.slice(self._header_row + 1)
        if len(rows := np.flatnonzero(table["ragged"].to_numpy())):
            raise ValueError(
                f"{self.path} has {width} cells in its header but not in {name_rows(rows + 1)}. "
                "Give every column a name and every row all its cells, and quote any cell that "
                "holds the delimiter."
            )
        return table

    def _convert(self, cells: Any, name: str, role: Role) -> Any:
        return self._notation.read(cells, name, role)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """DuckDB's messages go on to advise options that the command does not have."""
        try:
            yield
        except duckdb.Error as error:
            cause = re.sub(r"Original Line:.*\n", "", str(error))
            cause = re.split(r"\n\n|Possible|The search space", cause)[0]
            raise ValueError(
                f"{self.path} cannot be read: {cause.strip().rstrip('.')}. Check its quotes and "
                "that all lines end alike, or pass --delimiter or --encoding."
            ) from None
