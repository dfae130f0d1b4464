"""What maximising a likelihood takes and gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from icfast._typing import Floats, Indices


class Control(NamedTuple):
    """The user's settings for the optimiser; None leaves the choice to the model."""

    init: Mapping[str, float] | None = None
    max_iter: int | None = None
    tol: float | None = None
    ridge: float | None = None  # not the user's: a penalty under which a limit is approached

    def limits(self, **defaults: Any) -> dict[str, Any]:
        """As keywords of `maximize`."""
        if self.max_iter is not None:
            defaults["max_iter"] = self.max_iter
        if self.tol is not None:
            defaults["tolerance"] = self.tol
        return defaults


DEFAULTS = Control()


class Jumps(NamedTuple):
    """A fitted nonparametric baseline: the intervals that hold probability, by stratum and time."""

    intervals: Floats  # (k, 2)
    transformed: Floats  # the baseline after each interval, on the link's scale
    strata: Indices
    degenerates_at: float | None = None  # when a curve ends, if that is before most subjects enter
    solution: tuple[Indices, Floats] | None = None  # the likelihood's non-zero jumps, unless loaded
    interpolates: bool = True  # False puts each interval's probability at its upper end
    skipped: Indices | None = None  # by stratum, how often its curve reaches 0 before it starts
    centre: float = 0.0  # what the likelihood took from every linear predictor for that `solution`


class JumpInformation(NamedTuple):
    """The observed information about `Jumps.transformed`; 0 where that is infinite."""

    matrix: Any  # sparse (k, k)
    border: Floats  # (k, parameters): between it and theta
    scores: Callable[[], Any]  # gives a sparse (subjects, k), unweighted
    # Multiplies a change by any further information, which a frailty spreads too widely to hold.
    coupled: Callable[[Floats], Floats] | None = None


class Restricted(NamedTuple):
    """The restricted likelihood of a frailty's sd; see `inference.frailty_sd`."""

    sds: Floats  # in order
    logliks: Floats
    squared_errors: Floats  # of each group's predicted effect, averaged over it


class GroupEffects(NamedTuple):
    """What each group's rows say of its frailty, in the units of the standardised predictor.

    The arrays are empty for a fit that was saved without them.
    """

    mean: Floats
    variance: Floats  # beyond the first-order effect of the parameters' errors
    slopes: Floats  # (groups, parameters): the mean's derivatives by theta
    theta: Floats  # at which these hold
    likelihood_ratio: float | None  # twice the gain over no frailty, unless its size is fixed
    n_groups: int
    restricted: Restricted | None = None  # if the sd is imprecise

    def withheld(self) -> GroupEffects:
        none = self.mean[:0]
        restricted = self.restricted and self.restricted._replace(squared_errors=none)
        return self._replace(mean=none, variance=none, slopes=none, restricted=restricted)

    def at(self, theta: Floats, groups: Indices) -> Floats:
        """These groups' means under parameters nearby."""
        return self.mean[groups] + self.slopes[groups] @ (theta - self.theta)


class Boundary(NamedTuple):
    """For intervals, where parameters have bounds. Any number of them may be at or near those."""

    cov: Floats  # of theta, with those held; empty if there are none
    steps: Floats  # (those, 2, parameters): the changes in theta as each moves up, and down
    fall: float  # in the log-likelihood after a step, unless the bound came first
    parts: Floats  # (those, 2): the proportion of that fall which each step causes
    are_rates: bool  # or else slopes of a logarithm, whose effects multiply


class Estimate(NamedTuple):
    """Everything that was fitted. `theta` is standardised, and `cov` its inverse information."""

    theta: Floats
    cov: Floats
    loglik: float
    n_iter: int
    jumps: Jumps | None = None
    effects: GroupEffects | None = None
    boundary: Boundary | None = None

    def at(self, theta: Floats) -> Estimate:
        """With other parameters, such as a posterior draw, for predictions."""
        return self._replace(theta=theta)


class NotConverged(Exception):
    """No maximum was reached. Whoever holds the rows has the model diagnose why."""

    def __init__(
        self,
        theta: Floats,
        likelihood: Any = None,
        *,
        falling: bool = False,
        cause: str = "",
        hint: str = "",
    ) -> None:
        self.theta, self.likelihood = theta, likelihood  # in whose parameterisation theta is
        self.falling = falling  # the best curve has events becoming rarer with time
        # A family's own diagnosis, for when the rows show no other. Truncation overrules a hint.
        self.cause, self.hint = cause, hint
        self.perfect: Floats | None = None  # a theta that fits every row perfectly, if one is found
