"""Sparse products and banded Cholesky solves over a spline's knots, for many vectors at once.

Vectors are (coefficient, batch) in single precision, with each knot's x and y side by side. A matrix is its
values on a `Pattern`: (entry,) if it acts on x and y alike, or else (3, entry) for xx, xy and yy.
"""

import numpy as np
from numba import njit
from scipy.linalg import cholesky_banded

PANEL = 24  # rows of a factor that are applied in one matrix product
ALIKE = np.array([[1], [0], [1]])  # turns (entry,) values into (3, entry) ones

kernel = njit(cache=True, fastmath=True, error_model="numpy")


class Pattern:
    """The pairs of knots, sorted by row, that a family of symmetric sparse matrices shares."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray) -> None:
        self.knots = int(rows[-1]) + 1
        self.diagonal = np.flatnonzero(rows == columns)
        self._columns = columns.astype(np.uint32)
        self._starts = np.searchsorted(rows, np.arange(self.knots + 1)).astype(np.uint32)
        self._width = int((rows - columns).max()) + 1

    def root(self, values: np.ndarray) -> np.ndarray:
        """The matrix's lower Cholesky factor L, as the dense panels along its band that `colour` takes.

        If the matrix acts on x and y alike, one factor serves both, at an eighth of the cost.
        """
        axes = values.ndim
        band = np.zeros((axes * self.knots, axes * self._width))
        _fill_band(self._starts, self._columns, np.atleast_2d(values), band)
        factor = cholesky_banded(band.T, lower=True, overwrite_ab=True, check_finite=False).T
        return _fill_panels(factor, np.zeros((len(band), band.shape[1] + PANEL), np.float32))

    def inverse(self, values: np.ndarray) -> np.ndarray:
        """The matrix's inverse, as the panels that `solve` takes."""
        return _eliminating(self.root(values))

    def add_product(self, values: np.ndarray, vectors: np.ndarray, total: np.ndarray) -> None:
        """Add the matrix times `vectors` to `total`."""
        vectors, total = vectors.reshape(self.knots, -1), total.reshape(self.knots, -1)
        add = _add_alike if values.ndim == 1 else _add_coupled if vectors.shape[1] > 2 else _add_coupled_once
        add(self._starts, self._columns, values, vectors, total)


@kernel
def _fill_band(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, band: np.ndarray) -> None:
    axes = 1 if len(values) == 1 else 2
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            for a in range(axes):
                for b in range(axes):
                    depth = axes * (columns[entry] - row) + b - a
                    if depth >= 0:
                        band[axes * row + a, depth] = values[a + b, entry]


@kernel
def _fill_panels(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Lay out L, whose entry (j + d, j) is `factor[j, d]`, so that each `PANEL` rows share their columns."""
    size, width = factor.shape
    for start in range(0, size, PANEL):
        stop = min(start + PANEL, size)
        for j in range(max(start - width, 0), stop):
            column = np.uint64(width + j - start)
            for i in range(max(start, j), min(stop, j + width)):
                rows[np.uint64(i), column] = _flushed(factor[j, np.uint64(i - j)], factor[j, 0])
    return rows


@kernel
def _flushed(value: float, scale: float) -> float:
    """Zero for what is negligible, because subnormal products are slow."""
    return value if abs(value) > 1e-12 * scale else 0.0


@kernel
def _eliminating(panels: np.ndarray) -> np.ndarray:
    """Overwrite each panel [C D] with D⁻¹[−C I], which does its forward substitution in one product."""
    width, row = panels.shape[1] - PANEL, np.empty(panels.shape[1], np.float32)
    for i in range(len(panels)):
        place, scale = i % PANEL, np.float32(1) / panels[i, width + i % PANEL]
        for k in range(len(row)):
            row[k] = -panels[i, k] if k < width else np.float32(k == width + place)
        for j in range(place):
            weight, earlier = panels[i, width + j], np.uint64(i - place + j)
            for k in range(len(row)):
                row[k] -= weight * panels[earlier, k]
        for k in range(len(row)):
            panels[i, k] = _flushed(row[k], 1.0) * scale
    return panels


@kernel
def _add_alike(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, vectors: np.ndarray, total: np.ndarray
) -> None:
    for row in range(len(total)):
        for entry in range(starts[row], starts[row + 1]):
            value, column = values[entry], columns[entry]
            if value != 0:
                for k in range(total.shape[1]):
                    total[row, k] += value * vectors[column, k]


@kernel
def _add_coupled(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, vectors: np.ndarray, total: np.ndarray
) -> None:
    batch = total.shape[1] // 2
    along_x, along_y = np.empty(batch, np.float32), np.empty(batch, np.float32)
    for row in range(len(total)):
        along_x[:], along_y[:] = 0, 0
        for entry in range(starts[row], starts[row + 1]):
            xx, xy, yy, column = values[0, entry], values[1, entry], values[2, entry], columns[entry]
            for k in range(batch):
                x, y = vectors[column, k], vectors[column, np.uint64(batch + k)]
                along_x[k] += xx * x + xy * y
                along_y[k] += xy * x + yy * y
        for k in range(batch):
            total[row, k] += along_x[k]
            total[row, np.uint64(batch + k)] += along_y[k]


@kernel
def _add_coupled_once(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, vector: np.ndarray, total: np.ndarray
) -> None:
    """`_add_coupled` for one vector, where its loop over the batch costs more than the arithmetic."""
    for row in range(len(total)):
        along_x = along_y = np.float32(0)
        for entry in range(starts[row], starts[row + 1]):
            x, y = vector[columns[entry], 0], vector[columns[entry], 1]
            along_x += values[0, entry] * x + values[1, entry] * y
            along_y += values[1, entry] * x + values[2, entry] * y
        total[row, 0] += along_x
        total[row, 1] += along_y


@kernel
def _padded(panels: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The vectors with a row for each of the factor's, between enough zeros for the first and last panels."""
    x = np.zeros((len(panels) + panels.shape[1], vectors.size // len(panels)), np.float32)
    _add(vectors, x[panels.shape[1] - PANEL :])
    return x


@kernel
def _add(values: np.ndarray, total: np.ndarray) -> None:
    """Add to the start of `total`. Numba's own slice arithmetic does not vectorise."""
    source, target = values.reshape(-1), total.reshape(-1)
    for k in range(len(source)):
        target[k] += source[k]


@kernel
def solve(inverse: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """A matrix's `inverse` times `vectors`."""
    size, reach = inverse.shape
    x, width = _padded(inverse, vectors), reach - PANEL
    spread, own = np.empty((reach, x.shape[1]), np.float32), np.empty((PANEL, x.shape[1]), np.float32)
    for start in range(0, size, PANEL):
        panel = inverse[start : start + PANEL]
        np.dot(panel, x[start : start + reach], own[: len(panel)])
        x[start + width : start + reach].reshape(-1)[:] = 0
        _add(own[: len(panel)], x[start + width :])
    for start in range((size - 1) // PANEL * PANEL, -1, -PANEL):
        panel = inverse[start : start + PANEL]
        np.dot(panel.T, x[start + width : start + width + len(panel)], spread)
        x[start + width : start + reach].reshape(-1)[:] = 0
        _add(spread, x[start:])
    return x[width : width + size].reshape(vectors.shape)


@kernel
def colour(root: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """L times `noise`: white noise takes on the covariance L Lᵀ."""
    x = _padded(root, noise)
    result = np.empty((len(root), x.shape[1]), np.float32)
    for start in range(0, len(root), PANEL):
        np.dot(root[start : start + PANEL], x[start : start + root.shape[1]], result[start : start + PANEL])
    return result.reshape(noise.shape)
