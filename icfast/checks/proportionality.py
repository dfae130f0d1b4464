"""A score test of proportional hazards or odds.

Under either, z = G^-1(F(t | x)) is h(t) + x'b. The alternative adds x_j g h(t), so that the j-th
effect drifts with the baseline, as in the tests of Grambsch and Therneau (1994, Biometrika 81). The
score for g is adjusted for b and for each stratum's baseline; small strata share theirs.

Where few events bear on a drift, an early one makes the score large and the observed information
small at once. The expected information needs visits that were never recorded. So the variance is
then the mean of the observed information and the scores' outer product (Berndt, Hall, Hall and
Hausman 1974), which grows with the score, as in self-normalised sums (Bercu and Touati 2008).
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from icfast._kernels.families.links import Link
from icfast._typing import Indices, Mask
from icfast.checks.drifts import drifts_by_stratum
from icfast.distributions.links import LINKS, special
from icfast.inference.corrected import uncorrected
from icfast.inference.printing import title
from icfast.inference.sandwich import needs_sandwich
from icfast.inference.scores import (
    NEGLIGIBLE,
    Adjusted,
    add_parts,
    chi_squared,
    generalised_inverse,
    robust_variance,
    within_strata,
)
from icfast.inference.small_strata import SharedBaseline, in_small_strata
from icfast.inputs.cohort import Cohort
from icfast.models.centres import are_few, many_centres, with_indicators_coded
from icfast.models.fitted import Fitted

if TYPE_CHECKING:
    from icfast.inference.tables import Table

FEW_EVENTS = 20  # for each variable, if some are rare (Ogundimu, Altman and Collins 2016)


def proportionality_test(fit: Fitted) -> Table:
    """Test whether each covariate's hazard ratio, or odds ratio, is constant over time.

    Parameters
    ----------
    fit : Fit
        With ``model="ph"`` or ``"po"``; or an accelerated model that is also one of those:
        Weibull, exponential and extreme (hazards), or log-logistic and logistic (odds). With
        sampling weights or clusters the test is robust.

    Returns
    -------
    pandas.DataFrame
        A row for each covariate and one, "GLOBAL", for all: statistic (chi-squared), df,
        p_value, and z, which is positive if the ratio rises with time. A covariate of whose
        drift the data say nothing has 0 degrees of freedom and no p-value.

    Examples
    --------
    >>> import icfast, numpy as np
    >>> arm = np.arange(400) % 2
    >>> truth = icfast.Weibull(shape=1 + arm, scale=4)
    >>> lower, upper = icfast.simulate(truth, icfast.Schedule([1, 2, 4, 7]), rng=1)
    >>> table = icfast.proportionality_test(icfast.fit(lower, upper, {"arm": arm}))
    >>> bool(table.loc["arm", "z"] > 3)
    True
    """
    from icfast.inference.tables import Table

    link, cohort, names = _link(fit), with_indicators_coded(fit.cohort), fit.names
    is_small, tested = in_small_strata(cohort), np.arange(len(names))
    centres = many_centres(fit.spec, cohort)
    if centres and 0 < len(centres.levels) < len(names) and not are_few(cohort, centres):
        # Levels too small to be tested are strata for the test of the other covariates.
        strata = centres.codes * fit.spec.n_strata + (0 if cohort.strata is None else cohort.strata)
        cohort, is_small = replace(cohort, strata=strata), np.ones(len(cohort), bool)
        tested = np.delete(tested, centres.levels)
    (score, variance, alone, rows), for_leverage = _drifts(fit, cohort, tested, link, is_small)
    known = abs(variance.diagonal()) > NEGLIGIBLE * abs(alone)
    is_sparse, spread = _sparse(cohort, tested), variance
    if needs_sandwich(cohort) or cohort.window()[0] is not None or is_sparse.any():
        spread = robust_variance(rows, cohort, is_small)
        spread *= (1 + for_leverage) / 2 if needs_sandwich(cohort) else 1.0
        # A truncated likelihood need not be concave, and its curvature can fall near or below 0.
        is_flat = (2 * variance.diagonal() < spread.diagonal())[known].any()
        if needs_sandwich(cohort) or (is_flat and cohort.window()[0] is not None):
            variance = spread
    guarded = (variance + spread) / 2
    each = np.where(is_sparse[:-1], guarded.diagonal(), variance.diagonal())
    variance = guarded if is_sparse[-1] else variance
    known &= each > 0
    if not known.any():
        raise ValueError(
            "The data say nothing of how the effects change over time: that takes events at two "
            "or more visit times for several values of a covariate."
        )
    z = np.full(len(tested), np.nan)
    z[known] = score[known] / np.sqrt(each[known])
    statistic, rank = chi_squared(score[known], variance[np.ix_(known, known)])
    heading = [title(fit.spec), "score tests of effects that change with time"]
    if is_sparse.any() and not needs_sandwich(cohort):
        heading.append("where events are few, the variance draws on the scores' outer product")
    table = Table.of(heading, {}, [*(names[j] for j in tested), "GLOBAL"])
    table["statistic"] = np.append(z**2, statistic)
    table["df"] = [*known.astype(int), rank]
    table["p_value"] = special().chdtrc(table["df"], table["statistic"])
    table["z"] = [*z, np.nan]
    return table


def _link(fit: Fitted) -> Link:
    if not isinstance(fit, Fitted):
        raise ValueError(f"fit must be a result of icfast.fit; got {type(fit).__name__}.")
    if not fit.names:
        raise ValueError("The fit has no covariates, so there is no effect to test. Pass X to fit.")
    if not fit.spec.n_coef:
        raise ValueError(
            "This test is for a single event, and the fit has several transitions. To check a "
            "factor, use icfast.compare with the fit that has it as strata."
        )
    if fit.cohort.episodes is not None:
        raise ValueError(
            "The fit has episodes. To test an effect for change over time, split them with "
            "icfast.split_episodes, and use icfast.compare with a fit that has it by period."
        )
    if fit.cohort.frailty is not None:
        raise ValueError(
            "With a frailty, effects are proportional only within groups. To test that, refit "
            "with ancillary= and use icfast.compare; for the population, pass groups as cluster."
        )
    if fit.cohort.origin_window is not None:
        raise ValueError(
            "With origin_window, effects are proportional on the delay, which is not observed. "
            "To test that, refit with ancillary= and use icfast.compare."
        )
    if fit.cohort.predictors:
        raise ValueError(
            f"The fit's {next(iter(fit.cohort.predictors))}= already lets effects change over "
            "time. Test that by icfast.compare with the fit that has none, or pass that fit here."
        )
    if fit.spec.proportional is not None:
        return LINKS[fit.spec.proportional]
    raise ValueError(
        f"family={fit.family!r} assumes neither proportional hazards nor proportional odds. To "
        "test its constant time ratio, refit with ancillary= and use icfast.compare."
    )


def _sparse(cohort: Cohort, tested: Indices) -> Mask:
    """Whether each column, and then any combination of them, rests on few events.

    Their number is one over their mean leverage, weighted by the column's squares, which for a rare
    level is about its count. Those seen to be event-free count likewise, as they may be the fewer.
    """
    start = cohort.origin if cohort.entry is None else cohort.entry
    leverages = np.zeros(len(tested) + 1)
    for is_counted in cohort.upper < np.inf, cohort.lower > start:
        if not len(rows := np.flatnonzero(is_counted & (cohort.row_weights() > 0))):
            continue
        own = cohort.take(rows)
        X = within_strata(np.array([own.column(j) for j in tested], float), own)
        weighted = X * own.row_counts()
        inverse = generalised_inverse(squares := weighted @ X.T)[0]
        totals = (weighted * (inverse @ X * X).sum(axis=0)) @ X.T
        each = totals.diagonal() / np.where(squares.diagonal() > 0, squares.diagonal(), np.inf)
        worst = np.linalg.eigvals(inverse @ totals).real.max()
        leverages = np.maximum(leverages, np.append(each, worst))
    return leverages * FEW_EVENTS > 1


def _drifts(
    fit: Fitted, cohort: Cohort, tested: Indices, link: Link, is_small: Mask
) -> tuple[Adjusted, float]:
    parts, is_used, for_leverage = [], cohort.row_weights() > 0, 1.0
    if len(rows := np.flatnonzero(is_used & is_small)):
        X = np.array([cohort.column(j)[rows] for j in tested], float)
        X = (X - X.mean(axis=1, keepdims=True)) * fit.spec.scaling[1, tested, None]
        shared = SharedBaseline(cohort.take(rows), link, X)
        parts.append((rows, shared.test_drifts(X)))
    if (is_used := is_used & ~is_small).any():
        strata = [rows[is_used[rows]] for rows in cohort.rows_by_stratum(fit.spec.n_strata)]
        own, for_leverage = drifts_by_stratum(uncorrected(fit), link, strata)
        parts += own
    return add_parts(parts, len(cohort)), for_leverage
