"""How often the model checks reject, at the 5% level, a true model and a false one.

python -m bench.studies.checks retrodictive|proportionality|attendance [data sets] [case ...]
"""

import sys

import numpy as np
import pandas as pd

import icfast

PLAN = icfast.Schedule([2, 4, 7], exact_until=1.0)
VISITS = icfast.Schedule([1.5, 3, 4.5, 6, 7.5])


def stopped(schedule, upper, share, rng):
    """The visits, with those after the positive one removed for this share of subjects."""
    stops = rng.random((len(upper), 1)) < share
    return np.where(stops & (schedule.visits > upper[:, None]), np.nan, schedule.visits)


def retrodictive(case, false, rng, n=500, replicates=199):
    """Weibull(1.5) subjects, fitted as such or, if `false`, as exponential."""
    schedule, window = VISITS.realistic(n, jitter=0.6, missed=0.15, dropout=0.08, rng=rng), {}
    if case.startswith("shared"):
        schedule = PLAN
    elif case == "current status":
        schedule = icfast.Schedule(rng.uniform(0.3, 8, (n, 1)))
    if "truncated" in case:
        window = {"entry": rng.uniform(0, 1.5, n), "cutoff": rng.uniform(5, 12, n)}
    x = rng.normal(size=n)
    truth = icfast.Weibull(1.5, 4 * np.exp(0.3 * x))
    lower, upper = icfast.simulate(truth, schedule, rng=rng, **window)
    if case.startswith("attended"):
        share = 0.15 if "some" in case else 0.5 if "half" in case else 1.0
        schedule = icfast.Schedule(stopped(schedule, upper, share, rng))
    family = "exponential" if false else "semiparametric" if "step" in case else "weibull"
    model = icfast.fit(lower, upper, x, family=family, **window)
    if "posterior" in case:
        model = model.posterior(1000, rng=rng)
    return icfast.retrodictive_check(model, schedule, rng, replicates=replicates).p_value


def proportionality(case, false, rng):
    """The global test. If `false`, one arm's shape is half as large again."""
    family, model, n, design = case.split()
    n = int(n)
    X = np.c_[
        rng.random(n) < (0.04 if design == "rare" else 0.4),
        rng.normal(size=n),
        rng.exponential(size=n),
    ]
    shape = 1.5 * (1 + 0.5 * false * X[:, 0])
    scale = 4 * np.exp(-(X @ [0.5, -0.5, 0.3]) / 1.5)
    truth = (icfast.LogLogistic if model == "po" else icfast.Weibull)(shape, scale)
    schedule, options = VISITS.realistic(n, jitter=0.7, missed=0.15, rng=rng), {}
    if design == "shared":
        schedule = VISITS
    elif design == "status":
        schedule = icfast.Schedule(rng.uniform(0.3, 8, (n, 1)))
    elif design == "exact":
        schedule = icfast.Schedule(exact_until=rng.uniform(2, 9, n))
    elif design == "entry":
        options["entry"] = rng.uniform(0, 2, n) * (rng.random(n) < 0.7)
    elif design == "cutoff":
        options["cutoff"] = rng.uniform(4, 12, n)
    lower, upper = icfast.simulate(truth, schedule, rng=rng, **options)
    if design == "weights":
        options["sampling_weights"] = rng.uniform(1, 4, n)
    elif design == "strata":
        options["strata"] = np.arange(n) % 3
    elif design == "clusters":
        lower, upper, X = (np.repeat(values, 2, axis=0) for values in (lower, upper, X))
        options["cluster"] = np.repeat(np.arange(n), 2)
    fit = icfast.fit(lower, upper, X, family=family, model=model, **options)
    return icfast.proportionality_test(fit).loc["GLOBAL", "p_value"]


def attendance(case, false, rng, n=400):
    """Events always depend on the covariates. If `false`, so does leaving the study."""
    x, rare = rng.normal(size=n), rng.random(n) < 0.05
    habit = rng.beta(0.5, 2, n) if case == "habitual" else 0.2
    dropout = 0.06 * (1 + 2 * false * (x > 0))
    visits = VISITS.realistic(n, jitter=0.3, missed=habit, dropout=dropout, rng=rng)
    _, upper = icfast.simulate(icfast.Weibull(1.5, 6 * np.exp(0.7 * x)), visits, rng=rng)
    times = stopped(visits, upper, case != "continued", rng)
    who, _ = np.nonzero(times > 0)
    records = pd.DataFrame({"id": who, "t": times[times > 0], "x": x[who], "rare": rare[who]})
    records["positive"] = records["t"] >= upper[who]
    return icfast.visit_test(
        records, "id", "t", "positive", planned=VISITS.visits, covariates=["x", "rare"]
    ).p_value


CASES = {
    retrodictive: [
        *("shared", "shared posterior", "shared truncated", "per subject", "current status"),
        *("attended", "attended posterior", "attended truncated", "attended half", "attended some"),
        *("shared step", "per subject step", "attended step"),
    ],
    proportionality: [
        *("weibull aft 100 visits", "weibull aft 400 strata", "weibull ph 400 entry"),
        *("weibull ph 400 weights", "weibull ph 400 clusters", "loglogistic po 400 visits"),
        *("weibull ph 400 rare", "weibull ph 400 cutoff", "piecewise ph 400 visits"),
        *("spline ph 400 visits", "spline po 400 exact"),
        *(f"semiparametric ph 400 {design}" for design in ("visits", "shared", "status", "exact")),
        *("semiparametric ph 100 visits", "semiparametric ph 400 entry"),
        *("semiparametric ph 100 strata", "semiparametric ph 200 strata"),
        "semiparametric po 400 visits",
    ],
    attendance: ["stopped", "continued", "habitual"],
}


def rejection_rate(study, case, false, size):
    p_values = []
    for seed in range(size):
        try:
            p_values.append(study(case, false, np.random.default_rng(seed)))
        except icfast.ConvergenceError:
            print(f"{case}: data set {seed} has no fit, and is left out")
    return np.mean(np.less_equal(p_values, 0.05))


if __name__ == "__main__":
    study = {study.__name__: study for study in CASES}[sys.argv[1]]
    size = int(sys.argv[2]) if len(sys.argv) > 2 else 1000
    print(f"{'':34}true ({size})  false ({size // 5})")
    for case in sys.argv[3:] or CASES[study]:
        rates = (
            rejection_rate(study, case, False, size),
            rejection_rate(study, case, True, size // 5),
        )
        print(f"{case:34}{rates[0]:<12.3f}{rates[1]:.3f}", flush=True)
