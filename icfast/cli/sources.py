"""A table in a file. DuckDB recognises the dialect of text; Arrow reads Parquet."""

from __future__ import annotations

import glob
import re
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Collection
from functools import reduce
from operator import ior
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from icfast._kernels.threads import map_blocks, thread_count
from icfast.cli.cells import Notation, Role
from icfast.inputs.messages import name_items, name_rows
from icfast.inputs.tables import Table

BLOCK_CELLS = 200_000  # converted by one thread at a time
HEADER_ROWS = 50  # how far down the header is looked for
# Every cell as it stands. Null marks only a cell that a short row lacks, never an empty one.
# DuckDB cannot pad rows in parallel if a cell may hold a line break.
AS_TEXT = (
    "header = false, all_varchar = true, quote = '\"', escape = '\"', comment = '', "
    "hive_partitioning = false, null_padding = true, nullstr = '\x01', parallel = false"
)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def open_table(path: Path, expected: Collection[str], options: Namespace) -> Source:
    """The table whose header is the first row with most of the `expected` names."""
    if not path.is_file():
        raise ValueError(f"{path} is not a file. Give the path of a CSV, TSV or Parquet file.")
    return _Parquet(path, options) if is_parquet(path) else _Text(path, expected, options)


class Source(ABC):
    path: Path
    names: list[str]
    n_threads: int | None

    def read(self, roles: dict[str, Role]) -> pd.DataFrame:
        """These columns, with rows numbered from 1."""
        positions = {name: self._position(name) for name in roles}
        cells = self._cells(sorted(set(positions.values())))
        if not len(cells):
            raise ValueError(f"{self.path} has no rows below its header.")

        def convert(start: int, stop: int) -> dict[str, Any]:
            return {
                name: self._convert(
                    cells[str(positions[name])], f"{self.path} column {name!r}", role
                )
                for name, role in wanted[start:stop]
            }

        wanted, block = list(roles.items()), 1 + BLOCK_CELLS // len(cells)
        columns = reduce(ior, map_blocks(convert, len(wanted), block, self.n_threads))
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
    def __init__(self, path: Path, options: Namespace) -> None:
        from pyarrow.parquet import ParquetFile

        self.path, self.n_threads = path, options.threads
        try:
            self._file = ParquetFile(path)
        except pa.ArrowInvalid as error:
            raise ValueError(f"{path} cannot be read: {error}") from None
        # pandas stores its index last. As in its CSV, it comes first here, and may have no name.
        schema = self._file.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self._fields = sorted(schema.names, key=lambda name: name not in index)
        self._set_names([re.sub(r"^__index_level_\d+__$", "", name) for name in self._fields])

    def _cells(self, positions: list[int]) -> Any:
        table = self._file.read([self._fields[j] for j in positions])
        return table.rename_columns([str(j) for j in positions]) if positions else table

    def _convert(self, cells: Any, name: str, role: Role) -> Any:
        if role == "numbers" and re.search("string|binary|date|time", str(cells.type)):
            raise ValueError(f"{name} has the type {cells.type}. Store it as numbers.")
        return (cells.cast(pa.string()) if role == "text" else cells).to_pandas().array


class _Text(Source):
    def __init__(self, path: Path, expected: Collection[str], options: Namespace) -> None:
        self.path, self.n_threads = path, options.threads
        self._notation = Notation(options.decimal, ("NA", "NaN", "nan", *options.na))
        config: Any = {"autoinstall_known_extensions": False}
        self._connection = duckdb.connect(
            config=config | {"threads": thread_count(options.threads)}
        )
        self._settings = {"encoding": options.encoding}
        if options.delimiter:
            self._settings["delim"] = options.delimiter.replace(r"\t", "\t")
        first = self._select("*", f"LIMIT {HEADER_ROWS}")
        self._columns = first.column_names
        rows = zip(*(column.to_pylist() for column in first.columns), strict=True)
        top = [[cell.strip() for cell in row if cell is not None] for row in rows]
        if not any(map(any, top)):
            raise ValueError(f"{path} is empty.")
        wanted = {name.casefold() for name in expected}
        matches = [len(wanted & {cell.casefold() for cell in row}) for row in top]
        self._header_row = max(range(len(top)), key=lambda i: (matches[i], any(top[i])))
        self._set_names(top[self._header_row])
        if wanted and not any(matches):
            raise ValueError(
                f"{path} has no header with {name_items(list(expected), 3)}: its first row has "
                f"{name_items(self.names)}. Check the names and quotes, or pass --delimiter."
            )

    def _cells(self, positions: list[int]) -> Any:
        columns, width = self._columns, len(self.names)
        blank = f"IF({columns[0]} > '!', false, trim(concat({', '.join(columns)})) = '') AS blank"
        ragged = f"{columns[width - 1]} IS NULL"
        if len(columns) > width:
            ragged += f" OR {columns[width]} IS NOT NULL"
        chosen = [f'{columns[j]} AS "{j}"' for j in positions]
        table = self._select(", ".join([*chosen, blank, f"{ragged} AS ragged"]))
        table = table.slice(self._header_row + 1)
        is_blank = table["blank"].to_numpy()
        if width == 1:  # "" is then a missing value, which must keep its row
            is_blank = np.logical_and.accumulate(is_blank[::-1])[::-1]
        if is_blank.any():
            table = table.filter(~is_blank)
        if len(rows := np.flatnonzero(table["ragged"].to_numpy())):
            raise ValueError(
                f"{self.path} has {width} cells in its header but not in {name_rows(rows + 1)}. "
                "Give every column a name and every row all its cells, and quote any cell that "
                "holds the delimiter."
            )
        return table

    def _convert(self, cells: Any, name: str, role: Role) -> Any:
        return self._notation.read(cells, name, role)

    def _select(self, columns: str, limit: str = "") -> Any:
        settings = "".join(f"{name} = ${name}, " for name in self._settings)
        query = f"SELECT {columns} FROM read_csv($path, {settings}{AS_TEXT}) {limit}"
        values = self._settings | {"path": glob.escape(str(self.path.absolute()))}
        try:
            return self._connection.sql(query, params=values).to_arrow_table()
        except (duckdb.Error, OSError) as error:
            # DuckDB goes on to advise options that the command does not have.
            cause = re.sub(r"Original Line:.*\n", "", str(error))
            cause = re.split(r"\n\n|Possible|The search space", cause)[0]
            raise ValueError(
                f"{self.path} cannot be read: {cause.strip().rstrip('.')}. Check its quotes and "
                "that all lines end alike, or pass --delimiter or --encoding."
            ) from None
