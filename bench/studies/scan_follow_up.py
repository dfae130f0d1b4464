"""The power of `icfast.scan` for rare variants in case-cohort samples, by the spread of follow-up.

python -m bench.studies.scan_follow_up [--replicates 400]

Carriers are drawn from everyone, but the test cannot know that they had the usual follow-up.
"""

import argparse

import numpy as np

import icfast
from bench.studies.scan_calibration import Scenario, draw_outcome, draw_subjects

N, LEVELS = 3_000, (1e-5, 5e-8)
# The proportion with an event; one in how many others are sampled; carriers; their hazard ratio.
VARIANTS = [
    (0.1, 3, 10, 50),
    (0.1, 3, 20, 10),
    (0.1, 3, 20, 20),
    (0.1, 3, 150, 3.5),
    (0.02, 10, 20, 50),
    (0.02, 10, 60, 15),
]
FOLLOW_UP = ("alike", "tenfold", "a tenth fivefold")


def p_value(rng, follow_up, events, one_in, n_carriers, ratio):
    scenario = Scenario(None, N, events, np.log(ratio), "weights", one_in=one_in)
    subjects, carries = draw_subjects(rng, scenario), (np.arange(N) < n_carriers) * 1.0
    if follow_up != "tenfold":
        lengths = rng.uniform(0.95, 1.05, N)
        lengths[rng.random(N) < 0.1] *= 1 if follow_up == "alike" else 5
        subjects.visits[:, 1:-1] *= (lengths / subjects.visits[:, -2])[:, None]
    outcome = draw_outcome(rng, scenario, subjects, scenario.effect * carries)
    null = icfast.fit(X=subjects.X, **outcome)
    return icfast.scan(null, carries, refit="none", n_threads=1).p_value[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=400)
    n_replicates = parser.parse_args().replicates
    print(f"| events | others sampled | carriers | hazard ratio | {' | '.join(FOLLOW_UP)} |")
    print("|---" * 7 + "|")
    for seed, variant in enumerate(VARIANTS):
        cells = [f"{variant[0]:.0%}", f"1 in {variant[1]}", *map(str, variant[2:])]
        for follow_up in FOLLOW_UP:
            rng = np.random.default_rng(seed)
            p = np.array([p_value(rng, follow_up, *variant) for _ in range(n_replicates)])
            cells.append(", ".join(f"{np.mean(p <= level):.2f}" for level in LEVELS))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
