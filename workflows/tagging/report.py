"""The report of `cardiobayes track`: the finding, whether to trust it, and each slice's pictures."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...diagnostics.bullseye import plot_bullseye
from ...diagnostics.tagging import plots
from ...diagnostics.tagging.animation import animate_quilt
from ...diagnostics.tagging.checks import tracking_checks
from ...imaging.segments import WHOLE_WALL, Segmentation
from ...inference.tagging.results import end_systole, has_peak
from ...models.tagging.strain import QUANTITIES, engineering_name
from ..report import draw_figures, embed_figure, embed_image, new_figure, write_report

DPI = 85
ANIMATION_SIZE = 360  # pixels; encoding takes time in proportion to their number


def _interval(quantity: str, mean: float, lower: float, upper: float) -> str:
    digits = 2 if quantity.endswith(("_rate", "torsion")) else 3 if "strain" in quantity else 1
    return f"{mean:.{digits}f} ({lower:.{digits}f} to {upper:.{digits}f})".replace("-", "−")


def _panels(count: int, height: float, **margins: float) -> tuple[Figure, list[Axes]]:
    """A row of axes at fixed places."""
    figure = new_figure(11.5, height)
    usual = {"left": 0.08, "right": 0.98, "bottom": 0.5 / height, "top": 1 - 0.35 / height, "wspace": 0.3}
    return figure, list(figure.subplots(1, count, squeeze=False, gridspec_kw=usual | margins)[0])


def _animation(tracks: xr.DataTree) -> Markup:
    return embed_image(animate_quilt(tracks, ANIMATION_SIZE), "image/webp", "The quilt moving over the cine")


def _curves(quantities: tuple[str, ...], table: pd.DataFrame) -> Markup:
    figure, axes = _panels(len(quantities), 3.6, right=0.85, wspace=0.4)
    for quantity, ax in zip(quantities, axes, strict=True):
        plots.plot_strain(table, quantity, ax, legend=ax is axes[-1])
    return embed_figure(figure, "Strain curves by segment, with 90% intervals", DPI)


def _maps(tracks: xr.DataTree, segments: Segmentation | None) -> Markup:
    figure, axes = _panels(3, 3.6, right=0.94, wspace=0.2)
    plots.plot_wall(tracks, axes[0], segments)
    for quantity, ax in zip(QUANTITIES[tracks.attrs["view"]][:2], axes[1:], strict=True):
        plots.plot_strain_map(tracks, quantity, ax=ax)
    for ax in axes[1:]:
        ax.set_axis_off()
    return embed_figure(figure, "The wall, its centre, and maps of strain at end-systole", DPI)


def _quad_figure(tracks: xr.DataTree) -> Markup:
    figure, axes = _panels(3, 3.6)
    frame = min(2, tracks["quilt"].sizes["frame"] - 1)
    plots.plot_frame(tracks, frame, axes[0])
    plots.plot_quads(tracks, frame, axes[1])
    plots.plot_quilt(tracks, frame, axes[2]).set_title("Quilt")
    for ax in axes[1:]:
        ax.set_axis_off()
    return embed_figure(figure, "A frame, its potential quads and the quilt picked from them", DPI)


def _bullseyes(peaks: pd.DataFrame) -> Markup:
    figure, axes = _panels(2, 4.8, left=0, wspace=0.05)
    for quantity, cmap, ax in zip(QUANTITIES["short-axis"][:2], ("viridis_r", "viridis"), axes, strict=True):
        plot_bullseye(peaks.loc[peaks["quantity"] == quantity], ax, label=plots.label_of(quantity), cmap=cmap)
    return embed_figure(figure, "Bull's-eye plots of circumferential and radial strain at end-systole", DPI)


def _section(tracks: xr.DataTree, facts: dict[str, Any], table: pd.DataFrame, peaks: pd.DataFrame) -> dict:
    live = (tracks["quilt"].dataset["mode"] >= 0).sum("node")
    along, radial, *rest = QUANTITIES[tracks.attrs["view"]]
    wanted = [along, engineering_name(along), radial, engineering_name(radial), *rest]
    shown = [name for name in wanted if name in set(table["quantity"])]
    section = facts | {
        "animation": partial(_animation, tracks),
        "quad_figure": partial(_quad_figure, tracks),
        "frames": tracks["fit"]
        .to_dataset()
        .drop_dims("other_frame", errors="ignore")
        .assign(live=live)
        .to_dataframe(),
        "peaks": {},
        "view": tracks.attrs["view"],
        "rotation_positive": tracks.attrs.get("rotation_positive", "clockwise on screen"),
        "before_start": tracks.attrs.get("strain_before_frame_0", 0),
        "headings": [plots.label_of(name) for name in shown],
        "curves": None,
    }
    if len(table):
        section["curves"] = partial(_curves, (along, radial, *rest), table)
        section["maps"] = partial(_maps, tracks, facts["segments"] and Segmentation(**facts["segments"]))
        section["end_systole"] = end_systole(tracks)
        for quantity in shown:
            for row in peaks.loc[peaks["quantity"] == quantity].to_dict("records"):
                text = _interval(quantity, row["mean"], row["lower"], row["upper"])
                section["peaks"].setdefault(row["segment"], []).append(text)
    return section


def _weakest(peaks: pd.DataFrame, quantity: str, several: bool) -> str:
    rows = peaks.loc[(peaks["quantity"] == quantity) & (peaks["segment"] != WHOLE_WALL)].to_dict("records")
    if not rows:
        return ""
    row = max(rows, key=lambda row: row["mean"])
    place = row["segment"] + (f" of slice {row['slice']}" if several else "")
    return (
        f"The wall shortens least in {place}: {_interval(quantity, row['mean'], row['lower'], row['upper'])}."
    )


def _measures(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """The summary's peaks, each with its name and interval."""
    units = {"twist": "twist (degrees)", "torsion": "torsion (degrees/cm)"}
    names = [name for name in summary if summary.get(f"{name}_lower") is not None]
    return [
        (
            units.get(quantity := name.removeprefix("peak_"), "").capitalize() or plots.label_of(quantity),
            _interval(quantity, *(summary[name + end] for end in ("", "_lower", "_upper"))),
        )
        for name in names
    ]


def _merged(trust: list[tuple[bool, str]]) -> list[tuple[bool, str]]:
    """Say each thing once. Of sentences that differ only in a figure in brackets, the highest stands."""
    return list(
        {
            sentence.partition(" (")[0] if passed else sentence: (passed, sentence)
            for passed, sentence in sorted(trust, key=lambda each: each[1].partition(" (")[2])
        }.values()
    )


def write_tracking_report(
    folder: Path,
    summary: dict[str, Any],
    slices: list[xr.DataTree],
    table: pd.DataFrame,
    by_segment: pd.DataFrame,
    cores: int | None = None,
) -> None:
    """Write report.html from each slice's tracks and the rows of strain.csv and segments.csv."""
    several, views = len(slices) > 1, sorted({tracks.attrs["view"] for tracks in slices}, reverse=True)
    systoles = {tracks.attrs["slice"]: end_systole(tracks) for tracks in filter(has_peak, slices)}
    peaks = table.loc[(table["layer"] == "whole") & (table["frame"] == table["slice"].map(systoles.get))]
    sections = [
        _section(tracks, facts, *(rows.loc[rows["slice"] == facts["slice"]] for rows in (table, peaks)))
        for tracks, facts in zip(slices, summary["slices"], strict=True)
    ]
    trust = [
        (passed, f"Slice {tracks.attrs['slice']}: {sentence}" if several and not passed else sentence)
        for tracks in slices
        for passed, sentence in tracking_checks(tracks)
    ]
    short = peaks.loc[
        peaks["slice"].isin([each.attrs["slice"] for each in slices if each.attrs["view"] == "short-axis"])
    ]
    shown = by_segment.assign(slice=0) if len(by_segment) else short
    whole = {"bullseyes": partial(_bullseyes, shown) if len(short) else None}
    draw_figures([*sections, whole], cores)
    write_report(
        folder,
        "tagging.html",
        summary,
        trust=_merged(trust),
        weakest=_weakest(peaks, QUANTITIES[views[0]][0], several),
        measures=_measures(summary),
        **whole,
        sections=sections,
        view=" and ".join(views),
    )
