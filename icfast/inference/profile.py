"""Profile-likelihood intervals: the values of psi with 2 (l(estimate) - l_p(psi)) <= z^2.

Venzon and Moolgavkar 1988, Applied Statistics 37. Under a robust variance the likelihood ratio is
divided by the parameter's design effect (Rao and Scott 1981, JASA 76), and z is Student's t.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from icfast._kernels.base.quadratic import transformed
from icfast.inference import frailty_sd, level_profile, one_sided
from icfast.inference.levels import t_quantile
from icfast.models.fitted import Fitted
from icfast.optimize.newton import ConvergenceError

MAX_DOUBLINGS = 20  # a limit more than a million standard errors away counts as infinite
JUMP = 1e-3  # a root that misses its target by this proportion is a break in the profile
LEVEL = 1e-7  # a profile that has fallen, then changes by less over a doubling, has levelled off


def profile_interval(fit: Fitted, name: str, level: float) -> tuple[float, float]:
    model, estimate, names, params = fit.spec, fit.estimate, fit.param_names, fit.finite_params
    if name not in names:
        raise ValueError(f"name must be one of {names}; got {name!r}.")
    if name in model.fixed:
        raise ValueError(f"{name!r} is fixed, so it has no interval. Fit again without fixing it.")
    j, jacobian = names.index(name), model.jacobian(estimate.theta)
    if model.limit is not None and model.limit.affected[j]:
        return one_sided.interval(fit, j, level)
    if frailty_sd.is_tabulated(fit, j):
        return frailty_sd.sd_interval(fit, level)
    variance, scale = jacobian[j] @ estimate.cov @ jacobian[j], jacobian[j, j]
    design_effect = jacobian[j] @ fit.variance.cov @ jacobian[j] / variance
    z = float(t_quantile(level, fit.df)[j]) * math.sqrt(design_effect)
    if np.count_nonzero(jacobian[j]) > 1:  # an intercept, which mixes standardised parameters
        model, scale = model.unstandardised(), 1.0
        estimate = estimate._replace(theta=params, cov=transformed(estimate.cov, jacobian))
    profile = model.likelihood(fit.cohort, fit.n_threads, estimate).profile(estimate, j, model.held)

    def greatest(value: float) -> float:
        return profile(estimate.theta[j] + (value - params[j]) / scale)

    floor = float(model.floors[j])
    low, high = invert_ratio(greatest, float(params[j]), math.sqrt(variance), fit.loglik, z, floor)
    if fit.variance.profile is not None:  # the search can lose a ridge that has no end
        ends = level_profile.limits(fit.variance.profile, level_profile.reported(fit.spec, j), z)
        # It also holds a parameter at its limit, and Cox's cure model hides the doubt of its tail.
        if model.limit is not None or not model.has_density:
            low, high = max(float(np.fmin(low, ends[0])), floor), float(np.fmax(high, ends[1]))
        return floor if ends[0] == -math.inf else low, math.inf if ends[1] == math.inf else high
    return low, high


def invert_ratio(
    greatest: Callable[[float], float],
    estimate: float,
    se: float,
    loglik: float,
    z: float,
    floor: float = -math.inf,
    ceiling: float = math.inf,
) -> tuple[float, float]:
    """Where the root of twice the fall from `loglik` reaches z; infinite if it never does."""
    from scipy.optimize import brentq

    @cache
    def excess(n_errors: float) -> float:
        fall = loglik - greatest(estimate + n_errors * se) if n_errors else 0.0
        if math.isnan(fall):
            raise ConvergenceError(
                f"The profile likelihood is undefined at {estimate + n_errors * se:.6g}. "
                "Use the Wald interval of summary()."
            )
        return math.sqrt(min(max(2 * fall, 0.0), 1e4 * z * z)) - z

    def limit(side: float) -> float:
        inside, outside, jumped = 0.0, side * 1.1 * z, False
        bound = floor if side < 0 else ceiling
        farthest = (bound - estimate) / se
        for _ in range(MAX_DOUBLINGS):
            outside = min(outside, farthest, key=abs)
            if excess(outside) > 0:
                outside = float(brentq(excess, inside, outside, xtol=1e-9 * z))
                if abs(excess(outside)) < JUMP * z:
                    return estimate + se * outside
                # The profile is continuous, so the search for the other parameters broke down.
                # Go on once from the nearer starts now known; beyond that nothing is excluded.
                if jumped or excess(outside) > 0:
                    break
                jumped = True
            if outside == farthest:
                return bound
            if excess(inside) > -0.99 * z and abs(excess(outside) - excess(inside)) < LEVEL * z:
                break
            inside, outside = outside, 2 * outside
        return side * math.inf

    return limit(-1.0), limit(1.0)
