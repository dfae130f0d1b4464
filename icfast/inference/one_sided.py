"""Inference on a parameter whose estimate is infinite, from its profile likelihood.

The interval has one finite limit, where twice the fall from the supremum is z^2, and the test of
0 is the likelihood ratio (Heinze and Schemper 2001, Biometrics 57, discuss both). Under a robust
variance the ratio is divided by the finite parameters' mean design effect.

Where Cox's cure model takes a group to have no cure, its baseline may have absorbed that group's
plateau. A value is then rejected only if the profile of `cure_tail`'s model rejects it too.
Likewise, where covariates change, an estimate may be infinite only because the baseline is free to
bend between visits. A value is then rejected only if the `stiff` model rejects it too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices
from icfast.inference import level_profile
from icfast.inference.corrected import source
from icfast.inference.levels import normal_quantile
from icfast.inference.stiff import fit_stiff
from icfast.inference.wald import design_effect
from icfast.models.base import Model
from icfast.models.cure.hazards import logit_design
from icfast.models.fitted import Fitted
from icfast.models.likelihood import defined
from icfast.models.limit import LEAK
from icfast.models.recession import DAMPING, total_weight
from icfast.optimize.active_set import maximize_holding
from icfast.optimize.ridge import Ridge

LEVELS = (0.9, 0.95, 0.99)  # at which a fit without its rows knows its intervals
TABULATED = (0.0, *LEVELS)
MAX_DOUBLINGS = 8
NO_FALL = 1e-30


def infinite_effects(fit: Fitted) -> list[int]:
    limit = fit.spec.limit
    if limit is None:
        return []
    return np.flatnonzero((abs(limit.signs) == 1) & fit.spec.is_effect).tolist()


@np.errstate(all="ignore")
def interval(fit: Fitted, j: int, level: float) -> tuple[float, float]:
    """For a parameter that is infinite or undetermined."""
    assert fit.spec.limit is not None
    sign = fit.spec.limit.signs[j]
    if math.isnan(sign):
        z = normal_quantile(level)
        return _Profile(fit, j, 1.0).end(z), _Profile(fit, j, -1.0).end(z)
    known = fit.one_sided.setdefault(j, {})
    if level not in known and fit.rows is None and known.keys() >= set(LEVELS):
        # The limit is nearly linear in log z, and exactly so for an exponential tail.
        x, y = np.log([normal_quantile(each) for each in LEVELS]), [known[at] for at in LEVELS]
        finite = np.isfinite(y).all()
        end = np.polyval(np.polyfit(x, y, 2), math.log(normal_quantile(level))) if finite else y[-1]
    else:
        end = _tabulate(fit, j, [level])[level]
    return (float(end), math.inf) if sign > 0 else (-math.inf, float(end))


def signed_root(fit: Fitted, j: int) -> float:
    """Of the likelihood ratio against 0, for an infinite parameter."""
    return _tabulate(fit, j, [0.0])[0.0]


def amend_table(fit: Fitted, columns: dict[str, Floats], level: float, order: Indices) -> None:
    """Put the signed root of the likelihood ratio, and its interval, where Wald's have no value.

    The table's rows are the parameters at `order`.
    """
    from scipy.special import ndtr

    assert fit.spec.limit is not None
    affected = fit.spec.limit.affected[order]
    columns["ci_lower"][affected], columns["ci_upper"][affected] = -np.inf, np.inf
    for row in np.flatnonzero(np.isin(order, infinite_effects(fit))):
        j = int(order[row])
        columns["z"][row] = _tabulate(fit, j, [0.0, *[level] * (fit.rows is not None)])[0.0]
        columns["p_value"][row] = 2 * ndtr(-abs(columns["z"][row]))
        columns["ci_lower"][row], columns["ci_upper"][row] = interval(fit, j, level)


def tabulate_all(fit: Fitted, likelihood_of: Callable[[Model], Any] | None = None) -> None:
    """Record all that a summary needs, for a fit that will not have its rows."""
    for j in infinite_effects(fit):
        _tabulate(fit, j, [*TABULATED], likelihood_of)


@np.errstate(all="ignore")
def _tabulate(
    fit: Fitted, j: int, levels: list[float], likelihood_of: Callable[[Model], Any] | None = None
) -> dict[float, float]:
    """`fit.one_sided[j]`, with these levels; that of 0 stands for the signed root."""
    assert fit.spec.limit is not None
    known = fit.one_sided.setdefault(j, {})
    if wanted := [level for level in levels if level not in known]:
        original = source(fit, [name := fit.param_names[j]])
        at, sign = original.param_names.index(name), fit.spec.limit.signs[j]
        profile = _Profile(original, at, sign, likelihood_of)
        for level in wanted:
            known[level] = profile.end(normal_quantile(level)) if level else profile.root_at_zero()
        stiff = fit_stiff(fit) if fit.rows is not None and j < fit.spec.n_coef else None
        if stiff is not None and np.isfinite(stiff.coef[j]):
            coef, se = sign * stiff.coef[j], stiff.se[j]
            for level in wanted:
                own = coef - normal_quantile(level) * se if level else max(coef / se, 0.0)
                known[level] = float(sign * min(sign * known[level], own))
    return known


class _Profile:
    """The fall from the supremum, as theta[j] comes back a distance `back` towards 0 and beyond."""

    def __init__(
        self, fit: Fitted, j: int, sign: float, likelihood_of: Callable[[Model], Any] | None = None
    ) -> None:
        model, theta, limit = fit.spec, fit.estimate.theta, fit.spec.limit
        assert limit is not None
        jacobian, directions = model.jacobian(theta), limit.directions
        self.j, self.sign, self.far = j, sign, model.to_reported(theta)[j]
        self.unit = jacobian[j, j]
        if np.count_nonzero(jacobian[j]) > 1:  # an intercept, which mixes standardised parameters
            model, theta = model.unstandardised(), model.to_reported(theta)
            directions, self.unit = directions @ jacobian.T, 1.0
        if likelihood_of is None:
            likelihood = model.likelihood(fit.cohort, fit.n_threads, fit.estimate)
        else:
            likelihood = likelihood_of(model)
        self.evaluate = Ridge(defined(likelihood), 0.0, DAMPING * total_weight(likelihood))
        self.held = np.isin(model.param_names, list(model.fixed)) | (np.arange(len(theta)) == j)
        direction = directions[abs(directions[:, j]).argmax()]
        self.theta, self.way_back = theta, direction / direction[j] * -self.sign
        # Another predictor, such as a cure fraction, may be able to explain the same rows. Far out
        # it has no slope, so a limit is checked from a start where it is not.
        self.neutral = None
        if model.encoding.predictors and len(directions) > 1:
            travelled = (theta - model.rough_start())[limit.at] * (directions[:, j] == 0)
            self.neutral = theta - travelled @ directions
        self.supremum, self.effect = self.evaluate(theta, 0).value, design_effect(fit)
        self.solved: dict[float, Floats] = {}
        self.fall = cache(self._fall)
        self.fit, self.is_doubted = fit, _may_be_absorbed(fit)

    def root_at_zero(self) -> float:
        if (fall := self.fall(back := self.sign * self.far / self.unit)) == 1 / NO_FALL:
            # A nonparametric baseline may not follow so long a step, so come nearer first.
            self._own_end(normal_quantile(0.95))
            fall = self._fall(back)
        root = self.sign * math.sqrt(2 * np.fmax(fall, NO_FALL))  # a failed refit proves nothing
        return level_profile.weakened(self.fit, self.j, root) if self.is_doubted else root

    def end(self, z: float) -> float:
        end, profile = self._own_end(z), self.fit.variance.profile
        if profile is None or not self.is_doubted:
            return end
        expand = level_profile.reported(self.fit.spec, self.j)
        low, high = level_profile.limits(profile, expand, z * self.effect**0.5)
        return float(np.fmin(end, low) if self.sign > 0 else np.fmax(end, high))

    def _own_end(self, z: float) -> float:
        from scipy.optimize import brentq

        def excess(back: float) -> float:  # nearly linear, where the tail is exponential
            return math.log(self.fall(back) / (z * z / 2))

        known = (back for back in self.solved if excess(back) < 0)
        inside = max([self._along_the_direction(z * z / 2), *known])
        if not excess(inside) <= 0:  # a refit cannot lose, so it failed, and proves no bound
            return -self.sign * math.inf
        step = max(-1.2 * excess(inside), 0.05) if excess(inside) > -4 else 1.0
        for _ in range(MAX_DOUBLINGS):
            if excess(outside := inside + step) > 0:
                back = brentq(excess, inside, outside, xtol=1e-7)
                if self.neutral is not None:
                    start = self.neutral + back * self.way_back
                    if self._refitted(start)[1] < 0.99 * self.fall(back):
                        break
                return float(self.far - self.sign * back * self.unit)
            inside, step = outside, 2 * step
        return -self.sign * math.inf

    def _along_the_direction(self, fall: float) -> float:
        """Nearly where the likelihood has fallen so far with nothing refitted, which is sooner."""
        inside, outside = 0.0, abs(self.theta[self.j]) + 8.0
        while outside - inside > 0.25:
            back = (inside + outside) / 2
            value = self.evaluate(self.theta + back * self.way_back, 0).value
            if self.supremum - value < fall * self.effect:
                inside = back
            else:
                outside = back
        return inside

    def _fall(self, back: float) -> float:
        nearest = min(self.solved, key=lambda known: abs(known - back), default=0.0)
        starts = [self.theta + back * self.way_back]
        if nearest:
            starts.append(self.solved[nearest] + (back - nearest) * self.way_back)
        start = max(starts, key=lambda theta: np.fmax(self.evaluate(theta, 0).value, -np.inf))
        best, fall = self._refitted(start)
        if fall != 1 / NO_FALL:
            self.solved[back] = best
        return fall

    def _refitted(self, start: Floats) -> tuple[Floats, float]:
        limits = {"max_iter": 50, "tolerance": 1e-4, "max_flat": 0}
        optimum = maximize_holding(self.evaluate, start, self.held, **limits)
        fall = (self.supremum - optimum.value) / self.effect
        return optimum.params, min(max(fall, NO_FALL), 1 / NO_FALL)


def _may_be_absorbed(fit: Fitted) -> bool:
    """Whether this is Cox's cure model, and some subjects' odds of cure run to 0."""
    model, limit = fit.spec, fit.spec.limit
    if model.has_density or fit.variance.profile is None or "cure" not in model.encoding.predictors:
        return False
    assert limit is not None
    travelled = (fit.estimate.theta - model.rough_start())[limit.at] @ limit.directions
    return bool((logit_design(model, fit.cohort) @ travelled < -LEAK * abs(travelled).max()).any())
