"""A whole exam's measures, from the tracks of its short-axis slices and long-axis views."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ...imaging.segments import AHA_NAMES, Point
from .results import SAMPLE, end_systole, has_peak, summarised

LEAST_SPAN_MM = 5.0  # between two slices that count as different levels


def exam_strain(slices: Sequence[xr.DataTree]) -> xr.Dataset:
    """Draws of an exam's global measures, from the results of `track` for each of its slices.

    Each `peak_*` is the mean over the slices that measure it, so circumferential strain comes from the short
    axis and longitudinal strain from the long. Radial strain comes from the short axis if there is one. Slices
    whose peaks are withheld are left out.

    If the header places two or more short-axis slices, `twist` is the most apical one's rotation less the most
    basal one's, in degrees anticlockwise from the apex. `torsion` is that per centimetre between them. Their
    peaks are in the frame of the largest twist.
    """
    usable = [tracks for tracks in slices if has_peak(tracks)]
    short = [tracks for tracks in usable if tracks.attrs["view"] == "short-axis"]
    found: dict[str, list[xr.DataArray]] = {}
    for tracks in sorted(usable, key=lambda tracks: tracks.attrs["view"], reverse=True):
        for name, draws in tracks["posterior"].dataset.items():
            if "frame" in draws.attrs and not (
                "radial" in str(name) and short and tracks.attrs["view"] == "long-axis"
            ):
                found.setdefault(str(name), []).append(draws)
    exam = xr.Dataset(
        {
            name: (SAMPLE[:2], np.mean(each, axis=0), {"units": each[0].attrs["units"]})
            for name, each in found.items()
        }
    )
    return exam.assign(_twist([tracks for tracks in short if "height" in tracks["constant_data"]]))


def _twist(placed: list[xr.DataTree]) -> dict[str, xr.DataArray]:
    heights = np.array([tracks["constant_data"].dataset["height"].item() for tracks in placed])
    if not len(placed) or np.ptp(heights) < LEAST_SPAN_MM:
        return {}
    base, apex = (placed[k]["posterior"].dataset["rotation"] for k in (heights.argmin(), heights.argmax()))
    if "time" in base.coords and "time" in apex.coords:
        # Slices come from different breath-holds, whose frames may differ.
        own, wanted = apex["time"].values, base["time"].values
        turned = apex.values @ np.array([np.interp(wanted, own, row) for row in np.eye(len(own))])
    elif apex.shape == base.shape:
        turned = apex.values
    else:
        return {}
    twist = base.copy(data=turned - base.values)
    curves = {"twist": twist, "torsion": (twist / (np.ptp(heights) / 10)).assign_attrs(units="degrees/cm")}
    frame = int(np.abs(twist.values.mean(axis=(0, 1))).argmax())
    return curves | {f"peak_{name}": curve.isel(frame=frame, drop=True) for name, curve in curves.items()}


def exam_segments(slices: Sequence[xr.DataTree], regions: Mapping[int, xr.Dataset]) -> pd.DataFrame:
    """The 16 AHA segments at end-systole, each the mean of the slices at its level, with 90% intervals.

    `regions` holds each slice's `regional_strain` by its number. The table is empty without AHA segments.
    """
    found: dict[str, list[xr.Dataset]] = {}
    for tracks in filter(has_peak, slices):
        draws = (
            regions[tracks.attrs["slice"]]
            .isel(frame=[end_systole(tracks)], layer=[0])
            .drop_vars("time", errors="ignore")
        )
        for name in set(draws["segment"].values) & set(AHA_NAMES):
            found.setdefault(name, []).append(
                draws[[key for key in draws if "_rate" not in str(key)]].sel(segment=[name])
            )
    tables = [summarised(xr.concat(found[name], "of").mean("of"), 0) for name in AHA_NAMES if name in found]
    return pd.concat(tables).drop(columns=["slice", "layer", "frame", "time_s"]) if tables else pd.DataFrame()


def shared_insertions(stack: Sequence[xr.DataTree]) -> list[Point] | None:
    """Each slice's anterior insertion point, in the mean direction of those that were seen; None if none was."""
    data = [tracks["constant_data"].dataset for tracks in stack]
    arms = [(each["insertion"].values - each["centre"].values) for each in data if "insertion" in each]
    if not arms or not all("height" in each for each in data):
        return None
    return [(float(x), float(y)) for x, y in (each["centre"].values + np.mean(arms, axis=0) for each in data)]
