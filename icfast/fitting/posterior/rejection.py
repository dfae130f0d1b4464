"""Rejection sampling with a Metropolis correction (Tierney, Annals of Statistics 22, 1994).

A proposal is kept with probability weight / cap. That would be exact if no weight exceeded the
cap; a Metropolis step makes up for the few that do. So the draws are nearly independent, and the
weights, seen all together, show whether the proposal covers the posterior.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from icfast._progress import progress
from icfast._typing import Floats, Indices
from icfast.fitting.posterior.diagnostics import CHAINS, effective_size
from icfast.fitting.posterior.mixture import Component, Mixture
from icfast.fitting.posterior.target import Mode, Target

EXCESS = 0.02  # the share of the posterior that the cap is set to leave above it
WARM_UP = 8  # steps; a chain starts within about EXCESS of the posterior
BATCH_VALUES = 1_000_000  # coordinates proposed at a time
BATCH_ROWS = 100_000_000  # and rows evaluated, so that progress shows


class Round(NamedTuple):
    pilot: int  # proposals that try the mixture out
    cost: float  # the most proposals a draw at which it is used, rather than improved
    n_components: int  # of the next mixture
    least_draws: int = 1000  # by which a run is judged, however few are wanted


ROUNDS = (
    Round(400, 1.5, 1, least_draws=200),
    Round(2000, 2.0, 2),
    Round(4000, 3.0, 4),
    Round(6000, 4.0, 6),
    Round(8000, 6.0, 8),
    Round(12_000, 10.0, 10),
    Round(16_000, 20.0, 12),
    Round(24_000, 40.0, 14),
    Round(32_000, 80.0, 16),
    Round(32_000, 160.0, 16),
    Round(32_000, 160.0, 16),
)


class Weighted(NamedTuple):
    points: Floats
    log_weights: Floats


def sample(
    target: Target, modes: list[Mode], draws: int, rng: np.random.Generator
) -> Floats | None:
    """(chains, steps, size), with at least `draws` points; None if no proposal was good enough."""
    mixture = first_mixture(target, modes)
    for number, (pilot, most_cost, n_components, least_draws) in enumerate(ROUNDS):
        tried = _propose(target, mixture, pilot, rng)
        if tried.log_weights.max() == -np.inf:
            return None
        log_cap, cost = _cap(tried.log_weights)
        if cost <= most_cost:
            steps = -(-max(draws, least_draws) // CHAINS)
            chains, tried = _run(target, mixture, log_cap, cost, steps, rng)
            if chains is not None:
                return chains
        elif number >= 4 and cost > pilot / 8:  # a handful of points hold all the weight
            return None
        weights = _tempered(tried.log_weights, min(pilot / 4, 50 + 10 * target.size))
        mixture = mixture.refitted(tried.points, weights, n_components, rng)
    return None


def first_mixture(target: Target, modes: list[Mode]) -> Mixture:
    """Nearly the normal approximation at each mode, guarded by Cauchy tails and by the prior."""
    masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
    body, guards = [], []
    for mode, mass in zip(modes, masses, strict=True):
        factor = np.linalg.cholesky(mode.cov)
        share = 0.94 * mass / masses.sum() + 0.01 / len(modes)
        body.append(Component(share, mode.point, factor, 40.0 + 10 * target.size))
        guards.append(Component(0.04 / len(modes), mode.point, 1.2 * factor, 1.0))
    guards.append(Component(0.01, modes[0].point, target.prior_factor(modes[0].point), 3.0))
    return Mixture(body, guards)


def _propose(target: Target, mixture: Mixture, size: int, rng: np.random.Generator) -> Weighted:
    points = mixture.draw(size, rng)
    return Weighted(points, target.log_density(points) - mixture.log_density(points))


def _cap(log_weights: Floats) -> tuple[float, float]:
    """The logarithm of the cap, and the proposals that a draw then takes."""
    top = log_weights.max()
    weights = np.sort(np.exp(log_weights - top))[::-1]
    # The cap at which the k largest weights exceed it by EXCESS in all; the true one is greatest.
    cap = np.max((weights.cumsum() - EXCESS * weights.sum()) / np.arange(1, len(weights) + 1))
    return top + np.log(cap), cap / np.minimum(weights, cap).mean()


def _run(
    target: Target,
    mixture: Mixture,
    log_cap: float,
    cost: float,
    steps: int,
    rng: np.random.Generator,
) -> tuple[Floats | None, Weighted]:
    """The chains if they are reliable, and the proposals kept, to learn from if they are not."""
    wanted, batches, n_kept = CHAINS * (steps + WARM_UP), [], 0
    most = max(64, min(BATCH_VALUES // target.size, BATCH_ROWS // len(target.likelihood.cohort)))
    with progress(wanted, "Posterior") as advance:
        while n_kept < wanted:
            size = min(most, 16 + int(cost * (wanted - n_kept)))
            points, log_weights = _propose(target, mixture, size, rng)
            passed = log_weights - log_cap > -rng.standard_exponential(size)
            batches.append((points[passed], np.maximum(log_weights[passed] - log_cap, 0.0)))
            n_kept += passed.sum()
            advance(int(passed.sum()))
    kept = Weighted(*(np.concatenate(parts)[:wanted] for parts in zip(*batches, strict=True)))
    # A weight is about the number of steps for which a chain would stay at that point.
    longest_stay = max(4.0, 0.003 * wanted)
    if kept.log_weights.max() > np.log(longest_stay):
        return None, kept
    visited = _metropolis(kept.log_weights, rng).reshape(CHAINS, -1)[:, WARM_UP:]
    chains = kept.points[visited]
    return (chains if effective_size(chains).min() > 0.4 * visited.size else None), kept


def _metropolis(log_weights: Floats, rng: np.random.Generator) -> Indices:
    """The point at which each chain stands after each of its proposals, chain after chain."""
    bars = (log_weights + rng.standard_exponential(len(log_weights))).tolist()
    heights, length, at = log_weights.tolist(), len(bars) // CHAINS, 0
    visited = []
    for i, bar in enumerate(bars):
        if bar >= heights[at] or i % length == 0:
            at = i
        visited.append(at)
    return np.array(visited)


def _tempered(log_weights: Floats, least_size: float) -> Floats:
    """The weights, flattened until they are worth `least_size` points, so that EM is stable."""
    for power in 0.7 ** np.arange(40):
        weights = np.exp(power * (log_weights - log_weights.max()))
        if weights.sum() ** 2 >= least_size * (weights @ weights):
            break
    return weights
