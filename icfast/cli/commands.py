"""What each command does."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

import icfast
from icfast.cli.cells import Role
from icfast.cli.output import write_table
from icfast.cli.sources import open_table
from icfast.inputs.covariates import column_keys, find_covariates
from icfast.inputs.expressions import read_expression
from icfast.inputs.formulas import Terms
from icfast.inputs.tables import Table

NUMERIC_OPTIONS = ("lower", "upper", "counts", "sampling_weights", "offset", "entry", "cutoff")


def fit(options: Namespace) -> None:
    result, timing = _fit(options, None)
    if options.save:
        result.save(options.save)
    if options.output:
        write_table(result.summary(baseline=True).reset_index(names="term"), options.output)
    print(f"{result}\n\n{timing}")


def predict(options: Namespace) -> None:
    if not (options.times or options.quantiles):
        raise ValueError("Say what to predict: --times, --quantiles or both.")
    model = icfast.load(options.fit)
    roles, encoding = _roles_in_model(model), model.spec.encoding
    if (encoding.has_offset and not encoding.offset_column) or (
        encoding.strata_labels and not encoding.strata_columns
    ):
        raise ValueError(
            f"{options.fit} does not say which column holds its offset or strata. Fit it again "
            "with these given by column name, or predict from Python."
        )
    try:
        given: Any = options.given and float(options.given)
    except ValueError:
        given, roles[options.given] = options.given, "numbers"
    if options.file is None and (roles or options.id):
        raise ValueError(f"Give a file with the columns {', '.join(roles) or options.id}.")
    frame, columns = pd.DataFrame(index=[1]), dict[str, Any]()
    if options.file is not None:
        ids: dict[str, Role] = {options.id: "text"} if options.id else {}
        frame = open_table(options.file, ids | roles, options).read(ids | roles)
        columns = {name: frame[name] for name in ids}
    given = frame[given] if isinstance(given, str) else given
    for label, grid, point, limits in (
        ("survival", options.times, model.predict_survival, model.survival_limits),
        ("quantile", options.quantiles, model.predict_quantile, model.quantile_limits),
    ):
        if not grid:
            continue
        parts = {"": point(frame, grid, given=given)}
        if options.level is not None:
            parts["_lower"], parts["_upper"] = limits(frame, grid, options.level, given=given)
        for j, at in enumerate(grid):
            columns |= {f"{label}_{at:.15g}{end}": part[:, j] for end, part in parts.items()}
    write_table(pd.DataFrame(columns, index=frame.index), options.output)


def scan(options: Namespace) -> None:
    null, timing = _fit(options, options.id)
    start = perf_counter()
    is_plink = options.features.suffix == ".bed"
    features = (options.features,) if is_plink else _read_features(options, null.cohort.ids)
    read = perf_counter()
    table = icfast.scan(null, *features, refit=options.refit)
    timing += (
        f"\nread {len(table):,} features in {_duration(read - start)}; "
        f"scanned in {_duration(perf_counter() - read)}"
    )
    write_table(table, options.output)
    print(f"{null}\n\n{timing}", file=sys.stderr)


def _fit(options: Namespace, id: str | None) -> tuple[icfast.Fit, str]:
    start = perf_counter()
    named = {name: getattr(options, name) for name in (*NUMERIC_OPTIONS, "cluster")} | {"id": id}
    numeric = filter(None, map(named.get, NUMERIC_OPTIONS))
    roles: dict[str, Role] = dict.fromkeys(numeric, "numbers")
    source = open_table(options.file, roles, options)
    roles |= dict.fromkeys(options.strata or [], "labels")
    roles |= dict.fromkeys(filter(None, [options.cluster, id]), "text")
    taken = [source.spelling(name) for name in roles]
    header = Table({}, [name for name in source.names if name], str(options.file))
    for argument in ("formula", "ancillary"):
        terms = find_covariates(getattr(options, argument), f"--{argument}", header, taken).terms
        for name, role in _roles_in_terms(terms):
            if roles.get(name) in (None, "covariate", "text") and name != id:
                roles[name] = role
    frame = source.read(roles | dict.fromkeys(options.text, "text"))
    frame = frame.astype(dict.fromkeys(options.text, "category"))
    settings = {
        name: value for name in ("df", "knots") if (value := vars(options)[name]) is not None
    }
    regress, read = icfast.fit, perf_counter()
    result = regress(
        X=options.formula,
        data=frame,
        family=options.family,
        model=options.model,
        ancillary=options.ancillary,
        strata=options.strata[0] if len(options.strata or []) == 1 else options.strata,
        missing=options.missing,
        n_threads=options.threads,
        **named,
        **settings,
    )
    fitted = _duration(perf_counter() - read)
    return result, f"read {len(frame):,} rows in {_duration(read - start)}; fitted in {fitted}"


def _roles_in_terms(terms: Terms) -> Iterator[tuple[str, Role]]:
    for factor in (factor for term in terms for factor in term):
        code = read_expression(factor.text).source if factor.is_code else ""
        for j, (name, _) in enumerate(column_keys(factor)):
            yield name, "labels" if code.startswith((f"C(_{j})", f"C(_{j},")) else "covariate"


def _roles_in_model(model: icfast.Fit) -> dict[str, Role]:
    """A column fitted as text stays text, even if the new rows' labels all look like numbers."""

    def role_of(levels: list[Any]) -> Role:
        return "text" if any(isinstance(level, str) for level in levels) else "labels"

    encoding, roles = model.spec.encoding, dict[str, Role]()
    for design in encoding.designs:
        for factor in (factor for term in design.named_terms for factor in term):
            for name, role in _roles_in_terms(((factor,),)):
                if role == "labels" or not factor.is_code:
                    levels = design.levels.get(factor.text)
                    roles[name] = "numbers" if levels is None else role_of(levels)
                roles.setdefault(name, role)
    strata = [x if isinstance(x, tuple) else (x,) for x in encoding.strata_labels or []]
    for j, name in enumerate(encoding.strata_columns or []):
        roles[name] = role_of([labels[j] for labels in strata])
    return roles | ({encoding.offset_column: "numbers"} if encoding.offset_column else {})


def _read_features(options: Namespace, ids: Any) -> tuple[Any, Any, Any]:
    """The matrix of samples by features, the samples' IDs and the features' names."""
    by_row = options.samples_in == "rows"
    expected = [options.id] if by_row else [str(sample) for sample in ids]
    source = open_table(options.features, expected, options)
    key = source.spelling(options.id) if by_row else source.names[0]
    others = [name for name in source.names if name and name != key]
    if not by_row:  # other samples, and annotations, are left unread
        fitted = set(expected)
        others = [name for name in others if name in fitted]
        if key in fitted or not others:
            raise ValueError(
                f"With --samples-in columns, {options.features} must have the features' names in "
                "its first column and the samples' IDs in its header."
            )
    frame = source.read({key: "text", **dict.fromkeys(others, "numbers")})
    labels, values = frame.pop(key).to_numpy(), frame.to_numpy(np.float64, na_value=np.nan)
    return (values, labels, others) if by_row else (values.T, others, labels)


def _duration(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"
