"""A baseline built around another, whose inputs come first and keep their meaning."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from icfast._typing import Floats, Mask
from icfast.models.baselines.base import EFFECT_SCALE, Baseline, Readable


@dataclass(frozen=True, slots=True)
class Wrapper(Baseline):
    """Any inputs that it adds have no units, and range over the whole line."""

    inner: Baseline

    @classmethod
    def around(cls, inner: Baseline) -> Self:
        return cls(inner.family, inner.model, inner)

    @property
    def n_inner(self) -> int:
        return len(self.inner.param_names)

    @property
    def n_own(self) -> int:
        return len(self.param_names) - self.n_inner

    def state(self) -> dict[str, Any]:
        return self.inner.state()

    def unstandardised(self) -> Self:
        return replace(self, inner=self.inner.unstandardised())

    def measured_in(self, origin: float, unit: float) -> Self:
        return replace(self, inner=self.inner.measured_in(origin, unit))

    def to_reported(self, intercepts: Any) -> Any:
        inner = self.inner.to_reported(intercepts[..., : self.n_inner])
        return np.concatenate([inner, intercepts[..., self.n_inner :]], axis=-1)

    def description(self) -> list[str]:
        return self.inner.description()

    @property
    def is_readable(self) -> tuple[bool, ...]:
        return self.inner.is_readable + (True,) * self.n_own

    def readable(self, inputs: Floats) -> Readable:
        return self.inner.readable(inputs[: self.n_inner])

    def curves(self) -> list[tuple[Baseline, slice]]:
        return self.inner.curves()

    def input_unit(self, k: int) -> float:
        return self.inner.input_unit(k) if k < self.n_inner else 1.0

    @property
    def predictor_inputs(self) -> Mapping[str, int]:
        return self.inner.predictor_inputs

    @property
    def is_concave(self) -> bool:
        return False

    @property
    def can_close_in(self) -> bool:
        return self.inner.can_close_in

    @property
    def needed_inputs(self) -> list[int]:
        return self.inner.needed_inputs

    @property
    def floors(self) -> tuple[float, ...]:
        return self.inner.floors + (-np.inf,) * self.n_own

    @property
    def proportional(self) -> str | None:
        return None

    def contains(self, other: Baseline) -> bool:
        """The inner model alone lies on the boundary, where the usual test does not hold."""
        return isinstance(other, type(self)) and self.inner.contains(other.inner)

    def make_roots_positive(self, intercepts: Floats) -> bool:
        return self.inner.make_roots_positive(intercepts[..., : self.n_inner])

    @property
    def prior_scales(self) -> tuple[float, ...]:
        return self.inner.prior_scales + (EFFECT_SCALE,) * self.n_own

    @property
    def has_simplex(self) -> bool:
        return self.inner.has_simplex

    def allows(self, intercepts: Floats) -> Mask | bool:
        return self.inner.allows(intercepts[..., : self.n_inner])

    def scale_signs(self, second: Floats) -> Floats:
        return self.inner.scale_signs(second)
