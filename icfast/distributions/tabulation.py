"""Restricted means of many rows that differ only in their level, as a regression's rows do.

The log of the mean is so smooth in the level that a short Chebyshev series holds it to rounding
over a cell of levels. Sixteen means then serve all the rows in that cell.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from icfast._blocks import map_rows
from icfast._typing import Floats, Indices

if TYPE_CHECKING:
    from icfast.distributions.base import Distribution

NODES, CELL = 16, 0.5  # the cell's width is in log hazard or log odds
FEWEST_ROWS, BLOCK = 500, 16_000
LAST_TERMS = 1e-13  # a series whose last terms are larger than this is not used


def tabulated(
    exact: Callable[[Any, Floats], Floats], d: Distribution, t: Floats, name: str, log: bool = False
) -> Floats:
    """``exact(d, t)``, where the level is the parameter `name`, or its `log`."""
    shape = d._broadcast(t=t)
    size = math.prod(shape)
    if size < FEWEST_ROWS:
        return exact(d, t)
    d, t = d._rows(shape, np.arange(size)), np.broadcast_to(t, shape).ravel()
    level = np.broadcast_to(np.log(d._values[name]) if log else d._values[name], size) / CELL
    cell = np.floor(level)
    others = [values for key, values in d._values.items() if key != name]
    group, examples = _large_groups(cell, t, *others)

    angles = np.pi * (np.arange(NODES) + 0.5) / NODES
    nodes = CELL * (cell[examples, None] + (1 + np.cos(angles)) / 2)
    at_nodes = d[np.repeat(examples, NODES)]
    at_nodes._values[name] = np.ravel(np.exp(nodes) if log else nodes)
    means = exact(at_nodes, np.repeat(t[examples], NODES)).reshape(-1, NODES)
    # A last column, of NaN, is for the rows outside every group.
    first, series = np.append(means[:, 0], np.nan), np.zeros((NODES, len(examples) + 1))
    ratios = np.where(means == means[:, :1], 1.0, means / means[:, :1])  # also where infinite
    series[:, :-1] = np.cos(np.outer(np.arange(NODES), angles)) @ np.log(ratios).T * (2 / NODES)
    series[0] /= 2
    first[~(abs(series[-2:]).max(axis=0) < LAST_TERMS)] = np.nan

    def look_up(rows: slice) -> Floats:
        x, own = 2 * (level[rows] - cell[rows]) - 1, series.take(group[rows], axis=1)
        return first[group[rows]] * np.exp(np.polynomial.chebyshev.chebval(x, own, tensor=False))

    result = np.concatenate(map_rows(look_up, size, BLOCK))
    rest = np.flatnonzero(np.isnan(result))
    result[rest] = exact(d[rest], t[rest])
    return result.reshape(shape)


def _large_groups(first: Floats, *others: Floats) -> tuple[Indices, Indices]:
    """Each row's group of rows equal in all columns, or -1 if that is small; and a row of each."""
    columns = [first, *(column for column in others if column.min() < column.max())]
    order = np.lexsort(columns)
    differs = np.any([column[order[1:]] != column[order[:-1]] for column in columns], axis=0)
    starts = np.flatnonzero(np.append(True, differs))
    sizes = np.diff(starts, append=len(order))
    large = sizes > NODES
    group = np.empty_like(order)
    group[order] = np.repeat(np.where(large, np.cumsum(large) - 1, -1), sizes)
    return group, order[starts[large]]
