"""Restricted means where the curve bends between visits, against the exponential's closed form."""

import numpy as np
import pandas as pd
import pytest

import icfast

HORIZON, RATE = 12.0, 0.2


def life_table(gap, rate=RATE, arm=0.0):
    """So many subjects that the error of interpolation is nearly all the error."""
    visits = np.arange(0, HORIZON + 0.1, gap)
    counts = np.round(-1e7 * np.diff(np.exp(-rate * visits), append=0.0))
    columns = {"lower": visits, "upper": np.append(visits[1:], np.inf), "n": counts, "arm": arm}
    return pd.DataFrame(columns)


def area(rate=RATE):
    return -np.expm1(-rate * HORIZON) / rate


def test_the_interval_allows_for_the_trapezoid_rules_error_and_little_more():
    curve = icfast.npmle("lower", "upper", counts="n", data=life_table(3))
    error, (low, high) = curve.restricted_mean(HORIZON) - area(), curve.restricted_mean_limits(12)
    assert error > 0.1 and low < area() < high
    assert (high - low) / 3.92 == pytest.approx(error, rel=0.05)


@pytest.mark.parametrize("contrast", ["difference", "ratio"])
def test_groups_differ_by_their_schedules_only_within_the_interval(contrast):
    def compared(gap):
        data = pd.concat([life_table(3), life_table(gap, arm=1.0)])
        curves = icfast.npmle("lower", "upper", counts="n", by="arm", data=data)
        return curves.summary(HORIZON, measure="restricted_mean", contrast=contrast).iloc[0]

    same, other = compared(3), compared(1.5)
    assert same.ci_upper - same.ci_lower == pytest.approx(3.92 * same.se, rel=0.01)
    assert other.ci_lower < (contrast == "ratio") < other.ci_upper and other.p_value > 0.05


def test_cox_rows_and_their_average_cover_too():
    data = pd.concat([life_table(3), life_table(3, RATE / 2, arm=1.0)], ignore_index=True)
    fit = icfast.fit("lower", "upper", "arm", counts="n", data=data, family="cox")
    truth = np.array([area(), area(RATE / 2)])
    low, high = map(np.ravel, fit.restricted_mean_limits({"arm": [0, 1]}, [HORIZON]))
    table = fit.standardise({"arm": [0, 1]}, times=HORIZON, measure="restricted_mean")
    for ends in (low, high), (table.ci_lower, table.ci_upper):
        assert ((ends[0] < truth) & (truth < ends[1]) & (ends[1] - ends[0] < 0.7)).all()


def test_a_single_visit_leaves_the_area_between_its_bounds():
    curve = icfast.npmle([0, 4], [4, None], counts=[5000, 5000])
    low, high = curve.restricted_mean_limits(4)
    assert low <= 2 and high == 4


@pytest.mark.parametrize("contrast", ["difference", "ratio"])
def test_a_cox_contrast_covers_although_the_riskier_arm_bends_more(contrast):
    data = pd.concat([life_table(6), life_table(6, RATE / 2, arm=1.0)], ignore_index=True)
    data["n"] = (data.n / 1000).round()
    fit = icfast.fit("lower", "upper", "arm", counts="n", data=data, family="cox")
    found = fit.standardise(
        {"arm": [0, 1]}, times=HORIZON, measure="restricted_mean", contrast=contrast
    ).iloc[0]
    truth = area(RATE / 2) / area() if contrast == "ratio" else area(RATE / 2) - area()
    assert truth > found.estimate + 3 * found.se and found.ci_lower < truth < found.ci_upper
    assert found.p_value < 1e-10


def test_the_interval_stays_between_the_areas_of_the_extreme_curves():
    """A plateau, for which Weibull's curve and the lognormal plunge at once."""
    curve = icfast.npmle([0, 6, 12, 18], [6, 12, 18, None], counts=[42000, 8000, 100, 49900])
    low, high = curve.restricted_mean_limits(12)
    assert 6 * (0.58 + 0.5) < low < high < 6 * (1 + 0.58)
