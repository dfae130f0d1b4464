"""A scikit-learn estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from icfast._extras import require
from icfast._typing import Floats, UserData
from icfast.distributions.base import Distribution
from icfast.fitting.api import fit
from icfast.inputs.numbers import as_floats
from icfast.inputs.rows import check_length

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class IntervalRegressor(RegressorMixin, BaseEstimator):
    """`icfast.fit` for pipelines and searches. `y` is an (n, 2) array of lower and upper bounds.

    Parameters
    ----------
    family, model, df, knots, n_threads
        As in `icfast.fit`; `df` and `knots` are for the families that take them.

    Attributes
    ----------
    fit_ : icfast.Fit
    coef_ : numpy.ndarray

    Examples
    --------
    >>> X, y = [[0], [0], [1], [1]], [[1, 1], [3, 3], [2, 2], [4, None]]
    >>> IntervalRegressor("exponential").fit(X, y).predict([[0], [1]]).round(2)  # (2, 6) log 2
    array([1.39, 4.16])
    """

    def __init__(
        self,
        family: str = "weibull",
        *,
        model: str | None = None,
        df: int | None = None,
        knots: UserData = None,
        n_threads: int | None = None,
    ) -> None:
        self.family, self.model, self.n_threads = family, model, n_threads
        self.df, self.knots = df, knots

    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Self:
        """Fit the model. Whole weights are `counts`; any others are `sampling_weights`."""
        validate_data(self, X, skip_check_array=True)
        given = {"df": self.df, "knots": self.knots}
        if sample_weight is not None:
            weights = as_floats(sample_weight, "sample_weight")
            given["sampling_weights" if (weights % 1).any() else "counts"] = weights
        self.fit_ = fit(
            *_bounds(y),
            X,
            family=self.family,
            model=self.model,
            n_threads=self.n_threads,
            **{name: value for name, value in given.items() if value is not None},
        )
        self.coef_ = self.fit_.coef
        return self

    def predict(self, X: UserData) -> Floats:
        """Predict the median event time."""
        return self.predict_distribution(X).quantile(0.5)

    def predict_distribution(self, X: UserData) -> Distribution:
        """Predict each row's distribution of the event time."""
        check_is_fitted(self)
        validate_data(self, X, skip_check_array=True, reset=False)
        return self.fit_.distribution(X)

    def score(self, X: UserData, y: UserData, sample_weight: UserData = None) -> float:
        """The mean log-likelihood of these rows; greater is better."""
        by_row, (lower, upper) = self.predict_distribution(X), _bounds(y)
        check_length("y", len(lower), "X", by_row.batch_shape[0])
        terms = by_row.log_prob(lower, upper, n_threads=self.n_threads)
        if sample_weight is None:
            return float(terms.mean())
        weights = as_floats(sample_weight, "sample_weight")
        return float(np.average(np.where(weights == 0, 0.0, terms), weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        return tags


def _bounds(y: UserData) -> tuple[Floats, Floats]:
    bounds = as_floats(y, "y")
    if bounds.ndim != 2 or bounds.shape[1] != 2:
        raise ValueError(
            f"y must have two columns, the lower and the upper bounds; got shape {bounds.shape}."
        )
    return bounds[:, 0], bounds[:, 1]
