"""Compiled image operations on the tracker's inner loop: resampling and total-variation denoising."""

import numpy as np
from numba import njit
from scipy import ndimage


class Resampler:
    """Reads the frames of a (frame, x, y) cine at any positions, in the cine's precision."""

    def __init__(self, frames: np.ndarray) -> None:
        self._coefficients = [
            np.pad(ndimage.spline_filter(frame, output=frames.dtype), 2, mode="reflect") for frame in frames
        ]

    def __call__(self, frame: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at (2, x, y) `positions`, and which of these lie inside the image."""
        return _resample(self._coefficients[frame], positions)


@njit(cache=True, fastmath=True)
def _cubic(t: float) -> tuple[float, float, float, float]:
    s = 1 - t
    return s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6


@njit(cache=True, fastmath=True)
def _resample(padded: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `ndimage.map_coordinates`, without its overhead per pixel."""
    values, inside = np.empty(positions.shape[1:], padded.dtype), np.empty(positions.shape[1:], np.bool_)
    for a in range(values.shape[0]):
        for b in range(values.shape[1]):
            x = min(max(positions[0, a, b], 0.0), padded.shape[0] - 5.0)
            y = min(max(positions[1, a, b], 0.0), padded.shape[1] - 5.0)
            inside[a, b] = abs(x - positions[0, a, b]) + abs(y - positions[1, a, b]) < 0.5
            i, j, total = int(x), int(y), 0.0
            along_x, along_y = _cubic(x - i), _cubic(y - j)
            for m in range(4):
                line = 0.0
                for n in range(4):
                    line += along_y[n] * padded[np.uint64(i + 1 + m), np.uint64(j + 1 + n)]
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
