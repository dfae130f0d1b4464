"""Writes a table of results as CSV, TSV or Parquet."""

from __future__ import annotations

import gzip
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from icfast._files import replacing
from icfast.cli.sources import is_parquet


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    """To standard output if there is no `path`."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    if path is None:
        sys.stdout.flush()
        csv.write_csv(_for_spreadsheets(table), sys.stdout.buffer)
        return
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with replacing(path) as draft, opener(draft, "wb") as file:
        if is_parquet(path):
            from pyarrow import parquet

            parquet.write_table(table, file)
        else:
            is_tsv = path.name.lower().removesuffix(".gz").endswith(".tsv")
            options = csv.WriteOptions(delimiter="\t" if is_tsv else ",")
            csv.write_csv(_for_spreadsheets(table), file, options)


def _for_spreadsheets(table: Any) -> Any:
    """An apostrophe keeps text such as =1+1 from being run as a formula."""

    def as_text(cells: Any) -> Any:
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if cells.type not in (pa.string(), pa.large_string()):
            return cells
        return pc.replace_substring_regex(cells, r"^(\s*[-=+@]|[\t\r])", r"'\1")

    names = as_text(pa.array(table.column_names)).to_pylist()
    return pa.table([as_text(cells) for cells in table.columns], names)
