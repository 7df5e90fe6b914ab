"""From one first-pass scan to maps, a segment table and a report."""

import argparse
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import arviz_base  # noqa: F401  (pm.sample needs it, and it loads three times as fast before PyMC does)
import numpy as np
import pandas as pd
import xarray as xr

from ... import inference, models
from ...diagnostics.perfusion.segments import segment_table
from ...imaging import InputError, PerfusionStudy
from ...imaging.maps import write_map
from ...imaging.segments import Segmentation
from ...inference.perfusion.results import withhold_absolute
from ..netcdf import load_slices, saving_slices
from ..output import output_folder, read_summary, write_csv, write_summary
from .findings import slice_facts, study_facts
from .inputs import given, read_scan
from .masks import require_unedited_masks, write_found_masks
from .report import write_perfusion_report
from .saved import POSTERIOR, add_scan
from .segments import plan_run

LESION_OPTIONS = ("lesion_probability", "lesion_deficit")


def load(options: argparse.Namespace) -> list[PerfusionStudy]:
    """Check the options, and read and prepare every chosen slice."""
    check(options)
    return read_scan(options)


def check(options: argparse.Namespace) -> None:
    _require_choice("--model", options.model, models.ZOO)
    if options.kinetics is not None:
        _require_choice("--kinetics", options.kinetics, models.KINETICS)
    named = [*given(options, *LESION_OPTIONS), *["quick"] * options.quick]
    if options.model != "fermi-lesion" and named:
        raise InputError(f"--{named[0].replace('_', '-')}: only the model fermi-lesion has it")
    require_unedited_masks(options.out)


def analyse(options: argparse.Namespace, studies: list[PerfusionStudy]) -> None:
    """Fit each slice and write the results to `options.out`."""
    plans = plan_run(options, studies)
    with output_folder(options.out) as folder:
        traces = [add_scan(*each) for each in zip(_fit_all(options, studies), studies, plans, strict=True)]
        by_slice = {study.geometry.index: trace for study, trace in zip(studies, traces, strict=True)}
        with saving_slices(folder / POSTERIOR, by_slice, options.cores):
            _write_maps(folder, studies, traces)
            table = _segment_table(traces)
            write_csv(folder / "segments.csv", table)
            facts = _facts(options.model, traces, studies, plans) | write_found_masks(folder, studies)
            summary = write_summary(folder, options, **facts)
            write_perfusion_report(folder, summary, traces, table, options.cores)
    if not options.quiet:
        print(summary["finding"] + ("" if summary["checks_passed"] else " Read the report's cautions."))


def redraw(folder: Path) -> None:
    """Write the report again from a result folder's files, without sampling."""
    traces = load_slices(folder / POSTERIOR)
    write_perfusion_report(folder, read_summary(folder), traces, _segment_table(traces))


def _require_choice(option: str, name: str, choices: Collection[str]) -> None:
    if name not in choices:
        raise InputError(f"{option}: there is no {name!r}; choose from {', '.join(choices)}")


def _fit_all(options: argparse.Namespace, studies: list[PerfusionStudy]) -> list[xr.DataTree]:
    traces = [_fit(options, study) for study in studies]
    # The slices' maps share a file, so if one's absolute flow was withheld, all are relative.
    reasons = [trace["posterior"].attrs.get("relative_because") for trace in traces]
    for trace, own in zip(traces, reasons, strict=True):
        if any(reasons) and not own:
            withhold_absolute(trace, next(filter(None, reasons)))
    return traces


def _fit(options: argparse.Namespace, study: PerfusionStudy) -> xr.DataTree:
    try:
        model = models.ZOO[options.model].build(
            study, **given(options, "kinetics", "likelihood", *LESION_OPTIONS)
        )
    except ValueError as fault:  # a model refuses data that break its assumptions
        raise InputError(f"{options.series}: {fault}") from fault
    settings = given(options, "cores", "chains", "tune", "draws")
    settings |= {"method": "laplace"} if options.quick else {}
    return inference.sample(model, random_seed=options.seed, progressbar=not options.quiet, **settings)


def _segment_table(traces: list[xr.DataTree]) -> pd.DataFrame:
    return pd.concat(segment_table(trace["segments"].to_dataset()) for trace in traces)


def _facts(
    model: str, traces: list[xr.DataTree], studies: list[PerfusionStudy], plans: list[Segmentation]
) -> dict[str, Any]:
    slices = [slice_facts(*each) for each in zip(traces, studies, plans, strict=True)]
    entry, attrs = models.ZOO[model], traces[0]["posterior"].attrs
    about = {name: getattr(entry, name) for name in ("summary", "assumptions", "label_meaning", "reference")}
    return study_facts(slices, studies[0].left_out) | {
        "model": {"name": model, **about},
        "slices": slices,
        "priors": json.loads(attrs["priors"]),
        "step_plan": json.loads(attrs["step_plan"]),
    }


def _write_maps(folder: Path, studies: list[PerfusionStudy], traces: list[xr.DataTree]) -> None:
    maps: dict[str, list[np.ndarray]] = {}
    for study, trace in zip(studies, traces, strict=True):
        for name, values in trace["maps"].data_vars.items():
            maps.setdefault(str(name), []).append(study.to_image(values.values))
    for name, images in maps.items():
        write_map(folder, name, images, [study.geometry for study in studies])
