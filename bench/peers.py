"""Contestants that fit a regression to a cohort, each through to its standard errors.

Putting the data into a peer's own format is never timed.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

import icfast
from bench.case import Data, Python, R
from icfast._kernels import AVAILABLE

# R set-ups that give a data frame `d` and a formula `f`: icenReg's takes 0 and Inf as open
# bounds, and survival's wants NA.
_FRAME = 'd <- data.frame(lower, upper, X); terms <- c("1", names(d)[-(1:2)])'
ICENREG_SETUP = f'{_FRAME}; f <- reformulate(terms, "cbind(lower, upper)")'
SURVIVAL_SETUP = (
    "lower[lower == 0 | lower == -Inf] <- NA; upper[upper == Inf] <- NA; "
    f'{_FRAME}; f <- reformulate(terms, quote(Surv(lower, upper, type = "interval2")))'
)

CLASS_NAMES = {"weibull": "Weibull", "lognormal": "LogNormal", "loglogistic": "LogLogistic"}


def icfast_fit(name: str = "icfast", **options: Any) -> Python:
    """`icfast.fit` from arrays, with the given keywords."""

    def prepare(data: Data) -> Callable:
        def call() -> tuple:
            fit = icfast.fit(**data, **options)
            return fit.loglik, fit.se

        return call

    return Python(name, prepare, lambda result: result[0])


def restricted(ours: Python) -> list[Python]:
    """The same call on one thread, and with AVX2 where the default is wider."""
    settings = {"one thread": {"ICFAST_NUM_THREADS": "1"}}
    if "avx512" in AVAILABLE:  # not icfast.simd(): every worker must list the same contestants
        settings["AVX2"] = {"ICFAST_SIMD": "avx2"}
    return [replace(ours, name=f"{ours.name}, {name}", env=env) for name, env in settings.items()]


def reference_fit(family: str) -> Python:
    def prepare(data: Data) -> Callable:
        from icfast import reference

        lists = {name: array.tolist() for name, array in data.items()}
        return lambda: reference.fit(**lists, family=family)

    return Python("icfast.reference", prepare, attrgetter("loglik"))


def survreg(family: str) -> R:
    call = f'survreg(f, d, dist = "{family}")'
    return R("survreg", "survival", call, "result$loglik[2]", SURVIVAL_SETUP)


def flexsurv(family: str) -> R:
    dist = {"lognormal": "lnorm", "loglogistic": "llogis"}.get(family, family)
    call = f'flexsurvreg(f, data = d, dist = "{dist}")'
    return R("flexsurv", "flexsurv", call, "result$loglik", SURVIVAL_SETUP)


def ic_par(family: str) -> R:
    dist = {"lognormal": "lnorm"}.get(family, family)
    call = f'ic_par(f, d, model = "aft", dist = "{dist}")'
    return R("icenReg ic_par", "icenReg", call, "result$llk", ICENREG_SETUP)


def lifelines(family: str) -> Python:
    def prepare(data: Data) -> Callable:
        import lifelines
        import pandas as pd

        fitter = getattr(lifelines, f"{CLASS_NAMES[family]}AFTFitter")
        frame = pd.DataFrame(data["X"]).add_prefix("x")
        # Its log-normal fit does not converge with a lower bound of exactly 0.
        frame = frame.assign(lower=np.maximum(data["lower"], 1e-7), upper=data["upper"])
        return lambda: fitter().fit_interval_censoring(frame, "lower", "upper")

    return Python("lifelines", prepare, attrgetter("log_likelihood_"), "lifelines")


def surpyval_bounds(data: Data) -> dict[str, np.ndarray]:
    """The bounds as SurPyval's times `x` and censoring flags `c`."""
    lower, upper = data["lower"], data["upper"]
    left, right = lower == 0, upper == np.inf
    return {
        "x": np.column_stack([np.where(left, upper, lower), np.where(right, lower, upper)]),
        "c": np.select([lower == upper, left, right], [0, -1, 1], 2),
    }


def surpyval(family: str) -> Python:
    def prepare(data: Data) -> Callable:
        import surpyval

        fitter = surpyval.AFT(getattr(surpyval, CLASS_NAMES[family]))
        bounds = surpyval_bounds(data)

        def call() -> tuple:
            model = fitter.fit(Z=data["X"], **bounds)
            return model, model.standard_errors()

        return call

    return Python("SurPyval", prepare, lambda result: -result[0].neg_ll(), "surpyval")
