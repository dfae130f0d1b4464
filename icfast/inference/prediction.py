"""What a fit predicts for new rows, and the confidence intervals of those predictions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from icfast._typing import Floats, UserData
from icfast.distributions.base import Distribution
from icfast.inference import cure, delta
from icfast.inference.delta import Quantity
from icfast.inference.derived import Derived, read_grid
from icfast.inference.levels import normal_quantile
from icfast.inputs.encoding import NewRows
from icfast.models.base import Model
from icfast.models.cure.hazards import logit_design
from icfast.models.estimate import Estimate
from icfast.models.fitted import Fitted

FARTHEST = 16.0  # in log time; a quantile's interval that reaches this far is unbounded
MAX_STEPS = 30


class Predictions(Derived):
    """The predicting half of `Fit`."""

    def distribution(
        self, X: UserData = None, *, given: UserData = None, **row_values: UserData
    ) -> Distribution:
        """Give each row's distribution of the event time.

        Parameters
        ----------
        X : array-like or data frame, optional
            Covariates in the form that was fitted; a frame is encoded as the fitted one was.
        given : float or array-like, optional
            Condition on no event until this time.
        **row_values
            Such as `offset`, `strata`, `ancillary` and `cure`, where the fit had them and they
            are not columns of X.

        Returns
        -------
        Distribution
            With one set of parameters a row.

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([1, 2, 0, 3, 4, 2], [3, 5, 2, 6, None, 4], [0, 1, 1, 0, 1, 0])
        >>> result.distribution([0, 1]).mean().shape
        (2,)
        """
        rows, given = self._new_rows(X, given, row_values)
        distribution = self.spec.distribution(self.estimate, rows)
        return distribution if given is None else distribution.given(given[:, 0])

    def predict_survival(
        self, X: UserData, times: UserData, *, given: UserData = None, **row_values: UserData
    ) -> Floats:
        """Predict the probability of no event by each time, as an array of rows by times.

        `X` (None without covariates), `given` and `row_values` are as in `distribution`.

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([0, 1, 2], [2, 3, None], family="exponential")
        >>> result.predict_survival(None, [2, 4]).round(4)  # 3/7 and its square
        array([[0.4286, 0.1837]])
        """
        by_row, times = (
            self._by_row(*self._new_rows(X, given, row_values)),
            read_grid(times, "times"),
        )
        return self._point(lambda at: by_row(at).survival(times))

    def predict_quantile(
        self, X: UserData, q: UserData, *, given: UserData = None, **row_values: UserData
    ) -> Floats:
        """Predict the time by which a proportion q have had the event, as an array of rows by q.

        `X` (None without covariates), `given` and `row_values` are as in `distribution`.

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([0, 1, 2], [2, 3, None], family="exponential")
        >>> result.predict_quantile(None, 4 / 7).round(4)
        array([[2.]])
        """
        by_row, q = self._by_row(*self._new_rows(X, given, row_values)), read_grid(q, "q")
        if self.spec.limit is not None and self.spec.has_density:
            return self._point(lambda at: _quantiles_at_limit(self.spec, at, by_row, q))
        return self._point(lambda at: by_row(at).quantile(q))

    def predict_cure(self, X: UserData = None, **row_values: UserData) -> Floats:
        """Predict each row's probability of never having the event, under a cure model.

        `X` and `row_values` are as in `distribution`.

        Examples
        --------
        >>> import icfast
        >>> lower, upper = [0, 1, 2, 3, 12], [1, 2, 3, 4, None]
        >>> result = icfast.fit(lower, upper, counts=[10, 25, 15, 5, 45], cure="1")
        >>> result.predict_cure().round(2)
        array([0.45])
        """
        return self._point(self._cure_fraction(X, row_values))

    def cure_limits(
        self, X: UserData = None, level: float = 0.95, **row_values: UserData
    ) -> tuple[Floats, Floats]:
        """Give a confidence interval for `predict_cure`. A fit's is from the profile likelihood.

        It reaches 0 where the follow-up is too short to tell cure from late events.

        Examples
        --------
        >>> import icfast
        >>> lower, upper = [0, 1, 2, 3, 12], [1, 2, 3, 4, None]
        >>> result = icfast.fit(lower, upper, counts=[10, 25, 15, 5, 45], cure="1")
        >>> [end.round(2) for end in result.cure_limits()]
        [array([0.35]), array([0.55])]
        """
        if isinstance(self, Fitted):
            return cure.profile_limits(self, self.spec.encoding.encode(X, **row_values), level)
        return self._limits(self._cure_fraction(X, row_values), level, "logit")

    def survival_limits(
        self,
        X: UserData,
        times: UserData,
        level: float = 0.95,
        *,
        given: UserData = None,
        **row_values: UserData,
    ) -> tuple[Floats, Floats]:
        """Give pointwise confidence intervals (low, high) for `predict_survival`.

        They come from the delta method on the log cumulative hazard, so they stay in [0, 1].

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([0, 1, 2], [2, 3, None], family="exponential")
        >>> low, high = result.survival_limits(None, 2)
        >>> bool(low[0, 0] < 3 / 7 < high[0, 0])
        True
        """
        rows, given = self._new_rows(X, given, row_values)
        times = read_grid(times, "times")
        if not self.spec.has_density:
            limits = tuple(self._semiparametric(rows, given, level).survival(times))
        else:
            low, high = self._cumulative_limits(rows, times, given, level)
            limits = np.exp(-high), np.exp(-low)
        return self._for_few_events(
            rows, given, level, lambda d: d.survival(times), limits, times < np.inf
        )

    def quantile_limits(
        self,
        X: UserData,
        q: UserData,
        level: float = 0.95,
        *,
        given: UserData = None,
        **row_values: UserData,
    ) -> tuple[Floats, Floats]:
        """Give confidence intervals (low, high) for `predict_quantile`.

        They come from the delta method on the log of the time since the origin, or since
        `given`; on the whole line without `given`, on time itself. An infinite quantile below
        q = 1 has the interval of all possible times. A spline or piecewise fit, whose curve
        bends, gives the times at which `survival_limits` include 1 - q.

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([0, 1, 2], [2, 3, None], family="exponential")
        >>> low, high = result.quantile_limits(None, 4 / 7)
        >>> bool(low[0, 0] < 2 < high[0, 0])
        True
        """
        rows, given = self._new_rows(X, given, row_values)
        q = read_grid(q, "q")
        limits = self._quantile_limits(rows, q, given, level)
        never = np.where(q == 0, limits[1], np.inf)
        return self._for_few_events(rows, given, level, lambda d: d.quantile(q), limits, never)

    def _quantile_limits(
        self, rows: NewRows, q: Floats, given: Floats | None, level: float
    ) -> tuple[Floats, Floats]:
        if not self.spec.has_density:
            return tuple(self._semiparametric(rows, given, level).quantile(q))
        fitted = self._by_row(rows, given)(self.estimate)
        times = fitted.quantile(q)
        origin = self._origin(given)
        if self.estimate.boundary is not None and times.size:
            return self._inverted_limits(rows, q, times, given, level)
        if (of_hazard := self._hazard_half_width(rows, times, given, level)) is None:
            low, high = self._time_limits(rows, given, lambda d: d.quantile(q), level)
            return np.where(q == 1, times, low), np.where(q == 0, times, high)
        with np.errstate(all="ignore"):
            half_width, wait = of_hazard / fitted.hazard(times), times - origin
            low, high = (
                np.where(
                    np.isfinite(origin),
                    origin + wait * np.exp(side * half_width / wait),
                    times + side * half_width,
                )
                for side in (-1, 1)
            )
        low, high = np.where(times == np.inf, origin, low), np.where(times == np.inf, times, high)
        certain = (q == 0) | (q == 1) | (times == origin)
        return np.where(certain, times, low), np.where(certain, times, high)

    @np.errstate(all="ignore")
    def _cumulative_limits(
        self, rows: NewRows, times: Floats, given: Floats | None, level: float
    ) -> tuple[Floats, Floats]:
        by_row = self._by_row(rows, given)
        hazard = by_row(self.estimate).cumulative_hazard(times)
        of_hazard = self._hazard_half_width(
            rows, np.broadcast_to(times, hazard.shape), given, level
        )
        is_rounded = (hazard == 0) | (hazard == np.inf)  # which at a limit may hide an open end
        if of_hazard is None or (self.spec.limit is not None and is_rounded.any()):
            return self._limits(lambda at: by_row(at).cumulative_hazard(times), level, "log", rows)
        half_width = np.where(is_rounded, 0.0, of_hazard / hazard)
        return hazard * np.exp(-half_width), hazard * np.exp(half_width)

    @np.errstate(all="ignore")
    def _inverted_limits(
        self, rows: NewRows, q: Floats, times: Floats, given: Floats | None, level: float
    ) -> tuple[Floats, Floats]:
        """The nearest times at which a limit of survival is 1 - q (Brookmeyer and Crowley 1982).

        Each is bracketed from within, on the log of the time since the origin, and then found by
        the Illinois rule.
        """
        origin, side = self._origin(given), np.repeat([-1.0, 1.0], len(q))
        times, q = np.tile(times, 2), np.tile(q, 2)
        is_inside, target = (times > origin) & (times < np.inf), -np.log1p(-q)
        wait = np.where(is_inside, times - origin, 1.0)

        def beyond(distance: Floats) -> Floats:
            """Positive once the interval no longer holds 1 - q."""
            low, high = self._cumulative_limits(
                rows, origin + wait * np.exp(side * distance), given, level
            )
            return np.fmin(side * np.log(np.where(side > 0, low, high) / target), 10.0).clip(-10.0)

        near, far = np.zeros(times.shape), np.full(times.shape, np.inf)
        at_near, at_far, last = beyond(near), np.ones(times.shape), np.zeros(times.shape)
        distance, is_open = near, is_inside & (at_near < 0)
        for _ in range(MAX_STEPS):
            if not is_open.any():
                break
            between = near + (far - near) * at_near / (at_near - at_far)
            # At first, as if the cumulative hazard were in proportion to time.
            outwards = np.maximum(4 * near, np.minimum(-at_near, FARTHEST / 4**4))
            distance = np.where(is_open, np.where(far < np.inf, between, outwards), distance)
            found = beyond(distance)
            passed, again = found > 0, np.where((np.sign(found) == last) & (far < np.inf), 0.5, 1.0)
            near, at_near = np.where(passed, [near, at_near * again], [distance, found])
            far, at_far = np.where(passed, [distance, found], [far, at_far * again])
            last, is_open = np.sign(found), is_open & (abs(found) > 1e-7) & (near < FARTHEST)
        distance = np.where(is_inside & (near < FARTHEST), distance, np.inf)
        ends = np.where((q == 0) | (q == 1), times, origin + wait * np.exp(side * distance))
        return ends[:, side < 0], ends[:, side > 0]

    def _cure_fraction(self, X: UserData, row_values: dict[str, UserData]) -> Quantity:
        design = logit_design(self.spec, self.spec.encoding.encode(X, **row_values))
        return lambda at: cure.as_fraction(design @ at.theta)

    def _hazard_half_width(
        self, rows: NewRows, times: Floats, given: Floats | None, level: float
    ) -> Floats | None:
        """By the model's own shortcut, where that is all that the delta method would do."""
        if not self._is_normal() or self.variance.moments is not None:
            return None
        if given is not None:
            given = np.broadcast_to(given, (len(times), 1))
        se = self.spec.cumulative_hazard_se(self.estimate, self.variance.cov, rows, times, given)
        return None if se is None else normal_quantile(level) * se


@np.errstate(all="ignore")
def _quantiles_at_limit(
    model: Model, estimate: Estimate, by_row: Callable[[Estimate], Distribution], q: Floats
) -> Floats:
    """Infinite where they move with the limit, and it has left the row no risk at ordinary times:
    by the median that the row had before the parameters set out."""
    limit, theta, fitted = model.limit, estimate.theta, by_row(estimate)
    assert limit is not None
    times, travelled = fitted.quantile(q), (theta - model.rough_start())[limit.at]
    ordinary = by_row(estimate.at(theta - travelled @ limit.directions)).quantile(np.array([0.5]))
    moved = by_row(estimate.at(theta + limit.any_direction)).quantile(q)
    is_spared = fitted.survival(np.nan_to_num(ordinary)) > 1 - delta.DRIFT
    return np.where(is_spared & ~np.isclose(moved, times, delta.DRIFT, 0.0), np.inf, times)
