"""The semiparametric fit and the NPMLE."""

from collections.abc import Callable
from functools import partial

import numpy as np

import icfast
from bench import peers
from bench.case import Case, Data, Python, R
from bench.cohorts import cohort


def narrow(n: int, p: int) -> Data:
    """Intervals a ten-thousandth of their times wide, so that the support grows with n."""
    data = cohort(n, p, exact=1.0)
    share = np.random.default_rng(1).random(n)
    data["lower"] *= np.exp(-1e-4 * share)
    data["upper"] *= np.exp(1e-4 * (1 - share))
    return data


DESIGNS = {
    "": cohort,
    ", current status": partial(cohort, current_status=True),
    ", 30% exact": partial(cohort, exact=0.3),
    ", very narrow": narrow,
}


def ic_sp(model: str) -> R:
    call = f'ic_sp(f, d, model = "{model}", B = c(0, 1))'
    return R("icenReg ic_sp", "icenReg", call, "result$llk", peers.ICENREG_SETUP)


IC_NP = R("icenReg ic_np", "icenReg", "ic_np(cbind(lower, upper))", "result$llk")


def our_npmle(data: Data) -> Callable:
    return partial(icfast.npmle, data["lower"], data["upper"])


def surpyval_npmle(data: Data) -> Callable:
    import surpyval

    return partial(surpyval.Turnbull.fit, **peers.surpyval_bounds(data))


def most_memory(data: Data) -> float:
    return 6 * data["X"].nbytes + 500 * len(data["X"])


def fit_case(model: str, n: int, p: int, design: str = "", peer: bool = True) -> Case:
    ours = peers.icfast_fit(family="semiparametric", model=model)
    headline = n == 100_000 and not design
    return Case(
        f"semiparametric {model} {n:,} x {p}{design}",
        partial(DESIGNS[design], p=p),
        n,
        [ours, *(peers.restricted(ours) if headline else []), *([ic_sp(model)] if peer else [])],
        {"icenReg ic_sp": (20, 50)} if headline else {},
        max_memory=most_memory if n >= 100_000 else None,
    )


def npmle_case(n: int, design: str = "", peer: bool = True) -> Case:
    ours = Python("icfast", our_npmle, lambda curve: curve.loglik)
    others = [IC_NP, Python("SurPyval", surpyval_npmle, package="surpyval")] if peer else []
    headline = n == 100_000 and not design
    return Case(
        f"npmle {n:,}{design}",
        partial(DESIGNS[design], p=0),
        n,
        [ours, *(peers.restricted(ours) if headline else []), *others],
        {other.name: (4, 10) for other in others} if headline else {},
        max_memory=most_memory if n >= 100_000 else None,
    )


CASES = [
    fit_case("ph", 100_000, 10),
    fit_case("po", 100_000, 10),
    fit_case("ph", 100_000, 10, ", current status"),
    fit_case("ph", 200, 3),
    *(fit_case("ph", 1_000_000, 10, design, peer=False) for design in DESIGNS),
    npmle_case(100_000),
    npmle_case(200),
    *(npmle_case(1_000_000, design, peer=False) for design in DESIGNS),
]
