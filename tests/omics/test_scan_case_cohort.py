"""Rare variants in case-cohort samples with exact times, or with strata of sampling."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import icfast
from icfast.omics.sampled_carriers import SampledCarriers

N = 20_000


def sample(seed, n_carriers=0, ratio=1.0, fractions=(0.1, 0.1)):
    """Every case, and these fractions of the others outside and inside a fifth of the cohort.
    Everyone is followed for 6 years at a yearly hazard of 0.5%."""
    rng, carries = np.random.default_rng(seed), np.arange(N) < n_carriers
    time, fifth = rng.exponential(200 / ratio**carries), (rng.random(N) < 0.2) * 1
    chance = np.where(is_case := time < 6, 1.0, np.take(fractions, fifth))
    columns = {"lower": np.minimum(np.floor(time), 6), "time": np.minimum(time, 6)}
    columns |= {"upper": np.where(is_case, np.ceil(time), np.inf), "is_case": is_case}
    rows = pd.DataFrame(columns | {"fifth": fifth, "carries": carries * 1.0, "w": 1 / chance})
    return rows[rng.random(N) < chance].reset_index(drop=True)


def exact_fit(rows, width=0.0, family="weibull"):
    upper = np.where(rows.is_case, rows.time * (1 + width), np.inf)
    return icfast.fit(rows.time, upper, sampling_weights=rows.w, model="ph", family=family)


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_exact_times_are_the_limit_of_narrow_intervals(family):
    rows = sample(0, 100, 10.0)
    exact, narrow = exact_fit(rows, family=family), exact_fit(rows, 1e-5)
    hit, expected = (icfast.scan(null, rows.carries.to_numpy()) for null in (exact, narrow))
    assert expected.neg_log10_p[0] > 6
    assert_allclose(hit.neg_log10_p, expected.neg_log10_p, rtol=1e-3 if family != "cox" else 0.05)


def test_a_tail_of_one_leaves_no_evidence_in_an_error_or_a_set(monkeypatch):
    monkeypatch.setattr(SampledCarriers, "tail", lambda *_: np.log(0.5))
    rows = sample(0, 100, 10.0)
    null, carriers = exact_fit(rows), rows[["carries"]].to_numpy()
    row = icfast.scan(null, carriers).iloc[0]
    assert (row.z > 5, row.p_value) == (True, 1)
    assert 0 < row.coef / row.se < 1e-5
    assert icfast.scan_sets(null, carriers, {"gene": [0]}).p_skat[0] == pytest.approx(1)


def stratified_fit(rows, formula, weights=None):
    weights = rows.w if weights is None else weights
    return icfast.fit("lower", "upper", formula, data=rows, sampling_weights=weights, model="ph")


@pytest.mark.parametrize("formula", ["fifth", None])
@pytest.mark.parametrize("response", [(1.0, 1.0), (0.97, 0.95), (0.9, 0.6)])
def test_carriers_who_are_all_cases_have_their_stratums_odds_or_else_the_worst(formula, response):
    """A sampled subject is a case with the chance F / (F + S f), whatever the response rate."""
    rows = sample(1, fractions=(0.2, 1 / 30))
    responds = np.take(response, rows.fifth)
    rows = rows.assign(w=rows.w / responds)[np.random.default_rng(0).random(len(rows)) < responds]
    carriers = np.zeros((len(rows), 2))
    for j in range(2):
        for year in range(1, 7):
            carriers[np.flatnonzero((rows.upper == year) & (rows.fifth == j))[:4], j] = 1.0
    risk = np.array([np.average(o.is_case, weights=o.w) for _, o in rows.groupby("fifth")])
    risk = risk if formula else np.average(rows.is_case, weights=rows.w)
    fraction = np.array([0.2 if formula else 1 / 30, 1 / 30])
    table = icfast.scan(stratified_fit(rows, formula), carriers, refit="none")
    exact = -24 * np.log10(risk / (risk + (1 - risk) * fraction))
    assert_allclose(table.neg_log10_p, exact, rtol=0.15)
    assert (table.neg_log10_p < 1.1 * exact).all()


@pytest.mark.parametrize("formula", ["fifth", None])
def test_evenly_spread_carriers_keep_their_evidence_under_any_small_change_of_weights(formula):
    rows = sample(2, 300, 6.0, (0.2, 1 / 30))
    noise = np.random.default_rng(0).normal(size=len(rows))
    found = [
        icfast.scan(stratified_fit(rows, formula, rows.w * (1 + size * noise)), rows[["carries"]])
        for size in (0.0, 1e-6, 0.01)
    ]
    assert found[0].p_value[0] < 5e-8
    assert_allclose([table.neg_log10_p[0] for table in found], found[0].neg_log10_p[0], rtol=0.02)


def test_common_features_keep_their_level_where_cases_weigh_more_than_others():
    """Each subject must be able to draw an event at a case's weight, or the level is ten times."""
    rng, p_values = np.random.default_rng(0), []
    for _ in range(4):
        time = rng.exponential(60, 3000)
        chance = np.where(time < 6, 0.3, 0.6)
        time, chance = np.array([time, chance])[:, rng.random(3000) < chance]
        bounds = np.minimum(np.floor(time), 6), np.where(time < 6, np.ceil(time), np.inf)
        null = icfast.fit(*bounds, sampling_weights=1 / chance)
        p_values += [*icfast.scan(null, rng.normal(size=(len(time), 2500))).p_value]
    assert 2 <= np.count_nonzero(np.array(p_values) < 1e-3) <= 20  # of 10 expected
