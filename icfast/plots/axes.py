"""What every plot starts from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from icfast._extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def get_axes(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new figure."""
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def plain(text: object) -> str:
    """A label that matplotlib shows as it stands.

    Dollar signs would start mathematics, and legends skip labels that begin with an underscore.
    """
    label = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + label if label.startswith("_") else label
