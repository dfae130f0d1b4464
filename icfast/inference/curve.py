"""The nonparametric maximum-likelihood estimate of a survival curve (Turnbull 1976, JRSS B 38).

It maximises the sum of log(S(lower) - S(upper)) - log S(entry) over all falling S.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from icfast._typing import Floats, UserData
from icfast.distributions.nonparametric import NonparametricDistribution
from icfast.distributions.parameters import read_times
from icfast.inference.curve_measures import RestrictedMeans, at_risk
from icfast.inference.estimation import fit_model
from icfast.inference.turnbull import Band
from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import Encoding, NewRows
from icfast.inputs.numbers import as_floats
from icfast.models.estimate import Jumps
from icfast.models.fitted import Fitted
from icfast.models.semiparametric.model import SemiparametricModel

NO_COVARIATES = NewRows(np.empty((1, 0)))


@dataclass(eq=False, repr=False)
class Curve:
    """`icfast.SurvivalCurve` describes the attributes, and adds the plot."""

    fit: Fitted

    @classmethod
    def of_cohort(
        cls,
        cohort: Cohort,
        encoding: Encoding,
        n_threads: int | None = None,
        even_if_degenerate: bool = False,
    ) -> Self:
        model = SemiparametricModel.for_cohort("ph", cohort, encoding)
        fit = fit_model(model, cohort, n_threads)
        if even_if_degenerate and fit.estimate.jumps is not None:
            fit.estimate = fit.estimate._replace(
                jumps=fit.estimate.jumps._replace(degenerates_at=None)
            )
        model.refuse_degenerate(fit.estimate)
        return cls(fit)

    @property
    def cohort(self) -> Cohort:
        return self.fit.cohort

    @property
    def loglik(self) -> float:
        return self.fit.loglik

    @property
    def n_iter(self) -> int:
        return self.fit.n_iter

    @cached_property
    def _band(self) -> Band:
        return Band(self.fit)

    def __getstate__(self) -> dict[str, Any]:
        return {"fit": self.fit}

    @property
    def _jumps(self) -> Jumps:
        assert self.fit.estimate.jumps is not None
        return self.fit.estimate.jumps

    @property
    def start(self) -> float:
        cohort = self.cohort
        if cohort.entry is None:
            return cohort.origin
        by_row: Any = self.fit.spec.distribution(self.fit.estimate, cohort)
        own = (by_row._segment == self.distribution()._segment) & (cohort.row_weights() > 0)
        return float(cohort.entry[own].min())

    @property
    def intervals(self) -> Floats:
        return self._jumps.intervals[self.distribution().jumps].copy()

    @property
    def mass(self) -> Floats:
        hazard = np.append(0.0, np.exp(self._jumps.transformed[self.distribution().jumps]))
        return np.exp(-hazard[:-1]) * -np.expm1(-np.diff(hazard))

    def distribution(self) -> NonparametricDistribution:
        """Give the curve as a distribution, with each interval's probability spread evenly over it.

        Examples
        --------
        >>> import icfast
        >>> print(icfast.npmle([0, 1, 3, 4], [2, 2, 3, None]).distribution().quantile(0.6))
        3.0
        """
        return self.fit.spec.distribution(self.fit.estimate, NO_COVARIATES)[0]  # type: ignore[return-value]

    def survival(self, t: UserData) -> Floats:
        """Give P(T > t), which is interpolated linearly inside each of `intervals`.

        Examples
        --------
        >>> import icfast
        >>> icfast.npmle([0, 1, 3, 4], [2, 2, 3, None]).survival([1.5, 2, 3]).round(6)
        array([0.75, 0.5 , 0.25])
        """
        return self.distribution().survival(t)

    def quantile(self, q: UserData) -> Floats:
        """Give the time by which a proportion q have had the event; inf if the curve never does.

        Examples
        --------
        >>> import icfast
        >>> icfast.npmle([0, 1, 3, 4], [2, 2, 3, None]).quantile([0.25, 0.9]).round(6)
        array([1.5, inf])
        """
        return self.distribution().quantile(q)

    def restricted_mean(self, t: UserData) -> Floats:
        """Give E[min(T, t)], which for positive times is the area under the curve up to t.

        A gap between scan windows is spanned from the curve's mean in each window, as its values
        at their edges are erratic. `distribution` gives the plain area.

        Examples
        --------
        >>> import icfast
        >>> print(icfast.npmle([0, 1, 3, 4], [2, 2, 3, None]).restricted_mean(4).round(6))
        2.5
        """
        t = read_times(t)
        return (
            RestrictedMeans(self._band, self.distribution())
            .estimate(t.ravel())
            .reshape(t.shape)[()]
        )

    def survival_bounds(self, t: UserData) -> tuple[Floats, Floats]:
        """Give the least and the greatest P(T > t) among the curves that fit equally well.

        They differ only inside one of `intervals`, and are not a confidence interval.

        Examples
        --------
        >>> import icfast
        >>> low, high = icfast.npmle([0, 1, 3, 4], [2, 2, 3, None]).survival_bounds([1.5, 2])
        >>> low.round(6), high.round(6)
        (array([0.5, 0.5]), array([1. , 0.5]))
        """
        t = read_times(t)
        lower, upper = self.intervals.T
        begun = np.searchsorted(lower, t) - 1
        inside = (begun >= 0) & (t < upper[begun])
        least, most = (self.survival(np.where(inside, end[begun], t)) for end in (upper, lower))
        return least, most

    def survival_limits(self, t: UserData, level: float = 0.95) -> tuple[Floats, Floats]:
        """Give pointwise confidence intervals (low, high) for P(T > t).

        They hold at any time, also between visits, however the curve falls there. On
        right-censored data they are Greenwood's on the log-log scale.

        Examples
        --------
        >>> import icfast
        >>> low, high = icfast.npmle([0, 1, 3, 4], [2, 2, 3, None]).survival_limits(2)
        >>> bool(0 < low < 0.5 < high < 1)
        True
        """
        t = read_times(t)
        return _shaped(self._band.survival_limits(NO_COVARIATES, t.ravel(), None, level), t)

    def quantile_limits(self, q: UserData, level: float = 0.95) -> tuple[Floats, Floats]:
        """Give confidence intervals (low, high) for `quantile`, by inverting `survival_limits`.

        Examples
        --------
        >>> import icfast
        >>> curve = icfast.npmle([0, 1, 2], [1, 2, None], counts=[20, 60, 20])
        >>> [float(limit) for limit in curve.quantile_limits(0.5)]
        [1.0, 2.0]
        """
        q = as_floats(q, "q")
        return _shaped(self._band.quantile_limits(NO_COVARIATES, q.ravel(), None, level), q)

    def restricted_mean_limits(self, t: UserData, level: float = 0.95) -> tuple[Floats, Floats]:
        """Give Wald intervals (low, high) for `restricted_mean`.

        They allow for the curve's bend between visits. The lower limit counts no time after the
        last visit, when the curve is unknown.

        Examples
        --------
        >>> import icfast
        >>> curve = icfast.npmle([0, 1, 2], [1, 2, None], counts=[20, 60, 20])
        >>> [round(float(limit), 2) for limit in curve.restricted_mean_limits(2)]
        [1.27, 1.53]
        """
        t = read_times(t)
        limits = RestrictedMeans(self._band, self.distribution()).with_limits(t.ravel(), level)
        return _shaped(limits[2:], t)

    def at_risk(self, t: UserData) -> Floats:
        """Give the number of subjects under observation and event-free just before t.

        One whose event may have come on either side of t counts by the probability that it had not.

        Examples
        --------
        >>> import icfast
        >>> icfast.npmle([0, 1, 3, 4], [2, 2, 3, None]).at_risk([0, 1.5, 3, 5]).round(6)
        array([4., 3., 2., 0.])
        """
        return at_risk(self.fit, read_times(t))[()]


def _shaped(limits: tuple[Floats, ...], like: Floats) -> tuple[Floats, Floats]:
    low, high = (limit.reshape(like.shape)[()] for limit in limits)
    return low, high
