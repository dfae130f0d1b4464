"""Simulation-based calibration of the posterior (Talts and others, arXiv:1804.06788).

    python -m bench.studies.calibration [cohorts] [subjects]

Parameters are drawn from a prior and a cohort from them. If the posterior is right, the true
value's rank among its draws is uniform. Cohorts that have no finite maximum are left out, which
depends on the data alone and so keeps the ranks uniform.
"""

import sys
from collections import Counter

import numpy as np
from scipy import stats

import icfast

COMMON = {"x0": stats.t(4, 0, 0.5), "intercept": stats.norm(0, 0.5)}
DESIGNS = {  # family and model: the further priors, and the distribution from eta and their values
    ("weibull", "aft"): (
        {"log_sigma": stats.norm(-0.3, 0.4)},
        lambda eta, s: stats.weibull_min(np.exp(-s), scale=np.exp(eta)),
    ),
    ("weibull", "ph"): (
        {"log_shape": stats.uniform(-0.5, 1.5)},
        lambda eta, s: stats.weibull_min(np.exp(s), scale=np.exp(-eta / np.exp(s))),
    ),
    ("lognormal", "aft"): (
        {"log_sigma": stats.laplace(-0.3, 0.3)},
        lambda eta, s: stats.lognorm(np.exp(s), scale=np.exp(eta)),
    ),
    ("gamma", "aft"): (
        {"log_shape": stats.norm(0.3, 0.5)},
        lambda eta, s: stats.gamma(np.exp(s), scale=np.exp(eta)),
    ),
    ("gompertz", "ph"): (
        {"shape": stats.gamma(2, scale=0.3)},
        lambda eta, s: stats.gompertz(np.exp(eta) / s, scale=1 / s),
    ),
}


def calibrate(family, model, n_cohorts, n, seed=0):
    """Each parameter's p-value for uniform ranks, and a count of how the cohorts ended."""
    rng, (further, distribution) = np.random.default_rng(seed), DESIGNS[family, model]
    prior, ranks, outcomes = COMMON | further, [], Counter()
    for truth in np.transpose([marginal.rvs(n_cohorts, rng) for marginal in prior.values()]):
        x = rng.normal(size=n)
        times = distribution(truth[0] * x + truth[1], truth[2]).rvs(n, rng)
        visits = np.c_[np.zeros(n), rng.uniform(0.2, 0.9, (n, 4)).cumsum(axis=1), [np.inf] * n]
        gap = (visits < times[:, None]).sum(axis=1).clip(1)
        lower, upper = (visits[np.arange(n), k] for k in (gap - 1, gap))
        outcome = "no maximum"
        try:
            fit = icfast.fit(lower, upper, x, family=family, model=model)
            outcome = "refused"
            posterior = fit.posterior(200, prior, rng)
            outcome = posterior.method
            ranks.append(((posterior.draws < truth).sum(axis=0) + rng.random(3)) / 201)
        except icfast.ConvergenceError:
            pass
        outcomes[outcome] += 1
    p_values = stats.kstest(np.array(ranks), "uniform").pvalue
    return dict(zip(prior, p_values.round(3).tolist(), strict=True)), dict(outcomes)


def main(n_cohorts=1000, n=12):
    for family, model in DESIGNS:
        print(family, model, *calibrate(family, model, n_cohorts, n), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
