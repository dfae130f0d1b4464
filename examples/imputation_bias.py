"""What treating an interval's midpoint, or its first positive visit, as the event time costs.

The treatment does nothing, but its arm is seen more often. The figure is saved as
imputation_bias.png in the current folder.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import icfast

rng = np.random.default_rng(1)
treated = np.arange(600) % 2
visits = np.where(treated[:, None], [1, 2, 3, 4, 5, 6], [3, 6, *[np.nan] * 4])
schedule, truth = icfast.Schedule(visits), icfast.Weibull(shape=2.5, scale=4)
TRUE = {"treated": 0.0, "log_sigma": -np.log(2.5)}

rows = []
for _ in range(1000):
    lower, upper = icfast.simulate(truth, schedule, rng=rng)
    seen = upper < np.inf
    middle = (lower + upper) / 2
    for method, bounds in {
        "interval": (lower, upper),
        "midpoint": (np.where(seen, middle, lower), middle),
        "first positive": (np.where(seen, upper, lower), upper),
    }.items():
        fit = icfast.fit(*bounds, {"treated": treated})
        for name, value in TRUE.items():
            j = fit.param_names.index(name)
            error = fit.params[j] - value
            rows.append((name, method, error, abs(error) < 1.96 * np.sqrt(fit.cov[j, j])))

runs = pd.DataFrame(rows, columns=["parameter", "method", "bias", "coverage"])
results = runs.groupby(["parameter", "method"], sort=False).mean()
print(results.sort_index(level=0, sort_remaining=False).round(3))

figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for ax, (name, own) in zip(axes, runs.groupby("parameter", sort=False), strict=True):
    for method, run in own.groupby("method", sort=False):
        ax.hist(run["bias"], 20, alpha=0.6, label=f"{method}: {run['coverage'].mean():.0%}")
    ax.axvline(0, color="black", linewidth=1)
    ax.margins(y=0.5)
    ax.set(xlabel=f"Error in {name}", ylabel="Studies")
    ax.legend(title="Coverage of 95% intervals", loc="upper left")
figure.savefig("imputation_bias.png", dpi=90)
