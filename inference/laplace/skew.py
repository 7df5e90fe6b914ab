"""Make the log scales' posteriors symmetric.

A spread that the data barely see has a steep wall on one side and its prior's long tail on the other. HMC would
need short steps for the wall and many of them for the tail.
"""

from collections.abc import Callable

import numpy as np

NODES = np.array([-5.5, -3.5, -2.2, -1.0, 0.0, 1.0, 2.2, 3.5, 5.5])  # in sds: where each scale is probed
KNEE = 1.2  # in sds: how gradually the slope changes from one side to the other
MOST_SKEW = 0.7


class Skew:
    """A monotone map of each scale, ``median + gain * (y - skew * (hypot(y, knee) - knee))``.

    It takes y, the distance from `centre`, at -2, 0 and 2 sds to the posterior's quantiles for those.
    """

    def __init__(
        self, centre: np.ndarray, at: np.ndarray, covariance: np.ndarray, logp: Callable[[np.ndarray], float]
    ) -> None:
        """`at` are the scales among the shared variables, and `covariance` is theirs."""
        self._at, self._centre, sd = at, centre[at], np.sqrt(np.diag(covariance))
        quantiles = np.empty((3, len(at)))
        for j, direction in enumerate(covariance / sd[:, None]):
            points = np.tile(centre, (len(NODES), 1))
            points[:, at] += NODES[:, None] * direction
            quantiles[:, j] = _quantiles(np.array([logp(point) for point in points]))
        quantiles[:, abs(quantiles[1]) > 3] = [[-2], [0], [2]]  # the probes have missed the posterior
        low, middle, high = quantiles
        self._median, self._knee, self._gain = self._centre + sd * middle, KNEE * sd, (high - low) / 4
        skew = (2 * middle - low - high) / (2 * self._gain * (np.hypot(2, KNEE) - KNEE))
        self._skew = skew.clip(-MOST_SKEW, MOST_SKEW)

    def apply(self, even: np.ndarray) -> np.ndarray:
        y, skewed = even[self._at] - self._centre, even.copy()
        skewed[self._at] = self._median + self._gain * (
            y - self._skew * (np.hypot(y, self._knee) - self._knee)
        )
        return skewed

    def undo(self, skewed: np.ndarray) -> np.ndarray:
        skew, even = self._skew, skewed.copy()
        level, rest = (skewed[self._at] - self._median) / self._gain - skew * self._knee, 1 - skew**2
        even[self._at] = self._centre + (level + skew * np.sqrt(level**2 + rest * self._knee**2)) / rest
        return even

    def log_jacobian(self, even: np.ndarray) -> float:
        y = even[self._at] - self._centre
        return np.log(self._gain * (1 - self._skew * y / np.hypot(y, self._knee))).sum()

    def pull_back(self, even: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The gradient of the density and the log Jacobian, from the density's in the skewed variables."""
        y, gradient = even[self._at] - self._centre, gradient.copy()
        length = np.hypot(y, self._knee)
        slope = 1 - self._skew * y / length
        gradient[self._at] *= self._gain * slope
        gradient[self._at] -= self._skew * self._knee**2 / length**3 / slope
        return gradient


def _quantiles(logps: np.ndarray) -> np.ndarray:
    """Those of -2, 0 and 2 sds, for the density with these values at `NODES`."""
    logps = np.nan_to_num(logps, nan=-1e9, neginf=-1e9, posinf=-1e9)
    # A Gaussian is linear in this, and a wall is no longer steep.
    depth = np.sqrt(2 * (logps.max() + 0.05 - logps)) * np.sign(NODES - NODES[logps.argmax()])
    fine = np.linspace(NODES[0], NODES[-1], 200)
    mass = np.cumsum(np.exp(-(np.interp(fine, NODES, depth) ** 2) / 2) + 1e-9)
    return np.interp([0.023, 0.5, 0.977], mass / mass[-1], fine)
