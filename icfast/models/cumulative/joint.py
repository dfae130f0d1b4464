"""The log-likelihood in the baseline's jumps, then the coefficients, then the model's own.

With J the derivatives of the totals by the cumulative baseline, and M the model's information
about the totals, that about the baseline is J'MJ. It need not be formed: conjugate gradients take
only its products, and a Laplacian with one edge for each event preconditions them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from icfast._blocks import map_rows
from icfast._kernels.semiparametric import blocks
from icfast._kernels.semiparametric.laplacian import Laplacian
from icfast._kernels.semiparametric.spans import Spans
from icfast._typing import Floats, Mask
from icfast.inputs.cohort import Cohort
from icfast.models.cumulative.nodes import find_nodes
from icfast.models.cumulative.terms import HazardForm
from icfast.models.scaling import centred_offset, offset_centres
from icfast.models.semiparametric.likelihood import DAMPINGS, invert
from icfast.models.semiparametric.system import Selection, join_edges

BLOCK_SPANS = 8192  # whose temporaries stay in cache
THREADED_SPANS = 50_000
FEW_SPANS = 16  # an event's, whose pairs cost less than a solve's products
REDUCTION = 1e-4  # of a step's error, relative to its gain
LEAST_LINK = 1e-3  # in the preconditioner, relative to the information about the node


class CumulativeJoint:
    """Weights are relative to their mean, `unit`, which frees the tolerances of it."""

    def __init__(
        self,
        cohort: Cohort,
        form: HazardForm,
        scaling: Floats,
        n_strata: int,
        n_threads: int | None,
    ) -> None:
        self.form, self.n_threads, weights = form, n_threads, form.subjects.row_weights()
        cohort = cohort if form.rows is None else form.rows
        self.rows, self.scaling = cohort, scaling
        self.unit = float(weights[weights > 0].mean())
        self.subject_weights = weights / self.unit
        self.weights = self.subject_weights[form.totals.subject]
        self.nodes = find_nodes(cohort, form.totals, self.weights > 0)
        self.n_nodes, self.n_coef = len(self.nodes.starts), cohort.covariates.shape[1]
        self.ignored = np.union1d(self.nodes.certain, np.flatnonzero(self.weights == 0))
        rows = self.nodes.rows
        self.columns = np.empty((self.n_coef, len(rows)))
        for j, (centre, per_scale) in enumerate(scaling.T[: self.n_coef]):
            self.columns[j] = cohort.column(j)[rows]
            self.columns[j] -= centre
            self.columns[j] *= per_scale
        # The baseline is that of a typical event, so it stays in range if a coefficient runs away.
        events, typical = self.nodes.events, np.zeros(len(self.weights), bool)
        typical[events.total[(events.start > 0) | (not events.start.any())]] = True
        typical = typical[self.nodes.spans.total]
        self.centre = self.columns[:, typical].sum(axis=1) / max(typical.sum(), 1)
        self.columns -= self.centre[:, None]
        self.offset_centres = offset_centres(cohort, n_strata)
        offset = centred_offset(cohort, self.offset_centres)
        self.offset = None if offset is None else offset[rows]

    def __call__(
        self, params: Floats, held: Mask | None = None, ridge: float = 0.0
    ) -> CumulativePoint:
        """The expansion at `params`, less `ridge` |theta|^2 / 2; its steps leave `held` alone."""
        return CumulativePoint(self, params, held, ridge)

    def together(self, *tasks: Callable[[], Any]) -> list[Any]:
        """The results of independent passes over the spans, side by side if those are many."""
        if self.nodes.spans.size < THREADED_SPANS:
            return [task() for task in tasks]
        return map_rows(lambda k: tasks[k.start](), len(tasks), 1, self.n_threads)

    def risk(self, theta: Floats) -> Floats:
        """By span."""
        predictor = theta[: self.n_coef] @ self.columns
        if self.offset is not None:
            predictor += self.offset
        return np.exp(predictor, out=predictor)

    def select(self, params: Floats, *derivatives: Floats) -> Selection:
        """The nodes that jump and, given `derivatives` as `blocks.choose` takes them, should."""
        chosen = blocks.choose(params, self.nodes.starts, False, *derivatives)
        return Selection(*blocks.label_nodes(chosen, self.nodes.starts))

    def weigh(self, by_total: Floats) -> Floats:
        weighted = by_total * self.weights
        weighted[self.ignored] = 0.0
        return weighted

    def over_subjects(self, values: Floats) -> Floats:
        """The weighted sum along the first axis."""
        weights = self.subject_weights
        return weights @ values if weights.all() else weights[weights > 0] @ values[weights > 0]


class CumulativePoint:
    """A `Point` whose Newton step also chooses where the baseline jumps."""

    @np.errstate(all="ignore")  # an overflow leaves a point that is not finite
    def __init__(
        self, joint: CumulativeJoint, params: Floats, held: Mask | None, ridge: float
    ) -> None:
        self.joint, self.params, self.held, self.ridge = joint, params, held, ridge
        self.theta, self.value, self.rounding = params[joint.n_nodes :], -np.inf, 0.0
        cumulative = blocks.running_sums(params, joint.nodes.starts, False)
        if cumulative is None:
            return
        self.cumulative, self.risk = cumulative, joint.risk(self.theta)
        self.hazards = joint.nodes.spans.by_total(self.risk, cumulative)
        self.hazards[joint.nodes.certain] = np.inf
        self.terms = joint.form.terms(self.hazards, self.theta[joint.n_coef :])
        self.slope = joint.weigh(self.terms.by_total)
        self.curvature = joint.weigh(self.terms.curvature)
        if np.isfinite(self.slope.sum() + self.curvature.sum()):
            self.value = float(joint.over_subjects(self.terms.logp))
            self.value -= ridge * float(self.theta @ self.theta) / 2
            size = joint.over_subjects(1 + abs(self.terms.logp))
            self.rounding = 16 * float(np.finfo(float).eps * size)
            if self.terms.errors is not None:
                self.rounding += float(joint.over_subjects(self.terms.errors))

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value))

    @cached_property
    def by_span(self) -> Floats:
        """The derivatives by each span's linear predictor."""
        return self.joint.nodes.spans.by_span(self.risk, self.cumulative, self.slope)

    def second_derivatives(self) -> Floats:
        """By the coefficients: the part that comes from the curvature of each span's risk."""
        columns, total = self.joint.columns, np.zeros((self.joint.n_coef,) * 2)
        for k in range(0, columns.shape[1], BLOCK_SPANS):
            own = columns[:, k : k + BLOCK_SPANS]
            total += own * self.by_span[k : k + BLOCK_SPANS] @ own.T
        return total

    @cached_property
    def gradient(self) -> Floats:
        """By theta."""
        joint, by_own = self.joint, self.terms.by_own
        own = () if by_own is None else joint.over_subjects(by_own)
        return np.append(joint.columns @ self.by_span, own) - self.ridge * self.theta

    @cached_property
    @np.errstate(all="ignore")  # as in the point itself
    def edge_weights(self) -> Floats:
        """The information about each event's rise in the baseline, were its risk constant."""
        events = self.joint.nodes.events
        rise = self.cumulative[events.stop] - self.cumulative[events.start]
        return self.curvature[events.total] * (self.hazards[events.total] / rise) ** 2

    @property
    def slight_dampings(self) -> tuple[float, ...]:
        """Those that count as none at a maximum. Between two jumps that are as good as infinite, a
        mixture's likelihood is level to rounding, and may curve upwards."""
        return DAMPINGS[: 1 if self.terms.coupling is None else 2]

    def informed(self, by_total: Floats, by_own: Floats) -> tuple[Floats, Floats]:
        """The model's information about its totals and own parameters, times these changes."""
        image = self.curvature * by_total
        if self.terms.coupling is None:
            return image, by_own
        coupled, own = self.terms.coupling(by_total, by_own)
        return image + self.joint.weigh(coupled), self.joint.over_subjects(own)

    @np.errstate(all="ignore")  # an overflow fails the solve
    def newton_step(self) -> tuple[Floats, float, bool]:
        joint, step = self.joint, np.zeros(len(self.params))
        events, sums = joint.nodes.events, np.empty((joint.n_nodes, 2))
        sums[:, 0], sums[:, 1] = joint.together(
            lambda: joint.nodes.spans.by_node(self.risk, self.slope),
            lambda: _degrees(events.start, events.stop, self.edge_weights, joint.n_nodes),
        )
        system = CumulativeSystem(self, joint.select(self.params, sums, self.cumulative))
        gradient = np.append(blocks.gradient_by_label(sums, system.label), self.gradient)
        jumps = self.params[system.nodes]
        # Between nodes that no interval tells apart, the likelihood is linear. This ridge bounds
        # the step there to a few times the jumps, and vanishes at the maximum.
        ridge = abs(system.by_jump(gradient[: len(jumps)])) / (10 * (jumps + jumps.mean()))
        for damping in DAMPINGS:
            raised = damping * (abs(system.corner.diagonal()) + damping * events.size)
            corner = system.corner + np.diag(raised + self.ridge)
            inverse = invert(corner, self.held) if len(corner) else corner
            if inverse is None:
                continue
            matrix = system.matrix(corner, damping, ridge)
            found = matrix.constrained_step(gradient, jumps, False, inverse, REDUCTION)
            if found is not None and found[1] >= -self.rounding:
                step[system.nodes], step[joint.n_nodes :] = np.split(found[0], [len(jumps)])
                is_slight = damping in self.slight_dampings and found[1] <= self.rounding
                return step, found[1], damping == DAMPINGS[0] or is_slight
        return step, 0.0, False


class CumulativeSystem:
    """A point's information about theta and the baseline at the selected nodes."""

    def __init__(self, point: CumulativePoint, selection: Selection) -> None:
        joint, (self.nodes, self.starts, self.label) = point.joint, selection
        every, events = joint.nodes.spans, joint.nodes.events
        label, size = self.label, len(self.nodes)
        self.point, p, q = point, joint.n_coef, len(point.theta)
        start, stop = joint.together(*(partial(label.take, x) for x in (every.start, every.stop)))
        self.spans = Spans(start, stop, every.total, size, every.n_totals)
        self.edges = blocks.merge_pairs(events.start, events.stop, point.edge_weights, label)

        # Only these spans enter a product with the nodes' own block.
        first = 0 if point.terms.coupling else (point.curvature != 0).argmax()
        at = slice(np.searchsorted(every.total, first), None)
        parts = self.spans.start[at], self.spans.stop[at], every.total[at]
        self._curved, self._risk = Spans(*parts, size, every.n_totals), point.risk[at]

        terms = point.risk, point.cumulative[self.nodes], point.slope, joint.columns
        (by_coef, mixed), second = joint.together(
            partial(self.spans.by_columns, *terms), point.second_derivatives
        )
        # The totals' derivatives by theta.
        self.by_coef = by_coef if p == q else np.pad(by_coef, [(0, q - p), (0, 0)])
        self.border, self.corner = np.empty((q, size)), np.empty((q, q))
        for j, own in enumerate(np.eye(q)[:, p:]):
            image, self.corner[j, p:] = point.informed(self.by_coef[j], own)
            self.corner[j, :p] = self.by_coef[:p] @ image
            self.border[j] = self._curved.by_node(self._risk, image)
        self.border[:p] -= mixed
        self.corner[:p, :p] -= second
        self.corner = (self.corner + self.corner.T) / 2

    @cached_property
    def _gram(self) -> Floats | None:
        """J'MJ, if it is smaller than J. The products, which grow in number, then read no rows."""
        point, spans = self.point, self._curved
        if point.terms.coupling or len(self.nodes) ** 2 > 2 * spans.size:
            return None
        is_cheap = spans.size < FEW_SPANS * point.joint.nodes.events.size
        return spans.gram(self._risk, point.curvature) if is_cheap else None

    def by_jump(self, by_node: Floats) -> Floats:
        """Derivatives by the cumulative baseline, as those by its jumps."""
        later = np.append(by_node[::-1].cumsum()[::-1], 0.0)
        ends = np.append(np.flatnonzero(self.starts), len(by_node))
        return later[:-1] - later[ends[self.starts.cumsum(dtype=np.intp)]]

    def matrix(self, corner: Floats, damping: float, ridge: Floats | float = 0.0) -> Laplacian:
        """With `ridge`, and `damping` times their own size, added to the jumps' information."""
        point, size = self.point, len(self.nodes)
        still, each = np.zeros(len(corner) - point.joint.n_coef), np.arange(size)
        jumps = Spans(np.maximum(each - 1, 0) * (self.starts == 0), each, each, size, size)
        scale, ones = _degrees(*self.edges, size), np.ones(size)
        if not scale.all():  # no interval ends at such a node
            scale[scale == 0] = np.median(point.edge_weights) if len(point.edge_weights) else 1.0
        if point.terms.coupling is not None:  # which may curve upwards where events are certain
            scale = np.maximum(scale, LEAST_LINK**2 * np.median(scale))
        ridge = ridge + damping * scale

        def product(change: Floats) -> Floats:
            ridged = jumps.by_node(ridge, jumps.by_total(ones, change))
            if self._gram is not None:
                return np.einsum("ij,j", self._gram, change) + ridged
            image = point.informed(self._curved.by_total(self._risk, change), still)[0]
            return self._curved.by_node(self._risk, image) + ridged

        links = jumps.start[1:], each[1:], (ridge + LEAST_LINK * scale)[1:]
        first, second, weight = join_edges([self.edges, links])
        others = self.starts, self.border, corner, product, size - 1
        return Laplacian(np.zeros(size), first, second, weight, *others)


def _degrees(first: np.ndarray, second: np.ndarray, weights: Floats, size: int) -> Floats:
    return np.add(np.bincount(first, weights, size), np.bincount(second, weights, size))
