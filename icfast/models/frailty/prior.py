"""The penalty that keeps the random effects of small centres finite.

Under proportional hazards or odds only the centres' agreement sets the scale of the linear
predictor. In a few dozen pairs it says little, and the likelihood may rise until the random effect
and every coefficient are vast. So the intraclass correlation s^2 / (s^2 + v) has a uniform prior
(Natarajan and Kass 2000, JASA 95), where v is the variance of the link's own error. The estimate
is the posterior mode in s^2, which differs from maximum likelihood by the order of 1 / centres.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np

from icfast._kernels.base.quadratic import Quadratic
from icfast._typing import Floats
from icfast.inputs.cohort import Cohort
from icfast.models.frailty.groups import Groups

ERROR_VARIANCES = {"ph": np.pi**2 / 6, "po": np.pi**2 / 3}


class Prior(NamedTuple):
    """Its density is in proportion to (1 + s^2 / v)^-power."""

    v: float
    power: float

    @classmethod
    def of(cls, kind: str, cohort: Cohort) -> Self | None:
        """The scale of sampling weights must change nothing. Time ratios need no prior."""
        if kind not in ERROR_VARIANCES:
            return None
        weights = Groups.of(cohort).subjects.sampling_weights
        return cls(ERROR_VARIANCES[kind], 2 * (1.0 if weights is None else float(weights.mean())))

    def log(self, variance: Any) -> Any:
        return -self.power * np.log1p(variance / self.v)

    def slope(self, s: Floats) -> Floats:
        """By the parameters whose squares add up to s^2."""
        return -2 * self.power * s / (self.v + s @ s)

    def added_to(self, point: Quadratic, s: Floats) -> Quadratic:
        """Those parameters are the last. The arrays of `point` are reused."""
        n, total, gradient, information = len(s), self.v + s @ s, point.gradient, point.information
        gradient[-n:] += self.slope(s)
        if information.size:
            bend = np.eye(n) - 2 * np.outer(s, s) / total
            information[-n:, -n:] += 2 * self.power / total * bend
        return Quadratic(point.value + self.log(s @ s), point.rounding, gradient, information)
