"""Predictions in strata that a signature has not seen, such as a new pair, family or centre."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from icfast._typing import Floats, Mask, UserData
from icfast.distributions.base import Distribution
from icfast.distributions.frailty.density import Frailty, GroupedRows
from icfast.distributions.frailty.marginal import Marginal
from icfast.inputs.encoding import Encoding, NewRows
from icfast.inputs.messages import name_items
from icfast.inputs.new_rows import spell_out_labels, spell_out_row
from icfast.inputs.tables import as_table


class Population(NamedTuple):
    """Under random levels, the linear predictor of a subject of whom only the risk score is known.

    A stratum's level goes with its subjects' scores, so it is regressed on them. What is left is
    taken as normal, as it is where the features are.
    """

    intercept: float
    slope: float
    sd: float

    @classmethod
    def of(cls, scores: Floats, fixed: Floats, sd: float, weights: Floats) -> Population:
        """From each subject's linear predictor: its `fixed` part, and the `sd` of the rest."""
        means = np.average([scores, fixed], axis=1, weights=weights)
        (spread, cross), (_, whole) = np.cov(scores, fixed, ddof=0, aweights=weights)
        slope = cross / spread if np.ptp(scores) else 1.0
        left = max(whole - slope * cross, 0.0)
        return cls(float(means[1] - slope * means[0]), float(slope), float(np.sqrt(left + sd**2)))

    def distribution(self, model: Any, inputs: Floats, scores: Floats, is_new: Mask) -> Marginal:
        """The `inputs` are those of some known stratum, as all share one shape."""
        inputs[0, is_new] = self.intercept + self.slope * scores[is_new]
        return _MarginalIfNew(model.baseline.kernel(), model.of_inputs, inputs, self.sd, is_new)


class _MarginalIfNew(Marginal):
    """Only some rows have the frailty."""

    def __init__(
        self,
        kernel: Any,
        conditional: Callable[[Floats], Distribution],
        inputs: Floats,
        sd: float,
        is_new: Mask,
    ) -> None:
        super().__init__(kernel, conditional, inputs, Frailty(sd, False))
        self._values["is new"] = is_new * 1.0

    def _inputs(self) -> Sequence[Floats]:
        return [*self._values.values()][:-1]

    def _given_frailty(self, b: Floats | float) -> Distribution:
        return super()._given_frailty(b * self._values["is new"])

    def _columns(self, lower: Floats, upper: Floats, shape: tuple[int, ...]) -> Floats:
        sd = np.broadcast_to(self.frailty.sd * self._values["is new"], shape)
        return np.vstack([super()._columns(lower, upper, shape), sd.ravel()])

    def _grouped(self, columns: Floats) -> GroupedRows:
        columns, starts = np.array(columns, order="C"), np.arange(columns.shape[1] + 1)
        lower, upper, sd = columns[[0, 1, -1]]
        return GroupedRows(self.kernel, lower, upper, columns[2:-1], None, starts, sd, False)


def encode_any_strata(encoding: Encoding, X: UserData, row_values: dict[str, UserData]) -> NewRows:
    """New strata get the codes after the known ones. Without labels, each row is a new stratum."""
    if (known := encoding.strata_labels) is None:
        return encoding.encode(X, **row_values)
    names, given = encoding.strata_columns or [], row_values.get("strata")
    X = spell_out_row(X, [*encoding.design.columns, *names])
    table, learning = as_table(X, "X"), replace(encoding, labels={})
    if given is not None:
        row_values = row_values | {"strata": spell_out_labels(given, known, table)}
    elif not (names and table is not None and all(name in table for name in names)):
        learning.columns = {k: own for k, own in encoding.columns.items() if k != "strata"}
        rows = learning.encode(X, **row_values)
        return replace(rows, strata=len(known) + np.arange(len(rows)))
    rows, codes = learning.encode(X, **row_values), {label: s for s, label in enumerate(known)}
    found, texts = learning.labels["strata"], {*map(str, known)}
    if mistyped := [label for label in found if label not in codes and str(label) in texts]:
        raise ValueError(
            f"strata has {name_items(mistyped)}, which the fit knows as another type. Give the "
            f"labels as they were fitted: {name_items(known)}."
        )
    positions = np.array([codes.setdefault(label, len(codes)) for label in found], np.intp)
    return replace(rows, strata=positions[rows.strata])
