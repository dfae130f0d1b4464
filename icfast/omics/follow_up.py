"""Residuals for carriers who were followed for longer than others at like risk.

In a case-cohort sample such carriers' scores vary more, as each one without an event stands for
more hazard. While events are few, k times the hazard makes an event k times as likely and the
residual of a subject without one k times as large. Under proportional hazards a row's curvature is
about its cumulative hazard, so the carriers' curvatures show k. This is our own derivation. A rare
feature may have no carrier without an event to show it: see `sampled_carriers`.
"""

from __future__ import annotations

import numpy as np

from icfast._typing import Floats, Indices, Mask

TINY = 1e-300


class FollowUp:
    """`band` puts the rows at like risk together."""

    def __init__(
        self, counts: Floats, has_event: Mask, band: Indices, slope: Floats, curvature: Floats
    ) -> None:
        self.counts, self.has_event = counts, has_event
        self.sign = np.sign(counts * ~has_event @ slope)  # of the residuals without an event
        used, cell = counts * (curvature > 0), 2 * band + has_event
        logs = np.log(np.maximum(curvature, TINY))
        means = np.bincount(cell, used * logs) / np.bincount(cell, used).clip(TINY)
        self.departures = np.where(used > 0, logs - means[cell], 0.0)

    def ratio(self, rows: Indices, x: Floats) -> float:
        """The k of a feature with these values.

        Rows are compared with others of their own outcome, so that more events do not raise it.
        A small p-value selects carriers without an event who have run little hazard, and an event
        cuts follow-up short. Either group thus understates k, and their evidence is added.
        """
        shares, outcome = x * x * self.counts[rows], self.has_event[rows]
        # A group that has no whole carrier says less.
        totals = np.bincount(outcome, shares, 2).clip((x * x).max(initial=TINY))
        return float(
            np.exp(np.sum(np.bincount(outcome, shares * self.departures[rows], 2) / totals))
        )

    def lengthened(self, k: float, residuals: Floats, log_mass: Floats) -> tuple[Floats, Floats]:
        """Histograms by band, under k times the hazard if that is more. Their means stay 0.

        Hardly anyone survives more hazard than their band's greatest, so no residual passes that.
        """
        if k <= 1:
            return residuals, log_mass
        own, mass = np.maximum(self.sign * residuals, 0.0), np.exp(log_mass)
        grown = np.minimum(k * own, own.max(axis=1, keepdims=True))
        before, after = ((mass * each).sum(axis=1, keepdims=True) + TINY for each in (own, grown))
        mass *= np.where(own > 0, 1.0, after / before)
        return residuals + self.sign * (grown - own), np.log(mass / mass.sum(axis=1, keepdims=True))
