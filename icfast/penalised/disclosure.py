"""Keeps single subjects' values out of the knots, ranges and moments that a signature stores.

Knots are learnt from microaggregated values, and moments that fail a dominance rule are suppressed
(Hundepool and others 2024, Handbook on Statistical Disclosure Control).
"""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices, Mask, UserData
from icfast.inputs.categories import read_column
from icfast.inputs.cohort import Cohort
from icfast.inputs.covariates import find_covariates
from icfast.inputs.design import Design
from icfast.inputs.expressions import read_expression
from icfast.inputs.factors import has_margin
from icfast.inputs.tables import read_data

GROUP = 5  # the fewest values that a stored number may stand for
DOMINANCE = 0.9  # the most of a sum of squares that fewer subjects than that may hold


def aggregated(values: Floats, counts: Floats | None = None, *, spanning: bool = False) -> Floats:
    """Each value that fewer than `GROUP` share becomes the rounded mean of those about its rank.

    If `spanning`, the extremes are instead rounded outwards, so that the range holds every value.
    """
    distinct, at = np.unique(values, return_inverse=True)
    sizes = np.bincount(at, counts)
    ends = sizes.cumsum()
    first = (ends - (sizes + GROUP) // 2).clip(0, max(ends[-1] - GROUP, 0))
    ranks = np.searchsorted(ends, first[:, None] + np.arange(GROUP), "right")
    near = distinct[ranks.clip(max=len(ends) - 1)]
    spread = np.where((width := np.ptp(near, axis=1)) > 0, width, abs(distinct) + 1e-300)
    # The mean lies a fifth of the spread from either end, and rounding moves it no further.
    step = 10.0 ** np.floor(np.log10(spread * 2 / GROUP))
    blurred = np.round(near.mean(axis=1) / step) * step
    if spanning:
        low, high = 10.0 ** np.ceil(np.log10(spread[[0, -1]]))
        blurred[[0, -1]] = low * np.ceil(distinct[0] / low - 1), high * (distinct[-1] // high + 1)
    return np.where(sizes >= GROUP, distinct, blurred)[at]


def ordinary_level(column: Floats) -> float | None:
    """The mean without a few subjects who dominate the variance; None if no few do."""
    squares = (column - np.median(column)) ** 2
    order = np.argsort(squares)[: 1 - GROUP]
    if squares[order].sum() >= (1 - DOMINANCE) * squares.sum():
        return None
    return float(column[order].mean()) if len(order) >= GROUP else 0.0


def public_strata(values: Floats, strata: Indices, shares: Floats) -> Mask:
    """For each code up to the greatest, whether that stratum's mean may be stored.

    No subject's share in it may be over one in `GROUP`, and that many must differ from the
    commonest value. So must those of the other strata together, or the overall mean would tell.
    """

    def n_differing(codes: Indices) -> Indices:
        keys, ties = np.unique(codes + 1j * values, return_counts=True)
        most = np.zeros(codes.max() + 1, np.intp)
        np.maximum.at(most, keys.real.astype(np.intp), ties)
        return np.bincount(codes) - most

    is_public = n_differing(strata) >= GROUP
    is_public[strata[GROUP * shares > 1 + 1e-9]] = False
    is_hidden = ~is_public[strata]
    if is_hidden.any() and n_differing(is_hidden.astype(np.intp))[1] < GROUP:
        is_public[np.where(is_public, np.bincount(strata), np.inf).argmin()] = False
    return is_public


def with_aggregated_times(cohort: Cohort) -> Cohort:
    """The rows from which to choose a baseline's knots."""
    names = [n for n in ("lower", "upper", "entry", "cutoff") if getattr(cohort, n) is not None]
    times = np.array([getattr(cohort, name) for name in names])
    counts = np.tile(np.ones(len(cohort)) if cohort.subjects is None else cohort.subjects, (4, 1))
    counts[1, cohort.lower == cohort.upper] = 0  # an exact time is one value
    counts = counts[: len(names)]
    closed = (times > cohort.origin) & (times < np.inf)
    if closed.any():
        times[closed] = aggregated(times[closed], counts[closed])
    changes: dict[str, Any] = dict(zip(names, times, strict=True))
    return replace(cohort, **changes)


def with_aggregated_transforms(
    design: Design, X: UserData, data: UserData, kept: Indices | None
) -> Design:
    """Learn again the formula's splines, and its moments of columns that a few dominate."""
    table = find_covariates(X, "X", read_data(data), []).table
    assert table is not None
    transforms = dict(design.transforms)
    for factor in {f for term in design.terms for f in term if transforms.get(f.text)}:
        expression = read_expression(factor.text)
        columns = [read_column(table.column(name, "X"), name, None) for name in expression.columns]
        columns = columns if kept is None else [column[kept] for column in columns]
        state = transforms[factor.text] = dict(transforms[factor.text])
        for key, holds in reversed(expression.states):  # inner calls first
            call: Any = ast.parse(key, mode="eval").body
            given = (call.args or [k.value for k in call.keywords if k.arg in ("x", "data")])[0]
            x = replace(expression, source=ast.unparse(given)).evaluate(columns, state)
            if "knots" not in holds and (np.ndim(x) != 1 or ordinary_level(x) is None):
                continue
            stand_in = aggregated(np.asarray(x, float), spanning=True)
            named = {keyword.arg for keyword in call.keywords}
            for bound, limit in (("lower_bound", np.maximum), ("upper_bound", np.minimum)):
                stand_in = limit(stand_in, state[key][bound]) if bound in named else stand_in
            call.args[:1] = [ast.Name(f"_{len(columns)}")]
            call.keywords = [k for k in call.keywords if k.value is not given]
            source = ast.unparse(call)
            learnt: dict[str, Any] = {}
            again = replace(expression, source=source)
            again.evaluate([*columns, stand_in], learnt, has_margin(factor, design.terms))
            state[key] = learnt[source]
    return replace(design, transforms=transforms)
