"""Intervals and tests for levels and strata that have only a few events."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import icfast

Z = stats.norm.ppf(0.975)


def cohort(events=2, size=6, seed=0, n=600):
    """The first `size` rows are the small group, whose events come early."""
    rng = np.random.default_rng(seed)
    x, small = rng.normal(size=n), np.arange(n) < size
    time, end = 5 * rng.exponential(np.exp(-0.4 * x)), rng.uniform(2, 6, n)
    time[:size], end[:size] = np.where(np.arange(size) < events, 0.5, 9), 0.6
    time[:size] *= rng.uniform(0.5, 1, size)
    bounds = {"lower": np.minimum(time, end), "upper": np.where(time < end, time, np.inf)}
    site = np.where(small, "small", rng.choice(["u", "v"], n))
    return pd.DataFrame(bounds | {"x": x, "small": 1.0 * small, "site": site})


def fit(data, formula="small", family="exponential", **options):
    options = {"model": "ph"} | options
    return icfast.fit("lower", "upper", formula, data=data, family=family, **options)


@pytest.mark.parametrize("events", [1, 2, 3, 4])
def test_a_rate_ratio_has_the_exact_lower_limit_and_walds_upper(events):
    data = cohort(events)
    total = np.isfinite(data.upper).sum()
    exposure = data.lower.groupby(data.small).sum()

    def tail(coef):  # given their total, the group's events are binomial
        return stats.binom.sf(events - 1, total, 1 / (1 + exposure[0] / exposure[1] / np.exp(coef)))

    row = (result := fit(data)).summary().iloc[0]
    lower = optimize.brentq(lambda coef: tail(coef) - 0.025, -9, row.coef)
    assert row.ci_lower == pytest.approx(lower, abs=0.02)
    assert row.ci_upper == pytest.approx(row.coef + Z * row.se)
    assert row.z == pytest.approx(stats.norm.isf(tail(0.0)), abs=0.02)
    assert result.summary(1 - row.p_value).ci_lower.iloc[0] == pytest.approx(0, abs=1e-6)
    assert result.anova().p_value.iloc[0] == pytest.approx(row.p_value)
    assert "few events" in str(result)


def test_other_effects_keep_walds_interval():
    for result in fit(cohort(events=6), "x + small"), fit(cohort(), "x"):
        assert "few events" not in str(result)
    row = fit(cohort(), "x + small").summary().loc["x"]
    assert (row.z, row.ci_lower) == pytest.approx((row.coef / row.se, row.coef - Z * row.se))


@pytest.mark.parametrize(
    "options", [{"family": "weibull", "model": "aft"}, {"family": "spline"}, {"family": "cox"}]
)
def test_the_limit_is_garwoods_in_any_family_and_coding(options):
    data = cohort()
    plain, side = fit(data, "x + small", **options), int(options.get("model") == "aft")
    row = plain.summary().loc["small"]
    errors = abs(row[["ci_lower", "ci_upper"]].iloc[side] - row.coef) / row.se
    assert errors == pytest.approx(-(2**0.5) * np.log(stats.gamma.ppf(0.025, 2) / 2), rel=0.05)
    recoded = fit(data.assign(small=7 - 100 * data.small), "x + small", **options)
    assert recoded.summary().p_value.tolist() == pytest.approx(plain.summary().p_value, rel=1e-4)


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_a_sparse_reference_level_counts_once_and_only_where_it_enters(family):
    data = cohort()
    first = fit(data, "x + site", family)
    last = fit(data.replace({"site": {"small": "z"}}), "x + site", family)
    ours, theirs = first.summary().loc["site[T.u]"], last.summary().loc["site[T.z]"]
    assert (ours.ci_upper, ours.z) == pytest.approx((-theirs.ci_lower, -theirs.z), rel=0.01)
    large = first.contrast({"site": "v"}, {"site": "u"}).iloc[0]
    assert large.z == pytest.approx(large.coef / large.se)


@pytest.mark.parametrize("family", ["exponential", "cox"])
def test_the_groups_survival_follows_its_coefficient(family):
    result = fit(cohort(), family=family)
    new, row = {"small": [1.0]}, result.summary().iloc[0]
    survival, high = result.predict_survival(new, [3.0]), result.survival_limits(new, [3.0])[1]
    change = np.log(np.log(high) / np.log(survival)).item()
    assert change == pytest.approx(row.ci_lower - row.coef, rel=0.02)


@pytest.mark.parametrize("options", [{"formula": "x + site"}, {"formula": "x", "strata": "site"}])
def test_a_saved_fit_has_the_same_intervals(options, tmp_path):
    data = cohort()
    fit(data, family="spline", **options).save(tmp_path / "fit.json")
    loaded, fresh = icfast.load(tmp_path / "fit.json"), fit(data, family="spline", **options)
    assert str(loaded) == str(fresh)
    limits = (own.survival_limits(data[:9], [0.1, 0.4]) for own in (loaded, fresh))
    np.testing.assert_allclose(*limits)


def one_late_event():
    """In the small stratum. A steep curve gives it nearly all the hazard, and so no score."""
    data = cohort(events=0, size=8).assign(weight=2.0, cluster=np.arange(600) % 50)
    data.loc[:7, "lower"] = [2.8, 1.3, 5.7, 5.9, 0.7, 6.1, 6.3, 5.2]
    data.loc[7, "upper"] = 6.06
    return data


@pytest.mark.parametrize("robust", [{"sampling_weights": "weight"}, {"cluster": "cluster"}])
def test_one_event_leaves_a_robust_variance_as_large_as_the_models(robust):
    data = one_late_event()
    plain, result = (fit(data, "x", "weibull", strata="site", **own) for own in ({}, robust))
    own = np.char.endswith(plain.param_names, "[small]")
    ratios = result.cov.diagonal()[own] / plain.cov.diagonal()[own]
    assert ((ratios > 1 - 1e-6) & (ratios < 1.5)).all()


@pytest.mark.parametrize("family", ["spline", "piecewise"])
def test_a_spike_leaves_doubt_about_the_times_before_it(family):
    data, new = one_late_event(), {"x": [0.0], "site": ["small"]}
    data.loc[7, "upper"] = 5.2
    low, _ = fit(data, "x", family, strata="site").survival_limits(new, [1.0, 3.0])
    shared, _ = fit(data, "x + site", family).survival_limits(new, [1.0, 3.0])
    assert (low < shared**0.8).all()


def test_a_curve_whose_scores_vanish_has_greenwoods_interval_at_least():
    """All who are at risk of the event are in one cluster."""
    lower, upper = [2.1, 6.9, 6.2, 3.9, 8.9], [np.inf] * 3 + [4.8, np.inf]
    large = cohort()[100:].assign(site="u", cluster=np.arange(500) % 50)
    small = pd.DataFrame({"lower": lower, "upper": upper, "site": "s", "cluster": [1, 2, 2, 2, 2]})
    result = fit(pd.concat([large, small]), None, "cox", strata="site", cluster="cluster")
    low, high = result.survival_limits({"site": ["s"]}, [5.0])
    least = icfast.npmle(lower, upper).survival_limits([5.0])
    assert low <= least[0] and high >= least[1]


def test_a_stratums_curve_is_the_same_when_its_covariates_are_far_from_the_others():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=300), "site": np.arange(300) % 2})
    time, visits = rng.exponential(3 * np.exp(-data.x)), rng.uniform(0, 2, (4, 300)).cumsum(axis=0)
    data["lower"] = np.where(visits < time, visits, 0).max(axis=0)
    data["upper"] = np.where(visits < time, np.inf, visits).min(axis=0)
    moved = data.assign(x=data.x + 30 * data.site)
    limits = [
        fit(own, "x", "cox", strata="site").survival_limits(own[:4], [1.0, 3.0])
        for own in (data, moved)
    ]
    np.testing.assert_allclose(*limits, atol=1e-5)


def test_a_weighted_level_of_two_gives_coxs_curve_its_few_degrees_of_freedom():
    data = cohort(events=1, size=2).assign(weight=np.resize([1.0, 3.0], 600))
    result, new = fit(data, family="cox", sampling_weights="weight"), {"small": [1.0]}
    survival, high = result.predict_survival(new, [0.5]), result.survival_limits(new, [0.5])[1]
    assert result.df[0] < 3
    assert np.log(np.log(survival) / np.log(high)).item() > 3 * result.se[0]


def truncated(hidden):
    """Three strata seen only up to a cutoff, whose events may grow commoner right up to it."""
    rng = np.random.default_rng(2)
    x, site = rng.normal(size=3000), np.arange(3000) % 3
    time = 3 * rng.exponential(np.exp(-0.5 * x)) ** (1 / 1.5)
    data = pd.DataFrame({"lower": time, "x": x, "site": site}).query("lower < 6")[:330]
    data.loc[data.site == 2, "lower"] = 6 * rng.beta(2, 0.6, (data.site == 2).sum())
    return data.assign(upper=data.lower, cutoff=6.0).query("@hidden or site < 2")


def test_a_stratum_whose_level_the_cutoff_hides_does_not_block_the_others():
    whole, rest = (
        fit(truncated(hidden), "x", "weibull", strata="site", cutoff="cutoff")
        for hidden in (True, False)
    )
    assert whole.params[whole.param_names.index("intercept[2]")] == -np.inf
    np.testing.assert_allclose([whole.coef, whole.se], [rest.coef, rest.se], rtol=1e-4)
    low, high = whole.survival_limits({"x": [0.0], "site": [2]}, [3.0])
    assert high - low > 0.5


def test_an_infinite_coefficient_leaves_the_others_their_profile_under_a_cutoff():
    data = truncated(False).query("lower < 2.5").assign(cutoff=2.5, z=0.0)
    early = data[:3].assign(lower=0.0, upper=0.1, z=1.0)
    whole = fit(pd.concat([data, early]), "x + z", "weibull", cutoff="cutoff").summary().loc["x"]
    rest = fit(data, "x", "weibull", cutoff="cutoff").summary().loc["x"]
    assert rest.ci_upper > rest.coef + 2.1 * rest.se
    assert whole.ci_upper == pytest.approx(rest.ci_upper, rel=0.01)


@pytest.mark.parametrize("seed", [1, 3, 8, 24, 35])
def test_a_spline_with_entry_and_an_empty_reference_is_fitted_and_tested(seed):
    """The likelihood has ridges and local maxima, with the coefficients held at 0 or not."""
    rng = np.random.default_rng(seed)
    entry, g = rng.uniform(0, 3, 120), np.resize(list("abcbcbcbcbcbc"), 120)
    time = 12 * ((entry / 12) ** 1.4 + rng.exponential(size=120)) ** (1 / 1.4)
    time[g == "a"] = np.inf
    data = pd.DataFrame({"lower": np.minimum(time, entry + 6), "g": g, "entry": entry})
    data["upper"] = np.where(time < entry + 6, time, np.inf)
    full, null = (fit(data, terms, "spline", entry="entry") for terms in ("g", None))
    expected = icfast.compare(null, full).statistic.iloc[1]
    assert full.anova().statistic.iloc[0] == pytest.approx(expected, rel=1e-3)
    if seed == 24:  # where the level has no finite estimate, but the hazard has
        low, high = null.hazard_limits(None, [4.0])
        assert null.spec.limit is not None and 0.02 < low < 1.4 / 12 * (4 / 12) ** 0.4 < high < 0.2


def test_many_strata_under_a_cutoff_share_what_they_show_of_the_level():
    data = truncated(False).assign(site=lambda d: np.arange(len(d)) % 12).query("lower < 4")
    result = fit(data.assign(cutoff=4.0), "x", "weibull", strata="site", cutoff="cutoff")
    pooled = fit(data.assign(cutoff=4.0), "x", "weibull", cutoff="cutoff")
    assert "between-within" in result.correction and np.isfinite(result.params).all()
    assert abs(result.coef - pooled.coef) < pooled.se / 2


def test_fits_that_set_aside_different_strata_are_not_compared_by_their_likelihoods():
    """Both x and z are needed to put the small stratum's events in order, as a step would."""
    rng = np.random.default_rng(6)
    x, z, visit = *rng.normal(size=(2, 130)), rng.uniform(0.5, 2, 130)
    is_ill = rng.weibull(2, 130) * np.exp(0.4 * x + 0.3 * z) < visit
    data = pd.DataFrame({"lower": visit * ~is_ill, "upper": np.where(is_ill, visit, np.inf)})
    data = data.assign(x=x, z=z, small=np.arange(130) < 8, n=4)
    options = {"family": "weibull", "model": "aft", "strata": "small", "counts": "n"}
    null, full = (fit(data, terms, **options) for terms in ("x", "x + z"))
    assert ("set aside" in str(null)) != ("set aside" in str(full))
    table = icfast.compare(null, full)
    assert table.statistic.iloc[1] == pytest.approx((full.coef[1] / full.se[1]) ** 2)
    assert "Wald's test" in str(table)


def test_a_hidden_level_among_five_strata_makes_them_random_effects(tmp_path):
    data = truncated(True)
    data["site"] += 3 * (np.arange(len(data)) % 2) * (data.site < 2)
    result, null = (fit(data, x, "weibull", strata="site", cutoff="cutoff") for x in ("x", None))
    assert "between-within" in result.correction and np.isfinite(result.params).all()
    low, high = result.profile_interval("x")
    assert low < result.coef[0] < high and low < 0.5 < high
    assert icfast.compare(null, result).p_value.iloc[1] < 0.01
    features = np.random.default_rng(0).normal(size=(len(data), 2))
    assert (icfast.scan(result, features).p_value > 0.001).all()
    result.save(tmp_path / "fit.json")
    assert str(icfast.load(tmp_path / "fit.json")) == str(result)
