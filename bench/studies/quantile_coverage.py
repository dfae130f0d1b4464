"""Coverage of 95% intervals for quantiles, and for survival at those times, from few events.

    python -m bench.studies.quantile_coverage [--replicates 2000] [--sizes 20 40 60]

Events are known to the day. Under "window" the origin is known only to 1 to 14 days; "covariates"
adds four that have no effect; under "one visit" each subject is seen once; and "weights" and
"clusters" call for a robust variance. The generalised gamma is fitted to gamma times.
"""

import argparse
from contextlib import suppress
from itertools import product

import numpy as np
from scipy import stats

import icfast

FAMILIES = {
    "gamma": stats.gamma(4, scale=1.4),
    "weibull": stats.weibull_min(2, scale=6),
    "lognormal": stats.lognorm(0.5, scale=5),
    "gengamma": stats.gamma(4, scale=1.4),
}
DESIGNS = "day", "window", "covariates", "one visit", "weights", "clusters"
Q = np.array([0.05, 0.5, 0.95])


def replicate(seed: int, family: str, design: str, n: int, quantiles: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(seed)
    time, options, new = FAMILIES[family].rvs(n, random_state=rng), {}, None
    if design == "window":
        width = rng.integers(1, 15, n)
        time, options = time + width * rng.random(n), {"origin_window": (0 * width, width)}
    if design == "covariates":
        options, new = {"X": rng.normal(size=(n, 4))}, np.zeros((1, 4))
    if design == "weights":
        options = {"sampling_weights": rng.lognormal(2, 0.5, n)}
    if design == "clusters":  # pairs, of which half share their time
        options = {"cluster": (pair := np.arange(n) // 2)}
        time = np.where(pair % 2, time[2 * pair], time)
    bounds = np.floor(time), np.floor(time) + 1
    if design == "one visit":
        visit = rng.uniform(0.5, 12, n)
        bounds = np.where(time < visit, 0, visit), np.where(time < visit, visit, np.inf)
    fit = icfast.fit(*bounds, family=family, **options)
    low, high = np.dstack([fit.quantile_limits(new, Q), fit.survival_limits(new, quantiles)])[:, 0]
    return (low <= (truth := np.r_[quantiles, 1 - Q])) & (truth <= high)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 40, 60])
    parser.add_argument("--designs", nargs="+", default=DESIGNS, choices=DESIGNS)
    parser.add_argument("--families", nargs="+", default=FAMILIES, choices=FAMILIES)
    args = parser.parse_args()
    columns = "fits", *(f"q {q}" for q in Q), *(f"S {1 - q:.2g}" for q in Q)
    print(" " * 26 + "".join(f"{name:>8}" for name in columns))
    for design, n, family in product(args.designs, args.sizes, args.families):
        rows, quantiles = [], FAMILIES[family].ppf(Q)
        for seed in range(args.replicates):
            with suppress(icfast.ConvergenceError):
                rows.append(replicate(seed, family, design, n, quantiles))
        shares = "".join(f"{x:8.3f}" for x in np.mean(rows, axis=0))
        print(f"{design:12}{n:<4}{family:10}{len(rows):8}{shares}", flush=True)


if __name__ == "__main__":
    main()
