"""Penalised fits in strata too small for baselines of their own."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import icfast

N = 300
PAIRS = np.arange(N) // 2
MIXED = np.r_[np.arange(N - 120) % 2, 2 + np.arange(120) // 3]


def simulate(strata, seed=0, width=3):
    """The first column has a log hazard ratio of 0.7. The second only goes with the levels."""
    rng = np.random.default_rng(seed)
    X, level = rng.normal(size=(N, width)), 0.7 * rng.normal(size=N)[strata]
    X[:, 1] += 2 * level
    time = 5 * rng.weibull(1.5, N) * np.exp(-(0.7 * X[:, 0] + level) / 1.5)
    return np.minimum(np.floor(time), 9), np.where(time < 9, np.ceil(time), np.inf), X


def with_means(X, strata):
    return np.c_[X, [X[strata == s].mean(axis=0) for s in strata]]


@pytest.mark.parametrize(
    ("family", "strata", "is_weighted"),
    [
        ("weibull", PAIRS, False),
        ("weibull", PAIRS, True),
        ("weibull", MIXED, False),
        ("loglogistic", PAIRS, False),
        ("gompertz", PAIRS, False),
    ],
)
def test_a_path_ends_at_the_frailty_fit_within_strata(family, strata, is_weighted):
    lower, upper, X = simulate(strata)
    options = {"family": family, "sampling_weights": 1 + strata % 3 if is_weighted else None}
    path = icfast.fit_path(
        lower, upper, X, strata=strata, alphas=[0.05, 0.0], cv=None, unpenalised=[2], **options
    )
    fit = icfast.fit(
        lower, upper, with_means(X, strata), frailty=strata, model=path.model, **options
    )
    assert_allclose(path.coefs[-1], fit.coef[:3], atol=1e-3)
    assert_allclose(path.loglik[-1], fit.loglik, atol=0.02)


def test_predictions_take_each_stratum_at_its_posterior_mean():
    lower, upper, X = simulate(PAIRS)
    path = icfast.fit_path(lower, upper, X, strata=PAIRS, alphas=[0.0], cv=None)
    fit = icfast.fit(lower, upper, with_means(X, PAIRS), frailty=PAIRS, model="ph")
    expected = fit.predict_survival(with_means(X, PAIRS), [2, 6], frailty=PAIRS)
    assert_allclose(path.predict_survival(X, [2, 6], strata=PAIRS), expected, atol=1e-3)


def test_a_signature_from_pairs_is_not_confounded_by_them(tmp_path):
    lower, upper, X = simulate(PAIRS, width=40)
    X[::17, 5] = np.nan
    paths = [
        icfast.fit_path(lower, upper, X, strata=PAIRS, n_alphas=20, n_threads=k) for k in (1, 3)
    ]
    path = pickle.loads(pickle.dumps(paths[0]))
    assert np.array_equal(path.coefs, paths[1].coefs) and "random levels" in str(path)
    assert path.coef[0] > 0.4 and abs(path.coef[1]) < 0.05
    assert abs(icfast.fit_path(lower, upper, X, model="ph", n_alphas=20).coef[1]) > 0.15
    path.save(tmp_path / "signature.json")
    shipped = icfast.load(tmp_path / "signature.json").predict_survival(X, 3, strata=PAIRS)
    assert_allclose(shipped, path.predict_survival(X, 3, strata=PAIRS))


@pytest.mark.parametrize("seed", range(4))
def test_a_few_tiny_strata_do_not_end_the_path(seed):
    strata = np.r_[np.arange(N - 6) % 3, 3, 4, 4, 5, 5, 5]
    path = icfast.fit_path(*simulate(strata, seed, 20), strata=strata, n_alphas=20)
    assert path.stop_reason is None and path.coef[0] > 0.4


def test_an_unpenalised_column_must_vary_within_strata():
    lower, upper, X = simulate(PAIRS)
    with pytest.raises(ValueError, match="does not vary apart from the strata"):
        icfast.fit_path(lower, upper, np.c_[X, PAIRS % 2], strata=PAIRS, unpenalised=[3])


def test_weights_that_differ_within_pairs_do_not_inflate_the_coefficients():
    ratios = []
    for seed in range(12):
        data, weights = (
            simulate(PAIRS, seed),
            np.random.default_rng(seed + 100).lognormal(0, 1.2, N),
        )
        path = icfast.fit_path(*data, strata=PAIRS, sampling_weights=weights, alphas=[0.0], cv=None)
        ratios.append(path.coefs[-1, 0] / 0.7)
    assert 0.8 < np.mean(ratios) < 1.1


@pytest.mark.parametrize(
    ("size", "skew", "has_offset"), [(2, 0, False), (2, 0, True), (6, 2, False)]
)
def test_a_path_ends_at_the_fit_with_the_same_strata(size, skew, has_offset):
    rng, strata = np.random.default_rng(0), np.arange(N) // size
    X = rng.normal(size=(N, 3)) + skew * rng.lognormal(size=(N, 3))[strata] * [1, 0, 0]
    time = 20 * rng.weibull(1.5, N) * np.exp(-(0.7 * X[:, 0] + rng.normal(size=N)[strata]) / 1.5)
    data = np.minimum(np.floor(time), 19), np.where(time < 19, np.ceil(time), np.inf), X
    options = {"strata": strata, "model": "ph", "sampling_weights": rng.lognormal(0, 1.2, N)}
    options["offset"] = rng.normal(0, 0.3, N) if has_offset else None
    path = icfast.fit_path(*data, alphas=[0.05, 1e-7], cv=None, unpenalised=[2], **options)
    assert_allclose(path.coefs[-1], icfast.fit(*data, **options).coef, atol=1e-3)
