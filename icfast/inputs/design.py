"""A design: what is learnt from the fitted rows to turn any rows' covariates into a matrix."""

from __future__ import annotations

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from icfast._typing import Mask
from icfast.inputs.categories import Categories, is_missing, read_column, refuse_disguised_numbers
from icfast.inputs.covariates import MAX_ADDED_CELLS, Covariates, column_keys, column_names
from icfast.inputs.expressions import read_expression
from icfast.inputs.formulas import Factor, Terms, expand_terms
from icfast.inputs.matrices import copy_matrix, stack_columns
from icfast.inputs.messages import name_items, refuse_rows

_EXPANSION_CELLS = 1 << 20
_FEW_LEVELS = 20


@dataclass(slots=True)
class Sample:
    """The rows being read."""

    size: int
    index: Any = None  # their labels in messages
    weighed: Mask | None = None  # those of some weight; None if there are no weights
    n_threads: int | None = None
    max_columns: int | None = None
    missing_remedy: str = "Fill them in, or leave these rows out."


@dataclass(slots=True)
class Design:
    argument: str
    names: list[str]
    terms: Terms = ()  # none for a bare matrix
    by_position: bool = False
    levels: dict[str, list[Any]] = field(default_factory=dict)  # by factor
    transforms: dict[str, dict[str, Any]] = field(default_factory=dict)  # their state, by factor

    @property
    def named_terms(self) -> Terms:
        return self.terms or tuple((Factor(name),) for name in self.names)

    @property
    def columns(self) -> list[str]:
        """The caller's columns that it reads."""
        return column_names(self.terms) if self.terms else self.names

    @property
    def is_identity(self) -> bool:
        """Whether the matrix is the caller's columns as they are."""
        plain = all(len(term) == 1 and not term[0].is_code for term in self.terms)
        return plain and not self.levels

    def build(self, covariates: Covariates, sample: Sample, dtype: Any = None) -> Any:
        """The matrix for new rows."""
        if covariates.matrix is not None:
            return _copy(covariates, self.names, sample, dtype)
        values = _evaluate(covariates, deepcopy(self.transforms), sample)
        for text, value in values.items():
            name = covariates.describe(text)
            if text in self.levels and not isinstance(value, Categories | dict):
                _refuse_missing(value, name, sample)
                labels, codes = np.unique(value, return_inverse=True)
                values[text] = Categories(codes, labels)
            elif text not in self.levels and isinstance(value, Categories):
                raise ValueError(
                    f"{name} holds text or categories, but was numeric in the fit. Give numbers."
                )
        matrix, names = _assemble(covariates, values, self.levels, sample, dtype)
        if names != self.names:
            raise ValueError(
                f"{self.argument} gives the columns {name_items(names)}, but the model has "
                f"{name_items(self.names)}. Give data of the kind that was fitted."
            )
        return matrix


def learn_design(covariates: Covariates, sample: Sample) -> tuple[Design, Any]:
    """The design of the rows to be fitted, and their matrix."""
    argument = covariates.argument
    if covariates.matrix is not None:
        width = covariates.matrix.shape[1]
        _check_columns(argument, width, sample)
        names = [f"x{j}" for j in range(width)]
        return Design(argument, names, (), True), _copy(covariates, names, sample, None)
    transforms: dict[str, dict[str, Any]] = {}
    values = _evaluate(covariates, transforms, sample)
    used = {
        text: value.used(sample.weighed)
        for text, value in values.items()
        if isinstance(value, Categories)
    }
    widths = {
        text: len(used[text]) - 1 if text in used else len(value) if isinstance(value, dict) else 1
        for text, value in values.items()
    }
    for text in used:
        if not values[text].declared:  # a sample of the labels is enough, and quick
            refuse_disguised_numbers(
                values[text].levels(used[text][:1000]), covariates.describe(text)
            )
    _check_size(covariates, widths, {text: len(used[text]) for text in used}, sample)
    levels = {text: values[text].levels(positions) for text, positions in used.items()}
    _check_row_by_row(covariates, values, transforms, sample)
    matrix, names = _assemble(covariates, values, levels, sample, None)
    _check_columns(argument, len(names), sample)
    terms, by_position = covariates.terms, covariates.by_position
    return Design(argument, names, terms, by_position, levels, transforms), matrix


def _factors(terms: Terms) -> list[Factor]:
    return list(dict.fromkeys(factor for term in terms for factor in term))


def _evaluate(covariates: Covariates, transforms: dict[str, Any], sample: Sample) -> dict[str, Any]:
    """Each factor as a vector, a dictionary of vectors or `Categories`."""
    values = {}
    for factor in _factors(covariates.terms):
        keys = column_keys(factor)
        for key in keys:
            # Code could hide a missing number; in a plain column, the copy finds it.
            if factor.is_code or isinstance(covariates.columns[key], Categories):
                _refuse_missing(covariates.columns[key], covariates.describe(key[0]), sample)
        columns = [covariates.columns[key] for key in keys]
        if factor.is_code and not read_expression(factor.text).is_plain_category:
            state = transforms.setdefault(factor.text, {})
            value = _run(factor.text, columns, state, covariates.argument, sample.size)
            if isinstance(value, Categories):
                _refuse_missing(value, covariates.describe(factor.text), sample)
            values[factor.text] = value
        else:
            values[factor.text] = columns[0]
    return values


def _run(code: str, columns: list[Any], state: dict[str, Any], argument: str, size: int) -> Any:
    name = f"{argument} term {code!r}"
    try:
        value = read_expression(code).evaluate(columns, state)
    except Exception as error:
        raise ValueError(
            f"{name} cannot be evaluated: {str(error).rstrip('.')}. A formula can use columns, np "
            "and formulaic's transforms; compute anything else as a column first."
        ) from error
    if not isinstance(value, Categories | dict):
        fields = getattr(getattr(value, "__formulaic_metadata__", None), "column_names", None)
        value = getattr(value, "__wrapped__", value)
        if np.ndim(value) == 2:
            fields = fields or list(getattr(value, "columns", range(np.shape(value)[1])))
            value = dict(zip(fields, np.asarray(value, dtype=float).T, strict=True))
        else:
            value = read_column(value, name, None)
    parts = value.values() if isinstance(value, dict) else [value]
    if not parts or any(len(part) != size for part in parts):
        raise ValueError(f"{name} does not give one value per row. Compute it as a column first.")
    return value


def _check_row_by_row(
    covariates: Covariates, values: dict[str, Any], transforms: dict[str, Any], sample: Sample
) -> None:
    """Refuse code such as ``x - x.mean()``, which would mean something else on new rows."""

    def entry(value: Any, row: int) -> Any:
        if isinstance(value, Categories):
            return value.labels[value.codes[row]]
        return np.array(
            [part[row] for part in (value.values() if isinstance(value, dict) else [value])], float
        )

    for factor in _factors(covariates.terms):
        if not factor.is_code or read_expression(factor.text).unknown is None:
            continue
        value = values[factor.text]
        probe = next(iter(value.values())) if isinstance(value, dict) else value
        probe = probe.codes if isinstance(probe, Categories) else probe
        for row in {0, sample.size // 2, int(np.argmin(probe)), int(np.argmax(probe))}:
            columns = [covariates.columns[key][row : row + 1] for key in column_keys(factor)]
            state = deepcopy(transforms[factor.text])
            alone = entry(_run(factor.text, columns, state, covariates.argument, 1), 0)
            if not (
                np.allclose(alone, entry(value, row), rtol=1e-9, atol=0, equal_nan=True)
                if isinstance(alone, np.ndarray)
                else alone == entry(value, row)
            ):
                raise ValueError(
                    f"{covariates.argument} term {factor.text!r} depends on other rows, so it "
                    "would change its meaning in predictions. Use center() or scale(), which "
                    "remember the fitted rows, or compute it as a column first."
                )


def _assemble(
    covariates: Covariates,
    values: dict[str, Any],
    levels: dict[str, list[Any]],
    sample: Sample,
    dtype: Any,
) -> tuple[Any, list[str]]:
    for text, labels in levels.items():
        codes = values[text].recode(labels, covariates.describe(text), sample.index, sample.weighed)
        values[text] = replace(values[text], codes=codes, labels=labels)
    terms = covariates.terms
    if all(len(term) == 1 for term in terms) and not any(
        isinstance(value, dict) or getattr(value, "contrasts", None) is not None
        for value in values.values()
    ):
        names = []
        for text in values:
            names += [f"{text}[T.{x}]" for x in levels[text][1:]] if text in levels else [text]
        single = {value.dtype.char for text, value in values.items() if text not in levels} == {"f"}
        dtype = dtype or (np.float32 if single else np.float64)
        matrix = np.empty((sample.size, len(names)), dtype, "F")
        finite = stack_columns(list(values.values()), matrix, sample.n_threads)
    else:
        matrix, names, finite = _expand(covariates, values, sample)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{covariates.argument} gives two columns named {twice!r}. Rename one.")
    if not finite:
        _refuse_not_finite(covariates, matrix, names, sample)
    return matrix, names


def _expand(
    covariates: Covariates, values: dict[str, Any], sample: Sample
) -> tuple[Any, list[str], bool]:
    """Interactions, splines and other contrasts, a block of rows at a time."""
    matrix, start, step, finite = None, 0, 1024, True
    while matrix is None or start < sample.size:
        rows = slice(start, start + step)
        try:
            with np.errstate(all="ignore"):
                block, names = expand_terms(covariates.terms, values, rows)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{covariates.argument} cannot be coded: {error}") from error
        if matrix is None:
            _check_columns(covariates.argument, len(names), sample)
            matrix = np.empty((sample.size, len(names)), order="F")
        matrix[rows] = block
        finite &= bool(np.isfinite(block).all())
        start, step = rows.stop, max(_EXPANSION_CELLS // (len(names) + 1), 1024)
    return matrix, names, finite


def _copy(covariates: Covariates, names: list[str], sample: Sample, dtype: Any) -> Any:
    matrix, finite = copy_matrix(covariates.matrix, sample.n_threads, dtype)
    if not finite:
        _refuse_not_finite(covariates, matrix, names, sample)
    return matrix


def _refuse_missing(column: Any, name: str, sample: Sample) -> None:
    problem = f"{name} has missing values"
    refuse_rows(is_missing(column), sample.index, problem, sample.missing_remedy)


def _refuse_not_finite(
    covariates: Covariates, matrix: Any, names: list[str], sample: Sample
) -> None:
    for (name, _), column in covariates.columns.items():
        _refuse_missing(column, covariates.describe(name), sample)
    for name, column in zip(names, matrix.T, strict=True):
        if covariates.matrix is not None:
            _refuse_missing(column, covariates.describe(name), sample)
        refuse_rows(
            ~np.isfinite(column),
            sample.index,
            f"{covariates.describe(name)} is infinite or undefined",
            "Give finite values; look for a logarithm of 0 or less, or a division by 0.",
        )


def _check_columns(argument: str, width: int, sample: Sample) -> None:
    if sample.max_columns is not None and width > sample.max_columns:
        raise ValueError(
            f"{argument} has {width:,} columns, past the limit of {sample.max_columns:,}. Keep "
            "fewer, select among them with icfast.fit_path, or test each with icfast.scan."
        )


def _check_size(
    covariates: Covariates, widths: dict[str, int], n_levels: dict[str, int], sample: Sample
) -> None:
    width = sum(math.prod(max(widths[f.text], 1) for f in term) for term in covariates.terms)
    too_wide = sample.max_columns is not None and width > sample.max_columns
    too_big = (width - len(covariates.columns)) * sample.size > MAX_ADDED_CELLS
    text = max(n_levels, key=n_levels.__getitem__, default="")
    most = n_levels.get(text, 0)
    like_an_id = sample.weighed is None and most > max(_FEW_LEVELS, sample.size // 2)
    if like_an_id or ((too_wide or too_big) and most > _FEW_LEVELS):
        raise ValueError(
            f"{covariates.describe(text)} has {most:,} levels in {sample.size:,} rows, too many "
            f"to fit: the design would have {width:,} columns and take "
            f"{8e-9 * width * sample.size:.2g} GB. If it is an ID, leave it out or pass it as "
            "id= or cluster=; otherwise merge its rare levels."
        )
    _check_columns(covariates.argument, width, sample)
    if too_big:
        raise ValueError(
            f"{covariates.argument} expands to {width:,} columns of {sample.size:,} rows, past "
            f"the limit of {MAX_ADDED_CELLS:,} added cells. Use fewer terms."
        )
