"""Scans under the designs that bend a plain score test."""

import numpy as np
import pytest
from scipy import sparse, stats

import icfast
from bench.studies import scan_calibration as calibration
from bench.studies import scan_tails
from icfast.models.regression import RegressionLikelihood
from icfast.omics import null_model
from icfast.omics.tails import log_sandwich_tail
from tests.episode_cohorts import fit_long, long_cohort
from tests.genotype_files import write_genotypes


def errors_at_one_percent(name, family="weibull", n_scans=6):
    scenario, rng = (calibration.SCENARIOS | calibration.FURTHER)[name], np.random.default_rng(0)
    p_values = []
    for _ in range(n_scans):
        subjects = calibration.draw_subjects(rng, scenario)
        outcome = calibration.draw_outcome(rng, scenario, subjects)
        null = icfast.fit(X=subjects.X, family=family, **outcome)
        features = scenario.features(rng, subjects, 1000)
        p_values.append(calibration.p_values_of(rng, scenario, null, features))
    return np.mean(np.less(p_values, 0.01)) / 0.01


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("30-covariates", "weibull"),
        ("strata-of-10-common", "semiparametric"),
        ("strata-of-20", "weibull"),
        ("pairs", "weibull"),
        ("cases-missing", "weibull"),
        ("controls-missing", "weibull"),
        ("related-rare", "weibull"),
        ("case-cohort-high-risk", "weibull"),
    ],
)
def test_level(name, family):
    n_scans = 24 if name == "case-cohort-high-risk" else 6  # its errors are few
    assert 0.3 < errors_at_one_percent(name, family, n_scans) < 1.4


@pytest.mark.parametrize("name", ["related-rare", "case-cohort", "cases-missing"])
def test_level_far_in_the_tail(name):
    study, rng = scan_tails.STUDIES[name], np.random.default_rng(0)
    ratio, _ = scan_tails.error_rates(rng, study, 15, 150, np.array([1e-5]))
    assert 0.1 < ratio.item() < 1.3


def test_carriers_who_are_all_cases_are_no_rarer_than_in_the_sample():
    """A case-cohort sample lacks most of the controls, so the cohort's risk overstates this."""
    rng = np.random.default_rng(0)
    is_case = np.arange(800) < 200
    visit = np.where(is_case, rng.uniform(0.8, 1, 800), 1.0)
    bounds = np.where(is_case, 0.0, 1.0), np.where(is_case, visit, np.inf)
    null = icfast.fit(*bounds, family="exponential", sampling_weights=np.where(is_case, 1, 10))
    carriers = np.isin(np.arange(800), np.argsort(visit)[:8])
    assert 0.25**8 / 2 < icfast.scan(null, carriers).p_value[0] < 0.25**8 * 20


def null_tables(name, n_scans, m):
    scenario, rng = calibration.FURTHER[name], np.random.default_rng(0)
    subjects = calibration.draw_subjects(rng, scenario)
    features = scenario.features(rng, subjects, m)
    for _ in range(n_scans):
        null = icfast.fit(X=subjects.X, **calibration.draw_outcome(rng, scenario, subjects))
        yield icfast.scan(null, features, refit="none", n_threads=1)


def test_each_tail_holds_its_level_in_a_case_cohort_sample():
    tables = [*null_tables("weighted-common", 30, 2000)]
    for direction in "earlier", "later":
        rate = np.mean([(t.p_value < 0.01) & (t.direction == direction) for t in tables])
        assert 0.5 < rate / 0.005 < 1.1


@pytest.mark.parametrize("name", ["unrelated-rare", "weighted-rare"])
def test_a_rare_variants_variance_does_not_follow_its_events(name):
    """If it did, a meta-analysis would discount the studies in which carriers have events."""
    table = next(null_tables(name, 1, 2000))
    assert abs(np.mean(table.coef / table.se**2)) < 0.1 * np.sqrt(np.mean(table.se**-2))
    assert table.score_variance.mean() == pytest.approx(table.score.var(), rel=0.15)


@pytest.mark.parametrize(("expected", "seen"), [(20, 45), (20, 5), (200, 260), (200, 150)])
@pytest.mark.parametrize("jump", [0.5, -3.0])
def test_the_sandwich_tail_of_a_poisson_count(expected, seen, jump):
    count = stats.poisson(expected)
    beyond = min(count.cdf(seen - 1), count.sf(seen))
    tail = log_sandwich_tail(jump * (seen - expected), jump**2 * seen, jump)
    assert 0.3 < (np.exp(tail) - beyond) / count.pmf(seen) < 0.7  # about the mid-p-value


@pytest.mark.parametrize("strata", [None, np.arange(400) % 3])
def test_gaps_are_filled_by_regression(study, strata):
    lower, upper, X, features = study(effect=0.3)
    feature, gaps = features[:, 0] + 2 * X[:, 1], X[:, 0] > 0.5
    design = np.c_[X, np.ones(400) if strata is None else np.eye(3)[strata]]
    fitted = design @ np.linalg.lstsq(design[~gaps], feature[~gaps])[0]
    null = icfast.fit(lower, upper, X, strata=strata)
    table, filled = (icfast.scan(null, np.where(gaps, fill, feature)) for fill in (np.nan, fitted))
    np.testing.assert_allclose(table[["coef", "score"]], filled[["coef", "score"]], rtol=1e-7)
    assert table.refitted[0]
    assert table.n_missing[0] == gaps.sum()


def test_statuses_of_features_with_gaps(study):
    lower, upper, X, features = study()
    carriers = np.isinf(upper) & (np.arange(400) % 3 == 0)
    columns = np.c_[features[:, 0], carriers]
    columns[3:, 0] = columns[np.flatnonzero(upper < np.inf)[:20], 1] = np.nan
    table = icfast.scan(icfast.fit(lower, upper, X), columns, refit="all")
    assert table.status.tolist() == ["too few values", "separated"]
    assert np.isfinite(table.coef).tolist() == [False, True]
    assert not table.refitted.any()


def test_a_failed_refit_is_not_called_separated(study, monkeypatch):
    def fail(*_):
        raise icfast.ConvergenceError

    lower, upper, X, features = study(effect=0.3)
    monkeypatch.setattr(null_model, "fit_centres", fail)
    hit = icfast.scan(icfast.fit(lower, upper, X), features).iloc[0]
    assert (hit.status, hit.refitted) == ("refit failed", False)
    assert 2 * stats.norm.sf(abs(hit.coef / hit.se)) == pytest.approx(hit.p_value)


@pytest.mark.parametrize("has_expansion", [True, False])
def test_declaring_unrelated_pairs_costs_rare_variants_nothing(monkeypatch, has_expansion):
    if not has_expansion:
        monkeypatch.setattr(RegressionLikelihood, "expansion", lambda *_: None)
    rng, n = np.random.default_rng(0), 4000
    carriers = np.arange(n)[:, None] % 100 == np.arange(5)
    time = rng.exponential(30 * np.exp(-2.5 * carriers.any(axis=1)))
    bounds = np.minimum(np.floor(time), 2), np.where(time < 2, np.ceil(time), np.inf)
    plain, paired = (
        icfast.scan(icfast.fit(*bounds, **options), carriers)
        for options in ({}, {"cluster": rng.permutation(n) // 2})
    )
    assert plain.neg_log10_p.min() > 6
    np.testing.assert_allclose(paired.neg_log10_p, plain.neg_log10_p, rtol=0.15)


def test_a_variant_that_is_spread_over_large_clusters_keeps_its_evidence():
    rng, n = np.random.default_rng(0), 8000
    centre, carriers = np.arange(n) // 200, np.arange(n) % 20 == 0
    time = rng.exponential(50 * np.exp(rng.normal(size=40)[centre] - 1.2 * carriers))
    bounds = np.minimum(np.floor(time), 2), np.where(time < 2, np.ceil(time), np.inf)
    plain, clustered = (
        icfast.scan(icfast.fit(*bounds, cluster=k), carriers) for k in (None, centre)
    )
    assert clustered.neg_log10_p[0] > 0.85 * plain.neg_log10_p[0] > 6


@pytest.mark.parametrize("options", [{}, {"cluster": np.arange(400) // 2}])
def test_a_model_without_an_expansion_gives_the_same_tests(study, monkeypatch, options):
    lower, upper, X, features = study(effect=0.2)
    features[:, 3], features[:, 4], features[:, 5] = 1.0, X[:, 0], np.nan
    features[::7, 2] = np.nan
    null = icfast.fit(lower, upper, X, model="ph", **options)
    fast = icfast.scan(null, features)
    monkeypatch.setattr(RegressionLikelihood, "expansion", lambda *_: None)
    general = icfast.scan(null, features)
    assert general.status.tolist() == fast.status.tolist()
    np.testing.assert_allclose(general[["score", "coef"]], fast[["score", "coef"]], rtol=1e-6)
    np.testing.assert_allclose(general.neg_log10_p, fast.neg_log10_p, rtol=0.05)


def test_a_few_gaps_are_moved_onto_the_regression_in_every_form(study, tmp_path, same):
    lower, upper, X, _ = study(2003)
    rng = np.random.default_rng(1)
    calls = rng.binomial(2, stats.norm.cdf(0.6 * X[:, :1]), (2003, 20)) * 1.0
    calls[rng.random(calls.shape) < 0.03] = np.nan
    design, filled = np.c_[X, np.ones(2003)], calls.copy()
    for column in filled.T:
        gaps = np.isnan(column)
        column[gaps] = design[gaps] @ np.linalg.lstsq(design[~gaps], column[~gaps])[0]
    null = icfast.fit(lower, upper, X)
    table, crude = icfast.scan(null, calls), np.where(calls == calls, calls, np.nanmean(calls, 0))
    errors = [
        abs(t.z - icfast.scan(null, filled).z).max() for t in (table, icfast.scan(null, crude))
    ]
    assert errors[0] < 0.02 < 0.1 < errors[1]
    write_genotypes(tmp_path / "calls.bed", calls, [f"s{i}" for i in range(2003)])
    small = np.nan_to_num(calls, nan=-127).astype(np.int8)
    for form in tmp_path / "calls.bed", small, calls.astype("f4", "F"), sparse.csc_array(calls):
        same(icfast.scan(null, form, in_order=True), table)


@pytest.mark.parametrize(
    "options",
    [{"frailty": np.arange(400) // 8, "model": "ph"}, {"cure": "1"}],
    ids=["frailty", "cure"],
)
def test_other_models_agree_with_their_likelihood_ratio(study, options):
    lower, upper, X, features = study(effect=0.15)
    if "cure" in options:  # a model without it would be wrong, and its ratio no standard
        upper[::4], lower[::4] = np.inf, 12.0
    null, full = (icfast.fit(lower, upper, x, **options) for x in (X, np.c_[X, features[:, 0]]))
    row = icfast.scan(null, features[:, 0], refit="all").iloc[0]
    assert row.coef == pytest.approx(full.coef[-1], rel=1e-5)
    ratio = 2 * (full.loglik - null.loglik)
    assert stats.chi2.isf(row.p_value, 1) == pytest.approx(ratio, rel=0.15)


def test_a_cox_model_of_episodes_passes_on_its_wider_variance(monkeypatch):
    null, features = fit_long(long_cohort(60), family="cox"), np.eye(60).cumsum(axis=1)[:, 20:22]
    table, factor = icfast.scan(null, features, range(60)), null_model.dispersion(null)
    monkeypatch.setattr(null_model, "dispersion", lambda _: 1.0)
    narrow = icfast.scan(null, features, range(60))
    assert factor > 1.05
    np.testing.assert_allclose(table.score_variance, factor * narrow.score_variance)


@pytest.mark.parametrize("name", ["case-cohort-long-follow-up", "case-cohort-stratified"])
def test_longer_follow_up_or_sparser_sampling_makes_no_hits_in_a_case_cohort_sample(name):
    assert 0.1 < errors_at_one_percent(name, n_scans=12) < 1


def case_cohort(lengths):
    """Yearly visits, a yearly hazard of 1%, and a fifth of those without an event."""
    rng = np.random.default_rng(0)
    time = rng.exponential(100, len(lengths))
    has_event = time < lengths
    kept = has_event | (rng.random(len(time)) < 0.2)
    lower = np.where(has_event, np.floor(time), lengths)[kept]
    upper = np.where(has_event, np.ceil(time), np.inf)[kept]
    return lower, upper, np.where(has_event, 1.0, 5.0)[kept]


@pytest.mark.parametrize("model", ["aft", "ph"])
def test_carriers_who_are_all_cases_get_the_least_favourable_follow_up(model):
    """A sampled carrier who is followed for c years has an event by the year t with the chance
    F(t) / (F(c) + S(c) / 5), which is greatest at the least c that reaches t."""
    lower, upper, weights = case_cohort(np.where(np.arange(40_000) % 10, 2.0, 10.0))
    null = icfast.fit(lower, upper, sampling_weights=weights, model=model)
    carriers = np.zeros((len(lower), 2))
    for j, years in enumerate([[1, 2] * 5, np.arange(1, 11)]):
        for k, year in enumerate(years):
            carriers[np.flatnonzero(upper == year)[k], j] = 1.0
    risk = -np.expm1(-np.array([2, 10]) / 100)
    # The times are typical, so half of such samples are more extreme; and the tail is doubled.
    exact = (risk / (risk + (1 - risk) / 5)) ** 10
    table = icfast.scan(null, carriers, refit="none")
    np.testing.assert_allclose(table.neg_log10_p, -np.log10(exact), rtol=0.1)


def test_a_protective_rare_variant_is_found_in_a_case_cohort_sample():
    scenario = calibration.Scenario(None, 2000, 0.1, -5.0, "weights")
    rng, p_values = np.random.default_rng(0), []
    for _ in range(20):
        subjects, carries = calibration.draw_subjects(rng, scenario), rng.random(2000) < 0.06
        outcome = calibration.draw_outcome(rng, scenario, subjects, scenario.effect * carries)
        null = icfast.fit(X=subjects.X, **outcome)
        p_values.append(icfast.scan(null, carries * 1.0, refit="none").p_value[0])
    assert np.median(p_values) < 0.005


@pytest.mark.parametrize("name", ["30-covariates", "controls-missing"])
def test_variances_under_a_frailty_allow_for_leverage_and_gaps(name):
    scenario, rng, squares = calibration.FURTHER[name], np.random.default_rng(0), []
    for _ in range(12):
        subjects, group = calibration.draw_subjects(rng, scenario), np.arange(scenario.n) // 5
        frailties = rng.normal(0, 0.6, scenario.n)[group]
        outcome = calibration.draw_outcome(rng, scenario, subjects, frailties)
        null = icfast.fit(X=subjects.X, frailty=group, model="ph", **outcome)
        features = scenario.features(rng, subjects, 100)
        squares.append(stats.chi2.isf(calibration.p_values_of(rng, scenario, null, features), 1))
    assert 0.85 < np.mean(squares) < 1.03
