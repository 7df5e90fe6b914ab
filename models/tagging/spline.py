"""Displacement fields as cubic B-splines over the tissue of frame 0."""

from math import comb

import numpy as np
from scipy import sparse

from .patches import Patches

REACH = 3  # cubic B-splines overlap those up to three knots away


def basis(coordinates: np.ndarray, knot_spacing: float, count: int, derivative: bool = False) -> np.ndarray:
    """Values or slopes, (coordinate, count), of the splines centred at -1, 0, 1, ... knot spacings."""
    signed = coordinates[:, None] / knot_spacing - np.arange(-1, count - 1)
    outer, inner = np.maximum(2 - np.abs(signed), 0), np.maximum(1 - np.abs(signed), 0)
    if derivative:
        return np.sign(signed) * (4 * inner**2 - outer**2) / (2 * knot_spacing)
    return (outer**3 - 4 * inner**3) / 6


class SplineField:
    """The knots whose splines touch `region`, and the linear maps from their (knot, 2) coefficients."""

    def __init__(self, region: np.ndarray, knot_spacing: float) -> None:
        self.region, self.knot_spacing = region, knot_spacing
        self.counts = [int(np.ceil((n - 1) / knot_spacing)) + 3 for n in region.shape]
        x, y = (basis(np.arange(n), knot_spacing, k) for n, k in zip(region.shape, self.counts, strict=True))
        self.active = x.T @ region @ y > 0
        self.knots = (np.argwhere(self.active) - 1) * knot_spacing
        self.size = len(self.knots)
        before = np.cumsum(self.active).reshape(self.active.shape)
        reached = np.pad(before, (0, REACH), mode="edge")[REACH:, REACH:]
        reached[-REACH:] = self.size
        #: The most by which the numbers of two overlapping knots differ, plus 1.
        self.width = int((reached - before)[self.active].max()) + 1

    def banded(self, matrix: sparse.sparray) -> np.ndarray:
        """A symmetric (knot, knot) matrix in the lower form that `scipy.linalg.solveh_banded` takes."""
        lower, band = sparse.coo_array(sparse.tril(matrix)), np.zeros((self.width, self.size), order="F")
        np.add.at(band, (lower.row - lower.col, lower.col), lower.data)
        return band

    def products(self, points: np.ndarray) -> sparse.csc_array:
        """The matrix that takes the points' weights to their weighted Gram matrix, `banded` and flattened."""
        design = self.design(points)
        row = np.repeat(np.arange(len(points)), np.diff(design.indptr))
        point, (first, second) = np.arange(len(points)), np.triu_indices(16)
        slot = np.arange(design.nnz) - design.indptr[row]
        knots, values = np.zeros((len(points), 16), int), np.zeros((len(points), 16))
        knots[row, slot], values[row, slot] = design.indices, design.data
        products, low, high = values[:, first] * values[:, second], knots[:, first], knots[:, second]
        entries = (np.abs(high - low) * self.size + np.minimum(low, high)) * (products != 0)
        where = entries.ravel(), np.repeat(point, len(first))
        return sparse.csc_array((products.ravel(), where), shape=(self.width * self.size, len(points)))

    def _entries(self, points: np.ndarray, slope_axis: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Each point's 16 knots, counted over the whole box, and their splines' values or slopes."""
        first = np.clip(points // self.knot_spacing, 0, np.array(self.counts) - 4).astype(int)
        local = points - first * self.knot_spacing
        x, y = (basis(local[:, axis], self.knot_spacing, 4, slope_axis == axis) for axis in (0, 1))
        near = first[:, :, None] + np.arange(4)
        knots = near[:, 0, :, None] * self.counts[1] + near[:, 1, None, :]
        return knots.reshape(-1, 16), (x[:, :, None] * y[:, None, :]).reshape(-1, 16)

    def patches(self, pixels: np.ndarray) -> Patches:
        """`design` for pixels of the region, at which the splines of inactive knots are 0."""
        knots, values = self._entries(pixels, None)
        return Patches(np.cumsum(self.active)[knots].clip(1) - 1, values, self.size)

    def design(self, points: np.ndarray, slope_axis: int | None = None) -> sparse.csr_array:
        """The (point, knot) matrix that gives the field, or its slope along an axis, at any points."""
        knots, values = self._entries(points, slope_axis)
        matrix = sparse.csr_array(
            (values.ravel(), knots.ravel(), 16 * np.arange(len(points) + 1)),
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


def side_by_side(fields: np.ndarray) -> np.ndarray:
    """(field, knot, 2) coefficients as one single-precision (knot, field x 2) matrix, for a design to multiply."""
    return np.ascontiguousarray(fields.swapaxes(0, 1), np.float32).reshape(fields.shape[1], -1)
