import numpy as np
import pytest

from icfast._kernels.scans.missing_sums import residual_sums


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
    np.testing.assert_allclose(found, expected, rtol=1e-11)
