"""Fits of the gamma, generalised gamma and Gompertz families."""

import numpy as np
import pytest
from scipy import stats

import icfast
from tests import expected
from tests.cohorts import jacobian, visit_cohort

FAMILIES = ["gamma", "gengamma", "gompertz"]


@pytest.mark.parametrize(
    "row", [row for family in FAMILIES for row in expected.fits(family=family)], ids=expected.fit_id
)
def test_reaches_flexsurv(row):
    expected.assert_fit(icfast.fit(*expected.dataset(row["data"]), family=row["family"]), row)


def curve(family, first, second, q=None):
    """The survival function and log density, from SciPy, at the documented parameters."""
    if family == "gompertz":
        return (
            lambda t: (
                np.exp(-np.exp(first) * np.expm1(second * np.minimum(t, 1e4)) / second)
                * (t < np.inf)
            ),
            lambda t: first + second * t - np.exp(first) * np.expm1(second * t) / second,
        )
    second = np.exp(second)
    if family == "gamma":
        d = stats.gamma(second, scale=np.exp(first))
    else:
        d = stats.gengamma(q**-2, q / second, scale=np.exp(first) * (q * q) ** (second / q))
    return d.sf, d.logpdf


@pytest.mark.parametrize("family", FAMILIES)
def test_every_option_at_once_maximises_the_stated_likelihood(family):
    rng, n = np.random.default_rng(1), 600
    lower, upper, X = visit_cohort(n, 3, seed=2, scale=30.0)
    counts, offset, strata = rng.integers(0, 4, n), rng.normal(0, 0.2, n), rng.integers(0, 2, n)
    counts *= 4  # so that every spread is precise, and the intervals are Wald's
    entry = np.where(lower > 3, rng.choice([0, 3], n), 0)
    cutoff = np.where((upper < 90) & (rng.random(n) < 0.2), 90, np.inf)
    rows = {"offset": offset, "strata": strata, "ancillary": X[:, 2:]}
    fit = icfast.fit(
        lower, upper, X[:, :2], family=family, counts=counts, entry=entry, cutoff=cutoff, **rows
    )

    def curves(params):
        first, second, *rest = params[2:-1].reshape(2, -1)[strata].T
        return curve(
            family, first + X[:, :2] @ params[:2] + offset, second + X[:, 2] * params[-1], *rest
        )

    @np.errstate(all="ignore")
    def loglik(shift):
        sf, log_density = curves(fit.params + se * shift)
        seen = np.where(lower == upper, log_density(lower), np.log(sf(lower) - sf(upper)))
        return counts @ (seen - np.log(sf(entry) - sf(cutoff)))

    se, zero = np.sqrt(fit.cov.diagonal()), np.zeros(len(fit.params))
    assert fit.loglik == pytest.approx(loglik(zero), abs=1e-8)
    np.testing.assert_allclose(jacobian(loglik, zero, 1e-4), 0, atol=1e-5)
    hessian = jacobian(lambda at: jacobian(loglik, at, 1e-3), zero, 1e-3)
    np.testing.assert_allclose(np.linalg.inv(-hessian), fit.cov / np.outer(se, se), atol=1e-3)

    def log_hazard(shift):
        return np.log(-np.log(curves(fit.params + se * shift)[0](20.0)))

    slope = jacobian(log_hazard, zero, 1e-4) / se
    reach = stats.norm.ppf(0.975) * np.sqrt(np.sum(slope @ fit.cov * slope, axis=1))
    wanted = [np.exp(-np.exp(log_hazard(zero) + side * reach)) for side in (1, -1)]
    limits = np.array(fit.survival_limits(X[:, :2], 20, **rows))
    np.testing.assert_allclose(limits[..., 0], wanted, rtol=1e-6)
    early = fit.predict_quantile(X[:, :2], 0.1, **rows)
    np.testing.assert_allclose(curves(fit.params)[0](early[:, 0]), 0.9, rtol=1e-10)
    low, high = fit.quantile_limits(X[:, :2], 0.1, **rows)
    assert np.all((low < early) & (early < high))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("unit", [1e-100, 86400.0, 1e100])
def test_the_time_unit_changes_nothing(family, unit):
    lower, upper, X = visit_cohort(300, 3, seed=4)
    fit, scaled = (
        icfast.fit(lower * u, upper * u, X[:, :2], family=family, ancillary=X[:, 2:])
        for u in (1, unit)
    )
    np.testing.assert_allclose([scaled.coef, scaled.se], [fit.coef, fit.se], rtol=1e-8)
    assert scaled.loglik == pytest.approx(fit.loglik - np.sum(lower == upper) * np.log(unit))
    np.testing.assert_allclose(
        scaled.survival_limits(X[:3, :2], [0.5 * unit], ancillary=X[:3, 2:]),
        fit.survival_limits(X[:3, :2], [0.5], ancillary=X[:3, 2:]),
        rtol=1e-8,
    )


@pytest.mark.parametrize(
    ("family", "truth", "params"),
    [
        ("gamma", icfast.Gamma(0.03, 2), [-np.log(2), np.log(0.03)]),
        ("gamma", icfast.Gamma(1e6, 1e3), [-np.log(1e3), np.log(1e6)]),
        ("gengamma", icfast.GenGamma(1, 0.5, 0), [1, np.log(0.5), 0]),
        ("gengamma", icfast.GenGamma(1, 2, -3), [1, np.log(2), -3]),
        ("gengamma", icfast.GenGamma(7, 1e-3, 5), [7, np.log(1e-3), 5]),
        ("gompertz", icfast.Gompertz(0.1, 2e-5), [np.log(2e-5), 0.1]),
        ("gompertz", icfast.Gompertz(-0.5, 0.3), [np.log(0.3), -0.5]),
    ],
    ids=repr,
)
def test_recovers_awkward_truths(family, truth, params):
    t = truth.sample(3000, rng=5)
    fit = icfast.fit(np.where(t == np.inf, 20, t), t, family=family)
    assert np.all(abs(fit.params - params) < 3.5 * np.sqrt(fit.cov.diagonal()))


def test_special_cases_are_tested_by_likelihood_ratio():
    data = expected.dataset("diabetes")
    general = icfast.fit(*data, family="gengamma")
    for family in ("weibull", "lognormal", "gamma"):
        table = icfast.compare(icfast.fit(*data, family=family), general)
        assert table.loc[1, "df"] == 1
        assert table.loc[1, "statistic"] > 0
    low, high = general.profile_interval("q")
    assert 0 < low < general.params[-1] < high < 1


@pytest.mark.parametrize(("power", "words"), [(1, r"\+infinity.*weibull"), (-1, "-inf.*lognormal")])
def test_says_when_q_runs_away(power, words):
    t = np.linspace(0.05, 1, 20) ** power  # uniform times, or their reciprocals, have an edge
    with pytest.raises(icfast.ConvergenceError, match="no finite maximum.*q runs to " + words):
        icfast.fit(t, t, family="gengamma")


def test_two_visits_cannot_determine_three_parameters():
    with pytest.raises(icfast.ConvergenceError, match="all three parameters"):
        icfast.fit([0, 1, 2], [1, 2, None], counts=[30, 40, 30], family="gengamma")


def test_says_when_the_gompertz_shape_runs_away():
    with pytest.raises(icfast.ConvergenceError, match="shape runs to -infinity"):
        icfast.fit([0, 0, 2, 3], [1, 1, None, None], family="gompertz")


@pytest.mark.parametrize("family", FAMILIES)
def test_faults_of_the_data_are_named(family):
    with pytest.raises(icfast.ConvergenceError, match="no events"):
        icfast.fit([1, 2, 3], [None] * 3, family=family)


def test_the_share_who_never_have_the_event_has_limits():
    fit = icfast.fit([0, 1, 2, 4], [1, 2, 4, None], counts=[40, 15, 7, 38], family="gompertz")
    low, high = fit.survival_limits(None, [1e4, np.inf])
    np.testing.assert_allclose([low[0, 1], high[0, 1]], [low[0, 0], high[0, 0]], rtol=1e-12)
    assert 0 < low[0, 1] < high[0, 1] < 1


@pytest.mark.parametrize("scale", [1e-5, 1e5])
def test_the_search_along_q_ignores_the_scale_of_sampling_weights(scale):
    """On these data the limit at infinite q is a little above the peak."""
    rows = expected.dataset("cosmesis")
    plain, scaled = (icfast.fit(*rows, family="gengamma", sampling_weights=w) for w in (1, scale))
    np.testing.assert_allclose(scaled.params, plain.params, rtol=1e-6)
    np.testing.assert_allclose(scaled.cov, plain.cov, rtol=1e-5)
