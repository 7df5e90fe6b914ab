"""`cardiobayes track`: from a tagged cine to tracks, strain tables and a report."""

import argparse
import time
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...imaging.errors import InputError
from ...imaging.points import read_points
from ...imaging.tagging.grid import find_grid
from ...imaging.tagging.study import TaggedStudy
from ...models.tagging.prior import MotionPrior, QuiltPrior
from ..cores import beside, spread, standing_by
from ..output import output_folder
from .inputs import load_exam
from .options import parse_edit

TRACKS = "tracks.nc"


def run(options: argparse.Namespace) -> None:
    """Track every chosen slice and write the results to `options.out`."""
    prior, motion_prior = _priors(options.prior or [])
    with beside(partial(load_exam, options), options.cores) as wait:
        from ...inference.tagging.tracker import track  # here, because it takes as long as reading does
        from ..netcdf import save_slices

        studies = wait()
    _check(options, studies)
    points = read_points(options.points, studies[0].frames.shape[1:]) if options.points else None
    centres = options.centre or [None]
    with output_folder(options.out) as folder, standing_by(_writer, options.cores) as start:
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
        wait = start(folder, options, studies, slices, time.perf_counter() - started)
        save_slices(folder / TRACKS, {each.attrs["slice"]: each for each in slices})
        summary = wait()
    if not options.quiet:
        print(summary["finding"])
        for facts in summary["slices"]:
            for caution in facts["cautions"]:
                print(f"Caution, slice {facts['slice']}: {caution}")


def redraw(folder: Path) -> None:
    """Write the report again from a result folder's files, without sampling."""
    from ..netcdf import load_slices
    from .outputs import redraw_from

    redraw_from(folder, load_slices(folder / TRACKS))


def _writer() -> Callable[..., dict[str, Any]]:
    from .outputs import write_outputs  # with Matplotlib, while the cine is tracked

    return write_outputs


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
