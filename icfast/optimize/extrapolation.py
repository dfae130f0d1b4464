"""An evaluator that reaches nearby points from one pass over the rows, and a sample of them.

With T the second-order Taylor polynomial about the point of that pass, and s a sample's
log-likelihood on the scale of the whole,

    l(theta) = T[l](theta) + s(theta) - T[s](theta),

apart from the sample's error in the third-order terms. The sample is a control variate, as in
Bardenet, Doucet and Holmes (2017, JMLR 18).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from icfast._kernels.base.quadratic import Quadratic, relative_size
from icfast._typing import Floats


class Extrapolation:
    """Passes over all the rows only where the information would otherwise err by `tolerance`.

    That error is about the distance from the last pass, times the sample's relative error. The
    latter is read off the information's diagonal, so it shows an outlier or a rare covariate.
    """

    def __init__(
        self,
        whole: Callable[[Floats], Quadratic],
        sample: Callable[[Floats], Quadratic],
        tolerance: float = math.inf,
    ) -> None:
        self.tolerance = tolerance
        self._whole, self._sample, self._sample_error = whole, sample, 0.0  # until it is known
        self.last_pass: tuple[Floats, Quadratic] | None = None
        self._sampled: Quadratic | None = None  # at the same point

    def __call__(self, theta: Floats, order: int = 2, every: int = 1) -> Quadratic:
        """As an `Evaluator`, but always of all the rows and to the second order."""
        if self.last_pass is not None:
            distance = relative_size(theta - self.last_pass[0], theta)
            if distance * self._sample_error < self.tolerance:
                found = self._extrapolated(*self.last_pass, theta)
                if distance * self._sample_error < self.tolerance:
                    return found
        self.last_pass, self._sampled = (theta, self._whole(theta)), None
        return self.last_pass[1]

    @np.errstate(all="ignore")  # the driver rejects a point that is not finite
    def _extrapolated(self, centre: Floats, known: Quadratic, theta: Floats) -> Quadratic:
        before = self._sampled = self._sampled or self._sample(centre)
        after, step = self._sample(theta), theta - centre
        # `rounding` is a sum over rows, so its ratio is that of the samples' weights.
        scale = known.rounding / before.rounding
        gradient = known.gradient - scale * before.gradient
        information = known.information - scale * before.information
        self._sample_error = abs(information.diagonal() / known.information.diagonal()).max()
        fall = (information * step).sum(axis=1)  # not BLAS, whose threads would spin against ours
        rise = (gradient - fall / 2) @ step + scale * (after.value - before.value)
        return Quadratic(
            known.value + rise,
            known.rounding,
            gradient - fall + scale * after.gradient,
            information + scale * after.information,
        )
