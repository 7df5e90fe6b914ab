"""The quad detector: bright cells between dark tag lines, with a shape and a certainty."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numba import njit
from scipy.spatial import KDTree

from .grid import TagGrid
from .separable import blur
from .threads import in_parts

CORNERS = 0.5 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])  # anticlockwise, in edge vectors
SHAPE_PENALTY = 0.25  # correlation given up per squared relative change of an edge vector


@dataclass(frozen=True, eq=False)
class Quads:
    """The potential quads of one frame, in pixels.

    Attributes
    ----------
    centres : (quad, 2) array
    vertices : (quad, 4, 2) array
        Where the tag lines around each quad cross, anticlockwise.
    certainty : (quad,) array
        Between 0 and 1: how much of the local image a quad explains.
    """

    centres: np.ndarray
    vertices: np.ndarray
    certainty: np.ndarray

    def __len__(self) -> int:
        return len(self.centres)

    def shifted(self, shift: np.ndarray) -> "Quads":
        """The same quads, moved by (x, y) pixels."""
        return Quads(self.centres + shift, self.vertices + shift, self.certainty)


def detect_quads(image: np.ndarray, grid: TagGrid, region: np.ndarray | None = None) -> Quads:
    """Find the potential quads of one (x, y) image, in `region` or anywhere.

    Every local maximum at the scale of a quad starts a search over centre and edge vectors for the
    parallelogram that correlates best with an ideal quad. Correlation ignores brightness and contrast,
    so faded quads are found for as long as they stand out from the noise.
    """
    image = np.asarray(image, dtype=np.float32)
    detail = blur(image, grid.spacing / 10) - blur(image, grid.spacing / 2)
    blobs = blur(detail, grid.spacing / 8)
    peak = (blobs == _highest_around(blobs)) & (blobs > 1e-6 * np.abs(image).max())  # above rounding
    centres = np.argwhere(peak if region is None else peak & region)[:, None]
    edges = np.ascontiguousarray(grid.edges)
    starts = np.hstack([centres, np.tile(edges, (len(centres), 1, 1))]).astype(np.float32, "C")
    shapes, correlation = in_parts(lambda part: _fit_quads(detail, part, edges, *_ideal_quad()), starts, 60)
    keep = _strongest_of_duplicates(shapes[:, 0], correlation, grid.spacing / 3)
    centres, edges = shapes[keep, 0].astype(float), shapes[keep, 1:]
    return Quads(centres, centres[:, None] + CORNERS @ edges, np.clip(correlation[keep], 0.1, 0.99) ** 2)


def _highest_around(image: np.ndarray) -> np.ndarray:
    """As `ndimage.maximum_filter` of size 3, but ten times quicker."""
    padded = np.pad(image, 1, mode="edge")
    rows = np.maximum(np.maximum(padded[:-2], padded[2:]), padded[1:-1])
    return np.maximum(np.maximum(rows[:, :-2], rows[:, 2:]), rows[:, 1:-1])


@cache
def _ideal_quad() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (2, sample) positions in edge vectors, their weights, and the standardised pattern there."""
    steps = np.linspace(-0.75, 0.75, 7)
    positions = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    positions = positions[np.abs(positions).sum(axis=1) < 1.1]
    weights = np.exp(-(positions**2).sum(axis=1) / (2 * 0.55**2))
    weights /= weights.sum()
    pattern = np.prod(1 + 0.5 * np.cos(2 * np.pi * positions), axis=1)
    pattern -= weights @ pattern
    pattern /= np.sqrt(weights @ pattern**2)
    return positions.T.astype(np.float32, "C"), weights.astype(np.float32), pattern.astype(np.float32)


def _strongest_of_duplicates(centres: np.ndarray, score: np.ndarray, distance: float) -> np.ndarray:
    first, second = KDTree(centres).query_pairs(distance, output_type="ndarray").T
    keep = np.ones(len(centres), dtype=bool)
    keep[np.where(score[first] < score[second], first, second)] = False
    return keep


@njit(cache=True, fastmath=True, error_model="numpy", forceinline=True)
def _correlation(
    image: np.ndarray, shape: np.ndarray, positions: np.ndarray, weights: np.ndarray, pattern: np.ndarray
) -> float:
    mean = square = product = zero = np.float32(0)  # single precision doubles the samples in a vector
    right, bottom = np.float32(image.shape[0] - 1.001), np.float32(image.shape[1] - 1.001)
    for k in range(len(weights)):
        x = shape[0, 0] + positions[0, k] * shape[1, 0] + positions[1, k] * shape[2, 0]
        y = shape[0, 1] + positions[0, k] * shape[1, 1] + positions[1, k] * shape[2, 1]
        x, y = min(max(x, zero), right), min(max(y, zero), bottom)
        i, j = np.uint32(x), np.uint32(y)  # unsigned, or Numba checks for indices from the end
        next_i, next_j = np.uint32(i + 1), np.uint32(j + 1)
        x, y = x - np.float32(i), y - np.float32(j)
        low = image[i, j] + y * (image[i, next_j] - image[i, j])
        high = image[next_i, j] + y * (image[next_i, next_j] - image[next_i, j])
        value = low + x * (high - low)
        mean += weights[k] * value
        square += weights[k] * value * value
        product += weights[k] * value * pattern[k]
    return product / np.sqrt(max(square - mean * mean, 1e-30))


@njit(cache=True, forceinline=True)
def _squared_change(shape: np.ndarray, edges: np.ndarray) -> float:
    total = 0.0
    for row in range(2):
        total += (shape[1 + row, 0] - edges[row, 0]) ** 2 + (shape[1 + row, 1] - edges[row, 1]) ** 2
    return total


@njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
def _fit_quads(
    image: np.ndarray,
    starts: np.ndarray,
    edges: np.ndarray,
    positions: np.ndarray,
    weights: np.ndarray,
    pattern: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Coordinate search with shrinking steps; a shape's rows are its centre and two edge vectors."""
    shapes, correlations = starts.copy(), np.empty(len(starts))
    size = np.hypot(edges[0, 0], edges[0, 1])
    for quad in range(len(starts)):
        shape = shapes[quad]
        best = correlations[quad] = _correlation(image, shape, positions, weights, pattern)
        for step in (0.14, 0.1, 0.06, 0.03, 0.015):
            for parameter in range(6):
                row, axis = parameter // 2, parameter % 2
                before = shape[row, axis]
                for sign in (1.0, -1.0):
                    shape[row, axis] = before + sign * step * size * (1.0 if row else 0.6)
                    correlation = _correlation(image, shape, positions, weights, pattern)
                    score = correlation - SHAPE_PENALTY * _squared_change(shape, edges) / size**2
                    if score > best:
                        best, correlations[quad] = score, correlation
                        break
                    shape[row, axis] = before
    return shapes, correlations
