"""Lasso paths, against least squares on the same matrix and against SurPyval's penalised fits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import icfast
from bench import peers
from bench.case import Case, Data, Python
from bench.cohorts import cohort

N_SIGNALS = 20


def expression(n: int, p: int, correlation: float = 0.0) -> Data:
    """The first features matter. The others are noise, correlated within modules of 50."""
    data, rng = cohort(n, N_SIGNALS), np.random.default_rng(1)
    noise = np.sqrt(1 - correlation) * rng.standard_normal((n, p - N_SIGNALS))
    modules = np.sqrt(correlation) * rng.standard_normal((n, p // 50 + 1))
    noise += modules[:, np.arange(p - N_SIGNALS) // 50]
    return data | {"X": np.hstack([data["X"], noise])}


def ours(name: str = "icfast", **options: object) -> Python:
    return Python(name, lambda data: partial(icfast.fit_path, **data, **options))


def least_squares(ratio: float) -> Python:
    def prepare(data: Data) -> Callable:
        from sklearn.linear_model import lasso_path

        lower, upper = data["lower"], data["upper"]
        y = np.log(np.where(upper < np.inf, (lower + upper) / 2, 1.3 * lower))
        return partial(lasso_path, np.asfortranarray(data["X"]), y - y.mean(), eps=ratio)

    return Python("scikit-learn lasso_path", prepare, package="sklearn")


def surpyval_lasso(data: Data) -> Callable:
    import surpyval

    bounds = peers.surpyval_bounds(data)
    return partial(surpyval.WeibullPH.fit, Z=data["X"], l1_ratio=1.0, penalizer=0.05, **bounds)


def against_least_squares(label: str, ratio: float, peer_ratio: float, correlation: float) -> Case:
    """The two ratios end the paths at about the same number of active features."""
    peer = least_squares(peer_ratio)
    return Case(
        f"lasso path 1,000 x 20,000, {label}",
        partial(expression, p=20_000, correlation=correlation),
        1000,
        [ours(cv=None, alpha_min_ratio=ratio), peer],
        {peer.name: 1 / 3},
        small_n=100,
    )


CASES = [
    against_least_squares("to 300 features", 0.3, 0.28, 0.0),
    against_least_squares("to 900 features", 0.01, 0.04, 0.0),
    against_least_squares("correlated, to 500 features", 0.15, 0.13, 0.7),
    Case(
        "lasso path 1,000 x 20,000, 5 folds",
        partial(expression, p=20_000),
        1000,
        [ours()],
        small_n=100,
    ),
    Case(
        "lasso path 1,000,000 x 10, 10 steps",
        partial(cohort, p=10),
        1_000_000,
        [
            ours(cv=None, n_alphas=10),
            Python("icfast, one plain fit", lambda data: partial(icfast.fit, **data)),
        ],
    ),
    Case(
        "lasso at one penalty 300 x 30",
        partial(expression, p=30),
        300,
        [
            replace(ours(cv=None, model="ph", alphas=[0.05]), loglik=lambda path: path.loglik[0]),
            Python("SurPyval", surpyval_lasso, lambda model: -model.neg_ll(), "surpyval"),
        ],
        small_n=100,
    ),
]
