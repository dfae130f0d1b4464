"""The scores of effects that drift with time, in strata that have baselines of their own.

A drift's information is what the other parameters leave of it. They are fitted to the same rows, so
they take too much, the more so the more of them there are. Each subject's part is therefore found
with an adjustment that leaves the subject out, to first order in its leverage H (Stone 1977, JRSS B
39): its curvature W becomes W + 2 W H W.

A sandwich gains half that proportion, as in the correction of Kauermann and Carroll (2001, JASA
96). Were each score corrected, their total would leave the span of a few clusters' scores.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from icfast._blocks import map_rows
from icfast._kernels.families.links import Link
from icfast._typing import Floats, Indices
from icfast.distributions.links import STANDARD
from icfast.inference.scores import NEGLIGIBLE, Adjusted, adjustment, generalised_inverse
from icfast.models.fitted import Fitted
from icfast.models.link_scale import LinkRows, LinkTerms, broken_lines, choose_knots, jump_bounds

BLOCK_CELLS = 1 << 16
MOST_KNOTS = 6  # in a baseline that is free to bend


def drifts_by_stratum(
    fit: Fitted, link: Link, strata: list[Indices]
) -> tuple[list[tuple[Indices, Adjusted]], float]:
    """Each stratum's rows and their part of the test, and the typical factor by which leverage
    raised the information. The fit is a maximum of the likelihood."""
    p, weights = fit.spec.n_coef, fit.cohort.row_weights()
    each = [
        _Stratum(fit, link, s, rows, weights[rows]) for s, rows in enumerate(strata) if len(rows)
    ]
    both = np.sum([own.within @ own.information @ own.within.T for own in each], axis=0)
    drifts = adjustment(both, np.arange(2 * p) >= p)
    variance = generalised_inverse(both[:p, :p])[0]
    parts = [(own.rows, own.adjusted(drifts, variance)) for own in each]
    plain = (drifts @ both @ drifts.T).diagonal()
    raised = np.sum([part.information.diagonal() for _, part in parts], axis=0)
    is_known = plain > NEGLIGIBLE * abs(both.diagonal()[p:])
    return parts, float(np.median(raised[is_known] / plain[is_known])) if is_known.any() else 1.0


class _Stratum:
    """Its parameters are the coefficients, then their drifts, then its baseline's."""

    def __init__(
        self, fit: Fitted, link: Link, stratum: int, rows: Indices, weights: Floats
    ) -> None:
        self.fit, self.link, self.rows, self.weights = fit, link, rows, weights
        cohort, spec = fit.cohort, fit.spec
        effect = spec.effect(cohort.X[rows], fit.estimate.theta[: spec.n_coef])
        effect *= spec.coef_scale[0] / spec.scaling[1, 0]
        effect += 0.0 if cohort.offset is None else cohort.offset[rows]
        self.bounds, self.slope = self._bounds(stratum, effect)
        self.knots, self.effect = choose_knots(self.bounds, MOST_KNOTS), effect * self.slope

        def by_interval(design: Floats, terms: LinkTerms, at: slice) -> Floats:
            return np.sum((design * weights[at]) @ terms.times(design).mT, axis=1)

        self.untruncated, *windows = np.sum(self._map(by_interval), axis=0)
        self.information = self.untruncated + sum(windows)
        self.within = adjustment(
            self.information, np.arange(len(self.information)) < 2 * spec.n_coef
        )

    def adjusted(self, drifts: Floats, variance: Floats) -> Adjusted:
        """`drifts` adjusts them for the coefficients, which have this `variance`."""
        p, matrix = len(variance), drifts @ self.within
        inverse = self.within[:p].T @ variance @ self.within[:p]
        # Truncation leaves the baseline's level all but free, where a first-order step would fail.
        inverse[2 * p :, 2 * p :] += generalised_inverse(self.untruncated[2 * p :, 2 * p :])[0]
        sampled = self.fit.cohort.sampling_weights

        def work(design: Floats, terms: LinkTerms, at: slice) -> tuple[Floats, Floats]:
            leverage = np.einsum("kipn,ljpn->kiljn", design, inverse @ design)
            leverage *= 1.0 if sampled is None else sampled[self.rows[at]]
            curved = terms.times(tested := matrix @ design)
            moved = np.einsum("kiljn,ljpn->kipn", leverage, curved)
            added = np.sum((moved * self.weights[at]) @ curved.swapaxes(2, 3), axis=(0, 1))
            return added, terms.scores(tested)

        added, scores = zip(*self._map(work), strict=True)
        information = matrix @ self.information @ matrix.T + 2 * np.sum(added, axis=0)
        alone = self.information.diagonal()[p : 2 * p]
        return Adjusted((rows := np.hstack(scores)) @ self.weights, information, alone, rows)

    def _map(self, work: Callable[[Floats, LinkTerms, slice], Any]) -> list[Any]:
        """Calls `work` with each block's `LinkRows.design` and terms."""
        fit = self.fit

        def run(at: slice) -> Any:
            x, effect = fit.spec.standardise(fit.cohort.X[self.rows[at]]).T, self.effect[at]

            def moves(h: Floats) -> Floats:
                if not fit.spec.is_linear:
                    return np.vstack([x * self.slope, x * h, broken_lines(h, self.knots)])
                # An accelerated model's shape stretches its effects too.
                stretched = h + effect if fit.model == "aft" else h
                return np.vstack([x * self.slope, x * h, np.ones(len(h)), stretched])

            own = LinkRows(self.link, self.bounds[..., at])
            terms = own.terms(effect)
            if len(lost := self.rows[at][~np.isfinite(terms.gradient).all(axis=(0, 1))]):
                raise ValueError(
                    f"The fit makes {fit.cohort.name_rows(lost)} too unlikely to compute with, so "
                    "it is far from the data. Check those rows, and see fit.plot_residuals()."
                )
            return work(own.design(moves), terms, at)

        block = max(BLOCK_CELLS // (2 * fit.spec.n_coef), 256)
        return map_rows(run, len(self.rows), block, fit.n_threads)

    def _bounds(self, stratum: int, effect: Floats) -> tuple[Floats, float]:
        """`LinkRows.bounds`, and the slope of z in the linear predictor."""
        fit, rows, slope = self.fit, self.rows, 1.0
        if fit.estimate.jumps is not None:
            return jump_bounds(fit.estimate.jumps, stratum, fit.cohort, rows), slope
        cohort = fit.cohort.take(rows)
        d: Any = fit.spec.distribution(fit.estimate, cohort)
        if fit.model == "aft":  # an effect on log time acts on z through the stratum's shape
            slope = -np.ravel(getattr(d, "shape", 1.0) if d.positive else 1 / d.sigma)[0]
        times = np.array(
            [t for t in (*cohort.observed_bounds(), *cohort.window()) if t is not None]
        )
        with np.errstate(divide="ignore"):
            z = STANDARD[self.link].inverse_cumulative_hazard(d.cumulative_hazard(times))
        z[1::2] = np.where(times[1::2] == np.inf, np.inf, np.maximum(z[::2], z[1::2]))
        return (z - slope * effect).reshape(-1, 2, len(rows)), slope
