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
NODES = np.array([-2.0, -1.0, 1.0, 2.0])  # in posterior sds: where each direction is probed


class Valley:
    """The shared variables as ``straight + offset(t)``, where t holds the few loose coordinates.

    Attributes
    ----------
    pulls : (feature, variable * pixel) array
        How each of the offset's `features` changes the gradient in the pixels' own variables.
    coordinates : (direction, element) array
        The rows that read t, in posterior sds, off the shared variables.
    """

    def __init__(
        self,
        centre: np.ndarray,
        metric: Metric,
        state: np.ndarray,
        gradients: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    ) -> None:
        """`gradients` gives those in the shared and the local variables at a setting of the shared ones."""
        factor, split = metric.factor(state), metric.target.field_size
        # The small variables' whitened coordinates, along which the fields follow their conditional means.
        units = factor.colour(np.eye(len(centre), len(centre) - split, -split))
        sizes, turns = np.linalg.eigh(metric.swing(units))
        turns = turns[:, sizes > LEAST_SWING**2][:, -DIRECTIONS:]
        self._centre, self.coordinates = centre, (factor.lower[:, split:] @ turns).T
        directions = (units @ turns).T

        # The features are the first four powers of each t and each product of two, fitted at as many points.
        axes = np.eye(len(directions))
        pairs = [axes[a] + axes[b] for a, b in combinations(range(len(axes)), 2)]
        shape = (len(NODES) * len(axes) + len(pairs), len(axes))
        self._powers = np.reshape([power * axis for axis in axes for power in range(1, 5)] + pairs, shape)
        points = np.reshape(
            [node * axis for axis in axes for node in NODES] + [0.7 * pair for pair in pairs], shape
        )
        middle = np.concatenate(gradients(centre))
        changes = [np.concatenate(gradients(centre + t @ directions)) - middle for t in points]
        changes = np.nan_to_num(np.reshape(changes, (len(points), len(middle))), posinf=0, neginf=0)
        fitted = np.linalg.inv((points[:, None] ** self._powers).prod(axis=2)) @ changes

        self.pulls = fitted[:, len(centre) :].astype(np.float64, order="C")
        bend = factor.solve(fitted[:, : len(centre)].T) if len(fitted) else np.zeros((len(centre), 0))
        bend -= directions.T @ (self.coordinates @ bend)
        bend[metric.scales] = 0  # a linear guess at a log scale's shift overshoots into its wall
        self._bend = bend - directions.T @ (self.coordinates @ bend)  # leaves t alone, so the Jacobian is 1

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
