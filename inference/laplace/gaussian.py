"""A Gaussian close to the posterior of any block of continuous variables, given the rest."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize
from scipy.linalg import blas

from .block import Block

LEAST_PRECISION = 0.01  # a direction that has no curvature gets a standard deviation of 10
PAIRS = 3  # of antithetic draws, over which the density is averaged
ITERATIONS, MOST_ROUNDS = (
    25,
    6,
)  # of L-BFGS in a round, and rounds between which the curvature is measured anew
_OUTSIDE = 1e30
SETTLED = 0.05  # nats for each element; a round that gains less leaves the curvature as good as it was


@dataclass(frozen=True)
class Gaussian:
    """``mean + root @ z`` for standard normal z. `whitener` is the inverse of `root`, and both are upper triangular."""

    mean: np.ndarray
    root: np.ndarray
    whitener: np.ndarray

    @classmethod
    def with_precision(cls, mean: np.ndarray, precision: np.ndarray) -> "Gaussian":
        try:
            whitener = linalg.cholesky(precision + LEAST_PRECISION * np.eye(len(mean)))
        except linalg.LinAlgError:
            values, vectors = np.linalg.eigh(precision)
            whitener = linalg.cholesky((vectors * (abs(values) + LEAST_PRECISION)) @ vectors.T)
        return cls(mean, np.asfortranarray(linalg.solve_triangular(whitener, np.eye(len(mean)))), whitener)

    def colour(self, z: np.ndarray) -> np.ndarray:
        return self.mean + blas.dtrmv(self.root, z)

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in the variables, as one in z."""
        return blas.dtrmv(self.root, gradient, trans=1)


def approximate(block: Block, state: np.ndarray, rng: np.random.Generator) -> Gaussian:
    """Metric Gaussian variational inference (Knollmüller and Enßlin, 2019), from `state`.

    The precision is the Fisher information. The mean maximises the log density averaged over draws of the
    Gaussian, because the mode itself lies far from the posterior's mass wherever a scale is learnt.
    """
    state, half = state.copy(), rng.standard_normal((PAIRS, len(block.at)))
    gaussian = Gaussian.with_precision(state[block.at], block.information(state))
    for _ in range(MOST_ROUNDS):
        state[block.at], gain = _climb(block, state, gaussian, np.vstack([half, -half]))
        gaussian = Gaussian.with_precision(state[block.at], block.information(state))
        if gain < SETTLED * len(block.at):
            break
    return gaussian


def _climb(block: Block, state: np.ndarray, gaussian: Gaussian, draws: np.ndarray) -> tuple[np.ndarray, float]:
    """A better mean, by L-BFGS in the Gaussian's own coordinates, and how much better it is."""
    trial, offsets = state.copy(), draws @ gaussian.root.T

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope, centre = 0.0, np.zeros(len(z)), gaussian.colour(z)
        for offset in offsets:
            trial[block.at] = centre + offset
            logp, gradient = block.evaluate(trial)
            value, slope = value - logp / len(offsets), slope - gradient / len(offsets)
        return (value, gaussian.pull(slope)) if np.isfinite(value + slope.sum()) else (_OUTSIDE, 0 * z)

    start = np.zeros(len(block.at))
    if (first := loss(start)[0]) == _OUTSIDE:  # some draw left the support, so the mode must do
        offsets = 0 * offsets[:1]
        first = loss(start)[0]
    limits = {"maxfun": ITERATIONS, "ftol": 0.03 / max(abs(first), 1)}
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=limits)
    return gaussian.colour(best.x), first - best.fun
