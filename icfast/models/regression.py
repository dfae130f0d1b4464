"""The likelihood of a parametric regression on rows held in memory, one row a subject:

    l_i = log P(interval_i and window_i | inputs_i) - log P(window_i | inputs_i)

(Turnbull 1976, JRSS B 38). The inputs are linear in the parameters, as `Layout` describes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from icfast._blocks import map_rows, sum_blocks
from icfast._kernels.base.quadratic import Quadratic
from icfast._kernels.base.row_model import RowModel
from icfast._kernels.combining.truncation import Truncated
from icfast._kernels.regression.layout import CodedLayout
from icfast._kernels.regression.sums import Regression
from icfast._kernels.regression.working import add_by_group
from icfast._kernels.threads import map_blocks
from icfast._typing import Floats, Indices
from icfast.inputs.cohort import Cohort
from icfast.models.base import BLOCK_CELLS
from icfast.models.estimate import Estimate
from icfast.models.expansion import Expansion, Terms, real_bounds
from icfast.models.layout import Block, Layout
from icfast.models.likelihood import SubjectLikelihood
from icfast.models.scaling import split_coded, unit_scaling
from icfast.models.working import Design, working_terms

BLOCK_NANOSECONDS = 150_000  # enough work to pay for handing a block to a thread
BLOCK_MULTIPLE = 256  # the kernels' tile
BLOCK_COLUMNS = 4  # totalled together, so that their additions overlap


def observed(
    kernel: RowModel, cohort: Cohort, data: Sequence[Floats] = ()
) -> tuple[RowModel, list[Any]]:
    """The kernel of what was recorded of these rows, and the columns that are its last inputs."""
    columns: list[Any] = [*data]
    if cohort.origin_window is not None:
        from icfast._kernels.combining.origin import UncertainOrigin

        kernel = UncertainOrigin(kernel, cohort.positive)
        columns += cohort.origin_spread() or ()
    if cohort.entry is not None or cohort.cutoff is not None:
        kernel = Truncated(kernel)
        columns += cohort.window()
    return kernel, columns


class _Compiled(NamedTuple):
    regression: Regression
    coded: CodedLayout | None  # if some parameters are looked up by code
    block: int  # rows for one thread at a time


class RegressionLikelihood(SubjectLikelihood):
    """`offset` is in the units of the first input, and `data` are the kernel's last inputs."""

    def __init__(
        self,
        cohort: Cohort,
        kernel: RowModel,
        layout: Layout,
        scaling: Floats,
        offset: Any,
        n_threads: int | None,
        data: Sequence[Floats] = (),
    ) -> None:
        self.cohort, self.kernel, self.layout, self.scaling = cohort, kernel, layout, scaling
        self.offset, self.n_threads, self.data = offset, n_threads, data
        self.weights = cohort.weights
        self._known: _Compiled | None = None

    @property
    def n_rows(self) -> int:
        return len(self.cohort)

    def under(self, kernel: RowModel, further: tuple[Block, ...]) -> Self:
        layout = Layout(self.layout.n_coef, self.layout.n_strata, kernel.n_params, further)
        others = self.scaling, self.offset, self.n_threads, self.data
        return type(self)(self.cohort, kernel, layout, *others)

    def __call__(self, theta: Floats, order: int = 2, every: int = 1) -> Quadratic:
        """With `every`, from only one tile of rows in that many."""
        sums = self.sums(theta, self.weights, order, every)
        return Quadratic.unpack(self.damped(sums, self.weights) if every > 1 else sums)

    def damped(self, sums: Floats, weights: Floats | None) -> Floats:
        """A row's worth of damping holds still a level or stratum that a sample's sums miss."""
        if self._compiled().coded:
            sums[np.diag_indices(len(sums) - 1)] -= 1 if weights is None else weights.mean()
        return sums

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
        regression, coded, block = self._known or self._compiled()
        n, params = len(self.cohort.lower), coded.to_kernel(theta) if coded else theta
        if n <= every * block:
            total = regression.sums(params, weights, order, outer, every, 0, n)
        else:  # in even blocks, so that no short last one leaves a thread idle
            unit, n_blocks = BLOCK_MULTIPLE * every, 2 * math.ceil(n / (2 * every * block))
            work = partial(regression.sums, params, weights, order, outer, every)
            total = sum_blocks(work, n, unit * math.ceil(n / (n_blocks * unit)), self.n_threads)
        return coded.from_kernel(total, order) if coded else total

    def values(self, thetas: Floats) -> Floats:
        regression, coded, block = self._compiled()
        params = np.ascontiguousarray(thetas)
        work = partial(
            regression.values, coded.to_kernel(params) if coded else params, self.weights
        )
        block = 16 + 4 * block // max(len(self.cohort), 32)  # which share each read of the rows
        return np.concatenate(map_blocks(work, len(thetas), block, self.n_threads))

    def terms(self, theta: Floats, order: int = 0) -> Floats:
        """(terms, rows), unweighted: the log-probability, its gradient by the row's inputs, then
        the lower triangle of its Hessian, row by row."""
        (regression, coded, block), k = self._compiled(), self.layout.n_inputs
        terms = np.empty(((1, 1 + k, (k + 1) * (k + 2) // 2)[order], len(self.cohort)))
        work = partial(regression.terms, coded.to_kernel(theta) if coded else theta, order, terms)
        map_blocks(work, len(self.cohort), block, self.n_threads)
        return terms

    @property
    def mixed_terms(self) -> list[int]:
        """Where `terms` has the second derivatives by the linear predictor and each input."""
        n_inputs = self.layout.n_inputs
        return [1 + n_inputs + k * (k + 1) // 2 for k in range(n_inputs)]

    def pointwise(self, theta: Floats) -> Floats:
        return self.terms(theta)[0]

    def scores(self, theta: Floats) -> Floats:
        by_input = self.terms(theta, 1)[1:]
        scores = np.empty((len(self.cohort), len(theta)), order="F")

        def fill(at: slice) -> None:
            for j in range(at.start, at.stop):
                scores[:, j] = self.by_parameter(by_input, j)

        map_rows(fill, len(theta), 1 + BLOCK_CELLS // max(len(self.cohort), 1), self.n_threads)
        return scores

    def score_products(self, theta: Floats, weights: Floats | None) -> Floats:
        lower_triangle = self.sums(theta, weights, outer=True)[:-1, :-2]
        return lower_triangle + np.tril(lower_triangle, -1).T

    def score_totals(self, theta: Floats, groups: Indices) -> Floats:
        return self._weighted_totals(self.terms(theta, 1)[1:], groups)

    def _weighted_totals(self, by_input: Floats, groups: Indices) -> Floats:
        if self.weights is not None:
            by_input = np.where(self.weights > 0, by_input, 0.0) * self.weights
        return self.by_group(by_input, groups)

    def expansion(self, model: Any, estimate: Estimate) -> Expansion | None:
        theta, (p, n_strata, k, further) = estimate.theta, self.layout
        terms, predictor = self.terms(theta, 2), model.effect(self.cohort.X, theta[:p])
        if self.offset is not None:
            predictor += self.offset
        # The same rows with their linear predictor as the only covariate.
        cohort = replace(self.cohort, covariates=predictor[:, None])
        moved = (slice(b.columns.start + 1 - p, b.columns.stop + 1 - p) for b in further)
        blocks = tuple(b._replace(columns=at) for b, at in zip(further, moved, strict=True))
        layout, scaling = (
            Layout(1, n_strata, k, blocks),
            np.c_[unit_scaling(1), self.scaling[:, p:]],
        )
        reduced = RegressionLikelihood(cohort, self.kernel, layout, scaling, None, 1, self.data)
        return Expansion(
            *(terms[1 : 1 + k].copy(), -terms[self.mixed_terms], self(theta).information),
            *(estimate.cov, real_bounds(cohort), partial(reduced.shifted, np.r_[1.0, theta[p:]])),
            *(model.baseline.input_unit(0), further, model.baseline.scale_input),
            model.baseline.is_concave,
        )

    def shifted(self, theta: Floats, rows: Indices) -> Callable[[Any], Terms]:
        """The terms of these rows, as a function of what is added to their only covariate."""
        cohort, data = self.cohort.take(rows), [column[rows] for column in self.data]
        others = self.kernel, self.layout, self.scaling, None, 1, data
        likelihood, predictor = RegressionLikelihood(cohort, *others), cohort.X[:, 0].copy()

        def terms(shift: Any) -> Terms:
            np.add(predictor, shift, out=cohort.X[:, 0])
            found = likelihood.terms(theta, 2)
            return found[0], found[1], -found[likelihood.mixed_terms[0]]

        return terms

    def working_design(self, theta: Floats) -> Design:
        terms, weights = self.terms(theta, 2), self.weights
        slope, curvature, coupling = working_terms(terms, weights, self.layout.n_inputs)
        design = Design.of_regression(
            self.cohort, self.layout, self.scaling, slope, curvature, coupling, self.n_threads
        )
        by_input = terms[1 : 1 + len(coupling)]
        return replace(design, score_totals=partial(self._weighted_totals, by_input))

    def by_parameter(self, by_input: Floats, j: int) -> Floats:
        """Turn each row's derivatives by its inputs, (inputs, rows), into that by theta[j]."""
        cohort = self.cohort
        for block, at in self.layout.blocks():
            if at.start <= j < at.stop:
                values = (
                    cohort.column(j) if block.name == "X" else block.of(cohort)[:, j - at.start]
                )
                centre, per_scale = self.scaling[:, block.columns.start + j - at.start]
                column = np.subtract(values, centre, dtype=np.float64)
                column *= per_scale
                column *= by_input[block.input]
                return column
        s, k = divmod(j - self.layout.n_coef, self.layout.n_inputs)
        return np.where(cohort.strata is None or cohort.strata == s, by_input[k], 0.0)

    def by_group(self, by_input: Floats, groups: Indices) -> Floats:
        """(parameters, groups): `by_parameter` for every j, totalled by each row's group."""
        layout, strata, n_groups = self.layout, self.cohort.strata, groups.max(initial=-1) + 1
        totals = np.zeros((layout.size + 1, n_groups))  # the last row takes the reference level's
        cells, at = totals.ravel(), np.arange(layout.size)
        X, scaling, codes, levels = split_coded(self.cohort, self.scaling[:, : layout.n_coef])
        if codes is not None:
            np.add.at(
                cells, np.array([layout.size, *levels])[codes] * n_groups + groups, by_input[0]
            )
        for k, values in enumerate(by_input, layout.n_coef):
            if strata is not None and layout.n_strata > 1:
                np.add.at(cells, (k + strata * layout.n_inputs) * n_groups + groups, values)
            else:
                totals[k] = np.bincount(groups, values)

        def fill(X: Any, scaling: Floats, values: Floats, at: Indices, a: int, b: int) -> None:
            own = np.zeros((b - a, n_groups))
            add_by_group(X[:, a:b], scaling[:, a:b].copy(), values, groups, own)
            totals[at[a:b]] = own

        blocks = [(X, scaling, by_input[0], np.delete(at[: layout.n_coef], levels))]
        for block, own in [*layout.blocks()][1:]:
            scaling = self.scaling[:, block.columns]
            blocks.append((block.of(self.cohort), scaling, by_input[block.input], at[own]))
        width = max(BLOCK_COLUMNS, BLOCK_CELLS // max(len(groups), 1))
        for columns in blocks:
            map_blocks(partial(fill, *columns), len(columns[-1]), width, self.n_threads)
        return totals[:-1]

    def observed(self) -> tuple[RowModel, list[Any]]:
        return observed(self.kernel, self.cohort, self.data)

    def offsets(self, kernel: Any) -> Iterable[tuple[int, Floats | None]]:
        """What is added to which of the `observed` kernel's inputs."""
        return [(kernel.offset_input, self.offset)]

    def _compiled(self) -> _Compiled:
        """Made on first use, as a fit often needs only the likelihood `under` another kernel."""
        if self._known is not None:
            return self._known
        cohort, scaling, (p, n_strata, m, further) = self.cohort, self.scaling, self.layout
        kernel, data = self.observed()
        additions = [None] * (kernel.n_inputs - len(data)) + data
        for k, offset in self.offsets(kernel):
            additions[k] = offset
        if scaling.shape[1] > p:
            scaling = np.hstack([scaling[:, :p], *(scaling[:, b.columns] for b in further)])
        X, scaling, codes, levels = split_coded(cohort, scaling)
        regression = Regression(
            *(kernel, cohort.lower, cohort.upper, additions),
            [(0, X), *((block.input, block.of(cohort)) for block in further)],
            *(scaling, codes, len(levels) + 1 if levels else 0),
            *((cohort.strata, n_strata) if n_strata > 1 else (None, 0)),
        )
        coded, width = None, scaling.shape[1] + m
        if levels or n_strata > 1:
            coded = CodedLayout(p, levels, n_strata, m, self.layout.n_further)
        tiles = 1 + int(BLOCK_NANOSECONDS / (kernel.cost + width * (width + 24) / 96) / 256)
        tiles = max(tiles, width // 8, regression.n_coded_sums // BLOCK_MULTIPLE)
        self._known = _Compiled(regression, coded, BLOCK_MULTIPLE * tiles)
        return self._known
