"""Compiled image operations on the tracker's inner loop: resampling and total-variation denoising."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numba import njit

from .separable import spline_coefficients
from .threads import in_parts


class Resampler:
    """Reads a (frame, x, y) cine, whose first pixel lies at `corner`, at any positions."""

    def __init__(self, frames: np.ndarray, corner: np.ndarray) -> None:
        frames = spline_coefficients(frames.astype(np.float32))
        self._coefficients = np.pad(frames, ((0, 0), (2, 2), (2, 2)), mode="reflect")
        self._corner = corner.astype(np.float32)

    def __call__(self, frames: Sequence[int], positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (point, frame) values at (point, frame, 2) `positions`, and which lie inside the image."""
        places = np.ascontiguousarray(positions, np.float32)
        read = partial(_resample, self._coefficients, np.asarray(frames), *self._corner)
        values, inside = in_parts(read, places, 1 + 20_000 // len(frames))
        return values, inside


@njit(cache=True, fastmath=True)
def _cubic(t: float) -> tuple[float, float, float, float]:
    s = 1 - t
    return s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6


@njit(cache=True, fastmath=True, nogil=True)
def _resample(
    padded: np.ndarray, frames: np.ndarray, left: float, top: float, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `ndimage.map_coordinates`, without its overhead per pixel."""
    values, inside = np.empty(positions.shape[:2], np.float32), np.empty(positions.shape[:2], np.bool_)
    for b, frame in enumerate(frames):
        image = padded[frame]
        for a in range(len(values)):
            asked_x, asked_y = positions[a, b, 0] - left, positions[a, b, 1] - top
            x, y = min(max(asked_x, 0.0), image.shape[0] - 5.0), min(max(asked_y, 0.0), image.shape[1] - 5.0)
            inside[a, b] = abs(x - asked_x) + abs(y - asked_y) < 0.5
            i, j, total = int(x), int(y), 0.0
            along_x, along_y = _cubic(x - i), _cubic(y - j)
            for m in range(4):
                line = 0.0
                for n in range(4):
                    line += along_y[n] * image[np.uint64(i + 1 + m), np.uint64(j + 1 + n)]
                total += along_x[m] * line
            values[a, b] = total
    return values, inside


@njit(cache=True, fastmath=True, error_model="numpy")
def flatten(image: np.ndarray, weight: float, iterations: int = 30) -> np.ndarray:
    """Chambolle's total-variation denoising. scikit-image's imports scipy.stats, which is slow."""
    width, height = image.shape
    flat, steps = image.copy(), np.zeros(height)
    dual_x, dual_y = np.zeros((width + 1, height)), np.zeros((width, height + 1))  # led by zeros
    for _ in range(iterations - 1):
        for x in range(width):
            ahead = min(x + 1, width - 1)
            for y in range(height - 1):
                steps[y] = flat[x, y + 1] - flat[x, y]
            for y in range(height):
                dx, dy = flat[ahead, y] - flat[x, y], steps[y]
                shrink = 1 / (1 + np.sqrt(dx * dx + dy * dy) / (4 * weight))
                dual_x[x + 1, y] = (dual_x[x + 1, y] - dx / 4) * shrink
                dual_y[x, y + 1] = (dual_y[x, y + 1] - dy / 4) * shrink
            for y in range(height):
                flat[x, y] = image[x, y] + dual_x[x, y] - dual_x[x + 1, y] + dual_y[x, y] - dual_y[x, y + 1]
    return flat
