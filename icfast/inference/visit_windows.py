"""The visits from which each end of a confidence interval for a nonparametric curve is taken.

The method is that of Kim, Fay and Proschan (arXiv:1805.06488) for current-status data. Survival
only falls, so the n^(2/3) nearest visits before t, pooled into one, bound S(t) from above, and
those after t from below, however sparse they are. That number balances the fall across the window
against the error of the pooled estimate. Where visits are dense on both sides, the window is
centred on t.

A narrower row says more: one of probability p has information 1 / p^2 about the curve at its ends.
The same balance then counts each of its bounds as (2 p)^(-2/3) visits, which is one for a single
visit at the median. So as rows narrow the window closes on t. It also stops at a jump that only
rows of just that interval span, as in a life table or Kaplan-Meier's curve, where nothing is
pooled.

Where visits are c times as crowded as they are over a row's width, as around a scheduled scan, the
curve falls c times less across them, and the balance takes c^(2/3) times as many. Where they are
sparser, the window is centred only as far as that balance allows, for the curve would bend across
it. Both extensions are our own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from icfast._typing import Floats, Indices
from icfast.distributions.nonparametric import below_points
from icfast.inference.baseline_errors import spread
from icfast.models.semiparametric.support import covering


class Windows(NamedTuple):
    """The flat stretches of the curve that some windows overlap, window after window."""

    window: Indices
    passed: Indices  # how many jumps come before the stretch
    proportion: Floats  # of the window's weight
    # How the transformed baseline of the overlap, fitted alone, differs from that of the stretch.
    departure: Floats
    variance: Floats


class Visits:
    """The distinct finite bounds of one curve's rows. A window has a total weight of 1."""

    def __init__(
        self,
        intervals: Floats,
        bounds: tuple[Floats, Floats],
        scores: Floats,
        subjects: Floats,
        probability: Floats,
    ) -> None:
        """`scores` are (2, rows), by the transformed baseline at each bound; NaN at an open one."""
        lower, upper = below_points(*bounds), bounds[1]
        begins, ends = below_points(*intervals.T), intervals[:, 1]
        times, at = np.unique(np.r_[lower, upper], return_inverse=True)
        passed = np.searchsorted(ends, times, "right")
        first, last = np.split(passed[at], 2)

        closed, jump = upper < np.inf, np.minimum(first, len(ends) - 1)
        own = closed & (lower == begins[jump]) & (upper == ends[jump])
        shared = covering(first[closed & ~own], last[closed & ~own], len(ends) + 1)[1:] > 0
        alone, self.any_shared = own & ~shared[jump], bool(shared.any())
        # A jump's place is estimated unless the visits fix it, as those on a shared grid do.
        self.placed = shared & (np.bincount(jump[own], subjects[own], len(ends)) < 2)
        weights = subjects * np.maximum(2 * subjects.sum() * probability, 1.0) ** (-2 / 3)
        weights, scores = np.where(alone, 1.0, weights) * ~np.isnan(scores), np.nan_to_num(scores)
        terms = weights, subjects * scores, subjects * scores**2
        weights, score, information = (np.bincount(at, term.ravel()) for term in terms)

        seen = weights > 0
        self.times, self.passed = times[seen], passed[seen]
        self.total = np.append(0.0, np.minimum(weights[seen], 1.0).cumsum())
        self.uncapped = np.append(0.0, weights[seen].cumsum())
        # Those from edges[k] to edges[k + 1], in running weight, come after exactly k jumps.
        firsts = np.searchsorted(self.passed, np.arange(len(ends) + 2))
        self.edges = self.total[firsts]
        self.pooled = np.bincount(np.r_[first[alone], last[alone]], None, len(ends) + 1) == 0
        # Each stretch's terms are scaled to a total information of 1, so that running sums serve.
        self.information = np.bincount(self.passed, information[seen], len(ends) + 1)
        scale = np.maximum(self.information, 1e-300)[self.passed]
        self.sums = [np.append(0.0, (term[seen] / scale).cumsum()) for term in (score, information)]
        self.mean_score = np.diff(self.sums[0][firsts])
        self.row_width = 0.0
        if len(self.times) and closed.any():
            widths = upper[closed] - lower[closed].clip(self.times[0])
            self.row_width = np.quantile(
                widths, 0.5, weights=subjects[closed], method="inverted_cdf"
            )

    def position(self, t: Floats, later: bool) -> Indices:
        """The number of visits before t, counting any at t unless the window is the `later` one."""
        return np.searchsorted(self.times, t, "left" if later else "right")

    @np.errstate(all="ignore")
    def windows(self, position: Indices, later: bool) -> Windows:
        """Without visits on its side, a window lies before all jumps or after all."""
        side = 1 if later else -1
        half, overhang = self._extents(position, side)
        near, size = self.total[position] - side * overhang, np.maximum(half + overhang, 1.0)
        start, stop = np.sort([near, np.clip(near + side * size, 0.0, self.total[-1])], axis=0)
        empty = stop <= start
        first = np.asarray(np.searchsorted(self.edges, start, "right")) - 1
        first = np.where(empty, later * (len(self.edges) - 2), first)
        window, passed = spread(np.where(empty, 1, np.searchsorted(self.edges, stop) - first))
        passed += first[window]
        overlap = np.clip([start[window], stop[window]], self.edges[passed], self.edges[passed + 1])
        proportion = np.where(
            empty[window], 1.0, np.diff(overlap, axis=0)[0] / (stop - start)[window]
        )

        score, part = (
            np.diff(np.interp(overlap, self.total, sums), axis=0)[0] for sums in self.sums
        )
        split = self.pooled[passed] & (part > 1e-9) & (part < 1 - 1e-9)
        departure = np.where(split, score / part - self.mean_score[passed], 0.0)
        departure *= 1 - 2 * (overhang / size)[window]  # if centred, it is noise of either sign
        variance = np.where(split, (1 / part - 1) / self.information[passed], 0.0)
        return Windows(window, passed, proportion, departure, variance)

    def _extents(self, position: Indices, side: int) -> tuple[Floats, Floats]:
        """The weight of the half window on its own side of t, and that taken from the other side:
        no more, and from no farther off, so that it never reaches across a gap in the visits."""
        if not len(self.times):
            return np.zeros(len(position)), np.zeros(len(position))
        here, last = self.total[position], len(self.times) - 1
        nearest = np.clip(position - (side < 0), 0, last)
        time, is_pooled = self.times[nearest], self.pooled[self.passed[nearest]]

        def within(span: Floats, side: int) -> Floats:
            weight = side * (self.total[self.position(time + side * span, side < 0)] - here)
            return weight * is_pooled

        span = self._balanced_span(position, time, side)
        half = np.minimum(self.total[-1] - here if side > 0 else here, 0.5)
        half = np.maximum(half, within(span, side))
        end = np.searchsorted(self.total, here + side * half, "left" if side > 0 else "right")
        span = np.minimum(span, abs(self.times[np.clip(end - 1, 0, last)] - time))
        return half, np.clip(within(span, -side), 0.0, half)

    def _balanced_span(self, position: Indices, time: Floats, side: int) -> Floats:
        """The time that half a window should span, given how crowded the visits are."""
        weights = self.uncapped[:-1] if side > 0 else self.uncapped[1:]
        actual = abs(np.interp(self.uncapped[position] + side / 2, weights, self.times) - time)
        start, stop = np.clip([time - self.row_width, time + self.row_width], *self.times[[0, -1]])
        weight = (
            self.uncapped[self.position(stop, False)] - self.uncapped[self.position(start, True)]
        )
        return np.cbrt(actual * ((stop - start) / (2 * weight)) ** 2)


class Tally:
    """The total weight at or before any time."""

    def __init__(self, times: Floats, weights: Floats) -> None:
        order = np.argsort(times)
        self.times, self.total = times[order], np.append(0.0, weights[order].cumsum())

    def up_to(self, t: Floats) -> Floats:
        return self.total[np.searchsorted(self.times, t, "right")]
