"""Retrodictive checks, whose memory must grow with the subjects and not with the replicates."""

from collections.abc import Callable

import numpy as np

import icfast
from bench.case import Case, Data, Python

PLAN = icfast.Schedule([2, 4, 7, 10])


def cohort(n: int) -> Data:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 5))
    return {"X": X, "scale": 4 * np.exp(0.2 * X.sum(axis=1))}


def check_case(visits: str) -> Case:
    def prepare(data: Data) -> Callable:
        n = len(data["X"])
        schedule = PLAN if visits == "shared" else PLAN.realistic(n, 0.5, 0.1, 0.05, rng=1)
        lower, upper = icfast.simulate(icfast.Weibull(1.5, data["scale"]), schedule, rng=2)
        if visits == "attended":
            schedule = np.where(schedule.visits > upper[:, None], np.nan, schedule.visits)
        posterior = icfast.fit(lower, upper, data["X"]).posterior(1000, rng=3)
        return lambda: icfast.retrodictive_check(posterior, schedule, rng=4, replicates=1000)

    return Case(
        f"check 1,000 replicates of 100,000, {visits} visits",
        cohort,
        100_000,
        [Python("icfast", prepare)],
        max_memory=lambda data: 500 * len(data["X"]),  # half of one byte a subject and replicate
    )


CASES = [check_case(visits) for visits in ("shared", "own", "attended")]
