"""Builds the example extension outside the package, with wrappers for the whole interface."""

import importlib.machinery
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import icfast
from tests import expected

WRAPPERS = """
from icfast cimport cython_api as ic

def scalar(int family, double lower, double upper, double[::1] params):
    return ic.log_prob(<ic.Family>family, lower, upper, &params[0])

def arrays(int code, double[::1] a, double[::1] b, double[:, ::1] params, double[::1] uniform,
           double[:, ::1] out, double[:, ::1] grad):
    cdef ic.Family family = <ic.Family>code
    cdef Py_ssize_t n = len(a), stride = params.shape[1] if len(params) > 1 else 0
    with nogil:
        ic.log_prob_array(family, n, &a[0], &b[0], &params[0, 0], stride, &out[0, 0])
        ic.log_prob_grad_array(
            family, n, &a[0], &b[0], &params[0, 0], stride, &out[1, 0], &grad[0, 0]
        )
        ic.draw_array(family, n, &a[0], &b[0], &params[0, 0], stride, &uniform[0], &out[2, 0])
"""


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    root = Path(__file__).parents[2]
    example = root / "examples" / "cython_extension"
    snippet = (root / "docs/cython.md").read_text("utf-8").split("```cython\n")[1].split("```")[0]
    shutil.copy(example / "setup.py", folder)
    source = "weibull_cohort.pyx"
    (folder / source).write_text((example / source).read_text() + snippet + WRAPPERS)
    env = os.environ | {"PYTHONPATH": str(Path(icfast.__file__).parents[1]), "CFLAGS": "-O0"}
    build = [sys.executable, "setup.py", "build_ext", "--inplace"]
    subprocess.run(build, cwd=folder, env=env, check=True)
    spec = importlib.machinery.PathFinder.find_spec("weibull_cohort", [str(folder)])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def arrays(outside, code, lower, upper, params):
    n, k = len(lower), params.shape[1]
    out, grad, uniform = np.zeros((3, n)), np.zeros((n, k)), np.random.default_rng(0).random(n)
    outside.arrays(code, lower.copy(), upper.copy(), params.copy(), uniform, out, grad)
    return *out, grad


def test_the_documented_snippet(outside):
    survival = np.exp(-((np.array([2, 5]) / 4) ** 1.5))
    assert outside.between(2, 5) == pytest.approx(np.log(survival[0] - survival[1]), rel=1e-13)


def test_the_example(outside):
    lower, upper, _ = expected.dataset("cosmesis")
    d = icfast.Weibull(1.5, 40)
    logp, grad = d.log_prob_grad(lower, upper)
    assert_allclose(outside.score(lower, upper, 1.5, 40), [logp.sum(), *grad.sum(axis=0)])
    assert_allclose(
        outside.impute(2, 5, 1.5, 40, np.random.default_rng(1)), d.sample(None, 2, 5, 1)
    )


@pytest.mark.parametrize(("code", "name"), list(enumerate(expected.LOCATION_SCALE)))
def test_tabulated_rows(outside, code, name):
    rows = expected.log_prob_rows(name)
    each = zip(rows.lower, rows.upper, rows.params.T.copy(), strict=True)
    rows.assert_log_prob([outside.scalar(code, *row) for row in each])
    logp, again, times, grad = arrays(outside, code, rows.lower, rows.upper, rows.params.T)
    rows.assert_log_prob(logp)
    rows.assert_log_prob(again)
    rows.assert_grad(grad)
    assert_allclose(
        times, getattr(icfast, name)(*rows.params).sample(None, rows.lower, rows.upper, 0)
    )


def test_shared_parameters_and_open_bounds(outside):
    lower, upper = np.tile([[np.nan, -np.inf, -0.0, 1, 2], [3, 3, 3, np.nan, 2]], 200)
    logp, *_ = arrays(outside, 1, lower, upper, np.array([[1.5, 4.0]]))
    assert_allclose(logp, icfast.Weibull(1.5, 4).log_prob(lower, upper))


def test_invalid_rows_give_nan(outside):
    lower, upper = np.array([[2, np.nan, -1, 0, np.inf, 1, 1], [1, np.nan, 1, 0, np.inf, 2, 2]])
    params = np.array([[1.0, 1.0]] * 5 + [[0, 1], [1, np.inf]])
    assert all(np.isnan(result).all() for result in arrays(outside, 1, lower, upper, params))
    assert np.isnan(outside.scalar(7, 1, 2, params[0]))
