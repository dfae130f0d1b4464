"""Where a step baseline can jump, and each row's bounds as positions among those places."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from icfast._kernels import turnbull
from icfast._typing import Floats, Indices, Mask
from icfast.distributions.evaluation import LARGEST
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
    """`memoryless` says that, as with hazards, the baseline before a row's entry cancels."""
    rows, lower, upper, entry, intervals, totals = _rank(cohort, n_strata, memoryless)
    kept = np.ones(len(intervals) + 1, bool)  # by position from 1, as is `final`
    final = ~kept
    final[totals] = final[0] = True
    if entry is not None and memoryless:
        seen = cohort.upper[rows] < np.inf
        kept = final | (covering(lower[seen], upper[seen], len(final)) > 0)
        final |= kept & (covering(entry, lower, len(final)) == 0)
    starts = turnbull.number_nodes(kept.view(np.uint8), final.view(np.uint8), lower, upper, entry)
    strata, final = np.repeat(np.arange(n_strata), np.diff(totals, prepend=0)), final[1:]
    if not kept.all():
        intervals, strata, final = intervals[kept[1:]], strata[kept[1:]], final[kept[1:]]
    return Support(intervals, strata, final, starts, rows, lower, upper, entry)


def covering(lower: Indices, upper: Indices, size: int, weights: Floats | None = None) -> Floats:
    """The weight of the rows with lower < k <= upper, for each k below `size`."""
    change = np.bincount(lower, weights, size)[:size] - np.bincount(upper, weights, size)[:size]
    return np.cumsum(change) - change


def _rank(
    cohort: Cohort, n_strata: int, memoryless: bool
) -> tuple[Indices, Indices, Indices, Indices | None, Floats, Indices]:
    """The sorted rows, how many intervals precede their bounds, the intervals, and their totals."""
    rows, left, right, entry = None, cohort.lower, cohort.upper, cohort.entry
    strata = cohort.strata
    if not (useful := is_informative(cohort)).all():
        rows = np.flatnonzero(useful)
        left, right = left[rows], right[rows]
        entry = None if entry is None else entry[rows]
        strata = None if strata is None else strata[rows]
    n, exact = len(left), np.flatnonzero(left == right)
    if len(exact):
        left = left.copy()
        left[exact] = np.nextafter(left[exact], -np.inf)  # no other time lies in between
    left_strata = right_strata = strata
    if entry is not None:  # which closes an interval, as an upper bound does (Frydman 1994)
        left, right = np.maximum(left, entry), np.append(right, entry)
        right_strata = None if strata is None else np.tile(strata, 2)
        if n and not memoryless:  # mass that no row has can still matter, from the first entry on
            earliest = np.full(n_strata, LARGEST)
            np.minimum.at(earliest, np.zeros(n, np.intp) if strata is None else strata, entry)
            left = np.append(left, earliest)
            left_strata = None if strata is None else np.append(strata, np.arange(n_strata))
    order, left, left_ends = _sort(left, left_strata, n_strata)
    lower, nodes, intervals, totals = turnbull.rank_bounds(
        left, left_ends, *_sort(right, right_strata, n_strata)
    )
    if len(order) > n:
        order, lower = order[order < n], lower[order < n]
    if len(exact):
        points = np.nextafter(intervals[:, 0], np.inf) == intervals[:, 1]
        intervals[:, 0] = np.where(points, intervals[:, 1], intervals[:, 0])
    entered = None if entry is None else nodes[n:].take(order)
    return (
        order if rows is None else rows[order],
        lower,
        nodes.take(order),
        entered,
        intervals,
        totals,
    )


def _sort(values: Floats, strata: Indices | None, n_strata: int) -> tuple[Indices, Floats, Indices]:
    """The order by stratum and then value, the values in it, and where each stratum ends."""
    # Sorting values is several times faster than finding their order, so each carries its
    # position in its last bits. Values that differ only there are put right afterwards.
    mask = (1 << len(values).bit_length()) - 1
    packed = np.clip(values, -LARGEST, LARGEST)
    order = packed.view(np.int64)
    order &= ~mask
    order |= np.arange(len(values))
    packed.sort()
    order &= mask
    values = values.take(order)
    if (values[1:] < values[:-1]).any():
        again = np.argsort(values, kind="stable")
        order, values = order.take(again), values.take(again)
    if strata is None:
        return order, values, np.array([len(values)])
    codes = strata.take(order).astype(np.min_scalar_type(n_strata))  # short integers sort by radix
    again = np.argsort(codes, kind="stable")
    return order.take(again), values.take(again), np.bincount(strata, None, n_strata).cumsum()
