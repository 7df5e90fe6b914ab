"""The files of a tracking run, apart from the draws: tables, the summary and the report."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from ...diagnostics.tagging.checks import convergence_check, quilt_convergence, tracking_checks
from ...imaging.segments import Segmentation, plan_segments
from ...imaging.tagging.study import TaggedStudy
from ...inference.tagging.exam import exam_segments, exam_strain, shared_insertions
from ...inference.tagging.results import (
    STRAIN_COLUMNS,
    has_wall,
    point_table,
    regional_strain,
    summarised,
    ventricle_of,
)
from ..output import read_summary, write_csv, write_summary
from .findings import finding, peak_facts
from .report import write_tracking_report

STEP_PLAN = {
    "quilt": "reversible jump: birth, death, live and dead displacement, and block regrowth",
    "motion": "Gauss-Newton on the images, then independent draws from a Gaussian about each correspondence's mode",
}


def write_outputs(
    folder: Path,
    options: argparse.Namespace,
    studies: list[TaggedStudy],
    slices: list[xr.DataTree],
    seconds: float,
) -> dict[str, Any]:
    """Returns the summary."""
    segments = _segments(options, studies, slices)
    regions = {
        each.attrs["slice"]: regional_strain(each, segments.get(each.attrs["slice"]))
        for each in filter(has_wall, slices)
    }
    tables = [summarised(draws, number) for number, draws in regions.items()]
    table = pd.concat(tables) if tables else pd.DataFrame(columns=STRAIN_COLUMNS)
    write_csv(folder / "strain.csv", table)
    if len(peaks := exam_segments(slices, regions)):
        write_csv(folder / "segments.csv", peaks)
    if options.points:
        write_csv(folder / "points.csv", point_table(slices[0]))
    summary = write_summary(folder, options, **_facts(slices, segments), sampling_s=seconds)
    write_tracking_report(folder, summary, slices, table, peaks, options.cores)
    return summary


def redraw_from(folder: Path, slices: list[xr.DataTree]) -> None:
    peaks = pd.read_csv(path) if (path := folder / "segments.csv").exists() else pd.DataFrame()
    write_tracking_report(folder, read_summary(folder), slices, pd.read_csv(folder / "strain.csv"), peaks)


def _segments(
    options: argparse.Namespace, studies: list[TaggedStudy], slices: list[xr.DataTree]
) -> dict[int, Segmentation]:
    """The sectors of each short-axis slice that has a wall, by slice number."""
    short = [k for k, tracks in enumerate(slices) if tracks.attrs["view"] == "short-axis"]
    found = [k for k in short if has_wall(slices[k])]
    if not found:
        return {}

    def of_found(values: list | None) -> list | None:
        return [values[short.index(k)] for k in found] if values and len(values) == len(short) else values

    ventricles = [ventricle_of(slices[k]) for k in found]
    # Levels follow from the header if three or more slices span the ventricle.
    can_name = len(found) >= 3 or options.levels
    plans = plan_segments(
        [ventricle.centre for ventricle in ventricles],
        [studies[k].geometry for k in found],
        insertion=of_found(options.insertion)
        or (shared_insertions([slices[k] for k in found]) if can_name else None),
        right_ventricle=of_found(options.right_ventricle),
        levels=of_found(options.levels),
        walls=[ventricle.wall for ventricle in ventricles],
    )
    return {studies[k].geometry.index: plan for k, plan in zip(found, plans, strict=True)}


def _facts(slices: list[xr.DataTree], segments: dict[int, Segmentation]) -> dict[str, Any]:
    peaks = peak_facts(exam_strain(slices))
    return {
        "finding": finding(slices, peaks),
        "converged": all(convergence_check(tracks).passed for tracks in slices),
        "checks_passed": all(check.passed for tracks in slices for check in tracking_checks(tracks)),
        **peaks,
        "slices": [_slice_facts(tracks, segments.get(tracks.attrs["slice"])) for tracks in slices],
        "priors": json.loads(slices[0].attrs["priors"]),
        "step_plan": STEP_PLAN,
    }


def _slice_facts(tracks: xr.DataTree, segments: Segmentation | None) -> dict[str, Any]:
    convergence = quilt_convergence(tracks)
    return {
        "slice": tracks.attrs["slice"],
        "tag_spacing_px": tracks.attrs["tag_spacing"],
        "tag_angle_degrees": tracks.attrs["tag_angle"],
        "view": tracks.attrs["view"],
        "rotation_positive": tracks.attrs["rotation_positive"],
        "withheld": tracks.attrs.get("withheld"),
        "correspondence_weights": tracks["motion"].dataset["correspondence_weight"].values,
        "wall_source": tracks.attrs["wall_source"],
        "quads": tracks["quilt"].sizes["node"],
        "live_quads_rhat": convergence["rhat"].values,
        "chain_agreement": convergence["agreement"].values,
        "cautions": [check.sentence for check in tracking_checks(tracks) if not check.passed],
        "segments": segments and asdict(segments),
    }
