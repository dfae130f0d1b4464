"""The factorisation that skips zeros agrees with NumPy's dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from icfast._kernels.base.quadratic import Quadratic, transformed
from icfast.optimize.active_set import step_within_bounds
from icfast.optimize.derivatives import complex_step


@pytest.mark.parametrize("share", [0.0, 0.03, 0.2, 1.0])
@pytest.mark.parametrize("size", [1, 2, 7, 60])
def test_any_pattern_of_zeros(size, share):
    rng = np.random.default_rng(size)
    root = rng.normal(size=(size, size)) * (rng.random((size, size)) < share)
    root[size // 2] = rng.normal(size=size)  # a dense row among the sparse
    information, gradient = root @ root.T + np.eye(size), rng.normal(size=size)
    point = Quadratic(0.0, 0.0, gradient, information)
    step, gain, undamped = point.newton_step()
    assert undamped
    assert_allclose(step, np.linalg.solve(information, gradient), atol=1e-12)
    assert_allclose(gain, step @ gradient)
    assert_allclose(point.covariance(), np.linalg.inv(information), atol=1e-12)
    assert_allclose(transformed(information, root), root @ information @ root.T, atol=1e-9)


def test_separate_blocks_reach_their_bounds_together():
    rng, n = np.random.default_rng(0), 120
    roots = rng.normal(size=(n // 3, 3, 5))
    information = block_diag(*(roots @ roots.transpose(0, 2, 1)))
    gradient, room, calls = 5 * rng.normal(size=n), rng.random(n), []

    def solve(free, taken, left):
        calls.append(1)
        step = taken.copy()
        step[free] += left[free] * np.linalg.solve(information[np.ix_(free, free)], gradient[free])
        return step, None

    together = step_within_bounds(solve, room, np.ones(n, bool), information)[0]
    assert len(calls) <= 4
    assert_allclose(together, step_within_bounds(solve, room, np.ones(n, bool))[0], atol=1e-12)
    assert len(calls) > 40


def test_a_large_jacobian():
    at = np.random.default_rng(0).normal(size=700)
    found = complex_step(lambda x: np.exp(x).cumsum(axis=-1), at)
    assert_allclose(found, np.tri(700) * np.exp(at), rtol=1e-14)
