"""Products that are multiplied out directly, and coded factors, give formulaic's matrix."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose

from icfast.inputs.reading import read_cohort

N = 300
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "t": rng.uniform(1, 2, N),
        "x": rng.normal(size=N),
        "z": rng.normal(size=N).astype(np.float32),
        "k": rng.integers(0, 120, N).astype(np.int8),
        "a": rng.choice(list("pqr"), N),
        "b": rng.choice(list("stuv"), N),
        "site": rng.choice(list("ABCDEFGHIJKL"), N),
    }
)


@pytest.mark.parametrize(
    "formula",
    [
        *("x:z", "x * z * k", "a * x", "x * a * b", "b * a + x", "x:a", "a + a:b", "x + a:x"),
        *("site", "x * a + site + z", "site * x", "x + x:site", "bs(x, df=4) + site + a:z"),
        *("C(site, contr.sum) + x", "site + C(a, contr.sum)"),
    ],
)
def test_the_matrix_is_formulaics(formula):
    cohort, encoding = read_cohort("t", "t", formula, data=FRAME, positive=True)
    expected = model_matrix(formula, FRAME.astype({"z": float, "k": float})).iloc[:, 1:]
    assert encoding.names == list(expected.columns)
    assert_allclose(cohort.X, expected, rtol=1e-14)
    rows = np.arange(0, N, 7)
    part = cohort.take(rows)
    assert_allclose([part.column(j) for j in range(expected.shape[1])], cohort.X[rows].T)


def test_a_product_that_overflows_is_refused():
    with pytest.raises(ValueError, match=r"x:z.*infinite"):
        read_cohort("t", "t", "site + x:z", data=FRAME.assign(x=1e200, z=1e200), positive=True)
