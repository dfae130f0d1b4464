"""How often 95% intervals for nonparametric curves cover, and how wide they are.

python -m bench.studies.npmle_limits [--part turnbull] [--replicates 1000] [--sizes 100 1000]
"""

import argparse
from contextlib import suppress

import numpy as np

import icfast

TIMES = np.array([0.5, 1.0, 2.5, 2.8, 3.0, 4.0, 4.99, 6.0, 8.0])  # 2.8 and 4.99 are amid scans
HORIZON = 6.0  # of the restricted mean
COEF = np.array([0.5, -0.5])  # of a normal and a binary covariate
ROW = np.array([[1.0, 1.0]])  # whose Cox curve is checked
DESIGNS = (
    "six visits",
    "current status",
    "one crowded survey",
    "late first visit",
    "scan windows",
    "scans, 5% exact",
    "tight windows",
    "shared grid",
    "frequent visits",
    "70% exact",
    "right-censored",
    "entry",
    "entry, fixed steps",
    "clusters",
)


def visit_times(rng: np.random.Generator, n: int, design: str) -> np.ndarray:
    if design == "current status":
        return rng.uniform(0, 10, (1, n))
    if design == "one crowded survey":
        return np.where(rng.random((1, n)) < 0.8, rng.normal(4, 0.3, n), rng.uniform(0, 20, n))
    if design == "late first visit":
        return rng.uniform(2, 6, (3, n)).cumsum(axis=0)
    if design.startswith("scan"):
        return 1.4 * np.arange(1, 8)[:, None] + rng.uniform(-0.15, 0.15, (7, n))
    if design == "tight windows":
        return np.arange(1, 10)[:, None] + rng.uniform(-0.02, 0, (9, n))
    if design == "shared grid":
        return np.where(rng.random((9, n)) < 0.7, np.arange(1.0, 10)[:, None], 0.0)
    if design == "entry, fixed steps":
        return np.arange(3.0, 13, 3)[:, None] + rng.normal(0, 0.1, (4, n))
    if design == "frequent visits":
        return rng.uniform(0.1, 0.4, (40, n)).cumsum(axis=0)
    return rng.uniform(0.5, 2, (6, n)).cumsum(axis=0)


def cohort(rng: np.random.Generator, n: int, design: str, coef: np.ndarray, shape=1.5) -> dict:
    """The cumulative hazard is exp(x'coef) (t / 5)^shape."""
    data: dict = {"X": np.c_[rng.standard_normal(n), rng.random(n) < 0.5]}
    has_entry = design.startswith("entry")
    entry, luck = rng.uniform(0, 4, n) * has_entry, rng.exponential(size=n)
    if design == "clusters":  # of four, who often share their luck
        data["cluster"] = np.arange(n) // 4
        luck = np.where(rng.random(n) < 0.6, luck[4 * data["cluster"]], luck)
    time = 5 * ((entry / 5) ** shape + luck / np.exp(data["X"] @ coef)) ** (1 / shape)
    visits = entry + visit_times(rng, n, design)
    lower = np.where(visits < time, visits, entry).max(axis=0)
    upper = np.where(visits < time, np.inf, visits).min(axis=0)
    if design == "right-censored":
        end = rng.uniform(2, 12, n)
        lower, upper = np.minimum(time, end), np.where(time <= end, time, np.inf)
    proportion = {"70% exact": 0.7, "scans, 5% exact": 0.05}.get(design, 0.0)
    exact = (rng.random(n) < proportion) & (upper < np.inf)
    data |= {"lower": np.where(exact, time, lower), "upper": np.where(exact, time, upper)}
    return data | ({"entry": entry} if has_entry else {})


def trial(rng: np.random.Generator, n: int, design: str, part: str, shape: float) -> np.ndarray:
    """Limits, truth and estimate of survival at `TIMES`, the median, and any restricted mean."""
    data = cohort(rng, n, design, COEF * (part == "cox"), shape)
    risk = np.exp(ROW @ COEF)[0] if part == "cox" else 1.0
    first = data["entry"].min() if "entry" in data else 0.0
    truth = icfast.Weibull(shape, 5 / risk ** (1 / shape)).given(first)
    true = [*truth.survival(TIMES), truth.quantile(0.5)]
    if part == "cox":
        fit = icfast.fit(**data, family="cox")
        limits = np.c_[
            np.vstack(fit.survival_limits(ROW, TIMES)), np.vstack(fit.quantile_limits(ROW, 0.5))
        ]
        found = [fit.predict_survival(ROW, TIMES), fit.predict_quantile(ROW, 0.5)]
    else:
        del data["X"]
        curve = icfast.npmle(**data)
        limits = np.c_[
            curve.survival_limits(TIMES),
            np.array(curve.quantile_limits(0.5)),
            np.array(curve.restricted_mean_limits(HORIZON)),
        ]
        true.append(truth.restricted_mean(HORIZON))
        found = [curve.survival(TIMES), curve.quantile(0.5), curve.restricted_mean(HORIZON)]
    return np.vstack([limits, true, np.concatenate(found, axis=None)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=("turnbull", "cox"), default="turnbull")
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 5000])
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--shape", type=float, default=1.5, help="below 1, the hazard falls")
    options = parser.parse_args()
    print("coverage (median width over 3.92 times the estimate's root mean squared error)")
    print("of survival at", *TIMES, "then the median and restricted mean")
    for n in options.sizes:
        for design in options.designs:
            if design == "clusters" and options.part != "cox":
                continue
            rng, trials = np.random.default_rng([n, *map(ord, design)]), []
            for _ in range(options.replicates):
                with suppress(icfast.ConvergenceError):
                    trials.append(trial(rng, n, design, options.part, options.shape))
            low, high, true, found = np.moveaxis(trials, 1, 0)
            covered, width = ((low <= true) & (true <= high)).mean(0), np.median(high - low, 0)
            width /= 3.92 * np.sqrt(np.square(found - true).mean(0))
            cells = (f"{c:.3f} ({w:.2f})" for c, w in zip(covered, width, strict=True))
            print(f"{n:5} {design:15} {len(trials):4}", *cells, flush=True)


if __name__ == "__main__":
    main()
