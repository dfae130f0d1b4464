"""The likelihood of groups that share a frailty w = exp(b), by their rows' cumulative hazards:

    l_g = log E[exp(-w A_g) product over events i of (1 - exp(-w D_i))],

less the same for the windows. A_g totals the hazard up to the lower bounds, and D_i is that within
an event's interval (Zeng, Gao and Lin 2017, Biometrika 104). If subjects are truncated one by
one, A_g counts from their entry, and each window with a cutoff is an event of negative power.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.distributions.frailty.density import Frailty
from icfast.distributions.frailty.proportional import exponential_kernel
from icfast.distributions.frailty.quadrature import draw, integrate
from icfast.inputs.cohort import Cohort
from icfast.models.cumulative.subjects import Bounds, subject_totals
from icfast.models.cumulative.terms import HazardForm, HazardTerms
from icfast.models.frailty.groups import Groups
from icfast.models.frailty.shared import Moments

LEAST = 1e-100  # stands for a hazard of 0, whose logarithm could not be differentiated


class Factors(NamedTuple):
    """Those of one integrand, by group: that of all its event-free time, then each event's."""

    totals: slice  # those that they are made of
    of_total: Indices
    multiples: Floats  # how many times each of the totals counts in its factor's hazard
    is_event: Mask
    powers: Floats
    starts: Indices  # of the groups

    @classmethod
    def of(cls, parts: list[Bounds], group: Indices, counts: Floats) -> Factors:
        """The first part's probabilities, divided by those of any second."""
        of_event = np.concatenate([group[part.events] for part in parts])
        first = np.append(0, (1 + np.bincount(of_event, minlength=group[-1] + 1)).cumsum())
        places, order = of_event + 1, np.argsort(of_event, kind="stable")
        places[order] += np.arange(len(order))
        is_event, powers = np.zeros(first[-1], bool), np.ones(first[-1])
        of_total, multiples = [], []
        for part, own in zip(parts, np.split(places, [len(parts[0].events)]), strict=False):
            signed = part.sign / parts[0].sign * counts
            is_event[own], powers[own] = True, signed[part.events]
            of_total += [first[group], own]
            multiples += [signed, np.ones(len(own))]
        totals = slice(parts[0].before.start, parts[-1].within.stop)
        return cls(
            totals, np.concatenate(of_total), np.concatenate(multiples), is_event, powers, first
        )

    def pool(self, by_total: Floats) -> Floats:
        weighted = self.multiples * by_total[self.totals]
        return np.asarray(np.bincount(self.of_total, weighted, len(self.powers)), float)

    def share(self, by_factor: Floats) -> Floats:
        """The transpose of `pool`."""
        return self.multiples * by_factor[self.of_total]


class Integral:
    """One for each group, with its derivatives by the factors' hazards and by sd."""

    @np.errstate(all="ignore")
    def __init__(self, factors: Factors, by_total: Floats, frailty: Frailty) -> None:
        from scipy.sparse import csc_array

        hazards, (is_event, powers, starts) = factors.pool(by_total), factors[3:]
        is_open = ~is_event | (hazards == np.inf)
        hazards = np.where(is_event, np.where(is_open, 1.0, hazards), np.maximum(hazards, LEAST))
        bounds = (~is_event).astype(float), np.where(is_open, np.inf, 1.0)
        rows = frailty.rows(exponential_kernel(), *bounds, np.log(hazards)[None], powers, starts)
        self.factors, self.rows, self.rule = factors, rows, integrate(rows)
        self.logp = self.rule.log_integrals + frailty.log_constant()[0]
        self.nodes = nodes = self.rule.nodes()

        # Matrices of nodes by factors, of the derivatives by a factor's log hazard.
        sizes, first = (x.repeat(np.diff(starts)) for x in (nodes.sizes, nodes.starts))
        ends = np.append(0, sizes.cumsum())
        at = np.arange(ends[-1]) + (first - ends[:-1]).repeat(sizes)
        terms = np.nan_to_num(rows.terms(self.rule.grids, 2, ends[-1])[1:], False, 0.0, 0.0, 0.0)
        shape, self._per_hazard = (len(nodes.u), len(powers)), powers / hazards
        self._slopes, self._curves = (csc_array((term, at, ends), shape) for term in terms)

        mean_slope, (by_sd, self._sd_curve) = nodes.weights @ self._slopes, frailty.by_sd(nodes.u)
        self.by_hazard = self._per_hazard * mean_slope
        curvature = self._per_hazard * (mean_slope - nodes.weights @ self._curves) / hazards
        self.curvature = np.where(is_open | (curvature * powers < 0), 0.0, curvature)
        self._by_sd = np.where(nodes.weights > 0, nodes.u * (self._slopes @ powers) + by_sd, 0.0)
        self.by_sd = nodes.mean(self._by_sd)

    @cached_property
    def _with_sd(self) -> tuple[Floats, Floats, Indices]:
        """The mean second derivatives by sd and each hazard, and by sd twice; factors' groups."""
        nodes, starts = self.nodes, self.factors.starts
        crossed = self._per_hazard * ((nodes.weights * nodes.u) @ self._curves)
        twice = nodes.u**2 * (self._curves @ self.factors.powers) + self._sd_curve
        group = np.arange(len(starts) - 1).repeat(np.diff(starts))
        return crossed, nodes.mean(np.where(nodes.weights > 0, twice, 0.0)), group

    def reweighting(self, by_hazard: Floats, by_sd: float) -> Floats:
        """How these changes move each node's weight."""
        change = self._slopes @ (self._per_hazard * by_hazard) + by_sd * self._by_sd
        return self.nodes.weights * self.nodes.centred(change)

    def coupling(self, by_hazard: Floats, by_sd: float) -> tuple[Floats, Floats]:
        """As `HazardTerms` has it."""
        moved, (crossed, twice, group) = self.reweighting(by_hazard, by_sd), self._with_sd
        own = self.nodes.total(moved * self._by_sd) + by_sd * twice
        own += np.bincount(group, crossed * by_hazard)
        return -(self._per_hazard * (moved @ self._slopes) + by_sd * crossed), -own


class GroupHazards:
    """The totals of a cohort's groups, and their terms when called."""

    def __init__(self, cohort: Cohort, is_gamma: bool, truncates_subjects: bool) -> None:
        self.groups, self.is_gamma = Groups.of(cohort), is_gamma
        rows, starts = cohort.take(self.groups.rows), self.groups.starts
        totals, spanned, bounds = subject_totals(rows, not truncates_subjects)
        group = np.arange(len(starts) - 1).repeat(np.diff(starts))
        integrands = [bounds] if truncates_subjects else [[own] for own in bounds]
        self.factors = [Factors.of(own, group, rows.row_counts()) for own in integrands]
        totals = totals._replace(subject=self.groups.codes[group[totals.subject]])
        self.form = HazardForm(self.groups.subjects, totals, self, spanned)

    def integrals(self, by_total: Floats, sd: float) -> list[Integral]:
        return [Integral(each, by_total, Frailty(sd, self.is_gamma)) for each in self.factors]

    def moments(
        self, by_total: Floats, sd: float, changes: Iterable[tuple[Floats, Floats]]
    ) -> Moments:
        """With slopes by each of these changes in the totals and in sd, of which sd's is last."""
        part = Integral(self.factors[0], by_total, Frailty(sd, self.is_gamma))
        moved = (part.reweighting(part.factors.pool(change), own[0]) for change, own in changes)
        covariances = np.transpose([part.nodes.total(part.nodes.u * each) for each in moved])
        nodes = part.nodes
        mean, variance = nodes.mean(nodes.u), nodes.mean(nodes.centred(nodes.u) ** 2)
        return Moments(*map(self.groups.by_code, Moments.of(mean, variance, sd, covariances)))

    def draw(
        self, totals: Callable[[], Floats], sd: float, rng: np.random.Generator, given_rows: bool
    ) -> Floats:
        """As `GroupLikelihood.draw_frailties`."""
        if not given_rows and len(self.factors) == 1:
            return Frailty(sd, self.is_gamma).sample(len(self.groups.subjects), rng)
        part = self.integrals(totals(), sd)[0 if given_rows else 1]
        return self.groups.by_code(draw(part.rows, rng))

    def __call__(self, by_total: Floats, own: Floats) -> HazardTerms:
        parts = self.integrals(by_total, own[0])

        def combine(pair: Callable[[Integral], tuple[Floats, Floats]]) -> tuple[Floats, Any]:
            """By total and by group: the first integral's, less any second's."""
            by_factor, by_group = zip(*map(pair, parts), strict=True)
            signed = list(zip((1.0, -1.0), parts, by_factor, by_group, strict=False))
            shared = np.concatenate([sign * part.factors.share(x) for sign, part, x, _ in signed])
            return shared, self.groups.by_code(np.sum([sign * y for sign, _, _, y in signed], 0))

        def coupling(change: Floats, by_own: Floats) -> tuple[Floats, Floats]:
            image, by_sd = combine(lambda p: p.coupling(p.factors.pool(change), by_own[0]))
            return image, by_sd[:, None]

        slopes, by_sd = combine(lambda part: (part.by_hazard, part.by_sd))
        curvature, logp = combine(lambda part: (part.curvature, part.logp))
        errors = self.groups.by_code(np.sum([part.rule.errors for part in parts], axis=0))
        return HazardTerms(logp, slopes, curvature, by_sd[:, None], coupling, errors)
