"""Between a model's parameters and the regression kernel's, when some are looked up by code."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from icfast._typing import Floats, Indices

ABSENT = -1  # the position in theta of a kernel parameter that is always 0


class Layout:
    """Where each of the kernel's parameters, and each of its sums, belongs.

    `levels` is the stretch of the `n_coef` coefficients that a coded factor has; it may be empty.
    """

    def __init__(
        self, n_coef: int, levels: range, n_strata: int, n_inputs: int, n_ancillary: int
    ) -> None:
        self.size = n_coef + n_strata * n_inputs + n_ancillary
        at = np.arange(self.size)
        intercepts = at[n_coef : self.size - n_ancillary].reshape(n_strata, n_inputs)
        common = intercepts[0] if n_strata == 1 else np.full(n_inputs, ABSENT)
        before, after = at[: levels.start], at[levels.stop : n_coef]
        self._dense = np.concatenate([before, after, common, at[self.size - n_ancillary :]])
        self._first_intercept = n_coef - len(levels)
        self._levels = np.array([ABSENT, *levels]) if levels else at[:0]
        self._strata = intercepts if n_strata > 1 else intercepts[:0]
        self._positions = np.concatenate([self._dense, self._levels, self._strata.ravel()])

    def to_kernel(self, theta: Floats) -> Floats:
        """The kernel's parameters for each theta[..., :]."""
        params = theta.take(self._positions, axis=-1)
        params[..., self._positions == ABSENT] = 0.0
        return params

    def from_kernel(self, sums: Floats, order: int) -> Floats:
        """The kernel's sums as `Quadratic.unpack` takes them."""
        width = len(self._dense)
        totals, rest = sums[width if order == 2 else 0], sums[width + 1 if order == 2 else 1 :]
        packed = np.zeros((self.size + 1 if order == 2 else 1, self.size + 2))
        gradient = np.concatenate([totals[:width], rest[:, width]])
        packed[-1, self._positions] = gradient[: len(self._positions)]
        packed[-1, -2:] = totals[-2:]  # which also overwrites the absent parameters' gradient
        if order == 2:
            source, target = self._hessian_cells
            packed.ravel()[target] = sums.take(source)
        return packed

    @cached_property
    def _hessian_cells(self) -> tuple[Indices, Indices]:
        """The flat positions of the Hessian's entries in the kernel's sums, and in theta's."""
        dense, levels, strata, p = self._dense, self._levels, self._strata, self._first_intercept
        width, stride, m = len(dense), len(dense) + 2, strata.shape[1]
        coded = self._positions[width:]
        starts = stride * (width + 1 + np.arange(len(coded) + 1))
        of_levels, of_strata = starts[: len(levels)], starts[len(levels) : -1].reshape(-1, m)
        (j, k), (a, b) = np.nonzero(np.tri(width)), np.nonzero(np.tri(m))
        crossed = starts[-1] + np.arange(levels.size * strata.size)
        blocks = [  # source, row, column
            (j * stride + k, dense[j], dense[k]),
            (starts[:-1, None] + np.arange(width), coded[:, None], dense),
            (of_levels + p, levels, levels),
            (of_strata[:, a] + p + b, strata[:, a], strata[:, b]),
            (crossed.reshape(levels.size, strata.size), levels[:, None], strata.ravel()),
        ]
        source = np.concatenate([cells.ravel() for cells, _, _ in blocks])
        row = np.concatenate([np.maximum(u, v).ravel() for _, u, v in blocks])
        column = np.concatenate([np.minimum(u, v).ravel() for _, u, v in blocks])
        present = column != ABSENT
        return source[present], (row * (self.size + 2) + column)[present]
