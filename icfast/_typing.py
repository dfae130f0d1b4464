"""Type aliases shared by every layer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

Floats: TypeAlias = "NDArray[np.float64]"
Indices: TypeAlias = "NDArray[np.intp]"
Mask: TypeAlias = "NDArray[np.bool_]"
# Whatever users hold: scalars, lists, arrays, pandas or polars objects, or a column's name.
UserData: TypeAlias = Any
