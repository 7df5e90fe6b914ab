"""A run's scan, read and prepared. This needs neither PyMC nor Matplotlib, so it can run while they load."""

import argparse
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from ... import imaging
from ...imaging.errors import InputError
from ..output import read_summary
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


def require_unedited_masks(out: Path) -> None:
    """Refuse to replace masks that someone has corrected since an earlier run wrote them."""
    checksums = {}
    with suppress(InputError):
        checksums = read_summary(out).get("mask_checksums", {})
    for name, checksum in checksums.items():
        if (out / name).is_file() and checksum_of(out / name) != checksum:
            raise InputError(
                f"{out / name}: has been edited, and this run would replace it; choose another --out"
            )


def checksum_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
