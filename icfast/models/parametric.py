"""A parametric regression: each input k of a family's kernel is a linear predictor,

    input_k = intercept_k[stratum] + sum over the blocks b that act on k of x_b' coef_b,

with the offset added to the first (Kalbfleisch and Prentice 2002, chapters 2 and 3).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.distributions.base import Distribution
from icfast.distributions.evaluation import INFINITY, run_kernel
from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import Encoding, NewRows
from icfast.models.base import Model, PriorForm
from icfast.models.baselines.base import Baseline
from icfast.models.estimate import Control, Estimate, NotConverged
from icfast.models.expansion import real_bounds
from icfast.models.hazard_errors import cumulative_hazard_se
from icfast.models.layout import Block, InputGradients, Layout
from icfast.models.limit import LEAK
from icfast.models.regression import RegressionLikelihood
from icfast.models.scaling import (
    centred_offset,
    cohort_scaling,
    offset_centres,
    typical_scaling,
    typical_time,
    unit_scaling,
)
from icfast.models.solver import KernelLikelihood, Solver
from icfast.models.variance import MOST_SPREADS

MAX_PARAMS = 6000
VAGUE = 1e4  # the variance of a standardised parameter
VANISHED = -12.0  # a log-probability


@dataclass(frozen=True, slots=True)
class ParametricModel(Model):
    baseline: Baseline
    offset_centres: Floats | None = None  # by stratum; the standardised intercepts absorb them

    @classmethod
    def for_cohort(
        cls, baseline: Baseline, cohort: Cohort, encoding: Encoding, scaling: Floats | None = None
    ) -> Self:
        check_predictors(baseline, encoding)
        n_strata = len(encoding.strata_labels or (None,))
        if n_strata > 1 and n_strata * len(baseline.param_names) > MAX_PARAMS:
            raise ValueError(
                f"strata has {n_strata:,} levels, whose baselines exceed the limit of "
                f"{MAX_PARAMS:,} parameters. Use family='cox', or pass the labels as frailty or "
                "cluster."
            )
        scaling = cohort_scaling(cohort) if scaling is None else scaling
        common = baseline.family, baseline.model, cohort.positive, encoding, scaling
        return cls(*common, {}, baseline, offset_centres(cohort, n_strata))

    @property
    def layout(self) -> Layout:
        further, start = [], self.n_coef
        for name, design in self.encoding.predictors.items():
            columns = slice(start, start := start + len(design.names))
            further.append(Block(name, self.baseline.predictor_inputs[name], columns))
        return Layout(self.n_coef, self.n_strata, len(self.baseline.param_names), tuple(further))

    @property
    def param_names(self) -> list[str]:
        own, labels = self.baseline.param_names, self.encoding.strata_labels
        names = own if labels is None else [f"{name}[{label}]" for label in labels for name in own]
        further = [
            f"{own[block.input].removesuffix(':intercept')}:{name}"
            for block in self.layout.further
            for name in self.encoding.predictors[block.name].names
        ]
        return [*self.encoding.names, *names, *further]

    @property
    def coef_scale(self) -> Floats:
        return self.scaling[1, : self.n_coef] * self.baseline.input_unit(0)

    @property
    def floors(self) -> Floats:
        return self._by_parameter(self.baseline.floors, -np.inf)

    @property
    def is_effect(self) -> Mask:
        return self._by_parameter(0.0, 1.0).astype(bool)

    @property
    def is_location(self) -> Mask:
        found, layout = np.zeros(len(self.param_names), bool), self.layout
        firsts = [at.start for _, at in self.baseline.curves()]
        layout.split(found)[1][:, firsts] = True
        for block, at in layout.blocks():
            found[at] = block.input in firsts
        return found

    @property
    def is_readable(self) -> Mask:
        return self._by_parameter(self.baseline.is_readable, 1.0).astype(bool)

    @property
    def proportional(self) -> str | None:
        return self.baseline.proportional

    def has_offset_in(self, predictor: str) -> bool:
        return predictor in self.baseline.offset_inputs

    @property
    def is_linear(self) -> bool:
        return self.baseline.is_linear

    def description(self, estimate: Estimate) -> list[str]:
        return self.baseline.description() + Model.description(self, estimate)

    def readable(self, estimate: Estimate) -> dict[str, dict[str, float]]:
        found: dict[str, dict[str, float]] = {}
        rows, labels = self.encoding.at_zero(), self.encoding.strata_labels
        values = self.baseline.readable(self.inputs(estimate.theta, rows))
        if not (self.is_effect.any() or self.encoding.has_offset):
            times, link = self.distribution(estimate, rows), "log" if self.positive else "identity"
            name = self.baseline.time_name
            values += [(f"median {name}", link, times.quantile(0.5))]
            # Along an imprecise frailty's profile, a double integral is too slow for a printout.
            if estimate.effects is None or estimate.effects.restricted is None:
                values += [(f"mean {name}", link, times.mean())]
        for s, suffix in enumerate([f" [{label}]" for label in labels] if labels else [""]):
            for name, link, by_stratum in values:
                found.setdefault(link, {})[name + suffix] = by_stratum[s]
        return found

    def contains_baseline(self, other: Model) -> bool:
        return isinstance(other, ParametricModel) and self.baseline.contains(other.baseline)

    def to_reported(self, theta: Any) -> Any:
        layout, baseline, reported = self.layout, self.baseline, theta.copy()
        intercepts = layout.split(reported)[1].copy()
        for block, at in layout.blocks():
            centre, per_scale = self.scaling[:, block.columns]
            coef = theta[..., at] * per_scale
            intercepts[..., block.input] -= (coef @ centre)[..., None]
            reported[..., at] = coef * baseline.input_unit(block.input)
        if self.offset_centres is not None:
            for k in baseline.offset_inputs.values():
                intercepts[..., k] -= self.offset_centres / baseline.input_unit(k)
        intercepts = baseline.to_reported(intercepts)
        reported[..., layout.intercepts] = intercepts.reshape(*theta.shape[:-1], -1)
        return reported

    def unstandardised(self) -> Self:
        scaling, baseline = unit_scaling(self.scaling.shape[1]), self.baseline.unstandardised()
        return replace(self, scaling=scaling, baseline=baseline, offset_centres=None)

    def for_rows(self, cohort: Cohort, encoding: Encoding) -> Self:
        # A fixed intercept is one of the standardised parameters only without any centres.
        scaling = cohort_scaling(cohort) * [[not self.fixed], [1.0]]
        centres = self.offset_centres
        if centres is not None:
            centres = offset_centres(cohort, len(encoding.strata_labels or (None,)))
        return replace(self, encoding=encoding, scaling=scaling, offset_centres=centres, limit=None)

    def likelihood(
        self, cohort: Cohort, n_threads: int | None = None, near: Estimate | None = None
    ) -> RegressionLikelihood:
        kernel, offset = self.baseline.kernel(), self.standard_offset(cohort)
        rows = cohort if self.limit is None else self.used_rows(cohort)
        return RegressionLikelihood(rows, kernel, self.layout, self.scaling, offset, n_threads)

    def maximise(self, likelihood: KernelLikelihood, control: Control) -> Estimate:
        found = self.baseline.estimate(solver := Solver.of(likelihood, control))
        # Rounding can end the search on a level ridge, so there the times themselves decide.
        if max(found.cov.diagonal().tolist()) * solver.subject_weight > VAGUE:
            from icfast.models.small_strata import refuse_degenerate

            refuse_degenerate(self, likelihood, self.baseline.can_close_in)
        return found

    def maximise_from(
        self, likelihood: KernelLikelihood, start: Floats, control: Control
    ) -> Estimate:
        solver, held = Solver.of(likelihood, control), self.held
        start = self._off_floors(start)
        estimate = solver.maximise_holding(start, held)
        theta = estimate.theta.copy()
        if self.baseline.make_roots_positive(self.layout.split(theta)[1]):
            return solver.maximise_holding(np.where(held, start, theta), held)
        return estimate

    def near_limit(
        self, likelihood: Any, failure: NotConverged, ridge: float
    ) -> tuple[Self, Any, Floats]:
        from icfast.models.small_strata import (
            approach_limit,
            follow_valleys,
            holds_small_shapes,
            without_hazard,
        )

        if self.fixed and holds_small_shapes(self, likelihood):  # so no curve can close in
            return Model.near_limit(self, likelihood, failure, ridge)
        model, likelihood, theta = approach_limit(
            self, likelihood, ridge, self.baseline.can_close_in
        )
        if self.fixed:  # which the approach ignores, so that it may end where they are absurd
            theta, rough = map(self.with_fixed, (theta, self.rough_start()))
            if not likelihood(theta, 0).value >= likelihood(rough, 0).value:
                return Model.near_limit(model, likelihood, failure, ridge)
        elif likelihood.cohort.entry is not None:
            model, theta = follow_valleys(model, likelihood, theta, self.baseline.valley)
            theta = without_hazard(model, likelihood, theta)
        return model, likelihood, theta

    def closes_in(self, theta: Floats, cohort: Cohort) -> bool:
        rows = _some_rows(cohort)
        if not (self.baseline.can_close_in and self.n_coef):
            return False
        inputs = self.inputs(theta, rows)
        try:
            quartiles = self.baseline.distribution(inputs)[:, None].quantile([0.25, 0.75])
        except ValueError:  # beyond the range of a double
            return False
        quartiles = np.log(quartiles) if self.positive else quartiles
        return bool((np.diff(quartiles) < 1e-4 * quartiles[:, 0].std()).all())

    def is_of_use(self, theta: Floats, cohort: Cohort) -> bool:
        """Some row must keep a finite shape, and a survival to its bound that can be estimated."""
        rows = _some_rows(cohort)
        if rows.cutoff is not None:  # a window that rests on a vanishing hazard has no curve
            windows = self.baseline.distribution(self.inputs(theta, rows)).log_prob(*rows.window())
            strata = np.zeros(len(rows), np.intp) if rows.strata is None else rows.strata
            lost = strata[(rows.cutoff < np.inf) & ~(windows > VANISHED)]
            if not len(rows := rows.take(np.flatnonzero(~np.isin(strata, lost)))):
                return False
        drift, times = self.drift(rows), np.where(real_bounds(rows)[0], rows.lower, rows.upper)
        ends = np.array([times] if rows.entry is None else [times, rows.entry])
        gradient = self.log_survival_gradient(self.inputs(theta, rows), ends)
        gradient = gradient[:, 0] - (0.0 if rows.entry is None else gradient[:, 1])
        size = abs(gradient).max(axis=0)
        sound = (abs(drift[self.baseline.needed_inputs]) < LEAK).all(axis=0) & (times < np.inf)
        known = sound & (abs((gradient * drift).sum(axis=0)) < 100 * LEAK * size)
        # Flat directions can be made to spare a subject for each coefficient that they leave free.
        spared = self.n_coef - max(int(self.held[: self.n_coef].sum()) - 1, 0)
        return bool(rows.row_counts() @ known * len(cohort) / len(rows) > spared)

    def diagnose(self, failure: NotConverged, cohort: Cohort) -> Exception:
        from icfast.models.diagnosis.parametric import diagnose

        return diagnose(failure, self, cohort, self.likelihood, self.baseline.can_close_in)

    def standard_offset(self, rows: NewRows | Cohort) -> Floats | None:
        offset = centred_offset(rows, self.offset_centres)
        return None if offset is None else offset / self.baseline.input_unit(0)

    def inputs(self, theta: Floats, rows: NewRows | Cohort) -> Floats:
        """(inputs, rows): what the baseline's kernel takes for each row."""
        intercepts = self.layout.split(theta)[1]
        if rows.strata is None:
            inputs = intercepts.T.repeat(len(rows), axis=1)
        else:
            inputs = intercepts.T.take(rows.strata, axis=1)
        for block, at in self.layout.blocks():
            inputs[block.input] += self.effect(block.held(rows), theta[at], block.columns.start)
        if (offset := self.standard_offset(rows)) is not None:
            inputs[[*self.baseline.offset_inputs.values()]] += offset
        return inputs

    def distribution(self, estimate: Estimate, rows: NewRows | Cohort) -> Distribution:
        return self.of_inputs(self.all_inputs(estimate.theta, rows))

    def all_inputs(self, theta: Floats, rows: NewRows | Cohort) -> Floats:
        """`inputs`, then the width and growth rate of any windows of fitted rows' origins."""
        spread = rows.origin_spread() if isinstance(rows, Cohort) else None
        inputs = self.inputs(theta, rows)
        return inputs if spread is None else np.vstack([inputs, *spread])

    def of_inputs(self, inputs: Floats) -> Distribution:
        """The distribution that has these for `all_inputs`."""
        m = len(self.baseline.param_names)
        delay = self.baseline.distribution(inputs[:m])
        if len(inputs) > m:
            from icfast.distributions.origin import SinceWindow

            return SinceWindow(delay, *inputs[m:])
        return delay

    def input_gradients(self, rows: NewRows) -> Any:
        layout, each = self.layout, np.arange(len(rows))[:, None]
        if rows.episodes is not None or len(self.param_names) > layout.size:
            return None
        inputs, intercepts = np.arange(layout.n_inputs), layout.split(np.arange(layout.size))[1]
        by_theta = np.zeros((len(rows), layout.n_inputs, layout.size))
        by_theta[each, inputs, intercepts[0 if rows.strata is None else rows.strata]] = 1.0
        for block, at in layout.blocks():
            by_theta[:, block.input, at] = self.standardise(block.of(rows), block.columns.start)
        directions = np.zeros((layout.n_inputs, layout.size))
        directions[inputs, intercepts] = 1.0
        return InputGradients(directions, by_theta)

    def spreads(self, theta: Floats, cohort: Cohort) -> list[tuple[Floats, float]]:
        curves = (pair for pair in self.baseline.curves() if pair[0].spread_slope(0.0))
        found = (self._spreads_of(*pair, theta, cohort) for pair in curves)
        return [spread for own in found for spread in own[:MOST_SPREADS]]

    def _spreads_of(
        self, curve: Baseline, inputs: slice, theta: Floats, cohort: Cohort
    ) -> list[tuple[Floats, float]]:
        """Each stratum's, at the mean of `ancillary`; but each group's if that is one factor."""
        layout, each = self.layout, np.eye(len(theta))
        found = each[(shapes := layout.split(np.arange(len(theta)))[1][:, inputs])[:, 1]]
        for block, at in (pair for pair in layout.blocks() if pair[0].input == inputs.start + 1):
            rows = self.covariate_rows(cohort)
            design = self.standardise(block.of(rows), block.columns.start)
            keys = design @ np.random.default_rng(0).random(block.size)
            first = np.unique(keys.round(9), return_index=True)[1]
            if len(first) == block.size + 1 and self.n_strata == 1:
                found = found + design[first] @ each[at]
            else:
                found = found + np.average(design, 0, rows.weights) @ each[at]
        spreads = [(own, curve.spread_slope(own @ theta)) for own in found]
        # A second shape moves the tails too: from the lognormal to the Weibull is a step of 1.
        return spreads + [(own, 0.5) for own in each[shapes[:, 2:].ravel()]]

    def cumulative_hazard_se(
        self, estimate: Estimate, cov: Floats, rows: NewRows, times: Floats, given: Floats | None
    ) -> Floats | None:
        return cumulative_hazard_se(self, estimate.theta, cov, rows, times, given)

    def prior_form(self, cohort: Cohort) -> PriorForm:
        """For covariates of mean 0 and variance 1, a centred offset, and time in typical units."""
        layout, baseline, centres = self.layout, self.baseline, self.offset_centres
        if (mean := offset_centres(replace(cohort, strata=None), 1)) is not None:
            centres = (0.0 if centres is None else centres) - mean
        typical = replace(
            self,
            scaling=typical_scaling(cohort, self.scaling),
            baseline=baseline.measured_in(*typical_time(cohort)),
            offset_centres=centres,
        )
        scales = self._by_parameter(baseline.prior_scales, 0.0)
        for block, at in layout.blocks():
            scales[at] = baseline.prior_scales[block.input]

        def allows(theta: Floats) -> Mask | bool:
            return baseline.allows(layout.split(theta)[1])

        return PriorForm(
            typical.to_reported, scales, allows, baseline.has_simplex, self._scale_pairs
        )

    def state(self, estimate: Estimate) -> dict[str, Any]:
        centres = None if self.offset_centres is None else self.offset_centres.tolist()
        return self.baseline.state() | {"offset_centres": centres}

    def _off_floors(self, start: Floats) -> Floats:
        """The root of a weight has no gradient at 0, so it could never leave there."""
        return np.where((self.floors == 0) & ~self.held, np.maximum(start, 0.01), start)

    def drift(self, rows: NewRows | Cohort) -> Floats:
        """(inputs, rows): how the inputs move along the directions of the `limit`."""
        assert self.limit is not None
        return self.inputs(self.limit.any_direction, replace(rows, offset=None))

    def _by_parameter(self, by_input: Any, for_coefficients: float) -> Floats:
        layout = self.layout
        values = np.full(layout.size, for_coefficients)
        layout.split(values)[1][:] = by_input
        return values

    def _scale_pairs(self, theta: Floats) -> tuple[Indices, Indices, Floats]:
        coef, intercepts, _ = self.layout.split(np.arange(len(theta)))
        locations, scales = intercepts[:, 0], intercepts[:, min(1, intercepts.shape[1] - 1)]
        if self.n_strata == 1:
            locations, scales = np.append(locations, coef), scales.repeat(1 + len(coef))
        signs = self.baseline.scale_signs(theta[scales])
        return locations[signs != 0], scales[signs != 0], signs[signs != 0]

    def log_survival_gradient(self, inputs: Floats, times: Floats) -> Floats:
        """(inputs, times, rows), for `times` of shape (times, rows)."""
        # Kernels take no infinite lower bound, and survival can level off above 0.
        lower = np.clip(times, 0.0 if self.positive else -np.inf, 1e200)
        value, gradient = np.empty(times.shape), np.empty((*times.shape, len(inputs)))
        run_kernel(self.baseline.kernel(), [lower, INFINITY, *inputs], [value, gradient], 1)
        return np.moveaxis(gradient, -1, 0).copy()


def _some_rows(cohort: Cohort) -> Cohort:
    return cohort.take(np.arange(0, len(cohort), 1 + len(cohort) // 2000))


def check_predictors(baseline: Baseline, encoding: Encoding) -> None:
    for name in encoding.predictors:
        if name not in baseline.predictor_inputs:
            raise ValueError(
                f"{name} covariates act on a shape or scale, and family={baseline.family!r} "
                "has no single one. Use a family that has, such as 'weibull', or use strata."
            )
