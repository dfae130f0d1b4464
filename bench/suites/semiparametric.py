"""The semiparametric fit and the NPMLE."""

from collections.abc import Callable
from functools import partial
from typing import Any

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

    bounds = peers.surpyval_bounds(data)
    # Its default turns the estimate into a Fleming-Harrington curve, which is not the maximum.
    fit = partial(surpyval.Turnbull.fit, **bounds, turnbull_estimator="Kaplan-Meier")
    return lambda: partial(surpyval_loglik, data, fit())  # so that only the fit is timed


def surpyval_loglik(data: Data, model: Any) -> float:
    """SurPyval reports none, so take each row's probability from its curve."""
    lower, upper = data["lower"], data["upper"]
    survival = np.r_[1.0, model.R]
    at_lower = np.where(
        lower == upper, *(model.x.searchsorted(lower, s) for s in ("left", "right"))
    )
    at_upper = survival[model.x.searchsorted(upper, "right")] * (upper < np.inf)
    return float(np.log(survival[at_lower] - at_upper).sum())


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
    surpyval = Python("SurPyval", surpyval_npmle, lambda loglik: loglik(), "surpyval")
    others = [IC_NP, surpyval] if peer else []
    headline = n == 100_000 and not design
    return Case(
        f"npmle {n:,}{design}",
        partial(DESIGNS[design], p=0),
        n,
        [ours, *(peers.restricted(ours) if headline else []), *others],
        {IC_NP.name: 10, surpyval.name: 4} if headline else {},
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
