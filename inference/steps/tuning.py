"""What the joint move learns while a chain tunes."""

import numpy as np

JOINT_REJECTION = 0.23
LARGEST_STEP = 0.85


class StepSize:
    """Rejections grow with the square of the step, so trials at any step say where the target lies."""

    def __init__(self, guess: float, rejection: float = JOINT_REJECTION) -> None:
        self.value, self._wanted = guess, rejection
        self._squares, self._rejections = 2 * guess**2, 2 * rejection

    def learn(self, step: float, acceptance: float) -> None:
        self._squares = 0.95 * self._squares + step**2
        self._rejections = 0.95 * self._rejections + 1 - acceptance
        wanted = np.sqrt(self._wanted * self._squares / max(self._rejections, 1e-9))
        # A trial that was sure to fail understates how far off it was.
        self.value = float(np.clip(wanted * (0.7 if self._rejections > 6 else 1), 0.01, LARGEST_STEP))


class Correction:
    """A shift and a scale for each whitened shared variable, from what the chain sees of its density.

    A Gaussian has mean ``E[z] + v E[g]`` and variance ``v = sd(z) / sd(g)``, where g is the gradient, however
    few the points. The fields' scales stay 1: they are many, and each estimate's noise would add up.
    """

    def __init__(self, size: int, field_size: int) -> None:
        self.shift, self.scale, self._count, self._small = (
            np.zeros(size),
            np.ones(size),
            1,
            slice(field_size, None),
        )
        self._mean, self._squares = np.zeros((2, size - field_size)), np.full((2, size - field_size), 6.0)

    def learn(self, position: np.ndarray, force: np.ndarray) -> None:
        """`force` is the part of the gradient at a corrected `position` that a standard normal does not explain."""
        if not np.isfinite(force.sum()):
            return
        self._count += 1
        small, force = self._small, force.clip(-3, 3)
        seen = np.array(
            [(self.shift + self.scale * position)[small], ((force - position) / self.scale)[small]]
        )
        gap = seen - self._mean
        self._mean += gap / self._count
        self._squares = 0.97 * self._squares + gap * (seen - self._mean)
        self.shift = self.shift + self.scale * force / self._count**0.85
        self.scale = self.scale.copy()
        # The pixels add noise to the gradient, so a scale that looks a little too large is best left alone.
        sd = (self._squares[0] / self._squares[1]) ** 0.25
        self.scale[small] = np.maximum(sd, np.minimum(2.5 * sd, 1)).clip(0.1, 4)
