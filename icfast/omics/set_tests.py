"""Burden and variance-component tests of sets of features.

With S the features' scores and w their weights, the burden test is the scan's own, of the weighted
sum of the features. SKAT refers Q = sum of (w S)^2 to a weighted sum of chi-squared variables (Wu
and others 2011, American Journal of Human Genetics 89). Rare variants' scores are far from normal,
so each takes the variance that gives its saddlepoint p-value, and all are scaled up if the burden's
calls for more (Zhao and others 2020, American Journal of Human Genetics 106). That fails for the
very rarest, which therefore enter Q as one burden (Zhou and others 2022, Nature Genetics 54).
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from icfast._typing import Floats
from icfast.omics.blocks import Sparse
from icfast.omics.departures import Column, compressed
from icfast.omics.quadratic_form import log_quadratic_tail
from icfast.omics.scanner import LEAST_Z, Scanner, is_refitted, matched_z
from icfast.omics.sources import Part, rows_of

MOST_POOLED = 10  # copies of the rarer allele, as Zhou and others have it


@np.errstate(all="ignore")
def set_tests(
    scanner: Scanner, members: Part, columns: list[Column], sizes: list[int], n_sets: int
) -> Part:
    """The burden's test and effect as a scan gives them, and `log_p_skat`, for some of `n_sets`.

    `members` has the scan's results, the signed `weight` and the `rarer_count` of the features of
    one set after another, `columns` their values, and `sizes` their number in each.
    """
    from scipy.sparse import csc_array

    edges, weights = np.cumsum([0, *sizes]), members["weight"]
    spans = [slice(*ends) for ends in pairwise(edges.tolist())]
    matrix, factors = scanner.tester.complete(compressed(columns, scanner.n_samples))
    covariances = scanner.tester.covariances(matrix, spans)
    # Two sums for each set: of all its features, and of those that are pooled.
    is_pooled, owner = members["rarer_count"] <= MOST_POOLED, np.repeat(range(len(sizes)), sizes)
    parts = np.c_[weights, weights * is_pooled]
    sum_factors = [
        _squares(covariance, parts[own] * np.sqrt(factors[own, None]))
        / _squares(covariance, parts[own])
        for own, covariance in zip(spans, covariances, strict=True)
    ]
    rows, kind = parts.nonzero()
    entries = parts[rows, kind], (rows, 2 * owner[rows] + kind)
    sums = matrix @ csc_array(entries, shape=(len(parts), 2 * len(sizes)))
    tests = scanner.test(Sparse(sums), np.nan_to_num(np.ravel(sum_factors), nan=1.0))

    alone = weights[:, None] * _scores_and_spreads(members)
    burdens, pools = _scores_and_spreads(tests).reshape(-1, 2, 3).transpose(1, 0, 2)
    log_p = np.empty(len(sizes))
    for k, (own, covariance) in enumerate(zip(spans, covariances, strict=True)):
        units, kept, pool = alone[own], ~is_pooled[own], parts[own, 1]
        if np.isfinite(pools[k, 1]):
            units, with_pool = np.r_[units[kept], pools[[k]]], covariance @ pool
            covariance = np.block(
                [
                    [covariance[np.ix_(kept, kept)], with_pool[kept, None]],
                    [with_pool[kept], with_pool @ pool],
                ]
            )
        log_p[k] = _skat(units, covariance, burdens[k, 1] / burdens[k, 2])
    tests = rows_of(tests, slice(0, None, 2))
    tests["q_value"] = n_sets * tests["p_value"]  # Bonferroni's, as the others are yet to come
    hits, refits = np.flatnonzero(is_refitted(tests, "hits")), np.empty((0, 2))
    if len(hits):
        refits = scanner.refit(Sparse(sums[:, 2 * hits]), 1, lambda: None)
    estimates, effects = scanner.finish(tests, hits, refits)
    return estimates | effects | {"log_p_skat": log_p}


def _skat(units: Floats, covariance: Floats, burden_correction: float) -> float:
    """`units` are rows of `_scores_and_spreads` times their signed weights, and `covariance` gives
    their correlations. `burden_correction` is the burden's matched spread over its own."""
    scores, spreads, plain = units.T
    correlation = covariance / np.outer(*[np.sqrt(covariance.diagonal())] * 2)
    correlation[~np.isfinite(correlation)] = 0.0  # a feature whose information is in doubt
    np.fill_diagonal(correlation, 1.0)
    matched = correlation * np.outer(spreads, spreads)
    excess = burden_correction**2 * (plain @ correlation @ plain) / matched.sum()
    q = scores @ scores / (excess if 1 < excess < np.inf else 1.0)
    return log_quadratic_tail(float(q), np.linalg.eigvalsh(matched).astype(np.float64))


def _squares(covariance: Floats, columns: Floats) -> Floats:
    return (covariance @ columns * columns).sum(axis=0)


def _scores_and_spreads(tests: Part) -> Floats:
    """Each score; the standard deviation with which a normal one would have its p-value; and its
    own standard deviation. A tail near 1 shrinks the score, lest its spread swamp the set."""
    score, z, plain = (
        tests["score"],
        matched_z(tests["neg_log10_p"]),
        tests["score_variance"] ** 0.5,
    )
    least = np.maximum(z, np.minimum(abs(score) / plain, 1.0))
    spread = np.where(least > LEAST_Z, abs(score) / least, plain)
    return np.c_[np.sign(score) * z * spread, spread, plain]
