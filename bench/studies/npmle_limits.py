"""How often the NPMLE's 95% limits cover the true survival at four times.

python -m bench.studies.npmle_limits [--replicates 1000]
"""

import argparse
from contextlib import suppress

import numpy as np

import icfast
from bench.studies.semiparametric_coverage import simulate

TIMES = np.array([1.25, 2.5, 3.75, 6.25])
TRUTH = np.exp(-((TIMES / 5) ** 1.5))


def cohort(rng: np.random.Generator, n: int, design: str) -> dict:
    data = simulate(rng, n, "ph", design, np.zeros(2))
    del data["X"]
    if design == "shared grid":
        time = 5 * rng.weibull(1.5, n)
        visits = np.where(rng.random((6, n)) < 0.7, 1.25 * np.arange(1, 7)[:, None], np.nan)
        data["lower"] = np.where(visits < time, visits, 0).max(axis=0)
        data["upper"] = np.where(visits >= time, visits, np.inf).min(axis=0)
    return data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    replicates = parser.parse_args().replicates
    print("true survival:", *TRUTH.round(2))
    for n in (100, 1000, 5000):
        for design in ("visits", "current status", "shared grid", "70% exact", "entry"):
            rng, hits = np.random.default_rng([n, *map(ord, design)]), []
            for _ in range(replicates):
                with suppress(icfast.ConvergenceError):
                    low, high = icfast.npmle(**cohort(rng, n, design)).survival_limits(TIMES)
                    hits.append((low <= TRUTH) & (high >= TRUTH))
            shares = " ".join(f"{share:.3f}" for share in np.mean(hits, axis=0))
            print(f"{n:5} {design:15} {len(hits):5} curves: {shares}", flush=True)


if __name__ == "__main__":
    main()
