"""Type I error of `icfast.scan` far in the tail, and its power beside the likelihood-ratio test's.

python -m bench.studies.scan_calibration [SCENARIO ...] [--tests 3000000] [--family weibull]

Every scan has a new outcome and null fit, and every tenth has new covariates and features. Small
centres make each null fit costly, so give them more `--features` in each scan.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats

import icfast

LEVELS = (1e-3, 1e-5)
FEATURES_A_SCAN = 2_000
OUTCOMES_A_COHORT = 10
N_CARRIERS = 20
SHAPE = 1.3  # of the Weibull event times


@dataclass
class Subjects:
    X: np.ndarray
    risk: np.ndarray  # the log hazard ratio, most of it from the first covariate
    visits: np.ndarray  # (n, 6), from 0 to infinity; follow-up differs tenfold between subjects
    family: np.ndarray  # groups of four


def common(rng, subjects, m):
    draws = rng.integers(0, 256, (2, len(subjects.X), m), np.uint8)
    return (draws < rng.integers(13, 128, m, np.uint8)).sum(axis=0, dtype=np.int8)


def carriers_among(rng, rows, n, m):
    chosen = [rng.choice(rows, N_CARRIERS, replace=False) for _ in range(m)]
    entries = np.ones(m * N_CARRIERS), np.concatenate(chosen), N_CARRIERS * np.arange(m + 1)
    return sparse.csc_array(entries, shape=(n, m))


def rare(rng, subjects, m):
    return carriers_among(rng, np.arange(len(subjects.X)), len(subjects.X), m)


def high_risk(rng, subjects, m):
    n = len(subjects.X)
    return carriers_among(rng, np.argsort(subjects.risk)[-n // 10 :], n, m)


def long_follow_up(rng, subjects, m):
    n = len(subjects.X)
    return carriers_among(rng, np.argsort(subjects.visits[:, -2])[-n // 10 :], n, m)


def in_first_fifth(rng, subjects, m):
    return carriers_among(rng, np.arange(len(subjects.X) // 5), len(subjects.X), m)


def skewed(rng, subjects, m):
    return np.exp(rng.standard_normal((m, len(subjects.X)), np.float32)).T


def correlated(rng, subjects, m):
    noise = rng.standard_normal((m, len(subjects.X)), np.float32)
    return (0.45 * noise + 0.9 * subjects.X[:, 0].astype(np.float32)).T


def familial(rng, subjects, m):
    shared = rng.standard_normal((m, len(subjects.X) // 4), np.float32)
    return shared[:, subjects.family].T


def in_families(rng, subjects, m):
    """Rare variants, each carried by three of the four members of seven families."""
    chosen = [4 * rng.choice(len(subjects.X) // 4, 7, replace=False) for _ in range(m)]
    rows = (np.concatenate(chosen)[:, None] + np.arange(3)).ravel()
    return sparse.csc_array((np.ones(len(rows)), rows, 21 * np.arange(m + 1)), (len(subjects.X), m))


def of_siblings(rng, subjects, m, frequencies=(0.05, 0.5)):
    """Variants that each family inherits from two parents."""
    n, frequency = len(subjects.X), rng.uniform(*frequencies, m)
    parents = (rng.random((2, 2, n // 4, m)) < frequency).repeat(4, axis=2)
    passed = rng.integers(0, 2, (2, n, m), bool)
    return np.where(passed, parents[0], parents[1]).sum(axis=0, dtype=np.int8)


def rare_in_siblings(rng, subjects, m):
    return of_siblings(rng, subjects, m, (0.005, 0.03))


def normal(rng, subjects, m):
    return rng.standard_normal((m, len(subjects.X)), np.float32).T


@dataclass
class Scenario:
    features: Callable
    n: int
    event_proportion: float
    effect: float  # the log hazard ratio at which power is measured
    design: str = ""  # "weights", "surveyed", "clusters" (families) or "centres"
    n_covariates: int = 3
    stratum_size: int | None = None
    missing: tuple[float, float] | None = None  # the proportion without an event, and with one
    level_size: int | None = None  # of a factor among the covariates
    one_in: int = 3  # of those without an event, whom a case-cohort sample keeps
    first_one_in: int | None = None  # the same in the first fifth of the cohort, if it differs


SCENARIOS = {
    "common": Scenario(common, 1_000, 0.3, 0.38),
    "rare": Scenario(rare, 5_000, 0.02, 2.9),
    "skewed": Scenario(skewed, 1_000, 0.1, 0.15),
    "correlated": Scenario(correlated, 1_000, 0.3, 0.55),
    "high-risk": Scenario(high_risk, 5_000, 0.02, 1.9),
}
FURTHER = {
    "long-follow-up": Scenario(long_follow_up, 5_000, 0.02, 2.2),
    "weighted-common": Scenario(common, 1_000, 0.3, 0.45, "weights"),
    "weighted-rare": Scenario(rare, 5_000, 0.1, 2.9, "weights"),
    "clustered": Scenario(familial, 1_000, 0.3, 0.3, "clusters"),
    "related-rare": Scenario(in_families, 5_000, 0.05, 2.6, "clusters"),
    "unrelated-rare": Scenario(rare, 5_000, 0.05, 2.4, "clusters"),
    "surveyed-rare": Scenario(rare, 5_000, 0.05, 2.6, "surveyed"),
    "case-cohort-high-risk": Scenario(high_risk, 5_000, 0.02, 2.1, "weights"),
    "30-covariates": Scenario(normal, 300, 0.6, 0.35, n_covariates=30),
    "30-covariates-common": Scenario(common, 300, 0.3, 0.7, n_covariates=30),
    "strata-of-20": Scenario(normal, 600, 0.6, 0.25, stratum_size=20),
    "strata-of-5": Scenario(normal, 300, 0.6, 0.4, stratum_size=5),
    "strata-of-10-common": Scenario(common, 600, 0.6, 0.4, stratum_size=10),
    "cases-missing": Scenario(correlated, 1_000, 0.3, 0.65, missing=(0.05, 0.3)),
    "controls-missing": Scenario(correlated, 1_000, 0.3, 0.65, missing=(0.4, 0.02)),
    "weighted-skewed": Scenario(skewed, 1_000, 0.3, 0.15, "weights"),
    "siblings": Scenario(of_siblings, 1_000, 0.3, 0.45, "clusters"),
    "centres-rare": Scenario(rare, 5_000, 0.05, 2.4, "centres"),
    "pairs": Scenario(common, 300, 0.6, 0.9, stratum_size=2),
    "trios-rare": Scenario(rare, 300, 0.6, 2.0, stratum_size=3),
    "pairs-rare": Scenario(rare_in_siblings, 600, 0.6, 3.0, stratum_size=2),
    "factor-rare": Scenario(rare_in_siblings, 400, 0.6, 3.0, level_size=4),
    "sibships-rare": Scenario(rare_in_siblings, 600, 0.3, 3.0, "clusters", stratum_size=4),
    "strata-of-30": Scenario(common, 300, 0.6, 0.5, stratum_size=30),
    "100-subjects": Scenario(common, 100, 0.6, 1.0),
    "case-cohort-long-follow-up": Scenario(long_follow_up, 3_000, 0.1, 2.0, "weights"),
    "case-cohort-sparse": Scenario(long_follow_up, 3_000, 0.02, 2.5, "weights", one_in=10),
    "case-cohort-stratified": Scenario(
        in_first_fifth, 3_000, 0.05, 3.5, "weights", first_one_in=15
    ),
}


def draw_subjects(rng, scenario):
    n, n_more = scenario.n, scenario.n_covariates - 3
    X = np.c_[rng.standard_normal((n, 2)), rng.integers(0, 2, n), rng.standard_normal((n, n_more))]
    if size := scenario.level_size:
        X = np.c_[X, np.eye(n // size)[np.arange(n) // size, 1:]]
    visits = rng.uniform(0.5, 1.5, (n, 4)).cumsum(axis=1) * 10 ** rng.uniform(-0.5, 0.5, (n, 1))
    visits = np.c_[np.zeros(n), visits, np.full(n, np.inf)]
    return Subjects(X, X[:, :3] @ [1.0, 0.3, 0.3], visits, np.arange(n) // 4)


def rates(scenario, subjects):
    """Each subject's cumulative hazard at time 1."""
    hazard = np.exp(subjects.risk) * subjects.visits[:, -2] ** SHAPE  # up to a factor
    rate = scenario.event_proportion / hazard.mean()
    for _ in range(8):
        rate *= scenario.event_proportion / -np.expm1(-rate * hazard).mean()
    return rate * np.exp(subjects.risk)


def draw_outcome(rng, scenario, subjects, extra_risk=0.0):
    """The arguments of `icfast.fit` other than X."""
    n, visits, options = scenario.n, subjects.visits, {}
    chance = rng.random(n)
    if scenario.design in ("clusters", "centres"):
        options["cluster"] = subjects.family if scenario.design == "clusters" else np.arange(n) % 40
        shared = rng.standard_normal(n)[options["cluster"]]
        chance = stats.norm.cdf((shared + rng.standard_normal(n)) / np.sqrt(2))
    time = (-np.log(chance) / (rates(scenario, subjects) * np.exp(extra_risk))) ** (1 / SHAPE)
    after = (visits < time[:, None]).sum(axis=1)
    lower, upper = visits[np.arange(n), after - 1], visits[np.arange(n), after]
    if scenario.design == "weights":  # a case-cohort sample: every event, and some of the rest
        one_in = np.full(n, scenario.one_in)
        one_in[: n // 5] = scenario.first_one_in or scenario.one_in
        kept = one_in * (rng.random(n) < 1 / one_in)
        options["sampling_weights"] = np.where(upper < np.inf, 1, kept)
    elif scenario.design == "surveyed":
        options["sampling_weights"] = rng.lognormal(0, 0.7, n)
    if scenario.stratum_size:
        options["strata"] = np.arange(n) // scenario.stratum_size
    return {"lower": lower, "upper": upper, **options}


def p_values_of(rng, scenario, null, features):
    if scenario.missing:
        proportion = np.take(scenario.missing, (null.cohort.upper < np.inf) * 1)
        features = np.where(rng.random(features.shape) < proportion[:, None], np.nan, features)
    return icfast.scan(null, features, refit="none", n_threads=1).p_value.to_numpy()


def false_positives(rng, scenario, family, n_tests, width=FEATURES_A_SCAN):
    """The number of tests, and at each level the error over the nominal with its standard error."""
    errors, n_cohorts = [], -(-n_tests // (width * OUTCOMES_A_COHORT))
    for _ in range(n_cohorts):
        subjects = draw_subjects(rng, scenario)
        features = scenario.features(rng, subjects, width)
        for _ in range(OUTCOMES_A_COHORT):
            outcome = draw_outcome(rng, scenario, subjects)
            try:
                null = icfast.fit(X=subjects.X, family=family, **outcome)
            except (icfast.ConvergenceError, ValueError):  # as for strata that are too small
                continue
            p = p_values_of(rng, scenario, null, features)
            errors.append([np.mean(p <= level) / level for level in LEVELS])
    return len(errors) * width, np.mean(errors, axis=0), stats.sem(errors)


def power(rng, scenario, family, n_replicates):
    """(scan and likelihood ratio, levels), on the same data."""
    p_values = []
    for _ in range(n_replicates):
        subjects = draw_subjects(rng, scenario)
        feature = sparse.csc_array(scenario.features(rng, subjects, 1)).toarray()
        residual = feature[:, 0] - 0.9 * subjects.X[:, 0] * (scenario.features is correlated)
        outcome = draw_outcome(rng, scenario, subjects, scenario.effect * residual)
        try:
            null = icfast.fit(X=subjects.X, family=family, **outcome)
            full = icfast.fit(X=np.c_[subjects.X, feature], family=family, **outcome)
        except (icfast.ConvergenceError, ValueError):
            continue
        ratio = 2 * (full.loglik - null.loglik)
        if scenario.design:  # scaled by the design effect
            ratio *= full.estimate.cov[3, 3] / full.variance.cov[3, 3]
        p = p_values_of(rng, scenario, null, feature)[0]
        p_values.append([p, stats.chi2.sf(ratio, 1)])
    return np.mean(np.array(p_values)[..., None] <= LEVELS, axis=0)


def main():
    everything = SCENARIOS | FURTHER
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(everything)}")
    parser.add_argument("--tests", type=int, default=3_000_000, help="null tests a scenario")
    parser.add_argument("--features", type=int, default=FEATURES_A_SCAN, help="in each scan")
    parser.add_argument("--replicates", type=int, default=500, help="data sets for power")
    parser.add_argument("--family", default="weibull")
    args = parser.parse_args()
    print(
        "| scenario | subjects | events | null tests | error / nominal at 1e-3 | at 1e-5 ", end=""
    )
    print("| power (likelihood ratio's) at 1e-3 | at 1e-5 |\n" + "|---" * 8 + "|")
    for name in args.scenarios or SCENARIOS:
        scenario, rng = everything[name], np.random.default_rng(list(everything).index(name))
        size = args.tests, args.features
        n_tests, ratios, errors = false_positives(rng, scenario, args.family, *size)
        powers = power(rng, scenario, args.family, args.replicates)
        cells = [name, f"{scenario.n:,}", f"{scenario.event_proportion:.0%}", f"{n_tests:,}"]
        cells += [f"{rate:.2f} ± {error:.2f}" for rate, error in zip(ratios, errors, strict=True)]
        cells += [f"{ours:.2f} ({theirs:.2f})" for ours, theirs in powers.T]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
