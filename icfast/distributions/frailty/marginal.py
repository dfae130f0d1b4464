"""The distribution of a subject from a new group: S(t) is the mean over b of S(t | b).

This is the population survival function of Duchateau and Janssen (2008).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from icfast._blocks import map_rows
from icfast._kernels.base.row_model import RowModel
from icfast._kernels.frailty.groups import GroupedRows
from icfast._typing import Floats, Mask, UserData
from icfast.distributions.base import Distribution
from icfast.distributions.evaluation import SMALLEST
from icfast.distributions.frailty.density import Frailty
from icfast.distributions.frailty.quadrature import TO_ROUNDING, draw, integrate

FAR = 1e50  # the hazard at this time stands for its limit
BLOCK = 2048  # values, each with about a hundred nodes


class Marginal(Distribution):
    """As `Fit.distribution` gives it for a frailty model.

    `conditional` turns the kernel's `inputs` into their distribution, and the frailty adds to the
    first of them. Derivatives are by those inputs, then by the frailty's standard deviation.
    """

    def __init__(
        self,
        kernel: RowModel,
        conditional: Callable[[Floats], Distribution],
        inputs: Floats,
        frailty: Frailty,
    ) -> None:
        self.kernel, self.conditional, self.frailty = kernel, conditional, frailty
        self._values = {f"input {k}": values for k, values in enumerate(inputs)}
        self._batch_shape, central = inputs.shape[1:], conditional(inputs)
        self.positive, self._kinks = central.positive, central._kinks

    def __repr__(self) -> str:
        return f"Marginal({self._given_frailty(0.0)!r}, {self.frailty})"

    def sample(
        self,
        size: int | Sequence[int] | None = None,
        lower: UserData = None,
        upper: UserData = None,
        rng: Any = None,
        *,
        n_threads: int | None = None,
    ) -> Floats:
        """Draw T given ``lower < T <= upper``, each with a frailty of its own."""
        lower, upper, shape = self._sample_window(size, lower, upper, n_threads)
        rng = np.random.default_rng(rng)
        if (lower == self._origin).all() and (upper == np.inf).all():
            b = self.frailty.sample(shape, rng)
        else:
            columns = self._columns(lower, upper, shape)
            parts = np.array_split(columns, 1 + columns.shape[1] // BLOCK, axis=1)
            b = np.concatenate([draw(self._grouped(part), rng) for part in parts]).reshape(shape)
        return self._given_frailty(b).sample(shape, lower, upper, rng, n_threads=n_threads)

    def _given_frailty(self, b: Floats | float) -> Distribution:
        first, *others = self._inputs()
        return self.conditional(np.array(np.broadcast_arrays(first + b, *others)))

    def _always_happens(self) -> Mask | bool:
        return self._given_frailty(0.0)._always_happens()

    def _panel_edges(self, t: Floats) -> Floats:
        """Those given the central and the extreme frailties, as a marginal quantile is slow."""
        if (t == np.inf).any():
            return super()._panel_edges(t)
        sd = abs(self.frailty.sd)  # b exceeds the extreme with a probability below exp(-40)
        extreme = np.log1p(9 * sd + 40 * sd**2) if self.frailty.is_gamma else 9 * sd
        edges = [self._given_frailty(b)._panel_edges(t) for b in (-extreme, 0.0, extreme)]
        return np.sort(np.vstack([*edges, t]), axis=0)

    def _hazard(self, t: Floats) -> Floats:
        """At the origin, a hazard of 0 or infinity is so whatever the frailty."""
        hazard = super()._hazard(np.clip(t, SMALLEST if self.positive else -FAR, FAR))
        if (t == self._origin).any():
            central = self._given_frailty(0.0)._hazard(t)
            hazard = np.where((t == self._origin) & np.isin(central, (0, np.inf)), central, hazard)
        return hazard

    def _columns(self, lower: Floats, upper: Floats, shape: tuple[int, ...]) -> Floats:
        return np.array(
            [np.broadcast_to(x, shape).ravel() for x in (lower, upper, *self._inputs())]
        )

    def _grouped(self, columns: Floats) -> GroupedRows:
        return self.frailty.rows(self.kernel, columns[0].copy(), columns[1].copy(), columns[2:])

    def _log_prob(
        self, lower: Floats, upper: Floats, order: int = 0, n_threads: int | None = None
    ) -> tuple[Floats, ...]:
        shape = self._broadcast(lower=lower, upper=upper)
        columns = self._columns(lower, upper, shape)
        parts = map_rows(
            lambda rows: self._terms(columns[:, rows], order), columns.shape[1], BLOCK, n_threads
        )
        terms = (np.moveaxis(np.concatenate(k, axis=-1), -1, 0) for k in zip(*parts, strict=True))
        return tuple(term.reshape(shape + term.shape[1:]) for term in terms)

    def _terms(self, columns: Floats, order: int) -> list[Floats]:
        """With the values on the last axis. Survival near 1 comes from the risk, which is exact."""
        terms = self._integrals(columns, order)
        if len(near_one := np.flatnonzero((columns[1] == np.inf) & (terms[0] > -0.1))):
            early = columns[:, near_one]
            early[0], early[1] = self._origin, early[0].copy()
            log_risk, *slopes = self._integrals(early, order)
            risk = np.where(early[1] > self._origin, np.exp(log_risk), 0.0)
            own, odds = [np.log1p(-risk)], risk / (1 - risk)
            if order == 2:
                slopes[1] += (1 + odds) * slopes[0] * slopes[0][:, None]
            own += [np.where(risk > 0, -odds * slope, 0.0) for slope in slopes]
            for term, part in zip(terms, own, strict=True):
                term[..., near_one] = part
        return terms

    def _integrals(self, columns: Floats, order: int) -> list[Floats]:
        rows, m = self._grouped(columns), self.kernel.n_params
        rule = integrate(rows, TO_ROUNDING)
        terms = [rule.log_integrals + self.frailty.log_constant()[0]]
        if order == 0:
            return terms
        nodes = rule.nodes()
        u, own = nodes.u, self.frailty.by_sd(nodes.u)
        by_node = np.where(nodes.weights > 0, rows.terms(rule.grids, order, len(u)), 0.0)
        gradient = np.vstack([by_node[1 : 1 + m], u * by_node[1] + own[0]])
        terms.append(nodes.mean(gradient))
        if order == 2:
            centred, (j, k) = nodes.centred(gradient), np.tril_indices(m)
            hessian = np.empty((m + 1, m + 1, len(u)))
            hessian[j, k] = hessian[k, j] = by_node[1 + m :]
            hessian[m, :m] = hessian[:m, m] = u * hessian[0, :m]
            hessian[m, m] = u * hessian[m, 0] + own[1]
            terms.append(nodes.mean(hessian + centred * centred[:, None]))
        return terms
