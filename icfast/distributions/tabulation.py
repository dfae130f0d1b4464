"""Costly functions of many rows that differ only in their level, as a regression's rows do.

A log mean, or a log quantile, is so smooth in a log hazard that a short Chebyshev series holds it
to rounding over a cell of levels. Sixteen values then serve all the rows in that cell.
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


def tabulated(exact: Callable[[Indices, Floats], Floats], level: Floats, *others: Floats) -> Floats:
    """``exact(rows, level)`` for every row; NaN for those that no series serves.

    `others` are the further columns on which it depends.
    """
    cell = np.floor(level / CELL)
    group, examples = _large_groups(cell, *others)
    angles = np.pi * (np.arange(NODES) + 0.5) / NODES
    nodes = CELL * (cell[examples, None] + (1 + np.cos(angles)) / 2)
    values = exact(np.repeat(examples, NODES), nodes.ravel()).reshape(-1, NODES)
    # A last column, of NaN, is for the rows outside every group.
    first, series = np.append(values[:, 0], np.nan), np.zeros((NODES, len(examples) + 1))
    changes = np.where(values == values[:, :1], 0.0, values - values[:, :1])  # also if infinite
    series[:, :-1] = np.cos(np.outer(np.arange(NODES), angles)) @ changes.T * (2 / NODES)
    series[0] /= 2
    first[~(abs(series[-2:]).max(axis=0) < LAST_TERMS)] = np.nan

    def look_up(rows: slice) -> Floats:
        x, own = 2 * (level[rows] / CELL - cell[rows]) - 1, series.take(group[rows], axis=1)
        return first[group[rows]] + np.polynomial.chebyshev.chebval(x, own, tensor=False)

    return np.concatenate(map_rows(look_up, len(level), BLOCK))


def shared_means(
    exact: Callable[[Any, Floats], Floats], d: Distribution, t: Floats, name: str, log: bool = False
) -> Floats:
    """The restricted means ``exact(d, t)``; the level is the parameter `name`, or its `log`."""
    shape = d._broadcast(t=t)
    size = math.prod(shape)
    if size < FEWEST_ROWS:
        return exact(d, t)
    d, t = d._rows(shape, np.arange(size)), np.broadcast_to(t, shape).ravel()

    def log_mean(rows: Indices, level: Floats) -> Floats:
        moved = d[rows]
        moved._values[name] = np.exp(level) if log else level
        return np.log(exact(moved, t[rows]))

    level = np.broadcast_to(np.log(d._values[name]) if log else d._values[name], size)
    others = [values for key, values in d._values.items() if key != name]
    means = np.exp(tabulated(log_mean, level, t, *others))
    rest = np.flatnonzero(np.isnan(means))
    means[rest] = exact(d[rest], t[rest])
    return means.reshape(shape)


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
