"""From one first-pass scan to maps, a segment table and a report."""

import argparse
from collections.abc import Callable, Collection
from typing import Any

import arviz_base  # noqa: F401  (pm.sample needs it, and it loads three times as fast before PyMC does)
import numpy as np
import xarray as xr

from ... import inference, models
from ...imaging import InputError, PerfusionStudy
from ...inference.perfusion.results import withhold_absolute
from ..cores import standing_by
from ..netcdf import save_slices
from ..output import output_folder
from .inputs import given, read_scan, require_unedited_masks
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
    with output_folder(options.out) as folder, standing_by(_writer, options.cores) as start:
        traces = [add_scan(*each) for each in zip(_fit_all(options, studies), studies, plans, strict=True)]
        wait = start(folder, options, studies, plans, traces)
        by_slice = {study.geometry.index: trace for study, trace in zip(studies, traces, strict=True)}
        save_slices(folder / POSTERIOR, by_slice)
        summary = wait()
    if not options.quiet:
        print(summary["finding"] + ("" if summary["checks_passed"] else " Read the report's cautions."))


def _writer() -> Callable[..., dict[str, Any]]:
    """It loads while the model is built, with Matplotlib, nibabel and the kernel for the draws' ESS."""
    from ...inference.mixing import rhat_and_ess
    from .outputs import write_outputs

    rhat_and_ess(np.zeros((1, 8)))
    return write_outputs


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
