"""The image likelihood: a frame, pulled back to frame 0 by the motion, looks like a template.

The template's anatomy, its two families of tags and its finer detail each get a smooth local gain, which
absorbs fading, shading and the loss of tags. The residual is Student-t with a local variance. Images are
in single precision.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import fft

from ...imaging.tagging.grid import TagGrid
from ...imaging.tagging.separable import Separable

BAND_WIDTH = 0.35  # sd of each template band, as a share of the tag frequency
GAIN_WINDOW = 1.0  # sd, in tag spacings
NOISE_WINDOW = 0.4
GAIN_SHRINKAGE = 0.1  # pull of a local gain towards the frame's, against one full window of data
DEGREES_OF_FREEDOM = 4.0
LEAST_VARIANCE = 1e-5  # of a signal whose mean is 1
LIKELIHOOD_POWER = 0.3
ANCHOR = 0.4  # share of a running template's tags that an early frame supplies
BANDS = 5
TAG_BANDS = slice(2, 4)

kernel = njit(cache=True, fastmath=True, error_model="numpy")


class Evidence(NamedTuple):
    """One frame's Gaussian approximation to the likelihood of a change in displacement, per pixel."""

    information: np.ndarray  # (3, x, y): xx, xy, yy
    force: np.ndarray  # (2, x, y)
    precision: np.ndarray  # (x, y), of the intensity


def _windows(length: int, step: float, sd: float) -> np.ndarray:
    centres = np.arange(0, length - 1 + step, step)
    distance = np.abs(np.arange(length)[:, None] - centres) / sd
    return np.exp(-0.5 * distance**2) * (distance < 5)  # subnormal tails would slow every product


class Appearance:
    """Compares pulled-back frames with templates over the pixels where `weights` is not 0."""

    def __init__(self, grid: TagGrid, weights: np.ndarray) -> None:
        self.grid, self.weights = grid, weights.astype(np.float32)
        spacing, shape = grid.spacing, weights.shape
        self._compared = weights > 0
        self._gather = Separable(*(_windows(n, spacing, GAIN_WINDOW * spacing) for n in shape))
        spreads = (_windows(n, spacing, 0.6 * spacing) for n in shape)
        self._spread = Separable(*(each.T / each.sum(axis=1) for each in spreads))
        self._nearby = Separable(*(_windows(n, 1, NOISE_WINDOW * spacing) for n in shape))
        self._nearby_weight = self._nearby(self.weights) + 1e-9
        frequency = np.stack(
            np.meshgrid(fft.fftfreq(shape[0]), fft.rfftfreq(shape[1]), indexing="ij"), axis=-1
        )

        def bump(wave: np.ndarray) -> np.ndarray:
            return np.exp(-0.5 * ((frequency - wave) ** 2).sum(axis=-1) * (spacing / BAND_WIDTH) ** 2)

        self.filters = np.array([bump(np.zeros(2)), *(bump(w) + bump(-w) for w in grid.waves)], np.float32)
        self.filters[self.filters < 1e-12] = 0

    def bands(self, template: np.ndarray) -> np.ndarray:
        """A constant, then the template's anatomy, two tag families and remainder: (5, x, y)."""
        parts = np.asarray(fft.irfft2(fft.rfft2(template) * self.filters, s=template.shape))
        return np.array([np.ones_like(template), *parts, template - parts.sum(axis=0)])

    def anchored(self, bands: np.ndarray, early: np.ndarray) -> np.ndarray:
        """A running template's `bands`, with part of its tags from `early` ones so that they stay put."""
        anchored, tags, first = bands.copy(), bands[TAG_BANDS], early[TAG_BANDS]
        now, then = ((self.weights * each**2).sum(axis=(1, 2), keepdims=True) for each in (tags, first))
        anchored[TAG_BANDS] += ANCHOR * (first * np.sqrt(now / (then + 1e-12)) - tags)
        return anchored

    def local_mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of `values` over the nearby compared pixels."""
        return self._nearby(self.weights * values) / self._nearby_weight

    def _median(self, values: np.ndarray) -> float:
        compared = values[self._compared]
        compared.partition(middle := len(compared) // 2)
        return float(compared[middle])

    def explain(
        self, frame: np.ndarray, bands: np.ndarray, usable: np.ndarray | float = 1.0
    ) -> tuple[np.ndarray, float]:
        """The template under the local gains that best fit `frame`, and the frame's gain on the tags."""
        gains, overall = _local_gains(self._gather(_products(bands, frame, self.weights * usable)))
        return np.einsum("kxy,kxy->xy", self._spread(gains), bands), float(overall[TAG_BANDS].mean())

    def misfit(self, frame: np.ndarray, bands: np.ndarray) -> float:
        """Minus the log likelihood of a frame, with the local noise variance at its best value."""
        variance = self.local_mean((frame - self.explain(frame, bands)[0]) ** 2)
        variance += 0.3 * self._median(variance) + 1e-9
        return LIKELIHOOD_POWER * float(np.sum(self.weights * np.log(variance), dtype=float)) / 2

    def evidence(
        self,
        frame: np.ndarray,
        fit: np.ndarray,
        slopes: tuple[np.ndarray, np.ndarray],
        usable: np.ndarray,
        roughness: np.ndarray | float = 1.0,
    ) -> Evidence:
        """Linearise the likelihood about a displacement with these `slopes` along x and y.

        The image gradient is the template's, pushed forward. The frame's own would count its noise as
        detail, and claim information where the tags have gone.
        """
        residual = frame - fit
        squares = residual**2
        variance = self.local_mean(usable * squares) / (self.local_mean(usable) + 1e-3)
        variance = (0.7 * variance + 0.3 * self._median(variance)) * roughness + LEAST_VARIANCE
        precision = (
            self.weights * usable * (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * variance + squares)
        )
        return Evidence(*_linearised(fit, residual, LIKELIHOOD_POWER * precision, *slopes), precision)


@kernel
def _linearised(
    fit: np.ndarray, residual: np.ndarray, precision: np.ndarray, along_x: np.ndarray, along_y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    width, height = fit.shape
    information, force = np.zeros((3, width, height)), np.zeros((2, width, height))
    for x in range(width):
        x1, x2, x3, x4 = max(x - 2, 0), max(x - 1, 0), min(x + 1, width - 1), min(x + 2, width - 1)
        for y in range(height):
            weight = precision[x, y]
            if weight == 0:
                continue
            y1, y2, y3, y4 = max(y - 2, 0), max(y - 1, 0), min(y + 1, height - 1), min(y + 2, height - 1)
            dx = (fit[x1, y] - fit[x4, y] + 8 * (fit[x3, y] - fit[x2, y])) / 12
            dy = (fit[x, y1] - fit[x, y4] + 8 * (fit[x, y3] - fit[x, y2])) / 12
            xx, yx, xy, yy = 1 + along_x[0, x, y], along_x[1, x, y], along_y[0, x, y], 1 + along_y[1, x, y]
            area = max(xx * yy - xy * yx, 0.3)
            gx, gy = (yy * dx - yx * dy) / area, (xx * dy - xy * dx) / area
            information[0, x, y], information[1, x, y] = weight * gx * gx, weight * gx * gy
            information[2, x, y] = weight * gy * gy
            force[0, x, y], force[1, x, y] = -weight * gx * residual[x, y], -weight * gy * residual[x, y]
    return information, force


@kernel
def _products(bands: np.ndarray, frame: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each band's weighted products with itself, the later bands and the frame."""
    products, row = np.empty((BANDS * (BANDS + 3) // 2, *frame.shape), np.float32), 0
    for i in range(BANDS):
        for j in range(i, BANDS + 1):
            other = bands[j] if j < BANDS else frame
            for x in range(frame.shape[0]):
                for y in range(frame.shape[1]):
                    products[row, x, y] = weights[x, y] * bands[i, x, y] * other[x, y]
            row += 1
    return products


@kernel
def _local_gains(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each window's gains, (band, i, j), shrunk towards those of the whole frame, which are returned too.

    `moments` are the sums of `_products` over each window.
    """
    windows = moments.reshape(len(moments), -1).astype(np.float64)
    total = windows.sum(axis=1).reshape(-1, 1)
    spread, row = np.empty(BANDS), 0
    for k in range(BANDS):
        spread[k] = max(total[row, 0] - total[k, 0] ** 2 / total[0, 0], 1e-6 * total[0, 0])
        row += BANDS + 1 - k
    ridge = GAIN_SHRINKAGE * spread * windows[0].max() / total[0, 0]
    overall = _ridge_regressions(total, 0.02 * spread, np.minimum(np.arange(BANDS), 1.0)).ravel()
    gains = _ridge_regressions(windows, ridge, overall).astype(np.float32)
    return gains.reshape(BANDS, *moments.shape[1:]), overall


@kernel
def _ridge_regressions(moments: np.ndarray, ridge: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Gaussian elimination on every column of `moments` at once; LAPACK is slow on systems this small."""
    count = moments.shape[1]
    system, row = np.empty((BANDS, BANDS + 1, count)), 0
    for i in range(BANDS):
        for j in range(i, BANDS + 1):
            penalty = ridge[i] * ((j == i) + (j == BANDS) * centre[i])
            for n in range(count):
                system[i, j, n] = moments[row, n] + penalty
            row += 1
    for k in range(BANDS):
        for i in range(k + 1, BANDS):
            for j in range(i, BANDS + 1):
                for n in range(count):
                    system[i, j, n] -= system[k, i, n] * system[k, j, n] / system[k, k, n]
    solution = np.empty((BANDS, count))
    for i in range(BANDS - 1, -1, -1):
        for n in range(count):
            rest = system[i, BANDS, n]
            for j in range(i + 1, BANDS):
                rest -= system[i, j, n] * solution[j, n]
            solution[i, n] = rest / system[i, i, n]
    return solution
