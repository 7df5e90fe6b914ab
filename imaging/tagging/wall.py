"""The left ventricle's wall in frame 0: its view, its directions and its long-axis regions."""

from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
from scipy import ndimage

from ..geometry import TOWARDS_APEX, Geometry
from ..segments import Point, cavity_of

View = Literal["short-axis", "long-axis"]
LONG_AXIS_NAMES = tuple(f"{third} side {side}" for side in (1, 2) for third in ("basal", "mid", "apical"))
#: How much a header's plane counts against the other view. Hearts lie within about 35 degrees of the usual axis.
HEADER_DOUBT = 0.7


@dataclass(frozen=True, eq=False)
class Ventricle:
    """The left ventricle in frame 0: (x, y) masks of its `wall` and `cavity`, and its `centre` in pixels."""

    wall: np.ndarray
    cavity: np.ndarray
    centre: Point


def distance_to(mask: np.ndarray, pixel_size: tuple[float, float] | None = None) -> np.ndarray:
    """Each pixel's distance from the nearest pixel of `mask`."""
    return cast(np.ndarray, ndimage.distance_transform_edt(~mask, pixel_size))


def pixels_of(points: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """An index that picks the image's nearest pixel to each of the (point, 2) positions."""
    return tuple(np.clip(np.rint(points), 0, np.array(shape) - 1).astype(int).T)


def _pieces(mask: np.ndarray) -> list[np.ndarray]:
    labels, count = cast(tuple[np.ndarray, int], ndimage.label(mask))
    return [labels == number for number in range(1, count + 1)]


def _holes(mask: np.ndarray) -> np.ndarray:
    return cast(np.ndarray, ndimage.binary_fill_holes(mask)) & ~mask


def _nearest(pieces: list[np.ndarray], point: Point) -> np.ndarray:
    return min(pieces, key=lambda piece: np.linalg.norm(np.argwhere(piece) - point, axis=1).min())


def _ventricle(wall: np.ndarray, cavity: np.ndarray, centre: Point | None) -> Ventricle:
    x, y = centre or np.argwhere(cavity if cavity.any() else wall).mean(axis=0)
    return Ventricle(wall, cavity, (float(x), float(y)))


def ventricle_from_mask(myocardium: np.ndarray, centre: Point | None = None) -> Ventricle:
    """The left ventricle's part of a mask, which may hold the right ventricle too."""
    cavity = cavity_of(myocardium)
    cavities = [hole for hole in _pieces(_holes(myocardium)) if hole.sum() > 0.1 * cavity.sum()]
    if len(cavities) < 2:
        return _ventricle(myocardium, cavity, centre)
    cavity = cavity if centre is None else _nearest(cavities, centre)
    depth = distance_to(cavity)
    thickness = np.median(distance_to(~myocardium & ~cavity)[myocardium & (depth <= 1)])
    return _ventricle(myocardium & (depth <= 1.3 * thickness), cavity, centre)


def elongation(points: np.ndarray) -> float:
    """The length over the width of points x + iy, from their second moments."""
    narrow, wide = np.linalg.eigvalsh(np.cov(np.real(points), np.imag(points)))
    return float(np.sqrt(wide / max(narrow, 1e-9)))


def view_odds(geometry: Geometry) -> dict[View, float]:
    """A factor for each view, from the plane's angle to the usual long axis. A square plane is a placeholder."""
    odds: dict[View, float] = {"short-axis": 1.0, "long-axis": 1.0}
    if geometry.affine is not None:
        normal = np.cross(*geometry.affine[:3, :2].T)
        normal /= np.linalg.norm(normal)
        if np.abs(normal).max() < 0.999:
            odds["long-axis" if abs(normal @ TOWARDS_APEX) > 0.6 else "short-axis"] = HEADER_DOUBT
    return odds


def view_of(ventricle: Ventricle, geometry: Geometry) -> View:
    """The view of a drawn wall. A long axis is long and open; an outflow tract can open a short axis too."""
    pixels = (np.argwhere(ventricle.cavity) * (geometry.pixel_size or 1)) @ [1, 1j]
    odds, is_open = view_odds(geometry), not (_holes(ventricle.wall) & ventricle.cavity).any()
    length = elongation(pixels) * odds["long-axis"] / odds["short-axis"]
    return "long-axis" if length > (1.25 if is_open else 1.8) else "short-axis"


def seen_from_apex(geometry: Geometry) -> int | None:
    """1 if x turns towards y anticlockwise as seen from the apex, -1 if clockwise, and None if unknown."""
    if geometry.affine is None or geometry.long_axis is None:
        return None
    return int(np.sign(np.cross(*geometry.affine[:3, :2].T) @ geometry.long_axis))


def anterior_insertion(ventricle: Ventricle, blood: np.ndarray, spacing: float, sense: int) -> Point | None:
    """Where the right ventricle's `blood` first lines the wall, going round in the `sense` of `seen_from_apex`."""
    beyond = distance_to(ventricle.wall | ventricle.cavity) / spacing
    beside = np.argwhere((beyond > 0.3) & (beyond < 1.3))
    angles = sense * np.angle((beside - ventricle.centre) @ [1, 1j])
    sector = (angles * 36 / np.pi).astype(int) % 72
    lined = np.bincount(sector, blood[tuple(beside.T)], 72) / np.bincount(sector, minlength=72).clip(1)
    # The septum spans about a third of the ring, and starts where the blood does.
    running = np.cumsum(np.tile(lined, 3))
    starts = np.arange(72, 144)
    septum, before = (
        (running[starts + 24] - running[starts]) / 24,
        (running[starts] - running[starts - 8]) / 8,
    )
    if septum.max() < 0.4:
        return None
    direction = np.exp(1j * sense * np.pi / 36 * ((2 * septum - before).argmax() + 1))
    point = complex(*ventricle.centre) + direction * np.sqrt((beyond == 0).sum() / np.pi)
    return float(point.real), float(point.imag)


def outward_directions(
    ventricle: Ventricle, points: np.ndarray, view: View, pixel_size: tuple[float, float]
) -> np.ndarray:
    """Unit vectors across the wall, in millimetre axes, at (point, 2) pixels.

    They run from the centre in the short axis, and along the cavity's normal in the long axis.
    """
    if view == "short-axis":
        outward = (points - ventricle.centre) * pixel_size
    else:
        depth = distance_to(ventricle.cavity, pixel_size)
        smoothing = 0.3 * np.median(depth[ventricle.wall]) / np.array(pixel_size) + 1
        slopes = np.gradient(ndimage.gaussian_filter(depth, smoothing))
        outward = np.stack(slopes, axis=-1)[tuple(points.astype(int).T)] / pixel_size
    angle = np.arctan2(outward[:, 1], outward[:, 0])
    return np.column_stack([np.cos(angle), np.sin(angle)])


def long_axis_regions(ventricle: Ventricle, points: np.ndarray) -> np.ndarray:
    """Indices into `LONG_AXIS_NAMES`: thirds from base to apex, on either side of the long axis.

    The apex is the closed end. Side 1 is on the left of the picture once the apex is turned downwards.
    """
    base, apex = base_and_apex(ventricle)
    axis = apex - base
    third = np.digitize((points - base) @ axis / (axis @ axis), [1 / 3, 2 / 3])
    return third + 3 * ((points - base) @ [axis[1], -axis[0]] > 0)


def base_and_apex(ventricle: Ventricle) -> np.ndarray:
    """The two (x, y) ends of a long-axis view's axis: level with the wall's open end, and with its closed one."""
    wall, cavity = np.argwhere(ventricle.wall), np.argwhere(ventricle.cavity)
    axis = wall.mean(axis=0) - (middle := cavity.mean(axis=0))
    spreads, directions = np.linalg.eigh(np.cov(np.vstack([wall, cavity]).T))
    if spreads[1] > 1.3 * spreads[0]:
        axis = np.copysign(1, axis @ directions[:, 1]) * directions[:, 1]
    axis /= np.linalg.norm(axis) + 1e-12
    heights = (wall - middle) @ axis
    return middle + np.outer([heights.min(), heights.max()], axis)
