"""From a tagged cine in any format to a `TaggedStudy`."""

from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..formats.sources import Source
from ..masks import Mask, choose_slices, only_slice, open_mask, place_mask
from ..scan import Scan
from ..series import read_series
from ..times import Times, read_times
from .lines import combine_lines, partner_of
from .study import TaggedStudy

USUAL_STEP_S = (0.002, 0.5)


def load_tagged(
    series: Source,
    myocardium: Source | None = None,
    *,
    crossing: Source | None = None,
    times: Times | None = None,
    axes: str | None = None,
    slice: int | None = None,
) -> TaggedStudy:
    """Read one slice of a tagged cine.

    Parameters
    ----------
    series : path or array
        A DICOM folder or file (`FOLDER:NUMBER` picks a series), or a NIfTI, Analyze, MATLAB
        (`FILE.mat:NAME`), NumPy or TIFF file. An array in memory has x before y.
    myocardium : path or array, optional
        The wall in frame 0: a mask, a label map (`FILE:LABEL`) or QMass contours.
    crossing : path or array, optional
        If `series` has line tags, the series of the same slices with the lines that cross them.
    times : path, array or float, optional
        Frame times or the frame interval, in place of the header's.
    axes : str, optional
        A bare array's axes in stored order, such as "txy". Needed unless the mask's shape settles them.
    slice : int, optional
        Which slice to read, from 0, if there are several.
    """
    slices = None if slice is None else [slice]
    studies = load_tagged_slices(series, myocardium, crossing=crossing, times=times, axes=axes, slices=slices)
    return only_slice(studies, series, "load_tagged_slices")


def load_tagged_slices(
    series: Source,
    myocardium: Source | None = None,
    *,
    crossing: Source | None = None,
    times: Times | None = None,
    axes: str | None = None,
    slices: list[int] | None = None,
) -> list[TaggedStudy]:
    """Read the listed slices, or all that have a mask. See `load_tagged` for the rest.

    Each study's `geometry.index` is its slice number.
    """
    drawn = None if myocardium is None else open_mask(myocardium, "myocardium")
    scans = read_series(series, axes=axes, mask=drawn, cine=True)
    walls = None if drawn is None else place_mask(drawn, "myocardium", scans, frame=0)
    chosen = choose_slices(scans[0].source, walls, len(scans), slices)
    for wall in (walls[index] for index in chosen) if drawn and walls else ():
        if wall.frame:
            raise InputError(f"{myocardium}: is drawn on frame {wall.frame}, but tracking starts at frame 0")
    studies = [_study(scans[index], walls[index] if walls else None, times) for index in chosen]
    if crossing is None:
        return studies
    others = [_study(scan, None, times) for scan in read_series(crossing, axes=axes, mask=drawn, cine=True)]
    return [combine_lines(study, partner_of(study, others)) for study in studies]


def _study(scan: Scan, wall: Mask | None, times: Times | None) -> TaggedStudy:
    frames = np.ascontiguousarray(np.moveaxis(scan.frames, 2, 0), dtype=float)
    study = TaggedStudy(frames, source=scan.name, pixel_size=scan.geometry.pixel_size, geometry=scan.geometry)
    study.require_trackable()
    seconds = scan.times
    if times is not None:
        seconds = read_times(times, len(frames), USUAL_STEP_S)
        if len(seconds) != len(frames):
            raise InputError(f"{scan.name}: has {len(frames)} frames, but {len(seconds)} times were given")
    elif seconds is not None and not USUAL_STEP_S[0] <= np.median(np.diff(seconds)) <= USUAL_STEP_S[1]:
        seconds = None  # a placeholder, or a clock that does not follow the heartbeat
    return replace(
        study, myocardium=None if wall is None else np.ascontiguousarray(wall.pixels), times=seconds
    )
