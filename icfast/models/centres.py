"""Centres: groups of rows with parameters of their own, as strata or as the levels of a factor.

With k such parameters and n events, the others have a bias of order k / n and a standard error of
order 1 / sqrt(n). So maximum likelihood serves while k^2 is below n (Portnoy 1988, Annals of
Statistics 16), and beyond that the centres count as *many*.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from icfast._typing import Floats, Indices
from icfast.inputs.cohort import Cohort
from icfast.inputs.design import MANY_LEVELS
from icfast.inputs.matrices import CodedMatrix
from icfast.models.base import Model

FEW_FOR_A_SHAPE = 10  # events in a stratum, up to which it says little of its baseline's shape
GLANCE = 256  # rows, which show that most columns are no indicators


class Centres(NamedTuple):
    codes: Indices  # of each row
    levels: range | list[int]  # where a factor's levels are in theta; empty for strata
    n_params: float = 0.0  # that they add

    def __str__(self) -> str:
        return "levels" if self.levels else "strata"


def of_strata(cohort: Cohort) -> Centres:
    assert cohort.strata is not None
    return Centres(cohort.strata, range(0))


def has_centres(cohort: Cohort) -> bool:
    X = cohort.covariates
    if cohort.strata is not None or isinstance(X, CodedMatrix):
        return True
    return bool(_indicators(cohort)) or any(_further_levels(cohort).values())


def with_indicators_coded(cohort: Cohort) -> Cohort:
    """With many adjacent columns that indicate disjoint groups held as the factor they are."""
    if isinstance(X := cohort.covariates, CodedMatrix) or not (levels := _indicators(cohort)):
        return cohort
    others = np.asfortranarray(np.delete(X, levels, axis=1))
    return replace(cohort, covariates=CodedMatrix(others, _codes(X, levels), levels))


def many_centres(model: Model, cohort: Cohort) -> Centres | None:
    """The strata or the widest factor, whichever has more parameters, if those are many.

    A centre without events is fitted at its limit, where it says nothing, so it does not count.
    """
    X, candidates = cohort.covariates, []
    if isinstance(X, CodedMatrix) and not _changes_level(cohort):
        events = events_by_centre(cohort, X.codes)
        candidates.append(Centres(X.codes, X.columns, np.count_nonzero(events) - 1.0))
    if levels := _transitions_levels(model, cohort):
        events = events_by_centre(cohort, levels.codes)
        candidates.append(levels)
    elif any((further := _further_levels(cohort)).values()):
        events = events_by_centre(cohort, np.zeros(len(cohort), np.intp))
        candidates = _with_further(candidates, model, cohort, further)
    if cohort.strata is not None:
        events = events_by_centre(cohort, cohort.strata)
        size = _strata_size(model, events)
        candidates.append(Centres(cohort.strata, range(0), size))
    if not candidates:
        return None
    centres = max(candidates, key=lambda each: each.n_params)
    if not centres.levels and jumps_can_move(model, cohort) and are_few(cohort, centres):
        return None
    return centres if centres.n_params > events.sum() ** 0.5 else None


def jumps_can_move(model: Model, cohort: Cohort) -> bool:
    """Whether a baseline's jumps can move to where changing covariates suit them. The jackknife
    would magnify that noise by more than the bias that it removes."""
    return not model.has_density and has_changes(cohort) and not is_right_censored(cohort)


def has_changes(cohort: Cohort) -> bool:
    """Whether some covariate differs between a subject's episodes."""
    if (episodes := cohort.episodes) is None:
        return False
    X, subject = episodes.X, episodes.subject
    return any(  # the first rows nearly always settle it
        (X[episodes.first[subject[:n]]] != X[:n]).any() for n in (GLANCE, len(X))
    )


def levels_by_predictor(model: Any, centres: Centres) -> dict[str, list[int]]:
    """The columns that are the centres' levels, in each predictor that has any."""
    has_further = bool(model.encoding.predictors)
    places = {b.name: at for b, at in model.layout.blocks()} if has_further else {}
    found = {
        name: [j - at.start for j in centres.levels if at.start <= j < at.stop]
        for name, at in (places or {"X": slice(0, model.n_coef)}).items()
    }
    return {name: columns for name, columns in found.items() if columns}


def are_few(cohort: Cohort, centres: Centres) -> bool:
    """Whether they are fewer than half their usual size. The bias, in standard errors, goes as the
    root of that ratio, so it is then slight however few their events."""
    sizes = np.bincount(centres.codes, cohort.subjects)
    sizes = sizes[events_by_centre(cohort, centres.codes) > 0]
    return bool(2 * len(sizes) * sizes.sum() < sizes @ sizes)


def outcomes_per_parameter(cohort: Cohort, centres: Centres) -> float:
    """Within the centres, beyond the first of each, which is compared with nothing.

    Every subject informs a centre's level, but only events inform the shape of its baseline. With
    one visit each the outcome is binary, and the rarer of its two values counts.
    """
    sizes = np.bincount(centres.codes, cohort.subjects)
    events = events_by_centre(cohort, centres.codes)
    outcomes = (sizes if centres.levels else events)[events > 0]
    if is_current_status(cohort):
        outcomes = np.minimum(events, sizes - events)
    return float((outcomes - 1).clip(0).sum() / centres.n_params)


def events_by_centre(cohort: Cohort, codes: Indices) -> Floats:
    return np.bincount(codes, _events(cohort)).astype(float)


def _events(cohort: Cohort) -> Any:
    events = cohort.upper < np.inf if cohort.died is None else (cohort.upper < np.inf) + cohort.died
    return events if cohort.subjects is None else events * cohort.subjects


def count_events(cohort: Cohort) -> float:
    return float(_events(cohort).sum())


def is_multistate(cohort: Cohort) -> bool:
    return cohort.cause is not None or cohort.exit is not None


def is_current_status(cohort: Cohort) -> bool:
    start = cohort.origin if cohort.entry is None else cohort.entry
    return bool(np.all((cohort.lower <= start) | (cohort.upper == np.inf)))


def is_nearly_current_status(cohort: Cohort) -> bool:
    """Whether the events found after a first visit are too few to count: under the root of all."""
    return count_later_events(cohort) ** 2 < count_events(cohort)


def count_later_events(cohort: Cohort) -> float:
    """Those found after a first visit, which alone are known to have come after some time."""
    start = cohort.origin if cohort.entry is None else cohort.entry
    return count_events(replace(cohort, upper=np.where(cohort.lower > start, cohort.upper, np.inf)))


def is_right_censored(cohort: Cohort) -> bool:
    return bool(np.all((cohort.lower == cohort.upper) | (cohort.upper == np.inf)))


def _indicators(cohort: Cohort, n_each: int = 1) -> range:
    """The longest run of disjoint indicator columns, if they could be many centres with this
    number of parameters each."""
    X, longest = cohort.covariates, range(0)
    if X.shape[1] + 1 < MANY_LEVELS or cohort.episodes is not None:
        return longest
    (binary,) = np.nonzero(((X[:GLANCE] == 0) | (X[:GLANCE] == 1)).all(axis=0))
    n_params = n_each * len(binary)
    if len(binary) + 1 < MANY_LEVELS or n_params**2 <= np.sum(cohort.upper < np.inf):
        return longest
    run, latest = range(0), np.full(len(cohort), -1)  # the last column in which each row has a 1
    for j in binary:
        is_one = X[:, j] == 1
        if np.count_nonzero(X[:, j]) > np.count_nonzero(is_one):
            continue
        start = max(run.start, latest[is_one].max(initial=-1) + 1) if j == run.stop else j
        run, latest[is_one] = range(start, j + 1), j
        longest = max(longest, run, key=len)
    return longest if len(longest) + 1 >= MANY_LEVELS else range(0)


def _codes(X: Floats, levels: range) -> Indices:
    codes = np.zeros(len(X), np.intp)
    for code, j in enumerate(levels, 1):
        codes[X[:, j] == 1] = code
    return codes


def _transitions_levels(model: Any, cohort: Cohort) -> Centres | None:
    """A factor among the covariates of a multi-state model, with its levels in each transition."""
    if not is_multistate(cohort):
        return None
    codes, positions = None, list[int]()
    for block, at in model.layout.blocks():
        X = cohort.predictors.get(block.name, cohort.X)
        if levels := _indicators(replace(cohort, covariates=X), len(cohort.predictors)):
            codes = _codes(X, levels) if codes is None else codes
            positions += [at.start + j for j in levels]
    return None if codes is None else Centres(codes, positions, float(len(positions)))


def _further_levels(cohort: Cohort) -> dict[str, range]:
    """The indicators among the covariates of cure, which never change, and of the shape."""
    rows = {name: replace(cohort, covariates=X) for name, X in cohort.predictors.items()}
    if "cure" in rows:
        rows["cure"].episodes = None
    return {name: _indicators(each, 1 + len(rows)) for name, each in rows.items()}


def _with_further(
    factors: list[Centres], model: Any, cohort: Cohort, further: dict[str, range]
) -> list[Centres]:
    """A factor that is in several predictors is one set of centres."""
    for block, at in model.layout.blocks():
        if columns := further.get(block.name):
            codes, levels = _codes(block.of(cohort), columns), [at.start + j for j in columns]
            size = np.count_nonzero(events_by_centre(cohort, codes)) - 1.0
            same = [each for each in factors if np.array_equal(each.codes, codes)]
            factors = [*factors, Centres(codes, levels, size)]
            factors += [Centres(codes, [*f.levels, *levels], f.n_params + size) for f in same]
    return factors


def _changes_level(cohort: Cohort) -> bool:
    """A factor that changes between a subject's episodes, such as a period, makes no groups."""
    if (episodes := cohort.episodes) is None:
        return False
    return bool((episodes.covariates.codes != cohort.covariates.codes[episodes.subject]).any())


def _strata_size(model: Model, events: Floats) -> float:
    """The number of parameters that the strata add. A monotone curve through m events has of the
    order of m^(1/3) (Groeneboom and Wellner 1992)."""
    if (count := np.count_nonzero(events)) < 2:
        return 0.0
    if model.has_density:
        return float((count - 1) * (np.count_nonzero(~model.is_effect) // model.n_strata))
    return float(np.cbrt(events).sum())
