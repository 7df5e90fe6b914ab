"""One frame's quilt model, laid out as the tables that the sampler reads.

Positions are complex numbers x + iy in pixels. Every term of the posterior is a number in these tables,
so the compiled sampler holds no prior of its own.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.special import betaln

from ...imaging.tagging.quads import Quads
from .prior import QuiltPrior

DEAD = -1
CANDIDATES = 9  # a node may take any of this many potential quads nearest to its predicted centre
OFFSETS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, 1], [-1, -1], [1, -1]])

NODE = np.dtype(
    [
        ("predicted", "c16"),
        ("corners", "c16", 4),  # a dead quad keeps its predicted shape
        ("precision", "f8", 3),  # xx, xy, yy
        ("coupling", "f8", 8),
        ("neighbours", "u4", 8),  # unsigned, or Numba checks for indices from the end
        ("degree", "i4"),
        ("candidates", "u4", CANDIDATES),
        ("candidate_count", "i4"),
    ],
    align=True,
)
QUAD = np.dtype([("centre", "c16"), ("corners", "c16", 4), ("odds", "f8")], align=True)


class Constants(NamedTuple):
    """The scalar terms of the posterior."""

    cos_limit: float
    overlap_penalty: float  # per square pixel
    ising_coupling: float
    area: float  # over which clutter is uniform
    one_piece: bool


def as_complex(points: np.ndarray) -> np.ndarray:
    """(..., 2) coordinates as x + iy."""
    return points[..., 0] + 1j * points[..., 1]


class Lattice:
    """The quilt's graph: nodes at integer `indices`, (node, 2), joined to their eight neighbours."""

    def __init__(self, indices: np.ndarray) -> None:
        self.indices = np.asarray(indices)
        cells = self.indices - self.indices.min(axis=0) + 1
        number = np.full(cells.max(axis=0) + 2, -1)
        number[tuple(cells.T)] = np.arange(len(cells))
        around = number[tuple((cells[:, None] + OFFSETS).transpose(2, 0, 1))]
        present_first = np.argsort(around < 0, axis=1, kind="stable")
        self.neighbours = np.take_along_axis(around, present_first, axis=1)
        self.shares_side = (present_first < 4) & (self.neighbours >= 0)
        self._cells, self._shape = tuple(cells.T), number.shape

    def __len__(self) -> int:
        return len(self.indices)

    def largest_piece(self, live: np.ndarray) -> np.ndarray:
        """Which nodes belong to the largest connected piece of the `live` ones."""
        board, labels = np.zeros(self._shape, dtype=bool), np.empty(self._shape, np.int32)
        board[self._cells] = live
        ndimage.label(board, np.ones((3, 3)), labels)
        pieces = labels[self._cells]
        return live & (pieces == np.bincount(pieces, live).argmax())

    def with_neighbours(self, chosen: np.ndarray) -> np.ndarray:
        """The `chosen` nodes and those beside them."""
        return chosen | (chosen[self.neighbours] & (self.neighbours >= 0)).any(axis=1)


class Prediction(NamedTuple):
    """Where the earlier frames expect each node, in pixels."""

    centres: np.ndarray  # (node, 2)
    corners: np.ndarray  # (node, 4, 2), from the centre, anticlockwise
    covariance: np.ndarray  # (node, 2, 2)


def prediction_covariance(steps: np.ndarray, spacing: float, prior: QuiltPrior) -> np.ndarray:
    """The covariance, (node, 2, 2), of the error made in predicting these (node, 2) steps."""
    along_step = prior.velocity_sd**2 * steps[:, :, None] * steps[:, None, :]
    return (prior.prediction_sd * spacing) ** 2 * np.eye(2) + along_step


@dataclass(frozen=True, eq=False)
class QuiltModel:
    """The posterior over one frame's quilt. Build it with `quilt_model`."""

    lattice: Lattice
    nodes: np.ndarray
    quads: np.ndarray
    constants: Constants


def quilt_model(
    lattice: Lattice, prediction: Prediction, quads: Quads, *, spacing: float, area: float, prior: QuiltPrior
) -> QuiltModel:
    """Join the prior, the prediction and the potential quads found in `area` square pixels."""
    nodes = np.zeros(len(lattice), NODE)
    nodes["predicted"], nodes["corners"] = as_complex(prediction.centres), as_complex(prediction.corners)
    nodes["precision"] = np.linalg.inv(prediction.covariance)[:, [0, 0, 1], [0, 1, 1]]
    nodes["neighbours"], nodes["degree"] = lattice.neighbours, (lattice.neighbours >= 0).sum(axis=1)
    nodes["coupling"] = np.where(lattice.shares_side, 1, 0.5) / (prior.coherence_sd * spacing) ** 2
    nodes["candidate_count"] = count = min(CANDIDATES, len(quads))
    if count:
        nearest = KDTree(quads.centres).query(prediction.centres, count)[1]
        nodes["candidates"][:, :count] = np.reshape(nearest, (-1, count))

    table = np.zeros(len(quads), QUAD)
    table["centre"] = as_complex(quads.centres)
    table["corners"] = as_complex(quads.vertices) - table["centre"][:, None]
    table["odds"] = np.exp(
        _beta_log_density(quads.certainty, *prior.live_certainty)
        - _beta_log_density(quads.certainty, *prior.clutter_certainty)
        + prior.live_log_odds
    )
    constants = Constants(
        cos_limit=float(np.cos(np.radians(prior.angle_limit))),
        overlap_penalty=prior.overlap_penalty / spacing**2,
        ising_coupling=float(prior.ising_coupling),
        area=float(area),
        one_piece=bool(prior.one_piece),
    )
    return QuiltModel(lattice, nodes, table, constants)


def _beta_log_density(x: np.ndarray, a: float, b: float) -> np.ndarray:
    return (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - betaln(a, b)
