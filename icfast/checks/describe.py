"""What kinds of observation a data set holds."""

from __future__ import annotations

import numpy as np
import pandas as pd

from icfast._typing import Floats, UserData
from icfast.inputs.cohort import KINDS
from icfast.inputs.fitted_rows import read_groups
from icfast.inputs.reading import read_cohort

MAX_GROUPS = 100_000
WIDTHS = {"width_min": 0, "width_q1": 0.25, "width_median": 0.5, "width_q3": 0.75, "width_max": 1}


def describe(
    lower: UserData,
    upper: UserData,
    by: UserData = None,
    *,
    data: UserData = None,
    counts: UserData = None,
) -> pd.DataFrame:
    """Count the kinds of censoring and summarise the widths of the intervals.

    Parameters
    ----------
    lower, upper : array-like, or column names with `data`
        A `lower` of 0 is an open end, unless some time is negative.
    by : array-like, or column names with `data`, optional
        Each row's group.
    data : data frame, optional
    counts : array-like, optional
        How many subjects each row stands for.

    Returns
    -------
    pandas.DataFrame
        A row for each group: n; the number of subjects who are exact, left_censored,
        interval_censored, right_censored and uninformative (open at both ends); and the least,
        quartile and greatest widths of the interval-censored.

    Examples
    --------
    >>> import icfast
    >>> table = icfast.describe([0, 1, 2, 3], [2, 4, 2, None], by=["a", "a", "b", "b"])
    >>> table[["n", "exact", "right_censored", "width_median"]]
       n  exact  right_censored  width_median
    a  2      0               0           3.0
    b  2      1               1           NaN
    """
    cohort, encoding = read_cohort(lower, upper, positive=None, data=data, counts=counts)
    cohort.strata, labels = read_groups(by, data, cohort, encoding, MAX_GROUPS)
    weights = cohort.row_counts()
    names = [kind.replace("-", "_") for kind in (*KINDS, "uninformative")]
    kinds = cohort.kinds()
    kinds[(cohort.lower == cohort.origin) & (cohort.upper == np.inf)] = len(KINDS)
    totals = np.bincount(cohort.strata * len(names) + kinds, weights, len(labels) * len(names))
    table = pd.DataFrame(totals.reshape(-1, len(names)).astype(np.int64), pd.Index(labels), names)
    table.insert(0, "n", table.sum(axis=1))
    width, closed = cohort.upper - cohort.lower, kinds == KINDS.index("interval-censored")
    groups = (rows[closed[rows]] for rows in cohort.rows_by_stratum(len(labels)))
    table[[*WIDTHS]] = np.array([_quantiles(width[rows], weights[rows]) for rows in groups])
    return table


def _quantiles(values: Floats, counts: Floats) -> Floats:
    """What `numpy.quantile` gives for the repeated values, without repeating them."""
    if not counts.any():
        return np.full(len(WIDTHS), np.nan)
    order = np.argsort(values)
    ends = counts[order].cumsum()
    rank = (ends[-1] - 1) * np.array(list(WIDTHS.values()))
    below, above = values[order[ends.searchsorted([np.floor(rank), np.ceil(rank)], "right")]]
    return below + (above - below) * (rank % 1)
