"""Bartlett's (1937) correction of a likelihood ratio, for a factor that has sparse levels.

A level of a few subjects adds up to 1.4 to the ratio's null mean, and chi-squared counts it as 1.
So the ratio is divided by its mean over its degrees of freedom (Williams 1976, Biometrika 63). The
expansion of that mean fails for so few, so it is summed exactly, for a binomial count of events.
"""

from __future__ import annotations

import numpy as np

from icfast._typing import Floats
from icfast.distributions.links import special
from icfast.inputs.cohort import Cohort
from icfast.inputs.matrices import CodedMatrix
from icfast.models.expansion import real_bounds
from icfast.models.fitted import Fitted

BARTLETT = "the likelihood ratio with Bartlett's correction, as some levels have few events"
FEW_EXPECTED = 5  # as in a contingency table (Cochran 1954)
MOST_EVENTS = 50  # beyond which such a level's probabilities are negligible


def bartlett_factor(fit: Fitted, names: list[str]) -> float:
    """For the test of these coefficients against 0. It is 1 unless they include a sparse level."""
    if (cohort := fit.rows) is None or cohort.episodes is not None:
        return 1.0
    tested = np.isin(fit.param_names[: fit.spec.n_coef], names)
    terms = fit.spec.encoding.design.term_columns.values() if tested.any() else ()
    levels = [_level_sizes(cohort, at) for at in terms if tested[at].any()]
    if not len(sizes := np.concatenate([[], *levels])):
        return 1.0
    # Those who were seen event-free count as the events do, for they may be the fewer.
    risks = [np.average(is_seen, weights=cohort.subjects) for is_seen in real_bounds(cohort)]
    sizes = np.ceil(sizes[(sizes > 0) & (sizes * min(risks) < FEW_EXPECTED)])
    means = [_mean_deviance(sizes, risk) for risk in risks]
    # Where nearly all are of both kinds their times still vary, as in an exponential sample.
    excess = np.max([*means, 1 + 1 / (6 * sizes)], axis=0) - 1
    return 1 + float(excess @ (1 - sizes / cohort.n_obs)) / max(len(names), 1)


def _level_sizes(cohort: Cohort, columns: range) -> Floats:
    """The subjects in each of a term's levels; none unless its columns are indicators."""
    if isinstance(X := cohort.covariates, CodedMatrix) and columns[0] in X.columns:
        return np.bincount(X.codes, cohort.subjects).astype(float)
    sizes = []
    for values in map(cohort.column, columns):
        if np.count_nonzero(values) > np.count_nonzero(values == 1):
            return np.zeros(0)
        sizes.append(np.sum(values if cohort.subjects is None else values * cohort.subjects))
    return np.array([cohort.n_obs - sum(sizes), *sizes], float)


def _mean_deviance(sizes: Floats, risk: float) -> Floats:
    """Of a binomial count out of each of these `sizes`, against its true `risk`."""
    f, n = special(), sizes[:, None]
    events = np.minimum(counts := np.arange(MOST_EVENTS), n)
    null = f.xlogy(events, risk) + f.xlog1py(n - events, -risk)
    best = f.xlogy(events, events / n) + f.xlog1py(n - events, -events / n)
    chances = np.exp(null - f.betaln(events + 1, n - events + 1)) / (n + 1) * (counts <= n)
    return 2 * np.sum(chances * np.where(chances > 0, best - null, 0.0), axis=1)
