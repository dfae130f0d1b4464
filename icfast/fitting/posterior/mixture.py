"""Proposals: mixtures of multivariate t distributions, fitted to weighted points."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from icfast._typing import Floats

EM_STEPS = 6


class Component:
    """A multivariate t. `factor` times its transpose is the scale matrix."""

    def __init__(self, share: float, centre: Floats, factor: Floats, df: float) -> None:
        self.share, self.centre, self.factor, self.df = share, centre, factor, df
        self._whiten, self._power = np.linalg.inv(factor), (df + len(centre)) / 2
        self._log_peak = (
            math.lgamma(self._power)
            - math.lgamma(df / 2)
            - len(centre) / 2 * math.log(df * math.pi)
            - np.linalg.slogdet(factor)[1]
        )

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        stretch = np.sqrt(self.df / rng.chisquare(self.df, (size, 1)))
        return self.centre + stretch * rng.standard_normal((size, len(self.centre))) @ self.factor.T

    def distances(self, points: Floats) -> Floats:
        """Squared, in the metric of the scale matrix."""
        white = (points - self.centre) @ self._whiten.T
        return np.einsum("ij,ij->i", white, white)

    def log_density(self, distances: Floats) -> Floats:
        """Times the component's share."""
        return math.log(self.share) + self._log_peak - self._power * np.log1p(distances / self.df)

    def updated(self, points: Floats, counts: Floats, distances: Floats, share: float) -> Component:
        """One EM step, shrunk towards the present scale as far as `counts` leave it unsure."""
        size, pull = len(self.centre), counts * (2 * self._power / (self.df + distances))
        centre = (pull @ points + size * self.centre) / (pull.sum() + size)
        white = (points - centre) @ self._whiten.T
        inertia = 2 + size * size / 2
        scale = (white.T * pull @ white + inertia * np.eye(size)) / (pull.sum() + inertia)
        return Component(share, centre, self.factor @ np.linalg.cholesky(scale), self.df)


@dataclass(slots=True)
class Mixture:
    """`body` is fitted to the posterior. `guards` are wide and stay as they are, to find mass
    that the body misses. The shares of both together sum to 1."""

    body: list[Component]
    guards: list[Component]

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        components = self.body + self.guards
        sizes = rng.multinomial(size, [component.share for component in components])
        points = np.concatenate([c.draw(n, rng) for c, n in zip(components, sizes, strict=True)])
        return points[rng.permutation(size)]

    def log_density(self, points: Floats) -> Floats:
        terms = np.array([c.log_density(c.distances(points)) for c in self.body + self.guards])
        top = terms.max(axis=0)
        return top + np.log(np.exp(terms - top).sum(axis=0))

    def refitted(
        self, points: Floats, weights: Floats, n_components: int, rng: np.random.Generator
    ) -> Mixture:
        """Fit the body to importance-weighted points, growing it where the weights are large."""
        size, total_share = points.shape[1], sum(c.share for c in self.body)
        counts = weights * (weights.sum() / (weights @ weights))  # they sum to the effective size
        kept = counts > 1e-4
        points, counts, df = points[kept], counts[kept], 3.0 + size
        body = [Component(c.share, c.centre, c.factor, df) for c in self.body]
        n_new = max(0, n_components - len(body))
        for centre in rng.choice(points, n_new, p=counts**2 / (counts @ counts)):
            nearest = max(self.body, key=lambda c: c.log_density(c.distances(centre[None]))[0])
            body.append(Component(0.5 / n_components, centre, nearest.factor, df))
        for _ in range(EM_STEPS):
            distances = [c.distances(points) for c in body]
            claims = np.array([c.log_density(d) for c, d in zip(body, distances, strict=True)])
            claims = np.exp(claims - claims.max(axis=0))
            claims *= counts / claims.sum(axis=0)
            shares = claims.sum(axis=1) + 0.02 * counts.sum() / len(body)  # none dies out
            shares *= total_share / shares.sum()
            body = [
                c.updated(points, claim, d, share)
                for c, claim, d, share in zip(body, claims, distances, shares, strict=True)
            ]
        return Mixture(body, self.guards)
