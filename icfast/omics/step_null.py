"""A semiparametric fit as a scan's null model.

The steps are held on the link's scale, where each row is an interval of a standard distribution.
A feature's score is that of the full model, as the scores of all steps are 0 at the fit. Its
variance allows for the steps moving by any broken line in their heights, with up to `MOST_KNOTS`
knots. With that many steps or fewer this is exact. With more, it leaves out their rough moves,
which can only overstate the variance, and spares a solve for each feature.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from icfast._kernels.location_scale import Form, LocationScale
from icfast._typing import Floats
from icfast.fitting.newton import maximize
from icfast.fitting.parametric import MAX_PARAMS
from icfast.fitting.results import Fit
from icfast.fitting.solver import Stalled
from icfast.fitting.step.likelihood import LINKS, StepLikelihood
from icfast.fitting.step.model import StepModel
from icfast.fitting.step.scores import Projection
from icfast.fitting.step.start import starting_params
from icfast.fitting.step.support import Support, find_support
from icfast.fitting.step.variance import covariances
from icfast.inputs.cohort import Cohort
from icfast.omics.null_model import Expansion, NullModel, as_dense, row_terms

MOST_KNOTS = 12
MOST_PARAMS = 2000  # with many strata, each has fewer knots


class StepNull(NullModel):
    spec: StepModel

    def __init__(self, fit: Fit) -> None:
        super().__init__(fit)
        cohort, spec = self.cohort, self.spec
        if spec.n_strata > MAX_PARAMS:
            raise ValueError(
                f"null_fit has {spec.n_strata:,} strata, and a scan takes at most {MAX_PARAMS:,}. "
                "Merge levels, or pass them as cluster."
            )
        predictor = spec.standardise(cohort.X) @ self.estimate.theta
        self.inputs = (predictor if cohort.offset is None else predictor + cohort.offset)[None]
        lower, upper, entry = np.full((3, len(cohort)), -np.inf)
        starts = np.searchsorted(spec.strata, np.arange(spec.n_strata + 1))
        for s, rows in enumerate(cohort.rows_by_stratum(spec.n_strata)):
            own = slice(starts[s], starts[s + 1])
            found = _heights(spec.intervals[own, 1], spec.heights[own], cohort, rows)
            lower[rows], upper[rows], entry[rows] = found
        self.origin, self.bounds = -np.inf, (lower, upper)
        self.window = (None, None) if cohort.entry is None else (entry, np.full(len(entry), np.inf))

    def kernel(self) -> LocationScale:
        return LocationScale(LINKS[self.spec.kind], Form.LINEAR, False, free_slope=False)

    def expansion(self, n_threads: int | None) -> Expansion:
        (lower, upper), entry, kernel = self.bounds, self.window[0], self.kernel()
        logp, slope, curvature = row_terms(kernel, [lower, upper, self.inputs[0]])
        # Each row moves as a whole with its lower height, and then by its upper height alone,
        # so that the large terms of a narrow interval's two ends never have to cancel.
        is_closed = np.isfinite(lower) & np.isfinite(upper)
        base = np.where(np.isfinite(lower), lower, upper)
        top = np.where(is_closed, upper, base)
        point = np.where(is_closed, upper, 0.0)
        log_density, density_slope, _ = row_terms(kernel, [point, point, self.inputs[0]])
        by_top = np.exp(np.where(is_closed, log_density - logp, -np.inf))
        top_cross, top_curvature = (
            by_top * (slope - density_slope),
            by_top * (by_top - density_slope),
        )

        whole, alone, *at_entry = self._moves([base, top, *([] if entry is None else [entry])])
        alone -= whole
        scores, cross = slope * whole + by_top * alone, curvature * whole + top_cross * alone
        pairs = [(whole, cross.copy()), (alone, top_cross * whole + top_curvature * alone)]
        if entry is not None:
            _, slope, curvature = row_terms(kernel, [entry, np.array(np.inf), self.inputs[0]])
            scores -= slope * at_entry[0]
            cross -= curvature * at_entry[0]
            pairs.append((at_entry[0], -curvature * at_entry[0]))
        information = self._information(cross, pairs)
        cov: Any = np.linalg.inv(information)
        return Expansion(scores, cross, information, cov)

    def _moves(self, heights: list[Floats]) -> Floats:
        """(ends, knots, rows): a constant, then a hat function at each knot but the first."""
        spec, upper = self.spec, self.bounds[1]
        n_knots = min(MOST_KNOTS, max(MOST_PARAMS // spec.n_strata, 1))
        places, size = np.zeros((len(heights), len(upper))), 1
        for s, rows in enumerate(self.cohort.rows_by_stratum(spec.n_strata)):
            steps = np.unique(spec.heights[(spec.strata == s) & np.isfinite(spec.heights)])
            if len(steps) > n_knots:
                steps = steps[np.linspace(0, len(steps) - 1, n_knots).round().astype(np.intp)]
            size = max(size, len(steps))
            for place, height in zip(places, heights, strict=True) if len(steps) else ():
                place[rows] = np.interp(height[rows], steps, np.arange(len(steps)))
        moves = np.maximum(1 - abs(places[:, None] - np.arange(size)[:, None]), 0.0)
        moves[:, 0] = 1.0
        return moves

    def _information(self, cross: Floats, pairs: list[tuple[Floats, Floats]]) -> Floats:
        weights = 1.0 if self.cohort.weights is None else self.cohort.weights
        X = self.spec.standardise(self.cohort.X)
        border = self.by_stratum(cross * weights) @ X
        steps = sum(as_dense(self.by_stratum(a * weights) @ self.by_stratum(b).T) for a, b in pairs)
        information = np.block([[(X.T * (weights * cross[0])) @ X, border.T], [border, steps]])
        # Some moves change no row, as in a stratum with few steps or before everyone's entry.
        diagonal = information.ravel()[:: len(information) + 1][X.shape[1] :]
        is_hat = np.arange(len(diagonal)) % len(cross) > 0
        diagonal += np.where(diagonal == 0, 1.0, 1e-9 * is_hat * abs(diagonal))
        return information

    @cached_property
    def _support(self) -> Support:
        return find_support(self.cohort, self.spec.n_strata, self.spec.kind == "ph")

    def _fit(self, cohort: Cohort, scaling: Floats) -> tuple[float, float]:
        likelihood = StepLikelihood(cohort, self._support, self.spec.kind, scaling, 1)
        ascent = maximize(likelihood, starting_params(likelihood))
        if not ascent.converged:
            raise Stalled(ascent.params)
        cov, robust_cov = covariances(Projection(ascent.point), cohort)
        return ascent.params[-1], (cov if robust_cov is None else robust_cov)[-1, -1]


def _heights(ends: Floats, heights: Floats, cohort: Cohort, rows: Any) -> list[Floats]:
    """A stratum's curve at its rows' lower and upper bounds and entries."""
    lower, upper = cohort.lower[rows], cohort.upper[rows]
    entry = np.full(len(rows), -np.inf) if cohort.entry is None else cohort.entry[rows]
    lower = np.maximum(np.where(lower == upper, np.nextafter(lower, -np.inf), lower), entry)
    closed_ends = np.minimum(ends, np.finfo(np.float64).max)
    at_lower, at_upper, at_entry = (
        np.searchsorted(closed_ends, times, "right") for times in (lower, upper, entry)
    )
    # Once a curve has fallen to 0, it starts again for those who enter later.
    heights = np.r_[np.inf, heights]
    n_falls, heights = np.cumsum(heights == np.inf), np.where(heights == np.inf, -np.inf, heights)
    has_fallen = (n_falls[at_upper] > n_falls[at_lower]) | (upper == np.inf)
    return [heights[at_lower], np.where(has_fallen, np.inf, heights[at_upper]), heights[at_entry]]
