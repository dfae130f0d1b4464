"""A level or stratum that has no finite estimate leaves the rest as if it were not there."""

import numpy as np
import pandas as pd
import pytest

import icfast
from tests.cohorts import visit_cohort
from tests.every_model import every_model
from tests.fitting.test_many_centres import centres

KNOTS = {"spline": {"knots": [0.01, 0.7, 20]}, "piecewise": {"knots": [0.5, 1.0]}}
NO_EVENTS, ONLY_EARLY = (1.0, np.inf), (-np.inf, 0.5)


def trial(site=3, bounds=NO_EVENTS, n=400):
    lower, upper, X = visit_cohort(n, 1, seed=6)
    data = pd.DataFrame({"lower": lower, "upper": upper, "x": X[:, 0]})
    data["site"] = pd.Categorical(np.arange(n) % 4)
    data.loc[data.site == site, ["lower", "upper"]] = bounds
    return data


def fit(data, formula="x + site", family="weibull", **options):
    options |= KNOTS.get(family, {})
    return icfast.fit("lower", "upper", formula, data=data, family=family, **options)


def assert_same_first_coefficient(whole, rest):
    np.testing.assert_allclose(
        [whole.coef[0], whole.se[0], whole.loglik], [rest.coef[0], rest.se[0], rest.loglik], 1e-6
    )


@every_model()
@pytest.mark.parametrize(("site", "bounds"), [(3, NO_EVENTS), (0, NO_EVENTS), (3, ONLY_EARLY)])
def test_a_level_without_an_estimate(family, model, site, bounds):
    data = trial(site, bounds)
    whole, rest = (fit(d, family=family, model=model) for d in (data, data[data.site != site]))
    assert_same_first_coefficient(whole, rest)
    sign = np.prod([1 if holds else -1 for holds in (model == "aft", site, bounds is NO_EVENTS)])
    assert (whole.coef[3 if site else 1 :] == sign * np.inf).all()
    survival, others = whole.predict_survival(data, [0.5, 1.0]), (data.site != site).to_numpy()
    np.testing.assert_allclose(survival[~others], bounds is NO_EVENTS, atol=1e-8)
    np.testing.assert_allclose(
        survival[others], rest.predict_survival(data[others], [0.5, 1]), 1e-5
    )
    if whole.spec.has_density:
        assert_quantiles_at_limit(whole, rest, data, others, bounds is NO_EVENTS)


def assert_quantiles_at_limit(whole, rest, data, others, is_empty):
    times = whole.predict_quantile(data, [0.01, 0.5])
    assert (np.isposinf(times[~others]) == is_empty).all()
    expected = rest.predict_quantile(data[others], [0.01, 0.5])
    np.testing.assert_allclose(times[others], expected, 1e-4, 1e-6)


@pytest.mark.parametrize("site", [0, 3])
@pytest.mark.parametrize("model", ["aft", "ph"])
def test_an_unpenalised_level_without_events_is_infinite_on_a_path(site, model, tmp_path):
    data = trial(site).assign(noise=np.random.default_rng(0).normal(size=400))
    formula, options = "noise + x + site", {"data": data, "model": model}
    path = icfast.fit_path("lower", "upper", formula, unpenalised="site", **options)
    plain = icfast.fit("lower", "upper", formula, **options)
    infinite = np.isinf(plain.coef)
    assert (path.coefs[:, infinite] == plain.coef[infinite]).all()
    assert np.isfinite(path.coefs[:, ~infinite]).all() and infinite.any()
    path.save(tmp_path / "path.json", path.alphas[0])
    loaded = icfast.load(tmp_path / "path.json")
    assert np.isinf(loaded.summary().coef).sum() == infinite.sum()
    assert (np.isinf(loaded.predict_quantile(data, 0.5)[:, 0]) == (data.site == site)).all()


@every_model()
@pytest.mark.parametrize("bounds", [NO_EVENTS, ONLY_EARLY, (0.5, 1.0)])
def test_a_stratum_without_an_estimate(family, model, bounds):
    data = trial(3, bounds)
    if family == "exponential" and np.isfinite(bounds).all():
        data = data.drop(data.index[data.site == 3][1:])
    options = {"family": family, "model": model, "strata": "site"}
    whole, rest = fit(data, "x", **options), fit(data[data.site != 3], "x", **options)
    np.testing.assert_allclose(
        [whole.coef, whole.se], [rest.coef, rest.se], 1e-5, 1e-2 * (family == "exponential")
    )
    if whole.spec.has_density and bounds is NO_EVENTS:
        assert_quantiles_at_limit(whole, rest, data, (data.site != 3).to_numpy(), True)


@pytest.mark.parametrize("family", ["weibull", "gompertz", "spline"])
def test_a_lone_exact_time_is_set_aside(family):
    data = trial(3, (0.7, 0.7))
    data = data.drop(data.index[data.site == 3][1:])
    options = {"formula": "x", "family": family, "model": "ph", "strata": "site"}
    whole = fit(data, **options)
    assert_same_first_coefficient(whole, fit(data[data.site != 3], **options))
    assert "too small for a shape of their own: 3" in repr(whole)
    assert 0.2 < whole.predict_survival(data[data.site == 3], 0.7)[0, 0] < 0.8


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_a_cell_of_an_interaction_and_a_large_cohort(family):
    data = trial(-1, n=20_000)
    data["arm"] = np.arange(len(data)) // 4 % 2
    empty = (data.site == 2) & (data.arm == 1)
    data.loc[empty, ["lower", "upper"]] = NO_EVENTS
    whole = fit(data, "x + arm * site", family)
    assert [name for name, b in zip(whole.names, whole.coef, strict=True) if np.isinf(b)] == [
        "arm:site[T.2]"
    ]
    cells = pd.Categorical(data.site.astype(int) * 2 + data.arm)
    assert_same_first_coefficient(whole, fit(data.assign(site=cells)[~empty], family=family))


def test_the_finite_limit_of_a_rate_ratio_has_its_closed_form():
    """Nine events in 45 units of time, against none in 30: the fall is 9 log(1 + 30 r / 45)."""
    lower, treated = np.r_[np.arange(1.0, 10), 10, 20], np.arange(11) > 8
    result = icfast.fit(
        lower, np.where(treated, np.inf, lower), treated, family="exponential", model="ph"
    )
    row = result.summary().iloc[0]
    assert (row.coef, row.se, row.ci_lower, row.hazard_ratio) == (-np.inf, np.inf, -np.inf, 0)
    assert row.hazard_ratio_upper == pytest.approx(1.5 * np.expm1(3.841458820694 / 18), rel=1e-5)
    assert row.z == pytest.approx(-np.sqrt(18 * np.log(75 / 45)), rel=1e-6)
    assert result.profile_interval("x0") == (-np.inf, row.ci_upper)


@pytest.mark.parametrize("family", ["weibull", "spline", "cox"])
@pytest.mark.parametrize("site", [0, 3])
def test_the_finite_limit_is_where_an_offset_loses_enough(family, site):
    data = trial(site)
    whole = fit(data, family=family)
    limits = np.array(whole.profile_interval("site[T.3]"))
    (end,) = limits[np.isfinite(limits)]
    others = pd.DataFrame({"x": data.x, "a": data.site == 1, "b": data.site == 2})
    options = {"family": family, "offset": end * (data.site == 3), **KNOTS.get(family, {})}
    there = icfast.fit(data.lower, data.upper, others, **options)
    assert 2 * (whole.loglik - there.loglik) == pytest.approx(3.8414588, rel=1e-4)


@pytest.mark.parametrize("family", ["weibull", "piecewise", "cox"])
@pytest.mark.parametrize("site", [0, 3])
def test_what_is_done_with_a_fit_works_at_the_limit(family, site, tmp_path):
    data = trial(site)
    used = (data.site != site).to_numpy()
    whole, rest = fit(data, family=family), fit(data[used], family=family)
    assert "infinite: 'site[T." in repr(whole)
    np.testing.assert_allclose(whole.profile_interval("x"), rest.profile_interval("x"), 1e-5)
    np.testing.assert_allclose(whole.residuals()[used], rest.residuals(), atol=1e-5)
    features = np.random.default_rng(0).normal(size=(len(data), 3))
    scans = (
        icfast.scan(whole, features, refit="all"),
        icfast.scan(rest, features[used], refit="all"),
    )
    np.testing.assert_allclose(*(scan[["coef", "se"]] for scan in scans), rtol=1e-5)
    np.testing.assert_allclose(*(scan.p_value for scan in scans), rtol=0.02)
    assert icfast.compare(fit(data, "x", family), whole).df[1] == 3

    whole.save(tmp_path / "fit.json")
    loaded = icfast.load(tmp_path / "fit.json")
    assert repr(loaded) == repr(whole)
    pd.testing.assert_frame_equal(loaded.summary(0.8), whole.summary(0.8), rtol=0.01)
    assert loaded.with_rows("lower", "upper", data=data).n_obs == len(data)
    if whole.spec.has_density:
        np.testing.assert_array_equal(*(f.survival_limits(data[:4], 1) for f in (loaded, whole)))


@pytest.mark.parametrize("site", [0, 3])
@pytest.mark.parametrize(("formula", "strata"), [("x + site", None), ("x", "site")])
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_a_rate_without_events_has_the_exact_poisson_limit(site, formula, strata, level):
    data = trial(site).assign(weight=np.arange(400) % 3)
    whole = fit(data, formula, "exponential", model="ph", strata=strata, counts="weight")
    own, new = data[data.site == site], data[:4]
    exposure = own.weight @ np.exp(whole.coef[0] * (own.x - new.x[site]))
    rate = -np.log((1 - level) / 2) / exposure
    for limits, expected in (
        (whole.hazard_limits(new, 2, level), (0, rate)),
        (whole.survival_limits(new, 2, level), (np.exp(-2 * rate), 1)),
        (
            whole.survival_limits(new, 2, level, given=np.arange(4) / 2),
            (np.exp((site / 2 - 2) * rate), 1),
        ),
        (whole.quantile_limits(new, 0.5, level), (np.log(2) / rate, np.inf)),
        (whole.mean_limits(new, level), (1 / rate, np.inf)),
        (whole.restricted_mean_limits(new, 2, level), (-np.expm1(-2 * rate) / rate, 2)),
    ):
        np.testing.assert_allclose(np.array(limits)[:, site].ravel(), expected, 1e-7)


@every_model()
@pytest.mark.parametrize(("formula", "strata"), [("site", None), ("1", "site")])
def test_survival_without_events_has_clopper_and_pearsons_limit(family, model, formula, strata):
    whole = fit(
        trial(0).eval("lower = lower.where(site != 0, 0.99)"),
        formula,
        family,
        model=model,
        strata=strata,
    )
    (low,), (high,) = whole.survival_limits({"site": [0]}, [0.5, 0.99])
    assert low[0] >= low[1] - 1e-9 and (high == 1).all()
    np.testing.assert_allclose(
        -np.log(low[1]), -np.log(0.025) / 100, 1e-4 if whole.spec.has_density else 0.1
    )


@pytest.mark.parametrize("family", ["weibull", "spline", "piecewise"])
def test_a_stratum_without_events_is_unknown_after_its_follow_up(family):
    whole = fit(trial(), "1", family, strata="site")
    assert whole.survival_limits({"site": [3]}, 3)[0] < 1e-3


@pytest.mark.parametrize("family", ["weibull", "spline"])
def test_more_levels_without_events_than_subjects_in_the_others(family):
    data = trial(n=240).assign(site=pd.Categorical(np.arange(240) // 3))
    data.loc[60:, ["lower", "upper"]] = NO_EVENTS
    whole = fit(data, family=family, model="ph")
    assert np.isfinite(whole.se[0]) and (whole.coef[20:] == -np.inf).all()


def test_a_level_between_two_others_is_infinite_too():
    times, site = np.r_[[30] * 4, 11:15, 1:5], pd.Categorical(np.arange(12) // 4)
    data = pd.DataFrame(
        {"lower": times, "upper": np.where(times < 30, times, np.inf), "site": site}
    )
    table = fit(data, "site", "cox").summary()
    assert (table.coef == np.inf).all() and (table.ci_lower > -np.inf).all()


def test_a_coefficient_on_a_level_stretch_is_undetermined():
    """The second group's interval is over fifty standard deviations wide."""
    lower, upper = [1.0, 1.01, 1.03, 0.7, 0.7], [1.0, 1.01, 1.03, 1.4, 1.4]
    result = icfast.fit(lower, upper, {"late": [0, 0, 0, 1, 1]}, family="normal")
    assert np.isnan(result.coef[0])
    assert result.params[1] == pytest.approx(np.mean(lower[:3]))


def test_a_cure_fraction_of_zero():
    lower, upper, X = visit_cohort(300, 1, seed=6)
    upper = np.where(upper == np.inf, lower + 1, upper)
    cured = icfast.fit(lower, upper, X, cure="1")
    assert_same_first_coefficient(cured, icfast.fit(lower, upper, X))
    low, high = cured.profile_interval("cure:intercept")
    assert cured.params[-1] == low == -np.inf
    assert 1 / (1 + np.exp(-high)) == pytest.approx(-np.expm1(-3.8414588 / 600), rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("with_entry", [False, True])
@pytest.mark.parametrize("bounds", [NO_EVENTS, ONLY_EARLY])
def test_cox_does_not_stop_at_a_large_coefficient(seed, with_entry, bounds):
    data = trial(0, bounds).sample(300, random_state=seed)
    data["entry"] = np.where(data.lower > 0, data.lower, 0) * (data.index % 3) / 3 * with_entry
    whole, rest = (fit(d, family="cox", entry="entry") for d in (data, data[data.site != 0]))
    assert np.isinf(whole.coef[1:]).all()
    assert whole.coef[0] == pytest.approx(rest.coef[0], rel=1e-5)


@pytest.mark.parametrize("family", ["weibull", "cox"])
@pytest.mark.parametrize("site", [0, 3])
def test_other_models_reach_the_same_limit(family, site):
    data = trial(site, n=160).assign(id=np.arange(160), start=0.0, stop=np.inf)
    for options in ({"frailty": "group"}, {"id": "id", "episodes": ("start", "stop")}):
        rows = data.assign(group=data.id // 8)
        whole, rest = (
            fit(d, family=family, model="ph", **options) for d in (rows, rows[rows.site != site])
        )
        assert np.isinf(whole.coef[-1])
        assert whole.coef[0] == pytest.approx(rest.coef[0], rel=1e-4)


def test_a_level_that_is_either_cured_or_late_has_no_finite_limit():
    result = fit(trial(0), model="ph", cure="site")
    assert np.isfinite(result.coef[0])
    assert result.profile_interval("site[T.1]") == (-np.inf, np.inf)


@pytest.mark.parametrize("family", ["weibull", "cox"])
@pytest.mark.parametrize(("site", "n_events"), [(3, 0), (0, 0), (3, 1)])
def test_the_bootstrap_keeps_the_finite_coefficients(family, site, n_events):
    data = trial(site, n=200)
    data.loc[data.index[data.site == site][:n_events], "upper"] = 2.0
    whole = fit(data, family=family)
    errors = whole.bootstrap(40, rng=0).se
    assert errors[0] == pytest.approx(whole.se[0], rel=0.35)
    assert errors[3] == np.inf
    assert site == 0 or errors[1] == pytest.approx(whole.se[1], rel=0.35)


@pytest.mark.parametrize("design", ["visits", "right-censored"])
@pytest.mark.parametrize("seed", [1, 3])
def test_small_cox_strata_at_a_limit_keep_their_likelihood(design, seed, tmp_path):
    """The reference level's only event comes when nobody else of its stratum is at risk."""
    data = centres(40, 3, design, seed)
    data["group"] = np.random.default_rng(seed).choice([*"abc"], len(data), p=[0.1, 0.5, 0.4])
    data.loc[data.group == "a", "upper"] = np.inf
    data["entry"] = data.lower * np.random.default_rng(seed + 1).random(len(data))
    if design == "right-censored":
        data.loc[0, ["entry", "lower", "upper", "group"]] = 0.0, 1e-6, 1e-6, "a"
    rows = {"data": data, "entry": "entry"}
    fitted = icfast.fit("lower", "upper", "x + group", family="cox", strata="centre", **rows)
    assert np.isinf(fitted.coef[1:]).all()
    found = fitted.subject_likelihood()(fitted.estimate.theta).value
    assert found == pytest.approx(fitted.loglik, abs=1e-4)
    fitted.save(tmp_path / "fit.json")
    icfast.load(tmp_path / "fit.json").with_rows("lower", "upper", data=data[::-1], entry="entry")


def test_no_interval_rests_on_two_levels_without_events():
    """Their flat directions can nearly cancel, in a row that is far out in the tail."""
    data = trial(site=0, n=800).assign(group=lambda d: pd.Categorical(d.index // 4 % 20))
    data.loc[data.group.isin([0, *range(8, 20)]), ["lower", "upper"]] = NO_EVENTS
    rows = data[(data.site != 0) & (data.group.astype(int) >= 8)]
    low, _ = fit(data, "x + site + group").survival_limits(rows, [1.0])
    assert (low < 0.99).all()


@pytest.mark.parametrize("family", ["spline", "piecewise"])
def test_a_stratum_whose_curve_is_a_step_has_open_intervals(family):
    """Its events fit a step best, and before that the cumulative hazard is exactly 0."""
    data = trial(site=3, bounds=(1.0, np.inf))
    data.loc[[3, 7], ["lower", "upper"]] = 0.0, 1.02
    low, high = fit(data, "x", family, strata="site").survival_limits(data[3:4], [0.0, 0.2, 0.7])
    assert (high == 1).all() and low[0, 0] == 1 and (low[0, 1:] < 0.999).all()


def test_a_cox_stratum_without_events_keeps_a_width_beside_an_infinite_coefficient():
    data = trial().assign(group=lambda d: (d.index // 4 % 10 == 0) * 1.0)
    data.loc[data.group == 1, ["lower", "upper"]] = NO_EVENTS
    result = fit(data, "x + group", "cox", strata="site")
    low, high = result.survival_limits(data[data.site == 3], [0.5])
    assert (high == 1).all() and (low < 1 - 1e-4).all()
