"""Scans within matched sets, whose own baselines would distort the first Newton step."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import icfast
from bench.studies import scan_steps
from bench.studies.semiparametric_coverage import simulate
from icfast.omics.row_slopes import slopes_under_frailty

N, M = 450, 8


def trios(seed, design="visits", has_covariates=True):
    """The arguments of a null fit; and variants, each with a log hazard ratio of 0.2."""
    rng, strata = np.random.default_rng(seed), np.arange(N) // 3
    variants = rng.binomial(2, 0.3, (N, M)).astype(float)
    shift = rng.normal(0, 0.5, N // 3)[strata] + 0.2 * (variants - 0.6).sum(axis=1)
    data = simulate(rng, N, "ph", design, has_covariates * np.array([0.5, -0.5]), shift)
    return data | {"strata": strata, "X": data["X"][:, : 2 * has_covariates]}, variants


@pytest.mark.parametrize(
    ("family", "design", "has_covariates"),
    [
        ("cox", "visits", True),
        ("cox", "right-censored", False),
        ("weibull", "visits", True),
        ("weibull", "right-censored", False),
    ],
)
def test_coefficients_that_are_not_refitted_are_on_the_scale_of_the_fit(
    family, design, has_covariates
):
    steps, fitted = [], []
    for seed in range(10):
        data, variants = trios(seed, design, has_covariates)
        table = icfast.scan(icfast.fit(**data, family=family), variants, refit="none")
        steps.append(table[["coef", "se"]])
        data["X"] = np.c_[variants.sum(axis=1), data["X"]]
        fitted.append(icfast.fit(**data, family=family).coef[0])
    coef, se = np.vstack(steps).T
    assert_allclose(coef.mean(), np.mean(fitted), rtol=0.1)
    assert_allclose(coef.std(), se.mean(), rtol=0.2)


def test_the_order_of_the_rows_changes_nothing():
    data, variants = trios(0)
    tables = (
        icfast.scan(icfast.fit(**{k: v[rows] for k, v in data.items()}), variants[rows])
        for rows in (slice(None), slice(None, None, -1))
    )
    assert_allclose(*(table[["coef", "p_value"]] for table in tables), rtol=1e-3)


@pytest.mark.parametrize("has_covariates", [True, False])
def test_the_labels_of_the_strata_change_nothing(has_covariates):
    data, variants = trios(0, has_covariates=has_covariates)
    data["lower"], data["upper"] = np.floor(data["lower"]), np.ceil(data["upper"])  # for ties
    labels = np.random.default_rng(0).permutation(N // 3)[data["strata"]]
    tables = (
        icfast.scan(icfast.fit(**each), variants, refit="none")
        for each in (data, data | {"strata": labels})
    )
    assert_allclose(*(table[["coef", "se"]] for table in tables), rtol=1e-3)


def test_a_refit_frees_the_shapes_that_the_tests_hold():
    data, variants = trios(1)
    table = icfast.scan(icfast.fit(**data), variants[:, :1], refit="all")
    assert_allclose(
        table.coef, icfast.fit(**data | {"X": np.c_[data["X"], variants[:, 0]]}).coef[2]
    )


@pytest.mark.parametrize("seed", range(3))
def test_fixed_shapes_beside_strata_without_events(seed):
    """Each stratum then has only its level, which a grid finds."""
    data, _ = trios(seed)
    null = icfast.fit(**data | {"X": None}, fixed={f"log_sigma[{k}]": -0.4 for k in range(N // 3)})
    best = 0.0
    for rows in np.arange(N).reshape(-1, 3):
        bounds = np.array([data["lower"][rows], data["upper"][rows]])
        hazards = np.exp(np.linspace(-30, 20, 20_001))[:, None, None] * bounds ** np.exp(0.4)
        best += np.log(np.prod(np.exp(-hazards[:, 0]) - np.exp(-hazards[:, 1]), axis=1).max())
    assert_allclose(null.loglik, best, atol=1e-3)


@pytest.mark.parametrize("role", ["strata", "covariate"])
def test_samples_without_features_leave_the_scan_of_the_others(role):
    data, variants = trios(2)
    frame = pd.DataFrame(data.pop("X"), columns=["a", "b"]).assign(**data, id=np.arange(N) + 10**6)
    formula, options = (
        ("a + b", {"strata": "strata"}) if role == "strata" else ("a + C(strata)", {})
    )
    features = pd.DataFrame(variants, frame.id)[4:]
    whole, rest = (
        icfast.fit("lower", "upper", formula, data=rows, id="id", **options)
        for rows in (frame, frame[4:])
    )
    with pytest.warns(UserWarning, match="4"):
        table = icfast.scan(whole, features, refit="none")
    expected = icfast.scan(rest, features, refit="none")
    assert_allclose(table[["coef", "se"]], expected[["coef", "se"]], rtol=0.01)


def test_competing_risks_in_strata_without_covariates():
    data, variants = trios(3, has_covariates=False)
    causes = np.where(data["upper"] < np.inf, 1 + np.arange(N) // 15 % 2, 0)
    fit = icfast.fit_competing(**data | {"strata": np.arange(N) % 15}, cause=causes)
    assert icfast.scan(fit.on_transition(1), variants[:, :2], refit="none").p_value.notna().all()


def cure_in_levels(rng, effect):
    """The null fit with 60 levels of 10, and variants of which the first M share this effect."""
    centre = np.arange(600) // 10
    variants, last = rng.binomial(2, 0.3, (600, 30)), rng.integers(4, 12, 600)
    risk = rng.normal(0, 0.7, 60)[centre] + effect * (variants[:, :M] - 0.6).sum(axis=1)
    time = np.where(rng.random(600) < 0.3, np.inf, 5 * rng.weibull(1.5, 600) * np.exp(-risk / 1.5))
    bounds = np.minimum(np.floor(time), last), np.where(time < last, np.ceil(time), np.inf)
    X = np.c_[rng.normal(size=600), np.eye(60)[centre, 1:]]
    return icfast.fit(*bounds, X, cure="1", model="ph"), variants


def test_coefficients_under_cure_are_on_the_scale_of_the_fit():
    null, variants = cure_in_levels(np.random.default_rng(2), 0.2)
    step, fitted = (icfast.scan(null, variants, refit=how) for how in ("none", "all"))
    assert_allclose(step.coef @ fitted.coef / (step.coef @ step.coef), 1, atol=0.2)
    # A refit near 0 would get an se near 0, and so all the weight in a meta-analysis.
    assert fitted.se.min() > 0.4 * step.se.median() and fitted.refitted.mean() > 0.5


def test_first_steps_under_cure_average_the_true_effect():
    cohorts = (cure_in_levels(np.random.default_rng(seed), 0.2) for seed in range(12))
    steps = [icfast.scan(null, variants[:, :M], refit="none").coef for null, variants in cohorts]
    assert np.mean(steps) == pytest.approx(0.2, rel=0.1)


def test_slopes_under_a_frailty_are_those_of_the_log_likelihood():
    data, _ = scan_steps.draw(np.random.default_rng(0), 10, True, 0.3, 0.4)
    del data["strata"]
    data["frailty"] = np.minimum(np.arange(600) * 7 % 600 // 10, 50)  # one needs two passes
    fit, way = icfast.fit(**data), np.random.default_rng(1).normal(size=600)
    held = dict(zip(fit.param_names, fit.params, strict=True))
    low, high = (icfast.fit(**data, offset=h * way, fixed=held).loglik for h in (-1e-3, 1e-3))
    assert slopes_under_frailty(fit) @ way == pytest.approx((high - low) / 2e-3, rel=1e-4)


def test_first_steps_under_cure_in_strata_are_on_the_scale_of_the_fit():
    rng, design = np.random.default_rng(0), scan_steps.DESIGNS["cure-strata-strong"]
    step, fitted, _ = np.mean([scan_steps.estimates(rng, design) for _ in range(36)], axis=0)
    assert step == pytest.approx(fitted, rel=0.07)
