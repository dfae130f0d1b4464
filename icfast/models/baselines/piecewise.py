"""A baseline hazard that is constant between knots: h(t | x) = rate_j exp(x'b) in the j-th piece.

Friedman 1982, Annals of Statistics 10; for intervals, Lindsey and Ryan 1998, Stat Med 17.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from icfast._kernels.families.flexible import PiecewiseHazard
from icfast._kernels.families.links import Link
from icfast._kernels.families.location_scale import Form, LocationScale
from icfast._typing import Floats, Mask, UserData
from icfast.distributions.flexible import (
    PiecewiseExponential,
    read_knots,
)
from icfast.models.baselines.base import Baseline, ConcaveForm, Readable
from icfast.models.baselines.flexible import FlexibleBaseline, read_saved_knots
from icfast.models.baselines.knots import (
    Range,
    Tally,
    outer_knots,
    quantile_knots,
)
from icfast.models.estimate import Estimate
from icfast.models.solver import Solver
from icfast.models.state import Section
from icfast.optimize.newton import maximize

DEFAULT_PIECES = 5


@dataclass(frozen=True, slots=True)
class PiecewiseBaseline(FlexibleBaseline):
    """The hazard in a piece is exp(intercept) root^2 / unit, and the roots have a mean of 1.

    The inputs are the intercept and all roots but the first. No piece is the reference, as any
    may have a hazard of 0.
    """

    unit: float = 1.0
    first_entry: float = 0.0

    options = ("knots",)

    @classmethod
    def for_tally(
        cls, family: str, model: str, tally: Tally, extent: Range, knots: UserData = None
    ) -> Self:
        chosen = (
            quantile_knots(tally, DEFAULT_PIECES - 1, 0.0, extent.last)
            if knots is None
            else read_knots(knots).tolist()
        )
        return cls(family, model, tuple(chosen), outer_knots(tally, extent)[1], extent.first_entry)

    @classmethod
    def from_state(cls, family: str, model: str, saved: Section) -> Self:
        entry = saved.number("first_entry") if "first_entry" in saved.values else 0.0
        return cls(family, model, read_saved_knots(saved, 0), saved.positive("time_unit"), entry)

    def state(self) -> dict[str, Any]:
        return {"knots": list(self.knots), "time_unit": self.unit, "first_entry": self.first_entry}

    @property
    def known_from(self) -> float:
        """The first piece's hazard is only an average over the part of it that was followed."""
        return self.first_entry * bool(self.knots)

    @property
    def param_names(self) -> tuple[str, ...]:
        return ("intercept", *(f"root_hazard_{j + 2}" for j in range(len(self.knots))))

    @property
    def can_close_in(self) -> bool:
        return False  # a hazard can only leap at a knot

    def contains(self, other: Baseline) -> bool:
        if isinstance(other, PiecewiseBaseline):
            return set(other.knots) <= set(self.knots)
        return other.is_linear

    @property
    def has_simplex(self) -> bool:
        return True

    def allows(self, intercepts: Floats) -> Mask:
        return (intercepts[..., 1:].sum(axis=-1) < intercepts.shape[-1]).all(axis=-1)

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
        rough = maximize(solver.evaluator(exponential), flat, max_iter=50, tolerance=0.1)
        theta = rough.params if rough.converged else flat
        own = np.ones((solver.n_strata, len(self.knots) + 2))
        own[:, 0] = theta[p:]
        return self.weights().maximise(solver, [np.append(theta[:p], own)])

    def concave_form(self, intercepts: Floats) -> ConcaveForm:
        """The largest weight is held, so that the intercept can follow the coefficients."""
        weights = np.append(intercepts[0], _all_roots(intercepts) ** 2)
        bounded, held = tuple(range(1, len(weights))), (1 + int(weights[1:].argmax()),)
        return ConcaveForm(self.weight_kernel(), weights, 1.0, bounded, held)

    def distribution(self, inputs: Floats) -> PiecewiseExponential:
        intercepts = np.moveaxis(inputs, 0, -1)
        # A wild covariate's rate must stay a positive double. Beyond these limits the event comes
        # at once or never, and is spread over any window in the same way.
        level = np.exp(np.clip(intercepts[..., :1] - math.log(self.unit), -690.0, 690.0))
        rates = level * _all_roots(intercepts) ** 2
        return PiecewiseExponential(self.knots, rates)

    def readable(self, inputs: Floats) -> Readable:
        rates, starts = self.distribution(inputs).rates.T, (0.0, *self.knots)
        periods = [f"from {a:.4g} to {b:.4g}" for a, b in pairwise(starts)]
        periods.append(f"after {starts[-1]:.4g}")
        return [(f"hazard {at}", "log", rate) for at, rate in zip(periods, rates, strict=True)]

    def unstandardised(self) -> Self:
        return replace(self, unit=1.0)

    def to_reported(self, intercepts: Any) -> Any:
        reported = intercepts.copy()
        reported[..., 0] -= math.log(self.unit)
        return reported

    def from_roots(self, roots: Any) -> Any:
        mean = roots[..., 1:].mean(axis=-1, keepdims=True)
        return np.concatenate([roots[..., :1] + 2 * np.log(mean), roots[..., 2:] / mean], axis=-1)


def _all_roots(intercepts: Floats) -> Floats:
    """A first root that is only the rounding error of the others' sum is 0."""
    later, size = intercepts[..., 1:], intercepts.shape[-1]
    first = size - later.sum(axis=-1, keepdims=True)
    return np.concatenate([first * (abs(first) > 1e-14 * size), later], axis=-1)
