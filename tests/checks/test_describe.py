import numpy as np
import pandas as pd
import pytest

import icfast
from tests.cohorts import visit_cohort


def test_kinds():
    table = icfast.describe([0, None, 1, 2, 3, 0], [2, 1, 4, 2, None, np.inf])
    assert table.loc["all"].tolist() == [6, 1, 2, 1, 1, 1, 3, 3, 3, 3, 3]


def test_counts_are_repeated_rows_and_widths_are_numpy_quantiles():
    lower, upper, X = visit_cohort(100, 1)
    frame = pd.DataFrame({"l": lower, "u": upper, "g": X[:, 0] > 0, "n": np.arange(100) % 4})
    repeated = frame.loc[frame.index.repeat(frame["n"])]
    table = icfast.describe("l", "u", by="g", data=frame, counts="n")
    pd.testing.assert_frame_equal(table, icfast.describe("l", "u", by="g", data=repeated))
    widths = repeated.query("g and 0 < l < u < inf").eval("u - l")
    np.testing.assert_allclose(table.iloc[1, -5:], np.quantile(widths, np.arange(5) / 4))


def test_missing_groups_are_refused():
    with pytest.raises(ValueError, match="by has missing values in row 1"):
        icfast.describe([1, 2], [3, 4], by=["a", None])
