"""A parametric log-likelihood of a cohort held in memory."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from icfast._kernels.quadratic import Quadratic
from icfast._kernels.regression import Regression
from icfast._kernels.row_model import RowModel
from icfast._kernels.threads import map_blocks
from icfast._typing import Floats, Indices
from icfast.inputs.cohort import Cohort

BLOCK_NANOSECONDS = 300_000  # enough work to pay for handing a block to a thread
BLOCK_MULTIPLE = 256  # the kernels' tile


class _Stratum(NamedTuple):
    regression: Regression
    n_rows: int
    rows: Indices | slice  # within the cohort
    params: Indices | slice  # within theta


class WorkingLikelihood:
    """The log-likelihood of `cohort` under `kernel`, as a function of working parameters.

    theta holds the coefficients of the standardised X, each stratum's intercepts, then the
    coefficients of the standardised ancillary covariates. An offset is divided by `offset_unit`.
    """

    def __init__(
        self,
        cohort: Cohort,
        scaling: Floats,
        n_strata: int,
        offset_unit: float,
        n_threads: int | None,
        kernel: RowModel,
        with_ancillary: bool = True,
    ) -> None:
        self.cohort, self.n_threads, self.n_inputs = cohort, n_threads, kernel.n_params
        self.n_coef = p = cohort.X.shape[1]
        self.ancillary: Any = cohort.ancillary if with_ancillary else None
        if self.ancillary is not cohort.ancillary:
            scaling = scaling[:, :p].copy()
        self.scaling, self.weights = scaling, cohort.weights
        self.size = scaling.shape[1] + n_strata * kernel.n_params
        width = scaling.shape[1] + kernel.n_params
        row_cost = kernel.cost * (1 if cohort.entry is None else 2) + width * (width + 24) / 96
        self._block = BLOCK_MULTIPLE * max(
            1 + int(BLOCK_NANOSECONDS / row_cost / BLOCK_MULTIPLE), width // 8
        )

        def stratum(part: Cohort, rows: Indices | slice, params: Indices | slice) -> _Stratum:
            offset = None if part.offset is None else part.offset / offset_unit
            ancillary = part.ancillary if with_ancillary else None
            entry, cutoff = part.window()
            regression = Regression(
                kernel, part.lower, part.upper, entry, cutoff, offset, part.X, ancillary, scaling
            )
            return _Stratum(regression, len(part.lower), rows, params)

        if n_strata == 1:
            self._strata = [stratum(cohort, slice(None), slice(None))]
            return
        self._strata = []
        ancillary_start = p + n_strata * kernel.n_params
        for s, rows in enumerate(cohort.rows_by_stratum(n_strata)):
            own = p + s * kernel.n_params + np.arange(kernel.n_params)
            params = np.r_[:p, own, ancillary_start : self.size]
            self._strata.append(stratum(cohort.take(rows), rows, params))

    def __call__(self, theta: Floats, order: int = 2, every: int = 1) -> Quadratic:
        """The expansion at `theta` to this order, from one tile of rows in `every`."""
        return Quadratic.unpack(self.sums(theta, self.weights, order, every))

    def sums(
        self,
        theta: Floats,
        weights: Floats | None,
        order: int = 2,
        every: int = 1,
        outer: bool = False,
    ) -> Floats:
        """Sums as `Quadratic.unpack` takes them, which add across cohorts.

        With `outer`, each row's gradient times itself stands in for its Hessian.
        """
        if len(self._strata) == 1:
            return self._stratum_sums(self._strata[0], theta, weights, order, every, outer)
        total = np.zeros((self.size + 1 if order == 2 else 1, self.size + 2))
        for stratum in self._strata:
            own_weights = None if weights is None else weights[stratum.rows]
            rows = np.r_[stratum.params, -1] if order == 2 else [0]
            total[np.ix_(rows, np.r_[stratum.params, -2, -1])] += self._stratum_sums(
                stratum, theta[stratum.params], own_weights, order, every, outer
            )
        return total

    def values(self, thetas: Floats) -> Floats:
        """The log-likelihood at each row of `thetas`, which the threads share out."""
        total = np.zeros(len(thetas))
        for stratum in self._strata:
            own = np.ascontiguousarray(thetas[:, stratum.params])
            weights = None if self.weights is None else self.weights[stratum.rows]
            work = partial(stratum.regression.values, own, weights)
            block = 1 + 4 * self._block // max(stratum.n_rows, 32)
            total += np.concatenate(map_blocks(work, len(own), block, self.n_threads))
        return total

    def terms(self, theta: Floats, order: int = 0) -> Floats:
        """(terms, rows), unweighted: the log-probability, its gradient by the row's inputs, then
        the lower triangle of its Hessian, row by row."""
        k = self.n_inputs
        n_terms = (1, 1 + k, (k + 1) * (k + 2) // 2)[order]
        terms = np.empty((n_terms, len(self.cohort)))
        for stratum in self._strata:
            own = terms if len(self._strata) == 1 else np.empty((n_terms, stratum.n_rows))
            work = partial(stratum.regression.terms, theta[stratum.params], order, own)
            map_blocks(work, stratum.n_rows, self._block, self.n_threads)
            if own is not terms:
                terms[:, stratum.rows] = own
        return terms

    def by_parameter(self, by_input: Floats, j: int) -> Floats:
        """Turn each row's derivatives by its inputs, (inputs, rows), into that by theta[j]."""
        p, intercepts_end = self.n_coef, self.n_coef + len(self._strata) * self.n_inputs
        if p <= j < intercepts_end:
            s, k = divmod(j - p, self.n_inputs)
            column, rows = np.zeros(by_input.shape[1]), self._strata[s].rows
            column[rows] = by_input[k, rows]
            return column
        values = self.cohort.X[:, j] if j < p else self.ancillary[:, j - intercepts_end]
        centre, per_scale = self.scaling[:, j if j < p else p + j - intercepts_end]
        column = np.subtract(values, centre, dtype=np.float64)
        column *= per_scale
        column *= by_input[0 if j < p else 1]
        return column

    def scores(self, theta: Floats) -> Floats:
        """(rows, parameters): each row's unweighted gradient."""
        by_input = self.terms(theta, 1)[1:]
        scores = np.empty((len(self.cohort), self.size), order="F")
        for j in range(self.size):
            scores[:, j] = self.by_parameter(by_input, j)
        return scores

    def _stratum_sums(
        self,
        stratum: _Stratum,
        theta: Floats,
        weights: Floats | None,
        order: int,
        every: int,
        outer: bool,
    ) -> Floats:
        if stratum.n_rows <= self._block:
            return stratum.regression.sums(theta, weights, order, outer, every, 0, stratum.n_rows)
        work = partial(stratum.regression.sums, theta, weights, order, outer, every)
        total, *rest = map_blocks(work, stratum.n_rows, self._block * every, self.n_threads)
        with np.errstate(over="ignore", invalid="ignore"):  # the driver rejects such a point
            for part in rest:
                total += part
        return total
