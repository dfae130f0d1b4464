"""Bias, and coverage of 95% intervals, for the coefficients of covariates that change.

They change at times of their own, so often inside a censoring interval. The bias and the width are
those for a log hazard ratio of 0.5; the width is over 3.92 standard deviations of the estimates.
"""

import argparse
from contextlib import suppress
from itertools import product

import numpy as np

import icfast
from bench.cohorts import episode_cohort

DESIGNS = {
    "visits": {},
    "scheduled": {"scheduled": True},
    "two visits": {"n_visits": 2},
    "current status": {"n_visits": 1},
    "30% exact": {"exact": 0.3},
}
TRUTH = np.array([0.5, 0.0, -0.5])


def coverage(family: str, design: str, n: int, replicates: int, n_strata: int) -> str:
    tables = []
    for seed in range(replicates):
        data = episode_cohort(n, seed=seed, **DESIGNS[design])
        data["episodes"] = data.pop("start"), data.pop("stop")
        data["strata"] = data["id"] % n_strata if n_strata > 1 else None
        with suppress(icfast.ConvergenceError):
            fit = icfast.fit(**data, family=family, model="ph", n_threads=1)
            tables.append(fit.summary()[["coef", "ci_lower", "ci_upper"]].to_numpy())
    coef, low, high = np.moveaxis(tables, -1, 0)
    covers, finite = ((low < TRUTH) & (high > TRUTH)).mean(axis=0), np.isfinite(coef[:, 0])
    estimates, width = coef[finite, 0], (high - low)[finite, 0].mean()
    figures = estimates.mean() - 0.5, *covers, width / (3.92 * estimates.std())
    return f"{len(tables):8}" + "".join(f"{figure:8.3f}" for figure in figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--families", nargs="+", default=["weibull", "spline", "cox"])
    parser.add_argument("--designs", nargs="+", default=DESIGNS, choices=DESIGNS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 500])
    parser.add_argument("--strata", type=int, default=1)
    args = parser.parse_args()
    print(" " * 32 + "".join(f"{name:>8}" for name in ("fits", "bias", *TRUTH, "width")))
    for cell in product(args.families, args.designs, args.sizes):
        figures = coverage(*cell, args.replicates, args.strata)
        print("{:10}{:16}{:6}".format(*cell) + figures, flush=True)
