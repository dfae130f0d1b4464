"""The compiled restricted means, against mpmath and against adaptive quadrature."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icfast
from icfast.distributions import generic

ROWS = 150


def awkward(width):
    rng = np.random.default_rng(int(10 * width))

    def spread(size=ROWS, factor=1):
        return np.exp(rng.normal(0, factor * width, size))

    yield icfast.Weibull(spread(), spread(factor=3))
    yield icfast.LogLogistic(spread(), spread(factor=3))
    yield icfast.Gompertz(spread(factor=2) * rng.choice([-1, 0, 1, 1], ROWS), spread(factor=3))
    for model in ("ph", "po"):
        slopes = spread((ROWS, 4)) * (rng.random((ROWS, 4)) > 0.15)
        yield icfast.Spline(np.sort(spread(5, 2)), np.log(spread(factor=3)), slopes, model)


@pytest.mark.parametrize("width", [0.5, 1.5, 3.0])
def test_awkward_curves_agree_with_adaptive_quadrature(width, on_each_simd):
    t = np.exp(np.random.default_rng(0).normal(0, 3 * width, ROWS))
    for d in awkward(width):
        with np.errstate(all="ignore"):
            wanted = generic.restricted_mean(d, t)
        assert_allclose(on_each_simd(d.restricted_mean, t), wanted, rtol=2e-12, atol=1e-290)


@pytest.mark.parametrize("slope", [0.02, 0.3, 1.001, 1.7, 40.0, 1e6])
def test_means_of_straight_splines(slope):
    with mp.workdps(30):
        power = 1 / mp.mpf(slope)
        wanted = mp.gamma(1 + power), 1 / mp.sinc(mp.pi * power) if slope > 1 else mp.inf
    got = [icfast.Spline([0.5, 1, 3], 0, [slope] * 2, model).mean() for model in ("ph", "po")]
    assert_allclose(got, np.array(wanted, float), rtol=2e-13)


@pytest.mark.parametrize("shape", [-30, -0.5, -1e-9, 1e-9, 0.5, 30])
@pytest.mark.parametrize("rate", [1e-40, 0.01, 1, 200])
def test_gompertz_by_exponential_integrals(shape, rate):
    times = [1e-6, 0.3, 7, 1e5]
    with mp.workdps(90):
        level = mp.mpf(rate) / shape
        ends = [level * mp.exp(min(mp.mpf(shape) * t, 500)) for t in times]
        wanted = [mp.exp(level) * (mp.ei(-end) - mp.ei(-level)) / shape for end in ends]
    got = icfast.Gompertz(shape, rate).restricted_mean(times)
    assert_allclose(got, np.array(wanted, float), rtol=3e-14)


def test_extreme_value_by_the_exponential_integral():
    z = [-60, -5, -0.3, 0, 0.3, 2, 9]
    with mp.workdps(30):
        wanted = [float(-mp.euler - mp.e1(mp.exp(x))) for x in z]
    assert_allclose(icfast.ExtremeValue(0, 1).restricted_mean(z), wanted, rtol=2e-15)
