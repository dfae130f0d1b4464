"""The first look at a Dask frame, from which levels, scales and transforms are learnt.

Each partition gives a few evenly spaced rows, and one row for every level that it holds. The input
layer reads these as it reads any frame, so columns are named and coded as they are in memory.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from icfast._typing import Indices, Mask, UserData
from icfast.inputs.categories import Categories, is_missing
from icfast.inputs.cohort import Cohort
from icfast.inputs.covariates import Covariates, column_keys, column_names, find_covariates
from icfast.inputs.encoding import Encoding
from icfast.inputs.expressions import Expression, read_expression
from icfast.inputs.factors import evaluate_factors
from icfast.inputs.formulas import Factor, Terms
from icfast.inputs.reading import read_cohort
from icfast.inputs.rows import Sample, filled_vector
from icfast.inputs.strata import combine, find_labels, read_labels
from icfast.inputs.tables import Table, look_up, read_data

MAX_LEVELS = 6000  # more than any model has parameters for
WEIGHTS = ("counts", "sampling_weights")
STANDARDISERS = ("center", "scale", "standardize")


class Survey(NamedTuple):
    sample: pd.DataFrame
    n_rows: int
    moments: dict[str, tuple[int, float, float]]  # by factor: count, mean, sum of squares about it


@dataclass(frozen=True)
class Request:
    """The arguments of `fit` that say which columns hold what."""

    arguments: dict[str, UserData]
    terms: dict[str, Terms]  # of X and ancillary
    columns: list[str]
    positive: bool | None
    missing: str

    @classmethod
    def of(
        cls, arguments: dict[str, UserData], meta: pd.DataFrame, positive: bool | None, missing: str
    ) -> Request:
        arguments = {name: value for name, value in arguments.items() if value is not None}
        named: dict[str, list[str]] = {}
        for name, value in arguments.items():
            named[name] = list(value) if isinstance(value, list | tuple | pd.Index) else [value]
            if np.isscalar(value) and not isinstance(value, str):
                named[name] = []
            elif not all(isinstance(item, str) for item in named[name]):
                raise ValueError(
                    f"With a Dask frame, {name} must name its columns. Add the values to the "
                    "frame with .assign, and pass their name."
                )
        table = Table(meta, meta.columns.tolist(), "data")
        formulas = [name for name in ("X", "ancillary") if named.pop(name, None)]
        columns = [column for names in named.values() for column in names]
        terms = {
            name: find_covariates(arguments[name], name, table, columns).terms for name in formulas
        }
        for name, own in (named | {name: column_names(own) for name, own in terms.items()}).items():
            columns += [column for column in own if table.column(column, name) is not None]
        request = cls(arguments, terms, list(dict.fromkeys(columns)), positive, missing)
        request.standardised()
        return request

    def read(self, frame: pd.DataFrame, **options: Any) -> tuple[Cohort, Encoding]:
        arguments = self.arguments | options
        return read_cohort(data=frame, positive=self.positive, missing=self.missing, **arguments)

    def standardised(self) -> dict[Factor, Expression]:
        """The factors such as ``scale(x)``, with their x; other learning transforms are refused."""
        factors = (f for terms in self.terms.values() for term in terms for f in term if f.is_code)
        return {factor: inner for factor in factors if (inner := _standardised(factor.text))}


def _standardised(code: str) -> Expression | None:
    expression = read_expression(code)
    learners = [
        call for call, keys in expression.states if not _is_spelt_out(ast.parse(call), keys)
    ]
    match ast.parse(expression.source, mode="eval").body:
        case _ if not learners:
            return None
        case ast.Call(ast.Name(name), [inner], []) if name in STANDARDISERS and len(learners) == 1:
            return replace(expression, source=ast.unparse(inner))
    raise ValueError(
        f"The term {code!r} learns from all rows at once, which a Dask frame does not allow. Plain "
        "center(x), scale(x) and standardize(x) work, as do poly(x, 2, raw=True) and splines "
        "that are given knots=, lower_bound= and upper_bound=. Or compute it as a column."
    )


def _is_spelt_out(module: Any, keys: tuple[str, ...]) -> bool:
    """Whether a spline's call states all that it would otherwise learn."""
    keywords = module.body[0].value.keywords
    stated = {keyword.arg for keyword in keywords if ast.unparse(keyword.value) != "None"}
    return "knots" in keys and set(keys) <= stated and "constraints" not in stated


def survey_partition(request: Request, n_sampled: int, frame: pd.DataFrame) -> Survey:
    size, table, arguments = len(frame), read_data(frame), request.arguments
    if not size:
        return Survey(frame, 0, {})
    parts = [Covariates(name, terms=terms, table=table) for name, terms in request.terms.items()]
    for part in parts:
        part.convert(part.fetch(), frame.index)
    groups = {
        name: read_labels(find_labels(arguments[name], name, table))
        for name in ("strata", "cluster")
        if name in arguments
    }
    vectors = {
        name: filled_vector(look_up(arguments[name], name, table), name, size)
        for name in (*WEIGHTS, "offset")
        if name in arguments
    }
    complete = np.ones(size, bool)
    everything: list[Any] = [vectors, *groups.values(), *(part.columns for part in parts)]
    for column in (column for columns in everything for column in columns.values()):
        complete &= ~is_missing(column)
    weighed = complete.copy()
    for name in vectors.keys() & set(WEIGHTS):
        weighed &= vectors[name] > 0

    rows, spaced = np.flatnonzero(complete), np.linspace(0, size - 1, min(size, n_sampled))
    chosen, moments = [spaced.round().astype(np.intp)], {}
    if len(rows):
        sample, keep = Sample(len(rows), frame.index[rows]), slice(None) if complete.all() else rows
        values: dict[str, Any] = {
            name: combine({key: column[keep] for key, column in group.items()}, sample)
            for name, group in groups.items()
        }
        if "cluster" in values:  # two are enough to show that there is more than one
            chosen.append(rows[_first_of_each(values.pop("cluster"), weighed[keep])[:2]])
        for part in parts:
            part.columns = {key: column[keep] for key, column in part.columns.items()}
            factors = evaluate_factors(part, {}, sample)
            values |= {part.describe(text): value for text, value in factors.items()}
        for name, value in values.items():
            chosen.append(rows[_witnesses(name, value, weighed[keep])])
        columns = {key: column for part in parts for key, column in part.columns.items()}
        for factor, inner in request.standardised().items():
            x = np.asarray(inner.evaluate([columns[key] for key in column_keys(factor)], {}), float)
            moments[factor.text] = len(x), x.mean(), len(x) * x.var()
    return Survey(frame.iloc[np.unique(np.concatenate(chosen))], size, moments)


def _witnesses(name: str, value: Any, weighed: Mask) -> Indices:
    """Rows that show every level, or that a number varies, however rarely."""
    if isinstance(value, dict):
        return np.empty(0, np.intp)
    if not isinstance(value, Categories):
        return np.array([weighed.argmax(), (value != value[weighed.argmax()]).argmax()])
    rows = _first_of_each(value, weighed)
    if len(rows) > MAX_LEVELS:
        raise ValueError(
            f"{name} has {len(rows):,} levels or more, too many to fit. If it is an ID, leave it "
            "out or pass it as cluster=; otherwise merge its rare levels."
        )
    return rows


def _first_of_each(column: Categories, weighed: Mask) -> Indices:
    first, rows = np.full(len(column.labels), len(column)), np.flatnonzero(weighed)
    np.minimum.at(first, column.codes[rows], rows)
    return first[first < len(column)]


def learn(
    request: Request, surveys: list[Survey], n_threads: int | None
) -> tuple[Cohort, Encoding]:
    """The cohort of the sampled rows, and the encoding that all rows would have given."""
    from dask.dataframe.dispatch import concat

    # An empty partition's dtypes may be guesses. Categories are merged as in `compute`.
    frame = concat([survey.sample for survey in surveys if survey.n_rows] or [surveys[0].sample])
    # A count skips the check for an ID, which rows chosen for their levels would fail.
    is_partial = len(frame) < sum(survey.n_rows for survey in surveys)
    counts = request.arguments.get("counts", 1 if is_partial else None)
    try:
        _, encoding = request.read(frame, counts=counts, n_threads=n_threads)
    except ValueError as error:
        note = f" (Found in a sample of {len(frame):,} rows of the Dask frame.)" * is_partial
        raise ValueError(f"{error}{note}") from None
    for factor in request.standardised():
        own = [survey.moments[factor.text] for survey in surveys if survey.moments]
        count, means, squares = np.array(own).T
        mean = np.average(means, weights=count)
        total = squares.sum() + count @ (means - mean) ** 2
        for design in encoding.designs:
            for state in design.transforms.get(factor.text, {}).values():
                state["center"] = mean
                if state["scale"] is not None:
                    state["scale"] = np.sqrt(total / (count.sum() - state["ddof"]))
    return request.read(frame, encoding=encoding, n_threads=n_threads)
