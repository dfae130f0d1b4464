"""What a scan needs of a null fit, whatever its model."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.inference.bias import fit_centres, fit_small_centres
from icfast.inference.borrowed_shapes import shapes_of
from icfast.inference.corrected import has_random_centres, uncorrected
from icfast.inference.episode_variance import dispersion
from icfast.inference.estimation import fit_model
from icfast.models.centres import is_multistate, many_centres
from icfast.models.control import estimate_or_limit, fix_parameters
from icfast.models.expansion import real_bounds
from icfast.models.fitted import Fitted
from icfast.optimize.newton import ConvergenceError

STATUSES = (
    *("ok", "constant", "collinear", "separated", "all missing", "infinite", "no information"),
    *("too few values", "refit failed"),
)
OK, CONSTANT, COLLINEAR, SEPARATED, ALL_MISSING, INFINITE, NO_INFORMATION = range(7)
TOO_FEW, REFIT_FAILED = 7, 8

COLLINEAR_PROPORTION = 1e-10  # of a feature's variation that the covariates leave unexplained
FEWEST_VALUES = 10  # beyond the number of covariates, in a feature that is mostly missing


class Tests(NamedTuple):
    """One row a feature, in terms of its reported coefficient."""

    status: Indices
    n_missing: Indices
    score: Floats
    information: Floats  # adjusted for all null parameters
    variance: Floats  # of the score
    log_p: Floats
    jump: Floats  # of a rare feature, as `steps` takes it; 0 for others


class NullModel:
    """A fit on its rows of positive weight, which `rows` places among the fit's own."""

    def __init__(self, fit: Fitted, n_threads: int | None) -> None:
        self.widening = dispersion(fit)  # of the variance under episodes
        self.fixed, fit = fit.spec.fixed, scanned_maximum(fit)
        cohort, weights = fit.spec.used_rows(fit.cohort), fit.cohort.weights
        self.rows = np.arange(len(cohort)) if weights is None else np.flatnonzero(weights)
        self.cohort = cohort if len(self.rows) == len(cohort) else cohort.take(self.rows)
        self.weights = np.ones(len(cohort)) if weights is None else weights[self.rows]
        self.spec, self.estimate, self.n_threads = fit.spec, fit.estimate, n_threads

    def has_too_few(self, n_missing: Indices, n_samples: int) -> Mask:
        n_present, (design, _) = n_samples - n_missing, self.spec.scanned_covariates(self.cohort)
        return (n_missing > n_present) & (n_present < len(design.names) + FEWEST_VALUES)

    def with_features(self, columns: Floats, n_threads: int | None) -> NullModel:
        """Fitted again with more covariates; or `NotConverged`."""
        null = copy(self)
        model, null.cohort, start, _ = self.spec.with_covariates(
            self.estimate, self.cohort, columns
        )
        likelihood, null.n_threads = model.likelihood(null.cohort, n_threads, start), n_threads
        null.spec, null.estimate = estimate_or_limit(model, likelihood)
        return null

    def refit(
        self, feature: Floats, fill: Callable[[Floats], Floats], n_threads: int
    ) -> tuple[float, float]:
        """The coefficient and standard error that `icfast.fit` gives one more covariate.

        They are infinite if the feature separates the outcomes, and NaN if the fit fails otherwise.
        """
        if self.is_separated_by(feature):
            return np.inf, np.inf
        try:
            fit, at = self.full_fit(fill(feature), n_threads)
        except (ConvergenceError, ValueError):
            return np.nan, np.nan
        return fit.coef[at], fit.se[at]

    def full_fit(self, feature: Floats, n_threads: int) -> tuple[Fitted, int]:
        """With one more covariate and any correction for centres; and its place in `coef`."""
        model, cohort, _, (at,) = self.spec.with_covariates(
            self.estimate, self.cohort, feature[:, None]
        )
        model = replace(model, fixed=self.fixed)
        return fit_centres(model, cohort, n_threads), at - model.coef_at.start

    def is_separated_by(self, feature: Floats) -> bool:
        """Whether the values that are present put every lower bound on one side of every upper."""
        first, second = (feature[side & (feature == feature)] for side in real_bounds(self.cohort))
        if not (len(first) and len(second)):
            return False
        return bool(first.max() <= second.min() or second.max() <= first.min())


def scanned_maximum(fit: Fitted) -> Fitted:
    """Where the score is 0. Tiny strata keep their own levels, so that nothing that they share
    confounds a test, but not their own shapes, which could fit a pair exactly."""
    shaped, centres = fit, many_centres(fit.spec, fit.cohort)
    is_plain = fit.spec.has_density and not is_multistate(fit.cohort)
    if not is_plain or centres is None or centres.levels:
        return uncorrected(fit)
    if not fit.spec.is_effect.any():  # so it had no need of a correction, as its features have
        with suppress(ConvergenceError, ValueError):
            shaped = fit_small_centres(fit.spec, fit.cohort, centres, fit.n_threads)
    if not has_random_centres(shaped):
        return uncorrected(fit)
    shapes = shapes_of(fit.spec).ravel()
    names, params = fit.param_names, shaped.finite_params
    model = fix_parameters(fit.spec, {names[j]: params[j] for j in shapes} | dict(fit.spec.fixed))
    # A sandwich over so many parameters is slow, and a scan makes its own.
    plain = replace(fit.cohort, cluster=None, counts=fit.cohort.weights, sampling_weights=None)
    maximum = fit_model(model, plain, fit.n_threads)
    return replace(maximum, rows=fit.cohort)
