"""A cohort: the validated rows that every fitter works on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices

_ROW_FIELDS = (
    *("lower", "upper", "X", "ancillary", "counts", "sampling_weights", "offset"),
    *("entry", "cutoff", "cluster", "strata", "ids"),
)


@dataclass(slots=True)
class Cohort:
    """Validated rows, in the caller's order, in arrays that the caller does not hold.

    Vectors are contiguous. An open upper bound is ``inf``; an open lower bound is 0 on positive
    times and ``-inf`` on the whole line. Bounds are as recorded, not cut to the window
    ``(entry, cutoff]``, which every row overlaps. Rows of zero weight are kept.
    """

    lower: Floats
    upper: Floats
    X: Any  # (n, p), Fortran order, finite; float32 where that holds the input exactly
    positive: bool  # whether time runs over (0, inf) rather than the whole line
    ancillary: Any = None  # (n, r), stored as X is
    counts: Floats | None = None
    sampling_weights: Floats | None = None
    offset: Floats | None = None
    entry: Floats | None = None
    cutoff: Floats | None = None
    cluster: Indices | None = None  # codes from 0
    strata: Indices | None = None  # positions in the encoding's strata labels
    ids: Any = None  # the `id` values
    index: Any = None  # the pandas index of the caller's rows, dropped ones included
    kept: Indices | None = None  # each row's position in the caller's data; None if all are here
    n_dropped: int = 0  # rows left out by missing="drop"

    def __len__(self) -> int:
        return len(self.lower)

    @property
    def weights(self) -> Floats | None:
        """What each row's log-probability is multiplied by; None if all weigh 1."""
        if self.counts is None or self.sampling_weights is None:
            return self.sampling_weights if self.counts is None else self.counts
        return self.counts * self.sampling_weights

    def take(self, rows: Indices) -> Cohort:
        """The cohort of the rows at these positions."""
        taken = {
            name: np.asfortranarray(values.T.take(rows, axis=-1).T)
            for name in _ROW_FIELDS
            if (values := getattr(self, name)) is not None
        }
        kept = rows if self.kept is None else self.kept[rows]
        return replace(self, kept=kept, **taken)  # type: ignore[arg-type]
