"""The estimator inside scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest

import icfast
from tests.cohorts import visit_cohort

pytest.importorskip("sklearn")

from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from icfast.integrations.sklearn import IntervalRegressor

LOWER, UPPER, X = visit_cohort(900, 2)
Y = np.c_[LOWER, UPPER]


@pytest.mark.parametrize("family", ["weibull", "gengamma", "spline", "piecewise", "semiparametric"])
def test_is_the_fit(family):
    weights = np.arange(900) % 3
    fit = icfast.fit(LOWER, UPPER, X, family=family, counts=weights)
    model = pickle.loads(pickle.dumps(IntervalRegressor(family).fit(X, Y, weights)))
    assert model.score(X, Y, weights) == pytest.approx(fit.loglik / weights.sum())
    np.testing.assert_allclose(model.predict(X), fit.predict_quantile(X, 0.5)[:, 0])


def test_parallel_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), IntervalRegressor())
    grid = {"intervalregressor__family": ["exponential", "weibull", "lognormal"]}
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2, error_score="raise").fit(X, Y)
    assert search.best_params_ == {"intervalregressor__family": "weibull"}


def test_frames_with_categories_and_missing_bounds():
    frame = pd.DataFrame({"age": X[:, 0], "arm": np.where(X[:, 1] > 0, "a", "b")})
    y = pd.DataFrame({"left": LOWER, "right": UPPER}).replace(np.inf, None).astype("Float64")
    model = IntervalRegressor().fit(frame, y)
    assert list(model.feature_names_in_) == ["age", "arm"]
    assert model.score(frame, y) == pytest.approx(icfast.fit(LOWER, UPPER, frame).loglik / 900)


def test_refusals():
    with pytest.raises(ValueError, match="two columns"):
        IntervalRegressor().fit(X, LOWER)
    with pytest.raises(NotFittedError):
        IntervalRegressor().predict(X)


def test_weights_need_not_be_whole():
    counts = 1 + np.arange(len(X)) % 3
    repeated = IntervalRegressor().fit(X.repeat(counts, axis=0), Y.repeat(counts, axis=0))
    weighted = IntervalRegressor().fit(X, Y, sample_weight=counts / counts.sum())
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, rtol=1e-8)
