"""The bias of `icfast.fit_path` at no penalty in small strata, beside that of `icfast.fit`.

python -m bench.studies.path_strata [--cohorts 200]

The first column has a log hazard ratio of 0.7. The second has none, but goes with the levels.
"""

import argparse

import numpy as np
from scipy import stats

import icfast

N, EFFECT = 1_000, 0.7
# A stratum's size; the sd of the log weights; whether the first column's means are skewed.
DESIGNS = [(2, 0.0, False), (2, 0.7, False), (2, 1.2, False), (5, 1.2, False), (2, 0.0, True)]


def estimates(rng, size, spread, is_skewed):
    strata = np.arange(N) // size
    X, level = rng.normal(size=(N, 3)), 0.7 * rng.normal(size=N)[strata]
    X[:, 0] += is_skewed * (rng.lognormal(size=N)[strata] - np.exp(0.5))
    X[:, 1] += 2 * level
    time = 5 * rng.weibull(1.5, N) * np.exp(-(EFFECT * X[:, 0] + level) / 1.5)
    data = np.minimum(np.floor(time), 9), np.where(time < 9, np.ceil(time), np.inf), X
    weights = rng.lognormal(0, spread, N) if spread else None
    options = {"strata": strata, "model": "ph", "sampling_weights": weights}
    path = icfast.fit_path(*data, alphas=[0.0], cv=None, **options).coefs[-1]
    return path[0] / EFFECT, icfast.fit(*data, **options).coef[0] / EFFECT, path[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cohorts", type=int, default=200)
    n_cohorts = parser.parse_args().cohorts
    print("| strata | sd of log weights | means | path / truth | `fit` / truth | null column |")
    print("|---" * 6 + "|")
    for seed, (size, spread, is_skewed) in enumerate(DESIGNS):
        rng = np.random.default_rng(seed)
        found = np.array([estimates(rng, size, spread, is_skewed) for _ in range(n_cohorts)])
        cells = [f"{N // size} of {size}", f"{spread:g}", "log-normal" if is_skewed else "normal"]
        cells += [f"{own.mean():.3f} ± {stats.sem(own):.3f}" for own in found.T]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
