"""From the network's labels to two closed borders and the points where the right ventricle joins them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from scipy import ndimage

from .network import Labels
from .view import RADIUS, SIZE, View

ANGLES = np.linspace(-np.pi, np.pi, 120, endpoint=False)
RAYS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
STEP = 0.25  # along a ray, in the view's pixels
THINNEST = 0.1  # of the outer radius: about 3 mm, which a scarred wall still has


class Junctions(NamedTuple):
    """A point in the right ventricle, its two insertions, and the log odds that the first is the anterior one.

    All are in the image's pixels. Going from the first insertion through the septum turns from x towards y.
    """

    right_ventricle: np.ndarray
    insertions: np.ndarray
    log_odds: float


@dataclass(frozen=True, eq=False)
class Outline:
    """The wall as two radii for each of `ANGLES` around `centre`, all in the pixels of `view`."""

    view: View
    labels: Labels
    centre: np.ndarray
    inner: np.ndarray
    outer: np.ndarray

    @classmethod
    def trace(cls, view: View, labels: Labels) -> "Outline | None":
        """Each radius is the expected length of its ray inside the border. None if there is no cavity."""
        pieces, count = cast(tuple[np.ndarray, int], ndimage.label(labels.cavity > 0.5))
        if not count:
            return None
        centre = np.argwhere(pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()).mean(axis=0)
        points = centre + RAYS[:, None] * np.arange(STEP / 2, SIZE / 2, STEP)[:, None]
        inner, outer = (
            ndimage.gaussian_filter1d(STEP * _sample(part, points).sum(axis=1), 1.5, mode="wrap")
            for part in (labels.cavity, labels.heart)
        )
        return cls(view, labels, centre, inner, np.maximum(outer, inner / (1 - THINNEST)))

    @cached_property
    def confidence(self) -> float:
        """The Dice that the network expects of this wall: 1 if it is sure of every pixel."""
        wall = self._between(np.moveaxis(np.indices((SIZE, SIZE)), 0, 2))[0]
        believed = (self.labels.heart - self.labels.cavity).clip(0)
        return float(2 * believed[wall].sum() / (believed.sum() + wall.sum()))

    def border(self, radii: np.ndarray) -> np.ndarray:
        """The image's (angle, 2) points at these radii."""
        return self.view.to_image(self.centre + radii[:, None] * RAYS)

    def framed(self) -> View:
        """The view that has this heart in its middle, at the size that the network knows best."""
        weights = self.outer**2
        centre = np.average(self.border(2 / 3 * self.outer), axis=0, weights=weights)
        return View(centre, self.view.radius * np.sqrt(weights.mean()) / RADIUS)

    def masks(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The wall and the cavity on the image's grid. The wall is closed however coarse the pixels are."""
        wall, cavity = self._between(self.view.from_image(np.moveaxis(np.indices(shape[:2]), 0, 2)))
        return (wall | ndimage.binary_dilation(cavity)) & ~cavity, cavity

    def moved(self, step: np.ndarray) -> "Outline":
        return replace(self, view=replace(self.view, centre=self.view.centre + step))

    def junctions(self) -> Junctions | None:
        """None if the right ventricle is not seen."""
        right = np.argwhere(self.labels.right_ventricle > 0.5)
        if len(right) < 0.05 * self.outer.mean() ** 2:
            return None
        towards = np.arctan2(*(right.mean(axis=0) - self.centre)[::-1])
        turned = (ANGLES - towards + np.pi) % (2 * np.pi) - np.pi
        rim = self.centre + self.outer[:, None] * RAYS
        heat = _sample(self.labels.insertion, rim)
        anterior = _sample(self.labels.anterior, (rim + self.centre + self.inner[:, None] * RAYS) / 2)
        points, beliefs = [], []
        for side in -turned, turned:
            weights = (heat * (side > 0)) ** 3  # cubed, so that the mean is that of the highest peak
            if weights.max() < 0.1**3:
                return None
            angle = towards + np.average(turned, weights=weights)
            radius = np.interp(angle, ANGLES, self.outer, period=2 * np.pi)
            points.append(self.centre + radius * np.array([np.cos(angle), np.sin(angle)]))
            beliefs.append(np.average(anterior, weights=np.sin(side).clip(0) ** 2) + 1e-3)
        placed = self.view.to_image(np.array([right.mean(axis=0), *points]))
        return Junctions(placed[0], placed[1:], float(np.log(beliefs[0] / beliefs[1])))

    def _between(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = np.moveaxis(points - self.centre, -1, 0)
        cavity, heart = (
            np.hypot(x, y) < np.interp(np.arctan2(y, x), ANGLES, radii, period=2 * np.pi)
            for radii in (self.inner, self.outer)
        )
        return heart & ~cavity, cavity


def _sample(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.asarray(ndimage.map_coordinates(image, np.moveaxis(points, -1, 0), order=1))
