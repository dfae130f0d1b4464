"""Fits and scans over Dask partitions equal those in memory."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import icfast
from tests.cohorts import visit_cohort
from tests.episode_cohorts import long_cohort
from tests.every_model import every_parametric_model

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
da = pytest.importorskip("dask.array")

from icfast.partitioned import fitting  # noqa: E402

CUTS = [0, 0, 400, 400, 401, 900, 1500]  # two partitions are empty, and one has a single row


def make_frame(n=CUTS[-1]):
    lower, upper, X = visit_cohort(n, 2, seed=5, scale=30.0)
    rng, row = np.random.default_rng(6), np.arange(n)
    arm = np.where(row < 900, rng.choice(["b", "c"], n), "b")
    arm[1001:1010] = "a"  # the reference level, which an evenly spaced sample misses
    return pd.DataFrame(
        {"lower": lower, "upper": upper, "age": 50 + 9 * X[:, 0], "dose": np.exp(X[:, 1])}
        | {"arm": arm, "site": (row > 700).astype(int), "sex": rng.choice(["f", "m"], n)}
        | {"family": rng.integers(200, size=n), "weight": rng.uniform(0.5, 2, n)}
        | {"shift": rng.normal(0, 0.1, n), "n": rng.integers(3, size=n)}
        | {"entry": 0.5 * lower * (row > 900), "cutoff": upper * 9}
    )


FRAME = make_frame()


def partitioned(frame):
    parts = [frame[start:stop] for start, stop in pairwise(CUTS)]
    return dd.from_delayed(
        [dask.delayed(part) for part in parts], meta=frame[:0], verify_meta=False
    )


def assert_same(formula="age + arm", frame=FRAME, **keywords):
    whole = icfast.fit("lower", "upper", formula, data=frame, **keywords)
    split = icfast.fit("lower", "upper", formula, data=partitioned(frame), **keywords)
    assert repr(split) == repr(whole)
    assert split.loglik == pytest.approx(whole.loglik, rel=1e-12)
    np.testing.assert_allclose(split.params, whole.params, rtol=1e-9, atol=1e-9)
    se = np.sqrt(whole.cov.diagonal())
    np.testing.assert_allclose(*(f.cov / np.outer(se, se) for f in (split, whole)), atol=1e-7)
    new = frame.dropna().query("n > 0").head()
    np.testing.assert_allclose(*(f.predict_survival(new, 20) for f in (split, whole)), rtol=1e-9)
    return split


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """Or these few rows would all be fitted in the caller's process."""
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 60)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, silence_logs=50, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


@every_parametric_model
def test_every_smooth_model(family, model):
    assert_same(family=family, model=model)


@pytest.mark.parametrize(
    "keywords",
    [
        {"strata": "site", "offset": "shift"},
        {"strata": ["site", "sex"], "family": "spline", "df": 2},
        {"counts": "n", "family": "piecewise"},
        {"sampling_weights": "weight", "counts": 2},
        {"cluster": "family", "counts": "n", "strata": "site"},
        {"cluster": ["family", "sex"]},
        {"entry": "entry", "cutoff": "cutoff"},
        {"ancillary": "scale(dose) + sex"},
    ],
)
def test_keywords(keywords):
    assert_same(**keywords)


@pytest.mark.parametrize(
    "formula",
    [
        None,
        ["age", "sex"],
        "scale(age) * sex + center(np.log(dose)) + standardize(weight)",
        "C(arm, contr.treatment('c')) + C(np.floor(weight * 2)) + poly(age, 2, raw=True)",
        "bs(age, knots=[50], lower_bound=0, upper_bound=100)",
        "cr(age, df=4) + ns(np.log(dose), df=3) + poly(weight, 2)",
    ],
)
def test_formulas(formula):
    assert_same(formula)


def test_a_dot_and_the_order_of_a_categorical():
    frame = FRAME[["lower", "upper", "n"]].assign(arm=pd.Categorical(FRAME["arm"], [*"cbaz"]))
    assert assert_same(".", frame, counts="n").names == ["arm[T.b]", "arm[T.a]"]


def test_levels_of_dropped_or_weightless_rows_get_no_column():
    frame = FRAME.copy()
    frame.loc[400:410, ["age", "arm"]] = np.nan, "dropped"
    frame.loc[20:22, ["n", "arm"]] = 0, "weightless"
    frame.loc[30, "family"] = np.nan
    fit = assert_same("scale(age) + arm", frame, missing="drop", counts="n", cluster="family")
    assert (fit.n_dropped, fit.names) == (12, ["scale(age)", "arm[T.b]", "arm[T.c]"])


def test_many_small_strata_are_gathered_and_corrected():
    frame = FRAME.assign(centre=np.arange(len(FRAME)) % 25)
    assert assert_same("age", frame, strata="centre").correction


def test_a_frame_no_larger_than_the_sample_takes_no_passes(monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 10_000)
    monkeypatch.delattr(fitting, "Partitions")
    frame = FRAME.copy()
    frame.loc[400:410, "age"] = np.nan  # and so a whole partition
    fit = assert_same("scale(age) + arm", frame, missing="drop", cluster="family", entry="entry")
    assert fit.n_dropped == 11
    with pytest.raises(ValueError, match="with_rows"):
        fit.residuals()


def test_a_large_offset():
    assert_same(frame=FRAME.assign(shift=FRAME["shift"] + 2000), offset="shift", model="ph")


def test_a_warm_start_and_parts_too_big_to_keep(monkeypatch):
    monkeypatch.setattr("icfast.models.solver.WARM_START_ROWS", 1000)
    monkeypatch.setattr("icfast.partitioned.partitions._available_memory", lambda: 0)
    assert_same()


def test_a_fit_can_be_saved_and_given_its_rows(tmp_path):
    assert_same().save(tmp_path / "fit.json")
    fit = icfast.load(tmp_path / "fit.json").with_rows("lower", "upper", data=FRAME)
    assert fit.profile_interval("age")[0] < fit.coef[0]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("upper", 1e-9, "lower"), ("age", np.nan, "missing"), ("arm", None, "missing")],
)
def test_bad_rows_are_named(column, value, message):
    frame = FRAME.copy()
    frame.loc[555, ["lower", column]] = 1.0, value
    with pytest.raises(ValueError, match=f"partition 4.*{message}.*row 555"):
        icfast.fit("lower", "upper", "age + arm", data=partitioned(frame))


@pytest.mark.parametrize("sample_rows", [300, 10_000])
def test_a_level_without_events_is_fitted_as_in_memory(monkeypatch, sample_rows):
    frame = FRAME.assign(upper=FRAME["upper"].mask(FRAME["arm"] == "c", np.inf))
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", sample_rows)
    fits = [icfast.fit("lower", "upper", "arm", data=data) for data in (partitioned(frame), frame)]
    assert fits[0].coef[-1] == np.inf
    pd.testing.assert_frame_equal(fits[0].summary(), fits[1].summary(), rtol=1e-5)


@pytest.mark.parametrize("keywords", [{"formula": "arm"}, {"formula": "age", "strata": "arm"}])
def test_a_level_with_few_events_has_the_intervals_that_it_has_in_memory(keywords, monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 300)
    is_later = ((FRAME["arm"] == "c") & (FRAME["upper"] < np.inf)).cumsum() > 1
    frame = FRAME.assign(upper=FRAME["upper"].mask(is_later & (FRAME["arm"] == "c"), np.inf))
    options = {"family": "spline", "knots": [20], "strata": keywords.get("strata")}
    fits = [
        icfast.fit("lower", "upper", keywords["formula"], data=data, **options)
        for data in (partitioned(frame), frame)
    ]
    limits = [fit.survival_limits(frame.query("arm == 'c'")[:2], [5, 20]) for fit in fits]
    np.testing.assert_allclose(*limits, atol=1e-5)
    assert len(fits[0].smoothed if options["strata"] else fits[0].skew.skewness)


def test_no_maximum_is_explained_as_in_memory(monkeypatch):
    frame = FRAME.assign(upper=np.inf)

    def message(data):
        with pytest.raises(icfast.ConvergenceError) as error:
            icfast.fit("lower", "upper", "arm", data=data)
        return str(error.value)

    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 10_000)
    assert message(partitioned(frame)) == message(frame)
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 300)
    assert "suggests why" in (text := message(partitioned(frame)))
    assert "there are no events" in text


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"X": "I(scale(age) ** 2)"}, "learns from all rows"),
        ({"X": "I(age - age.mean())"}, "depends on other rows"),
        ({"X": "agee"}, "Is 'age' meant"),
        ({"X": FRAME[["age"]]}, "must name its columns"),
        ({"counts": FRAME["n"].to_numpy()}, "must name its columns"),
        ({"family": "semiparametric"}, "spline"),
        ({"id": "family"}, "with_rows"),
        ({"cluster": "one"}, "cluster has 1 value"),
        ({"X": "age + one"}, "collinear"),
        ({"missing": "skip"}, "missing must be"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(ValueError, match=message):
        icfast.fit("lower", "upper", data=partitioned(FRAME.assign(one=1)), **keywords)


def test_no_rows():
    with pytest.raises(ValueError, match="empty"):
        icfast.fit("lower", "upper", "age", data=partitioned(FRAME[:0]))


@pytest.mark.parametrize("family", ["gengamma", "spline", "piecewise", "gompertz"])
def test_on_a_cluster(family, client):
    assert_same(family=family, cluster="family" if family == "spline" else None)


def test_a_worker_is_lost_mid_fit(client, monkeypatch):
    total, passes = fitting.Partitions.total, []

    def total_after_a_loss(*arguments, **keywords):
        passes.append(None)
        if len(passes) == 2:
            held = client.has_what()
            client.restart_workers([max(held, key=lambda worker: len(held[worker]))])
        return total(*arguments, **keywords)

    monkeypatch.setattr(fitting.Partitions, "total", total_after_a_loss)
    before = set(client.has_what())
    assert_same()
    assert len(passes) > 2 and before - set(client.has_what())


def scan_inputs(family="weibull"):
    genes = np.random.default_rng(7).normal(size=(len(FRAME), 40))
    genes[:, [3, 31]] += 0.3 * np.log1p(FRAME[["lower"]].to_numpy())
    genes[:, 9], genes[5, 12] = 1.0, np.nan
    return icfast.fit("lower", "upper", "age", data=FRAME, family=family, id=FRAME.index), genes


@pytest.mark.parametrize(
    ("family", "chunks"),
    [("weibull", (-1, 7)), ("spline", (400, 40)), ("semiparametric", (-1, 15))],
)
def test_scan_of_a_dask_array(family, chunks, client):
    null, genes = scan_inputs(family)
    genes, ids = genes[::-1], FRAME.index[::-1]
    table = icfast.scan(null, da.from_array(genes, chunks), ids)
    pd.testing.assert_frame_equal(table, icfast.scan(null, genes, ids), rtol=1e-9)
    assert table["refitted"][[3, 31]].all()


def test_scan_of_a_plink_file(client, tmp_path):
    from icfast.integrations.dask import scan

    null, genes = scan_inputs()
    codes = np.select([genes > 1.5, genes > 0.5], [0, 2], 3).T.reshape(40, -1, 4)
    packed = (codes << [0, 2, 4, 6]).sum(axis=2).astype(np.uint8)
    (path := tmp_path / "a.bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    path.with_suffix(".fam").write_text("".join(f"f {i} 0 0 0 0\n" for i in FRAME.index))
    path.with_suffix(".bim").write_text("".join(f"1 rs{j} 0 {j} A G\n" for j in range(40)))
    pd.testing.assert_frame_equal(scan(null, path), icfast.scan(null, path), rtol=1e-9)


def test_scan_says_how_to_pass_a_dask_frame():
    null, frame = scan_inputs()[0], partitioned(FRAME[["age"]])
    with pytest.raises(ValueError, match="to_dask_array"):
        icfast.scan(null, frame)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        icfast.scan(null, frame.to_dask_array())


def test_rows_that_a_sample_misses():
    row = FRAME.index
    frame = FRAME.assign(rare=1e9 * ((row > 1010) & (row < 1030)), n=1 * (row % 50 == 7))
    assert_same("rare", frame)
    assert_same("age", frame, sampling_weights="n", family="exponential")
    with pytest.raises(ValueError, match="Every row has a missing value"):
        icfast.fit("lower", "upper", "x", data=partitioned(FRAME.assign(x=np.nan)), missing="drop")


def test_partitions_that_disagree_on_types(tmp_path):
    """Each file has its own categories, and its own row labels from 0."""
    frame = FRAME.assign(site=FRAME["site"].mask(FRAME.index == 1400))
    for number, start in enumerate(range(0, 1500, 500)):
        part = frame[start : start + 500].astype({"arm": "category"})
        part.to_parquet(tmp_path / f"{number}.parquet", index=False)
    data = dd.read_parquet(tmp_path)
    split, whole = (
        icfast.fit("lower", "upper", "arm + C(site)", data=d, missing="drop", cluster="family")
        for d in (data, data.compute())
    )
    pd.testing.assert_frame_equal(split.summary(), whole.summary(), rtol=1e-7)


def test_a_dask_frame_is_never_read_by_position():
    fit = icfast.fit("lower", "upper", "age", data=FRAME)
    with pytest.raises(ValueError, match="compute"):
        fit.predict_survival(partitioned(FRAME[["lower"]]), 1)


def test_small_clusters_count_although_a_sample_would_miss_them():
    rows = np.arange(len(FRAME))
    frame = FRAME.assign(centre=np.where((rows > 1400) & (rows < 1409), rows, 0))
    in_memory, in_parts = (
        icfast.fit("lower", "upper", "age + I(age**2)", data=data, cluster="centre")
        for data in (frame, partitioned(frame))
    )
    np.testing.assert_allclose(in_parts.se, in_memory.se, rtol=1e-9)


@pytest.mark.parametrize("extra", [{"family": "spline"}, {"cluster": "home"}])
def test_episodes_may_lie_in_any_partitions(extra):
    frame = long_cohort(375).sample(frac=1, random_state=0).reset_index(drop=True)
    frame = frame.assign(n=1, home=frame.id // 3, marker=frame.marker.mask(frame.index == 7))
    options = {"id": "id", "episodes": ("start", "stop"), "missing": "drop", "model": "ph"}
    assert assert_same("marker + arm", frame, **options | extra).n_obs == 374
