"""The record of a likelihood whose supremum lies at infinity, or along a level ridge."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from icfast._typing import Floats, Indices, Mask
from icfast.inputs.messages import name_items
from icfast.models.state import Section

LEAK = 1e-4  # a smaller part in a flat direction is rounding


class Limit(NamedTuple):
    """The estimate stays finite, but lies so far out that the likelihood is level around it.

    One parameter for each flat direction is held there, as a fixed one is. Every function of the
    parameters that those directions leave alone then has its usual estimate and variance.
    """

    at: Indices  # the held parameters
    directions: Floats  # (held, parameters): how theta follows each of them
    signs: Floats  # by reported parameter: 0 if finite, 1 or -1 if infinite, NaN if undetermined
    aside: Indices  # strata too small for their own shape, whose rows are left out

    @classmethod
    def without(cls, aside: Indices, size: int) -> Limit:
        """Only these strata are set aside, so far."""
        return cls(np.empty(0, np.intp), np.empty((0, size)), np.zeros(size), aside)

    def with_more(self, at: Indices, directions: Floats) -> Limit:
        return self._replace(at=np.r_[self.at, at], directions=np.r_[self.directions, directions])

    @property
    def affected(self) -> Mask:
        """Which reported parameters have no finite estimate."""
        return self.signs != 0

    @property
    def any_direction(self) -> Floats:
        """A mixture of the directions, which moves whatever any of them does."""
        return self.mixed(1.0)

    def mixed(self, lengths: Floats | float) -> Floats:
        """Likewise, with the directions at these lengths."""
        return (np.random.default_rng(0).uniform(1, 2, len(self.at)) * lengths) @ self.directions

    def reported(self, values: Floats, at: slice = slice(None)) -> Floats:
        """`values[..., :]`, the reported parameters `at`, with infinity or NaN where due."""
        signs = self.signs[at]
        return np.where(signs == 0, values, np.where(signs == 0, 1.0, signs) * np.inf)

    def of_parameters(self, positions: Indices, size: int) -> Limit:
        """In a model of `size` parameters, where these are at `positions`, or -1 if left out."""
        kept = positions >= 0
        directions, signs = np.zeros((len(self.at), size)), np.zeros(size)
        directions[:, positions[kept]] = self.directions[:, kept]
        signs[positions[kept]] = self.signs[kept]
        return self._replace(at=positions[self.at], directions=directions, signs=signs)

    def moves(self, gradients: Floats) -> Mask:
        """Which functions, with these gradients by theta in rows, have no finite estimate."""
        size = abs(gradients).max(axis=-1, keepdims=True)
        return (abs(gradients @ self.directions.T) > LEAK * size).any(axis=-1)

    def description(self, names: list[str], strata: list[Any]) -> list[str]:
        groups = ("infinite", abs(self.signs) == 1), ("undetermined", np.isnan(self.signs))
        lines = [
            f"{word}: {name_items([names[j] for j in np.flatnonzero(which)])}"
            for word, which in groups
            if which.any()
        ]
        if len(self.aside):
            labels = name_items([strata[s] for s in self.aside])
            lines.append(f"strata set aside, as too small for a shape of their own: {labels}")
        return [
            "the likelihood has no single finite maximum, as when a group has no events, and the "
            "other parameters are estimated at its limit",
            *lines,
        ]

    def state(self) -> dict[str, Any]:
        return {
            "held": self.at.tolist(),
            "directions": self.directions.tolist(),
            "signs": np.nan_to_num(self.signs).tolist(),
            "undetermined": np.flatnonzero(np.isnan(self.signs)).tolist(),
            "strata_set_aside": self.aside.tolist(),
        }

    @classmethod
    def from_state(cls, saved: Section, size: int, n_strata: int) -> Limit:
        at, signs = _positions(saved, "held", size), np.sign(saved.array("signs", size))
        signs[_positions(saved, "undetermined", size)] = np.nan
        directions = saved.array("directions", len(at), size)
        return cls(at, directions, signs, _positions(saved, "strata_set_aside", n_strata))


class EventFree(NamedTuple):
    """The levels and strata without events; see `inference.event_free`."""

    keys: Any  # complex and in order, by which a row's group is known
    strata: Indices  # those without events
    offsets: Floats  # (estimates, groups, falls in log-likelihood)

    def state(self) -> dict[str, Any]:
        return {
            "keys": np.c_[self.keys.real, self.keys.imag].tolist(),
            "strata": self.strata.tolist(),
            "offsets": self.offsets.tolist(),
        }

    @classmethod
    def from_state(cls, saved: Section, n_strata: int, n_falls: int) -> EventFree:
        count, size = (len(saved.typed(key, list)) for key in ("offsets", "keys"))
        if count < 2 or not size:
            raise ValueError("event_free needs a key, and two tables of offsets.")
        offsets = saved.array("offsets", count, size, n_falls)
        return cls(
            saved.array("keys", size, 2) @ [1, 1j], _positions(saved, "strata", n_strata), offsets
        )


def _positions(saved: Section, key: str, size: int) -> Indices:
    values = saved.typed(key, list)
    if not all(type(j) is int and 0 <= j < size for j in values):
        raise ValueError(f"{key} must be positions from 0 to {size - 1}.")
    return np.array(values, np.intp)
