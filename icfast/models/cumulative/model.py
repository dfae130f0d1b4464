"""Cox's model by cumulative hazards, for covariates that change and as the base of mixtures.

The baseline may jump at each distinct bound, and a jump takes the covariates of the episode that
holds it (Zeng, Mao and Lin 2016, Biometrika 103).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.distributions.jump_table import group_keys
from icfast.distributions.path import AlongPath
from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import NewRows
from icfast.inputs.episodes import Episodes
from icfast.models.cumulative.joint import CumulativeJoint
from icfast.models.cumulative.pieces import Pieces, by_episode
from icfast.models.cumulative.profile import CumulativeProfile
from icfast.models.cumulative.subjects import plain_form
from icfast.models.cumulative.terms import HazardForm
from icfast.models.diagnosis import causes
from icfast.models.estimate import Control, Estimate, Jumps, NotConverged
from icfast.models.semiparametric.model import SemiparametricModel
from icfast.optimize.newton import ConvergenceError


@dataclass(frozen=True, slots=True)
class CumulativeModel(SemiparametricModel):
    """theta is the coefficients, then any parameters of a subclass's own, on the whole line."""

    def hazard_form(self, cohort: Cohort) -> HazardForm:
        """The likelihood of these rows."""
        return plain_form(cohort)

    def joint(self, cohort: Cohort, n_threads: int | None) -> CumulativeJoint:
        form = self.hazard_form(cohort)
        return CumulativeJoint(cohort, form, self.scaling, self.n_strata, n_threads)

    def likelihood(  # type: ignore[override]
        self, cohort: Cohort, n_threads: int | None = None, near: Estimate | None = None
    ) -> CumulativeProfile:
        return CumulativeProfile(cohort, self.joint(cohort, n_threads), n_threads, near)

    def maximise(self, likelihood: Any, control: Control) -> Estimate:
        return self._estimate(likelihood, None, None, control)

    def near_limit(
        self, likelihood: Any, failure: NotConverged, ridge: float
    ) -> tuple[Self, Any, Floats]:
        start = self.with_fixed(self.rough_start())
        return self, likelihood, likelihood.approach(start, self.held, ridge)

    def distribution(self, estimate: Estimate, rows: NewRows | Cohort) -> Any:
        """Where the own parameters play no part: for the susceptible, or a frailty of 0."""
        estimate = estimate.at(estimate.theta[: self.n_coef])
        each = SemiparametricModel.distribution(self, estimate, by_episode(rows))
        if rows.episodes is None:
            return each
        assert estimate.jumps is not None
        start = _before_jumps(rows.episodes, rows.strata, estimate.jumps)
        return AlongPath(each, rows.episodes.first, start)

    def covariate_rows(self, cohort: Cohort) -> Cohort:
        return cohort if cohort.episodes is None else Pieces.of(cohort).rows

    def description(self, estimate: Estimate) -> list[str]:
        line = "covariates change by episode (Zeng, Mao and Lin 2016)"
        own = [line] * ("episodes" in self.encoding.columns)
        return own + SemiparametricModel.description(self, estimate)

    def diagnose(self, failure: NotConverged, cohort: Cohort) -> Exception:
        rows = causes.informative_rows(cohort)
        if cause := causes.degenerate_times(rows, np.arange(len(rows)), can_close_in=False):
            return ConvergenceError(causes.NO_MAXIMUM + cause)
        return causes.blame_covariates(failure, self, rows) or ConvergenceError(
            f"{causes.NOT_REACHED}some coefficient is infinite, or cannot be told apart from the "
            "baseline, as when a covariate changes at the same times for everyone. Use fewer "
            "covariates, or a parametric family."
        )

    def _estimate(
        self, likelihood: Any, start: Floats | None, held: Mask | None, control: Control
    ) -> Estimate:
        start = self.rough_start() if start is None else start
        return likelihood.estimate(start, held, control, self.n_strata)


def _before_jumps(episodes: Episodes, strata: Indices | None, jumps: Jumps) -> Floats:
    """The starts, with any change during a jump's interval moved to where that begins: a curve
    spreads the jump over it, but the whole takes the covariates of its end."""
    subject, (lower, upper) = episodes.subject, jumps.intervals.T
    own = 0 if strata is None else strata[subject]
    at = np.searchsorted(group_keys(jumps.strata, upper), group_keys(own, episodes.start), "right")
    at = np.minimum(at, len(upper) - 1)
    during = (jumps.strata[at] == own) & (episodes.start < upper[at]) & (upper[at] < np.inf)
    moved = np.where(during, lower[at], np.inf)
    return moved.clip(episodes.start[episodes.first[subject]], episodes.start)
