"""A floor under a feature's information, from the subjects' scores.

Where parameters of shape are all but undetermined, adjusting for them by the observed information
can take nearly all of a feature's, by chance. The outer product of the scores has the same mean
(Berndt, Hall, Hall and Hausman 1974), and no adjustment leaves less of it than least squares does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._typing import Floats, Mask
from icfast.inference.scores import generalised_inverse
from icfast.models.expansion import inner_products

MOST_TAKEN = 0.5  # of the information; a normal model's scale takes less, however large the effect


def is_doubtful(information: Any, before: Any) -> Mask:
    """Whether an adjustment took so much that the scores must bear it out."""
    return information < (1 - MOST_TAKEN) * before


def unflattened(information: Any, variance: Any, shown: Any, is_robust: bool) -> tuple[Any, Any]:
    """For a likelihood that is flat at the null, but not along the whole way to its maximum.

    The variance is that `shown` by the squared scores, if a number, and a step takes half of that.
    """
    growth = 1.0 if is_robust else np.fmax(shown / information, 1.0)
    return np.fmax(information, (1 - MOST_TAKEN) * shown), variance * growth


class SquaredScores:
    """`scores` are the null parameters', as stacked matrices of (parameters, rows)."""

    def __init__(self, scores: list[Any], weights: Floats) -> None:
        self.weights, self.weighted = weights, [part * weights for part in scores]
        self.inverse = generalised_inverse(inner_products(self.weighted, scores))[0]

    def unexplained(self, own: Floats) -> float:
        """The sum of squares of a feature's scores, less their regression on the others."""
        cross = np.concatenate([part @ own for part in self.weighted])
        return float(self.weights @ own**2 - cross @ self.inverse @ cross)
