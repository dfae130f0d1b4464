"""Small centres that confound a covariate which changes, one of cure, or one of the shape."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import icfast
from bench.studies.centre_coverage import cure, fit, shape, vaccine
from icfast.inference import between_within
from icfast.inference.corrected import uncorrected
from icfast.inference.risk_sets import solve_within


def partial_likelihood(data):
    """The stratified estimate and its error, from exact times."""
    events = data[(data.start < data.upper) & (data.upper <= data.stop) & (data.upper < np.inf)]
    pairs = events[["id", "centre", "upper"]].merge(data, on="centre", suffixes=("", "_other"))
    pairs = pairs[
        (pairs.start < pairs.upper) & (pairs.upper <= pairs[["stop", "lower"]].min(axis=1))
    ]

    def loss(b):
        return np.log(np.exp(b * pairs.x).groupby(pairs.id).sum()).sum() - b * events.x.sum()

    b = minimize_scalar(loss).x
    return b, 1e-3 / (loss(b + 1e-3) - 2 * loss(b) + loss(b - 1e-3)) ** 0.5


@pytest.mark.parametrize(("family", "count", "size"), [("weibull", 200, 4), ("cox", 400, 2)])
def test_a_covariate_that_changes_is_compared_as_in_the_partial_likelihood(family, count, size):
    design = vaccine(count, size, 0, visits=0)
    result, (coef, se) = fit(design, family=family), partial_likelihood(design[0])
    assert result.coef[0] == pytest.approx(coef, abs=0.003)
    assert result.se[0] == pytest.approx(se, rel=0.1)


@pytest.mark.parametrize(("family", "visits"), [("weibull", 6), ("spline", 2)])
def test_households_that_vaccinate_sooner_do_not_confound_the_vaccine(family, visits):
    result = fit(vaccine(1000, 4, 0, visits), family=family)
    assert abs(result.coef[0] + 0.7) < 2 * result.se[0] < 0.21


def test_a_households_influence_on_a_vaccine_includes_that_through_the_shape(monkeypatch):
    """Two visits leave the shape vague. Taken as known, it would miss half of these changes."""
    data, *rest = design = vaccine(400, 4, 2, visits=2)
    found = []
    monkeypatch.setattr(
        between_within, "solve_within", lambda *a: found.append(solve_within(*a)) or found[-1]
    )
    whole = fit(design, family="spline")
    influence = found[0][1][:, 0] * whole.spec.coef_scale[0]
    parts = [fit((data[data.centre % 20 != k], *rest), family="spline").coef[0] for k in range(8)]
    changes = whole.coef[0] - parts
    errors = changes - influence.reshape(20, 20).sum(axis=0)[:8]
    assert np.linalg.norm(errors) < 0.2 * np.linalg.norm(changes)


def test_coxs_strata_are_not_jackknifed_when_covariates_change():
    """The truth is a Weibull model, so that is the standard."""
    cases = (20, 30, "strata", "between"), (20, 30, "X", "between"), (6, 80, "strata", "")
    for count, size, role, method in cases:
        design = vaccine(count, size, 0)
        cox, weibull = (fit(design, role, family=each) for each in ("cox", "weibull"))
        assert method in cox.correction and "jackknife" not in cox.correction
        assert abs(cox.coef[0] - weibull.coef[0]) < weibull.se[0]


def test_paths_past_the_event_change_nothing():
    data, *rest = vaccine(100, 4, 0)
    cut = data[data.start < data.upper.where(data.upper < np.inf, data.lower)]
    assert fit((cut, *rest)).coef == pytest.approx(fit((data, *rest)).coef, rel=1e-3)


def test_changes_that_cannot_be_compared_within_tiny_centres_are_refused():
    with pytest.raises(ValueError, match=r"one visit cannot say.*over a fixed period"):
        fit(vaccine(100, 4, 0, visits=1))
    data, *rest = vaccine(100, 3, 0)
    dose = 0.5 + data.centre / 25
    together = data.assign(start=dose * data.x, stop=np.where(data.x, np.inf, dose))
    with pytest.raises(ValueError, match="the whole of a centre at once"):
        fit((together, *rest))


@pytest.mark.parametrize(("part", "most"), [(cure, 0.2), (shape, 0.1)])
def test_strata_confound_neither_cure_nor_the_shape(part, most):
    design = part(500, 6, 0)
    row = fit(design).summary(baseline=True).loc[design[2]]
    assert abs(row.coef - design[3]) < 2 * row.se < most * 1.1


@pytest.mark.parametrize(("role", "size"), [("further", 10), ("further", 4), ("both", 10)])
def test_levels_do_not_inflate_the_odds_ratio_of_cure(role, size, tmp_path):
    """With long follow-up, the standard is the conditional logistic regression of no event."""
    design = cure(400 // size, size, 0, frailty=0.0)
    result, data = fit(design, role), design[0].assign(y=lambda d: d.upper == np.inf)
    totals = data.groupby("centre").y.sum()

    def loss(b):
        sums = [np.poly(-np.exp(b * x))[totals[g]] for g, x in data.groupby("centre").x]
        return np.log(sums).sum() - b * (data.x @ data.y)

    j, expected = result.param_names.index("cure:x"), minimize_scalar(loss).x
    assert abs(result.params[j] - expected) < abs(uncorrected(result).params[j] - expected) / 2
    result.save(tmp_path / "fit.json")
    assert str(icfast.load(tmp_path / "fit.json")) == str(result)
