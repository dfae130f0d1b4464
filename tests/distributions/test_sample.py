"""A draw is the quantile of its uniform number, so each is checked, not just their histogram."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import icfast
from icfast.distributions import generic

UNIFORM = np.array([0.0, 1e-9, 0.03, 0.5, 0.8, 1 - 1e-9, 1 - 2.0**-53])


def intervals(d):
    hazards = np.array([1e-100, 1e-6, 0.2, 0.6, 0.8, 3.0, 200.0])
    times = list(d._inverse_cumulative_hazard(hazards))
    if d.positive:
        times += [t for t in (times[0] * 1e-40, times[-1] * 10) if 1e-300 < t < 1e300]
    else:
        times += [times[0] * 10, times[-1] * 10]
    for t in times:
        yield from [(d._origin, t), (t, np.inf), (t, np.nextafter(t, np.inf))]
        yield from ((t, t + width * abs(t)) for width in (1e-12, 3e-6, 1e-4, 0.5))
    yield from [(d._origin, np.inf), (times[1], times[4]), (times[2], times[5])]


def assert_quantiles(d, draws, lower, upper, error=1e-9):
    """Each lies within a few roundings, or `error` in probability, of its quantile."""
    assert (np.isfinite(draws) & (lower < draws) & (draws <= upper)).all()
    slack = 4e-15 * abs(draws)
    whole = d.log_prob(lower, upper)
    allowed = error + 1e-14 * abs(whole)  # what the check itself can resolve

    def share_before(t):
        t = np.minimum(t, upper)
        inside = t > lower
        return inside * np.exp(d.log_prob(lower, np.where(inside, t, upper)) - whole)

    passed = share_before(draws - slack) <= UNIFORM + allowed
    passed &= share_before(draws + slack) >= UNIFORM - allowed
    assert passed.all(), (d, np.hstack([lower, upper, draws])[~passed.all(axis=1)][:3].tolist())


def test_draws_are_quantiles(family, on_each_simd):
    for point in family.points:
        d = family.at(point)
        lower, upper = np.array(list(intervals(d))).T[..., None]
        resolvable = d.log_prob(lower, upper)[:, 0] > -1e12
        lower, upper = lower[resolvable], upper[resolvable]
        uniform = np.tile(UNIFORM, (len(lower), 1))
        assert_quantiles(d, on_each_simd(d._draw, lower, upper, uniform, 1), lower, upper)
        with np.errstate(all="ignore"):
            assert_quantiles(d, generic.draw(d, lower, upper, uniform, 1), lower, upper, 1e-7)


@pytest.mark.parametrize(("lower", "upper"), [(200, np.inf), (-np.inf, -200), (1, 1 + 1e-12)])
def test_distribution_far_out_and_narrow(lower, upper):
    draws = icfast.Normal(0, 1).sample(300, lower, upper, rng=3)
    sign = -1 if upper < 0 else 1
    with mp.workdps(40):
        first, last, *tails = (mp.ncdf(-sign * t) for t in (lower, upper, *draws))
        shares = [float((tail - first) / (last - first)) for tail in tails]
    assert stats.kstest(shares, "uniform").pvalue > 0.01


def test_overshoot_below_the_resolution_of_z():
    draws = icfast.ExtremeValue(-200, 1).sample(2000, lower=0, rng=1)
    assert stats.kstest(draws * np.exp(200), "expon").pvalue > 0.01


def test_draws_stay_inside_where_probabilities_overflow(family):
    d = family.at(family.points[0])
    lower, upper = np.array([[1e250, 1e250, 0, 5e-324], [np.inf, 2e250, 5e-324, 1e-320]])
    draws = d.sample((50, 4), lower, upper, rng=0)
    assert (np.isfinite(draws) & (lower < draws) & (draws <= upper)).all()


def test_rows_have_their_own_parameters_and_bounds(family):
    d = family.at(np.array(family.points * 400).T)
    lower, upper = d.quantile(0.2), d.quantile(0.9)
    lower[0] = upper[0]
    draws = d.sample(lower=lower, upper=upper, rng=5)
    assert draws[0] == upper[0]
    assert stats.kstest(d.cdf(draws)[1:], "uniform", (0.2, 0.7)).pvalue > 0.001
    assert_array_equal(d.sample(None, lower, upper, np.random.default_rng(5)), draws)
