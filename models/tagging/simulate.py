"""Grid-tagged cines of a beating left ventricle whose motion is known exactly."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...imaging.tagging.study import TaggedStudy
from ...imaging.tagging.wall import View

OVERSAMPLING = 2
ELONGATION = 1.8  # of the cavity in the long-axis view
BASE = 0.55  # where the long-axis wall ends, in cavity half-lengths from the centre


@dataclass(frozen=True)
class Heart:
    """A ring, or in the long axis an open ellipse, that contracts and twists. Positions are x + iy."""

    view: View
    centre: complex
    radius: float
    thickness: float
    contraction: float
    twist: float
    weakness: float
    weak_angle: float
    drift: complex

    def rounded(self, material: np.ndarray) -> np.ndarray:
        """Coordinates about the centre in which the cavity is a circle."""
        z = material - self.centre
        return np.real(z) + 1j * np.imag(z) / (ELONGATION if self.view == "long-axis" else 1)

    def move(self, material: np.ndarray, phase: float) -> np.ndarray:
        """Where tissue is at a `phase` from 0 (relaxed) to 1 (fully contracted)."""
        z = self.rounded(material)
        r, outer = np.maximum(np.abs(z), 1e-9), self.radius + self.thickness
        near = np.exp(-((np.maximum(r - outer - 2, 0) / outer) ** 2))
        weak = self.weakness * np.exp(3 * (np.cos(np.angle(z) - self.weak_angle) - 1))
        emptied = (1 - (1 - self.contraction * phase * (1 - weak)) ** 2) * near
        # The wall keeps its area, so it thickens as the cavity empties.
        moved = z * np.sqrt(1 - emptied * np.minimum(1, (self.radius / r) ** 2))
        if self.view == "short-axis":
            moved = moved * np.exp(
                1j * self.twist * phase**1.5 * near * (1.3 - 0.5 * np.minimum(r / outer, 1))
            )
        else:
            height = ELONGATION * (np.imag(moved) + 0.3 * (np.imag(z) - np.imag(moved)))
            moved = np.real(moved) + 1j * (height + 0.3 * self.contraction * phase * near * (outer - height))
        return self.centre + moved + self.drift * phase**2 * near

    def origin(self, positions: np.ndarray, phase: float, guess: np.ndarray) -> np.ndarray:
        """Invert `move` by Newton's method."""
        found, unsettled = guess.copy(), np.ones(guess.shape, dtype=bool)
        for _ in range(8):
            here = found[unsettled]
            now = self.move(here, phase)
            along_x, along_y = ((self.move(here + 1e-4 * d, phase) - now) / 1e-4 for d in (1, 1j))
            miss, area = positions[unsettled] - now, (along_x.conj() * along_y).imag
            step = ((miss.conj() * along_y).imag + 1j * (along_x.conj() * miss).imag) / area
            found[unsettled] = here + step / np.maximum(1, np.abs(step) / 3)
            unsettled[unsettled.copy()] = np.abs(step) > 1e-3  # the next step would be about its square
        return found

    def tissues(self, material: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which material points are wall, blood and lung."""
        z = self.rounded(material)
        blood, outside = np.abs(z) < self.radius, np.abs(z) > self.radius + self.thickness
        past_base = (np.imag(z) < -BASE * self.radius) & (self.view == "long-axis")
        return ~blood & ~outside & ~past_base, blood, outside & (np.real(z) > 0.5 * self.radius)


@dataclass(frozen=True, eq=False)
class SimulatedCine:
    """A simulated `study` with its truth."""

    study: TaggedStudy
    heart: Heart
    phases: np.ndarray

    def positions(self, points: np.ndarray) -> np.ndarray:
        """The true (frame, point, 2) positions of the (point, 2) pixel coordinates of frame 0."""
        moved = np.array([self.heart.move(np.asarray(points) @ [1, 1j], phase) for phase in self.phases])
        return np.stack([np.real(moved), np.imag(moved)], axis=-1)

    def wall_points(self, depths: tuple[float, ...] = (0.2, 0.5, 0.8), spokes: int = 24) -> np.ndarray:
        """(point, 2) coordinates on rings through the wall, from depth 0 (inner edge) to 1."""
        heart = self.heart
        radii = heart.radius + heart.thickness * np.array(depths)
        z = np.outer(radii, np.exp(2j * np.pi * np.arange(spokes) / spokes)).ravel()
        z = heart.centre + np.real(z) + 1j * np.imag(z) * (ELONGATION if heart.view == "long-axis" else 1)
        return np.column_stack([np.real(z), np.imag(z)])[heart.tissues(z)[0]]


def simulate_tagged(
    *,
    view: View = "short-axis",
    size: int = 96,
    frames: int = 20,
    spacing: float = 5.5,
    angle: float = 45.0,
    radius: float | None = None,
    thickness: float | None = None,
    contraction: float = 0.3,
    twist: float = 8.0,
    weakness: float = 0.5,
    weak_angle: float = 60.0,
    drift: tuple[float, float] = (1.0, -0.5),
    contrast: np.ndarray | None = None,
    noise: float = 0.03,
    random_seed: int | np.random.Generator | None = None,
) -> SimulatedCine:
    """Simulate one heartbeat with fading tags, blood that loses its tags, blur and Rician noise.

    Parameters
    ----------
    size, frames : int
        The image is `size` pixels square, each 1.4 mm, and the beat lasts 0.8 s.
    spacing, angle : float
        The tag grid, in pixels and degrees.
    radius, thickness : float, optional
        Of the relaxed cavity and wall, in pixels; by default in proportion to `size`.
    contraction : float
        The share of the cavity's radius lost at end-systole.
    twist : float
        Peak rotation in degrees, in the short axis.
    weakness, weak_angle : float
        The share of contraction that one part of the wall lacks, and its direction in degrees from x.
    drift : (float, float)
        The whole heart's shift at end-systole, in pixels.
    contrast : (frames,) array, optional
        Tag depth from 0 to 1 in each frame; by default it fades from 0.9 to a fifth of that.
    noise : float
        The noise's sd over the untagged wall's signal.
    """
    rng = np.random.default_rng(random_seed)
    heart = Heart(
        view,
        complex(*(size / 2 + rng.uniform(-1, 1, 2))),
        radius or size * (0.17 if view == "short-axis" else 0.125),
        thickness or size * 0.09,
        contraction,
        np.radians(twist),
        weakness,
        np.radians(weak_angle),
        complex(*drift),
    )
    beat = np.arange(frames) / frames
    phases = np.interp(beat, [0, 0.38, 0.72, 1], [0, 1, 0.25, 0])
    phases = np.sin(np.pi * phases / 2) ** 2
    depths = 0.9 * 0.2**beat if contrast is None else np.asarray(contrast)

    axis = (np.arange(size * OVERSAMPLING) - (OVERSAMPLING - 1) / 2) / OVERSAMPLING
    material = fine = axis[:, None] + 1j * axis
    texture = ndimage.gaussian_filter(rng.standard_normal((size, size)), 3, mode="wrap")
    offset, images = complex(*rng.random(2)), []
    for frame, (phase, depth) in enumerate(zip(phases, depths, strict=True)):
        material = heart.origin(fine, phase, material)
        wall, blood, lung = heart.tissues(material)
        signal = np.select([wall, blood, lung], [1.0, 1.15, 0.05], 0.85)
        signal *= (
            1
            + 0.5 * ndimage.map_coordinates(texture, [np.real(material), np.imag(material)], order=1) * ~blood
        )
        cycles = material * np.exp(-1j * np.radians(angle)) / spacing + offset
        kept = (1 - np.sin(np.pi * cycles.real) ** 4) * (1 - np.sin(np.pi * cycles.imag) ** 4)
        signal *= 1 - depth * np.where(blood, 0.3**frame, 1) * (1 - kept)
        blurred = ndimage.gaussian_filter(signal, 0.4 * OVERSAMPLING)
        images.append(blurred.reshape(size, OVERSAMPLING, size, OVERSAMPLING).mean(axis=(1, 3)))
    real, imaginary = rng.normal(0, noise, (2, frames, size, size))
    myocardium = heart.tissues(np.arange(size)[:, None] + 1j * np.arange(size))[0]
    study = TaggedStudy(
        100 * np.hypot(np.array(images) + real, imaginary),
        myocardium,
        0.8 * beat,
        (1.4, 1.4),
        "the simulation",
    )
    return SimulatedCine(study, heart, phases)
