import numpy as np
import pandas as pd
import pytest
from scipy import stats

import icfast
from bench.studies import checks as study


def two_visits(returns, first_status=0, **columns):
    first = pd.DataFrame({"id": range(len(returns)), "t": 1.0, "s": first_status, **columns})
    return pd.concat([first, first[returns].assign(t=2.0)], ignore_index=True)


def test_one_visit_is_the_two_by_two_table():
    arm, stays = np.repeat([0, 1], 50), np.r_[np.arange(50) >= 10, np.arange(50) >= 25]
    test = icfast.visit_test(
        two_visits(stays, arm=arm), "id", "t", "s", planned=[1, 2], covariates="arm"
    )
    row = test.table().loc["withdrawal", "arm"]
    pearson = stats.chi2_contingency([[10, 40], [25, 25]], correction=False).statistic
    assert row["effect"] == pytest.approx(0.3)
    assert row["z"] ** 2 == pytest.approx(pearson * 99 / 100)
    assert test.p_value == row["p_value"]
    assert "cannot show" in repr(test)


def test_earlier_state_is_tested_when_visits_go_on():
    state = np.arange(200) % 2
    stays = np.random.default_rng(1).random(200) > 0.1 + 0.4 * state
    test = icfast.visit_test(two_visits(stays, state), "id", "t", "s", planned=[1, 2])
    assert test.table().loc[("withdrawal", "earlier s"), "z"] > 4


def test_missed_visits_are_told_from_withdrawal():
    rng = np.random.default_rng(1)
    who, t = np.divmod(np.arange(3000), 6)
    records = pd.DataFrame({"id": who, "t": t, "s": 0, "far": who % 2})
    records = records[(t % 5 == 0) | (rng.random(3000) > 0.1 + 0.2 * records["far"])]
    table = icfast.visit_test(records, "id", "t", "s", planned=range(6), covariates="far").table()
    assert table.loc[("missed", "far"), "effect"] == pytest.approx(0.17, abs=0.05)
    assert table.loc[("withdrawal", "far"), "events"] == 0


def test_late_enrolment_is_not_withdrawal():
    who, month = np.divmod(np.arange(240), 6)
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(who * 4, "D")
    date = start + pd.to_timedelta(month * 30, "D")
    records = pd.DataFrame({"id": who, "start": start, "date": date, "s": False, "x": who})
    records = records[date < "2020-07-01"]
    for end in (None, pd.Timestamp("2020-06-30")):
        test = icfast.visit_test(
            records, "id", "date", "s", "start", planned=np.arange(6) * 30, covariates="x", end=end
        )
        assert test.table()["events"].sum() == 0


@pytest.mark.parametrize("case", study.CASES[study.attendance])
def test_calibrated_and_powerful(case):
    assert study.rejection_rate(study.attendance, case, False, 20) <= 0.1
    assert study.attendance(case, True, np.random.default_rng(1), n=2000) < 1e-4


def test_a_plan_in_another_unit_is_refused():
    records = two_visits(np.arange(4) > 1, x=np.arange(4))
    with pytest.raises(ValueError, match="unit"):
        icfast.visit_test(records, "id", "t", "s", planned=[0.1, 0.2], covariates="x")
