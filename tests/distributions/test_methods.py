import pickle
import subprocess
import sys

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate

import icfast
from icfast.distributions import generic

HAZARDS = np.array([1e-100, 1e-12, 0.01, 0.7, 5.0, 60.0, 250.0])
TIMES_METHODS = ("survival", "cdf", "hazard", "cumulative_hazard", "restricted_mean")


def test_curves_against_mpmath(family):
    for point in family.points:
        d = family.at(point)
        times = d._inverse_cumulative_hazard(HAZARDS)
        with mp.workdps(150):
            cdf, survival = np.array([family.tails(mp.mpf(t), *point) for t in times]).T
            density = np.array([mp.exp(family.log_prob(*[mp.mpf(t)] * 2, *point)) for t in times])
        assert_allclose(d.cdf(times), cdf.astype(float), rtol=1e-11)
        assert_allclose(d.survival(times), survival.astype(float), rtol=1e-10)
        assert_allclose(d.hazard(times), (density / survival).astype(float), rtol=1e-11)
        assert_allclose(d.cumulative_hazard(times), HAZARDS, rtol=1e-10)
        assert_allclose(d.quantile(cdf[:5].astype(float)), times[:5], rtol=1e-10)
        assert_allclose(generic.invert_cumulative_hazard(d, HAZARDS), times, rtol=1e-10)


def test_ends(family):
    d = family.at(family.points[0])
    origin = 0 if d.positive else -np.inf
    assert_array_equal(d.survival([-np.inf, origin, np.inf]), [1, 1, 0])
    assert_array_equal(d.quantile([0, 1]), [origin, np.inf])
    assert_allclose(d.restricted_mean([origin, np.inf]), [origin, d.mean()], atol=1e-15)
    assert d.hazard(-np.inf) == 0
    assert not np.isnan(d.hazard([origin, 1e-320, 1e300, np.inf])).any()


def test_hazard_at_zero_and_far_out():
    for cls in (icfast.Weibull, icfast.LogLogistic):
        assert_array_equal(cls([0.5, 1, 2], 4).hazard(0), [np.inf, 0.25, 0])
    assert_allclose(icfast.Weibull(3, 1).hazard(1e50), 3e100)
    assert_allclose(icfast.LogLogistic(3, 1).hazard(1e200), 3e-200)
    assert_allclose(icfast.Normal(0, 1).hazard(1e9), 1e9, rtol=1e-15)
    assert_allclose(icfast.LogNormal(0, 1e-6).hazard(np.e), 1e12 / np.e, rtol=1e-11)


def test_closed_forms_agree_with_quadrature(family):
    for point in family.points:
        d = family.at(point)
        times = np.append(d._inverse_cumulative_hazard(HAZARDS), np.inf)
        with np.errstate(all="ignore"):
            wanted = generic.restricted_mean(d, times)
        atol = 0 if d.positive else 1e-12
        assert_allclose(d.restricted_mean(times), wanted, rtol=1e-11, atol=atol)
        assert_allclose(d.mean(), wanted[-1], rtol=1e-11, atol=atol)


def test_heavy_tails():
    assert_allclose(icfast.LogLogistic(1, 2).restricted_mean(1e9), 2 * np.log1p(5e8), rtol=1e-12)
    assert_allclose(icfast.LogLogistic(0.5, 1).restricted_mean(9), 6 - 2 * np.log(4), rtol=1e-12)
    assert icfast.LogLogistic(1, 2).mean() == np.inf
    slow = icfast.LogLogistic(1.002, 2)  # a quarter of its mean lies past the largest double
    with np.errstate(all="ignore"):
        assert_allclose(generic.restricted_mean(slow, np.array(np.inf)), slow.mean(), rtol=1e-9)
    flat = icfast.Weibull(0.004, 1)
    assert_allclose(flat.restricted_mean(2), integrate.quad(flat.survival, 0, 2)[0], rtol=1e-8)


def test_given(family):
    d = family.at(family.points[0])
    start, t, later = d.quantile([0.3, 0.6, 0.9])
    rest = d.given(start)
    assert_allclose(rest.survival([start - 0.1, start, t, np.inf]), [1, 1, 0.4 / 0.7, 0])
    assert_allclose(rest.quantile([0, 0.3 / 0.7]), [start, t])
    assert_allclose(rest.hazard([start - 0.1, t]), [0, d.hazard(t)])
    assert_allclose(np.exp(rest.log_prob([None, None, t], [start, t, later])), [0, 3 / 7, 3 / 7])
    assert_allclose(rest.mean(), start + (d.mean() - d.restricted_mean(start)) / 0.7, rtol=1e-11)
    area = integrate.quad(rest.survival, start, t)[0]
    assert_allclose(rest.restricted_mean([start - 0.1, t]), [start - 0.1, start + area])
    assert_allclose(rest.given(t).cdf(later), 0.75)
    soon = start + 1e-13
    assert_allclose(rest.cdf(soon), d.hazard(start) * (soon - start), rtol=1e-9)
    assert_allclose(rest.sample(5, rng=1), d.sample(5, lower=start, rng=1))

    point, step = np.array(family.points[0]), 1e-6
    moves = step * np.eye(len(point))
    above, below = (family.at((point + move).T).given(start) for move in (moves, -moves))
    slope = (above.log_prob(t, later) - below.log_prob(t, later)) / (2 * step)
    assert_allclose(rest.log_prob_grad(t, later)[1], slope, atol=1e-8)


def test_given_far_in_the_tail():
    rest = icfast.Weibull(1, 2).given([0, 4000])
    assert_allclose(rest.mean(), [2, 4002], rtol=1e-12)
    assert_allclose(rest[1].survival(4002), np.exp(-1), rtol=1e-10)
    assert_allclose(icfast.Normal(3, 1).given([-np.inf, -1e30, -10]).mean(), 3, rtol=1e-12)
    assert rest[:, None].survival([1, 2, 3]).shape == (2, 3)


def test_scalars_give_scalars_and_arrays_broadcast(family):
    point = family.points[0]
    k, single = len(point), family.at(point)
    rows = family.at([np.full((3, 1), point[0]), *point[1:]])
    assert (single.batch_shape, rows.batch_shape, rows[1:, 0].batch_shape) == ((), (3, 1), (2,))
    for name in (*TIMES_METHODS, "quantile"):
        value = getattr(single, name)(0.5)
        assert isinstance(value, float)
        assert_allclose(getattr(rows, name)([0.5, 0.5]), np.full((3, 2), value), strict=True)
        assert getattr(single, name)([]).shape == (0,)
        assert getattr(single.given([0.1, 0.2])[:, None], name)([0.5] * 3).shape == (2, 3)
    assert all(
        isinstance(x, float) for x in (single.mean(), single.log_prob(1, 2), single.sample())
    )
    terms = rows.log_prob_hess([1, 1], 2)
    assert [term.shape for term in terms] == [(3, 2), (3, 2, k), (3, 2, k, k)]
    for term, one in zip(terms, single.log_prob_hess(1, 2), strict=True):
        assert_allclose(term[2, 1], one, rtol=1e-13)
    assert single.log_prob([], []).shape == single.sample(0).shape == (0,)


def test_awkward_arrays_give_the_clean_result():
    table = np.asfortranarray(np.arange(1.0, 13).reshape(3, 4))
    clean = icfast.Weibull(2, table.copy("C")).log_prob(table.copy("C"), np.inf)
    assert_array_equal(icfast.Weibull(2, table).log_prob(table.astype("f4"), None), clean)
    assert_array_equal(icfast.Weibull(2, table).cumulative_hazard(table), -clean)
    column = icfast.Weibull(2, pd.Series([1, 5, 9]))
    assert_allclose(column.log_prob(table[:, 0], [pd.NA, np.nan, None]), clean[:, 0])


def test_parameters_cannot_change():
    scale = np.array([1.0, 2.0])
    d = icfast.Weibull(1.5, scale)
    scale[0] = -1
    copy = pickle.loads(pickle.dumps(d))
    assert repr(copy) == repr(d) == "Weibull(shape=1.5, scale=[1., 2.])"
    assert repr(d[1].given(3)) == "Weibull(shape=1.5, scale=2.0).given(3.0)"
    with pytest.raises(ValueError, match="read-only"):
        copy.scale[0] = -1
    with pytest.raises(AttributeError, match="read-only"):
        d.shape = -1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: icfast.Weibull([1, 0, np.nan], 1), "shape must be positive.*rows 1 and 2"),
        (lambda d: icfast.Normal(np.inf, 1), "mu must be finite"),
        (lambda d: icfast.Normal([1, 2], [1, 2, 3]), r"mu \(2,\), sigma \(3,\)"),
        (lambda d: d.survival([1, 2, 3]), r"d\[:, None\]"),
        (lambda d: d.survival([1, None]), "t must be a time.*row 1"),
        (lambda d: d.quantile(50), "q must be a probability"),
        (lambda d: d.log_prob([1, 3], 2), "greater than upper in row 1"),
        (lambda d: d.log_prob(1, 2, n_threads=0), "n_threads"),
        (lambda d: d.sample(3), "size must be"),
        (lambda d: d.sample(2.5), "size must be"),
        (lambda d: d.given(np.inf), "time given"),
        (lambda d: d.given(3).sample(upper=2), "later than the time given"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(icfast.Weibull(1.5, [1, 2]))


def test_only_numpy_is_imported():
    code = (
        "import sys, icfast; d = icfast.LogNormal(0, 1); d.log_prob_hess(1, 2); d.survival(1); "
        "d.sample(3, 1, 2); assert not {'scipy', 'pandas', 'formulaic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_normal_quantiles_and_hazards_against_mpmath():
    d = icfast.Normal(0, 1)
    z = np.r_[-37, -20, -8:8:0.7, 30, 1e3, 1e9, 1e11]
    with mp.workdps(340):
        survival = [mp.ncdf(-mp.mpf(x)) for x in z]
        cumulative = np.array([-mp.log(s) for s in survival], float)
        hazard = np.array([mp.npdf(x) / s for x, s in zip(z, survival, strict=True)], float)
    assert_allclose(d._inverse_cumulative_hazard(cumulative), z, rtol=1e-15, atol=4e-16)
    assert_allclose(d.hazard(z), hazard, rtol=1e-13)  # z^2 / 2 is rounded
    assert d.quantile(0.5) == 0
    assert_allclose(d.quantile(5e-324), -38.467405617144344, rtol=1e-14)
