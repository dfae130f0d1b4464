"""The variance of a frailty fit whose groups are few, so that the frailty's sd is imprecise.

Let V be the variance of the coefficients and intercepts given v = sd^2 and the baseline's shape,
which follows v in S = dV/dv se(v) / sqrt(2). Then c'Vc has (c'Vc / c'Sc)^2 degrees of freedom
(Satterthwaite 1946, Biometrics 2). Maximum likelihood also underestimates sd, and V is moved by one
scoring step of the restricted likelihood, which adds log|V| / 2 (Cox and Reid 1987, JRSS B 49). For
G equal groups of normal times and p coefficients between them, these give the exact t test on G - p
degrees of freedom.

The shapes are left out of V as the restricted likelihood leaves them: a spline's weight near 0 has
an information that changes wildly, yet costs no degree of freedom.

An estimate of 0 is no surer than any other, so it has both adjustments too. The likelihood is still
falling there, so the step starts from that slope, and se(v) comes from the expected information.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._typing import Floats, Indices
from icfast.models.base import Model
from icfast.models.estimate import Estimate
from icfast.models.variance import Moments, Variance, excess

# From these numbers of groups on, each adjustment would widen an interval by only 1% to 3%.
FOR_DEGREES, FOR_RESTRICTION = 100, 30
SLIGHT = 0.05  # an sd under which a group's effect, given its rows, is nearly normal


def frailty_variance(model: Model, likelihood: Any, estimate: Estimate) -> Variance:
    assert estimate.effects is not None
    theta, cov, n_groups = estimate.theta, estimate.cov, estimate.effects.n_groups
    sd, se = theta[-1], cov[-1, -1] ** 0.5
    (moving,) = np.nonzero((cov.diagonal() > 0)[:-1] & (theta != 0)[:-1])
    free = moving[model.is_location[moving]]
    if n_groups >= FOR_DEGREES or not (se and len(free)):
        return Variance(cov)
    if sd:
        error, score, step = 2 * sd * se, 0.0, min(0.01 * se, sd / 2)
        ends = sd + step, sd - step
    elif (information := _information_at_zero(likelihood, theta)) > 0:
        error, score = information**-0.5, -0.5 / se**2
        ends = (0.001 * error) ** 0.5, 0.0
    else:
        return Variance(cov)
    at, run = np.ix_(free, free), ends[0] ** 2 - ends[1] ** 2
    path = _path(likelihood, estimate, moving, ends)
    above, below = (likelihood(point).information[at] for point in path)
    given = np.linalg.inv((above + below) / 2)
    relative, change = given @ (below - above) * error / (2**0.5 * run), np.zeros_like(cov)
    change[at] = relative @ given
    left = max(1 - (relative * relative.T).sum(), 1 / n_groups)  # of the information about sd
    moments = Moments.of(cov, change[None] / left**0.5)
    if n_groups >= FOR_RESTRICTION:
        return Variance(
            cov, "inverse information, Satterthwaite degrees of freedom", False, moments
        )
    # Only the directions in which the variance grows with sd, so that it stays positive.
    rise = max(relative.trace() + 2**0.5 * score * error, 0.0) / left
    growth = np.zeros_like(cov)
    growth[at] = rise * excess(change[at], 0 * given, cov[at])
    method = "restricted likelihood for few groups, Satterthwaite degrees of freedom"
    return Variance(cov + growth, method, False, moments)


def _path(likelihood: Any, estimate: Estimate, free: Indices, sds: tuple[float, float]) -> Floats:
    """theta at these two, with the other parameters at their best, to first order."""
    theta, cov = estimate.theta, estimate.cov
    if theta[-1]:
        return theta + np.outer(np.subtract(sds, theta[-1]), cov[-1] / cov[-1, -1])
    path = np.array([np.append(theta[:-1], sd) for sd in sds])  # at 0 they move only with sd^2
    above, below = (likelihood(point, 1).gradient[free] for point in path)
    path[0, free] += cov[np.ix_(free, free)] @ (above - below)
    return path


def _information_at_zero(likelihood: Any, theta: Floats) -> float:
    """The expected information about v: half the sum of the squares of the groups' own about b."""
    own = 1 / likelihood.moments(np.append(theta[:-1], SLIGHT)).variance - 1 / SLIGHT**2
    return float(np.square(np.fmax(own, 0.0)).sum() / 2)
