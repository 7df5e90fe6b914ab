"""A run's scan, read and prepared. This needs neither PyMC nor Matplotlib, so it can run while they load."""

import argparse
from typing import Any

from ... import imaging
from ...imaging.errors import InputError
from .options import SEQUENCE_OPTIONS


def given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def read_scan(options: argparse.Namespace) -> "list[imaging.PerfusionStudy]":
    sequence = given(options, *SEQUENCE_OPTIONS)
    if sequence and options.saturation_time is None:
        raise InputError(
            f"--{next(iter(sequence)).replace('_', '-')}: has no effect without --saturation-time"
        )
    return imaging.load_perfusion_slices(
        options.series,
        options.myocardium,
        options.blood_pool,
        **given(options, "aif", "times", "axes", "slices", "mask_frame", "baseline_frames", "delay"),
        correct_motion=not options.no_motion_correction,
        correct_shading=not options.no_shading_correction,
        sequence=imaging.SaturationRecovery(**sequence) if sequence else None,
        relative=options.relative,
        linear=options.linear,
        spacing_mm=options.pixel_size,
    )
