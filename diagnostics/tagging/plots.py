"""Pictures of a tracked cine. Images have x to the right and y downwards."""

from itertools import cycle

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from ...imaging.segments import WHOLE_WALL, Segmentation
from ...inference.tagging.results import end_systole, has_wall, strain_map, ventricle_of
from ...models.tagging.quilt import Lattice
from ...models.tagging.strain import QUANTITIES
from ..figures import one_axes

SURE, UNSURE, DEAD = "#f0e442", "#56b4e9", "#d55e00"  # Okabe and Ito's colours
SEGMENT_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
SURE_PROBABILITY = 0.9
FIGURE_SIZE = 6.4, 4.8  # inches


def label_of(quantity: str) -> str:
    """A quantity's name and unit, for an axis."""
    if quantity == "rotation":
        return "Rotation (degrees)"
    words = quantity.replace("_", " ").capitalize()
    if quantity.endswith("_rate"):
        return f"{words} (1/s)"
    return words if "engineering" in quantity else words.replace("strain", "Green strain")


def view_box(tracks: xr.DataTree) -> tuple[np.ndarray, np.ndarray]:
    """The first and last pixel, along x and y, of a window on the heart or else on the tracked tissue."""
    data, spacing = tracks["constant_data"].dataset, tracks.attrs["tag_spacing"]
    from_mask = tracks.attrs["wall_source"] == "mask" or not has_wall(tracks)
    pixels = np.argwhere(data["tracked" if from_mask else "wall"].values)
    margin = round(spacing * (1.2 if from_mask else 2))
    last = np.array(data["tracked"].shape) - 1
    return np.maximum(pixels.min(axis=0) - margin, 0), np.minimum(pixels.max(axis=0) + margin, last)


def grey_levels(tracks: xr.DataTree, frame: int) -> np.ndarray:
    """A frame scaled from 0 to 1 for display."""
    (x0, y0), (x1, y1) = view_box(tracks)
    image = tracks["observed_data"].dataset["frames"].values[frame]
    low, high = np.quantile(image[x0 : x1 + 1, y0 : y1 + 1], [0.01, 0.995])
    return np.clip((image - low) / max(high - low, 1e-30), 0, 1)


def quilt_edges(tracks: xr.DataTree) -> np.ndarray:
    """The (edge, 2) pairs of nodes whose quads share a side."""
    lattice = Lattice(tracks["quilt"].dataset["lattice_index"].values)
    node, slot = np.nonzero(lattice.shares_side)
    pairs = np.column_stack([node, lattice.neighbours[node, slot]])
    return pairs[pairs[:, 0] < pairs[:, 1]]


def node_colours(probability: np.ndarray) -> np.ndarray:
    """Yellow for a sure correspondence, blue for an unsure one and red for a dead quad."""
    return np.select([probability >= SURE_PROBABILITY, probability > 0], [SURE, UNSURE], DEAD)


def plot_frame(tracks: xr.DataTree, frame: int = 0, ax: Axes | None = None) -> Axes:
    """One frame of the cine, cropped to the heart."""
    ax, ((x0, y0), (x1, y1)) = one_axes(ax, *FIGURE_SIZE), view_box(tracks)
    width, height = tracks.attrs.get("pixel_size", (1, 1))
    ax.imshow(grey_levels(tracks, frame).T, cmap="gray", vmin=0, vmax=1, aspect=height / width)
    ax.set(xlim=(x0 - 0.5, x1 + 0.5), ylim=(y1 + 0.5, y0 - 0.5), title=f"Frame {frame}")
    ax.set(xlabel="x (pixels)", ylabel="y (pixels)")
    return ax


def plot_quads(tracks: xr.DataTree, frame: int = 0, ax: Axes | None = None) -> Axes:
    """A frame's potential quads, darker where the detector is more certain (the paper's figure 1)."""
    ax, quads = plot_frame(tracks, frame, ax), tracks["quads"].dataset
    ax.images[-1].remove()
    quads = quads.isel(quad=quads["in_frame"].values == frame).sortby("certainty")
    shapes = PolyCollection(list(quads["vertices"].values), cmap="Greys", edgecolors="white", linewidths=0.6)
    shapes.set(array=quads["certainty"].values, clim=(0, 1))
    ax.add_collection(shapes, autolim=False)
    ax.figure.colorbar(shapes, ax=ax, label="Certainty", shrink=0.7)
    ax.set_title("Potential quads")
    return ax


def plot_quilt(tracks: xr.DataTree, frame: int = 0, ax: Axes | None = None) -> Axes:
    """The quilt over a frame (the paper's figures 2 and 3), coloured as in `node_colours`."""
    ax, edges = plot_frame(tracks, frame, ax), quilt_edges(tracks)
    quilt = tracks["quilt"].dataset.isel(frame=frame)
    position, probability = quilt["position"].values, quilt["probability"].values
    live_edges = edges[(probability[edges] > 0).all(axis=1)]
    ax.add_collection(LineCollection(list(position[live_edges]), colors=SURE, linewidths=0.8), autolim=False)
    ax.scatter(*position.T, c=node_colours(probability), s=10, zorder=3)
    return ax


def plot_wall(tracks: xr.DataTree, ax: Axes | None = None, segments: Segmentation | None = None) -> Axes:
    """Frame 0 with the wall and the centre that strain is measured from, any long axis and any sectors."""
    ax, ventricle = plot_frame(tracks, 0, ax), ventricle_of(tracks)
    ax.contour(ventricle.wall.T, [0.5], colors=SURE, linewidths=1.2)
    ax.plot(*ventricle.centre, "+", color=DEAD, markersize=14, markeredgewidth=2.5)
    data = tracks["constant_data"].dataset
    if "apex" in data:
        ax.plot(*np.transpose([data["base"].values, data["apex"].values]), "o:", color=UNSURE, markevery=[1])
    if segments is not None:
        reach = np.linalg.norm(np.argwhere(ventricle.wall) - segments.centre, axis=1).mean()
        for name, border, middle in zip(segments.names, segments.rays(), segments.rays(0.5), strict=True):
            ax.plot(*(segments.centre + reach * np.outer([0.5, 1.3], border)).T, color=UNSURE)
            x, y = segments.centre + reach * middle
            style = {"facecolor": "black", "alpha": 0.6, "pad": 1, "linewidth": 0}
            ax.text(x, y, name.split()[-1], color="white", ha="center", va="center", fontsize=8, bbox=style)
    ax.set_title("Wall and centre")
    return ax


def plot_strain_map(
    tracks: xr.DataTree, quantity: str | None = None, frame: int | None = None, ax: Axes | None = None
) -> Axes:
    """A quantity's posterior mean on the wall of frame 0; by default the strain along it at end-systole."""
    quantity = quantity or QUANTITIES[tracks.attrs["view"]][0]
    frame = end_systole(tracks) if frame is None else frame
    ax, values = plot_frame(tracks, 0, ax), strain_map(tracks, frame)[quantity].sel(statistic="mean").values
    limit = np.nanquantile(np.abs(values), 0.98)
    image = ax.imshow(values.T, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect=ax.get_aspect())
    ax.figure.colorbar(image, ax=ax, label=label_of(quantity), shrink=0.7)
    ax.set_title(f"Frame {frame}, on frame 0's wall")
    return ax


def plot_strain(
    table: pd.DataFrame, quantity: str | None = None, ax: Axes | None = None, legend: bool = True
) -> Axes:
    """One slice's curves from `strain_table`, for the whole wall and each segment, with 90% intervals."""
    ax, quantity = one_axes(ax, *FIGURE_SIZE), quantity or str(table["quantity"].iloc[0])
    if len(set(table["slice"])) > 1:
        raise ValueError("The table has several slices; choose one")
    rows = table.loc[(table["quantity"] == quantity) & (table["layer"] == "whole")]
    clock, clock_label = ("time_s", "Time (s)") if rows["time_s"].notna().all() else ("frame", "Frame")
    colours = cycle(SEGMENT_COLOURS)
    for name, curve in rows.groupby("segment", sort=False):
        colour, width = ("black", 2.2) if name == WHOLE_WALL else (next(colours), 1.0)
        ax.fill_between(curve[clock], curve["lower"], curve["upper"], color=colour, alpha=0.18, linewidth=0)
        ax.plot(curve[clock], curve["mean"], color=colour, linewidth=width, label=name, zorder=2 + width)
    ax.axhline(0, color="0.7", linewidth=0.6)
    ax.set(xlabel=clock_label, ylabel=label_of(quantity))
    if legend:
        ax.legend(fontsize=9, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
