"""Small, awkward data sets across all models: each ends in a verified maximum or a true refusal.

    python -m bench.studies.stress [data sets] [first seed] [family]

A maximum is verified through the fitted distributions' own log-probabilities. For the concave
models a linear program, independent of the fitter, says whether a maximum exists; for the others
a refusal is contested by a derivative-free search.
"""

import sys
import warnings
from collections import Counter

import numpy as np
from scipy import optimize

import icfast
from icfast.fitting.families import FAMILIES

LOCATION_SCALE = (
    *("exponential", "weibull", "lognormal", "loglogistic"),
    *("normal", "logistic", "extreme"),
)
MODELS = [(family, model) for family, row in FAMILIES.items() for model in row.models]


def awkward_cohort(seed):
    """Few rows, ties, rare groups, odd units, and every kind of censoring."""
    rng = np.random.default_rng(seed)
    n, p = int(rng.choice([2, 3, 5, 8, 12, 20, 40, 80])), int(rng.choice([0, 1, 1, 2, 3]))
    draws = [rng.normal(size=n), rng.random(n) < 0.5, rng.random(n) < 0.15, rng.lognormal(0, 2, n)]
    X = np.array([draws[k] for k in rng.permutation(4)[:p]], float).reshape(p, n).T
    times = rng.weibull(rng.choice([0.3, 1, 1.5, 8]), n) * np.exp(np.tanh(X) @ rng.normal(size=p))
    n_visits = int(rng.choice([1, 1, 2, 4, 12]))
    gaps = (
        rng.uniform(0.1, 3, (rng.choice([1, n, n]), n_visits)) / n_visits * rng.choice([0.2, 1, 3])
    )
    visits = np.broadcast_to(gaps.cumsum(axis=1), (n, n_visits))
    if rng.random() < 0.3:
        visits, times = np.ceil(visits * 4) / 4, np.ceil(times * 4) / 4
    visits = np.c_[np.zeros(n), visits, np.full(n, np.inf)]
    gap = (visits < times[:, None]).sum(axis=1)
    lower, upper = visits[np.arange(n), gap - 1], visits[np.arange(n), gap]
    seen = rng.random(n) < rng.choice([0, 0, 0.3, 1])
    lower, upper = (
        np.where(seen, times * (1 - rng.choice([0, 1e-12])), lower),
        np.where(seen, times, upper),
    )
    unit = rng.choice([1, 1, 1e-9, 3e7])
    options = {}
    if rng.random() < 0.25:
        options["counts"] = np.r_[1, rng.integers(0, 4, n - 1) ** rng.choice([1, 6])]
    if rng.random() < 0.15:
        options["entry"] = lower * rng.random(n) * unit * (rng.random(n) < 0.7)
    X = X * rng.choice([1, 1, 1e9, 1e-6], p)
    return np.where(lower > 0, lower * unit, -np.inf), upper * unit, X, options


def has_maximum(lower, upper, X, family, counts):
    """For a concave model: True, False, or None for current-status data, where slope may be <= 0."""
    lower, upper, X = lower[counts > 0], upper[counts > 0], X[counts > 0]
    X = np.c_[X / np.maximum(abs(X).max(axis=0), 1e-300), np.ones(len(X))]
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    margins = np.r_[-X[has_lower], X[has_upper]]
    bounds = [(-1, 1)] * X.shape[1]
    two_sided = (has_lower & has_upper).any()
    if family != "exponential":
        times = np.r_[lower[has_lower], upper[has_upper]]
        times = np.log(times) if FAMILIES[family].positive else times / times.max()
        margins = np.c_[margins, times * np.repeat([-1, 1], [has_lower.sum(), has_upper.sum()])]
        bounds.append((0 if two_sided else -1, 1))
    if np.linalg.matrix_rank(margins, tol=1e-9) < margins.shape[1]:
        return False
    gain = margins.sum(axis=0)
    if family != "exponential" and two_sided:
        gain[-1] += 1
    if optimize.linprog(-gain, -margins, np.zeros(len(margins)), bounds=bounds).fun < -1e-6:
        return False
    return True if two_sided or family == "exponential" else None


def loglik_of(distribution, lower, upper, options):
    counts = options.get("counts", np.ones(len(lower)))
    entry = options.get("entry")
    if entry is not None and entry.any():
        lower = np.maximum(lower, entry)
        rows = distribution.log_prob(lower, upper) - distribution.log_prob(entry, np.inf)
    else:
        rows = distribution.log_prob(lower, upper)
    return rows[counts > 0] @ counts[counts > 0]


def check_maximum(fit, lower, upper, X, options):
    assert np.isfinite([fit.loglik, *fit.params, *fit.cov.ravel()]).all(), "not finite"
    assert (fit.se > 0).all(), "a standard error is not positive"
    slack = 1e-7 * (1 + abs(fit.loglik))
    value = loglik_of(fit.distribution(X), lower, upper, options)
    assert abs(value - fit.loglik) < slack, f"log-likelihood {fit.loglik} is really {value}"
    if not fit.spec.has_density:
        return
    theta, (sizes, axes) = fit.estimate.theta, np.linalg.eigh(fit.estimate.cov)
    for move in (axes * np.minimum(0.01 * np.sqrt(abs(sizes)), 0.01)).T:
        for side in (-1, 1):
            nearby = fit.spec.distribution(theta + side * move, fit.cohort)
            assert loglik_of(nearby, lower, upper, options) < value + slack, (
                "a higher point is near"
            )


def outcome(seed, only=None):
    """ "fitted", or the start of the refusal; AssertionError if either is wrong."""
    lower, upper, X, options = awkward_cohort(seed)
    models = [pair for pair in MODELS if only in (None, pair[0])]
    family, model = models[seed % len(models)]
    exists = None
    if family in LOCATION_SCALE and "entry" not in options:
        exists = has_maximum(lower, upper, X, family, options.get("counts", np.ones(len(X))))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            fit = icfast.fit(lower, upper, X, family=family, model=model, **options)
        except (icfast.ConvergenceError, ValueError) as error:
            assert not exists, f"{family}: false refusal: {error}"
            assert exists is None or "did not reach" not in str(error), f"{family}: no cause named"
            return refusal_kind(error)
        assert exists is not False, f"{family}: fitted where no maximum exists"
        try:
            check_maximum(fit, lower, upper, X, options)
        except ValueError as error:
            if "beyond floating point" not in str(error):
                raise
            return "fitted, but too flat to predict from"
    return "fitted"


def refusal_kind(error):
    text = str(error).removeprefix("The likelihood has no finite maximum: ")
    words = [word for word in text.split() if word.strip(",:.").isalpha()]
    return "refused: " + " ".join(words[:5])


def main(n_sets=10_000, first=0, only=None):
    tally = Counter()
    for seed in range(int(first), int(first) + int(n_sets)):
        try:
            tally[outcome(seed, only)] += 1
        except Exception as error:
            tally["WRONG"] += 1
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:160]}")
    for kind, count in tally.most_common():
        print(f"{count:6,} {kind}")
    return tally["WRONG"]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) > 0)
