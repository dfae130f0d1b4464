"""A fitted rate or scale can lie beyond floating point although the probabilities are ordinary."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import icfast
from icfast import Exponential, Gamma, GenGamma, Gompertz, LogLogistic, Spline, Weibull

LOGS = np.array([-2000.0, -800.0, -400.0, 0.5, 400.0, 800.0, 2000.0])[:, None]
TIMES = np.array([0, 1e-200, 1e-3, 1, 50, 1e200, np.inf])
SHAPE = 0.002

# Each twin holds the logarithm itself.
TWINS = [
    (Weibull._from_log("scale", LOGS, shape=SHAPE), Spline([0.5, 1], -SHAPE * LOGS, [SHAPE])),
    (
        LogLogistic._from_log("scale", LOGS, shape=SHAPE),
        Spline([0.5, 1], -SHAPE * LOGS, [SHAPE], "po"),
    ),
    (Exponential._from_log("rate", LOGS), Spline([0.5, 1], LOGS, [1])),
    (
        Gamma._from_log("rate", LOGS, shape=SHAPE),
        GenGamma(np.log(SHAPE) - LOGS, SHAPE**-0.5, SHAPE**-0.5),
    ),
]


@pytest.mark.parametrize(("d", "twin"), TWINS, ids=[type(d).__name__ for d, _ in TWINS])
def test_methods_agree_with_a_twin(d, twin):
    d = pickle.loads(pickle.dumps(d))
    calls = [
        *[(name, TIMES) for name in ("survival", "cumulative_hazard", "restricted_mean")],
        ("hazard", TIMES[1:-1]),
        ("quantile", [0, 0.01, 0.2, 0.6, 0.99, 1]),
        ("mean",),
        ("log_prob", TIMES[:-1], TIMES[1:]),
        ("log_prob", TIMES[1:-1], TIMES[1:-1]),
        ("sample", None, TIMES[2:4], TIMES[3:5], 1),
    ]
    for name, *arguments in calls:
        got, wanted = (getattr(each, name)(*arguments) for each in (d, twin))
        assert_allclose(got, wanted, rtol=1e-9, atol=1e-300, err_msg=name)


@pytest.mark.parametrize("log", [-320.0, 320.0])
@pytest.mark.parametrize(
    ("family", "name", "others"),
    [
        (Weibull, "scale", {"shape": 0.01}),
        (Exponential, "rate", {}),
        (Gamma, "rate", {"shape": 0.01}),
        (Gompertz, "rate", {"shape": 2.0}),
    ],
)
def test_derivatives_are_by_the_parameter_itself(family, name, others, log):
    d, plain = (
        family._from_log(name, np.array(log), **others),
        family(*others.values(), np.exp(log)),
    )
    assert repr(d) == repr(plain)
    for got, wanted in zip(d.log_prob_hess(0, 3), plain.log_prob_hess(0, 3), strict=True):
        assert_allclose(got, wanted, rtol=1e-11)


def test_gompertz_in_calendar_years_is_the_extreme_value_curve():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    lower = np.floor(icfast.ExtremeValue(2015 + x, 1.5).sample(rng=rng))
    fits = [icfast.fit(lower, lower + 1, x, family=name) for name in ("gompertz", "extreme")]
    assert fits[0].params[1] < -1000
    years, X = np.array([2005, 2012, 2015.5, 2018]), [-1, 0, 2]

    def predictions(fit):
        d = fit.distribution(X)[:, None]
        return [
            fit.predict_survival(X, years, given=2010),
            fit.predict_quantile(X, [0.01, 0.5, 0.99]),
            fit.survival_limits(X, years),
            fit.distribution(x).sample(None, lower, lower + 1, rng=1) - lower,
            fit.residuals("martingale"),
            *(method(years) for method in (d.cdf, d.hazard, d.restricted_mean)),
            d.mean(),
            d.given(2014).mean(),
            d.sample(rng=1),
        ]

    for got, wanted in zip(*map(predictions, fits), strict=True):
        assert_allclose(got, wanted, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("family", ["exponential", "weibull", "gamma", "gompertz", "piecewise"])
def test_wild_rows_leave_the_others_alone(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    t = Weibull(1.5, np.exp(x)).sample(rng=rng)
    fit = icfast.fit(t, 1.2 * t, x, family=family)
    survival = fit.predict_survival([-1e5, 0, 1e5], [0, 1])
    assert_allclose(survival, [[1, 0], fit.predict_survival([0], [0, 1])[0], [1, 1]], rtol=1e-13)
