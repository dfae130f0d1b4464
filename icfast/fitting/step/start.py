"""A first baseline under which every row is possible."""

from __future__ import annotations

import numpy as np

from icfast._kernels import turnbull
from icfast._kernels.links import Link
from icfast._typing import Floats
from icfast.fitting.step.likelihood import StepLikelihood
from icfast.fitting.step.support import covering


def starting_params(likelihood: StepLikelihood) -> Floats:
    """Hazards of events over exposure, with each event spread evenly over a few places."""
    size, starts = likelihood.n_nodes, likelihood.support.starts
    params = np.zeros(size + likelihood.n_coef)
    if size == 1:
        return params
    chosen = starts.copy()
    chosen[:: max(1, int(size ** (2 / 3) / 5))] = True
    turnbull.pierce(likelihood.lower, likelihood.upper, chosen)
    chosen[0] = False
    nodes = np.flatnonzero(chosen)
    label = np.append(np.cumsum(chosen, dtype=np.intp), len(nodes) + 1)
    rows = likelihood.lower, likelihood.upper, likelihood.weights
    if likelihood.entry is None:
        lower, upper, weights = turnbull.merge_pairs(*rows, label, False)
    else:
        lower, upper, weights = label[rows[0]], label[rows[1]], rows[2]

    # Node 0 is the foot of every chain, so find each row's own foot from its other bound.
    first = np.append(0, starts[nodes]).astype(bool)
    foot = np.append(np.maximum.accumulate(np.where(first, np.arange(len(first)) - 1, 0)), 0)
    seen = upper <= len(nodes)
    own_foot = foot[np.where(seen, upper, lower)]
    lower = np.maximum(lower, own_foot)
    upper = np.where(seen, upper, lower)
    entry = own_foot if likelihood.entry is None else np.maximum(label[likelihood.entry], own_foot)
    share = weights / np.maximum(upper - lower, 1)
    events = covering(lower, upper, len(first), share)
    # An event still to come at k has upper - k places left.
    later = covering(lower, upper, len(first), share * upper) - np.arange(len(first)) * events
    survivors = covering(entry, lower, len(first), weights) + later
    least = 1e-3 * weights.min()
    hazards = np.log1p(np.maximum(events, least) / np.maximum(survivors, least + events / 20))
    params[nodes] = hazards[1:]
    if likelihood.first_is_free:
        total = turnbull.climb(params, starts, False)[nodes]
        heights = np.log(total)
        if likelihood.link == Link.LOGISTIC:
            heights = total + np.log(-np.expm1(-total))
        params[nodes] = np.where(first[1:], heights, np.diff(heights, prepend=0.0))
    return params
