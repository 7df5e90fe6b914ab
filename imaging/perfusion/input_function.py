"""The arterial input function: from a table, the blood pool, or a low-resolution series of its own."""

import os
import re
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import ndimage

from ..errors import InputError
from ..formats.sources import Source, name_of
from ..formats.tables import is_number, read_columns, read_rows
from ..scan import Scan
from ..times import TIME_HEADING, is_table, read_vector, to_seconds
from .bolus import count_baseline, count_leading_frames
from .damage import find_corrupt, require_no_overflow
from .timing import USUAL_STEP_S, Timing

AIF_HEADING = r"(?!.*time)(.*[\W_])?(aif|blood|lv|input|signal|conc(entration)?|c[abp])([\W_].*)?"


@dataclass(frozen=True, eq=False)
class BloodCurve:
    """The blood's signal with its baseline still in it. A `given` one need not be on the images' scale."""

    name: str
    times: np.ndarray
    values: np.ndarray
    given: bool = False

    def baseline(self, arrival: float) -> float:
        return float(self.values[: count_baseline(self.times, arrival)].mean())


def read_input_function(aif: Source) -> tuple[np.ndarray | None, np.ndarray]:
    """The times in seconds, if the table has any, and the values."""
    name = name_of(aif, "the input function")
    if is_table(aif) and _has_two_columns(aif):
        clock, curve = read_columns(aif, TIME_HEADING, AIF_HEADING)
        return to_seconds(name, clock, (0.001, USUAL_STEP_S[1])), curve.values
    column = read_vector(aif, name, AIF_HEADING)
    if re.fullmatch(TIME_HEADING, column.heading, re.IGNORECASE):
        raise InputError(f"{name}: has times, but no column of values")
    return None, column.values


def given_input_function(aif: Source, timing: Timing) -> BloodCurve:
    """A table of times and values on the frames' clock, or one value for each frame."""
    name, times = name_of(aif, "the input function"), timing.times
    own_times, values = read_input_function(aif)
    if own_times is None:
        if (kept := timing.of_kept_frames(values)) is None:
            raise InputError(
                f"{name}: has {len(values)} values and no times, but there are {len(timing.kept)} frames"
            )
        return BloodCurve(name, times, kept, given=True)
    step, slack = np.median(np.diff(own_times)), 2 * np.diff(times).max()
    if (
        len(own_times) < 3
        or own_times[-1] < times[-1] - max(slack, step)
        or own_times[0] > times[len(times) // 2]
    ):
        raise InputError(
            f"{name}: covers {own_times[0]:g} to {own_times[-1]:g} s, but the frames run from "
            f"{times[0]:g} to {times[-1]:g} s; both need the same clock"
        )
    return BloodCurve(name, own_times, values, given=True)


def _has_two_columns(path: str | os.PathLike[str]) -> bool:
    rows = [cells for _, cells in read_rows(path)]
    middle = " ".join(rows[len(rows) // 2]).split()
    return len(rows) > 1 and sum(map(is_number, middle)) > 1


def measure_low_resolution(scan: Scan, pool: np.ndarray, timing: Timing) -> BloodCurve:
    """The blood pool in the separate input-function series, on the frames' clock."""
    coarse = scan.input_function
    assert coarse is not None
    name = f"{scan.source} (input-function series)"
    pixels = np.argwhere(np.ones(coarse.shape, bool))
    if coarse.geometry.affine is not None and scan.geometry.affine is not None:
        to_fine = np.linalg.solve(scan.geometry.affine, coarse.geometry.affine)
        places = pixels @ to_fine[:2, :2].T + to_fine[:2, 3]
    else:
        places = (pixels + 0.5) * np.divide(scan.shape, coarse.shape) - 0.5
    depth = ndimage.map_coordinates(cast(np.ndarray, ndimage.distance_transform_edt(pool)), places.T, order=1)
    if depth.max() < 1:
        raise InputError(f"{name}: does not show the blood pool's mask")
    # Coarse pixels near the edge hold some wall.
    middle = (depth >= 0.5 * depth.max()).reshape(coarse.shape)
    frames = coarse.frames[middle & ~find_corrupt(coarse.frames, middle, depth.reshape(coarse.shape) > 0)]
    if not len(frames):
        raise InputError(f"{name}: shows no bolus: the blood pool's pixels are dead or corrupt")
    require_no_overflow(name, frames)
    values = frames.mean(axis=0, dtype=float)
    leading = coarse.unprepared_frames or count_leading_frames(values)
    if coarse.times is not None and scan.times is not None and coarse.clocked:
        # Through the frames' own clock, so that times given by the user apply to both series.
        stamps, beat = scan.times[timing.kept], np.median(np.diff(timing.times))
        within = np.interp(coarse.times, stamps, timing.times)
        beyond = (coarse.times - coarse.times.clip(stamps[0], stamps[-1])) * beat / np.median(np.diff(stamps))
        return BloodCurve(name, (within + beyond)[leading:], values[leading:])
    # Without clocks only an equal count shows which image belongs to which beat.
    if len(values) - leading != len(timing.kept) - timing.leading:
        raise InputError(
            f"{name}: has {len(values)} frames, the scan has {len(timing.kept)}, and no clock pairs them; "
            "give its curve with --aif, or move it out of the folder"
        )
    return BloodCurve(name, timing.times, values[leading:][timing.kept[timing.leading :]])
