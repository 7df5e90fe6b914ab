"""The files of a perfusion run, apart from the draws: maps, the segment table, the summary and the report."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ... import models
from ...diagnostics.perfusion.segments import segment_table
from ...imaging import PerfusionStudy
from ...imaging.maps import write_map
from ...imaging.segments import Segmentation
from ..netcdf import load_slices
from ..output import read_summary, write_csv, write_summary
from .findings import slice_facts, study_facts
from .masks import write_found_masks
from .report import write_perfusion_report
from .saved import POSTERIOR


def write_outputs(
    folder: Path,
    options: argparse.Namespace,
    studies: list[PerfusionStudy],
    plans: list[Segmentation],
    traces: list[xr.DataTree],
) -> dict[str, Any]:
    """Returns the summary."""
    _write_maps(folder, studies, traces)
    table = _segment_table(traces)
    write_csv(folder / "segments.csv", table)
    facts = _facts(options.model, traces, studies, plans) | write_found_masks(folder, studies)
    summary = write_summary(folder, options, **facts)
    write_perfusion_report(folder, summary, traces, table, options.cores)
    return summary


def redraw(folder: Path) -> None:
    """Write the report again from a result folder's files, without sampling."""
    traces = load_slices(folder / POSTERIOR)
    write_perfusion_report(folder, read_summary(folder), traces, _segment_table(traces))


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
