"""A short-axis slice's shapes, at any fineness. Lengths are in outer radii of the left ventricle."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

SEPTUM_HALF_WIDTH = (48.0, 68.0)  # degrees around the left ventricle, from its middle to an insertion point


@dataclass(frozen=True, eq=False)
class Anatomy:
    """One heart. The right ventricle lies toward -x until the heart is turned.

    Attributes
    ----------
    outer : float
        The left ventricle's outer radius in pixels.
    cavity : float
        The cavity's radius over that.
    size, centre
        The image's side and the heart's place in it, in pixels.
    oval : (float, float)
        How far the outline is from a circle, and in which direction.
    seed : int or None
        Decides the turn and mirroring of the heart, and all that surrounds it. None gives two bare ventricles.
    """

    outer: float
    cavity: float
    size: int
    centre: np.ndarray
    oval: tuple[float, float]
    seed: int | None

    @classmethod
    def draw(cls, pixels: int, cavity: float | None, chest: bool, rng: np.random.Generator) -> "Anatomy":
        usual = rng.uniform(0.62, 0.74)
        cavity = usual if cavity is None else cavity
        outer = np.sqrt(pixels / (np.pi * (1 - cavity**2)))
        size = int((5.4 if chest else 3.4) * outer) + 4
        centre = size / 2 + rng.uniform(-1, 1, 2) * (0.3 * outer if chest else 1)
        oval = rng.uniform(0, 0.08), rng.uniform(0, 2 * np.pi)
        return cls(outer, cavity, size, centre, oval, int(rng.integers(2**31)) if chest else None)

    def points(self, fineness: int = 1) -> np.ndarray:
        """Pixel positions as x + iy, with `fineness` samples to a pixel's side, which must be odd."""
        steps = (np.arange(self.size * fineness) - fineness // 2) / fineness
        return steps[:, None] + 1j * steps

    def around(self, points: np.ndarray) -> np.ndarray:
        return (points - complex(*self.centre)) / self.outer

    def depth(self, points: np.ndarray) -> np.ndarray:
        """0 on the wall's inner surface, and 1 on its outer."""
        z = self.around(points)
        inner = self.cavity
        if self.seed is not None:  # the wall's thickness varies
            inner = inner + (1 - inner) * 0.1 * self._waves(np.angle(z), (1, 2, 3), 0)
        return (abs(z) / self._outline(np.angle(z)) - inner) / (1 - inner)

    def organs(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Where each tissue is; a later one covers an earlier. The wall itself is left out."""
        z, depth = self.around(points), self.depth(points)
        if self.seed is None:
            right = (np.hypot((np.real(z) + 0.85) / 0.65, np.imag(z) / 0.9) < 1) & (depth >= 1)
            return {"air": depth >= 1, "right ventricle": right, "left ventricle": depth < 0}
        rng, angle = np.random.default_rng([self.seed, 1]), np.angle(z)
        beyond, z = abs(z) - self._outline(angle), self._upright(z)
        half_width, reach = self._septum
        turn = np.angle(-z)  # 0 mid-septum, and positive toward the front
        crescent = reach * np.sqrt(np.maximum(1 - (turn / half_width) ** 2, 0)) * (abs(turn) < half_width)
        right_wall = crescent + 0.09 * np.clip((1.15 * half_width - abs(turn)) / 0.15, 0, 1)
        groove = np.exp(-(((abs(turn) - 1.1 * half_width) / 0.4) ** 2))
        fat = rng.uniform(0, 0.07) * (1 + self._waves(angle, (1, 2, 4), 1)) + rng.uniform(0.05, 0.2) * groove
        front = (z * np.exp(-1j * rng.uniform(3.8, 4.4))).real + 0.04 * abs(z) ** 2 - rng.uniform(1.7, 2.0)
        muscles = [
            abs(z - self.cavity * rng.uniform(0.6, 0.85) * np.exp(1j * side * rng.uniform(0.6, 1.2)))
            < self.cavity * rng.uniform(0.1, 0.22)
            for side in (-1, 1)
        ]
        ridges = depth > -rng.uniform(0, 0.35) * np.maximum(self._waves(angle, (9, 13, 17), 2), 0)
        return {
            "lung": np.ones(z.shape, bool),
            "liver": abs(z - 2.5 * np.exp(1j * rng.uniform(1.7, 2.3))) < rng.uniform(1.3, 1.8),
            "aorta": abs(z - 2.1 * np.exp(1j * rng.uniform(-0.1, 0.7))) < 0.33,
            "chest wall": front > 0,
            "skin fat": front > 0.4,
            "air": front > 0.7,
            "fat": beyond < right_wall + fat,
            "right wall": beyond < right_wall,
            "right ventricle": beyond < crescent,
            "left ventricle": depth < 0,
            "papillary": (depth < 0) & (muscles[0] | muscles[1] | (ridges & (abs(turn) > half_width))),
        }

    @property
    def insertion(self) -> tuple[float, float] | None:
        """The x and y at which the right ventricle meets the front of the left."""
        if self.seed is None:
            return None
        rotation, is_mirrored = self._pose
        direction = -np.exp(1j * self._septum[0])
        direction = (direction.conjugate() if is_mirrored else direction) * rotation
        point = complex(*self.centre) + self.outer * self._outline(np.angle(direction)) * direction
        return float(point.real), float(point.imag)

    @cached_property
    def _pose(self) -> tuple[complex, bool]:
        rng = np.random.default_rng([self.seed or 0, 2])
        return np.exp(2j * np.pi * rng.random()), rng.random() < 0.5

    @cached_property
    def _septum(self) -> tuple[float, float]:
        """Half its width in radians, and how far the right ventricle reaches from it."""
        rng = np.random.default_rng([self.seed or 0, 3])
        return np.radians(rng.uniform(*SEPTUM_HALF_WIDTH)), rng.uniform(0.4, 0.85)

    def _upright(self, z: np.ndarray) -> np.ndarray:
        rotation, is_mirrored = self._pose
        return np.conj(z / rotation) if is_mirrored else z / rotation

    def _outline(self, angle: np.ndarray) -> np.ndarray:
        return 1 + self.oval[0] * np.cos(2 * angle + self.oval[1])

    def _waves(self, angle: np.ndarray, orders: tuple[int, ...], stream: int) -> np.ndarray:
        phases = np.random.default_rng([self.seed or 0, 4, stream]).uniform(0, 2 * np.pi, len(orders))
        return np.sum([np.cos(k * angle + phase) for k, phase in zip(orders, phases, strict=True)], 0) / 2
