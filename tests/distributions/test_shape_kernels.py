"""The gamma, generalised gamma and Gompertz log-probabilities against 150-digit arithmetic."""

import itertools

import mpmath as mp
import numpy as np
import pytest

import icfast

INF = np.inf


def gamma_variate(t, *params):
    """The shape k, the gamma variate x at time t, and |d log x / d log t|."""
    if len(params) == 2:
        return params[0], params[1] * t, 1
    mu, sigma, q = params
    q = q or mp.mpf(10) ** -55
    return q**-2, q**-2 * mp.exp(q * (mp.log(t) - mu) / sigma), abs(q) / sigma


def gamma_log_density(t, *params):
    k, x, slope = gamma_variate(t, *params)
    return k * mp.log(x) - x - mp.loggamma(k) + mp.log(slope / t)


def by_incomplete_gamma(lower, upper, *params):
    if lower == upper:
        return gamma_log_density(lower, *params)
    (k, a, _), (_, b, _) = sorted(gamma_variate(t, *params) for t in (lower, upper))
    if a > k + 1:
        return mp.log((mp.gammainc(k, a) - mp.gammainc(k, b)) / mp.gamma(k))
    below = [1 if x > 1e4 else mp.gammainc(k, 0, x, regularized=True) for x in (a, b)]
    return mp.log(below[1] - below[0])


def by_quadrature(lower, upper, *params):
    """For large shapes, where mpmath's incomplete gamma function is too slow."""
    nodes, weights = np.polynomial.legendre.leggauss(30)
    times = [lower + (upper - lower) * (1 + mp.mpf(node)) / 2 for node in nodes]
    densities = [mp.exp(gamma_log_density(t, *params)) for t in times]
    return mp.log((upper - lower) / 2 * mp.fdot(weights.tolist(), densities))


def gompertz_log_prob(lower, upper, shape, rate):
    def hazard(t):
        return rate * (mp.expm1(shape * t) / shape if shape else t)

    if lower == upper:
        return mp.log(rate) + shape * lower - hazard(lower)
    if upper == INF:
        return -hazard(lower)
    return mp.log(-mp.expm1(hazard(lower) - hazard(upper))) - hazard(lower)


@mp.workdps(200)
def expansion(log_prob, lower, upper, params, sizes):
    """The value, gradient and Hessian, by differences."""
    steps = [mp.mpf(10) ** -20 * size for size in sizes]

    def at(move):
        moved = (p + int(m) * h for p, m, h in zip(params, move, steps, strict=True))
        return log_prob(mp.mpf(lower), mp.mpf(upper), *moved)

    axes = np.eye(len(params))
    value, ahead = at(0 * axes[0]), [at(axis) for axis in axes]
    hess = np.empty_like(axes)
    for j, k in itertools.combinations_with_replacement(range(len(params)), 2):
        difference = at(axes[j] + axes[k]) - ahead[j] - ahead[k] + value
        hess[j, k] = hess[k, j] = difference / steps[j] / steps[k]
    grad = [float((a - value) / h) for a, h in zip(ahead, steps, strict=True)]
    return float(value), np.array(grad), hess


def assert_rows(d, params, sizes, log_prob, rows):
    sizes = np.array(sizes)
    for lower, upper in rows:
        wanted = expansion(log_prob, lower, upper, params, sizes)
        natural = min(1, abs(wanted[0]))
        floors = 1e-12 * (lower == upper), 1e-10 * natural / sizes
        floors += (1e-9 * natural / np.outer(sizes, sizes),)
        got = d.log_prob_hess(lower, upper)
        for term, right, rtol, floor in zip(got, wanted, (1e-11, 1e-10, 1e-9), floors, strict=True):
            assert np.all(abs(term - right) <= rtol * abs(right) + floor), (
                lower,
                upper,
                term,
                right,
            )


def every_kind(early, middle, late):
    rows = [(early, middle), (middle, late), (early, late), (middle, 1.01 * middle)]
    for t in (early, middle, late):
        rows += [(0, t), (t, t), (t, np.nextafter(t, INF)), (t, INF)]
    return rows


@pytest.mark.parametrize(
    ("shape", "times"),
    [
        (1e-9, (1e-200, 0.01, 100)),
        (1e-3, (1e-250, 1e-3, 12)),
        (0.3, (1e-40, 0.1, 100)),
        (6.2, (1e-5, 3, 2e4)),
        (2.5, (1e-60, 1.2, 1e13)),
        (300.5, (60, 150, 260)),
    ],
)
def test_gamma(shape, times):
    params = shape, 2.0
    assert_rows(icfast.Gamma(*params), params, params, by_incomplete_gamma, every_kind(*times))


@pytest.mark.parametrize("q", [-30, -1.1, 0.37, 3])
def test_generalised_gamma(q):
    params = 0.3, 0.7, q
    d = icfast.GenGamma(*params)
    rows = every_kind(*d.quantile([1e-4, 0.45, 1 - 1e-7]))
    assert_rows(d, params, (0.7, 0.7, 1), by_incomplete_gamma, rows)


NEAR_NORMAL = np.array([(-30, -29.5), (-4, 0.1), (-1, 2), (0.2, 0.201), (6, 9)])


@pytest.mark.parametrize("q", [-1e-3, -1e-9, 0, 1e-6, 0.02])
def test_generalised_gamma_through_zero(q):
    params = 0.3, 0.1, q
    rows = np.exp(0.3 + 0.1 * NEAR_NORMAL)
    assert_rows(icfast.GenGamma(*params), params, (0.1, 0.1, 1), by_quadrature, rows)


@pytest.mark.parametrize("shape", [1e4, 1e6, 1e8])
def test_large_gamma_shapes(shape):
    params = shape, shape / 4
    rows = 4 * np.exp(NEAR_NORMAL / np.sqrt(shape))
    sizes = np.array(params) / np.sqrt(shape)  # each moves the mean by one standard deviation
    assert_rows(icfast.Gamma(*params), params, sizes, by_quadrature, rows)


@pytest.mark.parametrize("shape", [-3, -0.05, -1e-12, 0, 1e-7, 0.14, 0.4])
def test_gompertz(shape):
    params = shape, 0.2
    rows = every_kind(1e-30, 1.1, 12.0)
    assert_rows(icfast.Gompertz(*params), params, (1, 0.2), gompertz_log_prob, rows)


@pytest.mark.parametrize("q", [0, 1e-300, 1])
def test_special_cases_far_into_the_tails(q):
    t = np.exp(np.linspace(-600, 200, 81))
    plain = icfast.Weibull(2, np.e) if q == 1 else icfast.LogNormal(1, 0.5)
    for rows in ((0, t), (t, t), (t, 1.001 * t), (t, 50 * t), (t, INF)):
        got = icfast.GenGamma(1, 0.5, q).log_prob(*rows)
        np.testing.assert_allclose(got, plain.log_prob(*rows), rtol=1e-11, atol=1e-300)


@pytest.mark.parametrize(
    "d", [icfast.Gamma(0.5, 2), icfast.GenGamma(0, 1, -2), icfast.Gompertz(-1, 1)], ids=repr
)
def test_a_row_open_at_both_ends_says_nothing(d):
    assert not any(np.any(term) for term in d.log_prob_hess(0, INF))


def test_rows_with_different_shapes_do_not_affect_each_other():
    rng = np.random.default_rng(0)
    q, lower = rng.normal(0, 2, 600), rng.lognormal(0, 1, 600)
    upper = lower * rng.choice([1, 1.01, 3, INF], 600)
    d = icfast.GenGamma(0, 1, q)
    together = d.log_prob_hess(lower, upper)
    for i in range(0, 600, 7):
        for alone, rows in zip(d[i].log_prob_hess(lower[i], upper[i]), together, strict=True):
            np.testing.assert_allclose(alone, rows[i], rtol=1e-10, atol=1e-12)
