"""Tagged cines of a beating left ventricle whose motion is known exactly."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ...imaging.errors import InputError
from ...imaging.tagging.study import TaggedStudy
from ...imaging.tagging.wall import View
from .heart import Heart
from .scene import BLOOD, LUNG, SCANNER_EFFECTS, WALL, Chest, Tissue, acquired, irregular

OVERSAMPLING = 2


@dataclass(frozen=True, eq=False)
class SimulatedCine:
    """A simulated `study` with its truth. `rates` are the `phases`' changes per beat."""

    study: TaggedStudy
    heart: Heart
    phases: np.ndarray
    rates: np.ndarray

    def positions(self, points: np.ndarray) -> np.ndarray:
        """The true (frame, point, 2) positions of the (point, 2) pixel coordinates of frame 0."""
        material = np.asarray(points) @ [1, 1j]
        moved = np.array(
            [self.heart.move(material, *now) for now in zip(self.phases, self.rates, strict=True)]
        )
        return np.stack([np.real(moved), np.imag(moved)], axis=-1)

    def green_strain(self, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The true (frame, point) Green strain at (point, 2) pixels, along (point, 2) unit vectors."""
        fibres = (self.positions(points + 1e-4 * directions) - self.positions(points)) / 1e-4
        return ((fibres**2).sum(axis=-1) - 1) / 2

    def wall_points(self, depths: tuple[float, ...] = (0.2, 0.5, 0.8), spokes: int = 24) -> np.ndarray:
        """(point, 2) coordinates on rings through the wall, from depth 0 (inner edge) to 1."""
        heart, around = self.heart, np.exp(2j * np.pi * np.arange(spokes) / spokes)
        inner, outer = heart.borders(around)
        z = heart.placed(((inner + np.outer(depths, outer - inner)) * around).ravel())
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
    scanner: bool | Collection[str] = False,
    lines: int | None = None,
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
    scanner : bool or names
        Make the cine as hard as a real one, with all of these effects or with those named.

        - "k-space": 65 to 90% of k-space is measured along each axis, so edges ring, noise is correlated
          and squeezed tags blur away. A surface coil shades the image.
        - "organs": a right ventricle, papillary muscles, fat, liver and a chest wall.
        - "sliding": the heart slides along its surroundings, and frame 0 shows blood that has flowed.
        - "through-plane": other tissue enters the slice, so the wall's borders and texture do not follow
          its tags, its area grows, and its tags lean across the slice.
        - "irregular": a random outline, thickness and direction, a late weak side, and small local motions.
    lines : 0 or 1, optional
        Lay only this family of tag lines. The same seed gives the same heart, with other noise.
    """
    effects = set(SCANNER_EFFECTS if scanner is True else scanner or ())
    for name in effects - set(SCANNER_EFFECTS):
        raise InputError(f"scanner: there is no effect {name!r}; choose from {', '.join(SCANNER_EFFECTS)}")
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
    texture = ndimage.gaussian_filter(rng.standard_normal((size, size)), 3, mode="wrap")
    offset = complex(*rng.random(2))
    if "irregular" in effects:
        heart = irregular(heart, rng)
    if "through-plane" in effects:
        heart = replace(heart, stretch=rng.uniform(0, 0.5) * contraction)
    painter = _Painter(heart, effects, texture, np.exp(-1j * np.radians(angle)) / spacing, offset, lines, rng)

    beat = np.arange(frames) / frames
    phases, rates = _phase(beat), (_phase(beat + 1e-6) - _phase(beat)) / 1e-6 * (beat > 0)
    depths = 0.9 * 0.2**beat if contrast is None else np.asarray(contrast)
    axis = (np.arange(size * OVERSAMPLING) - (OVERSAMPLING - 1) / 2) / OVERSAMPLING
    material = fine = axis[:, None] + 1j * axis
    images = []
    for frame, (phase, rate, depth) in enumerate(zip(phases, rates, depths, strict=True)):
        material = heart.origin(fine, phase, material, rate)
        images.append(painter.paint(fine, material, frame, phase, depth))
    myocardium = heart.tissues(np.arange(size)[:, None] + 1j * np.arange(size))[0]
    study = TaggedStudy(
        100 * painter.scanned(np.array(images), noise), myocardium, 0.8 * beat, (1.4, 1.4), "the simulation"
    )
    return SimulatedCine(study, heart, phases, rates)


def _phase(beat: np.ndarray) -> np.ndarray:
    return np.sin(np.pi / 2 * np.interp(beat, [0, 0.38, 0.72, 1], [0, 1, 0.25, 0])) ** 2


@dataclass
class _Painter:
    """Draws one cine's frames on a fine grid. `wave` and `offset` turn positions into tag cycles."""

    heart: Heart
    effects: set[str]
    texture: np.ndarray
    wave: complex
    offset: complex
    lines: int | None
    rng: np.random.Generator

    def __post_init__(self) -> None:
        if self.effects:
            self.chest = Chest.random(self.heart, self.rng)
            self.taper, self.lean = self.rng.uniform(-0.08, 0.15), self.rng.uniform(0.02, 0.08)
            self.shares, self.shading = self.rng.uniform(0.65, 0.9, 2), self.rng.normal(0, 0.5, 2)
        if self.lines is not None:
            self.rng = self.rng.spawn(2)[self.lines]

    def paint(
        self, fine: np.ndarray, material: np.ndarray, frame: int, phase: float, depth: float
    ) -> np.ndarray:
        """The signal at the `fine` positions, which hold the heart's `material` of frame 0."""
        passed = phase * ("through-plane" in self.effects)
        shift = passed and passed * self.taper * self.heart.thickness
        beside = (
            fine + 0.3 * self._normal_part(material - fine, fine) if "sliding" in self.effects else material
        )
        on_heart, around = self._layers(material, beside, shift)
        masks, tissues = zip(*on_heart, *around, (np.ones(fine.shape, dtype=bool), LUNG), strict=True)
        layer = np.argmax(masks, axis=0)
        signal, fading = np.array(tissues).T[:, layer]
        blood = np.array([tissue is BLOOD for tissue in tissues])[layer]
        source = np.where(layer < len(on_heart), material, beside)
        if "sliding" in self.effects:
            source = source + blood * (0.5 + frame) * 4 * (
                self._texture(source) + 1j * self._texture(source, 9)
            )
        signal *= 1 + 0.5 * self._texture(source, 4 * passed) * ~blood
        # The wall twists more towards the apex, so its tags are not square to the slice.
        lean = passed and passed * self.lean * 1j * (source - self.heart.centre) * (layer == 0)
        kept = np.mean(
            [self._untagged(source + side * lean) for side in ((-1, 0, 1) if passed else (0,))], axis=0
        )
        depth = 0.9 * (depth / 0.9) ** (fading if frame else 1)
        return signal * (1 - depth * np.where(blood, 0.3**frame, 1) * (1 - kept))

    def _layers(self, material: np.ndarray, beside: np.ndarray, shift: float) -> tuple[list, list]:
        if "organs" in self.effects:
            return self.chest.on_heart(material, shift), self.chest.around(beside)
        z, other = self.heart.rounded(material), Tissue(0.85, 1.0)
        (inner, outer), r = self.heart.borders(z), np.abs(z) - shift
        on_heart = [((r >= inner) & (r <= outer) & ~self.heart.past_base(z), WALL), (r < inner, BLOOD)]
        return [*on_heart, (r <= outer, BLOOD)], [
            (np.real(self.heart.rounded(beside)) <= 0.5 * self.heart.radius, other)
        ]

    def _normal_part(self, step: np.ndarray, at: np.ndarray) -> np.ndarray:
        outward = np.exp(1j * np.angle(at - self.heart.centre))
        return outward * np.real(step / outward)

    def _texture(self, material: np.ndarray, shift: float = 0.0) -> np.ndarray:
        places = [np.real(material) + shift, np.imag(material)]
        return np.asarray(ndimage.map_coordinates(self.texture, places, order=1))

    def _untagged(self, material: np.ndarray) -> np.ndarray:
        cycles = material * self.wave + self.offset
        families = [1 - np.square(np.sin(np.pi * each) ** 2) for each in (cycles.real, cycles.imag)]
        return families[0] * families[1] if self.lines is None else families[self.lines]

    def scanned(self, images: np.ndarray, noise: float) -> np.ndarray:
        """The fine (frame, x, y) `images` as the scanner's blurred and noisy ones."""
        count, size = len(images), len(self.texture)
        if "k-space" in self.effects:
            x, y = np.outer(self.shading, np.linspace(-0.5, 0.5, images.shape[1]))
            shaded = images * np.exp(x[:, None] + y)
            return np.array([acquired(image, size, self.shares, noise, self.rng) for image in shaded])
        blurred = ndimage.gaussian_filter(images, 0.4 * OVERSAMPLING, axes=(1, 2))
        real, imaginary = self.rng.normal(0, noise, (2, count, size, size))
        coarse = blurred.reshape(count, size, OVERSAMPLING, size, OVERSAMPLING).mean(axis=(2, 4))
        return np.hypot(coarse + real, imaginary)
