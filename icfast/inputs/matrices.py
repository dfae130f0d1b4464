"""Fills the design matrix in Fortran order, in threaded passes with no temporary of its size."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from icfast._kernels.intake import copy_rows
from icfast._kernels.threads import map_blocks
from icfast.inputs.categories import Categories

_BLOCK_CELLS = 1 << 19
_COLUMN_BLOCK = 1 << 17


def copy_matrix(source: Any, n_threads: int | None, dtype: Any = None) -> tuple[Any, bool]:
    """A copy, in float32 if that is exact and no `dtype` is asked, and whether it is finite."""
    if dtype is None:
        exact = source.itemsize <= (4 if source.dtype.kind == "f" else 2)
        dtype = np.float32 if exact else np.float64
    n, p = source.shape
    target = np.empty((n, p), dtype, "F")
    block = max(_BLOCK_CELLS // (p or 1), 512)
    return target, all(map_blocks(partial(copy_rows, source, target), n, block, n_threads))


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
                finite &= copy_rows(column[:, None], target[:, j : j + 1], start, stop)
                j += 1
        return finite

    return all(map_blocks(fill, len(target), _COLUMN_BLOCK, n_threads))
