"""From a perfusion scan in any format to a `PerfusionStudy`."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy import ndimage

from ..errors import InputError, UnusableSlice
from ..formats.sources import Source
from ..limits import MAX_WALL_PIXELS
from ..masks import (
    Mask,
    choose_slices,
    core_of,
    only_slice,
    open_mask,
    place_mask,
)
from ..orientation import Turn, find_turn, follow_turn
from ..scan import Scan
from ..segments import cavity_of
from ..series import read_series
from ..times import Times
from .heart.blood import diluted_slices, muscle_share
from .heart.find import find_hearts
from .heart.landmarks import place_landmarks
from .prepare import PreparedSlice, Settings
from .saturation import SaturationRecovery
from .spacing import estimate_spacing, stated_spacing
from .study import PerfusionStudy


def load_perfusion(
    series: Source,
    myocardium: Source | None = None,
    blood_pool: Source | None = None,
    *,
    slice: int | None = None,
    **options: Any,
) -> PerfusionStudy:
    """Read one slice of a first-pass scan, correct it, and take its curves.

    Parameters
    ----------
    series : path or array
        A DICOM folder or file (`FOLDER:NUMBER` picks a series), or a NIfTI, Analyze, MATLAB
        (`FILE.mat:NAME`), NumPy or TIFF file. An array in memory has x before y.
    myocardium, blood_pool : path or array, optional
        Masks, label maps (`FILE:LABEL`) or QMass contours. The input function is the blood pool's mean. A mask
        that is not given is found in the images.
    slice : int, optional
        Which slice to read, from 0, if there are several.
    aif : path or array, optional
        The input function in the series' unit, in place of `blood_pool`: a CSV file of times and values,
        or one value per frame.
    times : path, array or float, optional
        Frame times or the frame interval, in place of the header's.
    axes : str, optional
        A bare array's axes in stored order, such as "txy". Needed unless the mask's shape settles them.
    mask_frame : int, optional
        The frame that the masks were drawn on, from 0. By default, the position that they fit best.
        Masks that are found are placed on this frame.
    baseline_frames : int, optional
        How many stored frames precede the contrast's arrival in the blood pool. By default it is found.
    delay : float, optional
        Seconds from blood pool to wall. By default the model infers it.
    correct_motion, correct_shading : bool
        Both are on by default, and both leave a scan alone that does not need them.
    sequence : SaturationRecovery, optional
        Converts signal to concentration, which gives absolute flow in a saturated scan.
    linear : bool
        States that the signal is linear in concentration. Flow is absolute only with measured frame times
        and one of: this, a `sequence`, concentration images, or a separate input-function series.
    relative : bool
        Report relative flow even where it could be absolute.
    spacing_mm : float or (float, float), optional
        A pixel's size, in place of the header's. If neither is known, the wall's size gives an estimate.

    Raises
    ------
    InputError
        With one line that names the file and the cause.
    """
    slices = None if slice is None else [slice]
    studies = load_perfusion_slices(series, myocardium, blood_pool, slices=slices, **options)
    only_slice([*studies, *studies[0].left_out], series, "load_perfusion_slices")
    return studies[0]


def load_perfusion_slices(
    series: Source,
    myocardium: Source | None = None,
    blood_pool: Source | None = None,
    *,
    slices: list[int] | None = None,
    aif: Source | None = None,
    times: Times | None = None,
    axes: str | None = None,
    mask_frame: int | None = None,
    baseline_frames: int | None = None,
    delay: float | None = None,
    correct_motion: bool = True,
    correct_shading: bool = True,
    sequence: SaturationRecovery | None = None,
    linear: bool = False,
    relative: bool = False,
    spacing_mm: float | tuple[float, float] | None = None,
) -> list[PerfusionStudy]:
    """Read the listed slices, or all that have a mask or show a heart. See `load_perfusion` for the rest.

    A slice without a blood pool of its own takes the input function of the slice with the largest. Each
    study's `geometry.index` is its slice number. A slice that cannot be analysed is left out, and the others
    give its reason in `left_out`.
    """
    if blood_pool is not None and aif is not None:
        raise InputError("the input function needs either a blood-pool mask or an aif table, and not both")
    drawn = None if myocardium is None else open_mask(myocardium, "myocardium")
    marked = None if blood_pool is None else open_mask(blood_pool, "blood pool")
    scans = read_series(series, axes=axes, mask=drawn or marked)
    placed = None if marked is None else place_mask(marked, "blood pool", scans, mask_frame)
    if drawn is None:
        frames = [mask_frame, *(pool.frame for pool in placed or ())]
        frame = next((frame for frame in frames if frame is not None), None)
        walls, missing, notes = _find_walls(scans, slices, frame, correct_motion)
        turn, chosen = Turn(), choose_slices(scans[0].source, walls, len(scans), None)
    else:
        walls, missing = place_mask(drawn, "myocardium", scans, mask_frame), {}
        turn = find_turn(drawn, walls, scans)
        walls, notes = turn.apply(walls), turn.notes("myocardium")
        chosen = choose_slices(scans[0].source, walls, len(scans), slices)
    for index in chosen:
        if (size := walls[index].pixels.sum()) > MAX_WALL_PIXELS:
            name = (drawn or scans[index]).name
            raise InputError(f"{name}: {size:,} wall pixels are past the limit of {MAX_WALL_PIXELS:,}")
    pools: list[np.ndarray | None] = [None] * len(scans)
    find_pool = marked is None and aif is None
    if marked is not None and placed is not None:
        turn = follow_turn(marked, placed, walls, turn)
        placed, notes = turn.apply(placed), notes + turn.notes("blood pool")
        pools = [_clear_of_wall(marked.name, pool, wall) for pool, wall in zip(placed, walls, strict=True)]
    elif find_pool:
        for index in chosen:
            cavity = cavity_of(walls[index].pixels)
            pools[index] = core_of(cavity) if cavity.any() else None
        notes.append("The blood pool was found in the cavity.")
    settings = Settings(
        aif, times, mask_frame, baseline_frames, correct_motion, correct_shading, sequence, linear, find_pool
    )
    no_pool = (
        f"{scans[0].source}: no wall surrounds a cavity with a bolus; give --blood-pool or --aif"
        if marked is None
        else f"{marked.name}: marks no blood pool with a bolus in any slice that has a wall"
    )
    studies = _prepare(scans, walls, pools, chosen, settings, no_pool)
    spacing, guessed = _spacing(spacing_mm, scans[0], walls)
    # All slices saw one bolus through one sequence, and their maps share a file, so they share a unit.
    asked = "Relative flow was asked for." if relative else None
    reason = asked or next((study.relative_because for study in studies if study.relative_because), None)
    return [
        replace(
            study,
            delay=delay,
            relative_because=reason,
            spacing_mm=spacing,
            preparation=(*notes, *study.preparation, *guessed),
            left_out=dict(sorted((missing | study.left_out).items())),
            found=("myocardium",) * (drawn is None) + ("blood_pool",) * find_pool,
        )
        for study in studies
    ]


def _find_walls(
    scans: list[Scan], slices: list[int] | None, mask_frame: int | None, correct_motion: bool
) -> tuple[list[Mask], dict[int, str], list[str]]:
    """A wall for each slice, empty where none was found or wanted; the reasons for the former; and a note."""
    hearts, missing = find_hearts(scans, slices, mask_frame, correct_motion)
    frame, empty = next(iter(hearts.values())).frame, np.zeros(scans[0].shape, bool)
    walls = [Mask(hearts[index].wall if index in hearts else empty, frame) for index in range(len(scans))]
    return walls, missing, [f"The wall was found in the images, and its mask fits frame {frame}."]


def _prepare(
    scans: list[Scan],
    walls: list[Mask],
    pools: list[np.ndarray | None],
    chosen: list[int],
    settings: Settings,
    no_pool: str,
) -> list[PerfusionStudy]:
    """The studies of the chosen slices that can be analysed. If none can, the first one's fault is raised."""

    @cache
    def prepared(index: int) -> PreparedSlice:
        return PreparedSlice(scans[index], walls[index], pools[index], settings)

    def donor() -> PreparedSlice:
        sizes = {k: pool.sum() for k, pool in enumerate(pools) if pool is not None and walls[k].pixels.any()}
        for index in sorted(sizes, key=lambda index: -sizes[index]):
            with suppress(UnusableSlice):
                _ = prepared(index).curves
                return prepared(index)
        raise InputError(no_pool)

    shares = {}
    for index in chosen if settings.find_pool else ():
        with suppress(UnusableSlice):
            if (region := prepared(index).region).pool is not None:
                shares[index] = muscle_share(region.frames, region.wall, region.pool)
    for index in diluted_slices(shares):
        pools[index] = prepared(index).pool = None
    studies, faults = [], {}
    for index in chosen:
        try:
            borrows = settings.aif is None and pools[index] is None
            studies.append(prepared(index).study(donor() if borrows else None))
        except UnusableSlice as fault:
            faults[index] = fault
    if not studies:
        raise faults[chosen[0]]
    junctions = [prepared(study.geometry.index).junctions for study in studies]
    if landmarks := place_landmarks(junctions, [study.wall for study in studies], scans[0].geometry):
        studies = [replace(study, **marks._asdict()) for study, marks in zip(studies, landmarks, strict=True)]
    return [replace(study, left_out={k: fault.reason for k, fault in faults.items()}) for study in studies]


def _spacing(
    given: float | tuple[float, float] | None, scan: Scan, walls: list[Mask]
) -> tuple[tuple[float, float], list[str]]:
    """The pixel size of all slices, with a note if it is an estimate."""
    if given is not None:
        x, y = np.broadcast_to(given, 2).astype(float).tolist()
        if not (0 < x < np.inf and 0 < y < np.inf):
            raise InputError(f"the pixel size must be above 0 mm, but is {given}")
        return (x, y), []
    if stated := stated_spacing(scan.geometry):
        return stated, []
    spacing = estimate_spacing([np.argwhere(wall.pixels) for wall in walls if wall.pixels.any()])
    return spacing, [
        f"The pixel size is unknown, and was estimated from the wall's size as {spacing[0]:.2g} mm."
    ]


def _clear_of_wall(name: str, pool: Mask, wall: Mask) -> np.ndarray | None:
    """The blood pool's pixels, or None in a slice without any."""
    clear = pool.pixels & ~wall.pixels
    if clear.sum() < 0.5 * pool.pixels.sum():
        raise InputError(f"{name}: the blood pool lies mostly in the myocardium's mask")
    if (wall.pixels & np.asarray(ndimage.binary_fill_holes(clear))).sum() > 0.5 * wall.pixels.sum():
        raise InputError(f"{name}: the blood pool surrounds the wall; are the masks swapped?")
    # A label for the whole cavity reaches the wall, where its pixels are part muscle.
    if (np.asarray(ndimage.binary_dilation(wall.pixels), bool) & clear).any():
        clear = core_of(clear)
    return clear if clear.any() else None
