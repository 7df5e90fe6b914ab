"""Finding the left ventricle's borders: a ring or a horseshoe of moving, tagged tissue around blood.

A bank of plain shapes finds the likely places. At each, dynamic programming traces both borders along the
shape's normals. Points are x + iy in pixels, and the constants are in tag spacings.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import ndimage
from skimage.draw import polygon

from ..segments import Point
from .separable import blur
from .tissue import Tissue
from .wall import Ventricle, View, elongation

# Under tags 5 to 10 mm apart, these span the hearts of children and dilated ones.
RADII = np.geomspace(1.5, 8, 13)  # to the middle of the wall
ELONGATIONS = (1.6, 2.2, 3.0)  # a horseshoe's length over its radius
DIRECTIONS = np.exp(2j * np.pi * np.arange(24) / 24)
THICKNESS = 0.6, 1.25, 3.0  # the least, the usual and the most
STEP = 0.1  # between the borders' candidate places
STATION = 0.5  # between normals
REACH = 1.4  # by which a border may leave the shape
EDGE = 0.4  # the depth on either side of a border that is compared
BEYOND_BASE = 2.5  # how far a horseshoe's arms are followed past their ends
# The priors' sds. An edge's contrast, at most 1, is on the scale of their log density.
SHIFT_SD, SWELLING_SD, THICKNESS_SD = 0.15, 0.17, 1.5
TILT_SD = 0.75  # of the difference in length between a horseshoe's arms
BRIGHTNESS_EDGE = 0.3  # the most contrast that a step in signal is worth, beside one in the tags
BASE_SUPPORT = 0.77  # of the median evidence, below which a horseshoe's arm has ended
CANDIDATES = 3  # of each view
MOST_CENTRES = 450


@dataclass(frozen=True, eq=False)
class Outline:
    """The wall's `inner` and `outer` border. A horseshoe runs from base to base.

    `support` is how well each station shows tagged tissue with blood inside it, from 0 to 1, and `moving` how
    clearly the tags move there. `opening` falls from 1 if a horseshoe opens onto something other than blood.
    """

    view: View
    inner: np.ndarray
    outer: np.ndarray
    support: np.ndarray
    moving: np.ndarray
    opening: float = 1.0

    @property
    def middle(self) -> np.ndarray:
        return (self.inner + self.outer) / 2

    @property
    def merit(self) -> float:
        """The evidence for it, less for a long ring or a short horseshoe, which are likelier the other view."""
        total = float(np.sum(self.support - 0.4) / np.sqrt(len(self.support)) * (1 + self.moving.mean()) / 2)
        length = elongation(self.middle)
        return (
            total
            * self.opening
            * float(np.clip(2.2 - length if self.view == "short-axis" else length - 0.3, 0.6, 1))
        )

    def shifted(self, shift: np.ndarray) -> "Outline":
        """The same outline, moved by (x, y) pixels."""
        return replace(self, inner=self.inner + complex(*shift), outer=self.outer + complex(*shift))

    def ventricle(self, shape: tuple[int, ...]) -> Ventricle:
        cavity, wall = _filled(self.inner, shape), _filled(self.outer, shape)
        if self.view == "long-axis":
            wall = _filled(np.r_[self.inner, self.outer[::-1]], shape)
        centre = self.inner.mean() if not cavity.any() else np.argwhere(cavity).mean(axis=0) @ [1, 1j]
        return Ventricle(wall & ~cavity, cavity, (float(centre.real), float(centre.imag)))


def _filled(border: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, dtype=bool)
    mask[polygon(np.real(border), np.imag(border), shape)] = True
    return mask


def _at(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.asarray(ndimage.map_coordinates(image, [np.real(points), np.imag(points)], order=1))


def find_outline(
    tissue: Tissue, spacing: float, views: Mapping[View, float], centre: Point | None = None
) -> Outline | None:
    """The likeliest outline, around `centre` if that is given. `views` holds a factor on each one's merit."""
    wall = blur(tissue.tagged * (1 + 2 * tissue.moving) / 3, spacing / 3)
    blood, stride = blur(tissue.blood, spacing / 3), max(1, round(0.6 * spacing))
    centres = stride * np.argwhere(blood[::stride, ::stride] > 0.4)
    if centre is None:
        liveliness = blur(tissue.tagged * tissue.moving, 3 * spacing) * blur(tissue.blood, spacing)
        centres = centres[np.argsort(-liveliness[tuple(centres.T)])[:MOST_CENTRES]]
    else:
        centres = np.vstack(
            [np.rint(centre).astype(int), centres[np.hypot(*(centres - centre).T) < 2 * spacing]]
        )
    found = [
        trace(trace(start, view, tissue, spacing).middle, view, tissue, spacing)
        for view in views
        for start in (_likely_shapes(view, centres, wall, blood, spacing) if len(centres) else ())
    ]
    return max(found, key=lambda outline: outline.merit * views[outline.view], default=None)


def _shapes(view: View) -> np.ndarray:
    """(shape, point) middles of the wall, about the origin, that run from x towards y."""
    if view == "short-axis":
        return np.outer(RADII, DIRECTIONS)
    along = np.linspace(-1, 1, 17)
    height = 1 - np.abs(along) ** 1.3  # from the base
    across = np.sign(along) * np.sqrt(1 - ((height - 0.25) / 0.75) ** 2)
    return np.array(
        [
            r * turn * (e * (height - 0.4) + 1j * across)
            for r, e, turn in product(RADII[1:-1:2], ELONGATIONS, DIRECTIONS)
        ]
    )


def _likely_shapes(
    view: View, centres: np.ndarray, wall: np.ndarray, blood: np.ndarray, spacing: float
) -> list[np.ndarray]:
    shapes = _shapes(view) * spacing
    lining = shapes * np.maximum(1 - 1.3 * spacing / np.abs(shapes), 0)
    pad = int(np.abs(shapes).max()) + 2
    rows = wall.shape[1] + 2 * pad

    def sampled(image: np.ndarray, points: np.ndarray) -> np.ndarray:
        offsets = (np.rint(np.real(points)) * rows + np.rint(np.imag(points))).astype(np.int32)
        return np.pad(image, pad).take(
            ((centres + pad) @ [rows, 1]).astype(np.int32)[:, None, None] + offsets
        )

    lengths = np.abs(np.diff(shapes)).sum(axis=1)
    evidence = (sampled(wall, shapes) * (1 + 2 * sampled(blood, lining))).mean(axis=2) / 3
    scores = (evidence * sampled(blood, lining[:, ::4] / 2).mean(axis=2) - 0.25) * np.sqrt(lengths)
    best, places, found = scores.max(axis=1), centres @ [1, 1j], []
    while len(found) < CANDIDATES and np.isfinite(best.max()):
        found.append(places[k := best.argmax()] + shapes[scores[k].argmax()])
        best[np.abs(places - places[k]) < 2 * spacing] = -np.inf
    return found


def _stations(middle: np.ndarray, closed: bool, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced points on a smooth copy of the curve, and their outward normals."""
    if closed:
        curve = np.r_[middle, middle[0]]
    else:
        back = min(4, len(middle) // 4)
        ends = middle[[0, -1]] - middle[[back, -1 - back]]
        first, last = middle[[0, -1]] + BEYOND_BASE * spacing * ends / np.abs(ends)
        curve = np.r_[first, middle, last]
    length = np.r_[0, np.cumsum(np.abs(np.diff(curve)))]
    count = max(12, round(length[-1] / (STATION * spacing)))
    points = _smoothed(
        np.interp(np.linspace(0, length[-1], count, endpoint=not closed), length, curve), closed, 1.0
    )
    tangents = _smoothed(
        np.roll(points, -1) - np.roll(points, 1) if closed else np.gradient(points), closed, 1.5
    )
    return points, -1j * tangents / (np.abs(tangents) + 1e-9)


def _smoothed(values: np.ndarray, closed: bool, sd: float) -> np.ndarray:
    return np.asarray(ndimage.gaussian_filter1d(values, sd, mode="wrap" if closed else "nearest"))


def trace(middle: np.ndarray, view: View, tissue: Tissue, spacing: float) -> Outline:
    """Trace both borders near a curve along the wall's `middle`.

    Against the liver the outer border has no contrast, and the wall keeps the thickness that it has elsewhere.
    """
    closed = view == "short-axis"
    points, normals = _stations(middle, closed, spacing)
    edge, reach = round(EDGE / STEP), round(REACH / STEP)
    thickness = np.arange(round(THICKNESS[0] / STEP), round(THICKNESS[2] / STEP) + 1)
    outer = thickness[-1] + 2 * edge + np.arange(2 * reach + 1)[:, None]
    inner, station = outer - thickness, np.arange(len(points))
    depths = STEP * (np.arange(outer.max() + 2 * edge + 1) - outer[reach]) + THICKNESS[1] / 2
    rays = points[:, None] + spacing * np.outer(normals, depths)
    tagged, blood, moving, brightness = (np.cumsum(_at(each, rays), axis=1) for each in tissue)

    def mean(sums: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return (sums[:, stop] - sums[:, start]) / (stop - start)

    def fall(sums: np.ndarray, at: np.ndarray) -> np.ndarray:
        return mean(sums, at - edge, at) - mean(sums, at, at + edge)

    outside = fall(tagged, outer) + np.minimum(np.abs(fall(brightness, outer)), BRIGHTNESS_EDGE)
    scores = (
        outside
        + mean(tagged, inner, outer)
        + mean(tagged, inner, inner + edge)
        + mean(blood, inner - edge, inner)
    )
    place, width = _best_path(
        scores - 0.5 * ((STEP * thickness - THICKNESS[1]) / (3 * THICKNESS_SD)) ** 2, closed
    )
    usual = np.average(STEP * thickness[width], weights=outside[station, place, 0].clip(0.01) ** 2)
    place, width = _best_path(scores - 0.5 * ((STEP * thickness - usual) / THICKNESS_SD) ** 2, closed)
    starts, stops = inner[place, width], outer[place, 0]
    # A thin wall, such as an atrium's or the right ventricle's, does not fill the usual thickness.
    whole = np.minimum(starts + round(max(0.8 * usual, 0.9) / STEP), len(depths) - 1)
    support = (tagged[station, whole] - tagged[station, starts]) / (whole - starts)
    support *= np.minimum(0.4 + mean(blood, inner - 2 * edge, inner)[station, place, width], 1)
    inside, beyond = (
        points + spacing * normals * _smoothed(depths[each] + STEP / 2, closed, 1.5)
        for each in (starts, stops)
    )
    outline = Outline(view, inside, beyond, support, mean(moving, inner, outer)[station, place, width])
    if closed:
        return outline
    outline = _cut_at_base(outline, spacing)
    mouth = np.linspace(outline.middle[0], outline.middle[-1], 9)[2:-2]
    onwards = mouth.mean() - outline.middle.mean()
    mouth = mouth + spacing * np.outer([0, 1, 2], onwards / (abs(onwards) + 1e-9))
    return replace(outline, opening=min(1.0, 0.5 + float(_at(tissue.blood, mouth).mean())))


def _best_path(scores: np.ndarray, closed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Viterbi's path through (station, outer border, thickness) scores. A ring is run round one and a half times."""
    count, lead = len(scores), len(scores) // 4 * closed
    shifts, swellings = (
        0.5 * (STEP * np.subtract.outer(np.arange(n), np.arange(n)) / sd) ** 2
        for n, sd in zip(scores.shape[1:], (SHIFT_SD, SWELLING_SD), strict=True)
    )
    totals = [scores[-lead]]
    for station in range(1 - lead, count + lead):
        shifted = (totals[-1][:, None] - shifts[:, :, None]).max(axis=0)
        totals.append((shifted.T[:, :, None] - swellings[:, None]).max(axis=0) + scores[station % count])
    path, cost = [], 0.0
    for total in reversed(totals):
        path.append(divmod(int((total - cost).argmax()), len(swellings)))
        cost = shifts[path[-1][0], :, None] + swellings[path[-1][1]]
    place, width = np.array(path[::-1][lead : lead + count]).T
    return place, width


def _cut_at_base(outline: Outline, spacing: float) -> Outline:
    """End both arms where the thick wall does, at about the same distance from the apex."""
    middle = outline.middle
    apex = (
        int(np.abs(middle - (middle[0] + middle[-1]) / 2)[len(middle) // 4 : -len(middle) // 4].argmax())
        + len(middle) // 4
    )
    evidence = outline.support * (1 + 2 * outline.moving) / 3
    gain = np.cumsum(evidence - BASE_SUPPORT * np.median(evidence))
    first, last = np.arange(apex - 2)[:, None], np.arange(apex + 3, len(middle))
    reach = np.abs(middle - middle[apex]) / spacing
    scores = gain[last] - gain[first] - 0.5 * ((reach[first] - reach[last]) / TILT_SD) ** 2
    start, stop = np.unravel_index(scores.argmax(), scores.shape)
    kept = slice(first[start, 0], last[stop] + 1)
    return replace(
        outline, **{name: getattr(outline, name)[kept] for name in ("inner", "outer", "support", "moving")}
    )
