"""Banded matrices, and the blurs that apply them to an image's two axes in turn."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import ndimage

TILE = 40  # pixels or knots


class Banded:
    """A matrix that is 0 off a band. Its products are done in tiles along the band, and skip the rest."""

    def __init__(self, matrix: np.ndarray, kind: str = "f") -> None:
        self._kind, self._width, self._tiles = kind, matrix.shape[1], _tiles(flushed(matrix), kind)

    def along_x(self, images: np.ndarray) -> np.ndarray:
        """The transpose times (..., x, y) images."""
        result = np.empty((*images.shape[:-2], self._width, images.shape[-1]), self._kind)
        for source, target, tile in self._tiles:
            np.matmul(tile.T, images[..., source, :], out=result[..., target, :])
        return result

    def along_y(self, images: np.ndarray) -> np.ndarray:
        """(..., y) values times the matrix."""
        rows = images.reshape(-1, images.shape[-1])
        result = np.empty((len(rows), self._width), self._kind)
        for source, target, tile in self._tiles:
            np.matmul(rows[:, source], tile, out=result[:, target])
        return result.reshape(*images.shape[:-1], self._width)


def flushed(matrix: np.ndarray) -> np.ndarray:
    """Without entries that are lost to rounding. They widen a band, and subnormal ones slow every product."""
    return matrix * (np.abs(matrix) > 1e-15)


def _tiles(matrix: np.ndarray, kind: str) -> list[tuple[slice, slice, np.ndarray]]:
    """Runs of columns, each with the rows in which it is not 0."""
    tiles, count = [], min(max(matrix.shape) // TILE or 1, matrix.shape[1])
    for columns in np.array_split(np.arange(matrix.shape[1]), count):
        used = matrix[:, columns].any(axis=1)
        source, target = (
            slice(used.argmax(), len(used) - used[::-1].argmax()),
            slice(columns[0], columns[-1] + 1),
        )
        tiles.append((source, target, np.ascontiguousarray(matrix[source, target], kind)))
    return tiles


def blur(images: np.ndarray, sd: float) -> np.ndarray:
    """As `ndimage.gaussian_filter` on the last two axes, but several times quicker."""
    return _filtered(images, ndimage.gaussian_filter1d, sd)


def spline_coefficients(images: np.ndarray) -> np.ndarray:
    """As the cubic `ndimage.spline_filter` on the last two axes."""
    return _filtered(images, ndimage.spline_filter1d, 3)


def _filtered(images: np.ndarray, function: Callable, parameter: float) -> np.ndarray:
    kind = "f" if images.dtype == np.float32 else "d"
    first, second = (_matrix(function, parameter, length, kind) for length in images.shape[-2:])
    return second.along_y(first.along_x(images))


@lru_cache(maxsize=64)
def _matrix(function: Callable, parameter: float, length: int, kind: str) -> Banded:
    return Banded(function(np.eye(length), parameter), kind)
