import numpy as np
import pandas as pd
import pytest
from scipy import stats

import icfast
from icfast.models.regression import RegressionLikelihood
from icfast.omics import set_run
from icfast.omics.readers import variants
from tests.genotype_files import FORMATS, write_genotypes
from tests.omics.test_sources import DESIGNS, FORMS, IDS

SETS = {"a": range(12), "b": range(8, 30), "far": [38, 4, 21], "one": [5], "none": [1, 2]}
P_VALUES = ["p_burden", "p_skat", "p_value"]


def assert_same(table, expected, rtol=1e-6):
    names = ["n_features", "n_tested", "allele_count", "coef", "se", *P_VALUES]
    np.testing.assert_allclose(table[names], expected[names], rtol=rtol)


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_a_set_of_one_is_the_scan(study, genotypes, monkeypatch, design):
    monkeypatch.setattr("icfast.omics.fast.INFORMATION_ERROR", 0)  # no short cut for missing values
    null, calls = icfast.fit(*study(403)[:3], **design), genotypes[:, 3:60]
    table = icfast.scan_sets(null, calls, {j: [j] for j in range(57)})
    expected = icfast.scan(null, calls, refit="none")
    for name in P_VALUES:
        np.testing.assert_allclose(table[name], expected.p_value, rtol=1e-5)


@pytest.mark.parametrize("weights", ["beta", "flat"])
def test_the_burden_counts_the_rarer_allele(study, weights):
    rng, null = np.random.default_rng(0), icfast.fit(*study()[:3])
    calls = rng.binomial(2, rng.uniform(0.01, 0.1, 9), (400, 9))
    weight = stats.beta.pdf(calls.mean(axis=0) / 2, 1, 25) / 25 if weights == "beta" else np.ones(9)
    expected = icfast.scan(null, calls @ weight, refit="none").iloc[0]
    flipped = np.where(np.arange(9) % 2, 2 - calls, calls)
    row = icfast.scan_sets(null, flipped, {"gene": range(9)}, weights=weights).iloc[0]
    assert [row.p_burden, row.coef, row.se, row.risk_coef] == pytest.approx(
        expected[["p_value", "coef", "se", "risk_coef"]].tolist()
    )
    assert (row.direction, row.allele_count) == (expected.direction, calls.sum())


def test_a_significant_burden_has_the_coefficient_of_its_full_fit():
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, 0.004, (3000, 20))
    burden = calls[:, :10].sum(axis=1)
    t = rng.exponential(40 * np.exp(-1.5 * burden))
    bounds = np.minimum(np.floor(t), 4), np.where(t < 4, np.ceil(t), np.inf)
    sets = {"null": range(10, 20), "hit": range(10)}
    table = icfast.scan_sets(icfast.fit(*bounds, model="ph"), calls, sets, weights="flat")
    assert table.coef[1] == pytest.approx(icfast.fit(*bounds, burden, model="ph").coef[0])
    assert 2 * stats.norm.sf(table.coef[1] / table.se[1]) == pytest.approx(
        table.p_burden[1], rel=1e-6, abs=0
    )


@pytest.mark.parametrize("options", [{}, {"cluster": np.arange(3000) // 2}])
def test_skat_against_scores_drawn_with_a_full_fits_covariance(study, options):
    lower, upper, X, features = study(3000)
    features = features + features[:, :1] * [0, 2, 1, 0, -1, 0]
    null, full = (icfast.fit(lower, upper, x, **options) for x in (X, np.c_[X, features]))
    scores = icfast.scan(null, features).score.to_numpy()
    at = [full.param_names.index(f"x{j}") for j in range(2, 8)]
    draws = np.random.default_rng(0).multivariate_normal(
        np.zeros(6), np.linalg.inv(np.asarray(full.cov)[np.ix_(at, at)]), 100_000
    )
    row = icfast.scan_sets(null, features, {"all": range(6)}, weights="flat").iloc[0]
    assert row.p_skat == pytest.approx(np.mean((draws**2).sum(axis=1) > scores @ scores), abs=0.02)


def test_the_rarest_variants_enter_skat_as_one(study):
    rng, null = np.random.default_rng(0), icfast.fit(*study()[:3])
    calls = rng.binomial(1, [0.1, 0.2, 0.01, 0.01, 0.005, 0.01], (400, 6))
    pooled = np.c_[calls[:, :2], calls[:, 2:].sum(axis=1)]
    apart, together = (
        icfast.scan_sets(null, each, {"a": range(each.shape[1])}, weights="flat")
        for each in (calls, pooled)
    )
    np.testing.assert_allclose(apart[P_VALUES], together[P_VALUES])


def test_gaps_cost_a_rare_burden_nothing_under_clusters():
    rng = np.random.default_rng(0)
    calls = rng.binomial(1, 0.0003, (4000, 30)) * 1.0
    time = 40 * rng.weibull(1.5, 4000) * np.exp(-1.7 * calls.sum(axis=1))
    bounds = np.minimum(np.floor(time), 4), np.where(time < 4, np.ceil(time), np.inf)
    calls[(rng.random(calls.shape) < 0.02) & (calls == 0)] = np.nan
    plain, paired = (
        icfast.scan_sets(icfast.fit(*bounds, cluster=cluster), calls, {"a": range(30)}).neg_log10_p[
            0
        ]
        for cluster in (None, np.arange(4000) // 2)
    )
    assert paired > 0.85 * plain > 6


def test_opposite_effects_are_found_by_skat_alone():
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, 0.01, (4000, 10))
    year = np.floor(5 * rng.weibull(1.5, 4000) * np.exp(calls @ np.tile([0.31, -0.61], 5)))
    row = icfast.scan_sets(icfast.fit(year, year + 1), calls, {"gene": range(10)}).iloc[0]
    assert row.p_skat < 1e-20 < 1e-4 < row.p_burden
    assert row.p_value == pytest.approx(2 * row.p_skat)


@pytest.mark.parametrize("form", [*FORMS, *FORMATS, "dask"])
def test_every_source_gives_the_same_table(study, genotypes, tmp_path, monkeypatch, form):
    monkeypatch.setattr(variants, "DOSAGES", 403 * 7)
    lower, upper, X, _ = study(403)
    null, calls = icfast.fit(lower[9:], upper[9:], X[9:], id=IDS[9:]), genotypes[:, :40]
    expected = icfast.scan_sets(null, calls, SETS, IDS)
    is_tested = icfast.scan(null, calls, IDS).p_value.notna()
    assert expected.n_tested.tolist() == [is_tested[list(own)].sum() for own in SETS.values()]
    assert expected.p_value.isna().tolist() == [False] * 4 + [True]
    if form in FORMATS:
        path = write_genotypes(tmp_path / f"a.{form}", calls[::-1], IDS[::-1])
        named = {name: [f"rs1_{j}" for j in own] for name, own in SETS.items()}
        assert_same(icfast.scan_sets(null, path, named), expected)
        assert_same(icfast.scan_sets(null, path, SETS), expected)
    else:
        convert = FORMS.get(form) or pytest.importorskip("dask.array").from_array
        assert_same(icfast.scan_sets(null, convert(calls), SETS, IDS), expected)


def test_a_set_may_span_files_and_come_from_a_file(study, genotypes, tmp_path):
    null, calls = icfast.fit(*study(403)[:3], id=IDS), genotypes[:, 3:13]
    paths = [write_genotypes(tmp_path / f"{k}.bed", calls[:, k : k + 5], IDS) for k in (0, 5)]
    bim = paths[1].with_suffix(".bim")
    bim.write_text(bim.read_text().replace("rs1_", "other"))
    (listed := tmp_path / "sets.txt").write_text(
        "#set\nA rs1_0,rs1_4\nB\tother1\n\nA other2 lost\n"
    )
    with pytest.warns(UserWarning, match="lacks 1 of the 5 members of sets: 'lost'"):
        table = icfast.scan_sets(null, paths, listed)
    assert_same(table, icfast.scan_sets(null, calls, {"A": [0, 4, 7], "B": [6]}, IDS))
    assert table.position.tolist() == icfast.scan(null, paths).position[[0, 6]].tolist()


def test_threads_and_neighbours_change_no_bit(study, genotypes, monkeypatch):
    null = icfast.fit(*study(403)[:3])
    expected = icfast.scan_sets(null, genotypes, SETS, n_threads=1)
    monkeypatch.setattr(set_run, "GROUP_SETS", 1)
    pd.testing.assert_frame_equal(
        icfast.scan_sets(null, genotypes, SETS, n_threads=3), expected, check_exact=True
    )


def test_filters(study, genotypes):
    null, options = icfast.fit(*study(403)[:3]), {"min_allele_count": 4, "max_missing": 0.04}
    single = icfast.scan(null, genotypes[:, :40], exclude=["x7"], **options)
    single = single[abs(single.allele_frequency - 0.5) > 0.45]
    table = icfast.scan_sets(
        null, genotypes, {"a": range(40)}, exclude=["x7"], max_allele_frequency=0.05, **options
    )
    assert_same(
        table.assign(n_features=len(single)),
        icfast.scan_sets(null, genotypes, {"a": single.feature}),
    )


@pytest.mark.parametrize(
    "options", [{}, {"cluster": np.arange(400) // 2}, {"sampling_weights": 1 + np.arange(400) % 3}]
)
def test_a_model_without_an_expansion_gives_the_same_tests(study, monkeypatch, options):
    lower, upper, X, features = study()
    features[::7, 2] = np.nan
    null = icfast.fit(lower, upper, X, model="ph", **options)
    arguments = null, features * [1, 2, 1, -1, 3, 1], {"a": range(6), "b": [2, 3]}
    fast = icfast.scan_sets(*arguments, weights="flat")
    monkeypatch.setattr(RegressionLikelihood, "expansion", lambda *_: None)
    general = icfast.scan_sets(*arguments, weights="flat")
    np.testing.assert_allclose(general.coef, fast.coef, rtol=1e-6)
    # The two scale their variances for leverage by different estimates.
    np.testing.assert_allclose(
        *(stats.norm.isf(t[P_VALUES] / 2) for t in (general, fast)), atol=0.05
    )


@pytest.mark.parametrize(
    ("sets", "options", "message"),
    [
        ([0, 1], {}, "sets must give"),
        ({}, {}, "sets must give"),
        ({"a": [6]}, {}, "positions that features lacks"),
        ({"a": [-1]}, {}, "positions that features lacks"),
        ({"a": np.ones(6, bool)}, {}, "a mask"),
        ({"a": ["y"]}, {}, "none of the members"),
        ({"a": []}, {}, "none of the members"),
        ({"a": [0]}, {}, "Use weights='flat'"),
        ({"a": [0]}, {"weights": "none"}, "weights must be"),
        ({"a": [0]}, {"exclude": ["x0"]}, "No set has a feature left"),
        ({"a": [0]}, {"max_allele_frequency": 5}, "max_allele_frequency must"),
    ],
)
def test_refusals(study, sets, options, message):
    lower, upper, X, features = study()
    with pytest.raises(ValueError, match=message):
        icfast.scan_sets(icfast.fit(lower, upper, X), features, sets, **options)
