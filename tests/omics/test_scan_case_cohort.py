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
