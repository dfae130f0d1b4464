"""Fits and log-probabilities of the gamma, generalised gamma and Gompertz families."""

from collections.abc import Callable
from functools import partial

import numpy as np

import icfast
from bench import peers
from bench.case import Case, Data, Python
from bench.cohorts import cohort

FAMILIES = {  # icfast's class and parameters, and the same distribution in scipy.stats
    "gamma": ("Gamma", (2.2, 0.45), lambda stats: stats.gamma(2.2, scale=1 / 0.45)),
    "gengamma": ("GenGamma", (0, 2, 0.5), lambda stats: stats.gengamma(4, 0.25, scale=4.0**-4)),
    "gompertz": ("Gompertz", (0.2, 0.1), lambda stats: stats.gompertz(0.5, scale=5)),
}


def fit_cases(family: str) -> list[Case]:
    ours, data = peers.icfast_fit(family=family), partial(cohort, p=5)
    both = [ours, peers.flexsurv(family)]
    target = {"flexsurv": 30} if family == "gengamma" else {}
    return [
        Case(f"fit {family} 200 x 5", data, 200, both, small_n=200),
        Case(f"fit {family} 10,000 x 5", data, 10_000, both, target, small_n=500),
        Case(
            f"fit {family} 1,000,000 x 5",
            data,
            1_000_000,
            [ours, *peers.restricted(ours)],
            max_seconds=1.0,
            max_memory=lambda data: data["X"].nbytes + 100 * len(data["X"]),
        ),
    ]


def log_prob_case(family: str) -> Case:
    name, params, frozen = FAMILIES[family]

    def with_icfast(data: Data) -> Callable:
        return partial(getattr(icfast, name)(*params).log_prob, data["lower"], data["upper"])

    def with_scipy(data: Data) -> Callable:
        from scipy import stats

        survival = frozen(stats).sf
        return lambda: np.log(survival(data["lower"]) - survival(data["upper"]))

    return Case(
        f"log_prob {family} 1,000,000",
        partial(cohort, p=0),
        1_000_000,
        [Python("icfast", with_icfast, np.sum), Python("scipy.stats", with_scipy, np.sum, "scipy")],
    )


CASES = [case for family in FAMILIES for case in (*fit_cases(family), log_prob_case(family))]
