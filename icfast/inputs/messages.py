"""Wording shared by error messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

_LONGEST_ITEM = 60


def name_rows(rows: Any, index: Any = None) -> str:
    """Name the rows in a mask or a list of positions, by their labels if there is an index.

    Examples
    --------
    >>> name_rows([3, 17, 20, 21, 30])
    'rows 3, 17, 20 and 2 more'
    >>> name_rows([False, True], index=["a", "b"])
    "row 'b'"
    """
    rows = np.atleast_1d(rows)
    if rows.dtype == bool:
        rows = np.flatnonzero(rows) if rows.ndim == 1 else np.argwhere(rows)
    first = [tuple(row) if isinstance(row, list) else row for row in rows[:3].tolist()]
    labels = first if index is None else [index[row] for row in first]
    return f"row{'' if len(rows) == 1 else 's'} {name_items(labels, total=len(rows))}"


def name_items(items: Sequence[Any], shown: int = 8, total: int | None = None) -> str:
    """List the first few items, quoting text, and count the rest.

    Examples
    --------
    >>> name_items(["age", "arm", "sex"])
    "'age', 'arm' and 'sex'"
    """
    words = [_quoted(item) for item in items[:shown]]
    if rest := (len(items) if total is None else total) - len(words):
        words.append(f"{rest} more")
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def refuse_rows(mask: Any, index: Any, problem: str, remedy: str) -> None:
    """If any row is marked, raise "`problem` in rows ... `remedy`"."""
    if mask.any():
        place = f" in {name_rows(mask, index)}" if mask.ndim else ""
        raise ValueError(f"{problem}{place}. {remedy}")


def _quoted(item: Any) -> str:
    if isinstance(item, tuple):
        return f"({', '.join(map(_quoted, item))})"
    text = repr(str(item)) if isinstance(item, str) else str(item)
    return text if len(text) <= _LONGEST_ITEM else f"{text[:_LONGEST_ITEM]}..."
