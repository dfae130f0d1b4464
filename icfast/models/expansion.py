"""The score for a new covariate g, where each row is a subject.

With l_i a row's log-likelihood and eta_i its linear predictor, the score at the fit is
sum of w_i g_i dl_i/deta_i. Its information is sum of -w_i g_i^2 d2l_i/deta_i^2, and that shared
with the fitted parameters is linear in g (Rao 1948). So a few vectors serve for every g.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.inputs.cohort import Cohort
from icfast.models.layout import Block

# Each row's log-probability, and its slope and negated curvature in the linear predictor.
Terms = tuple[Floats, Floats, Floats]


class Expansion(NamedTuple):
    """A log-likelihood about its maximum. It can be pickled.

    Each row has a few *inputs*, the first being the linear predictor. Parameters are ordered as
    in a parametric model: X's, an intercept for each input in each stratum, the further blocks'.
    """

    scores: Floats  # (inputs, rows): each row's unweighted gradient
    cross: Floats  # (inputs, rows): its negated derivative by the linear predictor
    information: Floats
    cov: Floats  # its inverse, with zeros for the parameters that are held
    sides: tuple[Mask, Mask]  # as `real_bounds` gives them
    # For some rows: their terms, as a function of what is added to their linear predictors.
    shifted: Callable[[Indices], Callable[[Any], Terms]]
    unit: float = 1.0  # of the linear predictor, in the terms of the reported coefficients
    further: tuple[Block, ...] = ()
    scale_input: int | None = None  # an input by whose exponential the predictor is divided
    is_concave: bool = True  # as in `Baseline`


def real_bounds(cohort: Cohort) -> tuple[Mask, Mask]:
    """Which rows would lose probability if their events were much earlier, and much later."""
    first = cohort.origin if cohort.entry is None else cohort.entry
    return cohort.lower > first, cohort.upper < (np.inf if cohort.cutoff is None else cohort.cutoff)


def by_stratum(by_input: Floats, strata: Indices | None, n_strata: int) -> Any:
    """Derivatives by some rows' inputs, as those by the intercepts; sparse with strata."""
    if strata is None:
        return by_input
    from scipy.sparse import csc_array

    k, n = by_input.shape
    params = (strata[:, None] * k + np.arange(k)).ravel()
    return csc_array((by_input.T.ravel(), params, k * np.arange(n + 1)), shape=(k * n_strata, n))


def as_dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray(order="C")


def inner_products(first: list[Any], second: list[Any]) -> Floats:
    """A B', where each is given as blocks of its rows, dense or sparse."""
    return np.block([[as_dense(a @ b.T) for b in second] for a in first])


def free_inverse(information: Floats, is_free: Mask) -> Floats:
    """The inverse among the free parameters, and 0 for the others."""
    inverse, among = np.zeros(information.shape), np.ix_(is_free, is_free)
    inverse[among] = np.linalg.inv(information[among])
    return inverse
