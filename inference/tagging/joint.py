"""The Gaussian over all frames' coefficients that the smoother solves in each round, and draws from."""

import numpy as np
from scipy import linalg

BATCH = 48
PROBES = 8
MOST_ITERATIONS = 100


class Basis:
    """The fields in which the (knot, knot) `stiffness` is the identity and `gram` is diagonal."""

    def __init__(self, gram: np.ndarray, stiffness: np.ndarray) -> None:
        values, vectors = linalg.eigh(gram, stiffness, check_finite=False)
        self.values = values.clip(0)
        root = stiffness @ vectors * np.sqrt(self.values)
        # Subnormal numbers would slow every product.
        self.vectors, self.gram, self.root = (
            (each * (np.abs(each) > 1e-15)).astype(np.float32) for each in (vectors, gram, root)
        )


class JointGaussian:
    """Estimates (frame, knot, axis) coefficients, and draws the estimate's error.

    The estimate's precision is P = Mᵀ(V⁻¹ ⊗ gram)M + C⁻¹ ⊗ stiffness, for the frames' error `variances` V and
    the `motion`'s covariance C between frames. M is the (frame, knot, 2, axis) `sensitivity`. If that were one
    number per frame, P would be diagonal in the `basis` and the temporal `modes`, which preconditions
    conjugate gradients.

    Inside, vectors are (mode, axis, batch, basis field) in single precision.
    """

    def __init__(
        self, basis: Basis, sensitivity: np.ndarray, variances: np.ndarray, motion: np.ndarray
    ) -> None:
        self._sds = np.sqrt(variances)
        sensitivity = sensitivity / self._sds[:, None, None, None]
        self._basis, support = basis, np.diag(basis.gram)
        self._sensitivity = np.ascontiguousarray(sensitivity.transpose(0, 2, 3, 1), np.float32)
        local = (sensitivity**2).sum(axis=(2, 3)) / 2
        strength = local @ support / support.sum()
        information, self.modes = linalg.eigh(np.diag(strength), np.linalg.inv(motion))
        # Where part of a frame is blind, the preconditioner is far off, and a small residual hides a large error.
        shares = (local + 1e-3) / (strength[:, None] + 1e-3)
        blindest = np.quantile(
            shares, 0.03, weights=np.broadcast_to(support, shares.shape), method="inverted_cdf"
        )
        self._tolerance = float(np.clip(0.3 * blindest, 5e-4, 0.03))
        measured = np.outer(information.clip(0), basis.values)
        #: How many coefficients the images determine in each temporal mode.
        self.counts = 2 * (measured / (1 + measured)).sum(axis=1)
        self._shrink = (1 / (1 + measured)).astype(np.float32)[:, None, None]

    def _to_knots(self, x: np.ndarray) -> np.ndarray:
        return _along_knots(_mix(self.modes, x), self._basis.vectors.T)

    def _from_knots(self, x: np.ndarray) -> np.ndarray:
        return _mix(self.modes.T, _along_knots(x, self._basis.vectors))

    def _to_axes(self, x: np.ndarray) -> np.ndarray:
        return np.einsum("tfak,tfbk->tabk", self._sensitivity, x)

    def _informed(self, x: np.ndarray) -> np.ndarray:
        """The likelihood's precision times (frame, axis, batch, knot) fields."""
        families = np.einsum("tfak,tabk->tfbk", self._sensitivity, x)
        return self._to_axes(_along_knots(families, self._basis.gram))

    def _solved(self, residual: np.ndarray, tolerance: float) -> np.ndarray:
        x, direction = np.zeros_like(residual), residual * self._shrink
        size = first = _dot(residual, direction)
        for _ in range(MOST_ITERATIONS):
            image = self._from_knots(self._informed(self._to_knots(direction)))
            image += direction
            length = size / _dot(direction, image)
            x += length * direction
            image *= length
            residual -= image
            steepest = np.multiply(residual, self._shrink, out=image)
            size, before = _dot(residual, steepest), size
            if size.sum() <= tolerance**2 * first.sum():
                break
            direction *= size / before
            direction += steepest
        return self._to_knots(x).transpose(2, 0, 3, 1)

    def solve(self, score: np.ndarray, tolerance: float | None = None) -> np.ndarray:
        """P⁻¹ times a (frame, knot, axis) `score`."""
        tolerance = tolerance or self._tolerance
        return self._solved(self._from_knots(score.swapaxes(1, 2)[:, :, None].astype(np.float32)), tolerance)[
            0
        ]

    def draw(
        self, errors: np.ndarray, shifts: np.ndarray, rng: np.random.Generator, tolerance: float | None = None
    ) -> np.ndarray:
        """(draw, frame, knot, axis) draws of the truth less the estimate, one for each of the `shifts`.

        Each is P⁻¹z, where z is what a draw of the prior and of the images' errors adds to the score. Those
        errors have the covariance `errors` between frames, and make the tissue seem moved by `shifts`, which are
        overwritten. For independent errors and no shifts, z ~ Normal(0, P): the usual Laplace approximation.
        """
        frames, knots = len(self.modes), len(self._basis.values)
        for batch in np.split(shifts, range(BATCH, len(shifts), BATCH)):
            score = rng.standard_normal((frames, 2, len(batch), knots), np.float32)
            of_images = self._score_of_errors(errors, len(batch), rng)
            score += self._from_knots(
                of_images + self._informed(np.ascontiguousarray(batch.transpose(1, 3, 0, 2)))
            )
            batch[:] = self._solved(score, tolerance or self._tolerance)
        return shifts

    def optimism(self, errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """How much each knot's fit to the `errors` flatters a likelihood of independent pixels (Efron, 2004).

        It is the covariance of the errors' score with the estimate that they cause, here from a few draws.
        """
        score = self._score_of_errors(errors, PROBES, rng)
        estimate = self._solved(self._from_knots(score), 0.03)
        return np.einsum("t,tabk,btka->k", self._sds**2, score, estimate) / PROBES

    def _score_of_errors(self, errors: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((len(errors), 2, count, len(self._basis.values)), np.float32)
        root = np.linalg.cholesky(errors) / self._sds[:, None]
        return self._to_axes(_mix(root, _along_knots(noise, self._basis.root.T)))


def _mix(matrix: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (matrix.astype(np.float32) @ x.reshape(len(x), -1)).reshape(x.shape)


def _along_knots(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (x.reshape(-1, len(matrix)) @ matrix).reshape(x.shape)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b).sum(axis=(0, 1))[:, None] + np.float32(1e-30)
