"""Straighten the ridge that a bound bends.

A bounded variable is sampled as a logarithm or a logit, u. But what the data tie it to follows its own value, g(u),
so near the bound a thin straight ridge becomes a curve that no Gaussian fits. Moving the other variables by
``g(u)`` less its tangent undoes that, and keeps volume.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .block import Block

LOOSE = 0.15  # the standard deviation of u below which g is as good as straight
DIFFERENCE = 1e-5


@dataclass(frozen=True)
class Shear:
    """`coupling` is the (element, bounded) regression of the others on the elements `at`, about `anchor`."""

    at: np.ndarray
    coupling: np.ndarray
    anchor: np.ndarray
    natural: Callable[[np.ndarray], np.ndarray]
    value: np.ndarray
    slope: np.ndarray

    @classmethod
    def of(cls, block: Block, state: np.ndarray, root: np.ndarray) -> "Shear | None":
        """For the loose bounded scalars of a Gaussian at `state`, whose covariance is ``root @ root.T``."""
        density, model = block.density, block.density.model
        is_loose = block.are_bounded & (np.linalg.norm(root, axis=1) > LOOSE)
        bounded = [
            v for v in block.variables if not v.type.ndim and density.positions[v] in block.at[is_loose]
        ]
        if not bounded:
            return None
        at, state = np.flatnonzero(np.isin(block.at, density.indices(bounded))), state.copy()
        program = density.program(density.valued([model.values_to_rvs[value] for value in bounded]))

        def natural(u: np.ndarray) -> np.ndarray:
            state[block.at[at]] = u
            return program(state).copy()

        anchor, covariance = state[block.at[at]], root @ root[at].T
        coupling = np.linalg.solve(covariance[at], covariance.T).T
        coupling[at] = 0
        return cls(at, coupling, anchor, natural, natural(anchor), _slope(natural, anchor))

    def offset(self, x: np.ndarray) -> np.ndarray:
        u = x[self.at]
        return self.coupling @ ((self.natural(u) - self.value) / self.slope - (u - self.anchor))

    def pull_back(self, gradient: np.ndarray, x: np.ndarray) -> np.ndarray:
        """A gradient at `x`, as one in the variables before their offset."""
        pulled = gradient.copy()
        pulled[self.at] += gradient @ self.coupling * (_slope(self.natural, x[self.at]) / self.slope - 1)
        return pulled


def _slope(function: Callable[[np.ndarray], np.ndarray], u: np.ndarray) -> np.ndarray:
    return (function(u + DIFFERENCE) - function(u - DIFFERENCE)) / (2 * DIFFERENCE)
