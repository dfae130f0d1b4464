"""The tail of a rare feature in a case-cohort sample, whatever its carriers' follow-up.

Long follow-up, or sparse sampling of those without an event, makes a sampled carrier likelier to be
a case, just as high risk does. So the carriers' hazard ratio is tested by their likelihood given
that they were sampled, and their follow-up is the cohort's under whichever exponential tilt suits
the null best. A carrier without an event shows their follow-up, one with an event shows its least,
and none passes the cohort's longest. This is our own derivation.
"""

from __future__ import annotations

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.omics.null_model import NullModel
from icfast.omics.tails import log_tail, solve_saddlepoints

N_PARTS = 8  # into which follow-up is cut, by number of subjects and again by length
GRID = np.linspace(-4, 4, 129)  # arcsinh of the tilt for a standard deviation
ANGLES = np.linspace(0, np.pi / 2, 5)  # of the tilt, from length to weight
TINY, HUGE = 1e-300, 1e3
INSTANT = 1e-100  # a hazard whose interval has the limit of a density under any hazard ratio


class SampledCarriers:
    """Subjects without an event fall in classes, by length of follow-up and by sampling weight.

    `scores` are the rows' weighted slopes, and `weighting` is their sum's design effect.
    """

    def __init__(self, null: NullModel, has_event: Mask, scores: Floats, weighting: float) -> None:
        self.has_event, self.scores, self.weighting = has_event, scores, weighting
        cohort, weights, self.counts = null.cohort, null.weights, null.cohort.row_counts()
        lower, upper = cohort.observed_bounds()
        last, start = np.where(has_event, upper, lower), cohort.entry
        if start is None:
            start = np.full(len(last), 0.0 if cohort.positive else last.min())
        lengths = self._classify(last - start, weights)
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
        linear, square = (score - x @ self.scores[rows]) / self.weighting, rest / self.weighting**2
        x, mass = x * self.unit, self._least_favourable(rows, x)
        sampled, unsampled = mass @ self.fraction, mass * (1 - self.fraction)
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
                has_event * np.log(risk) - spent - np.log(chance),
                x * (slope - spent - first),
                x * x * (spent + first * (1 - first) - second - slope * (1 - risked - slope)),
            )
            others = t * (linear - square * t / 2), linear - square * t, square
            return np.dot(own, counts) + others

        def cumulants(t: Floats) -> Floats:
            value, slope, curvature = loglik(t[0]) - null * [1, 1, 0]
            return np.array([[t[0] * null[1] - value], [-slope], [curvature]])

        if (null := loglik(0.0))[1] * score <= 0:
            return np.log(0.5)
        longest = 3 / abs(x).max(initial=TINY, keepdims=True)
        best = solve_saddlepoints(cumulants, null[1:2], abs(null[2:]), longest)
        # The correction to the likelihood root ignores what was estimated, so it may only lower it.
        return log_tail(0.0, *best, scale)[0]

    def _classify(self, length: Floats, weights: Floats) -> Floats:
        """Learn each class's sampling `fraction` and its `mass` under each tilt, and which classes
        are possible for each row. Returns their mean lengths."""
        has_event, free, sampled = self.has_event, ~self.has_event, weights / self.counts
        seen, steps = length[free], np.arange(1, N_PARTS) / N_PARTS
        cuts = np.sort(np.r_[np.quantile(seen, steps), seen.min() + np.ptp(seen) * steps])
        part, of_cases = np.searchsorted(cuts, length), sampled[has_event]
        # Weights that differ among the cases too are a survey's, and say nothing of the odds.
        octave = np.log2(sampled / of_cases[0]).round() * np.allclose(of_cases / of_cases[0], 1)
        classes, own = np.unique(np.c_[part, octave][free], axis=0, return_inverse=True)
        sizes, n_sampled, total = (
            np.bincount(own, each[free]) for each in (weights, self.counts, weights * length)
        )
        self.fraction = n_sampled / sizes * np.average(of_cases, weights=self.counts[has_event])
        traits = np.array([total / sizes, classes[:, 1]])
        traits -= np.average(traits, axis=1, weights=sizes, keepdims=True)
        traits /= np.sqrt(np.average(traits**2, axis=1, weights=sizes, keepdims=True)) + TINY
        angles = ANGLES if np.ptp(classes[:, 1]) else ANGLES[:1]
        along = np.c_[np.cos(angles), np.sin(angles)] @ traits
        logs = np.log(sizes) + np.sinh(GRID)[:, None] * along[:, None]  # (angles, tilts, classes)
        self.mass = np.exp(logs - logs.max(axis=2, keepdims=True)) + TINY
        self.is_possible = classes[:, 0] >= np.minimum(part, classes[-1, 0])[:, None]
        self.is_possible[free] = own[:, None] == np.arange(len(sizes))
        return total / sizes

    def _least_favourable(self, rows: Indices, x: Floats) -> Floats:
        """Each row's mass on the classes. Its tilt is in proportion to its value."""
        chance = 1 - (1 - self.fraction) * np.exp(-self.by_class[rows])
        mass = self.mass.transpose(0, 2, 1)
        by_tilt = np.log((self.is_possible[rows] @ mass) / (chance @ mass))
        own = np.arcsinh(np.outer(abs(x) / abs(x).max(initial=TINY), np.sinh(GRID)))
        at = np.rint((own - GRID[0]) / (GRID[1] - GRID[0])).astype(np.intp)
        logliks = self.counts[rows] @ np.take_along_axis(by_tilt, at[None], axis=2)
        angle, tilt = divmod(logliks.argmax(), len(GRID))
        return self.mass[angle, at[:, tilt]]
