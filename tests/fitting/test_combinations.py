"""Episodes with cure or a frailty, and Cox's cure model, against likelihoods written out here."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

import icfast
from bench.studies.cox_cure_coverage import replicate
from icfast.inference.cure_tail import with_pareto_tail
from tests.episode_cohorts import fit_long, long_cohort
from tests.fitting.frailty.studies import by_group, grid, slopes

MIXTURES = {
    "cure": {"cure": "arm"},
    "normal": {"frailty": "g"},
    "gamma": {"frailty": "g", "frailty_distribution": "gamma"},
}
each_mixture = pytest.mark.parametrize("mixture", MIXTURES)
PATH = pd.DataFrame({"start": [0, 1.0], "stop": [1, 9.0], "marker": [-0.5, 1.0], "arm": 1})


def mixed_cohort(n=160, seed=0, exact=0.2):
    """Groups of four that are alike, and some subjects who never have the event."""
    data, rng = long_cohort(n, seed, exact, n_visits=12), np.random.default_rng(seed + 1)
    rank = (data.time[::4] * rng.lognormal(0, 0.8, n)).rank().astype(int).to_numpy()
    data["g"] = (rank // 4).repeat(4)
    data.loc[(rng.random(n) < 0.3).repeat(4), ["lower", "upper"]] = 25.0, np.inf
    return data


DATA = mixed_cohort()


def weibull_loglik(data, params, mixture):
    data = SimpleNamespace(**{name: data[name].to_numpy().reshape(-1, 4) for name in data})
    risk = np.exp(params[0] * data.marker + params[1] * data.arm + params[2])
    shape = np.exp(params[3])

    def hazard(start, stop):
        start, stop = (np.clip(t, data.start, data.stop) for t in (start, stop))
        gain = start**shape * np.expm1(np.log1p((stop - start) / start) * shape)
        return (risk * np.where(start > 0, gain, stop**shape)).sum(axis=1, keepdims=True)

    def given(b, lower, upper):
        holds = (data.start < upper) & (upper <= data.stop)
        rate = (risk * shape * lower ** (shape - 1)).sum(axis=1, where=holds, keepdims=True)
        event = np.log(-np.expm1(-np.exp(b) * hazard(lower, upper)))
        event = np.where((lower == upper)[:, :1], np.log(rate) + b, event)
        return event - np.exp(b) * hazard(0.0, lower)

    def mixed(lower, upper):
        if mixture == "cure":
            never, latent = expit(params[4] + params[5] * data.arm), np.exp(given(0, lower, upper))
            return np.log((1 - never) * latent + never * (upper == np.inf))[:, 0].sum()
        b, log_weights = grid(params[-1], mixture == "gamma")
        terms = by_group(data.g[:, 0], given(b, lower, upper))
        return logsumexp(terms + log_weights, axis=1).sum()

    with np.errstate(all="ignore"):
        window = mixed(data.entry, data.cutoff) if hasattr(data, "entry") else 0.0
        return mixed(data.lower, data.upper) - window


@each_mixture
@pytest.mark.parametrize("truncated", [False, True])
def test_weibull_paths_have_the_written_likelihood_and_its_derivatives(mixture, truncated):
    data, window = DATA.copy(), {"entry": "entry", "cutoff": "cutoff"} if truncated else {}
    narrow = (data.lower == data.upper) & (data.id % 2 == 0)
    data.loc[narrow, "upper"] *= 1 + 1e-11
    if truncated:
        data["entry"] = 0.7 * (data.lower > 0.7) * (data.id % 2)
        data["cutoff"] = data.upper.clip(lower=6).where(data.id % 5 == 0, np.inf)
    fit = fit_long(data, **MIXTURES[mixture], **window)
    assert fit.loglik == pytest.approx(weibull_loglik(data, fit.params, mixture), abs=1e-3)
    gradient = slopes(lambda params: weibull_loglik(data, params, mixture), fit.params)
    assert_allclose(gradient, 0, atol=1e-3)
    likelihood, params = fit.likelihood(), fit.params + 0.05
    assert_allclose(likelihood.gradient(params), slopes(likelihood, params, 1e-4), atol=1e-3)
    assert_allclose(likelihood.hessian(params), slopes(likelihood.gradient, params), atol=1e-3)
    assert_allclose(fit.residuals("score").sum(axis=0), 0, atol=1e-4)


@each_mixture
@pytest.mark.parametrize("family", ["weibull", "spline", "gompertz", "cox"])
def test_episodes_that_change_nothing_are_the_plain_mixture(mixture, family):
    data = DATA.assign(marker=DATA.groupby("id").marker.transform("first"), n=1 + DATA.id % 2)
    options = {"family": family, "counts": "n", "strata": data.id % 2, **MIXTURES[mixture]}
    data["s"], options["strata"] = options["strata"], "s"
    long, rows = fit_long(data, **options), data.iloc[::4]
    plain = fit_long(rows, id=None, episodes=None, **options)
    assert long.loglik == pytest.approx(plain.loglik, abs=1e-5)
    assert_allclose(long.summary(), plain.summary(), rtol=2e-3, atol=1e-4)
    assert_allclose(long.residuals(), plain.residuals(), atol=1e-4)
    if mixture != "cure":
        assert_allclose(long.random_effects(), plain.random_effects(), atol=1e-3)


@each_mixture
def test_a_path_has_the_mixture_of_its_hazards(mixture, tmp_path):
    fit_long(DATA, **MIXTURES[mixture]).save(tmp_path / "fit.json")
    fit, t = icfast.load(tmp_path / "fit.json"), np.array([0.5, 1.0, 2.5])
    (marker, arm, level, log_shape, *own), early = fit.params, np.minimum(t, 1)
    hazard = np.exp([-0.5 * marker, marker]) @ np.diff(
        [0 * t, early, t] ** np.exp(log_shape), axis=0
    )
    hazard *= np.exp(arm + level)
    if mixture == "cure":
        expected = expit(sum(own)) + expit(-sum(own)) * np.exp(-hazard)
    else:
        b, log_weights = grid(own[0], mixture == "gamma")
        expected = np.exp(log_weights - np.c_[hazard] * np.exp(b)).sum(axis=1)
    d = fit.distribution(PATH, episodes=("start", "stop"))
    assert_allclose(d.survival(t), expected, rtol=1e-6)
    assert_allclose(d.quantile(1 - expected), t, rtol=1e-5)
    density = (d.survival(2.5 - 1e-5) - d.survival(2.5 + 1e-5)) / 2e-5
    assert_allclose(np.exp(d.log_prob(2.5, 2.5)), density, rtol=1e-6)
    assert_allclose(np.exp(d.log_prob(2.5, 2.5 + 2.0**-45)) * 2.0**45, density, rtol=1e-6)
    assert_allclose(d.hazard(2.5) * expected[2], density, rtol=1e-5)
    with pytest.raises(ValueError, match="time 0"):
        fit.distribution(PATH[1:], episodes=("start", "stop"))


def test_what_has_no_meaning_is_refused():
    late = DATA.assign(start=DATA.start.clip(lower=0.1), entry=0.1).query("upper > 0.1")
    for options in MIXTURES.values():
        with pytest.raises(ValueError, match="start the first episode at 0"):
            fit_long(late, entry="entry", **options)
    with pytest.raises(ValueError, match="cure differs between the episodes"):
        fit_long(DATA, cure="marker")
    with pytest.raises(ValueError, match="frailty differs between the episodes"):
        fit_long(DATA, frailty=np.arange(len(DATA)) % 7)
    with pytest.raises(ValueError, match="cure and frailty together"):
        fit_long(DATA, cure="1", frailty="g")
    with pytest.raises(ValueError, match="cure needs proportional hazards"):
        icfast.fit(DATA.lower, DATA.upper, family="semiparametric", model="po", cure="1")


def scheduled(n=300, seed=0, end=12):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), rng.integers(2, size=n)
    t = np.minimum(2 * rng.exponential(size=n) / np.exp(0.6 * x), 5.5)
    t[rng.random(n) < expit(z - 1.0)] = np.inf
    last = rng.integers(2, end + 1, n)
    upper = np.where(t <= last, np.ceil(t), np.inf)
    return pd.DataFrame({"lower": np.minimum(np.floor(t), last), "upper": upper, "x": x, "z": z})


def cox_cure(data, formula="x", cure="z", **options):
    return icfast.fit("lower", "upper", formula, data=data, family="cox", cure=cure, **options)


@pytest.mark.parametrize("entry", [None, "entry"])
def test_cox_cure_is_the_maximum_over_every_jump(entry):
    data = scheduled().eval("entry = lower // 3" if entry else "entry = 0")
    x, z, times = data.x.to_numpy(), data.z.to_numpy(), data[["lower", "upper", "entry"]].T.values

    @np.errstate(all="ignore")
    def minus(params):
        never = expit(params[1] + params[2] * z)
        hazard = np.r_[0, np.exp(params[3:]).cumsum(), np.full(9, np.inf)]
        latent = np.exp(-hazard[times.clip(0, 13).astype(int)] * np.exp(params[0] * x))
        before, after, entered = (never + (1 - never) * latent) * (times < np.inf)
        return -np.log((before - after) / entered).sum()

    best, fit = (
        minimize(minus, np.full(8, -0.5), method="SLSQP", tol=1e-12),
        cox_cure(data, entry=entry),
    )
    assert fit.param_names == ["x", "cure:intercept", "cure:z"]
    assert 0 < -best.fun - fit.loglik < 1e-7 * len(data)  # by the penalty that keeps jumps finite
    assert_allclose(fit.params, best.x[:3], atol=1e-4)
    information = slopes(lambda at: slopes(minus, at, 1e-4), best.x, 1e-4)
    assert_allclose(fit.cov, np.linalg.inv(information)[:3, :3], rtol=1e-3)
    row = {"x": [0.0], "z": [1]}
    never = expit(best.x[1] + best.x[2])
    expected = never + (1 - never) * np.exp([-np.exp(best.x[3]), -np.inf])
    assert_allclose(fit.predict_survival(row, [1, 20])[0], expected, atol=1e-4)
    (low,), (high,) = fit.cure_limits(row := row | {"z": [0]})
    held = cox_cure(data, entry=entry, fixed={"cure:intercept": np.log(high / (1 - high))})
    assert 2 * (fit.loglik - held.loglik) == pytest.approx(3.8415, abs=1e-3)
    model, rows = with_pareto_tail(fit.spec, fit.estimate.jumps, fit.cohort)
    moved = data.assign(lower=rows.lower, upper=rows.upper, entry=rows.entry)
    options = {"family": "piecewise", "knots": model.baseline.inner.knots, "entry": entry}
    pareto = icfast.fit("lower", "upper", "x", data=moved, cure="z", **options)
    own = expit(fit.profile_interval("cure:intercept")[0])
    tail = pareto.cure_limits(row)[0][0]  # Cox's fit is quadratic in all but the mean logit
    assert low <= own + 1e-6 and low == pytest.approx(min(own, tail), abs=0.005)


def test_cox_cure_without_covariates_is_the_plateau_of_kaplan_and_meier():
    rng = np.random.default_rng(0)
    t, end = np.where(rng.random(200) < 0.4, np.inf, rng.random(200)), rng.uniform(0, 3, 200)
    bounds = np.minimum(t, end), np.where(t < end, t, np.inf)
    curve, fit = icfast.npmle(*bounds), icfast.fit(*bounds, family="cox", cure="1")
    assert fit.loglik == pytest.approx(curve.loglik)
    assert_allclose(fit.predict_survival(None, [0.5, 2])[0], curve.survival([0.5, 2]), rtol=1e-6)
    assert_allclose(fit.predict_cure(), curve.survival(2), rtol=1e-6)


def test_without_a_plateau_the_cure_fraction_may_be_zero():
    low, high = cox_cure(scheduled(end=4), cure="1").cure_limits({"x": [0]})
    assert low == 0 and 0.38 < high < 0.6


@pytest.mark.parametrize(
    ("seed", "design"), [(15, "ten visits"), *((seed, "three visits") for seed in (5, 10, 611))]
)
def test_cox_cure_converges_where_a_late_jump_is_infinite(seed, design):
    intervals_cover = replicate(seed, design, "1x300", "cox")[2:4]
    assert all(intervals_cover)


def test_each_stratums_plateau_has_the_interval_of_its_own_cure_fraction():
    data = scheduled(600)
    fit, new = cox_cure(data, cure="1", strata="z"), {"x": [0, 0], "z": [0, 1]}
    after = np.ravel(fit.survival_limits(new, 13))  # the follow-up, when events may go on
    assert_allclose(after, np.ravel(fit.cure_limits(new)), atol=0.02)
    plain = replace(fit, variance=fit.variance._replace(profile=None))  # without a heavy tail
    own = [expit(plain.profile_interval(f"cure:intercept[{z}]")) for z in (0, 1)]
    assert_allclose(np.hstack(fit.survival_limits(new, 11)), own, atol=0.02)
    low, high = fit.quantile_limits(new, [0.01, 0.3])
    assert (low <= fit.predict_quantile(new, [0.01, 0.3])).all() and (high < 4).all()


@pytest.mark.parametrize("mixture", ["cure", "gamma"])
@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_the_analyses_take_subjects_and_their_paths(mixture, family, tmp_path):
    data = DATA.assign(lower=np.ceil(DATA.lower).clip(1, 7) - 1)
    data["upper"] = (data.lower + 1).where(data.lower < 6, np.inf)
    fit = fit_long(data, family=family, **MIXTURES[mixture])
    fit.save(tmp_path / "fit.json")
    rows = {"id": "id", "episodes": ("start", "stop"), "data": data[::-1]}
    again = icfast.load(tmp_path / "fit.json").with_rows("lower", "upper", **rows)
    assert repr(again) == repr(fit)
    assert_allclose(again.residuals()[::-1], fit.residuals(), atol=1e-5)
    check = icfast.retrodictive_check(fit, icfast.Schedule(np.arange(1, 7)), 0, replicates=40)
    assert check.p_value > 0.02
    feature = np.random.default_rng(0).normal(size=len(data) // 4)
    moved = (data.assign(shift=h * feature.repeat(4)) for h in (1e-3, -1e-3))
    up, down = (fit_long(d, family=family, offset="shift", **MIXTURES[mixture]) for d in moved)
    found = icfast.scan(fit, feature[:, None], in_order=True)
    assert found["score"].item() == pytest.approx((up.loglik - down.loglik) / 2e-3, rel=1e-3)
