"""A cohort: the validated rows that every fitter works on."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from icfast._typing import Floats, Indices
from icfast.inputs.arguments import of_kind
from icfast.inputs.episodes import Episodes
from icfast.inputs.matrices import CodedMatrix, take_rows
from icfast.inputs.messages import name_rows

KINDS = ("exact", "left-censored", "interval-censored", "right-censored")

SAMPLING = {
    "origin_window": "an origin known to a window",
    "growth_rate": "epidemic growth",
    "entry": "delayed entry",
    "cutoff": "right truncation",
    "sampling_weights": "sampling weights",
}

_ROW_FIELDS = ("covariates", "ids", *of_kind("bound", "number", "pair", "labels"))


@dataclass(slots=True)
class Cohort:
    """Validated rows, in the caller's order, in arrays that the caller does not hold.

    Vectors are contiguous. An open upper bound is ``inf``; an open lower bound is 0 on positive
    times and ``-inf`` on the whole line. Bounds are as recorded, not cut to the window
    ``(entry, cutoff]``, which every row overlaps. Rows of zero weight are kept.
    """

    lower: Floats
    upper: Floats
    covariates: Any  # X, or a `CodedMatrix` that stands for it
    positive: bool  # whether time runs over (0, inf) rather than the whole line
    predictors: dict[str, Any] = field(default_factory=dict)  # by argument; stored as X is
    counts: Floats | None = None
    sampling_weights: Floats | None = None
    offset: Floats | None = None
    entry: Floats | None = None
    cutoff: Floats | None = None
    origin_window: Floats | None = None  # (n, 2); all other times then count from its start
    growth_rate: Floats | None = None
    cause: Indices | None = None  # positions in the encoding's labels, or -1
    exit: Floats | None = None  # of an illness-death model, as is `died`
    died: Floats | None = None
    cluster: Indices | None = None  # codes from 0
    strata: Indices | None = None  # positions in the encoding's strata labels
    frailty: Indices | None = None  # likewise, of the groups that share one
    episodes: Episodes | None = None  # the covariates above are then those of the last at risk
    ids: Any = None  # the `id` values
    index: Any = None  # the pandas index of the caller's rows, dropped ones included
    kept: Indices | None = None  # each row's position in the caller's data; None if all are here
    n_dropped: int = 0  # rows left out by missing="drop"

    def __len__(self) -> int:
        return len(self.lower)

    @property
    def X(self) -> Any:
        """(n, p), Fortran order, finite; float32 where that holds the input exactly."""
        held = self.covariates
        return held.full if isinstance(held, CodedMatrix) else held

    def column(self, j: int) -> Any:
        """X[:, j], without building the rest of X."""
        held = self.covariates
        return held.column(j) if isinstance(held, CodedMatrix) else held[:, j]

    @property
    def weights(self) -> Floats | None:
        """What each row's log-probability is multiplied by; None if all weigh 1."""
        if self.counts is None or self.sampling_weights is None:
            return self.sampling_weights if self.counts is None else self.counts
        return self.counts * self.sampling_weights

    def row_weights(self) -> Floats:
        """`weights`, spelt out even if all are 1."""
        weights = self.weights
        return np.ones(len(self)) if weights is None else weights

    def row_counts(self) -> Floats:
        """`counts`, spelt out even if all are 1."""
        return np.ones(len(self)) if self.counts is None else self.counts

    @property
    def subjects(self) -> Floats | None:
        """How many subjects of non-zero weight each row stands for; None if one each."""
        if self.sampling_weights is None:
            return self.counts
        return np.where(self.sampling_weights > 0, 1.0 if self.counts is None else self.counts, 0.0)

    @property
    def n_obs(self) -> float:
        subjects = self.subjects
        return len(self.lower) if subjects is None else float(subjects.sum())

    @property
    def origin(self) -> float:
        """The value of an open lower bound."""
        return 0.0 if self.positive else -np.inf

    def window(self) -> tuple[Floats, Floats] | tuple[None, None]:
        """Both ends of each row's window, or neither if no row is truncated."""
        if self.entry is None and self.cutoff is None:
            return None, None
        entry = np.full(len(self), self.origin) if self.entry is None else self.entry
        return entry, np.full(len(self), np.inf) if self.cutoff is None else self.cutoff

    def observed_bounds(self) -> tuple[Floats, Floats]:
        """Each row's bounds, cut to its window."""
        lower = self.lower if self.entry is None else np.maximum(self.lower, self.entry)
        return lower, self.upper if self.cutoff is None else np.minimum(self.upper, self.cutoff)

    def origin_spread(self) -> tuple[Floats, Floats] | None:
        """The width of each row's `origin_window`, and the growth rate within it."""
        if self.origin_window is None:
            return None
        growth = np.zeros(len(self)) if self.growth_rate is None else self.growth_rate
        return self.origin_window[:, 1] - self.origin_window[:, 0], growth

    def as_delays(self) -> Cohort:
        """With bounds that hold the time since the origin, wherever in its window that lies."""
        if (spread := self.origin_spread()) is None:
            return self
        lower, entry = (
            None if times is None else np.maximum(times - spread[0], self.origin)
            for times in (self.lower, self.entry)
        )
        assert lower is not None
        return replace(self, lower=lower, entry=entry, origin_window=None, growth_rate=None)

    def kinds(self) -> Indices:
        """Each row's position in `KINDS`. A row open at both ends counts as right-censored."""
        is_open, starts_open = self.upper == np.inf, self.lower == self.origin
        kinds = np.maximum(is_open * np.int8(3), np.int8(2) - starts_open)  # quicker than select
        return (kinds * (self.lower != self.upper)).astype(np.intp)

    def kind_counts(self) -> dict[str, float]:
        """The number of subjects of each kind."""
        return dict(zip(KINDS, np.bincount(self.kinds(), self.subjects, len(KINDS)), strict=True))

    def sampling(self, n_clusters: int | None = None) -> list[str]:
        """How the subjects came to be in the data, as a printout says it.

        `n_clusters` is given if these rows are only a sample.
        """
        found = [words for name, words in SAMPLING.items() if getattr(self, name) is not None]
        if self.cluster is not None:
            n = n_clusters or np.count_nonzero(np.bincount(self.cluster))
            found.append(f"{n:,} clusters")
        return found

    def rows_by_stratum(self, n_strata: int) -> list[Indices]:
        if self.strata is None:
            return [np.arange(len(self))]
        ends = np.bincount(self.strata, minlength=n_strata).cumsum()
        # NumPy sorts 16-bit integers by radix.
        codes = self.strata.astype(np.uint16) if n_strata <= 2**16 else self.strata
        return np.split(np.argsort(codes, kind="stable"), ends[:-1])

    def name_rows(self, rows: Indices) -> str:
        """Name the rows at these positions as the caller knows them."""
        return name_rows(rows if self.kept is None else self.kept[rows], self.index)

    def with_columns(self, kept: Indices | slice, added: Floats | None = None) -> Cohort:
        """With these columns of X, and then any that are `added`, which never change."""

        def changed(X: Any, subjects: Indices | slice) -> Any:
            parts = [X[:, kept].T] if added is None else [X[:, kept].T, added[subjects].T]
            return np.ascontiguousarray(np.concatenate(parts)).T

        if (episodes := self.episodes) is not None:
            episodes = replace(episodes, covariates=changed(episodes.X, episodes.subject))
        return replace(self, covariates=changed(self.X, slice(None)), episodes=episodes)

    def outcomes_alone(self) -> Cohort:
        """The same subjects as one population, with their entry times and weights."""
        weights: Any = {"counts": self.counts, "sampling_weights": self.sampling_weights}
        none = np.empty((len(self), 0))
        return Cohort(*self.observed_bounds(), none, self.positive, entry=self.entry, **weights)

    def take(self, rows: Indices) -> Cohort:
        """The cohort of the rows at these positions."""
        taken: dict[str, Any] = {
            name: values[rows] if isinstance(values, Episodes) else take_rows(values, rows)
            for name in _ROW_FIELDS
            if (values := getattr(self, name)) is not None
        }
        kept = rows if self.kept is None else self.kept[rows]
        predictors = {name: take_rows(X, rows) for name, X in self.predictors.items()}
        return replace(self, kept=kept, predictors=predictors, **taken)
