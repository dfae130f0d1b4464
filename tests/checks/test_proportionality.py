import numpy as np
import pandas as pd
import pytest

import icfast
from bench.studies import checks as study
from bench.studies.semiparametric_coverage import in_centres
from icfast import proportionality_test
from tests.cohorts import jacobian, visit_cohort

LOWER, UPPER, X = visit_cohort(300, 2)


@pytest.mark.parametrize("model", ["ph", "po"])
@pytest.mark.parametrize("truncated", [False, True])
def test_equals_the_score_test_by_finite_differences(model, truncated):
    entry = LOWER / 2 * truncated
    family = "weibull" if model == "ph" else "loglogistic"
    fit = icfast.fit(LOWER, UPPER, X, family=family, model=model, entry=entry)

    def terms(theta, entry=entry):
        shape = theta[3] + X @ theta[4:]
        scale = np.exp(-(theta[2] + X @ theta[:2]) / shape)
        d = (icfast.Weibull if model == "ph" else icfast.LogLogistic)(shape, scale)
        return d.log_prob(LOWER, UPPER) + d.cumulative_hazard(entry)

    at = np.r_[fit.params[:3], np.exp(fit.params[3]), 0, 0]
    score = jacobian(terms, at).sum(axis=0)[4:]
    each = -jacobian(lambda theta: jacobian(terms, theta, 1e-4), at, 1e-4)
    total = each.sum(axis=0)

    untruncated = -jacobian(
        lambda theta: jacobian(lambda t: terms(t, 0).sum(), theta, 1e-4), at, 1e-4
    )
    inverse = np.linalg.inv(total[:4, :4])
    adjusted = np.r_[-inverse @ total[:4, 4:], np.eye(2)]
    # Leaving a subject out moves the adjustment by the inverse information times its `pull`.
    inverse[2:, 2:] += np.linalg.inv(untruncated[2:4, 2:4]) - np.linalg.inv(total[2:4, 2:4])
    pulls = each[:, :4] @ adjusted
    variance = adjusted.T @ total @ adjusted + 2 * np.sum(pulls.mT @ inverse @ pulls, axis=0)
    table = proportionality_test(fit)
    assert table.loc["GLOBAL", "statistic"] == pytest.approx(
        score @ np.linalg.solve(variance, score), rel=1e-4
    )
    assert table.loc["x0", "z"] == pytest.approx(score[0] / np.sqrt(variance[0, 0]), rel=1e-4)


def test_small_cox_strata_do_not_widen_z():
    """Without leaving each subject out, its standard deviation here is 1.11."""
    rng = np.random.default_rng(0)
    cohorts = (in_centres(rng, "2x30", "strata", "ph", "visits") for _ in range(300))
    z = [proportionality_test(icfast.fit(**each, family="cox")).z.iloc[:2] for each in cohorts]
    assert 0.85 < np.std(z) < 1.06


@pytest.mark.parametrize(
    ("family", "model"), [("weibull", "ph"), ("exponential", "ph"), ("loglogistic", "po")]
)
def test_accelerated_forms_give_the_same_test(family, model):
    tables = (
        proportionality_test(icfast.fit(LOWER, UPPER, X, family=family, model=form))
        for form in ("aft", model)
    )
    pd.testing.assert_frame_equal(*tables, rtol=1e-5)


def test_extreme_on_log_time_is_weibull():
    with np.errstate(divide="ignore"):
        logs = icfast.fit(np.log(LOWER), np.log(UPPER), X, family="extreme", offset=X[:, 0] ** 2)
    times = icfast.fit(LOWER, UPPER, X, offset=X[:, 0] ** 2)
    pd.testing.assert_frame_equal(proportionality_test(logs), proportionality_test(times))


@pytest.mark.parametrize("family", ["weibull", "gompertz", "piecewise", "spline", "semiparametric"])
def test_units_and_counts_do_not_matter(family):
    counts = np.arange(300) % 3
    options = {"family": family, "model": "ph"}
    knots = np.array([0.5, 1.0]) if family in ("piecewise", "spline") else None
    rows = np.repeat(np.arange(300), counts)
    tables = []
    for unit, at, weights in ((1, slice(None), counts), (1e6, rows, None)):
        options |= {} if knots is None else {"knots": knots * unit}
        fit = icfast.fit(
            LOWER[at] * unit, UPPER[at] * unit, (X[at] + 9) * unit, counts=weights, **options
        )
        tables.append(proportionality_test(fit))
    pd.testing.assert_frame_equal(*tables, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("case", study.CASES[study.proportionality])
def test_calibrated_and_powerful(case):
    true = [study.proportionality(case, False, np.random.default_rng(i)) for i in range(25)]
    assert 0.33 < np.mean(true) < 0.67
    assert study.proportionality(case.replace("00 ", "000 "), 2, np.random.default_rng(1)) < 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no covariates"),
        ({"X": X, "family": "lognormal"}, "neither proportional"),
        ({"X": X, "family": "gamma"}, "neither proportional"),
        ({"X": X, "family": "gengamma"}, "neither proportional"),
        ({"X": X, "ancillary": X}, "ancillary"),
    ],
)
def test_refusals_say_why(options, message):
    with pytest.raises(ValueError, match=message):
        proportionality_test(icfast.fit(LOWER, UPPER, **options))


def test_one_visit_time_says_nothing_of_drift():
    lower, upper = icfast.simulate(icfast.Exponential(1), icfast.Schedule([1]), size=300, rng=1)
    with pytest.raises(ValueError, match="say nothing"):
        proportionality_test(icfast.fit(lower, upper, X, family="exponential"))


@pytest.mark.parametrize("family", ["weibull", "cox"])
@pytest.mark.parametrize("coding", ["level", "reference", "dose"])
def test_one_early_event_in_a_rare_group_is_no_evidence_of_drift(family, coding):
    """Given that one of the 12 has an event, it comes by the first visit about one time in six."""
    lower, upper = icfast.simulate(
        icfast.Exponential(0.1), icfast.Schedule([1, 2, 3, 4, 5, 6]), size=300, rng=1
    )
    lower[:12], upper[:12] = 6.0, np.inf
    lower[0], upper[0] = 0.0, 1.0
    rare, odd = np.arange(300) < 12, np.arange(300) % 2 == 1
    columns = {
        "level": [rare, odd],
        "reference": [odd & ~rare, ~odd & ~rare],
        "dose": [rare * (2 + np.sin(np.arange(300))), odd],
    }[coding]
    table = proportionality_test(
        icfast.fit(lower, upper, np.transpose(columns) * 1.0, family=family)
    )
    assert table.p_value.min() > 0.05
    assert "outer product" in repr(table)


@pytest.mark.parametrize("seed", range(5))
def test_as_many_drifts_as_clusters_are_no_evidence(seed):
    data = in_centres(np.random.default_rng(seed), "12x30", "covariate", "ph", "visits")
    table = proportionality_test(icfast.fit(**data, cluster=data["X"].centre))
    assert table.statistic["GLOBAL"] <= 12  # which bounds a self-normalised sum of 12 terms
