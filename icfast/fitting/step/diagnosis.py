"""Why a step-baseline fit reached no maximum."""

from __future__ import annotations

import numpy as np

from icfast.fitting import diagnosis
from icfast.fitting.model import Model
from icfast.fitting.newton import ConvergenceError
from icfast.fitting.solver import Stalled
from icfast.fitting.step.support import Support
from icfast.inputs.cohort import Cohort

LARGE = 8.0  # a standardised coefficient beyond this is on its way to infinity


def explain(stalled: Stalled, model: Model, cohort: Cohort, support: Support) -> Exception:
    """A stratum without events is no fault here, as its baseline simply never rises."""
    cause = diagnosis.degenerate_times(cohort, support.rows, can_close_in=False)
    if cause or len(support.starts) == 1:
        cause = cause or (
            "all intervals that overlap in follow-up share a point, so the data do not say which "
            "events came first, and every coefficient is as likely. Use family='exponential'."
        )
        return ConvergenceError(diagnosis.NO_MAXIMUM + cause)
    if error := diagnosis.blame_covariates(model, diagnosis.informative_rows(cohort), False):
        return error
    size = abs(stalled.theta)
    if size.max(initial=0.0) > LARGE:
        names = (model.encoding.names[j] for j in np.flatnonzero(size > size.max() / 4))
        return ConvergenceError(
            f"{diagnosis.NO_MAXIMUM}it keeps rising as the coefficient of "
            f"{', '.join(map(repr, names))} grows, as happens when covariates put the events in "
            "their exact order. Use fewer covariates, or a parametric family."
        )
    if cohort.entry is not None and model.kind == "po":
        return ConvergenceError(
            "The fit did not reach a maximum. With entry, proportional odds depend on the risk "
            "before most subjects entered, which these data do not determine. Use model='ph', "
            "or a parametric family."
        )
    return ConvergenceError(
        "The likelihood has no single maximum: some coefficient cannot be told apart from the "
        "baseline, as happens when groups were followed over different times. Use fewer "
        "covariates, or a parametric family."
    )
