"""The score for a new covariate in a semiparametric model.

The score is that of the full model, as the scores of all jumps are 0 at the fit. Its variance is
adjusted for the baseline moving by any broken line with up to `MOST_KNOTS` knots. With that many
jumps or fewer this is exact. With more, it leaves out their rough moves, which can only overstate
the variance, and spares a solve for each covariate.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from icfast._blocks import map_rows
from icfast._kernels.families.location_scale import Form, LocationScale
from icfast._typing import Floats, Indices
from icfast.distributions.links import LINKS
from icfast.inputs.cohort import Cohort
from icfast.models.base import Model
from icfast.models.estimate import Estimate
from icfast.models.expansion import Expansion, free_inverse, real_bounds
from icfast.models.layout import Layout
from icfast.models.link_scale import LinkRows, broken_lines, choose_knots, jump_bounds
from icfast.models.parametric import MAX_PARAMS
from icfast.models.regression import RegressionLikelihood
from icfast.models.scaling import centred_offset, offset_centres, unit_scaling

MOST_KNOTS = 12
MOST_PARAMS = 2000  # with many strata, each has fewer knots
BLOCK_ROWS = 4096


def expand(model: Model, estimate: Estimate, cohort: Cohort, n_threads: int | None) -> Expansion:
    jumps, n, p, n_strata = estimate.jumps, len(cohort), model.n_coef, model.n_strata
    assert jumps is not None
    if n_strata > MAX_PARAMS:
        raise ValueError(
            f"null_fit has {n_strata:,} strata, and a scan takes at most {MAX_PARAMS:,}. "
            "Merge levels, or pass them as cluster."
        )
    most = min(MOST_KNOTS, max(MOST_PARAMS // n_strata, 1))
    if (centres := offset_centres(cohort, n_strata)) is not None:  # or shift and stretch cancel
        jumps = jumps._replace(transformed=jumps.transformed + centres[jumps.strata])
    curves = np.split(jumps.transformed, np.searchsorted(jumps.strata, np.arange(1, n_strata)))
    knots = [choose_knots(curve, most) for curve in curves]
    k, link, weights = max(map(len, knots)), LINKS[model.kind], cohort.row_weights()
    predictor = model.effect(cohort.X, estimate.theta)
    if (offset := centred_offset(cohort, centres)) is not None:
        predictor += offset
    (scores, cross), bounds = np.empty((2, k, n)), np.empty((2 + (cohort.entry is not None), n))

    def work(s: int, stratum: Indices, block: slice) -> Floats:
        rows = stratum[block]
        own = LinkRows(link, jump_bounds(jumps, s, cohort, rows))
        design = own.design(partial(broken_lines, knots=knots[s], size=k))
        terms = own.terms(predictor[rows])
        scores[:, rows] = terms.scores(design)
        cross[:, rows] = terms.times(design)[:, 0].sum(axis=0)
        bounds[:, rows] = own.bounds.reshape(-1, len(rows))[: len(bounds)]
        X, pull = model.standardise(cohort.X[rows]), cross[:, rows] * weights[rows]
        border, own_part = pull @ X, terms.information(design, weights[rows])
        return np.block([[(X.T * pull[0]) @ X, border.T], [border, own_part]])

    information = np.zeros((p + k * n_strata,) * 2)
    for s, rows in enumerate(cohort.rows_by_stratum(n_strata)):
        if len(rows):
            at = np.r_[:p, p + k * s : p + k * s + k]
            parts = map_rows(partial(work, s, rows), len(rows), BLOCK_ROWS, n_threads)
            information[np.ix_(at, at)] += sum(parts)

    entry = None if cohort.entry is None else bounds[2]
    reduced = Cohort(bounds[0], bounds[1], predictor[:, None], False, entry=entry)
    kernel = LocationScale(link, Form.LINEAR, False, free_slope=False)
    likelihood = RegressionLikelihood(reduced, kernel, Layout(1, 1, 1), unit_scaling(1), None, 1)
    shifted = partial(likelihood.shifted, np.array([1.0, 0.0]))
    cov = _covariance(information, model.held, k)
    return Expansion(scores, cross, information, cov, real_bounds(reduced), shifted)


def _covariance(information: Floats, held: Any, n_knots: int) -> Floats:
    # Some moves change no row, as in a stratum with few jumps or before everyone's entry.
    diagonal = information.ravel()[:: len(information) + 1][len(held) :]
    diagonal += 1e-9 * (np.arange(len(diagonal)) % n_knots > 0) * abs(diagonal)
    return free_inverse(information, np.r_[~held, diagonal != 0])
