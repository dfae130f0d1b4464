"""Many small strata or levels: the partial likelihood, the jackknife and random effects."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar

import icfast
from bench.studies.semiparametric_coverage import STRONG, in_centres
from icfast.inference.between_within import Unavailable
from icfast.inference.bias_profiles import ParametricProfiles
from icfast.inference.corrected import source, uncorrected
from icfast.inference.estimation import fit_model
from icfast.inference.random_shapes import _Mixture
from icfast.models.centres import Centres
from icfast.models.frailty.prior import Prior
from icfast.models.variance import stretched
from tests.episode_cohorts import long_cohort

COEF = 0.7


def centres(count, size, design="visits", seed=0, shapes=0.0, confounding=0.0):
    rng, centre = np.random.default_rng(seed), np.arange(count * size) % count
    x = rng.normal(size=len(centre))
    effects = rng.normal(0, 0.3, count)[centre]
    x += confounding * effects
    shape = 1.5 * np.exp(np.random.default_rng(seed + 1).normal(0, shapes, count))[centre]
    time = 5 * (rng.exponential(size=len(x)) / np.exp(COEF * x + effects)) ** (1 / shape)
    visits = rng.uniform(0.5, 2, (6, len(x))).cumsum(axis=0)
    if design == "current status":
        visits = rng.uniform(0.5, 10, (1, len(x)))
    lower = np.where(visits < time, visits, 0).max(axis=0)
    upper = np.where(visits < time, np.inf, visits).min(axis=0)
    if design == "exact":
        lower = upper = time
    if design == "right-censored":
        lower, upper = np.minimum(time, visits[-1]), np.where(upper < np.inf, time, np.inf)
    columns = {"lower": lower, "upper": upper, "x": x, "z": rng.normal(size=len(x))}
    return pd.DataFrame(columns | {"centre": pd.Categorical(centre)})


def fit(data, formula="x", **options):
    options = {"model": "ph"} | ({} if "centre" in formula else {"strata": "centre"}) | options
    return icfast.fit("lower", "upper", formula, data=data, **options)


@pytest.mark.parametrize(
    ("family", "formula", "design", "count", "size"),
    [
        ("weibull", "x", "visits", 200, 15),
        ("weibull", "x + centre", "right-censored", 200, 7),
        ("spline", "x + centre", "visits", 200, 7),
        ("cox", "x + centre", "visits", 150, 7),
        ("cox", "x", "visits", 250, 20),
        ("cox", "x", "current status", 40, 100),
    ],
)
def test_the_jackknife_removes_the_bias(family, formula, design, count, size):
    fits = [fit(centres(count, size, design, seed), formula, family=family) for seed in range(6)]
    coef, plain, se = np.mean([(f.coef[0], uncorrected(f).coef[0], f.se[0]) for f in fits], axis=0)
    assert abs(coef - COEF) < 3 * se / len(fits) ** 0.5 < plain - COEF
    assert "jackknife" in str(fits[0])


@pytest.mark.parametrize(
    ("family", "model", "design", "size"),
    [
        ("weibull", "ph", "right-censored", 2),
        ("weibull", "ph", "visits", 10),
        ("piecewise", "ph", "visits", 20),
        ("cox", "ph", "visits", 3),
        ("cox", "ph", "current status", 20),
    ],
)
def test_tiny_strata_are_unbiased_though_confounded_and_of_varied_shapes(
    family, model, design, size
):
    """One shape for all would leave the coefficient 6% too small, which is four errors here."""
    data = centres(min(10_000 // size, 1000), size, design, shapes=0.5, confounding=2.0)
    result = fit(data, family=family, model=model)
    assert abs(result.coef[0] - COEF) < 2.5 * result.se[0] and "between-within" in str(result)


@pytest.mark.parametrize("formula", ["x", "x + centre"])
def test_pairs_of_one_shape_are_a_frailty_fit_with_their_means(formula):
    data = centres(80, 2, confounding=2.0).assign(offset=lambda d: 0.3 * d.z)
    data[["m", "n"]] = data.groupby("centre", observed=True)[["x", "offset"]].transform("mean")
    options = {"family": "exponential", "offset": "offset"}
    result = fit(data, formula, **options)
    expected = fit(data, "x + m + n", strata=None, frailty="centre", **options)
    ours, theirs = (
        (f.coef[0], *((f.profile_interval("x") - f.coef[0]) / f.se[0])) for f in (result, expected)
    )
    assert ours == pytest.approx(theirs, rel=1e-4) and 1 <= result.se[0] / expected.se[0] < 1.1
    if formula == "x":
        given = expected.predict_survival(data, [3.0], frailty=data.centre)
        assert np.ravel(result.predict_survival(data, [3.0])) == pytest.approx(np.ravel(given))


@pytest.mark.parametrize("has_episodes", [False, True])
def test_the_estimate_is_the_mode_under_a_uniform_intraclass_correlation(has_episodes):
    data = centres(40, 2, "current status", seed=14)
    x, bounds = data.x.to_numpy().reshape(2, 40), data[["lower", "upper"]].to_numpy().T
    u, weights = np.polynomial.hermite_e.hermegauss(60)

    def loss(params):
        coef, between, intercept, log_shape, sd = params
        risk = np.exp(intercept + coef * x + between * x.mean(axis=0) + sd * u[:, None, None])
        low, high = (np.exp(-risk * t.reshape(2, 40) ** np.exp(log_shape)) for t in bounds)
        prior = -2 * np.log1p(sd**2 / (np.pi**2 / 6))
        return -np.log(weights @ (low - high).prod(axis=1)).sum() - prior

    mode = minimize(loss, [0.5, 0, -2, 0, 1], tol=1e-9).x
    data = data.assign(id=data.index, start=0.0, stop=np.inf)
    options = {"id": "id", "episodes": ("start", "stop")} if has_episodes else {}
    found = source(fit(data, **options)).params
    assert abs(mode[-1]) > 0.2 and found == pytest.approx([*mode[:4], abs(mode[4])], abs=1e-4)


def test_the_coefficients_of_a_few_pairs_seen_once_do_not_run_away():
    """By maximum likelihood, with random shapes, some were 70 times the truth."""
    cohorts = (
        in_centres(np.random.default_rng(seed), "40x2", "varied", "ph", "current status")
        for seed in range(60)
    )
    ratios = np.array([icfast.fit(**rows, model="ph").coef / STRONG for rows in cohorts])
    assert abs(ratios).max() < 10 and abs(np.median(ratios) - 1) < 0.2


def test_cox_pairs_that_share_one_visit_are_a_binary_regression():
    data = centres(300, 2, "exact", confounding=2.0)
    has_event = data.upper < 4
    data = data.assign(lower=np.where(has_event, 0, 4.0), upper=np.where(has_event, 4.0, np.inf))
    ours, expected = (fit(data, family=family) for family in ("cox", "exponential"))
    assert (ours.coef, ours.se) == (
        pytest.approx(expected.coef, rel=0.005),
        pytest.approx(expected.se, rel=1e-3),
    )


@pytest.mark.parametrize("prior", [None, Prior(1.5, 2.0)])
def test_the_random_shapes_likelihood_against_plain_sums(prior):
    data = centres(12, 3, shapes=0.5)
    frailty = fit(data, strata=None, frailty="centre")
    frailty = replace(frailty, spec=replace(frailty.spec, prior=prior))
    mixture, params = _Mixture(frailty), np.r_[frailty.estimate.theta[:-1], 0.4, 0.1, 0.2]
    (u, weights), total = np.polynomial.hermite_e.hermegauss(40), 0.0
    bounds = data[["lower", "upper"]].to_numpy().T
    for v, mass in zip(*np.polynomial.hermite_e.hermegauss(3), strict=True):
        theta = params[:4] + v * np.r_[0.0, params[4:], 0.0]
        coef, intercept, log_shape, sd = frailty.spec.to_reported(theta)
        risk = np.exp(intercept + coef * data.x.to_numpy() + sd * u[:, None])
        low, high = (np.exp(-risk * t ** np.exp(log_shape)) for t in bounds)
        total += mass * weights @ (low - high).reshape(40, 3, 12).prod(axis=1) / (2 * np.pi)
    point, steps = mixture(params), 1e-4 * np.eye(6)
    penalty = 2 * np.log1p((0.4**2 + 0.1**2 + 0.2**2) / 1.5) if prior else 0.0
    assert point.value == pytest.approx(np.log(total).sum() - penalty)
    ahead, behind = ([mixture(params + side * step) for step in steps] for side in (1, -1))
    slopes = [(a.value - b.value) / 2e-4 for a, b in zip(ahead, behind, strict=True)]
    curves = [(b.gradient - a.gradient) / 2e-4 for a, b in zip(ahead, behind, strict=True)]
    assert point.gradient == pytest.approx(slopes, abs=1e-4)
    assert point.information == pytest.approx(np.array(curves), abs=1e-3)


def test_accelerated_strata_are_unbiased_and_their_errors_match_the_scatter():
    """Each stratum's estimated spread weights it, which the information takes no account of."""
    fits = [fit(centres(40, 15, seed=seed), model="aft") for seed in range(40)]
    coef, se = np.transpose([(f.coef[0], f.se[0]) for f in fits])
    assert abs(coef.mean() + COEF / 1.5) < 3 * coef.std() / len(fits) ** 0.5
    assert 0.8 < se.mean() / coef.std() < 1.3 and "sandwich" in fits[0].variance.method


@pytest.mark.parametrize("size", [3, 10])
def test_indicator_columns_are_centres_too(size):
    data = centres(40, size)
    X = np.c_[data.z > 0, np.eye(40)[data.centre][:, 1:], data.x]
    result = icfast.fit(data.lower, data.upper, X, model="ph")
    expected = fit(data.assign(z=1.0 * (data.z > 0)), "z + x + centre")
    assert result.coef[[0, -1]] == pytest.approx(expected.coef[:2], rel=1e-5) and result.correction


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_a_group_without_events_is_infinite_among_pairs(family):
    data = centres(100, 2).assign(rare=lambda d: 1.0 * (d.index < 6))
    data.loc[:5, ["lower", "upper"]] = 4.0, np.inf
    result = fit(data, "x + rare", family=family)
    low, high = result.profile_interval("rare")
    assert result.coef[1] == low == -np.inf and -2 < high < 1
    assert abs(result.coef[0] - COEF) < 3 * result.se[0]
    assert result.summary().ci_upper["rare"] == pytest.approx(high)


def test_small_levels_are_tested_as_random_effects_and_not_for_proportionality():
    data = centres(100, 3)
    result = fit(data.assign(centre=data.centre.sample(frac=1, random_state=0).array), "x + centre")
    assert result.anova().p_value["centre"] > 0.05
    table = icfast.proportionality_test(result)
    assert list(table.index) == ["x", "GLOBAL"] and table.p_value.min() > 0.05


def test_centres_can_be_both_a_covariate_and_the_clusters():
    plain, robust = (fit(centres(15, 40), "x + centre", cluster=c) for c in (None, "centre"))
    assert 0.6 < robust.se[0] / plain.se[0] < 1.5 and 8 < robust.df[0] < 15


def test_the_bootstrap_keeps_matched_pairs_whole():
    result = fit(centres(400, 2, "right-censored"), family="cox")
    assert result.bootstrap(200, rng=0).se[0] == pytest.approx(result.se[0], rel=0.15)


def test_the_centres_scores_add_up_to_the_profiles_gradient():
    result = uncorrected(fit(centres(40, 10), "x + z"))
    theta, groups = result.estimate.theta, Centres(result.cohort.strata, range(0))
    profiles = ParametricProfiles(result.spec, result.subject_likelihood(), theta, groups)
    counts, shared = 1.0 + np.arange(400) % 2, theta[profiles.shared] - 0.2
    expected = profiles.with_counts(counts)(shared).gradient
    assert profiles.scores(counts, shared).sum(axis=0) == pytest.approx(expected, rel=2e-3)


def test_few_centres_stay_maximum_likelihood():
    for family in ("weibull", "cox"):
        result = fit(centres(4, 150), family=family)
        assert not result.correction
        assert abs(result.subject_likelihood()(result.estimate.theta).gradient).max() < 1e-5


def test_the_partial_likelihood_with_ties_and_entry():
    data = centres(40, 6, "right-censored")
    data[["lower", "upper"]] = np.ceil(data[["lower", "upper"]])
    data["entry"] = np.floor(data.lower * np.random.default_rng(0).uniform(0, 0.9, len(data)))
    groups = [
        rows[["entry", "lower", "upper", "x"]].to_numpy().T
        for _, rows in data.groupby("centre", observed=True)
    ]

    def loss(coef):
        total = 0.0
        for entry, lower, upper, x in groups:
            for time in np.unique(upper[upper < np.inf]):
                tied, risk = upper == time, np.exp(coef * x)
                at_risk = risk[(entry < time) & (time <= lower)].sum()
                left = at_risk - np.arange(tied.sum()) / tied.sum() * risk[tied].sum()
                total += np.log(left).sum() - coef * x[tied].sum()
        return total

    best, result = minimize_scalar(loss, (0, 1), tol=1e-10), fit(data, family="cox", entry="entry")
    curvature = (loss(best.x + 1e-3) - 2 * best.fun + loss(best.x - 1e-3)) / 1e-6
    found = result.coef[0], result.se[0], result.loglik
    assert found == pytest.approx((best.x, curvature**-0.5, -best.fun), rel=1e-5)
    for limit in result.profile_interval("x"):
        assert 2 * (loss(limit) - best.fun) == pytest.approx(3.841459, rel=1e-4)
    likelihood, theta = result.subject_likelihood(), result.estimate.theta + 0.1
    assert likelihood.scores(theta).sum(axis=0) == pytest.approx(likelihood(theta).gradient)
    assert likelihood.pointwise(theta).sum() == pytest.approx(likelihood(theta).value)
    assert "partial likelihood" in str(result)


@pytest.mark.parametrize(
    ("family", "design", "count", "size"),
    [
        ("weibull", "visits", 20, 20),
        ("weibull", "visits", 200, 2),
        ("cox", "visits", 20, 25),
        ("cox", "visits", 200, 2),
        ("cox", "right-censored", 30, 25),
    ],
)
def test_the_analyses_agree_with_the_corrected_fit(family, design, count, size, tmp_path):
    data = centres(count, size, design)
    result = fit(data, "x + z", family=family)
    (coef, _), (se, _) = result.coef, result.se
    wald = coef - 1.96 * se, coef + 1.96 * se
    assert result.profile_interval("x") == pytest.approx(wald, abs=0.15 * se)
    table = icfast.compare(fit(data, family=family), result)
    assert table.statistic[1] == pytest.approx((result.coef[1] / result.se[1]) ** 2, rel=0.05)
    robust = fit(data, "x + z", family=family, cluster="centre")
    assert robust.coef == pytest.approx(result.coef) and 0.6 < robust.se[0] / se < 1.5
    draws = result.bootstrap(100, rng=0).draws[:, 0]
    assert abs(np.median(draws) - coef) < 0.6 * se and 0.6 < draws.std() / se < 1.6
    assert np.isfinite(icfast.scan(fit(data, family=family), data[["z"]].to_numpy()).p_value).all()

    result.save(tmp_path / "fit.json")
    loaded = icfast.load(tmp_path / "fit.json").with_rows("lower", "upper", data=data)
    assert str(loaded) == str(result)
    assert loaded.profile_interval("x") == pytest.approx(result.profile_interval("x"))
    pair = data.iloc[[0, 0]].assign(x=[1.0, 0.0])
    survival = np.ravel(loaded.predict_survival(pair, [3.0]))
    assert survival[0] == pytest.approx(survival[1] ** np.exp(coef))


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_neither_order_nor_counts_change_the_correction(family):
    data = centres(40, 20).assign(count=lambda d: 1 + d.index % 3)
    expanded = data.loc[data.index.repeat(data["count"])].sample(frac=1, random_state=0)
    counted, plain = fit(data, family=family, counts="count"), fit(expanded, family=family)
    assert counted.correction and counted.coef == pytest.approx(plain.coef, rel=1e-4)


def test_pairs_whose_covariates_change():
    data = long_cohort(300, 1).assign(pair=lambda d: d.id // 2)
    options = {"id": "id", "episodes": ("start", "stop"), "family": "cox"}
    paired, plain = (fit(data, "marker", strata=s, **options) for s in ("pair", None))
    assert abs(paired.coef[0] - plain.coef[0]) < paired.se[0]


def test_pairs_that_cannot_be_random_effects_are_refused():
    data = centres(100, 2).assign(region=lambda d: d.index % 10)
    with pytest.raises(ValueError, match=r"frailty=.*only one frailty"):
        fit(data, frailty="region")
    with pytest.raises(ValueError, match=r"constant|collinear|combination"):
        fit(data.assign(z=data.index % 100), "x + z")


@pytest.mark.parametrize("design", ["survey", "case-cohort"])
def test_weights_that_differ_within_small_strata_keep_the_estimate(design):
    data, rng = centres(900, 3, confounding=1.0), np.random.default_rng(1)
    kept = np.where(data.upper < np.inf, 1.0, 3.0 * (rng.random(len(data)) < 1 / 3))
    data["weight"] = rng.lognormal(0, 0.7, len(data)) if design == "survey" else kept
    weighted = fit(data, sampling_weights="weight")
    assert "between-within" in weighted.correction
    assert weighted.coef == pytest.approx(fit(data).coef, abs=2 * weighted.se[0])
    rescaled = fit(data.assign(weight=1000 * data.weight), sampling_weights="weight")
    assert [*rescaled.coef, *rescaled.se] == pytest.approx([*weighted.coef, *weighted.se], 1e-4)


def test_a_random_shape_does_not_pin_the_coefficients_of_a_small_study():
    cohorts = (centres(15, 3, seed=seed, shapes=0.5) for seed in range(20))
    se = [fit(data, family="loglogistic", model="aft").se[0] for data in cohorts]
    assert min(se) > 0.4 * np.median(se)


def test_the_posterior_of_pairs_is_that_of_the_random_effects():
    result = fit(centres(60, 2), family="exponential")
    draws = result.posterior(300, rng=0).draws
    assert draws.shape[1] == len(result.params)
    assert abs(draws[:, 0].mean() - result.coef[0]) < 0.5 * result.se[0]


def test_stretched_errors_do_not_depend_on_where_covariates_are_centred():
    cov = np.cov(np.random.default_rng(0).normal(size=(3, 6)))
    slopes, ratios = np.array([True, True, False]), np.array([1.5, 0.8])
    recentre = np.array([[1, 0, 0], [0, 1, 0], [2.0, -3.0, 1]])
    found = stretched(cov, slopes, ratios)
    assert found.diagonal()[:2] == pytest.approx(cov.diagonal()[:2] * ratios**2)
    moved = stretched(recentre @ cov @ recentre.T, slopes, ratios)
    assert moved == pytest.approx(recentre @ found @ recentre.T)


def test_a_binary_covariate_does_not_take_the_first_levels_from_their_indicators():
    data = centres(40, 4).assign(arm=lambda d: (d.z > 0) * ~d.centre.isin([1, 2]) * 1.0)
    columns = pd.get_dummies(data[["arm", "centre"]], drop_first=True)
    indicated = icfast.fit(data.lower, data.upper, columns, model="ph")
    assert indicated.coef[0] == pytest.approx(fit(data, "arm + centre").coef[0], rel=1e-5)


@pytest.mark.parametrize("formula", ["x", "x + centre"])
def test_pairs_seen_once_need_no_maximum_of_their_own(formula):
    data = centres(40, 2, "current status")
    result = fit(data, formula, family="cox")
    with pytest.raises(icfast.ConvergenceError):
        fit_model(result.spec, result.cohort)
    low, high = result.summary().loc["x", ["ci_lower", "ci_upper"]]
    assert 0 < low < COEF < high < 2
    assert 0 < icfast.scan(result, data[["z"]]).p_value.iloc[0] <= 1


@pytest.mark.parametrize("formula", ["x", "x + centre"])
def test_the_centres_own_parameters_are_maximised_once(formula, monkeypatch):
    monkeypatch.setattr("icfast.inference.bias._corrected", None)
    assert "between-within" in fit(centres(80, 3), formula, family="cox").correction


@pytest.mark.parametrize("failure", [icfast.ConvergenceError("none"), Unavailable("none")])
def test_a_between_within_fit_that_failed_is_not_tried_again(failure, monkeypatch):
    calls = []

    def fail(*arguments):
        calls.append(arguments)
        raise failure

    monkeypatch.setattr("icfast.inference.between_within.fit_pooled", fail)
    with pytest.raises((icfast.ConvergenceError, ValueError), match="none"):
        fit(centres(80, 3), model="aft")
    assert len(calls) == 1


def sparse_pairs(n_pairs):
    """Most have no event, or one. A variant with a log hazard ratio of 0.7 goes with the levels."""
    rng, pair = np.random.default_rng(0), np.arange(2 * n_pairs) // 2
    level = rng.normal(size=n_pairs)[pair]
    variants = rng.binomial(2, 1 / (1 + np.exp(0.8 - level[:, None] / 2)), (len(pair), 2001))
    time = 15 * (rng.exponential(size=len(pair)) / np.exp(level + 0.7 * variants[:, 0])) ** (2 / 3)
    return np.floor(time).clip(max=8), np.where(time < 8, np.ceil(time), np.inf), pair, variants


@pytest.mark.parametrize("family", ["exponential", "weibull", "lognormal", "spline"])
def test_pairs_without_covariates_are_a_frailty(family):
    lower, upper, pair, _ = sparse_pairs(150)
    fit = icfast.fit(lower, upper, strata=pair, family=family)
    frailty = icfast.fit(lower, upper, frailty=pair, family=family, frailty_distribution="normal")
    assert "between-within" in fit.correction
    ours = fit.predict_survival(None, 5.0, strata=pair)
    assert_allclose(ours, frailty.predict_survival(None, 5.0, frailty=pair), atol=0.01)


def test_a_scan_from_pairs_without_covariates():
    lower, upper, pair, variants = sparse_pairs(300)
    null = icfast.fit(lower, upper, strata=pair, model="ph")
    table = icfast.scan(null, variants, refit="none")
    assert table.z.iloc[0] > 3 and abs(table.coef.iloc[0] - 0.7) < 2 * table.se.iloc[0]
    assert 0.035 < (table.p_value[1:] < 0.05).mean() < 0.06


def test_small_strata_that_have_curves_keep_them_without_covariates():
    time, centre = np.random.default_rng(0).weibull(2, 100), np.arange(100) // 5
    fit, alone = icfast.fit(time, time, strata=centre), icfast.fit(time[:5], time[:5])
    assert not fit.correction
    assert_allclose(fit.params[:2], alone.params, rtol=1e-6)
