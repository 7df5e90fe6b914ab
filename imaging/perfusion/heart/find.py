"""The left ventricle's wall, blood pool and insertion points in a first-pass scan, with nothing drawn."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ...errors import InputError, UnusableSlice
from ...masks import core_of
from ...scan import Scan
from ...segments import cavity_of
from ..bolus import count_leading_frames
from ..damage import LEAST_FRAMES, screen
from ..motion import find_motion
from ..region import Region
from ..shifts import align, find_shifts
from ..spacing import stated_spacing
from .blood import diluted_slices, muscle_share, pure_blood
from .outline import Junctions, Outline
from .search import look, look_again, search, strongest_blob
from .view import View, phase_weights

#: Hearts score 0.85 and more. See benchmarks/heart_masks.py.
LEAST_CONFIDENCE = 0.8


@dataclass(frozen=True, eq=False)
class Heart:
    """What was found in one slice.

    Attributes
    ----------
    wall, blood_pool : (x, y) boolean arrays
        The pool is empty where another slice's blood is much purer.
    muscle_share : float
        The wall's rise over the pool's.
    frame : int
        The stored frame that the masks fit.
    confidence : float
        The Dice that the network expects of its wall.
    junctions : Junctions or None
        Where the right ventricle joins the wall, if it is seen.
    phases : (x, y, phase) array
        The means of the bolus's seven phases, aligned. They are 0 away from the heart, where text can be burnt in.
    """

    wall: np.ndarray
    blood_pool: np.ndarray
    muscle_share: float
    frame: int
    confidence: float
    junctions: Junctions | None
    phases: np.ndarray


def find_hearts(
    scans: list[Scan], slices: list[int] | None, mask_frame: int | None, correct_motion: bool = True
) -> tuple[dict[int, Heart], dict[int, str]]:
    """The hearts of the listed slices, or of all, and why each of the others has none.

    The masks of all slices fit `mask_frame`, or else one frame in which the heart lies where it usually does.
    """
    count = scans[0].frames.shape[2]
    if mask_frame is not None and not 0 <= mask_frame < count:
        raise InputError(
            f"{scans[0].source}: has frames 0 to {count - 1}, so --mask-frame cannot be {mask_frame}"
        )
    for index in slices or []:
        if not 0 <= index < len(scans):
            raise InputError(
                f"{scans[0].source}: slice {index} does not exist; choose from 0 to {len(scans) - 1}"
            )
    chosen = sorted(set(slices or range(len(scans))))
    hearts, faults = {}, {}
    for index in chosen:
        try:
            hearts[index] = _find(scans[index], None, mask_frame, correct_motion)
            mask_frame = hearts[index].frame
        except UnusableSlice as fault:
            faults[index] = fault
    if not hearts:
        raise faults[chosen[0]]
    # A cavity that systole has nearly closed makes no blob, but lies where its neighbour's does.
    for index in faults:
        nearest = hearts[min(hearts, key=lambda other: abs(other - index))]
        with suppress(UnusableSlice):
            hearts[index] = _find(scans[index], nearest.wall, mask_frame, correct_motion)
    for index in diluted_slices({index: heart.muscle_share for index, heart in hearts.items()}):
        hearts[index] = replace(hearts[index], blood_pool=np.zeros(scans[0].shape, bool))
    return dict(sorted(hearts.items())), {k: fault.reason for k, fault in faults.items() if k not in hearts}


def find_junctions(scan: Scan, region: Region) -> Junctions | None:
    """Where the right ventricle joins a known wall, in the image's pixels."""
    outline = _look_at(region.frames, region.wall, _aspect(scan), thorough=True)
    if outline is None or outline.confidence < LEAST_CONFIDENCE:
        return None
    return outline.moved(region.corner).junctions()


def _find(scan: Scan, near: np.ndarray | None, mask_frame: int | None, correct_motion: bool) -> Heart:
    if scan.frames.shape[2] < LEAST_FRAMES:
        screen(scan, np.ones(scan.shape, bool), None)  # which names the fault
    frames = _searchable(scan)
    if near is not None:
        rough = _look_at(_steadied(frames, near), near, _aspect(scan))
        return _refine(scan, rough, mask_frame, correct_motion)
    with suppress(UnusableSlice):
        return _refine(scan, search(frames, _aspect(scan)), mask_frame, correct_motion)
    # Deep breaths can smear a small heart beyond recognition.
    rough = search(_steadied(frames, strongest_blob(frames)), _aspect(scan))
    return _refine(scan, rough, mask_frame, correct_motion)


def _steadied(frames: np.ndarray, part: np.ndarray) -> np.ndarray:
    """The frames, shifted so that this part of the image stays in place."""
    region = Region.around(frames, part, None)
    return align(frames, find_shifts(region.frames, region.wall, region.heart, None))


def _refine(scan: Scan, rough: Outline | None, mask_frame: int | None, correct_motion: bool) -> Heart:
    """Align the frames around a rough outline, and trace the wall in them."""
    rough, wall = _require_heart(scan, rough, 0.5)
    sound = screen(scan, wall, None)
    region, stored = Region.around(sound.frames, wall, None), np.flatnonzero(sound.kept)
    outline, shifts = rough.moved(-region.corner), np.zeros((len(stored), 2))
    motion = find_motion(region.frames, region.wall, region.heart, None) if correct_motion else None
    if motion is not None:
        shifts = motion.shifts
    weights = phase_weights(region.frames[core_of(region.heart & ~region.wall)].mean(axis=0))
    frame = _usual_frame(shifts, weights) if mask_frame is None else int(np.abs(stored - mask_frame).argmin())
    aligned = region.frames if motion is None else motion.seen_from(frame).undo(region.frames)
    outline = outline.moved(shifts[frame])
    for thorough in False, True:
        outline = outline and look_again(aligned, outline, thorough)
    outline, wall = _require_heart(scan, outline and outline.moved(region.corner), LEAST_CONFIDENCE)
    pool = pure_blood(aligned, cavity_of(wall)[region.box])
    weights = phase_weights(aligned[pool].mean(axis=0)).T
    phases = np.zeros((*scan.shape, weights.shape[1]), np.float32)
    phases[region.box] = aligned @ weights
    shown = int(stored[frame]) if mask_frame is None else mask_frame
    share, pool = muscle_share(aligned, wall[region.box], pool), region.paste(pool, scan.shape)
    return Heart(wall, pool, share, shown, outline.confidence, outline.junctions(), phases)


def _searchable(scan: Scan) -> np.ndarray:
    """The frames that show something and are saturation weighted, judged before the heart's place is known."""
    frames = np.nan_to_num(scan.frames.astype(np.float32, order="C"), copy=False, posinf=0, neginf=0)
    kept = np.ptp(frames, axis=(0, 1)) > 0
    kept[: max(scan.unprepared_frames, count_leading_frames(frames.mean(axis=(0, 1))))] = False
    return frames if kept.all() or kept.sum() < 2 else frames[:, :, kept]


def _require_heart(scan: Scan, outline: Outline | None, confidence: float) -> tuple[Outline, np.ndarray]:
    if outline is not None and outline.confidence >= confidence:
        wall, cavity = outline.masks(scan.shape)
        if cavity.any() and np.array_equal(cavity, cavity_of(wall)):
            return outline, wall
    raise UnusableSlice(
        scan.name,
        "no short-axis left ventricle with a first pass was found with confidence; draw its wall, and give that "
        "mask with --myocardium",
    )


def _look_at(
    frames: np.ndarray, wall: np.ndarray, aspect: np.ndarray, thorough: bool = False
) -> Outline | None:
    cavity = cavity_of(wall)
    if not cavity.any():
        return None
    heart = np.argwhere(wall | cavity)
    view = View(heart.mean(axis=0), np.sqrt(len(heart) / np.pi) * aspect)
    return look(frames, view, frames[pure_blood(frames, cavity)].mean(axis=0), thorough)


def _aspect(scan: Scan) -> np.ndarray:
    """How many pixels along each axis are as long as one of their geometric mean."""
    size = np.array(stated_spacing(scan.geometry) or (1.0, 1.0))
    return np.sqrt(size.prod()) / size


def _usual_frame(shifts: np.ndarray, weights: np.ndarray) -> int:
    """Of the frames around the blood's peak, which show the wall best, the one nearest the heart's usual place."""
    clear = np.flatnonzero(weights[3:5].any(axis=0))
    return int(clear[np.hypot(*(shifts[clear] - np.median(shifts, axis=0)).T).argmin()])
