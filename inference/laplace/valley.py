"""Straighten the curved valley along which the data leave kinetic parameters undecided.

A thousand pixels fix the area under a curve to a part in a thousand, but its shape only to a tenth, so the
posterior is a thin, bent ridge. A polynomial shear, whose Jacobian is 1, makes it nearly straight.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from .metric import Metric

DIRECTIONS = 4
LEAST_SWING = (
    0.02  # the change in pixel parameters over one posterior sd, below which a direction is straight
)
NEWTON_STEPS = 5
NODES = np.array([-2.0, -1.0, 1.0, 2.0])  # in posterior sds: where each direction is probed


class Valley:
    """The shared variables as ``straight + offset(t)``, where t holds the few loose coordinates.

    Attributes
    ----------
    pulls : (feature, variable * pixel) array
        How each of the offset's `features` changes the gradient in the pixels' own variables.
    directions, coordinates : (direction, element) arrays
        The loose directions, each one posterior sd long, and the rows that read t off the shared variables.
    """

    def __init__(self, centre: np.ndarray, metric: Metric, state: np.ndarray) -> None:
        """It is straight until it is `fit`."""
        factor, split = metric.factor(state), metric.target.field_size
        # The small variables' whitened coordinates, along which the fields follow their conditional means.
        units = factor.colour(np.eye(len(centre), len(centre) - split, -split))
        sizes, turns = np.linalg.eigh(metric.swing(units))
        turns = turns[:, sizes > LEAST_SWING**2][:, -DIRECTIONS:]
        self._centre, self.coordinates = centre, (factor.lower[:, split:] @ turns).T
        self.directions, self._factor, self._scales = (units @ turns).T, factor, metric.scales

        # The features are the first four powers of each t and each product of two, fitted at as many points.
        axes = np.eye(len(self.directions))
        pairs = [axes[a] + axes[b] for a, b in combinations(range(len(axes)), 2)]
        shape = (len(NODES) * len(axes) + len(pairs), len(axes))
        self._powers = np.reshape([power * axis for axis in axes for power in range(1, 5)] + pairs, shape)
        self._points = np.reshape(
            [node * axis for axis in axes for node in NODES] + [0.7 * pair for pair in pairs], shape
        )
        self._bend = np.zeros((len(centre), len(self._powers)))
        self.pulls = np.zeros((len(self._powers), metric.target.local_at.size))

    def fit(self, gradients: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]) -> None:
        """Take Newton steps from the points to the valley's floor, until they no longer bring them closer.

        `gradients` gives those in the shared and the local variables, under the present offset and `pulls`.
        """
        size, directions, least = len(self._centre), self.directions, np.inf
        middle, best = np.concatenate(gradients(self._centre)), (self._bend, self.pulls)
        interpolate = np.linalg.inv((self._points[:, None] ** self._powers).prod(axis=2))
        for _ in range(NEWTON_STEPS * bool(len(directions))):
            straight = self._centre + self._points @ directions
            changes = np.array([np.concatenate(gradients(x + self.offset(x))) - middle for x in straight])
            steps = self._factor.solve(changes[:, :size].T)
            steps -= directions.T @ (self.coordinates @ steps)
            steps[self._scales] = 0  # a linear guess at a log scale's shift overshoots into its wall
            steps -= directions.T @ (self.coordinates @ steps)  # leaves t alone, so the Jacobian is 1
            distance = np.linalg.norm(self._factor.lower.T @ steps)
            if not distance < least:
                break
            least, best = distance, (self._bend, self.pulls)
            self._bend = self._bend + steps @ interpolate.T
            self.pulls = self.pulls + interpolate @ changes[:, size:]
        self._bend, self.pulls = best

    def features(self, shared: np.ndarray) -> np.ndarray:
        return (self._loose(shared) ** self._powers).prod(axis=1)

    def offset(self, shared: np.ndarray) -> np.ndarray:
        return self._bend @ self.features(shared)

    def pull_back(self, shared: np.ndarray, by_shared: np.ndarray, by_pull: np.ndarray) -> np.ndarray:
        """The gradient in the straight variables."""
        by_feature = by_shared @ self._bend + self.pulls @ by_pull
        lowered = np.maximum(self._powers - np.eye(len(self.coordinates))[:, None], 0)
        slopes = self._powers.T * (self._loose(shared) ** lowered).prod(axis=2)
        return by_shared + slopes @ by_feature @ self.coordinates

    def _loose(self, shared: np.ndarray) -> np.ndarray:
        return self.coordinates @ (shared - self._centre)
