"""Let a field's spread follow the scales above it, which takes out the funnel between them.

Where the data fix ``scale * coefficients``, doubling the scale halves the coefficients; where the data say little
and the prior has the scale, it doubles them. The metric's diagonal tells which, and how much, for each element.
This is the partial centring of Papaspiliopoulos, Roberts and Sköld (2007).
"""

import numpy as np

from ..graph.target import Target
from .metric import LEAST_SCALING, Metric

NUDGE = 0.2  # in a scale, which is nearly always a logarithm


class Centring:
    """``origin + exp(-g) * (linear - origin + (centre - origin) * g)``, with g linear in the scales' offsets.

    To first order it changes nothing, so the metric still holds.
    """

    def __init__(self, target: Target, state: np.ndarray, metric: Metric) -> None:
        shared_at, split = target.shared_at, target.field_size
        self._at = np.append(np.arange(split), metric.small_vectors)
        self._centre, self._origin = state[shared_at], target.density.start[shared_at[self._at]]
        self._reach = self._centre[self._at] - self._origin
        scales, rates = [], []
        if len(self._at):
            diagonal = metric.diagonal(state)[self._at]
            for element in np.setdiff1d(np.arange(split, len(shared_at)), self._at):
                nudged = state.copy()
                nudged[shared_at[element]] += NUDGE
                rate = np.log(metric.diagonal(nudged)[self._at] / diagonal) / (2 * NUDGE)
                if (abs(rate) > LEAST_SCALING).any():
                    scales.append(element)
                    rates.append(rate)
        self.scales = np.array(scales, int)
        self._rates = np.nan_to_num(np.reshape(rates, (len(scales), len(self._at))), posinf=0, neginf=0)

    def __bool__(self) -> bool:
        return bool(len(self.scales))

    def apply(self, linear: np.ndarray) -> np.ndarray:
        if not self:
            return linear
        g, shared = self._exponents(linear), linear.copy()
        shared[self._at] = self._origin + np.exp(-g) * (linear[self._at] - self._origin + self._reach * g)
        return shared

    def undo(self, shared: np.ndarray) -> np.ndarray:
        if not self:
            return shared
        g, linear = self._exponents(shared), shared.copy()
        linear[self._at] = self._origin + np.exp(g) * (shared[self._at] - self._origin) - self._reach * g
        return linear

    def log_jacobian(self, shared: np.ndarray) -> float:
        return -self._exponents(shared).sum() if self else 0.0

    def pull_back(self, shared: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The gradient of the density and the log Jacobian in the linear variables, from the density's."""
        if not self:
            return gradient
        shrink, gradient = np.exp(-self._exponents(shared)), gradient.copy()
        by_exponent = gradient[self._at] * (shrink * self._reach - shared[self._at] + self._origin) - 1
        gradient[self._at] *= shrink
        gradient[self.scales] += self._rates @ by_exponent
        return gradient

    def _exponents(self, shared: np.ndarray) -> np.ndarray:
        return (shared[self.scales] - self._centre[self.scales]) @ self._rates
