"""The covariance of the coefficients of a step-baseline model.

The Hessian treats the places of the jumps as known, and its intervals are a little too short.
The outer product of efficient scores does not, and covers better (see
``bench/studies/semiparametric_coverage.py``), so that is the information used. It fails where a
coefficient rests on a handful of subjects, whose scores add up to 0, and under a wrong model it
can overstate what is known; so in every direction it is held near the Hessian.
"""

from __future__ import annotations

import numpy as np

from icfast._typing import Floats
from icfast.fitting.sandwich import cluster_totals, needs_sandwich, squared_weights
from icfast.fitting.solver import Stalled
from icfast.fitting.step.likelihood import invert
from icfast.fitting.step.scores import Projection
from icfast.inputs.cohort import Cohort

UNDETERMINED = 1e-8  # share of a coefficient's information that is left once the rest is known
NEAR_HESSIAN = (0.5, 1.25)


def inverse_hessian(projection: Projection) -> Floats:
    """Of the profile log-likelihood; `Stalled` if that is flat in some direction."""
    point, inverse = projection.point, invert(projection.information())
    whole = np.maximum(point.of_coef.information.diagonal(), 1.0)
    if inverse is None or (inverse.diagonal() * whole * UNDETERMINED > 1).any():
        raise Stalled(point.params[point.likelihood.n_nodes :])
    return inverse


def covariances(projection: Projection, cohort: Cohort) -> tuple[Floats, Floats | None]:
    """The model's own covariance, and the robust one if the cohort needs it."""
    likelihood, root = projection.likelihood, np.linalg.cholesky(inverse_hessian(projection))
    scores, weights = projection.scores(), None if cohort.weights is None else likelihood.weights
    if weights is not None:
        scores /= weights[:, None]
    ratios, axes = np.linalg.eigh(root.T @ outer(scores, weights) @ root)
    half = root @ axes / np.sqrt(np.clip(ratios, *NEAR_HESSIAN) * likelihood.unit)
    cov = half @ half.T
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
