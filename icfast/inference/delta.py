"""Confidence intervals for any function of a fit, by the delta method (Oehlert 1992, Am Stat 46).

On a link's scale, f has about the variance f' cov f, and that combination's degrees of freedom.
A parameter near its bound is far from normal, so f is evaluated at the ends of its own interval
instead, and the changes are added in squares (Zou and Donner 2008, Statistics in Medicine 27).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from icfast._typing import Floats
from icfast.inference import level_profile, sparse_effects, spread
from icfast.inference.levels import normal_quantile, t_quantile
from icfast.inputs.new_rows import NewRows
from icfast.models.base import Model
from icfast.models.estimate import Boundary, Estimate
from icfast.models.fitted import Fitted
from icfast.models.variance import Variance

STEP = 1e-4  # of a standard error
DRIFT = 1e-4  # a change on the link's scale, along a flat direction, that is more than rounding
SLIGHT = 0.05  # of a standard error: as much may be left where a level is only nearly infinite
TANGENT = 1e-3  # a step along that direction, short enough that its curvature does not show
FAR = 10.0  # a held parameter beyond this moves in proportion to its size

T = TypeVar("T")
Quantity = Callable[[Estimate], Floats]


class Estimated(Protocol):
    spec: Model
    estimate: Estimate
    variance: Variance


class Link(NamedTuple):
    """A rising map from a quantity's range to the whole line, and back."""

    forward: Callable[[Floats], Floats]
    back: Callable[[Floats], Floats]
    run: Callable[[Floats], Floats]  # at a value, its change for a unit on the link's scale


class Interval(NamedTuple):
    estimate: Floats
    se: Floats  # with any parameter near its bound held
    df: Floats
    low: Floats
    high: Floats


@np.errstate(over="ignore")
def _expit(x: Floats) -> Floats:
    return 1 / (1 + np.exp(-x))


LINKS = {
    "identity": Link(np.positive, np.positive, np.ones_like),
    "log": Link(np.log, np.exp, np.positive),
    "logit": Link(lambda p: np.log(p) - np.log1p(-p), _expit, lambda p: p * (1 - p)),
    "survival": Link(
        lambda s: -np.log(-np.log(s)), lambda x: np.exp(-np.exp(-x)), lambda s: -s * np.log(s)
    ),
}


def read_link(name: str) -> Link:
    if name not in LINKS:
        raise ValueError(f"link must be one of {list(LINKS)}; got {name!r}.")
    return LINKS[name]


def remembered(function: Callable[[Estimate], T]) -> Callable[[Estimate], T]:
    """For a function of theta that several intervals evaluate at the same points."""
    known: dict[bytes, T] = {}

    def once(at: Estimate) -> T:
        if (key := at.theta.tobytes()) not in known:
            known[key] = function(at)
        return known[key]

    return once


def limits(
    fit: Estimated,
    quantity: Quantity,
    level: float,
    link: str = "identity",
    rows: NewRows | None = None,
) -> tuple[Floats, Floats]:
    """(low, high) for `quantity(fit.estimate)`, of any shape."""
    return interval(fit, quantity, level, link, rows=rows)[-2:]


@np.errstate(all="ignore")
def interval(
    fit: Estimated,
    quantity: Quantity,
    level: float,
    link: str = "identity",
    further: Callable[[Floats], Floats] | None = None,
    most_df: float = math.inf,
    rows: NewRows | None = None,
) -> Interval:
    """`further` gives, from the quantity's gradient by theta, the variance that all else adds.

    If the quantity is a table of predictions with these `rows`, it is differentiated only by each
    row's few inputs, whatever the number of covariates.
    """
    estimate, cov, (forward, back, run) = fit.estimate, fit.variance.cov, read_link(link)
    value, boundary = quantity(estimate), near_boundary(estimate)
    centre, per_unit = forward(value), np.nan_to_num(run(value))

    def slope(up: Estimate, down: Estimate) -> Floats:
        return (
            np.nan_to_num(forward(quantity(up)) - forward(quantity(down)), posinf=0, neginf=0) / 2
        )

    def moved(step: Floats) -> Estimate:
        return estimate.at(estimate.theta + step)

    chain = None if rows is None else fit.spec.input_gradients(rows)

    def gradient_at(theta: Floats) -> Floats:
        if chain is not None:
            steps = STEP / 10 * chain.directions
            slopes = [slope(estimate.at(theta + own), estimate.at(theta - own)) for own in steps]
            by_input = np.stack(slopes, axis=-1).reshape(
                len(value), math.prod(value.shape[1:]), len(steps)
            )
            return (by_input / (STEP / 10) @ chain.by_theta).reshape(*value.shape, len(theta))
        gradient, variances = np.zeros((*np.shape(value), len(theta))), fit.variance.cov.diagonal()
        is_free = variances != 0
        if theta is not estimate.theta and fit.variance.profile is not None:  # which leaves a limit
            is_free |= fit.variance.profile.covs.any(axis=(0, 1))
        for j in np.flatnonzero(is_free):
            step = STEP * np.clip(math.sqrt(variances[j]), 0.01, 1.0) * (np.arange(len(theta)) == j)
            gradient[..., j] = slope(estimate.at(theta + step), estimate.at(theta - step)) / step[j]
        return gradient

    def expand(theta: Floats) -> tuple[Floats, Floats]:
        if theta is estimate.theta:
            return centre, gradient
        return forward(quantity(estimate.at(theta))), gradient_at(theta)

    gradient = gradient_at(estimate.theta)
    if boundary is not None:
        hold = boundary.cov @ np.linalg.pinv(estimate.cov, hermitian=True)
        cov = hold @ cov @ hold.T
    variance = np.maximum(np.einsum("...j,...j", np.tensordot(gradient, cov, 1), gradient), 0.0)
    of_theta, of_group = variance, np.zeros(())
    if (effects := estimate.effects) is not None:  # a group's own frailty is uncertain too
        means = (effects.mean + side * STEP * np.sqrt(effects.variance) for side in (1, -1))
        ends = (estimate._replace(effects=effects._replace(mean=mean)) for mean in means)
        variance = variance + (of_group := (slope(*ends) / STEP) ** 2)
    if further is not None:
        added = further(gradient * per_unit[..., None]) / per_unit**2
        variance = np.maximum(variance + np.where(per_unit > 0, added, 0.0), 0.0)
    df = np.minimum(fit.variance.df(gradient), most_df)
    t, se = t_quantile(level, df), per_unit * np.sqrt(variance)
    half_widths = np.array([t * np.sqrt(variance)] * 2)
    if isinstance(fit, Fitted) and spread.traced(fit):
        traced = spread.half_widths(fit, expand, half_widths, level, df, variance - of_theta)
        # A known group's effect is already averaged over the frailty's sd.
        half_widths = np.where(of_group > 0, half_widths, traced)
    if further is None and isinstance(fit, Fitted):
        skewed = sparse_effects.half_widths(fit, gradient, variance, normal_quantile(level))
        half_widths = np.fmax(half_widths, skewed)
    low, high = back(centre - half_widths[0]), back(centre + half_widths[1])
    least, most = back(np.array([-np.inf, np.inf]))
    # Also where the value has rounded to the other end of its range.
    low = np.where(half_widths[0] == np.inf, least, low)
    high = np.where(half_widths[1] == np.inf, most, high)
    if boundary is not None:
        scale = t * _per_standard_error(fit, boundary)
        found = np.array([[quantity(moved(step)) for step in own] for own in boundary.steps])
        below = _greatest_change(value - low, value - found, boundary.parts, scale)
        above = _greatest_change(high - value, found - value, boundary.parts, scale)
        low, high = np.fmax(value - below, least), np.fmin(value + above, most)
        if not boundary.are_rates:  # the changes then add on the link's scale, where it has them
            changes = forward(found) - centre
            below, above = (
                back(centre + s * _greatest_change(own, s * changes, boundary.parts, scale))
                for s, own in zip((-1, 1), half_widths, strict=True)
            )
            is_inside = np.isfinite(changes).all(axis=(0, 1))
            low, high = np.where(is_inside, below, low), np.where(is_inside, above, high)
    # A profile holds no jumps, so it says nothing of a quantity that depends on them.
    if (profile := fit.variance.profile) is not None and not (further and estimate.jumps):
        z = t * level_profile.design_effect(estimate, fit.variance, gradient) ** 0.5
        below, above = level_profile.limits(profile, expand, z)
        low, high = np.fmin(low, back(below)), np.fmax(high, back(above))
    if (limit := fit.spec.limit) is not None:
        # The ridge may be curved, so only its tangent is followed. A root at 0 has no slope.
        direction = limit.any_direction
        step = TANGENT * limit.mixed(np.maximum(abs(estimate.theta[limit.at]) / FAR, 1.0))
        up, down = (forward(quantity(moved(side * step))) for side in (1, -1))
        slight = np.clip(np.nan_to_num(SLIGHT * np.sqrt(variance)), DRIFT, 100 * DRIFT)
        unknown = abs(up - down) > 2 * TANGENT * slight
        if (at_zero := (fit.spec.floors == 0) & (estimate.theta < TANGENT * abs(direction))).any():
            unknown |= abs(forward(quantity(moved(direction * at_zero))) - centre) > DRIFT
        if np.isinf(centre).any():  # at the end of its range it has no slope, so ask elsewhere
            starts = fit.spec.rough_start() + np.outer([0, 1], direction)
            before, after = (forward(quantity(estimate.at(theta))) for theta in starts)
            unknown |= np.isinf(centre) & (abs(after - before) > DRIFT)
        low, high = np.where(unknown, least, low), np.where(unknown, most, high)
        se = np.where(unknown, np.inf, se)
    return Interval(value, se, df, low, high)


def _greatest_change(wald: Floats, changes: Floats, parts: Floats, scale: Floats) -> Floats:
    """Wald's half-width and the steps' changes, which share the fall of `scale` whole steps.

    They add in squares. But a step that ends on its bound can go no further, and leaves the rest of
    the fall to the others: several small weights may all be 0 at once.
    """
    changes, parts = np.fmax(changes, 0.0), parts.reshape(*parts.shape, *[1] * np.ndim(wald))
    is_up = changes[:, 0] >= changes[:, 1]
    changes, parts = changes.max(axis=1), np.where(is_up, parts[:, 0], parts[:, 1])
    free, ended = (np.nan_to_num(wald) / scale) ** 2, np.zeros(changes.shape, bool)
    while True:
        squares = free + np.sum(changes**2 / parts, axis=0, where=~ended)
        left = np.maximum(scale**2 - np.sum(parts, axis=0, where=ended), 0.0)
        ends = (parts < 1) & ~ended & (changes**2 * left > parts**2 * squares)
        if not ends.any():
            return np.sum(changes, axis=0, where=ended) + np.sqrt(left * squares)
        ended |= ends


def near_boundary(estimate: Estimate) -> Boundary | None:
    boundary = estimate.boundary
    return boundary if boundary is not None and len(boundary.steps) else None


def _per_standard_error(fit: Estimated, boundary: Boundary) -> float:
    """The part of a step towards the boundary that counts as one standard error."""
    model_based, own = fit.estimate.cov.diagonal(), fit.variance.cov.diagonal()
    return math.sqrt(
        np.mean(own[model_based > 0] / model_based[model_based > 0]) / (2 * boundary.fall)
    )
