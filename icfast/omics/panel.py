"""The vectors that every feature is multiplied by, laid out for the kernels."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from icfast._typing import Floats, Indices

N_WEIGHTS = 4


class Sums(NamedTuple):
    """One row a feature, with x its values less its centre and 0 where it is missing."""

    products: Floats  # x @ basis
    powers: Floats  # the sums of |x| w0, x^2 w1, x^2 w2 and x^4 w1
    gap_products: Floats  # the basis, summed over the missing values
    gap_weights: Floats  # w0, w1 and w2 likewise, then the number missing


class Panel:
    """`vectors` and the three `weights` have a value for each row of the null model.

    Row i belongs to sample `samples[i]`. Putting these few vectors in the features' order spares
    the features from being reordered. The sum of |x| w0 is needed only of features that are level
    across the samples `probes`.
    """

    def __init__(
        self,
        vectors: list[Floats],
        weights: list[Floats],
        samples: Indices,
        n_samples: int,
        probes: Indices,
    ) -> None:
        self.n_vectors, self.probes = len(vectors), probes
        self._lines: list[Any]
        size = -(-n_samples // 32) * 32
        if np.array_equal(samples, np.arange(n_samples)):
            self._lines = [*vectors, *weights, np.ones(n_samples)]
        else:
            self._lines = [np.bincount(samples, line, n_samples) for line in (*vectors, *weights)]
            self._lines.append(np.minimum(np.bincount(samples, minlength=n_samples), 1.0))
        self.weights = aligned_zeros(N_WEIGHTS, size)
        self.weights[:, :n_samples] = self._lines[-N_WEIGHTS:]

    @cached_property
    def basis(self) -> Floats:
        return self._by_sample(self._lines[: self.n_vectors], 16)

    @cached_property
    def weights_by_sample(self) -> Floats:
        return self._by_sample(self._lines[self.n_vectors :], N_WEIGHTS)

    @cached_property
    def genotype_basis(self) -> tuple[Floats, Floats, Indices]:
        """For the products with g of the vectors and weights, then with g^2 of w1 and w2.

        Returns the distinct ones, what two copies count in each, and where each product is among
        them; the place after the last stands for a product of 0.
        """
        lines, totals = self._lines + self._lines[-3:-1], np.r_[self.totals, self.totals[-3:-1]]
        doubled = np.repeat([2.0, 4.0], [len(self._lines), 2])
        kept: list[int] = []
        places = np.full(len(lines), -1)
        for k, line in enumerate(lines):
            alike = (j for j in kept if (totals[j], doubled[j]) == (totals[k], doubled[k]))
            if (twin := next((j for j in alike if (lines[j] == line).all()), None)) is not None:
                places[k] = places[twin]
            elif totals[k] or line.any():
                places[k] = len(kept)
                kept.append(k)
        basis = self._by_sample([lines[k] for k in kept], 8 if len(kept) > 8 else 16)
        return basis, np.resize(doubled[kept], basis.shape[1]), places

    @cached_property
    def totals(self) -> Floats:
        """The sum of each vector, then of each weight."""
        return np.array([line.sum() for line in self._lines])

    def split(self, sums: Floats, gaps: Floats) -> Sums:
        """Name the parts of what the dense and sparse kernels write."""
        k = self.n_vectors
        return Sums(sums[:, :k], sums[:, -N_WEIGHTS:], gaps[:, :k], gaps[:, -N_WEIGHTS:])

    def _by_sample(self, lines: list[Floats], multiple: int) -> Floats:
        matrix = aligned_zeros(self.weights.shape[1], -(-len(lines) // multiple) * multiple)
        for start in range(0, len(lines[0]), 4096):  # transposed in pieces that stay in cache
            piece = np.array([line[start : start + 4096] for line in lines])
            matrix[start : start + piece.shape[1], : len(lines)] = piece.T
        return matrix


def aligned_zeros(n_rows: int, n_columns: int) -> Floats:
    """A matrix that starts on a cache line."""
    memory = np.zeros(n_rows * n_columns + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + n_rows * n_columns].reshape(n_rows, n_columns)
