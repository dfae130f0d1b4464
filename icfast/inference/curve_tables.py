"""Tables of nonparametric curves: medians, landmark rates and restricted means, by group.

The interval for a difference or ratio of two groups is recovered from their own intervals (Zou and
Donner 2008, Statistics in Medicine 27). For restricted means that is Wald's interval.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from icfast._typing import Floats, UserData
from icfast.inference import bends
from icfast.inference.curve import Curve
from icfast.inference.curve_measures import RestrictedMeans
from icfast.inference.levels import normal_quantile
from icfast.inference.tables import Table
from icfast.inputs.numbers import as_floats
from icfast.models.semiparametric.jumps import describe_ends

METHODS = {
    "median": "Brookmeyer and Crowley's, from those for survival",
    "survival": "log-log scale, pooling nearby visits (Kim, Fay and Proschan)",
    "restricted_mean": "Wald's, allowing for a bend between visits (Armstrong and Kolesar)",
}
COLUMNS = ("estimate", "se", "ci_lower", "ci_upper")


def summary(
    curves: Mapping[Any, Curve],
    by: str | None,
    times: UserData,
    measure: str | None,
    contrast: str | None,
    level: float,
) -> Table:
    """`by` names the groups; None is for a single curve."""
    measure = measure or ("median" if times is None else "survival")
    _check(len(curves), times, measure, contrast)
    z, levels = (
        normal_quantile(level),
        [] if by is None else [pd.Index(list(curves), name=by, tupleize_cols=False)],
    )
    if times is None:
        parts = [_median(curve, level) for curve in curves.values()]
    else:
        times = np.ravel(as_floats(times, "times"))
        if not np.isfinite(times).all():
            raise ValueError("times must be finite numbers, with none missing.")
        estimate = _survival if measure == "survival" else _restricted_mean
        if measure == "restricted_mean" and contrast is not None:
            estimate = _straight_mean
        parts = [estimate(curve, times, level) for curve in curves.values()]
        levels.append(pd.Index(times, name="time"))
    title = measure.replace("_", " ") + " time" * (measure == "median")
    if contrast is not None:
        parts = [_contrast(part, parts[0], contrast, z, measure) for part in parts[1:]]
        title += f": {contrast} against {by} = {next(iter(curves))}"
        levels[0] = levels[0][1:]
    heading = [
        f"Nonparametric (Turnbull) estimate of the {title}".replace("the survival", "survival"),
        f"{100 * level:g}% intervals: {METHODS[measure]}",
        *_notes(curves, by),
    ]
    index = pd.MultiIndex.from_product(levels) if len(levels) > 1 else next(iter(levels), None)
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Table.of(heading, columns, index)


def printout(curves: Mapping[Any, Curve], by: str | None) -> list[Any]:
    medians = summary(curves, by, None, None, None, 0.95)
    kinds = pd.DataFrame([curve.cohort.kind_counts() for curve in curves.values()]).sum()
    counts = ", ".join(f"{count:,.0f} {kind}" for kind, count in kinds.items() if count)
    entry = any(curve.cohort.entry is not None for curve in curves.values())
    return [
        "Nonparametric (Turnbull) survival curve" + ("" if by is None else f"s by {by}"),
        f"{kinds.sum():,.0f} subjects{', with delayed entry' * entry}: {counts}",
        f"log-likelihood {sum(curve.loglik for curve in curves.values()):,.3f}",
        *medians.heading[1:],
        medians.drop(columns="se").rename(
            columns={"estimate": "median", "ci_lower": "median_lower", "ci_upper": "median_upper"}
        ),
    ]


def _check(n_curves: int, times: UserData, measure: str, contrast: str | None) -> None:
    if measure not in METHODS:
        raise ValueError(f"measure must be one of {', '.join(METHODS)}; got {measure!r}.")
    if (measure == "median") != (times is None):
        need = "takes no times" if measure == "median" else "needs times"
        raise ValueError(f"measure={measure!r} {need}.")
    if contrast not in (None, "difference", "ratio"):
        raise ValueError(f"contrast must be 'difference', 'ratio' or None; got {contrast!r}.")
    if contrast is not None and n_curves < 2:
        raise ValueError("contrast needs two groups or more. Pass by= to icfast.npmle.")


def _notes(curves: Mapping[Any, Curve], by: str | None) -> list[str]:
    return [
        line if by is None else f"{by} = {label}: {line}"
        for label, curve in curves.items()
        for line in describe_ends(curve._jumps)
    ]


@np.errstate(invalid="ignore")
def _median(curve: Curve, level: float) -> dict[str, Floats]:
    low, high = curve.quantile_limits([0.5], level)
    cohort, se = curve.cohort, (high - low) / (2 * normal_quantile(level))
    events = cohort.n_obs - cohort.kind_counts()["right-censored"]
    counts = {"subjects": np.array([cohort.n_obs], float), "events": np.array([events], float)}
    return counts | dict(zip(COLUMNS, (curve.quantile([0.5]), se, low, high), strict=True))


@np.errstate(all="ignore")
def _survival(curve: Curve, times: Floats, level: float) -> dict[str, Floats]:
    """The standard error is the one that the interval implies: Greenwood's, where that applies."""
    survival, (low, high) = curve.survival(times), curve.survival_limits(times, level)
    width = -survival * np.log(survival) * np.log(np.log(low) / np.log(high))
    se = np.where(np.isfinite(width), width, high - low) / (2 * normal_quantile(level))
    limits = dict(zip(COLUMNS, (survival, se, low, high), strict=True))
    return {"at_risk": curve.at_risk(times).round()} | limits


def _restricted_mean(curve: Curve, times: Floats, level: float) -> dict[str, Floats]:
    means = RestrictedMeans(curve._band, curve.distribution())
    return dict(zip(COLUMNS, means.with_limits(times, level), strict=True))


def _straight_mean(curve: Curve, times: Floats, level: float) -> dict[str, Floats]:
    """With its biases apart, as those of groups that share a schedule largely cancel."""
    means = RestrictedMeans(curve._band, curve.distribution())
    columns = dict(zip(COLUMNS, means.if_straight(times, level), strict=True))
    return columns | {"biases": means.biases(times)}


@np.errstate(all="ignore")
def _contrast(
    own: dict[str, Floats], reference: dict[str, Floats], contrast: str, z: float, measure: str
) -> dict[str, Floats]:
    from scipy.special import ndtr

    a, b = (np.array([part[name] for name in COLUMNS]) for part in (own, reference))
    if contrast == "ratio":
        a, b = (np.array([np.log(x[0]), x[1] / x[0], *np.log(x[2:])]) for x in (a, b))
    estimate, se = a[0] - b[0], np.hypot(a[1], b[1])
    low = np.fmax(estimate - np.hypot(a[0] - a[2], b[3] - b[0]), -np.inf)
    high = np.fmin(estimate + np.hypot(a[3] - a[0], b[0] - b[2]), np.inf)
    tested = {}
    if measure == "restricted_mean":
        ours, theirs = (
            part["biases"] / (part["estimate"] if contrast == "ratio" else 1.0)
            for part in (own, reference)
        )
        low, high = bends.widened(estimate, low, high, biases := bends.difference(ours, theirs), z)
        error = np.sqrt(se**2 + bends.largest_square(biases))
        tested["p_value"] = 2 * ndtr(-abs(estimate) / error)
    if contrast == "ratio":
        estimate, low, high = np.exp([estimate, low, high])
        se = se * estimate
    return dict(zip(COLUMNS, (estimate, se, low, high), strict=True)) | tested
