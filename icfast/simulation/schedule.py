"""When subjects are seen, and so the cells into which an event time can fall."""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._typing import Floats, UserData
from icfast.distributions.base import Distribution
from icfast.distributions.parameters import brief, require
from icfast.inputs.numbers import as_floats


class Schedule:
    """Planned visits, after an optional period in which events are timed exactly.

    With k visits there are always k + 2 cells: the exact period, the gap that ends at each visit,
    and the time beyond the last one. A cell is empty if there is no exact period, or if its
    visit is missing or lies within that period.

    Parameters
    ----------
    visits : array_like
        Rising times: shape (k,) if shared, or (n, k) with NaN where a subject has fewer.
    exact_until : float or array_like of shape (n,), optional
        Events up to this time are observed exactly.

    Examples
    --------
    >>> import icfast
    >>> schedule = icfast.Schedule(visits=[2, 4, 7], exact_until=1.0)
    >>> schedule.cell_probs(icfast.Exponential(0.2)).round(3)
    array([0.181, 0.148, 0.221, 0.203, 0.247])
    """

    def __init__(self, visits: UserData = (), exact_until: UserData = None) -> None:
        visits = np.array(as_floats(visits, "visits"), ndmin=1)
        if visits.ndim > 2:
            raise ValueError(f"visits must have shape (k,) or (n, k); got {visits.shape}.")
        require(~np.isinf(visits).any(axis=-1), "visits", "finite, with NaN for no visit")
        rising = ~(visits < np.fmax.accumulate(visits, axis=-1)).any(axis=-1)
        require(rising, "visits", "in rising order, which numpy.sort gives")
        visits.flags.writeable = False
        self._visits = visits
        self._exact_until = None
        if exact_until is not None:
            until = np.array(as_floats(exact_until, "exact_until"))
            require(~np.isnan(until), "exact_until", "a time; the origin means no exact period")
            if until.ndim > 1 or (until.ndim and visits.shape[:-1] not in ((), until.shape)):
                raise ValueError(
                    f"exact_until has shape {until.shape} and visits {visits.shape}. Give one "
                    "time, or one for each subject."
                )
            until.flags.writeable = False
            self._exact_until = until[()]

    @property
    def visits(self) -> Floats:
        """The visit times, as given."""
        return self._visits

    @property
    def exact_until(self) -> Floats | None:
        """The end of the exact period, or None."""
        return self._exact_until

    def __repr__(self) -> str:
        exact = "" if self.exact_until is None else f", exact_until={brief(self.exact_until)}"
        return f"Schedule(visits={brief(self.visits)}{exact})"

    def edges(self, positive: bool = True) -> Floats:
        """The k + 3 limits of the cells, along the last axis, from the origin to infinity.

        The origin is 0 for `positive` times and -inf otherwise. An empty cell has equal limits.
        """
        origin = 0.0 if positive else -np.inf
        until = origin if self.exact_until is None else self.exact_until
        advice = "at least 0 for a family on positive times"
        if (self.visits < origin).any():
            require(~(self.visits < origin).any(axis=-1), "visits", advice)
        require(np.asarray(until >= origin), "exact_until", advice)
        rows = self.visits.shape[:-1] or np.shape(until)
        edges = np.empty((self.visits.shape[-1] + 3, *rows))  # a contiguous run for each limit
        edges[0], edges[1], edges[-1] = origin, until, np.inf
        for k, visit in enumerate(self.visits.T, start=2):
            np.fmax(edges[k - 1], visit, out=edges[k, ...])
        return edges.T

    def cell_probs(
        self, d: Distribution, entry: UserData = None, cutoff: UserData = None
    ) -> Floats:
        """The probability of each cell, along the last axis.

        Parameters
        ----------
        d : Distribution
            Shared, or with one row a subject.
        entry, cutoff : array_like, optional
            Only subjects with ``entry < T <= cutoff`` are in the study.
        """
        entry, cutoff = read_window(d, entry, cutoff)
        edges = self.edges(d.positive)
        shape = subject_shape(d, edges, entry, None)
        # Cells come first, so that NumPy's inner loops run over the subjects.
        edges = np.moveaxis(np.broadcast_to(edges, (*shape, edges.shape[-1])), -1, 0)
        edges = np.clip(edges, entry, cutoff, out=np.empty(edges.shape))
        lower, upper = edges[:-1], edges[1:]
        empty = lower == upper
        (probs,) = d._log_prob(np.where(empty, d._origin, lower), np.where(empty, np.inf, upper))
        probs[empty] = -np.inf
        # Scaled by the largest cell, as a window far in a tail has a probability that underflows.
        largest = probs.max(axis=0)
        require(largest > -np.inf, "(entry, cutoff]", "a window in which events can happen")
        probs -= largest
        np.exp(probs, out=probs)
        probs /= probs.sum(axis=0)
        return np.moveaxis(probs, 0, -1)

    def realistic(
        self,
        size: int,
        jitter: UserData = 0.0,
        missed: UserData = 0.0,
        dropout: UserData = 0.0,
        rng: Any = None,
    ) -> Schedule:
        """Each subject's own version of this schedule, drawn without regard to the event.

        Parameters
        ----------
        size : int
            The number of subjects.
        jitter : float or array_like of shape (size,)
            Each visit moves uniformly by up to this much either way, but never across time 0.
        missed : float or array_like of shape (size,)
            The probability of missing each visit.
        dropout : float or array_like of shape (size,)
            The probability of leaving for good before each visit.
        rng : numpy.random.Generator or int, optional

        Examples
        --------
        >>> import icfast
        >>> plan = icfast.Schedule([3, 6, 9, 12])
        >>> plan.realistic(500, jitter=0.5, missed=0.1, dropout=0.05, rng=1).visits.shape
        (500, 4)
        """
        rows = self.edges(positive=False).shape[:-1]
        if not isinstance(size, int | np.integer) or size < 0 or rows not in ((), (size,)):
            raise ValueError(f"size must be the whole number of subjects; got {size!r}.")
        jitter = _per_subject(jitter, "jitter", size, np.finfo(float).max, "finite and at least 0")
        missed = _per_subject(missed, "missed", size, 1.0, "a probability")
        dropout = _per_subject(dropout, "dropout", size, 1.0, "a probability")
        rng = np.random.default_rng(rng)
        shape = (size, self.visits.shape[-1])
        visits = self.visits + np.minimum(jitter, abs(self.visits)) * rng.uniform(-1, 1, shape)
        visits[rng.random(shape) < missed] = np.nan
        leaves = (rng.random(shape) < dropout) & ~np.isnan(self.visits)
        visits[np.logical_or.accumulate(leaves, axis=1)] = np.nan
        return Schedule(np.sort(visits, axis=1), self.exact_until)


def read_window(d: Distribution, entry: UserData, cutoff: UserData) -> tuple[Floats, Floats]:
    """The truncation window ``(entry, cutoff]``, in one shape; a missing end is open."""
    if not isinstance(d, Distribution):
        raise ValueError(
            f"d must be a distribution, such as icfast.Weibull(1.5, 4) or fit.distribution(X); "
            f"got {type(d).__name__}."
        )
    entry, cutoff = as_floats(entry, "entry"), as_floats(cutoff, "cutoff")
    d._broadcast(entry=entry, cutoff=cutoff)
    entry, cutoff = np.broadcast_arrays(np.fmax(entry, d._origin), np.fmin(cutoff, np.inf))
    require(entry < cutoff, "cutoff", "later than entry and than the origin")
    return entry, cutoff


def subject_shape(d: Distribution, edges: Floats, entry: Floats, size: Any) -> tuple[int, ...]:
    """The shape of a cohort, on which the distribution, schedule and window must agree."""
    return d._sample_shape(size, schedule=edges[..., 0], entry=entry)


def _per_subject(given: UserData, name: str, size: int, limit: float, demand: str) -> Floats:
    values = as_floats(given, name)
    if values.shape not in ((), (size,)):
        raise ValueError(f"{name} must be one number or {size}; got shape {values.shape}.")
    require((values >= 0) & (values <= limit), name, demand)
    return values[..., None]
