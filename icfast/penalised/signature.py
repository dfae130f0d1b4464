"""One penalised fit, cut down to the columns that it uses, and without any subject's values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from icfast._typing import Floats, Indices, Mask, UserData
from icfast.distributions.base import Distribution
from icfast.inference.derived import read_grid
from icfast.inference.levels import as_ratio
from icfast.inference.prediction import Predictions
from icfast.inference.printing import Printable, title
from icfast.inputs.cohort import Cohort
from icfast.inputs.covariates import as_matrix
from icfast.inputs.design import Design
from icfast.inputs.encoding import NewRows
from icfast.inputs.messages import name_items, refuse_rows
from icfast.inputs.tables import as_table
from icfast.models.base import Model
from icfast.models.build import read_model, write_model
from icfast.models.estimate import Estimate
from icfast.models.state import Section
from icfast.penalised.disclosure import GROUP
from icfast.penalised.filling import Fill, Filler, columns_with_gaps
from icfast.penalised.new_strata import Population, encode_any_strata

if TYPE_CHECKING:
    from icfast.inference.tables import Table

FORMAT = "icfast signature"


@dataclass(eq=False, repr=False)
class Signature(Predictions, Printable):
    """A penalised fit at one penalty, as `Path.signature` and `icfast.load` return it.

    It predicts as a `Fit` does, from its own `columns` alone, but has no confidence intervals.
    A matrix may hold just those columns, or all that were fitted. If the strata had random
    levels, a row of a new stratum, or of none, gets the population's curve.

    Attributes
    ----------
    columns : list of str
        The columns of X that new samples need.
    names, coef
        The coded columns and their coefficients.
    alpha, l1_ratio : float
    n_obs : float

    Examples
    --------
    >>> import icfast, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(60, 100))
    >>> times = np.exp(X[:, 4] + np.random.default_rng(1).normal(size=60) / 4)
    >>> signature = icfast.fit_path(times, times, X, family="lognormal").signature(0.6)
    >>> signature.columns, signature.predict_survival({"x4": [0.5]}, [1, 2]).shape
    (['x4'], (1, 2))
    """

    spec: Model
    estimate: Estimate
    penalised: Mask
    alpha: float
    l1_ratio: float
    n_obs: float
    width: int  # of a matrix of all the fitted columns
    positions: Indices  # of the coded columns among those
    withheld: Mask  # the columns whose mean and SD would give a subject's value away
    fills: Filler | dict[int, Fill]  # by position; only a `Path` uses the former, which holds rows
    population: Population | None  # if the strata have random levels

    @classmethod
    def of(
        cls,
        model: Model,
        theta: Floats,
        penalised: Mask,
        alpha: float,
        l1_ratio: float,
        n_obs: float,
        filler: Filler,
        population: Population | None,
    ) -> Self:
        p = model.n_coef
        design, kept = _with_columns(model.encoding.design, (theta[:p] != 0) | ~penalised)
        encoding, scaling = replace(model.encoding, design=design), model.scaling.take(kept, axis=1)
        used, limit = np.append(kept, np.arange(p, len(theta))), model.limit
        if limit is not None:
            positions = np.full(len(theta), -1)
            positions[used] = np.arange(len(used))
            limit = limit.of_parameters(positions, len(used))
        spec = replace(model, encoding=encoding, scaling=scaling, limit=limit)
        settings, none = (alpha, l1_ratio, n_obs, p, kept), np.zeros(len(kept), bool)
        return cls(
            spec, _estimate(theta[used]), penalised[kept], *settings, none, filler, population
        )

    def without_rows(self, filler: Filler) -> Self:
        """The same predictions, from centres, scales and fills that a few subjects do not set."""
        spec: Any = self.spec  # parametric, as every penalised model is
        theta, scaling = self.estimate.theta.copy(), spec.scaling.copy()
        withheld = self.withheld.copy()
        for j, position in enumerate(self.positions):
            if (level := filler.ordinary_level(position)) is not None:
                mean, per_sd = scaling[:, j]
                theta[j] *= per_sd
                spec.layout.split(theta)[1][:, 0] += theta[j] * (level - mean)
                scaling[:, j], withheld[j] = (level, 1.0), True
        if (
            centres := spec.offset_centres
        ) is not None:  # a pair's mean is nearly a subject's value
            shifts = centres.mean() - centres
            spec.layout.split(theta)[1][:, 0] += shifts / spec.baseline.input_unit(0)
            centres = np.full(len(centres), centres.mean())
        spec = replace(spec, scaling=scaling, offset_centres=centres)
        fills = {j: filler[j] for j in _fillable(spec, self.positions, self.penalised)}
        return replace(self, spec=spec, estimate=_estimate(theta), withheld=withheld, fills=fills)

    @classmethod
    def from_state(cls, contents: Any) -> Self:
        saved = Section(contents, "fit")
        model, _ = read_model(saved)
        design = replace(model.encoding.design, keeps_gaps=saved.typed("fills_missing", bool))
        model, p = replace(model, encoding=replace(model.encoding, design=design)), model.n_coef
        width, positions = saved.count("width"), saved.array("positions", p)
        if not (model.has_density and ((positions >= 0) & (positions < width)).all()):
            raise ValueError("it is no penalised model.")
        at, penalised = positions.astype(np.intp), saved.array("penalised", p) != 0
        fills, n_slopes = saved.section("fills"), int((~penalised).sum())
        population = saved.optional("population", len(Population._fields))
        return cls(
            model,
            _estimate(saved.array("estimates", len(model.param_names))),
            penalised,
            saved.number("alpha"),
            saved.number("l1_ratio"),
            saved.positive("subjects"),
            width,
            at,
            saved.array("withheld", p) != 0,
            {
                j: Fill.from_state(fills.section(str(j)), n_slopes, model.n_strata)
                for j in _fillable(model, at, penalised)
            },
            None if population is None else Population(*population.tolist()),
        )

    @property
    def variance(self) -> NoReturn:  # type: ignore[override]
        raise ValueError(
            "A penalised fit has no valid standard errors or confidence intervals, as its columns "
            "were selected. Judge it on new subjects, with icfast.metrics."
        )

    @property
    def columns(self) -> list[str]:
        return list(self.spec.encoding.design.columns)

    @property
    def names(self) -> list[str]:
        return list(self.spec.encoding.names)

    @property
    def coef(self) -> Floats:
        return self.spec.reported_coef(self.estimate.theta)

    def predict_risk(self, X: UserData, **row_values: UserData) -> Floats:
        """Give each row's risk score, which is greater for earlier events.

        It is X times `coef` plus any offset, negated in an "aft" model. It needs no baseline, so
        `strata` may be new or left out; they serve only to fill missing values.

        Examples
        --------
        >>> import icfast, numpy as np
        >>> X = np.random.default_rng(0).normal(size=(60, 100))
        >>> times = np.exp(-X[:, 4]) * np.random.default_rng(1).weibull(3, 60)
        >>> signature = icfast.fit_path(times, times, X, strata=np.arange(60) % 2).signature(0.4)
        >>> bool(np.diff(signature.predict_risk({"x4": [0, 1]}))[0] > 0)
        True
        """
        return risk_scores(self.spec, self.estimate.theta, self._filled_rows(X, row_values))

    def distribution(
        self, X: UserData = None, *, given: UserData = None, **row_values: UserData
    ) -> Distribution:
        """Give each row's distribution of the event time, as `Fit.distribution` does."""
        rows, given = self._new_rows(X, given, row_values)
        distribution = self._distribution(self.estimate, rows)
        return distribution if given is None else distribution.given(given[:, 0])

    def summary(self) -> Table:
        """Tabulate the columns in use: unpenalised ones, then features by effect per SD.

        The table has coef, the ratio that it stands for, coef_per_sd and penalised.
        """
        from icfast.inference.tables import Table

        spec, coef, penalised = self.spec, self.coef, self.penalised
        per_sd = np.where(self.withheld, np.nan, coef / spec.scaling[1])
        used = np.flatnonzero((coef != 0) | ~penalised)
        used = used[np.argsort(np.where(penalised, -abs(per_sd), -np.inf)[used], kind="stable")]
        columns: dict[str, Any] = {"coef": coef, spec.ratio_name: as_ratio(coef, spec.ratio_name)}
        columns |= {"coef_per_sd": per_sd, "penalised": penalised}
        heading = [
            f"{title(spec)}, penalised, of {self.n_obs:,.0f} subjects",
            f"alpha {self.alpha:.4g}, l1_ratio {self.l1_ratio:g}; {penalised[used].sum():,} "
            f"features of {self.width - (~penalised).sum():,}",
        ]
        index = [spec.encoding.names[j] for j in used]
        return Table.of(heading, {name: values[used] for name, values in columns.items()}, index)

    def save(self, path: str | PathLike[str]) -> None:
        """Write it as JSON that `icfast.load` reads. The file holds no subject's values."""
        from icfast.saving.files import write

        fillable = _fillable(self.spec, self.positions, self.penalised)
        contents = write_model(self.spec, self.spec.state(self.estimate)) | {
            "estimates": self.estimate.theta.tolist(),
            "penalised": self.penalised.astype(int).tolist(),
            "alpha": self.alpha,
            "l1_ratio": self.l1_ratio,
            "subjects": self.n_obs,
            "width": self.width,
            "positions": self.positions.tolist(),
            "withheld": self.withheld.astype(int).tolist(),
            "fills_missing": self.spec.encoding.design.keeps_gaps,
            "fills": {str(j): self.fills[j].state() for j in fillable},
            "population": self.population and [*self.population],
        }
        write(FORMAT, contents, path)

    def _new_rows(
        self, X: UserData, given: UserData, row_values: dict[str, UserData]
    ) -> tuple[NewRows, Floats | None]:
        rows, known = self._filled_rows(X, row_values), self.spec.encoding.strata_labels
        if known and rows.strata is not None and self.population is None:
            refuse_rows(
                rows.strata >= len(known),
                None,
                "strata is not given, or has an unseen level",
                f"Each stratum has a baseline of its own, so a curve needs one of "
                f"{name_items(known)}. Pass strata=, or use predict_risk, which needs no baseline.",
            )
        if given is None:
            return rows, None
        if len(given := read_grid(given, "given")) not in (1, len(rows)) and len(rows) != 1:
            raise ValueError(
                f"given has {len(given)} values for {len(rows)} rows. Pass one, or one a row."
            )
        return rows, given[:, None]

    def _filled_rows(self, X: UserData, row_values: dict[str, UserData]) -> NewRows:
        rows = encode_any_strata(self.spec.encoding, self._own_columns(X), row_values)
        covariates = rows.X[:, ~self.penalised]
        strata = rows.strata if self.spec.n_strata > 1 else None
        # A few rows are the whole of a pair or family, but say little of a centre.
        fewest = GROUP if self.population is None else 1
        for j in columns_with_gaps(rows.X, self.penalised, self.names, None):
            self.fills[int(self.positions[j])].apply(rows.X[:, j], covariates, strata, fewest)
        return rows

    def _by_row(self, rows: NewRows, given: Floats | None) -> Callable[[Estimate], Distribution]:
        def under(estimate: Estimate) -> Distribution:
            distribution = self._distribution(estimate, rows)[:, None]
            return distribution if given is None else distribution.given(given)

        return under

    def _distribution(self, estimate: Estimate, rows: NewRows) -> Distribution:
        spec: Any = self.spec
        if self.population is None or rows.strata is None or (rows.strata < spec.n_strata).all():
            return spec.distribution(estimate, rows)
        is_new, scores = rows.strata >= spec.n_strata, risk_scores(spec, estimate.theta, rows)
        inputs = spec.inputs(estimate.theta, replace(rows, strata=rows.strata * ~is_new))
        return self.population.distribution(spec, inputs, scores, is_new)

    def _own_columns(self, X: UserData) -> UserData:
        """Of data that give all the fitted columns by position; any other data as they are."""
        design, table = self.spec.encoding.design, as_table(X, "X")
        if table is not None:
            by_name = not design.by_position or all(name in table for name in design.columns)
            if by_name or len(table.names) != self.width:
                return X
            chosen = (table.column(table.names[j], "X") for j in self.positions)
            return dict(zip(design.columns, chosen, strict=False))
        if X is None or not design.is_identity or np.shape(X)[-1:] != (self.width,):
            return X
        return as_matrix(X, "X", one_row=self.width > 1)[:, self.positions]


def risk_scores(model: Model, theta: Floats, rows: NewRows | Cohort) -> Floats:
    """An infinite coefficient counts at the vast value where the fit stopped."""
    scores = np.einsum("ij,j->i", rows.X, theta[: model.n_coef] * model.coef_scale)
    scores += 0.0 if rows.offset is None else rows.offset
    return -scores if model.kind == "aft" else scores


def _fillable(model: Model, positions: Indices, penalised: Mask) -> list[int]:
    return positions[penalised].tolist() if model.encoding.design.keeps_gaps else []


def _estimate(theta: Floats) -> Estimate:
    return Estimate(theta, np.empty((0, 0)), np.nan, 0)


def _with_columns(design: Design, used: Mask) -> tuple[Design, Indices]:
    """The design of the terms that have a column in use, and the positions of all their columns."""
    if not design.terms:
        kept = np.flatnonzero(used)
        return replace(design, names=[design.names[j] for j in kept]), kept
    spans = dict(zip(design.terms, design.term_columns.values(), strict=True))
    needed = {term for term, at in spans.items() if used[at.start : at.stop].any()}
    # How an interaction is coded depends on which other terms hold its factors.
    shared = {factor for term in needed if len(term) > 1 for factor in term}
    terms = tuple(term for term in spans if term in needed or shared.intersection(term))
    texts = {f.text for term in terms for f in term}
    kept = np.array([j for t in terms for j in spans[t]], np.intp)
    return replace(
        design,
        names=[design.names[j] for j in kept],
        terms=terms,
        levels={text: own for text, own in design.levels.items() if text in texts},
        transforms={text: own for text, own in design.transforms.items() if text in texts},
    ), kept
