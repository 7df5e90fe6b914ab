"""A Gaussian close to the posterior of any block of continuous variables, given the rest."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize
from scipy.linalg import blas, lapack

from .block import Block

LEAST_PRECISION = 0.01  # a direction that has no curvature gets a standard deviation of 10
PAIRS, SHAPING_PAIRS, CENTRING_PAIRS = 3, 2, 16  # of antithetic draws, over which the density is averaged
ITERATIONS = 25  # of L-BFGS in a round
MOST_ROUNDS = 7  # each measures the curvature anew
SETTLED = 0.05  # nats for each element; a round that gains less leaves the curvature as good as it was
DIRECTIONS, MOST_CHANGE = 16, 1.6  # that are reshaped, and by what factor on their precision
NUDGE = 1e-3  # standard deviations
_OUTSIDE = 1e30


@dataclass(frozen=True)
class Gaussian:
    """``mean + root @ z`` for standard normal z. `whitener` is the inverse of `root`, and both are upper triangular."""

    mean: np.ndarray
    root: np.ndarray
    whitener: np.ndarray

    @classmethod
    def of(cls, mean: np.ndarray, whitener: np.ndarray) -> "Gaussian":
        return cls(mean, lapack.dtrtri(whitener)[0], whitener)

    @classmethod
    def with_precision(cls, mean: np.ndarray, precision: np.ndarray) -> "Gaussian":
        try:
            return cls.of(mean, linalg.cholesky(precision + LEAST_PRECISION * np.eye(len(mean))))
        except linalg.LinAlgError:
            values, vectors = np.linalg.eigh(precision)
            return cls.of(mean, linalg.cholesky((vectors * (abs(values) + LEAST_PRECISION)) @ vectors.T))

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
    state, draws = state.copy(), _pairs(PAIRS, block, rng)
    gaussian, gain = _climb(block, state, draws)
    for _ in range(MOST_ROUNDS - 1):
        if gain < SETTLED * len(block.at):
            break
        state[block.at] = gaussian.mean
        gaussian, gain = _climb(block, state, draws)
    gaussian = _reshaped(_Averaged(block, state, gaussian, draws[: 2 * SHAPING_PAIRS]), gaussian, rng)
    return _recentred(_Averaged(block, state, gaussian, _pairs(CENTRING_PAIRS, block, rng)), gaussian)


def _pairs(count: int, block: Block, rng: np.random.Generator) -> np.ndarray:
    return (rng.standard_normal((count, 1, len(block.at))) * [[1], [-1]]).reshape(2 * count, -1)


class _Averaged:
    """Minus the log density, averaged over `draws` of a Gaussian that is moved by z, and its gradient in z."""

    def __init__(self, block: Block, state: np.ndarray, gaussian: Gaussian, draws: np.ndarray) -> None:
        self._block, self._state, self._root = block, state.copy(), gaussian.root
        self._points = gaussian.mean + draws @ gaussian.root.T
        self.value, self.slope = self(np.zeros(len(block.at)))
        if self.value == _OUTSIDE:  # some draw left the support, so the mode must do
            self._points = gaussian.mean[None]
            self.value, self.slope = self(np.zeros(len(block.at)))

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = 0.0, np.zeros(len(z))
        for point in self._points + self._root @ z:
            self._state[self._block.at] = point
            logp, steps, gradient = self._block.evaluate(self._state)
            logp = logp if np.isfinite(steps) else -np.inf
            value, slope = value - logp / len(self._points), slope - gradient / len(self._points)
        return (value, slope @ self._root) if np.isfinite(value + slope.sum()) else (_OUTSIDE, 0 * z)


def _climb(block: Block, state: np.ndarray, draws: np.ndarray) -> tuple[Gaussian, float]:
    """The Gaussian at `state` with a better mean, found by L-BFGS, and how much better that is."""
    gaussian = Gaussian.with_precision(state[block.at], block.information(state))
    loss = _Averaged(block, state, gaussian, draws)
    limits = {"maxfun": ITERATIONS, "ftol": 0.03 / max(abs(loss.value), 1)}
    best = optimize.minimize(loss, 0 * loss.slope, jac=True, method="L-BFGS-B", options=limits)
    return replace(gaussian, mean=gaussian.colour(best.x)), loss.value - best.fun


def _reshaped(loss: _Averaged, gaussian: Gaussian, rng: np.random.Generator) -> Gaussian:
    """Take the averaged Hessian in the few directions where it differs most, which Lanczos's method finds.

    Where a scale or a slope multiplies a field, the Fisher information is off by a factor of about 3. The posterior
    is curved there, and wider than its Hessian says, so only part of that is taken.
    """
    basis, changes = np.zeros((2, min(DIRECTIONS, len(gaussian.mean)), len(gaussian.mean)))
    for index in range(len(basis)):
        new = (changes[index - 1] if index else 0) + 1e-3 * rng.standard_normal(basis.shape[1])
        for _ in range(2):  # once leaves rounding errors that grow
            new -= basis @ new @ basis
        basis[index] = new / np.linalg.norm(new)
        changes[index] = (loss(NUDGE * basis[index])[1] - loss.slope) / NUDGE - basis[index]
    projected = basis @ changes.T
    excess, turns = np.linalg.eigh(projected + projected.T)
    rows, excess = turns.T @ basis, np.clip(excess / 2, 1 / MOST_CHANGE - 1, MOST_CHANGE - 1)
    change = linalg.cholesky(np.eye(basis.shape[1]) + rows.T @ (excess[:, None] * rows))
    return Gaussian.of(gaussian.mean, blas.dtrmm(1.0, change, gaussian.whitener))


def _recentred(loss: _Averaged, gaussian: Gaussian) -> Gaussian:
    """One Newton step with many draws, which takes out the chance in the few that the climb used."""
    return (
        replace(gaussian, mean=gaussian.colour(-loss.slope))
        if loss(-loss.slope)[0] < loss.value
        else gaussian
    )
