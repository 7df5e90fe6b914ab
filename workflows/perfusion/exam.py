"""`cardiobayes perfusion`: one scan, or a whole exam of stress and rest with its reserve."""

import argparse
from functools import partial
from pathlib import Path

from ...imaging.errors import InputError, SeveralSeries
from ...imaging.formats.sources import split_source
from ..cores import beside, spread
from ..output import output_folder, read_summary, require_own_folder
from .inputs import read_scan

#: Options that describe one scan, and so cannot be given for two.
ONE_SCAN_OPTIONS = (
    "myocardium",
    "blood_pool",
    "aif",
    "times",
    "mask_frame",
    "baseline_frames",
    "insertion",
    "right_ventricle",
)


def run(options: argparse.Namespace) -> None:
    if options.rest is not None:
        return _run_exam(options, {"stress": options.series, "rest": options.rest})
    try:
        with beside(partial(read_scan, options), options.cores) as wait:
            from . import pipeline  # here, because it takes as long as the scan does

            pipeline.check(options)
            studies = wait()
    except SeveralSeries as fault:
        from ...imaging.formats.dicom_exam import find_exam

        if any(getattr(options, name) is not None for name in ONE_SCAN_OPTIONS):
            raise
        if (exam := find_exam(split_source(options.series)[0])) is None:
            raise InputError(f"{fault}. For a whole exam, give FOLDER:STRESS --rest FOLDER:REST") from fault
        return _run_exam(options, exam)
    pipeline.analyse(options, studies)


def redraw(folder: Path) -> None:
    from . import outputs, reserve

    (reserve if reserve.SEGMENTS in read_summary(folder)["files"] else outputs).redraw(folder)


def _run_exam(options: argparse.Namespace, series: dict[str, str]) -> None:
    """Each scan's full result goes to a folder of its own in `--out`, and the comparison beside them."""
    from . import pipeline, reserve

    for name in ONE_SCAN_OPTIONS:
        if getattr(options, name) is not None:
            raise InputError(
                f"--{name.replace('_', '-')}: fits only one scan; run each scan alone, then cardiobayes reserve"
            )
    if series["stress"] == series["rest"]:
        raise InputError("--rest: is the stress scan itself")
    runs = [
        argparse.Namespace(**vars(options) | {"series": source, "rest": None, "out": options.out / state})
        for state, source in series.items()
    ]
    with output_folder(options.out) as folder:
        for each in runs:
            require_own_folder(each)
        # Both, so that a fault shows before any sampling.
        loaded = spread([partial(pipeline.load, each) for each in runs], options.cores)
        for each, studies in zip(runs, loaded, strict=True):
            pipeline.analyse(each, studies)
        stress, rest = (reserve.read_segments(each.out) for each in runs)
        if not stress.keys() & rest.keys():
            raise InputError(
                f"{options.out}: holds both scans' results, but no slice has the same segments in both; run each "
                "with --insertion and --levels, then cardiobayes reserve"
            )
        summary = reserve.compare(folder, options, stress, rest, [read_summary(each.out) for each in runs])
    if not options.quiet:
        print(summary["finding"])
