import numpy as np
import pytest
from numpy.testing import assert_allclose

from icfast import reference
from tests import expected

# Each model's distribution, from its linear predictor and its last parameter's exponential.
MODELS = {
    ("exponential", "aft"): lambda eta, _: reference.Exponential(np.exp(-eta)),
    ("exponential", "ph"): lambda eta, _: reference.Exponential(np.exp(eta)),
    ("weibull", "aft"): lambda eta, sigma: reference.Weibull(1 / sigma, np.exp(eta)),
    ("weibull", "ph"): lambda eta, shape: reference.Weibull(shape, np.exp(-eta / shape)),
    ("loglogistic", "po"): lambda eta, shape: reference.LogLogistic(shape, np.exp(-eta / shape)),
    ("lognormal", "aft"): reference.LogNormal,
    ("normal", "aft"): reference.Normal,
}


@pytest.mark.parametrize("row", expected.fits(source="survreg"), ids=expected.fit_id)
def test_matches_survreg(row):
    fit = reference.fit(*expected.dataset(row["data"]), family=row["family"], model=row["model"])
    expected.assert_fit(fit, row)


@pytest.mark.parametrize(("family", "model"), MODELS)
def test_maximises_the_documented_likelihood_with_every_option(family, model):
    rng = np.random.default_rng(0)
    n = 60
    X, offset, counts = rng.normal(1, 1, (n, 2)), rng.normal(0, 0.2, n), rng.integers(0, 4, n)
    time = np.exp(1 + X @ [0.3, -0.2] + 0.5 * rng.normal(size=n))
    lower, upper = np.floor(time), np.where(time > 6, np.inf, np.ceil(time))
    lower[:10] = upper[:10] = time[:10]
    entry = np.where(np.arange(n) % 2, -np.inf, time * rng.uniform(0, 0.8, n))
    cutoff = np.where(np.arange(n) % 3, np.inf, time * 1.5)
    fit = reference.fit(lower, upper, X, family, model, counts, offset, entry, cutoff)

    def loglik(params):
        total = 0
        for i, eta in enumerate(X @ params[:2] + params[2] + offset):
            log_prob = MODELS[family, model](eta, np.exp(params[-1])).log_prob
            seen = log_prob(max(lower[i], entry[i]), min(upper[i], cutoff[i]))
            total += counts[i] * (seen - log_prob(entry[i], cutoff[i]))
        return total

    # In units where the covariance is the identity, the gradient is 0 and the Hessian is -I.
    h = 1e-3
    steps = h * np.linalg.cholesky(fit.cov).T
    top = np.array(fit.params)
    slopes = np.array([loglik(top + u) - loglik(top - u) for u in steps]) / (2 * h)
    bends = [
        [
            loglik(top + u + v) - loglik(top + u - v) - loglik(top - u + v) + loglik(top - u - v)
            for v in steps
        ]
        for u in steps
    ]
    assert fit.loglik == pytest.approx(loglik(top), rel=1e-12)
    assert_allclose(slopes, 0, atol=1e-5)
    assert_allclose(np.array(bends) / (2 * h) ** 2, -np.eye(len(top)), atol=1e-4)


def test_units_of_time_and_covariates_do_not_matter():
    lower, upper, X = expected.dataset("cosmesis")
    plain = reference.fit(lower, upper, X)
    moved = reference.fit(lower * 1e9, upper * 1e9, (X + 1e6) * 1e9)
    assert_allclose(np.multiply([moved.coef, moved.se], 1e9), [plain.coef, plain.se], rtol=1e-8)


def test_collinear_columns_give_no_answer():
    lower, upper, X = expected.dataset("cosmesis")
    with pytest.raises(ArithmeticError):
        reference.fit(lower, upper, np.hstack([X, 2 * X]))


def test_refusals():
    with pytest.raises(ValueError, match="no 'ph' model"):
        reference.fit([1, 3], [2, 4], family="lognormal", model="ph")
    with pytest.raises(ValueError, match="outside its window"):
        reference.fit([1, 3], [2, 4], entry=[2, 0])
