"""Integrals over a standard normal u for each stratum.

They are by Gauss-Hermite quadrature, on nodes that follow each stratum's posterior (Liu and Pierce
1994, Biometrika 81). The information is the posterior mean of that given u, less the posterior
covariance of the scores (Louis 1982, JRSS B 44).
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np

from icfast._typing import Floats


class Nodes(NamedTuple):
    """(nodes, strata)"""

    u: Floats
    log_weights: Floats

    @classmethod
    def around(cls, mean: Floats, sd: Floats, n_nodes: int) -> Self:
        z, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
        u, log_weights = mean + sd * z[:, None], np.log(weights / weights.sum()) + z**2 / 2
        return cls(u, log_weights[:, None] + np.log(sd) - u**2 / 2)


class Posterior:
    """From the strata's log-likelihoods `given` u, which are (nodes, strata)."""

    def __init__(self, nodes: Nodes, given: Floats) -> None:
        joint = nodes.log_weights + given
        self.u, self.logliks = nodes.u, np.logaddexp.reduce(joint)
        self.log_mass = joint - self.logliks
        self.mass = np.exp(self.log_mass)

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and standard deviation of each stratum's u."""
        mean = (self.mass * self.u).sum(axis=0)
        return mean, np.sqrt((self.mass * (self.u - mean) ** 2).sum(axis=0))

    def centred(self, scores: Floats) -> Floats:
        """(parameters, nodes, strata), less their means."""
        return scores - (scores * self.mass).sum(axis=1, keepdims=True)

    def lost_information(self, centred: Floats, weights: Floats | float = 1.0) -> Floats:
        """What not knowing u costs, summed over strata of these weights."""
        return np.einsum("jqs,kqs->jk", centred * self.mass * weights, centred)
