import datetime
import itertools
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import CensoredData

from icfast.inputs.bounds import read_bounds
from icfast.inputs.messages import name_rows
from icfast.inputs.numbers import as_floats
from icfast.inputs.reading import read_cohort

inf, nan = np.inf, np.nan


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 3],
        (1.0, pd.NA, Decimal(3)),
        [np.float32(1), np.ma.masked, 3],
        np.array([1, nan, 3], dtype=">f4"),
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        {"a": 1, "b": None, "c": 3}.values(),
        *(
            pd.Series([1, None, 3], dtype=dtype)
            for dtype in ("Int8", "Float64", "int64[pyarrow]", object, "category", "Sparse")
        ),
        pd.array([1, None, 3]),
        pl.Series([1, None, 3]),
        pl.Series([Decimal(1), None, Decimal(3)]),
        pa.array([1, None, 3]),
    ],
)
def test_every_spelling_of_missing_is_nan(values):
    assert_array_equal(as_floats(values, "x"), np.array([1, nan, 3]), strict=True)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.5, "2"], "x holds text, such as '2', in row 1"),
        ("1", "text"),
        (pd.Series([1, "?"], index=["a", "b"]), "row 'b'"),
        (pd.Series(["1"], dtype="string[pyarrow]"), "text"),
        (pl.Series(["1"]), "text"),
        ([datetime.date(2020, 1, 1)], "dates"),
        (pd.Series(pd.date_range("2020", periods=2, tz="UTC")), "dates"),
        (pl.Series([datetime.date(2020, 1, 1)]), "dates"),
        (pd.Series(pd.to_timedelta([1], "D")), "durations"),
        ([np.timedelta64(1, "D")], "durations"),
        ([1j], "complex"),
        ([[1, 2], [3]], "equal length"),
        ({1, 2}, "not numbers"),
    ],
)
def test_what_is_not_a_number_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        as_floats(values, "x")


def canonical(lower, upper, positive):
    """The rules, for one row; None where it is refused."""
    if np.isnan(lower) and np.isnan(upper):
        return None
    lower, upper = -inf if np.isnan(lower) else lower, inf if np.isnan(upper) else upper
    if lower > upper or lower == inf or upper == -inf:
        return None
    if positive and (upper <= 0 or -inf < lower < 0):
        return None
    return (0.0 if positive and lower <= 0 else lower), upper


@pytest.mark.parametrize("positive", [True, False])
@pytest.mark.parametrize("size", [1, 67])
def test_every_pair_of_special_bounds(positive, size):
    specials = [nan, -inf, -1.0, -0.0, 0.0, 5e-324, 1.0, inf]
    for pair in itertools.product(specials, repeat=2):
        lower, upper = np.full(size, 1.0), np.full(size, 2.0)
        lower[size // 2], upper[size // 2] = pair
        lower.flags.writeable = upper.flags.writeable = False
        if (expected := canonical(*pair, positive)) is None:
            with pytest.raises(ValueError, match=f"row {size // 2}\\."):
                read_bounds(lower, upper, positive=positive)
        else:
            found = np.array(read_bounds(lower, upper, positive=positive))[:, size // 2]
            assert found.tobytes() == np.array(expected).tobytes()


def test_clean_bounds_are_not_copied_and_shapes_broadcast():
    lower, upper = np.array([0.0, 1.0]), np.array([1.0, inf])
    assert read_bounds(lower, upper, positive=True)[0] is lower
    assert read_bounds(None, 2, positive=True) == (0, 2)
    assert read_bounds(lower[:, None], [2, 3, 4], positive=True)[1].shape == (2, 3)
    with pytest.raises(ValueError, match="shape"):
        read_bounds(lower, [2, 3, 4], positive=True)
    with pytest.raises(ValueError, match="indexes"):
        read_bounds(pd.Series(lower), pd.Series(upper)[::-1], positive=True)


@pytest.mark.parametrize(
    ("lower", "upper", "expected", "positive"),
    [
        ([0, -inf, 1], [1, 2, 3], [0, 0, 1], True),
        ([0, nan, -1], [1, 2, 3], [0, -inf, -1], False),
        ([0, 0, 0, 1], [0, 2, inf, 3], [0, -inf, -inf, 1], False),
    ],
)
def test_the_data_can_choose_the_time_line(lower, upper, expected, positive):
    cohort, _ = read_cohort(lower, upper, positive=None)
    assert cohort.positive is positive
    assert_array_equal(cohort.lower, expected)
    assert_array_equal(read_bounds(lower, upper, positive=None)[0], expected)


def test_censored_data_is_refused():
    with pytest.raises(ValueError, match="CensoredData"):
        read_cohort(CensoredData(uncensored=[1]), None, positive=True)


def test_rows_are_named():
    assert name_rows(np.arange(415) >= 0) == "rows 0, 1, 2 and 412 more"
    assert name_rows([1], pd.MultiIndex.from_tuples([("a", 1), ("b", 2)])) == "row ('b', 2)"
    assert name_rows(np.eye(2, dtype=bool)) == "rows (0, 0) and (1, 1)"


def test_arrays_need_numpy_alone():
    code = (
        "import sys; from icfast.inputs.reading import read_cohort;"
        "read_cohort([1, None], [2, 3], [[1], [2]], counts=[1, 2], positive=True)[1].encode([1]);"
        "assert not {'pandas', 'scipy', 'polars', 'formulaic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
