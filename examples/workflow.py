"""Simulate a study, fit two models, draw their posteriors, and check each against the data.

The figure is saved as workflow.png in the current folder.
"""

import matplotlib.pyplot as plt
import numpy as np

import icfast

rng = np.random.default_rng(1)

# Events are timed exactly for a year, and after that seen only at three visits.
schedule = icfast.Schedule(visits=[2, 4, 7], exact_until=1.0)
treated = np.arange(500) % 2
truth = icfast.Weibull(shape=1.5, scale=4 * np.exp(0.4 * treated))
lower, upper = icfast.simulate(truth, schedule, rng=rng)
print(icfast.describe(lower, upper, by=treated).to_string(), end="\n\n")

figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
checks = {}
for family, ax in zip(["exponential", "weibull"], axes, strict=True):
    posterior = icfast.fit(lower, upper, {"treated": treated}, family=family).posterior(rng=rng)
    checks[family] = check = icfast.retrodictive_check(posterior, schedule, bins=2, rng=rng)
    print(family, posterior.summary().round(3).to_string(), check, sep="\n", end="\n\n")
    check.plot(ax).set_title(f"{family}: p = {check.p_value:.2g}")
figure.savefig("workflow.png", dpi=90)
