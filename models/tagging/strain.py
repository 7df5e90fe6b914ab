"""Green strain and rotation of the wall under a spline displacement field."""

import numpy as np

from ...imaging.tagging.wall import Ventricle, View, outward_directions
from .spline import SplineField

QUANTITIES = {
    "short-axis": ("circumferential_strain", "radial_strain", "rotation"),
    "long-axis": ("longitudinal_strain", "radial_strain"),
}


def unit_of(quantity: str) -> str:
    """Strain is a pure number, written "1"."""
    return "degrees" if quantity == "rotation" else "1/s" if quantity.endswith("_rate") else "1"


def engineering_name(green_name: str) -> str:
    return green_name.replace("_strain", "_engineering_strain")


def engineering(green: np.ndarray) -> np.ndarray:
    """A fibre's change in length over its length, from its Green strain."""
    return np.sqrt(np.maximum(1 + 2 * green, 0)) - 1


class WallStrain:
    """Measures deformation at every `stride`-th pixel of the wall; those are its `points`.

    Green strain along a unit vector d of frame 0 is (|F d|² − 1) / 2, with F in millimetre axes. Rotation
    is about the wall's moving centroid, positive from the x axis towards the y axis.
    """

    def __init__(
        self,
        field: SplineField,
        origin: np.ndarray,
        ventricle: Ventricle,
        view: View,
        pixel_size: tuple[float, float],
        stride: int = 1,
    ) -> None:
        points = np.argwhere(ventricle.wall)
        self.points = points[(points % stride == 0).all(axis=1)].astype(float)
        self.view, self._scale = view, np.array(pixel_size, np.float32)
        outward = outward_directions(ventricle, self.points, view, pixel_size)
        self._directions = np.array([outward @ [[0, 1], [-1, 0]], outward], np.float32)
        slopes = [field.design(self.points - origin, axis) / pixel_size[axis] for axis in (0, 1)]
        self._derivatives = [
            (slopes[0] * d[:, :1] + slopes[1] * d[:, 1:]).tocsr().astype(np.float32) for d in self._directions
        ]
        self._values = field.design(self.points - origin).astype(np.float32)
        self._arms = ((self.points - ventricle.centre) * pixel_size).astype(np.float32)

    def __call__(self, coefficients: np.ndarray) -> np.ndarray:
        """(quantity, point, case) values, in the order of `QUANTITIES`, for (case, knot, 2) coefficients."""
        x, y = np.ascontiguousarray((coefficients.astype(np.float32) * self._scale).T)
        values = [
            ((d[:, :1] + derivative @ x) ** 2 + (d[:, 1:] + derivative @ y) ** 2 - 1) / 2
            for d, derivative in zip(self._directions, self._derivatives, strict=True)
        ]
        if self.view == "short-axis":
            dx, dy = (moved - moved.mean(axis=0) for moved in (self._values @ x, self._values @ y))
            ax, ay = self._arms[:, :1], self._arms[:, 1:]
            across, along = ax * dy - ay * dx, ax * (ax + dx) + ay * (ay + dy)
            # The half-angle form of arctan2, which takes half its time.
            values.append(360 / np.pi * np.arctan(across / (np.sqrt(across**2 + along**2) + along + 1e-30)))
        return np.array(values)
