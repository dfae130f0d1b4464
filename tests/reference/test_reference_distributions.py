import math

import mpmath as mp
import numpy as np
import pytest

from icfast import reference
from tests import expected


def extreme(z):
    return mp.exp(-mp.exp(z)), -mp.expm1(-mp.exp(z)), mp.exp(z - mp.exp(z))


def logistic(z):
    return 1 / (1 + mp.exp(z)), 1 / (1 + mp.exp(-z)), mp.exp(z) / (1 + mp.exp(z)) ** 2


def normal(z):
    return mp.ncdf(-z), mp.ncdf(z), mp.npdf(z)


def shape_scale(t, shape, scale):
    return shape * mp.log(t / scale), shape / t


def mu_sigma(t, mu, sigma):
    return (t - mu) / sigma, 1 / sigma


# The survival, CDF and density of z; and z with dz/dt.
TEXTBOOK = {
    "Exponential": (extreme, lambda t, rate: shape_scale(t, 1, 1 / rate)),
    "Weibull": (extreme, shape_scale),
    "LogLogistic": (logistic, shape_scale),
    "LogNormal": (normal, lambda t, mu, sigma: ((mp.log(t) - mu) / sigma, 1 / (sigma * t))),
    "Normal": (normal, mu_sigma),
    "Logistic": (logistic, mu_sigma),
    "ExtremeValue": (extreme, mu_sigma),
}


def textbook_log_prob(family, lower, upper, params):
    link, standardise = TEXTBOOK[family]
    a, stretch = standardise(mp.mpf(lower), *params) if lower else (-mp.inf, None)
    b, _ = standardise(mp.mpf(upper), *params)
    if lower == upper:
        return mp.log(link(a)[2] * stretch)
    survival_a, cdf_a, _ = link(a) if a > -mp.inf else (1, 0, 0)
    survival_b, cdf_b, _ = link(b) if b < mp.inf else (0, 1, 0)
    return mp.log(survival_a - survival_b if a > 0 else cdf_b - cdf_a)


def assert_hessian(family, lower, upper, params, sizes):
    value, _, hess = getattr(reference, family)(*params).log_prob_hess(lower, upper)
    with mp.workdps(40):
        for i, j in np.ndindex(len(params), len(params)):
            orders = np.bincount([i, j], minlength=len(params)).tolist()
            wanted = mp.diff(lambda *p: textbook_log_prob(family, lower, upper, p), params, orders)
            natural = min(1, abs(value)) / (sizes[i] * sizes[j])
            assert abs(hess[i][j] - wanted) <= 1e-8 * (abs(wanted) + natural) + 1e-35, (
                lower,
                upper,
            )


@pytest.mark.parametrize("family", expected.LOCATION_SCALE)
def test_values_and_gradients_match_the_table(family):
    rows = expected.log_prob_rows(family)
    cases = zip(rows.params.T.tolist(), rows.lower, rows.upper, strict=True)
    values, grads = zip(
        *(getattr(reference, family)(*p).log_prob_grad(low, high) for p, low, high in cases),
        strict=True,
    )
    rows.assert_log_prob(values)
    rows.assert_grad(grads)


@pytest.mark.parametrize("family", expected.LOCATION_SCALE)
def test_hessians_match_mpmath_in_every_region(family):
    rows = expected.log_prob_rows(family)
    for i in np.unique(rows.region, return_index=True)[1]:
        params, sizes = rows.params[:, i].tolist(), rows.param_sizes()[:, i]
        assert_hessian(family, rows.lower[i], rows.upper[i], params, sizes)


@pytest.mark.parametrize("family", ["Weibull", "LogLogistic", "LogNormal", "Normal"])
@pytest.mark.parametrize("lower", [1e-30, 0.7, 2.0, 40.0, 1e12])
def test_widths_from_one_ulp_upwards(family, lower):
    params = [1.5, 2.0]
    distribution = getattr(reference, family)(*params)
    one_ulp = math.nextafter(lower, math.inf)
    for upper in [one_ulp, *(lower * (1 + np.geomspace(1e-14, 10, 31)))]:
        with mp.workdps(80):
            wanted = float(textbook_log_prob(family, lower, upper, list(map(mp.mpf, params))))
        assert distribution.log_prob(lower, upper) == pytest.approx(wanted, rel=1e-12)
    if lower > 1e-30:
        assert_hessian(family, lower, one_ulp, params, params)


def test_open_bounds():
    weibull = reference.Weibull(1.5, 4.0)
    assert weibull.log_prob(None, 3) == weibull.log_prob(-math.inf, 3) == weibull.log_prob(0, 3)
    assert weibull.log_prob(4, math.nan) == weibull.log_prob(4, math.inf) == -1
    assert weibull.log_prob_grad(0, math.inf) == (0, [0, 0])
    assert reference.Normal(0, 1).log_prob(0, None) == pytest.approx(math.log(0.5))


def test_a_hazard_that_overflows():
    distribution = reference.ExtremeValue(0, 1)
    assert distribution.log_prob_grad(0, 1000) == distribution.log_prob_grad(0, math.inf)
    assert distribution.log_prob(None, 1000) == 0
    assert distribution.log_prob(1000, 1001) == -math.inf


@pytest.mark.parametrize(("lower", "upper"), [(3, 2), (-1, 2), (0, 0)])
def test_impossible_bounds_are_refused(lower, upper):
    with pytest.raises(ValueError, match=str(upper)):
        reference.Weibull(1.5, 4.0).log_prob(lower, upper)
