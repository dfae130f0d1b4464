"""The difference c'b between two covariate patterns' linear predictors, with variance c'Vc."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from icfast._typing import Floats, UserData
from icfast.inference import level_profile, one_sided, shrinkage, sparse_effects
from icfast.inference.terms import Predictor, predictors
from icfast.inference.wald import coefficient_columns, ratio_columns, two_sided
from icfast.inputs.encoding import Encoding
from icfast.inputs.messages import name_items
from icfast.inputs.new_rows import spell_out_row
from icfast.inputs.numbers import as_floats
from icfast.inputs.patterns import code_pattern, known_columns, partners, refuse_unknown
from icfast.inputs.tables import as_table
from icfast.models.fitted import Fitted


def contrast(
    fit: Fitted, row_a: UserData, row_b: UserData, level: float
) -> list[tuple[Predictor, dict[str, Floats]]]:
    """The columns of a summary, for each linear predictor that the patterns bear on."""
    encoding, parts = fit.spec.encoding, [*predictors(fit.spec)]
    if not parts:
        raise ValueError("The model has no covariates, so there is nothing to contrast.")
    a, b = _read(row_a, encoding, "row_a"), _read(row_b, encoding, "row_b")
    offset, found = 0.0, []
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        _check_alike(a, b, encoding)
        if (name := encoding.offset_column) in a:
            offset = as_floats(a[name], "row_a") - as_floats(b[name], "row_b")  # type: ignore[assignment]
    for part in parts:
        if (difference := _difference(part, a, b)) is not None:
            shift = offset if fit.spec.has_offset_in(part.design.argument) else 0.0
            found.append((part, _columns(fit, part, difference, shift, level)))
    if not found:
        raise ValueError("row_a and row_b name no covariate. Give one, as in {'arm': 1}.")
    return found


def _read(row: UserData, encoding: Encoding, argument: str) -> UserData:
    """The model's columns by name, where the row has names; else the row as it is."""
    known = known_columns(encoding)
    row = spell_out_row(row, known)
    table = as_table(row, argument)
    if table is None or (encoding.design.by_position and not any(map(table.__contains__, known))):
        return row
    if isinstance(row, Mapping) and not all(name in table for name in known):
        refuse_unknown(table.names, known, argument)  # a misspelt name would count as no change
    columns = {name: table.column(name, argument) for name in known if name in table}
    # Rows are matched by position, as two rows of one frame have different labels.
    return {name: getattr(values, "array", values) for name, values in columns.items()}


def _differs(a: UserData, b: UserData) -> bool:
    first, second = np.asarray(a, object), np.asarray(b, object)
    _check_lengths(len(first), len(second))
    return bool(np.any(first != second))


def _check_lengths(first: int, second: int) -> None:
    if first != second and 1 not in (first, second):
        raise ValueError(f"row_a has {first} rows and row_b {second}. Give as many, or one.")


def _check_alike(a: Mapping[str, UserData], b: Mapping[str, UserData], encoding: Encoding) -> None:
    if a.keys() != b.keys():
        raise ValueError(
            f"Only one of row_a and row_b has {name_items(sorted(a.keys() ^ b.keys()))}. Name the "
            "same columns in both; those in neither are held equal."
        )
    changed = [name for name in a if _differs(a[name], b[name])]
    if strata := [name for name in changed if name in (encoding.strata_columns or [])]:
        raise ValueError(
            f"row_a and row_b differ in {name_items(strata)}, whose strata have baselines of their "
            "own and so no one ratio. Compare their survival with standardise."
        )
    for design in encoding.designs:
        if needed := [name for name in partners(design, changed) if name not in a]:
            raise ValueError(
                f"The effect of {name_items(changed)} depends on {name_items(needed)}. Give a "
                "value for that too."
            )


def _difference(part: Predictor, a: UserData, b: UserData) -> Floats | None:
    """Of the coded rows; None if they say nothing of this predictor."""
    design = part.design
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        (at, first), (_, second) = code_pattern(design, dict(a)), code_pattern(design, dict(b))
        if not len(at):
            return None
    elif part.has_ratio:
        encode, at = Encoding(replace(design, argument="X")).encode, np.arange(len(design.names))
        first, second = encode(a).X, encode(b).X
    else:
        return None
    _check_lengths(len(first), len(second))
    difference = np.zeros((max(len(first), len(second)), len(design.names)))
    difference[:, at] = first - second
    return difference


@np.errstate(invalid="ignore")
def _columns(
    fit: Fitted, part: Predictor, difference: Floats, offset: Floats | float, level: float
) -> dict[str, Floats]:
    model, at = fit.spec, part.at
    by_theta = difference @ model.jacobian(fit.estimate.theta)[at]
    coef = difference @ fit.finite_params[at] + offset
    se = np.sqrt(np.maximum((by_theta @ fit.variance.cov * by_theta).sum(axis=1), 0.0))
    with np.errstate(divide="ignore"):
        columns = coefficient_columns(coef, se, fit.variance.df(by_theta), level)
    if fit.variance.profile is not None:

        def expand(theta: Floats) -> tuple[Floats, Floats]:
            values, gradients = level_profile.reported(model, at)(theta)
            return difference @ values + offset, difference @ gradients

        level_profile.amend_table(fit, columns, level, expand)
    sparse_effects.amend_table(fit, columns, level, by_theta)
    shrinkage.amend_table(columns, fit.variance.shrinkage, part.has_ratio, offset)
    if model.limit is not None:
        offsets = np.broadcast_to(offset, len(coef))
        for row in np.flatnonzero(model.limit.moves(by_theta)):
            values = _infinite(fit, part, difference[row], offsets[row], level)
            for name, value in values.items():
                columns[name][row] = value
    return columns | ratio_columns(columns, model.ratio_name, np.array(part.has_ratio))


def _infinite(
    fit: Fitted, part: Predictor, difference: Floats, offset: float, level: float
) -> dict[str, float]:
    """A multiple of one coefficient has its one-sided interval, and any other the whole line."""
    used = np.flatnonzero(difference)
    coef = difference[used] @ fit.params[part.at[used]]
    low, high, z = -np.inf, np.inf, np.array(np.nan)
    if len(used) == 1 and np.isinf(coef):
        j, size = int(part.at[used[0]]), difference[used[0]]
        low, high = np.sort(size * np.array(one_sided.interval(fit, j, level))) + offset
        z = z if offset else np.sign(size) * one_sided.signed_root(fit, j)
    test = {"z": float(z), "p_value": float(two_sided(z, np.array(np.inf)))}
    return {"coef": float(coef), "se": float(abs(coef)), "ci_lower": low, "ci_upper": high, **test}
