"""A stand-in for Cox's cure model in which events go on after the last one seen.

Its hazard is piecewise constant in log time, so past the last knot the susceptible have Pareto's
tail, S(t) = a t^-k, as in extreme-value estimates of cure (Escobar-Bach and Van Keilegom 2019,
JRSS B 81; Beirlant, Bladt and Van Keilegom 2026, Scandinavian Journal of Statistics 53). No tail is
heavier among those whose log time has a rising hazard, which the Weibull, gamma, log-normal,
log-logistic and Burr distributions all have. So its cure fraction is a lower bound, as that of
Cox's model is an upper one. This use of it is our own.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from icfast._typing import Floats
from icfast.inputs.cohort import Cohort
from icfast.models.build import build_model
from icfast.models.centres import count_events
from icfast.models.estimate import Jumps
from icfast.models.families import choose_family

MOST_PIECES = 12  # as a Hessian's cost grows with their square


def with_pareto_tail(cox: Any, jumps: Jumps, cohort: Cohort) -> tuple[Any, Cohort]:
    """That model, which has all of Cox's parameters, and the rows on its scale of time."""
    # Each piece has n^(2/3) of a stratum's n events, so both their number and their size grow.
    n_pieces = min(int(np.ceil((count_events(cohort) / cox.n_strata) ** (1 / 3))), MOST_PIECES)
    knots = _quantiles(jumps, cohort, np.arange(1, n_pieces) / n_pieces)
    first = knots.min() if len(knots) else jumps.intervals[:, 1].min()

    def moved(times: Any) -> Any:
        """Log time, from the first knot on."""
        if times is None:
            return None
        return np.minimum(times / first, 1.0) + np.log(np.maximum(times / first, 1.0))

    bounds = {name: moved(getattr(cohort, name)) for name in ("lower", "upper", "entry", "cutoff")}
    episodes = cohort.episodes and replace(cohort.episodes, start=moved(cohort.episodes.start))
    rows = replace(cohort, episodes=episodes, **bounds)
    choice, options = choose_family("piecewise", "ph"), {"knots": np.unique(moved(knots))}
    held = dict.fromkeys(np.array(cox.param_names)[cox.held].tolist(), 0.0)
    model = build_model(choice, rows, cox.encoding, options)
    return replace(model, scaling=cox.scaling, fixed=held), rows


@np.errstate(over="ignore")
def _quantiles(jumps: Jumps, cohort: Cohort, levels: Floats) -> Floats:
    """Of the fitted times of the events that are seen, in all strata, but for any at time 0.

    Each lies before the jump that holds it, so that the last piece has events. At the jump itself
    it would start with a cluster of them, as if they were dying away.
    """
    (start, stop), survival = jumps.intervals.T, np.exp(-np.exp(jumps.transformed))
    before = np.where(np.diff(jumps.strata, prepend=-1) > 0, 1.0, np.roll(survival, 1))
    order = np.argsort(start, kind="stable")
    start, mass = start[order], np.where(stop < np.inf, (before - survival).clip(0), 0.0)[order]
    censored = cohort.row_weights() * (cohort.upper == np.inf)
    lost = np.bincount(start.searchsorted(cohort.lower), censored, len(start) + 1)
    cumulative = np.cumsum(mass * lost[::-1].cumsum()[::-1][1:])  # by those who are still followed
    times = np.interp(levels * cumulative[-1], cumulative, start)
    return times[times > 0]
