"""The standard error of a parametric cumulative hazard, by the delta method: se^2 = g' V g.

g is the kernel's own gradient by a row's inputs, and V their covariance. That gives what
`inference.delta` would, in one pass over the rows instead of two for each parameter
(Oehlert 1992).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._blocks import map_rows
from icfast._typing import Floats
from icfast.inputs.encoding import NewRows
from icfast.models.base import BLOCK_CELLS
from icfast.models.limit import LEAK


def cumulative_hazard_se(
    model: Any, theta: Floats, cov: Floats, rows: NewRows, times: Floats, given: Floats | None
) -> Floats:
    """(rows, times), for a `ParametricModel`; infinite where a limit leaves the hazard open."""

    def work(block: slice) -> Floats:
        part = rows.take(block) if len(rows) > 1 else rows
        inputs = model.inputs(theta, part)
        gradient = model.log_survival_gradient(inputs, times[block].T)
        if given is not None:
            gradient -= model.log_survival_gradient(inputs, given[block].T)
        # Divided by its size, as its square may underflow.
        size = np.abs(gradient).max(axis=0)
        gradient /= np.where(size > 0, size, 1.0)
        spread = np.einsum("jkr,ktr->jtr", _input_cov(model, cov, part), gradient)
        se = size * np.sqrt(np.maximum((spread * gradient).sum(axis=0), 0.0))
        if model.limit is not None:
            # Judged by the inputs that move, as the location's slope is tiny far in a tail.
            changes = gradient * ((drift := model.drift(part)) * (abs(drift) > LEAK))[:, None]
            se[abs(changes.sum(axis=0)) > 100 * LEAK * abs(changes).sum(axis=0)] = np.inf
        return se.T

    k = len(model.baseline.param_names)
    cells = len(cov) + k * (k + times.shape[1])
    return np.concatenate(map_rows(work, len(times), 1 + 2 * BLOCK_CELLS // cells))


def _input_cov(model: Any, cov: Floats, rows: NewRows) -> Floats:
    """(inputs, inputs, rows): the covariance of each row's inputs."""
    intercepts_at = model.layout.split(np.arange(len(cov)))[1]
    own = intercepts_at[[0] if rows.strata is None else rows.strata].T
    designs = [
        (block.input, at, model.standardise(block.of(rows), block.columns.start).T)
        for block, at in model.layout.blocks()
    ]
    result = np.broadcast_to(cov[own[:, None], own], (len(own), len(own), len(rows))).copy()
    for a, at, design in designs:
        with_all = cov[at].T @ design
        with_intercepts = np.take_along_axis(with_all, own, axis=0)
        result[a] += with_intercepts
        result[:, a] += with_intercepts
        for b, other_at, other in designs:
            result[a, b] += np.einsum("jr,jr->r", with_all[other_at], other)
    return result
