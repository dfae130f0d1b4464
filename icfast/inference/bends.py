"""How far a restricted mean may be off, because the curve is taken as straight between visits.

The data say nothing of the curve there, and before a late first visit its bend can outweigh the
standard error. So smooth curves are fitted to the same rows, and the area between each and its own
chords is a bias that the interval allows for, by adding its square to the variance (Armstrong and
Kolesar 2020, Quantitative Economics 11). The curves are Weibull's and the lognormal, which differ
most in how events begin, each with its spread a standard error up and down. That choice is our own.
A row with more hazard bends more, by what an exponential curve would.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from icfast._typing import Floats
from icfast.inference.baseline_weights import is_unseen
from icfast.inference.levels import normal_quantile
from icfast.inference.turnbull import CurveBand
from icfast.inference.visit_windows import Tally
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import Design
from icfast.inputs.encoding import Encoding
from icfast.models.build import build_model
from icfast.models.centres import is_right_censored
from icfast.models.control import find_estimate
from icfast.models.estimate import NotConverged
from icfast.models.families import choose_family

FAMILIES = ("weibull", "lognormal")
N_CURVES = 2 * len(FAMILIES)
POINTS = 512  # by rank and by time, to which the visits are thinned; no wide gap is lost
SOME = np.arange(0.5, 16) / 16  # the quantiles of the rows that stand for all
NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)


class _Table(NamedTuple):
    times: Floats
    # (smooth curves, 3, times). Running sums over the gaps: of the area above the chord, of the box
    # that holds every curve, and of that box times the hazard that accrues across it.
    sums: Floats
    falls: Floats  # (smooth curves, jumps): the probability that goes with those areas
    rises: Floats  # the hazard of each jump, in the mean curve of the rows


@np.errstate(all="ignore")
def biases(curve: CurveBand, survival: Floats, t: Any, start: Any = -np.inf) -> Floats:
    """(smooth curves, rows), in the area from `start` to t. `survival` is (rows, levels)."""
    if curve not in _KNOWN:
        _KNOWN[curve] = _tabulate(curve)
    if (table := _KNOWN[curve]) is None:
        return np.zeros((N_CURVES, len(survival)))
    edges = np.clip(np.r_[curve.origin, curve.ends], np.c_[np.ravel(start)], np.c_[np.ravel(t)])
    ratio, found = -np.diff(np.log(survival)) / table.rises, []
    for sums, fall in zip(table.sums, table.falls, strict=True):
        area, box, hazard = (np.diff(np.interp(edges, table.times, own)) for own in sums)
        more = box * (_sag(ratio * hazard / box) - _sag(hazard / box))
        found.append((-np.diff(survival) * (area + np.nan_to_num(more)) / fall).sum(axis=-1))
    return np.where(is_unseen(curve, t), 0.0, found)  # whose interval allows for any curve


def _sag(hazard: Floats) -> Floats:
    """The area between an exponential curve and its chord, as a proportion of their box."""
    return np.where(hazard < 1e-4, -hazard / 12, 1 / hazard - 1 / np.expm1(hazard) - 0.5)


def difference(ours: Floats, theirs: Floats) -> Floats:
    """The biases of a contrast between curves, whose spreads err independently."""
    (a, a_error), (b, b_error) = (
        np.array([x[::2] + x[1::2], x[::2] - x[1::2]]) / 2 for x in (ours, theirs)
    )
    return abs(a - b) + np.hypot(a_error, b_error)


def largest_square(biases: Floats) -> Floats:
    return np.square(biases).max(axis=0)


def widened(value: Floats, low: Floats, high: Floats, biases: Floats, z: float) -> Floats:
    """The limits, with z times the largest bias added in squares. Without one they are as given."""
    square, limits = z**2 * largest_square(biases), np.array([low, high])
    wider = value + np.array([[-1.0], [1.0]]) * np.sqrt((limits - value) ** 2 + square)
    return np.where(square > 0, wider, limits)


@np.errstate(all="ignore")
def _tabulate(curve: CurveBand) -> _Table | None:
    """None if no event's time is hidden, or if time has no origin from which curves would bend."""
    rows = curve.whole.fit.cohort.outcomes_alone().take(curve.rows)
    later = curve.visits.times > curve.origin
    if not (rows.positive and later.any()) or is_right_censored(rows):
        return None
    visits = np.r_[curve.origin, curve.visits.times[later]]
    at = visits.searchsorted(np.linspace(curve.origin, visits[-1], POINTS))
    at = np.r_[at - 1, at, np.linspace(0, len(visits) - 1, POINTS).astype(np.intp)]
    times = visits[np.unique(at.clip(0, len(visits) - 1))]
    widths, closed = np.diff(times), rows.upper < np.inf
    middles, bounds = times[:-1] + widths / 2, np.r_[rows.lower[closed], rows.upper[closed]]
    hidden = widths * (Tally(bounds, np.repeat([1.0, -1.0], closed.sum())).up_to(middles) > 0)
    if not (curves := [*_smooth_curves(rows, curve.origin)]):  # an event may lie at either end
        box = np.outer([0.5, 1.0, 0.0], np.r_[0.0, hidden.cumsum()])
        return _Table(times, np.array([box] * N_CURVES), np.ones((N_CURVES, 1)), np.ones(1))
    chords = _chords(visits, np.r_[1.0, np.diff(curve.visits.total)[later]], times)
    # Before the first jump the estimate is 1, though about one in so many may have had the event.
    unseen = np.where(visits <= curve.begins[0], 1 / curve.unfailed.up_to(-visits).clip(1), 0.0)
    # A jump's size is erratic, so a row's is set against the same jump of all rows' mean curve.
    shifts = np.quantile(curve.shifts, SOME, weights=rows.row_weights(), method="inverted_cdf")
    each = curve.table.hazard_at(curve.transformed, shifts[:, None])
    hazard = np.append(0.0, np.log(len(SOME)) - np.logaddexp.reduce(-each))
    chance, sums, falls = np.nan_to_num(-np.expm1(-np.diff(hazard)), nan=1.0), [], []
    for survival in curves * (N_CURVES // len(curves)):
        means = survival(middles[:, None] + widths[:, None] * NODES / 2) @ WEIGHTS / 2
        straight = chords(at_visits := survival(visits))
        raised = chords(np.minimum(at_visits + unseen, 1.0)) - straight
        box, rise = -np.diff(ends := survival(times)), -np.diff(np.log(ends.clip(1e-300)))
        # A 95% interval need not reach past the box, at the middle of which the chord lies.
        most = box / 2 / normal_quantile(0.95)
        bend = (means - straight).clip(-most, most) - raised
        sums.append(np.cumsum(hidden * [bend, box, box * rise], axis=1))
        least = survival(np.r_[curve.origin, curve.ends[:-1]]) / 2  # as other rows may outlive it
        falls.append(np.maximum(chance * np.maximum(np.exp(-hazard[:-1]), least), 1e-300))
    return _Table(times, np.pad(sums, [(0, 0), (0, 0), (1, 0)]), np.array(falls), np.diff(hazard))


def _chords(visits: Floats, weights: Floats, times: Floats) -> Callable[[Floats], Floats]:
    """From values at the visits, those midway between `times`, as `across_gaps` spans a gap."""
    half = np.diff(times) / 2
    first = visits.searchsorted([times[:-1] - half, times[1:]])
    stop = visits.searchsorted([times[:-1], times[1:] + half], "right")

    def totals(values: Any) -> Floats:
        sums = np.append(0.0, np.cumsum(weights * values))
        return sums[stop] - sums[first]

    early, late = totals(visits) / (sizes := totals(1.0))
    share = np.nan_to_num((times[:-1] + half - early) / (late - early)).clip(0, 1)
    return lambda values: (totals(values) / sizes * [1 - share, share]).sum(axis=0)


def _smooth_curves(rows: Cohort, origin: float) -> Iterator[Any]:
    """Their survival from the origin, for each family that has a maximum."""
    unit, first = rows.row_weights().sum() / rows.n_obs, rows.take(np.zeros(1, np.intp))
    for family in FAMILIES:
        model = build_model(choose_family(family, "aft"), rows, Encoding(Design("X", [])), {})
        with suppress(NotConverged):
            found = find_estimate(model, model.likelihood(rows))
            # The spread's logarithm moves by at most 1, as its error may be vast.
            slopes, error = found.cov[-1] / found.cov[-1, -1], (unit * found.cov[-1, -1]) ** 0.5
            for step in min(error, 1.0) * np.array([slopes, -slopes]):
                yield (
                    model.distribution(found.at(found.theta + step), first)[0]
                    .given(origin)
                    .survival
                )


_KNOWN: WeakKeyDictionary[CurveBand, _Table | None] = WeakKeyDictionary()
