"""Likelihoods far from quadratic: truncated fits, and profiles that level off."""

from contextlib import suppress

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import xlogy

import icfast
from icfast._kernels.base.quadratic import Quadratic
from icfast.optimize.newton import maximize


def narrow_windows(seed, n, effect):
    rng = np.random.default_rng(seed)
    x, start = rng.normal(size=n), rng.uniform(0, 0.7, n)
    entry, cutoff = icfast.Weibull(1, 1).quantile([start, start + 0.28])
    times = icfast.Weibull(1, np.exp(effect * x)).sample(None, entry, cutoff, rng)
    return times, x, entry, cutoff


def weibull_loglik(params, times, x, entry, cutoff):
    coef, intercept, log_sigma = params
    z, a, b = (np.log([times, entry, cutoff]) - intercept - coef * x) / np.exp(log_sigma)
    window = np.log(-np.expm1(np.exp(a) - np.exp(b)))
    return np.sum(z - log_sigma - np.log(times) - (np.exp(z) - np.exp(a)) - window)


def maximise_from(start, rows):
    found = minimize(lambda params: -weibull_loglik(params, *rows), start, method="Nelder-Mead")
    return -found.fun


def fit(rows, **options):
    times, x, entry, cutoff = rows
    return icfast.fit(times, times, x, entry=entry, cutoff=cutoff, **options)


@pytest.mark.parametrize("weight", [1.0, 1e-4, 1e4])
def test_the_higher_of_two_maxima_is_kept(weight):
    rows = narrow_windows(300, 40, 2.0)
    result = fit(rows, sampling_weights=np.full(40, weight))
    assert result.loglik / weight == pytest.approx(weibull_loglik(result.params, *rows))
    assert result.loglik / weight > maximise_from([2, 0, 0], rows) + 1


@pytest.mark.parametrize(
    ("family", "model", "seed"),
    [("spline", "ph", 99), ("piecewise", "ph", 36)],
)
def test_a_flexible_baseline_keeps_its_highest_maximum(family, model, seed):
    times, x, _, cutoff = narrow_windows(seed, 40, 2.0)
    result = fit((times, x, None, cutoff), family=family, model=model)
    starts = np.random.default_rng(0).normal(size=(40, len(result.params)))
    with np.errstate(all="ignore"):
        ends = [-minimize(result.likelihood().loss, start, jac=True).fun for start in starts]
    assert result.loglik == pytest.approx(np.nanmax(ends), abs=1e-5)
    assert (np.array(ends) < result.loglik - 0.5).any()


def test_a_maximum_below_a_ridge_to_infinity_is_refused():
    with pytest.raises(icfast.ConvergenceError, match="between entry and cutoff"):
        fit(narrow_windows(151, 40, 2.0))


@pytest.mark.parametrize("seed", [183, 224, 227, 358])
def test_a_search_stuck_at_infinite_spread_is_no_refusal(seed):
    rows = narrow_windows(seed, 300, 0.5)
    assert fit(rows).loglik == pytest.approx(maximise_from([0.5, 0, 0], rows), abs=1e-5)


def test_the_generalised_gamma_keeps_its_interior_maximum():
    """Its edge at infinite q is often likelier in such cohorts."""
    rng, n_fitted = np.random.default_rng(0), 0
    for _ in range(40):
        x, entry = rng.normal(size=40), rng.uniform(0, 5, 40)
        times = icfast.Weibull(1.5, 4 * np.exp(0.4 * x)).sample(None, entry, None, rng)
        with suppress(icfast.ConvergenceError):
            n_fitted += abs(fit((times, x, entry, None), family="gengamma").params[-1]) < 10
    assert n_fitted >= 32


@pytest.mark.parametrize(
    ("seed", "family", "name", "side"),
    [
        (8, "weibull", "x0", 0),
        (8, "weibull", "intercept", 0),
        (18, "gamma", "x0", 0),
        (7, "gompertz", "intercept", 1),
        (79, "gompertz", "intercept", 1),
    ],
)
def test_a_profile_that_levels_off_has_no_limit(seed, family, name, side):
    """Far out the curve is flat in time, which leaves one share of events for each arm."""
    rng, arm = np.random.default_rng(seed), np.arange(20) % 2
    schedule = icfast.Schedule(rng.uniform(0.5, 7, (20, 1)))
    lower, upper = icfast.simulate(icfast.Weibull(1.5, 4), schedule, rng=rng)
    result = icfast.fit(lower, upper, arm, family=family)
    events = np.bincount(arm, upper < np.inf)
    flat = np.sum(xlogy(events, events / 10) + xlogy(10 - events, 1 - events / 10))
    assert 2 * (result.loglik - flat) < 3.84
    assert np.isinf(result.profile_interval(name)[side])


def test_a_short_damped_step_does_not_end_a_warm_start():
    """-(x^2 - 1)^2 is convex near 0, where the first steps are tiny."""

    def evaluate(params):
        (x,) = params
        slope, information = np.array([4 * x * (1 - x * x)]), np.array([[12 * x * x - 4]])
        return Quadratic(-((x * x - 1) ** 2), 1e-15, slope, information)

    optimum = maximize(evaluate, np.array([1e-3]), tolerance=0.02)
    assert optimum.converged and optimum.params[0] == pytest.approx(1, abs=1e-3)


def test_steps_that_promise_a_gain_and_give_none_end_the_search():
    def evaluate(params):
        return Quadratic(0.0, 1e-9, np.ones(1), np.eye(1))

    optimum = maximize(evaluate, np.zeros(1))
    assert not optimum.converged and optimum.n_iter < 10


def test_a_hazard_that_vanishes_before_the_cutoffs_is_not_blamed_on_noise():
    rng = np.random.default_rng(0)
    noise, cutoff = rng.normal(size=40), rng.uniform(2, 9, 40)
    times = icfast.Weibull(1.5, 3).sample(upper=cutoff, rng=rng)
    with pytest.raises(icfast.ConvergenceError, match="only the start of the distribution"):
        fit((times, noise, None, cutoff), family="piecewise")
    table = fit((times, noise, None, cutoff), family="spline").summary()  # which has a maximum
    assert table.p_value.item() > 0.5
    assert np.isinf(table[["ci_lower", "ci_upper"]].to_numpy()).all()
