"""Coverage of 95% intervals for a level, or a stratum, that has only a few events.

Each cohort has 200 other subjects. The small group has 2 to 15, and a quarter to all of them have
the event in time, so that no one expected count decides how the discreteness falls.
"""

import argparse
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import icfast
from bench.studies.centre_coverage import seen

SHAPE, TIMES = 1.4, np.array([1.0, 3.0, 5.0])
FITS: dict[str, dict[str, Any]] = {
    "weibull": {"model": "ph"},
    "weibull, aft": {},
    "spline": {"family": "spline"},
    "piecewise": {"family": "piecewise"},
    "cox": {"family": "cox"},
    "weibull, weights": {"model": "ph", "sampling_weights": "weight"},
    "weibull, clusters": {"model": "ph", "cluster": "cluster"},
    "cox, weights": {"family": "cox", "sampling_weights": "weight"},
}


def cohort(seed: int, visits: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The group has no effect. With the true survival at `TIMES`, where x is 0."""
    rng = np.random.default_rng(seed)
    scale, size = np.exp(rng.uniform(np.log(2), np.log(15))), rng.integers(2, 16)
    size = max(min(size, round(5 / -np.expm1(-((6 / scale) ** SHAPE)))), 2)
    x = rng.normal(size=(n := 200 + size))
    time = scale * (rng.exponential(size=n) * np.exp(-0.4 * x)) ** (1 / SHAPE)
    data = seen(rng, time, visits, 1.0).assign(x=x, small=np.arange(n) < size)
    data = data.assign(weight=rng.choice([1, 2.5, 4], n), cluster=rng.integers(60, size=n))
    return data, np.exp(-((TIMES / scale) ** SHAPE))


def coverage(name: str, role: str, visits: int, replicates: int) -> str:
    curves, effects = [], []
    for seed in range(replicates):
        data, survival = cohort(seed, visits)
        own = {"X": "x", "strata": "small"} if role == "stratum" else {"X": "x + small"}
        fit = icfast.fit("lower", "upper", data=data, n_threads=1, **own, **FITS[name])
        low, high = fit.survival_limits({"x": [0.0], "small": [True]}, TIMES)
        curves.append((low[0] <= survival) & (survival <= high[0]))
        if role == "level":
            row = fit.summary().iloc[-1]
            covers = row.ci_lower <= 0 <= row.ci_upper
            effects.append([covers, abs(row.coef) <= 1.96 * row.se if row.se < np.inf else covers])
    line = f"survival {np.mean(curves, axis=0).round(3)}"
    if effects:
        line += ", coefficient {:.3f}, with Wald's normal interval {:.3f}".format(
            *np.mean(effects, 0)
        )
    return line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", nargs="+", choices=FITS, default=FITS)
    parser.add_argument("--roles", nargs="+", default=["level", "stratum"])
    parser.add_argument("--visits", nargs="+", type=int, default=[6, 0], help="0 for exact times")
    parser.add_argument("--replicates", type=int, default=1000)
    given = parser.parse_args()
    for cell in product(given.fits, given.roles, given.visits):
        print(*cell, coverage(*cell, given.replicates), flush=True)
