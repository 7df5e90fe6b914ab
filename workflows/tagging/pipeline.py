"""`cardiobayes track`: from a tagged cine to tracks, strain tables and a report."""

import argparse
import json
import time
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...diagnostics.tagging.checks import convergence_check, quilt_convergence, tracking_checks
from ...imaging.errors import InputError
from ...imaging.points import read_points
from ...imaging.segments import Segmentation, plan_segments
from ...imaging.tagging.grid import find_grid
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
from ...inference.tagging.tracker import track
from ...models.tagging.prior import MotionPrior, QuiltPrior
from ..cores import spread
from ..netcdf import load_slices, saving_slices
from ..output import output_folder, read_summary, write_csv, write_summary
from .findings import finding, peak_facts
from .inputs import load_exam
from .options import parse_edit
from .report import write_tracking_report

TRACKS = "tracks.nc"
STEP_PLAN = {
    "quilt": "reversible jump: birth, death, live and dead displacement, and block regrowth",
    "motion": "Gauss-Newton on the images, then independent draws from a Gaussian about each correspondence's mode",
}


def run(options: argparse.Namespace) -> None:
    """Track every chosen slice and write the results to `options.out`."""
    prior, motion_prior = _priors(options.prior or [])
    studies = load_exam(options)
    _check(options, studies)
    points = read_points(options.points, studies[0].frames.shape[1:]) if options.points else None
    centres = options.centre or [None]
    with output_folder(options.out) as folder:
        jobs = [
            partial(
                track,
                study,
                points=points,
                view=options.view,
                centre=centres[k % len(centres)],
                prior=prior,
                motion_prior=motion_prior,
                sweeps=options.sweeps,
                burn_in=options.burn_in,
                chains=options.chains,
                draws=options.draws,
                cores=options.cores and max(options.cores // len(studies), 1),
                # A slice's draws do not depend on which others are tracked with it.
                random_seed=np.random.default_rng([options.seed, study.geometry.index]),
                progressbar=not options.quiet,
            )
            for k, study in enumerate(studies)
        ]
        started, slices = time.perf_counter(), spread(jobs, options.cores)
        seconds, segments = time.perf_counter() - started, _segments(options, studies, slices)
        with saving_slices(folder / TRACKS, {each.attrs["slice"]: each for each in slices}, options.cores):
            regions = {
                each.attrs["slice"]: regional_strain(each, segments.get(each.attrs["slice"]))
                for each in filter(has_wall, slices)
            }
            tables = [summarised(draws, number) for number, draws in regions.items()]
            table = pd.concat(tables) if tables else pd.DataFrame(columns=STRAIN_COLUMNS)
            write_csv(folder / "strain.csv", table)
            if len(peaks := exam_segments(slices, regions)):
                write_csv(folder / "segments.csv", peaks)
            if points is not None:
                write_csv(folder / "points.csv", point_table(slices[0]))
            summary = write_summary(folder, options, **_facts(slices, segments), sampling_s=seconds)
            write_tracking_report(folder, summary, slices, table, peaks, options.cores)
    if not options.quiet:
        print(summary["finding"])
        for facts in summary["slices"]:
            for caution in facts["cautions"]:
                print(f"Caution, slice {facts['slice']}: {caution}")


def redraw(folder: Path) -> None:
    """Write the report again from a result folder's files, without sampling."""
    slices = load_slices(folder / TRACKS)
    peaks = pd.read_csv(path) if (path := folder / "segments.csv").exists() else pd.DataFrame()
    write_tracking_report(folder, read_summary(folder), slices, pd.read_csv(folder / "strain.csv"), peaks)


def _priors(edits: list[str]) -> tuple[QuiltPrior, MotionPrior]:
    values: dict[str, Any] = dict(map(parse_edit, edits))
    quilt, motion = ([field.name for field in fields(kind)] for kind in (QuiltPrior, MotionPrior))
    for name in values.keys() - {*quilt, *motion}:
        raise InputError(f"--prior: there is no {name!r}; choose from {', '.join(quilt + motion)}")
    return (
        QuiltPrior(**{name: values[name] for name in quilt if name in values}),
        MotionPrior(**{name: values[name] for name in motion if name in values}),
    )


def _check(options: argparse.Namespace, studies: list[TaggedStudy]) -> None:
    """Refuse what can be refused before any slice is sampled."""
    if options.points and len(studies) > 1:
        raise InputError("--points: lie in one slice, but the series has several; choose it with --slices")
    if options.centre and len(options.centre) not in (1, len(studies)):
        raise InputError(f"--centre: has {len(options.centre)} points for {len(studies)} slices")
    if options.view == "long-axis" and options.insertion:
        raise InputError("--insertion: AHA segments are laid out on short-axis slices only")
    for study in studies[1:]:
        find_grid(study)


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
