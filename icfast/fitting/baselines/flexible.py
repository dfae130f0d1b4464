"""The baselines with knots: sums of rising curves whose weights may not be negative.

The maximum is found over the weights themselves, where a bound is easy to meet exactly. It is
reported by their square roots. Those range over the whole line, and in them a maximum with a
weight of 0 is a smooth one, so that everything built on a gradient and a covariance applies.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from icfast._kernels.flexible import MonotoneSpline, PiecewiseHazard
from icfast._kernels.links import Link
from icfast._kernels.location_scale import Form, LocationScale
from icfast._kernels.quadratic import transformed
from icfast._kernels.row_model import RowModel
from icfast._typing import Floats, UserData
from icfast.distributions.flexible import (
    MAX_KNOTS,
    PiecewiseExponential,
    Spline,
    read_knots,
    spline_kernel,
)
from icfast.fitting.baselines.base import Baseline, PlainForm
from icfast.fitting.baselines.knots import (
    Range,
    Tally,
    explain_stall,
    informative_range,
    outer_knots,
    quantile_knots,
    tally_times,
)
from icfast.fitting.bounded import BoundedPoint
from icfast.fitting.model import complex_step
from icfast.fitting.newton import maximize
from icfast.fitting.restarts import REJECTED
from icfast.fitting.solver import Estimate, Solver, Stalled, is_level
from icfast.inputs.cohort import Cohort

DEFAULT_DF = 3
DEFAULT_PIECES = 5
RESTART_AXES = 8  # any weight may have a second peak, not only the loosest
SPLINE_COMMON, PIECES_COMMON = 0.15, 0.4  # pieces suffer sooner from crowded knots


@dataclass(slots=True)
class FlexibleBaseline(Baseline):
    knots: tuple[float, ...]

    @classmethod
    def for_cohort(cls, family: str, model: str, cohort: Cohort, **options: Any) -> Self:
        n_strata = 1 if cohort.strata is None else int(cohort.strata.max()) + 1
        extent = informative_range(cohort, n_strata)
        return cls.for_tally(family, model, tally_times(cohort, extent), extent, **options)

    @classmethod
    @abstractmethod
    def for_tally(cls, family: str, model: str, tally: Tally, extent: Range) -> Self:
        """As `for_cohort`, from summaries that merge across parts of a cohort."""

    @property
    def takes_ancillary(self) -> bool:
        return False

    @property
    def floors(self) -> tuple[float, ...]:
        return (-math.inf,) + (0.0,) * (len(self.param_names) - 1)

    @abstractmethod
    def weight_kernel(self) -> RowModel:
        """The kernel whose inputs are eta and the weights."""

    @abstractmethod
    def from_roots(self, roots: Any) -> Any:
        """The intercepts, from eta and the roots of all weights on the last axis."""

    @abstractmethod
    def _edges(self) -> tuple[float, ...]:
        """Each weight acts mainly between two successive ones of these times."""

    def from_plain(self, intercepts: Floats) -> tuple[Floats, float]:
        return self.from_roots(np.append(intercepts[0], np.sqrt(intercepts[1:]))), 1.0

    def _climb(self, solver: Solver, starts: Iterable[Floats], hold_eta: bool) -> Estimate:
        """The highest peak, unless the data reject it for a limit at infinity.

        Restarts range over the roots, where no bound is in their way.
        """
        peak = self._climb_weights(solver, starts, hold_eta)
        if (higher := solver.higher_ground(self.kernel(), peak, RESTART_AXES)) is None:
            return peak
        coef, intercepts = np.split(higher.params, [solver.n_coef])
        plain = [self.plain_form(own).intercepts for own in intercepts.reshape(solver.n_strata, -1)]
        try:
            return self._climb_weights(solver, [np.append(coef, plain)], hold_eta)
        except Stalled:
            if higher.value > peak.loglik + solver.subject_weight * REJECTED:
                raise
            return peak

    def _climb_weights(self, solver: Solver, starts: Iterable[Floats], hold_eta: bool) -> Estimate:
        kernel, p = self.weight_kernel(), solver.n_coef
        is_weight = np.array(
            [False] * p + ([False] + [True] * (kernel.n_params - 1)) * solver.n_strata
        )
        held = ~is_weight & (np.arange(len(is_weight)) >= p) & hold_eta
        evaluate = partial(BoundedPoint, solver.evaluator(kernel, False), is_weight, held)
        ascent = solver.ascend(evaluate, starts)
        point, params = ascent.point, ascent.params
        zero = point.at_zero(params) if ascent.converged else held
        cov = point.covariance(zero) if ascent.converged else None
        if cov is None or is_level(cov, ascent):
            hint = explain_stall(point, p, self.knots, self._edges())
            raise Stalled(params, kernel, hint=hint)
        if (zero | ~is_weight)[p:].reshape(solver.n_strata, -1).all(axis=1).any():
            raise Stalled(params, falling=True)

        roots, per_weight = params.copy(), np.ones(len(params))
        roots[is_weight] = np.sqrt(params[is_weight] * ~zero[is_weight])
        per_weight[is_weight & ~zero] = 0.5 / roots[is_weight & ~zero]
        cov *= np.outer(per_weight, per_weight)
        cov[zero, zero] = point.reach(zero)

        def to_working(roots: Any) -> Any:
            rows = roots.shape[:-1]
            own = self.from_roots(roots[..., p:].reshape(*rows, solver.n_strata, -1))
            return np.concatenate([roots[..., :p], own.reshape(*rows, -1)], axis=-1)

        theta = to_working(roots)
        if solver.restart:  # a window can rest on weights that tend to 0, and are lost in the roots
            value = solver.evaluator(self.kernel(), False)(theta, 0).value
            if not math.isclose(value, ascent.value, abs_tol=1e-5 * solver.subject_weight):
                raise Stalled(params, kernel)
        cov = transformed(cov, complex_step(to_working, roots))
        return Estimate(theta, cov, ascent.value, solver.n_iter)


@dataclass(slots=True)
class SplineBaseline(FlexibleBaseline):
    """The inputs are the intercept of `Spline` and the square roots of its slopes."""

    options = ("df", "knots")

    @classmethod
    def for_tally(
        cls,
        family: str,
        model: str,
        tally: Tally,
        extent: Range,
        df: int | None = None,
        knots: UserData = None,
    ) -> Self:
        first, last = outer_knots(tally, extent)
        if knots is not None:
            if df is not None:
                raise ValueError(
                    "Give df or knots, not both: df is the inner knots' number plus 1."
                )
            inner = read_knots(knots).tolist()
            before = [first] if first < min(inner, default=math.inf) else []
            after = [last] if last > max(inner, default=0.0) else []
            return cls(family, model, (*before, *inner, *after))
        wanted = DEFAULT_DF if df is None else df
        if isinstance(df, bool) or not isinstance(wanted, Integral) or not 0 < wanted < MAX_KNOTS:
            raise ValueError(f"df must be a whole number from 1 to {MAX_KNOTS - 1}; got {df!r}.")
        extent = extent._replace(last=np.minimum(extent.last, last))
        inner = quantile_knots(tally, extent, wanted - 1, SPLINE_COMMON, after=first)
        if df is not None and len(inner) < df - 1 and tally.weight.any():
            raise ValueError(
                f"df={df} needs {df + 1} different visit or event times between the first event "
                "and the last event-free visit (with strata, of every stratum). These data "
                f"support df={len(inner) + 1} at most: use that, or leave df out."
            )
        return cls(family, model, (first, *inner, last))

    @property
    def param_names(self) -> tuple[str, ...]:
        return ("intercept", *(f"root_slope_{j}" for j in range(1, len(self.knots))))

    def contains(self, other: Baseline) -> bool:
        if isinstance(other, SplineBaseline):
            nested = len(other.knots) == 2 or set(other.knots) <= set(self.knots)
            return nested and other.model == self.model
        return (other.family == "loglogistic") == (self.model == "po")

    def kernel(self) -> MonotoneSpline:
        return spline_kernel(self.model, self.knots, roots=True)

    def weight_kernel(self) -> MonotoneSpline:
        return spline_kernel(self.model, self.knots, roots=False)

    def estimate(self, solver: Solver) -> Estimate:
        """Starts from ever flatter curves, for when an outlier makes the first impossible."""
        n_slopes, span = len(self.knots) - 1, math.log(self.knots[-1] / self.knots[0])
        level = 0.5 if n_slopes == 1 else -0.3  # at the last knot, or at a middle one
        starts = (
            np.array([0.0] * solver.n_coef + [level, *[slope] * n_slopes] * solver.n_strata)
            for slope in self._start_slope(span) * 32.0 ** -np.arange(12)
        )
        return self._climb(solver, starts, hold_eta=False)

    def plain_form(self, intercepts: Floats) -> PlainForm:
        plain = np.append(intercepts[0], intercepts[1:] ** 2)
        return PlainForm(self.weight_kernel(), plain, bounded=tuple(range(1, len(plain))))

    def _start_slope(self, span: float) -> float:
        inner = self.knots[1:-1]
        return 1 / math.log(inner[-1] / inner[0]) if len(inner) > 1 else 4 / span

    def distribution(self, inputs: Floats) -> Spline:
        return Spline(self.knots, inputs[0], np.moveaxis(inputs[1:] ** 2, 0, -1), self.model)

    def unstandardised(self) -> Self:
        return self

    def to_public(self, intercepts: Any) -> Any:
        return intercepts

    def measured_in(self, origin: float, unit: float) -> Self:
        return self

    def from_roots(self, roots: Any) -> Any:
        return roots

    def _edges(self) -> tuple[float, ...]:
        return self.knots


@dataclass(slots=True)
class PiecewiseBaseline(FlexibleBaseline):
    """The hazard in a piece is exp(intercept) root^2 / unit, and the roots have a mean of 1.

    The inputs are the intercept and all roots but the first. No piece is the reference, as any
    may have a hazard of 0.
    """

    unit: float = 1.0

    options = ("knots",)

    @classmethod
    def for_tally(
        cls, family: str, model: str, tally: Tally, extent: Range, knots: UserData = None
    ) -> Self:
        chosen = (
            quantile_knots(tally, extent, DEFAULT_PIECES - 1, PIECES_COMMON)
            if knots is None
            else read_knots(knots).tolist()
        )
        return cls(family, model, tuple(chosen), outer_knots(tally, extent)[1])

    @property
    def param_names(self) -> tuple[str, ...]:
        return ("intercept", *(f"root_hazard_{j + 2}" for j in range(len(self.knots))))

    @property
    def can_close_in(self) -> bool:
        return False  # a hazard can only leap at a knot

    def contains(self, other: Baseline) -> bool:
        return not isinstance(other, PiecewiseBaseline) or set(other.knots) <= set(self.knots)

    def kernel(self) -> PiecewiseHazard:
        return PiecewiseHazard(np.array(self.knots), self.unit, roots=True)

    def weight_kernel(self) -> PiecewiseHazard:
        return PiecewiseHazard(np.array(self.knots), self.unit)

    def estimate(self, solver: Solver) -> Estimate:
        """From the exponential fit, whose intercepts are then held while the weights move."""
        p, exponential = (
            solver.n_coef,
            LocationScale(Link.EXTREME, Form.LINEAR, True, self.unit, 0, False),
        )
        flat = np.zeros(p + solver.n_strata)
        rough = maximize(solver.evaluator(exponential, False), flat, max_iter=50, tolerance=0.1)
        theta = rough.params if rough.converged else flat
        own = np.ones((solver.n_strata, len(self.knots) + 2))
        own[:, 0] = theta[p:]
        return self._climb(solver, [np.append(theta[:p], own)], hold_eta=True)

    def plain_form(self, intercepts: Floats) -> PlainForm:
        """The largest weight is held, so that the intercept can follow the coefficients."""
        plain = np.append(intercepts[0], _all_roots(intercepts) ** 2)
        bounded, held = tuple(range(1, len(plain))), (1 + int(plain[1:].argmax()),)
        return PlainForm(self.weight_kernel(), plain, 1.0, bounded, held)

    def distribution(self, inputs: Floats) -> PiecewiseExponential:
        intercepts = np.moveaxis(inputs, 0, -1)
        # A wild covariate's rate must stay a positive double. Beyond these limits the event comes
        # at once or never, and is spread over any window in the same way.
        level = np.exp(np.clip(intercepts[..., :1] - math.log(self.unit), -690.0, 690.0))
        rates = level * _all_roots(intercepts) ** 2
        return PiecewiseExponential(self.knots, rates)

    def unstandardised(self) -> Self:
        return replace(self, unit=1.0)

    def to_public(self, intercepts: Any) -> Any:
        public = intercepts.copy()
        public[..., 0] -= math.log(self.unit)
        return public

    def from_roots(self, roots: Any) -> Any:
        mean = roots[..., 1:].mean(axis=-1, keepdims=True)
        return np.concatenate([roots[..., :1] + 2 * np.log(mean), roots[..., 2:] / mean], axis=-1)

    def _edges(self) -> tuple[float, ...]:
        return (0.0, *self.knots, math.inf)


def _all_roots(intercepts: Floats) -> Floats:
    """A first root that is only the rounding error of the others' sum is 0."""
    later, size = intercepts[..., 1:], intercepts.shape[-1]
    first = size - later.sum(axis=-1, keepdims=True)
    return np.concatenate([first * (abs(first) > 1e-14 * size), later], axis=-1)
