"""Awkward but valid input gives the clean answer."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import icfast
from icfast import reference
from icfast.models.regression import RegressionLikelihood
from tests.cohorts import jacobian, visit_cohort
from tests.every_model import WHOLE_LINE, every_model

LOWER, UPPER, X = visit_cohort(300, 3, seed=3)


def at_times(fit, *arguments, **rows):
    """Confidence limits of survival or, for a step baseline, its estimate."""
    method = fit.predict_survival if fit.family == "semiparametric" else fit.survival_limits
    return method(*arguments, **rows)


def assert_maximum(fit, lower, upper, X, **options):
    """No higher point is near, by the distributions' own log-probabilities."""
    cohort = fit.cohort

    def loglik(theta):
        d = fit.spec.distribution(fit.estimate.at(theta), cohort)
        window = d.log_prob(options["entry"], np.inf) if "entry" in options else 0.0
        return np.sum(d.log_prob(lower, upper) - window)

    theta, cov = fit.estimate.theta, fit.estimate.cov
    assert loglik(theta) == pytest.approx(fit.loglik, rel=1e-9)
    axes = np.linalg.cholesky(cov)
    assert_allclose(jacobian(lambda z: loglik(theta + axes @ z), 0 * theta, 1e-4), 0, atol=1e-4)


@every_model()
@pytest.mark.parametrize("unit", [1e-9, 3.15e7, 1e100])
def test_time_unit(family, model, unit):
    clean = icfast.fit(LOWER, UPPER, X, family=family, model=model)
    fit = icfast.fit(LOWER * unit, UPPER * unit, X, family=family, model=model)
    factor = unit if family in WHOLE_LINE else 1.0
    assert_allclose(fit.coef, clean.coef * factor, rtol=1e-9)
    assert_allclose(fit.se, clean.se * factor, rtol=1e-8)
    densities = 0 if family == "semiparametric" else np.sum(LOWER == UPPER)
    assert fit.loglik == pytest.approx(clean.loglik - np.log(unit) * densities)
    assert_allclose(fit.predict_quantile(X, 0.3), clean.predict_quantile(X, 0.3) * unit, rtol=1e-8)


@every_model()
def test_covariate_units_and_shifts(family, model):
    clean = icfast.fit(LOWER, UPPER, X, family=family, model=model)
    scale = np.array([1e9, 1e-9, 1.0])
    moved = X * scale + [0, 0, 1e6]
    fit = icfast.fit(LOWER, UPPER, moved, family=family, model=model)
    assert_allclose(fit.coef * scale, clean.coef, rtol=1e-8)
    assert_allclose(fit.se * scale, clean.se, rtol=1e-8)
    floor = 1e-14 if family == "gengamma" else 0  # its steep tail magnifies the shift's rounding
    assert_allclose(at_times(fit, moved, 1.0), at_times(clean, X, 1.0), rtol=1e-7, atol=floor)


@pytest.mark.parametrize("family", WHOLE_LINE)
def test_timestamps_on_the_whole_line(family):
    lower, upper = np.round(LOWER * 1024), np.round(UPPER * 1024)
    clean = icfast.fit(lower, upper, X, family=family)
    assert_allclose(icfast.fit(lower + 1.7e9, upper + 1.7e9, X, family=family).coef, clean.coef)


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA, "infinite"])
def test_open_bounds_however_written(gap):
    lower = [(-np.inf if gap is not pd.NA and gap else gap) if t == 0 else t for t in LOWER]
    upper = [(t if isinstance(gap, str) else gap) if t == np.inf else t for t in UPPER]
    assert_array_equal(icfast.fit(lower, upper, X).params, icfast.fit(LOWER, UPPER, X).params)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_and_formulas_equal_arrays(frame):
    arm = np.where(X[:, 2] > 0, "b", "a")
    data = frame({"left": LOWER, "right": UPPER, "age": X[:, 0], "arm": arm})
    fit = icfast.fit("left", "right", "age + C(arm)", data=data)
    clean = icfast.fit(LOWER, UPPER, np.c_[X[:, 0], arm == "b"])
    assert_allclose(fit.params, clean.params, rtol=1e-12)
    new = frame({"arm": ["b"], "age": [0.5]})
    assert_allclose(fit.predict_survival(new, [1, 2]), clean.predict_survival([[0.5, 1]], [1, 2]))


@every_model()
def test_counts_are_repeated_rows(family, model):
    counts = np.random.default_rng(0).integers(0, 4, 300)
    fit = icfast.fit(LOWER, UPPER, X, counts=counts, family=family, model=model)
    rows = np.repeat(np.arange(300), counts)
    repeated = icfast.fit(LOWER[rows], UPPER[rows], X[rows], family=family, model=model)
    assert_allclose(fit.params, repeated.params, rtol=1e-9)
    assert_allclose(fit.cov, repeated.cov, rtol=1e-6, atol=1e-11)
    assert fit.bic == pytest.approx(repeated.bic)


def test_life_table_with_an_impossible_row_of_no_count():
    lower, upper = [0, 1, 2, 3, 1e200], [1, 2, 3, np.inf, 2e200]
    fit = icfast.fit(lower, upper, counts=[4e9, 2e9, 1e9, 1e9, 0])
    assert_allclose(fit.predict_survival(None, [1, 2, 3]), [[0.5, 0.25, 0.125]], rtol=1e-12)


@every_model()
def test_current_status(family, model):
    rng = np.random.default_rng(4)
    visit = rng.uniform(0.2, 2, 300)
    positive = rng.weibull(1.5, 300) * np.exp(0.5 * X[:, 0]) <= visit
    lower, upper = np.where(positive, -np.inf, visit), np.where(positive, visit, np.inf)
    assert_maximum(icfast.fit(lower, upper, X, family=family, model=model), lower, upper, X)


WILD_REFUSALS = {
    ("gengamma", (1e-12, 1e-12)): "keeps rising as q",
    ("gompertz", (1, 1e300)): "too large to compute with",
}


@every_model()
@pytest.mark.parametrize("where", [0, 1])  # row 0 is among those that set the starting values
@pytest.mark.parametrize(
    "bounds", [(1e12, 1e12), (1e12, np.inf), (1e-12, 1e-12), (1, 1e300), (1e9, 1e9 + 1)]
)
def test_one_wild_time(family, model, where, bounds):
    lower, upper = LOWER.copy(), UPPER.copy()
    lower[where], upper[where] = bounds
    options = {"family": family, "model": model}
    if refusal := WILD_REFUSALS.get((family, bounds)):
        with pytest.raises((ValueError, icfast.ConvergenceError), match=refusal):
            icfast.fit(lower, upper, X, **options)
    else:
        assert_maximum(icfast.fit(lower, upper, X, **options), lower, upper, X)


@every_model()
@pytest.mark.parametrize("value", [-1e9, 1e9])
@pytest.mark.parametrize("row", [np.argmax(UPPER), np.argmax(LOWER == UPPER)])
def test_one_wild_covariate(family, model, value, row):
    wild = X.copy()
    wild[row, 0] = value
    fit = icfast.fit(LOWER, UPPER, wild, family=family, model=model)
    if family != "semiparametric":
        gradient = fit.likelihood().gradient(fit.params)
        assert gradient @ fit.cov @ gradient < 1e-10
    assert (
        fit.loglik >= icfast.fit(LOWER, UPPER, X[:, 1:], family=family, model=model).loglik - 1e-6
    )


@pytest.mark.parametrize("entry", [50.0, 1e3, 1e6])
def test_late_entry_changes_nothing_for_the_exponential(entry):
    clean = icfast.fit(LOWER, UPPER, X, family="exponential")
    fit = icfast.fit(LOWER + entry, UPPER + entry, X, entry=entry, family="exponential")
    assert_allclose(fit.params, clean.params, atol=1e-8)
    assert_allclose(fit.se, clean.se, rtol=1e-7)


@pytest.mark.parametrize("family", ["weibull", "extreme", "lognormal", "normal"])
def test_entry_far_in_the_tail(family):
    rng = np.random.default_rng(5)
    entry = rng.uniform(20, 60, 2000)  # cumulative hazards of 400 to 3,600
    times = np.sqrt(entry**2 + rng.exponential(size=2000))
    lower, upper = np.maximum(times - 0.002, entry), times + 0.002
    fit = icfast.fit(lower, upper, entry=entry, family=family)
    assert_maximum(fit, lower, upper, None, entry=entry)
    if family == "weibull":
        assert abs(fit.params[1] + np.log(2)) < 3 * fit.cov[1, 1] ** 0.5


@pytest.mark.parametrize(("family", "other"), [("weibull", "ph"), ("loglogistic", "po")])
def test_proportional_form_is_the_same_model(family, other):
    aft, fit = (icfast.fit(LOWER, UPPER, X, family=family, model=m) for m in ("aft", other))
    assert_allclose(fit.coef, -aft.coef / np.exp(aft.params[-1]))
    assert_allclose(fit.quantile_limits(X, [0.1, 0.9]), aft.quantile_limits(X, [0.1, 0.9]))


@every_model(but=["spline"])  # whose boundary knots come from the rows of all strata
def test_strata_and_ancillary_equal_separate_fits(family, model):
    group = X[:, 0] > 0
    own = np.c_[X[:, 1] * ~group, X[:, 1] * group]
    knots = {"knots": [0.5, 1]} if family == "piecewise" else {}
    options = {"family": family, "model": model, **knots}
    apart = [icfast.fit(LOWER[g], UPPER[g], X[g, 1], **options) for g in (~group, group)]
    fit = icfast.fit(LOWER, UPPER, own, strata=group, **options)
    assert_allclose(
        fit.params, [*(f.coef[0] for f in apart), *apart[0].params[1:], *apart[1].params[1:]]
    )
    assert_allclose(fit.se, [f.se[0] for f in apart], rtol=1e-7)
    limits = at_times(apart[1], [0.7], [0.5, 2])
    assert_allclose(at_times(fit, [[0, 0.7]], [0.5, 2], strata=[True]), limits, rtol=1e-7)
    if len(apart[0].params) != 3:
        return  # `ancillary` frees the whole baseline only where that is an intercept and a shape
    fit = icfast.fit(LOWER, UPPER, np.c_[own, group], ancillary=group, **options)
    assert fit.loglik == pytest.approx(apart[0].loglik + apart[1].loglik)
    assert fit.params[-1] == pytest.approx(apart[1].params[-1] - apart[0].params[-1])
    assert_allclose(fit.survival_limits([[0, 0.7, 1]], [0.5, 2], ancillary=[1]), limits, rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"strata": np.arange(70_000) % 2}, {"entry": 0.01}])
def test_large_fits_are_identical_at_any_thread_count(options):
    lower, upper, X = visit_cohort(70_000, 4, exact=0)
    one, *more = (icfast.fit(lower, upper, X, n_threads=n, **options) for n in (1, 2, 5))
    for fit in more:
        assert fit.loglik == one.loglik
        assert_array_equal(fit.params, one.params)
        assert_array_equal(fit.cov, one.cov)


def test_warm_start_survives_what_its_sample_misses():
    lower, upper, X = visit_cohort(40_000, 2)
    lower[300] = upper[300] = 1e200
    assert_maximum(icfast.fit(lower, upper, X), lower, upper, X)
    lower[300] = upper[300] = 1.0
    X[:, 1] = (np.arange(40_000) // 20) == 15
    assert_maximum(icfast.fit(lower, upper, X), lower, upper, X)


def test_large_wide_fit_ends_at_the_exact_maximum():
    fit = icfast.fit(*visit_cohort(32_000, 60))
    point = fit.spec.likelihood(fit.cohort)(fit.estimate.theta)
    assert_allclose(point.newton_step()[0], 0, atol=1e-12)
    assert_allclose(fit.estimate.cov, point.covariance(), atol=1e-12)


@pytest.mark.parametrize("oddity", ["none", "outlier", "rare", "sorted", "periodic"])
def test_extrapolating_by_a_sample_costs_no_accuracy(oddity):
    lower, upper, X = visit_cohort(400_000, 3)
    row = np.arange(400_000)
    if oddity == "outlier":  # in a row that the sample misses
        X[300, 1], lower[300], upper[300] = 1e4, 1.0, 1.1
    elif oddity == "rare":
        X[:, 1] = row % 4000 == 0
    elif oddity == "sorted":
        lower, upper, X = (values[lower.argsort()] for values in (lower, upper, X))
    elif oddity == "periodic":  # the sample's rows are unlike the others
        X[row // 256 % 16 == 0] *= 2
    fit = icfast.fit(lower, upper, X)
    point = fit.spec.likelihood(fit.cohort)(fit.estimate.theta)
    assert_allclose(point.newton_step()[0], 0, atol=1e-10)
    assert_allclose(fit.estimate.cov.diagonal(), point.covariance().diagonal(), rtol=1e-6)
    assert_allclose(fit.loglik, point.value, rtol=1e-13)


@pytest.mark.parametrize("family", ["spline", "piecewise"])
def test_extrapolating_within_bounds_saves_passes_and_costs_no_accuracy(family, monkeypatch):
    lower, upper, X = visit_cohort(200_000, 3)
    passes, sums = [], RegressionLikelihood.sums

    def counted(self, theta, weights, order=2, every=1):
        passes.append(every == 1 and len(theta) > 4)  # not the piecewise model's exponential start
        return sums(self, theta, weights, order, every)

    monkeypatch.setattr(RegressionLikelihood, "sums", counted)
    fit = icfast.fit(lower, upper, X, family=family)
    assert sum(passes) <= 3
    point = fit.spec.likelihood(fit.cohort)(fit.estimate.theta)
    assert_allclose(point.newton_step()[0], 0, atol=1e-10)
    assert_allclose(fit.estimate.cov.diagonal(), point.covariance().diagonal(), rtol=1e-6)
    assert_allclose(fit.loglik, point.value, rtol=1e-13)


def test_prediction_for_a_wild_covariate():
    fit = icfast.fit(LOWER, UPPER, X[:, 0])
    assert_array_equal(fit.predict_survival([-1e9, 1e9], 1.0), [[0], [1]])


def test_many_columns_match_the_reference():
    lower, upper, X = visit_cohort(301, 23)
    fit, oracle = icfast.fit(lower, upper, X), reference.fit(lower, upper, X)
    assert_allclose(fit.cov, oracle.cov, atol=1e-10)


def test_float32_is_read_exactly():
    single = X.astype(np.float32)
    fit, clean = icfast.fit(LOWER, UPPER, single), icfast.fit(LOWER, UPPER, single.astype(float))
    assert_array_equal(fit.params, clean.params)


def test_fit_is_independent_of_the_callers_arrays_and_pickles():
    lower, upper, covariates = LOWER.copy(), UPPER.copy(), np.asfortranarray(X)
    fit = icfast.fit(lower, upper, covariates)
    assert_array_equal(np.c_[lower, upper, covariates], np.c_[LOWER, UPPER, X])
    interval = fit.profile_interval("x0")
    lower[:] = covariates[:] = 0
    assert pickle.loads(pickle.dumps(fit)).profile_interval("x0") == interval


@pytest.mark.parametrize("shift", [-2000.0, 2000.0])
@every_model()
def test_the_baseline_absorbs_a_constant_in_the_offset(family, model, shift):
    lower, upper, X = visit_cohort(300, 3, seed=3)
    offset, times = 0.2 * X[:, 2], [0.5, 1.0]
    plain, shifted = (
        icfast.fit(lower, upper, X[:, :2], family=family, model=model, offset=offset + constant)
        for constant in (0.0, shift)
    )
    assert shifted.loglik == pytest.approx(plain.loglik, rel=1e-10)
    np.testing.assert_allclose([shifted.coef, shifted.se], [plain.coef, plain.se], rtol=1e-7)
    np.testing.assert_allclose(
        shifted.predict_survival(X[:3, :2], times, offset=shift),
        plain.predict_survival(X[:3, :2], times, offset=0.0),
        rtol=1e-7,
    )
    np.testing.assert_allclose(*(f.profile_interval("x0") for f in (shifted, plain)), rtol=1e-5)
