"""The synthetic study of Yang et al. (2022), section 4.2."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from scipy.optimize import least_squares

from ....imaging import PerfusionStudy
from ..kinetics import KINETICS
from ..quadrature import Quadrature

BASELINE_FRAMES, FRAMES = 12, 46
WALL_PIXELS, LESION_PIXELS = 940, 92
CURVE_CONSTANTS = ((0.01, 0.4, 25.0), (0.02, 0.3, 20.0))  # equation 40: healthy, then lesion


@dataclass(frozen=True, eq=False)
class PaperPhantom:
    """A study, with each pixel's true flow and label."""

    study: PerfusionStudy
    mbf: np.ndarray
    lesion: np.ndarray


def simulate_paper_phantom(
    seed: int | None = None, noise: Literal["gaussian", "rayleigh", "rician"] = "gaussian", sd: float = 2.0
) -> PaperPhantom:
    """A ring of 940 pixels with a lesion of 92, whose curves are the paper's double exponentials.

    The paper's "Rician" noise is `"rayleigh"`: Rayleigh noise added to the enhanced frames, which biases
    them upward. `"rician"` is the magnitude of complex noise. The paper gives no input function, so this uses
    ``t**2 * exp(-t / 1.5)`` with one frame a second, and calls the noise-free Fermi fit the true flow.
    """
    rng = np.random.default_rng(seed)
    x, y = np.indices((60, 60)) - np.reshape([29.6, 29.3], (2, 1, 1))
    pixels = np.transpose(
        np.unravel_index(np.sort(np.argsort(abs(np.hypot(x, y) - 23), None)[:WALL_PIXELS]), x.shape)
    )
    angle = np.arctan2(y, x)[tuple(pixels.T)]
    lesion = abs(angle + 2.3).argsort().argsort() < LESION_PIXELS

    clean = _curves()[lesion.astype(int)]
    first, second = rng.standard_normal((2, *clean.shape))
    enhanced = {
        "gaussian": clean + sd * first,
        "rayleigh": clean + sd * np.hypot(first, second),
        "rician": np.hypot(clean + sd * first, sd * second),
    }
    if noise not in enhanced:
        raise ValueError(f"Unknown noise {noise!r}; choose from {', '.join(enhanced)}")
    signal = np.where(np.arange(FRAMES) < BASELINE_FRAMES, clean + first, enhanced[noise])
    return PaperPhantom(_study(signal, pixels), _true_flows()[lesion.astype(int)], lesion)


def _elapsed() -> np.ndarray:
    return np.maximum(np.arange(FRAMES, dtype=float) - BASELINE_FRAMES, 0)


def _curves() -> np.ndarray:
    t = _elapsed()
    return np.array(
        [10 + p2 * p3 / (p2 - p1) * (np.exp(-p1 * t) - np.exp(-p2 * t)) for p1, p2, p3 in CURVE_CONSTANTS]
    )


def _study(signal: np.ndarray, pixels: np.ndarray) -> PerfusionStudy:
    t, times = _elapsed(), np.arange(FRAMES, dtype=float)
    aif = 80 * t**2 * np.exp(-t / 1.5)  # the factor puts healthy flow near 2.5 mL/min/g
    return PerfusionStudy(signal, times, aif, times, pixels, (60, 60), BASELINE_FRAMES + 1, delay=0.0)


@cache
def _true_flows() -> np.ndarray:
    study, fermi = _study(_curves(), np.array([[0, 0], [0, 1]])), KINETICS["fermi"]
    quadrature = Quadrature.of(study)
    kernel = quadrature.at_frames(quadrature.kernel(study.aif)[:-1], study.times, 0.0)

    def flow(curve: np.ndarray) -> float:
        def residuals(logs: np.ndarray) -> np.ndarray:
            misfit = fermi.response(quadrature.lags, *np.exp(logs)) @ kernel - curve
            return misfit - misfit.mean()  # the baseline is fitted too

        fit = least_squares(residuals, [1, 3, 3])
        return fermi.flow_of(dict(zip(fermi.parameters, np.exp(fit.x), strict=True)))

    return np.array([flow(curve) for curve in study.signal])
