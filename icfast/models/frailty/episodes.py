"""A shared frailty along paths of covariates: h(t | b) = h_0(t) exp(x(t)'coef + b).

Subjects of a group are independent given b (Duchateau and Janssen 2008).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats
from icfast.distributions.base import Distribution
from icfast.distributions.frailty.density import Frailty
from icfast.distributions.frailty.proportional import MarginalHazards
from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import NewRows
from icfast.models.cumulative.parametric import ParametricTotals
from icfast.models.episodes.model import EpisodeModel
from icfast.models.estimate import Estimate
from icfast.models.frailty.hazards import GroupHazards
from icfast.models.frailty.likelihood import FrailtyLikelihood
from icfast.models.frailty.parametric import FrailtyModel
from icfast.models.frailty.shared import GroupLikelihood, Moments, with_offset


class EpisodeFrailtyLikelihood(GroupLikelihood, ParametricTotals):
    def __init__(self, model: EpisodeFrailtyModel, cohort: Cohort, n_threads: int | None) -> None:
        self.model, self.layout, self.prior = model._without_frailty(), model.layout, model.prior
        self.of_groups = GroupHazards(cohort, model.is_gamma, model.truncates_subjects)
        self.groups, sd = self.of_groups.groups, np.array([self.layout.size])
        super().__init__(cohort, self.of_groups.form, self.model.plain(n_threads), sd, n_threads)

    def __call__(self, theta: Floats, order: int = 2, every: int = 1) -> Quadratic:
        point = super().__call__(theta, order, every)
        return self.prior.added_to(point, theta[-1:]) if self.prior else point

    @cached_property
    def independent(self) -> Any:
        """That without a frailty."""
        return self.model.likelihood(self.cohort, self.n_threads)

    log_determinant = FrailtyLikelihood.log_determinant

    def moments(self, theta: Floats, near: Any = None) -> Moments:
        hazards = self.hazards(theta, True)
        changes = zip(*self.changes(hazards), strict=True)
        return self.of_groups.moments(hazards.totals, theta[-1], changes)

    def draw_frailties(self, theta: Floats, rng: np.random.Generator, given_rows: bool) -> Floats:
        return self.of_groups.draw(lambda: self.hazards(theta).totals, theta[-1], rng, given_rows)


@dataclass(frozen=True, slots=True)
class EpisodeFrailtyModel(FrailtyModel, EpisodeModel):  # type: ignore[misc]
    def likelihood(  # type: ignore[override]
        self, cohort: Cohort, n_threads: int | None = None, near: Estimate | None = None
    ) -> EpisodeFrailtyLikelihood:
        return EpisodeFrailtyLikelihood(self, self.used_rows(cohort), n_threads)

    def _without_frailty(self) -> EpisodeModel:
        return EpisodeModel(**self._fields_of(EpisodeModel))

    def _marginal(self, estimate: Estimate, rows: NewRows | Cohort) -> Distribution:
        if rows.episodes is None:
            return FrailtyModel._marginal(self, estimate, rows)
        central = self._given(estimate, rows, np.zeros(len(rows)))
        frailty = Frailty(float(estimate.theta[-1]), self.is_gamma)
        return MarginalHazards(central, frailty, central._kinks)

    def _given(self, estimate: Estimate, rows: NewRows | Cohort, frailties: Floats) -> Distribution:
        return EpisodeModel.distribution(self, estimate, with_offset(rows, frailties))
