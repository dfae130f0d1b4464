"""Cox's model with one visit each and covariates that change, which bias maximum likelihood."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import icfast
from bench.cohorts import episode_cohort
from icfast.inference.corrected import uncorrected

TRUTH = np.array([0.5, 0.0, -0.5])


def rows_of(n, seed=0, n_visits=1, **options):
    rows = episode_cohort(n, n_visits=n_visits, seed=seed, **options)
    return {"episodes": (rows.pop("start"), rows.pop("stop"))} | rows


def cox(rows, **keywords):
    return icfast.fit(**rows | keywords, family="cox")


def test_the_estimates_are_unbiased_and_their_errors_are_their_scatter():
    """Maximum likelihood averages 0.74, and its information alone gives 0.64 of its scatter."""
    table = pd.concat([cox(rows_of(100, seed)).summary() for seed in range(200)])
    by_name, truth = table.coef.groupby(level=0), np.tile(TRUTH, 200)
    assert_allclose(by_name.mean(), TRUTH, atol=0.05)
    assert 0.85 < table.se.mean() / by_name.std().mean() < 1.15
    assert np.mean((table.ci_lower < truth) & (truth < table.ci_upper)) > 0.93


def test_a_few_strata_are_unbiased_too():
    """The first-order formula alone leaves 0.55."""
    cohorts = [rows_of(1000, seed) for seed in range(12)]
    coef = np.mean([cox(rows, strata=rows["id"] % 4).coef for rows in cohorts], axis=0)
    assert abs((coef[0] - coef[2]) / 2 - 0.5) < 0.03


def test_several_visits_stay_at_maximum_likelihood_in_a_cohort_of_hundreds():
    assert not any(cox(rows_of(600, seed, 5)).correction for seed in range(3))


def test_a_small_cohort_with_two_visits_is_freed_of_its_bias():
    """Maximum likelihood averages 1.24, and the simulation error is 0.03."""
    coef = np.mean([cox(rows_of(100, seed, 2)).coef for seed in range(130)], axis=0)
    assert abs(coef[0] - coef[2] - 1) < 0.1


def test_a_few_subjects_with_a_second_visit_do_not_bring_the_bias_back():
    rows = rows_of(100)
    twice = (rows["id"] < 5) & (rows["upper"] < np.inf)
    assert twice.any()
    assert "sieve" in cox(rows, lower=np.where(twice, 0.5, rows["lower"])).correction


def test_the_order_of_the_rows_and_idle_splits_change_nothing():
    rows = rows_of(100)
    fit, (start, stop) = cox(rows), rows.pop("episodes")
    middle = np.minimum((start + stop) / 2, start + 0.1)
    split = {name: np.r_[values, values][::-1] for name, values in rows.items()}
    other = cox(split, episodes=(np.r_[start, middle][::-1], np.r_[middle, stop][::-1]))
    assert_allclose([other.coef, other.se], [fit.coef, fit.se], rtol=1e-3)


def test_every_analysis_is_on_the_corrected_scale(tmp_path):
    rows = rows_of(100, 2)
    fit, others = cox(rows), cox(rows, X=rows["X"][:, :2])
    table = fit.summary()
    assert abs(uncorrected(fit).coef[0] - fit.coef[0]) > 0.5 * fit.se[0]
    wald = table.loc["x0", ["ci_lower", "ci_upper"]].to_numpy(float)
    assert_allclose(fit.profile_interval("x0"), wald, atol=0.2 * fit.se[0])
    assert_allclose(icfast.compare(others, fit).statistic[1], table.z["x2"] ** 2, rtol=0.2)
    draws = fit.bootstrap(60, rng=0).draws
    assert_allclose(np.median(draws, axis=0), fit.coef)
    assert_allclose(draws.std(axis=0).mean(), fit.se.mean(), rtol=0.25)
    found = icfast.scan(others, rows["X"][::4, 2:], range(100), refit="all")
    added = cox(rows, X=np.c_[rows["X"][:, :2], rows["X"][::4, 2].repeat(4)])
    assert_allclose(found.coef, added.coef[2], rtol=1e-3)
    hazards = -np.log(fit.predict_survival([[0, 0, 0], [1, 0, 0]], 3.0)).ravel()
    assert_allclose(np.log(hazards[1] / hazards[0]), fit.coef[0])
    fit.save(tmp_path / "fit.json")
    loaded = icfast.load(tmp_path / "fit.json")
    again = loaded.with_rows(rows["lower"], rows["upper"], rows["X"], **_spans(rows))
    assert repr(loaded) == repr(fit)
    assert_allclose(again.profile_interval("x0"), fit.profile_interval("x0"), rtol=1e-4)


def _spans(rows):
    return {name: rows[name] for name in ("id", "episodes")}


def test_a_fixed_coefficient_stays_and_a_frailty_is_corrected_too():
    rows = rows_of(120, 1)
    for keywords in ({"fixed": {"x1": 0.1}}, {"frailty": rows["id"] // 3}):
        assert "sieve" in (fit := cox(rows, **keywords)).correction
        assert ("fixed" in keywords) == np.isclose(fit.coef[1], 0.1)


def test_a_jump_where_only_certain_events_end_does_not_swamp_the_first_order_bias():
    """Strong effects give such jumps; their mean hazard alone would make some factors under 0.2."""
    factors = []
    for seed in range(30):
        rows = rows_of(100, seed)
        rows["X"] = rows["X"] + 0.4 * (rows["upper"] < np.inf)[:, None] * np.sign(TRUTH)
        factors.append(uncorrected(cox(rows)).variance.shrinkage)
    assert min(factors) > 0.5
