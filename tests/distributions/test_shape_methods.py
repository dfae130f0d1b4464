"""Curves, quantiles, means and draws of the gamma, generalised gamma and Gompertz families."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from icfast import Gamma, GenGamma, Gompertz, LogNormal, Weibull

INF = np.inf


def stacy(mu, sigma, q):
    return stats.gengamma(q**-2, q / sigma, scale=np.exp(mu) * (q * q) ** (sigma / q))


PAIRS = [
    (Gamma(0.05, 3), stats.gamma(0.05, scale=1 / 3)),
    (Gamma(2.5, 0.1), stats.gamma(2.5, scale=10)),
    (Gamma(900, 2), stats.gamma(900, scale=0.5)),
    (GenGamma(1, 0.6, 2.5), stacy(1, 0.6, 2.5)),
    (GenGamma(1, 0.3, -0.8), stacy(1, 0.3, -0.8)),
    (GenGamma(1, 0.6, 0), stats.lognorm(0.6, scale=np.e)),
    (Gompertz(0.5, 0.02), stats.gompertz(0.04, scale=2)),
    (Gompertz(0, 2), stats.expon(scale=0.5)),
]


@pytest.mark.parametrize(("d", "peer"), PAIRS, ids=[repr(d) for d, _ in PAIRS])
def test_matches_scipy(d, peer):
    q = np.array([1e-6, 0.01, 0.3, 0.5, 0.8, 0.9999])
    t = peer.ppf(q)
    np.testing.assert_allclose(d.quantile(q), t, rtol=1e-9)
    np.testing.assert_allclose(d.cdf(t), q, rtol=1e-9)
    np.testing.assert_allclose(d.hazard(t), peer.pdf(t) / peer.sf(t), rtol=1e-9)
    assert d.mean() == pytest.approx(peer.mean(), rel=1e-8)
    area = integrate.quad(peer.sf, 0, t[4], epsrel=1e-11, epsabs=0)[0]
    np.testing.assert_allclose(d.restricted_mean([0, t[4], INF]), [0, area, d.mean()], rtol=1e-9)
    assert d.quantile([0, 1]).tolist() == [0, INF]
    assert d.survival([0, INF]).tolist() == [1, 0]


def test_quantiles_invert_at_any_shape():
    size = np.logspace(-12, 2.5, 40)
    q = np.r_[-size, 0, size][:, None]
    hazard = np.r_[np.logspace(-280, -3, 15), np.logspace(-2, 2.5, 40), 1e4]
    d = GenGamma(0, 0.01 / (1 + abs(q)), q)
    with np.errstate(all="ignore"):
        t = d._inverse_cumulative_hazard(hazard)
    assert np.all(d.cumulative_hazard(t * (1 - 1e-13)) <= hazard)
    assert np.all(d.cumulative_hazard(t * (1 + 1e-13)) >= hazard)


@pytest.mark.parametrize("q", [1e7, 1e9, 1e30])
def test_a_huge_q_gives_the_uniform_distribution(q):
    d, t = GenGamma(0, 1 / q, q), np.array([1e-5, 0.3, 0.5, 0.9])
    np.testing.assert_allclose([d.cdf(t), d.quantile(t)], [t, t], rtol=1e-11)
    np.testing.assert_allclose(d.hazard(t), 1 / (1 - t), rtol=1e-11)


def test_hazards_far_out_and_at_the_ends():
    t = np.array([0, 1e-200, 1, 1e5, 1e14, 1e100, INF])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(Gamma(2, 3).hazard(t), 3 / (1 + 1 / (3 * t)), rtol=1e-12)
    for shape in (0.5, 1, 1.5):
        wanted = Weibull(shape, np.e).hazard(t)
        np.testing.assert_allclose(GenGamma(1, 1 / shape, 1).hazard(t), wanted, rtol=1e-12)
    np.testing.assert_allclose(GenGamma(1, 2, 0).hazard(t), LogNormal(1, 2).hazard(t), rtol=1e-12)
    assert GenGamma(0, 0.5, -2).hazard(1e200) == pytest.approx(1e-200, rel=1e-12, abs=0)
    assert GenGamma(0, 1, 60).hazard(np.exp([11.0, 20.0])) == pytest.approx([np.exp(649) / 60, INF])
    assert Gamma([0.5, 1, 2], 3).hazard(0).tolist() == [INF, 3, 0]


def test_the_mean_is_smooth_through_zero_and_infinite_for_a_heavy_tail():
    q = np.array([-1e-9, 0, 1e-9])
    np.testing.assert_allclose(GenGamma(0, 1, q).mean(), np.exp(0.5 - q * 2 / 3), rtol=1e-14)
    # The Frechet distribution.
    sigma = np.array([0.5, 0.999, 1, 3])
    d = GenGamma(0, sigma, -1)
    np.testing.assert_allclose(d.mean(), [*special.gamma(1 - sigma[:2]), INF, INF], rtol=1e-11)
    areas = [integrate.quad(stats.invweibull(1 / s).sf, 0, 5, epsabs=1e-13)[0] for s in sigma]
    np.testing.assert_allclose(d.restricted_mean(5), areas, rtol=1e-9)


def test_a_negative_gompertz_shape_leaves_mass_at_infinity():
    d, never = Gompertz(-0.5, 0.4), np.exp(-0.8)
    assert d.survival(INF) == pytest.approx(never, rel=1e-14)
    assert d.log_prob(1e9, INF) == pytest.approx(-0.8, rel=1e-14)
    assert np.exp(d.log_prob(0, 1e9)) == pytest.approx(1 - never, rel=1e-14)
    assert d.quantile(1 - never - 1e-9) < d.quantile(1 - never + 1e-9) == d.mean() == INF
    area = integrate.quad(lambda t: np.exp(0.8 * np.expm1(-t / 2)), 0, 30)[0]
    assert d.restricted_mean(30) == pytest.approx(area, rel=1e-10)
    for lower in (0, 3):
        share = np.isinf(d.sample(20_000, lower=lower, rng=1)).mean()
        assert share == pytest.approx(never / d.survival(lower), abs=0.01)


def test_a_small_gompertz_rate_outlasts_overflow():
    d = Gompertz(1, 1e-307)
    assert d.cumulative_hazard(712) == pytest.approx(np.exp(712 + np.log(1e-307)), rel=1e-12)
    assert d.survival(d.sample(2000, rng=1)).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("d", "lower", "upper"),
    [
        *[(d, 0, INF) for d, _ in PAIRS],
        *[(d, 2, 2 + 1e-12) for d, _ in PAIRS[::3]],
        (Gamma(2.5, 1), 1e7, INF),
        (Gamma(900, 2), 0, 1e-3),
        (GenGamma(0, 0.5, 1.5), 30, 31),
        (GenGamma(0, 0.5, -1.5), 0, 0.03),
        (GenGamma(0, 0.5, -1.5), 1e100, INF),
        (Gompertz(0.5, 0.02), 40, INF),
        (Gompertz(0.5, 0.02), 0, 1e-200),
        (Gompertz(-0.5, 0.4), 1, 9),
        (Gompertz(-0.5, 0.4), 5000, 6000),
    ],
    ids=repr,
)
def test_draws(d, lower, upper):
    draws = d.sample(2000, lower, upper, rng=3)
    assert np.all(np.isfinite(draws) & (draws > lower) & (draws <= upper))
    shares = np.exp(d.log_prob(lower, draws) - d.log_prob(lower, upper))
    assert stats.kstest(shares, "uniform").pvalue > 0.01
