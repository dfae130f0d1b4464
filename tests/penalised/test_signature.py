"""Signatures, missing values and strata in penalised fits."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import icfast
from icfast.integrations.sklearn import PenalisedRegressor, outcome, scorer
from tests.cohorts import visit_cohort

LOWER, UPPER, GENES = visit_cohort(150, 2)
GENES = np.c_[GENES, np.random.default_rng(1).normal(size=(150, 58))]
FRAME = pd.DataFrame(GENES).add_prefix("g").assign(site=np.array([*"abc"])[np.arange(150) % 3])
ONE = {"alphas": [0.15], "cv": None}


def whole_prediction(path, X):
    """A Weibull curve from every column, as the path's own coefficients give it."""
    reference = path.predict_survival(X[:1], 1.0)[0, 0]
    return reference ** np.exp((X - X[0]) @ path.coef)


@pytest.mark.parametrize("named", [False, True])
def test_a_saved_signature_needs_only_its_own_columns(named, tmp_path):
    X = FRAME.drop(columns="site") if named else GENES
    path = icfast.fit_path(LOWER, UPPER, X, model="ph", **ONE)
    path.save(tmp_path / "signature.json")
    loaded, used = icfast.load(tmp_path / "signature.json"), np.flatnonzero(path.coef)
    assert 0 < len(used) < 10 and loaded.columns == [path.names[j] for j in used]
    assert_array_equal(loaded.coef, path.coef[used])
    own = dict(zip(loaded.columns, GENES[:, used].T, strict=True))
    for new in (X, GENES, GENES[:, used], own, FRAME.drop(columns="site")):
        assert_allclose(loaded.predict_survival(new, 1.0)[:, 0], whole_prediction(path, GENES))
    assert_allclose(path.predict_survival(own, 1.0), loaded.predict_survival(own, 1.0))
    with pytest.raises(ValueError, match="no valid standard errors"):
        loaded.survival_limits(own, 1.0)


def stored_numbers(signature, folder):
    signature.save(folder / "signature.json")
    numbers = []
    json.loads((folder / "signature.json").read_text(), parse_float=numbers.append)
    return np.array(numbers, float)


@pytest.mark.parametrize("family", ["weibull", "normal", "gompertz", "spline", "piecewise"])
@pytest.mark.parametrize("exact", [False, True])
def test_a_signature_holds_no_subjects_values(family, exact, tmp_path):
    rng = np.random.default_rng(3)
    data = FRAME[:101].assign(dose=rng.lognormal(size=101))
    data.loc[7, "g4"] = np.nan
    lower = rng.weibull(2, 101) * np.exp(data.g0.to_numpy() / 2)
    upper, entry = lower * (1 if exact else 1.3), lower * rng.random(101) / 2
    formula = "ns(g0, df=3) + bs(np.log(dose), df=4) + cr(scale(g2), df=3) + ns(x=g3, df=2) + g4"
    options = {"data": data, "entry": entry, "missing": "drop", "family": family}
    signature = icfast.fit_path(
        lower, upper, formula, alphas=[1e-3], cv=None, **options
    ).signature()
    own = np.c_[lower, upper, entry, data[["g0", "g3", "g4"]], np.log(data.dose)]
    assert len(signature.columns) == 5
    assert not np.isclose(stored_numbers(signature, tmp_path)[:, None], own.ravel(), 1e-9, 0).any()
    assert len(pickle.dumps(signature)) < 5000


def test_given_knots_and_shared_times_are_kept(tmp_path):
    formula = "bs(g0, knots=[0.1234], lower_bound=-3.777, upper_bound=3.888)"
    bounds = np.floor(LOWER * 3).clip(max=4) / 7, np.ceil(UPPER * 3) / 7
    bounds[1][bounds[1] > 4.5 / 7] = np.inf
    path = icfast.fit_path(*bounds, formula, data=FRAME, family="spline", alphas=[0.0], cv=None)
    fit = icfast.fit(*bounds, formula, data=FRAME, family="spline")
    assert_allclose(path.coef, fit.coef, atol=1e-5)
    assert np.isin([0.1234, -3.777, 3.888, 1 / 7], stored_numbers(path.signature(), tmp_path)).all()


@pytest.mark.parametrize("family", ["weibull", "normal", "gompertz", "spline", "piecewise"])
@pytest.mark.parametrize("term", ["rare", "scale(rare)"])
def test_a_lone_carriers_value_cannot_be_worked_out(family, term, tmp_path):
    carrier = np.arange(150) == np.flatnonzero((LOWER > 0) & (UPPER < np.inf))[0]
    data = FRAME.assign(rare=7.123 * carrier)
    options = {"data": data, "family": family, "strata": None if family == "normal" else "site"}
    path = icfast.fit_path(LOWER, UPPER, f"g0 + {term}", alphas=[1e-3], cv=None, **options)
    numbers = stored_numbers(path.signature(), tmp_path)
    moments = np.array([data.rare.mean(), data.rare.std(), data.rare.std(ddof=0)])
    assert not np.isclose(numbers[:, None], [*moments, *1 / moments], 1e-3).any()
    loaded = icfast.load(tmp_path / "signature.json")
    assert_allclose(loaded.predict_survival(data, 1.0), path.predict_survival(data, 1.0))
    assert_allclose(loaded.coef, path.coef)
    assert loaded.summary().coef_per_sd.isna().to_dict() == {"g0": False, term: True}


def test_terms_keep_their_coding():
    formula = "g5 + poly(g0, 3) + g6 + site + g1 + site:g1 + g7"
    options = {"data": FRAME, "unpenalised": ["site"], "model": "ph", **ONE}
    path = icfast.fit_path(LOWER, UPPER, formula, **options)
    signature, whole = path.signature(), icfast.fit(LOWER, UPPER, formula, data=FRAME)
    assert sorted(signature.columns) == ["g0", "g1", "site"]
    hazards = -np.log(signature.predict_survival(FRAME[signature.columns], 1.0)[:, 0])
    assert_allclose(np.ptp(np.log(hazards) - whole.cohort.X @ path.coef), 0, atol=1e-9)


def test_a_signature_without_features():
    path = icfast.fit_path(LOWER, UPPER, GENES, alphas=[9.0], cv=None)
    null = icfast.fit(LOWER, UPPER).predict_survival(None, 1.0)
    for new in (GENES[:4], FRAME[:4].drop(columns="site")):
        assert_allclose(path.predict_survival(new, 1.0), null.repeat(4, axis=0))


@pytest.mark.parametrize("convert", [np.copy, pd.DataFrame])
def test_missing_features_take_their_means(convert):
    gaps, counts = np.random.default_rng(2).random(GENES.shape) < 0.1, 1 + np.arange(150) % 2
    means = np.average(GENES, axis=0, weights=counts[:, None] * ~gaps)
    given, filled = convert(np.where(gaps, np.nan, GENES)), np.where(gaps, means, GENES)
    ours, theirs = (icfast.fit_path(LOWER, UPPER, X, counts=counts, **ONE) for X in (given, filled))
    assert_allclose(ours.coef, theirs.coef, atol=1e-9)
    assert_allclose(ours.predict_survival(given, 1.0), theirs.predict_survival(filled, 1.0))
    assert ours.n_filled == gaps.sum() == np.isnan(np.asarray(given)).sum()
    assert "missing values were replaced" in repr(ours)
    for options in ({"missing": "raise"}, {"unpenalised": [True] + [False] * 59}):
        with pytest.raises(ValueError, match="missing"):
            icfast.fit_path(LOWER, UPPER, given, **ONE | options)
    with pytest.raises(ValueError, match="infinite"):
        icfast.fit_path(LOWER, UPPER, convert(np.where(gaps, np.inf, GENES)), **ONE)


@pytest.mark.parametrize("family", ["weibull", "loglogistic", "gompertz", "spline", "piecewise"])
@pytest.mark.parametrize("width", [2, 12])
def test_strata_end_at_the_stratified_fit(family, width, knots_of_fit):
    options = {"data": FRAME, "strata": "site", "family": family}
    columns = list(FRAME.columns[:width])
    path = icfast.fit_path(LOWER, UPPER, columns, alphas=[0.05, 0.0], cv=None, **options)
    fit = icfast.fit(LOWER, UPPER, columns, model=path.model, **options)
    assert_allclose(path.coefs[-1], fit.coef, atol=1e-6)
    assert_allclose(
        path.predict_survival(FRAME, 1.0, alpha=0), fit.predict_survival(FRAME, 1.0), atol=1e-6
    )


def test_accelerated_strata_are_refused():
    with pytest.raises(ValueError, match="proportional hazards or odds"):
        icfast.fit_path(LOWER, UPPER, GENES, strata=FRAME.site, model="aft")


def test_the_estimator_is_the_path():
    y, path = outcome(LOWER, UPPER), icfast.fit_path(LOWER, UPPER, GENES)
    model = clone(PenalisedRegressor()).fit(GENES, y)
    assert_allclose(model.predict(GENES), path.predict_quantile(GENES, 0.5)[:, 0])
    assert model.alpha_ == path.alpha and len(pickle.dumps(model)) < GENES.nbytes / 10
    search = GridSearchCV(model, {"alpha": [0.1, 9.0]}, scoring=scorer("concordance"), cv=3)
    assert search.fit(GENES, y).best_params_ == {"alpha": 0.1}
    assert path.plot_cv().get_ylabel().startswith("Held-out")


class OneTarget(PenalisedRegressor):
    """scikit-learn's checks give a number for each row, of any sign."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, self.bounds(y), sample_weight)

    def score(self, X, y):
        return super().score(X, self.bounds(y))

    def bounds(self, y):
        return np.exp(np.asarray(y, float).reshape(-1, 1) / 3) * [0.95, 1.05]

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = False, True
        return tags


# These want scikit-learn's own messages or exceptions, R squared, or a y of one column; or refuse
# a 1-D X, which icfast takes; or pass an object that forbids NumPy's functions.
OTHER_CONVENTIONS = (
    *("complex_data", "dtype_object", "empty_data", "1sample", "predict1d", "y_none"),
    *("regressors_train", "supervised_y", "fit1d", "data_not_an_array", "array_api"),
)


def test_scikit_learns_estimator_checks():
    checks = estimator_checks.estimator_checks_generator(OneTarget(0.2, family="exponential"))
    kept = [pair for pair in checks if not any(x in str(pair[1]) for x in OTHER_CONVENTIONS)]
    assert len(kept) > 40
    for estimator, check in kept:
        check(estimator)


def test_whole_weights_are_repeated_rows_under_the_same_folds():
    check = estimator_checks.check_sample_weight_equivalence_on_dense_data
    check("OneTarget", OneTarget(family="exponential"))


def test_whole_weights_keep_each_subject_in_one_fold():
    y, weights = outcome(LOWER, UPPER), np.where(UPPER < np.inf, 4, 20)
    whole, scaled = (PenalisedRegressor().fit(GENES, y, w) for w in (weights, weights / 7))
    assert_allclose(whole.coef_, scaled.coef_, atol=1e-6)
    assert np.count_nonzero(whole.coef_) < 20


def test_the_estimator_takes_splits():
    y, labels = outcome(LOWER, UPPER), np.arange(150) // 50
    path = icfast.fit_path(LOWER, UPPER, GENES[:, :5], cv=labels)
    for cv in (KFold(3), [*KFold(3).split(GENES)], labels):
        assert_array_equal(PenalisedRegressor(cv=cv).fit(GENES[:, :5], y).coef_, path.coef)
    with pytest.raises(ValueError, match="exactly once"):
        PenalisedRegressor(cv=[*KFold(3).split(GENES)][1:]).fit(GENES, y)


@pytest.mark.parametrize("size", [2, 50])
def test_strata_are_routed_to_the_estimator(size):
    X, y, strata = GENES[:, :5], outcome(LOWER, UPPER), np.arange(150) % (150 // size)
    splits = [*KFold(3, shuffle=True, random_state=0).split(X)]
    with config_context(enable_metadata_routing=True):
        model = PenalisedRegressor(0.05).set_fit_request(strata=True).set_score_request(strata=True)
        model = make_pipeline(StandardScaler(), model)
        scores = cross_validate(model, X, y, cv=splits, params={"strata": strata})["test_score"]
        apart = {"cv": GroupKFold(3), "params": {"strata": strata, "groups": strata}}
        ranked = cross_validate(model, X, y, scoring=scorer("concordance"), **apart)["test_score"]
    for score, (train, test) in zip(scores, splits, strict=True):
        options = {"strata": strata[train], "alphas": [0.05], "cv": None}
        path = icfast.fit_path(LOWER[train], UPPER[train], X[train], **options)
        by_row = path.distribution(X[test], strata=strata[test])
        assert_allclose(score, by_row.log_prob(LOWER[test], UPPER[test]).mean(), rtol=1e-6)
    assert ranked.mean() > 0.55
