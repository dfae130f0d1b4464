"""The between-within model, for centres too small to have parameters of their own.

Centre g shifts the linear predictor by m_g'c + u_g, where m_g holds the means of its covariates and
u_g is a normal frailty. The means take up whatever confounds a centre, so the coefficients compare
subjects within one (Mundlak 1978; Neuhaus and Kalbfleisch 1998). The predictors of cure and of the
shape are treated likewise; for covariates that change, see `risk_sets`.
Strata may differ in shape too: see `random_shapes`. In place of a nonparametric baseline stands a
spline in the pooled NPMLE, which is our own device, and likewise uses only the order of the times.
The first-order bias from that NPMLE's jumps is removed; see `shrinkage`.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from icfast._kernels.families.links import Link
from icfast._typing import Floats, Indices, Mask
from icfast.inference.centre_means import Unavailable as Unavailable
from icfast.inference.centre_means import matrices, weighted_by_centre, with_means
from icfast.inference.delta import near_boundary
from icfast.inference.estimation import fit_model
from icfast.inference.random_shapes import Shapes, fit_shapes
from icfast.inference.risk_sets import compared_columns, solve_within, with_means_at_risk
from icfast.inference.shrinkage import NEGLIGIBLE
from icfast.inference.small_strata import pooled_bias, pooled_bounds
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import Design
from icfast.models.base import Model
from icfast.models.baselines.spline import SplineBaseline
from icfast.models.build import with_normal_frailty
from icfast.models.centres import Centres, is_multistate, levels_by_predictor
from icfast.models.cumulative.pieces import Pieces
from icfast.models.diagnosis.collinearity import collinearity
from icfast.models.estimate import DEFAULTS, Control, Estimate
from icfast.models.fitted import Fitted
from icfast.models.frailty.prior import Prior
from icfast.models.frailty.shared import SD
from icfast.models.limit import Limit
from icfast.models.parametric import ParametricModel
from icfast.models.scaling import cohort_scaling
from icfast.models.variance import Moments, Variance, error_ratios, stretched
from icfast.optimize.newton import ConvergenceError

METHOD = "the between-within model, in which they are random effects"
BETWEEN = ", or the sandwich between centres where greater"


class Pooled(NamedTuple):
    """theta, its inverse information and its variance are those of `fit`, moved by the `shapes`."""

    fit: Fitted
    theta: Floats
    cov: Floats
    variance: Variance
    shapes: Shapes


def fit_frailty(
    model: Model,
    cohort: Cohort,
    centres: Centres,
    n_threads: int | None,
    control: Control = DEFAULTS,
) -> Fitted:
    """With one shape. Each predictor's coefficients are the model's, less any levels, and then the
    means'. Those at risk are among them, so that a likelihood ratio compares within centres."""
    fit = _fit_steady(model, cohort, centres, n_threads, control)
    if compared := compared_columns(fit.cohort):
        return fit_model(*_widened(fit, compared, fit.estimate.theta), n_threads)
    return fit


def _fit_steady(
    model: Model, cohort: Cohort, centres: Centres, n_threads: int | None, control: Control
) -> Fitted:
    """With the means of the first values alone."""
    if cohort.frailty is not None:
        raise Unavailable("a model takes only one frailty")
    if is_multistate(cohort) or (cohort.predictors and not model.has_density):
        raise Unavailable("this model takes no frailty")
    levels = levels_by_predictor(model, centres)
    kept = {
        name: np.delete(np.arange(len(design.names)), levels.get(name, []))
        for name, design in _designs(model).items()
    }
    strata = cohort.strata if centres.levels else None
    cluster = None if cohort.cluster is None else _joined(cohort.cluster, centres.codes)
    rows = replace(cohort, strata=strata, frailty=centres.codes, cluster=cluster)
    rows = with_means(weighted_by_centre(rows), kept, [*(levels or kept)])
    if levels and "X" not in levels:  # the centres then share their times
        model = replace(model, fixed={**model.fixed, SD: 0.0})
    if model.has_density:
        baseline = model.baseline  # type: ignore[attr-defined]
    else:
        rows = _in_pooled_hazard(rows) if rows.episodes is None else rows
        baseline = SplineBaseline.for_cohort("spline", model.kind, rows)
        if _has_one_time(rows):  # which says nothing of the slope
            model = replace(model, fixed={**model.fixed, baseline.param_names[1]: 1.0})
    try:
        pooled = _frailty_model(model, baseline, rows, kept, "centre's mean")
        if "intercept" in model.fixed or not model.fixed.keys() <= set(pooled.param_names):
            raise Unavailable("some of their parameters are fixed")
        if control.init is not None:  # the centres have no parameters to start
            own = set(model.param_names) - set(pooled.param_names)
            control = control._replace(init={k: v for k, v in control.init.items() if k not in own})
        return _fit_finite(pooled, rows, n_threads, control)
    except ValueError as error:
        raise Unavailable(str(error).partition(". ")[0]) from None


def _fit_finite(model: Any, rows: Cohort, n_threads: int | None, control: Control) -> Fitted:
    """By maximum likelihood, unless there is none or the `Prior` would move some coefficient."""
    if (prior := Prior.of(model.kind, rows)) is None:
        return fit_model(model, rows, n_threads, control)
    with suppress(ConvergenceError):
        fit = fit_model(model, rows, n_threads, control)
        moves = prior.slope(fit.estimate.theta[-1:]) * fit.estimate.cov[-1]
        if (moves**2 <= NEGLIGIBLE**2 * fit.variance.cov.diagonal())[fit.spec.is_effect].all():
            return fit
    return fit_model(replace(model, prior=prior), rows, n_threads, control)


def _widened(fit: Fitted, compared: dict[str, Mask], theta: Floats) -> tuple[Model, Cohort]:
    """The steady model and its rows, with the means of those at risk under `theta`."""
    model: Any = fit.spec
    risk = model.inputs(theta[:-1], Pieces.of(fit.cohort).rows)[0] * model.baseline.input_unit(0)
    rows = with_means_at_risk(fit.cohort, compared, risk)
    kept = {name: np.arange(len(design.names)) for name, design in _designs(model).items()}
    wide: Any = _frailty_model(model, model.baseline, rows, kept, "mean at risk")
    return replace(wide, prior=model.prior), rows


def _designs(model: Model) -> dict[str, Design]:
    return {"X": model.encoding.design, **model.encoding.predictors}


def _frailty_model(
    model: Model, baseline: Any, rows: Cohort, kept: dict[str, Indices], label: str
) -> Model:
    """These `rows` have the `kept` columns of each of the model's predictors, and then means."""
    assert rows.frailty is not None
    designs, scaling, start, old = {}, cohort_scaling(rows), 0, 0
    for (name, design), X in zip(_designs(model).items(), matrices(rows).values(), strict=True):
        names = [design.names[j] for j in kept[name]]
        scaling[:, start : start + len(names)] = model.scaling[:, old + kept[name]]
        names += [f"{label} {j}" for j in range(X.shape[1] - len(names))]
        designs[name], start, old = Design(name, names), start + len(names), old + len(design.names)
    labels = {} if rows.strata is None else model.encoding.labels
    labels = labels | {"frailty": [*range(rows.frailty.max() + 1)]}
    encoding = replace(model.encoding, design=designs.pop("X"), predictors=designs, labels=labels)
    plain = ParametricModel.for_cohort(baseline, rows, encoding, scaling)
    return with_normal_frailty(replace(plain, fixed=model.fixed))


def fit_pooled(
    model: Model, cohort: Cohort, centres: Centres, n_threads: int | None, control: Control
) -> Pooled:
    if error := collinearity(model, cohort):  # the frailty would let that pass
        raise error
    fit = _fit_steady(model, cohort, centres, n_threads, control)
    if compared := compared_columns(fit.cohort):
        root, influence = solve_within(fit, compared, partial(_widened, fit, compared))
        fit = replace(fit, estimate=root._replace(cov=fit.estimate.cov))
        theta, cov, shapes = root.theta, root.cov, fit_shapes(fit, [], may_differ=False)[-1]
    else:
        varying = levels_by_predictor(model, centres) or model.encoding.predictors
        further = fit.spec.layout.further  # type: ignore[attr-defined]
        random = [block.input for block in further if block.size and block.name in varying]
        theta, cov, influence, shapes = fit_shapes(fit, random, may_differ=not centres.levels)
    ratios, method = error_ratios(cov, fit.estimate.cov), fit.variance.method
    others = ~_is_intercept(fit.spec)
    model_based = stretched(fit.estimate.cov, others, ratios[others])
    if not fit.variance.is_robust:  # as the random effects' distribution is only a working one
        ratios *= np.where(fit.spec.is_effect, np.maximum(_excess(influence, cov), 1.0), 1.0)
        method += BETWEEN
    cov = stretched(fit.variance.cov, others, ratios[others])
    if not model.has_density and cohort.episodes is None:
        theta = np.where(fit.spec.is_effect, theta / (1 + pooled_bias(cohort, model.kind)), theta)
    return Pooled(fit, theta, model_based, fit.variance._replace(cov=cov, method=method), shapes)


def _excess(influence: Floats, cov: Floats) -> Floats:
    """The sandwich's errors over the model's, given the frailty's sd. The curvature along that can
    be nearly 0 by chance, and the sandwich would divide by its square."""
    hold = np.eye(len(cov))
    if cov[-1, -1] > 0:
        hold[:-1, -1] = -cov[:-1, -1] / cov[-1, -1]
    return error_ratios(np.cov(hold @ influence.T) * len(influence), hold @ cov @ hold.T)


def in_both(model: Model, pooled: Model) -> Mask:
    """Which of the model's parameters the `pooled` one has too. Its intercept is another."""
    return np.isin(model.param_names, pooled.param_names) & ~_is_intercept(model)


def _is_intercept(model: Model) -> Mask:
    return np.char.startswith(model.param_names, "intercept") & ~model.is_effect


def with_own_parameters(model: Model, cohort: Cohort, pooled: Pooled, control: Control) -> Fitted:
    """A fit of the model, with the centres' parameters at their best given the pooled coefficients.
    It needs no maximum over both, which the smallest centres often lack."""
    source, names = pooled.fit, np.array(model.param_names)
    is_known = np.isfinite(source.params) & (pooled.cov.diagonal() > 0)
    shared = in_both(model, source.spec) & np.isin(names, np.compress(is_known, source.param_names))
    theta, positions = model.rough_start(), np.zeros(len(names), np.intp)
    positions[shared] = [*map(source.param_names.index, names[shared])]
    theta[shared] = pooled.theta[positions[shared]]
    fit = fit_model(holding(model, theta, shared), cohort, source.n_threads, control)
    at = positions[held := shared & np.isin(names, [*fit.spec.fixed])]
    estimate, variance = fit.estimate, fit.variance
    slopes = -estimate.cov @ fit.subject_likelihood()(estimate.theta).information[:, held]
    slopes[held] = np.eye(len(at))
    added = slopes @ pooled.cov[np.ix_(at, at)] @ slopes.T
    if variance.moments is not None or pooled.variance.moments is not None:
        df = variance.df(np.eye(len(theta)))
        df[held] = pooled.variance.df(np.eye(len(pooled.theta))[at])
        variance = variance._replace(
            moments=Moments.of_degrees((variance.cov + added).diagonal(), df)
        )
    return replace(
        fit,
        spec=replace(fit.spec, fixed=model.fixed),
        estimate=estimate._replace(cov=estimate.cov + added),
        variance=variance._replace(cov=variance.cov + added),
    )


def holding(model: Model, theta: Floats, shared: Mask) -> Model:
    """With the `shared` parameters fixed at theta, but for any that is bounded or mixes others."""
    held = shared & (np.count_nonzero(model.jacobian(theta), axis=1) == 1) & (model.floors < 0)
    fixed = zip(np.compress(held, model.param_names), model.to_reported(theta)[held], strict=True)
    return replace(model, fixed={str(name): value for name, value in fixed} | dict(model.fixed))


def as_strata(model: Any, cohort: Cohort, pooled: Pooled) -> Fitted:
    """A fit of the stratified model, with each baseline's parameters at their posterior means."""
    fit, shapes = pooled.fit, pooled.shapes
    frailty: Any = fit.spec
    size, effects = len(model.param_names), fit.estimate.effects
    assert effects is not None
    own = model.layout.split(np.arange(size))[1]
    jacobian, subjects = np.zeros((size, len(pooled.theta))), fit.subject_likelihood().subjects
    jacobian[own, frailty.layout.split(np.arange(len(pooled.theta) - 1))[1][0]] = 1.0
    for (_, ours), (block, at) in zip(model.layout.blocks(), frailty.layout.blocks(), strict=True):
        p = ours.stop - ours.start
        jacobian[ours, at.start : at.start + p] = np.eye(p)
        means = frailty.standardise(block.of(subjects), block.columns.start)[:, p:]
        jacobian[own[:, block.input], at.start + p : at.stop] = means
    theta, unknown = jacobian @ pooled.theta, np.zeros((size, size))
    theta[own] += shapes.means
    if model.offset_centres is not None:
        unit = model.baseline.input_unit(0)
        theta[own[:, 0]] += (model.offset_centres - frailty.offset_centres) / unit
    if (limit := frailty.limit) is not None:
        model = replace(model, limit=_carried_limit(limit, model, theta, jacobian))
    jacobian[own[:, 0]] += effects.slopes
    unknown[own[:, :, None], own[:, None]] = shapes.covs
    cov, robust = (
        (jacobian @ each @ jacobian.T + unknown) for each in (pooled.cov, pooled.variance.cov)
    )
    loglik = model.likelihood(cohort, fit.n_threads)(theta, 0).value
    variance = pooled.variance._replace(cov=robust, profile=None)
    if variance.moments is not None:
        moments = Moments.of_degrees(robust.diagonal(), pooled.variance.df(jacobian))
        variance = variance._replace(moments=moments)
    estimate = Estimate(theta, cov, loglik, fit.n_iter)
    if (boundary := near_boundary(fit.estimate)) is not None:
        held, steps = jacobian @ boundary.cov @ jacobian.T + unknown, boundary.steps @ jacobian.T
        estimate = estimate._replace(boundary=boundary._replace(cov=held, steps=steps))
    rows = cohort.n_obs, cohort.n_dropped, cohort, fit.n_threads
    return Fitted(model, estimate, variance, *rows, smoothed=np.zeros(0))  # as they share a shape


def _carried_limit(limit: Limit, model: Model, theta: Floats, jacobian: Floats) -> Limit:
    directions = limit.directions @ jacobian.T
    at = np.where(limit.at < model.n_coef, limit.at, abs(directions).argmax(axis=1))
    carried = Limit(at, directions, np.zeros(len(theta)), limit.aside)
    signs = np.where(carried.moves(model.jacobian(theta)), np.nan, 0.0)
    signs[: model.n_coef] = limit.signs[: model.n_coef]
    return carried._replace(signs=signs)


def _joined(clusters: Indices, centres: Indices) -> Indices:
    """The least sets of rows that split neither a cluster nor a centre."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    others = centres + clusters.max() + 1
    graph = coo_array((np.ones(len(clusters)), (clusters, others)), (others.max() + 1,) * 2)
    return np.unique(connected_components(graph, False)[1][clusters], return_inverse=True)[1]


def _in_pooled_hazard(cohort: Cohort) -> Cohort:
    (lower, upper), *window = np.exp(pooled_bounds(replace(cohort, strata=None), Link.EXTREME))
    entry = window[0][0] if window else None
    return replace(cohort, lower=lower, upper=upper, entry=entry, positive=True)


def _has_one_time(cohort: Cohort) -> bool:
    times = np.r_[cohort.lower, cohort.upper, () if cohort.entry is None else cohort.entry]
    return len(np.unique(times[(times > 0) & (times < np.inf)])) == 1
