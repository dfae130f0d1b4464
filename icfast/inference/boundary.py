"""How far the weights of a flexible baseline can move, where they are near their bound of 0.

Their estimates are then far from normal (Self and Liang 1987, JASA 82), and one at 0 has no
gradient to be uncertain by. So each is moved, up and down, until the likelihood has fallen by a set
amount. The parameters after it follow, as in a Cholesky factor, so that the moves are independent.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from icfast._kernels.base.quadratic import transformed
from icfast._typing import Floats
from icfast.models.estimate import Boundary, Estimate
from icfast.models.limit import LEAK

NEAR = 2.0  # standard errors; the fall is that of a normal likelihood so far away
MAX_TRIALS = 12
LEAST_PART = 1e-9


def with_boundary(model: Any, likelihood: Any, estimate: Estimate) -> Estimate:
    """With the moves of each weight that lies within `NEAR` errors of 0, if the model has any."""
    if not (model.has_density and 0 in model.baseline.floors):
        return estimate
    sampled, steps = likelihood.cohort.sampling_weights, []
    unit = 1.0 if sampled is None else float(np.average(sampled, weights=likelihood.cohort.counts))
    space = _Roots(model, likelihood, estimate, unit * NEAR**2 / 2)
    at = space.centre
    jacobian = space.by_roots(np.eye(len(estimate.theta)), at)
    inverse = np.zeros(jacobian.T.shape)
    inverse[~space.is_held] = np.linalg.inv(jacobian[:, ~space.is_held])
    cov = transformed(estimate.cov, inverse)
    variances = cov.diagonal().copy()
    if model.limit is not None:  # a weight that a flat direction changes has no estimate
        variances[abs(inverse @ model.limit.any_direction) > LEAK * at] = 0.0
    (near,) = np.nonzero(space.is_root & (at**2 < 8 * space.fall * variances))  # se(r^2) = 2 r se
    for j in near[np.argsort(at[near] / np.sqrt(variances[near]))]:
        if cov[j, j] > 1e-9 * variances[j]:
            trend, error = cov[j] / cov[j, j], math.sqrt(2 * space.fall * cov[j, j])
            cov -= np.outer(cov[j], trend)
            guesses = error * (2 * at[j] + error), -2 * at[j] * error
            steps += [space.move(j, guess, trend, cov) for guess in guesses]
    held = transformed(cov, jacobian) if steps else np.empty((0, 0))
    moves = np.reshape([move for move, _ in steps], (-1, 2, len(jacobian)))
    parts = np.reshape([part for _, part in steps], (-1, 2))
    are_rates = bool(space.is_held.any())  # which leave nothing for the intercept to do
    return estimate._replace(boundary=Boundary(held, moves, space.fall, parts, are_rates))


class _Roots:
    """The parameters, with the root of every weight among them: a piecewise theta lacks one."""

    def __init__(self, model: Any, likelihood: Any, estimate: Estimate, fall: float) -> None:
        self.model, self.likelihood, self.estimate, self.fall = model, likelihood, estimate, fall
        self.weights = weights = model.baseline.weights()
        self.layout = model.layout._replace(n_inputs=len(weights.is_weight))
        self.centre = weights.start(estimate.theta, model.layout)
        self.is_root, self.is_held = np.zeros((2, len(self.centre)), bool)
        self.layout.split(self.is_root)[1][:] = weights.is_weight
        self.layout.split(self.is_held)[1][:] = weights.is_held
        self.centre[self.is_root] **= 0.5

    def theta(self, roots: Any) -> Any:
        return self.weights.theta(roots, self.layout)

    def by_roots(self, gradients: Floats, roots: Floats) -> Floats:
        """From gradients by theta, on the last axis."""
        coef, by_intercepts, further = self.model.layout.split(gradients)
        nudged = self.layout.split(roots)[1] + 1e-100j * np.eye(self.layout.n_inputs)[:, None]
        slopes = self.weights.from_roots(nudged).imag * 1e100
        own = np.einsum("...sk,msk->...sm", by_intercepts, slopes).reshape(*coef.shape[:-1], -1)
        return np.concatenate([coef, own, further], axis=-1)

    @np.errstate(all="ignore")
    def move(self, j: int, guess: float, trend: Floats, cov: Floats) -> tuple[Floats, float]:
        """The change in theta as root j moves, given a `guess` at the change in its square; and
        the proportion of the fall that it causes.

        The others follow by their `trend`, which is 0 for a root at 0, and then by Newton's step.
        """
        square, ends = self.centre[j] ** 2, {0.0: self.estimate.theta}

        def fallen(x: float) -> float:
            start = self.centre + (math.sqrt(max(square + x * guess, 0)) - self.centre[j]) * trend
            point = self.likelihood(self.theta(start), 1)
            closer = self.theta(start + cov @ self.by_roots(point.gradient, start))
            value = self.likelihood(closer, 0).value if np.isfinite(closer).all() else -np.inf
            ends[x] = closer if value > point.value else self.theta(start)
            if not np.isfinite(ends[x]).all():  # a curve's last hazard has gone, so stop short
                return math.inf
            return (self.estimate.loglik - np.fmax(value, point.value)) / self.fall

        most = math.inf if guess > 0 else square / (-guess or 1.0)
        length, part = _length(fallen, most)
        return ends[length] - self.estimate.theta, part


def _length(fallen: Callable[[float], float], most: float) -> tuple[float, float]:
    """Where `fallen`, which grows as x to a power from 1 to 2, is within 2% of 1, and 1; or else
    `most`, and its value there."""
    inside, outside, x = 0.0, math.inf, min(1.0, most)
    for _ in range(MAX_TRIALS if most > 0 else 0):
        ratio = fallen(x)
        if abs(ratio - 1) < 0.02:
            return x, 1.0
        if ratio < 1 and x == most:
            return x, max(float(ratio), LEAST_PART)
        inside, outside = (x, outside) if ratio < 1 else (inside, x)
        x = min(x * max(ratio, 0.1) ** (-2 / 3), most) if ratio < math.inf else 0.0
        if not inside < x < outside:
            x = (inside + outside) / 2
    return inside, 1.0
