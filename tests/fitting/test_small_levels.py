"""Testing a factor with small levels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import icfast
from tests.fitting.test_many_centres import centres


def fit(data, formula, **options):
    return icfast.fit("lower", "upper", formula, data=data, model="ph", **options)


def cohort(sizes):
    data = centres(1, sum(sizes), seed=2)
    centre = np.repeat(np.arange(len(sizes)), sizes)
    data[["lower", "upper"]] *= np.exp(np.random.default_rng(3).normal(0, 0.5, (99, 1)))[centre]
    return data.assign(centre=[f"c{k:02}" for k in centre])


@pytest.mark.parametrize("sizes", [range(1, 26), [3] * 60, [300, 200] + [3] * 14])
def test_small_levels_have_the_likelihood_ratio_of_a_frailty(sizes):
    data = cohort(sizes)
    plain, full = fit(data, "x"), fit(data, "x + centre")
    statistic = 2 * (fit(data, "x", frailty="centre").loglik - plain.loglik)
    expected = pytest.approx([statistic, 1, stats.chi2.sf(statistic, 1) / 2], rel=1e-4)
    for table in full.anova(), icfast.compare(plain, full):
        assert table[["statistic", "df", "p_value"]].iloc[-1].tolist() == expected
        assert "small levels as random effects" in repr(table)
    both = icfast.compare(plain, fit(data, "x + z + centre"))
    statistic = 2 * (fit(data, "x + z", frailty="centre").loglik - plain.loglik)
    assert [both.statistic[1], both.df[1]] == pytest.approx([statistic, 2], rel=1e-4)


def test_well_filled_levels_keep_their_own_coefficients():
    data = cohort([50] * 12)
    plain, full = fit(data, "x"), fit(data, "x + centre")
    wald = full.coef[1:] @ np.linalg.solve(full.cov[1:12, 1:12], full.coef[1:])
    assert full.anova().statistic["centre"] == pytest.approx(wald)
    assert icfast.compare(plain, full).statistic[1] == pytest.approx(
        2 * (full.loglik - plain.loglik)
    )


@pytest.mark.parametrize("counted", [False, True])
def test_a_few_sparse_levels_have_the_ratio_divided_by_its_mean(counted):
    """With one visit, each level's count is binomial, and the ratio is that of a 2 by 5 table."""
    sizes, events = np.array([120, 70, 5, 3, 2]), np.array([40, 35, 1, 3, 1])
    data = pd.DataFrame({"centre": [*"abcde"] * 2, "n": np.r_[events, sizes - events]})
    data = data.assign(lower=np.repeat([0.0, 1.0], 5), upper=np.repeat([1.0, np.inf], 5))
    options = {"family": "exponential"} | ({"counts": "n"} if counted else {})
    data = data if counted else data.loc[data.index.repeat(data.n)]

    def mean_deviance(n):
        k = np.arange(n + 1)
        deviance = 2 * (stats.binom.logpmf(k, n, k / n) - stats.binom.logpmf(k, n, 0.4))
        return stats.binom.pmf(k, n, 0.4) @ deviance

    mean = 4 + sum((mean_deviance(n) - 1) * (1 - n / 200) for n in sizes[2:])
    ratio = stats.chi2_contingency([events, sizes - events], lambda_=0).statistic
    plain, full = fit(data, None, **options), fit(data, "centre", **options)
    for table in full.anova(), icfast.compare(plain, full):
        assert table.statistic.iloc[-1] == pytest.approx(ratio * 4 / mean, rel=1e-6)
        assert "Bartlett" in repr(table)
