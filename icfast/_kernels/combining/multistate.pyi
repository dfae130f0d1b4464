from collections.abc import Sequence

from icfast._kernels.base.row_model import RowModel
from icfast._kernels.combining.combination import Combination

MAX_TRANSITIONS: int

class MultiState(Combination):
    def first_inputs(self) -> list[int]: ...

class Competing(MultiState):
    def __init__(self, kernels: Sequence[RowModel]) -> None: ...

class IllnessDeath(MultiState):
    def __init__(self, kernels: Sequence[RowModel]) -> None: ...
