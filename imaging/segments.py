"""The wall's sectors: the AHA's 16 segments where the insertion point is known, and plain ones otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import ndimage

from .errors import InputError
from .geometry import Geometry

type Point = tuple[float, float]

WHOLE_WALL = "whole wall"
LEVELS = ("basal", "mid", "apical")
_SIX = ("anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral")
_FOUR = ("anterior", "septal", "inferior", "lateral")
#: In the AHA's order, so a segment's number is its index plus 1.
AHA_NAMES = tuple(f"{level} {wall}" for level in LEVELS for wall in (_FOUR if level == "apical" else _SIX))
#: Each artery's usual segments (Cerqueira et al., Circulation 2002;105:539).
TERRITORIES = {"LAD": (1, 2, 7, 8, 13, 14), "RCA": (3, 4, 9, 10, 15), "LCx": (5, 6, 11, 12, 16)}
SECTOR_NAMES = tuple(f"sector {number}" for number in range(1, 7))


class UnknownLevels(InputError):
    """Nothing says which slices are basal, mid and apical."""


@dataclass(frozen=True)
class Segmentation:
    """Equal sectors around a short-axis slice's centre.

    Attributes
    ----------
    names : tuple of str
        Such as "mid anteroseptal", or "sector 1" without an insertion point.
    centre : (float, float)
    start : float
        Where the first sector begins, in degrees from the x axis towards the y axis.
    direction : int
        1 if the sectors follow from x towards y, and -1 if they run the other way.
    pixel_size : (float, float)
    note : str
        A sentence for the report on how the sectors were laid out.
    """

    names: tuple[str, ...]
    centre: Point
    start: float = 0.0
    direction: int = 1
    pixel_size: tuple[float, float] = (1.0, 1.0)
    note: str = ""

    def assign(self, points: np.ndarray) -> np.ndarray:
        """The index into `names` of each (x, y) row of `points`."""
        turned = self.direction * (_angle(np.asarray(points), self.centre, self.pixel_size) - self.start)
        return np.floor(np.round(turned * len(self.names) / 360, 9)).astype(int) % len(self.names)

    def rays(self, offset: float = 0.0) -> np.ndarray:
        """A unit (x, y) step along each sector's first border, or with `offset=0.5` through its middle."""
        count = len(self.names)
        angles = np.radians(self.start + self.direction * (np.arange(count) + offset) * 360 / count)
        steps = np.column_stack([np.cos(angles), np.sin(angles)]) / self.pixel_size
        return steps / np.linalg.norm(steps, axis=1, keepdims=True)


def aha_number(name: str) -> int | None:
    """1 to 16 for an AHA segment's name, and None for any other."""
    return AHA_NAMES.index(name) + 1 if name in AHA_NAMES else None


def plan_segments(
    centres: Sequence[Point],
    geometries: Sequence[Geometry],
    *,
    insertion: Sequence[Point] | None = None,
    right_ventricle: Sequence[Point | None] | None = None,
    levels: Sequence[str] | None = None,
    walls: Sequence[np.ndarray | None] | None = None,
) -> list[Segmentation]:
    """Lay out the sectors of each short-axis slice of a run.

    Parameters
    ----------
    centres, geometries : sequences with one item per slice
        The cavity's centre (see `cavity_centre`) and the study's `geometry`.
    insertion : points, optional
        Where the right ventricle joins the anterior wall: one point for all slices, or one each. Without
        it there are six plain sectors, counted from the x axis towards the y axis.
    right_ventricle : points, optional
        Any point in the right ventricle, likewise. It tells a mirrored image from a true one, which
        otherwise takes the header's orientation.
    levels : "basal", "mid" or "apical" for each slice, optional
        By default one slice is mid, and three or more are split in thirds from base to apex.
    walls : (x, y) masks, optional
        Their sizes show where the base is, if the header does not.
    """
    count = len(centres)
    sizes = [geometry.pixel_size or (1.0, 1.0) for geometry in geometries]
    if not insertion:
        note = (
            "These are plain sectors, counted from the image's x axis towards its y axis. For AHA segments, "
            "give --insertion."
        )
        return [Segmentation(SECTOR_NAMES, c, 0.0, 1, s, note) for c, s in zip(centres, sizes, strict=True)]
    insertions = _one_each("--insertion", insertion, count)
    ventricles = _one_each("--right-ventricle", right_ventricle or [None], count)
    # The right ventricle can be out of sight near the apex, but it lies on one side throughout.
    seen = next((point for point in ventricles if point is not None), None)
    found, level_note = _levels(levels, geometries, walls)
    plans = []
    for k, (centre, size, level) in enumerate(zip(centres, sizes, found, strict=True)):
        if np.hypot(*np.subtract(insertions[k], centre)) < 2:
            raise InputError("--insertion: lies at the cavity's centre, but belongs on the wall's outer edge")
        anterior = float(_angle(np.array(insertions[k]), centre, size))
        direction, side_note = _direction(anterior, ventricles[k] or seen, centre, geometries[k])
        names = tuple(name for name in AHA_NAMES if name.startswith(level))
        # At every level the anterior segment's middle is 30 degrees before the insertion.
        start = anterior - direction * (30 + 180 / len(names))
        note = f"AHA segments, from the anterior insertion point. {side_note} {level_note}".strip()
        plans.append(Segmentation(names, centre, start, direction, size, note))
    return plans


def septum_side(geometry: Geometry) -> int | None:
    """1 if the header puts the septum after the anterior wall in turning from x towards y, and -1 if before."""
    if geometry.affine is None or geometry.long_axis is None:
        return None
    # Seen from the apex, the septum follows the anterior wall anticlockwise.
    return int(np.sign(np.cross(*geometry.affine[:3, :2].T) @ geometry.long_axis))


def cavity_of(wall: np.ndarray) -> np.ndarray:
    """The (x, y) mask of what the wall surrounds, also where it is an open ring."""
    hollow = cast(np.ndarray, ndimage.binary_fill_holes(wall)) & ~wall
    if hollow.sum() < 0.05 * wall.sum():
        from skimage.morphology import convex_hull_image

        hollow = convex_hull_image(wall) & ~wall
    pieces, count = cast(tuple[np.ndarray, int], ndimage.label(hollow))
    if count <= 1:
        return hollow
    # With both ventricles in the mask, the left is the one with room for the largest circle.
    return pieces == pieces.flat[np.argmax(cast(np.ndarray, ndimage.distance_transform_edt(hollow)))]


def cavity_centre(wall: np.ndarray) -> Point:
    """The x and y of the cavity's centroid, or of the wall's if it surrounds nothing."""
    cavity = cavity_of(wall)
    x, y = np.argwhere(cavity if cavity.any() else wall).mean(axis=0)
    return float(x), float(y)


def wall_depth(wall: np.ndarray, pixel_size: tuple[float, float] | None = None) -> np.ndarray:
    """An (x, y) image from 0 at the inner surface to 1 at the outer. NaN if there is no cavity."""
    cavity = cavity_of(wall)
    if not cavity.any():
        return np.full(wall.shape, np.nan)
    inwards = cast(np.ndarray, ndimage.distance_transform_edt(~cavity, pixel_size))
    outwards = cast(np.ndarray, ndimage.distance_transform_edt(np.pad(wall | cavity, 1), pixel_size))
    return inwards / (inwards + outwards[1:-1, 1:-1])


def _angle(points: np.ndarray, centre: Point, pixel_size: tuple[float, float]) -> np.ndarray:
    offsets = (points - np.array(centre)) * pixel_size
    return np.degrees(np.arctan2(offsets[..., 1], offsets[..., 0]))


def _one_each[Item](option: str, items: Sequence[Item], count: int) -> list[Item]:
    if len(items) not in (1, count):
        raise InputError(f"{option}: has {len(items)} values for {count} slices; give one, or one per slice")
    return list(items) * (count // len(items))


def _direction(
    anterior: float, ventricle: Point | None, centre: Point, geometry: Geometry
) -> tuple[int, str]:
    """Which way the septum lies from the anterior insertion, and how that is known."""
    by_header = septum_side(geometry)
    if ventricle is not None:
        turn = np.sin(
            np.radians(_angle(np.array(ventricle), centre, geometry.pixel_size or (1, 1)) - anterior)
        )
        if abs(turn) < np.sin(np.radians(10)):
            raise InputError(
                "--insertion: is in line with the right ventricle's middle, so the septum's side is unclear; "
                "it belongs where the right ventricle joins the anterior wall"
            )
        note = "The septum is on the right ventricle's side."
        if by_header not in (None, np.sign(turn)):
            note += " The header says otherwise: check that the point is the anterior insertion."
        return int(np.sign(turn)), note
    if by_header is None:
        raise InputError(
            "--insertion: neither the header nor the image shows which side the septum is on; give a point "
            "in the right ventricle with --right-ventricle X,Y"
        )
    return by_header, "The septum's side comes from the header's orientation."


def _levels(
    levels: Sequence[str] | None, geometries: Sequence[Geometry], walls: Sequence[np.ndarray | None] | None
) -> tuple[list[str], str]:
    count = len(geometries)
    if levels:
        if set(levels) - set(LEVELS):
            raise InputError(f"--levels: each must be one of {', '.join(LEVELS)}")
        return _one_each("--levels", levels, count), ""
    if count == 1 and geometries[0].count == 1:
        return ["mid"], "The slice is taken as mid-ventricular; --levels changes that."
    indices, axis = np.array([geometry.index for geometry in geometries]), geometries[0].long_axis
    heights, rising, clue = np.empty(0), 0, ""  # `rising` is 1 if the slices' numbers rise towards the apex
    if axis is not None:
        placed = [geometry.affine for geometry in geometries if geometry.affine is not None]
        heights, clue = np.array([axis @ affine[:3, 3] for affine in placed]), "the header's orientation"
        rising = np.sign(heights[-1] - heights[0] if count > 1 else 0)
    elif walls is not None:
        areas = [(wall | cavity_of(wall)).sum() for wall in walls if wall is not None]
        if len(areas) == count and max(areas[0], areas[-1]) > 1.15 * min(areas[0], areas[-1]):
            rising, clue = np.sign(areas[0] - areas[-1]), "the ventricle's narrowing"
            heights = np.arange(count) * rising
    note = f"Base and apex follow from {clue}."
    if count < geometries[0].count == len(LEVELS) and (rising or list(indices) == [1]):
        return [LEVELS[1 + int(rising) * (index - 1)] for index in indices], note if rising else ""
    if count < 3 or len(heights) != count:
        raise UnknownLevels(
            "--insertion: the slices' levels cannot be told; give each, as in --levels basal,mid,apical"
        )
    ranks = np.argsort(np.argsort(heights))
    return [LEVELS[int(3 * (rank + 0.5) / count)] for rank in ranks], note
