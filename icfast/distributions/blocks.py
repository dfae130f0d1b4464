"""Shares a distribution's NumPy arithmetic among the threads, a block of rows at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from icfast._blocks import map_rows
from icfast._typing import Floats
from icfast.distributions.parameters import Batch

BLOCK = 32_000  # values, whose temporaries stay in cache


@np.errstate(all="ignore")
def in_blocks(
    function: Callable[..., Floats],
    d: Batch,
    arguments: Sequence[Floats],
    shape: tuple[int, ...],
    n_threads: int | None = None,
) -> Floats:
    """``function(d, *arguments)``, which works value by value, and whose result has `shape`."""
    size = math.prod(shape)
    if size <= BLOCK and n_threads is None:  # a count must hold for the kernels inside, too
        return shaped(function(d, *arguments), shape)
    result = np.empty(shape or 1)
    axis = int(np.argmax(result.shape)) - result.ndim  # from the last, as broadcasting counts

    def work(rows: slice) -> None:
        key: Any = (..., rows, *[slice(None)] * (-axis - 1))
        varies = len(d.batch_shape) >= -axis and d.batch_shape[axis] > 1
        parts = (x[key] if x.ndim >= -axis and x.shape[axis] > 1 else x for x in arguments)
        result[key] = function(d[key] if varies else d, *parts)

    length = result.shape[axis]
    map_rows(work, length, max(1, BLOCK * length // max(size, 1)), n_threads)
    return result.reshape(shape)[()]


def shaped(values: Floats, shape: tuple[int, ...]) -> Floats:
    """A new array of the full shape, or a scalar."""
    values = np.asarray(values)
    if values.shape != shape or not values.flags.writeable:
        values = np.broadcast_to(values, shape).copy()
    return values[()]
