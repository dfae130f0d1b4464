"""How often 95% intervals cover, for Cox's model and for any model with many small centres.

python -m bench.studies.semiparametric_coverage --part {single,centres} [--replicates 1000]
"""

import argparse
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import icfast

DESIGNS = ("visits", "wide", "current status", "rare group", "few events", "70% exact", "entry")
ROBUST_DESIGNS = ("clusters", "sampling weights", "survey weights")
EXACT = {"70% exact": 0.7, "right-censored": 1.0}  # the proportion of events seen as they happen
COEF = np.array([0.5, -0.5])  # of a normal and a binary covariate
STRONG = np.array([0.7, -0.7])  # ratios of 2, as the bias from centres grows with the coefficients


def simulate(
    rng: np.random.Generator,
    n: int,
    model: str,
    design: str,
    coef=COEF,
    shift=0.0,
    shape=1.5,
    lean=0.0,
) -> dict:
    """Arguments of a fit. The rare group has 20 subjects, and few events are about 35.

    `lean` is added to the normal covariate, and to the log odds of the binary one.
    """
    X = np.c_[rng.standard_normal(n) + lean, rng.random(n) < 1 / (1 + np.exp(-lean))]
    share, extras = rng.random(n), {}
    if design == "rare group":
        X[:, 1] = np.arange(n) < 20
    if design == "clusters":  # of four, who share the binary covariate and often their luck
        extras["cluster"] = cluster = np.arange(n) // 4
        X[:, 1], share = X[4 * cluster, 1], np.where(rng.random(n) < 0.6, share[4 * cluster], share)
    start = rng.uniform(0, 2, n) * (rng.random(n) < 0.7) * (design == "entry")
    risk = np.exp(X @ coef + shift)
    before = risk * (start / 5) ** shape
    total = before - np.log(share) if model != "po" else (1 + before) / share - 1
    time = 5 * (total / risk) ** (1 / shape)
    if model == "aft":  # whose effects must not vary with the shape
        time = 5 * total ** (1 / shape) / risk ** (1 / 1.5)

    visits = start + rng.uniform(0.5, 2, (6, n)).cumsum(axis=0)
    if design == "current status":
        visits = rng.uniform(0.5, 10, (1, n))
    if design == "wide":  # three visits, the first after about half of the events
        visits = start + rng.uniform(2, 6, (3, n)).cumsum(axis=0)
    if design == "few events":
        visits *= (35 / n) ** (1 / 1.5) * 5 / 7.5
    lower = np.where(visits < time, visits, 0).max(axis=0).clip(start)
    upper = np.where(visits < time, np.inf, visits).min(axis=0)
    exact = (rng.random(n) < EXACT.get(design, 0.0)) & (upper < np.inf)
    lower[exact] = upper[exact] = time[exact]
    data = {"lower": lower, "upper": upper, "X": X, **extras}
    if design == "sampling weights":  # a third of those without the event are kept
        data["sampling_weights"] = np.where(upper < np.inf, 1.0, 3.0 * (rng.random(n) < 1 / 3))
    if design == "survey weights":
        data["sampling_weights"] = rng.lognormal(0, 0.7, n)
    return data | ({"entry": start} if design == "entry" else {})


def in_centres(rng: np.random.Generator, layout: str, role: str, model: str, design: str) -> dict:
    """`layout` is centres by subjects in each, as in "2x90+5". `role` is "strata", "covariate" or
    "varied": strata that differ in shape, and whose skewed effects go with the covariates."""
    terms = ([1, *map(int, term.split("x"))][-2:] for term in layout.split("+"))
    sizes = [size for count, size in terms for _ in range(count)]
    centre = np.arange(count := len(sizes)).repeat(sizes)
    own = [rng.normal(0, 0.3, count)]
    if role == "varied":
        shift = rng.exponential(size=count) - 1
        own = [shift, 1.5 * np.exp(rng.normal(0, 0.4, count)), 0.7 * shift]
    data = simulate(rng, len(centre), model, design, STRONG, *(each[centre] for each in own))
    if role != "covariate":
        return data | {"strata": centre}
    X = pd.DataFrame(data["X"], columns=["x0", "x1"]).assign(centre=pd.Categorical(centre))
    return data | {"X": X}


def report(label: str, draw: Callable, truth, replicates: int, profile: bool, **options) -> None:
    """Each figure is for the normal covariate, then the binary one."""
    rng, results = np.random.default_rng([*map(ord, label)]), []
    for _ in range(replicates):
        with suppress(ValueError, icfast.ConvergenceError):
            fit = icfast.fit(**draw(rng), n_threads=1, **options)
            limits = [fit.summary()[["ci_lower", "ci_upper"]].to_numpy()[:2]]
            limits += [np.array([fit.profile_interval(x) for x in ("x0", "x1")])] if profile else []
            hits = [(ends[:, 0] < truth) & (truth < ends[:, 1]) for ends in limits]
            results.append([fit.coef[:2], fit.se[:2], *hits])
    figures = {}
    if results:
        coef, se, *hits = np.swapaxes(results, 0, 1)
        figures = {"mean / truth": coef.mean(0) / truth, "se / sd": se.mean(0) / coef.std(0)}
        figures |= dict(zip(("Wald", "profile"), np.mean(hits, axis=1), strict=False))
    cells = (f"{name} {a:.3f} {b:.3f}" for name, (a, b) in figures.items())
    print(f"{label:48} {len(results):4} fits:", ", ".join(cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["single", "centres"], required=True)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--profile", action="store_true", help="profile intervals too")
    parser.add_argument("--designs", nargs="+")
    parser.add_argument("--models", nargs="+", default=["ph", "po"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 400], help="for single")
    parser.add_argument("--layouts", nargs="+", default=["3x50", "20x50", "100x20", "200x2"])
    parser.add_argument("--families", nargs="+", default=["semiparametric", "weibull", "spline"])
    parser.add_argument("--roles", nargs="+", default=["strata", "varied", "covariate"])
    args = parser.parse_args()
    run = partial(report, replicates=args.replicates, profile=args.profile)
    if args.part == "single":
        designs = args.designs or DESIGNS + ROBUST_DESIGNS
        for n, design, model in product(args.sizes, designs, args.models):
            draw = partial(simulate, n=n, model=model, design=design)
            run(f"{n} {design} {model}", draw, COEF, family="semiparametric", model=model)
        return
    designs = args.designs or ("visits", "current status", "right-censored")
    for case in product(args.families, args.layouts, args.roles, args.models, designs):
        family, layout, role, model, design = case
        family = "loglogistic" if (family, model) == ("weibull", "po") else family
        draw = partial(in_centres, layout=layout, role=role, model=model, design=design)
        truth = -STRONG / 1.5 if model == "aft" else STRONG
        run(" ".join((family, *case[1:])), draw, truth, family=family, model=model)


if __name__ == "__main__":
    main()
