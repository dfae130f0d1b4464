"""From a fit to the tables and figures of a paper."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from icfast._typing import UserData
from icfast.fitting import summary
from icfast.models.fitted import Fitted

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Reports(Fitted):
    """The part of `Fit` that tests terms, compares covariate patterns and draws effects."""

    def anova(self) -> pd.DataFrame:
        """Test each term of the model as a whole, adjusted for all the others.

        Returns
        -------
        pandas.DataFrame
            By term: Wald's statistic, its df and p_value. Where the variance has degrees of
            freedom, as a robust one does, p_value is from F on df and df_denominator. A term with
            an infinite coefficient has the likelihood ratio instead. So does a factor with sparse
            levels, with Bartlett's correction or, if they are many, as random effects. Those tests
            need the rows.

        Examples
        --------
        >>> import icfast
        >>> d = {"t": [1, 2, 2, 4, 5, 8], "stage": list("aabbcc")}
        >>> int(icfast.fit("t", "t", "stage", data=d).anova().loc["stage", "df"])
        2
        """
        from icfast.fitting.report_tables import anova

        return anova(self)

    def contrast(self, row_a: UserData, row_b: UserData, level: float = 0.95) -> pd.DataFrame:
        """Compare the covariate pattern `row_a` against `row_b`, as `summary` does a coefficient.

        Parameters
        ----------
        row_a, row_b : dict, data frame or array-like
            Covariates as for a prediction. Columns that neither names are held equal. Either may
            have several rows, which are then compared in turn.
        level : float
            The confidence level.

        Returns
        -------
        pandas.DataFrame
            The columns of `summary`. Covariates that act on several transitions, or also on a
            shape or the cure fraction, give a row for each.

        Examples
        --------
        >>> import icfast
        >>> d = {"t": [1, 2, 2, 4, 5, 7], "stage": list("aabbcc")}
        >>> result = icfast.fit("t", "t", "stage", data=d, family="exponential")
        >>> result.contrast({"stage": "c"}, {"stage": "b"}).time_ratio.round(4).tolist()
        [2.0]
        """
        from icfast.fitting.report_tables import contrast

        return contrast(self, row_a, row_b, level)

    def standardise(
        self,
        at: Mapping[str, UserData],
        data: UserData = None,
        *,
        times: UserData,
        measure: str = "survival",
        contrast: str | None = None,
        level: float = 0.95,
        given: float | None = None,
        counts: UserData = None,
        sampling_weights: UserData = None,
        episodes: tuple[str, str] | None = None,
        id: UserData = None,
    ) -> pd.DataFrame:
        """Average the subjects' predictions, as if all had the covariates in `at`.

        Parameters
        ----------
        at : dict
            The values to set, by column, such as ``{"arm": [0, 1]}``. Several columns give every
            combination.
        data : data frame, optional
            The subjects; by default the fitted ones. They count as a sample, so the spread of
            their covariates adds to the variance.
        times : float or array-like
        measure : {"survival", "restricted_mean", "incidence", "state"}
            The last two average `predict_incidence` and `predict_states` of a multi-state fit.
        contrast : {"difference", "ratio"}, optional
            Compare each later setting against the first.
        level : float
            The confidence level.
        given : float, optional
            A time, such as an age at entry, at which every subject is taken to be event-free.
        counts, sampling_weights : array-like or str, optional
            Of `data`. The fitted rows keep their own.
        episodes, id : optional
            As in `fit`, if `data` has paths of covariates. All must reach the last of `times`.

        Returns
        -------
        pandas.DataFrame
            By any transition or state, then setting and time, in the order given: estimate, se,
            ci_lower and ci_upper, and for a contrast p_value.

        Examples
        --------
        >>> import icfast
        >>> d = {"t": [1, 2, 2, 4, 5, 7], "arm": [0, 0, 0, 1, 1, 1], "age": [7, 5, 6, 6, 4, 5]}
        >>> result = icfast.fit("t", "t", "arm + age", data=d, family="exponential")
        >>> result.standardise({"arm": [0, 1]}, times=[1, 3]).index.tolist()
        [(0, 1.0), (0, 3.0), (1, 1.0), (1, 3.0)]
        """
        from icfast.fitting.report_tables import standardise

        weights = {"counts": counts, "sampling_weights": sampling_weights}
        return standardise(
            self, at, data, times, measure, contrast, level, given, weights, (episodes, id)
        )

    def plot_forest(self, ax: Axes | None = None, *, level: float = 0.95) -> Axes:
        """Draw each coefficient's ratio with its confidence interval, beside their values.

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([1, 2, 0, 3, 4, 2], [3, 5, 2, 6, None, 4], [0, 1, 1, 0, 1, 0])
        >>> result.plot_forest().get_xlabel()
        'Time ratio'
        """
        from icfast.plots.forest import plot_forest

        return plot_forest(summary.table(self, level, False), self.spec.ratio_name, level, ax)

    def plot_effect(
        self,
        name: str,
        values: UserData = None,
        ax: Axes | None = None,
        *,
        data: UserData = None,
        reference: float | None = None,
        at: Mapping[str, UserData] | None = None,
        level: float | None = 0.95,
    ) -> Axes:
        """Draw the ratio against a continuous covariate, splines included, with a pointwise band.

        Parameters
        ----------
        name : str
            The covariate's column.
        values : array-like, optional
            Where to evaluate it; by default over the middle 98% of the subjects.
        ax : matplotlib.axes.Axes, optional
        data : data frame, optional
            The subjects, if the model holds the covariate only as transformed.
        reference : float, optional
            The value at which the ratio is 1; by default the median.
        at : dict, optional
            Values of the covariates that it interacts with. A list gives a curve for each.
        level : float or None
            The confidence level; None draws no band.

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([1, 2, 0, 3, 4, 2], [3, 5, 2, 6, None, 4], {"age": range(50, 56)})
        >>> result.plot_effect("age", reference=50).get_ylabel()
        'Time ratio against age = 50'
        """
        from icfast.plots.effects import plot_effect

        return plot_effect(self, name, values, ax, data, reference, at or {}, level)

    def plot_hazard(
        self,
        X: UserData = None,
        times: UserData = None,
        ax: Axes | None = None,
        *,
        level: float | None = 0.95,
        **row_values: UserData,
    ) -> Axes:
        """Draw the hazard of each row of X, with the pointwise band of `hazard_limits`.

        The times are by default those of the follow-up. A `level` of None leaves out the bands.

        Examples
        --------
        >>> import icfast
        >>> result = icfast.fit([1, 2, 0, 3, 4, 2], [3, 5, 2, 6, None, 4], {"arm": [0, 1] * 3})
        >>> [line.get_label() for line in result.plot_hazard({"arm": [0, 1]}).lines]
        ['arm = 0', 'arm = 1']
        """
        from icfast.plots.effects import plot_hazard

        return plot_hazard(self, X, times, ax, level, row_values)
