"""The delta method for linear functions of a nonparametric baseline h and the coefficients b.

With A the observed information about h at its jumps and B that between h and b, the error of h is
u - A^-1 B (error of b), where u has variance A^-1; or, with clusters or sampling weights, its
sandwich. On right-censored data this is Greenwood's formula, and with covariates that of Tsiatis
(1981, Annals of Statistics 9).

Exact times give a jump each, too many to invert A. So beyond a few hundred, A is inverted for
changes of exp(h) that are linear between knots, and a Brownian bridge is added between them. That
is still exact on right-censored data, where the jumps' errors are independent. A frailty ties the
errors of all strata together, so their knots are then one set.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from icfast._blas import quiet_blas
from icfast._typing import Floats, Indices, Mask
from icfast.inference.clusters import squared_weights
from icfast.inference.levels import normal_quantile, t_quantile
from icfast.inference.sandwich import needs_sandwich
from icfast.inference.sparse_effects import FEW_EVENTS, half_widths
from icfast.inference.sparse_strata import at_least, stratum_events
from icfast.models.fitted import Fitted
from icfast.models.limit import LEAK
from icfast.models.semiparametric.support import covering

KNOTS = 256  # and one for each jump that is no exact time, as those errors are rougher
MOST_KNOTS = 1536
SLIGHT = 1e-12  # of the whole information
MOST_JOINT = 4 * MOST_KNOTS
PAIRS = 1 << 21  # of knots summed at once, which bounds the memory


class BaselineErrors:
    def __init__(self, fit: Fitted) -> None:
        assert fit.estimate.jumps is not None
        self.fit, self.jumps = fit, fit.estimate.jumps
        self.likelihood = fit.subject_likelihood()
        self.information = self.likelihood.jump_information(fit.model, fit.estimate)
        self.last = np.flatnonzero(self.jumps.transformed == np.inf)  # of each segment
        self._segments: dict[int, SegmentErrors] = {}

    def segment(self, k: int) -> SegmentErrors:
        if k not in self._segments:
            together = [k] if self.information.coupled is None else range(len(self.last))
            spans = {j: slice(self.last[j - 1] + 1 if j else 0, self.last[j]) for j in together}
            knots = KnotErrors(self, [*spans.values()])
            self._segments |= {j: SegmentErrors(self, knots, own) for j, own in spans.items()}
        return self._segments[k]

    def variance_by_segment(
        self, by_jumps: dict[int, Floats], by_theta: Floats
    ) -> tuple[Floats, Floats]:
        """Of smooth quantities, one a row, from their gradients by some segments' finite values
        and by theta; and their net gradient by theta, as the baseline follows it."""
        own, shared = np.zeros(len(by_theta)), np.zeros(by_theta.shape)
        for knots, loads in self._loads(by_jumps).items():
            own += ((loads @ knots.cov) * loads).sum(axis=1)
            shared += loads @ knots.cov_with_theta
            by_theta = by_theta - loads @ knots.falls
        return own + self.theta_variance(by_theta, shared), by_theta

    def _loads(self, by_jumps: dict[int, Floats]) -> dict[KnotErrors, Floats]:
        loads: dict[KnotErrors, Any] = {}
        for k, gradient in by_jumps.items():
            part = self.segment(k)
            loads[part.knots] = loads.get(part.knots, 0.0) + gradient @ part.basis
        return loads

    def covariance_with(
        self, by_jumps: dict[int, Floats], by_theta: Floats, terms: Floats
    ) -> Floats:
        """Of each quantity with the sum of its row of `terms`, one for each of `group_scores`."""
        assert self.group_scores is not None
        scores, influence = self.group_scores
        with_scores, with_theta = terms @ scores, terms @ influence
        total = (by_theta * with_theta).sum(axis=1)
        for knots, loads in self._loads(by_jumps).items():
            own = with_scores[:, knots.span] @ knots.basis @ knots.inverse
            total += (loads * (own - with_theta @ knots.falls.T)).sum(axis=1)
        return total

    def theta_variance(self, by_theta: Floats, shared: Floats) -> Floats:
        """What the coefficients add to the variance of a term with this covariance with them."""
        return ((by_theta @ self.fit.variance.cov + 2 * shared) * by_theta).sum(axis=-1)

    @cached_property
    def group_scores(self) -> tuple[Any, Floats] | None:
        """Each independent group's scores for h and its influence on theta, if they are needed."""
        from scipy import sparse

        subjects, estimate = self.likelihood.subjects, self.fit.estimate
        if not needs_sandwich(subjects):
            return None
        rows = groups = np.arange(len(subjects))
        if subjects.cluster is None:
            weights = np.sqrt(squared_weights(subjects))  # type: ignore[arg-type]
        else:
            groups, weights = subjects.cluster, subjects.row_weights()
        totals = sparse.csr_array((weights, (groups, rows)))
        influence = totals @ self.likelihood.scores(estimate.theta) @ estimate.cov
        return sparse.csc_array(totals @ self.information.scores()), influence

    @cached_property
    def n_clusters(self) -> Floats:
        """By stratum, the number of equal clusters that would say as much; inf without any.
        Under sampling weights alone, each subject is one."""
        from scipy import sparse

        subjects, n_strata = self.likelihood.counted, self.fit.spec.n_strata
        strata = np.zeros(len(subjects), np.intp) if subjects.strata is None else subjects.strata
        weights, tiny = subjects.row_weights(), np.finfo(float).tiny
        if (cluster := subjects.frailty if subjects.cluster is None else subjects.cluster) is None:
            if subjects.sampling_weights is None:
                return np.full(n_strata, np.inf)
            squares = np.bincount(strata, squared_weights(subjects), n_strata)
            return np.bincount(strata, weights, n_strata) ** 2 / np.maximum(squares, tiny)
        shape = n_strata, cluster.max() + 1
        if (groups := subjects.frailty) is not None:
            # A group that expects d events gives the level with a variance of about 1 / d + sd^2.
            counts = subjects.row_counts()
            events = np.bincount(groups, counts) * np.average(subjects.upper < np.inf, 0, counts)
            weights = weights / (1 + self.fit.estimate.theta[-1] ** 2 * events[groups])
        sizes = sparse.csr_array((weights, (strata, cluster)), shape)
        return sizes.sum(axis=1) ** 2 / np.maximum(sizes.power(2).sum(axis=1), tiny)

    @cached_property
    def least_effects(self) -> Floats:
        """By stratum, the least design effect: 0, unless its events or clusters are so few that
        the scores may vanish."""
        events, effects = stratum_events(self.fit.spec, self.likelihood)
        return effects * ((events < FEW_EVENTS) | (self.n_clusters < 2))

    @cached_property
    def identified(self) -> Mask:
        """With entry or episodes, a jump that ends no row's interval can trade with the next."""
        subjects = self.likelihood.counted
        weighed = slice(None) if subjects.weights is None else subjects.weights > 0
        if subjects.entry is None and subjects.episodes is None:
            return np.ones(len(self.jumps.strata), bool)
        strata = 0 if subjects.strata is None else subjects.strata[weighed]
        upper = subjects.upper[weighed]
        ends, bounds = np.empty(len(self.jumps.strata), complex), np.empty(len(upper), complex)
        ends.real, ends.imag = self.jumps.strata, self.jumps.intervals[:, 1]
        bounds.real, bounds.imag = strata, upper
        return np.bincount(np.searchsorted(ends, bounds, "right"), None, len(ends) + 1)[1:] > 0


class KnotErrors:
    """The errors at the knots of some consecutive curves, whose finite values lie in `span`."""

    def __init__(self, whole: BaselineErrors, curves: list[slice]) -> None:
        from scipy import sparse

        information, jumps, bases, bridges = whole.information, whole.jumps, [], []
        self.span = span = slice(curves[0].start, curves[-1].stop + 1)
        for own in curves:
            knots = _choose_knots(np.flatnonzero(whole.identified[own]), jumps.intervals[own])
            basis, bridge = _interpolation(
                information.matrix[own, own], jumps.transformed[own], knots
            )
            basis.resize(len(bridge) + 1, len(knots))  # for the infinite value that ends it
            bases.append(basis)
            bridges += [bridge, np.zeros(1)]
        self.basis = basis = sparse.csr_array(sparse.block_diag(bases)) if bases[1:] else bases[0]
        self.bridge, size = np.concatenate(bridges), basis.shape[1]
        if size > MOST_JOINT:
            raise ValueError(
                "These strata have too many jumps in all for confidence intervals under a frailty. "
                "Use fewer strata, or family='spline'."
            )
        with quiet_blas(size**2):
            matrix = (basis.T @ information.matrix[span, span] @ basis).toarray()
            if information.coupled is not None:
                for j in range(size):
                    matrix[j] += information.coupled(basis[:, [j]].toarray()[:, 0]) @ basis
            try:
                inverse = np.linalg.inv(matrix)
            except np.linalg.LinAlgError:  # jumps of which the data say nothing get a vast variance
                inverse = np.linalg.inv(matrix + SLIGHT * (1 + matrix.trace()) * np.eye(size))
            self.inverse = inverse
            self.falls = inverse @ (basis.T @ information.border[span])
            self.cov, self.cov_with_theta = inverse, np.zeros(self.falls.shape)
            # The scores of a stratum's only cluster add up to 0, and so have no spread.
            if (
                whole.group_scores is not None
                and whole.n_clusters[jumps.strata[span]].min() > 1 + 1e-9
            ):
                scores, influence = whole.group_scores
                scores = scores[:, span] @ basis
                self.cov = inverse @ (scores.T @ scores).toarray() @ inverse
                self.cov_with_theta = inverse @ (scores.T @ influence)
                edges = np.cumsum([0, *(own.shape[1] for own in bases)])
                for curve, own in zip(curves, map(slice, edges, edges[1:]), strict=True):
                    least = whole.least_effects[jumps.strata[curve.stop]] * inverse[own, own]
                    self.cov[own, own] = at_least(self.cov[own, own], least)
                self.bridge *= np.sqrt(self.cov.trace() / inverse.trace() if size else 1.0)


class SegmentErrors:
    """The errors of one curve's finite values of h: `basis` @ (errors at the knots) + a bridge."""

    def __init__(self, whole: BaselineErrors, knots: KnotErrors, finite: slice) -> None:
        self.finite, self.knots, self._fit = finite, knots, whole.fit
        self._n_clusters = whole.n_clusters[whole.jumps.strata[finite.stop]]
        own = slice(finite.start - knots.span.start, finite.stop - knots.span.start)
        self.basis, self.bridge = knots.basis[own], knots.bridge[own]
        self.cov, self.falls, self.cov_with_theta = knots.cov, knots.falls, knots.cov_with_theta

    def critical_value(self, level: float) -> float:
        """With G clusters, t on G - 1 degrees of freedom for a variance raised by G / (G - 1)."""
        if not 1 + 1e-9 < self._n_clusters < np.inf:
            return normal_quantile(level)
        df = max(self._n_clusters - 1, 1.0)
        return float(t_quantile(level, np.array([df]))[0] * np.sqrt(1 + 1 / df))

    @np.errstate(all="ignore")
    def half_widths(self, variance: Floats, by_theta: Floats, level: float) -> Floats:
        """Below and above quantities of this variance and net gradient. A coefficient may have
        fewer degrees of freedom than the baseline (Satterthwaite 1946), or rest on few events."""
        fit, critical = self._fit, np.array(self.critical_value(level))
        variance = np.maximum(variance, 0.0)
        if fit.variance.moments is not None and by_theta.size:
            part = ((by_theta @ fit.variance.cov) * by_theta).sum(axis=1) / variance
            df = np.nan_to_num(fit.variance.df(by_theta) / part.clip(0, 1) ** 2, nan=np.inf)
            critical = np.fmax(critical, t_quantile(level, df))
        skewed = half_widths(fit, by_theta, variance, normal_quantile(level))
        return np.fmax(critical * np.sqrt(variance), skewed)

    def is_unbounded(self, x: Floats) -> Mask:
        """Which rows' curves rest on an infinite coefficient, and so have no standard error."""
        if (limit := self._fit.spec.limit) is None:
            return np.zeros(len(x), bool)
        direction = limit.any_direction
        # A curve without jumps has no events to say which rows keep a hazard.
        centre = (self.basis[[0]] @ self.falls)[0] @ direction if self.basis.shape[0] else np.inf
        return abs(x @ direction[: x.shape[1]] - centre) > LEAK

    def covariance(self, first: Any, second: Any) -> Floats:
        """Row by row, of two sparse matrices of loads on the knots."""
        widths = np.diff(second.indptr)
        pairs = np.diff(first.indptr) * widths
        result = np.zeros(len(pairs))
        cuts = np.searchsorted(pairs.cumsum(), np.arange(PAIRS, pairs.sum(), PAIRS))
        for rows in np.split(np.arange(len(pairs)), cuts):
            row, within = spread(pairs[rows])
            i, j = np.divmod(within, widths[rows][row])
            i, j = i + first.indptr[rows][row], j + second.indptr[rows][row]
            terms = first.data[i] * second.data[j] * self.cov[first.indices[i], second.indices[j]]
            result[rows] = np.bincount(row, terms, len(rows))
        return result


def spread(sizes: Indices) -> tuple[Indices, Indices]:
    """For runs of these sizes laid end to end, each place's run and its position in it."""
    run = np.repeat(np.arange(len(sizes)), sizes)
    return run, np.arange(len(run)) - (sizes.cumsum() - sizes)[run]


def _choose_knots(candidates: Indices, intervals: Floats) -> Indices:
    """Closest together at both ends, where the relative errors change fastest."""
    size = min(KNOTS + int((intervals[:, 0] < intervals[:, 1]).sum()), MOST_KNOTS)
    if len(candidates) <= size:
        return candidates
    positions = (len(candidates) - 1) * np.sin(np.linspace(0, np.pi / 2, size)) ** 2
    return candidates[np.unique(positions.round().astype(np.intp))]


def _interpolation(matrix: Any, h: Floats, knots: Indices) -> tuple[Any, Floats]:
    """The basis, and the standard deviation of each value of h given those at the knots."""
    from scipy import sparse

    size = len(h)
    if len(knots) == size:
        return sparse.eye_array(size, format="csr"), np.zeros(size)
    # Each jump of exp(h) has, with the others held, the variance 1 / (information across it).
    scale, links = np.exp(h - h[-1]), sparse.triu(matrix, 1, "coo")
    weights = -links.data / (scale[links.row] * scale[links.col])
    far = links.col > links.row + 1
    across = covering(links.row[far], links.col[far], size, weights[far]).astype(float)
    across += np.bincount(links.col[~far], weights[~far], size)
    jumps = np.diff(scale, prepend=0.0)
    with np.errstate(divide="ignore"):
        clock = np.where(across * jumps**2 > 1e-12, 1 / across, jumps**2).cumsum()

    after = np.searchsorted(knots, np.arange(size))
    ends = np.r_[0.0, clock[knots], np.inf]
    since = clock - ends[after]
    towards = since / np.maximum(ends[after + 1] - ends[after], np.finfo(float).tiny)
    towards[knots] = 1.0
    rows, columns = np.tile(np.arange(size), 2), np.r_[after - 1, after]
    values = np.r_[1 - towards, towards]
    used = (columns >= 0) & (values > 0)
    rows, columns = rows[used], columns[used]
    values = values[used] * scale[knots[columns]] / scale[rows]
    basis = sparse.csr_array((values, (rows, columns)), (size, len(knots)))
    return basis, np.sqrt(since * (1 - towards)) / scale
