"""What a scanner sees around a simulated ventricle: the other organs, and how each keeps its tags."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .heart import BASE, Heart

SCANNER_EFFECTS = ("k-space", "organs", "sliding", "through-plane", "irregular")
PAPILLARY_RADIUS = 0.17  # in cavity radii


class Tissue(NamedTuple):
    signal: float  # untagged, over the wall's
    fading: float  # the wall's T1 over this tissue's


WALL, BLOOD, LUNG = Tissue(1.0, 1.0), Tissue(1.15, 1.0), Tissue(0.05, 1.0)
LIVER, FAT, MUSCLE = Tissue(1.1, 1.5), Tissue(1.9, 3.0), Tissue(1.3, 1.1)


def irregular(heart: Heart, rng: np.random.Generator) -> Heart:
    """The heart with a random outline, thickness, direction and local motion."""

    def normal(*sds: float) -> np.ndarray:
        return np.array(sds) * (rng.standard_normal((len(sds), 2)) @ [1, 1j])

    swellings = normal(0.08, 0.06, 0.04)
    if heart.view == "long-axis":  # a real apex is thin
        swellings += [0.2j, 0.25, -0.1j]
    waves = np.exp(2j * np.pi * rng.random(4)) * rng.uniform(1.5, 4, 4) / (heart.radius + heart.thickness)
    ripples = zip(waves, rng.uniform(0, 2 * np.pi, 4), normal(*4 * [0.012 * heart.radius]), strict=True)
    return replace(
        heart,
        turn=np.exp(2j * np.pi * rng.random()),
        lobes=tuple(normal(0, 0.03, 0.02)),
        swellings=tuple(swellings),
        descent=0.45,
        lag=rng.uniform(0, 0.03),
        ripples=tuple(ripples),
    )


@dataclass(frozen=True)
class Chest:
    """A right ventricle, papillary muscles and fat on the heart; liver, lung and chest wall around it.

    In the heart's rounded coordinates the right ventricle lies towards -x. `liver_side` is a unit number.
    Half of the long-axis views are two-chamber ones, without a right ventricle.
    """

    heart: Heart
    liver_side: complex
    has_right_ventricle: bool

    @classmethod
    def random(cls, heart: Heart, rng: np.random.Generator) -> "Chest":
        if heart.view == "short-axis":
            return cls(heart, np.exp(1j * rng.uniform(1.2, 1.9)), True)
        four_chambers = bool(rng.random() < 0.5)
        return cls(heart, np.exp(1j * rng.uniform(1.7, 2.0)) if four_chambers else -1, four_chambers)

    def on_heart(self, material: np.ndarray, shift: float) -> list[tuple[np.ndarray, Tissue]]:
        """Masks of what moves with the heart, the foremost first. The wall's borders are `shift` further out."""
        heart, z = self.heart, self.heart.rounded(material)
        (inner, outer), r, size = heart.borders(z), np.abs(z) - shift, heart.radius + heart.thickness
        atrium, long_axis = heart.past_base(z), heart.view == "long-axis"
        spots = [0.8 + 0.15j] if long_axis else 0.78 * np.exp([0.9j, -0.8j])
        papillary = np.abs(z[..., None] / heart.radius - spots).min(axis=-1) < PAPILLARY_RADIUS
        layers = [((r >= inner) & (r <= outer) & ~atrium | papillary, WALL), (r < inner, BLOOD)]
        if long_axis:
            chamber = np.abs(np.real(z) + 1j * (np.imag(z) + (BASE + 0.35) * heart.radius) * 1.6) / size
            layers += [(chamber < 0.8, BLOOD), (chamber < 0.88, WALL), (atrium & (r <= outer), FAT)]
        if self.has_right_ventricle:
            right = np.abs(z + (0.75 + 0.3j * long_axis) * size) - (0.9 if long_axis else 1.0) * size
            layers += [(right < -0.3 * heart.thickness, BLOOD), (right < 0, WALL)]
        fat = 0.35 * heart.thickness * (np.real(z * np.exp(1.3j)) / np.maximum(np.abs(z), 1e-9)) ** 5
        return [*layers, (r < outer + fat, FAT)]

    def around(self, material: np.ndarray) -> list[tuple[np.ndarray, Tissue]]:
        """Masks of the rest, which reaches under the heart so that no gap opens."""
        heart = self.heart
        z = heart.rounded(material) / (heart.radius + heart.thickness)
        front = np.real(z * np.exp(2.3j)) + 0.06 * np.abs(z) ** 2
        liver = np.real(z / self.liver_side) - 0.12 * np.imag(z / self.liver_side) ** 2
        return [(front > 2.0, FAT), (front > 1.6, MUSCLE), (liver > 0.55, LIVER)]


def acquired(
    image: np.ndarray, size: int, shares: np.ndarray, noise: float, rng: np.random.Generator
) -> np.ndarray:
    """The magnitude image, `size` pixels square, from these two `shares` of a finer image's k-space."""
    fine, steps = len(image), np.fft.fftfreq(size, 1 / size).round().astype(int)
    # The fine pixels straddle the coarse ones' centres.
    centred = np.exp(1j * np.pi * steps * (fine / size - 1) / fine)
    x, y = (centred * (np.abs(steps) <= share * size / 2) for share in shares)
    spectrum = np.fft.fft2(image, norm="forward")[np.ix_(steps, steps)]
    spectrum += rng.normal(0, noise / size / np.sqrt(shares.prod()), (size, size, 2)) @ [1, 1j]
    return np.abs(np.fft.ifft2(spectrum * np.outer(x, y), norm="forward"))
