"""The perfusion report's figures."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...diagnostics.bullseye import plot_bullseye
from ...diagnostics.perfusion.maps import CLASS_MAP, class_codes, name_classes
from ...diagnostics.perfusion.plots import plot_fits, plot_geweke, plot_traces
from ...diagnostics.perfusion.scores import typical_pixels
from ...imaging.segments import Segmentation, aha_number
from ..report import draw_figures, embed_figure, new_figure, write_report


@rc_context({"axes.titley": 1.0})  # or every title is placed by measuring its whole panel
def write_perfusion_report(
    folder: Path,
    summary: dict[str, Any],
    traces: list[xr.DataTree],
    table: pd.DataFrame,
    cores: int | None = None,
) -> None:
    flow, unit = summary["slices"][0]["flow"], summary["mbf_unit"]
    label = f"{'Flow' if flow == 'mbf' else 'Ktrans'} ({unit})"
    top = max(float(np.percentile(trace["maps"][flow], 99)) for trace in traces)
    threshold = summary["settings"]["threshold"]
    slices = [
        {
            "facts": facts,
            "maps": partial(_maps, trace, facts, label, top, threshold),
            "traces": partial(_four_pixels, trace, plot_traces, 2, "The chains of four pixels"),
            "preparation": partial(_preparation, trace["scan"].to_dataset()),
            "fits": partial(_four_pixels, trace, plot_fits, 1, "Measured and fitted curves of four pixels"),
            "geweke": partial(_four_pixels, trace, plot_geweke, 1, "Geweke's scores of four pixels"),
        }
        for trace, facts in zip(traces, summary["slices"], strict=True)
    ]
    whole = {"bullseye": partial(embed_bullseye, table, flow, label, top), "rows": segment_rows(table)}
    draw_figures([*slices, whole], cores)
    several = len(slices) > 1
    trust = [
        (passed, f"Slice {facts['slice']}: " * several + sentence)
        for facts in summary["slices"]
        for passed, sentence in facts["checks"]
    ]
    write_report(folder, "perfusion.html", summary, trust=trust, slices=slices, label=label, **whole)


def embed_bullseye(table: pd.DataFrame, quantity: str, label: str, top: float) -> Markup:
    side = 4.2 if len(set(table["slice"])) == 1 else 6.5
    figure = new_figure(side + 1, side)
    chosen = table.loc[(table["quantity"] == quantity) & (table["layer"] == "whole")]
    plot_bullseye(chosen, figure.add_axes((0.01, 0.01, 0.96, 0.98)), label=label, limits=(0, top))
    return embed_figure(figure, f"Bull's-eye plot of {label}", dpi=110)


def segment_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """One row per slice and segment, with its cells by "quantity layer"."""
    rows: dict[tuple[int, str], dict[str, Any]] = {}
    for cell in table.to_dict("records"):
        index, name = cell["slice"], cell["segment"]
        row = rows.setdefault((index, name), {"slice": index, "name": name, "number": aha_number(name)})
        row[f"{cell['quantity']} {cell['layer']}"] = cell if np.isfinite(cell["mean"]) else None
    return list(rows.values())


def _four_pixels(trace: xr.DataTree, plot: Callable[..., Figure], rows: int, description: str) -> Markup:
    pixels, figure = typical_pixels(trace), new_figure(9.6, 2.3 * rows)
    margins = {"left": 0.07, "right": 0.99, "bottom": 0.21 / rows, "top": 1 - 0.12 / rows}
    axes = figure.subplots(rows, len(pixels), gridspec_kw={**margins, "wspace": 0.3, "hspace": 0.4})
    return embed_figure(plot(trace, pixels, axes), description)


def _maps(trace: xr.DataTree, facts: dict[str, Any], label: str, top: float, threshold: float) -> Markup:
    maps, scan, flow = trace["maps"].to_dataset(), trace["scan"].to_dataset(), facts["flow"]
    panels = [
        (label, maps[flow].values, "viridis", top),
        ("Width of its 90% interval", (maps[f"{flow}_upper"] - maps[f"{flow}_lower"]).values, "magma", None),
    ]
    if "pattern" in maps:
        panels.append(("Pattern: share of the wall's mean", maps["pattern"].values, "RdBu", 2.0))
        width = (maps["pattern_upper"] - maps["pattern_lower"]).values
        panels.append(("Width of its 90% interval", width, "magma", None))
    if "lesion_probability" in maps:
        chance = maps["lesion_probability"].values
        panels.append(("Lesion probability", chance, "cividis", 1.0))
        panels.append((f"Classes, {1 - threshold:.0%} sure", class_codes(trace, threshold), CLASS_MAP, 3.0))
    rows = len(panels) // 2
    figure = new_figure(9.6, 4 * rows)
    margins = {"left": 0.045, "right": 0.95, "bottom": 0.07 / rows, "top": 1 - 0.08 / rows}
    axes = figure.subplots(rows, 2, gridspec_kw={**margins, "wspace": 0.1, "hspace": 0.18}).ravel()
    x, y = scan["x"].values, scan["y"].values
    extent = (x[0] - 0.5, x[-1] + 0.5, y[-1] + 0.5, y[0] - 0.5)
    plan = Segmentation(**facts["segments"])
    shown = {"extent": extent, "aspect": plan.pixel_size[1] / plan.pixel_size[0], "interpolation": "nearest"}
    for ax, (title, values, colours, most) in zip(axes, panels, strict=True):
        image = np.full((len(x), len(y)), np.nan)
        image[tuple((scan["position"].values - [x[0], y[0]]).T)] = values
        ax.imshow(scan["image"].values.T, cmap="gray", **shown)
        bar = figure.colorbar(
            ax.imshow(image.T, cmap=colours, vmin=0, vmax=most, **shown), ax=ax, shrink=0.85
        )
        bar.locator = MaxNLocator(5, steps=[1, 2, 5])
        if colours is CLASS_MAP:
            name_classes(bar)
        ax.set(title=title, xlim=extent[:2], ylim=extent[2:])
    for ax in axes[1:]:  # the first shows the grid; ticks take half of a figure's time
        ax.set_axis_off()
    _draw_sectors(axes[0], plan, scan["position"].values)
    if scan["blood_pool"].values.any():
        axes[0].contour(x, y, scan["blood_pool"].values.T, [0.5], colors="tab:red", linewidths=1)
    return embed_figure(figure, "Maps of " + ", ".join(panel[0] for panel in panels))


def _draw_sectors(ax: Axes, plan: Segmentation, pixels: np.ndarray) -> None:
    radii = np.hypot(*(pixels - plan.centre).T)
    for number, (name, border, middle) in enumerate(
        zip(plan.names, plan.rays(), plan.rays(0.5), strict=True), 1
    ):
        ax.plot(*(plan.centre + np.outer([radii.min(), 1.1 * radii.max()], border)).T, color="white", lw=0.8)
        x, y = plan.centre + 1.2 * radii.max() * middle
        box = {"boxstyle": "circle,pad=0.15", "fc": "white", "ec": "none"}
        ax.text(
            x, y, str(aha_number(name) or number), ha="center", va="center", size=9, bbox=box, clip_on=True
        )


def _preparation(scan: xr.Dataset) -> Markup:
    moved = bool(scan["shift"].values.any())
    figure = new_figure(9.6, 2.8)
    margins = {"left": 0.08, "right": 0.99, "bottom": 0.17, "top": 0.97}
    axes = figure.subplots(1, 1 + moved, squeeze=False, gridspec_kw=margins).ravel()
    times = scan["time"].values
    axes[0].axvspan(times[0], times[scan.attrs["baseline_frames"] - 1], color="0.92", label="baseline")
    axes[0].plot(scan["aif_time"].values, scan["aif"].values, ".-", color="tab:red", label="input function")
    axes[0].plot(times, scan["wall"].values, ".-", color="tab:blue", label="wall's mean")
    axes[0].set(ylabel="Enhancement")
    if moved:
        axes[1].plot(times, scan["shift"].values, ".-", label=["x", "y"])
        axes[1].set(ylabel="Breathing shift (pixels)")
    for ax in axes:
        ax.set(xlabel="Time (s)")
        ax.legend(loc="upper right", fontsize=9)
    return embed_figure(figure, "The input function and the wall's mean curve")
