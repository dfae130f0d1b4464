"""State probabilities and cumulative incidence, with intervals by the delta method on the logit.

se(logit p) = se(p) / (p (1 - p)), with se(p)^2 = g' V g for the gradient g of p (Oehlert 1992).
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from icfast._typing import UserData
from icfast.inference.delta import remembered
from icfast.inference.derived import read_grid
from icfast.inference.levels import normal_quantile, t_quantile
from icfast.inference.prediction import Predictions
from icfast.inference.printing import level_line, title, variance_line
from icfast.models.multistate.probabilities import probabilities, state_probabilities

if TYPE_CHECKING:
    import pandas as pd


class StatePredictions(Predictions):
    """What a fit, its bootstrap and its posterior predict of several transitions."""

    def predict_states(
        self,
        X: UserData,
        times: UserData,
        level: float = 0.95,
        *,
        given: UserData = None,
        **row_values: UserData,
    ) -> pd.DataFrame:
        """Predict the probability of being in each state, with pointwise confidence intervals.

        Parameters
        ----------
        X : array-like or data frame
            Covariates in the form that was fitted, or None without any.
        times : float or array-like
        level : float
            The confidence level.
        given : float or array-like, optional
            The time, such as an age at entry, at which the subject is in the initial state.
        **row_values
            Such as `strata`, where the fit had them and they are not columns of X.

        Returns
        -------
        pandas.DataFrame
            row, time, state, estimate, se, ci_lower and ci_upper. The states are "event_free" and
            each cause, whose probability is its cumulative incidence; or "well", "ill" and "dead".

        Examples
        --------
        >>> import icfast
        >>> t, cause = [1, 2, 3, 4], ["a", "b", "b", "b"]
        >>> result = icfast.fit_competing(t, t, cause=cause, family="exponential")
        >>> result.predict_states(None, 1000).estimate.round(4).tolist()
        [0.0, 0.25, 0.75]
        """
        return self._states(X, times, level, given, row_values, incidence=False)

    def predict_incidence(
        self,
        X: UserData,
        times: UserData,
        level: float = 0.95,
        *,
        given: UserData = None,
        **row_values: UserData,
    ) -> pd.DataFrame:
        """Predict the probability of having made each transition: its cumulative incidence.

        That of "illness" includes subjects who have since died. The arguments and the table are
        those of `predict_states`, with the column transition in place of state.

        Examples
        --------
        >>> import icfast
        >>> t, cause = [1, 2, 3, 4], ["a", "b", "b", "b"]
        >>> result = icfast.fit_competing(t, t, cause=cause, family="exponential")
        >>> result.predict_incidence(None, 1000).estimate.round(4).tolist()
        [0.25, 0.75]
        """
        return self._states(X, times, level, given, row_values, incidence=True)

    def _states(
        self,
        X: UserData,
        times: UserData,
        level: float,
        given: UserData,
        row_values: dict[str, Any],
        incidence: bool,
    ) -> pd.DataFrame:
        import pandas as pd

        from icfast.inference.tables import Table

        rows, start = self._new_rows(X, given, row_values)
        times = read_grid(times, "times")
        start = np.zeros((1, 1)) if start is None else np.maximum(start, 0.0)
        if (start == np.inf).any():
            raise ValueError("given must be finite.")
        start = np.broadcast_to(start, (len(start) if len(rows) == 1 else len(rows), 1))
        model = self.spec.as_multistate()
        names, p, rest, se, df = state_probabilities(
            model, self.estimate, self.variance, rows, times, start, incidence
        )
        if np.isnan(p + rest).any():
            raise ValueError(
                "The hazards of these rows are too extreme to compute with, as the fit has "
                "infinite estimates or the covariates are far from its own. Check X, or use a "
                "simpler family or fewer covariates."
            )
        with np.errstate(all="ignore"):
            factor = np.exp(np.where(se > 0, t_quantile(level, df) * se / p / rest, 0.0))
            low, high = (np.where(p > 0, p / (p + rest * k), 0.0) for k in (factor, 1 / factor))
        estimate = p / (p + rest)
        if not self._is_normal():
            quantity = remembered(
                lambda at: probabilities(model, at, rows, times, start, incidence)
            )
            estimate, (low, high) = (
                self._point(quantity),
                self._limits(quantity, level, "logit", rows),
            )
        if not self._has_wald_errors():
            se = (high - low) / (2 * normal_quantile(level))  # the one that the interval implies
        keys = pd.MultiIndex.from_product(
            [range(len(start)), times, names],
            names=["row", "time", "transition" if incidence else "state"],
        )
        columns = {"estimate": estimate, "se": se, "ci_lower": low, "ci_upper": high}
        table = pd.DataFrame({k: x.ravel() for k, x in columns.items()}, keys).reset_index()
        return Table.of([title(self.spec), self._interval_line(level)], table)

    def _interval_line(self, level: float) -> str:
        return f"{variance_line(self.variance)}; {level_line(level)}"
