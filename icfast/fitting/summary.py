"""A fit's coefficients, with Wald tests and confidence intervals, as a table."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from icfast._typing import Indices
from icfast.inference import frailty_sd, level_profile, one_sided, shrinkage, sparse_effects
from icfast.inference.printing import level_line, title, variance_line
from icfast.inference.wald import coefficient_columns, ratio_columns
from icfast.models.fitted import Fitted

if TYPE_CHECKING:
    import pandas as pd


@np.errstate(invalid="ignore", divide="ignore")  # an estimate may be infinite, or at a bound
def table(fit: Fitted, level: float, baseline: bool) -> pd.DataFrame:
    from icfast.inference.tables import Table

    names, coef, se = fit.names, fit.coef, fit.se
    order = coefficients_first(fit)[: None if baseline else len(names)]
    if baseline:
        names = np.array(fit.param_names, object)[order].tolist()
        coef, se = fit.params[order], np.sqrt(fit.cov.diagonal())[order]
    df = fit.df[order]
    columns = coefficient_columns(coef, se, df, level)
    columns["z"][fit.spec.held[order]] = columns["p_value"][fit.spec.held[order]] = np.nan
    if fit.variance.profile is not None:
        level_profile.amend_table(fit, columns, level, level_profile.reported(fit.spec, order))
    sparse_effects.amend_table(fit, columns, level, fit.spec.jacobian(fit.estimate.theta)[order])
    has_ratio = np.arange(len(names)) < len(fit.names)
    shrinkage.amend_table(columns, fit.variance.shrinkage, has_ratio)
    columns["ci_lower"] = np.maximum(columns["ci_lower"], fit.spec.floors[order])
    if baseline and fit.estimate.effects is not None:
        columns["ci_lower"][-1], columns["ci_upper"][-1] = frailty_sd.sd_interval(fit, level)
    if fit.variance.moments is not None:
        columns["df"] = df
    if fit.spec.limit is not None:
        one_sided.amend_table(fit, columns, level, order)
    columns |= ratio_columns(columns, fit.spec.ratio_name, has_ratio)
    heading = [title(fit.spec), f"{variance_line(fit.variance)}; {level_line(level)}"]
    return Table.of([*heading, *sparse_effects.lines(fit)], columns, names)


def coefficients_first(fit: Fitted) -> Indices:
    positions, at = np.arange(len(fit.estimate.theta)), fit.spec.coef_at
    return np.append(positions[at], np.delete(positions, at))
