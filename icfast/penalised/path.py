"""`icfast.fit_path`: the lasso, ridge and elastic net over a range of penalties.

With n subjects and standardised coefficients b, each fit maximises

    loglik / n - alpha (l1_ratio sum |b| + (1 - l1_ratio) sum b^2 / 2)

(Zou and Hastie 2005), starting from the fit at the penalty before (Friedman and others 2010).
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from icfast._typing import Floats, Mask, UserData
from icfast.inputs.design import Design
from icfast.inputs.expressions import read_expression
from icfast.inputs.formulas import Factor
from icfast.inputs.numbers import as_floats
from icfast.inputs.reading import read_cohort
from icfast.inputs.tables import look_up, read_data
from icfast.models.families import choose_family
from icfast.optimize.newton import ConvergenceError
from icfast.penalised.descent import NO_MAXIMUM, follow
from icfast.penalised.disclosure import with_aggregated_times, with_aggregated_transforms
from icfast.penalised.folds import held_out_weights
from icfast.penalised.result import Path
from icfast.penalised.small_strata import SmallStrataSolver, has_sparse_stratum, has_tiny_strata
from icfast.penalised.solver import PathSolver

MAX_ALPHAS = 10_000


def fit_path(
    lower: UserData,
    upper: UserData,
    X: UserData,
    l1_ratio: float = 1.0,
    cv: Any = 5,
    *,
    data: UserData = None,
    unpenalised: UserData = None,
    family: str = "weibull",
    model: str | None = None,
    alphas: UserData = None,
    n_alphas: int = 100,
    alpha_min_ratio: float | None = None,
    counts: UserData = None,
    sampling_weights: UserData = None,
    offset: UserData = None,
    cluster: UserData = None,
    strata: UserData = None,
    entry: UserData = None,
    cutoff: UserData = None,
    missing: str = "mean",
    rng: Any = 0,
    n_threads: int | None = None,
    **options: Any,
) -> Path:
    """Fit a penalised regression at a falling series of penalties, and cross-validate them.

    Each fit maximises the log-likelihood per subject less
    ``alpha * (l1_ratio * sum(abs(b)) + (1 - l1_ratio) / 2 * sum(b**2))``. Here b is a feature's
    coefficient times its standard deviation; in an "aft" model, also over sigma.

    Parameters
    ----------
    lower, upper, X, data
        As in `fit`. X may have far more columns than rows.
    l1_ratio : float
        1 for the lasso, 0 for ridge, and between them for the elastic net.
    cv : int, array of int, column name, or None
        The number of folds, each row's fold, or None for no cross-validation.
    unpenalised : list of str or int, or boolean mask, optional
        Columns of X that are always in the model and never shrunk, such as clinical covariates.
    family, model, **options
        As in `fit`, except "semiparametric", "gamma" and "gengamma".
    alphas : array-like, optional
        The penalties. By default there are `n_alphas`, evenly spaced in logarithm, from the least
        that leaves out every feature down to `alpha_min_ratio` times that; this default
        path ends early once the fit saturates or is far past the cross-validated best.
    n_alphas : int
    alpha_min_ratio : float, optional
        By default 0.01 if there are more columns than rows, else 0.0001; less for ridge.
    counts, sampling_weights, offset, entry, cutoff, n_threads
        As in `fit`.
    strata : array-like, optional
        As in `fit`. The model is then proportional hazards or odds, and by default so. Strata
        too small for baselines of their own share one shape, and have random levels.
    missing : {"mean", "raise", "drop"}
        By default a penalised feature's missing values are replaced by its mean given the strata
        and unpenalised columns, here and in predictions, and any others are refused. The other
        choices are as in `fit`.
    cluster : array-like, optional
        Labels of dependent rows, which then share a fold.
    rng : int or numpy.random.Generator
        Seeds the folds.

    Returns
    -------
    Path

    Raises
    ------
    ValueError
        For bad input.
    ConvergenceError
        If there is no maximum even without the penalised columns, or at the first penalty.

    Examples
    --------
    >>> import icfast, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 300))
    >>> times = rng.weibull(2, 100) * np.exp(X[:, 7])
    >>> path = icfast.fit_path(np.floor(4 * times), np.ceil(4 * times), X)
    >>> path.summary().index[0]
    'x7'
    """
    row, family, kind = choose_family(family, model, options)
    model = kind if strata is None else _stratified_model(family, row.models, model)
    if missing not in ("mean", "raise", "drop"):
        raise ValueError(f'missing must be "mean", "raise" or "drop"; got {missing!r}.')
    if row.against_penalties:
        raise ValueError(f"fit_path does not take family={family!r}: {row.against_penalties}")
    source = row.load()
    if not (isinstance(l1_ratio, Real) and 0 <= float(l1_ratio) <= 1):
        raise ValueError(f"l1_ratio must be from 0 (ridge) to 1 (the lasso); got {l1_ratio!r}.")
    penalties = _read_alphas(alphas, n_alphas, alpha_min_ratio)
    read = partial(
        read_cohort,
        lower,
        upper,
        X,
        positive=row.positive,
        data=data,
        counts=counts,
        sampling_weights=sampling_weights,
        offset=offset,
        cluster=cluster,
        strata=strata,
        entry=entry,
        cutoff=cutoff,
        missing="drop" if missing == "drop" else "raise",
        keeps_gaps=missing == "mean",
        n_threads=n_threads,
        max_columns=None,
    )
    cohort, encoding = read()
    if any(encoding.design.transforms.values()):
        design = with_aggregated_transforms(encoding.design, X, data, cohort.kept)
        cohort, encoding = read(encoding=replace(encoding, design=design))
    held_out = held_out_weights(cohort, look_up(cv, "cv", read_data(data)), rng)
    exempt = _read_exempt(unpenalised, encoding.design)
    times = with_aggregated_times(cohort) if "knots" in source.options else cohort
    baseline = source.for_cohort(family, model, times, **options)
    solver = PathSolver.for_cohort(baseline, cohort, encoding, exempt, float(l1_ratio), n_threads)
    settings = held_out, penalties, n_alphas, alpha_min_ratio
    if not has_tiny_strata(solver):
        if not has_sparse_stratum(solver):
            return follow(solver.at_null(), *settings)
        with suppress(ConvergenceError):  # one stratum's shape may run to infinity
            path = follow(solver.at_null(), *settings)
            if not str(path.stop_reason).startswith(NO_MAXIMUM):
                return path
    return follow(SmallStrataSolver.of(solver), *settings)


def _stratified_model(family: str, models: tuple[str, ...], wanted: str | None) -> str:
    """An accelerated model penalises coef / sigma, and strata have no one sigma."""
    for model in models:
        if model != "aft" and wanted in (None, model):
            return model
    raise ValueError(
        f"With strata, fit_path needs proportional hazards or odds, as each stratum of an "
        f"accelerated {family} model has a scale of its own. Use family='weibull' with "
        "model='ph', or put the strata in X as an unpenalised column."
    )


def _read_alphas(alphas: UserData, size: Any, ratio: Any) -> Floats | None:
    if not (isinstance(size, Integral) and 1 <= int(size) <= MAX_ALPHAS):
        raise ValueError(f"n_alphas must be a whole number from 1 to {MAX_ALPHAS:,}; got {size!r}.")
    if ratio is not None and not (isinstance(ratio, Real) and 0 < float(ratio) < 1):
        raise ValueError(f"alpha_min_ratio must lie between 0 and 1; got {ratio!r}.")
    if alphas is None:
        return None
    values = np.unique(as_floats(alphas, "alphas"))[::-1]
    if not (0 < len(values) <= MAX_ALPHAS and ((values >= 0) & (values < np.inf)).all()):
        raise ValueError(f"alphas must be 1 to {MAX_ALPHAS:,} finite numbers, none negative.")
    return values


def _read_exempt(given: UserData, design: Design) -> Mask:
    """A column's name stands for all that is coded from it alone, so for no interaction."""
    names = design.names
    exempt = np.zeros(len(names), bool)
    items = [] if given is None else [given] if isinstance(given, str | Integral) else list(given)
    if len(items) == len(names) and all(isinstance(item, bool | np.bool_) for item in items):
        return np.array(items, bool)
    for item in items:
        found = []
        if isinstance(item, str):
            coded = (t[0].text for t in design.terms if len(t) == 1 and t[0].is_code)
            labels = {item, *(text for text in coded if read_expression(text).columns == (item,))}
            levels = tuple(f"{label}[" for label in labels)
            found = [
                j
                for j, name in enumerate(names)
                if name in labels or (name.startswith(levels) and "]:" not in name)
            ]
        elif isinstance(item, Integral) and not isinstance(item, bool):
            found = [int(item)] if 0 <= int(item) < len(names) else []
            if found:
                _check_position(found[0], design, exempt)
        if not found:
            raise ValueError(
                f"unpenalised has {item!r}, which is not a column of X. Give names (the first "
                f"are {names[:3]}), positions below {len(names):,}, or a mask of that length."
            )
        exempt[found] = True
    return exempt


def _check_position(j: int, design: Design, exempt: Mask) -> None:
    if exempt[j]:
        raise ValueError(f"unpenalised has column {j} twice. If it is a mask, give it as booleans.")
    own, names = design.named_terms[j : j + 1], design.names
    if own != ((Factor(names[j]),),) or (str(j) in names and names[j] != str(j)):
        raise ValueError(
            f"unpenalised has {j}, which is ambiguous, as X has coded columns or numbers for "
            f"names. Give names as text; the first are {names[:3]}."
        )
