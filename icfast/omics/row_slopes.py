"""Each row's slope in its linear predictor, where the likelihood is a sum over groups."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icfast._typing import Floats
from icfast.models.fitted import Fitted

N_COLUMNS = 64  # in one pass of the likelihood


def slopes_under_frailty(fit: Fitted) -> Floats:
    """That of a group's kth row is the group's score for a column that marks every kth row."""
    cohort, groups = fit.cohort, fit.cohort.frailty
    assert groups is not None
    order, slopes = np.argsort(groups, kind="stable"), np.zeros(len(groups))
    rank = (np.arange(len(groups)) - np.searchsorted(groups[order], groups[order]))[order.argsort()]
    for first in range(0, rank.max() + 1, N_COLUMNS):
        marks = rank[:, None] == np.arange(first, min(first + N_COLUMNS, rank.max() + 1))
        model, rows, start, at = fit.spec.with_covariates(fit.estimate, cohort, marks * 1.0)
        model, own = replace(model, scaling=model.scaling.copy()), at - model.coef_at.start
        model.scaling[0, own] = 0.0  # or the unmarked rows would count too
        scores = model.likelihood(rows, fit.n_threads, start).scores(start.theta)
        slopes += ((scores[:, at] / model.coef_scale[own])[groups] * marks).sum(axis=1)
    counts = cohort.row_counts()
    return slopes / np.where(counts > 0, counts, 1.0)
