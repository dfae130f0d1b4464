"""Median bias, and coverage of 95% intervals, in Cox's cure model.

    python -m bench.studies.cox_cure_coverage [--replicates 500] [--layouts 1x300 4x300]

The log hazard ratio is 0.5 and the log odds ratio of cure is 1. The fraction, and the survival at
the susceptible's median, are those where x and z are 0.
"""

import argparse
from contextlib import suppress
from itertools import product

import numpy as np
from scipy.special import ndtri

import icfast

DESIGNS = {  # the end of follow-up, in median times of the susceptible; and the number of visits
    "right-censored": (6.0, None),
    "ten visits": (6.0, 10),
    "three visits": (6.0, 3),
    "one visit": (4.0, 1),
    "right-censored, short": (1.5, None),
    "ten visits, short": (1.5, 10),
    "ten visits, shorter": (0.8, 10),
}
FRACTION = 1 / (1 + np.e)
# The time at which the susceptible reach a cumulative hazard. Each median is 1.
TAILS = {
    "weibull": lambda hazard: (hazard / np.log(2)) ** (1 / 1.5),
    "lognormal": lambda hazard: np.exp(-ndtri(np.exp(-hazard))),
    "loglogistic": lambda hazard: np.expm1(hazard) ** (1 / 1.5),
    "burr": lambda hazard: (np.expm1(3 * hazard) / 7) ** (1 / 3),  # survival falls as 1 / t
}


def cohort(
    seed: int, end: float, n_visits: int | None, n: int = 300, tail: str = "weibull"
) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), rng.integers(2, size=n)
    x = z if n_visits == 1 else x  # the hardest case, in which one arm acts on both parts
    t = TAILS[tail](rng.exponential(size=n) / np.exp(0.5 * x))
    t[rng.logistic(size=n) < z - 1] = np.inf
    last = end * rng.uniform(0.025 if n_visits == 1 else 0.5, 1, n)
    lower, upper = np.minimum(t, last), np.where(t < last, t, np.inf)
    if n_visits is not None:
        visits = rng.uniform(0.5, 1.5, (n, n_visits)).cumsum(axis=1)
        visits = np.c_[np.zeros(n), visits * np.c_[last / visits[:, -1]], np.full(n, np.inf)]
        k = (visits[:, :-1] < t[:, None]).sum(axis=1)
        lower, upper = visits[np.arange(n), k - 1], visits[np.arange(n), k]
    return {"lower": lower, "upper": upper, "X": x, "cure": z}


def replicate(
    seed: int, design: str, layout: str, family: str, tail: str = "weibull"
) -> list[float]:
    """`layout` is the strata, which are all alike, by the subjects in each."""
    count, size = map(int, layout.split("x"))
    data, first = cohort(seed, *DESIGNS[design], count * size, tail), {}
    if count > 1:
        data["strata"], first = np.arange(count * size) % count, {"strata": [0]}
    fit = icfast.fit(**data, family=family, model="ph", n_threads=1)
    table, truth = fit.summary(baseline=True).iloc[[0, -1]], [0.5, 1.0]
    errors, covers = table.coef - truth, (table.ci_lower <= truth) & (truth <= table.ci_upper)
    (low,), (high,) = fit.cure_limits([0], cure=[0], **first)
    below, above = fit.survival_limits([0], 1.0, cure=[0], **first)
    curve = below.item() <= (1 + FRACTION) / 2 <= above.item()
    return [*errors, *covers, curve, low <= FRACTION <= high, low == 0, high - low]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--family", default="cox")
    parser.add_argument("--designs", nargs="+", default=DESIGNS, choices=DESIGNS)
    parser.add_argument("--layouts", nargs="+", default=["1x300"])
    parser.add_argument("--tails", nargs="+", default=["weibull"], choices=TAILS)
    args = parser.parse_args()
    columns = "fits", "bias x", "bias z", "x", "z", "survival", "fraction", "reaches 0", "width"
    print(" " * 42 + "".join(f"{name:>10}" for name in columns))
    for layout, design, tail in product(args.layouts, args.designs, args.tails):
        rows = []
        for seed in range(args.replicates):
            with suppress(icfast.ConvergenceError):
                rows.append(replicate(seed, design, layout, args.family, tail))
        errors, covers = np.split(np.array(rows, float), [2], axis=1)
        means = "".join(f"{x:10.3f}" for x in [*np.nanmedian(errors, 0), *np.mean(covers, 0)])
        print(f"{layout:8}{design:22}{tail:12}{len(rows):10}{means}", flush=True)


if __name__ == "__main__":
    main()
