import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import icfast

STANDARD = icfast.Schedule([2, 4, 7], exact_until=1.0)
WEIBULL = icfast.Weibull(1.5, 4)
NAN = np.nan


@pytest.fixture(params=["censor", "partition"])
def method(request):
    return request.param


def test_cell_probs():
    cdf = stats.weibull_min(1.5, scale=4).cdf
    assert_allclose(STANDARD.cell_probs(WEIBULL), np.diff(cdf([0, 1, 2, 4, 7, np.inf])))
    window = np.diff(cdf([1.5, 1.5, 2, 4, 5, 5])) / (cdf(5) - cdf(1.5))
    assert_allclose(STANDARD.cell_probs(WEIBULL, entry=1.5, cutoff=5), window)
    own = icfast.Schedule([[0, 2, 4], [2, NAN, 4], [NAN] * 3], exact_until=[0, 3, 0])
    edges = [[0, 0, 0, 2, 4, np.inf], [0, 3, 3, 3, 4, np.inf], [0, 0, 0, 0, 0, np.inf]]
    assert_allclose(own.cell_probs(WEIBULL), np.diff(cdf(edges)))
    assert STANDARD.cell_probs(icfast.Weibull(1, [1, 2])).shape == (2, 5)


def test_cell_probs_on_the_whole_line_and_far_out():
    normal = icfast.Normal(0, 1)
    assert_allclose(icfast.Schedule([0]).cell_probs(normal), [0, 0.5, 0.5])
    assert_allclose(icfast.Schedule([], exact_until=0).cell_probs(normal), [0.5, 0.5])
    late = icfast.Schedule([2001]).cell_probs(icfast.Exponential(1), entry=2000)
    assert_allclose(late, [0, 1 - np.exp(-1), np.exp(-1)])


@pytest.mark.parametrize("window", [{}, {"entry": 0.5, "cutoff": 9.0}])
@pytest.mark.parametrize("d", [WEIBULL, icfast.Normal(3, 3), icfast.Gompertz(-0.2, 0.3)], ids=repr)
def test_cohorts_follow_the_cell_probabilities(d, window, method):
    lower, upper = icfast.simulate(d, STANDARD, 20_000, method, rng=1, **window)
    exact = lower == upper
    end = window.get("cutoff", np.inf)
    gaps = [(1, 2), (2, 4), (4, 7), (7, end)]
    counts = [exact.sum(), *(((lower == a) & (upper == b)).sum() for a, b in gaps)]
    assert stats.chisquare(counts, 20_000 * STANDARD.cell_probs(d, **window)).pvalue > 0.001
    start = d.cdf(window.get("entry", -np.inf))
    assert stats.kstest(d.cdf(upper[exact]), "uniform", (start, d.cdf(1) - start)).pvalue > 0.001


def test_a_fit_recovers_the_truth_from_realistic_visits(method):
    rng = np.random.default_rng(2)
    x, entry = rng.normal(size=20_000), rng.uniform(0, 2, 20_000)
    schedule = STANDARD.realistic(20_000, jitter=0.8, missed=0.2, dropout=0.1, rng=rng)
    d = icfast.Weibull(1.5, 4 * np.exp(0.5 * x))
    lower, upper = icfast.simulate(d, schedule, method=method, rng=rng, entry=entry)
    assert (lower >= entry).all()
    fit = icfast.fit(lower, upper, x[:, None], entry=entry)
    assert abs(fit.coef[0] - 0.5) < 3.5 * fit.se[0]
    assert_allclose(fit.distribution([[0.0]]).quantile(0.5), WEIBULL.quantile(0.5), rtol=0.03)


def test_many_visits_and_shapes(method):
    daily = icfast.Schedule(np.arange(1, 200))
    lower, upper = icfast.simulate(WEIBULL, daily, (3, 2000), method, rng=0)
    assert_array_equal(upper - lower, np.ones((3, 2000)), strict=True)
    assert abs(upper.mean() - 0.5 - WEIBULL.mean()) < 0.15
    for schedule in (STANDARD, daily, icfast.Schedule(exact_until=np.inf)):
        assert all(isinstance(x, float) for x in icfast.simulate(WEIBULL, schedule, None, method))
        assert icfast.simulate(WEIBULL, schedule, 0, method)[0].shape == (0,)
    again = icfast.simulate(WEIBULL, pickle.loads(pickle.dumps(daily)), (3, 2000), method, rng=0)
    assert_array_equal(again, (lower, upper))


def test_events_that_never_happen_are_censored(method):
    d = icfast.Gompertz(-1, 0.7)
    lower, upper = icfast.simulate(d, icfast.Schedule(exact_until=np.inf), 4000, method, rng=0)
    assert abs((upper == np.inf).mean() - np.exp(-0.7)) < 0.03
    assert np.isfinite(lower).all()


def test_realistic_schedules():
    plan = icfast.Schedule([0, 1, 5, 9], exact_until=0.5)
    moved = plan.realistic(5000, jitter=2, rng=0)
    assert moved.exact_until == 0.5
    assert_allclose(moved.visits.min(axis=0), [0, 0, 3, 7], atol=0.01)
    assert_allclose(moved.visits.max(axis=0), [0, 2, 7, 11], atol=0.01)
    visits = plan.realistic(20_000, missed=0.2, dropout=0.1, rng=0).visits
    attended = [(visits == time).any(axis=1).mean() for time in plan.visits]
    assert_allclose(attended, 0.8 * 0.9 ** np.arange(1, 5), atol=0.015)
    assert_array_equal(plan.realistic(2, missed=[0, 1]).visits, [plan.visits, [NAN] * 4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: icfast.Schedule([[1, 2], [3, 2]]), "rising order.*row 1"),
        (lambda: icfast.Schedule([1, np.inf]), "finite"),
        (lambda: icfast.Schedule([[1, 2]] * 3, [1, 2]), "one for each subject"),
        (lambda: icfast.Schedule([-1, 2]).cell_probs(WEIBULL), "at least 0"),
        (lambda: STANDARD.cell_probs(WEIBULL, [1, 3], 2), "cutoff must be later.*row 1"),
        (lambda: STANDARD.realistic(5, missed=10), "missed must be a probability"),
        (lambda: STANDARD.realistic(2.5), "size"),
        (lambda: icfast.simulate(WEIBULL, [2, 4]), "must be a Schedule"),
        (lambda: icfast.simulate("weibull", STANDARD), "must be a distribution"),
        (lambda: icfast.simulate(WEIBULL, STANDARD, method="cells"), "method"),
        (lambda: icfast.simulate(WEIBULL, STANDARD.realistic(5), 4), "size"),
        (lambda: icfast.simulate(icfast.Weibull(1, [1, 2]), STANDARD.realistic(5)), "schedule"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
