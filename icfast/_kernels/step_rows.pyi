from enum import IntEnum
from typing import Any

from icfast._kernels.links import Link
from icfast._typing import Floats, Indices

class Term(IntEnum):
    LOGP = 0
    AT_LOWER = 1
    AT_UPPER = 2
    GROUND_LOWER = 3
    GROUND_UPPER = 4
    EDGE = 5
    AT_ENTRY = 6
    GROUND_ENTRY = 7

class StepRows:
    n: int
    n_terms: int
    def __init__(
        self,
        link: Link,
        lower: Indices,
        upper: Indices,
        entry: Indices | None,
        offset: Floats | None,
        p: int,
        codes: Indices | None,
        levels: range,
    ) -> None: ...
    def set_column(
        self, j: int, values: Any, rows: Indices, centre: float, per_scale: float
    ) -> None: ...
    def evaluate(
        self, heights: Floats, coef: Floats, weights: Floats, terms: Floats, start: int, stop: int
    ) -> Floats: ...
    def by_coefficient(self, sums: Floats) -> Floats: ...
    def largest_shift(self, coef: Floats, levels: Floats) -> float: ...
    def node_gradient(self, terms: Floats, n_nodes: int) -> Floats: ...
    def node_information(self, terms: Floats, label: Indices, start: int, stop: int) -> Floats: ...
    def residual_scores(
        self, terms: Floats, label: Indices, by_node: Floats, start: int, stop: int
    ) -> Floats: ...
