"""Maps of the wall: flow, lesion probability and classes (the paper's figures 2, 7, 8 and 12 to 14)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from ...imaging import PerfusionStudy
from ..figures import axes_grid, one_axes
from .scores import classify, flow_draws, lesion_probability

type Source = xr.DataTree | PerfusionStudy | np.ndarray

CLASS_COLOURS = {"healthy": "#56b4e9", "uncertain": "#f0e442", "lesion": "#d55e00"}  # Okabe and Ito
CLASS_MAP = ListedColormap(list(CLASS_COLOURS.values()))


def plot_map(
    source: Source,
    values: Any,
    ax: Axes | None = None,
    *,
    label: str | None = "",
    **style: Any,
) -> Axes:
    """One value per pixel, with a colour bar unless `label` is None. Keywords go to `imshow`.

    Parameters
    ----------
    source : study, trace, or (pixel, 2) integer array of x and y
        The trace of a model of your own needs the `pm.Data` ``x`` and ``y``.
    values : (pixel,) array, draws with the dims chain and draw, or the name of a variable in the trace
        Of draws, the mean is shown.
    """
    if isinstance(values, str) and isinstance(source, xr.DataTree):
        values, label = source["posterior"][values], values if label == "" else label
    x, y = _places(source)
    if np.shape(values := _mean(values)) != x.shape:
        raise ValueError(
            f"A map needs one value for each of {len(x)} pixels, not the shape {np.shape(values)}"
        )
    ax = one_axes(ax, 4.2, 3.4)
    image = np.full((np.ptp(y) + 1, np.ptp(x) + 1), np.nan)
    image[y - y.min(), x - x.min()] = np.asarray(values)
    style = {"cmap": "viridis", "interpolation": "nearest", **style}
    shown = ax.imshow(image, **style)
    ax.set_axis_off()
    if label is not None:
        ax.figure.colorbar(shown, ax=ax, label=label, shrink=0.85)
    return ax


def plot_maps(
    source: Source,
    maps: Mapping[str, Any],
    axes: Any = None,
    *,
    label: str = "",
    **style: Any,
) -> Figure:
    """Titled maps side by side on one colour scale, such as the truth and several estimates."""
    figure, axes = axes_grid(axes, 1, len(maps), 2.6 * len(maps) + 1, 2.9)
    low, high = np.percentile(
        np.concatenate([np.asarray(_mean(values), float) for values in maps.values()]), [0.5, 99.5]
    )
    for ax, (title, values) in zip(axes.ravel(), maps.items(), strict=True):
        plot_map(source, values, ax, label=None, **{"vmin": low, "vmax": high} | style).set_title(title)
    figure.colorbar(axes.flat[0].images[0], ax=axes, label=label, shrink=0.8)
    return figure


def plot_flow(trace: xr.DataTree, ax: Axes | None = None, **style: Any) -> Axes:
    """The posterior mean of MBF, or of Ktrans for a model that has no flow."""
    return plot_map(trace, flow_draws(trace).mean(("chain", "draw")), ax, label=flow_label(trace), **style)


def plot_lesion_probability(trace: xr.DataTree, ax: Axes | None = None) -> Axes:
    return plot_map(
        trace, lesion_probability(trace), ax, label="Lesion probability", cmap="cividis", vmin=0, vmax=1
    )


def plot_classification(trace: xr.DataTree, threshold: float = 0.05, ax: Axes | None = None) -> Axes:
    """Healthy, uncertain and lesion pixels, as `classify` gives them."""
    ax = plot_map(trace, class_codes(trace, threshold), ax, label=None, cmap=CLASS_MAP, vmin=0, vmax=3)
    name_classes(ax.figure.colorbar(ax.images[-1], ax=ax, shrink=0.85))
    ax.set_title(f"Threshold {threshold:g}")
    return ax


def class_codes(trace: xr.DataTree, threshold: float) -> np.ndarray:
    """Each pixel's class as the middle of its colour in `CLASS_MAP`, on a scale from 0 to 3."""
    return 0.5 + np.array([list(CLASS_COLOURS).index(name) for name in classify(trace, threshold).values])


def name_classes(bar: Colorbar) -> None:
    bar.set_ticks([0.5, 1.5, 2.5], labels=list(CLASS_COLOURS))


def flow_label(trace: xr.DataTree) -> str:
    name, unit = str(flow_draws(trace).name), trace["posterior"].attrs.get("mbf_unit", "mL/min/g")
    return {"mbf": "MBF", "ktrans": "Ktrans"}.get(name, name) + f" ({unit})"


def _mean(values: Any) -> Any:
    return values.mean(("chain", "draw")) if {"chain", "draw"} <= set(getattr(values, "dims", ())) else values


def _places(source: Source) -> np.ndarray:
    if not isinstance(source, xr.DataTree):
        return np.transpose(source.pixels if isinstance(source, PerfusionStudy) else source)
    for group in (source[name].to_dataset() for name in ("curves", "constant_data") if name in source):
        if "x" in group and "y" in group:
            return np.array([group["x"], group["y"]], int)
    raise ValueError(
        "This trace does not say where its pixels lie; pass the study or the pixels in its place"
    )
