"""What each pixel is in early systole: blood has lost its tags by then, and the wall keeps its own and moves."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from .grid import TagGrid, demodulate
from .separable import blur

EARLY_SYSTOLE = 0.07, 0.16  # seconds after frame 0: blood has mixed, and the wall has not gone far
SYSTOLE = 0.33  # seconds
BEAT = 0.8  # seconds that a cine of unknown times is taken to span


class Tissue(NamedTuple):
    """(x, y) images: three from 0 to 1, and the signal with the tags blurred away, over the usual nearby."""

    tagged: np.ndarray
    blood: np.ndarray
    moving: np.ndarray
    brightness: np.ndarray


def _ramp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.clip((values - low) / (high - low), 0, 1)


def elapsed(count: int, times: np.ndarray | None) -> np.ndarray:
    """Each frame's seconds since frame 0."""
    return BEAT * np.arange(count) / count if times is None else times - times[0]


def frames_between(count: int, times: np.ndarray | None, start: float, stop: float) -> np.ndarray:
    """The frames from `start` to `stop` seconds after frame 0: at least one, and never frame 0."""
    seconds = elapsed(count, times)
    first = int(np.clip(np.searchsorted(seconds, start), 1, count - 1))
    return np.arange(first, max(first + 1, int(np.searchsorted(seconds, stop, "right"))))


def classify(frames: np.ndarray, times: np.ndarray | None, grid: TagGrid) -> Tissue:
    """Tell tagged tissue from blood and from the dark, and see where tags move, in a whole cine."""
    early = frames[frames_between(len(frames), times, *EARLY_SYSTOLE)].astype(np.float32)
    amplitude, brightness = _amplitude(early, grid).mean(axis=0), _brightness(early.mean(axis=0), grid)
    # A surface coil's shading is smooth, so tissue is compared with the tagged tissue around it.
    weights = np.minimum(amplitude / (np.quantile(amplitude, 0.8) + 1e-30), 1) ** 4 + 1e-9
    relative, depth = _relative(brightness, weights, grid), amplitude / brightness
    bright = _ramp(relative, 0.3, 0.55)
    tagged = _ramp(depth / (np.quantile(depth[bright == bright.max()], 0.75) + 1e-30), 0.3, 0.7)

    systole = frames_between(len(frames), times, EARLY_SYSTOLE[0], SYSTOLE)
    chosen = [grid.first_clear_frame, *np.unique(systole[np.linspace(0, len(systole) - 1, 4).astype(int)])]
    waves = demodulate(frames[chosen].astype(np.float32), grid, 0.5)
    turns = waves[1:] * waves[0].conj()
    moving = (np.abs(turns) - turns.real).sum(axis=(0, 1)) / (np.abs(turns).sum(axis=(0, 1)) + 1e-30)
    return Tissue(bright * tagged, bright * (1 - tagged), _ramp(moving, 0, 0.5), relative)


def classify_aligned(image: np.ndarray, wall: np.ndarray, grid: TagGrid) -> Tissue:
    """The same for the mean of frames that were pulled back to frame 0 by the motion of a rough `wall`.

    Only tags that moved with the wall survive in that mean. Each ramp is half way at a blurred border.
    """
    amplitude, brightness = _amplitude(image, grid), _brightness(image, grid)
    depth, relative = amplitude / brightness, _relative(brightness, wall + 1e-9, grid)
    bright = _ramp(relative, 0.35, 0.8)
    tagged = _ramp(depth / (np.quantile(depth[wall], 0.6) + 1e-30), 0.15, 0.75)
    fat = _ramp(relative, 1.35, 1.85)
    return Tissue(bright * tagged * (1 - fat), bright * (1 - tagged), np.ones_like(image), relative)


def _amplitude(images: np.ndarray, grid: TagGrid) -> np.ndarray:
    return np.sqrt(np.abs(demodulate(images, grid, 0.33)).prod(axis=-3))


def _brightness(image: np.ndarray, grid: TagGrid) -> np.ndarray:
    smooth = blur(image, grid.spacing / 3)
    return np.maximum(smooth, 1e-3 * np.abs(smooth).max() + 1e-30)


def _relative(brightness: np.ndarray, weights: np.ndarray, grid: TagGrid) -> np.ndarray:
    around, total = blur(np.array([weights * np.log(brightness), weights], np.float32), 3 * grid.spacing)
    return brightness / np.exp(around / total)


def best_shift(tissue: Tissue, wall: np.ndarray, cavity: np.ndarray, reach: int) -> tuple[np.ndarray, float]:
    """The (x, y) shift that best puts `wall` on tags and `cavity` on blood, and what that gains, up to 2."""
    shape = [fft.next_fast_len(n + reach) for n in wall.shape]
    spectrum = sum(
        np.asarray(fft.rfft2(image, shape)) * np.conj(fft.rfft2(mask / mask.sum(), shape))
        for image, mask in ((tissue.tagged, wall), (tissue.blood, cavity))
    )
    shifts = np.arange(-reach, reach + 1)
    fits = np.asarray(fft.irfft2(spectrum, shape))[np.ix_(shifts, shifts)]
    return shifts[list(np.unravel_index(fits.argmax(), fits.shape))], float(fits.max() - fits[reach, reach])
