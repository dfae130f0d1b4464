import numpy as np
import pytest


def draw_study(n=400, seed=0, effect=0.0):
    """Bounds, two covariates, and six features that are correlated with the first of them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    features = rng.normal(size=(n, 6)) + X[:, :1]
    time = 5 * rng.weibull(1.5, n) * np.exp(0.4 * X[:, 0] + effect * features[:, 0])
    visits = np.c_[np.zeros(n), rng.uniform(0.5, 2.5, (n, 5)).cumsum(axis=1), np.full(n, np.inf)]
    after = (visits < time[:, None]).sum(axis=1)
    return visits[np.arange(n), after - 1], visits[np.arange(n), after], X, features


@pytest.fixture
def study():
    return draw_study


@pytest.fixture
def same():
    def check(table, expected, rtol=1e-8):
        for name in ("coef", "se", "z", "neg_log10_p", "q_value"):
            np.testing.assert_allclose(table[name], expected[name], rtol=rtol, atol=rtol / 100)
        for name in ("status", "refitted"):
            assert table[name].tolist() == expected[name].tolist()

    return check


@pytest.fixture
def genotypes():
    """Common and rare variants of either allele, some with missing calls, for 403 samples."""
    rng = np.random.default_rng(5)
    calls = rng.binomial(2, rng.choice([0.004, 0.02, 0.3, 0.5, 0.98], 300), (403, 300)) * 1.0
    calls[:, ::3][rng.random((403, 100)) < 0.05] = np.nan
    calls[:, 1], calls[:, 2] = 2, np.nan
    return calls
