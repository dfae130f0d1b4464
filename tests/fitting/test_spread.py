"""Predictions' intervals where the spread is imprecise, against the exact ones of normal theory."""

from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import icfast
from bench.suites.multistate import illness_death
from icfast.inference import spread

Q = np.array([0.05, 0.5, 0.95])


def noncentral_t(y, X, new):
    """(2, quantiles)."""
    design, at = np.c_[np.ones(len(y)), X], np.r_[1.0, new]
    coef, (squares,), rank, _ = np.linalg.lstsq(design, y)
    df, root = len(y) - rank, np.sqrt(at @ np.linalg.solve(design.T @ design, at))
    t = stats.nct.ppf([[0.025], [0.975]], df, stats.norm.ppf(Q) / root)
    return at @ coef + t * root * np.sqrt(squares / df)


@pytest.mark.parametrize(("n", "p"), [(12, 0), (20, 0), (20, 4), (60, 1)])
def test_lognormal_quantiles_have_the_noncentral_t_interval(n, p):
    rng = np.random.default_rng(n)
    X, y = rng.normal(size=(n, p)), rng.normal(1, 0.5, n)
    fit = icfast.fit(np.exp(y), np.exp(y), X if p else None, family="lognormal")
    exact = noncentral_t(y, X, np.zeros(p))
    found = np.log(fit.quantile_limits(np.zeros((1, p)) if p else None, Q))[:, 0]
    assert (abs(found - exact) < 0.04 * np.ptp(exact, axis=0)).all()


def test_tail_survival_inverts_the_same_interval():
    y = np.random.default_rng(0).normal(size=25)
    fit, (low, high) = icfast.fit(y, y, family="normal"), noncentral_t(y, np.zeros((25, 0)), [])
    assert_allclose(fit.survival_limits(None, low)[0][0], 1 - Q, atol=0.015)
    assert_allclose(fit.survival_limits(None, high)[1][0], 1 - Q, atol=0.015)


def test_weibull_quantiles_have_the_exact_conditional_interval():
    """That is the posterior's under flat priors on mu and log(sigma) (Lawless 1978)."""
    t = np.random.default_rng(1).weibull(2, 30)
    mu, log_sigma = np.meshgrid(np.linspace(-1, 1, 400), np.linspace(-1.8, 0.4, 400))
    z = (np.log(t) - mu[..., None]) / np.exp(log_sigma[..., None])
    weights = np.exp((z - np.exp(z)).sum(axis=-1) - len(t) * log_sigma).ravel()
    values = mu.ravel() + np.outer(np.log(-np.log1p(-Q)), np.exp(log_sigma).ravel())
    exact = np.quantile(values, [0.025, 0.975], 1, weights=weights, method="inverted_cdf")
    for model in ("aft", "ph"):
        found = np.log(icfast.fit(t, t, model=model).quantile_limits(None, Q))[:, 0]
        assert (abs(found - exact) < 0.05 * np.ptp(exact, axis=0)).all()


def test_only_a_small_fit_is_profiled_and_its_printout_says_so():
    t = np.random.default_rng(2).lognormal(size=150)
    small, large = (icfast.fit(t[:n], t[:n], family="lognormal") for n in (40, 150))
    assert "modified profile" in repr(small) and "modified profile" not in repr(large)
    wald = large.params[0] + stats.norm.ppf([0.025, 0.975]) * large.cov[0, 0] ** 0.5
    assert_allclose(np.log(large.quantile_limits(None, 0.5)).ravel(), wald)


def test_a_dask_frame_and_a_saved_fit_have_the_same_intervals(monkeypatch, tmp_path):
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    monkeypatch.setattr("icfast.partitioned.fitting.SAMPLE_ROWS", 20)
    monkeypatch.setattr("icfast.partitioned.survey.RUN", 8)
    day = np.floor(np.random.default_rng(3).gamma(4, 1.4, 60))
    data = pd.DataFrame({"lower": day, "upper": day + 1})
    frames = data, dd.from_pandas(data, npartitions=3)
    whole, parted = (icfast.fit("lower", "upper", data=d, family="gamma") for d in frames)
    parted.save(tmp_path / "fit.json")
    found = icfast.load(tmp_path / "fit.json").quantile_limits(None, Q)
    assert_allclose(found, whole.quantile_limits(None, Q), rtol=1e-6)


def one_way(n_groups, size, f_ratio):
    """Normal times whose analysis of variance has this F, and the exact interval for their mean."""
    rng = np.random.default_rng(4)
    within, means = rng.normal(size=(n_groups, size)), rng.normal(size=n_groups)
    within -= within.mean(axis=1, keepdims=True)
    se = (f_ratio * within.var(axis=1, ddof=1).mean() / within.size) ** 0.5
    y = (within + np.c_[stats.zscore(means, ddof=1) * se * n_groups**0.5]).ravel()
    fit = icfast.fit(y, y, family="normal", frailty=np.arange(n_groups).repeat(size))
    return fit, np.array(stats.t.interval(0.95, n_groups - 1, 0, se))


@pytest.mark.parametrize("n_groups", [3, 5, 10])
def test_a_frailty_estimated_as_none_keeps_the_t_interval_of_few_groups(n_groups):
    fit, exact = one_way(n_groups, 200, 1.05)
    assert fit.params[-1] == 0
    row = fit.summary(baseline=True).loc["intercept"]
    assert_allclose([row.ci_lower, row.ci_upper], exact, rtol=0.02)


@pytest.mark.parametrize("n_groups", [5, 10])
def test_a_marginal_quantile_of_few_groups_has_nearly_the_noncentral_t_interval(n_groups):
    """Groups so unlike are as good as single times."""
    fit, _ = one_way(n_groups, 20, 2000.0)
    means = fit.cohort.lower.reshape(n_groups, -1).mean(axis=1)
    exact = noncentral_t(means, np.zeros((n_groups, 0)), [])
    found = np.array(fit.quantile_limits(None, Q))[:, 0]
    assert_allclose(found[[0, 0, 1, 1], [0, 1, 1, 2]], exact[[0, 0, 1, 1], [0, 1, 1, 2]], rtol=0.12)


def test_a_robust_interval_has_the_profiles_proportions_whatever_the_weights_scale():
    t = np.random.default_rng(3).lognormal(size=25)
    plain, *robust = (
        np.log(icfast.fit(t, t, family="lognormal", sampling_weights=w).quantile_limits(None, 0.95))
        for w in (None, np.ones(25), np.full(25, 40.0))
    )
    estimate = np.log(t).mean() + stats.norm.ppf(0.95) * np.log(t).std()
    ours, theirs = (np.divide(*np.ravel(ends - estimate)) for ends in (robust[0], plain))
    assert_allclose(*robust, rtol=1e-6)
    assert -0.7 < theirs < 0 and ours == pytest.approx(theirs, abs=0.1)


def test_the_generalised_gammas_outer_percentiles_cover():
    """Wald's intervals cover 0.88."""
    rng, truth, covers = np.random.default_rng(0), stats.gamma(4).ppf([0.05, 0.95]), []
    for _ in range(100):
        t = rng.gamma(4, size=30)
        with suppress(icfast.ConvergenceError):
            low, high = icfast.fit(t, t, family="gengamma").quantile_limits(None, [0.05, 0.95])
            covers.append((low < truth) & (truth < high))
    assert len(covers) > 80 and np.mean(covers) > 0.93


def lognormal_then_censored(n, n_never):
    """Those who never have the event are followed so long that they say nothing of its time."""
    y = np.random.default_rng(n).normal(1, 0.5, n)
    lower, upper = (np.r_[np.exp(y), np.full(n_never, end)] for end in (1e6, np.inf))
    return y, lower, upper


def test_with_a_known_cure_fraction_quantiles_have_the_noncentral_t_interval(tmp_path):
    y, lower, upper = lognormal_then_censored(15, 15)
    fit = icfast.fit(lower, upper, family="lognormal", cure="1", fixed={"cure:intercept": 0.0})
    exact, found = noncentral_t(y, np.zeros((15, 0)), []), fit.quantile_limits(None, Q / 2)
    assert (abs(np.log(found)[:, 0] - exact) < 0.05 * np.ptp(exact, axis=0)).all()
    fit.save(tmp_path / "fit.json")
    assert_allclose(icfast.load(tmp_path / "fit.json").quantile_limits(None, Q / 2), found)


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_cause_with_exact_times_has_the_intervals_of_its_own_fit(name, tmp_path):
    """The likelihood then factors, with the other cause as censoring."""
    times = np.random.default_rng(5).weibull(2, (2, 30))
    t, cause = times.min(axis=0), np.array(["a", "b"])[times.argmin(axis=0)]
    alone = icfast.fit(t, np.where(cause == name, t, np.inf), model="ph")
    exact, fit = np.log(alone.quantile_limits(None, Q)), icfast.fit_competing(t, t, cause=cause)
    fit.save(tmp_path / "fit.json")
    loaded = icfast.load(tmp_path / "fit.json")
    live, saved = (each.on_transition(name).quantile_limits(None, Q) for each in (fit, loaded))
    assert (abs(np.log(live) - exact) < 0.03 * np.ptp(exact, axis=0)).all()
    assert_allclose(saved, live)
    assert_allclose(*(each.predict_incidence(None, 0.5).ci_lower for each in (fit, loaded)))


def test_nothing_beyond_a_trough_of_the_profile_counts_as_likelier():
    at = np.arange(-5.0, 12.0)
    values = np.where(at < 3, -(at**2) / 2, at - 7.5)
    points = [(x, value, np.array([x]), np.eye(1)) for x, value in zip(at, values, strict=True)]
    roots = spread.tabulated(points, 0.0, is_shifted=False).roots
    assert_allclose(roots[at != 0], np.minimum(at, 3)[at != 0], rtol=1e-3)


@pytest.mark.parametrize("seed", [17, 30])
def test_a_spread_that_runs_off_along_anothers_profile_leaves_intervals_bounded(seed):
    table = icfast.fit_illness_death(**illness_death(80, seed=seed)).predict_states(np.zeros(3), 3)
    assert (table.ci_upper - table.ci_lower < 10 * table.se).all()


def test_with_delayed_entry_an_interval_holds_walds(monkeypatch):
    rng = np.random.default_rng(0)
    entry = rng.uniform(65, 80, 60)
    time = 85 * ((entry / 85) ** 8 + rng.exponential(size=60)) ** (1 / 8)
    fit, plain = (icfast.fit(time, time, entry=entry) for _ in range(2))
    low, high = fit.survival_limits(None, [70, 75, 95], given=65)
    monkeypatch.setattr(spread, "PRECISE", np.inf)
    below, above = plain.survival_limits(None, [70, 75, 95], given=65)
    assert np.all((low <= below + 1e-12) & (high >= above - 1e-12))
    assert np.any(high - low > 1.01 * (above - below))
