"""Coefficients of rare variants that are not refitted, alone and in a meta-analysis."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import icfast
from icfast.models.regression import RegressionLikelihood

N = 3000
ODDS = {"family": "loglogistic", "model": "po"}


def null_fit(rng, ratios=1.0, **options):
    """Yearly visits for 2 to 10 years, by which 3% have an event."""
    last, time = rng.integers(2, 11, N), rng.exponential(200 / ratios, N)
    bounds = np.minimum(np.floor(time), last), np.where(time < last, np.ceil(time), np.inf)
    return icfast.fit(*bounds, **{"model": "ph"} | options)


def pooled(tables):
    """By inverse variances: each feature's estimate, and its z."""
    coef, se = (np.array([table[name] for table in tables]) for name in ("risk_coef", "se"))
    total, weight = np.nansum(coef / se**2, axis=0), np.nansum(se**-2.0, axis=0)
    return total / weight, total / np.sqrt(weight)


@pytest.mark.parametrize(
    ("options", "has_expansion"),
    [({}, True), ({}, False), ({"model": "aft"}, True), (ODDS, True), (ODDS, False)],
)
def test_a_large_effect_is_its_refit_on_the_scale_of_the_square_root(
    monkeypatch, options, has_expansion
):
    if not has_expansion:
        monkeypatch.setattr(RegressionLikelihood, "expansion", lambda *_: None)
    carries = (np.arange(N) < 40) * 1.0
    null = null_fit(np.random.default_rng(0), 6**carries, **options)
    either = np.c_[carries, 2 - carries]
    step, fitted = (icfast.scan(null, either, refit=how) for how in ("none", "all"))
    assert (abs(step.score / step.score_variance) > 2 * abs(fitted.coef)).all()
    unit = abs(fitted.coef / fitted.risk_coef) if "aft" in options.values() else 1.0
    assert_allclose(2 * unit * np.log1p(abs(step.coef) / unit / 2), abs(fitted.coef), rtol=0.12)
    assert (step.coef * fitted.coef > 0).all()


def test_studies_with_few_events_pool_to_a_moderate_effect():
    rng, carries = np.random.default_rng(0), (np.arange(N) < 40) * 1.0
    tables = [icfast.scan(null_fit(rng, 2**carries), carries, refit="none") for _ in range(300)]
    assert pooled(tables)[0] == pytest.approx(np.log(2), rel=0.15)


@pytest.mark.parametrize("n_carriers", [3, 10, 60])
def test_null_studies_do_not_add_up(n_carriers):
    rng = np.random.default_rng(0)
    variants = (rng.random((N, 2000)) < n_carriers / N).astype(np.int8)
    z = pooled([icfast.scan(null_fit(rng), variants[:, variants.any(0)]) for _ in range(30)])[1]
    assert abs(z.mean()) < 0.25
    assert np.mean(abs(z) > 2.576) < 0.015


def test_a_lone_carrier_with_an_early_event_has_a_modest_coefficient():
    rng = np.random.default_rng(0)
    null = null_fit(rng, sampling_weights=rng.uniform(1, 3, N))
    lone = np.arange(N)[:, None] == np.flatnonzero(null.cohort.upper == 1)
    coef = icfast.scan(null, lone * 1.0, refit="none").coef
    # Half a year at a hazard of 1 in 200.
    assert_allclose(2 * np.log1p(coef / 2), np.log(2 * 200), atol=0.5)
