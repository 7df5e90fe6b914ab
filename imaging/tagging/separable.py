"""Linear maps that act on an image's two axes in turn: blurs, windows and splines."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

TILE = 40  # pixels or knots


class Separable:
    """Takes (..., x, y) images to AᵀXB, in their own precision, for matrices that are 0 off a band.

    The products are done in tiles along the band, so that their cost grows only with the image's area.
    """

    def __init__(self, along_x: np.ndarray, along_y: np.ndarray) -> None:
        self._shape = along_x.shape[1], along_y.shape[1]
        self._tiles = {kind: (_tiles(along_x, kind), _tiles(along_y, kind)) for kind in "fd"}

    def __call__(self, images: np.ndarray) -> np.ndarray:
        kind = "f" if images.dtype == np.float32 else "d"
        (along_x, along_y), (width, height) = self._tiles[kind], self._shape
        half = np.empty((*images.shape[:-2], width, images.shape[-1]), kind)
        for source, target, tile in along_x:
            np.matmul(tile.T, images[..., source, :], out=half[..., target, :])
        rows = half.reshape(-1, half.shape[-1])
        result = np.empty((len(rows), height), kind)
        for source, target, tile in along_y:
            np.matmul(rows[:, source], tile, out=result[:, target])
        return result.reshape(*half.shape[:-1], height)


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
    return _gaussian(images.shape[-2:], sd)(images)


@lru_cache(maxsize=16)
def _gaussian(shape: tuple[int, int], sd: float) -> Separable:
    return Separable(*(ndimage.gaussian_filter1d(np.eye(length), sd) for length in shape))
