"""The Gaussian over all frames' coefficients that the smoother solves in each round, and draws from."""

from typing import Self

import numpy as np
from scipy import linalg

from ...imaging.tagging.separable import Banded, flushed

PROBES = 8
MOST_ITERATIONS = 100


class Basis:
    """(field, knot) `fields` in which the prior's stiffness is the identity, and the (knot, knot) `gram` matrix.

    That is diagonal in them, with the largest `values` first. Being nearly so is enough for a preconditioner.
    """

    @classmethod
    def of(cls, gram: np.ndarray, stiffness: np.ndarray) -> Self:
        fields = linalg.eigh(gram, stiffness, check_finite=False)[1].T[::-1]
        return cls(np.ascontiguousarray(flushed(fields), np.float32), gram)

    def __init__(self, fields: np.ndarray, gram: np.ndarray) -> None:
        self.fields, self.gram, self.support = fields, Banded(gram), np.diag(gram)
        self.values = np.vecdot(self.gram.along_y(self.fields), self.fields).clip(0).astype(float)
        # Knots that barely touch the tissue leave the matrix singular to rounding.
        self.root = Banded(linalg.cholesky(gram + np.diag(1e-4 * self.support + 1e-12)))


class JointGaussian:
    """Estimates (frame, knot, axis) coefficients, and draws the estimate's error.

    The estimate's precision is P = Mᵀ(V⁻¹ ⊗ gram)M + C⁻¹ ⊗ stiffness, for the frames' error `variances` V and
    the `motion`'s covariance C between frames. M is the (frame, knot, 2, axis) `sensitivity`. If that were one
    number per frame, P would be diagonal in the `basis` and the temporal `modes`, which preconditions
    conjugate gradients. In most modes the images measure only the clearest few fields. The iterations keep to
    those, and the others are left to the prior, which changes their variance by less than the `tolerance`.

    Inside, in single precision, vectors are (frame, axis, batch, knot), or (mode, axis x batch, field) in the
    basis, or (measured pair of mode and field, axis x batch).
    """

    def __init__(
        self,
        basis: Basis,
        sensitivity: np.ndarray,
        variances: np.ndarray,
        motion: np.ndarray,
        tolerance: float = 0.03,
    ) -> None:
        self._sds = np.sqrt(variances)
        sensitivity = sensitivity / self._sds[:, None, None, None]
        self._basis, support = basis, basis.support
        self._sensitivity = np.ascontiguousarray(sensitivity.transpose(0, 2, 3, 1), np.float32)
        local = (sensitivity**2).sum(axis=(2, 3)) / 2
        strength = local @ support / support.sum()
        information, self.modes = linalg.eigh(np.diag(strength), np.linalg.inv(motion))
        # Where part of a frame is blind, the preconditioner is far off, and a small residual hides a large error.
        shares = (local + 1e-3) / (strength[:, None] + 1e-3)
        blindest = np.quantile(
            shares, 0.03, weights=np.broadcast_to(support, shares.shape), method="inverted_cdf"
        )
        self._tolerance = min(max(0.3 * float(blindest), 5e-4), tolerance)
        measured = np.outer(information.clip(0), basis.values)
        #: How many coefficients the images determine in each temporal mode.
        self.counts = 2 * (measured / (1 + measured)).sum(axis=1)
        self._sizes = np.maximum((measured > self._tolerance).sum(axis=1), 1)
        self._measured = np.nonzero(np.arange(len(basis.values)) < self._sizes[:, None])
        self._shrink = (1 / (1 + measured[self._measured])).astype(np.float32)[:, None]

    def _to_knots(self, x: np.ndarray) -> np.ndarray:
        fields = self._basis.fields
        by_mode = np.empty((len(self.modes), x.shape[1], len(fields)), np.float32)
        for part, out in zip(np.split(x, self._sizes.cumsum()), by_mode, strict=False):
            np.matmul(part.T, fields[: len(part)], out=out)
        return _mix(self.modes, by_mode).reshape(len(by_mode), 2, -1, len(fields))

    def _from_knots(self, x: np.ndarray) -> np.ndarray:
        by_mode, fields = _mix(self.modes.T, x).reshape(len(x), -1, x.shape[-1]), self._basis.fields
        return np.vstack([fields[:size] @ each.T for size, each in zip(self._sizes, by_mode, strict=True)])

    def _to_axes(self, x: np.ndarray) -> np.ndarray:
        return np.einsum("tfak,tfbk->tabk", self._sensitivity, x)

    def _seen(self, x: np.ndarray) -> np.ndarray:
        """The score that fields give each family of tags."""
        return self._basis.gram.along_y(np.einsum("tfak,tabk->tfbk", self._sensitivity, x))

    def _solved(self, residual: np.ndarray) -> np.ndarray:
        x, direction = np.zeros_like(residual), residual * self._shrink
        size = first = _dot(residual, direction)
        for _ in range(MOST_ITERATIONS):
            image = direction + self._from_knots(self._to_axes(self._seen(self._to_knots(direction))))
            length = size / _dot(direction, image)
            x += length * direction
            residual = residual - length * image
            steepest = residual * self._shrink
            size, before = _dot(residual, steepest), size
            if size.sum() <= self._tolerance**2 * first.sum():
                break
            direction = steepest + size / before * direction
        return x

    def _estimate(
        self, score: np.ndarray, errors: np.ndarray | float = 0.0, shifts: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """(batch, frame, knot, axis): P⁻¹ times a `score` in the basis, plus that of any `errors` and `shifts`."""
        (mode, field), fields = self._measured, self._basis.fields
        measured, score[mode, :, field] = score[mode, :, field], 0
        x = _mix(self.modes, _along_knots(score, fields)).reshape(len(score), 2, -1, len(fields))
        measured += self._from_knots(self._to_axes(self._seen(shifts - x) + errors))
        x += self._to_knots(self._solved(measured))
        return x.transpose(2, 0, 3, 1)

    def solve(self, score: np.ndarray) -> np.ndarray:
        """P⁻¹ times a (frame, knot, axis) `score`."""
        by_mode = _mix(self.modes.T, score.swapaxes(1, 2).astype(np.float32))
        return self._estimate(_along_knots(by_mode, self._basis.fields.T))[0]

    def draw(self, errors: np.ndarray, shifts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(draw, frame, knot, axis) draws of the truth less the estimate, one for each of the `shifts`.

        Each is P⁻¹z, where z is what a draw of the prior and of the images' errors adds to the score. Those
        errors have the covariance `errors` between frames, and make the tissue seem moved by `shifts`.
        For independent errors and no shifts, z ~ Normal(0, P): the usual Laplace approximation.
        """
        count, frames, knots, _ = shifts.shape
        of_images = self._score_of_errors(errors, count, rng)
        of_prior = rng.standard_normal((frames, 2 * count, knots), np.float32)
        return self._estimate(of_prior, of_images, np.ascontiguousarray(shifts.transpose(1, 3, 0, 2)))

    def optimism(self, errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """How much each knot's fit to the `errors` flatters a likelihood of independent pixels (Efron, 2004).

        It is the covariance of the errors' score with the estimate that they cause, here from a few draws.
        """
        score = self._to_axes(self._score_of_errors(errors, PROBES, rng))
        estimate = self._to_knots(self._solved(self._from_knots(score)))
        return np.einsum("t,tabk,tabk->k", self._sds**2, score, estimate) / PROBES

    def _score_of_errors(self, errors: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((len(errors), 2, count, len(self._basis.values)), np.float32)
        return _mix(np.linalg.cholesky(errors) / self._sds[:, None], self._basis.root.along_y(noise))


def _mix(matrix: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (matrix.astype(np.float32) @ x.reshape(len(x), -1)).reshape(x.shape)


def _along_knots(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (x.reshape(-1, len(matrix)) @ matrix).reshape(x.shape)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each of the batch, repeated for its two axes."""
    return np.tile(np.einsum("ec,ec->c", a, b).reshape(2, -1).sum(axis=0), 2) + np.float32(1e-30)
