"""Displacement fields as cubic B-splines over the tissue of frame 0."""

from math import comb

import numpy as np
from scipy import sparse

from ...imaging.tagging.separable import Separable

REACH = 3  # cubic B-splines overlap those up to three knots away


def basis(coordinates: np.ndarray, knot_spacing: float, count: int, derivative: bool = False) -> np.ndarray:
    """Values or slopes, (coordinate, count), of the splines centred at -1, 0, 1, ... knot spacings."""
    signed = coordinates[:, None] / knot_spacing - np.arange(-1, count - 1)
    outer, inner = np.maximum(2 - np.abs(signed), 0), np.maximum(1 - np.abs(signed), 0)
    if derivative:
        return np.sign(signed) * (4 * inner**2 - outer**2) / (2 * knot_spacing)
    return (outer**3 - 4 * inner**3) / 6


class SplineField:
    """The knots whose splines touch `region`, and the linear maps between knots and pixels.

    Coefficients have shape (..., knot, 2) and pixel fields (..., 2, x, y), both in pixels. Symmetric
    matrices are held as values on one pattern of pairs of knots, `rows` and `columns`.
    """

    def __init__(self, region: np.ndarray, knot_spacing: float) -> None:
        self.region, self.knot_spacing = region, knot_spacing
        self.counts = [int(np.ceil((n - 1) / knot_spacing)) + 3 for n in region.shape]
        axes = [(np.arange(n), knot_spacing, k) for n, k in zip(region.shape, self.counts, strict=True)]
        x, y = (basis(*axis) for axis in axes)
        slope_x, slope_y = (basis(*axis, derivative=True) for axis in axes)
        self._to_pixels, self._to_knots = Separable(x.T, y.T), Separable(x, y)
        self._to_slopes = Separable(slope_x.T, y.T), Separable(x.T, slope_y.T)
        # Symmetry gives the pairs whose second knot is earlier along x.
        self._to_pairs = Separable(_shifted_products(x, 0), _shifted_products(y, REACH))
        self.support = self._to_knots(region.astype(float)) / knot_spacing**2
        self.active = self.support > 0
        self.size = int(self.active.sum())
        self._index_pattern()

    def _index_pattern(self) -> None:
        width = 2 * REACH + 1
        number = np.full(self.active.shape, -1)
        number[self.active] = np.arange(self.size)
        partner = np.lib.stride_tricks.sliding_window_view(
            np.pad(number, REACH, constant_values=-1), (width, width)
        )
        i, j, di, dj = np.nonzero((partner >= 0) & self.active[:, :, None, None])
        self.rows, self.columns = number[i, j], partner[i, j, di, dj]
        self._keys = self.rows * self.size + self.columns
        di, dj = di - REACH, dj - REACH
        pair = np.where(di >= 0, (i, di, j, REACH + dj), (i + di, -di, j + dj, REACH - dj))
        self._pairs = np.ravel_multi_index(tuple(pair), (self.counts[0], REACH + 1, self.counts[1], width))

    def _on_grid(self, coefficients: np.ndarray) -> np.ndarray:
        full = np.zeros((*coefficients.shape[:-2], 2, *self.counts))
        full[..., self.active] = coefficients.swapaxes(-1, -2)
        return full

    def displacement(self, coefficients: np.ndarray) -> np.ndarray:
        """The field at every pixel."""
        return self._to_pixels(self._on_grid(coefficients))

    def slopes(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The field's derivatives along x and along y at every pixel."""
        full = self._on_grid(coefficients)
        return self._to_slopes[0](full), self._to_slopes[1](full)

    def project(self, force: np.ndarray) -> np.ndarray:
        """The transpose of `displacement`."""
        return self._to_knots(force)[..., self.active].swapaxes(-1, -2)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """The sum over pixels of uᵀWu, from W's xx, xy and yy entries, (3, x, y), as (3, entry) values."""
        return self._to_pairs(weights).reshape(3, -1).take(self._pairs, axis=1)

    def on_pattern(self, matrix: sparse.csr_array) -> np.ndarray:
        """The (entry,) values of a (knot, knot) matrix."""
        rows, values = np.repeat(np.arange(self.size), np.diff(matrix.indptr)), np.zeros(len(self.rows))
        values[np.searchsorted(self._keys, rows * self.size + matrix.indices)] = matrix.data
        return values

    def design(self, points: np.ndarray, slope_axis: int | None = None) -> sparse.csr_array:
        """The (point, knot) matrix that gives the field, or its slope along an axis, at any points."""
        first = np.clip(points // self.knot_spacing, 0, np.array(self.counts) - 4).astype(int)
        local = points - first * self.knot_spacing
        x, y = (basis(local[:, axis], self.knot_spacing, 4, slope_axis == axis) for axis in (0, 1))
        near = first[:, :, None] + np.arange(4)
        knots = near[:, 0, :, None] * self.counts[1] + near[:, 1, None, :]
        matrix = sparse.csr_array(
            ((x[:, :, None] * y[:, None, :]).ravel(), knots.ravel(), 16 * np.arange(len(points) + 1)),
            shape=(len(points), self.active.size),
        )
        return matrix[:, self.active.ravel()]

    def differences(self, order: int) -> sparse.csr_array:
        """All differences of one order between active knots, weighted to be isotropic."""
        blocks = []
        for along_x in range(order + 1):
            x, y = (
                sparse.csr_array(np.diff(np.eye(count), n, axis=0))
                for count, n in zip(self.counts, (along_x, order - along_x), strict=True)
            )
            blocks.append(np.sqrt(comb(order, along_x)) * sparse.kron(x, y))
        matrix = sparse.csr_array(sparse.vstack(blocks))
        complete = abs(matrix) @ ~self.active.ravel() == 0
        matrix.eliminate_zeros()
        return matrix[complete][:, self.active.ravel()]


def _shifted_products(values: np.ndarray, back: int) -> np.ndarray:
    """Each spline times its neighbours, from `back` knots before it to `REACH` after."""
    padded = np.pad(values, ((0, 0), (back, REACH)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, back + REACH + 1, axis=1)
    return (values[:, :, None] * windows).reshape(len(values), -1)
