"""The kernels' sums and the strata's products, against plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from icfast._kernels.scans.missing_sums import residual_sums
from icfast.omics.blocks import Packed, Sparse, dense_block
from icfast.omics.stratified import product_with_cov


def stored(values, kind):
    if kind == "packed":
        codes = np.select([values == 0, values == 1, values == 2], [3, 2, 0], 1)
        codes = np.pad(codes, ((0, -len(codes) % 4), (0, 0)))
        return np.asfortranarray(sum(codes[k::4] << 2 * k for k in range(4)), np.uint8)
    return (np.nan_to_num(values, nan=-127) if kind == "int8" else values).astype(kind)


@pytest.mark.parametrize("kind", ["packed", "int8", "float32", "float64"])
@pytest.mark.parametrize(("width", "n_strata"), [(8, 1), (16, 1), (16, 3), (24, 1)])
def test_sums_over_missing_values_at_any_density(kind, width, n_strata):
    rng, n, n_padded = np.random.default_rng(0), 8_301, 8_320
    rates = np.array([0, 0.001, 0.05, 0.5, 1])
    values = np.where(rng.random((n, 5)) < rates, np.nan, rng.integers(0, 3, (n, 5)))
    table, strata = rng.normal(size=(n_padded, width)), rng.integers(0, n_strata, n_padded)
    coef, levels = rng.normal(size=(5, width)), rng.normal(size=(5, n_strata))
    features, codes = np.arange(5)[::-1].copy(), strata if n_strata > 1 else None

    found = residual_sums(stored(values, kind), features, table, codes, coef, levels)

    e = (levels[:, strata] - coef @ table.T)[:, :n] * np.isnan(values[:, features].T)
    expected = np.c_[e @ table[:n, 0], e**2 @ table[:n, 1]]
    assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("kind", ["packed", "int8", "float32", "float64", "sparse"])
def test_sums_within_groups_whose_rows_share_samples(kind):
    rng, n, m = np.random.default_rng(0), 203, 19
    values = np.where(rng.random((n, m)) < np.arange(m) / 25, np.nan, rng.integers(0, 3, (n, m)))
    samples = np.sort(rng.integers(0, n, 400))
    groups, counts = rng.integers(0, 90, 400), rng.uniform(1, 3, 400)
    members = sparse.csc_array((counts, groups, np.searchsorted(samples, np.arange(n + 1))))
    lines, powers = rng.normal(size=(3, 400)), np.array([4, 1, 2])
    if kind == "sparse":
        block = Sparse(sparse.csc_array(values))
    else:
        held = stored(values, kind)
        block = Packed(held, n) if kind == "packed" else dense_block(held)

    found = block.within(members, lines, powers, np.isnan(values).sum(axis=0))

    x = pd.DataFrame(values[samples])
    totals, sizes = (
        each.mul(counts, axis=0).groupby(groups).transform("sum") for each in (x, x.notna())
    )
    d = (x - totals / sizes).fillna(0.0).to_numpy()
    assert_allclose(found.T, [line @ d**k for line, k in zip(lines, powers, strict=True)], 1e-10)


@pytest.mark.parametrize("n_shared", [0, 3])
def test_products_with_the_covariance_of_many_strata(n_shared):
    rng, strata = np.random.default_rng(0), np.r_[[-1] * n_shared, np.arange(200) // 2].astype(int)
    is_own = (strata < 0) | (strata == np.arange(1000)[:, None] % 100)
    scores, is_free = rng.normal(size=is_own.shape) * is_own, np.arange(len(strata)) % 7 != 1
    cov = np.linalg.pinv((scores * is_free).T @ (scores * is_free)) * np.outer(is_free, is_free)
    among = np.arange(0, len(strata), 2)
    rows = rng.normal(size=(5, len(strata)))
    assert_allclose(product_with_cov(cov, strata)(rows), rows @ cov, atol=1e-12)
    found = product_with_cov(cov, strata, among)(rows[:, among])
    assert_allclose(found, rows[:, among] @ cov[np.ix_(among, among)], atol=1e-12)
