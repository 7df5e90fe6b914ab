"""Simulated first-pass perfusion scans with known flow and lesions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage, signal

from ...imaging import PerfusionStudy, load_perfusion
from .kinetics import KINETICS

FINE_STEP = 0.02  # s; the simulator integrates by brute force, independently of the models


@dataclass(frozen=True)
class Lesion:
    """A wedge of the wall with altered flow.

    Attributes
    ----------
    angle, width : float
        Its centre and its extent around the wall, in degrees from the x axis.
    deficit : float
        The share of flow that is lost. A negative deficit makes a bright patch, which is not a lesion.
    depth : float
        How far it reaches from the inner surface, as a share of the wall's thickness.
    """

    angle: float = 120.0
    width: float = 70.0
    deficit: float = 0.45
    depth: float = 1.0


@dataclass(frozen=True, eq=False)
class PerfusionPhantom:
    """A simulated scan: `series` is (x, y, frame), `times` is in seconds, and the rest are (x, y) images."""

    series: np.ndarray
    times: np.ndarray
    myocardium: np.ndarray
    blood_pool: np.ndarray
    mbf: np.ndarray
    lesion: np.ndarray

    def study(self, **options: object) -> PerfusionStudy:
        """Load the scan as a user's would be loaded. Options go to `load_perfusion`."""
        masks = {"myocardium": self.myocardium, "blood_pool": self.blood_pool}
        return load_perfusion(self.series, times=self.times, axes="xyt", **masks, **options)  # pyright: ignore

    def truth(self, study: PerfusionStudy) -> tuple[np.ndarray, np.ndarray]:
        """The true flow and lesion label of each of the study's pixels."""
        where = tuple(study.pixels.T)
        return self.mbf[where], self.lesion[where]


def simulate_perfusion(
    seed: int | None = None,
    *,
    lesions: Sequence[Lesion] = (Lesion(),),
    pixels: int = 900,
    frames: int = 55,
    flow: float = 3.0,
    variation: float = 0.08,
    kinetics: Literal["fermi", "two-compartment"] = "fermi",
    contrast_to_noise: float = 10.0,
    delay: float = 1.5,
    delay_variation: float = 0.0,
    noise_correlation: float = 0.0,
    edge_blood: float = 0.0,
    edge_blur: float = 0.0,
    blur: float = 0.0,
    bad_frame: int | None = None,
    shading: float = 1.0,
    breathing: float = 0.0,
) -> PerfusionPhantom:
    """Simulate 45 s of a short-axis slice with irregular frame times and Rician noise.

    Parameters
    ----------
    seed : int, optional
        Decides the wall's shape, the bolus, the transit times and the noise.
    lesions : sequence of Lesion
    pixels, frames : int
        The wall's approximate size, and the number of frames.
    flow, variation : float
        Healthy flow in mL/min/g, and the relative standard deviation of its smooth variation.
    kinetics : "fermi" or "two-compartment"
    contrast_to_noise : float
        The healthy wall's peak enhancement over the noise's standard deviation.
    delay, delay_variation : float
        Seconds from blood pool to wall, and the amplitude of their swing around the wall.
    noise_correlation : float
        The noise's correlation between successive frames.
    edge_blood : float
        The largest share of blood in a pixel on the inner surface.
    edge_blur : float
        The standard deviation in pixels of a blur on the lesions' borders.
    blur : float
        The same for the whole image, which mixes blood and lung into the wall's edges.
    bad_frame : int, optional
        A frame in which one side of the image loses a third of its signal.
    shading : float
        The ratio of coil gain from one side of the heart to the other.
    breathing : float
        The largest shift in pixels. The masks fit frame 0.
    """
    rng = np.random.default_rng(seed)
    depth, angle, right_ventricle = _anatomy(pixels, rng)
    wall, cavity = (depth >= 0) & (depth < 1), depth < 0
    times = np.cumsum(rng.uniform(0.92, 1.08, frames))
    times = (times - times[0]) * 45 / frames

    factor, lesion = np.ones(wall.shape), np.zeros(wall.shape, bool)
    for wedge in lesions:
        inside = (abs((angle - wedge.angle + 180) % 360 - 180) <= wedge.width / 2) & (
            (depth < wedge.depth) | (wedge.depth >= 1)
        )
        factor[inside] = 1 - wedge.deficit
        lesion |= inside & wall & (wedge.deficit > 0)
    factor = ndimage.gaussian_filter(factor, edge_blur)
    mbf = flow * factor * np.exp(variation * _smooth_field(wall, rng)) * wall

    fine = np.arange(0, times[-1] + 1, FINE_STEP)
    onset, sharpness = rng.uniform(8.5, 11.5), rng.uniform(1.3, 1.9)
    blood = _bolus(fine - onset, sharpness)
    response = _responses(kinetics, fine, mbf[wall], factor[wall], _smooth_field(wall, rng)[wall], rng)
    response[:, 0] /= 2  # the trapezoid rule
    tissue = signal.fftconvolve(response, blood[None], axes=1)[:, : len(fine)] * FINE_STEP
    delays = delay + delay_variation * np.sin(np.radians(angle[wall]) + rng.uniform(0, 2 * np.pi))

    contrast = np.zeros((*wall.shape, frames))
    contrast[wall] = [np.interp(times - lag, fine, curve) for lag, curve in zip(delays, tissue, strict=True)]
    noise_sd = np.percentile(contrast[wall].max(axis=1) / factor[wall], 50) / contrast_to_noise
    contrast[cavity] = np.interp(times, fine, blood)
    contrast[right_ventricle] = _bolus(times - onset + 4, 0.8 * sharpness)
    rim = wall & ndimage.binary_dilation(cavity)
    share = edge_blood * rng.random((rim.sum(), 1))
    contrast[rim] = (1 - share) * contrast[rim] + share * np.interp(times, fine, blood)

    heart = wall | cavity | right_ventricle
    clean = np.where(heart, 0.17, 0.06)[..., None] + contrast
    clean = ndimage.gaussian_filter(clean, blur, axes=(0, 1))
    if breathing:
        shifts = breathing * np.sin(2 * np.pi * times / rng.uniform(3.5, 5))[:, None] * [0.45, 0.89]
        clean = np.stack(
            [ndimage.shift(clean[..., t], shifts[t], order=1, mode="nearest") for t in range(frames)], -1
        )
    across = np.flatnonzero(wall.any(axis=1))
    clean *= shading ** ((np.arange(len(wall)) - across.mean()) / np.ptp(across))[:, None, None]
    if bad_frame is not None:
        clean[: len(wall) // 2, :, bad_frame] *= 2 / 3
    real, imaginary = noise_sd * _autoregressive_noise((2, *clean.shape), noise_correlation, rng)
    series = 1000 * np.hypot(clean + real, imaginary)
    return PerfusionPhantom(series, times, wall, ndimage.binary_erosion(cavity, iterations=2), mbf, lesion)


def _anatomy(pixels: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's depth in the wall (0 inner, 1 outer), its angle in degrees, and the right ventricle."""
    ratio = rng.uniform(0.62, 0.74)
    outer = np.sqrt(pixels / (np.pi * (1 - ratio**2)))
    size = int(3.4 * outer) + 4
    x, y = np.indices((size, size)) - (size / 2 + rng.uniform(-1, 1, (2, 1, 1)))
    theta = np.arctan2(y, x)
    radius = (
        np.hypot(x, y) / outer / (1 + rng.uniform(0, 0.08) * np.cos(2 * theta + rng.uniform(0, 2 * np.pi)))
    )
    right_ventricle = (np.hypot((x + 0.85 * outer) / 0.65, y / 0.9) < outer) & (radius >= 1)
    return (radius - ratio) / (1 - ratio), np.degrees(theta), right_ventricle


def _smooth_field(wall: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.standard_normal(wall.shape), len(wall) * rng.uniform(0.06, 0.11))
    return (field - field[wall].mean()) / field[wall].std()


def _bolus(seconds: np.ndarray, sharpness: float) -> np.ndarray:
    """A gamma variate with a peak of 1, and recirculation."""
    scaled = np.maximum(seconds, 0) / (3 * sharpness)
    return (scaled * np.exp(1 - scaled)) ** 3 + 0.17 * (1 - np.exp(-((scaled / 1.8) ** 3)))


def _responses(
    kinetics: str,
    lag: np.ndarray,
    mbf: np.ndarray,
    factor: np.ndarray,
    field: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    if kinetics == "two-compartment":
        volumes = {"vp": rng.uniform(0.06, 0.1), "ve": rng.uniform(0.15, 0.25), "ps": rng.uniform(0.5, 1.2)}
        return KINETICS[kinetics].response(lag, mbf[:, None], **volumes)
    if kinetics != "fermi":
        raise ValueError(f"The simulator knows 'fermi' and 'two-compartment' kinetics, not {kinetics!r}")
    # Blood lingers where it flows slowly.
    omega = (rng.uniform(2.5, 9) * np.exp(0.05 * field) * factor ** -rng.uniform(0, 0.5))[:, None]
    lam = rng.uniform(1.5, 7.5)
    return KINETICS[kinetics].response(lag, mbf[:, None], omega, lam)


def _autoregressive_noise(shape: tuple[int, ...], correlation: float, rng: np.random.Generator) -> np.ndarray:
    innovations = rng.standard_normal(shape)
    innovations[..., 1:] *= np.sqrt(1 - correlation**2)
    return np.asarray(signal.lfilter([1], [1, -correlation], innovations))
