"""A fitted nonparametric baseline: from the likelihood's parameters, and to and from a file."""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._kernels.families.links import Link
from icfast._kernels.semiparametric import blocks
from icfast._typing import Floats, Indices
from icfast.distributions.jump_table import JumpTable
from icfast.distributions.links import STANDARD
from icfast.distributions.nonparametric import NonparametricDistribution
from icfast.inputs.cohort import Cohort
from icfast.models.estimate import Jumps
from icfast.models.semiparametric.likelihood import JointLikelihood
from icfast.models.state import Section, spell_infinities

FEW = 0.1  # of a stratum's subjects, who may enter and have the event before its curve starts


@np.errstate(divide="ignore")
def fitted_jumps(joint: JointLikelihood, params: Floats, link: Link, positive: bool) -> Jumps:
    support, sizes = joint.support, params[: joint.n_nodes]
    nodes = np.flatnonzero((sizes != 0) | (support.starts.view(bool) & joint.first_is_free))
    levels = blocks.running_sums(sizes, support.starts, joint.first_is_free)
    if joint.link == link and (joint.first_is_free or link == Link.LOGISTIC):
        levels = joint.transform(levels, params[joint.n_nodes :])[0][nodes]
    else:
        hazard = np.exp(levels[nodes]) if joint.first_is_free else levels[nodes]
        levels = STANDARD[link].inverse_cumulative_hazard(hazard)
    transformed = np.full(len(support.final), np.inf)
    with_jumps = np.flatnonzero(~support.final)[nodes - 1]
    if joint.offset_centres is not None:
        levels = levels - joint.offset_centres[support.strata[with_jumps]]
    transformed[with_jumps] = levels
    kept = support.final.copy()
    kept[with_jumps] = True
    intervals, strata = support.intervals.compress(kept, axis=0), support.strata[kept]
    transformed = transformed[kept]
    # A stratum without information has its events anywhere.
    if len(empty := np.flatnonzero(np.bincount(strata, minlength=support.n_strata) == 0)):
        at, anywhere = np.searchsorted(strata, empty), [0.0 if positive else -np.inf, np.inf]
        intervals = np.insert(intervals, at, anywhere, axis=0)
        transformed, strata = np.insert(transformed, at, np.inf), np.insert(strata, at, empty)
    return Jumps(intervals, transformed, strata, None, (nodes, sizes[nodes]), centre=joint.centre)


def jump_sizes(joint: JointLikelihood, jumps: Jumps) -> Floats:
    """The likelihood's own parameters for these jumps: the inverse of `fitted_jumps`."""
    support, sizes, levels = joint.support, np.zeros(joint.n_nodes), jumps.transformed
    if joint.offset_centres is not None:
        levels = levels + joint.offset_centres[jumps.strata]
    is_finite = np.isfinite(levels)
    if not joint.first_is_free:  # they are then cumulative hazards
        levels = np.exp(levels) if joint.link == Link.EXTREME else np.logaddexp(0.0, levels)
    before = np.where(np.roll(is_finite, 1), np.roll(levels, 1), 0.0)  # an infinity ends each curve
    ends, strata = jumps.intervals[is_finite, 1], jumps.strata[is_finite]
    known = support.strata[~support.final] + 1j * support.intervals[~support.final, 1]
    # The rows may have been through text since.
    nodes = 1 + known[:-1].searchsorted(strata + 1j * (ends - 1e-12 * abs(ends)))
    rises = levels[is_finite] - before[is_finite]
    sizes[nodes] = np.where(rises == 0, 1e-20, rises)  # a jump may be lost in its level's rounding
    return sizes


def early_ends(jumps: Jumps) -> Indices:
    """The jumps at which a curve reaches 0 although subjects of its stratum enter later."""
    return np.flatnonzero((jumps.transformed[:-1] == np.inf) & (np.diff(jumps.strata) == 0))


def choose_starts(jumps: Jumps, cohort: Cohort, link: Link) -> Jumps:
    """With delayed entry, the curve falls to 0 whenever the first few to enter all have the event.

    It then starts after them, as theirs says nothing of the rest (Lai and Ying 1991, Annals of
    Statistics 19). A curve that still ends before most subjects enter is marked degenerate.
    """
    if cohort.entry is None or not len(early := early_ends(jumps)):
        return jumps
    d = nonparametric_distribution(jumps, link, True, np.zeros(1), cohort.strata, cohort.entry)
    strata, weights = d.table.strata, np.bincount(d._segment, cohort.weights, len(d.table.last))
    totals = np.bincount(strata, weights)
    so_far = weights.cumsum() - (totals.cumsum() - totals)[strata]
    skipped = np.bincount(strata, so_far < FEW * totals[strata]).astype(np.intp)
    covered = so_far[d.table.first_segment(np.arange(len(totals))) + skipped].sum()
    end = None if 2 * covered >= totals.sum() else float(jumps.intervals[early, 1].max())
    return jumps._replace(degenerates_at=end, skipped=skipped if skipped.any() else None)


def describe_ends(jumps: Jumps) -> list[str]:
    """Lines for the printout, on curves that delayed entry cuts short."""
    early = early_ends(jumps)
    strata, times = jumps.strata[early], jumps.intervals[early, 1]
    rank = np.arange(len(early)) - np.searchsorted(strata, strata)
    skipped = rank < (0 if jumps.skipped is None else jumps.skipped[strata])
    some, lines = "in some strata, " * bool(jumps.strata[-1]), []
    if skipped.any():
        lines.append(
            f"{some}survival is given no event by {times[skipped].max():g}: all who entered "
            "earlier may have had one by then"
        )
    if not skipped.all():
        lines.append(
            f"{some}survival reaches 0 at {times[~skipped].min():g}, before the last entry"
        )
    return lines


def nonparametric_distribution(
    jumps: Jumps,
    link: Link,
    positive: bool,
    shift: Floats,
    strata: Indices | None,
    entry: Floats | None = None,
) -> NonparametricDistribution:
    """A row that entered after its stratum's curve had reached 0 gets the curve from then on."""
    lower, upper = jumps.intervals.T.copy()
    starts = np.where(jumps.interpolates & (upper < np.inf) & (lower > -np.inf), lower, upper)
    table = JumpTable(link, starts, upper, jumps.transformed, jumps.strata)
    segment = table.first_segment(strata)
    if entry is not None:
        segment = table.segment_after(entry, segment)
    elif jumps.skipped is not None:
        segment = segment + jumps.skipped[0 if strata is None else strata]
    return NonparametricDistribution(table, positive, shift, segment)


def write_jumps(jumps: Jumps) -> dict[str, Any]:
    """The curve alone. The likelihood's own form of it is found again from the rows, if needed."""
    return {
        "steps_by_stratum": np.bincount(jumps.strata).tolist(),
        "lower": spell_infinities(jumps.intervals[:, 0]),
        "upper": spell_infinities(jumps.intervals[:, 1]),
        "heights": spell_infinities(jumps.transformed),
        "degenerates_at": jumps.degenerates_at,
        "interpolates": jumps.interpolates,
        "skipped": None if jumps.skipped is None else jumps.skipped.tolist(),
    }


def read_jumps(saved: Section, n_strata: int) -> Jumps:
    size, counts = len(saved.typed("heights", list)), saved.typed("steps_by_stratum", list)
    if len(counts) != n_strata or not all(type(n) is int and n > 0 for n in counts):
        raise ValueError("steps_by_stratum must have a positive count for each stratum.")
    if sum(counts) != size:
        raise ValueError("the jumps do not match the model.")
    lower, upper, values = (saved.with_infinities(k, size) for k in ("lower", "upper", "heights"))
    strata = np.repeat(np.arange(len(counts)), counts)
    within = strata[1:] == strata[:-1]
    if (
        (lower > upper).any()
        or (within & (upper[1:] < upper[:-1])).any()
        or (values[np.append(~within, True)] < np.inf).any()
    ):
        raise ValueError("each stratum's jumps must be in order, and end at infinity.")
    ends = None if saved.values["degenerates_at"] is None else saved.number("degenerates_at")
    skipped = None
    if saved.values["skipped"] is not None:
        skipped = saved.array("skipped", n_strata).astype(np.intp)
        if ((skipped < 0) | (skipped >= np.bincount(strata, values == np.inf))).any():
            raise ValueError("skipped must leave each stratum a curve.")
    interpolates = saved.typed("interpolates", bool)
    return Jumps(np.c_[lower, upper], values, strata, ends, None, interpolates, skipped)
