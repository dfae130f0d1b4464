from typing import Any

from icfast._typing import Floats, Indices

def group_totals(
    values: Any, centre: Floats, fill: Floats, matrix: Any, squared: bool
) -> Floats: ...
def within_sums(
    values: Any, centre: Floats, fill: Floats, matrix: Any, table: Floats, powers: Indices
) -> Floats: ...
