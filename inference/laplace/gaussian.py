"""A Gaussian close to the posterior of any block of continuous variables, given the rest."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, optimize
from scipy.linalg import blas, lapack

from .block import Block
from .shear import Shear

LEAST_PRECISION = 0.01  # a direction that has no curvature gets a standard deviation of 10
BOUNDED_PRECISION = 0.3  # a logit has no curvature near its bounds, but a uniform's has this precision
PAIRS, SHAPING_PAIRS, CENTRING_PAIRS = 3, 2, 12  # of antithetic draws, over which the density is averaged
ITERATIONS = 25  # of L-BFGS in a round
MOST_ROUNDS = 6  # each measures the curvature anew
SETTLED = 0.05  # nats for each element; a round that gains less leaves the curvature as good as it was
SETTLED_SHIFT = 0.5  # unless a logarithm has moved this far
REFINED_SHIFT = 0.04  # which changes the information about a field that it scales by 8%
DIRECTIONS, MOST_CHANGE = 16, 2.5  # that are reshaped, and by what factor on their precision
NUDGE = 1e-3  # standard deviations
_OUTSIDE = 1e30


@dataclass(frozen=True)
class Gaussian:
    """``mean + root @ z`` for standard normal z, and then the `shear`. `whitener` is upper triangular."""

    mean: np.ndarray
    whitener: np.ndarray
    root: np.ndarray
    shear: Shear | None = None

    @classmethod
    def with_precision(cls, mean: np.ndarray, precision: np.ndarray) -> "Gaussian":
        try:
            whitener = linalg.cholesky(precision + LEAST_PRECISION * np.eye(len(mean)))
        except linalg.LinAlgError:
            values, vectors = np.linalg.eigh(precision)
            whitener = linalg.cholesky((vectors * (abs(values) + LEAST_PRECISION)) @ vectors.T)
        return cls(mean, whitener, lapack.dtrtri(whitener)[0])

    def moved(self, z: np.ndarray) -> "Gaussian":
        return replace(self, mean=self.mean + self.root @ z)

    def sheared(self, x: np.ndarray) -> np.ndarray:
        return x + self.shear.offset(x) if self.shear else x

    def unsheared_slope(self, gradient: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self.shear.pull_back(gradient, x) if self.shear else gradient

    def colour(self, z: np.ndarray) -> np.ndarray:
        return self.sheared(self.mean + blas.strmv(self._single_root, z))

    def whiten(self, x: np.ndarray) -> np.ndarray:
        return self.whitener @ ((x - self.shear.offset(x) if self.shear else x) - self.mean)

    def pull(self, gradient: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The gradient at `x`, as one in z."""
        return blas.strmv(self._single_root, self.unsheared_slope(gradient, x), trans=1)

    @cached_property
    def _single_root(self) -> np.ndarray:
        """Reading it is what takes the time. Its rounding is that of the stored draws."""
        return self.root.astype(np.float32)


def approximate(block: Block, state: np.ndarray, rng: np.random.Generator) -> Gaussian:
    """Metric Gaussian variational inference (Knollmüller and Enßlin, 2019), from `state`.

    The precision is the Fisher information. The mean maximises the log density averaged over draws of the
    Gaussian, because the mode itself lies far from the posterior's mass wherever a scale is learnt.
    """
    state, draws = state.copy(), _pairs(PAIRS, block, rng)
    gaussian = _climb(block, state, draws, is_rough=True)[0]
    for _ in range(MOST_ROUNDS):
        state[block.at] = gaussian.sheared(gaussian.mean)
        gaussian, gain = _climb(block, state, draws)
        if gain < SETTLED * len(block.at) and _shift(block, state, gaussian) < SETTLED_SHIFT:
            break
    gaussian = _reshaped(_Averaged(block, state, gaussian, draws[: 2 * SHAPING_PAIRS]), rng)
    return _refined(block, state, gaussian, _pairs(CENTRING_PAIRS, block, rng))


def _shift(block: Block, state: np.ndarray, gaussian: Gaussian) -> float:
    """How far any logarithm has moved from `state`."""
    return float(abs(gaussian.mean - state[block.at])[block.are_bounded & ~block.are_large].max(initial=0))


def _pairs(count: int, block: Block, rng: np.random.Generator) -> np.ndarray:
    return (rng.standard_normal((count, 1, len(block.at))) * [[1], [-1]]).reshape(2 * count, -1)


class _Averaged:
    """Minus the smooth log density, averaged over `draws` of a Gaussian that is moved by z, and its gradient in z."""

    def __init__(self, block: Block, state: np.ndarray, gaussian: Gaussian, draws: np.ndarray) -> None:
        self._block, self._state, self.gaussian = block, state.copy(), gaussian
        self._points = gaussian.mean + draws @ gaussian.root.T
        self.value, self.slope = self(np.zeros(len(block.at)))
        if self.value == _OUTSIDE:  # some draw left the support, so the mode must do
            self._points = gaussian.mean[None]
            self.value, self.slope = self(np.zeros(len(block.at)))

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        gaussian, value, slope = self.gaussian, 0.0, np.zeros(len(z))
        for point in self._points + gaussian.root @ z:
            self._state[self._block.at] = gaussian.sheared(point)
            smooth, _, gradient = self._block.evaluate(self._state)
            value, slope = value - smooth, slope - gaussian.unsheared_slope(gradient, point)
            if not np.isfinite(value + slope.sum()):
                return _OUTSIDE, 0 * z
        return value / len(self._points), slope @ gaussian.root / len(self._points)


def _climb(
    block: Block, state: np.ndarray, draws: np.ndarray, is_rough: bool = False
) -> tuple[Gaussian, float]:
    """The Gaussian at `state` with a better mean, found by L-BFGS, and how much better that is."""
    precision = block.information(state, is_rough) + np.diag(BOUNDED_PRECISION * block.are_bounded)
    gaussian = Gaussian.with_precision(state[block.at], precision)
    loss = _Averaged(block, state, gaussian, draws)
    if not is_rough and (shear := Shear.of(block, state, gaussian.root)):
        other = _Averaged(block, state, replace(gaussian, shear=shear), draws)
        loss = other if other.value < loss.value else loss
    limits = {"maxfun": ITERATIONS, "ftol": 0.03 / max(abs(loss.value), 1)}
    best = optimize.minimize(loss, 0 * loss.slope, jac=True, method="L-BFGS-B", options=limits)
    return loss.gaussian.moved(best.x), loss.value - best.fun


def _reshaped(loss: _Averaged, rng: np.random.Generator) -> Gaussian:
    """Take the averaged Hessian in the few directions where it differs most, which Lanczos's method finds.

    Where a scale or a slope multiplies a field, the Fisher information is off by a factor of about 3. The posterior
    is curved there, and wider than its Hessian says, so only part of that is taken.
    """
    size = len(loss.slope)
    basis, changes = np.zeros((2, min(DIRECTIONS, size), size))
    for index in range(len(basis)):
        new = changes[index - 1] + 1e-3 * rng.standard_normal(size)
        for _ in range(2):  # once leaves rounding errors that grow
            new -= basis @ new @ basis
        basis[index] = new / np.linalg.norm(new)
        changes[index] = (loss(NUDGE * basis[index])[1] - loss.slope) / NUDGE - basis[index]
    excess, turns = np.linalg.eigh((basis @ changes.T + changes @ basis.T) / 2)
    rows, excess = turns.T @ basis, np.clip(excess, 1 / MOST_CHANGE - 1, MOST_CHANGE - 1)
    change = linalg.cholesky(np.eye(size) + rows.T @ (excess[:, None] * rows))
    whitener = blas.dtrmm(1.0, change, loss.gaussian.whitener)
    return replace(loss.gaussian, whitener=whitener, root=lapack.dtrtri(whitener)[0])


def _refined(block: Block, state: np.ndarray, gaussian: Gaussian, draws: np.ndarray) -> Gaussian:
    """Newton steps with more `draws`, which take out the chance in the few that the climb used.

    The curvature was measured at `state`. When a scale moves on from there, the fields under it are stretched to
    match, which in turn moves the scale.
    """
    state, lengths = state.copy(), None
    for turn in range(MOST_ROUNDS):
        if block.are_large.any() and _shift(block, state, gaussian) > REFINED_SHIFT:
            before = block.row_lengths(state) if lengths is None else lengths
            state[block.at] = gaussian.mean
            lengths, stretch = block.row_lengths(state), np.ones(len(block.at))
            stretch[block.are_large] = np.sqrt((before + LEAST_PRECISION) / (lengths + LEAST_PRECISION))
            gaussian = replace(
                gaussian, whitener=gaussian.whitener / stretch, root=gaussian.root * stretch[:, None]
            )
        elif turn:
            break
        loss = _Averaged(block, state, gaussian, draws)
        value, slope = loss(-loss.slope)
        if value < _OUTSIDE and (curvature := loss.slope @ (loss.slope - slope)) > 0:
            gaussian = gaussian.moved(-loss.slope * min(loss.slope @ loss.slope / curvature, 1.5))
    return gaussian
