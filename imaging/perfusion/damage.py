"""Pixels and frames that hold no measurement: dead, stuck, hot, overflowed, blank or repeated."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import ndimage

from ..errors import UnusableSlice
from ..scan import Scan
from ..segments import cavity_of
from .bolus import count_leading_frames, noise_of

LEAST_FRAMES = 8
# Blood is the brightest thing in a heart, and no coil makes one part of a cavity this much brighter.
HOT_OVER_BLOOD = 3.0


@dataclass(frozen=True, eq=False)
class SoundScan:
    """What remains of a slice without the pixels and frames that hold no measurement.

    `frames` are the stored ones that `kept` marks, with the `corrupt` pixels patched. `leading` counts the
    first frames without saturation weighting, and `repeated` lists the kept frames that were stored twice.
    """

    frames: np.ndarray
    kept: np.ndarray
    leading: int
    repeated: np.ndarray
    corrupt: np.ndarray
    notes: list[str]


def screen(scan: Scan, wall: np.ndarray, pool: np.ndarray | None) -> SoundScan:
    """Leave out the frames and pixels that are no measurement of this heart, with a note for each kind."""
    if (count := scan.frames.shape[2]) < LEAST_FRAMES:
        hint = "; if time is the third axis, give --axes xytz" * (scan.geometry.count >= LEAST_FRAMES)
        raise UnusableSlice(
            scan.name, f"has {count} frame(s), but a first pass needs {LEAST_FRAMES} or more{hint}"
        )
    heart = wall | cavity_of(wall) | (wall if pool is None else pool)
    blank, repeated = _find_blank_and_repeated(scan.frames[heart], wall[heart])
    typical = np.median(np.nan_to_num(scan.frames[heart]), axis=0)
    leading = max(scan.unprepared_frames, count_leading_frames(typical))
    weighted = np.arange(count) >= leading
    kept = weighted & ~blank & ~repeated
    if kept.sum() < LEAST_FRAMES:
        raise UnusableSlice(scan.name, "shows no bolus: nearly all its frames are blank or the same")
    frames = scan.frames if kept.all() else scan.frames[:, :, kept]
    corrupt = find_corrupt(frames, wall, heart)
    notes = [f"The first {leading} frame(s) have no saturation weighting and were left out."] * bool(leading)
    for fault, found in (("show nothing", blank), ("repeat the one before", repeated)):
        if numbers := ", ".join(map(str, np.flatnonzero(found & weighted))):
            notes.append(f"Frame(s) {numbers} {fault} and were left out.")
    for part, mask in [("wall", wall)] + ([] if pool is None else [("blood pool", pool)]):
        if corrupt[mask].mean() > 0.5:
            raise UnusableSlice(
                scan.name, f"shows no bolus in the {part}: most of its pixels are dead or corrupt"
            )
        if lost := corrupt[mask].sum():
            notes.append(f"{lost} pixel(s) of the {part} are dead or corrupt and were left out.")
    originals = kept.cumsum()[repeated & weighted] - 1
    return SoundScan(_patch(frames, corrupt), kept, leading, originals, corrupt, notes)


def find_corrupt(frames: np.ndarray, wall: np.ndarray, heart: np.ndarray) -> np.ndarray:
    """The (x, y) mask of pixels that are hot, and of those in the `heart` that are not finite, stick or drop out."""
    curves = frames[heart].astype(float)
    broken = ~np.isfinite(curves).all(axis=1)
    curves[broken] = 0
    unchanged = np.diff(curves) == 0
    # A step in which most of the wall keeps its value, as a baseline without noise does, says nothing.
    telling = unchanged[:, unchanged[wall[heart]].mean(axis=0) < 0.5]
    stuck = unchanged.all(axis=1) | (_longest_runs(telling) >= frames.shape[2] / 2)
    dead = broken | stuck
    dropped = ((curves[:, 1:] == 0) & (curves[:, :-1] > 5 * noise_of(curves))).any(axis=1)
    # Where the background was set to zero, breathing brings it into the wall's edge.
    if dropped.any() and (frames[~heart] == 0).sum() <= 0.05 * frames[~heart].size:
        dead |= dropped
    corrupt = np.zeros(wall.shape, bool)
    corrupt[heart] = dead
    if not dead.all():
        peaks, blood = np.abs(curves[~dead]).max(axis=1), ~wall[heart][~dead]
        # Near the apex, the cavity can be less than a tenth of the heart.
        brightest = max(np.percentile(peaks, 90), np.percentile(peaks[blood], 75) if blood.any() else 0)
        corrupt |= (
            np.maximum(frames.max(axis=2), -frames.min(axis=2).astype(float)) > HOT_OVER_BLOOD * brightest
        )
    return corrupt


def _longest_runs(flags: np.ndarray) -> np.ndarray:
    total = flags.cumsum(axis=1)
    return (total - np.maximum.accumulate(total * ~flags, axis=1)).max(axis=1, initial=0)


def _patch(frames: np.ndarray, corrupt: np.ndarray) -> np.ndarray:
    """Give corrupt pixels their nearest neighbour's curve, so that moving a frame cannot spread them."""
    if not corrupt.any():
        return frames
    nearest = ndimage.distance_transform_edt(corrupt, return_distances=False, return_indices=True)
    return frames[tuple(cast(np.ndarray, nearest))]


def _find_blank_and_repeated(curves: np.ndarray, wall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which frames of the heart's (pixel, frame) `curves` show nothing, and which copy the one before."""
    missing = ~np.isfinite(curves).any(axis=0)
    curves = np.nan_to_num(curves)
    blank = missing | (curves == curves[:1]).all(axis=0)
    repeated = np.r_[False, (curves[:, 1:] == curves[:, :-1]).all(axis=0)]
    # Before contrast, an image without noise is rightly the same in every frame.
    opening = np.logical_and.accumulate(np.r_[True, repeated[1:]])
    level, first = np.median(curves[wall], axis=0), min(opening.sum(), len(opening) - 1)
    if blank[0] and abs(level[first] - level[0]) > 0.1 * np.ptp(level):  # no wall enhances so suddenly
        opening[:] = False
    return blank & (missing | ~opening), repeated & ~opening & ~blank


def require_no_overflow(name: str, pool: np.ndarray) -> None:
    """Refuse (pixel, frame) blood that passed the largest value of its integer type and started again."""
    if (pool != np.round(pool)).any():
        return
    steps = np.diff(pool.astype(float))
    for bits in (8, 12, 16):
        # No bolus washes out by half the range within a beat, or returns by as much once it is falling.
        falls, after_fall = steps < -(2**bits) / 2, np.logical_or.accumulate(steps < -(2**bits) / 4, axis=1)
        wrapped = (falls | (after_fall & (steps > 2**bits / 2))).any(axis=1)
        if 0.8 * 2**bits < float(pool.max()) - min(float(pool.min()), 0) < 2**bits and wrapped.mean() > 0.1:
            raise UnusableSlice(
                name, f"the blood's peak has wrapped around in {bits} bits; export the images with more bits"
            )


def is_clipped(pool: np.ndarray) -> bool:
    """Whether much of the (pixel, frame) blood stays at exactly its largest value for several frames."""
    return bool(((pool == pool.max()).sum(axis=1) >= 2).mean() > 0.25)
