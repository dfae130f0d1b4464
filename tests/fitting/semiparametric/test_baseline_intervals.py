"""Intervals under a Cox baseline: across scan windows, along paths, and under a frailty."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import icfast
from icfast.inference import baseline_averages
from icfast.inference.baseline_errors import BaselineErrors

PATH = pd.DataFrame({"start": [0, 3], "stop": [3, 9], "x": [0, 1.5], "id": 1})
EPISODES = {"episodes": ("start", "stop"), "id": "id"}


def right_censored(n=400):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=n), "id": range(n), "start": 0.0})
    t, end = 8 * rng.weibull(1.3, n) * np.exp(-0.4 * d.x), rng.uniform(2, 20, n)
    return d.assign(stop=np.minimum(t, end), upper=t.where(t < end, np.inf))


def scans(seed, n, gaps=(2.9, 3.1), sd=0.0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "g": np.arange(n) // 4, "s": np.arange(n) % 2})
    risk = np.exp(0.5 * d.x + sd * rng.normal(size=n)[d.g]).to_numpy()
    t, seen = 12 * rng.exponential(size=n) / risk, rng.uniform(*gaps, (6, n)).cumsum(axis=0)
    lower, upper = np.where(seen < t, seen, 0).max(0), np.where(seen < t, np.inf, seen).min(0)
    return d.assign(lower=lower, upper=upper, t=t)


def test_the_area_across_scan_windows_is_as_good_as_that_of_the_exact_times():
    """The plain area under the curve has errors four times as large."""
    errors = []
    for d in (scans(seed, 3000) for seed in range(8)):
        curve = icfast.npmle(d.lower, d.upper)
        errors.append(curve.restricted_mean(10) - d.t.clip(upper=10).mean())
        fit = icfast.fit("lower", "upper", data=d, family="cox")
        found = fit.standardise({}, times=10, measure="restricted_mean").iloc[0]
        expected = curve.summary(10, measure="restricted_mean").iloc[0]
        assert [found.estimate, found.se] == approx([expected.estimate, expected.se], rel=1e-3)
    assert np.std(errors) < 0.025 and abs(np.mean(errors)) < 0.06


def test_a_path_matches_survfit():
    """R gives exp(-H) for each jump, where the likelihood has 1 - exp(-H) for an exact time."""
    fit = icfast.fit("stop", "upper", "x", data=right_censored(), family="cox", **EPISODES)
    expected = np.array([[0.827786, 0.324344, 0.080842], [0.894178, 0.471397, 0.197957]])
    limits = np.vstack(fit.survival_limits(PATH, [2, 5, 8], **EPISODES))
    assert limits == approx(expected, abs=0.002)
    table = fit.standardise({}, PATH, times=[2, 5, 8], **EPISODES)
    assert table[["ci_lower", "ci_upper"]].to_numpy().T == approx(limits)
    low, high = fit.quantile_limits(PATH, 0.5, **EPISODES)
    assert fit.survival_limits(PATH, low[0] + 1e-9, **EPISODES)[0] == approx(0.5, abs=0.01)
    assert fit.survival_limits(PATH, high[0], **EPISODES)[1] == approx(0.5, abs=0.01)
    with pytest.raises(ValueError, match="stop before time 10 for subject 1"):
        fit.standardise({}, PATH, times=10, **EPISODES)


@pytest.mark.parametrize("given", [None, 2.0])
def test_a_path_that_never_changes_is_a_constant_row(given):
    fit = icfast.fit("stop", "upper", "x", data=right_censored(), family="cox", **EPISODES)
    for limits in (fit.survival_limits, fit.restricted_mean_limits):
        along = limits(PATH.assign(x=1.0), [5, 8], given=given, **EPISODES)
        assert np.array(along) == approx(np.array(limits({"x": 1.0}, [5, 8], given=given)), 1e-4)


def test_a_mean_given_no_event_is_that_of_the_later_rows():
    d = right_censored()
    whole, later = (icfast.fit("stop", "upper", data=x, family="cox") for x in (d, d[d.stop > 2]))
    found = whole.restricted_mean_limits(None, 9, given=2)
    expected = later.standardise({}, times=9, measure="restricted_mean").iloc[0]
    assert np.ravel(found) == approx([expected.ci_lower, expected.ci_upper], abs=0.01)


@pytest.mark.parametrize("strata", [None, "s"])
def test_the_information_under_a_frailty_agrees_with_a_spline(strata):
    d, options = scans(1, 400, (1, 5), sd=1.0), {"frailty": "g", "strata": strata}
    fits = [
        icfast.fit("lower", "upper", "x", data=d, family=f, **options) for f in ("cox", "spline")
    ]
    cox, spline = (f.standardise({"x": 1}, times=9, measure="restricted_mean") for f in fits)
    assert cox.to_numpy() == approx(spline.to_numpy(), rel=0.03)
    cox, spline = (np.ravel(f.survival_limits({"x": 1, "s": 0}, 7)) for f in fits)
    assert np.ptp(cox) > np.ptp(spline) and cox == approx(spline, abs=0.15)
    assert BaselineErrors(fits[0]).segment(0).critical_value(0.95) == approx(1.994, abs=1e-3)


def test_interpolating_between_levels_changes_little(monkeypatch):
    fit = icfast.fit("stop", "upper", "x", data=right_censored(), family="cox")
    asked = {"at": {}, "times": 15, "measure": "restricted_mean"}
    few = fit.standardise(**asked).to_numpy()
    monkeypatch.setattr(baseline_averages, "LEVELS", 1000)
    assert few == approx(fit.standardise(**asked).to_numpy(), rel=1e-3)


def test_before_the_first_scan_the_area_is_only_bounded():
    d = scans(0, 300)
    curve = icfast.npmle(d.lower, d.upper)
    assert curve.restricted_mean_limits(2) == approx((2 * curve.survival_limits(2)[0], 2))


def test_each_stratum_keeps_its_own_cure_fraction():
    d = scans(2, 900, (2, 10))
    never = np.random.default_rng(2).random(len(d)) < 0.6 * d.s + 0.15
    d = d.assign(lower=d.lower.mask(never, 45), upper=d.upper.mask(never))
    options, row = {"data": d, "cure": "1", "strata": "s"}, {"x": 0, "s": 1}
    cox, spline = (
        np.ravel(
            icfast.fit("lower", "upper", "x", family=f, **options).restricted_mean_limits(row, 30)
        )
        for f in ("cox", "spline")
    )
    assert cox == approx(spline, rel=0.02)


def test_a_mean_is_bounded_only_from_below():
    d = right_censored()
    fit = icfast.fit("stop", "upper", "x", data=d, family="cox")
    low = fit.restricted_mean_limits([0, 1], d.stop.max())[0][:, 0]
    assert np.array(fit.mean_limits([0, 1])) == approx(np.array([low, [np.inf] * 2]))


def test_a_function_of_a_right_censored_cox_fit_has_the_interval_of_survfit():
    fit = icfast.fit(
        "stop", "upper", right_censored()[["x"]].to_numpy(), data=right_censored(), family="cox"
    )
    found = fit.limits(
        lambda f: np.c_[f.predict_survival([1], [2, 8]), f.predict_quantile([1], 0.5)], 0.9
    )
    expected = np.dstack(
        [fit.survival_limits([1], [2, 8], 0.9), fit.quantile_limits([1], 0.5, 0.9)]
    )
    assert np.array(found) == approx(expected, rel=0.03)


def test_a_simulated_interval_spans_the_gap_between_scans_in_each_stratum():
    d = scans(0, 600)
    fit = icfast.fit(d.lower, d.upper, d.x.to_numpy(), strata=d.s.to_numpy(), family="cox")
    asked = {"X": [0, 0], "times": [1.5, 7.5], "strata": [0, 1]}
    found, expected = (
        fit.limits(lambda f: f.predict_survival(**asked)),
        fit.survival_limits(**asked),
    )
    assert np.array(found) == approx(np.array(expected), abs=0.03)


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_a_function_that_rests_on_an_infinite_coefficient_is_unbounded(family):
    d = scans(0, 200)
    spared = 1.0 * ((d.upper == np.inf) & (d.s == 1)).to_numpy()
    fit = icfast.fit(d.lower, d.upper, spared, family=family)
    low, high = fit.limits(lambda f: f.predict_survival([0, 1], 9)[:, 0], 0.9)
    assert 0.2 < low[0] < high[0] < 0.6 and (low[1], high[1]) == (-np.inf, np.inf)


def test_an_eventless_reference_level_leaves_a_standardised_contrast_its_interval():
    rng, site = np.random.default_rng(0), np.repeat([*"ABC"], [5, 150, 145])
    arm = np.arange(300) % 2
    time = np.where(site == "A", np.inf, rng.exponential(6, 300) * (1 + arm))
    bounds = np.minimum(np.floor(time), 6), np.where(time < 6, np.ceil(time), np.inf)
    first, second = (
        icfast.fit(*bounds, "arm + site", data=data, family="cox").standardise(
            {"arm": [0, 1]}, times=5, contrast="difference"
        )
        for order in ("ABC", "BAC")
        for data in [pd.DataFrame({"arm": arm, "site": pd.Categorical(site, [*order])})]
    )
    assert first.p_value.item() < 0.01
    assert_allclose(first, second, rtol=1e-3)


def test_a_restricted_mean_from_few_events_has_its_lower_limit_on_the_logit_scale():
    """With three events expected, Wald's interval covers 0.88."""
    times = np.r_[1.0, 2.5, 4.0, np.full(297, 36.0)]
    curve = icfast.npmle(times, np.where(times < 36, times, np.inf))
    lost = 1 - np.minimum(times, 6) / 6
    p, se = lost.mean(), lost.std() / 300**0.5
    odds = p / (1 - p) * np.exp(1.959964 * se / (p * (1 - p)))
    assert_allclose(curve.restricted_mean_limits(6)[0], 6 / (1 + odds), rtol=1e-5)
