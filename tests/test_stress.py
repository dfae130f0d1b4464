"""A slice of the stress study: each data set ends in a verified maximum or a true refusal."""

import pytest

from bench.studies import keywords
from bench.studies.stress import outcome


def test_small_awkward_data_sets():
    outcomes = [outcome(seed) for seed in range(300)]
    assert outcomes.count("fitted") > 120
    assert sum("did not reach" in kind for kind in outcomes) < 10


def test_random_keywords_and_every_method():
    assert [keywords.outcome(seed) for seed in range(150)].count("fitted") > 45


@pytest.mark.parametrize(
    "seed",
    [
        3806,  # a ridge that is level to the last bit
        1363,  # a first piece whose hazard is lost beside the others'
        4657,  # windows in which the hazard tends to 0
    ],
)
def test_a_truncated_fit_holds_no_limit_for_a_maximum(seed):
    assert "did not reach" in keywords.outcome(seed)


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        (2621, "every event time"),  # a step that overflows
        (591, "share a point"),  # the explanation of a spline's stall must not overflow
        (1391, "the share"),  # a truncated likelihood with a peak below the flat curve
        (1163, "keeps rising as q"),  # a peak far below the limit at infinite q
        (4679, "fitted"),  # a step that only an outlier sees
        (5946, "fitted"),  # truncation lures the slope below 0, past the maximum
        (8587, "did not reach"),  # a maximum lost in rounding
    ],
)
def test_hard_cases(seed, expected):
    assert expected in outcome(seed)


def test_a_piecewise_hazard_that_underflows_gives_no_nan():
    assert keywords.outcome(6151) == "fitted"
