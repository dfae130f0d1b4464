"""Missing values of features, filled by their regression on the strata and unpenalised columns.

As in a scan, a filled value then has no residual (Buck 1960, JRSS B 22). The overall mean would
differ from the rest of its stratum or batch by the whole batch effect, which is noise in the very
comparison that gives the coefficient.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.inference.scores import generalised_inverse
from icfast.inputs.cohort import Cohort
from icfast.inputs.messages import refuse_rows
from icfast.models.state import Section
from icfast.penalised.disclosure import GROUP, ordinary_level, public_strata

ROUNDING = 1e-9
NO_STRATA = np.empty(0, np.intp)


class Fill(NamedTuple):
    """One feature's regression: a level, plus the unpenalised columns times the `slopes`."""

    slopes: Floats
    overall: float  # the level where nothing is known of the stratum
    strata: Indices  # those whose `levels` are known
    levels: Floats

    def apply(
        self, feature: Floats, covariates: Floats, strata: Indices | None, fewest: int
    ) -> None:
        """In place. A stratum of unknown level takes it from those of its rows that have values,
        if they are at least the `fewest`."""
        missing, explained = np.isnan(feature), np.einsum("ij,j->i", covariates, self.slopes)
        level: Any = self.overall
        if strata is not None:
            size = max(strata.max(), self.strata.max(initial=0)) + 1
            counts = np.bincount(strata[~missing], minlength=size)
            totals = np.bincount(strata[~missing], (feature - explained)[~missing], size)
            levels = np.where(counts >= fewest, totals / counts.clip(1), self.overall)
            levels[self.strata] = self.levels
            level = levels[strata[missing]]
        feature[missing] = level + explained[missing]

    def state(self) -> dict[str, Any]:
        return {name: np.asarray(values).tolist() for name, values in self._asdict().items()}

    @classmethod
    def from_state(cls, saved: Section, n_slopes: int, n_strata: int) -> Fill:
        strata = saved.array("strata", len(saved.typed("strata", list)))
        if not np.isin(strata, np.arange(n_strata)).all():
            raise ValueError(f"strata must be positions from 0 to {n_strata - 1}.")
        slopes, levels = saved.array("slopes", n_slopes), saved.array("levels", len(strata))
        return cls(slopes, saved.number("overall"), strata.astype(np.intp), levels)


class Filler:
    """Fills the cohort's X in place. Indexed by a column, it gives the `Fill` for new subjects."""

    def __init__(self, cohort: Cohort, names: list[str], exempt: Mask) -> None:
        self.X, self.weights, self.counts = cohort.X, cohort.row_weights(), cohort.row_counts()
        self.strata = np.zeros(len(cohort), np.intp) if cohort.strata is None else cohort.strata
        self.n_strata = int(self.strata.max()) + 1
        gapped = columns_with_gaps(self.X, ~exempt, names, cohort.index)
        self.gaps = {j: np.flatnonzero(np.isnan(self.X[:, j])) for j in gapped}
        covariates = self.X[:, exempt].astype(float)
        self.centre, spread = covariates.mean(axis=0), covariates.std(axis=0)
        self.spread = np.where(spread > 0, spread, 1.0)
        self.covariates = (covariates - self.centre) / self.spread
        self.totals = self._moments(np.arange(len(cohort)))
        for j, rows in self.gaps.items():
            fill, strata = self._regress(j, rows, self._within(rows)), self.strata[rows]
            levels = np.full(self.n_strata, fill.overall)
            levels[fill.strata] = fill.levels
            self.X[rows, j] = levels[strata] + covariates[rows] @ fill.slopes

    @property
    def n_filled(self) -> int:
        return sum(map(len, self.gaps.values()))

    def ordinary_level(self, j: int) -> float | None:
        """As `disclosure.ordinary_level`, of the values that were given."""
        values = self.X[self._present(j), j].astype(float)
        return ordinary_level(values) if len(values) else 0.0

    def __getitem__(self, j: int) -> Fill:
        """The regression, but for whatever in it would stand for fewer than `GROUP` subjects.

        A fitted value stands for one over its leverage, so rows of more are left out: they are
        those of a rare level, or far out in a covariate.
        """
        used, flat = self._present(j), np.zeros(len(self.centre))
        if (level := self.ordinary_level(j)) is not None:
            return Fill(flat, level, NO_STRATA, np.empty(0))
        kept, each = used.copy(), self.weights / np.where(used, self.counts, 1.0)
        while True:
            sizes, means, inverse = within = self._within(np.flatnonzero(~kept))
            centred = self.covariates - means[self.strata]
            leverages = each * np.einsum("ij,ij->i", centred @ inverse, centred)
            telling = kept & (GROUP * (leverages + each / sizes.sum()) > 1 + ROUNDING)
            if not telling.any():
                break
            if not (kept := kept & ~telling).any():  # too few subjects for any slopes
                kept, leverages = used, 0.0 * leverages
                sizes, *_ = within = *self._within(np.flatnonzero(~used))[:2], 0.0 * inverse
                break
        fill, strata = self._regress(j, np.flatnonzero(~kept), within), self.strata[kept]
        shares = leverages[kept] + each[kept] / sizes[strata]
        shown = public_strata(self.X[kept, j], strata, shares)[fill.strata] & (self.n_strata > 1)
        return fill._replace(strata=fill.strata[shown], levels=fill.levels[shown])

    def _present(self, j: int) -> Mask:
        present = self.weights > 0
        present[self.gaps.get(j, NO_STRATA)] = False
        return present

    def _regress(self, j: int, left_out: Indices, within: tuple[Floats, Floats, Floats]) -> Fill:
        (sizes, means, inverse), weighted = within, self.weights * self.X[:, j]
        weighted[left_out] = 0.0
        totals, seen = np.bincount(self.strata, weighted), np.flatnonzero(sizes)
        coef = inverse @ (weighted @ self.covariates - totals @ means)
        slopes = coef / self.spread
        levels = totals[seen] / sizes[seen] - means[seen] @ coef - self.centre @ slopes
        return Fill(slopes, float(levels @ sizes[seen] / (sizes.sum() or 1.0)), seen, levels)

    def _within(self, left_out: Indices) -> tuple[Floats, Floats, Floats]:
        """Of the other rows: the strata's weights, their means of the covariates, and the inverse
        of the covariates' products within them."""
        products, sums = (a - b for a, b in zip(self.totals, self._moments(left_out), strict=True))
        sizes = np.where(sums[:, -1] > ROUNDING * self.totals[1][:, -1], sums[:, -1], 0.0)
        means = sums[:, :-1] / np.where(sizes > 0, sizes, np.inf)[:, None]
        products -= (means.T * sizes) @ means
        if not (varies := products.diagonal() > ROUNDING * self.totals[0].diagonal()).any():
            return sizes, means, 0.0 * products
        return sizes, means, generalised_inverse(products * np.outer(varies, varies))[0]

    def _moments(self, rows: Indices) -> tuple[Floats, Floats]:
        """The covariates' products; and by stratum, their sums and then the weight."""
        covariates, weights = self.covariates[rows], self.weights[rows]
        weighted = np.vstack([covariates.T * weights, weights])
        sums = [np.bincount(self.strata[rows], line, self.n_strata) for line in weighted]
        return weighted[:-1] @ covariates, np.array(sums, float).T


def columns_with_gaps(X: Floats, penalised: Mask, names: list[str], index: Any) -> list[int]:
    """Those that have missing values, which only penalised features may."""
    gapped = np.flatnonzero(np.isnan(X.min(axis=0, initial=0.0)))  # min passes NaN on
    remedy = 'Only penalised features are filled in. Give these, or fit with missing="drop".'
    for j in gapped[~penalised[gapped]]:
        refuse_rows(np.isnan(X[:, j]), index, f"X column {names[j]!r} is missing", remedy)
    return gapped.tolist()
