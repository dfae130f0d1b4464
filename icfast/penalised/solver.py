"""Penalised fits of one cohort: working sets, the check on every feature, and the way back to
the model's own parameters."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from icfast._kernels.penalised.descent import Features
from icfast._kernels.threads import map_blocks
from icfast._typing import Floats, Indices, Mask
from icfast.inference.estimation import fit_model
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import Design
from icfast.inputs.encoding import Encoding
from icfast.models.baselines.base import Baseline
from icfast.models.control import estimate_or_limit
from icfast.models.estimate import NotConverged
from icfast.models.limit import Limit
from icfast.models.parametric import ParametricModel
from icfast.penalised.filling import Filler
from icfast.penalised.likelihood import Problem, TallLikelihood, WideLikelihood, unscaled
from icfast.penalised.new_strata import Population
from icfast.penalised.track import Solution, Track, tolerance

BLOCK_CELLS = 1 << 20  # of the features, for one thread at a time
THREADED_CELLS = 50_000  # in a working set; below this, threads only contend for the interpreter
TALL_COLUMNS, TALL_RATIO = 100, 20  # the most columns, and least rows a column, of a tall matrix


@dataclass(slots=True)
class PathSolver:
    """Holds plain data only, as kernels do not pickle."""

    model: ParametricModel  # of all columns
    cohort: Cohort
    penalised: Indices  # columns that vary, and are penalised
    unpenalised: Indices
    l1_ratio: float
    null_theta: Floats  # the fit without the penalised columns
    rotation: tuple[Floats, Floats] | None  # see `_rotate`
    n_threads: int | None
    filler: Filler
    limit: Limit | None  # of the fit without the penalised columns, which no penalty bounds

    note: ClassVar[str] = ""  # for the printout

    @classmethod
    def for_cohort(
        cls,
        baseline: Baseline,
        cohort: Cohort,
        encoding: Encoding,
        exempt: Mask,
        l1_ratio: float,
        n_threads: int | None,
    ) -> Self:
        (n, p), weights = cohort.X.shape, cohort.row_weights()
        filler = Filler(cohort, encoding.names, exempt)
        scaling, proportions = np.empty((2, p)), weights / weights.sum()
        features = Features(cohort.X, scaling)
        map_blocks(
            lambda *span: features.learn_scaling(proportions, *span), p, _block(n), n_threads
        )
        varies = scaling[1] > 0
        scaling[1, ~varies] = 1.0
        penalised, unpenalised = np.flatnonzero(varies & ~exempt), np.flatnonzero(exempt)
        if not len(penalised):
            raise ValueError(
                "X has no column to penalise: all are constant or unpenalised. Use icfast.fit."
            )
        model = ParametricModel.for_cohort(baseline, cohort, encoding, scaling)
        columns = penalised, unpenalised
        return cls(model, cohort, *columns, l1_ratio, np.empty(0), None, n_threads, filler, None)

    def at_null(self) -> Self:
        """With the fit without the penalised columns, from which a path starts."""
        model, cohort, unpenalised = self.model, self.cohort, self.unpenalised
        null = fit_model(*with_columns(model, cohort, unpenalised), self.n_threads)
        is_wide_ridge = self.l1_ratio == 0 and len(self.penalised) > len(cohort)
        rotation = _rotate(model, cohort, self.penalised) if is_wide_ridge else None
        limit, size = null.spec.limit, len(model.param_names)
        if limit is not None:
            limit = limit.of_parameters(np.append(unpenalised, np.arange(model.n_coef, size)), size)
        return replace(self, null_theta=null.estimate.theta, rotation=rotation, limit=limit)

    @property
    def candidates(self) -> Indices:
        """The columns of the tracks' features that may be used."""
        return self.penalised if self.rotation is None else np.arange(self.rotation[0].shape[1])

    @property
    def is_tall(self) -> bool:
        """Whether the information about all the columns costs less than sweeps over the rows."""
        return self.model.n_coef <= min(TALL_COLUMNS, len(self.cohort) / TALL_RATIO)

    def coef(self, theta: Floats) -> Floats:
        """As they are reported, from the standardised parameters."""
        return replace(self.model, limit=self.limit).reported_coef(theta)

    def population(self, solution: Solution, theta: Floats) -> Population | None:
        """What is known of a new stratum; nothing, where each has a baseline of its own."""
        return None

    def unpredictable(self, weights: Floats) -> Mask:
        """The rows whose probability rests on an unpenalised parameter that has no finite
        estimate under these weights, as when a fold holds out a small group's only event."""
        found = np.zeros(len(weights), bool)
        if not len(self.unpenalised) and self.model.n_strata == 1:
            return found
        model, rows = with_columns(self.model, self.cohort, self.unpenalised)
        with suppress(NotConverged):  # the path will say so
            likelihood = model.likelihood(replace(rows, counts=weights), self.n_threads)
            if (limit := estimate_or_limit(model, likelihood)[0].limit) is not None:
                found = limit.moves(model.likelihood(rows, self.n_threads).scores(self.null_theta))
                found |= rows.strata is not None and np.isin(rows.strata, limit.aside)
        return found

    def tracks(self, weights: Sequence[Floats], start: Solution | None = None) -> list[Track]:
        """One for each set of row weights; by default at the fit without features."""
        q, model = len(self.unpenalised), self.model
        forms = [model.baseline.concave_form(own) for own in self._by_stratum(self.null_theta[q:])]
        width = len(forms[0].intercepts)
        form = forms[0]._replace(
            intercepts=np.concatenate([own.intercepts for own in forms]),
            bounded=tuple(s * width + k for s, own in enumerate(forms) for k in own.bounded),
            held=tuple(s * width + k for s, own in enumerate(forms) for k in own.held),
        )
        problem = Problem(
            *(self.cohort, model.scaling, self.unpenalised, model.standard_offset(self.cohort)),
            *(form, self._features(), self.n_threads),
        )
        if start is None:
            shared = np.append(self.null_theta[:q] * form.coef_factor, form.intercepts)
            size = model.n_coef if self.rotation is None else len(self.candidates)
            start = Solution(np.inf, np.zeros(size), shared)
        kind = TallLikelihood if self.is_tall else WideLikelihood
        return [Track(kind(problem, w / w.sum()), form, self.l1_ratio, start) for w in weights]

    def gradients(self, tracks: Sequence[Track], *, rotated: bool = True) -> Floats:
        """(tracks, candidates); or by the penalised columns themselves, if not `rotated`."""
        expansions: list[Any] = [track.expansion for track in tracks]
        if self.is_tall:
            return np.array([each.gradient(self.penalised) for each in expansions])
        return self._products(np.array([each.residuals for each in expansions]), rotated)

    def advance(self, tracks: Sequence[Track], gradients: Floats, alpha: float) -> Floats | None:
        """Move every track to `alpha`, updating `gradients`. The result is the model's
        standardised parameters on the first track, or None if any found no maximum.

        Each is solved on the features likely to be used, then checked on all of them.
        """
        if alpha == 0 and self._needs_a_penalty():
            return None
        columns, lasso = self.candidates, alpha * self.l1_ratio
        last = min(tracks[0].solution.alpha * self.l1_ratio, abs(gradients).max()) if lasso else 0.0
        # The strong rule: a gradient seldom changes faster than the penalty does.
        working = (abs(gradients) >= max(2 * lasso - last, 0.8 * lasso)) | self.is_tall
        pending = list(range(len(tracks)))
        for i in pending:
            working[i] |= tracks[i].solution.coef[columns] != 0

        def solve(start: int, stop: int) -> bool:
            return all(tracks[i].solve(alpha, columns[working[i]]) for i in pending[start:stop])

        while pending:
            large = working[pending[0]].sum() * len(self.cohort) > THREADED_CELLS
            # A tall likelihood shares its own rows among the threads.
            n_threads = self.n_threads if large and not self.is_tall else 1
            if not all(map_blocks(solve, len(pending), 1, n_threads)):
                return None
            gradients[pending] = self.gradients([tracks[i] for i in pending])
            missed = ~working & (abs(gradients) > lasso + tolerance(alpha))
            working |= missed
            pending = np.flatnonzero(missed.any(axis=1)).tolist()
        theta = self._theta(tracks[0])
        return theta if np.isfinite(theta).all() else None  # the baseline may have become flat

    def _needs_a_penalty(self) -> bool:
        """The gradient also vanishes on the way to infinity, so it cannot tell."""
        if len(self.candidates) + len(self.unpenalised) >= len(self.cohort):
            return True
        try:
            limit = estimate_or_limit(self.model, self.model.likelihood(self.cohort))[0].limit
        except NotConverged:
            return True
        return limit is not None and bool((abs(limit.signs) == 1).any())

    def _theta(self, track: Track) -> Floats:
        q, coef, solution = len(self.unpenalised), np.zeros(self.model.n_coef), track.solution
        if self.rotation is None:
            coef[:] = solution.coef
        else:
            by_row = self.rotation[1] @ solution.coef
            coef[self.penalised] = self._products(by_row[None], rotated=False)[0]
        coef[self.unpenalised] = solution.shared[:q]
        with np.errstate(divide="ignore", invalid="ignore"):
            found = map(self.model.baseline.from_concave, self._by_stratum(solution.shared[q:]))
            intercepts, factors = zip(*found, strict=True)
            return np.append(coef / factors[0] + 0.0, intercepts)  # which turns -0 into 0

    def _by_stratum(self, intercepts: Floats) -> Floats:
        return intercepts.reshape(self.model.n_strata, -1)

    def _features(self, rotated: bool = True) -> Features:
        if rotated and self.rotation is not None:
            return unscaled(self.rotation[0])
        return Features(self.cohort.X, self.model.scaling)

    def _products(self, vectors: Floats, rotated: bool) -> Floats:
        """(vectors, features), from one pass over the features for all the vectors."""
        features, columns = self._features(rotated), self.candidates if rotated else self.penalised

        def work(start: int, stop: int) -> Floats:
            return features.products(columns[start:stop], vectors)

        return np.hstack(map_blocks(work, len(columns), _block(len(self.cohort)), self.n_threads))


def _rotate(model: ParametricModel, cohort: Cohort, columns: Indices) -> tuple[Floats, Floats]:
    """A ridge solution lies in the rows' span, so with X = U D V' the columns U D can stand for X.

    Returns U D, and U / D, by which X' gives V.
    """
    n = len(cohort)
    gram = np.zeros((n, n))
    for part in np.array_split(columns, 1 + len(columns) // 2048):
        block = (cohort.X[:, part] - model.scaling[0, part]) * model.scaling[1, part]
        gram += block @ block.T
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-12 * values[-1]
    sizes, vectors = np.sqrt(values[kept]), vectors[:, kept]
    return np.asfortranarray(vectors * sizes), vectors / sizes


def with_columns(
    model: ParametricModel, cohort: Cohort, columns: Indices
) -> tuple[ParametricModel, Cohort]:
    """Without what calls for robust errors, which a path does not give."""
    design = Design("X", [model.encoding.names[j] for j in columns])
    scaling = np.ascontiguousarray(model.scaling[:, columns])
    model = replace(model, encoding=replace(model.encoding, design=design), scaling=scaling)
    X = np.asfortranarray(cohort.X[:, columns])
    rows = replace(cohort, covariates=X, counts=cohort.weights, sampling_weights=None, cluster=None)
    return model, rows


def _block(n_rows: int) -> int:
    return 1 + BLOCK_CELLS // n_rows
