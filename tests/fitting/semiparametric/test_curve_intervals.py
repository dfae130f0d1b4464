"""Figures named for R are from survival 3.8, with conf.type = "log-log"."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import icfast
from icfast.inference import baseline_errors
from tests.episode_cohorts import fit_long, long_cohort
from tests.fitting.semiparametric.oracle import Dense, awkward_cohort

TRUTH = icfast.Weibull(1.5, 5)


def right_censored(i, time):
    x = i % 7 / 7
    time = time * np.exp(-x)
    return time, np.where(i % 4 != 0, time, np.inf), x


@pytest.fixture(scope="module")
def arms():
    i = np.arange(1, 61)
    lower, upper, _ = right_censored(i, i * 37 % 61 + i / 100)
    frame = pd.DataFrame({"lower": lower, "upper": upper, "arm": np.where(i % 2, "<b>", "a")})
    frame["arm"] = pd.Categorical(frame.arm, ["a", "<b>"])
    return icfast.npmle("lower", "upper", by="arm", data=frame)


def seen_at(visits, time):
    upper = np.where(visits < time, np.inf, visits).min(axis=0)
    return np.where(visits < time, visits, 0).max(axis=0), upper


def test_landmarks_medians_and_restricted_means_are_those_of_r(arms):
    landmarks = [
        [21, 0.8167, 0.07455, 0.6127, 0.9197],
        [14, 0.6352, 0.09882, 0.4112, 0.7931],
        [22, 0.7333, 0.08074, 0.5369, 0.8567],
        [16, 0.5333, 0.09108, 0.3428, 0.6914],
    ]
    assert_allclose(arms.summary([10, 20]), landmarks, atol=6e-5)
    medians = arms.summary()
    assert medians.events.tolist() == [15, 30]
    assert_allclose(medians.ci_lower, [17.77, 12.49], atol=0.006)
    assert_allclose(medians.ci_upper, [np.inf, 30.83], atol=0.006)
    assert_allclose(medians.estimate["a"], 29.42, atol=0.006)
    means = arms.summary(25, measure="restricted_mean")
    assert_allclose(means.estimate, [20.04, 17.02], atol=0.006)
    assert_allclose(means.se, [1.367, 1.508], atol=6e-4)
    gap = arms.summary(25, measure="restricted_mean", contrast="difference").loc["<b>", 25]
    wald = stats.norm(17.02 - 20.04, np.hypot(1.367, 1.508))
    assert_allclose([gap.ci_lower, gap.ci_upper], wald.interval(0.95), atol=0.01)
    assert_allclose(gap.p_value, 2 * wald.sf(0), atol=0.002)


def test_printouts_name_the_groups_and_the_method(arms):
    assert all(words in repr(arms) for words in ("by arm", "60 subjects", "Brookmeyer", "29.4"))
    assert "&lt;b&gt;" in arms._repr_html_()
    assert "against arm = a" in repr(arms.summary(10, contrast="ratio"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"measure": "mean"}, "measure must be"),
        ({"measure": "restricted_mean"}, "needs times"),
        ({"times": [np.nan]}, "times must be"),
        ({"times": 1, "contrast": "odds"}, "contrast must be"),
        ({"times": 1, "contrast": "ratio"}, "two groups"),
        ({"level": 95}, "level"),
    ],
)
def test_summary_refusals(arms, options, words):
    with pytest.raises(ValueError, match=words):
        arms["a"].summary(**options)


def test_cox_intervals_are_close_to_those_of_r():
    i = np.arange(1, 3001)
    fit = icfast.fit(*right_censored(i, (i * 37 % 3001 + i / 1e4) / 50), family="cox")
    in_r = [[0.86168, 0.45804, 0.13270], [0.90349, 0.53396, 0.19041]]
    assert_allclose(np.vstack(fit.survival_limits([1], [2, 10, 20])), in_r, atol=1e-3)
    assert_allclose(np.ravel(fit.quantile_limits([1], 0.5)), [9.0575, 10.8322], rtol=5e-3)


def test_greenwoods_interval_holds_with_more_jumps_than_knots():
    n = 3 * baseline_errors.KNOTS
    times, left = np.arange(1.0, n + 1), n - np.arange(1.0, n)
    se = np.cumsum(1 / left / (left + 1)) ** 0.5 / -np.log(left / n)
    limits = [(left / n) ** np.exp(side * stats.norm.isf(0.025) * se) for side in (1, -1)]
    assert_allclose(icfast.npmle(times, times).survival_limits(times[:-1]), limits, rtol=1e-6)


def test_knots_hardly_change_the_intervals_of_mixed_data(monkeypatch):
    rng = np.random.default_rng(0)
    time, exact = TRUTH.sample(2000, rng=rng), rng.random(2000) < 0.3
    bounds = np.where(exact, time, seen_at(rng.uniform(0.5, 2, (6, 2000)).cumsum(axis=0), time))
    curve, t = icfast.npmle(*bounds), np.linspace(0.2, 10, 200)
    widths = np.diff(curve.survival_limits(t), axis=0)
    monkeypatch.setattr(baseline_errors, "KNOTS", 2000)
    assert_allclose(np.diff(curve.survival_limits(t), axis=0), widths, rtol=0.01)


@pytest.mark.parametrize("model", ["ph", "po"])
@pytest.mark.parametrize("entry", [False, True])
@pytest.mark.parametrize("clusters", [False, True])
def test_the_baselines_variance_matches_dense_algebra(model, entry, clusters):
    rng = np.random.default_rng(0)
    X, cluster = rng.normal(size=(90, 2)), np.arange(90) // 2
    start = np.floor(rng.random(90) * 2) * entry
    lower = start + np.floor(rng.exponential(3 * np.exp(X[:, 0] / 2))).clip(max=6)
    data = {"lower": lower, "upper": np.where(lower > 5, np.inf, lower + 1), "X": X}
    data |= {"entry": start} if entry else {}
    fit = icfast.fit(
        **data, family="semiparametric", model=model, cluster=cluster if clusters else None
    )
    dense = Dense(model, **data)
    jumps = dense.jumps_of(fit)
    free, at, m = np.r_[jumps > 0, True, True], np.r_[jumps, fit.coef], len(jumps)

    def scores(params):
        return dense.scores(params[:m], params[m:], free)

    shifts = 1e-6 * np.diag(abs(at))[free]
    cov = np.linalg.inv([(scores(at - s) - scores(at + s)).sum(0) / (2 * s.sum()) for s in shifts])
    # Of the cumulative hazard from time 2 to time 4, for this row.
    x, total = np.array([0.5, -1.0]), [jumps[dense.times <= t].sum() for t in (2, 4)]
    risk = np.exp(x @ fit.coef)
    slopes = risk / (1 + (model == "po") * risk * np.array(total))
    by_jumps = slopes[1] * (dense.times <= 4) - slopes[0] * (dense.times <= 2)
    gradient = np.r_[by_jumps, x * np.diff(slopes * total)][free]
    variance = gradient @ cov @ gradient
    if clusters:  # the coefficients' own part is as the fit has it
        influence = np.add.reduceat(scores(at), np.arange(0, 90, 2)) @ cov
        beyond = gradient @ cov[:, -2:] @ np.linalg.inv(cov[-2:, -2:])
        extra = fit.cov - influence[:, -2:].T @ influence[:, -2:]
        variance = ((influence @ gradient) ** 2).sum() + beyond @ extra @ beyond
    hazard = -np.log(fit.predict_survival([x], 4, given=2))
    low, high = fit.survival_limits([x], 4, given=2)
    critical = stats.t.isf(0.025, 44) * (45 / 44) ** 0.5 if clusters else stats.norm.isf(0.025)
    se = hazard * np.log(np.log(low) / np.log(high)) / 2 / critical
    assert_allclose(se**2, variance, rtol=1e-3)


def test_intervals_narrow_before_the_first_event_and_after_the_last():
    curve = icfast.npmle([10, 20, 30], [20, 30, 40], counts=[600, 100, 300])
    low, high = curve.survival_limits([5, 50])
    assert_allclose([low[0], 1 - high[1]], 0.025 ** (1 / 1000), rtol=1e-4)


@pytest.mark.parametrize(
    ("visits", "widest"),
    [
        (lambda rng: np.arange(1, 9)[:, None] + rng.uniform(-0.02, 0, (8, 600)), 0.27),
        (lambda rng: rng.uniform(0, 10, (1, 600)), 0.27),
        (lambda rng: rng.uniform(0.1, 0.4, (40, 600)).cumsum(axis=0), 0.1),
    ],
    ids=["scan windows", "current status", "frequent visits"],
)
def test_intervals_cover_and_are_narrow(visits, widest):
    rng, t = np.random.default_rng(0), np.array([2, 3, 4.5, 6])
    curves = (icfast.npmle(*seen_at(visits(rng), TRUTH.sample(600, rng=rng))) for _ in range(100))
    low, high = np.stack([curve.survival_limits(t) for curve in curves], axis=1)
    assert ((low <= TRUTH.survival(t)) & (TRUTH.survival(t) <= high)).mean() > 0.93
    assert (np.median(high - low, axis=0) < widest).all()


def test_amid_crowded_visits_the_interval_is_nearly_the_binomial_one():
    rng, n, truth = np.random.default_rng(0), 2000, TRUTH.survival(3)
    visits = (np.arange(1, 9)[:, None] + rng.uniform(-0.01, 0.01, (8, n)) for _ in range(100))
    curves = (icfast.npmle(*seen_at(each, TRUTH.sample(n, rng=rng))) for each in visits)
    low, high = np.hstack([curve.survival_limits([3]) for curve in curves])
    assert ((low <= truth) & (truth <= high)).mean() > 0.9
    assert (high - low).mean() < 1.1 * 3.92 * np.sqrt(truth * (1 - truth) / n)


def test_sparse_visits_beside_a_crowd_are_not_averaged_across_a_bend():
    rng, n, truth = np.random.default_rng(0), 3000, icfast.Weibull(4, 5)

    def covers():
        visit = np.where(rng.random(n) < 0.8, rng.normal(4.2, 0.3, n), rng.uniform(0, 20, n))
        curve = icfast.npmle(*seen_at(visit[None], truth.sample(n, rng=rng)))
        low, high = np.ravel(curve.survival_limits([6.75]))
        return low <= truth.survival(6.75) <= high

    assert np.mean([covers() for _ in range(100)]) > 0.93


@pytest.mark.parametrize("seed", range(12))
def test_awkward_cohorts_have_ordered_intervals_without_spikes(seed):
    data = awkward_cohort(np.random.default_rng(seed), 300, entry=seed % 2)
    X, t = data.pop("X"), np.linspace(0.01, 8, 400)
    curve, fit = icfast.npmle(**data), icfast.fit(**data, X=X, family="cox", strata=X[:, 0] > 0)
    low, high = curve.survival_limits(t)
    assert (np.diff([low, *curve.survival_bounds(t), high], axis=0) > -1e-12).all()
    assert (high - low)[(t > 1) & (t < 4)].max() < 0.5
    rows = {"X": X[:5], "strata": X[:5, 0] > 0, "given": 0.5 if seed % 3 else None}
    for predict, limits, at in [
        (fit.predict_survival, fit.survival_limits, {"times": t}),
        (fit.predict_quantile, fit.quantile_limits, {"q": [0.1, 0.5]}),
    ]:
        (low, high), estimate = limits(**rows, **at), predict(**rows, **at)
        assert ((low <= estimate + 1e-9) & (estimate <= high + 1e-9)).all()


def test_one_late_entrant_does_not_block_the_curve():
    curve = icfast.npmle([2, 4, 6, 7, 8, 10], [2, 4, 6, None, 8, None], entry=[0, 0, 1, 1, 1, 9])
    assert_allclose(curve.survival([6, 9]), [0.4, 0])
    assert_allclose([curve.mass.sum(), *curve.at_risk([0, 1.5, 9.5])], [1, 2, 5, 1])


def test_the_curve_starts_after_a_first_entrant_who_fails_at_once(tmp_path):
    lower = np.r_[0, 1 + np.arange(20) % 5]
    entry, upper = np.minimum(lower, 1), lower + 2
    curve, rest = icfast.npmle(lower, upper, entry=entry), icfast.npmle(lower[1:], upper[1:])
    assert (curve.start, "given no event by 1" in repr(curve)) == (1, True)
    assert_allclose(curve.survival([2, 4]), rest.survival([2, 4]))
    fit = icfast.fit(lower, upper, entry=entry, family="cox")
    fit.save(tmp_path / "fit.json")
    assert_allclose(icfast.load(tmp_path / "fit.json").predict_survival(None, 4), rest.survival(4))


@pytest.mark.parametrize("empty", [0, 2])
def test_a_level_without_events_has_no_certain_curve(empty):
    lower, site = np.arange(60.0) % 7, np.arange(60) % 3
    frame = pd.DataFrame(
        {"l": lower, "u": np.where(site == empty, np.inf, lower + 2), "site": site}
    )
    whole, rest = (
        icfast.fit("l", "u", "C(site)", data=rows, family="cox")
        for rows in (frame, frame[site != empty])
    )
    limits = np.hstack(whole.survival_limits({"site": [empty, 1]}, 4))
    # At the lower limit, all 20 stay event-free with probability 2.5%.
    hazards = -np.log(rest.predict_survival({"site": [1]}, [4, *lower[site == empty]])[0])
    assert_allclose(limits[0], [0.025 ** (hazards[0] / hazards[1:].sum()), 1], rtol=1e-3)
    assert_allclose(limits[1], np.ravel(rest.survival_limits({"site": [1]}, 4)), atol=0.03)


@pytest.mark.parametrize("cluster", [None, "home"])
def test_episodes_of_constant_covariates_give_the_plain_intervals(cluster):
    data = long_cohort(300, exact=1.0).assign(
        home=lambda d: d.id // 3, x=lambda d: d.arm + d.id % 5
    )
    long = fit_long(data, "x", family="cox", cluster=cluster)
    plain = icfast.fit("lower", "upper", "x", data=data[::4], family="cox", cluster=cluster)
    limits = (fit.survival_limits({"x": [0, 4]}, [1, 2.5]) for fit in (long, plain))
    assert_allclose(*limits, rtol=1e-3)
