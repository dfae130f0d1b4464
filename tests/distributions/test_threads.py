import multiprocessing
import signal
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import icfast
from icfast._kernels.threads import map_blocks

LOWER = np.random.default_rng(0).exponential(3, 150_001)


def results(n_threads):
    d = icfast.LogNormal(1, 0.7)
    draws = d.sample(None, LOWER, LOWER + 1, rng=1, n_threads=n_threads)
    others = icfast.Gamma(2, 0.5), icfast.Spline([1, 2, 5], LOWER / 9, [0.5, 2])
    more = [other.sample(None, LOWER, LOWER + 1, rng=1, n_threads=n_threads) for other in others]
    return draws, *more, *d.log_prob_hess(LOWER, LOWER + 1, n_threads=n_threads)


@pytest.mark.parametrize("n_threads", [2, 3, 16, None])
def test_bit_identical_at_any_count(n_threads):
    for got, wanted in zip(results(n_threads), results(1), strict=True):
        assert_array_equal(got, wanted)


def test_draws_on_one_thread_use_no_other(monkeypatch):
    monkeypatch.setattr("icfast._kernels.threads._pool", None)
    assert len(results(1)[1]) == len(LOWER)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_survives_a_fork():
    wanted = results(2)  # so that the pool has threads before the fork
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(results, (2,)).get(timeout=60)[1], wanted[1])


def test_yields_to_ctrl_c():
    started = []

    def work(start, stop):
        started.append(start)
        if start == 4:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.001)

    # A shell that runs the tests in the background tells them to ignore Ctrl-C.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            map_blocks(work, 20_000, 1, n_threads=3)
    finally:
        signal.signal(signal.SIGINT, previous)
    count = len(started)
    time.sleep(0.05)
    assert len(started) <= count + 2 < 20_000  # each other thread may have taken one more block


@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (1, -1)])
def test_curves_in_blocks(family, shape, monkeypatch):
    first, *rest = family.points[0]
    d = family.at([(first * (1 + LOWER[:40_000] / 99)).reshape(shape), *rest])
    q = np.array([0.1, 0.7]).reshape(shape[::-1]) if len(shape) == 2 else 0.3
    t = d.quantile(q)
    survival = d.survival(t)
    assert_allclose(survival, np.broadcast_to(1 - q, t.shape), rtol=1e-12)
    monkeypatch.setenv("ICFAST_NUM_THREADS", "1")
    assert_array_equal(d.survival(d.quantile(q)), survival)
