"""Fills the design matrix in Fortran order, in threaded passes with no temporary of its size."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from icfast._kernels.intake import copy_rows
from icfast._kernels.threads import map_blocks
from icfast._typing import Indices
from icfast.inputs.categories import Categories

_BLOCK_CELLS = 1 << 19
_COLUMN_BLOCK = 1 << 17


@dataclass(slots=True)
class Subset:
    """Some rows of an array, gathered only when asked for, so dropping rows costs no copy."""

    values: Any
    rows: Indices

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.values.shape[1:])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> Any:
        return self.values[self.rows[rows]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self[:], dtype)


def copy_matrix(source: Any, n_threads: int | None, dtype: Any = None) -> tuple[Any, bool]:
    """A copy, in float32 if that is exact and no `dtype` is asked, and whether it is finite."""
    if dtype is None:
        exact = source.dtype.itemsize <= (4 if source.dtype.kind == "f" else 2)
        dtype = np.float32 if exact else np.float64
    n, p = source.shape
    target = np.empty((n, p), dtype, "F")
    block = max(_BLOCK_CELLS // (p or 1), 512)
    return target, all(map_blocks(partial(_copy_block, source, target), n, block, n_threads))


def stack_columns(columns: list[Any], target: Any, n_threads: int | None) -> bool:
    """Fill `target` with vectors and treatment-coded categories; whether it is finite."""

    def fill(start: int, stop: int) -> bool:
        j, finite = 0, True
        for column in columns:
            if isinstance(column, Categories):
                codes = column.codes[start:stop]
                for level in range(1, len(column.labels)):
                    np.equal(codes, level, out=target[start:stop, j])
                    j += 1
            else:
                finite &= _copy_block(column, target[:, j : j + 1], start, stop)
                j += 1
        return finite

    return all(map_blocks(fill, len(target), _COLUMN_BLOCK, n_threads))


def _copy_block(source: Any, target: Any, start: int, stop: int) -> bool:
    if isinstance(source, Subset):
        target[start:stop] = source[start:stop].reshape(stop - start, target.shape[1])
        source = target
    return copy_rows(source if source.ndim == 2 else source[:, None], target, start, stop)
