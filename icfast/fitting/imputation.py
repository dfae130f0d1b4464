"""Multiple imputation of event times."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from icfast._progress import progress
from icfast._typing import Floats
from icfast.fitting import posterior

if TYPE_CHECKING:
    from icfast.fitting.results import Fit


def impute(fit: Fit, draws: int, rng: np.random.Generator) -> Floats:
    cohort = fit.cohort
    posterior.check_draws(draws, len(cohort))
    lower, upper = cohort.observed_bounds()
    times = np.empty((draws, len(cohort)))
    thetas = _plausible_parameters(fit, draws, rng)
    with progress(draws, "Imputations") as advance:
        for completed, theta in zip(times, thetas, strict=True):
            by_row = fit.spec.distribution(theta, cohort)
            completed[:] = by_row.sample(None, lower, upper, rng, n_threads=fit.n_threads)
            advance()
    return times


def _plausible_parameters(fit: Fit, draws: int, rng: np.random.Generator) -> Floats:
    if fit.robust_cov is None:
        return posterior.sample(fit, draws, None, rng).theta
    return rng.multivariate_normal(fit.estimate.theta, fit.robust_cov, draws, method="eigh")
