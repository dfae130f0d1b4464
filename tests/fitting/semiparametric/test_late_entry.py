"""Intervals where visits follow entry at fixed steps, against the exponential's closed forms."""

import numpy as np
import pytest

import icfast

MEAN, HORIZON = 8.0, 18.0
SURVIVAL, AREA = np.exp(-9 / MEAN), -MEAN * np.expm1(-HORIZON / MEAN)


def cohort(seed, n=1000):
    rng = np.random.default_rng(seed)
    entry = rng.uniform(0, 8, n) * (rng.random(n) < 0.5)
    steps = rng.exponential(MEAN, n) // 6
    upper = np.where(steps < 4, entry + 6 * (steps + 1), np.inf)
    return {"lower": entry + 6 * steps.clip(max=4), "upper": upper, "entry": entry}


def turnbull(rows):
    curve = icfast.npmle(**rows)
    return curve.survival_limits(9.0), curve.restricted_mean_limits(HORIZON)


def cox_row(rows):
    fit = icfast.fit(X=np.arange(1000) % 2, family="cox", **rows)
    return fit.survival_limits([0], 9.0), fit.restricted_mean_limits([0], HORIZON)


def cox_average(rows):
    fit = icfast.fit(X={"x": np.arange(1000) % 2}, family="cox", **rows)
    return [
        fit.standardise({"x": [0]}, times=t, measure=measure)[["ci_lower", "ci_upper"]]
        for t, measure in [(9.0, "survival"), (HORIZON, "restricted_mean")]
    ]


@pytest.mark.parametrize("intervals", [turnbull, cox_row, cox_average])
def test_they_cover_although_the_estimate_is_too_low(intervals):
    found = [[np.ravel(ends) for ends in intervals(cohort(seed))] for seed in range(30)]
    low, high = np.moveaxis(found, 2, 0)
    assert (((low < [SURVIVAL, AREA]) & ([SURVIVAL, AREA] < high)).sum(axis=0) >= 27).all()
    assert (np.median(high - low, axis=0) < [0.35, 3.5]).all()
