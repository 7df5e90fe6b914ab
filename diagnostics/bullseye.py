"""Bull's-eye plots of any quantity by segment, with intervals."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Wedge

from ..imaging.segments import AHA_NAMES, LEVELS, SECTOR_NAMES
from .figures import one_axes

HOLE = 0.2


def plot_bullseye(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    label: str = "",
    cmap: str = "viridis",
    limits: tuple[float, float] | None = None,
    digits: int = 2,
) -> Axes:
    """Draw one ring per slice, with each segment's mean and interval written in it.

    AHA segments are seen from the apex: anterior at the top, septum on the left and base outermost. Plain
    sectors lie as in the image, with y downwards, and the first slice is outermost.

    Parameters
    ----------
    table : DataFrame
        One row per slice and segment, with the columns `slice`, `segment`, `mean`, `lower` and `upper`, as
        in `segments.csv` once a quantity is chosen. Rows that are no sector, such as "whole wall", are
        left out.
    ax : Axes, optional
        Ordinary axes, not polar ones. Six inches square holds three rings.
    label : str
        The colour bar's label.
    limits : (float, float), optional
        The ends of the colour scale. By default it covers 0 and every mean.
    digits : int
        Decimal places of the numbers.
    """
    rows = [row for row in table.to_dict("records") if row["segment"] in AHA_NAMES + SECTOR_NAMES]
    if not rows:
        raise ValueError("The table has no AHA segment and no plain sector")
    if len({(row["slice"], row["segment"]) for row in rows}) < len(rows):
        raise ValueError("The table has several rows for a segment; choose one quantity, layer and frame")
    ax = one_axes(ax, 7, 6)
    means = np.nan_to_num([row["mean"] for row in rows])
    scale = ScalarMappable(
        Normalize(*(limits or (min(0, means.min()), max(0, means.max())))), colormaps[cmap]
    )
    rings = sorted({_ring(row) for row in rows})
    hole = HOLE if len(rings) > 1 else 0.4
    width = (1 - hole) / len(rings)
    for row in rows:
        outer = 1 - width * rings.index(_ring(row))
        middle, span, tag = _place(row["segment"])
        known = np.isfinite(row["mean"])
        colour = np.ravel(scale.to_rgba(np.array([row["mean"]]))) if known else np.array([0.9, 0.9, 0.9, 1])
        ends = middle - span / 2, middle + span / 2
        ax.add_patch(Wedge((0, 0), outer, *ends, width=width, fc=tuple(colour), ec="white", lw=1.5))
        text = f"{tag}: {row['mean']:.{digits}f}\n{row['lower']:.{digits}f} to {row['upper']:.{digits}f}"
        spot = (outer - width / 2) * np.exp(1j * np.radians(middle))
        ax.text(
            spot.real,
            spot.imag,
            text.replace("-", "−") if known else f"{tag}: none",
            color="black" if colour[:3] @ [0.3, 0.59, 0.11] > 0.5 else "white",
            fontsize=min(10, 26 / len(rings)),
            rotation=middle % 180 - 90 if len(rings) > 1 else 0,
            ha="center",
            va="center",
        )
    if rows[0]["segment"] in AHA_NAMES:
        sides = {"anterior": (0, 1), "septal": (-1, 0), "inferior": (0, -1), "lateral": (1, 0)}
        for side, (x, y) in sides.items():
            ax.text(1.06 * x, 1.06 * y, side, ha="center", va="center", rotation=-90 * x, color="0.3")
    ax.set(xlim=(-1.12, 1.12), ylim=(-1.12, 1.12), aspect="equal")
    ax.set_axis_off()
    ax.figure.colorbar(scale, ax=ax, label=label, shrink=0.7)
    return ax


def _ring(row: dict) -> tuple[int, int]:
    level = row["segment"].split()[0]
    return LEVELS.index(level) if level in LEVELS else 0, row["slice"]


def _place(name: str) -> tuple[float, float, int]:
    """A segment's middle and extent on the page, in degrees, and its number."""
    if name in SECTOR_NAMES:
        index = SECTOR_NAMES.index(name)
        return -30 - 60 * index, 60, index + 1
    index = AHA_NAMES.index(name)
    span = 90 if name.startswith("apical") else 60
    return 90 + span * (index % 6), span, index + 1
