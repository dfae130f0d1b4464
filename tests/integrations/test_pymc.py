"""The prepared likelihood inside PyMC."""

import numpy as np
import pytest
from scipy import stats

import icfast
from tests.cohorts import visit_cohort

pm = pytest.importorskip("pymc")

import pytensor  # noqa: E402

from icfast.integrations.pymc import log_likelihood  # noqa: E402


@pytest.fixture(autouse=True)
def without_a_compiler():
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        yield


def test_derivatives_pass_through():
    likelihood, half = icfast.Likelihood(*visit_cohort(50, 2)), pytensor.tensor.dvector()
    value = log_likelihood(likelihood, [2 * half[:2], 2 * half[2], 2 * half[3]])
    outputs = [value, pytensor.grad(value, half), pytensor.gradient.hessian(value, half)]
    at = likelihood.start + 0.1
    value, gradient, hessian = pytensor.function([half], outputs)(at / 2)
    assert value == pytest.approx(likelihood(at))
    np.testing.assert_allclose(gradient, 2 * likelihood.gradient(at))
    np.testing.assert_allclose(hessian, 4 * likelihood.hessian(at))


def test_nuts_agrees_with_our_posterior():
    fit = icfast.fit(*visit_cohort(30, 1))
    with pm.Model():
        params = pm.Normal("params", 0, 1, shape=3)
        pm.Potential("events", log_likelihood(fit.likelihood(), params))
        trace = pm.sample(600, tune=200, chains=1, random_seed=1, progressbar=False)
    theirs = trace.posterior["params"].to_numpy()[0]
    ours = fit.posterior(prior=dict.fromkeys(fit.param_names, stats.norm()), rng=1).draws
    assert (abs(theirs.mean(axis=0) - ours.mean(axis=0)) < 0.2 * ours.std(axis=0)).all()
    np.testing.assert_allclose(theirs.std(axis=0), ours.std(axis=0), rtol=0.15)
