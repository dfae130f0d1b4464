import numpy as np
import pandas as pd
import polars as pl
import pytest

import icfast

START = pd.Timestamp("2021-03-01")


def records(**visits):
    """Each subject's visits as (day, status) pairs."""
    rows = [(who, *visit) for who, own in visits.items() for visit in own]
    return pd.DataFrame(rows, columns=["id", "t", "s"])


def convert(frame, **options):
    return icfast.from_visits(frame, "id", "t", "s", **options)


def test_round_trip_in_any_order():
    schedule = icfast.Schedule([1, 2, 4, 7]).realistic(200, jitter=0.4, dropout=0.1, rng=1)
    visits = schedule.visits[schedule.visits[:, 0] > 0]
    lower, upper = icfast.simulate(icfast.Weibull(1.5, 4), icfast.Schedule(visits), rng=2)
    who, t = np.nonzero(visits > 0)[0], visits[visits > 0]
    frame = pd.DataFrame({"id": who, "t": t, "s": t >= upper[who], "age": who * 2, "lab": t})
    subjects, attended = convert(pd.concat([frame, frame[:50]]).sample(frac=1, random_state=1))
    ids = np.arange(len(lower))
    expected = pd.DataFrame({"id": ids, "lower": lower, "upper": upper, "age": 2 * ids})
    pd.testing.assert_frame_equal(subjects, expected)
    np.testing.assert_array_equal(attended, np.where(visits <= upper[:, None], visits, np.nan))


@pytest.mark.parametrize(
    "form",
    [
        lambda dates: dates,
        lambda dates: dates.astype("datetime64[s]"),
        lambda dates: dates.dt.date,
        lambda dates: dates.dt.strftime("%Y-%m-%d"),
        lambda dates: dates.dt.strftime("%Y-%m-%d").astype("category"),
        lambda dates: dates.dt.tz_localize("Asia/Tokyo"),
        lambda dates: dates - START,
    ],
)
@pytest.mark.parametrize("holder", [pd.DataFrame, pl.from_pandas, lambda f: f.to_dict("list")])
def test_dates_as_users_hold_them(form, holder):
    frame = records(b=[(21, 0)], a=[(14, 1), (7, 0)])
    frame["t0"] = form(START + pd.to_timedelta(frame["t"] * 0, "D"))
    frame["t"] = form(START + pd.to_timedelta(frame["t"], "D"))
    subjects, _ = convert(holder(frame), origin="t0", unit="weeks")
    assert subjects[["id", "lower", "upper"]].values.tolist() == [["a", 1, 2], ["b", 3, np.inf]]


def test_values_entered_once_belong_to_the_subject():
    frame = records(a=[(5, 0), (9, 1)], b=[(4, 1)])
    frame = frame.assign(t0=[None, 2, 1], arm=pd.Categorical(["x", None, "y"], ["y", "x"]))
    subjects, _ = convert(frame, origin="t0")
    assert subjects[["lower", "upper", "arm"]].values.tolist() == [[3, 7, "x"], [0, 3, "y"]]
    assert subjects["arm"].dtype == frame["arm"].dtype


@pytest.mark.parametrize(
    ("rule", "bounds"),
    [
        ("first_positive", [[1, 2], [0, 2], [1, np.inf]]),
        ("last_negative", [[3, 4], [2, np.inf], [1, np.inf]]),
        ("drop", [[1, np.inf]]),
    ],
)
def test_reversals(rule, bounds):
    frame = records(a=[(1, 0), (2, 1), (3, 0), (4, 1)], b=[(2, 0), (2, 1)], c=[(1, 0)])
    with pytest.raises(ValueError, match="subjects 'a' and 'b'"):
        convert(frame)
    subjects, attended = convert(frame, reversal=rule)
    assert subjects[["lower", "upper"]].values.tolist() == bounds
    assert np.nanmax(attended, axis=1).tolist() == [b if b < np.inf else a for a, b in bounds]


def test_positive_at_origin():
    frame = records(a=[(0, 1), (2, 1)], b=[(0, 0), (2, 1)])
    with pytest.raises(ValueError, match="origin for subject 'a'"):
        convert(frame)
    assert convert(frame, positive_at_origin="drop")[0].values.tolist() == [["b", 0, 2]]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"s": [1, 2]}, {}, "status holds 2 in row 1"),
        ({"s": ["no", "yes"]}, {}, "status holds 'no'"),
        ({"s": [0, None]}, {}, "status is missing in row 1"),
        ({"t": [1, None]}, {}, "time is missing"),
        ({"t": [1, np.inf]}, {}, "time is infinite"),
        ({"t": [-1, 2]}, {}, "earlier than the origin"),
        ({"id": ["a", None]}, {}, "id has missing"),
        ({"t": ["01/02/2021", "03/04/2021"]}, {"origin": START}, "pandas.to_datetime"),
        ({"t": START}, {}, "origin is needed"),
        ({"t": START}, {"origin": 0}, "both as dates"),
        ({"t": START}, {"origin": START.tz_localize("UTC")}, "time zone"),
        ({"t0": [0, 0.5]}, {"origin": "t0"}, "several values for subject 'a'"),
        ({"lower": 1}, {}, "Rename"),
        ({}, {"unit": "years"}, "applies to dates"),
        ({}, {"reversal": "ignore"}, "reversal must be"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(ValueError, match=message):
        convert(records(a=[(1, 0), (2, 1)]).assign(**change), **options)


def test_exact_events_and_baseline_values():
    records = pd.DataFrame(
        [
            (1, 3, 0, 5.0, 40.0),  # dies with no positive visit
            (1, 0, 0, None, 41.0),
            (2, 2, 0, 9.0, None),  # dies after a positive visit
            (2, 4, 1, 9.0, 30.0),
            (3, 6, 0, None, 35.0),
            (4, 2, 0, 2.0, 33.0),  # dies on the day of a negative visit
        ],
        columns=["id", "t", "positive", "died", "albumin"],
    )
    start, day = pd.Timestamp("2020"), pd.Timedelta(days=1)
    dated = records.assign(**{c: start + records[c] * day for c in ("t", "died")})
    for data, origin in ((records, None), (dated, start)):
        options = {"origin": origin, "exact": "died", "baseline": "albumin"}
        subjects, _ = icfast.from_visits(data, "id", "t", "positive", **options)
        expected = [[5, 5, 41], [2, 4, np.nan], [6, np.inf, 35], [2, 2, 33]]
        np.testing.assert_array_equal(subjects[["lower", "upper", "albumin"]], expected)
    with pytest.raises(ValueError, match=r"follows the exact event.*subjects 1 and 3"):
        icfast.from_visits(records.assign(died=2.5), "id", "t", "positive", exact="died")
