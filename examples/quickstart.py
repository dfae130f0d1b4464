"""Fit the breast cosmesis data, then a simulated cohort of a million rows.

cosmesis.csv holds months to breast retraction (Finkelstein and Wolfe 1985, as tabulated by Klein
and Moeschberger; R package KMsurv).
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import icfast


def timed_fit(title, *args, **options):
    fitter = icfast.fit  # imported on first use, which is not part of the fit
    start = time.perf_counter()
    fit = fitter(*args, **options)
    milliseconds = 1000 * (time.perf_counter() - start)
    print(f"{title}: fitted in {milliseconds:.1f} ms ({icfast.simd()} kernels)\n\n{fit}\n")


cosmesis = pd.read_csv(Path(__file__).with_name("cosmesis.csv"))
timed_fit("Breast cosmesis", "lower", "upper", "chemo", data=cosmesis)

# Each subject is seen at five visits of their own. The true coefficients run from -0.5 to 0.4.
rng = np.random.default_rng(0)
X = rng.normal(size=(1_000_000, 10))
truth = icfast.Weibull(shape=1.5, scale=4 * np.exp(X @ np.linspace(-0.5, 0.4, 10)))
visits = rng.uniform(0.5, 2.5, size=(len(X), 5)).cumsum(axis=1)
lower, upper = icfast.simulate(truth, icfast.Schedule(visits), rng=rng)
timed_fit("Simulated cohort", lower, upper, X)
