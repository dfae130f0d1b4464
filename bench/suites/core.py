"""Location-scale fits and log-probabilities, and the cost of importing icfast."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

import icfast
from bench import peers
from bench.case import Case, Contestant, Data, Python
from bench.cohorts import cohort

FAMILIES = {  # icfast's parameters, and the same distribution in scipy.stats
    "weibull": ((1.5, 5.0), lambda stats: stats.weibull_min(1.5, scale=5.0)),
    "lognormal": ((1.6, 0.8), lambda stats: stats.lognorm(0.8, scale=np.exp(1.6))),
    "loglogistic": ((2.2, 5.0), lambda stats: stats.fisk(2.2, scale=5.0)),
}


def fit_case(
    family: str,
    n: int,
    p: int,
    others: list[Contestant],
    targets: dict | None = None,
    grid: bool = False,
) -> Case:
    return Case(
        f"fit {family} {n:,} x {p}" + (", shared grid" if grid else ""),
        partial(cohort, p=p, family=family, grid=grid),
        n,
        [peers.icfast_fit(family=family), *others],
        targets or {},
        max_memory=(lambda data: data["X"].nbytes + 100 * n) if n >= 100_000 else None,
    )


def fit_cases(family: str) -> list[Case]:
    survreg = peers.survreg(family)
    large = [*peers.restricted(peers.icfast_fit(family=family)), survreg]
    slow = [peers.reference_fit, peers.flexsurv, peers.ic_par, peers.lifelines, peers.surpyval]
    everyone = [survreg, *(peer(family) for peer in slow)]
    return [
        fit_case(family, 1_000_000, 10, large, {"survreg": (30, 60)}),
        fit_case(family, 100_000, 100, large, {"survreg": (15, 30)}),
        fit_case(family, 10_000, 5, everyone),
        fit_case(
            family, 200, 3, everyone if family == "weibull" else [survreg], {"survreg": (4, 10)}
        ),
    ]


def read_once(data: Data) -> Iterator[Callable]:
    """The floor that memory bandwidth sets on any pass: every core reads its share of the data."""
    cores = os.cpu_count() or 1
    arrays = [array.ravel() for array in data.values() if array.size]
    parts = [part for array in arrays for part in np.array_split(array, cores)]
    with ThreadPoolExecutor(cores) as pool:
        yield lambda: list(pool.map(np.max, parts))


ONE_READ = Python("one read of the data", read_once)


def pass_case(family: str) -> Case:
    """One Newton iteration's work: the log-likelihood, its gradient and its Hessian."""

    def prepare(data: Data) -> Callable:
        fit = icfast.fit(**data, family=family)
        return partial(fit.spec.likelihood(fit.cohort), fit.estimate.theta)

    return Case(
        f"one pass {family} 1,000,000 x 10",
        partial(cohort, p=10, family=family),
        1_000_000,
        [Python("icfast", prepare), ONE_READ],
    )


def scaling_case() -> Case:
    ours = peers.icfast_fit()

    def prepare(data: Data) -> Callable:
        return ours.prepare({name: array[: len(array) // 10] for name, array in data.items()})

    tenth = replace(ours, name="icfast, a tenth of rows", prepare=prepare, loglik=None)
    return fit_case("weibull", 10_000_000, 10, [tenth], {tenth.name: 1 / 12})


def log_prob_case(family: str) -> Case:
    params, frozen = FAMILIES[family]

    def with_icfast(data: Data) -> Callable:
        distribution = getattr(icfast, peers.CLASS_NAMES[family])(*params)
        return lambda: distribution.log_prob(data["lower"], data["upper"])

    def with_scipy(data: Data) -> Callable:
        from scipy import stats

        survival = frozen(stats).sf
        return lambda: np.log(survival(data["lower"]) - survival(data["upper"]))

    ours = Python("icfast", with_icfast, np.sum)
    return Case(
        f"log_prob {family} 1,000,000",
        partial(cohort, p=0, family=family),
        1_000_000,
        [
            ours,
            *peers.restricted(ours),
            Python("scipy.stats", with_scipy, np.sum, "scipy"),
            ONE_READ,
        ],
        {"scipy.stats": 5},
    )


def import_case(name: str, statement: str, max_seconds: float | None = None) -> Case:
    code = (
        "import numpy, time; start = time.perf_counter(); "
        f"{statement}; print(time.perf_counter() - start)"
    )
    call = partial(subprocess.check_output, [sys.executable, "-c", code])
    ours = Python("icfast", lambda data: call, clock=float)
    return Case(f"{name}, beyond NumPy", lambda n: {}, 0, [ours], max_seconds=max_seconds)


CASES = [
    *(case for family in FAMILIES for case in fit_cases(family)),
    fit_case("weibull", 1_000_000, 10, [peers.survreg("weibull")], grid=True),
    scaling_case(),
    *(pass_case(family) for family in FAMILIES),
    *(log_prob_case(family) for family in FAMILIES),
    import_case("import icfast", "import icfast", max_seconds=0.05),
    import_case("import and first log_prob", "import icfast; icfast.Weibull(1, 2).log_prob(1, 2)"),
]
