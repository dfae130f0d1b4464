"""Compares a covariate that changes among those of a centre who are at risk at the same time.

Its average over time is no mean for the between-within model, as paths end with the events. But
m_g(t), its mean over those still at risk in centre g, weighted by their hazard ratios, is known
before t. With exact times the scores of x and of m, at a coefficient of 0 for m, differ by

    sum over events of x_i(t) - m_g(t),

the score of the stratified partial likelihood (Cox 1975), whatever the centres' baselines. So that
difference replaces the score of x, and the frailty model only spreads each event over its interval.
This use under interval censoring is our own. A subject is at risk until its event is found.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.distributions.jump_table import group_keys
from icfast.inference.centre_means import Unavailable, matrices, rebuilt
from icfast.inputs.cohort import Cohort
from icfast.models.centres import is_current_status
from icfast.models.estimate import DEFAULTS, Estimate, NotConverged
from icfast.models.fitted import Fitted
from icfast.models.likelihood import group_totals
from icfast.models.variance import error_ratios

Widened = Callable[[Floats], tuple[Any, Cohort]]

DIFFERENCE = 1e-3
MOST_UPDATES = 100  # of one centre's m, as each is an episode of all its subjects
MAX_STEPS = 12
SETTLED = 0.1  # standard errors, in the last step, which is taken
REMEDY = (
    "Pass them as frailty= instead. If the paths are known past the events, add each centre's "
    "mean of that covariate over a fixed period to X; if not, the centres may confound it."
)


def compared_columns(cohort: Cohort) -> dict[str, Mask]:
    """If any covariate changes, all that differ within the centres, which are the groups of the
    `frailty`. One that is the same for everybody, as a period is, cannot go with their risk."""
    if (episodes := cohort.episodes) is None or cohort.frailty is None:
        return {}
    subject, found, is_needed = episodes.subject, {}, False
    stop = np.minimum(episodes.stop, _ends(cohort)[subject])
    used = (episodes.start < stop) & (cohort.row_weights() > 0)[subject]
    spans, centres = (episodes.start[used], stop[used]), cohort.frailty[subject[used]]
    for name, X in matrices(episodes).items():
        changes = (X[episodes.first[subject]] != X)[used].any(axis=0) & _differ(X[used], 0, *spans)
        found[name], is_needed = _differ(X[used], centres, *spans), is_needed or changes.any()
        if (changes & ~found[name]).any():
            raise Unavailable("a covariate changes for the whole of a centre at once", REMEDY)
    if is_needed and is_current_status(cohort):
        raise Unavailable("a covariate changes, and one visit cannot say who was at risk", REMEDY)
    return found if is_needed else {}


def with_means_at_risk(cohort: Cohort, compared: Mapping[str, Mask], risk: Floats) -> Cohort:
    """With m for each of the `compared` columns. `risk` is each episode's log hazard ratio."""
    episodes, end = cohort.episodes, _ends(cohort)
    assert episodes is not None
    rows, subject, start, update, is_update = _cut_at_updates(cohort, end)
    at_risk = is_update & (start < end[subject])
    if cohort.entry is not None:
        at_risk &= start >= cohort.entry[subject]
    weights = cohort.row_weights()[subject] * at_risk * np.exp(risk - risk.max())[rows]
    totals, added = np.bincount(update, weights)[update, None], {}
    for name, columns in compared.items():  # before anyone has entered, a subject is its own mean
        X = matrices(episodes)[name][:, columns][rows].astype(float)
        sums = group_totals(X, weights, update).T[update]
        added[name] = np.divide(sums, totals, out=X, where=totals > 0)
    first = np.searchsorted(subject, np.arange(len(cohort) + 1))
    cut = rebuilt(replace(episodes.rearranged(rows, first), start=start), {}, added)
    last = {name: means[first[1:] - 1] for name, means in added.items()}
    return replace(rebuilt(cohort, {}, last), episodes=cut)


def solve_within(
    fit: Fitted, compared: Mapping[str, Mask], widened: Widened
) -> tuple[Estimate, Floats]:
    """The root, from the frailty model's maximum, and each centre's influence on it.
    `widened(theta)` gives that model and its rows with m."""
    model: Any = fit.spec
    estimate, likelihood, usual = fit.estimate, fit.subject_likelihood(), fit.estimate.cov
    x = np.concatenate(
        [at.start + np.flatnonzero(compared[b.name]) for b, at in model.layout.blocks()]
    )
    solved, shape = np.zeros((2, len(usual)), bool)
    solved[x] = usual.diagonal()[x] > 0
    # The shape stays as it is for now. Once x cannot take up the confounding, a flexible one would,
    # by moving the hazard within intervals to where x has changed.
    model.layout.split(shape[:-1])[1][:, 1:] = True

    def given(theta: Floats, held: Mask) -> Estimate:
        fixed = dict.fromkeys(np.array(model.param_names)[held].tolist(), 0.0) | dict(model.fixed)
        return replace(model, fixed=fixed).maximise_from(likelihood, theta, DEFAULTS)

    with suppress(NotConverged, np.linalg.LinAlgError):
        for _ in range(MAX_STEPS):
            free = solved | (~shape & (estimate.cov.diagonal() > 0))
            step, cov, own, follows = _newton(fit, estimate.theta, x, free, widened)
            theta = estimate.theta + np.where(solved, step.clip(-1, 1), 0.0)
            if (step**2 < SETTLED**2 * cov.diagonal())[solved].all():
                best, among = given(theta, solved), np.ix_(solved, solved)
                # The shape is an estimate too, which two visits leave vague (Newey and McFadden
                # 1994, Handbook of Econometrics 4, section 6).
                influence = own + likelihood.scores(fit.estimate.theta) @ usual @ follows.T
                ratios = error_ratios(influence.T @ influence, own.T @ own)
                cov *= np.outer(ratios, ratios)
                slopes = np.linalg.solve(usual[among], usual[solved])
                influence = likelihood.scores(best.theta) @ best.cov + influence[:, solved] @ slopes
                return best._replace(cov=best.cov + slopes.T @ cov[among] @ slopes), influence
            estimate = given(theta, solved | shape)
    raise Unavailable("too few differ in a covariate that changes while at risk together", REMEDY)


def _newton(
    fit: Fitted, theta: Floats, x: Indices, free: Mask, widened: Widened
) -> tuple[Floats, Floats, Floats, Floats]:
    """The step towards the root, the variance of that, each centre's influence on it, and its
    derivatives by the parameters that are not free."""
    wide, rows = widened(theta)
    is_own = np.isin(wide.param_names, fit.param_names)
    embed, scales = np.eye(len(is_own))[is_own], np.ones(len(is_own))
    for block, at in wide.layout.blocks():
        scales[at] = wide.scaling[1, block.columns]
    equations = embed.copy()  # each from the `wide` model's scores
    equations[x, np.flatnonzero(~is_own)] = -scales[is_own][x] / scales[~is_own]
    likelihood = wide.likelihood(rows, fit.n_threads)
    point = likelihood(theta @ embed)
    # m moves with its weights. That turns the model's information into that of the events seen.
    moving = np.zeros((len(theta),) * 2)
    for j in x[free[x]]:
        moved = widened(theta + DIFFERENCE * (np.arange(len(theta)) == j))[1]
        gradient = wide.likelihood(moved, fit.n_threads)(theta @ embed).gradient
        moving[:, j] = equations @ (point.gradient - gradient) / DIFFERENCE
    slopes, among = equations @ point.information @ embed.T + moving, np.ix_(free, free)
    inverse = np.zeros_like(moving)
    inverse[among] = np.linalg.inv(slopes[among])
    cov = (
        inverse
        @ (equations @ point.information @ equations.T + (moving + moving.T) / 2)
        @ inverse.T
    )
    follows, inverse = np.where(free, 0.0, -inverse @ slopes), inverse @ equations
    influence = likelihood.scores(theta @ embed) @ inverse.T
    return inverse @ point.gradient, cov, influence, follows


def _ends(cohort: Cohort) -> Floats:
    """The time up to which each path counts, and so is known."""
    end = np.where(cohort.upper < np.inf, cohort.upper, cohort.lower)
    return end if cohort.cutoff is None else np.where(cohort.cutoff < np.inf, cohort.cutoff, end)


def _cut_at_updates(cohort: Cohort, end: Floats) -> tuple[Indices, Indices, Floats, Indices, Mask]:
    """Cuts the episodes wherever their centre's m is updated. For each piece: its episode, subject
    and start, the update that holds in it, and whether it starts with that."""
    episodes, codes = cohort.episodes, cohort.frailty
    assert episodes is not None and codes is not None
    own, origin = group_keys(episodes.subject, episodes.start), episodes.start[episodes.first[:-1]]
    needed = episodes.start < end[episodes.subject]
    needed[episodes.first[:-1]] = True
    moments = [group_keys(codes, each) for each in (origin, end, cohort.entry) if each is not None]
    times = np.sort(np.r_[*moments, group_keys(codes[episodes.subject], episodes.start)[needed]])
    centre = times.real.astype(np.intp)
    rank = np.arange(len(times)) - np.searchsorted(centre, centre)
    updates = np.unique(times[rank % -(-np.bincount(centre) // MOST_UPDATES)[centre] == 0])
    low, high = (np.searchsorted(updates, group_keys(codes, each)) for each in (origin, end))
    counts = (high - low).clip(0)
    at = np.arange(counts.sum()) + (high - counts.cumsum()).repeat(counts)
    keys = np.union1d(own[needed], group_keys(np.arange(len(end)).repeat(counts), updates.imag[at]))
    subject, start = keys.real.astype(np.intp), keys.imag.copy()
    update = np.searchsorted(updates, group_keys(codes[subject], start), "right") - 1
    rows = np.searchsorted(own, keys, "right") - 1
    return rows, subject, start, update, updates.imag[update] == start


def _differ(X: Floats, groups: Any, start: Floats, stop: Floats) -> Mask:
    """By column, whether two episodes of a group ever hold different values at the same time."""
    order = np.argsort(keys := group_keys(groups, start))
    last = np.searchsorted(keys[order], group_keys(groups, stop)[order]) - 1
    runs = (X[order] != X[np.roll(order, 1)]).cumsum(axis=0)
    return (runs[last] != runs).any(axis=0)
