"""Nuisances that are barely identified: a hazard's shape between visits, or a pair's sd."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import icfast


def bounds(time, visits):
    is_before = visits < time[:, None]
    return np.where(is_before, visits, 0).max(1), np.where(is_before, np.inf, visits).min(1)


def switching(seed, effect, visits, n=200):
    """All start unexposed, and switch at a time of their own."""
    rng = np.random.default_rng(seed)
    switch, wait = rng.uniform(0, 8, n), rng.exponential(size=n) / 0.12
    time = np.where(wait < switch, wait, switch + (wait - switch) / np.exp(effect))
    lower, upper = bounds(time, np.array(visits))
    data = pd.DataFrame({"id": range(n), "lower": lower, "upper": upper})
    before, after = {"start": 0.0, "stop": switch}, {"start": switch, "stop": np.inf}
    return pd.concat([data.assign(**before, x=0), data.assign(**after, x=1)])


def fit_switching(data):
    options = {"id": "id", "episodes": ("start", "stop"), "family": "cox", "model": "ph"}
    return icfast.fit("lower", "upper", "x", data=data, **options)


def constant_between(data, visits):
    """The log hazard ratio and its error, from the binary outcomes of the gaps between visits."""
    rows, start, stop = data[data.x == 0], np.r_[0, visits[:-1]], np.array(visits)
    switch, upper = rows.stop.to_numpy()[:, None], rows.upper.to_numpy()[:, None]
    before, after = switch.clip(start, stop) - start, stop - switch.clip(start, stop)

    def loss(theta):
        hazard = np.exp(theta[1:]) * (before + np.exp(theta[0]) * after)
        return -stats.bernoulli.logpmf(upper == stop, -np.expm1(-hazard))[upper > start].sum()

    best = optimize.minimize(loss, np.r_[0.0, np.full(len(visits), -2.0)]).x
    information = optimize.approx_fprime(
        best, lambda x: optimize.approx_fprime(x, loss, 1e-4), 1e-4
    )
    return best[0], np.linalg.inv(information)[0, 0] ** 0.5


def test_without_an_effect_the_error_holds_what_the_baselines_freedom_adds():
    ratios = []
    for seed in range(12):
        fit = fit_switching(data := switching(seed, 0.0, [3.0, 6.0]))
        coef, se = constant_between(data, [3.0, 6.0])
        ratios.append(fit.se[0] / np.hypot(se, fit.coef[0] - coef))
    assert min(ratios) > 0.99 and np.median(ratios) < 1.05


def test_an_estimate_that_only_that_freedom_makes_infinite_has_the_binary_regressions_limit():
    cohorts = (switching(seed, 0.7, [6.0]) for seed in range(60))
    data = next(data for data in cohorts if fit_switching(data).coef[0] == np.inf)
    row, (coef, se) = fit_switching(data).summary().iloc[0], constant_between(data, [6.0])
    assert row.ci_lower == pytest.approx(coef - 1.96 * se, abs=0.01) and row.ci_upper == np.inf


def pairs(seed, count, effect, schedule):
    rng, (pair, x) = np.random.default_rng(seed), np.divmod(np.arange(2 * count), 2)
    risk = np.exp(effect * x + rng.normal(size=count)[pair])
    time = 5 * (rng.exponential(size=len(x)) / risk) ** (1 / 1.3)
    return *bounds(time, rng.uniform(*schedule[:2], (len(x), schedule[2])).cumsum(1)), x, pair


@pytest.mark.parametrize(
    ("count", "effect", "schedule"), [(60, -1.5, (1, 8, 1)), (20, -2, (1, 2, 6))]
)
def test_coxs_pairs_find_what_the_sign_test_is_sure_of(count, effect, schedule):
    for seed in range(15):
        lower, upper, x, pair = pairs(seed, count, effect, schedule)
        first, second = (upper[::2] <= lower[1::2]).sum(), (upper[1::2] <= lower[::2]).sum()
        row = icfast.fit(lower, upper, x, strata=pair, family="cox").summary().iloc[0]
        assert row.df > count / 4
        assert row.p_value < 0.05 or stats.binomtest(first, first + second).pvalue > 0.001
