"""Standardises covariates and the offset, so that no result depends on their units."""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._blocks import map_rows
from icfast._kernels.inputs import spread
from icfast._typing import Floats, Indices
from icfast.inputs.cohort import Cohort
from icfast.inputs.matrices import CodedMatrix

BLOCK_CELLS = 1 << 16
SORTED_ROWS = 500  # up to which sorting costs nothing beside a fit


def covariate_scaling(X: Floats) -> Floats:
    """(2, columns): each one's centre, and the reciprocal of its scale."""
    return spread.covariate_scaling(_in_order(X))


def time_spread(cohort: Cohort, log_time: bool) -> tuple[float, float]:
    """The centre and scale of the bounds that are not open, or of their logarithms."""
    return spread.time_spread(_in_order(cohort.lower), _in_order(cohort.upper), log_time)


def _in_order(values: Floats) -> Floats:
    """The kernels take evenly spaced rows. What they find sets the starting values, which in a
    small cohort can decide between maxima, so there it must not follow the order of the rows."""
    return np.sort(values, axis=0) if len(values) <= SORTED_ROWS else values


def unit_scaling(n_columns: int) -> Floats:
    """A `Model.scaling` that leaves columns as they are."""
    return np.repeat([[0.0], [1.0]], n_columns, axis=1)


def cohort_scaling(cohort: Cohort) -> Floats:
    """A `Model.scaling` for these rows. The columns of a coded factor are left as they are."""
    rows = cohort if cohort.episodes is None else cohort.episodes
    X = rows.covariates
    if isinstance(X, CodedMatrix):
        others, start = covariate_scaling(X.others), X.columns.start
        parts = [others[:, :start], unit_scaling(len(X.columns)), others[:, start:]]
    elif cohort.predictors:
        parts = [covariate_scaling(X)]
    else:
        return covariate_scaling(X)
    return np.concatenate([*parts, *map(covariate_scaling, rows.predictors.values())], axis=1)


def split_coded(cohort: Cohort, scaling: Floats) -> tuple[Any, Floats, Indices | None, range]:
    """The columns that are held as such and their scaling; a factor's codes, and its columns."""
    X = cohort.covariates
    if not isinstance(X, CodedMatrix):
        return X, scaling, None, range(0)
    start, stop = X.columns.start, X.columns.stop
    assert not scaling[0, start:stop].any()  # as `cohort_scaling` leaves them
    return X.others, np.concatenate([scaling[:, :start], scaling[:, stop:]], 1), X.codes, X.columns


def linear_predictor(X: Any, scaling: Floats, coef: Floats) -> Floats:
    """The standardised columns times `coef`, with no copy of them."""
    centre, per_scale = scaling
    coef = coef * per_scale
    of_levels: Any = 0.0
    if isinstance(X, CodedMatrix):
        of_levels = np.append(0.0, coef[X.columns])[X.codes]
        X, centre, coef = X.others, np.delete(centre, X.columns), np.delete(coef, X.columns)
    block = 1 + BLOCK_CELLS // (1 + len(coef))
    parts = map_rows(lambda rows: (X[rows] - centre) @ coef, len(X), block)
    return np.concatenate(parts) + of_levels


def offset_centres(cohort: Cohort, n_strata: int) -> Floats | None:
    """Each stratum's mean offset. Its baseline absorbs that, or every start could be impossible."""
    if cohort.offset is None:
        return None
    strata = np.zeros(len(cohort), np.intp) if cohort.strata is None else cohort.strata
    weights = cohort.row_weights()
    sizes = np.bincount(strata, weights, n_strata)
    return np.bincount(strata, weights * cohort.offset, n_strata) / np.where(sizes > 0, sizes, 1.0)


def centred_offset(rows: Any, centres: Floats | None) -> Floats | None:
    """The offset of fitted or new rows, less their strata's centres."""
    if rows.offset is None or centres is None:
        return rows.offset
    return rows.offset - centres[0 if rows.strata is None else rows.strata]


def typical_scaling(cohort: Cohort, scaling: Floats) -> Floats:
    """Takes coefficients under `scaling` to those of covariates with mean 0 and variance 1."""
    columns = [column for X in (cohort.X, *cohort.predictors.values()) for column in X.T]
    mean, sd = np.reshape([_moments(column, cohort.weights) for column in columns], (-1, 2)).T
    return np.array([(scaling[0] - mean) / sd, scaling[1] * sd])


def typical_time(cohort: Cohort) -> tuple[float, float]:
    """An origin and a unit from the bounds that are not open: 0 and their geometric mean, or on
    the whole line their mean and standard deviation."""
    bounds = np.concatenate([cohort.lower, cohort.upper])
    closed = (bounds > cohort.origin) & (bounds < np.inf)
    weights = None if cohort.weights is None else np.tile(cohort.weights, 2)[closed]
    if cohort.positive:
        return 0.0, float(np.exp(np.average(np.log(bounds[closed]), weights=weights)))
    return _moments(bounds[closed], weights)


def _moments(values: Floats, weights: Floats | None) -> tuple[float, float]:
    """The mean and standard deviation; 1 for the latter if there is no spread."""
    size = float(abs(values).max()) or 1.0  # squares of the values themselves may overflow
    values = np.divide(values, size, dtype=float)
    mean = np.average(values, weights=weights)
    sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
    return float(size * mean), float(size * sd) or 1.0
