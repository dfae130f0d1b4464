"""Likelihoods whose sums come from the workers, and whose starts come from a sample."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._kernels.base.row_model import RowModel
from icfast._typing import Floats, Indices, Mask
from icfast.inputs.cohort import Cohort
from icfast.models.base import Model
from icfast.models.frailty.shared import Moments
from icfast.models.layout import Block, Layout
from icfast.partitioned.partitions import Part, Partitions


@dataclass(frozen=True)
class PartitionedLikelihood:
    """A `KernelLikelihood` whose sums come from the workers."""

    model: Model
    parts: Partitions
    n_rows: int
    on_sample: Any  # the same likelihood, of the rows in this process
    advance: Callable[[], None]

    @property
    def cohort(self) -> Cohort:
        return self.on_sample.cohort

    @property
    def kernel(self) -> RowModel:
        return self.on_sample.kernel

    @property
    def layout(self) -> Layout:
        return self.on_sample.layout

    def of_model(self, model: Model) -> Self:
        return replace(self, model=model, on_sample=self.on_sample.of_model(model))

    def of_rows(self, summary: Callable[[Cohort], Any], merge: Callable[[Any, Any], Any]) -> Any:
        return self.parts.of_cohorts(summary, merge)

    def under(self, kernel: RowModel, further: tuple[Block, ...]) -> Self:
        return replace(self, on_sample=self.on_sample.under(kernel, further))

    def __call__(self, theta: Floats, order: int = 2, every: int = 1) -> Quadratic:
        if every > 1:  # a warm start, which need not trouble the workers
            return self.on_sample(theta, order)
        self.advance()
        under = {"model": self.model, "kernel": self.kernel, "further": self.layout.further}
        return Quadratic.unpack(self.parts.total(Part.sums, theta=theta, order=order, **under))

    def weighted_score_products(self, theta: Floats) -> Floats:
        return reduce(add, self._of_each(lambda own: own.weighted_score_products(theta)))

    def _of_each(self, work: Callable[[Any], Any]) -> list[Any]:
        model = self.model
        return self.parts.merged(lambda p: [work(model.likelihood(p.cohort, p.n_threads))], add)


@dataclass(frozen=True)
class PartitionedGroups(PartitionedLikelihood):
    """That of a frailty model. Each partition has whole groups, and its own codes for them."""

    order: Indices  # takes the partitions' groups, end to end, into order

    @classmethod
    def of(cls, plain: PartitionedLikelihood) -> tuple[Self, list[Any]]:
        """With the labels of all the groups, in order."""
        plain.parts.drop_empty()
        labels = plain.parts.merged(lambda part: part.groups, add)
        order = sorted(range(len(labels)), key=labels.__getitem__)
        return cls(**vars(plain), order=np.array(order)), [labels[k] for k in order]

    @cached_property
    def independent(self) -> PartitionedLikelihood:
        """That without a frailty."""
        model, sample = self.model._without_frailty(), self.on_sample.independent  # type: ignore[attr-defined]
        return PartitionedLikelihood(model, self.parts, self.n_rows, sample, self.advance)

    def __call__(self, theta: Floats, order: int = 2, every: int = 1) -> Quadratic:
        if every > 1:
            return self.on_sample(theta, order)
        self.advance()

        def terms(own: Any) -> tuple[Any, ...]:
            point = own(theta, order)
            return point.value, point.rounding, point.gradient, point.information

        with np.errstate(all="ignore"):  # the driver rejects such a point
            return Quadratic(*(reduce(add, x) for x in zip(*self._of_each(terms), strict=True)))

    def moments(self, theta: Floats, near: Any = None) -> Moments:
        parts = zip(*self._of_each(lambda own: own.moments(theta)), strict=True)
        return Moments(*(np.concatenate(each)[self.order] for each in parts))

    def log_determinant(self, theta: Floats, point: Quadratic, free: Mask) -> float:
        return self.on_sample.log_determinant(theta, point, free)

    def typical_slope(self, theta: Floats) -> float:
        return self.on_sample.typical_slope(theta)

    def for_search(self) -> tuple[Self, Self]:
        return self, self
