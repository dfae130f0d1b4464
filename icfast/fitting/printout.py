"""What a printed fit shows: the model and its data, the effects, and the baseline."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from icfast._typing import Floats
from icfast.fitting.summary import coefficients_first, table
from icfast.inference import delta, sparse_effects, spread
from icfast.inference.printing import title, variance_line
from icfast.inference.tables import ratio_digits
from icfast.inputs.messages import name_items
from icfast.models.estimate import Estimate
from icfast.models.fitted import Fitted

LEVEL = 0.95
MOST_STRATA = 8  # whose baselines are printed


def parts(fit: Fitted) -> list[Any]:
    """Lines and tables, for `as_text` or `as_html`."""
    full = table(fit, LEVEL, baseline=True)
    order, spec = coefficients_first(fit), fit.spec
    is_effect = spec.is_effect[order]
    shown: list[Any] = [*heading(fit)]
    if is_effect.any():
        shown.append(effects(full[is_effect], spec.ratio_name, LEVEL))
    if spec.n_strata > MOST_STRATA and spec.has_density:
        return [*shown, "summary(baseline=True) has the parameters of each stratum's baseline"]
    if not (spec.has_density or is_effect.any() or spec.encoding.has_offset):
        shown.append(_medians(fit))
    if len(own := full.loc[~is_effect & spec.is_readable[order], ["coef", "se"]]):
        shown.append(own)
    if len(derived := _baseline(fit)):
        at_zero = ["baseline, with every covariate at 0 or at its reference level"]
        shown += [*(at_zero if is_effect.any() else []), derived]
        shown += [spread.METHOD] if "ci_lower" in derived and spread.traced(fit) else []
    return shown


def heading(fit: Fitted) -> Iterator[str]:
    encoding, variance = fit.spec.encoding, fit.variance
    yield title(fit.spec)
    yield from fit.spec.description(fit.estimate)
    kinds = ", ".join(f"{count:,.0f} {kind}" for kind, count in fit.kind_counts.items() if count)
    yield f"{fit.n_obs:,.0f} subjects: {kinds}"
    if fit.n_dropped:
        yield f"rows dropped for missing values: {fit.n_dropped:,}"
    yield from _design(fit)
    references = {name: at for own in encoding.designs for name, at in own.references.items()}
    if references:
        yield "reference levels: " + ", ".join(f"{name} = {at}" for name, at in references.items())
    if fit.correction:
        yield fit.correction
    has_criteria = fit.spec.has_density and not variance.is_robust
    criteria = f", AIC {fit.aic:,.2f}, BIC {fit.bic:,.2f}" if has_criteria else ""
    yield f"log-likelihood {fit.loglik:,.3f}{criteria}"
    if len(variance.cov):
        yield variance_line(variance)
    yield from sparse_effects.lines(fit)


def _design(fit: Fitted) -> Iterator[str]:
    encoding = fit.spec.encoding
    if features := [*fit.sampling, *["an offset"] * encoding.has_offset]:
        yield f"with {', '.join(features)}"
    if labels := encoding.strata_labels:
        by = " and ".join(map(str, encoding.strata_columns or []))
        yield f"{len(labels):,} strata{' by ' * bool(by)}{by}: {name_items(labels)}"


def source(fit: Fitted, subject: str) -> list[str]:
    """The heading of a table on this subject, with the model and variance that produced it."""
    model = [title(fit.spec), *fit.spec.description(fit.estimate), *_design(fit), fit.correction]
    return [subject[0].upper() + subject[1:], *filter(None, model), variance_line(fit.variance)]


def effects(full: pd.DataFrame, ratio: str, level: float) -> pd.DataFrame:
    """Narrow enough for a terminal. Ratios are shown only where they mean something."""
    shown = full[["coef", "se", "z"]].copy()
    if "df" in full:
        shown = shown.rename(columns={"z": "t"})
        shown["df"] = [">1000" if df > 1000 else f"{df:.1f}" for df in full["df"]]
    shown["p_value"] = full["p_value"]
    if full[ratio].notna().any():
        values = full[[ratio, f"{ratio}_lower", f"{ratio}_upper"]].to_numpy().T
        point, low, high = ratio_digits(*values)
        ends = [f"{a} to {b}" if a and b else "" for a, b in zip(low, high, strict=True)]
        shown[ratio], shown[f"{100 * level:g}% CI"] = point, ends
    return shown


def _medians(fit: Fitted) -> pd.DataFrame:
    """Of a nonparametric baseline, whose confidence intervals need the rows."""
    encoding = fit.spec.encoding
    medians = fit.spec.distribution(fit.estimate, encoding.at_zero()).quantile(0.5)
    labels = encoding.strata_labels
    return pd.DataFrame({"median time": medians}, labels and [*map(str, labels)])


def _baseline(fit: Fitted) -> pd.DataFrame:
    """Rates, cure fractions and the like, less any that are infinite."""
    rows: dict[str, Any] = {}
    readable = delta.remembered(fit.spec.readable)
    for link, own in readable(fit.estimate).items():

        def quantity(at: Estimate, link: str = link) -> Floats:
            return np.array([*readable(at)[link].values()])

        ends = delta.limits(fit, quantity, LEVEL, link) if link else np.full((2, len(own)), np.nan)
        values = zip(own.values(), *ends, strict=True)
        rows |= {name: row for name, row in zip(own, values, strict=True) if row[0] < np.inf}
    columns = ["estimate", "ci_lower", "ci_upper"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).dropna(axis=1, how="all")
