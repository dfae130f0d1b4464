"""The coefficient of a rare feature that is not refitted, in closed form.

Its score is taken as a Poisson count of jumps with the same three cumulants, of which O are seen
and E expected. In units of 1 / jump, the first Newton step is O / E - 1 and the maximum log(O / E).
Pooled by inverse variances, the step inflates large effects. The logarithm gives false hits, as a
study's weight then grows with its O. The square root stabilises the variance (Bartlett 1936, JRSS
Supplement 3). So the coefficient is 2 (sqrt(O / E) - 1), which agrees with both near 0.

A meta-analysis sums coef / se^2, which is z^2 / coef for the z of the p-value. Were its mean not 0
under the null, many studies would add up to a false hit. So where O < E, the coefficient is scaled
to make it 0. This is our own derivation.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from icfast._typing import Floats
from icfast.omics.tails import SMALLEST_Z, log_tail

EXPECTED = np.geomspace(1e3, 1e-6, 145)  # at which the factor is found


def poisson_step(step: Floats, z: Floats, jump: Floats) -> Floats:
    """`jump` is the score's third cumulant over its second. Where it is 0, the step stands."""
    coef, at = step.copy(), np.flatnonzero(abs(step * jump) > 0)
    if len(at):
        excess = step[at] * jump[at]
        expected = (z[at] / excess) ** 2
        factor = np.where(excess < 0, np.interp(expected**-0.5, *_factors()), 1.0)
        coef[at] *= factor * _bend(excess, expected)
    return coef


def _bend(excess: Floats, expected: Floats | float) -> Floats:
    """The coefficient over the step, O / E - 1. Below E, a half is added to both (Haldane 1956)."""
    excess = np.where(excess < 0, excess.clip(-1) / (1 + 0.5 / expected), excess)
    return 2 / (1 + np.sqrt(1 + excess))


@cache
@np.errstate(all="ignore")
def _factors() -> tuple[Floats, Floats]:
    """E^-1/2, and the factor there."""
    from scipy.special import gammaln, ndtri_exp, xlogy

    factors = [1.0]
    for expected in EXPECTED:
        seen = np.arange(np.ceil(expected + 8 * np.sqrt(expected) + 8))
        chance = np.exp(seen * np.log(expected) - expected - gammaln(seen + 1))
        z, excess = (seen - expected) / np.sqrt(expected), seen / expected - 1
        gain = xlogy(seen, seen / expected) - seen + expected
        tail = log_tail(z, gain, np.log1p(excess), seen, 1.0)
        z = np.where(abs(z) > SMALLEST_Z, ndtri_exp(tail), z)
        terms = chance * z**2 / (excess * _bend(excess, expected))
        factors.append(-terms[excess < 0].sum() / terms[excess > 0].sum())
    return np.r_[0.0, EXPECTED**-0.5], np.array(factors)
