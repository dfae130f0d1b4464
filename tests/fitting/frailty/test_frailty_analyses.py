"""What is done with a frailty fit: predictions, tests, resampling, files and other front doors."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import icfast
from icfast.cli.main import main
from tests.fitting.frailty import studies
from tests.fitting.frailty.studies import fit, slopes, study

DATA = study([1, 3, 4, 8] * 12, exact=0)
ROW = {"x": [0.3], "z": [1]}
NORMAL, GAMMA = fit(DATA), fit(DATA, frailty_distribution="gamma")
COX = fit(DATA, family="cox", frailty_distribution="gamma")


def central_hazard(params, t):
    return np.exp(0.3 * params[0] + params[1] + params[2]) * np.asarray(t) ** np.exp(params[3])


def burr_hazard(params, t):
    return np.log1p(params[-1] ** 2 * central_hazard(params, t)) / params[-1] ** 2


def test_a_gamma_frailty_makes_a_weibull_time_burr():
    d, t = GAMMA.distribution(ROW), np.array([1e-40, 1e-6, 0.5, 4, 1e3, 1e60, 1e200])
    assert_allclose(d.cumulative_hazard(t), burr_hazard(GAMMA.params, t), rtol=1e-11)
    shape, variance = np.exp(GAMMA.params[3]), GAMMA.params[-1] ** 2
    scale = (variance * central_hazard(GAMMA.params, 1)) ** (-1 / shape)
    burr = stats.burr12(shape, 1 / variance, scale=scale)
    assert_allclose(d.quantile([1e-5, 0.5, 0.999]), burr.ppf([1e-5, 0.5, 0.999]), rtol=1e-9)
    assert_allclose(d.hazard(t[1:5]), burr.pdf(t[1:5]) / burr.sf(t[1:5]), rtol=1e-10)
    assert_allclose(d.hazard([0, np.inf]), 0, atol=1e-40)
    assert_allclose(d.mean(), burr.mean(), rtol=1e-9)
    assert stats.kstest(d.sample((3000, 1), rng=1)[:, 0], burr.cdf).pvalue > 0.01
    within = burr.cdf(d.sample((3000, 1), 2, 9, rng=1)[:, 0])
    assert stats.kstest(within, "uniform", (burr.cdf(2), burr.cdf(9) - burr.cdf(2))).pvalue > 0.01


def test_normal_marginal_survival_against_mpmath():
    times, sd = [1e-7, 2.0, 500.0], NORMAL.params[-1]
    for t, hazard in zip(times, NORMAL.distribution(ROW).cumulative_hazard(times), strict=True):
        with mp.workdps(25):
            own, edges = central_hazard(NORMAL.params, t), mp.linspace(-14, 10, 13)
            mean = mp.quad(lambda u, h=own: mp.npdf(u) * mp.exp(-h * mp.exp(sd * u)), edges)
            assert hazard == pytest.approx(float(-mp.log(mean)), rel=1e-11)


@pytest.mark.parametrize("bounds", [(0.01, np.inf), (2, 3)])
def test_derivatives_of_a_marginal_distribution(bounds):
    d = GAMMA.distribution(ROW)
    at = np.append(d._inputs(), d.frailty.sd)

    def terms(point):
        other = type(d)(d.kernel, d.conditional, point[:2], d.frailty._replace(sd=point[2]))
        return other.log_prob_hess(*bounds)

    _, gradient, hessian = terms(at)
    assert_allclose(gradient, slopes(lambda x: terms(x)[0], at), rtol=1e-5, atol=1e-12)
    assert_allclose(hessian, slopes(lambda x: terms(x)[1], at), rtol=1e-5, atol=1e-10)


def test_marginal_limits_are_the_delta_method():
    def log_hazard(params):
        return np.log(burr_hazard(params, 3.0))

    gradient = slopes(log_hazard, GAMMA.params)
    se = np.sqrt(gradient @ GAMMA.cov @ gradient)
    low, high = np.log(-np.log(np.ravel(GAMMA.survival_limits(ROW, 3.0))))
    assert (low + high) / 2 == pytest.approx(log_hazard(GAMMA.params))
    assert 1.959 <= (low - high) / 2 / se < 2.04


@pytest.mark.parametrize("distribution", ["normal", "gamma"])
def test_effects_are_posterior_means_with_the_error_of_the_parameters(distribution):
    data = study([1, 3, 4, 12] * 45, sd=1.0, exact=0)  # enough to make the sd precise
    result = fit(data, frailty_distribution=distribution)

    def moments(params):
        b, log_weights = studies.grid(params[-1], distribution == "gamma")
        terms = studies.by_group(data.g, studies.weibull_terms(data, params, b))
        weights = softmax(terms + log_weights, axis=1)
        return weights @ b, weights @ b**2 - (weights @ b) ** 2

    (mean, variance), table = moments(result.params), result.random_effects()
    by_params = slopes(lambda params: moments(params)[0], result.params)
    added = np.einsum("jg,jk,kg->g", by_params, result.cov, by_params)
    assert_allclose(table["estimate"], mean, atol=1e-6)
    assert_allclose(table["se"], np.sqrt(variance + added), rtol=1e-5)
    assert table.index.name == "g"

    survival = result.predict_survival(ROW, 3.0, frailty=[5, 0])[:, 0]
    assert_allclose(survival, np.exp(-central_hazard(result.params, 3.0) * np.exp(mean[[5, 0]])))
    low, high = np.log(-np.log(np.ravel(result.survival_limits(ROW, 3.0, frailty=0))))
    gradient = by_params[:, 0] + slopes(lambda p: np.log(central_hazard(p, 3.0)), result.params)
    assert (
        1.959 <= (low - high) / 2 / np.sqrt(variance[0] + gradient @ result.cov @ gradient) < 2.04
    )
    with pytest.raises(ValueError, match="unseen level 999"):
        result.predict_survival(ROW, 3.0, frailty=999)


def test_cox_marginal_curve_and_effects():
    effects, times, variance = COX.random_effects(), [1.0, 2.0, 4.5], COX.params[-1] ** 2
    within = COX.distribution(ROW, frailty=3).cumulative_hazard(times)
    central, d = within / np.exp(effects.loc[3, "estimate"]), COX.distribution(ROW)
    assert_allclose(d.survival(times), (1 + variance * central) ** (-1 / variance))
    assert_allclose(np.exp(d.log_prob(1, 2)), -np.diff(d.survival([1, 2])))
    assert np.mean(d.sample((1000, 1), rng=0) > 2) == pytest.approx(d.survival(2)[0], abs=0.05)
    assert_allclose(effects, GAMMA.random_effects(), atol=0.25)


def test_the_boundary_halves_the_p_value_and_other_groups_are_not_nested():
    plain = fit(DATA, frailty=None)
    ratio, test = 2 * (NORMAL.loglik - plain.loglik), NORMAL.frailty_test()
    assert_allclose(test, [ratio, stats.chi2.sf(ratio, 1) / 2])
    assert icfast.compare(plain, NORMAL).loc[1, "p_value"] == pytest.approx(test.p_value)
    row = icfast.compare(fit(DATA, "x", frailty=None), NORMAL).loc[1]
    assert row["p_value"] == pytest.approx(stats.chi2.sf(row["statistic"], [1, 2]).mean())
    smaller = fit(DATA, "x")
    row = icfast.compare(smaller, NORMAL).loc[1]
    assert row["p_value"] == pytest.approx(stats.chi2.sf(row["statistic"], 1))
    for other in (GAMMA, fit(DATA, frailty=DATA.g // 2), fit(DATA, "x*z", frailty=None)):
        assert icfast.compare(smaller, other)["p_value"].isna().all()
    with pytest.raises(ValueError, match="no frailty"):
        plain.random_effects()
    with pytest.raises(ValueError, match="only within groups"):
        icfast.proportionality_test(NORMAL)


@pytest.mark.parametrize("result", [NORMAL, COX], ids=["weibull", "cox"])
def test_profile_limits_are_where_refits_fall(result):
    options = {"family": "cox", "frailty_distribution": "gamma"} if result is COX else {}
    for limit in result.profile_interval("x"):
        held = fit(DATA, fixed={"x": limit}, **options)
        t = stats.t.isf(0.025, result.df[0])
        assert 2 * (result.loglik - held.loglik) == pytest.approx(t**2, abs=1e-3)


def test_an_imprecise_sd_has_the_interval_of_the_restricted_likelihood():
    def restricted(sd):
        held = fit(DATA, fixed={"frailty:sd": sd})
        information = -held.likelihood().hessian(held.params)[:3, :3]
        return held.loglik - np.linalg.slogdet(information)[1] / 2

    top = max(map(restricted, NORMAL.params[-1] * np.linspace(1, 1.15, 7)))
    low, high = NORMAL.profile_interval("frailty:sd")
    plain = NORMAL.loglik - fit(DATA, fixed={"frailty:sd": low}).loglik  # as the groups are many
    assert_allclose([2 * plain, 2 * (top - restricted(high))], 3.8415, atol=0.05)
    assert_allclose(COX.profile_interval("frailty:sd"), GAMMA.profile_interval("frailty:sd"), 0.1)


def test_few_groups_effects_have_their_error_under_a_flat_prior():
    rng, g = np.random.default_rng(0), np.arange(10).repeat(2000)
    y = rng.normal(size=10)[g] + 0.5 * rng.normal(size=len(g))
    result = icfast.fit(y, y, family="normal", frailty=g)
    # Such large groups leave only the error of their mean, which has t on 8 degrees of freedom.
    squares = 10 * y.reshape(10, -1).mean(axis=1).var()
    assert_allclose(result.random_effects()["se"], np.sqrt(squares / 6 / 10), rtol=0.03)


def test_the_bootstrap_draws_groups_and_the_posterior_agrees():
    se = np.sqrt(NORMAL.cov.diagonal())
    assert_allclose(NORMAL.bootstrap(60, rng=1).se[:3], se[:3], rtol=0.35)
    assert se[1] > 1.4 * fit(DATA, frailty=None).se[1]
    draws = NORMAL.posterior(200, rng=1).draws
    assert (abs(draws.mean(axis=0) - NORMAL.params) < 0.6 * se).all()


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_imputed_times_follow_their_groups(family):
    data = study([40] * 20, sd=1.2, exact=0)
    hidden = (data.x > 1).to_numpy()
    data.loc[hidden, ["lower", "upper"]] = 0.0, np.inf
    result = fit(data, family=family, fixed={"frailty:sd": 1.2}, sampling_weights=1.0)
    times = result.impute(3, rng=1)
    assert ((times > data.lower.to_numpy()) & (times <= data.upper.to_numpy())).all()
    assert stats.spearmanr(times[:, hidden].ravel(), np.tile(data.b[hidden], 3))[0] < -0.45


def test_replicates_share_frailties():
    data = study([60] * 8, sd=1.0, exact=0)
    lower = np.floor(data.lower / 3) * 3
    data = data.assign(lower=lower, upper=np.where(lower < 6, lower + 3, np.inf))
    checks = [
        icfast.retrodictive_check(
            fit(data, family="exponential", frailty=g), icfast.Schedule([3, 6]), 1, replicates=100
        )
        for g in ("g", None)
    ]
    shared, independent = (check.replicated[:, 0, 0].std() for check in checks)
    assert shared > 2 * independent


@pytest.mark.parametrize("result", [NORMAL, COX], ids=["weibull", "cox"])
def test_a_scan_agrees_with_a_refit(result):
    feature = np.random.default_rng(0).integers(0, 3, 48)[DATA.g].astype(float)
    options = {"family": "cox", "frailty_distribution": "gamma"} if result is COX else {}
    refit = fit(DATA.assign(w=feature), "x + z + w", **options)
    found = icfast.scan(result, feature[:, None]).iloc[0]
    assert_allclose([found["coef"], found["se"]], [refit.coef[-1], refit.se[-1]], atol=0.02)


@pytest.mark.parametrize("family", ["weibull", "spline", "cox"])
def test_a_level_without_events_leaves_the_rest_estimated(family):
    data = DATA.assign(rare=((DATA.upper == np.inf) & (DATA.x > 0)).astype(float))
    options = {"family": family, "model": "ph"} | ({"knots": [2]} if family == "spline" else {})
    result, others = fit(data, "x + z + rare", **options), fit(data[data.rare == 0], **options)
    assert result.coef[-1] == -np.inf
    assert_allclose([*result.coef[:2], result.params[-1]], others.params[[0, 1, -1]], atol=1e-4)


@pytest.mark.parametrize("result", [NORMAL, COX], ids=["weibull", "cox"])
def test_a_saved_fit_predicts_as_before(result, tmp_path):
    result.save(tmp_path / "fit.json", random_effects=True)
    loaded = icfast.load(tmp_path / "fit.json")
    assert repr(loaded) == repr(result)
    pd.testing.assert_frame_equal(loaded.random_effects(), result.random_effects())
    for group in (None, "g"):
        both = (f.predict_survival(DATA, [1, 3], frailty=group) for f in (loaded, result))
        assert_allclose(*both)
    again = loaded.with_rows("lower", "upper", data=DATA)
    assert_allclose(again.residuals("score"), result.residuals("score"), atol=1e-5)


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_a_saved_fit_says_nothing_of_any_group(family, tmp_path):
    named, path = DATA.assign(g="patient-" + DATA.g.astype(str)), tmp_path / "fit.json"
    result = fit(named, family=family)
    result.save(path)
    assert "patient" not in path.read_text()
    assert '"means": [], "variances": [], "slopes": []' in path.read_text()
    loaded = icfast.load(path)
    assert (repr(loaded), loaded.frailty_test()) == (repr(result), result.frailty_test())
    assert_allclose(loaded.predict_survival(named, 2), result.predict_survival(named, 2))
    if family == "weibull":
        assert_allclose(loaded.survival_limits(named, 2), result.survival_limits(named, 2))
    again = loaded.with_rows("lower", "upper", data=named[::-1])
    pd.testing.assert_frame_equal(again.random_effects(), result.random_effects(), atol=1e-5)
    both = (f.predict_survival(named, 2, frailty="g") for f in (again, result))
    assert_allclose(*both, atol=1e-5)
    for needs_groups in (
        loaded.random_effects,
        lambda: loaded.predict_survival(named, 2, frailty="g"),
    ):
        with pytest.raises(ValueError, match="with_rows, or save it with random_effects=True"):
            needs_groups()


def test_the_shell(tmp_path):
    rows, saved, out = (str(tmp_path / name) for name in ("rows.csv", "fit.json", "out.csv"))
    DATA.to_csv(rows, index=False)
    model = ["--formula", "x + z", "--model", "ph", "--frailty", "g", "--save", saved]
    main(["fit", rows, "--lower", "lower", "--upper", "upper", *model, "--save-random-effects"])
    for group in ([], ["--frailty", "g"]):
        main(["predict", saved, rows, "--times", "2", "--output", out, *group])
        expected = NORMAL.predict_survival(DATA, 2, frailty="g" if group else None)
        assert_allclose(pd.read_csv(out), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"cluster": "c", "sampling_weights": "w"}, {"family": "lognormal", "frailty": "few"}],
    ids=["plain", "robust", "few groups"],
)
def test_dask_sums_over_partitions_of_whole_groups(monkeypatch, options):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("icfast.partitioned.fitting.SAMPLE_ROWS", 20)
    monkeypatch.setattr("icfast.partitioned.survey.RUN", 8)
    data = DATA.assign(c=DATA.g // 2, w=DATA.g % 5, few=(DATA.g % 3).map("g{}".format))
    whole, parted = (fit(d, **options) for d in (data, dd.from_pandas(data, npartitions=4)))
    # The leverages' working model has a ratio of sums, which each partition takes by itself.
    rtol = 3e-4 if "cluster" in options else 1e-4
    assert_allclose([parted.params, *parted.cov], [whole.params, *whole.cov], rtol=rtol, atol=1e-6)
    assert parted.variance.method == whole.variance.method
    tables = (each.summary(baseline=True)[["ci_lower", "ci_upper"]] for each in (parted, whole))
    assert_allclose(*tables, atol=5e-3)  # as the degrees of freedom are approximate
    pd.testing.assert_frame_equal(parted.random_effects(), whole.random_effects(), atol=1e-3)


def test_two_vast_groups_leave_a_cox_curve_as_sure_as_a_weibull_one():
    data = study([2] * 40 + [600, 400], exact=0).query("upper - lower != 0.75")
    weibull, cox = (fit(data, family=family, model="ph") for family in ("weibull", "cox"))
    assert_allclose(cox.survival_limits(ROW, [3]), weibull.survival_limits(ROW, [3]), atol=0.04)


def test_with_many_groups_the_sds_lower_limit_is_at_most_the_plain_likelihoods():
    """With one visit each, the restricted likelihood alone excludes the true sd too often."""
    rng, group = np.random.default_rng(5), np.arange(600) // 2
    x, visit = rng.normal(size=600), rng.uniform(2, 6, 600)
    risk = np.exp(0.5 * x + rng.normal(0, 1.2, 300)[group])
    is_ill = 3 * (rng.exponential(size=600) / risk) ** (2 / 3) < visit
    rows = np.where(is_ill, 0, visit), np.where(is_ill, visit, np.inf), x
    result = icfast.fit(*rows, frailty=group, model="ph")
    low = result.profile_interval("frailty:sd")[0]
    held = icfast.fit(*rows, frailty=group, model="ph", fixed={"frailty:sd": low})
    assert 2 * (result.loglik - held.loglik) == pytest.approx(3.84, rel=0.03)


@pytest.mark.parametrize("sd", [0.05, 0.7, 3.0])
def test_the_restricted_mean_under_a_gamma_frailty_is_the_pareto_distributions(sd):
    t, groups = np.random.default_rng(0).exponential(size=60), np.arange(60) // 3
    model = {"family": "exponential", "model": "ph", "frailty_distribution": "gamma"}
    fit = icfast.fit(t, t, frailty=groups, fixed={"intercept": 0.0, "frailty:sd": sd}, **model)
    times, theta = np.array([1e-9, 0.5, 20, 1e12]), sd**2
    exact = np.expm1((1 - 1 / theta) * np.log1p(theta * times)) / (theta - 1)
    np.testing.assert_allclose(fit.distribution().restricted_mean(times), exact, rtol=1e-10)
