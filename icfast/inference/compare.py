"""Information criteria, and the likelihood ratio 2 (l_1 - l_0) of nested fits (Wilks 1938)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from icfast._typing import Floats
from icfast.inference.bartlett import BARTLETT, bartlett_factor
from icfast.inference.corrected import added_effects, carried_ratio, maxima
from icfast.inference.level_profile import joint_statistic
from icfast.inference.random_levels import METHOD, boundary_test, random_levels_test
from icfast.inference.wald import joint_test
from icfast.models.cumulative.pieces import on_common_episodes
from icfast.models.families import FAMILIES
from icfast.models.fitted import Fitted

if TYPE_CHECKING:
    import pandas as pd


MULTISTATE = ("cause", "exit", "died")


def compare(*fits: Fitted) -> pd.DataFrame:
    """Compare fits to the same rows by AIC, BIC and, where they are nested, likelihood ratio.

    Parameters
    ----------
    *fits : Fit
        Two or more, in any order.

    Returns
    -------
    pandas.DataFrame
        One row a fit: family, model, terms, n_params, loglik, aic, delta_aic and bic. One that
        contains others is tested against the largest of them: `against` is that one's row, with
        statistic, df and p_value. These are missing for the rest, as the test would not be valid.

    Raises
    ------
    ValueError
        If the likelihoods are not comparable: different rows, a nonparametric baseline against
        a density, or sampling weights or clusters.

    Examples
    --------
    >>> import icfast
    >>> lower, upper, arm = [1, 2, 0, 3, 4, 2], [3, 5, 2, 6, None, 4], [0, 1, 1, 0, 1, 0]
    >>> table = icfast.compare(icfast.fit(lower, upper), icfast.fit(lower, upper, arm))
    >>> int(table.loc[1, "against"]), int(table.loc[1, "df"])
    (0, 1)
    """
    import pandas as pd

    from icfast.inference.tables import Table

    _refuse_incomparable(fits)
    sizes, tops = [fit.n_params for fit in fits], maxima(fits)
    rows: list[dict[str, Any]] = []
    notes = []
    for fit, size, best in zip(fits, sizes, tops, strict=True):
        row: dict[str, Any] = {"family": fit.family, "model": fit.model, "terms": _terms(fit)}
        row |= {"n_params": best.n_params, "loglik": best.loglik, "aic": best.aic}
        row |= {"delta_aic": best.aic - min(each.aic for each in tops), "bic": best.bic}
        row |= dict.fromkeys(["against", "statistic", "df", "p_value"], np.nan)
        inner = [i for i, other in enumerate(fits) if sizes[i] < size and _is_nested(other, fit)]
        if inner:
            i = max(inner, key=sizes.__getitem__)
            if test := random_levels_test(fit, added := added_effects(fits[i], fit)):
                notes.append(f"fit {len(rows)} is tested by {METHOD}")
            elif added and _aside(tops[i]) != _aside(best) and (test := _wald(fit, added)):
                notes.append(
                    f"fit {len(rows)} has Wald's test, as the two set aside different strata"
                )
            else:
                adds_variance = _has_frailty(fit) and not _has_frailty(fits[i])
                statistic, df = carried_ratio(fits[i], fit)
                if (factor := bartlett_factor(fit, added)) > 1:
                    notes.append(f"fit {len(rows)} is tested by {BARTLETT}")
                test = (boundary_test if adds_variance else joint_test)(statistic / factor, df)
            row |= {"against": i, **test}
        rows.append(row)
    table = pd.DataFrame(rows).astype({"against": "Int64", "df": "Int64"}).rename_axis("fit")
    heading = f"Fits to {fits[0].n_obs:,.0f} subjects, with likelihood-ratio tests where nested"
    return Table.of([heading, *notes], table)


def _aside(fit: Fitted) -> list[int]:
    """The strata whose rows are not in its likelihood."""
    return [] if fit.spec.limit is None else fit.spec.limit.aside.tolist()


def _wald(fit: Fitted, names: list[str]) -> dict[str, float] | None:
    (at,) = np.nonzero(np.isin(fit.param_names, names))
    is_finite = np.isfinite(fit.params[at]).all()
    return joint_test(joint_statistic(fit, at), len(at)) if is_finite else None


def _terms(fit: Fitted) -> str:
    """What tells one fit from another of its family, in the manner of a formula."""
    encoding = fit.spec.encoding
    terms = [*encoding.design.term_columns]
    for name, design in encoding.predictors.items():
        terms.append(f"{name}({' + '.join(design.term_columns) or 1})")
    terms += [name for name in ("strata", "frailty") if name in encoding.labels]
    return " + ".join(terms if len(terms) <= 6 else [*terms[:5], f"{len(terms) - 5} more"]) or "1"


def _refuse_incomparable(fits: tuple[Fitted, ...]) -> None:
    if len(fits) < 2 or not all(isinstance(fit, Fitted) for fit in fits):
        raise ValueError("compare takes two or more fits, as compare(fit_a, fit_b).")
    if any(fit.variance.is_robust for fit in fits):
        raise ValueError(
            "With sampling_weights or cluster, likelihood ratios and AIC do not have their usual "
            "distributions. Use the robust Wald tests of summary(), or profile_interval()."
        )
    if len({fit.spec.has_density for fit in fits}) > 1:
        raise ValueError(
            "A nonparametric baseline's likelihood is not comparable with a density's. "
            "Use family='spline' as the flexible alternative."
        )
    first = fits[0].cohort
    for i, other in enumerate(fit.cohort for fit in fits[1:]):
        floor = max(first.origin, other.origin)  # an open lower end is 0 or -inf, by family
        for name in ("lower", "upper", "counts", "entry", "cutoff", "origin_window", *MULTISTATE):
            default = {"counts": 1.0, "cutoff": np.inf}.get(name, floor)
            ours, theirs = (
                default if values is None else np.maximum(values, floor)
                for values in (getattr(first, name), getattr(other, name))
            )
            if len(first) != len(other) or not np.all(ours == theirs):
                raise ValueError(
                    f"Fits 0 and {i + 1} are to different data ({len(first):,} and {len(other):,} "
                    f"rows; {name} differs), so their likelihoods are not comparable. Fit both to "
                    "the same rows in the same order, dropping incomplete ones first."
                )
        if not (fits[0].spec.has_density or _same_strata(first.strata, other.strata)):
            raise ValueError(
                "Nonparametric baselines with different strata differ by no fixed number of "
                "parameters, so neither likelihood ratios nor AIC compare them. Use "
                "family='spline'."
            )


def _has_frailty(fit: Fitted) -> bool:
    return fit.cohort.frailty is not None and fit.spec.fixed.get(fit.param_names[-1]) != 0


def _same_strata(ours: np.ndarray | None, theirs: np.ndarray | None) -> bool:
    first, second = (0 if codes is None else codes for codes in (ours, theirs))
    pairs = first * (np.max(second) + 1) + second
    return len({len(np.unique(codes)) for codes in (first, second, pairs)}) == 1


def _is_nested(inner: Fitted, outer: Fitted) -> bool:
    """Judged from the columns' values, as names such as x0 say nothing."""
    small, large = on_common_episodes(inner.cohort, outer.cohort)
    if inner.family != outer.family and inner.family not in FAMILIES[outer.family].special_cases:
        return False
    if _has_frailty(inner) and not _same_strata(small.frailty, large.frailty):
        return False
    rates = [0.0 if rows.growth_rate is None else rows.growth_rate for rows in (small, large)]
    if np.any(rates[0] != rates[1]):
        return False
    if not outer.spec.contains_baseline(inner.spec) or not _keeps_fixed(inner, outer):
        return False
    if inner.model != outer.model:
        either = {"aft", inner.spec.proportional}
        extras = (small.strata, small.predictors or None, small.offset, large.offset)
        if not ({inner.model, outer.model} <= either and all(extra is None for extra in extras)):
            return False
    strata = np.zeros(len(large), np.intp) if large.strata is None else large.strata
    offsets = [np.zeros(len(large)) if c.offset is None else c.offset for c in (small, large)]
    for name, X in small.predictors.items():
        if not (inner.family == outer.family and _spans(large.predictors.get(name), strata, X)):
            return False
    return (
        (small.strata is None or _spans(None, strata, small.strata[:, None]))
        and _spans(large.X, strata, small.X)
        and _spans(large.X, strata, (offsets[0] - offsets[1])[:, None])
    )


def _keeps_fixed(inner: Fitted, outer: Fitted) -> bool:
    """A fixed value means the same in both only if they have the same parameters and columns."""
    if not outer.spec.fixed:
        return True
    alike = (inner.family, inner.param_names) == (outer.family, outer.param_names)
    alike = alike and np.array_equal(inner.cohort.X, outer.cohort.X)
    return alike and outer.spec.fixed.items() <= inner.spec.fixed.items()


def _spans(X: Floats | None, strata: np.ndarray, columns: np.ndarray) -> bool:
    """Whether X and the strata's intercepts reproduce these columns."""

    def within_strata(values: np.ndarray) -> Floats:
        values = np.subtract(values, values[:1], dtype=np.float64)
        values /= np.maximum(abs(values).max(axis=0), 1e-300)
        for column in values.T:
            column -= (np.bincount(strata, column) / np.maximum(np.bincount(strata), 1))[strata]
        return values

    left = within_strata(columns)
    if X is not None and X.shape[1] and left.any():
        basis = within_strata(X)
        left -= basis @ np.linalg.lstsq(basis.T @ basis, basis.T @ left)[0]
    return bool(np.all(abs(left) < 1e-6))
