"""The covariance of the coefficients of a step-baseline model."""

from __future__ import annotations

import numpy as np

from icfast._typing import Floats
from icfast.fitting.sandwich import cluster_totals, needs_sandwich, squared_weights
from icfast.fitting.solver import Stalled
from icfast.fitting.step.likelihood import StepPoint, invert
from icfast.fitting.step.scores import Projection
from icfast.inputs.cohort import Cohort

UNDETERMINED = 1e-8  # share of a coefficient's information that is left once the rest is known


def covariances(point: StepPoint, cohort: Cohort) -> tuple[Floats, Floats | None]:
    """The model's own covariance, and the robust one if the cohort needs it; or `Stalled`."""
    likelihood, projection = point.likelihood, Projection(point)
    cov = invert(projection.information())
    whole = np.maximum(point.of_coef.information.diagonal(), 1.0)
    if cov is None or (cov.diagonal() * whole * UNDETERMINED > 1).any():
        raise Stalled(point.params[likelihood.n_nodes :])
    scores = projection.scores()
    if cohort.weights is not None:
        scores /= likelihood.weights[:, None]
    cov = widen(cov, outer(scores, None if cohort.weights is None else likelihood.weights))
    cov /= likelihood.unit
    if not needs_sandwich(cohort):
        return cov, None
    rows = likelihood.support.rows
    if cohort.cluster is None:
        squared = squared_weights(cohort)
        meat = outer(scores, None if squared is None else squared[rows])
    else:
        columns = (np.bincount(rows, column, len(cohort)) for column in scores.T)
        meat = outer(np.array(cluster_totals(cohort, columns)).T, None)
    return cov, cov @ meat @ cov


def outer(scores: Floats, weights: Floats | None) -> Floats:
    return scores.T @ (scores if weights is None else scores * weights[:, None])


def widen(cov: Floats, spread: Floats) -> Floats:
    return invert(spread)


def score_variance(point: StepPoint, cohort: Cohort) -> Floats:
    """The variance of the coefficients' scores, for testing that they are as at `point`."""
    return Projection(point).information()
