"""The bias that a nonparametric baseline gives the coefficients, under wide censoring intervals.

Whether an event falls in an interval of hazard H is a binary outcome with the complementary log-log
link. Each jump of the baseline is one more parameter for those, and to first order biases the score
by Cov(x, H) / 2 (Cordeiro and McCullagh 1991, JRSS B 53). With H linear in x near its mean, and w
an event's information about a common shift, every coefficient is too large by the proportion

    sum over jumps of (the mean H of the intervals that start or end there) / (2 sum of w).

That vanishes as the intervals narrow. Under proportional odds, twice the logistic density at the
jump takes the place of H. Each confidence interval also holds itself so shrunk. Thus only an end
that excludes 0 moves, towards 0, and no test changes.
"""

from __future__ import annotations

import numpy as np

from icfast._typing import Floats, Mask
from icfast.models.base import Model
from icfast.models.centres import has_changes, is_right_censored
from icfast.models.estimate import Estimate
from icfast.models.likelihood import SubjectLikelihood

METHOD = "intervals extended towards 0 for the first-order bias, by the factor"
CORRECTION = "the first-order formula (Cordeiro and McCullagh 1991)"
NEGLIGIBLE = 0.2  # a bias, in standard errors (Cochran 1977, Sampling Techniques, section 1.8)


def shrinkage_factor(
    model: Model, likelihood: SubjectLikelihood, estimate: Estimate, cov: Floats, slope: float = 1.0
) -> float:
    """1 for any other fit, or if no coefficient's bias matters beside its variance in `cov`.
    Jumps that move multiply the estimates by a further `slope`; see `episode_variance`."""
    if estimate.jumps is None:
        return 1.0
    is_free, cohort = ~model.held & (cov.diagonal() > 0), likelihood.cohort
    if model.limit is not None:
        is_free &= ~model.limit.affected
    if not len(free := np.flatnonzero(is_free[: model.n_coef])) or is_right_censored(cohort):
        return 1.0
    bias = first_order_bias(likelihood, estimate.theta)
    bias += (slope - 1) * (1 + bias)
    z = abs(estimate.theta[free]) / np.sqrt(cov[free, free])
    return float(1 / (1 + bias)) if bias * z.max() > NEGLIGIBLE else 1.0


def first_order_bias(
    likelihood: SubjectLikelihood, theta: Floats, n_params: int | None = None
) -> float:
    """The proportion, from the jumps or from so many parameters in their place.

    Those, and jumps that move, rest on all the intervals and so take the mean H of all. The few
    that end at such a jump can have a vast H, and next to no information.
    """
    if (sums := likelihood.bias_sums(theta)) is None:
        return 0.0
    of_jumps, by_hazard, of_shift = sums[1:][sums[1:, 0] > 0].T  # the first node is fixed
    if not of_shift.any():
        return 0.0
    hazards, cohort = by_hazard / of_jumps, likelihood.cohort
    mean = np.average(hazards, weights=of_shift if has_changes(cohort) else None)
    bias = (n_params or len(hazards)) * mean / (2 * sums[:, 2].sum())
    if cohort.sampling_weights is not None:
        bias *= np.average(cohort.sampling_weights, weights=cohort.weights)
    return float(bias)


def amend_table(
    columns: dict[str, Floats], factor: float, rows: Mask | bool, offset: Floats | float = 0.0
) -> None:
    """`rows` marks the log hazard or odds ratios."""
    if factor < 1:
        for name, outer in (("ci_lower", np.minimum), ("ci_upper", np.maximum)):
            shrunk = offset + np.where(rows, factor, 1.0) * (columns[name] - offset)
            columns[name] = outer(columns[name], shrunk)
