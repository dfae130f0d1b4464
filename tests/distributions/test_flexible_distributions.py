"""Spline and PiecewiseExponential against SciPy's splines, closed forms and differences."""

import itertools

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.interpolate import BSpline, CubicSpline

import icfast
from tests.cohorts import jacobian
from tests.distributions.test_sample import UNIFORM, assert_quantiles, intervals

KNOTS = np.array([0.5, 1.0, 2.5, 3.0, 8.0])
SLOPES = np.array([0.7, 2.0, 0.3, 1.4])
RATES = np.array([0.2, 0.5, 0.1, 0.9, 0.3, 0.6])
TIMES = np.array([0.01, 0.5, 0.7, 1.0, 2.0, 2.6, 3.0, 5.0, 8.0, 20.0])
LOWER, UPPER = np.array(
    list(itertools.combinations_with_replacement([0, *TIMES, np.inf], 2))[1:-1]
).T

MAKERS = {
    "ph": (lambda v: icfast.Spline(KNOTS, v[0], v[1:]), np.r_[-0.4, SLOPES]),
    "po": (lambda v: icfast.Spline(KNOTS, v[0], v[1:], "po"), np.r_[-0.4, SLOPES]),
    "piecewise": (lambda v: icfast.PiecewiseExponential(KNOTS, v), RATES),
}
EXAMPLES = [make(values) for make, values in MAKERS.values()]
FLAT = [
    icfast.Spline(KNOTS, -0.4, [0.7, 0, 0, 0]),
    icfast.Spline(KNOTS, -0.4, [0.7, 0, 1, 0], "po"),
    icfast.PiecewiseExponential(KNOTS, [0, 0.5, 0, 0.9, 0.3, 0]),
]
ROUGH = [
    icfast.Spline(KNOTS, 2.0, [1.0, 0, 0, 30.0]),
    icfast.Spline(KNOTS, -9.0, [3.0, 1e-9, 40.0, 0.4], "po"),
    icfast.Spline([2, 7], 0.3, [1.2]),
    icfast.PiecewiseExponential(KNOTS, [1e-9, 300, 0, 1e-6, 0, 2]),
]


def test_spline_is_the_natural_cubic_with_these_b_spline_slopes():
    y = np.log(KNOTS)
    slope = BSpline(np.r_[y[0], y[0], y, y[-1], y[-1]], np.r_[SLOPES[0], SLOPES, SLOPES[-1]], 2)
    natural = CubicSpline(y, [slope.integrate(y[2], knot) for knot in y], bc_type="natural")
    inside = np.log(TIMES).clip(y[0], y[-1])
    z = -0.4 + natural(inside) + natural(inside, 1) * (np.log(TIMES) - inside)
    np.testing.assert_allclose(EXAMPLES[0].cumulative_hazard(TIMES), np.exp(z), rtol=1e-13)
    np.testing.assert_allclose(EXAMPLES[1].cdf(TIMES), 1 / (1 + np.exp(-z)), rtol=1e-13)


@pytest.mark.parametrize(
    ("d", "twin"),
    [
        (icfast.Spline(KNOTS, 0, [1.7] * 4), icfast.Weibull(1.7, 2.5)),
        (icfast.Spline(KNOTS, 0, [0.6] * 4, "po"), icfast.LogLogistic(0.6, 2.5)),
        (icfast.Spline(KNOTS, 0, [1.0] * 4), icfast.Exponential(0.4)),
        (icfast.PiecewiseExponential(KNOTS, [0.4] * 6), icfast.Exponential(0.4)),
    ],
)
def test_equal_weights_give_the_simple_family_even_in_tails_and_slivers(d, twin):
    lower = np.r_[LOWER, TIMES * (1 - 1e-15), 1e-308, 0, 1e5]
    upper = np.r_[UPPER, TIMES * (1 + 1e-15), 2e-308, 1e-200, 1e5 + 1e-6]
    np.testing.assert_allclose(d.log_prob(lower, upper), twin.log_prob(lower, upper), rtol=1e-12)
    times, q = np.r_[0, TIMES, np.inf], [0, 1e-30, 0.2, 0.6, 0.999, 1]
    np.testing.assert_allclose(d.hazard(times), twin.hazard(times), rtol=1e-12)
    np.testing.assert_allclose(d.quantile(q), twin.quantile(q), rtol=1e-12)
    np.testing.assert_allclose(d.restricted_mean(times), twin.restricted_mean(times), rtol=1e-9)


@pytest.mark.parametrize("name", MAKERS)
def test_derivatives_match_differences(name):
    make, at = MAKERS[name]
    lower, upper = np.r_[LOWER, TIMES * (1 - 1e-13)], np.r_[UPPER, TIMES * (1 + 1e-13)]
    _, grad, hess = make(at).log_prob_hess(lower, upper)
    by_value = jacobian(lambda v: make(v).log_prob(lower, upper), at)
    by_grad = jacobian(lambda v: make(v).log_prob_grad(lower, upper)[1], at)
    np.testing.assert_allclose(grad, by_value, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(hess, by_grad, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("d", EXAMPLES + FLAT)
def test_methods_agree_with_each_other(d):
    apart = LOWER < UPPER
    beyond = np.where(np.isinf(UPPER), 0, d.survival(UPPER))
    expected = np.where(apart, d.survival(LOWER) - beyond, d.hazard(LOWER) * d.survival(LOWER))
    np.testing.assert_allclose(np.exp(d.log_prob(LOWER, UPPER)), expected, atol=1e-14)
    q = np.linspace(0.01, 0.99, 50) * d.cdf(np.inf)
    np.testing.assert_allclose(d.cdf(d.quantile(q)), q, rtol=1e-12)
    area = quad(d.survival, 0, 9, points=KNOTS, epsabs=1e-11)[0]
    assert d.restricted_mean(9) == pytest.approx(area, rel=1e-9)
    draws = d.sample(4000, lower=0.6, upper=6, rng=1)
    share = np.exp(d.log_prob(0.6, 0.9) - d.log_prob(0.6, 6))
    assert (draws <= 0.9).mean() == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("d", EXAMPLES + FLAT + ROUGH)
def test_draws_are_quantiles(d, on_each_simd):
    with np.errstate(all="ignore"):
        bounds = [*intervals(d), *zip(LOWER, UPPER, strict=True)]
    # Where the hazard falls to 0, the rounding of a knot's logarithm decides a sliver's shape.
    times = TIMES[d.hazard(TIMES) > 1e-20]
    bounds += [(t * (1 - width), t * (1 + width)) for t in times for width in (1e-12, 1e-6)]
    ends_finite = d.survival(np.inf) == 0
    bounds = [(a, b) for a, b in bounds if a < b and (ends_finite or b < np.inf)]
    lower, upper = np.array([pair for pair in bounds if d.log_prob(*pair) > -1e12]).T[..., None]
    draws = on_each_simd(d._draw, lower, upper, np.tile(UNIFORM, (len(lower), 1)), 1)
    assert_quantiles(d, draws, lower, upper)


@pytest.mark.parametrize("d", FLAT)
def test_draws_need_some_probability_or_an_exact_time(d):
    assert list(d.sample(None, [9, 0.7], [9, 0.7])) == [9, 0.7]
    with pytest.raises(ValueError, match="can happen"):
        d.sample(None, [0.1, 9], [2, 10])


@pytest.mark.parametrize("d", FLAT)
def test_a_last_weight_of_zero_leaves_mass_at_infinity(d):
    assert d.survival(np.inf) == pytest.approx(d.survival(8))
    assert d.quantile(1 - d.survival(8) / 2) == d.mean() == np.inf
    never = np.isinf(d.sample(4000, rng=2)).mean()
    assert never == pytest.approx(d.survival(8), abs=0.03)


def test_draws_past_the_largest_double_stay_finite():
    assert np.isfinite(icfast.Spline([1, 2], 0, [1e-4], "po").sample(50, lower=1, rng=0)).all()


def test_a_first_slope_of_zero_leaves_mass_at_the_origin():
    d = icfast.Spline(KNOTS, 0, [0, 1, 1, 1])
    assert d.cdf(0) == d.quantile(d.cdf(0.5) / 2) == d.hazard(0) == 0
    assert d.cdf(1e-300) == pytest.approx(d.cdf(0.5))
    assert (d.sample(100, upper=0.4, rng=0) > 0).all()


def test_rows_broadcast():
    d = icfast.Spline(KNOTS, [0.0, -0.4], [SLOPES[::-1], SLOPES])
    np.testing.assert_allclose(d[:, None].quantile([0.1, 0.7])[1], EXAMPLES[0].quantile([0.1, 0.7]))
    d = icfast.PiecewiseExponential(KNOTS, [RATES[::-1], RATES])
    np.testing.assert_allclose(d[:, None].hazard(TIMES)[1], EXAMPLES[2].hazard(TIMES))
    assert d.rates.shape == (2, 6)


@pytest.mark.parametrize(
    ("knots", "rates", "message"),
    [
        ([2, 1], [1, 1, 1], "increasing"),
        ([0, 1], [1, 1, 1], "leave out 0"),
        (3, [1, 1], "flat list"),
        ([1, 2], [1, 1], "3 values"),
        ([1], [1, -1], "not negative"),
    ],
)
def test_bad_parameters_are_refused(knots, rates, message):
    with pytest.raises(ValueError, match=message):
        icfast.PiecewiseExponential(knots, rates)
