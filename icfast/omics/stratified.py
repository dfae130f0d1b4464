"""Products with the null parameters' matrices, at a cost that is linear in the number of strata.

No row has two strata, so their parameters are independent given the shared ones. The covariance is
then a part of low rank, from the regression on the shared ones, plus a block for each stratum.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices
from icfast.models.expansion import free_inverse

Product = Callable[[Floats], Floats]  # rows @ matrix.T, each row whatever rows are beside it
MOST_DENSE_BASELINE = 36  # parameters; more are multiplied as a sparse matrix


def times(rows: Floats, matrix: Any) -> Floats:
    """A `Product`, with a dense or sparse matrix."""
    if isinstance(matrix, np.ndarray):
        return np.einsum("ij,kj->ik", np.ascontiguousarray(rows), matrix)
    return np.ascontiguousarray((matrix @ rows.T).T)


def product_with(matrix: Floats) -> Product:
    """For a matrix that is mostly zeros if it is large."""
    if len(matrix) <= MOST_DENSE_BASELINE or 2 * np.count_nonzero(matrix) > matrix.size:
        return partial(times, matrix=matrix)
    from scipy.sparse import csr_array

    return partial(times, matrix=csr_array(matrix))


def product_with_cov(cov: Floats, strata: Indices, among: Indices | slice = slice(None)) -> Product:
    """With `cov`, or its part `among` some parameters. Their `strata` are negative if shared."""
    part, shared = cov[among][:, among], np.flatnonzero(strata < 0)
    if len(part) <= MOST_DENSE_BASELINE + 2 * len(shared):
        return partial(times, matrix=np.ascontiguousarray(part))
    own, with_shared = cov[np.ix_(shared, shared)], np.ascontiguousarray(cov[shared][:, among])
    slopes, strata = with_shared.T @ free_inverse(own, own.diagonal() != 0), strata[among, None]
    blocks = np.where((strata == strata.T) & (strata >= 0), part - slopes @ with_shared, 0.0)
    return partial(_with_parts, product_with(blocks), with_shared, slopes)


def _with_parts(with_blocks: Product, first: Floats, second: Floats, rows: Floats) -> Floats:
    return with_blocks(rows) + times(times(rows, first), second)
