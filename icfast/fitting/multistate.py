"""`icfast.fit_competing` and `icfast.fit_illness_death`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from icfast._typing import UserData
from icfast.fitting.results import Fit
from icfast.inference.bias import fit_centres
from icfast.inputs.arguments import ROW_ARGUMENTS, by_key
from icfast.inputs.numbers import is_a
from icfast.inputs.reading import read_cohort
from icfast.inputs.transitions import one_offset
from icfast.models.control import read_control
from icfast.models.multistate.build import Plan
from icfast.models.multistate.competing import CompetingRisks
from icfast.models.multistate.illness_death import IllnessDeath
from icfast.models.multistate.transitions import Transitions


def fit_competing(
    lower: UserData,
    upper: UserData,
    X: UserData = None,
    *,
    cause: UserData,
    data: UserData = None,
    family: str | Mapping[Any, str] = "weibull",
    counts: UserData = None,
    sampling_weights: UserData = None,
    offset: UserData = None,
    cluster: UserData = None,
    strata: UserData = None,
    entry: UserData = None,
    cutoff: UserData = None,
    id: UserData = None,
    missing: str = "raise",
    init: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    n_threads: int | None = None,
    **options: Any,
) -> Fit:
    """Fit proportional hazards for each of several causes, of which only the first can happen.

    Parameters
    ----------
    lower, upper : array-like, or column names with `data`
        The event, of whatever cause, is in ``(lower, upper]``, as in `fit`.
    X : as in `fit`, or a dictionary of such by cause, optional
        Each cause has its own coefficients. One that a dictionary leaves out has none.
    cause : array-like
        The label of each event. Where a row is censored, it is missing or a label that no event
        has, such as 0.
    data : pandas, polars or Dask data frame, optional
    family : str, or a dictionary of them by cause
        "exponential", "weibull" (the default), "gompertz", "piecewise" or "spline".
    entry, cutoff : array-like, optional
        A row was recorded only because its event, of any cause, fell in ``(entry, cutoff]``.
    offset : array-like, optional
        Added to every log hazard; or, as in ``{"death": "log_rate"}``, to those that are named.
    counts, sampling_weights, cluster, strata, id, missing : optional
        As in `fit`. A stratum has its own baseline for every transition.
    init, fixed, max_iter, tol, n_threads : optional
        As in `fit`.
    **options
        `knots` or `df`, as in `fit`, for the families that take them; or dictionaries of them.

    Returns
    -------
    Fit
        `coef` and `se` run by cause, in sorted order. `Fit.predict_states` gives cumulative
        incidence; `Fit.predict_survival` and the like describe the time to an event of any cause.

    Examples
    --------
    >>> import icfast
    >>> t, cause = [1, 2, 3, 4], ["a", "b", "b", "b"]
    >>> icfast.fit_competing(t, t, cause=cause, family="exponential").param_names
    ['a:intercept', 'b:intercept']
    """
    return _fit(CompetingRisks, locals())


def fit_illness_death(
    lower: UserData,
    upper: UserData,
    X: UserData = None,
    *,
    exit: UserData,
    died: UserData,
    data: UserData = None,
    family: str | Mapping[str, str] = "weibull",
    counts: UserData = None,
    sampling_weights: UserData = None,
    offset: UserData = None,
    cluster: UserData = None,
    strata: UserData = None,
    entry: UserData = None,
    id: UserData = None,
    missing: str = "raise",
    init: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    n_threads: int | None = None,
    **options: Any,
) -> Fit:
    """Fit proportional hazards of "illness", "death" and "death_after_illness".

    Illness is seen only at visits, so a subject last seen well may have fallen ill before `exit`.
    The model is Markov: all three hazards run on the same clock, such as age.

    Parameters
    ----------
    lower, upper : array-like, or column names with `data`
        The last time seen well and the first time seen ill; `upper` is open if there was none.
    X : as in `fit`, or a dictionary of such by transition, optional
        Each transition has its own coefficients. One that a dictionary leaves out has none.
    exit : array-like
        The time of death, or the last time known to be alive.
    died : array-like
        1 or True where `exit` is a death.
    data : pandas, polars or Dask data frame, optional
    family : str, or a dictionary of them by transition
        "exponential", "weibull" (the default), "gompertz", "piecewise" or "spline".
    entry : array-like, optional
        A subject was recorded only because they were alive and well at this time.
    offset : array-like, optional
        Added to every log hazard; or, as in ``{"death": "log_rate"}``, to those that are named.
    counts, sampling_weights, cluster, strata, id, missing : optional
        As in `fit`. A stratum has its own baseline for every transition.
    init, fixed, max_iter, tol, n_threads : optional
        As in `fit`.
    **options
        `knots` or `df`, as in `fit`, for the families that take them; or dictionaries of them.

    Returns
    -------
    Fit
        `coef` and `se` run by transition, in the order above. See `Fit.predict_states` and
        `Fit.predict_incidence`; `Fit.predict_survival` is the probability of being alive and well.

    Examples
    --------
    >>> import icfast
    >>> lower, upper, exit = [1, 2, 0, 4, 3], [2, None, 1, None, None], [4, 2, 5, 6, 3]
    >>> result = icfast.fit_illness_death(
    ...     lower, upper, exit=exit, died=[1, 1, 0, 0, 1], family="exponential"
    ... )
    >>> result.predict_states(None, 3).state.tolist()
    ['well', 'ill', 'dead']
    """
    return _fit(IllnessDeath, locals())


def _fit(structure: type[Transitions], given: dict[str, Any]) -> Fit:
    X, data, missing, n_threads = (given[name] for name in ("X", "data", "missing", "n_threads"))
    arguments = {name: given[name] for name in ROW_ARGUMENTS if given.get(name) is not None}
    arguments |= {"lower": given["lower"], "upper": given["upper"]}
    keys = [*X] if isinstance(X, Mapping) else []
    if keys:
        arguments |= {"X": None} | by_key(X)
    offset_keys = []
    if isinstance(offsets := given["offset"], Mapping):
        offset_keys, arguments["offset"] = [*offsets], one_offset(offsets)
    plan = Plan(structure, keys, offset_keys, given["family"], given["options"], given["fixed"])
    control = read_control(given["init"], given["max_iter"], given["tol"])
    if data is not None and is_a(data, "dask.dataframe", "DataFrame"):
        from icfast.partitioned.fitting import fit_planned

        settings = control, missing, n_threads
        return Fit.of(fit_planned(data, arguments, True, plan.build, *settings, plan.recode))
    rows = read_cohort(positive=True, data=data, missing=missing, n_threads=n_threads, **arguments)
    cohort, encoding = plan.recode(*rows)
    return Fit.of(fit_centres(plan.build(cohort, encoding), cohort, n_threads, control))
