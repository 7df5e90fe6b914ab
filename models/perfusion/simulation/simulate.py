"""Simulated first-pass perfusion scans with known flow and lesions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from ....imaging import SaturationRecovery
from .anatomy import Anatomy
from .phantom import Lesion, PerfusionPhantom
from .scanner import Breathing, complex_noise, measure_k_space
from .tissue import FAMILIES, FINE_STEP, Family, bolus, convolve, responses

OUTER_RADIUS_MM = 33.0  # of an adult's left ventricle
RELAXIVITY = 4.5  # 1/s per mM of gadolinium
#: Each tissue's proton density, and its T1 in seconds. Others are like the wall.
TISSUES = {
    "air": (0.0, 1.0),
    "lung": (0.2, 1.2),
    "liver": (1.0, 0.6),
    "fat": (1.0, 0.3),
    "skin fat": (1.0, 0.3),
    **dict.fromkeys(("aorta", "left ventricle", "right ventricle"), (1.0, 1.6)),
}


def simulate_perfusion(
    seed: int | None = None,
    *,
    lesions: Sequence[Lesion] = (Lesion(),),
    pixels: int = 900,
    frames: int = 55,
    flow: float = 3.0,
    variation: float = 0.08,
    kinetics: Family = "fermi",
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
    deformation: bool = False,
    chest: bool = False,
    k_space: float | tuple[float, float] | None = None,
    saturation_time: float | None = None,
    cavity: float | None = None,
) -> PerfusionPhantom:
    """Simulate 45 s of a short-axis slice with irregular frame times and Rician noise.

    By default the images are clean. `simulate_scanner` switches on all that a scanner does.

    Parameters
    ----------
    seed : int, optional
        Decides the wall's shape, the bolus, the transit times and the noise.
    lesions : sequence of Lesion
    pixels, frames : int
        The wall's approximate size, and the number of frames.
    flow, variation : float
        Healthy flow in mL/min/g, and the relative standard deviation of its smooth variation.
    kinetics : "fermi", "two-compartment" or "distributed"
        The tissue's family. Distributed tissue has capillaries of many transit times, which leak.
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
    deformation : bool
        The heart also turns and stretches with the breath while the chest stays, and varies from beat to beat.
    chest : bool
        Adds papillary muscles, trabeculae, fat, lung, liver and the chest, each with its own T1 and bolus, and
        turns or mirrors the heart at random.
    k_space : float or (float, float), optional
        The share of k-space that is measured along x and y. Anatomy is then finer than the pixels, edges
        ring, and neighbours share noise. A share of 0.4 is an image that was interpolated 2.5-fold.
    saturation_time : float, optional
        In ms. Gives the signal of saturation recovery, at a peak of 2 to 3 mM in blood.
    cavity : float, optional
        The cavity's radius over the wall's outer one: about 0.7 in diastole and 0.5 in systole.
    """
    rng = np.random.default_rng(seed)
    anatomy = Anatomy.draw(pixels, cavity, chest, rng)
    shares = (k_space, k_space) if isinstance(k_space, int | float) else k_space
    fineness = 3 if shares else 1
    depth, angle = anatomy.depth(anatomy.points()), np.angle(anatomy.around(anatomy.points()), deg=True)
    fine_depth = anatomy.depth(anatomy.points(fineness))
    wall, fine_wall = (depth >= 0) & (depth < 1), (fine_depth >= 0) & (fine_depth < 1)
    wall_share = fine_wall.reshape(anatomy.size, fineness, -1, fineness).mean(axis=(1, 3))
    muscle = wall_share > 0
    times = np.cumsum(rng.uniform(0.92, 1.08, frames))
    times = (times - times[0]) * 45 / frames

    factor, lag, lesion = np.ones(wall.shape), np.zeros(wall.shape), np.zeros(wall.shape, bool)
    for wedge in lesions:
        weight = wedge.weight(angle, depth)
        factor, lag = factor + weight * (1 - wedge.deficit - factor), lag + weight * wedge.lag
        lesion |= (weight >= 0.5) & wall & (wedge.deficit > 0)
    factor = ndimage.gaussian_filter(factor, edge_blur)
    mbf = flow * factor * np.exp(variation * _smooth_field(anatomy, wall, rng)) * muscle

    lags = np.arange(0, times[-1] + 1, FINE_STEP)
    onset, sharpness = rng.uniform(8.5, 11.5), rng.uniform(1.3, 1.9)
    second_pass = rng.uniform(0.03, 0.15) if chest else 0.0
    shape_field = _smooth_field(anatomy, wall, rng)[muscle]
    tissue = convolve(
        responses(kinetics, lags, mbf[muscle], factor[muscle], shape_field, rng),
        bolus(lags - onset, sharpness, second_pass),
    )
    delays = delay + lag + delay_variation * np.sin(np.radians(angle) + rng.uniform(0, 2 * np.pi))
    contrast = np.zeros((*wall.shape, frames))
    contrast[muscle] = [np.interp(times - d, lags, c) for d, c in zip(delays[muscle], tissue, strict=True)]
    healthy = contrast[wall] / factor[wall, None]
    curves = _organ_curves(times - onset, sharpness, second_pass, np.median(healthy, axis=0))
    rim = wall & ndimage.binary_dilation(depth < 0)
    contrast[rim] += edge_blood * rng.random((rim.sum(), 1)) * (curves["left ventricle"] - contrast[rim])

    sequence = SaturationRecovery(saturation_time) if saturation_time else None
    peak_rate = RELAXIVITY * rng.uniform(2, 3) if chest or sequence else None

    def brightness(organ: str, concentration: np.ndarray) -> np.ndarray:
        if peak_rate is None:
            return (0.06 if organ == "air" else 0.17) + concentration
        density, t1 = TISSUES.get(organ, (1.0, 1.0))
        rate = 1 / t1 + peak_rate * concentration
        return density * (sequence.signal(rate) if sequence else rate / peak_rate)

    organs = anatomy.organs(anatomy.points(fineness))
    topmost = np.max([number * where for number, where in enumerate(organs.values())], axis=0)
    images = np.array([brightness(organ, curves.get(organ, np.zeros(frames))) for organ in organs])[topmost]
    images[fine_wall] = brightness("wall", contrast[tuple(np.argwhere(fine_wall).T // fineness)])
    noise_sd = np.diff(brightness("wall", np.array([0, np.median(healthy.max(axis=1))]))) / contrast_to_noise

    motion = Breathing(anatomy, times, breathing, deformation, rng)
    images = motion.move(ndimage.gaussian_filter(images, blur * fineness, axes=(0, 1)), fineness)
    images = measure_k_space(images, fineness, shares) if shares else images
    across = np.flatnonzero(wall.any(axis=1))
    images *= shading ** ((np.arange(len(wall)) - across.mean()) / np.ptp(across))[:, None, None]
    if bad_frame is not None:
        images[: len(wall) // 2, :, bad_frame] *= 2 / 3
    series = 1000 * abs(images + noise_sd * complex_noise(images.shape, noise_correlation, shares, rng))

    blood = (depth < 0) & ~anatomy.organs(anatomy.points()).get("papillary", np.False_)
    return PerfusionPhantom(
        series,
        times,
        myocardium=wall_share == 1,
        blood_pool=ndimage.binary_erosion(blood, iterations=2),
        mbf=mbf * wall,
        lesion=lesion,
        deficit=(1 - factor) * wall,
        wall=wall,
        insertion=anatomy.insertion,
        pixel_size=OUTER_RADIUS_MM / anatomy.outer,
        sequence=sequence,
        breathing=motion,
    )


def simulate_scanner(seed: int | None = None, *, deficit: float = 0.45, **options: Any) -> PerfusionPhantom:
    """`simulate_perfusion` with every effect of a scanner, on a heart that the seed draws at random.

    The seed decides the tissue's family, the flow, the resolution, the noise, and the place and shape of one
    graded lesion that loses `deficit` of its flow. Any option of `simulate_perfusion` overrides the draw.

    >>> phantom = simulate_scanner(1, deficit=0, pixels=200, frames=20, breathing=0)
    >>> bool(phantom.lesion.any()), phantom.sequence.saturation_time
    (False, 100.0)
    """
    rng = np.random.default_rng(None if seed is None else [seed, 1])
    uniform = rng.uniform
    depth, lag = rng.choice([1.0, uniform(0.5, 0.7)]), deficit * uniform(0, 3)
    drawn = {
        "lesions": [Lesion(uniform(0, 360), uniform(70, 130), deficit, depth, fade=25.0, lag=lag)],
        "pixels": int(uniform(450, 800)),
        "frames": int(uniform(45, 68)),
        "flow": uniform(2, 3.6) if uniform() < 0.8 else uniform(0.8, 1.3),
        "variation": uniform(0.04, 0.09),
        "kinetics": FAMILIES[rng.integers(len(FAMILIES))],
        "contrast_to_noise": uniform(9, 18),
        "delay": uniform(0.5, 2.5),
        "delay_variation": uniform(0, 0.4),
        "noise_correlation": max(uniform(-0.4, 0.4), 0),
        "shading": uniform(1, 2),
        "breathing": uniform(0, 3),
        "deformation": True,
        "chest": True,
        "k_space": (uniform(0.6, 0.9), uniform(0.6, 0.9)),
        "saturation_time": 100.0,
    }
    return simulate_perfusion(seed, **drawn | options)


def _smooth_field(anatomy: Anatomy, wall: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal(wall.shape)
    field = ndimage.gaussian_filter(noise, (int(3.4 * anatomy.outer) + 4) * rng.uniform(0.06, 0.11))
    return (field - field[wall].mean()) / field[wall].std()


def _organ_curves(
    seconds: np.ndarray, sharpness: float, second_pass: float, wall: np.ndarray
) -> dict[str, np.ndarray]:
    """Concentration over the left ventricle's peak, `seconds` after the bolus reaches that ventricle."""
    slowly = 1 - np.exp(-((np.maximum(seconds, 0) / 20) ** 2))
    return {
        "right ventricle": bolus(seconds + 4, 0.8 * sharpness, second_pass),
        "lung": 0.7 * bolus(seconds + 2.5, 0.9 * sharpness, second_pass),
        "left ventricle": bolus(seconds, sharpness, second_pass),
        "aorta": bolus(seconds - 1, sharpness, second_pass),
        "liver": 0.15 * slowly,
        "chest wall": 0.02 * slowly,
        "papillary": wall,
        "right wall": wall,
    }
