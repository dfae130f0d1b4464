"""A few features of all samples, in each of the forms that have a kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from icfast._kernels.scans.alleles import count_dense, count_packed, count_sparse
from icfast._kernels.scans.carriers import packed_departures
from icfast._kernels.scans.feature_sums import add_dense
from icfast._kernels.scans.genotypes import add_genotypes
from icfast._kernels.scans.group_sums import group_totals, within_sums
from icfast._kernels.scans.sparse_sums import add_sparse
from icfast._typing import Floats, Indices, Mask
from icfast.omics.panel import N_WEIGHTS, Panel, Sums, aligned_zeros

KERNEL_TYPES = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.int8))
COPIES = np.array([2.0, np.nan, 1.0, 0.0])  # of the counted allele, by PLINK's two-bit code
BYTE_COPIES = COPIES[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
MISSING_INT8 = -127
MISSING_CODES = (-9, MISSING_INT8)  # among genotypes, as PLINK and bed_reader write them
WIDENED_VALUES = 2**21  # at once, where compact values are turned into floats
SLAB_ROWS = 1024


class Block(ABC):
    """Missing values are NaN."""

    shape: tuple[int, int]
    values: Any

    @abstractmethod
    def at(self, samples: Indices) -> Floats:
        """(samples, features): the values of a few samples."""

    @abstractmethod
    def columns(self, features: Indices) -> Floats:
        """(samples, features): a new array of the values of a few features."""

    @abstractmethod
    def sums(self, panel: Panel, centre: Floats) -> Sums: ...

    def count_alleles(self, used: Callable[[str], Any], out: Floats) -> None:
        """As the kernels of `alleles` do. `used` gives the samples' marks in a type, or "bits"."""
        first = self.values[: SLAB_ROWS // 32]
        if ((first > 2.5) | (first < 0) & ~np.isin(first, MISSING_CODES)).any(axis=0).all():
            out[:, 2] = 1  # other kinds of feature are spared a second visit
        else:
            count_dense(self.values, used(self.values.dtype.name), out)

    def take(self, features: Indices) -> Block:
        """A copy of some features, laid out as these are, so that their sums keep every bit."""
        if self.values.strides[0] == self.values.itemsize:
            return dense_block(self.values.T[features].T)
        taken = _empty_by_sample((self.shape[0], len(features)), self.values.dtype)
        for top in range(0, len(taken), SLAB_ROWS):
            taken[top : top + SLAB_ROWS] = self.values[top : top + SLAB_ROWS].take(features, 1)
        return dense_block(taken)

    def blank_codes(self) -> None:
        """In a copy from `take`, write the codes for a missing genotype as the kernels do."""
        _blank_codes(self.values)

    def departures(self, j: int, centre: float) -> tuple[Indices | None, Floats]:
        """Samples and their values less `centre`; those left out equal it. None is all samples."""
        return None, self.columns(np.array([j]))[:, 0] - centre

    def totals(self, matrix: Any, centre: Floats, fill: Floats, squared: bool = False) -> Floats:
        """(features, groups): a sparse matrix times the features less their centres, with `fill`
        where they are missing. If `squared`, one column: the sum of their squares."""
        return group_totals(self.values, centre, fill, matrix, squared)

    def within(self, matrix: Any, table: Floats, powers: Indices, n_missing: Indices) -> Floats:
        """As `within_sums`, with each group's mean for its missing values."""
        # In an int8 feature without missing values, the code for one is a value like any other.
        fill = np.where(n_missing, np.nan, MISSING_INT8)
        return within_sums(self.values, np.zeros(len(fill)), fill, matrix, table, powers)

    def batches(self, features: Indices) -> list[Indices]:
        """The features in groups small enough for `columns`."""
        size = max(1, WIDENED_VALUES // self.shape[0])
        return [features[start : start + size] for start in range(0, len(features), size)]

    def _replace_with_dense(self, sums: Sums, which: Mask, panel: Panel, centre: Floats) -> Sums:
        for features in self.batches(np.flatnonzero(which)):
            dense = Dense(self.columns(features)).sums(panel, centre[features])
            for part, values in zip(sums, dense, strict=True):
                part[features] = values
        return sums


class Dense(Block):
    def __init__(self, values: Any) -> None:
        self.values, self.shape = values, values.shape

    def at(self, samples: Indices) -> Floats:
        return self.values[samples].astype(np.float64)

    def columns(self, features: Indices) -> Floats:
        return self.values[:, features].astype(np.float64, copy=False)

    def sums(self, panel: Panel, centre: Floats) -> Sums:
        sums, missing = np.zeros((2, self.shape[1], panel.basis.shape[1] + N_WEIGHTS))
        add_dense(self.values, centre, panel.basis, panel.weights, sums, missing)
        return panel.split(sums, missing)


class Sparse(Block):
    """Compressed columns of float64, without duplicate entries."""

    def __init__(self, values: Any) -> None:
        self.values, self.shape = values, values.shape
        self.starts, self.samples = values.indptr.astype(np.intp), values.indices.astype(np.intp)

    def at(self, samples: Indices) -> Floats:
        return self.values[samples].toarray()

    def columns(self, features: Indices) -> Floats:
        return self.values[:, features].toarray()

    def count_alleles(self, used: Callable[[str], Any], out: Floats) -> None:
        count_sparse(self.starts, self.samples, self.values.data, used("float64"), out)

    def take(self, features: Indices) -> Block:
        return Sparse(self.values[:, features])

    def blank_codes(self) -> None:
        _blank_codes(self.values.data)

    def sums(self, panel: Panel, centre: Floats) -> Sums:
        sums, missing = np.zeros((2, self.shape[1], panel.basis.shape[1] + N_WEIGHTS))
        entries = self.starts, self.samples, self.values.data
        add_sparse(*entries, panel.basis, panel.weights_by_sample, sums, missing)
        return self._replace_with_dense(panel.split(sums, missing), centre != 0, panel, centre)

    def departures(self, j: int, centre: float) -> tuple[Indices | None, Floats]:
        if centre:
            return super().departures(j, centre)
        own = slice(self.starts[j], self.starts[j + 1])
        return self.samples[own], self.values.data[own].copy()

    def totals(self, matrix: Any, centre: Floats, fill: Floats, squared: bool = False) -> Floats:
        values = self.values.copy()
        np.copyto(values.data, fill.repeat(np.diff(self.starts)), where=np.isnan(values.data))
        product = matrix @ values
        result = product.power(2).sum(axis=0)[:, None] if squared else product.T.toarray()
        for features in self.batches(np.flatnonzero(centre)):
            dense = Dense(self.columns(features))
            result[features] = dense.totals(matrix, centre[features], fill[features], squared)
        return result

    def within(self, matrix: Any, table: Floats, powers: Indices, n_missing: Indices) -> Floats:
        result = np.empty((self.shape[1], len(table)))
        for own in self.batches(np.arange(len(result))):
            result[own] = Dense(self.columns(own)).within(matrix, table, powers, n_missing[own])
        return result


class Genotypes(Block):
    """Copies of an allele, in a form that `add_genotypes` takes."""

    def sums(self, panel: Panel, centre: Floats) -> Sums:
        k, (basis, doubled, places) = panel.n_vectors, panel.genotype_basis
        m, end = self.shape[1], k + N_WEIGHTS
        sums, missing = (aligned_zeros(m, basis.shape[1]) for _ in range(2))
        foreign = np.zeros(m, bool)
        add_genotypes(self.values, basis, doubled, sums, missing, foreign)
        sums, missing = (np.c_[each, np.zeros(m)][:, places] for each in (sums, missing))
        present = panel.totals - missing[:, :end]
        centred = sums[:, :end] - centre[:, None] * present
        # The sums of w, g w and g^2 w give the weight of each genotype, and so any power.
        first, second = sums[:, k + 1 : k + 3], sums[:, end:]
        one, two = 2 * first - second, (second - first) / 2
        powers = sum(
            weight[:, [0, 1, 0]] * (copies - centre[:, None]) ** [2, 2, 4]
            for copies, weight in enumerate([present[:, k + 1 : k + 3] - one - two, one, two])
        )
        # About a centre of 0 or 2, x keeps its sign. About 1 its size is seldom needed.
        powers = np.c_[np.where(centre == 1, np.inf, abs(centred[:, k])), powers]
        redo = foreign | (centre == 1) & is_level(self.at(panel.probes), centre)
        result = Sums(centred[:, :k], powers, missing[:, :k], missing[:, k:end])
        return self._replace_with_dense(result, redo, panel, centre)


class Packed(Genotypes):
    """`values` is (bytes, variants), in PLINK's codes."""

    def __init__(self, values: Any, n_samples: int) -> None:
        self.values, self.shape = values, (n_samples, values.shape[1])

    def at(self, samples: Indices) -> Floats:
        held = self.values.T.take(samples // 4, axis=1).T  # other threads run while pages load
        return BYTE_COPIES[held, samples[:, None] % 4]

    def columns(self, features: Indices) -> Floats:
        copies = BYTE_COPIES.take(self.values[:, features].T, axis=0)
        return copies.reshape(len(features), -1)[:, : self.shape[0]].T

    def count_alleles(self, used: Callable[[str], Any], out: Floats) -> None:
        count_packed(self.values, used("bits"), out)

    def take(self, features: Indices) -> Block:
        return Packed(self.values.T[features].T, self.shape[0])

    def departures(self, j: int, centre: float) -> tuple[Indices | None, Floats]:
        column = np.ascontiguousarray(self.values[:, j])
        return packed_departures(column, self.shape[0], COPIES - centre)


class Bytes(Genotypes):
    """int8 values. A feature of only 0, 1, 2 and -127 is genotypes, in which -127 is missing."""

    def __init__(self, values: Any) -> None:
        self.values, self.shape = values, values.shape

    def at(self, samples: Indices) -> Floats:
        """Whether -127 is missing is not known from a few rows, but any others serve as well."""
        return np.where(self.values[samples] == MISSING_INT8, np.nan, self.values[samples])

    def columns(self, features: Indices) -> Floats:
        values = self.values[:, features]
        columns, missing = values.astype(np.float64), values == MISSING_INT8
        if missing.any():
            columns[missing & ((values.view(np.uint8) <= 2) | missing).all(axis=0)] = np.nan
        return columns

    def departures(self, j: int, centre: float) -> tuple[Indices | None, Floats]:
        column = self.values[:, j].copy()
        samples = np.flatnonzero(column != np.int8(centre))
        x = Bytes(np.r_[column[samples], np.int8(centre)][:, None]).columns(np.array([0]))
        return samples, x[:-1, 0] - centre

    def sums(self, panel: Panel, centre: Floats) -> Sums:
        if (abs(self.at(panel.probes) - 1) > 1).any(axis=0).all():  # none is genotypes
            return Dense(self.values).sums(panel, centre)
        return super().sums(panel, centre)


def _empty_by_sample(shape: tuple[int, int], kind: Any) -> Any:
    """With a spare column, or a lone feature would be summed in the order of the other layout."""
    return np.empty((shape[0], shape[1] + 1), kind)[:, :-1]


def _blank_codes(values: Any) -> None:
    for code in MISSING_CODES:
        np.copyto(values, MISSING_INT8 if values.dtype == np.int8 else np.nan, where=values == code)


def usual_values(values: Floats, block: Block, samples: Indices) -> Floats:
    """The median of a few of each feature's `values`. It is one of them, so that subtracting it is
    exact where it matters."""
    n_present = np.count_nonzero(values == values, axis=0)
    centre = np.sort(values, axis=0)[(n_present - 1) // 2, np.arange(values.shape[1])]
    for features in block.batches(np.flatnonzero(n_present == 0)):
        centre[features] = np.fmin.reduce(block.columns(features)[samples], axis=0)
    return np.where(np.isfinite(centre), centre, 0.0)


def is_level(values: Floats, centre: Floats) -> Mask:
    """Whether each column's values, where present, all equal its centre."""
    return np.count_nonzero(abs(values - centre) > 0, axis=0) == 0


def is_ready(values: Any) -> bool:
    """Whether the kernels can read this array where it lies."""
    return (
        type(values) is np.ndarray
        and values.dtype in KERNEL_TYPES
        and values.flags.aligned
        and values.itemsize in values.strides
    )


def dense_block(values: Any) -> Block:
    """The block for an array of any real type."""
    if not is_ready(values):
        is_small = values.dtype == np.int8 or (
            values.dtype.kind != "f" and values.min() >= 0 and values.max() <= 2
        )
        kind, (down, across) = np.int8 if is_small else np.float64, np.abs(values.strides)
        copy = (
            _empty_by_sample(values.shape, kind) if across < down else np.empty_like(values, kind)
        )
        copy[:] = values
        values = copy
    return Bytes(values) if values.dtype == np.int8 else Dense(values)
