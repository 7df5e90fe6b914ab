"""The Gaussian over all frames' coefficients that the smoother solves in each round, and draws from."""

import numpy as np
from scipy import linalg

from . import banded

BATCH = 64
PROBES = 8
MOST_ITERATIONS = 60
SHARED_RANGE = 1.5  # modes whose penalties lie within this factor share one preconditioner
PRIOR_LED = 10.0  # a mode's prior over its information, beyond which the preconditioner takes x and y alike


class JointGaussian:
    """A Gaussian over (frame, coefficient), of precision blockdiag(information) + temporal ⊗ stiffness.

    Systems are solved by conjugate gradients. The preconditioner takes the frames' information matrices as
    multiples of one matrix, which splits the system into one banded problem per temporal mode.
    """

    def __init__(
        self, pattern: banded.Pattern, information: np.ndarray, temporal: np.ndarray, stiffness: np.ndarray
    ) -> None:
        self._pattern, self._temporal = pattern, temporal
        self._information, self._stiffness = information, stiffness
        self._single_precision = information.astype(np.float32), stiffness.astype(np.float32)
        strength = information[:, ::2, pattern.diagonal].mean(axis=(1, 2))
        self.strength = strength + 1e-4 * strength.max() + 1e-12
        self._typical = np.tensordot(1 / (len(strength) * self.strength), information, 1)
        self._mode_penalties, self._modes = linalg.eigh(temporal, np.diag(self.strength))
        logs = np.log(self._mode_penalties)
        self._group = np.unique((logs - logs[0]) // np.log(SHARED_RANGE), return_inverse=True)[1]
        self.penalties = np.exp(np.bincount(self._group, logs) / np.bincount(self._group))
        self._inverses = [self._inverse(penalty) for penalty in self.penalties]

    def _inverse(self, penalty: float) -> np.ndarray:
        prior = penalty * self._stiffness
        if prior[self._pattern.diagonal].mean() > PRIOR_LED:
            return self._pattern.inverse(self._typical[::2].mean(axis=0) + prior)
        return self._pattern.inverse(self._typical + banded.ALIKE * prior)

    def _times(self, by_mode: np.ndarray) -> np.ndarray:
        """The precision times a vector, both in the basis of the modes, where the prior is block diagonal."""
        information, stiffness = self._single_precision
        by_frame, informed = _mix(self._modes, by_mode), np.zeros_like(by_mode)
        for values, part, total in zip(information, by_frame, informed, strict=True):
            self._pattern.add_product(values, part, total)
        product = _mix(self._modes.T, informed)
        for penalty, part, total in zip(self._mode_penalties.tolist(), by_mode, product, strict=True):
            self._pattern.add_product(penalty * stiffness, part, total)
        return product

    def _precondition(self, by_mode: np.ndarray) -> np.ndarray:
        result = np.empty_like(by_mode)
        for mode, group in enumerate(self._group):
            result[mode] = banded.solve(self._inverses[group], by_mode[mode])
        return result

    def solve(self, vectors: np.ndarray, tolerance: float = 0.03) -> np.ndarray:
        """The covariance times (frame, coefficient, batch) `vectors`."""
        residual = _mix(self._modes.T, vectors.astype(np.float32, copy=False))
        x, direction = np.zeros_like(residual), self._precondition(residual)
        size = first = _dot(residual, direction)
        for _ in range(MOST_ITERATIONS):
            image = self._times(direction)
            length = size / _dot(direction, image)
            _add_scaled(x, length, direction)
            _add_scaled(residual, -length, image)
            steepest = self._precondition(residual)
            size, before = _dot(residual, steepest), size
            if size.sum() <= tolerance**2 * first.sum():
                break
            _add_scaled(steepest, size / before, direction)
            direction = steepest
        return _mix(self._modes, x)

    def draw(self, count: int, rng: np.random.Generator, tolerance: float = 0.015) -> np.ndarray:
        """(draw, frame, coefficient) draws of mean 0, as P⁻¹z with z ~ Normal(0, P) for precision P."""
        pattern, frames = self._pattern, len(self._temporal)
        # A little of the prior moves to the frames, so that their singular matrices can be factorised.
        share = 0.5 * linalg.eigvalsh(self._temporal)[0]
        spatial_root, shared = pattern.root(self._stiffness), share * banded.ALIKE * self._stiffness
        temporal_root = linalg.cholesky(self._temporal - share * np.eye(frames), lower=True)

        def noise(root: np.ndarray, size: int) -> np.ndarray:
            return banded.colour(root, rng.standard_normal((2 * pattern.knots, size), np.float32))

        sizes = [min(BATCH, count - start) for start in range(0, count, BATCH)]
        batches = [
            _mix(temporal_root, np.array([noise(spatial_root, size) for _ in range(frames)]))
            for size in sizes
        ]
        for frame, values in enumerate(self._information):
            root = pattern.root(values + shared)
            for batch, size in zip(batches, sizes, strict=True):
                batch[frame] += noise(root, size)
        draws = np.empty((count, frames, 2 * pattern.knots), np.float32)
        for start in range(0, count, BATCH):
            solved = self.solve(batches.pop(0), tolerance)
            for frame, part in enumerate(solved):
                draws[start : start + BATCH, frame] = part.T
        return draws

    def measured_counts(self, rng: np.random.Generator) -> np.ndarray:
        """How many coefficients the images determine at each of the `penalties` (Hutchinson's trace estimate)."""
        probes = rng.choice(np.array([-1, 1], np.float32), (2 * self._pattern.knots, PROBES))
        informed = np.zeros_like(probes)
        self._pattern.add_product(self._typical.astype(np.float32), probes, informed)
        return np.array([np.vdot(probes, banded.solve(each, informed)) for each in self._inverses]) / PROBES


def _mix(matrix: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (matrix.astype(np.float32) @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("tnk,tnk->k", a, b) + np.float32(1e-30)


@banded.kernel
def _add_scaled(total: np.ndarray, scales: np.ndarray, x: np.ndarray) -> None:
    for t in range(x.shape[0]):
        for n in range(x.shape[1]):
            for k in range(x.shape[2]):
                total[t, n, k] += scales[k] * x[t, n, k]
