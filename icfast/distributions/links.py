"""The standard variable Z of each link, in the closed forms that the families build on."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from icfast._kernels.links import Link
from icfast._typing import Floats


def special() -> ModuleType:
    """`scipy.special`, imported when first needed."""
    import scipy.special

    return scipy.special


@dataclass(frozen=True)
class Standard:
    mean: float
    hazard: Callable[[Floats], Floats]
    inverse_cumulative_hazard: Callable[[Floats], Floats]
    restricted_mean: Callable[[Floats], Floats]


def _extreme_restricted_mean(z: Floats) -> Floats:
    return np.where(z < -40, z, -np.euler_gamma - special().exp1(np.exp(z)))


def _normal_restricted_mean(z: Floats) -> Floats:
    x = np.minimum(abs(z), 40)
    overshoot = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi) - x * special().ndtr(-x)
    return np.minimum(z, 0) - overshoot


STANDARD = {
    Link.EXTREME: Standard(-np.euler_gamma, np.exp, np.log, _extreme_restricted_mean),
    Link.LOGISTIC: Standard(
        0.0,
        lambda z: 1 / (1 + np.exp(-z)),
        lambda hazard: hazard + np.log(-np.expm1(-hazard)),
        lambda z: -np.logaddexp(0, -z),
    ),
    Link.NORMAL: Standard(
        0.0,
        lambda z: math.sqrt(2 / math.pi) / special().erfcx(z * math.sqrt(0.5)),
        lambda hazard: -special().ndtri_exp(-hazard),
        _normal_restricted_mean,
    ),
}
