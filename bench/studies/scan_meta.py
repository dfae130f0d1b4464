"""Inverse-variance meta-analyses of the default scans of rare variants, as METAL makes them.

python -m bench.studies.scan_meta [--replicates 100] [--tests 400000] [--studies 10]
"""

import argparse

import numpy as np
from scipy import sparse, stats

import icfast

N, FEATURES_A_SCAN = 3_000, 20_000
CARRIERS, RATIOS, LEVELS = (3, 10, 40, 150), (0.5, 1.5, 3, 6), np.array([1e-3, 1e-5])


def null_fit(rng, ratios=1.0):
    """Yearly visits for 2 to 10 years, by which 3% have an event."""
    X, last = rng.normal(size=(N, 1)), rng.integers(2, 11, N)
    time = (rng.exponential(size=N) / (0.0018 * np.exp(X[:, 0] / 2) * ratios)) ** (1 / 1.5)
    bounds = np.minimum(np.floor(time), last), np.where(time < last, np.ceil(time), np.inf)
    return icfast.fit(*bounds, X, model="ph")


def pooled(tables):
    """Each feature's estimate, and its z."""
    coef, se = np.array([table[["risk_coef", "se"]].T for table in tables]).swapaxes(0, 1)
    total, weight = np.nansum(coef / se**2, axis=0), np.nansum(se**-2.0, axis=0)
    return total / weight, total / np.sqrt(weight)


def null_table(rng, n_carriers, m=FEATURES_A_SCAN, refit="hits"):
    variants = sparse.random_array((N, m), density=n_carriers / N, format="csc", rng=rng) > 0
    return icfast.scan(null_fit(rng), variants * 1.0, refit=refit, n_threads=1)


def effect_table(rng, n_carriers, ratio):
    carries = (rng.random(N) < n_carriers / N) * 1.0
    return icfast.scan(null_fit(rng, ratio**carries), carries, refit="none", n_threads=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=100, help="for each effect")
    parser.add_argument("--tests", type=int, default=400_000, help="null meta-analyses")
    parser.add_argument("--studies", type=int, default=10)
    args = parser.parse_args()
    studies, scans = range(args.studies), range(args.tests // FEATURES_A_SCAN)
    print("| carriers | error / nominal at 1e-3 | at 1e-5 | pooled / true, hazard ratio ", end="")
    print(f"{' | '.join(map(str, RATIOS))} |\n" + "|---" * 7 + "|")
    for n in CARRIERS:
        rng = np.random.default_rng(n)
        z = np.array([pooled(null_table(rng, n) for _ in studies)[1] for _ in scans])
        errors = (2 * stats.norm.sf(abs(z))[..., None] < LEVELS).mean(axis=1) / LEVELS
        columns = [*errors.T]
        for ratio in RATIOS:
            each = ([effect_table(rng, n, ratio) for _ in studies] for _ in range(args.replicates))
            columns.append([pooled(tables)[0].item() / np.log(ratio) for tables in each])
        cells = (f"{np.mean(own):.2f} ± {stats.sem(own):.2f}" for own in columns)
        print(f"| {n} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
