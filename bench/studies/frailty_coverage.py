"""Coverage of 95% intervals from shared-frailty fits, and the level of the test of no frailty.

x varies within groups and z between them. The marginal curve is that of a new group, and the
conditional one that of the first group.
"""

import argparse

import numpy as np

import icfast

COEF, SHAPE, TIME = np.array([0.5, -0.4]), 1.4, 3.0
DESIGNS = [  # groups, their size, sd, family, distribution
    (150, 2, 0.8, "weibull", "normal"),
    (100, 4, 0.8, "weibull", "gamma"),
    (100, 4, 0.8, "spline", "normal"),
    (100, 4, 0.8, "cox", "normal"),
    (100, 4, 0.8, "cox", "gamma"),
    (30, 20, 0.5, "weibull", "normal"),
    (10, 50, 0.5, "weibull", "normal"),
    (10, 10, 0.3, "weibull", "normal"),
    (5, 40, 0.5, "weibull", "gamma"),
    (10, 20, 0.7, "cox", "normal"),
    (100, 4, 0.0, "weibull", "normal"),
    (10, 20, 0.5, "weibull", "gamma"),
    (5, 40, 0.5, "weibull", "normal"),
    (3, 40, 0.5, "weibull", "gamma"),
    (3, 40, 0.5, "weibull", "normal"),
    (5, 40, 1.0, "weibull", "gamma"),
]
COLUMNS = ("fits", "x", "z", "sd", "effects", "marginal", "in group", "rejects")


def frailties(size: int, sd: float, distribution: str, rng: np.random.Generator) -> np.ndarray:
    if distribution == "gamma":
        return np.log(rng.gamma(sd**-2, sd**2, size))
    return rng.normal(0, sd, size)


def replicate(seed: int, design: tuple, marginal: float) -> list[float]:
    (n_groups, size, sd, family, distribution), rng = design, np.random.default_rng(seed)
    group, b = np.arange(n_groups).repeat(size), frailties(n_groups, sd, distribution, rng)
    X = np.c_[rng.normal(size=len(group)), group % 2]
    times = 4 * (rng.exponential(size=len(group)) / np.exp(X @ COEF + b[group])) ** (1 / SHAPE)
    gap = rng.uniform(0.5, 1.5, len(group))
    lower = np.floor(np.minimum(times, 6) / gap) * gap
    upper = np.where(times > np.floor(6 / gap) * gap, np.inf, lower + gap)
    options = {"family": family, "model": "ph", "frailty_distribution": distribution}
    fit = icfast.fit(lower, upper, X, frailty=group, **options)

    def covers(limits, truth) -> np.ndarray:
        return np.ravel((limits[0] <= truth) & (truth <= limits[1]))

    names, curves = ["ci_lower", "ci_upper"], [np.nan, np.nan]
    if family != "cox":
        conditional = np.exp(-np.exp(b[0]) * (TIME / 4) ** SHAPE)
        curves[0] = covers(fit.survival_limits([[0, 0]], TIME), marginal)[0]
        curves[1] = covers(fit.survival_limits([[0, 0]], TIME, frailty=0), conditional)[0]
    return [
        *covers(fit.summary()[names].to_numpy().T, COEF),
        covers(fit.profile_interval("frailty:sd"), sd)[0],
        covers(fit.random_effects()[names].to_numpy().T, b).mean() if sd else np.nan,
        *curves,
        fit.frailty_test().p_value < 0.05,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--designs", type=int, nargs="+", default=range(len(DESIGNS)))
    options = parser.parse_args()
    print(" " * 40 + "".join(f"{name:>9}" for name in COLUMNS))
    for design in (DESIGNS[k] for k in options.designs):
        b = frailties(10**6, design[2], design[4], np.random.default_rng(0))
        marginal, rows = np.exp(-np.exp(b) * (TIME / 4) ** SHAPE).mean(), []
        for seed in range(options.replicates):
            try:
                rows.append(replicate(seed, design, marginal))
            except icfast.ConvergenceError:
                continue
        shares = np.ma.masked_invalid(np.array(rows, float)).mean(axis=0).filled(np.nan)
        label = "{} groups of {}, sd {}, {}, {}".format(*design)
        print(f"{label:40}{len(rows):9}" + "".join(f"{x:9.3f}" for x in shares), flush=True)


if __name__ == "__main__":
    main()
