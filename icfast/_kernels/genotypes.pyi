from typing import Any

from icfast._typing import Floats, Mask

def add_genotypes(
    packed: Any, basis: Floats, doubled: Floats, sums: Floats, gaps: Floats
) -> None: ...
def pack(values: Any, packed: Any, foreign: Mask) -> None: ...
