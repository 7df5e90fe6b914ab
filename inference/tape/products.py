"""Products with a constant matrix, in whichever form is quickest to read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numba
import numpy as np
from scipy import sparse

LARGE = 10_000  # elements; a smaller matrix stays in the cache
_kernel = numba.njit(cache=True, fastmath={"contract", "reassoc"})


class Products:
    """Keeps one copy of each matrix, for its own products and its transpose's."""

    def __init__(self) -> None:
        self._singles: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}

    def of(self, matrix: np.ndarray, is_right: bool, is_vector: bool) -> Callable[..., None] | None:
        """``function(other, out)`` for a matrix on the left or the right, or None if BLAS is as good."""
        if matrix.size <= LARGE:
            return None
        if np.count_nonzero(matrix) < 0.05 * matrix.size:  # an adjacency matrix
            return _Sparse(sparse.csr_array(matrix.T if is_right else matrix, dtype=float), is_right)
        rows = matrix.T if matrix.flags.f_contiguous else matrix
        if not (is_vector and rows.flags.c_contiguous):
            return None
        if (key := (rows.ctypes.data, *rows.shape)) not in self._singles:
            self._singles[key] = rows, rows.astype(np.float32)
        if not np.array_equal(single := self._singles[key][1], rows):
            return None
        return partial(_single, _mix_rows if (rows is matrix) == is_right else _dot_rows, single)


@dataclass(frozen=True)
class _Sparse:
    matrix: Any
    is_transposed: bool

    def __call__(self, dense: np.ndarray, out: np.ndarray) -> None:
        out[...] = (self.matrix @ dense.T).T if self.is_transposed else self.matrix @ dense


def _single(kernel: Callable[..., None], rows: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """Single precision holds these `rows` exactly, in half the memory. The sums are still in double."""
    kernel(rows, vector.ravel(), out.ravel())


@_kernel
def _mix_rows(rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    out[:], whole = 0.0, len(rows) // 4 * 4
    for row in range(0, whole, 4):
        a, b, c, d = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
        first, second, third, fourth = rows[row], rows[row + 1], rows[row + 2], rows[row + 3]
        for i in range(len(out)):
            out[i] += a * first[i] + b * second[i] + c * third[i] + d * fourth[i]
    for row in range(whole, len(rows)):
        for i in range(len(out)):
            out[i] += weights[row] * rows[row, i]


@_kernel
def _dot_rows(rows: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    last = len(rows) - 1
    for row in range(0, len(rows), 2):
        first, second, one, other = rows[row], rows[min(row + 1, last)], 0.0, 0.0
        for i in range(len(vector)):
            one += first[i] * vector[i]
            other += second[i] * vector[i]
        out[row], out[min(row + 1, last)] = one, other
