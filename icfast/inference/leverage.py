"""The variance of the summed scores, corrected for the leverage of each cluster.

A fit follows its clusters, so their scores u are too small: by (1 - H)^(1/2), for a cluster with
the part H of the information. Each u becomes (1 - H)^(-1/2) u, which is CR2, or HC2 for single
subjects (Bell and McCaffrey 2002, Survey Methodology 28; Kauermann and Carroll 2001, JASA 96).

That is exact for independent subjects. Among unequal clusters a random intercept makes the large
ones count for more, so one is estimated by moments, and enters the degrees of freedom (Imbens and
Kolesar 2016). What CR2 is expected to miss of it is added too, which is our own step. Where H is 1,
as for the only exposed cluster, CR2 misses everything, and that working variance is all there is
(in the manner of Conley and Taber 2011, Review of Economics and Statistics 93).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._typing import Floats, Mask
from icfast.inference.clusters import MAX_INFLUENTIAL, NEGLIGIBLE, Details, Overview, Source, Totals
from icfast.models.variance import Moments, excess
from icfast.models.working import Parameters

SINGULAR = 1e-8  # an eigenvalue, relative to the largest, that is rounding around 0
SLIGHT = 0.15  # of a variance; CR2 is left as it is unless it misses more of some contrast's
MAX_PAIRED = 20
MAX_WORK = 10**9  # influential clusters times parameters cubed; the least influential give way
CHEAP_WORK = 10**7  # below which it saves nothing to sift them


class Working:
    """The working model, in coordinates where its total information is the identity."""

    def __init__(self, parameters: Parameters, totals: Totals, free: Mask) -> None:
        self.columns, inputs, self.is_intercept = parameters
        values, vectors = np.linalg.eigh(totals.coupling)
        coupling = (vectors * np.maximum(abs(values), SINGULAR * abs(values).max())) @ vectors.T
        free = np.append(free, np.ones(len(inputs) - len(free), bool))
        self.coupling = coupling[np.ix_(inputs, inputs)] / coupling[0, 0]
        self.information, self.variance = map(self.by_parameter, totals[:2])
        diagonal = self.information.diagonal()
        scale = (free & (diagonal > 0)) / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        values, vectors = np.linalg.eigh(self.information * np.outer(scale, scale))
        kept = values > SINGULAR**1.5 * values[-1]
        self.whiten = scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
        self.form = np.zeros(totals.information.shape)
        inverse = self.whiten @ self.whiten.T
        np.add.at(self.form, np.ix_(self.columns, self.columns), inverse * self.coupling)

    def by_parameter(self, by_column: Floats) -> Floats:
        return by_column[..., self.columns[:, None], self.columns] * self.coupling

    def white(self, matrices: Floats) -> Floats:
        return self.whiten.T @ matrices @ self.whiten


@np.errstate(over="ignore", invalid="ignore")  # a trial fit may have a spread of all but 0
def corrected_meat(source: Source, free: Mask) -> tuple[Floats, Moments]:
    """With the moments that give degrees of freedom. Only the `free` parameters were fitted."""
    p, working = len(free), Working(source.parameters, totals := source.totals(), free)
    overview, whiten, shift = source.overview(working.form), working.whiten, working.is_intercept
    if (details := _influential(source, totals, working, overview)) is None:  # as in large cohorts
        variances = np.square(whiten[:p]).sum(axis=1)
        return overview.meat, Moments.of_degrees(variances, max(overview.sums[0] - 1, 1))
    copies, information = details.copies, working.by_parameter(details.information)
    variance = working.by_parameter(details.variance)

    # An efficient score is the score less its regression on those of the profiled parameters.
    total = working.information
    efficient = np.hstack([np.eye(p), -total[:p, p:] @ np.linalg.pinv(total[p:, p:])])
    slopes = details.slopes[:, working.columns]
    scores = np.hstack([details.scores - slopes[:, p:] @ efficient[:, p:].T, slopes[:, p:]])
    to_scores = efficient @ total @ whiten

    leverages, axes = np.linalg.eigh(working.white(information))
    is_whole = leverages > 1 - SINGULAR
    gains = np.where(is_whole, 0.0, 1 / np.sqrt(np.maximum(1 - leverages, SINGULAR)))
    residuals = _Residuals(leverages, axes, gains, copies)
    corrected = (residuals.inflate @ (scores @ whiten)[..., None])[..., 0] @ to_scores.T
    meat = overview.meat + (corrected.T * copies) @ corrected
    meat -= (details.scores.T * copies) @ details.scores

    own, mean = working.white(variance), working.white(working.variance)
    n_others, others = overview.sums[0] - copies.sum(), mean - np.tensordot(copies, own, 1)
    response = information @ shift @ whiten  # of a cluster's score to its random intercept
    sizes = information @ shift @ shift
    squares = (slopes @ shift) ** 2, variance @ shift @ shift, sizes**2
    rest = overview.sums[2], shift @ working.variance @ shift, overview.sums[1]
    spread, donors = _random_intercept(
        np.array(squares), np.array(rest), response, copies, n_others
    )

    terms, between = residuals.of_independent(own)
    borrowed = np.zeros(mean.shape)  # the variance that rests on the estimated intercept
    response *= spread**0.5 if source.is_clustered else 0.0
    if response.any():
        added, covariances = residuals.of_intercepts(response)
        terms, between, seen = terms + added, between + covariances, added.sum(axis=0)
        whole = response.T @ response
        missed = excess(whole, seen, np.eye(len(whole)))
        if np.linalg.eigvals(np.linalg.solve(mean + whole, missed)).real.max() > SLIGHT:
            borrowed = missed
        # The other clusters are many, so their own scores show what the intercept adds.
        back = np.linalg.pinv(to_scores)
        known = back @ to_scores
        observed = overview.meat - details.scores.T @ details.scores
        more = excess(back @ observed @ back.T, known @ others @ known.T, np.eye(len(whole)))
        others, mean = others + more, mean + seen + more + borrowed
    others *= (n_others > 0.5) / np.sqrt(max(n_others - 1, 1))
    alone = residuals.matrices(is_whole)
    borrowed = borrowed + (alone @ own @ alone).sum(axis=0)
    meat += to_scores @ borrowed @ to_scores.T
    terms = np.concatenate([terms, others[None]]) + donors[:, None, None] * borrowed
    terms = np.concatenate([terms, between])
    return meat, Moments.of(whiten[:p] @ mean @ whiten[:p].T, whiten[:p] @ terms @ whiten[:p].T)


class _Residuals:
    """The variance of each corrected score, and the covariance of each pair times sqrt(2).

    Only the most influential clusters are paired. The squares of the others gain 1 / (1 - H)
    instead, which bounds their covariances, and in a balanced design equals them.
    """

    def __init__(self, leverages: Floats, axes: Floats, gains: Floats, copies: Floats) -> None:
        self.axes, self.gains, self.copies = axes, gains, copies
        largest = (leverages * (gains > 0)).max(axis=1) * (copies == 1)
        least = np.sort(largest)[-MAX_PAIRED - 1] * (1 + 1e-9) if len(copies) > MAX_PAIRED else 0.0
        self.is_paired = largest > least
        self.pairs = np.flatnonzero(self.is_paired)[
            np.array(np.triu_indices(self.is_paired.sum(), 1))
        ]
        self.inflate, self.follow = self.matrices(gains), self.matrices(gains * leverages)

    def matrices(self, values: Floats | Mask) -> Floats:
        return (self.axes * values[:, None]) @ self.axes.mT

    def of_independent(self, own: Floats) -> tuple[Floats, Floats]:
        """Were the subjects independent, with these variances of the clusters' scores."""
        widen = self.matrices(np.where(self.is_paired[:, None], self.gains > 0, self.gains**0.5))
        (g, h), left = self.pairs, self.inflate @ own
        between = left[g] @ self.follow[h] + left[h] @ self.follow[g]
        terms = widen @ own @ widen * np.sqrt(self.copies)[:, None, None]
        return terms, -(between + between.mT) / 8**0.5

    def of_intercepts(self, response: Floats) -> tuple[Floats, Floats]:
        """What random intercepts add, each of which moves its cluster's score by `response`."""
        own, spread = self.inflate @ response[..., None], self.follow @ (response.T @ response)

        def covariances(g: Any, h: Any) -> Floats:
            cross = own[g] @ (self.follow[h] @ response[g, :, None]).mT
            cross += own[h] @ (self.follow[g] @ response[h, :, None]).mT
            both = spread[g] @ self.follow[h] - cross
            return (both + both.mT) / 2

        each = slice(None)
        return own @ own.mT + covariances(each, each), 2**0.5 * covariances(*self.pairs)


def _influential(
    source: Source, totals: Totals, working: Working, overview: Overview
) -> Details | None:
    """A cluster's leverage is the trace of H. With many parameters that is far above its greatest
    eigenvalue, which is what bounds the correction, and is much quicker to bound than to find."""
    if not len(leverages := overview.leverages):
        return None
    work = len(working.columns) ** 3
    most = min(MAX_INFLUENTIAL, MAX_WORK // work)
    least = NEGLIGIBLE if len(leverages) <= most else leverages[most] * (1 + 1e-9)
    details = source.details(working.form, least)
    if len(details.copies) * work < CHEAP_WORK:
        return details
    diagonal = totals.information.diagonal()
    bound = NEGLIGIBLE * totals.information + np.diag(SINGULAR * diagonal + (diagonal == 0))
    kept = np.array([not _is_positive(bound - own) for own in details.information])
    return Details(*(each[kept] for each in details)) if kept.any() else None


def _is_positive(matrix: Floats) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def _random_intercept(
    own: Floats, total: Floats, response: Floats, copies: Floats, n_others: float
) -> tuple[float, Floats]:
    """Its variance by moments, and each term's part in the error of that estimate. Each squared
    score is divided by its size (DerSimonian and Laird 1986, Controlled Clinical Trials 7).

    `own` has each influential cluster's squared score for a shift, the variance that independent
    subjects would give it, and its squared size; `total` has their sums over all clusters.
    """
    others = np.maximum(total - own @ copies, 0.0) / max(n_others, 1.0) * (n_others > 0.5)
    sizes = np.sqrt(np.append(own[2], others[2]))
    per_size = 1 / np.where(sizes > 0, sizes, np.inf)
    left = 1 - np.square(response).sum(axis=1) * per_size[:-1]
    # The fit follows each cluster's intercept, and passes a part of it to the other clusters.
    passed = (response @ ((response.T * copies) @ response) * response).sum(axis=1)
    own = np.array([own[0], own[1] * left, own[2] * (2 * left - 1) + passed]) * (left > SINGULAR)
    counts = np.append(copies, n_others)
    squares, noise, signal = np.c_[own, others] * per_size * counts
    if not signal.sum() > SINGULAR * sizes @ counts:
        return 0.0, np.zeros(len(counts))
    spread = max(np.sum(squares - noise), 0.0) / signal.sum()
    expected = noise + spread * signal if noise.any() else signal  # no intercept, so no noise
    degrees = np.maximum(counts * np.append(left, 1.0), SINGULAR)
    return spread, expected / expected.sum() / np.sqrt(degrees)
