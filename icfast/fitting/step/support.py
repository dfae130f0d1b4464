"""Where a step baseline can jump, and each row's bounds as positions among those places."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from icfast._kernels.turnbull import rank_bounds
from icfast._typing import Floats, Indices, Mask
from icfast.fitting.diagnosis import is_informative
from icfast.inputs.cohort import Cohort


@dataclass(slots=True)
class Support:
    """Only Turnbull's innermost intervals can hold probability, so time enters through them alone.

    An interval that nobody is known to outlive is *final*: the curve falls to 0 there, which ends
    a chain. Each other interval has a node, counted from 1, for the height just after it. Node 0
    is the foot of every chain, and the node after the last is infinity.
    """

    intervals: Floats  # (k, 2), by stratum and then time; equal ends are a point
    strata: Indices  # of each interval
    final: Mask
    starts: np.ndarray  # uint8, by node: whether it is the first of a chain
    rows: Indices  # the cohort's informative rows, in the order of `lower`
    lower: Indices
    upper: Indices
    entry: Indices | None


def find_support(cohort: Cohort, n_strata: int, memoryless: bool) -> Support:
    """`memoryless`: a late entrant's likelihood is free of the earlier baseline, as with hazards."""
    rows = np.flatnonzero(is_informative(cohort))
    left, right = cohort.lower[rows], cohort.upper[rows]
    exact = np.flatnonzero(left == right)
    left[exact] = np.nextafter(left[exact], -np.inf)  # no other time lies in between
    closed = np.flatnonzero(right < np.inf)
    right_rows, right = closed, right[closed]
    if cohort.entry is not None:
        # Entry closes an interval as an upper bound does (Frydman 1994).
        left = np.maximum(left, cohort.entry[rows])
        right_rows, right = np.r_[closed, : len(rows)], np.r_[right, cohort.entry[rows]]
    strata = None if cohort.strata is None else cohort.strata[rows]
    order, left_ends = _sort(left, strata, n_strata)
    right_order, right_ends = _sort(right, None if strata is None else strata[right_rows], n_strata)
    lower, sorted_nodes, intervals, totals = rank_bounds(
        left[order], left_ends, right[right_order], right_ends
    )
    nodes = np.empty_like(sorted_nodes)
    nodes[right_order] = sorted_nodes
    upper = np.full(len(rows), len(intervals) + 1)
    upper[closed] = nodes[: len(closed)]
    upper = upper[order]
    entry = None if cohort.entry is None else nodes[len(closed) :][order]

    if len(exact):
        points = np.nextafter(intervals[:, 0], np.inf) == intervals[:, 1]
        intervals[points, 0] = intervals[points, 1]
    kept = np.ones(len(intervals) + 1, bool)  # by position from 1, as is `final`
    final = ~kept
    final[totals] = final[0] = True
    if entry is not None and memoryless:
        seen = upper <= len(intervals)
        kept = final | (covering(lower[seen], upper[seen], len(final)) > 0)
        final |= kept & (covering(entry, lower, len(final)) == 0)

    has_node, chain = kept & ~final, np.cumsum(final)
    count = np.cumsum(has_node)
    foot = count[final][chain - 1]
    node = np.append(np.where(count > foot, count, 0), count[-1] + 1)
    upper = np.where(np.append(chain, 0)[upper] == chain[lower], node[upper], node[-1])
    starts = np.append(False, (count - foot)[has_node] == 1).view(np.uint8)
    of_interval = np.repeat(np.arange(n_strata), np.diff(totals, prepend=0))
    kept = kept[1:]
    return Support(
        intervals.compress(kept, axis=0),
        of_interval[kept],
        final[1:][kept],
        starts,
        rows[order],
        node[lower],
        upper,
        None if entry is None else node[entry],
    )


def covering(lower: Indices, upper: Indices, size: int, weights: Floats | None = None) -> Floats:
    """The weight of the rows with lower < k <= upper, for each k below `size`."""
    change = np.bincount(lower, weights, size)[:size] - np.bincount(upper, weights, size)[:size]
    return np.cumsum(change) - change


def _sort(values: Floats, strata: Indices | None, n_strata: int) -> tuple[Indices, Indices]:
    """The order by stratum and then value, and where each stratum ends in it."""
    order = np.argsort(values)
    if strata is None:
        return order, np.array([len(values)])
    codes = strata[order].astype(np.min_scalar_type(n_strata))  # short integers sort by radix
    return order[np.argsort(codes, kind="stable")], np.bincount(strata, None, n_strata).cumsum()
