"""A slice of the stress study: each data set ends in a verified maximum or a true refusal."""

import numpy as np
import pytest

import icfast
from bench.studies import damaged_files, extensions, keywords
from bench.studies.stress import draw_model, outcome


def test_small_awkward_data_sets():
    outcomes = [outcome(seed, *draw_model(seed)) for seed in range(300)]
    assert outcomes.count("fitted") > 120
    assert sum("did not reach" in kind for kind in outcomes) < 10


def test_random_keywords_and_every_method():
    outcomes = [keywords.outcome(seed, *draw_model(seed)) for seed in range(150)]
    assert outcomes.count("fitted") > 45


def test_cure_origins_frailty_episodes_and_states():
    outcomes = [extensions.outcome(seed, *draw_model(seed)) for seed in range(36, 48)]
    assert sum(kind.endswith("fitted") for kind in outcomes) > 3


def test_edited_files_load_or_are_refused():
    assert {*map(damaged_files.outcome, range(150))} == {"loaded", "refused"}


@pytest.mark.parametrize(
    "case",
    [
        (3806, "logistic", "aft"),  # a likelihood that is level to the last bit
        (1363, "piecewise", "ph"),  # a first piece whose hazard is lost beside the others'
        (4661, "piecewise", "ph"),  # windows in which the hazard tends to 0
    ],
)
def test_a_truncated_fit_holds_no_limit_for_a_maximum(case):
    assert "did not reach" in keywords.outcome(*case)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ((2621, "gengamma", "aft"), "every event time"),  # a step that overflows
        ((591, "spline", "po"), "share a point"),  # a diagnosis must not overflow
        (
            (1391, "loglogistic", "aft"),
            "the proportion",
        ),  # truncated: a local maximum below the flat curve
        ((1163, "gengamma", "aft"), "keeps rising as q"),  # a local maximum far below infinite q
        ((4679, "semiparametric", "po"), "fitted"),  # a jump that only an outlier sees
        ((63213, "semiparametric", "po"), "fitted"),  # which the last step must not remove
        ((68938, "semiparametric", "po"), "at a limit"),  # nor the least odds stand in for
        ((60669, "semiparametric", "po"), "keeps rising"),
        ((5946, "loglogistic", "po"), "fitted"),  # truncation lures the slope below 0
        ((8587, "exponential", "ph"), "at a limit"),  # a maximum lost in rounding
    ],
)
def test_hard_cases(case, expected):
    assert expected in outcome(*case)


def test_a_piecewise_hazard_that_underflows_gives_no_nan():
    assert keywords.outcome(6151, "piecewise", "ph") == "fitted"


def test_a_jackknife_whose_scores_overflow_gives_way_to_random_effects():
    assert keywords.outcome(189, "extreme", "aft").startswith("fitted by another likelihood")


def test_a_spline_whose_level_overflows_raises_no_other_error():
    assert extensions.outcome(1222, *draw_model(1222)) == "competing fitted"


def test_a_stratum_whose_spline_goes_flat_is_diagnosed():
    rows, *model = extensions.awkward_case(490, *draw_model(490))
    with pytest.raises(icfast.ConvergenceError, match="baseline of stratum 0"):
        extensions.fit_rows(rows, *model)


def test_a_transition_whose_only_hazard_could_vanish_is_saved():
    assert extensions.outcome(80219, "piecewise", "ph") == "illness_death fitted"


@pytest.mark.parametrize(("seed", "highest"), [(51033, -52.881166), (80040, -1.583655)])
def test_the_order_of_the_rows_does_not_choose_between_maxima(seed, highest):
    rows, *model = extensions.awkward_case(seed, *draw_model(seed, None))
    for shuffle in range(5):
        order = np.random.default_rng(shuffle).permutation(len(rows["lower"]))
        fit = extensions.fit_rows(extensions.take(rows, order), *model)
        assert fit.loglik == pytest.approx(highest, abs=1e-5)


def test_an_infinite_coefficient_whose_refit_fails_is_saved():
    assert extensions.outcome(400565, *draw_model(400565)) == "illness_death fitted"


def shuffled(seed):
    rows, *model = extensions.awkward_case(seed, *draw_model(seed))
    n = len(rows["lower"])
    orders = np.arange(n), *(np.random.default_rng(k).permutation(n) for k in range(1, 5))
    return [(extensions.take(rows, order), *model) for order in orders]


def test_a_spike_on_a_very_narrow_interval_is_treated_as_on_an_exact_time():
    rows, *model = (cases := shuffled(448))[0]
    is_narrow = np.isclose(rows["lower"], rows["upper"], rtol=1e-9, atol=0)
    exact = rows | {"lower": np.where(is_narrow, rows["upper"], rows["lower"])}
    expected = extensions.fit_rows(exact, *model).params
    for case in cases:
        np.testing.assert_allclose(extensions.fit_rows(*case).params, expected, rtol=1e-6)


def test_intervals_that_meet_at_a_point_are_refused_in_any_order():
    for case in shuffled(400261):
        with pytest.raises(icfast.ConvergenceError, match="meet at one"):
            extensions.fit_rows(*case)


def test_a_spike_that_only_rounding_stops_is_no_maximum():
    assert keywords.outcome(703225, "lognormal", "aft").startswith("refused")


def test_a_survival_that_rounds_to_its_bound_has_an_interval_along_the_spread():
    assert keywords.outcome(900972, "weibull", "aft") == "fitted"


def test_a_hazard_at_its_bound_with_no_robust_variance_prints_without_a_warning():
    assert "at a limit" in keywords.outcome(1300572, "piecewise", "ph")


def test_a_survival_that_rounds_to_1_under_two_shapes_has_an_interval():
    assert keywords.outcome(1502272, "gengamma", "aft") == "fitted"


def test_a_sandwich_whose_spread_vanishes_is_refused_without_a_warning():
    assert "every event time" in keywords.outcome(1500206, "extreme", "aft")
