"""What the joint move learns while a chain tunes."""

import numpy as np

JOINT_REJECTION = 0.23
LARGEST_STEP = 0.85


class StepSize:
    """Rejections grow with the square of the step, so trials at any step say where the target lies."""

    def __init__(self, guess: float) -> None:
        self.value = guess
        self._squares, self._rejections = 2 * guess**2, 2 * JOINT_REJECTION

    def learn(self, step: float, acceptance: float) -> None:
        self._squares = 0.93 * self._squares + step**2
        self._rejections = 0.93 * self._rejections + 1 - acceptance
        wanted = np.sqrt(JOINT_REJECTION * self._squares / max(self._rejections, 1e-9))
        # A trial that was sure to fail understates how far off it was.
        self.value = float(np.clip(wanted * (0.7 if self._rejections > 4 else 1), 0.01, LARGEST_STEP))


class Bias:
    """The mean gradient in the shared variables that the approximation leaves unexplained."""

    def __init__(self, size: int) -> None:
        self.value, self._count = np.zeros(size), 1

    def learn(self, unexplained: np.ndarray) -> None:
        self._count += 1
        self.value += np.nan_to_num(unexplained) / self._count**0.85
