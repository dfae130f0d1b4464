"""Truncation of whole groups, and of their subjects one by one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import icfast
from icfast.inference import between_within
from tests.fitting.frailty import studies
from tests.fitting.frailty.studies import assert_is_maximum_of, fit, slopes, study, weibull_terms

BOTH = pytest.mark.parametrize("distribution", ["normal", "gamma"])
WINDOW = {"entry": "entry", "cutoff": "cutoff"}


def truncated(sizes, **options):
    data = study(sizes, **options)
    cutoff = np.where((data.upper < 4) & (data.z == 1), 5.0, np.inf)
    return data.assign(entry=0.4 * data.lower * (data.x > 0), cutoff=cutoff)


CENTRES = truncated([3, 8, 12] * 8)


def recruited(seed, n_groups, size, whole):
    """Those event-free at entry, seen yearly. x has a log hazard ratio of 0.5, and sd is 0.6."""
    rng, shape = np.random.default_rng(seed), (60 * n_groups if whole else n_groups, size)
    b, x, entry = (
        rng.normal(0, 0.6, shape[0]),
        rng.integers(2, size=shape),
        rng.uniform(0, 3, shape),
    )
    t = 6 * (rng.exponential(size=shape) / np.exp(0.5 * x + b[:, None])) ** (1 / 1.4)
    seen, g = t > entry, np.indices(shape)[0]
    if whole:
        seen = np.isin(g, np.flatnonzero(seen.all(axis=1))[:n_groups])
    years = np.floor(t - entry)
    bounds = entry + np.minimum(years, 6), np.where(years < 6, entry + years + 1, np.inf)
    columns = dict(lower=bounds[0], upper=bounds[1], x=x, entry=entry, g=g, b=b[g])
    return pd.DataFrame({name: values[seen] for name, values in columns.items()})


@BOTH
@pytest.mark.parametrize("episodes", [False, True])
def test_maximum_of_an_independent_likelihood(distribution, episodes):
    data = CENTRES.assign(n=1 + np.arange(len(CENTRES)) % 2, id=np.arange(len(CENTRES)))
    rows, options = data, {"frailty_distribution": distribution, "counts": "n", **WINDOW}
    if episodes:
        rows = pd.concat([data.assign(start=0.0, stop=1.1), data.assign(start=1.1, stop=np.inf)])
        options |= {"episodes": ("start", "stop"), "id": "id"}
    result = fit(rows, **options)

    def loglik(params):
        b, log_weights = studies.grid(params[-1], distribution == "gamma")
        terms = weibull_terms(data, params, b) - weibull_terms(data, params, b, "entry", "cutoff")
        return logsumexp(studies.by_group(data.g, np.c_[data.n] * terms) + log_weights, axis=1)

    assert result.params[-1] > 0.3
    assert_is_maximum_of(result, loglik)
    information = -slopes(result.likelihood().gradient, result.params, 1e-4)
    assert_allclose(-result.likelihood().hessian(result.params), information, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"cure": "z"},
        {"origin_window": (0.0, 0.2), "family": "lognormal"},
        {"family": "loglogistic"},
    ],
    ids=["cure", "origin", "aft"],
)
def test_other_models_mix_their_own_truncated_rows(options):
    options = {"family": "weibull", **WINDOW, **options}
    likelihood = icfast.Likelihood("lower", "upper", "x", data=CENTRES, frailty="g", **options)
    params = np.append(likelihood.start[:-1], 0.4)
    b, log_weights = studies.grid(0.4)
    rows = CENTRES.loc[CENTRES.index.repeat(len(b))].assign(b=np.tile(b, len(CENTRES)))
    plain = icfast.Likelihood("lower", "upper", "x", data=rows, offset="b", **options)
    terms = studies.by_group(CENTRES.g, plain.pointwise(params[:-1]).reshape(len(CENTRES), -1))
    assert_allclose(likelihood.pointwise(params), logsumexp(terms + log_weights, axis=1), atol=1e-6)
    assert_allclose(likelihood.gradient(params), slopes(likelihood, params, 1e-4), atol=1e-3)


@pytest.mark.parametrize("family", ["weibull", "spline", "cox"])
def test_centres_recover_the_truth(family):
    data = recruited(0, 150, 24, whole=False)
    result = fit(data, "x", entry="entry", family=family, model="ph")
    b, log_weights = studies.grid(0.6)
    early, late = (np.exp(log_weights - (t / 6) ** 1.4 * np.exp(b)).sum() for t in (1, 4))
    assert_allclose([result.coef[0], result.params[-1]], [0.5, 0.6], atol=0.1)  # 2.3 SE
    survival = result.predict_survival({"x": [0]}, 4, given=1)  # as few have entered before then
    assert survival.item() == pytest.approx(late / early, abs=0.05)


def test_the_default_follows_the_median_subject():
    def chosen(sizes, **options):
        result = fit(truncated(sizes), entry="entry", **options)
        return str(result).partition("frailty_truncation='")[2].partition("'")[0]

    assert chosen([5] * 20 + [90]) == "groups"
    assert chosen([2] * 40 + [6] * 15) == "subjects"
    assert chosen([3] * 30, counts=2) == "subjects"
    assert chosen([3] * 30, frailty_truncation="subjects") == "subjects"
    assert chosen([8] * 15, frailty_truncation="groups") == "groups"
    assert "truncation" not in str(fit(CENTRES, frailty_truncation="subjects"))
    with pytest.raises(ValueError, match="'groups' or 'subjects'"):
        fit(CENTRES, frailty_truncation="centres")
    with pytest.raises(ValueError, match="frailty_truncation needs the groups"):
        fit(CENTRES, frailty=None, frailty_truncation="groups")


@pytest.mark.parametrize("truncation", ["groups", "subjects"])
def test_a_saved_fit_keeps_its_truncation(truncation, tmp_path):
    result, path = fit(CENTRES, entry="entry", frailty_truncation=truncation), tmp_path / "fit.json"
    result.save(path)
    loaded = icfast.load(path)
    assert loaded.spec.truncation == truncation
    assert str(loaded) == str(result)
    loaded = loaded.with_rows("lower", "upper", "x + z", data=CENTRES, frailty="g", entry="entry")
    assert_allclose(loaded.random_effects(), result.random_effects(), atol=1e-6)


@pytest.mark.parametrize("truncation", [None, "groups"])
def test_dask_counts_whole_groups_though_its_sample_cuts_them(monkeypatch, truncation):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("icfast.partitioned.fitting.SAMPLE_ROWS", 20)
    monkeypatch.setattr("icfast.partitioned.survey.RUN", 4)
    whole, parted = (
        fit(data, entry="entry", frailty_truncation=truncation)
        for data in (CENTRES, dd.from_pandas(CENTRES, npartitions=3))
    )
    assert parted.spec.truncation == (truncation or "subjects")
    assert_allclose(parted.params, whole.params, atol=1e-5)


def test_small_strata_are_truncated_subject_by_subject():
    data = recruited(2, 60, 6, whole=False)
    result = fit(data, "x", entry="entry", frailty=None, strata="g")
    low, high = result.survival_limits(data[:1], [4.0])
    assert between_within.METHOD in result.correction
    assert 0.05 < low.item() < high.item() < 0.95


@pytest.mark.parametrize("truncation", ["groups", "subjects"])
def test_effects_have_errors_of_the_size_of_their_mistakes(truncation):
    ratios, covered = [], []
    for seed in range(10):
        data = recruited(seed, 40, 6, whole=truncation == "groups")
        effects = fit(data, "x", entry="entry", frailty_truncation=truncation).random_effects()
        mistakes = effects["estimate"] - data.groupby("g").b.first()
        ratios.append(effects["se"].mean() / np.sqrt((mistakes**2).mean()))
        covered.append((abs(mistakes) < 1.96 * effects["se"]).mean())
    assert 0.8 < np.median(ratios) < 1.5
    assert np.mean(covered) > 0.9


def test_a_harsh_cutoff_leaves_the_effects_errors_in_bounds():
    """The restricted likelihood of these rows is greatest at a vast sd."""
    rng, g = np.random.default_rng(1), np.arange(500) % 20
    x, b, _ = rng.integers(2, size=500), rng.normal(0, 0.6, 20)[g], rng.uniform(size=500)
    t = 4 * (rng.exponential(size=500) / np.exp(0.5 * x + b)) ** (1 / 1.4)
    lower, cutoff = np.floor(2 * t) / 2, rng.integers(2, 9, 500)
    data = pd.DataFrame({"lower": lower, "upper": lower + 0.5, "x": x, "g": g, "cutoff": cutoff})
    result = fit(data[t < cutoff], "x", cutoff="cutoff", family="lognormal")
    high = result.profile_interval("frailty:sd")[1]
    held = fit(
        data[t < cutoff], "x", cutoff="cutoff", family="lognormal", fixed={"frailty:sd": high}
    )
    assert result.loglik - held.loglik == pytest.approx(1.92, abs=0.05)
    assert result.random_effects()["se"].max() < high
