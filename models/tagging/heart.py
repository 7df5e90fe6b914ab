"""The simulator's left ventricle: its shape, and a motion that is known exactly. Positions are x + iy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...imaging.tagging.wall import View

ELONGATION = 1.8  # of the cavity in the long-axis view
BASE = 0.55  # where the long-axis wall ends, in cavity half-lengths from the centre


@dataclass(frozen=True)
class Heart:
    """A ring, or in the long axis an open ellipse, that contracts and twists.

    The fields with defaults make it irregular. `turn` is the unit number that turns it on the page. `lobes`
    and `swellings` are the complex amplitudes of the first harmonics of its radius and its thickness.
    `stretch` is the share by which the wall's area grows as it shortens through the plane, `descent` how far
    the base moves towards the apex, and `lag` how late its weak side is. `ripples` are small local motions,
    each a wave vector, an offset and an amplitude.
    """

    view: View
    centre: complex
    radius: float
    thickness: float
    contraction: float
    twist: float
    weakness: float
    weak_angle: float
    drift: complex
    turn: complex = 1
    lobes: tuple[complex, ...] = ()
    swellings: tuple[complex, ...] = ()
    stretch: float = 0.0
    descent: float = 0.3
    lag: float = 0.0
    ripples: tuple[tuple[complex, float, complex], ...] = ()

    @property
    def _elongation(self) -> float:
        return ELONGATION if self.view == "long-axis" else 1.0

    def rounded(self, material: np.ndarray) -> np.ndarray:
        """Coordinates about the centre in which the cavity is nearly a circle, with any apex along y."""
        z = (material - self.centre) / self.turn
        return np.real(z) + 1j * np.imag(z) / self._elongation

    def placed(self, rounded: np.ndarray) -> np.ndarray:
        """The inverse of `rounded`."""
        return self.centre + self.turn * (np.real(rounded) + 1j * np.imag(rounded) * self._elongation)

    def borders(self, rounded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inner and outer radius in the direction of each of the `rounded` points."""
        unit = rounded / np.maximum(np.abs(rounded), 1e-9)
        lobes, swellings = (
            1 + np.real(unit * np.polyval(each[::-1], unit)) for each in (self.lobes, self.swellings)
        )
        return self.radius * lobes, self.radius * lobes + self.thickness * swellings

    def move(self, material: np.ndarray, phase: float, rate: float = 0.0) -> np.ndarray:
        """Where tissue is at a `phase` from 0 (relaxed) to 1 (contracted) that grows at `rate` per beat."""
        z = self.rounded(material)
        r, outer = np.maximum(np.abs(z), 1e-9), self.radius + self.thickness
        near = np.exp(-((np.maximum(r - outer - 2, 0) / outer) ** 2))
        weak_side = np.exp(3 * (np.real(z * self.turn * np.exp(-1j * self.weak_angle)) / r - 1))
        shrunk = self.contraction * (phase - self.lag * rate * weak_side) * (1 - self.weakness * weak_side)
        # The wall keeps its volume, so it thickens as the cavity empties.
        inside = np.minimum(1, (self.radius / r) ** 2)
        gained = self.stretch * phase * (1 - inside)
        moved = z * np.sqrt(1 + near * (gained - (1 - (1 - shrunk) ** 2) * inside))
        if self.view == "short-axis":
            moved = moved * np.exp(
                1j * self.twist * phase**1.5 * near * (1.3 - 0.5 * np.minimum(r / outer, 1))
            )
        else:
            height = np.imag(moved) + 0.3 * (np.imag(z) - np.imag(moved))
            height += self.descent * self.contraction * phase * near * (outer / ELONGATION - height)
            moved = np.real(moved) + 1j * height
        moved = self.placed(moved) + self.drift * phase**2 * near
        for wave, offset, amplitude in self.ripples:
            moved = moved + amplitude * phase * np.sin(np.real(material * wave) + offset + phase)
        return moved

    def origin(self, positions: np.ndarray, phase: float, guess: np.ndarray, rate: float = 0.0) -> np.ndarray:
        """Invert `move`."""
        return inverted(lambda material: self.move(material, phase, rate), positions, guess)

    def tissues(self, material: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which material points are wall, blood and lung."""
        z = self.rounded(material)
        inner, outer = self.borders(z)
        blood, outside = np.abs(z) < inner, np.abs(z) > outer
        return ~blood & ~outside & ~self.past_base(z), blood, outside & (np.real(z) > 0.5 * self.radius)

    def past_base(self, rounded: np.ndarray) -> np.ndarray:
        return (np.imag(rounded) < -BASE * self.radius) & (self.view == "long-axis")


def inverted(
    move: Callable[[np.ndarray], np.ndarray], positions: np.ndarray, guess: np.ndarray
) -> np.ndarray:
    """The points that `move` takes to `positions`, by Newton's method."""
    found, unsettled = guess.copy(), np.ones(guess.shape, dtype=bool)
    for _ in range(8):
        here = found[unsettled]
        now = move(here)
        along_x, along_y = ((move(here + 1e-4 * d) - now) / 1e-4 for d in (1, 1j))
        miss, area = positions[unsettled] - now, (along_x.conj() * along_y).imag
        step = ((miss.conj() * along_y).imag + 1j * (along_x.conj() * miss).imag) / area
        found[unsettled] = here + step / np.maximum(1, np.abs(step) / 3)
        unsettled[unsettled.copy()] = np.abs(step) > 1e-3  # the next step would be about its square
    return found
