"""Map each pixel's variables to and from a standard normal, through its Gaussian approximation.

A pixel with likelihood curvature H and prior precision Q has precision ``P = H + Q = L L^T``. Its variables
are ``x = L^-T (L^-1 pull + u)``, where `pull` is P times its mean. Moves that change the prior while they
hold u carry the pixel along. Arrays keep the pixel axis last, which vectorises.
"""

import numba
import numpy as np

from .priors import Moments

_kernel = numba.njit(cache=True, fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")


class Transport:
    """The map at one setting of the shared variables and labels. `log_volume` is each pixel's log Jacobian."""

    def __init__(self, curvature: np.ndarray, weight: np.ndarray, pull: np.ndarray, prior: Moments) -> None:
        """`curvature` and `pull` are the likelihood's, before each pixel's `weight`."""
        self.prior, self._weight = prior, weight
        self.inverse, volume = _inverse_cholesky(curvature, weight, prior.precision, prior.pairs)
        self.log_volume = np.log(volume)
        self._centre = _times(self.inverse, weight * pull + prior.times(prior.mean))

    def place(self, standard: np.ndarray | float) -> np.ndarray:
        return _transposed_times(self.inverse, self._centre + standard)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return _solve_transposed(self.inverse, values) - self._centre

    def response(self, row: int) -> np.ndarray:
        """How a pixel's variables follow, on average, when this one rises by its sd."""
        column = np.ascontiguousarray(self.inverse[:, row])
        return _transposed_times(self.inverse, column) / np.linalg.norm(column, axis=0)

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in x as one in u."""
        return _times(self.inverse, gradient)

    def pull_back(self, standard: np.ndarray, whitened: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of density plus log volume, at fixed u: in `pull`, and in (mean, precision)."""
        by_pull = _transposed_times(self.inverse, whitened)
        by_precision = _by_precision(
            self.inverse, standard, whitened, by_pull, self.prior.mean - self.place(0.0), self.prior.pairs
        )
        return self._weight * by_pull, np.vstack([self.prior.times(by_pull), by_precision])


@_kernel
def _subtract_product(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] -= left[i] * right[i]


@_kernel
def _inverse_cholesky(
    curvature: np.ndarray, weight: np.ndarray, precision: np.ndarray, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    _, size, count = curvature.shape
    factor, inverse, volume = np.empty((size, size, count)), np.zeros((size, size, count)), np.ones(count)
    for a in range(size):
        for b in range(a + 1):
            entry, source, pivot, prior = factor[a, b], curvature[a, b], inverse[b, b], precision[a]
            for i in range(count):
                entry[i] = weight[i] * source[i]
            for pair in range(size, len(pairs)):
                if pairs[pair, 0] == a and pairs[pair, 1] == b:
                    entry += precision[pair]
            for c in range(b):
                _subtract_product(entry, factor[a, c], factor[b, c])
            if a == b:
                for i in range(count):
                    pivot[i] = 1 / np.sqrt(entry[i] + prior[i])
                    volume[i] *= pivot[i]
            else:
                for i in range(count):
                    entry[i] *= pivot[i]
        for b in range(a):
            entry, pivot = inverse[a, b], inverse[a, a]
            for c in range(b, a):
                _subtract_product(entry, factor[a, c], inverse[c, b])
            for i in range(count):
                entry[i] *= pivot[i]
    return inverse, volume


@_kernel
def _add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] += left[i] * right[i]


@_kernel
def _times(lower: np.ndarray, vector: np.ndarray) -> np.ndarray:
    out = np.zeros(vector.shape)
    for a in range(len(out)):
        for b in range(a + 1):
            _add_product(out[a], lower[a, b], vector[b])
    return out


@_kernel
def _transposed_times(lower: np.ndarray, vector: np.ndarray) -> np.ndarray:
    out = np.zeros(vector.shape)
    for a in range(len(out)):
        for b in range(a, len(out)):
            _add_product(out[a], lower[b, a], vector[b])
    return out


@_kernel
def _solve_transposed(lower: np.ndarray, vector: np.ndarray) -> np.ndarray:
    out = vector.copy()
    for a in range(len(out) - 1, -1, -1):
        row, pivot = out[a], lower[a, a]
        for b in range(a + 1, len(out)):
            _subtract_product(row, lower[b, a], out[b])
        for i in range(len(row)):
            row[i] /= pivot[i]
    return out


@_kernel
def _by_precision(
    inverse: np.ndarray,
    standard: np.ndarray,
    whitened: np.ndarray,
    by_pull: np.ndarray,
    gap: np.ndarray,
    pairs: np.ndarray,
) -> np.ndarray:
    """A prior precision moves the pixel's mean across the `gap` to the prior's, and changes L and the volume."""
    size, count = standard.shape
    out = np.zeros((len(pairs), count))
    for entry in range(len(pairs)):
        for side in range(1 if entry < size else 2):
            a, b, row, earlier = pairs[entry, side], pairs[entry, 1 - side], out[entry], np.zeros(count)
            _add_product(row, by_pull[a], gap[b])
            for p in range(min(a, b), size):
                left, right, u, gradient = inverse[p, a], inverse[p, b], standard[p], whitened[p]
                for i in range(count):
                    own = right[i] * gradient[i]
                    row[i] -= left[i] * (u[i] * (earlier[i] + own / 2) + right[i] / 2)
                    earlier[i] += own
    return out
