"""The stress study's data sets under cure, origins, frailty, episodes and several states.

    python -m bench.studies.extensions [data sets] [first seed] [family]

Each call must give numbers without NaN, or one of icfast's own refusals. Each fit must load again
once saved, and reach the same maximum with its rows in another order.
"""

import random
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import icfast
from bench.studies.keywords import (
    ROW_KEYWORDS,
    assert_refusal,
    awkward_keywords,
    call_each,
    methods,
)
from bench.studies.stress import awkward_cohort, refusal_kind, tally
from icfast.models.families import FAMILIES

METHODS_A_FIT = 4
HAZARD_FAMILIES = [family for family, row in FAMILIES.items() if "ph" in row.models]


def cure(rng, rows):
    n = len(rows["lower"])
    return rows | {"cure": ["1", "1", rng.normal(size=n), rng.integers(0, 2, n)][rng.integers(4)]}


def origin(rng, rows):
    n, unit = len(rows["lower"]), time_unit(rows)
    first = unit * rng.uniform(-3, 3, n)
    widths = unit * rng.random(n) * rng.choice([1e-9, 0.2, 3]) * (rng.random(n) < 0.8)
    times = {
        name: rows[name] + first for name in ("lower", "upper", "entry", "cutoff") if name in rows
    }
    growth = {"growth_rate": rng.normal(0, 2) / unit} if rng.random() < 0.5 else {}
    return rows | times | growth | {"origin_window": (first, first + widths)}


def frailty(rng, rows):
    groups = np.arange(len(rows["lower"])) // rng.choice([1, 2, 2, 10])
    return rows | {"frailty": groups, "frailty_distribution": str(rng.choice(["normal", "gamma"]))}


def episodes(rng, rows):
    """Two a subject, with a covariate that changes between them."""
    n = len(rows["lower"])
    change = time_unit(rows) * rng.uniform(0.01, 2, n)
    spans = np.r_[np.zeros(n), change], np.r_[change, np.full(n, np.inf)]
    long = take(rows | {"id": np.arange(n)}, np.tile(np.arange(n), 2))
    marker = [rng.normal(size=2 * n), spans[0] > 0][rng.integers(2)]
    return long | {"X": np.c_[long["X"], marker], "episodes": spans}


def competing(rng, rows):
    causes = 1 + rng.integers(0, rng.choice([2, 3]), len(rows["lower"]))
    return rows | {"cause": causes * (rows["upper"] < np.inf)}


def illness_death(rng, rows):
    n, last = len(rows["lower"]), np.where(rows["upper"] < np.inf, rows["upper"], rows["lower"])
    later = time_unit(rows) * rng.exponential(size=n) * (rng.random(n) < rng.choice([0.7, 1]))
    return rows | {"exit": np.maximum(last, 0) + later, "died": rng.random(n) < rng.random()}


EXTENSIONS = cure, origin, frailty, episodes, competing, illness_death


def time_unit(rows):
    bounds = np.r_[rows["lower"], rows["upper"]]
    return np.median(bounds[np.isfinite(bounds)])


def take(rows, at):
    def part(values):
        if isinstance(values, tuple):
            return tuple(map(part, values))
        return values[at] if isinstance(values, np.ndarray) else values

    return {name: part(values) for name, values in rows.items()}


def fit_rows(rows, family, model):
    if "cause" in rows or "died" in rows:
        function = icfast.fit_competing if "cause" in rows else icfast.fit_illness_death
        return function(family=family, **rows)
    return icfast.fit(family=family, model=model, **rows)


def awkward_case(seed, family, model):
    """One extension, or sometimes two, with a family that may take it."""
    rng = np.random.default_rng([seed, 2])
    lower, upper, X, options = awkward_cohort(seed)
    rows = {"lower": lower, "upper": upper, "X": X} | options
    extension = EXTENSIONS[seed % len(EXTENSIONS)]
    if rng.random() < 0.5:
        rows |= awkward_keywords(seed, upper)
    if extension in (competing, illness_death):
        lacks = ["ancillary", *["cutoff"] * (extension is illness_death)]
        rows = {name: values for name, values in rows.items() if name not in lacks}
    elif rng.random() < 0.15:
        rows = rng.choice([cure, frailty])(rng, rows)
    if extension in (episodes, competing, illness_death) and family not in HAZARD_FAMILIES:
        family = str(rng.choice(HAZARD_FAMILIES))
    if extension in (episodes, competing, illness_death):
        model = "ph"
    return extension(rng, rows), family, model


def further_methods(fit, rows):
    first = rows.get("counts", np.ones(len(rows["X"]))).argmax()
    new = take(
        {name: rows[name] for name in ("X", *ROW_KEYWORDS) if np.ndim(rows.get(name))}, [first]
    )
    times = time_unit({"lower": fit.cohort.lower, "upper": fit.cohort.upper}) * np.array(
        [0.0, 0.5, 2.0]
    )
    yield lambda: fit.hazard_limits(times=times[1:], **new)
    yield lambda: fit.restricted_mean_limits(times=times, **new)
    if "cure" in rows:
        yield lambda: fit.predict_cure(**new)
    if "frailty" in rows:
        yield lambda: fit.random_effects().select_dtypes("number")
        yield lambda: fit.frailty_test().p_value
    if "cause" in rows or "died" in rows:
        yield lambda: fit.predict_states(times=times, **new).select_dtypes("number")
        yield lambda: fit.predict_incidence(times=times, **new).select_dtypes("number")


def outcome(seed, family, model):
    """ "fitted", or the start of the refusal; AssertionError if anything is wrong."""
    rows, family, model = awkward_case(seed, family, model)
    name = EXTENSIONS[seed % len(EXTENSIONS)].__name__
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as folder:
        warnings.simplefilter("error")
        try:
            fit = fit_rows(rows, family, model)
        except (icfast.ConvergenceError, ValueError) as error:
            assert_refusal(error)
            return f"{name} {refusal_kind(error)}"
        finite = np.isfinite(fit.params)
        assert finite.all() or fit.spec.limit is not None, "an estimate is not finite"
        assert np.isfinite([fit.loglik, *fit.cov.diagonal()[finite]]).all(), "not finite"
        fit.save(Path(folder, "fit.json"), random_effects=True)
        assert repr(icfast.load(Path(folder, "fit.json"))) == repr(fit), "loads as another fit"
        calls = [*methods(fit, rows["X"], rows), *further_methods(fit, rows)]
        call_each(random.Random(seed).sample(calls, METHODS_A_FIT))
        try:
            other = fit_rows(take(rows, slice(None, None, -1)), family, model).loglik
        except icfast.ConvergenceError as error:
            raise AssertionError(f"refused in another order: {error}") from None
        # A supremum at infinity is only approached, and slowly if a shape tends to 0.
        slack = (0.1 if fit.spec.limit else 1e-4) * np.mean(rows.get("sampling_weights", 1))
        slack += 1e-9 * abs(other)
        assert abs(other - fit.loglik) < slack, f"{fit.loglik} is {other} in another order"
    return f"{name} fitted"


if __name__ == "__main__":
    sys.exit(tally(outcome, *map(int, sys.argv[1:3]), *sys.argv[3:]) > 0)
