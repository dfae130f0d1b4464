"""From a simulated expression study to its hits.

Six hundred patients are examined about once a year for a relapse. Of 5,000 genes, five change its
hazard. Five hundred others only rise with age, which raises the hazard too.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import icfast

rng = np.random.default_rng(7)
n, n_genes = 600, 5_000
EFFECTS = {"gene1000": 0.5, "gene2000": -0.5, "gene3000": 0.4, "gene4000": -0.4, "gene4999": 0.4}

patients = pd.DataFrame({"patient": [f"P{i:03}" for i in range(n)], "age": rng.normal(60, 10, n)})
expression = pd.DataFrame(
    rng.normal(size=(n, n_genes)), patients["patient"], [f"gene{j}" for j in range(n_genes)]
)
expression.iloc[:, :500] += 0.08 * (patients[["age"]].to_numpy() - 60)
risk = 0.05 * (patients["age"].to_numpy() - 60) + expression[list(EFFECTS)] @ pd.Series(EFFECTS)
relapse = icfast.Weibull(shape=1.5, scale=5 * np.exp(-risk.to_numpy() / 1.5))
visits = icfast.Schedule(visits=rng.uniform(0.7, 1.3, (n, 6)).cumsum(axis=1))
patients["lower"], patients["upper"] = icfast.simulate(relapse, visits, rng=rng)
expression = expression.sample(frac=1, random_state=0)  # the laboratory has its own order

# One fit of the outcome on the clinical covariates; then every gene is tested against it.
null = icfast.fit("lower", "upper", "age", data=patients, id="patient", model="ph")
table = icfast.scan(null, expression)
hits = table[table["q_value"] <= 0.05].sort_values("p_value")
print(hits[["feature", "hazard_ratio", "se", "p_value", "q_value"]].to_string(index=False))

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
icfast.plot_qq(table, ax=left)
icfast.plot_volcano(table, ax=right)
figure.savefig("expression_scan.png", dpi=150)
