"""The likelihood of subjects whose covariates change, for any family's kernel:

    l_i = -H(entry, lower) + log(1 - exp(-H(lower, upper))) - log(1 - exp(-H(entry, cutoff)))

H sums the hazard of each episode over its part of the span (Sparling, Younes, Lachin and Bautista
2006, Biostatistics 7). Such a part is a truncated, right-censored row of a plain regression, and
so is an event within one episode. Only the other logarithms join rows.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from icfast._blocks import map_rows
from icfast._kernels.base.quadratic import Quadratic
from icfast._kernels.base.row_model import RowModel
from icfast._typing import Floats
from icfast.inputs.cohort import Cohort
from icfast.models.cumulative.pieces import Pieces
from icfast.models.episodes.parts import Part, cut_into_parts, episode_rows
from icfast.models.layout import Block, Layout
from icfast.models.likelihood import SubjectLikelihood
from icfast.models.regression import RegressionLikelihood
from icfast.models.solver import WARM_START_EVERY, WARM_START_ROWS
from icfast.models.working import Design, working_terms

BLOCK_EPISODES = 1 << 17  # for one thread at a time


class EpisodeLikelihood(SubjectLikelihood):
    """`plain(rows)` is the likelihood of rows whose covariates do not change."""

    def __init__(
        self,
        cohort: Cohort,
        plain: Callable[[Cohort], RegressionLikelihood],
        n_threads: int | None,
    ) -> None:
        assert cohort.episodes is not None
        self.cohort, self.n_threads, self.weights = cohort, n_threads, cohort.weights
        self.n_rows, self.probe = len(cohort.episodes.start), plain(_whole_follow_up(cohort))
        blocks = [np.arange(len(cohort))]
        if self.n_rows >= WARM_START_ROWS:  # the first is then the sample of a warm start
            is_sampled = np.resize(np.arange(16 * WARM_START_EVERY) < 16, len(cohort))
            sample, rest = np.flatnonzero(is_sampled), np.flatnonzero(~is_sampled)
            pairs = 1 + self.n_rows // (2 * max(BLOCK_EPISODES, self.layout.size**2))
            blocks = [sample, *np.array_split(rest, 2 * pairs)]
        self.blocks = map_rows(
            lambda k: [*cut_into_parts(cohort, blocks[k.start], plain)], len(blocks), 1, n_threads
        )

    @property
    def kernel(self) -> RowModel:
        return self.probe.kernel

    @property
    def layout(self) -> Layout:
        return self.probe.layout

    @property
    def parts(self) -> list[Part]:
        return [part for block in self.blocks for part in block]

    def under(self, kernel: RowModel, further: tuple[Block, ...]) -> Self:
        other = copy(self)
        other.probe = self.probe.under(kernel, further)
        other.blocks = [
            [replace(part, rows=part.rows.under(kernel, further)) for part in block]
            for block in self.blocks
        ]
        return other

    def __call__(self, theta: Floats, order: int = 2, every: int = 1) -> Quadratic:
        """With `every`, from the sample of a warm start."""
        sums = self.sums(theta, self.weights, order, every)
        return Quadratic.unpack(self.probe.damped(sums, self.weights) if every > 1 else sums)

    @np.errstate(all="ignore")  # the driver rejects such a point
    def sums(self, theta: Floats, weights: Floats | None, order: int = 2, every: int = 1) -> Floats:
        """As `RegressionLikelihood.sums`, by subject."""
        total = np.zeros((1 + len(theta) * (order == 2), len(theta) + 2))
        blocks = self.blocks[::-1] if every == 1 else self.blocks[:1]

        def work(k: slice) -> Floats:
            return sum((part.sums(theta, weights, order) for part in blocks[k.start]), total)

        total = sum(map_rows(work, len(blocks), 1, self.n_threads), total)
        # A concave parameterisation lets the cumulative hazard fall. No single row need then be
        # impossible, yet later episodes would have a survival above 1.
        if (self.probe.pointwise(theta) > 1e-12).any():
            total[-1, -2] = -np.inf
        return total

    def terms(self, theta: Floats, order: int = 0) -> Floats:
        """As `Part.terms`, for each subject's whole log-likelihood."""
        size = len(self.probe.terms(theta, order))
        return self._by_subject(lambda part: part.terms(theta, order), size)

    def pointwise(self, theta: Floats) -> Floats:
        return self.terms(theta)[0]

    def scores(self, theta: Floats) -> Floats:
        return self._by_subject(lambda part: part.scores(theta), len(theta)).T

    @np.errstate(all="ignore")
    def working_design(self, theta: Floats) -> Design:
        """A subject's episodes share its derivatives, roughly as they share its hazard at risk."""
        (rows, subject, *_), layout = Pieces.of(self.cohort), self.layout
        terms, share = self.terms(theta, 2), np.zeros(len(rows))
        slope, curvature, coupling = working_terms(terms, self.weights, layout.n_inputs)
        for part in self.parts:
            share[part.episodes] += part.exposure(theta)
        share = np.nan_to_num(share, posinf=0.0) + np.finfo(float).tiny
        share /= np.bincount(subject, share)[subject]
        by_row = slope[subject] * share, curvature[subject] * share, coupling, self.n_threads
        design = Design.of_regression(rows, layout, self.probe.scaling, *by_row)
        return replace(design, subject=subject)

    def _by_subject(self, by_term: Callable[[Part], Floats], size: int) -> Floats:
        totals = np.zeros((size, len(self.cohort)))

        def work(k: slice) -> None:  # no two blocks have a subject in common
            for part in self.blocks[k.start]:
                for total, values in zip(totals, by_term(part), strict=True):
                    np.add.at(total, part.subjects, values)

        map_rows(work, len(self.blocks), 1, self.n_threads)
        return totals


def _whole_follow_up(cohort: Cohort) -> Cohort:
    """For each stratum, a row that survives from the first of all the bounds to the last."""
    lower, upper, strata = cohort.lower, cohort.upper, cohort.strata
    last = np.where(upper < np.inf, upper, lower).max(initial=0.0) or 1.0
    first = np.where(lower > 0, lower, upper).min(initial=last / 2)
    examples = np.arange(min(len(cohort), 1))
    if strata is not None:
        examples = np.unique(strata, return_index=True)[1]
    assert cohort.episodes is not None
    probe = episode_rows(cohort, cohort.episodes.first[examples], examples)
    probe.entry, probe.lower, probe.upper = np.repeat([[first], [last], [np.inf]], len(examples), 1)
    return probe
