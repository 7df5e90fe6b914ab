"""Tall sparse matrices as stacks of small dense ones, whose products are several times quicker."""

from copy import copy
from typing import Self

import numpy as np
from scipy import sparse


class Patches:
    """A single-precision (pixel, `count`) matrix with these (pixel, entry) `values` in these `columns`.

    Pixels that have the same columns make up a patch, such as the square between four knots.
    """

    def __init__(self, columns: np.ndarray, values: np.ndarray, count: int) -> None:
        _, first, patch, sizes = np.unique(
            columns[:, 0] * count + columns[:, -1], return_index=True, return_inverse=True, return_counts=True
        )
        filled = np.arange(sizes.max()) < sizes[:, None]
        self._pixels = np.zeros(filled.shape, int)
        self._pixels[filled] = np.argsort(patch, kind="stable")
        self._slots = np.flatnonzero(filled)[np.argsort(self._pixels[filled])]
        self._columns = columns[first]
        self._blocks = np.ascontiguousarray((values[self._pixels] * filled[..., None]).mT, np.float32)
        self._adder = sparse.eye_array(count, dtype=np.float32, format="csc")[
            :, self._columns.ravel()
        ].tocsr()

    def times(self, bands: np.ndarray) -> Self:
        """The matrix that has each column once for each of the (pixel, band) `bands`, multiplied by it."""
        product, local = copy(self), np.ascontiguousarray(bands.take(self._pixels, 0).mT)
        product._blocks = (self._blocks[:, :, None] * local[:, None]).reshape(len(local), -1, local.shape[2])
        return product

    def spread(self, values: np.ndarray) -> np.ndarray:
        """The product with (column, [band,] frame) values, as (pixel, frame)."""
        frames = values.shape[-1]
        local = values.take(self._columns, 0).reshape(len(self._blocks), -1, frames)
        return (self._blocks.mT @ local).reshape(-1, frames).take(self._slots, 0)

    def collect(self, values: np.ndarray) -> np.ndarray:
        """The transpose's product with (pixel, frame) values, as (column, band x frame)."""
        return self._adder @ (self._blocks @ values.take(self._pixels, 0)).reshape(self._columns.size, -1)

    def gram(self, weights: np.ndarray) -> sparse.coo_array:
        """The (column, column) sum over the pixels of their weight times the product of two columns."""
        local = self._blocks * weights.ravel()[self._pixels][:, None] @ self._blocks.mT
        rows, columns = np.broadcast_arrays(self._columns[:, :, None], self._columns[:, None])
        return sparse.coo_array((local.ravel(), (rows.ravel(), columns.ravel())), 2 * self._adder.shape[:1])
