"""The tail of a rare feature in a case-cohort sample, whatever its carriers' follow-up.

Long follow-up, or sparse sampling of those without an event, makes a sampled carrier likelier to be
a case, just as high risk does. So the carriers' hazard ratio is tested by their likelihood given
that they were sampled, and their follow-up is the cohort's under whichever exponential tilt suits
the null best. A carrier without an event shows their follow-up, one with an event shows its least,
and none passes the cohort's longest. This is our own derivation.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.omics.missing import Filler
from icfast.omics.null_model import NullModel
from icfast.omics.tails import log_tail, solve_saddlepoints

N_PARTS = 8  # into which follow-up is cut, by number of subjects and again by length
GRID = np.linspace(-4, 4, 129)  # arcsinh of the tilt for a standard deviation
ANGLES = np.linspace(0, np.pi / 2, 5)  # of the tilt, from length to odds
DIGITS = 9  # of a log weight, beyond which its residual is rounding
TINY, HUGE = 1e-300, 1e3
INSTANT = 1e-100  # a hazard whose interval has the limit of a density under any hazard ratio


class SampledCarriers:
    """Subjects without an event fall in classes, by length of follow-up and by the part of their
    odds of being sampled that the covariates do not show.

    `scores` are the rows' weighted slopes, and `weighting` is their sum's design effect.
    """

    def __init__(self, null: NullModel, has_event: Mask, scores: Floats, weighting: float) -> None:
        self.has_event, self.scores, self.weighting = has_event, scores, weighting
        cohort, weights, self.counts = null.cohort, null.weights, null.cohort.row_counts()
        lower, upper = cohort.observed_bounds()
        last, start = np.where(has_event, upper, lower), cohort.entry
        if start is None:
            start = np.full(len(last), 0.0 if cohort.positive else last.min())
        self.odds, own_odds = _sampling_odds(null, has_event)
        seen = (self.odds + own_odds)[~has_event]
        self.limits, self.case_odds = (seen.min(), seen.max()), own_odds * has_event
        lengths = self._classify(last - start, own_odds, weights)
        by_row, never = null.spec.distribution(null.estimate, cohort), np.full(len(last), np.inf)

        def hazard(times: Floats) -> Floats:
            return np.minimum(-by_row._log_prob(times, never, 0, null.n_threads)[0], HUGE)

        entered = 0.0 if cohort.entry is None else hazard(start)
        self.before = hazard(lower) - entered
        self.inside = np.maximum(hazard(last) - hazard(lower), INSTANT)  # a time may be exact
        self.by_class = np.column_stack([hazard(start + each) - entered for each in lengths])
        # The log hazard ratio for a unit of the linear predictor.
        self.unit = -(scores @ ~has_event) / (weights * self.before @ ~has_event)

    def tail(self, rows: Indices, x: Floats, score: float, rest: float, scale: float) -> float:
        """As `Design.resampled_tail`. The other rows' part of the score is taken as normal."""
        linear = float(score - x @ self.scores[rows]) / self.weighting
        square = rest / self.weighting**2
        odds = np.clip(self.odds[rows, None] + self.class_odds, *self.limits)
        fraction = 2 ** -(odds + self.case_odds[rows, None])  # sampled, for each case that is
        sizes = abs(x) / abs(x).max(initial=TINY)  # a row's tilt is in proportion to its value
        mass, x = self._least_favourable(rows, sizes, fraction), x * self.unit
        loglik = self._loglik(rows, x, fraction, mass, linear, square)
        if (null := loglik(0.0))[1] * score <= 0:
            return np.log(0.5)
        longest = 3 / abs(x).max(initial=TINY, keepdims=True)
        best = _maximum(loglik, null[0], longest)
        # With an effect, the carriers need not come from where the null had to put them.
        if self.class_odds.any():
            mass = self._as_seen(rows, sizes, fraction, mass)
            loglik = self._loglik(rows, x, fraction, mass, linear, square)
            other = _maximum(loglik, null[0], longest)
            best = other if other[0] > best[0] and other[1] * score > 0 else best
        # The correction to the likelihood root ignores what was estimated, so it may only lower it.
        return log_tail(0.0, *best, scale)[0]

    def _loglik(
        self, rows: Indices, x: Floats, fraction: Floats, mass: Floats, linear: float, square: float
    ) -> Callable[[float], Floats]:
        """Of rows with this mass on the classes, and of the others, as a function of the effect."""
        placed = np.log((self.shares[rows] * mass).sum(axis=1))
        sampled, unsampled = (mass * fraction).sum(axis=1), mass * (1 - fraction)
        before, inside, by_class = self.before[rows], self.inside[rows], self.by_class[rows]
        has_event, counts = self.has_event[rows], self.counts[rows]

        def loglik(t: float) -> Floats:
            """With its slope and negated curvature."""
            ratio = np.exp(np.clip(t * x, -100, 100))
            spent, risked = before * ratio, np.minimum(inside * ratio, HUGE)
            risk, whole = -np.expm1(-risked), by_class * ratio[:, None]
            slope, unseen = has_event * risked * (1 - risk) / risk, unsampled * np.exp(-whole)
            chance = sampled + (unsampled - unseen).sum(axis=1)  # of being in the sample
            first, second = ((unseen * whole**k).sum(axis=1) / chance for k in (1, 2))
            own = (
                placed + has_event * np.log(risk) - spent - np.log(chance),
                x * (slope - spent - first),
                x * x * (spent + first * (1 - first) - second - slope * (1 - risked - slope)),
            )
            others = t * (linear - square * t / 2), linear - square * t, square
            return np.dot(own, counts) + others

        return loglik

    def _classify(self, length: Floats, own_odds: Floats, weights: Floats) -> Floats:
        """Learn each class's `class_odds` and its `mass` under each tilt, and each row's `shares`
        in the classes that are possible for it. Returns their mean lengths."""
        free = np.flatnonzero(~self.has_event)
        seen, steps = length[free], np.arange(1, N_PARTS) / N_PARTS
        cuts = np.sort(np.r_[np.quantile(seen, steps), seen.min() + np.ptp(seen) * steps])
        part = np.searchsorted(cuts, length)
        # A row is shared between two octaves, so that no small change of weight moves it whole.
        octave, above = np.divmod(own_odds[free], 1.0)
        rows, octave, share = np.r_[free, free], np.r_[octave, octave + 1], np.r_[1 - above, above]
        rows, octave, share = (each[share > 0] for each in (rows, octave, share))
        classes, own = np.unique(np.c_[part[rows], octave], axis=0, return_inverse=True)
        sizes, sampled, total = (
            np.bincount(own, share * (weights * each)[rows]) for each in (1, 2**-own_odds, length)
        )
        self.class_odds, lengths = np.log2(sizes / sampled), total / sizes
        traits = np.array([lengths, self.class_odds])
        traits -= np.average(traits, axis=1, weights=sizes, keepdims=True)
        # The odds stay in octaves, so a trace of difference in them gives a trace of tilt.
        traits[0] /= np.sqrt(np.average(traits[0] ** 2, weights=sizes)) + TINY
        angles = ANGLES if np.ptp(octave) else ANGLES[:1]
        along = np.c_[np.cos(angles), np.sin(angles)] @ traits
        logs = np.log(sizes) + np.sinh(GRID)[:, None] * along[:, None]  # (angles, tilts, classes)
        self.mass = np.exp(logs - logs.max(axis=2, keepdims=True)) + TINY
        lasts = classes[:, 0] >= np.minimum(part, classes[-1, 0])[:, None]
        self.shares = 1.0 * (lasts & self.has_event[:, None])
        self.shares[rows, own] = share
        return lengths

    def _least_favourable(self, rows: Indices, sizes: Floats, fraction: Floats) -> Floats:
        """Each row's mass on the classes, under the tilt that suits the null best."""
        chance = 1 - (1 - fraction) * np.exp(-self.by_class[rows])
        mass = self.mass.transpose(0, 2, 1)
        by_tilt = np.log((self.shares[rows] @ mass) / (chance @ mass))
        own = np.arcsinh(np.outer(sizes, np.sinh(GRID)))
        at = np.rint((own - GRID[0]) / (GRID[1] - GRID[0])).astype(np.intp)
        logliks = self.counts[rows] @ np.take_along_axis(by_tilt, at[None], axis=2)
        angle, tilt = divmod(logliks.argmax(), len(GRID))
        return self.mass[angle, at[:, tilt]]

    def _as_seen(self, rows: Indices, sizes: Floats, fraction: Floats, mass: Floats) -> Floats:
        """The mass, tilted in the odds to suit the rows without an event, as any effect would."""
        if not (free := ~self.has_event[rows]).any():
            return mass
        tilts = np.multiply.outer(np.outer(np.sinh(GRID[::4]), sizes), self.class_odds)
        tilted = mass * np.exp(tilts - tilts.max(axis=2, keepdims=True)) + TINY
        own, seen = (
            np.einsum("kij,ij->ki", tilted[:, free], each[free])
            for each in (self.shares[rows], fraction)
        )
        return tilted[(np.log(own / seen) @ self.counts[rows][free]).argmax()]


def _maximum(
    loglik: Callable[[float], Floats], least: float, longest: Floats
) -> tuple[Floats, Floats, Floats]:
    """By how much it passes `least`, where, and its curvature there."""
    start = loglik(0.0)

    def cumulants(t: Floats) -> Floats:
        value, slope, curvature = loglik(t[0]) - start * [1, 1, 0]
        return np.array([[t[0] * start[1] - value], [-slope], [curvature]])

    gain, t, curvature = solve_saddlepoints(cumulants, start[1:2], abs(start[2:]), longest)
    return gain + (start[0] - least), t, curvature


def _sampling_odds(null: NullModel, has_event: Mask) -> tuple[Floats, Floats]:
    """By how many octaves an event makes a row likelier to be sampled: as its covariates predict,
    and what its own weight adds.

    Weights vary within an outcome for reasons that both share, as a survey's or non-response's do,
    and those leave the odds alone. So only the variance beyond the other outcome's counts.
    """
    logs, filler = np.log2(null.weights / null.cohort.row_counts()), Filler(null)
    groups = has_event, ~has_event
    of_cases, of_others = (filler.fitted(np.where(group, logs, np.nan)) for group in groups)
    left, own = logs - np.where(has_event, of_cases, of_others), np.zeros(len(logs))
    means = [np.average(left, weights=null.weights * group) for group in groups]
    left = (left - np.where(has_event, *means)).round(DIGITS)
    variances = [np.average(left**2, weights=null.weights * group) for group in groups]
    for group, variance, sign in zip(groups, variances, (-1, 1), strict=True):
        own[group] = sign * left[group] * np.sqrt(1 - min(variances) / (variance + TINY))
    return of_others + means[1] - of_cases - means[0], own
