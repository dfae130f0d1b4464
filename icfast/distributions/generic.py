"""Quantiles, draws and restricted means for any family, from its probabilities alone.

They serve where a family has no kernel or closed form of its own, and check those in the tests.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from icfast._blocks import map_rows
from icfast._typing import Floats, Indices, Mask
from icfast.distributions.blocks import in_blocks
from icfast.distributions.evaluation import LARGEST, SMALLEST
from icfast.distributions.parameters import require

Distribution: TypeAlias = Any  # that class is built on this module

# Quadrature starts with panels between these cumulative hazards, so that it misses no steep fall.
PANEL_HAZARDS = np.array([1e-17, 1e-6, 0.02, 1.0, 6.0, 40.0, 1500.0])
QUADRATURE_ROWS = 1024  # at a time, which bounds the memory


def first_time(reached: Callable[[Floats], Mask], lower: Floats, upper: Floats) -> Floats:
    """The first double in (lower, upper] at which `reached` holds, by bisecting on bit patterns."""
    low, high = _ordered(lower.view(np.int64)), _ordered(upper.view(np.int64))
    while (high - 1 > low).any():
        middle = (low >> 1) + (high >> 1) + ((low | high) & 1)  # rounded up, without overflow
        done = reached(_ordered(middle).view(float)) | (middle == high)
        low, high = np.where(done, low, middle), np.where(done, middle, high)
    return _ordered(high).view(float)


def invert_cumulative_hazard(d: Distribution, hazard: Floats) -> Floats:
    shape = d._broadcast(hazard=hazard)
    ends = (np.full(shape or 1, end) for end in (d._origin, np.inf))
    t = first_time(lambda t: d._cumulative_hazard(t) >= hazard, *ends)
    return np.where(hazard == 0, d._origin, t.reshape(shape))


def draw(
    d: Distribution, lower: Floats, upper: Floats, uniform: Floats, n_threads: int | None
) -> Floats:
    """The `uniform` quantiles of `d` within the bounds."""
    t = in_blocks(_draw_rows, d, [lower, upper, uniform], uniform.shape, n_threads)
    return require_drawn(np.asarray(t))


def require_drawn(t: Floats) -> Floats:
    """A draw is NaN if its interval has no probability."""
    require(~np.isnan(t), "(lower, upper]", "an interval in which the event can happen")
    return t


def _draw_rows(d: Distribution, lower: Floats, upper: Floats, uniform: Floats) -> Floats:
    """Invert the cumulative hazard, or bisect where that would err by 1e-7 in probability."""
    uniform = np.maximum(uniform, 2.0**-54)
    before = d._cumulative_hazard(lower)
    gain = np.where(upper == np.inf, np.inf, d._cumulative_hazard(upper) - before)
    t = d._inverse_cumulative_hazard(before - np.log1p(uniform * np.expm1(-gain)))
    resolved = (gain > 1e-5 * before + 1e-280) & (before < 1e3) & (t > lower) & (t <= upper)
    # A quantile found on log time has an error that grows with that logarithm.
    resolved &= ~(upper - lower < 1e-6 * abs(upper) * (1 + abs(np.log(abs(upper)))))
    t = np.where(lower == upper, upper, t)
    rows = np.flatnonzero(~resolved & (lower < upper))
    if rows.size:
        own = (_at(x, t.shape, rows) for x in (lower, upper, uniform))
        t.flat[rows] = _bisect(d._rows(t.shape, rows), *own)
    return t


def _bisect(d: Distribution, lower: Floats, upper: Floats, uniform: Floats) -> Floats:
    """NaN for an interval without probability."""
    (whole,) = d._log_prob(lower, upper)
    early = uniform < 0.5  # measure from the nearer end, where the proportion is known precisely
    target = whole + np.log(np.where(early, uniform, 1 - uniform))

    def reached(t: Floats) -> Mask:
        piece = np.where(early, lower, t), np.where(early, t, upper)
        return (d._log_prob(*piece)[0] >= target) == early

    edge: Floats | float = np.nan
    if d._full_support:  # the log-probability overflowed: all of it is at the end nearer the bulk
        edge = np.where(d._cumulative_hazard(lower) > 1, np.nextafter(lower, np.inf), upper)
    return np.where(whole > -np.inf, first_time(reached, lower, upper), edge)


def area_from_parts(d: Distribution, t: Floats, log_mean: Floats, biased: Distribution) -> Floats:
    """E[min(T, t)] as the events by `t` and the survivors; `biased` has density t f(t) / mean."""
    events = np.exp(log_mean + biased._log_cdf(np.maximum(t, SMALLEST)))
    return events + np.minimum(t, LARGEST) * np.exp(-d._cumulative_hazard(t))


def restricted_mean(d: Distribution, t: Floats, wanted: Mask | bool = True) -> Floats:
    """E[min(T, t)] by adaptive quadrature of the survival function; 0 where not `wanted`."""
    shape = d._broadcast(t=t)
    result = np.zeros(shape)
    all_rows = np.flatnonzero(np.broadcast_to(wanted, shape))

    def work(block: slice) -> None:
        rows = all_rows[block]
        result.flat[rows] = _area_under_survival(d._rows(shape, rows), _at(t, shape, rows))

    if all_rows.size:
        map_rows(work, all_rows.size, QUADRATURE_ROWS)
    return result


def _area_under_survival(d: Distribution, t: Floats) -> Floats:
    floor = SMALLEST if d.positive else -LARGEST
    edges = d._panel_edges(t)
    edges = np.clip(np.minimum(edges, t), floor, LARGEST / 8)
    kinks = np.clip(np.reshape(d._kinks, (-1, 1)), edges[0], edges[-1])
    edges = np.sort(np.concatenate([edges, kinks]), axis=0)
    total = edges[0].copy()  # until then, survival is 1 to the last bit
    if d.positive:
        # Beyond the largest double, survival goes on as a power of time.
        last, earlier = d._cumulative_hazard(edges[-1]), d._cumulative_hazard(edges[-1] / math.e)
        power = last - earlier
        tail = np.where(power > 1 + 1e-10, np.exp(np.log(edges[-1]) - last) / (power - 1), np.inf)
        total += np.where((t == np.inf) & (edges[-1] == LARGEST / 8), tail, 0.0)

    def integrate(rows: Indices, low: Floats, high: Floats) -> Floats:
        nodes, weights = _gauss_legendre()
        width = np.log(high) - np.log(low) if d.positive else high - low
        if d.positive:
            width = np.where(width < 1, np.log1p((high - low) / low), width)
            times = high * np.exp(-width * nodes[:, None])
            return weights @ np.exp(np.log(times) - d[rows]._cumulative_hazard(times)) * width
        return weights @ np.exp(-d[rows]._cumulative_hazard(high - width * nodes[:, None])) * width

    panel, rows = np.nonzero((edges[1:] > edges[:-1]) & (total < np.inf))
    low, high = edges[panel, rows], edges[panel + 1, rows]
    coarse = integrate(rows, low, high)
    size = abs(total)
    while rows.size:
        size = np.maximum(size, abs(total) + np.bincount(rows, coarse, t.size))
        middle = np.sqrt(low) * np.sqrt(high) if d.positive else 0.5 * (low + high)
        left, right = integrate(rows, low, middle), integrate(rows, middle, high)
        split = abs(left + right - coarse) > 1e-12 * size[rows]
        if d.positive:  # over a wide span of log time, both rules could miss the bulk alike
            bound = np.exp(np.log(high) - d[rows]._cumulative_hazard(low))
            split |= (high > 1e8 * low) & (bound > 1e-16 * size[rows])
        total += np.bincount(rows[~split], (left + right)[~split], t.size)
        rows, low, high, coarse = (
            np.concatenate([a[split], b[split]])
            for a, b in ((rows, rows), (low, middle), (middle, high), (left, right))
        )
    return total


@cache
def _gauss_legendre() -> tuple[Floats, Floats]:
    """Nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(12)
    return (nodes + 1) / 2, weights / 2


def _at(values: Floats, shape: tuple[int, ...], rows: Indices) -> Floats:
    return np.broadcast_to(values, shape).flat[rows]


def _ordered(bits: Indices) -> Indices:
    """Between a double's bits and integers in the doubles' order, either way; -0.0 becomes 0."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
