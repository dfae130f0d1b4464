"""The profile likelihood of the coefficients, pl(b) = max over the baseline's jumps of l(b, jumps).

Its scores are the efficient scores, and its curvature is the information about b (Murphy and van
der Vaart 2000, JASA 95). So it serves every analysis as a parametric likelihood does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from icfast._blas import quiet_blas
from icfast._kernels.base.quadratic import Quadratic
from icfast._kernels.families.links import Link
from icfast._kernels.semiparametric import blocks
from icfast._kernels.semiparametric.rows import Term
from icfast._typing import Floats, Indices, Mask
from icfast.distributions.links import LINKS
from icfast.inputs.cohort import Cohort
from icfast.models.estimate import DEFAULTS, Control, Estimate, JumpInformation, NotConverged
from icfast.models.expansion import Expansion
from icfast.models.likelihood import SubjectLikelihood, group_totals
from icfast.models.semiparametric.information import jump_information
from icfast.models.semiparametric.jumps import jump_sizes
from icfast.models.semiparametric.likelihood import JointLikelihood, JointPoint
from icfast.models.semiparametric.maximise import hold_in_joint, maximise, only_jumps_drift
from icfast.models.semiparametric.scores import Projection
from icfast.models.working import Design
from icfast.optimize.newton import Optimum, maximize

FAR_STEPS = 40
FAR_TOLERANCE = 1e-10


class ProfileLikelihood(SubjectLikelihood):
    """`known` is the joint solution at some coefficients, from which the others are found."""

    def __init__(self, cohort: Cohort, joint: JointLikelihood, known: Floats | None) -> None:
        self.cohort, self.joint, self.n_threads = cohort, joint, joint.n_threads
        self._known = known
        self._projection: Projection | None = None
        self._is_far = False

    def go_far(self) -> None:
        """Prepare for coefficients that are as good as infinite.

        The baseline would have to follow them out of range, so it is kept at the typical row.
        """
        self._is_far = True

    def _centre(self, theta: Floats) -> None:
        joint, predictor = self.joint, self.joint.predictor(theta)
        closed = (joint.lower > 0) & (joint.upper < joint.n_nodes)
        if len(typical := predictor[closed] if closed.any() else predictor):
            joint.centre_on(float(np.median(typical).round()))

    def _maximise_far(self, start: Floats, held: Mask | None) -> Optimum[JointPoint]:
        """From the last solution, and to full precision, as the slopes out there are tiny."""
        self._centre(start)
        control = Control(max_iter=FAR_STEPS, tol=FAR_TOLERANCE)
        if self._known is not None:
            warm = np.append(self._known[: self.joint.n_nodes], start)
            optimum = maximize(partial(self.joint, held=held), warm, **control.limits())
            if optimum.converged or only_jumps_drift(optimum.point):
                return optimum
        return maximise(self.joint, start, held, control)

    def maximise(
        self, start: Floats | None = None, held: Mask | None = None, control: Control = DEFAULTS
    ) -> Optimum[JointPoint]:
        """Over the jumps, and the coefficients that are not held; or `NotConverged`."""
        if not self._is_far or start is None:
            optimum = maximise(self.joint, start, held, control)
        else:
            optimum = self._maximise_far(start, held)
        self._known = optimum.params
        self._projection = Projection(optimum.point) if self.joint.n_coef else None
        return optimum

    def projection(self, theta: Floats) -> Projection:
        """At the best baseline for these coefficients."""
        if self._known is None or not np.array_equal(self._known[self.joint.n_nodes :], theta):
            self.maximise(theta, np.ones(len(theta), bool))
        if self._projection is None:
            assert self._known is not None
            self._projection = Projection(self.joint(self._known))
        return self._projection

    def __call__(self, theta: Floats, order: int = 2) -> Quadratic:
        projection, unit = self.projection(theta), self.joint.unit
        point, information = projection.point, np.empty((0, 0))
        if order == 2:
            with quiet_blas(len(self.cohort) * len(theta)):
                information = unit * projection.information()
        gradient = unit * point.of_coef.gradient
        return Quadratic(unit * point.value, unit * point.rounding, gradient, information)

    def pointwise(self, theta: Floats) -> Floats:
        return self._by_row(self.projection(theta).point.terms[Term.LOGP])

    def scores(self, theta: Floats) -> Floats:
        if not len(theta):
            return np.empty((len(self.cohort), 0))
        return self._by_row(self.projection(theta).scores().T)

    def score_products(self, theta: Floats, weights: Floats | None) -> Floats:
        joint = self.joint
        if weights is not None or self.cohort.weights is not None:
            weights = (1.0 if weights is None else weights[joint.support.rows]) / joint.weights**2
        with quiet_blas(len(self.cohort) * len(theta)):
            return self.projection(theta).outer(weights)

    def score_totals(self, theta: Floats, groups: Indices) -> Floats:
        totals = np.zeros((len(theta), groups.max(initial=-1) + 1))
        own = group_totals(self.projection(theta).scores().T, None, groups[self.joint.support.rows])
        totals[:, : own.shape[1]] = self.joint.unit * own
        return totals

    def working_design(self, theta: Floats) -> Design:
        cohort, joint, terms = self.cohort, self.joint, self.projection(theta).point.terms
        slope = self._by_row(terms[[end.gradient for end in joint.ends]].sum(axis=0))
        curvature = abs(self._by_row(terms[[end.diagonal for end in joint.ends]].sum(axis=0)))
        return Design.of_profile(cohort, joint.scaling, slope, curvature, self.n_threads)

    def profile(self, estimate: Estimate, j: int, held: Mask) -> Callable[[float], float]:
        return hold_in_joint(self.joint, self.projection(estimate.theta).point.params, j, held)

    def expansion(self, model: Any, estimate: Estimate) -> Expansion | None:
        from icfast.models.semiparametric.expansion import expand

        return expand(model, estimate, self.cohort, self.n_threads)

    def jump_information(self, kind: str, estimate: Estimate) -> JumpInformation:
        assert estimate.jumps is not None
        projection = self.projection(estimate.theta)
        return jump_information(projection, estimate.jumps, LINKS[kind], len(self.cohort))

    def bias_sums(self, theta: Floats) -> Floats | None:
        joint, point = self.joint, self.projection(theta).point
        label = joint.select(point.params).label
        if joint.link == Link.EXTREME:
            rows = np.exp(point.transformed), joint.risk(theta), joint.weights
            return joint.unit * blocks.bias_sums(joint.lower, joint.upper, label, *rows)
        sums = np.zeros((3, label[-1] + 1))
        for end in joint.ends[:2]:  # under odds, a diagonal term is the logistic density there
            at, own = label[end.nodes], point.terms[end.diagonal]
            columns = own + point.terms[Term.EDGE], 2 * own**2 / joint.weights, own
            sums += [np.bincount(at, column, sums.shape[1]) for column in columns]
        return joint.unit * sums.T

    def completed(self, estimate: Estimate) -> Estimate:
        assert estimate.jumps is not None
        best, saved = self.projection(estimate.theta).point, jump_sizes(self.joint, estimate.jumps)
        # With entry, several sets of jumps may fit as well, and the errors must be of those saved.
        with np.errstate(all="ignore"):
            is_as_good = self.joint(np.append(saved, estimate.theta)).value > best.value - 1e-6
        sizes = saved if is_as_good else best.params[: self.joint.n_nodes]
        solution = np.flatnonzero(sizes), sizes[sizes != 0]
        jumps = estimate.jumps._replace(solution=solution, centre=self.joint.centre)
        return estimate._replace(jumps=jumps)

    def difference_from(self, estimate: Estimate) -> str | None:
        """The likelihood knows only the order of the times, so their scale is compared too."""
        try:
            difference = super().difference_from(estimate)
        except NotConverged:
            return "their likelihood has no maximum"
        assert estimate.jumps is not None
        ends = np.unique(self.joint.support.intervals)
        saved = estimate.jumps.intervals[np.isfinite(estimate.jumps.intervals)]
        latest = max(saved, key=abs, default=0.0)
        if (
            difference
            or not latest
            or any(math.isclose(end, latest) for end in _near(ends, latest))
        ):
            return difference
        return "their times are on another scale"

    def _by_row(self, weighted: Floats) -> Floats:
        """A row that has no weight or no information gets zeros."""
        values = np.zeros((len(self.cohort), *weighted.shape[1:]))
        values[self.joint.support.rows] = (weighted.T / self.joint.weights).T
        return values


def _near(ends: Floats, time: float) -> Floats:
    at = np.searchsorted(ends, time)
    return ends[max(at - 1, 0) : at + 1]
