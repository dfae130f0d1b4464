"""The rows of the between-within model: the centres' means of their covariates, and weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices
from icfast.inference.scores import within_strata
from icfast.inputs.cohort import Cohort
from icfast.inputs.episodes import Episodes
from icfast.models.diagnosis.collinearity import independent_columns
from icfast.models.likelihood import group_totals


class Unavailable(Exception):
    """Says why the centres cannot be random effects, and then perhaps what to do instead."""


def matrices(rows: Cohort | Episodes) -> dict[str, Any]:
    """Each predictor's covariates, by its argument."""
    return {"X": rows.X, **rows.predictors}


def weighted_by_centre(rows: Cohort) -> Cohort:
    """Sampling weights as counts, scaled to each centre's effective size, and a weight for each
    centre that restores its total (Pfeffermann and others 1998, JRSS B 60).

    Unscaled, a heavy subject would pass for several that agree, and so for a frailty. The part of
    the weights that follows the outcome stands for subjects that were left out, so it is exempt.
    """
    if (weights := rows.sampling_weights) is None:
        return rows
    codes, subjects = rows.frailty, rows.subjects
    assert codes is not None and subjects is not None
    plain = replace(rows, strata=codes, counts=subjects, sampling_weights=None)
    columns = np.array([np.log(np.where(weights > 0, weights, 1.0)), rows.upper < np.inf])
    logs, events = within_strata(columns, plain)
    slope = subjects @ (logs * events) / (subjects @ events**2 or 1.0)
    rest = np.exp(logs - slope * events)
    total, first, second = group_totals(np.c_[weights, rest, rest**2], subjects, codes)
    by_centre = np.divide(total * second, first**2, out=np.ones(len(total)), where=total > 0)[codes]
    return replace(rows, counts=rows.row_weights() / by_centre, sampling_weights=by_centre)


def with_means(cohort: Cohort, kept: Mapping[str, Indices], varying: list[str]) -> Cohort:
    """Each predictor keeps these columns, and those that are `varying` between the groups of the
    `frailty` gain the means of their first values that tell the groups apart."""
    codes, first, used = cohort.frailty, cohort, cohort.row_weights() > 0
    assert codes is not None
    if (episodes := cohort.episodes) is not None:
        first = episodes.rearranged(episodes.first[:-1], episodes.first)  # type: ignore[assignment]
    sizes, added = np.bincount(codes, cohort.weights), {}
    for name in varying:
        X = matrices(first)[name][:, kept[name]]
        if name == "X" and first.offset is not None:
            X = np.column_stack([X, first.offset])
        means = (group_totals(X, cohort.weights, codes) / np.where(sizes > 0, sizes, 1.0)).T
        means = means[:, np.ptp(means[sizes > 0], axis=0) > 1e-9 * np.ptp(X, axis=0)][codes]
        order = np.arange(means.shape[1])
        within = None if cohort.strata is None else cohort.strata[used]
        added[name] = means[
            :, independent_columns(means[used], within, order) if len(order) else []
        ]
    if episodes is not None:
        spread = {name: means[episodes.subject] for name, means in added.items()}
        cohort = replace(cohort, episodes=rebuilt(episodes, kept, spread))
    return rebuilt(cohort, kept, added)


def rebuilt(rows: Any, kept: Mapping[str, Indices], added: Mapping[str, Floats]) -> Any:
    """A cohort or its episodes, with these columns of each predictor and then those `added`."""
    found = {name: X[:, kept.get(name, slice(None))] for name, X in matrices(rows).items()}
    found |= {name: np.column_stack([found[name], means]) for name, means in added.items()}
    found = {name: np.asfortranarray(X) for name, X in found.items()}
    return replace(rows, covariates=found.pop("X"), predictors=found)
