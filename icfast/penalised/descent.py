"""Follows the penalties downwards, on all rows and on each fold's, and decides where to stop."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from icfast._blas import single_threaded_blas
from icfast._progress import progress
from icfast._typing import Floats
from icfast.inputs.cohort import Cohort
from icfast.optimize.newton import ConvergenceError
from icfast.penalised.result import Path, Point
from icfast.penalised.solver import PathSolver
from icfast.penalised.track import Track

LEAST_L1_RATIO = 1e-3  # below this, a path starts as ridge does
FIRST_GAIN = 1e-3  # in log-likelihood per subject
PATIENCE = 10  # penalties of steady decline, after which a cross-validated path may end
HOPELESS = 0.25  # held-out log-likelihood per subject, below that at the first penalty
NO_MAXIMUM = "No maximum was found"


def follow(
    solver: PathSolver, held_out: Floats, alphas: Floats | None, size: int, ratio: float | None
) -> Path:
    """The path over `alphas`; or over default ones, until there is no more to gain."""
    weights = solver.cohort.row_weights()
    training = np.maximum(weights - held_out, 0.0)
    whole, *folds = tracks = solver.tracks([weights, *training])
    total_weight, gradients = float(weights.sum()), solver.gradients(tracks)
    null_loglik = whole.expansion.quadratic.value * total_weight
    saturation = _saturation_test(solver.cohort, null_loglik)
    penalties = _default_alphas(solver, whole, size, ratio) if alphas is None else alphas
    points: list[Point] = []
    reason, scored = None, held_out
    with single_threaded_blas(), progress(len(penalties), "Penalties") as advance:
        for alpha in penalties.tolist():
            if points and alphas is None:
                reason = saturation(points[-1]) or _decline(points, scored)
            if reason:
                break
            if (theta := solver.advance(tracks, gradients, alpha)) is None:
                where = ", on all rows or without one fold" if folds else ""
                reason = (
                    f"{NO_MAXIMUM} at alpha={alpha:.4g}{where}: a coefficient, the scale "
                    "or part of the baseline runs to 0 or infinity."
                )
                break
            log_probs = [track.expansion.log_probs() for track in folds]
            if folds and not points:
                # A fold's hazard can be 0 where a held-out event falls, whatever the features do.
                scored = held_out * [each > -np.inf for each in log_probs]
                sound = scored * [~solver.unpredictable(own) for own in training]
                scored = sound if sound.any() else scored
            by_fold = [_total(*pair) for pair in zip(scored, log_probs, strict=True)]
            loglik = whole.expansion.quadratic.value * total_weight
            points.append(Point(whole.solution, theta, loglik, by_fold))
            advance()
    if not points:
        raise ConvergenceError(
            f"{reason} Use larger alphas, more folds, a simpler family or fewer covariates."
        )
    return Path(
        solver, points, scored.sum(axis=1), int((scored < held_out).any(axis=0).sum()), reason
    )


def _default_alphas(solver: PathSolver, null: Track, size: int, ratio: float | None) -> Floats:
    """No penalty zeroes a ridge fit, so a path starts once the features can gain `FIRST_GAIN`."""
    gradient, l1_ratio = solver.gradients([null], rotated=False)[0], solver.l1_ratio
    largest = max(abs(gradient).max(), 1e-8)
    first = largest / max(l1_ratio, LEAST_L1_RATIO)
    if l1_ratio < LEAST_L1_RATIO:
        first = max(first, gradient @ gradient / FIRST_GAIN)
    if ratio is None:
        wide = len(solver.penalised) >= np.count_nonzero(solver.cohort.row_weights())
        ratio = (1e-2 if wide else 1e-4) * largest / max(l1_ratio, 0.1) / first
    return first * np.geomspace(1.0, ratio, size)


def _saturation_test(cohort: Cohort, null_loglik: float) -> Callable[[Point], str | None]:
    """Probabilities can rise only to 1. Densities have no bound, so there the test is that as
    many features as half the rows have cut the variance a thousandfold."""
    weights = cohort.row_weights()
    has_densities = weights[cohort.lower == cohort.upper].any()
    n_rows, sharp_gain = np.count_nonzero(weights), math.log(1000) / 2 * weights.sum()

    def reason(point: Point) -> str | None:
        certain = not has_densities and point.loglik > 0.01 * null_loglik
        crowded = 2 * np.count_nonzero(point.solution.coef) >= n_rows
        if not (certain or (crowded and point.loglik - null_loglik > sharp_gain)):
            return None
        return (
            f"Saturated at alpha={point.solution.alpha:.4g}: the features reproduce the data, and "
            "a smaller penalty would only sharpen the fit, taking its scale to 0."
        )

    return reason


def _decline(points: list[Point], scored: Floats) -> str | None:
    """The smallest penalties cost the most time, and past this point they only overfit."""
    if not len(scored) or len(points) <= PATIENCE:
        return None
    recent = np.array([point.held_out for point in points[-PATIENCE - 1 :]])
    below_first = recent[-1] < points[0].held_out - HOPELESS * scored.sum(axis=1)
    if not ((recent[1:] <= recent[:-1]).all() and below_first.all()):
        return None
    return (
        f"Overfitted at alpha={points[-1].solution.alpha:.4g}: in every fold, held-out rows are "
        "predicted far worse than at the first penalty, and worse with each one."
    )


def _total(weights: Floats, log_probs: Floats) -> float:
    total = float(np.sum(weights * np.where(weights > 0, log_probs, 0.0)))
    return -math.inf if math.isnan(total) else total
