"""Two series of line tags that cross, as one grid-tagged study."""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy import ndimage

from ..errors import InputError
from .grid import LinesOnlyError, find_grid
from .separable import blur
from .study import TaggedStudy

SAME_PLANE_MM = 1.0
BREATH_HOLD_SHIFT = 3  # tag spacings by which the heart may lie elsewhere in the second series


def has_lines(study: TaggedStudy) -> bool:
    """Whether the study's tags run in one direction only."""
    try:
        find_grid(study)
    except LinesOnlyError:
        return True
    return False


def in_one_plane(first: TaggedStudy, second: TaggedStudy) -> bool:
    """Whether two slices coincide: by their headers, or else by their numbers."""
    a, b = first.geometry.affine, second.geometry.affine
    if a is None or b is None:
        return first.geometry.index == second.geometry.index
    normal = np.cross(*a[:3, :2].T)
    offsets = np.column_stack([100 * b[:3, :2], b[:3, 3] - a[:3, 3]])
    return bool(np.abs(normal @ offsets).max() < SAME_PLANE_MM * np.linalg.norm(normal))


def partner_of(study: TaggedStudy, others: list[TaggedStudy]) -> TaggedStudy:
    """The one of `others` that lies in the study's plane."""
    for other in others:
        if in_one_plane(study, other):
            return other
    raise InputError(f"{study.source}: has line tags, but no other series with lines lies in its plane")


def combine_lines(first: TaggedStudy, second: TaggedStudy) -> TaggedStudy:
    """One study from two cines of one slice whose tag lines cross. It has the first's pixels, times and mask.

    Their mean holds both families of tags. The second is first placed by its header, and then moved to match
    the first's anatomy, because the two come from different breath-holds.
    """
    names, count = f"{first.source} and {second.source}", min(len(first.frames), len(second.frames))
    for study in (first, second):
        if not has_lines(study):
            raise InputError(f"{study.source}: already has a grid of tags, so it needs no second series")
    if first.times is not None and second.times is not None:
        gaps = np.abs((first.times - first.times[0])[:count] - (second.times - second.times[0])[:count])
        if gaps.max() > 0.5 * np.diff(first.times).min():
            raise InputError(
                f"{names}: their frames are at different times in the beat, so they cannot be paired"
            )
    elif len(first.frames) != len(second.frames):
        raise InputError(f"{names}: differ in their number of frames, and their times are unknown")
    mine, to_second = first.frames[:count], _pixel_map(first, second, names)

    def placed(shift: np.ndarray) -> np.ndarray:
        matrix, offset = to_second[:, :2], to_second @ [*shift, 1]
        frames = np.array(
            [
                ndimage.affine_transform(each, matrix, offset, mine.shape[1:], mode="nearest")
                for each in second.frames[:count]
            ]
        )
        return frames * mine.mean() / frames.mean()

    times = None if first.times is None else first.times[:count]
    theirs = placed(np.zeros(2))
    try:
        grid = find_grid(replace(first, frames=mine + theirs))
    except LinesOnlyError:
        raise InputError(f"{names}: have their tag lines in the same direction") from None
    shift = _breath_hold_shift(mine, theirs, first.myocardium, grid.spacing)
    return replace(first, frames=(mine + placed(shift)) / 2, times=times)


def _pixel_map(first: TaggedStudy, second: TaggedStudy, names: str) -> np.ndarray:
    """The (2, 3) map from the first's pixels to the second's. Sites swap the image's axes with the lines."""
    a, b = first.geometry.affine, second.geometry.affine
    if a is not None and b is not None:
        return np.linalg.lstsq(b[:3, :2], np.column_stack([a[:3, :2], a[:3, 3] - b[:3, 3]]))[0]
    if first.frames.shape[1:] != second.frames.shape[1:]:
        raise InputError(f"{names}: differ in size, and their headers do not say how they overlap")
    return np.eye(2, 3)


def _breath_hold_shift(
    first: np.ndarray, second: np.ndarray, wall: np.ndarray | None, spacing: float
) -> np.ndarray:
    """Where the second cine's heart lies from the first's, with the tags blurred away. The heart is what changes."""
    from skimage.registration import phase_cross_correlation

    smooth = [blur(frames[1:], 0.6 * spacing) for frames in (first, second)]
    change = (smooth[0] / smooth[0].mean(axis=(1, 2), keepdims=True)).var(axis=0)
    change = blur(change if wall is None else wall.astype(float), 4 * spacing)
    x, y = np.indices(change.shape) - np.reshape(np.unravel_index(change.argmax(), change.shape), (2, 1, 1))
    window = np.exp(-((np.hypot(x, y) / (8 * spacing)) ** 4))
    edges = [window * (image - blur(image, spacing)) for image in (each.mean(axis=0) for each in smooth)]
    shift = -np.asarray(phase_cross_correlation(*edges, upsample_factor=10, normalization=cast(str, None))[0])
    return shift if np.hypot(*shift) < BREATH_HOLD_SHIFT * spacing else np.zeros(2)
