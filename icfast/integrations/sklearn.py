"""Estimators for scikit-learn, their scorers, and a score for feature selectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

import icfast
from icfast._extras import require
from icfast._typing import Floats, UserData
from icfast.distributions.base import Distribution
from icfast.fitting.api import fit
from icfast.inputs.aliasing import is_aliased
from icfast.inputs.bounds import as_is, refuse_code_for_open_bound, unmarked
from icfast.inputs.numbers import as_floats
from icfast.inputs.rows import check_length, common_index

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.model_selection import check_cv  # noqa: E402
from sklearn.pipeline import Pipeline  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

BOUNDS = np.dtype([("lower", float), ("upper", float)])


def outcome(lower: UserData, upper: UserData) -> np.ndarray:
    """Pack the bounds as a `y` that every scikit-learn tool passes on.

    Feature selectors and bagging refuse an infinite or missing number in a plain array.

    Examples
    --------
    >>> outcome([1, 2], [3, np.inf])["upper"]
    array([ 3., inf])
    """
    is_trusted, upper = isinstance(upper, as_is), unmarked(upper)
    index = common_index({"lower": lower, "upper": upper})
    lower, upper = as_floats(lower, "lower"), as_floats(upper, "upper")
    check_length("upper", len(upper), "lower", len(lower))
    if len(upper) and not is_trusted:
        refuse_code_for_open_bound(lower, upper, index)
    y = np.empty(len(lower), BOUNDS)
    y["lower"], y["upper"] = lower, upper
    return y


def score_features(X: UserData, y: UserData, family: str = "weibull") -> tuple[Floats, Floats]:
    """Each column's squared score statistic and p-value from `icfast.scan`, for `SelectKBest`.

    Examples
    --------
    >>> y = outcome([1, 2, 3, 4], [2, 3, 4, None])
    >>> int(score_features([[0, 0], [1, 0], [1, 1], [0, 1]], y)[0].argmax())
    1
    """
    table = icfast.scan(fit(*_bounds(y), family=family), X, in_order=True, refit="none")
    return table["z"].to_numpy() ** 2, table["p_value"].to_numpy()


def scorer(metric: str, time: float | None = None) -> Callable[[Any, UserData, UserData], float]:
    """A `scoring=` for searches and cross-validation, from `icfast.metrics`; greater is better.

    Parameters
    ----------
    metric : {"concordance", "auc", "brier", "calibration"}
        The last two are negated. They and "auc" need a `time`, and an estimator with
        ``predict_distribution``, alone or at the end of a pipeline. "concordance" takes any
        estimator that predicts times.
    time : float, optional

    Examples
    --------
    >>> X, y = [[0], [0], [1], [1]], [[1, 1], [2, 2], [3, 3], [4, None]]
    >>> round(scorer("concordance")(IntervalRegressor("exponential").fit(X, y), X, y), 3)
    0.833
    """
    if metric not in ("concordance", "auc", "brier", "calibration"):
        raise ValueError(
            f"metric must be 'concordance', 'auc', 'brier' or 'calibration'; got {metric!r}."
        )
    if (time is None) != (metric == "concordance"):
        raise ValueError("Give a time for 'auc', 'brier' and 'calibration', and for no other.")
    return partial(_score, metric, time)


def _score(metric: str, time: float | None, estimator: Any, X: UserData, y: UserData) -> float:
    measure = partial(getattr(icfast.metrics, metric), *_bounds(y))
    final, columns = _final_step(estimator, X)
    if isinstance(final, PenalisedRegressor) and metric in ("concordance", "auc"):  # in any strata
        return float(measure(final.predict_risk(columns), *([] if time is None else [time])))
    if time is None:
        return float(measure(-np.asarray(estimator.predict(X))))
    if not hasattr(final, "predict_distribution"):
        raise ValueError(f"{metric!r} needs an estimator that has predict_distribution.")
    survival = final.predict_distribution(columns).survival(time)
    return float(measure(-survival, time)) if metric == "auc" else -float(measure(survival, time))


def _final_step(estimator: Any, X: UserData) -> tuple[Any, UserData]:
    """The estimator within any searches and pipelines, and X as it reaches that."""
    while not hasattr(estimator, "predict_distribution"):
        if hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        elif isinstance(estimator, Pipeline):
            X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
        else:
            break
    return estimator, X


class _Regressor(RegressorMixin, BaseEstimator):
    def _check(self, X: UserData) -> None:
        check_is_fitted(self)
        validate_data(self, X, skip_check_array=True, reset=False)

    def predict(self, X: UserData) -> Floats:
        """Predict the median event time."""
        return self.predict_distribution(X).quantile(0.5)

    def predict_distribution(self, X: UserData) -> Distribution:
        """Predict each row's distribution of the event time."""
        raise NotImplementedError

    def score(self, X: UserData, y: UserData, sample_weight: UserData = None) -> float:
        """The mean log-likelihood of these rows; greater is better."""
        return self._mean_loglik(self.predict_distribution(X), y, sample_weight)

    def _mean_loglik(self, by_row: Distribution, y: UserData, sample_weight: UserData) -> float:
        lower, upper = _bounds(y)
        check_length("y", len(lower), "X", by_row.batch_shape[0])
        terms = by_row.log_prob(lower, upper, n_threads=self.n_threads)
        if sample_weight is None:
            return float(terms.mean())
        weights = as_floats(sample_weight, "sample_weight")
        return float(np.average(np.where(weights == 0, 0.0, terms), weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        tags.input_tags.sparse = True
        return tags


class IntervalRegressor(_Regressor):
    """`icfast.fit` for pipelines and searches. `y` is an `outcome`, or two columns of bounds.

    Parameters
    ----------
    family, model, df, knots, n_threads
        As in `icfast.fit`; `df` and `knots` are for the families that take them.

    Attributes
    ----------
    fit_ : icfast.Fit
    coef_ : numpy.ndarray
    aliased_ : numpy.ndarray
        The positions of numeric columns that a constant and the columns before them determine,
        such as the last of a one-hot encoding. `fit_` leaves them out, and their `coef_` is 0.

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
        given = {"df": self.df, "knots": self.knots, "model": self.model}
        used = slice(None) if sample_weight is None else np.asarray(sample_weight) > 0
        options = {name: value for name, value in given.items() if value is not None}
        if sample_weight is not None:
            weights = as_floats(sample_weight, "sample_weight")
            options["sampling_weights" if (weights % 1).any() else "counts"] = weights
        options |= {"family": self.family, "n_threads": self.n_threads}
        lower, upper = _bounds(y)
        self.aliased_ = np.empty(0, int)
        try:
            self.fit_ = fit(lower, upper, X, **options)
        except ValueError:
            self.aliased_ = _aliased_columns(X, used)
            if not len(self.aliased_):
                raise
            self.fit_ = fit(lower, upper, self._without_aliased(X), **options)
        self.coef_ = np.insert(self.fit_.coef, self.aliased_ - np.arange(len(self.aliased_)), 0)
        return self

    def predict_distribution(self, X: UserData) -> Distribution:
        """Predict each row's distribution of the event time."""
        self._check(X)
        return self.fit_.distribution(self._without_aliased(X))

    def _without_aliased(self, X: UserData) -> UserData:
        return np.delete(_dense(X), self.aliased_, axis=1) if len(self.aliased_) else X


class PenalisedRegressor(_Regressor):
    """`icfast.fit_path` for pipelines and searches. It keeps the signature, and no subject's data.

    Parameters
    ----------
    alpha : float, optional
        The penalty; by default the best by cross-validation.
    cv : int, splitter or list of splits
        The folds that choose it. Each row must be held out once.
    l1_ratio, unpenalised, family, model, df, knots, random_state, n_threads
        As in `icfast.fit_path`, where `random_state` is `rng`.

    Attributes
    ----------
    signature_ : icfast.Signature
    coef_ : numpy.ndarray
    alpha_ : float

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(80, 200))
    >>> times = np.exp(X[:, 3]) * np.random.default_rng(1).weibull(2, 80)
    >>> int(PenalisedRegressor().fit(X, outcome(times, times)).coef_.argmax())
    3
    """

    def __init__(
        self,
        alpha: float | None = None,
        *,
        l1_ratio: float = 1.0,
        cv: Any = 5,
        unpenalised: UserData = None,
        family: str = "weibull",
        model: str | None = None,
        df: int | None = None,
        knots: UserData = None,
        random_state: Any = 0,
        n_threads: int | None = None,
    ) -> None:
        self.alpha, self.l1_ratio, self.cv, self.unpenalised = alpha, l1_ratio, cv, unpenalised
        self.family, self.model, self.df, self.knots = family, model, df, knots
        self.random_state, self.n_threads = random_state, n_threads

    def fit(
        self, X: UserData, y: UserData, sample_weight: UserData = None, strata: UserData = None
    ) -> Self:
        """Fit the model, with `strata` as in `icfast.fit_path`.

        The weights are its `sampling_weights`, whole or not. As `counts` they would put copies of
        a subject on both sides of a split, which rewards overfitting.
        """
        validate_data(self, X, skip_check_array=True)
        given = {name: value for name, value in self.get_params(False).items() if value is not None}
        alpha, given["rng"] = given.pop("alpha", None), given.pop("random_state", None)
        if alpha is not None:
            given |= {"alphas": [alpha], "cv": None}
        elif "cv" in given:
            given["cv"] = _fold_labels(self.cv, X, y)
        weights = None if sample_weight is None else as_floats(sample_weight, "sample_weight")
        path = icfast.fit_path(*_bounds(y), X, sampling_weights=weights, strata=strata, **given)
        self.signature_, self.coef_, self.alpha_ = path.signature(), path.coef, path.alpha
        return self

    def predict(self, X: UserData, strata: UserData = None) -> Floats:
        """Predict the median event time."""
        return self.predict_distribution(X, strata).quantile(0.5)

    def predict_distribution(self, X: UserData, strata: UserData = None) -> Distribution:
        """Predict each row's distribution of the event time."""
        self._check(X)
        return self.signature_.distribution(X, strata=strata)

    def predict_risk(self, X: UserData, strata: UserData = None) -> Floats:
        """Give each row's risk score, which is greater for earlier events, in any stratum."""
        self._check(X)
        return self.signature_.predict_risk(X, strata=strata)

    def score(
        self, X: UserData, y: UserData, sample_weight: UserData = None, strata: UserData = None
    ) -> float:
        """The mean log-likelihood of these rows; greater is better."""
        return self._mean_loglik(self.predict_distribution(X, strata), y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _fold_labels(cv: Any, X: UserData, y: UserData) -> Any:
    """`cv` as `fit_path` takes it, from a splitter or a list of splits."""
    is_list = np.iterable(cv) and (isinstance(cv, Iterator) or np.iterable(next(iter(cv), 0)))
    if not (is_list or hasattr(cv, "split")):
        return cv
    n, tests = len(_bounds(y)[0]), [test for _, test in check_cv(cv).split(X)]
    if not np.array_equal(np.sort(held_out := np.concatenate(tests)), np.arange(n)):
        raise ValueError("cv must hold out every row exactly once, as KFold does.")
    return np.repeat(np.arange(len(tests)), [*map(len, tests)])[held_out.argsort()]


def _dense(X: UserData) -> Floats:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, float)


def _aliased_columns(X: UserData, rows: Any) -> np.ndarray:
    try:
        columns = _dense(X)[rows]
    except (TypeError, ValueError, IndexError):  # categories, or input that `fit` has explained
        return np.empty(0, int)
    if columns.ndim != 2 or len(columns) <= columns.shape[1] or not np.isfinite(columns).all():
        return np.empty(0, int)  # with too few rows, any choice of columns would be arbitrary
    return np.flatnonzero(is_aliased(columns))


def _bounds(y: UserData) -> tuple[Floats, UserData]:
    if getattr(getattr(y, "dtype", None), "names", None) == BOUNDS.names:
        return y["lower"], as_is(y["upper"])  # checked whole, as a fold may have no open row
    bounds = as_floats(y, "y")
    if bounds.ndim != 2 or bounds.shape[1] != 2:
        raise ValueError(
            "y must be outcome(lower, upper), or have two columns, the lower and the upper "
            f"bounds; got shape {bounds.shape}."
        )
    return bounds[:, 0], bounds[:, 1]
