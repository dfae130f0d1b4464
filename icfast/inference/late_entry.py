"""A smooth curve, against which to measure how far delayed entry pulls a nonparametric one down.

With interval censoring, the estimate draws events to the times when fewest were at risk (Pan and
Chappell 1999, Lifetime Data Analysis 5). Where visits follow entry at fixed steps, that error does
not shrink with the sample, as the hazard's pattern within a step is hardly identified. A spline
cannot follow such a pattern. So where one fitted to the same rows lies above the estimate, the
upper end of an interval allows for the distance. That use of it is our own.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from icfast._typing import Floats
from icfast.distributions.jump_table import JumpTable
from icfast.distributions.links import STANDARD
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import Design
from icfast.inputs.encoding import Encoding
from icfast.models.build import build_model
from icfast.models.control import find_estimate
from icfast.models.estimate import NotConverged
from icfast.models.families import choose_family

FAMILIES = {"ph": ("spline", "weibull"), "po": ("spline", "loglogistic")}  # the first that fits
NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)


class Smooth(NamedTuple):
    """For rows with any shift in the nonparametric fit. Both methods give NaN without a curve."""

    table: JumpTable
    origin: float
    centre: float = 0.0
    central: Callable[[Floats], Floats] | None = None  # the cumulative hazard at that shift

    def fitted(self, rows: Cohort, shifts: Floats, kind: str) -> Smooth:
        first, rows = rows.take(np.zeros(1, np.intp)), replace(rows, offset=shifts - self.centre)
        for family in FAMILIES[kind] if rows.positive else ():
            with suppress(ValueError, NotConverged):
                choice = choose_family(family, kind)
                model = build_model(choice, rows, Encoding(Design("X", [])), {})
                d = model.distribution(find_estimate(model, model.likelihood(rows)), first)[0]
                return self._replace(central=d.given(self.origin).cumulative_hazard)
        return self

    @np.errstate(all="ignore")
    def hazard(self, start: Any, t: Floats, shift: Any) -> Any:
        """The cumulative hazard from `start` to t."""
        if self.central is None:
            return np.nan * t
        inverse = STANDARD[self.table.link].inverse_cumulative_hazard
        later, earlier = (
            self.table.hazard_at(inverse(self.central(x)), shift - self.centre) for x in (t, start)
        )
        return (later - earlier).clip(0)

    @np.errstate(all="ignore")
    def area(self, start: Any, t: Any, shift: Any) -> Floats:
        """The mean restricted to t, given no event by `start`."""
        start, t = np.c_[np.minimum(np.maximum(start, self.origin), t)], np.c_[t]
        hazard = self.hazard(start, t - (t - start) * (1 - NODES) / 2, np.c_[shift])
        return (start + (t - start) * np.exp(-hazard) @ np.c_[WEIGHTS] / 2)[:, 0]
