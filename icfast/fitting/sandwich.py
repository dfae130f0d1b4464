"""Robust covariance, for sampling weights and clusters. There is no small-sample factor."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from icfast._blas import quiet_blas
from icfast._typing import Floats
from icfast.fitting.likelihood import WorkingLikelihood
from icfast.inputs.cohort import Cohort


def needs_sandwich(cohort: Cohort) -> bool:
    return cohort.sampling_weights is not None or cohort.cluster is not None


def squared_weights(cohort: Cohort) -> Floats | None:
    """Each row's weight in the variance of a sum: a count is that many independent rows."""
    if cohort.sampling_weights is None:
        return cohort.counts
    return cohort.sampling_weights**2 * (1.0 if cohort.counts is None else cohort.counts)


def cluster_totals(cohort: Cohort, columns: Iterable[Floats]) -> list[Floats]:
    """The weighted total of each column in each cluster."""
    assert cohort.cluster is not None
    weights = cohort.weights
    if weights is not None:
        columns = (column * weights for column in columns)
    return [np.asarray(np.bincount(cohort.cluster, column), float) for column in columns]


def refuse_few_clusters(cohort: Cohort) -> None:
    """The clusters' scores sum to 0, so too few leave some contrast with no variance at all."""
    if cohort.cluster is None:
        return
    used = cohort.cluster if cohort.weights is None else cohort.cluster[cohort.weights > 0]
    n_clusters, needed = int(np.count_nonzero(np.bincount(used))), cohort.covariates.shape[1] + 2
    if n_clusters < needed:
        raise ValueError(
            f"cluster has {n_clusters} value{'s' * (n_clusters > 1)}, and robust errors for these "
            f"covariates need at least {needed}, and many more to be reliable. Pass the subject "
            "of each row, or use a few centres as strata or a covariate instead."
        )


def score_variance(likelihood: WorkingLikelihood, theta: Floats) -> Floats:
    """The variance of the summed scores, from their spread over rows or clusters."""
    cohort = likelihood.cohort
    if cohort.cluster is None:
        squared = squared_weights(cohort)
    elif np.bincount(cohort.cluster).max() == 1:  # each row is a cluster, whatever its count
        squared = None if cohort.weights is None else cohort.weights**2
    else:
        totals = cluster_scores(likelihood, theta)
        with quiet_blas(totals.size):
            return totals @ totals.T
    lower_triangle = likelihood.sums(theta, squared, outer=True)[:-1, :-2]
    return lower_triangle + np.tril(lower_triangle, -1).T


def cluster_scores(likelihood: WorkingLikelihood, theta: Floats) -> Floats:
    """(parameters, clusters): the weighted total of the scores in each."""
    cluster, weights = likelihood.cohort.cluster, likelihood.weights
    assert cluster is not None
    by_input = likelihood.terms(theta, 1)[1:]
    if weights is not None:
        by_input[:, weights == 0] = 0.0
        by_input *= weights
    return likelihood.by_group(by_input, cluster)
