"""A shape that is all but undetermined must not take a feature's variance with it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import icfast
from bench.studies import scan_calibration as study
from icfast.models.regression import RegressionLikelihood
from icfast.omics.squared_scores import SquaredScores


def test_what_is_unexplained_is_that_of_least_squares():
    rng = np.random.default_rng(0)
    scores, own, weights = rng.normal(size=(4, 50)), rng.normal(size=50), rng.exponential(size=50)
    expected = np.linalg.lstsq((scores * weights**0.5).T, own * weights**0.5)[1][0]
    assert_allclose(SquaredScores([scores[:1], scores[1:]], weights).unexplained(own), expected)


@pytest.mark.parametrize("is_general", [False, True])
@pytest.mark.parametrize(("n", "size", "seed"), [(100, None, 7), (300, 30, 8)])
def test_generalised_gamma_variances_do_not_collapse(monkeypatch, n, size, seed, is_general):
    """Given the outcomes, all features of pure noise have the same variance, which they show."""
    rng, scenario = np.random.default_rng(seed), study.Scenario(study.normal, n, 0.6, 0.0)
    scenario.stratum_size = size
    subjects = study.draw_subjects(rng, scenario)
    outcome = study.draw_outcome(rng, scenario, subjects)
    null = icfast.fit(X=subjects.X, family="gengamma", **outcome)
    if is_general:
        monkeypatch.setattr(RegressionLikelihood, "expansion", lambda *_: None)
    table = icfast.scan(null, rng.normal(size=(n, 300)), refit="none")
    assert table.score_variance.min() > table.score.var() / 4


def noise_scan(seed, n, n_features, has_cure=False, **options):
    """Given the outcomes, features of pure noise have scores of one variance, which they show."""
    rng = np.random.default_rng(seed)
    x, last = rng.normal(size=n), rng.integers(4, 12, n)
    time = 5 * rng.weibull(1.5, n) * np.exp(-x / 3)
    time[rng.random(n) < 0.3 * has_cure] = np.inf
    bounds = np.minimum(np.floor(time), last), np.where(time < last, np.ceil(time), np.inf)
    null = icfast.fit(*bounds, x, cure="1" if has_cure else None, **options)
    return icfast.scan(null, rng.normal(size=(n, n_features)), refit="none")


@pytest.mark.parametrize("family", ["gamma", "gengamma"])
def test_a_shape_takes_no_more_variance_from_large_scores(family):
    tables = [noise_scan(seed, 200, 10_000, family=family) for seed in range(4)]
    for table in tables:
        is_large = table.score**2 > 7 * table.score.var()
        assert table.score_variance[is_large].mean() > table.score.var()
    assert np.mean([table.p_value < 1e-3 for table in tables]) < 1.3e-3


@pytest.mark.parametrize(("family", "n_features"), [("weibull", 5_000), ("cox", 600)])
def test_variances_under_cure_do_not_collapse(family, n_features):
    table = noise_scan(0, 150, n_features, has_cure=True, family=family)
    assert table.score_variance.min() > table.score.var() / 3


def test_generalised_gamma_holds_its_level_with_100_subjects():
    rng, scenario = np.random.default_rng(0), study.FURTHER["100-subjects"]
    n_tests, (ratio, _), _ = study.false_positives(rng, scenario, "gengamma", 120_000)
    assert n_tests > 80_000 and 0.4 < ratio < 1
