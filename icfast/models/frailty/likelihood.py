"""The likelihood of groups that share a frailty b, under a parametric baseline:

    l_g = log E[product over i of P(interval_i and window_i | b)]
        - log E[product over i of P(window_i | b)]

Truncation that selects groups by their frailty divides the whole mixture (van den Berg and
Drepper 2016, Econometric Reviews 35). If instead it takes the subjects one by one, and leaves every
group in the data, each is divided by its own window:

    l_g = log E[product over i of P(interval_i and window_i | b) / P(window_i | b)]
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from icfast._blocks import map_rows
from icfast._kernels.base.quadratic import Quadratic
from icfast._kernels.frailty.derivatives import differentiate
from icfast._kernels.frailty.groups import GroupedRows
from icfast._typing import Floats, Indices, Mask
from icfast.distributions.frailty.density import Frailty
from icfast.distributions.frailty.quadrature import FOR_FITS, ROUGHLY, draw, integrate
from icfast.inputs.cohort import Cohort
from icfast.models.estimate import Estimate
from icfast.models.frailty.groups import Groups
from icfast.models.frailty.shared import GroupLikelihood, Moments
from icfast.models.frailty.working import with_frailty
from icfast.models.likelihood import group_totals
from icfast.models.parametric import ParametricModel
from icfast.models.regression import RegressionLikelihood, observed
from icfast.models.working import Design
from icfast.optimize.profile import hold_coordinate

BLOCK_ROWS = 8192
LEAST_SAMPLE = 100  # groups; fewer give no start that is worth having
FAR = 50.0  # in standardised parameters, beyond which the quadrature is slow and noisy


class _Sums(NamedTuple):
    """Of some groups. `packed` is as `differentiate` gives it."""

    values: Floats
    errors: Floats
    packed: Floats
    scores: Floats | None
    posterior: Floats | None  # its `covariances`


class Expansion(Quadratic):
    """It keeps the frailties' posteriors, as those at a maximum would cost another pass."""

    theta: Floats
    parts: list[_Sums]


class FrailtyLikelihood(GroupLikelihood):
    """theta is that of the model without a frailty, then the frailty's standard deviation."""

    def __init__(self, model: Any, cohort: Cohort, n_threads: int | None) -> None:
        self.model, self.cohort, self.n_threads = model, cohort, n_threads
        self.is_gamma, self.prior = model.is_gamma, model.prior
        self.groups, self.layout, self.n_rows = Groups.of(cohort), model.layout, len(cohort)
        self.rows = rows = cohort.take(self.groups.rows)
        self._bounds, in_kernel = [rows.observed_bounds()], rows
        if not model.truncates_subjects and (window := rows.window())[0] is not None:
            self._bounds.append(window)
            in_kernel = replace(rows, entry=None, cutoff=None)
        self.kernel, self._data = observed(model.baseline.kernel(), in_kernel)
        self.accuracy = FOR_FITS
        self._modes: Floats | None = None
        self._samples: dict[int, FrailtyLikelihood] = {}
        starts, weights = self.groups.starts, self.subjects.weights
        self._weights = np.ones(len(starts) - 1) if weights is None else weights[self.groups.codes]
        marks = np.arange(0, len(rows), max(BLOCK_ROWS, self.layout.size**2 // 16))
        self._edges = np.union1d(np.searchsorted(starts, marks), [len(starts) - 1])

    @cached_property
    def independent(self) -> RegressionLikelihood:
        """That without a frailty."""
        return ParametricModel.likelihood(self.model, self.cohort, self.n_threads)

    def typical_slope(self, theta: Floats) -> float:
        """The root mean square of the rows' scores for b, at these parameters of `independent`."""
        slopes = self.independent.terms(theta, 1)[1][self.groups.rows]
        return float(np.average(slopes**2, weights=self.rows.weights) ** 0.5)

    def for_search(self) -> tuple[Self, Self]:
        """Each evaluation starts from the last one's modes, and the first has half the nodes."""
        exact = copy(self)
        exact._modes, exact._samples = np.zeros((len(self._bounds), len(self._weights))), {}
        rough = copy(exact)
        rough.accuracy, rough._entries, rough._samples = ROUGHLY, exact._entries, {}
        return rough, exact

    def __call__(self, theta: Floats, order: int = 2, every: int = 1) -> Expansion:
        """With `every`, from only one group in that many, or one row if the groups are few."""
        if every > 1:
            return self._sample(every)(theta, order)
        parts = self._by_block(theta, order, with_posterior=order == 2 and self.accuracy != ROUGHLY)
        values, errors = (np.concatenate([part[k] for part in parts]) for k in range(2))
        with np.errstate(all="ignore"):
            value, rounding = (float((self._weights * x).sum()) for x in (values, errors))
            packed = reduce(np.add, (part.packed for part in parts))
            half = packed[:-1] if order == 2 else np.empty((0, 0))
            whole = Quadratic(value, rounding, packed[-1], -(half + half.T))
            whole = self.prior.added_to(whole, theta[-1:]) if self.prior else whole
        point = Expansion(whole.value, rounding, whole.gradient, whole.information)
        point.theta, point.parts = theta, parts
        return point

    def values(self, thetas: Floats) -> Floats:
        """A small cohort is repeated for several of them, which then share each call's overhead."""
        if (n_copies := 2 * BLOCK_ROWS // len(self.rows)) < 4 or not len(thetas):
            return super().values(thetas)

        def work(block: slice) -> Floats:
            own, n, counts = thetas[block], len(self.rows), self.rows.counts
            inputs = np.hstack([self._inputs(theta) for theta in own])
            starts = np.append(0, self.groups.starts[1:] + n * np.c_[: len(own)])
            counts = None if counts is None else np.tile(counts, len(own))
            rest = inputs, counts, starts, own[:, -1].repeat(len(self._weights)), self.is_gamma
            logs = [
                integrate(GroupedRows(self.kernel, lower, upper, *rest)).log_integrals
                for lower, upper in np.tile(self._bounds, len(own))
            ]
            if len(logs) == 1:
                constants = [Frailty(sd, self.is_gamma).log_constant()[0] for sd in own[:, -1]]
                logs.append(-np.repeat(constants, len(self._weights)))
            return (np.subtract(*logs).reshape(len(own), -1) * self._weights).sum(axis=1)

        values = np.concatenate(map_rows(work, len(thetas), n_copies, self.n_threads))
        return values + self.prior.log(thetas[:, -1] ** 2) if self.prior else values

    def profile(self, estimate: Estimate, j: int, held: Mask) -> Callable[[float], float]:
        return hold_coordinate(self, estimate.theta, estimate.cov, j, held, FAR)

    def pointwise(self, theta: Floats) -> Floats:
        return self.groups.by_code(np.concatenate([p.values for p in self._by_block(theta, 0)]))

    def scores(self, theta: Floats) -> Floats:
        parts = self._by_block(theta, 1, with_scores=True)
        return self.groups.by_code(np.concatenate([part.scores for part in parts]))

    def moments(self, theta: Floats, near: Expansion | None = None) -> Moments:
        point = near or self(theta)
        own = np.concatenate([part.posterior for part in point.parts])
        mean, variance, slopes = Moments.of(own[:, -2], own[:, -1], point.theta[-1], own[:, :-2])
        mean += np.einsum("ij,j->i", slopes, theta - point.theta)
        return Moments(*map(self.groups.by_code, (mean, variance, slopes)))

    def log_determinant(self, theta: Floats, point: Quadratic, free: Mask) -> float:
        coef, intercepts, _ = self.layout.split(np.arange(len(theta)))
        at = np.append(coef, intercepts[:, 0])
        return float(np.linalg.slogdet(point.information[np.ix_(at[free[at]], at[free[at]])])[1])

    def working_design(self, theta: Floats) -> Design:
        """From the rows' curvatures at their groups' predicted frailties."""
        plain, group, scores = self.independent, self.cohort.frailty, self.scores(theta)
        offset = self.moments(theta).mean[group] + (0.0 if plain.offset is None else plain.offset)
        others = plain.kernel, plain.layout, plain.scaling, offset, self.n_threads
        rows = RegressionLikelihood(plain.cohort, *others).working_design(theta[:-1])
        curvature, slope = rows.curvature * self.cohort.row_counts(), np.zeros(len(offset))
        slope[self.groups.rows[self.groups.starts[:-1]]] = np.einsum(
            "ij,j->i", scores[self.groups.codes, :-1], rows.parameters.is_intercept
        )
        totals = partial(group_totals, scores, self.subjects.weights)
        rows = replace(rows, curvature=curvature, slope=slope, subject=group, score_totals=totals)
        return with_frailty(rows, self.subjects, theta)

    def draw_frailties(self, theta: Floats, rng: np.random.Generator, given_rows: bool) -> Floats:
        frailty, inputs = Frailty(theta[-1], self.is_gamma), self._inputs(theta)
        if not given_rows and len(self._bounds) == 1:
            return frailty.sample(len(self.subjects), rng)
        bounds, blocks = self._bounds[0 if given_rows else 1], range(len(self._edges) - 1)
        drawn = [draw(self._grouped(frailty, inputs, bounds, k), rng) for k in blocks]
        return self.groups.by_code(np.concatenate(drawn))

    def _inputs(self, theta: Floats) -> Floats:
        inputs = self.model.inputs(theta, self.rows)
        return np.vstack([inputs, *self._data]) if self._data else inputs

    def _sample(self, every: int) -> FrailtyLikelihood:
        if every not in (known := self._samples):
            units = np.arange(len(self.rows))
            if len(self._weights) >= every * LEAST_SAMPLE:
                units = np.arange(len(self._weights)).repeat(np.diff(self.groups.starts))
            rows = self.rows.take(np.flatnonzero(units % every == 0))
            known[every] = FrailtyLikelihood(self.model, rows, self.n_threads)
            known[every].accuracy = self.accuracy
        return known[every]

    @cached_property
    def _entries(self) -> tuple[Floats, Indices, Indices]:
        """The values, positions and inputs by which `differentiate` takes the design."""
        rows, layout, at = self.rows, self.layout, np.arange(self.layout.size)
        strata = np.zeros(len(rows), np.intp) if rows.strata is None else rows.strata
        m, width = layout.n_inputs, layout.size - (layout.n_strata - 1) * layout.n_inputs
        values, positions = np.ones((len(rows), width)), np.empty((len(rows), width), np.intp)
        acts_on, start = np.arange(width), m
        positions[:, :m] = layout.split(at)[1].take(strata, axis=0)
        for block, own in layout.blocks():
            columns = slice(start, start := start + block.size)
            values[:, columns] = self.model.standardise(block.of(rows), block.columns.start)
            positions[:, columns], acts_on[columns] = at[own], block.input
        return values, positions, acts_on

    def _block(self, k: int) -> tuple[slice, slice]:
        """Its groups, and its rows."""
        first, stop = self._edges[k : k + 2]
        return slice(first, stop), slice(self.groups.starts[first], self.groups.starts[stop])

    def _grouped(
        self, frailty: Frailty, inputs: Floats, bounds: tuple[Floats, Floats], k: int
    ) -> GroupedRows:
        (groups, rows), counts = self._block(k), self.rows.counts
        starts = self.groups.starts[groups.start : groups.stop + 1] - rows.start
        own = bounds[0][rows], bounds[1][rows], inputs[:, rows]
        return frailty.rows(self.kernel, *own, None if counts is None else counts[rows], starts)

    def _by_block(
        self, theta: Floats, order: int, with_scores: bool = False, with_posterior: bool = False
    ) -> list[_Sums]:
        frailty, size = Frailty(theta[-1], self.is_gamma), len(theta)
        inputs = self._inputs(theta)
        constant, design = frailty.log_constant(), self._entries if order else None

        def one_integral(k: int, j: int, with_posterior: bool) -> _Sums:
            bounds = self._bounds[j]
            (groups, rows), grouped = self._block(k), self._grouped(frailty, inputs, bounds, k)
            modes = None if self._modes is None else self._modes[j, groups]
            rule, weights = integrate(grouped, self.accuracy, modes), self._weights[groups]
            errors = rule.errors + 1e-14 * (1 + abs(rule.log_integrals))
            sums = _Sums(rule.log_integrals + constant[0], errors, np.zeros((1, size)), None, None)
            if design is None:
                return sums
            scores = np.zeros((len(weights), size)) if with_scores else None
            posterior = np.zeros((len(weights), size + 2)) if with_posterior else None
            packed = differentiate(
                *(grouped, rule.grids, rule.weights, weights, design[0][rows], design[1][rows]),
                *(design[2], size, order, scores, posterior),
            )
            packed[-1, -1] += constant[1] * weights.sum()
            packed[-2:-1, -1] += constant[2] / 2 * weights.sum()
            if scores is not None:
                scores[:, -1] += constant[1]
            return sums._replace(packed=packed, scores=scores, posterior=posterior)

        def work(block: slice) -> _Sums:
            sums = one_integral(block.start, 0, with_posterior)
            if len(self._bounds) == 1:
                return sums
            window = one_integral(block.start, 1, False)
            if sums.scores is not None and window.scores is not None:
                sums.scores[:] -= window.scores
            values, packed = sums.values - window.values, sums.packed - window.packed
            return _Sums(values, sums.errors + window.errors, packed, sums.scores, sums.posterior)

        return map_rows(work, len(self._edges) - 1, 1, self.n_threads)
