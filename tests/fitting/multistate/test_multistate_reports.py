"""What is reported and checked after a multi-state fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import integrate

import icfast
from tests.fitting.multistate.test_multistate_fits import BOTH, COMPETING, DATA, ILLNESS, fit, rates

ROWS = pd.DataFrame({"x": 0.0, "z": [0, 1]})


def test_a_spline_is_no_worse_than_the_weibull_that_it_nests():
    """From each transition's own fit, late entry led to a maximum with no hazard at first."""
    rng, n = np.random.default_rng(0), 12_000
    start = fit(ILLNESS, None, fixed={"illness:log_shape": 0.5})
    entry = rng.uniform(0, 3, n)
    visits = entry[:, None] + rng.uniform(0.4, 3.6, (n, 5)).cumsum(axis=1)
    d = start.simulate_states(None, visits, entry=entry, rng=rng)
    assert fit(ILLNESS, None, d, family="spline").loglik > fit(ILLNESS, None, d).loglik


def test_the_printout_counts_each_transition(tmp_path):
    result, ill = fit(ILLNESS, counts=1 + DATA.z), DATA.upper < np.inf
    counts = [(1 + DATA.z)[own].sum() for own in (ill, DATA.died & ~ill, DATA.died & ill)]
    for name, count in zip(("illness", "death", "death_after_illness"), counts, strict=True):
        assert f"\n{name}: {count} " in repr(result)
    result.save(tmp_path / "fit.json")
    assert repr(icfast.load(tmp_path / "fit.json")) == repr(result)


@BOTH
@pytest.mark.parametrize("family", ["weibull", "spline"])
def test_standardising_one_row_is_predicting_for_it(rows, family):
    result = fit(rows, family=family)
    table = result.standardise({"z": [0, 1]}, ROWS[:1], times=[2, 4], measure="incidence", given=1)
    expected = result.predict_incidence(ROWS, [2, 4], given=1).sort_values(["transition", "row"])
    columns = ["estimate", "ci_lower", "ci_upper"]
    assert table.sort_index()[columns].to_numpy() == approx(expected[columns].to_numpy(), abs=1e-4)


def test_standardised_states_average_the_subjects():
    result = fit(ILLNESS)
    table = result.standardise({"z": [0, 1]}, times=3, measure="state", contrast="difference")
    dead = [result.predict_states(DATA.assign(z=z), 3).estimate[2::3].mean() for z in (0, 1)]
    assert table.estimate["dead"].item() == approx(dead[1] - dead[0])
    assert table.estimate.sum() == approx(0, abs=1e-9)
    alive = result.standardise({"z": [0, 1]}, times=3, contrast="difference")
    assert table.loc["well"].to_numpy() == approx(alive.to_numpy(), rel=1e-4)


def test_draws_predict_states_as_the_fit_does():
    result = fit(COMPETING, family="exponential")
    expected = result.predict_states(ROWS, 3).iloc[:, 3:].to_numpy()
    for draws in (result.bootstrap(100, rng=1), result.posterior(300, rng=1)):
        assert draws.predict_states(ROWS, 3).iloc[:, 3:].to_numpy() == approx(expected, abs=0.02)


def test_a_causes_martingale_residual_is_its_count_less_its_hazard():
    exact = DATA.assign(lower=DATA["first"], left=DATA["first"], cause=2 - DATA.is_ill)
    result = fit(COMPETING, data=exact, family="exponential")
    expected = exact.is_ill - rates(result, exact)[0] * (exact["first"] - exact.entry)
    assert result.on_transition(1).residuals() == approx(expected.to_numpy())


def test_an_onset_is_imputed_given_the_exit():
    result = fit(ILLNESS, family="exponential")
    k = np.flatnonzero(DATA.died & (DATA.upper == np.inf))[0]
    row, (a, b, c) = DATA.iloc[k], (own[k] for own in rates(result, DATA))

    def density(u):
        return np.exp(-(a + b) * u - c * (row.exit - u)) * a * c

    unseen, whole = (
        integrate.quad(density, start, row.exit)[0] for start in (row.lower, row.entry)
    )
    never = np.exp(-(a + b) * row.exit) * b
    onset = result.spec.distribution(result.estimate, result.cohort)[k]
    assert onset.survival([row.lower, 99]) * (whole + never) == approx([unseen + never, never])
    times = result.impute(2, rng=1)
    assert ((times > DATA.lower.values) & (times <= DATA.upper.values)).all()
    assert ((times <= DATA.exit.values) | (times == np.inf)).all()


def test_the_retrodictive_check_of_onsets():
    visits, start = np.arange(1.0, 9), fit(ILLNESS, None, fixed={"illness:log_shape": 0.8})
    d, rows = start.simulate_states(None, visits, size=1500, rng=1), ILLNESS | {"entry": None}
    attended = np.where(visits <= d.upper.clip(upper=d.exit).to_numpy()[:, None], visits, np.nan)
    right, wrong = (
        icfast.retrodictive_check(fit(rows, None, d, family=family), attended, rng=1).p_value
        for family in ("weibull", "exponential")
    )
    assert wrong < 0.01 < right


def test_illness_death_is_plotted_as_overall_survival():
    pytest.importorskip("matplotlib")
    ax = fit(ILLNESS).plot(level=None)
    times, fitted = ax.lines[0].get_data()
    deaths = icfast.npmle(DATA.exit, DATA.exit.where(DATA.died), entry=DATA.entry)
    assert ax.get_ylabel() == "Overall survival"
    assert fitted[times < 6] == approx(deaths.survival(times[times < 6]), abs=0.05)


def test_a_spline_predicts_from_the_first_entry():
    times = ["entry", "lower", "upper", "exit"]
    result = fit(ILLNESS, data=DATA.assign(**(DATA[times] + 60)), family="spline", df=2)
    well = result.predict_states(ROWS[:1], [50, 62]).query("state == 'well'")
    assert well.estimate.tolist() == approx(result.predict_survival(ROWS[:1], [50, 62])[0])
    assert well.estimate.tolist() == approx([1, np.exp(-0.6)], abs=0.07)


def test_one_transitions_hazard():
    result = fit(ILLNESS, family="exponential")
    low, high = result.on_transition("death").hazard_limits(ROWS[:1], 3)
    table = result.summary(baseline=True).loc["death:intercept"]
    assert np.log([low.item(), high.item()]) == approx([table.ci_lower, table.ci_upper])


def test_a_piecewise_hazard_is_not_carried_back_before_the_first_entry(tmp_path):
    rng = np.random.default_rng(0)
    entry, cause = rng.uniform(65, 80, 300), rng.choice(["a", "b"], 300)
    time = entry + rng.exponential(10, 300)
    fit = icfast.fit_competing(time, time, cause=cause, entry=entry, family="piecewise")
    fit.save(tmp_path / "fit.json")
    expected = fit.predict_incidence(None, [66, 90], given=entry.min())
    assert expected.estimate.min() < 0.1 and "event-free at the first entry" in str(fit)
    for own in (fit, icfast.load(tmp_path / "fit.json")):
        assert_allclose(own.predict_incidence(None, [66, 90]).estimate, expected.estimate)
