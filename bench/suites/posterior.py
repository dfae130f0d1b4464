"""The posterior, in seconds per 4,000 effective draws; and the prepared likelihood's overhead."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

import icfast
from bench.case import Case, Data, Python
from bench.cohorts import cohort

EFFECTIVE = 4000


def per_effective(sample: Callable[[], float]) -> Callable[[], float]:
    """Scale the time of a call that returns its least effective sample size."""

    def call() -> float:
        start = time.perf_counter()
        effective = sample()
        return (time.perf_counter() - start) * EFFECTIVE / effective

    return call


def ours(family: str = "weibull") -> Python:
    def prepare(data: Data) -> Callable:
        return per_effective(lambda: icfast.fit(**data, family=family).posterior().ess.min())

    return Python("icfast", prepare, clock=float)


def evaluations(data: Data) -> Callable:
    fit = icfast.fit(**data)
    likelihood, params = fit.likelihood(), fit.params
    return lambda: [likelihood(params) for _ in range(2 * EFFECTIVE)]


def pymc_nuts(data: Data) -> Callable:
    """The Weibull model in PyMC's own terms. Only its draws are timed, not compiling or tuning."""
    import arviz
    import pymc as pm

    lower, upper, X = data["lower"], data["upper"], data["X"]
    late, seen = lower > 0, upper < np.inf
    with pm.Model():
        location = X @ pm.Logistic("coef", 0, 2.5, shape=X.shape[1]) + pm.Logistic("mu", 1, 2.5)
        shape = pm.math.exp(-pm.Logistic("log_sigma", 0, 1))
        before, by_end = (
            pm.math.exp(shape * (np.log(np.where(real, bound, 1.0)) - location))
            for real, bound in ((late, lower), (seen, upper))
        )
        inside = pm.math.log1mexp((late * before - by_end)[seen])
        pm.Potential("events", inside.sum() - (late * before).sum())
        model = pm.modelcontext(None)

    def call() -> float:
        trace = pm.sample(500, tune=300, chains=2, cores=1, progressbar=False, model=model)
        seconds = float(trace.sample_stats["perf_counter_diff"].sum())
        return seconds * EFFECTIVE / float(arviz.ess(trace).to_array().min())

    return call


def prepared_call(data: Data) -> Callable:
    likelihood = icfast.Likelihood(**data)
    return partial(likelihood.value_and_gradient, likelihood.start)


EVALUATIONS = Python("8,000 log-likelihoods", evaluations)
NUTS = Python("PyMC NUTS", pymc_nuts, package="pymc", clock=float, time_limit=300)

CASES = [
    Case(
        "posterior weibull 10,000 x 5",
        partial(cohort, p=5),
        10_000,
        [ours(), EVALUATIONS, NUTS],
        {EVALUATIONS.name: 1, NUTS.name: 20},
        small_n=200,
    ),
    Case("posterior weibull 30 x 2", partial(cohort, p=2), 30, [ours(), NUTS], small_n=30),
    Case("posterior weibull 2,000 x 50", partial(cohort, p=50), 2_000, [ours()]),
    Case("posterior spline 1,000 x 3", partial(cohort, p=3), 1_000, [ours("spline")]),
    Case(
        "prepared value and gradient 10 x 2",
        partial(cohort, p=2),
        10,
        [Python("icfast", prepared_call)],
        max_seconds=1e-5,
        small_n=10,
    ),
]
