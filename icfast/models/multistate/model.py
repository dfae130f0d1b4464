"""A regression on the hazard of each transition k: h_k(t | x) = h_0k(t) exp(x_k' b_k).

Every transition's covariates are a further block of the layout, and X itself has no columns.

See Putter, Fiocco and Geskus (2007, Statistics in Medicine 26).
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._kernels.base.row_model import RowModel
from icfast._kernels.inputs.spread import covariate_scaling
from icfast._typing import Floats, Indices, Mask
from icfast.distributions.base import Distribution
from icfast.distributions.evaluation import INFINITY
from icfast.distributions.onset import OnsetGivenExit
from icfast.inputs.arguments import keyed_name
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import Design
from icfast.inputs.encoding import Encoding, NewRows
from icfast.models.estimate import DEFAULTS, Control, Estimate, NotConverged
from icfast.models.limit import Limit
from icfast.models.multistate.transitions import Transitions
from icfast.models.parametric import ParametricModel
from icfast.models.regression import RegressionLikelihood
from icfast.models.solver import KernelLikelihood, Solver
from icfast.optimize.active_set import maximize_holding
from icfast.optimize.newton import ConvergenceError
from icfast.optimize.ridge import Ridge
from icfast.optimize.saddle import NearSaddle

SPIKE = 1e3  # a hazard in log time that fixes the time to three digits
MAX_ROUNDS = 10
LEAST_ROOT = 0.1  # the root of a weight has no gradient at 0, so none starts there


class MultiStateLikelihood(RegressionLikelihood):
    """`offset` is a list by transition."""

    def offsets(self, kernel: Any) -> Iterable[tuple[int, Floats | None]]:
        return zip(kernel.first_inputs(), self.offset, strict=True)

    def observed(self) -> tuple[RowModel, list[Any]]:
        """The kernel does its own truncation, as a window has neither a cause nor an exit."""
        return self.kernel, [*self.data]

    def __call__(self, theta: Floats, order: int = 2, every: int = 1) -> Quadratic:
        """The root of a spline's or a piece's weight makes a saddle at 0."""
        return NearSaddle.of(super().__call__(theta, order, every))

    def expansion(self, model: Any, estimate: Estimate) -> None:
        """A scan's fast path reads each row as the bounds of one event."""


@dataclass(frozen=True, slots=True)
class MultiStateModel(ParametricModel):
    baseline: Transitions
    events: tuple[float, ...] = ()  # that were seen, by transition
    scanned: str | None = None  # the transition that `Fit.on_transition` chose

    @property
    def coef_at(self) -> slice:
        return slice(self.layout.intercepts.stop, self.layout.size)

    @property
    def coef_names(self) -> list[str]:
        return self.param_names[self.coef_at]

    @property
    def coef_scale(self) -> Floats:
        return self.scaling[1]

    def as_multistate(self) -> Self:
        return self

    def description(self, estimate: Estimate) -> list[str]:
        lines = [*self.baseline.counted(self.events), *ParametricModel.description(self, estimate)]
        if start := self.baseline.known_from:
            lines.append(f"predictions are for subjects event-free at the first entry, {start:.4g}")
        return lines + [f"on the transition {self.scanned}"] * bool(self.scanned)

    def state(self, estimate: Estimate) -> dict[str, Any]:
        return ParametricModel.state(self, estimate) | {"events": [*self.events]}

    def likelihood(
        self, cohort: Cohort, n_threads: int | None = None, near: Estimate | None = None
    ) -> MultiStateLikelihood:
        baseline, offset = self.baseline, self.standard_offset(cohort)
        offsets = [offset if name in baseline.with_offset else None for name in baseline.names]
        others = self.layout, self.scaling, offsets, n_threads, baseline.data(cohort, self.encoding)
        return MultiStateLikelihood(cohort, baseline.kernel(), *others)

    def maximise(self, likelihood: KernelLikelihood, control: Control) -> Estimate:
        return self.baseline.estimate(Solver.of(likelihood, control), self._starts(likelihood))

    def _starts(self, likelihood: KernelLikelihood) -> Iterator[Floats]:
        """The joint fit with every spline straight, and then each transition's own fit.

        After late entry a spline has a lower maximum, with no hazard at first and too high a level.
        """
        line, sources = self.baseline.straight()
        if line != self.baseline:
            model = replace(self.without_limit(), baseline=line, fixed={})
            own = likelihood.of_model(model)
            solver = replace(Solver.of(own, DEFAULTS), rough=True)
            if (optimum := solver.run(own, model._starts(own))).converged:
                _, intercepts, further = model.layout.split(optimum.params)
                yield np.append(intercepts[:, sources], further)
        start = self.rough_start()
        for _, single, rows, at in self._separately(likelihood.cohort):
            with suppress(NotConverged):
                start[at] = _first_maximum(single, rows)
        yield np.where(self.floors == 0, np.maximum(start, LEAST_ROOT), start)

    def near_limit(
        self, likelihood: Any, failure: NotConverged, ridge: float
    ) -> tuple[Self, Any, Floats]:
        """A later state is always entered late, so its baseline may be on a valley too."""
        from icfast.models.small_strata import follow_valleys

        model, likelihood, theta = ParametricModel.near_limit(self, likelihood, failure, ridge)
        model, theta = model._borrow_shapes(likelihood, theta, ridge)
        for _, part, inputs in () if self.fixed else self.baseline.each():
            model, theta = follow_valleys(model, likelihood, theta, part.valley, inputs)
        return model, likelihood, theta

    def _borrow_shapes(self, likelihood: Any, theta: Floats, ridge: float) -> tuple[Self, Floats]:
        """A stratum's spike is no evidence, so that hazard is held at the others' median shape,
        which is reported as undetermined."""
        model = self
        by_stratum = self.layout.split(np.arange(len(theta)))[1]
        borrows = np.zeros((len(self.baseline.parts), self.n_strata), bool)
        for _ in range(0 if self.fixed or self.n_strata == 1 else MAX_ROUNDS):
            theta = maximize_holding(
                Ridge(likelihood, ridge), theta, model.held, max_iter=60
            ).params
            if not (new := self._spikes(theta, likelihood.cohort) & ~borrows).any():
                break
            borrows |= new
            theta, limit = (
                theta.copy(),
                model.limit or Limit.without(np.empty(0, np.intp), len(theta)),
            )
            for (*_, inputs), own, lends in zip(self.baseline.each(), new, ~borrows, strict=True):
                at = by_stratum[:, inputs]
                if not lends.any():
                    raise NotConverged(theta, likelihood)
                theta[at[own]] = np.median(theta[at[lends]], axis=0)
                shapes = at[own, 1:].ravel()
                limit = limit.with_more(shapes, np.eye(len(theta))[shapes])
            model = replace(model, limit=limit)
        return model, theta

    def is_of_use(self, theta: Floats, cohort: Cohort) -> bool:
        has_spike = self._spikes(theta, cohort).any()
        return not has_spike and ParametricModel.is_of_use(self, theta, cohort)

    def _spikes(self, theta: Floats, cohort: Cohort) -> Mask:
        """(transitions, strata): which hazards have shrunk onto a few exact times, where the
        likelihood has no bound. An interval no wider than such a spike counts as exact."""
        is_exact, times = cohort.lower >= cohort.upper * (1 - 1 / SPIKE), cohort.upper
        if cohort.exit is not None and cohort.died is not None:
            is_exact, times = is_exact | (cohort.died > 0), np.where(is_exact, times, cohort.exit)
        inputs, times = self.inputs(theta, cohort)[:, is_exact], times[is_exact]
        strata = np.zeros(len(times), np.intp) if cohort.strata is None else cohort.strata[is_exact]
        spikes = np.zeros((len(self.baseline.parts), self.n_strata), bool)
        for k, (_, part, at) in enumerate(self.baseline.each()):
            with suppress(ValueError):  # a level beyond the range of a double has no events
                spikes[k, strata[times * part.distribution(inputs[at]).hazard(times) > SPIKE]] = (
                    True
                )
        return spikes

    def _scanned_key(self) -> str:
        if (name := self.scanned or self.baseline.main_transition) is None:
            raise ValueError(
                "A feature's effect differs by cause. Choose one, as in "
                f"scan(fit.on_transition({self.baseline.names[0]!r}), features)."
            )
        return keyed_name(name)

    def scanned_covariates(self, cohort: Cohort) -> tuple[Design, Floats]:
        key, encoding = self._scanned_key(), self.encoding
        return encoding.predictors.get(key, encoding.design), cohort.predictors.get(key, cohort.X)

    def with_covariates(
        self, estimate: Estimate, cohort: Cohort, columns: Floats
    ) -> tuple[Self, Cohort, Estimate, Indices]:
        """They follow the covariates of the transition that is `scanned`."""
        (own, X), k = self.scanned_covariates(cohort), columns.shape[1]
        key, designs, X = (
            self._scanned_key(),
            self.encoding.predictors,
            np.column_stack([X, columns]),
        )
        cohort = replace(cohort, predictors=cohort.predictors | {key: np.asfortranarray(X)})
        design = Design(key, [*own.names, *(f"feature {j}" for j in range(k))])
        encoding = replace(self.encoding, predictors=designs | {key: design})
        model = replace(self.without_limit(), encoding=encoding)
        block, at = next(pair for pair in model.layout.blocks() if pair[0].name == key)
        added = covariate_scaling(np.asfortranarray(columns))
        scaling = np.insert(self.scaling, [block.columns.stop - k] * k, added, axis=1)
        theta = np.insert(estimate.theta, [at.stop - k] * k, 0.0)
        positions = np.arange(at.stop - k, at.stop)
        return replace(model, scaling=scaling), cohort, estimate.at(theta), positions

    def diagnose(self, failure: NotConverged, cohort: Cohort) -> Exception:
        from icfast.models.diagnosis.parametric import _flattest

        for name, model, rows, _ in self._separately(cohort):
            try:
                _first_maximum(model, rows)
            except NotConverged as own:
                error = model.diagnose(own, rows)
                return type(error)(f"For the transition {name!r}: {error}")
        name = self.param_names[_flattest(self.likelihood(cohort)(failure.theta))]
        return ConvergenceError(
            f"The fit did not reach a maximum: the data do not determine {name!r}, along which "
            "the likelihood is level or rises without end. Give that transition a simpler family "
            "or fewer covariates."
        )

    def distribution(self, estimate: Estimate, rows: NewRows | Cohort) -> Distribution:
        """Of the time at which the initial state is left; but a fitted row with an exit has the
        bounds of its illness, so gets the distribution of that."""
        if isinstance(rows, Cohort) and rows.exit is not None:
            data = self.baseline.data(rows, self.encoding)
            return OnsetGivenExit(
                self.baseline.kernel(), [*self.inputs(estimate.theta, rows), *data]
            )
        if isinstance(rows, NewRows) and self.scanned:
            _, part, at = [*self.baseline.each()][self.baseline.names.index(self.scanned)]
            return part.distribution(self.inputs(estimate.theta, rows)[at])
        first, start = ParametricModel.distribution(self, estimate, rows), self.baseline.known_from
        return first.given(start) if start and isinstance(rows, NewRows) else first

    def cumulative_hazard_se(
        self, estimate: Estimate, cov: Floats, rows: NewRows, times: Floats, given: Floats | None
    ) -> Floats | None:
        if self.scanned or self.baseline.known_from:
            return None
        return ParametricModel.cumulative_hazard_se(self, estimate, cov, rows, times, given)

    def own_martingale(self, estimate: Estimate, cohort: Cohort) -> Floats | None:
        """The score of a multiplier of the `scanned` hazard: its expected events less exposure."""
        if self.scanned is None:
            return None
        at = self.baseline.predictor_inputs[keyed_name(self.scanned)]
        return self.layout.split(self.likelihood(cohort).scores(estimate.theta))[1][..., at].sum(1)

    def _separately(self, cohort: Cohort) -> Iterator[tuple[str, ParametricModel, Cohort, Indices]]:
        """Each transition's model of a single event, its rows, and its parameters' positions."""
        layout, baseline, encoding = self.layout, self.baseline, self.encoding
        positions = np.arange(layout.size)
        blocks = {block.name: (block.columns, at) for block, at in layout.blocks()}
        separate = baseline.separate(cohort, encoding, [*baseline.names])
        for (name, part, inputs), rows in zip(baseline.each(), separate, strict=True):
            key = keyed_name(name)
            columns, at = blocks.get(key, blocks["X"])
            design = encoding.predictors.get(key, encoding.design)
            own = Encoding(design, {}, encoding.columns, encoding.labels)
            scaling, centres = self.scaling[:, columns].copy(), self.offset_centres
            if name not in baseline.with_offset:
                rows, centres = replace(rows, offset=None), None
            model = ParametricModel(part.family, "ph", True, own, scaling, {}, part, centres)
            rows = replace(rows, covariates=rows.predictors.get(key, rows.X), predictors={})
            yield name, model, rows, np.append(positions[at], layout.split(positions)[1][:, inputs])

    def _scale_pairs(self, theta: Floats) -> tuple[Indices, Indices, Floats]:
        intercepts, pairs = self.layout.split(np.arange(len(theta)))[1], []
        for _, part, inputs in self.baseline.each():
            own = intercepts[:, inputs]
            scales = own[:, min(1, own.shape[1] - 1)]
            pairs.append((own[:, 0], scales, part.scale_signs(theta[scales])))
        locations, scales, signs = map(np.concatenate, zip(*pairs, strict=True))
        return locations[signs != 0], scales[signs != 0], signs[signs != 0]

    def log_survival_gradient(self, inputs: Floats, times: Floats) -> Floats:
        first, gradient = self.baseline.distribution(inputs), np.zeros((len(inputs), *times.shape))
        own = np.moveaxis(first._log_prob(np.clip(times, 0.0, 1e200), INFINITY, 1, 1)[1], -1, 0)
        gradient[: len(own)] = own
        return gradient


def _first_maximum(model: ParametricModel, rows: Cohort) -> Floats:
    """With no search for others, which delayed entry would call for."""
    if not (rows.row_weights() @ (rows.upper < np.inf)):
        raise NotConverged(model.rough_start(), model.likelihood(rows))
    solver = replace(Solver.of(model.likelihood(rows), DEFAULTS), restart=False)
    return model.baseline.estimate(solver).theta
