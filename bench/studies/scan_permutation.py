"""Rare variants in small centres: `icfast.scan` beside the exact permutation test of its score.

python -m bench.studies.scan_permutation [SCENARIO ...] [--cohorts 40] [--replicates 300]

The exact test permutes a variant within centres, given the residuals, and doubles the nearer tail.
Its mid-p counts half the probability of the observed score, and does not guarantee the level.
"""

import argparse
from functools import cache
from itertools import permutations

import numpy as np
from scipy import stats

import icfast
from bench.studies import scan_calibration as study
from icfast.omics.scanner import Scanner

LEVELS = np.array([1e-2, 1e-3])
N_FEATURES, N_CELLS = 1_000, 4_000
TESTS = ("scan", "exact", "exact mid-p")


@cache
def arrangements(values):
    return np.unique(list(permutations(values)), axis=0)


def exact_p_values(x, residuals):
    """Each is (centres, size). The centres' sums are rounded to a fine grid, and convolved."""
    varies = np.ptp(x, axis=1) > 0
    x, residuals = x[varies], residuals[varies]
    sums = [arrangements(tuple(own)) @ r for own, r in zip(x, residuals, strict=True)]
    cell, mass, seen = sum(map(np.ptp, sums)) / N_CELLS + 1e-300, np.ones(1), 0
    for own, observed in zip(sums, (x * residuals).sum(axis=1), strict=True):
        steps = np.rint((own - own.min()) / cell).astype(int)
        seen += steps[abs(own - observed).argmin()]
        mass = sum(np.pad(mass, (k, steps.max() - k)) for k in steps) / len(steps)
    tail = min(mass[: seen + 1].sum(), mass[seen:].sum())
    return 2 * tail, 2 * tail - mass[seen]


def p_values(rng, scenario, subjects, features, risk=0.0):
    """(features, TESTS). Only scores beyond 1.5 standard deviations are permuted."""
    null = icfast.fit(X=subjects.X, **study.draw_outcome(rng, scenario, subjects, risk))
    size, n = scenario.stratum_size or scenario.level_size, scenario.n
    residuals = Scanner(null, np.arange(n), n, 1).tester.score_test.slope.reshape(-1, size)
    residuals = residuals - residuals.mean(axis=1, keepdims=True)
    found = np.ones((features.shape[1], len(TESTS)))
    found[:, 0] = icfast.scan(null, features, refit="none", n_threads=1).p_value.fillna(1.0)
    x = features.T.reshape(len(found), -1, size).astype(float)
    variances = x.var(axis=2, ddof=1) @ (residuals**2).sum(axis=1)
    for j in np.flatnonzero((x * residuals).sum(axis=(1, 2)) ** 2 > 1.5**2 * variances):
        found[j, 1:] = exact_p_values(x[j], residuals)
    return found


def rejections(rng, scenario, n_features, effect):
    """(TESTS, LEVELS), in one cohort."""
    subjects = study.draw_subjects(rng, scenario)
    features = scenario.features(rng, subjects, n_features)
    found = p_values(rng, scenario, subjects, features, effect * features[:, 0])
    return np.mean(found[..., None] <= LEVELS, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", default=["pairs-rare", "factor-rare"])
    parser.add_argument("--cohorts", type=int, default=40, help="of 1,000 null variants each")
    parser.add_argument("--replicates", type=int, default=300, help="data sets for power")
    parser.add_argument("--effect", type=float, default=3.0, help="their log hazard ratio")
    args = parser.parse_args()
    print("| scenario | test | error / nominal at 1e-2 | at 1e-3 | power at 1e-2 | at 1e-3 |")
    for name in args.scenarios:
        scenario, rng = study.FURTHER[name], np.random.default_rng(0)
        errors = [rejections(rng, scenario, N_FEATURES, 0.0) / LEVELS for _ in range(args.cohorts)]
        powers = [rejections(rng, scenario, 1, args.effect) for _ in range(args.replicates)]
        summaries = np.mean(errors, axis=0), stats.sem(errors), np.mean(powers, axis=0)
        for test, means, spreads, power in zip(TESTS, *summaries, strict=True):
            cells = [f"{mean:.2f} ± {se:.2f}" for mean, se in zip(means, spreads, strict=True)]
            cells += [f"{each:.2f}" for each in power]
            print(f"| {' | '.join([name, test, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
