"""The mean of a scan's coefficients in small centres, if not refitted, beside that of `icfast.fit`.

python -m bench.studies.scan_steps [DESIGN ...] [--cohorts 200]
"""

import argparse

import numpy as np
from scipy import stats

import icfast

N = 600
# The centres' size; whether they are strata or a factor's levels; the proportion cured; the effect.
DESIGNS = {
    "pairs": (2, True, 0.0, 0.4),
    "fives": (5, True, 0.0, 0.4),
    "cure-strata": (10, True, 0.3, 0.4),
    "cure-strata-strong": (10, True, 0.3, 0.8),
    "cure-thirties": (30, True, 0.3, 0.4),
    "cure-levels": (10, False, 0.3, 0.4),
    "levels": (10, False, 0.0, 0.4),
    "twenties": (20, True, 0.0, 0.4),
}


def draw(rng, size, is_stratified, cured, effect):
    """The arguments of the null fit, and a variant that siblings inherit."""
    centre, X = np.arange(N) // size, np.c_[rng.normal(size=N), rng.integers(0, 2, N)]
    parents = (rng.random((2, 2, N)) < 0.3)[..., centre]
    variant = np.where(rng.random((2, N)) < 0.5, *parents).sum(axis=0) * 1.0
    risk = X @ [0.5, 0.3] + rng.normal(0, 0.7, N)[centre] + effect * (variant - 0.6)
    time = 5 * rng.weibull(1.5, N) * np.exp(-risk / 1.5)
    time[rng.random(N) < cured] = np.inf
    visits = np.c_[np.zeros(N), rng.uniform(0.7, 2, (N, 6)).cumsum(axis=1), np.full(N, np.inf)]
    after = (visits < time[:, None]).sum(axis=1)
    data = {"lower": visits[range(N), after - 1], "upper": visits[range(N), after], "model": "ph"}
    data |= {"cure": "1"} if cured else {}
    if is_stratified:
        return data | {"X": X, "strata": centre}, variant
    return data | {"X": np.c_[X, np.eye(N // size)[centre, 1:]]}, variant


def estimates(rng, design):
    """The step and the fit, over the truth; and whether the step's 95% interval covers that."""
    (data, variant), effect = draw(rng, *design), design[-1]
    try:
        row = icfast.scan(icfast.fit(**data), variant, refit="none").iloc[0]
        fitted = icfast.fit(**data | {"X": np.c_[variant, data["X"]]}).coef[0]
    except (icfast.ConvergenceError, ValueError):
        return np.nan, np.nan, np.nan
    return row.coef / effect, fitted / effect, abs(row.coef - effect) < 1.96 * row.se


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("designs", nargs="*", help=f"any of {', '.join(DESIGNS)}")
    parser.add_argument("--cohorts", type=int, default=200)
    args = parser.parse_args()
    print("| design | cohorts | step / truth | `fit` / truth | their difference | step covers |")
    print("|---" * 6 + "|")
    for name in args.designs or DESIGNS:
        rng = np.random.default_rng(list(DESIGNS).index(name))
        found = np.array([estimates(rng, DESIGNS[name]) for _ in range(args.cohorts)])
        step, fitted, covers = found[np.isfinite(found).all(axis=1)].T
        means = (
            f"{own.mean():.2f} ± {stats.sem(own):.2f}" for own in (step, fitted, step - fitted)
        )
        print(f"| {name} | {len(step)} | {' | '.join(means)} | {covers.mean():.2f} |", flush=True)


if __name__ == "__main__":
    main()
