"""fit_competing and fit_illness_death, and what is done with their fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import icfast

INF = np.inf
NAMES = ["illness", "death", "death_after_illness"]


def study(n=500, seed=0):
    """Constant hazards, seen at visits; `first` is the exact time of leaving the initial state."""
    rng = np.random.default_rng(seed)
    x, z, entry = rng.normal(size=n), rng.integers(2, size=n), rng.uniform(0, 1, n)
    waits = rng.exponential(size=(3, n)) / [[0.2], [0.1], [0.3]] / np.exp([x / 2, z / 2, 0 * x])
    first, is_ill = entry + waits[:2].min(axis=0), waits[0] < waits[1]
    death, visits = first + is_ill * waits[2], entry + rng.uniform(0.5, 2, (5, n)).cumsum(axis=0)
    lower = np.where(visits < first, visits, entry).max(axis=0)
    left = np.where(visits >= first, visits, INF).min(axis=0)
    columns = {"x": x, "z": z, "entry": entry, "lower": lower, "left": left, "first": first}
    columns |= {"cause": np.where(left < INF, 2.0 - is_ill, np.nan), "is_ill": is_ill}
    columns |= {"upper": np.where(is_ill & (left < death), left, INF), "death": death}
    return pd.DataFrame(columns | {"exit": death.clip(max=visits[-1]), "died": death <= visits[-1]})


DATA = study()
COMPETING = {"lower": "lower", "upper": "left", "cause": "cause", "entry": "entry"}
ILLNESS = {"lower": "lower", "upper": "upper", "exit": "exit", "died": "died", "entry": "entry"}
BOTH = pytest.mark.parametrize("rows", [COMPETING, ILLNESS], ids=["competing", "illness"])


def fit(rows, X="x + z", data=DATA, **options):
    function = icfast.fit_competing if "cause" in rows else icfast.fit_illness_death
    return function(X=X, data=data, **rows | options)


def rates(result, data):
    values = dict(zip(result.param_names, result.params, strict=True))
    names = [name.removesuffix(":intercept") for name in values if name.endswith(":intercept")]
    return [
        np.exp(values[f"{k}:intercept"] + values[f"{k}:x"] * data.x + values[f"{k}:z"] * data.z)
        for k in names
    ]


def test_exponential_hazards_have_closed_likelihoods():
    d, result = DATA, fit(COMPETING, family="exponential")
    a, b = rates(result, d)
    inside = np.exp(-(a + b) * (d.lower - d.entry)) - np.exp(-(a + b) * (d.left - d.entry))
    proportion = np.select([d.cause == 1, d.cause == 2], [a / (a + b), b / (a + b)], 1.0)
    assert result.loglik == pytest.approx(np.log(inside * proportion).sum(), abs=1e-8)

    result = fit(ILLNESS, family="exponential")
    a, b, c = rates(result, d)
    net, last = a + b - c, np.minimum(d.upper, d.exit)
    ill = a / net * (np.exp(-net * d.lower) - np.exp(-net * last)) * np.exp(-c * d.exit) * c**d.died
    well = (d.upper == INF) * np.exp(-(a + b) * d.exit) * b**d.died
    assert result.loglik == pytest.approx((np.log(ill + well) + (a + b) * d.entry).sum(), abs=1e-8)
    assert result.names == [f"{k}:{name}" for k in NAMES for name in "xz"]
    assert abs(result.likelihood().gradient(result.params)).max() < 1e-6


@pytest.mark.parametrize("family", ["weibull", "piecewise", "spline"])
@pytest.mark.parametrize(("rows", "names"), [(COMPETING, None), (ILLNESS, NAMES[1:])])
def test_an_offset_is_a_covariate_whose_coefficient_is_1(rows, names, family, tmp_path):
    data = DATA.assign(w=40 + DATA.z / 2 + np.sin(DATA.index) / 3)
    offset, options = dict.fromkeys(names, "w") if names else "w", {"data": data, "family": family}
    result = fit(rows, "x", offset=offset, **options)
    X = dict.fromkeys(NAMES if names else "12", "x") | dict.fromkeys(names or "12", "x + I(w - 40)")
    held = fit(rows, X, fixed={f"{name}:I(w - 40)": 1.0 for name in names or "12"}, **options)
    free = np.isin(held.names, result.names)
    assert result.loglik == pytest.approx(held.loglik, abs=1e-6)
    assert [*result.coef, *result.se] == pytest.approx([*held.coef[free], *held.se[free]], rel=1e-4)
    assert abs(result.likelihood().gradient(result.params)).max() < 1e-4

    result.save(tmp_path / "fit.json")
    loaded, a, b = icfast.load(tmp_path / "fit.json"), {"x": 1, "w": 41}, {"x": 0, "w": 40.5}
    assert str(loaded) == str(result) and str(result).count("with the offset") == 2
    for each in (lambda f: f.predict_states(data[:3], [2, 5]), lambda f: f.contrast(a, b)):
        ours, theirs = (each(f).select_dtypes("number").to_numpy() for f in (loaded, held))
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-8)


def test_fits_with_an_offset_on_different_transitions_are_not_nested():
    small = fit(ILLNESS, "x", offset={"death": "entry"})
    for name, is_nested in (("death", True), ("illness", False)):
        large = fit(ILLNESS, offset={name: "entry"})
        assert icfast.compare(small, large).p_value.notna().any() == is_nested


@pytest.mark.parametrize("family", ["weibull", "gompertz", "piecewise"])
def test_exact_times_give_a_separate_fit_for_each_transition(family):
    d = DATA.assign(upper=DATA["first"].where(DATA.is_ill), all_died=1)
    options = {"family": family} | ({"knots": [2.0, 4.0]} if family == "piecewise" else {})
    joint = fit(ILLNESS, data=d, lower="first", exit="death", died="all_died", **options)
    ill, options = d[d.is_ill], options | {"model": "ph", "X": "x + z"}
    separate = [
        icfast.fit("first", "upper", data=d, entry="entry", **options),
        icfast.fit("first", d["first"].mask(d.is_ill), data=d, entry="entry", **options),
        icfast.fit("death", "death", data=ill, entry="first", **options),
    ]
    assert joint.loglik == pytest.approx(sum(own.loglik for own in separate), abs=1e-7)
    np.testing.assert_allclose(joint.coef, np.ravel([own.coef for own in separate]), atol=1e-6)
    np.testing.assert_allclose(joint.se, np.ravel([own.se for own in separate]), rtol=1e-5)


def test_one_cause_is_the_plain_fit_even_when_truncated():
    d = DATA[DATA.left < 6].assign(cause="only")
    for options in ({"family": "spline"}, {"cutoff": 6.0}):
        own = fit(COMPETING, data=d, **options)
        plain = icfast.fit("lower", "left", "x + z", data=d, entry="entry", model="ph", **options)
        assert own.loglik == pytest.approx(plain.loglik, abs=1e-7)
        np.testing.assert_allclose(
            own.survival_limits(d[:2], [2, 4], given=1),
            plain.survival_limits(d[:2], [2, 4], given=1),
            atol=1e-4,
        )


def test_states_are_a_matrix_exponential_with_delta_method_errors():
    result, new = fit(ILLNESS, family="exponential"), DATA[:2]

    def expected(params):
        held = dict(zip(result.param_names, params, strict=True))
        a, b, c = np.array(rates(fit(ILLNESS, family="exponential", fixed=held), new))[:, 1]
        return linalg.expm(3 * np.array([[-a - b, a, b], [0, -c, c], [0, 0, 0]]))[0]

    table = result.predict_states(new, [0.5, 4, INF], given=1)
    own = table.query("row == 1 and time == 4")
    slopes = [expected(result.params + s) - expected(result.params - s) for s in 1e-5 * np.eye(9)]
    slopes = np.array(slopes) / 2e-5
    np.testing.assert_allclose(own.estimate, expected(result.params), rtol=1e-9)
    np.testing.assert_allclose(own.se, np.sqrt((slopes.T @ result.cov @ slopes).diagonal()), 1e-5)
    assert ((own.ci_lower < own.estimate) & (own.estimate < own.ci_upper)).all()
    assert table.query("time != 4").estimate.round(12).tolist() == [1, 0, 0, 0, 0, 1] * 2
    a, b, _ = np.array(rates(result, new))[:, 0]
    ever = result.predict_incidence(new[:1], [1e-12, INF]).query("transition == 'illness'")
    np.testing.assert_allclose(ever.estimate, [a * 1e-12, a / (a + b)], rtol=1e-9)


@BOTH
def test_counts_strata_and_clusters(rows):
    counts = np.arange(len(DATA)) % 3
    weighted, repeated = (
        fit(rows, counts=counts),
        fit(rows, data=DATA.loc[DATA.index.repeat(counts)]),
    )
    np.testing.assert_allclose(weighted.params, repeated.params, atol=1e-6)
    np.testing.assert_allclose(weighted.se, repeated.se, rtol=1e-5)
    apart = sum(fit(rows, None, part).loglik for _, part in DATA.groupby("z"))
    assert fit(rows, None, strata="z").loglik == pytest.approx(apart, abs=1e-6)
    twice = fit(rows, data=pd.concat([DATA, DATA]), cluster=np.tile(DATA.index, 2))
    np.testing.assert_allclose(twice.se, fit(rows, sampling_weights=3.0).se, rtol=0.02)
    np.testing.assert_allclose(twice.se, fit(rows).se, rtol=0.3)


def test_dictionaries_by_transition(tmp_path):
    family = {"illness": "spline", "death": "exponential"}
    result = fit(ILLNESS, {"death": "z", "illness": "x + z"}, family=family, df=2)
    assert result.names == ["illness:x", "illness:z", "death:z"]
    assert list(result.summary(baseline=True).index[:4]) == [*result.names, "illness:intercept"]
    assert "seen ill; spline hazard" in repr(result)
    arrays = {"illness": DATA[["x", "z"]].to_numpy(), "death": DATA.z.to_numpy()}
    from_arrays = fit(ILLNESS, arrays, family=family, df=2)
    expected = result.predict_states(DATA[:1], 3)
    found = from_arrays.predict_states({k: X[:1] for k, X in arrays.items()}, 3)
    pd.testing.assert_frame_equal(found, expected)

    result.save(tmp_path / "fit.json")
    for copy in (icfast.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(result))):
        assert repr(copy) == repr(result)
        pd.testing.assert_frame_equal(copy.predict_states(DATA[:1], 3), expected)
    assert fit(COMPETING, {2: "z"}).names == ["2:z"]


@BOTH
def test_analyses(rows, tmp_path):
    result = fit(rows, family="exponential")
    name, coef, se = result.names[0], result.coef[0], result.se[0]
    assert result.profile_interval(name) == pytest.approx(
        (coef - 2 * se, coef + 2 * se), abs=se / 4
    )
    at = result.param_names.index(name)
    assert result.bootstrap(40, rng=0).se[at] == pytest.approx(se, rel=0.35)
    drawn = result.posterior(200, rng=0).summary().loc[name]
    assert (drawn["mean"], drawn["sd"]) == pytest.approx((coef, se), abs=se / 3)
    assert drawn["hazard_ratio"] == pytest.approx(np.exp(drawn["median"]))
    assert abs(result.residuals("score").sum(axis=0)).max() < 1e-5
    table = icfast.compare(fit(rows, "x", family="exponential"), result, fit(rows))
    assert table["against"].tolist()[1:] == [0, 1]
    result.save(tmp_path / "fit.json")
    again = icfast.load(tmp_path / "fit.json").with_rows(data=DATA[::-1], **rows)
    np.testing.assert_allclose(again.residuals("dfbeta")[::-1], result.residuals("dfbeta"))
    assert len(result.plot_states(DATA[:2]).lines) == 6


def test_competing_risks_describe_the_first_event():
    result, counted = fit(COMPETING), DATA.left < INF
    free = result.predict_states(DATA[:3], [1, 5]).query("state == 'event_free'").estimate
    np.testing.assert_allclose(result.predict_survival(DATA[:3], [1, 5]).ravel(), free)
    median = result.predict_quantile(DATA[:1], 0.5)[0]
    assert result.predict_survival(DATA[:1], median) == pytest.approx(0.5)
    assert abs(result.residuals().mean()) < 0.01
    assert (result.impute(2, rng=0)[:, counted] <= DATA.left[counted].to_numpy()).all()


@BOTH
def test_a_simulated_study_gives_the_fit_back(rows):
    result, new = fit(rows), DATA[["x", "z", "entry"]].sample(6000, replace=True, random_state=0)
    new = new.reset_index(drop=True)
    drawn = result.simulate_states(new, [2, 3, 5, 8], entry=new.entry, rng=0)
    again = fit(rows, data=drawn.join(new[["x", "z"]]), upper="upper")
    assert (abs(again.params - result.params) < 3.5 * np.sqrt(again.cov.diagonal())).all()


@pytest.mark.parametrize(
    ("rows", "transition"), [(COMPETING, 2), (ILLNESS, None), (ILLNESS, "death_after_illness")]
)
def test_a_scan_tests_one_transition(rows, transition):
    names = ["1", "2"] if "cause" in rows else NAMES
    null, name = fit(rows, "x"), str(transition or "illness")
    chosen = null if transition is None else null.on_transition(transition)
    (found,) = icfast.scan(chosen, DATA[["z"]], refit="all").itertuples()
    full = fit(rows, dict.fromkeys(names, "x") | {name: "x + z"})
    assert found.coef == pytest.approx(full.summary().coef[f"{name}:z"], abs=1e-6)
    assert abs(found.z) == pytest.approx(np.sqrt(2 * (full.loglik - null.loglik)), rel=0.05)


@BOTH
def test_dask(rows, monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    pytest.importorskip("distributed")
    monkeypatch.setattr("icfast.partitioned.fitting.SAMPLE_ROWS", 200)
    first = "1" if "cause" in rows else "illness"
    for X, family in (("x", "weibull"), ({first: "x + z"}, {first: "piecewise"})):
        frames = DATA, dd.from_pandas(DATA, npartitions=2)
        offset = None if X == "x" else {first: "entry"}
        whole, split = (fit(rows, X, frame, family=family, offset=offset) for frame in frames)
        np.testing.assert_allclose(split.params, whole.params, atol=1e-6)
        np.testing.assert_allclose(split.se, whole.se, rtol=1e-5)


def test_a_group_without_one_cause_has_an_infinite_coefficient(tmp_path):
    d = DATA.assign(rare=(DATA.cause != 2) & (DATA.index % 5 == 0))
    result = fit(COMPETING, {1: "x", 2: "x + rare"}, d)
    row = result.summary().iloc[-1]
    assert row.coef == row.ci_lower == -INF and row.ci_upper < 0
    assert np.isfinite(result.se[:2]).all()
    result.save(tmp_path / "fit.json")
    assert repr(icfast.load(tmp_path / "fit.json")) == repr(result)


def test_a_spline_whose_level_runs_away_still_gives_the_rest():
    """With late entry only rises in H are seen, and here the best are those of H itself."""
    d = study(200, seed=11)
    result, simpler = fit(ILLNESS, "x", d, family={NAMES[2]: "spline"}), fit(ILLNESS, "x", d)
    assert not np.isfinite(result.params).all() and result.loglik > simpler.loglik
    assert (abs(result.coef - simpler.coef) < simpler.se / 2).all()
    ours, theirs = (own.predict_states(DATA[:4], 4, given=1) for own in (result, simpler))
    assert (abs(ours.estimate - theirs.estimate) < 2 * theirs.se).all() and (ours.se < 0.1).all()


def test_without_deaths_the_illness_has_its_plain_fit():
    result = fit(ILLNESS, {"illness": "x"}, died=0)
    plain = icfast.fit("lower", "upper", "x", data=DATA, entry="entry", model="ph")
    assert (result.loglik, *result.coef, *result.se) == pytest.approx(
        (plain.loglik, *plain.coef, *plain.se), rel=1e-5
    )


def test_few_clusters_lengthen_the_intervals_of_states():
    table = fit(COMPETING, None, cluster=DATA.index % 6).predict_states(None, 3)
    p, low, high = table.estimate, table.ci_lower, table.ci_upper
    multiple = np.log(high / (1 - high) * (1 - low) / low) / 2 * p * (1 - p) / table.se
    np.testing.assert_allclose(multiple, 2.571, rtol=0.05)  # Student's, on 5 degrees of freedom


def test_the_retrodictive_check_sees_the_first_event():
    visits = [1, 2, 4, 7]
    drawn = fit(COMPETING, None).simulate_states(None, visits, size=400, rng=0)
    result = icfast.fit_competing("lower", "upper", data=drawn, cause="cause")
    assert icfast.retrodictive_check(result, icfast.Schedule(visits=visits), rng=0).p_value > 0.01


def test_censoring_may_have_a_label_of_its_own():
    expected = fit(COMPETING)
    for cause in (DATA.cause.fillna(0).astype(int), DATA.cause.astype("Int64")):
        result = fit(COMPETING, cause=cause)
        assert (result.names, result.loglik) == (expected.names, expected.loglik)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (COMPETING, {"cause": DATA.cause.fillna(1)}, "although upper is open"),
        (COMPETING, {"cause": DATA.cause.replace(2, np.nan)}, "cause is missing although"),
        (COMPETING, {"cause": "first"}, "must be 1 to 20"),
        (COMPETING, {"cause": None}, "need cause="),
        (COMPETING, {"X": {"x": DATA.x}}, "the transitions are '1' and '2'"),
        (COMPETING, {"family": "cox"}, "family must be one of"),
        (COMPETING, {"family": {1: "spline"}, "df": {2: 3}}, "For the transition '2': df="),
        (COMPETING, {"cure": "1"}, "cure= is not an argument"),
        (COMPETING, {"offset": {1: "x", 2: "z"}}, "the same offset"),
        (COMPETING, {"offset": {3: "x"}}, "offset is a dictionary with '3'"),
        (ILLNESS, {"cutoff": 9}, "cutoff= is not an argument"),
        (ILLNESS, {"frailty": "z"}, "frailty= is not an argument"),
        (ILLNESS, {"died": DATA.died + 1}, "died is not 0 or 1"),
        (ILLNESS, {"exit": DATA.lower / 2}, "exit is before the last visit"),
        (ILLNESS, {"X": "x + I(2 * x)"}, r"X\[illness\] has collinear"),
    ],
)
def test_refusals(rows, options, message):
    with pytest.raises(ValueError, match=message):
        fit(rows, **options)


def test_what_has_no_meaning_says_so():
    with pytest.raises(ValueError, match="no deviance residuals"):
        fit(ILLNESS).on_transition("death").residuals("deviance")
    with pytest.raises(ValueError, match="differs by cause"):
        icfast.scan(fit(COMPETING, "x"), DATA[["z"]])
    with pytest.raises(ValueError, match="single event"):
        icfast.fit("lower", "left", data=DATA).predict_states(None, 1)
    with pytest.raises(ValueError, match="different data"):
        icfast.compare(fit(COMPETING), icfast.fit("lower", "left", data=DATA, entry="entry"))
    with pytest.raises(icfast.ConvergenceError, match=r"'illness'.*no events"):
        fit(ILLNESS, upper=INF, died=0)


def test_a_hazard_that_shrinks_onto_its_only_event_is_refused():
    times = np.random.default_rng(0).uniform(1, 2, 40)
    times[0], cause = 3.0, ["rare"] + ["common"] * 39
    with pytest.raises(icfast.ConvergenceError, match="rare"):
        icfast.fit_competing(times, times, cause=cause)


def test_many_small_strata_do_not_inflate_the_coefficients():
    """The strata share one baseline, so the fit without them is the standard. Maximum likelihood
    would exceed it by 8%."""
    rng, ratios = np.random.default_rng(0), []
    for x in rng.normal(size=(3, 600)):
        waits = rng.exponential(size=(2, 600)) / np.exp([x, 0 * x])
        t, cause = waits.min(axis=0), waits.argmin(axis=0) + 1
        pooled, fit = (
            icfast.fit_competing(t, t, x, cause=cause, strata=strata)
            for strata in (None, np.arange(600) // 20)
        )
        ratios.append(fit.coef[0] / pooled.coef[0])
    assert "jackknife" in fit.correction and np.mean(ratios) == pytest.approx(1, abs=0.04)
    with pytest.raises(ValueError, match="cluster="):
        icfast.fit_competing(t, t, x, cause=cause, strata=np.arange(600) // 5)
