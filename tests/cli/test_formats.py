"""Every type of file gives the same fit as the frame in memory."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import icfast
from tests.cli.study import BOUNDS, CSV, FORMULA, FRAME, fit_of, summary

pyreadstat = pytest.importorskip("pyreadstat")
pytest.importorskip("python_calamine")
pytest.importorskip("openpyxl")

WRITERS = {
    **dict.fromkeys(["csv", "csv.gz", "csv.bz2", "csv.xz"], pd.DataFrame.to_csv),
    "tsv": lambda frame, name: frame.to_csv(name, sep="\t"),
    "txt": lambda frame, name: frame.to_string(name, float_format=str, encoding="utf-8"),
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": lambda frame, name: frame.to_excel(name, startrow=2, startcol=1),
    "dta": lambda frame, name: frame.to_stata(name, version=118),
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
}


def saved(frame, suffix):
    WRITERS[suffix](frame, f"b.{suffix}")
    return "fit", f"b.{suffix}", *BOUNDS


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("suffix", WRITERS)
def test_the_fit_is_that_of_the_frame(suffix, seed, run):
    rng = np.random.default_rng(seed)
    frame = FRAME.sample(120, random_state=seed, ignore_index=True).replace(np.inf, np.nan)
    frame["age"] *= 10.0 ** rng.integers(-3, 4)
    for name in ("age", "arm", "site"):
        frame[name] = frame[name].mask(rng.random(len(frame)) < 0.02 * seed)
    formula, keywords = "age + arm + C(site)", {"entry": "entry", "cluster": "id"}
    options = ["--entry", "entry", "--cluster", "id", "--missing", "drop", "--save", "m.json"]
    run(*saved(frame, suffix), "--formula", formula, *options)
    found = icfast.load("m.json")
    frame["site"] = frame["site"].astype("Int64")
    expected = icfast.fit("lower", "upper", formula, data=frame, missing="drop", **keywords)
    assert found.n_dropped == expected.n_dropped
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), rtol=1e-9)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_code_for_missing_is_matched_as_a_number(suffix, run):
    command = saved(FRAME.replace(np.inf, 9999), suffix)
    assert run(*command, "--formula", FORMULA, "--na", "9999").startswith(summary())


@pytest.mark.parametrize("suffix", WRITERS)
def test_dates(suffix, run):
    days = FRAME.replace(np.inf, np.nan).assign(start=np.arange(len(FRAME)) * 3.0)
    days[["lower", "upper"]] = (30 * days[["lower", "upper"]]).round()
    dates = days.copy()
    for name in ("lower", "upper", "start"):
        since = days["start"] + days[name] * (name != "start")
        # pandas.to_timedelta rounds uninitialised memory where a float is missing, and may warn.
        dates[name] = pd.Timestamp("2019-12-30") + since * pd.Timedelta(days=1)
    options = ["--origin", "start", "--unit", "weeks", "--formula", FORMULA, "--na", "NaT"]
    days[["lower", "upper"]] /= 7
    assert run(*saved(dates, suffix), *options).startswith(summary(frame=days))


def test_dates_are_never_guessed(run, refused):
    text = "lower,upper,start\n01/02/2024,03/02/2024,01/01/2024\n02/02/2024,,01/01/2024\n"
    command = fit_of(text, "--family", "exponential", formula="")
    assert "--date-format" in refused(*command, "--origin", "start")
    expected = str(icfast.fit([31, 32], [33, None], family="exponential"))
    for origin in ("start", "01/01/2024"):
        assert run(*command, "--origin", origin, "--date-format", "%d/%m/%Y").startswith(expected)
    Path("a.csv").write_text("lower,upper,start\n2024-01-02,2024-01-05,\n")
    assert "--origin is missing in row 1" in refused(*command, "--origin", "start")
    for code in ("9999-12-31", "9999", "today"):
        Path("a.csv").write_text(f"lower,upper\n2024-01-02,{code}\n")
        assert f"--na '{code}'" in refused(*command, "--origin", "2024-01-01")


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "parquet", "xlsx", "dta", "sav"])
def test_a_file_cut_short_is_refused(suffix, refused):
    command = saved(FRAME.replace(np.inf, np.nan), suffix)
    contents = Path(command[1]).read_bytes()
    for share in (0.5, 0.9):
        Path(command[1]).write_bytes(contents[: int(share * len(contents))])
        assert "damaged" in refused(*command)


def test_a_failed_checksum_is_refused(refused):
    Path("b.csv.gz").write_bytes(gzip.compress(CSV.encode(), 0).replace(b"007,", b"008,"))
    assert "b.csv.gz is damaged" in refused("fit", "b.csv.gz", *BOUNDS)


@pytest.mark.parametrize("suffix", ["parquet", "dta"])
def test_categories_keep_their_order(suffix, run):
    frame = FRAME.replace(np.inf, np.nan)
    frame["arm"] = pd.Categorical(frame["arm"], ["placebo", "médicament"])
    assert run(*saved(frame, suffix), "--formula", FORMULA).startswith(summary(frame=frame))


def test_parquet_keeps_coded_categories_and_an_index_of_consecutive_ids(run):
    frame = FRAME.astype({"site": "category"}).set_axis(pd.RangeIndex(5, 155, name="subject"))
    printed = run(*saved(frame, "parquet"), "--formula", "site", "--save", "m.json")
    assert printed.startswith(summary("site", frame))
    printed = run("predict", "m.json", "b.parquet", "--times", "1", "--id", "subject")
    assert pd.read_csv(io.StringIO(printed))["subject"].tolist() == list(range(5, 155))


def test_the_sheet_is_the_one_with_the_columns(run, refused):
    command = "fit", "b.xlsx", *BOUNDS, "--formula", FORMULA
    with pd.ExcelWriter("b.xlsx") as book:
        FRAME[["id"]].to_excel(book, sheet_name="notes")
        FRAME.to_excel(book, sheet_name="all")
    assert run(*command).startswith(summary())
    with pd.ExcelWriter("b.xlsx", mode="a") as book:
        FRAME[:99].to_excel(book, sheet_name="some")
    assert "--sheet" in refused(*command) and "--sheet" in refused(*command, "--sheet", "al")
    assert run(*command, "--sheet", "some").startswith(summary(frame=FRAME[:99]))


def test_an_error_in_a_sheet_is_not_an_open_bound(refused):
    assert "'#DIV/0!'" in refused(*saved(FRAME.replace(np.inf, "#DIV/0!"), "xlsx"))


def test_value_labels_make_categories_only_if_every_value_has_one(run):
    frame = FRAME.replace(np.inf, np.nan).assign(arm=np.resize([2, 1, 1, 2, 9], len(FRAME)))
    labels = {"arm": {1: "placebo", 2: "drug", 9: "unknown"}, "site": {2: "lowest"}}
    pyreadstat.write_sav(frame, "b.sav", variable_value_labels=labels)
    frame["arm"] = pd.Categorical(frame["arm"].map({1: "placebo", 2: "drug"}), ["placebo", "drug"])
    options = ["--formula", "arm + site", "--na", "9", "--missing", "drop"]
    expected = summary("arm + site", frame, missing="drop")
    assert run("fit", "b.sav", *BOUNDS, *options).startswith(expected)
