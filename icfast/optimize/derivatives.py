"""Exact derivatives of small maps by a complex step (Squire and Trapp 1998, SIAM Review 40)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from icfast._typing import Floats

BLOCK_CELLS = 1 << 16  # at a time, as thousands of strata would otherwise take gigabytes


def complex_step(function: Callable[[Any], Any], at: Floats) -> Floats:
    """The Jacobian, to rounding, of a function that maps the last axis of a complex array."""
    n = len(at)
    if n * n <= BLOCK_CELLS:
        return function(at + 1e-100j * np.eye(n)).imag.T * 1e100
    size = 1 + BLOCK_CELLS // n
    steps = (1e-100j * np.eye(min(size, n - first), n, first) for first in range(0, n, size))
    return np.concatenate([function(at + each).imag * 1e100 for each in steps]).T
