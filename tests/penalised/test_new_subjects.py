"""Missing values under batch effects, and the scoring of strata that a signature has not seen."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import icfast
from tests.penalised.test_signature import stored_numbers

ONE = {"alphas": [1e-3], "cv": None}


def batches(n_batches, size, seed=0):
    """Each batch shifts the features and the hazard. The first feature's coefficient is 0.7."""
    rng, batch = np.random.default_rng(seed), np.arange(n_batches * size) // size
    own, age = rng.normal(size=(len(batch), 2)), rng.normal(size=len(batch))
    X = own + 2 * rng.normal(size=(n_batches, 2))[batch] + age[:, None]
    risk = 0.7 * own[:, 0] + rng.normal(0, 0.5, n_batches)[batch]
    time = 6 * (rng.exponential(size=len(batch)) / np.exp(risk)) ** (2 / 3)
    bounds = np.floor(time).clip(max=8), np.where(time < 8, np.ceil(time), np.inf)
    gaps = rng.random(X.shape) < 0.15
    gaps[::size] = False  # so that no batch lacks a value
    frame = pd.DataFrame(np.where(gaps, np.nan, X), columns=["a", "b"])
    return bounds, frame.assign(age=age, batch=batch)


def by_least_squares(frame):
    design = np.c_[frame.age, pd.get_dummies(frame.batch)].astype(float)
    filled = frame.copy()
    for name in "ab":
        seen = frame[name].notna()
        fitted = design @ np.linalg.lstsq(design[seen], frame[name][seen])[0]
        filled[name] = frame[name].where(seen, fitted)
    return filled


@pytest.mark.parametrize(("size", "role"), [(100, "strata"), (4, "strata"), (100, "column")])
def test_gaps_are_filled_within_batches(size, role, tmp_path):
    bounds, frame = batches(1000 // size, size)
    formula, options = "a + b + age", {"strata": "batch", "unpenalised": ["age"]}
    if role == "column":
        formula, options = formula + " + C(batch)", {"unpenalised": ["age", "batch"]}
    filled = by_least_squares(frame)
    ours, theirs = (
        icfast.fit_path(*bounds, formula, data=data, model="ph", alphas=[0.01, 1e-3], **options)
        for data in (frame, filled)
    )
    assert_allclose(ours.coefs, theirs.coefs, atol=1e-6)
    assert_allclose(ours.cv_loglik, theirs.cv_loglik, atol=1e-6)
    assert abs(ours.coefs[-1, 0] - 0.7) < 0.1
    ours.save(tmp_path / "signature.json")
    expected, loaded = (
        theirs.predict_survival(filled, 3.0),
        icfast.load(tmp_path / "signature.json"),
    )
    for model in (ours, loaded):
        assert_allclose(model.predict_survival(frame, 3.0), expected, atol=1e-6)
    if size > 4:  # a large batch's level is stored, so a subject needs no others
        row = frame.a.isna().argmax()
        assert_allclose(loaded.predict_survival(frame.iloc[row], 3.0)[0], expected[row], atol=1e-6)


@pytest.mark.parametrize("role", ["strata", "column"])
@pytest.mark.parametrize("size", [1, 2, 4])
def test_no_fill_gives_a_small_batch_away(size, role, tmp_path):
    """Whatever its values, others are scored alike, but for the coefficients."""
    bounds, frame = batches(4, 50)
    few = np.flatnonzero(frame.a.notna() & (bounds[0] > 0) & (bounds[1] < np.inf))[:size]
    frame.loc[few, "batch"] = -1  # the reference level
    formula, options = "a + b", {"strata": "batch"}
    if role == "column":
        formula, options = "a + b + C(batch)", {"unpenalised": ["batch"]}
    signature = icfast.fit_path(*bounds, formula, data=frame, **options, **ONE).signature()
    probe = pd.DataFrame({"a": [np.nan] * 5, "b": 0.0, "batch": range(-1, 4)})
    fills = signature.predict_risk(probe) - signature.predict_risk(probe.assign(a=0.0))
    fills /= np.diff(signature.predict_risk(probe[:2].assign(a=[0.0, 1.0], batch=0)))
    is_exact = np.isclose(fills, frame.groupby("batch").a.mean())
    # Nor does it follow from the overall mean and all the other strata's.
    assert not is_exact[0] and is_exact.sum() == (3 if role == "strata" else 4)
    assert not np.isclose(stored_numbers(signature, tmp_path), frame.a[few].mean()).any()
    assert len(pickle.dumps(signature)) < 5000


def test_pairs_means_are_not_stored(tmp_path):
    bounds, frame = batches(100, 2)
    path = icfast.fit_path(*bounds, "a + b", data=frame, strata="batch", offset="age", **ONE)
    signature, means = path.signature(), frame.groupby("batch").mean().to_numpy().ravel()
    assert_allclose(signature.predict_survival(frame, 3.0), path.predict_survival(frame, 3.0))
    assert not np.isclose(stored_numbers(signature, tmp_path)[:, None], means, 1e-9, 0).any()


@pytest.mark.parametrize("model", ["aft", "ph"])
def test_the_risk_score_ranks_as_the_curves_do(model):
    bounds, frame = batches(1, 200)
    path = icfast.fit_path(*bounds, "a + b", data=frame, offset="age", model=model, **ONE)
    scores, hazards = path.predict_risk(frame), -np.log(path.predict_survival(frame, 3.0)[:, 0])
    assert_allclose(np.corrcoef(scores, np.log(hazards))[0, 1], 1.0)


def test_a_new_centre_has_a_risk_score_but_no_curve():
    bounds, frame = batches(3, 100)
    frame = frame.fillna(0.0)
    signature = icfast.fit_path(*bounds, "a + b", data=frame, strata="batch", **ONE).signature()
    for new in (frame.assign(batch=frame.batch + 2), frame[["a", "b"]]):
        assert_allclose(signature.predict_risk(new), frame[["a", "b"]] @ signature.coef)
        with pytest.raises(ValueError, match="use predict_risk"):
            signature.predict_survival(new, 3.0)
    with pytest.raises(ValueError, match="another type"):
        signature.predict_risk(frame, strata="1")


@pytest.mark.parametrize("family", ["weibull", "loglogistic", "spline"])
def test_new_pairs_get_the_populations_curve(family, tmp_path):
    (bounds, frame), ((_, upper), new) = batches(600, 2), batches(2000, 2, seed=1)
    options = {"data": frame, "strata": "batch", "family": family, "unpenalised": ["age"]}
    icfast.fit_path(*bounds, "a + b + age", **options, **ONE).save(tmp_path / "signature.json")
    signature, new = icfast.load(tmp_path / "signature.json"), new.assign(batch=new.batch + 600)
    predicted, survived = signature.predict_survival(new, 4.0)[:, 0], upper > 4
    for third in np.array_split(predicted.argsort(), 3):
        assert abs(predicted[third].mean() - survived[third].mean()) < 0.05
    mixed = signature.distribution(pd.concat([frame[:4], new[:4]]))
    apart = signature.distribution(frame[:4]), signature.distribution(new[:4])
    for name, arguments in (("survival", [4.0]), ("quantile", [0.5]), ("hazard", [2.0])):
        expected = np.ravel([getattr(each, name)(*arguments) for each in apart])
        assert_allclose(getattr(mixed, name)(*arguments), expected, rtol=1e-7)
    draws = mixed.sample((4000, 8), 1.0, rng=0)
    assert_allclose((draws > 4).mean(axis=0), mixed.given(1.0).survival(4.0), atol=0.03)


def test_a_centres_gap_is_not_filled_with_the_one_other_subject_who_is_scored():
    bounds, frame = batches(4, 100)
    signature = icfast.fit_path(*bounds, "a + b", data=frame, strata="batch", **ONE).signature()
    for batch in range(5):  # one of these has its level withheld, and the last is new
        rows = (pd.DataFrame({"a": [np.nan, a], "b": 0.0, "batch": batch}) for a in (0.0, 9.0))
        assert_allclose(*(signature.predict_risk(own)[0] for own in rows))
