"""A fit's variance, and the degrees of freedom of any combination of its parameters.

A robust variance c'Vc is a sum of squares over clusters, whose means are c'M_g c under the working
model. It has about (sum of c'M_g c)^2 / (sum of (c'M_g c)^2) degrees of freedom (Satterthwaite
1946, Biometrics 2; Bell and McCaffrey 2002, Survey Methodology 28).
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from icfast._blocks import map_rows
from icfast._typing import Floats, Indices, Mask
from icfast.models.state import Section

NEGLIGIBLE = 0.02  # added to 1 / df, this lengthens a 95% interval by about 2%
MINOR = 0.1  # of a variance: a skewed part so small would lengthen an interval by 5% at most
MOST_SPREADS = 10  # of one curve's strata or groups, which are each profiled
MAX_CELLS = 50_000  # in `Moments.squares`, beyond which it keeps only the diagonals


class Moments(NamedTuple):
    """Symmetric matrices, packed as their lower triangles or, if those are many, their diagonals.

    `mean` is the sum of the M_g. `squares` are the M_g mixed by a rotation, which keeps every sum
    of squares, but not the clusters themselves nor their number.
    """

    mean: Floats
    squares: Floats

    @classmethod
    def of(cls, mean: Floats, terms: Floats) -> Self:
        """Those of the rotated terms that hardly count are pooled, as a multiple of `mean`."""
        size, (values, vectors) = len(mean), np.linalg.eigh(mean)
        kept = values > 1e-14 * values[-1]
        whiten, rank = vectors[:, kept] / np.sqrt(values[kept]), kept.sum()
        white = whiten.T @ terms @ whiten
        first, second = _positions(rank, rank * (rank + 1) // 2)
        flat = white[:, first, second] * np.where(first == second, 1.0, 2**0.5)
        if len(flat) > flat.shape[1]:  # whichever Gram matrix is the smaller
            squares, axes = np.linalg.eigh(flat.T @ flat)
            mixing = flat @ axes[:, squares > NEGLIGIBLE] / np.sqrt(squares[squares > NEGLIGIBLE])
        else:
            squares, axes = np.linalg.eigh(flat @ flat.T)
            mixing = axes[:, squares > NEGLIGIBLE]
        rest = flat - mixing @ (mixing.T @ flat)
        pooled = 2 * np.square(rest).sum() + np.square(rest[:, first == second].sum(axis=1)).sum()
        pooled /= rank * (rank + 2)
        n_pairs = size * (size + 1) // 2
        at = _positions(size, n_pairs if (1 + mixing.shape[1]) * n_pairs <= MAX_CELLS else size)
        return cls(mean[at], np.vstack([mixing.T @ terms[:, *at], mean[at] * pooled**0.5]))

    @classmethod
    def of_degrees(cls, variances: Floats, df: Floats | float) -> Self:
        """Those that give each parameter these degrees of freedom."""
        return cls(variances, (variances / np.sqrt(df))[None])

    @classmethod
    def from_state(cls, saved: Section, size: int) -> Self:
        width = size if len(saved.typed("mean", list)) == size else size * (size + 1) // 2
        rank = len(saved.typed("squares", list))
        return cls(saved.array("mean", width), saved.array("squares", rank, width))

    def state(self) -> dict[str, Any]:
        return {"mean": self.mean.tolist(), "squares": self.squares.tolist()}

    def known(self, which: Mask) -> Self:
        """As if these parameters' variances were not estimated."""
        first, second = _positions(len(which), len(self.mean))
        return self._replace(squares=self.squares * ~(which[first] | which[second]))

    def df(self, combinations: Floats) -> Floats:
        first, second = _positions(combinations.shape[1], len(self.mean))
        twice = np.where(first == second, 1.0, 2.0)

        def work(rows: slice) -> Floats:
            c = combinations[rows] / abs(combinations[rows]).max(axis=1, keepdims=True)
            products = c[:, first] * c[:, second] * twice
            return (products @ self.mean) ** 2 / np.square(products @ self.squares.T).sum(axis=1)

        df = np.concatenate(map_rows(work, len(combinations), 1 + MAX_CELLS // len(first)))
        return np.where(np.isnan(df), np.inf, np.maximum(df, 1.0))

    def joint_df(self, combinations: Floats) -> float:
        q, size = combinations.shape
        first, second = _positions(size, len(self.mean))

        def project(packed: Floats, onto: Floats) -> Floats:
            matrix = np.zeros((size, size))
            matrix[first, second] = matrix[second, first] = packed
            return onto @ matrix @ onto.T

        whitened = np.linalg.solve(
            np.linalg.cholesky(project(self.mean, combinations)), combinations
        )
        terms = (project(packed, whitened) for packed in self.squares)
        spread = sum(np.square(term).sum() + term.trace() ** 2 for term in terms)
        return max(q * (q + 1) / spread, q)


class LevelProfile(NamedTuple):
    """The best theta at each of some levels of the baseline; see `inference.level_profile`."""

    roots: Floats  # signed roots of the likelihood ratio
    thetas: Floats
    covs: Floats  # the inverse information, given the level
    is_open: Floats  # 1 at an end where the likelihood had stopped falling

    @classmethod
    def from_state(cls, saved: Section, size: int) -> Self:
        n = len(saved.typed("roots", list))
        shapes = (n,), (n, size), (n, size, size), (n,)
        return cls(*(saved.array(k, *shape) for k, shape in zip(cls._fields, shapes, strict=True)))

    def state(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in self._asdict().items()}


class Spreads(NamedTuple):
    """What the intervals of predictions need where a spread is imprecise; see `spread`."""

    profiles: list[LevelProfile]
    bias: Floats  # of theta, given the spreads

    @classmethod
    def from_state(cls, saved: Section, size: int) -> Self:
        own = saved.section("profiles")
        found = [LevelProfile.from_state(own.section(key), size) for key in own.values]
        return cls(found, saved.array("bias", size))

    def state(self) -> dict[str, Any]:
        profiles = {str(k): own.state() for k, own in enumerate(self.profiles)}
        return {"profiles": profiles, "bias": self.bias.tolist()}


class Skew(NamedTuple):
    """Uncorrelated parts of theta's error that rest on few events; see `sparse_effects`."""

    directions: Floats  # (parts, parameters), each one standard error long
    skewness: Floats  # (parts, 2), on the way back and on the way out

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(np.zeros((0, size)), np.zeros((0, 2)))

    @classmethod
    def from_state(cls, saved: Section, size: int) -> Self:
        n = len(saved.typed("skewness", list))
        return cls(saved.array("directions", n, size), saved.array("skewness", n, 2))

    def state(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in self._asdict().items()}

    def squares(self, gradient: Floats, variance: Floats, z: Floats | float) -> Floats:
        """What they add to the squares of Wald's half-widths at z, below and above estimates of
        this `variance`. Minor parts add nothing, as a sum of many is normal."""
        from scipy.special import gammaincinv, gammaln, log_ndtr, ndtr

        loads = (gradient @ self.directions.T).reshape(size := variance.size, len(self.skewness))
        row, part = np.nonzero(loads**2 > MINOR * variance.reshape(-1, 1))
        load, z = loads[row, part], np.broadcast_to(z, variance.shape).ravel()[row]
        skewness = np.where(load > 0, self.skewness[part].T, self.skewness[part].T[::-1])
        events = np.maximum(skewness, 1e-4) ** -2
        # Garwood's limit is a gamma quantile. Where that underflows, its series' first term serves.
        far = (log_ndtr(-z) + gammaln(events + 1)) / events
        with np.errstate(divide="ignore"):
            quantile = np.maximum(np.log(gammaincinv(events, ndtr(-z))), far)
        limit = (quantile - np.log(events)) * np.sqrt(events)
        added = load**2 * np.maximum(limit**2 - z**2, 0.0) * (skewness > 0)
        return np.reshape([np.bincount(row, side, size) for side in added], (2, *variance.shape))


class Variance(NamedTuple):
    """The covariance of theta behind the standard errors."""

    cov: Floats
    method: str = "inverse information"  # as the printout names it
    is_robust: bool = False  # for sampling weights or clusters
    moments: Moments | None = None  # of the estimate `cov`, if it has finite degrees of freedom
    profile: LevelProfile | None = None  # which widens the intervals from `cov`
    shrinkage: float = 1.0  # likewise; see `inference.shrinkage`

    def df(self, combinations: Floats) -> Floats:
        """The degrees of freedom of each ``combinations[..., :] @ theta``, for Student's t."""
        shape = combinations.shape[:-1]
        if self.moments is None or not combinations.size:
            return np.full(shape, np.inf)
        return self.moments.df(combinations.reshape(math.prod(shape), -1)).reshape(shape)

    def joint_df(self, combinations: Floats) -> float:
        """Hotelling's degrees of freedom m for q independent combinations at once.

        Their Wald statistic, times (m - q + 1) / (m q), has about the distribution F(q, m - q + 1)
        (Pustejovsky and Tipton 2018, Journal of Business and Economic Statistics 36).
        """
        return math.inf if self.moments is None else self.moments.joint_df(combinations)


def error_ratios(cov: Floats, other: Floats) -> Floats:
    """Of the standard errors; 1 for a parameter that has none."""
    variances, others = cov.diagonal(), other.diagonal()
    usable = (variances > 0) & (others > 0) & (others < np.inf)
    return np.sqrt(np.divide(variances, others, out=np.ones(len(others)), where=usable))


def stretched(cov: Floats, which: Mask, ratios: Floats) -> Floats:
    """With these parameters' errors multiplied by `ratios`, and the others following them as they
    did. An intercept's own error would depend on where the covariates were centred."""
    among = cov[np.ix_(which, which)]
    slopes = cov[:, which] @ np.linalg.pinv(among, hermitian=True)
    result = cov + slopes @ (among * np.outer(ratios, ratios) - among) @ slopes.T
    result[np.ix_(which, which)] = among * np.outer(ratios, ratios)
    return result


def excess(first: Floats, second: Floats, unit: Floats) -> Floats:
    """The positive part of the difference between two variances, in the metric of a third."""
    root = np.linalg.cholesky(unit)
    values, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, first - second).T))
    axes = root @ vectors
    return (axes * np.maximum(values, 0.0)) @ axes.T


@lru_cache(16)
def _positions(size: int, width: int) -> tuple[Indices, Indices]:
    return (np.arange(size), np.arange(size)) if width == size else np.tril_indices(size)
