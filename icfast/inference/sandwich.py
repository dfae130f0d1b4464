"""The sandwich variance I^-1 (sum of u u') I^-1, for sampling weights and clusters.

I is the information and u the weighted score of a subject or cluster (Binder 1983, International
Statistical Review 51). `leverage` corrects it for few clusters, or a few influential ones.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._blas import quiet_blas
from icfast.inference.clusters import Clusters, Source
from icfast.inference.few_groups import frailty_variance
from icfast.inference.level_profile import hides_level
from icfast.inference.leverage import corrected_meat
from icfast.inference.shrinkage import shrinkage_factor
from icfast.inference.sparse_strata import with_least_variance
from icfast.inputs.cohort import Cohort
from icfast.inputs.matrices import CodedMatrix
from icfast.models.base import Model
from icfast.models.estimate import Estimate
from icfast.models.likelihood import SubjectLikelihood
from icfast.models.variance import Variance

METHOD = "Bell-McCaffrey sandwich, Satterthwaite degrees of freedom"


def estimate_variance(model: Model, likelihood: SubjectLikelihood, estimate: Estimate) -> Variance:
    if not (needs_sandwich(likelihood.subjects) and len(estimate.theta)):
        if estimate.effects is not None:
            variance = frailty_variance(model, likelihood, estimate)
        else:
            variance = Variance(estimate.cov)
    else:
        source = Clusters(likelihood, estimate.theta)
        variance = robust_variance(model, likelihood, estimate, source)
    if (factor := shrinkage_factor(model, likelihood, estimate, variance.cov)) < 1:
        variance = variance._replace(shrinkage=factor)
    if not (hides_level(model, likelihood.cohort) or "cure" in model.encoding.predictors):
        return variance
    from icfast.inference.level_trace import with_level_profile

    return with_level_profile(model, likelihood, estimate, variance)


def needs_sandwich(cohort: Cohort) -> bool:
    return cohort.sampling_weights is not None or cohort.cluster is not None


def refuse_few_clusters(cohort: Cohort, n_coef: int) -> None:
    """The clusters' scores sum to 0, so too few leave some contrast with no variance at all.

    Under sampling weights alone, each row is a cluster. The levels of a factor with many are often
    the clusters themselves, and `leverage` gives those a variance, so they do not count.
    """
    if isinstance(cohort.covariates, CodedMatrix):
        n_coef -= len(cohort.covariates.columns)
    needed, weights = n_coef + 2, cohort.sampling_weights
    if cohort.cluster is None:
        if weights is not None and (n_rows := np.count_nonzero(weights)) < needed:
            raise ValueError(
                f"sampling_weights is positive in {n_rows} of the rows, and robust errors for "
                f"these covariates need at least {needed}. Use counts= for repeated rows."
            )
        return
    used = cohort.cluster if cohort.weights is None else cohort.cluster[cohort.weights > 0]
    if (n_clusters := int(np.count_nonzero(np.bincount(used)))) < needed:
        raise ValueError(
            f"cluster has {n_clusters} value{'s' * (n_clusters > 1)}, and robust errors for these "
            f"covariates need at least {needed}. Pass the subject of each row, or use "
            "a few centres as strata or a covariate instead."
        )


def robust_variance(model: Model, likelihood: Any, estimate: Estimate, source: Source) -> Variance:
    theta, bread = estimate.theta, estimate.cov
    at_floor = (theta == 0) & (model.floors == 0)
    free = (bread.diagonal() > 0) & ~at_floor
    if not free.any():
        return Variance(bread, METHOD, is_robust=True)
    with quiet_blas(bread.size):
        meat, moments = corrected_meat(source, free)
        effects = bread @ meat
        cov = effects @ bread
    np.fill_diagonal(cov, np.maximum(cov.diagonal(), 0.0))  # a variance of 0 may round below it
    # A root at 0 has no scores. It keeps its own variance, times the others' mean design effect.
    cov[at_floor], cov[:, at_floor] = 0.0, 0.0
    cov[at_floor, at_floor] = bread[at_floor, at_floor] * effects.trace() / free.sum()
    cov, moments = with_least_variance(
        model, likelihood, source.parameters, bread * np.outer(free, free), cov, moments
    )
    return Variance(cov, METHOD, True, moments)
