"""Cure models whose follow-up is too short, or whose data are too few, for Wald's intervals."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import icfast
from bench.studies.cox_cure_coverage import FRACTION, cohort
from icfast.models.cumulative.joint import CumulativePoint

each_family = pytest.mark.parametrize("family", ["weibull", "cox"])


def fit_cure(data, family="weibull", cure="cure", **options):
    return icfast.fit(
        "lower", "upper", "X", data=data, cure=cure, family=family, model="ph", **options
    )


def odds_ratio(fit):
    return fit.summary(baseline=True).loc["cure:cure"]


def test_the_odds_ratio_has_about_its_profile_interval():
    fit = fit_cure(cohort(3, 2.0, 10))
    row, (low, high) = odds_ratio(fit), fit.profile_interval("cure:cure")
    assert high > row.coef + 2.3 * row.se
    assert_allclose(row.ci_upper, high, atol=0.2 * row.se)
    assert row.ci_lower < low + 0.1 * row.se


@each_family
@pytest.mark.parametrize("seed", [0, 6, 10])
def test_an_odds_ratio_has_no_upper_limit_if_its_reference_group_may_have_no_cure(family, seed):
    fit = fit_cure(cohort(seed, 1.5, 10), family)
    assert fit.cure_limits({"X": [0], "cure": [0]})[0] < 1e-3
    assert odds_ratio(fit).ci_upper == np.inf


@each_family
def test_long_follow_up_leaves_walds_intervals(family):
    fit = fit_cure(cohort(0, 6.0, 10), family)
    table = fit.summary(baseline=True)
    table.loc["X", "ci_lower"] /= fit.variance.shrinkage  # which the visits call for, not the cure
    if family == "cox":  # where a heavy tail could still lower the fraction a little
        row, table = table.loc["cure:intercept"], table.drop("cure:intercept")
        assert_allclose(row.ci_upper - row.coef, 1.96 * row.se, rtol=0.04)
        assert row.ci_lower > row.coef - 2.5 * row.se
    assert_allclose(table.ci_upper - table.ci_lower, 3.92 * table.se, rtol=0.04)


def test_coxs_interval_covers_where_its_estimate_is_inconsistent():
    row = odds_ratio(fit_cure(cohort(2, 1.0, 10, n=10_000), "cox"))
    assert 0.5 < row.ci_lower < row.coef + 1.96 * row.se < 1 < row.ci_upper


@pytest.mark.parametrize(("tail", "end"), [("lognormal", 1.5), ("burr", 1.5), ("burr", 6.0)])
def test_coxs_intervals_cover_under_a_tail_heavier_than_weibulls(tail, end):
    data, first = cohort(0, end, None, 20_000, tail), {"X": [0], "cure": [0]}
    fit, weibull = fit_cure(data, "cox"), fit_cure(data)
    table, truth = fit.summary(baseline=True), [0.5, -1.0, 1.0]
    assert ((table.ci_lower < truth) & (truth < table.ci_upper)).all()
    assert fit.cure_limits(first)[0] < FRACTION < weibull.cure_limits(first)[0]
    assert end < 6 or fit.cure_limits(first)[0] > FRACTION - 0.05


@pytest.mark.parametrize(("gap", "n_visits", "is_known"), [(2, 8, True), (9, 3, True), (0.6, 2, 0)])
def test_a_plateau_shows_on_a_fixed_schedule(gap, n_visits, is_known):
    """Even if nearly all the events, or all, come before the first visit."""
    time = cohort(0, 1e6, None, 1000)
    visit = np.ceil(time["upper"] / gap)
    lower, upper = gap * np.minimum(visit - 1, n_visits), np.where(visit > n_visits, np.inf, visit)
    (low,), (high,) = icfast.fit(lower, gap * upper, cure="1", family="cox").cure_limits(None)
    cured = np.mean(visit == np.inf)
    assert low < cured < high
    assert low > cured - 0.05 if is_known else low == 0


@each_family
def test_contrasts_tests_and_a_loaded_fit_agree_with_the_summary(family, tmp_path):
    fit = fit_cure(cohort(3, 2.0, 10), family)
    row, columns = odds_ratio(fit), ["ci_lower", "ci_upper", "p_value"]
    assert abs(row.z) < 0.99 * abs(row.coef / row.se) or row.ci_upper > row.coef + 2.3 * row.se
    contrast = fit.contrast({"cure": 1}, {"cure": 0}).iloc[0]
    assert_allclose(contrast[columns].astype(float), row[columns])
    assert_allclose(fit.anova().p_value["cure:cure"], row.p_value)
    fit.save(tmp_path / "fit.json")
    assert_allclose(odds_ratio(icfast.load(tmp_path / "fit.json")), row)


def test_a_joint_test_is_no_surer_than_the_cure_fraction():
    data = cohort(1, 1.0, 10)
    data["stage"] = np.where(data["cure"], "a", np.where(np.arange(300) % 2, "b", "c"))
    fit = fit_cure(data, cure="stage")
    without = icfast.fit("lower", "upper", "X", data=data, model="ph")
    assert fit.anova().statistic["cure:stage"] < 2 * (fit.loglik - without.loglik) + 0.1


def test_an_estimate_of_no_cure_still_lets_the_curve_level_off():
    fits = (fit_cure(cohort(seed, 0.8, 10), cure="1") for seed in range(20))
    fit = next(fit for fit in fits if fit.params[-1] == -np.inf)
    most = fit.cure_limits({"X": [0]})[1]
    assert 0.1 < most < fit.survival_limits({"X": [0]}, [4.0])[1] + 0.02


def test_a_dask_frame_has_the_same_intervals(monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("icfast.partitioned.fitting.SAMPLE_ROWS", 150)
    data = pd.DataFrame(cohort(3, 2.0, 10))
    spread = fit_cure(dd.from_pandas(data, npartitions=2))
    assert_allclose(odds_ratio(spread), odds_ratio(fit_cure(data)), rtol=1e-3)


def test_a_current_status_profile_of_the_odds_ratio():
    fit = fit_cure(cohort(0, 6.0, 1) | {"X": np.arange(300) % 3}, "cox", cure="1")
    low, high = fit.profile_interval("cure:intercept")
    assert low < high


@pytest.mark.parametrize("seed", [12, 46])
def test_degenerate_rows_cost_few_steps(seed, monkeypatch):
    from bench.studies.stress import awkward_cohort

    (lower, upper, X, _), steps, step = awkward_cohort(seed), [], CumulativePoint.newton_step
    monkeypatch.setattr(CumulativePoint, "newton_step", lambda p: steps.append(0) or step(p))
    try:
        icfast.fit(lower, upper, X, family="cox", cure="1")
    except icfast.ConvergenceError as error:
        assert "outlived" in str(error)
    assert 0 < len(steps) < 2000


def test_coxs_plateau_may_fall_after_the_follow_up():
    fit, row = fit_cure(cohort(0, 1.5, 10), "cox"), {"X": [0], "cure": [0]}
    (during, after), _ = (limit[0] for limit in fit.survival_limits(row, [1.4, 3.0]))
    assert during > 0.25 and after == fit.cure_limits(row)[0] == 0


@pytest.mark.parametrize("seed", [32, 41])
def test_coxs_last_jump_does_not_lower_the_upper_limit(seed):
    """These curves fall to their plateau just before the follow-up ends, far below the truth."""
    fit, row = fit_cure(cohort(seed, 1.5, 10), "cox"), {"X": [0], "cure": [0]}
    truth = FRACTION + (1 - FRACTION) * 2 ** -(1.5**1.5)
    assert fit.predict_survival(row, 1.5) < truth - 0.2
    assert truth < fit.survival_limits(row, 1.5)[1] < 0.8


def in_strata(seed, end, family):
    return fit_cure(cohort(seed, end, 10, n=1200), family, strata=np.arange(1200) % 12)


def test_many_strata_leave_the_odds_ratio_its_profile_interval():
    fit = in_strata(0, 1.5, "weibull")
    row, (low, high) = odds_ratio(fit), fit.profile_interval("cure:cure")
    assert fit.correction and high > row.coef + 2.2 * row.se
    assert_allclose([row.ci_lower, row.ci_upper], [low, high], atol=0.1 * row.se)


def test_coxs_interval_covers_in_many_strata():
    fit = in_strata(1, 1.5, "cox")
    row = odds_ratio(fit)
    assert row.coef + 1.96 * row.se < 1 < row.ci_upper < 3
    assert fit.cure_limits({"X": [0], "cure": [0]}, strata=0)[0] == 0


def test_many_strata_do_not_inflate_coxs_hazard_ratio():
    """With three visits, maximum likelihood gives about 0.59 for the true 0.5."""
    strata = np.arange(1200) % 12
    fits = [fit_cure(cohort(seed, 6.0, 3, n=1200), "cox", strata=strata) for seed in range(12)]
    assert all("jackknife" in fit.correction for fit in fits)
    assert abs(np.mean([fit.coef[0] for fit in fits]) - 0.5) < 0.05


def test_coxs_hazard_ratio_covers_under_short_follow_up():
    """The zero tail pulls it to about 0.43, and Wald's interval then covers 0.8."""
    strata = np.arange(1200) % 4
    fits = (fit_cure(cohort(seed, 1.5, None, n=1200), "cox", strata=strata) for seed in range(60))
    rows = pd.concat([fit.summary() for fit in fits])
    assert np.mean(rows.coef + 1.96 * rows.se > 0.5) < 0.85
    assert np.mean((rows.ci_lower < 0.5) & (rows.ci_upper > 0.5)) > 0.93
    assert np.median((rows.ci_upper - rows.ci_lower) / 3.92) < 1.4 * rows.coef.std()


@pytest.mark.parametrize("seed", [3, 105])
def test_two_last_jumps_as_good_as_infinite_are_a_maximum(seed):
    data = pd.DataFrame(cohort(seed, 1.5, 10, n=1200)).assign(centre=np.arange(1200) % 4)
    fit, backwards = (fit_cure(rows, "cox", strata="centre") for rows in (data, data[::-1]))
    assert_allclose(fit.params, backwards.params, atol=1e-5)
    assert_allclose(fit.se, fit_cure(data, strata="centre").se, rtol=0.15)


def cox_with_one_visit(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=300)
    cured = rng.random(300) < 1 / (1 + np.exp(1 - 0.8 * x))
    time = np.where(cured, np.inf, (rng.exponential(size=300) / np.exp(0.5 * x)) ** (1 / 1.5))
    visit = rng.uniform(0.1, 4, 300)
    bounds = np.where(time < visit, 0, visit), np.where(time < visit, visit, np.inf)
    return icfast.fit(*bounds, x, cure=x, family="cox")


@pytest.mark.parametrize("seed", [1, 2, 15, 25])
def test_a_plateau_that_coxs_baseline_absorbs_does_not_reverse_an_effect(seed):
    """With one visit each, Wald's interval at that limit lies wholly below 0 in these cohorts."""
    fit = cox_with_one_visit(seed)
    row = fit.summary().iloc[0]
    assert np.isinf(fit.params[-1]) and row.coef + 1.96 * row.se < 0
    assert row.ci_lower < 0.5 < row.ci_upper and row.p_value > 0.05
    low, high = fit.cure_limits([[0], [1]], cure=[[0], [1]])
    assert np.all((low < [0.269, 0.45]) & (high > [0.269, 0.45]))


@pytest.mark.parametrize("seed", [3, 26, 27, 34, 53, 220, 242])
def test_a_plateau_that_coxs_baseline_absorbs_does_not_bound_the_odds_of_cure(seed):
    """Cox's own likelihood excludes the truth, or cannot be refitted at 0, in these cohorts."""
    row = cox_with_one_visit(seed).summary(baseline=True).iloc[-1]
    assert np.isinf(row.coef) and row.ci_lower < 0.8 < row.ci_upper and abs(row.z) < 4
    assert (row.p_value > 0.05) == (row.ci_lower < 0 < row.ci_upper)


@pytest.mark.parametrize("seed", [46, 48])
def test_jumps_of_which_the_data_say_nothing_leave_the_curve_open_there(seed):
    fit = icfast.fit(**cohort(seed, 4.0, 1), family="cox")
    low, high = np.squeeze(fit.survival_limits([0], [0.3, 1.0], cure=[0]))
    assert high[0] - low[0] > 0.99 and low[1] < (1 + FRACTION) / 2 < high[1]


def trial_with_no_cure_seen_in_one_arm():
    rng, arm = np.random.default_rng(1), np.arange(400) % 2
    time = np.where(rng.random(400) < 0.3, np.inf, 2.5 * rng.weibull(1.4, 400) * np.exp(arm))
    data = {"lower": np.minimum(np.floor(time), 6), "arm": arm}
    data["upper"] = np.where(time < 6, np.ceil(time), np.inf)
    return partial(icfast.fit, "lower", "upper", "arm", data=pd.DataFrame(data), cure="arm")


def test_a_profile_lets_an_arm_regain_the_cure_that_its_estimate_lacks():
    refit = trial_with_no_cure_seen_in_one_arm()
    fit = refit()
    assert fit.params[-1] == -np.inf
    for end in fit.profile_interval("arm"):
        assert_allclose(2 * (fit.loglik - refit(fixed={"arm": end}).loglik), 3.84, rtol=0.2)


def test_an_arm_without_cure_can_be_standardised():
    fit, arms = trial_with_no_cure_seen_in_one_arm()(), {"arm": [0, 1]}
    table = fit.standardise(arms, times=8)
    by_row = np.squeeze(fit.survival_limits(arms, [8]))
    assert_allclose(table[["ci_lower", "ci_upper"]].T, by_row, rtol=1e-5)  # by other differences


def test_hazards_unknown_between_scheduled_visits_do_not_open_coxs_interval():
    """With free jumps and any tail, a log ratio of -1.5 has a likelihood ratio of 9.9."""
    counts = [25, 27, 24, 19, 11, 4, 40, 12, 17, 22, 13, 3, 6, 77]
    lower, upper = np.tile(np.arange(7), 2), np.tile([1, 2, 3, 4, 5, 6, np.inf], 2)
    arm = np.repeat([0, 1], 7)
    fit = icfast.fit(lower, upper, arm, cure=arm, counts=counts, family="cox")
    low, high = fit.summary().iloc[0][["ci_lower", "ci_upper"]]
    assert -1.5 < low < -0.7 and 0.4 < high < 1
    assert_allclose(fit.profile_interval(fit.param_names[0]), [low, high], atol=0.01)
