"""Wald's tests and intervals: (estimate - 0)' cov^-1 (estimate - 0), against chi-squared or F.

With few clusters the F comes from Hotelling's distribution (Pustejovsky and Tipton 2018).
"""

from __future__ import annotations

import math

import numpy as np

from icfast._typing import Floats, Mask
from icfast.inference.levels import as_ratio, t_quantile
from icfast.models.fitted import Fitted


def two_sided(z: Floats, df: Floats) -> Floats:
    from scipy.special import ndtr, stdtr

    return 2 * np.where(df < np.inf, stdtr(df, -abs(z)), ndtr(-abs(z)))


@np.errstate(all="ignore")
def coefficient_columns(coef: Floats, se: Floats, df: Floats, level: float) -> dict[str, Floats]:
    z, half_width = np.where(se > 0, coef / se, np.nan), t_quantile(level, df) * se
    columns = {"coef": coef, "se": se, "z": z, "p_value": two_sided(z, df)}
    columns |= {"ci_lower": coef - half_width, "ci_upper": coef + half_width}
    return columns | ({"df": df} if np.isfinite(df).any() else {})


def ratio_columns(columns: dict[str, Floats], ratio: str, has_ratio: Mask) -> dict[str, Floats]:
    return {
        ratio + suffix: np.where(has_ratio, as_ratio(columns[source], ratio), np.nan)
        for suffix, source in (("", "coef"), ("_lower", "ci_lower"), ("_upper", "ci_upper"))
    }


def quadratic_form(estimate: Floats, cov: Floats) -> float:
    """NaN if some combination has no variance, as with fewer clusters than estimates."""
    se = np.sqrt(cov.diagonal())
    if not (se > 0).all():
        return math.nan
    values, vectors = np.linalg.eigh(cov / np.outer(se, se))
    return float((estimate / se @ vectors) ** 2 @ (1 / values)) if values[0] > 1e-13 else math.nan


def joint_test(statistic: float, q: int, m: float = math.inf) -> dict[str, float]:
    """Of q estimates whose covariance has Hotelling's degrees of freedom m."""
    from scipy.special import chdtrc, fdtrc

    if m == math.inf:
        return {"statistic": statistic, "df": q, "p_value": chdtrc(q, statistic)}
    rest = max(m - q + 1, 1.0)
    f = statistic * rest / ((rest + q - 1) * q)
    test = {"statistic": statistic, "df": q, "p_value": fdtrc(q, rest, f)}
    return test | {"F": f, "df_denominator": rest}


def design_effect(fit: Fitted) -> float:
    """The mean one, by which a robust fit's log-likelihood is divided (Rao and Scott 1981)."""
    if not fit.variance.is_robust:
        return 1.0
    model_based, robust = fit.estimate.cov.diagonal(), fit.variance.cov.diagonal()
    if (model_based > 0).any():
        return float(np.mean(robust[model_based > 0] / model_based[model_based > 0]))
    weights = None if fit.rows is None else fit.rows.sampling_weights
    return 1.0 if weights is None else float(weights @ weights / weights.sum())
