"""Removes the bias that many small centres cause (Neyman and Scott 1948, Econometrica 16).

Cox's strata cancel from the partial likelihood, if the times allow one. Otherwise `jackknife`
removes the leading term of the bias, and assumes nothing of the centres. What it leaves matters
below five outcomes for each of their parameters, where maximum likelihood is known to go astray
(Vittinghoff and McCulloch 2007), so there the centres become random effects: `between_within`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from icfast._typing import Floats, Mask
from icfast.inference import between_within, borrowed_shapes, shrinkage, sieve
from icfast.inference.episode_variance import METHOD as WIDENED
from icfast.inference.episode_variance import dispersion, is_widened, with_episode_variance
from icfast.inference.estimation import fit_model
from icfast.inference.jackknife import Correction, jackknife
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import MANY_LEVELS
from icfast.models.base import Model
from icfast.models.centres import (
    FEW_FOR_A_SHAPE,
    Centres,
    are_few,
    count_events,
    is_multistate,
    jumps_can_move,
    levels_by_predictor,
    many_centres,
    of_strata,
    outcomes_per_parameter,
    with_indicators_coded,
)
from icfast.models.estimate import DEFAULTS, Control, NotConverged
from icfast.models.fitted import Fitted
from icfast.models.semiparametric.partial import partial_if_possible
from icfast.models.small_strata import has_a_step
from icfast.models.variance import error_ratios, excess, stretched
from icfast.optimize.newton import ConvergenceError

FEW_OUTCOMES = 5
FEWEST_OUTCOMES = 2.5  # for the jackknife, where random effects do not serve
FEWEST_GROUPS = 5  # from which a random effect's variance can be estimated
GROSS = 0.1  # a change in an estimate that matters (Mickey and Greenland 1989)
FAILURES = NotConverged, ConvergenceError, between_within.Unavailable


def fit_centres(
    model: Model, cohort: Cohort, n_threads: int | None, control: Control = DEFAULTS
) -> Fitted:
    """As `fit_model`, with what many nuisance parameters call for: freed of the bias from many
    strata or levels, or with the variance that a baseline adds under episodes."""
    if (coded := with_indicators_coded(cohort)) is not cohort:
        model, cohort = model.for_rows(coded, model.encoding), coded
    if partial := partial_if_possible(model, cohort):
        return with_episode_variance(fit_model(partial, cohort, n_threads, control))
    centres = many_centres(model, cohort)
    randomised = _once(_with_random_centres, model, cohort, centres, n_threads, control)
    if centres and not centres.levels and cohort.cutoff is not None and model.n_coef:
        with suppress(*FAILURES):  # a truncated stratum's events say little of its level
            return randomised()
    if (lent := borrowed_shapes.events_to_lend(model, cohort)) is not None:
        with suppress(NotConverged, ConvergenceError):
            if fit := _with_few_events(
                model, cohort, centres, lent, randomised, n_threads, control
            ):
                return fit
    if centres and not _has_effects(model, centres) and _lack_curves(model, cohort, centres):
        with suppress(*FAILURES):
            return randomised()
    if centres is None or are_few(cohort, centres) or not _has_effects(model, centres):
        fit = fit_model(model, cohort, n_threads, control)
        if _hides_a_stratum(fit):
            with suppress(*FAILURES):
                return _with_random_centres(model, cohort, of_strata(cohort), n_threads, control)
        if cohort.frailty is not None:  # whose jackknife costs too much for so slight a bias
            return _for_jumps(fit)
        return _jackknifed(fit, is_needed=False)
    return fit_small_centres(model, cohort, centres, n_threads, control, randomised)


def _once(method: Callable[..., Fitted], *arguments: Any) -> Callable[[], Fitted]:
    """The call, which after a failure raises that again instead of repeating the work."""
    failures: list[Exception] = []

    def call() -> Fitted:
        if not failures:
            try:
                return method(*arguments)
            except FAILURES as failure:
                failures.append(failure)
        raise failures[0]

    return call


def fit_small_centres(
    model: Model,
    cohort: Cohort,
    centres: Centres,
    n_threads: int | None,
    control: Control = DEFAULTS,
    randomised: Callable[[], Fitted] | None = None,
) -> Fitted:
    """By whichever method suits their size. `randomised` is a between-within fit that the caller
    may have tried."""
    outcomes = outcomes_per_parameter(cohort, centres)

    def jackknifed() -> Fitted:
        return _jackknifed(fit_model(model, cohort, n_threads, control), is_needed=True)

    if randomised is None:
        randomised = _once(_with_random_centres, model, cohort, centres, n_threads, control)
    if (can_move := jumps_can_move(model, cohort)) and not centres.levels:
        methods = [randomised]
    elif outcomes >= FEW_OUTCOMES and not can_move:
        methods = [jackknifed, randomised]
    else:
        methods = [randomised, jackknifed] if outcomes >= FEWEST_OUTCOMES else [randomised]
    failures: dict[type, Exception] = {}
    for method in methods:
        try:
            return method()
        except FAILURES as failure:
            failures.setdefault(type(failure), failure)
    raise failures.get(ConvergenceError) or _refusal(
        model, cohort, centres, failures[between_within.Unavailable]
    )


def _with_few_events(
    model: Model,
    cohort: Cohort,
    centres: Centres | None,
    lent: Floats,
    randomised: Callable[[], Fitted],
    n_threads: int | None,
    control: Control,
) -> Fitted | None:
    """For an accelerated model with few events in some strata; None if no method is called for."""
    if centres is not None and centres.levels:
        return None
    in_large = lent[lent > FEW_FOR_A_SHAPE].sum()
    if centres is not None and 2 * in_large < count_events(cohort):
        with suppress(between_within.Unavailable):
            return randomised()
        if not in_large:
            return None
    fit = borrowed_shapes.fit_borrowing(model, cohort, lent, n_threads, control)
    if centres is not None:
        return borrowed_shapes.released(_jackknifed(fit, is_needed=False), fit, lent)
    with suppress(ConvergenceError):
        plain = fit_model(model, cohort, n_threads, control)
        with np.errstate(invalid="ignore"):  # a coefficient may be infinite in both
            moves = np.array([plain.coef - fit.coef, plain.se - fit.se])
        is_whole = np.isfinite(plain.params[borrowed_shapes.shapes_of(model)]).all()
        is_whole &= plain.spec.limit is None or not len(plain.spec.limit.aside)
        if is_whole and not (abs(moves) > shrinkage.NEGLIGIBLE * fit.se).any():
            return plain
    return borrowed_shapes.released(fit, fit, lent)


def _hides_a_stratum(fit: Fitted) -> bool:
    """Whether a cutoff leaves some stratum no finite level. The others' are then unsure too."""
    model: Any = fit.spec
    if fit.cohort.cutoff is None or model.n_strata < FEWEST_GROUPS or not model.n_coef:
        return False
    return not np.isfinite(model.layout.split(fit.params)[1][:, 0]).all()


def _has_effects(model: Model, centres: Centres) -> bool:
    return bool(np.delete(model.is_effect & ~model.held, centres.levels).any())


def _lack_curves(model: Any, cohort: Cohort, centres: Centres) -> bool:
    """Whether parametric strata are many and tiny, and some have no maximum. With no effects to
    bias, only that is a reason not to give each a curve of its own."""
    if centres.levels or not model.has_density or model.n_strata < MANY_LEVELS:
        return False
    if is_multistate(cohort) or are_few(cohort, centres):
        return False
    is_tiny = outcomes_per_parameter(cohort, centres) < FEW_OUTCOMES
    return is_tiny and has_a_step(cohort, model.n_strata, model.baseline.can_close_in)


def _jackknifed(fit: Fitted, is_needed: bool) -> Fitted:
    """With few centres the bias is slight, so maximum likelihood serves if the jackknife fails."""
    if (centres := many_centres(fit.spec, fit.cohort)) is None:
        return _for_jumps(fit)
    if fit.spec.limit is not None and not (is_needed or centres.levels):
        return fit  # whose subsamples would each have a limit of their own
    try:
        found = jackknife(fit, centres)
        return (
            fit if found is None else _corrected(fit, f"many small {centres}", found, "jackknife")
        )
    except NotConverged:
        if is_needed:
            raise
        return fit


def _for_jumps(fit: Fitted) -> Fitted:
    """With whatever a nonparametric baseline itself calls for."""
    if sieved := _sieved(fit):
        return sieved
    fit = with_episode_variance(fit)
    return _shrunk(fit) if _has_many_jumps(fit) else fit


def _has_many_jumps(fit: Fitted) -> bool:
    """Whether they have, under wide intervals, the bias of many parameters. A single baseline is
    left at its maximum likelihood, as in other packages, unless jumps that move bias it grossly."""
    if not (bias := 1 / fit.variance.shrinkage - 1) or fit.spec.limit is not None:
        return False
    cohort, root = fit.cohort, count_events(fit.cohort) ** 0.5
    if fit.spec.n_strata < 2:
        are_scattered = len(np.unique(cohort.upper[cohort.upper < np.inf])) > root
        if not (bias > GROSS and are_scattered and jumps_can_move(fit.spec, cohort)):
            return False
    return bool(bias * root > 1)


def _shrunk(fit: Fitted) -> Fitted:
    """With so few baselines the first-order bias is nearly all, and has none of the jackknife's
    noise. The information is somewhat too great, so only a widened variance is shrunk too."""
    model, (theta, cov, *_) = fit.spec, fit.estimate
    shared = ~model.held & (np.arange(len(theta)) < model.n_coef)
    values, method = theta[shared] * fit.variance.shrinkage, shrinkage.CORRECTION
    scale = fit.variance.shrinkage**2 if is_widened(fit) else 1.0
    found = Correction(shared, values, scale * cov[np.ix_(shared, shared)], method)
    with suppress(NotConverged):
        corrected = _corrected(fit, "many jumps", found, "")
        cov, method = corrected.variance.cov * dispersion(fit), fit.variance.method
        return replace(corrected, variance=corrected.variance._replace(cov=cov, method=method))
    return fit


def _sieved(fit: Fitted) -> Fitted | None:
    """The sieve's coefficients and errors, shrunk alike for the bias from its own parameters."""
    if not sieve.suits_sieve(fit):
        return None
    model, theta = fit.spec, fit.estimate.theta.copy()
    shared = ~model.held & (np.arange(len(theta)) < model.n_coef) & np.isfinite(fit.params)
    if not shared.any() or (smooth := sieve.fit_sieve(fit)) is None:
        return None
    among = np.ix_(at := np.flatnonzero(shared), at)
    theta[at] = smooth.estimate.theta[at]
    with suppress(NotConverged):
        size = np.count_nonzero(~smooth.spec.held & (smooth.estimate.theta != smooth.spec.floors))
        factor = 1 / (1 + shrinkage.first_order_bias(fit.subject_likelihood(), theta, int(size)))
        cov, wider = (factor**2 * each.cov[among] for each in (smooth.estimate, smooth.variance))
        found = Correction(shared, factor * theta[at], cov, sieve.METHOD)
        method = fit.variance.method + f", {WIDENED}" * is_widened(smooth)
        return _with_errors(_corrected(fit, "jumps that move", found, ""), shared, wider, method)
    return None


def _with_errors(fit: Fitted, shared: Mask, cov: Floats, method: str) -> Fitted:
    """With the standard errors that `cov` gives the `shared` parameters."""
    ratios = error_ratios(cov, fit.variance.cov[np.ix_(shared, shared)])
    cov = stretched(fit.variance.cov, shared, ratios)
    return replace(fit, variance=fit.variance._replace(cov=cov, method=method))


def _with_random_centres(
    model: Model, cohort: Cohort, centres: Centres, n_threads: int | None, control: Control
) -> Fitted:
    pooled = between_within.fit_pooled(model, cohort, centres, n_threads, control)
    correction = _describe(f"many small {centres}", between_within.METHOD)
    if model.has_density and not centres.levels:
        return replace(between_within.as_strata(model, cohort, pooled), correction=correction)
    remedies = ["Pass them as strata= instead."] if centres.levels else []
    no_maximum = between_within.Unavailable("their own parameters have no maximum", *remedies)
    try:
        fit = between_within.with_own_parameters(model, cohort, pooled, control)
    except ConvergenceError:
        raise no_maximum from None
    shared = between_within.in_both(model, pooled.fit.spec) & (fit.estimate.cov.diagonal() > 0)
    shared &= np.isfinite(fit.params) & (fit.estimate.theta != model.floors)
    at = [*map(pooled.fit.param_names.index, np.array(fit.param_names)[shared])]
    robust, values = pooled.variance.cov[np.ix_(at, at)], pooled.theta[at]
    if not np.allclose(fit.estimate.theta[shared], values, 1e-9, 0):  # some could not be held
        found = Correction(shared, values, pooled.cov[np.ix_(at, at)], between_within.METHOD)
        try:
            fit = _corrected(fit, "", found, "")
        except NotConverged:
            raise no_maximum from None
    fit = replace(fit, variance=fit.variance._replace(shrinkage=1.0), correction=correction)
    return _with_errors(fit, shared, robust, pooled.variance.method)


def _corrected(fit: Fitted, cause: str, found: Correction, name: str) -> Fitted:
    """The centres' own parameters are the best given the shared, and move with them as they did."""
    model, original, start = fit.spec, fit.estimate, fit.estimate.theta.copy()
    shared, among = found.shared, np.ix_(found.shared, found.shared)
    slopes = np.linalg.solve(original.cov[among], original.cov[shared]).T
    start[shared] = np.where(model.floors[shared] == 0, abs(found.values), found.values)
    names = np.array(model.param_names)[shared].tolist()
    holding = replace(model, fixed=dict.fromkeys(names, 0.0) | dict(model.fixed))
    given = holding.maximise_from(fit.subject_likelihood(), start, DEFAULTS)
    cov = given.cov + slopes @ found.cov @ slopes.T
    estimate = given._replace(cov=cov, n_iter=original.n_iter, boundary=original.boundary)
    method = name
    if original.effects is not None and given.effects is not None:
        effects = given.effects._replace(restricted=original.effects.restricted)
        estimate = estimate._replace(effects=effects)
    # Each parameter keeps its design effect, or its allowance for a frailty's few groups.
    if fit.variance.is_robust or fit.variance.moments is not None:
        cov = stretched(fit.variance.cov, shared, error_ratios(found.cov, original.cov[among]))
        method = f"{fit.variance.method}, rescaled for the {name}"
    if found.least is not None:
        cov = cov + slopes @ excess(found.least, cov[among], found.cov) @ slopes.T
        method += between_within.BETWEEN
    if (profile := fit.variance.profile) is not None:
        profile = profile._replace(thetas=profile.thetas + estimate.theta - original.theta)
    variance = fit.variance._replace(cov=cov, method=method, profile=profile, shrinkage=1.0)
    correction = _describe(cause, found.method)
    return replace(fit, estimate=estimate, variance=variance, correction=correction)


def _describe(cause: str, method: str) -> str:
    return f"bias from {cause} corrected by {method}"


def _refusal(model: Model, cohort: Cohort, centres: Centres, reason: Exception) -> ValueError:
    count = np.count_nonzero(np.bincount(centres.codes))
    usual = "Pass them as cluster= instead, for the effects in the whole population."
    cause, remedy, *_ = *reason.args, usual
    if levels_by_predictor(model, centres).keys() & {"cure", "ancillary"} and model.has_density:
        remedy = "Pass them as strata= or as cluster= instead."
    if cohort.frailty is not None:
        remedy = "Leave them out, or pass them as frailty= in place of the groups."
    if not centres.levels and jumps_can_move(model, cohort):
        remedy += " A parametric family can take strata of more than six events each."
    return ValueError(
        f"The {count:,} {centres} have {cohort.n_obs / count:.3g} subjects each on average, too "
        "few for parameters of their own: these bias the coefficients by more than the jackknife "
        f"can correct. Nor can they be random effects, as frailty= would make them: {cause}. "
        + remedy
    )
