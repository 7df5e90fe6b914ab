"""One frame's displacement field: fitting it through quads, and refining it on the image."""

import numpy as np
from scipy import linalg

from ...models.tagging.appearance import Appearance
from ...models.tagging.motion import MotionModel
from ...models.tagging.spline import side_by_side

ITERATIONS = 5
SETTLED = 0.02  # tag spacings
DISTINCT = 0.35  # tag spacings between two fields that could lead to different tags
QUAD_STIFFNESS = 4.0  # times the prior's, since the quads only start the fit
REDUNDANCY = 3.0  # pixels per observation, until the smoother has measured it


class FrameFitter:
    """Gauss-Newton fits of (knot, 2) coefficients to single frames."""

    def __init__(self, model: MotionModel) -> None:
        self.model, field = model, model.field
        self.at_nodes = field.design(model.centres)
        self._stiffness, self._node_gram = field.banded(model.stiffness), field.products(model.centres)
        self._later = np.minimum(np.add.outer(np.arange(field.width), np.arange(field.size)), field.size - 1)
        self.expect(model.appearance(model.laid))

    def expect(self, appearance: Appearance) -> None:
        """Compare frames with this `appearance` from now on."""
        self.appearance, self._gram = (
            appearance,
            self.model.field.banded(self.model.patches.gram(appearance.worth)),
        )

    def _solve(self, information: np.ndarray, stiffness: float, score: np.ndarray) -> np.ndarray:
        precision = information + stiffness * self._stiffness
        return linalg.solveh_banded(precision, score, overwrite_ab=True, lower=True, check_finite=False)

    def at(self, fields: np.ndarray) -> np.ndarray:
        """The (node, field, 2) displacements under (field, knot, 2) coefficients."""
        return (self.at_nodes @ side_by_side(fields)).reshape(-1, len(fields), 2)

    def distances(self, changes: np.ndarray) -> np.ndarray:
        """How far each change in the field moves the fastest tenth of the tissue, in tag spacings."""
        squares = np.square(self.at(changes)).sum(axis=2)
        return np.sqrt(np.sort(squares, axis=0)[9 * len(squares) // 10]) / self.model.grid.spacing

    def distance(self, change: np.ndarray) -> float:
        return float(self.distances(change[None])[0])

    def through(self, shifts: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """The smooth field that best gives the nodes these (node, 2) shifts."""
        information = (self._node_gram @ precision).reshape(self._stiffness.shape)
        return self._solve(information, QUAD_STIFFNESS, self.at_nodes.T @ (shifts * precision[:, None]))

    def refine(self, frame: int, expected: np.ndarray, start: np.ndarray, elapsed: float) -> np.ndarray:
        """Climb the frame's posterior from `start`, under a prior that is `elapsed` steps wide around `expected`."""
        model, current, limit = self.model, start, self.model.grid.spacing / 4
        for _ in range(ITERATIONS):
            image, visible = model.pull_back([frame], current[None])
            fit = self.appearance.explain(image)
            evidence = model.evidence(self.appearance, current[None], fit, visible, np.array([REDUNDANCY]))
            score = evidence.score[0] / REDUNDANCY - model.stiffness @ (current - expected) / elapsed
            # One matrix serves x and y. It overstates the weaker direction, which only shortens the step.
            scale = np.sqrt(0.7 * (evidence.sensitivity[0] ** 2).sum(axis=(1, 2)) / REDUNDANCY)
            information = self._gram * scale * scale[self._later]
            step = self._solve(information, 1 / elapsed, score).clip(-limit, limit)
            current = current + step
            if self.distance(step) < SETTLED:
                break
        return current
