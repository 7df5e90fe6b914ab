"""Map each pixel's variables to and from a standard normal, through its Gaussian approximation.

A pixel with likelihood curvature H and prior precision Q has precision ``P = H + Q = L L^T``. Its variables
are ``x = L^-T (L^-1 pull + u)``, where `pull` is P times its mean. Moves that change the prior while they
hold u carry the pixel along. Arrays keep the pixel axis last, which vectorises.
"""

import numba
import numpy as np

_kernel = numba.njit(cache=True, fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")


class Transport:
    """The map at one setting of the shared variables and labels. `log_volume` is each pixel's log Jacobian."""

    def __init__(
        self,
        curvature: np.ndarray,
        weight: np.ndarray,
        pull: np.ndarray,
        mean: np.ndarray,
        precision: np.ndarray,
    ) -> None:
        """`curvature` and `pull` are the likelihood's, before each pixel's `weight`; the rest is the prior's."""
        self.mean, self.precision, self._weight = mean, precision, weight
        self.inverse, volume = _inverse_cholesky(curvature, weight, precision)
        self.log_volume = np.log(volume)
        self._centre = _times(self.inverse, weight * pull + precision * mean)

    def place(self, standard: np.ndarray | float) -> np.ndarray:
        return _transposed_times(self.inverse, self._centre + standard)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return _solve_transposed(self.inverse, values) - self._centre

    def log_evidence(self) -> float:
        """The approximate likelihood with the pixels integrated out, up to a constant."""
        normalisers = np.log(np.where(self.precision > 0, self.precision, 1))
        squares = self._centre**2 - self.precision * self.mean**2
        return np.sum(normalisers + squares) / 2 + self.log_volume.sum()

    def first_variance(self) -> np.ndarray:
        """Of each pixel's first variable."""
        return np.sum(self.inverse[:, 0] ** 2, axis=0)

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in x as one in u."""
        return _times(self.inverse, gradient)

    def pull_back(self, standard: np.ndarray, whitened: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of density plus log volume, at fixed u: in `pull`, and in (mean, precision)."""
        by_pull = _transposed_times(self.inverse, whitened)
        by_moments = np.empty((2, *whitened.shape))
        np.multiply(self.precision, by_pull, out=by_moments[0])
        np.multiply(by_pull, self.mean - self.place(0.0), out=by_moments[1])
        _subtract_cholesky_term(by_moments[1], self.inverse, standard, whitened)
        return self._weight * by_pull, by_moments


@_kernel
def _subtract_product(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] -= left[i] * right[i]


@_kernel
def _inverse_cholesky(
    curvature: np.ndarray, weight: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    size, count = precision.shape
    factor, inverse, volume = np.empty((size, size, count)), np.empty((size, size, count)), np.ones(count)
    for a in range(size):
        for b in range(a + 1):
            entry, source, pivot, prior = factor[a, b], curvature[a, b], inverse[b, b], precision[a]
            for i in range(count):
                entry[i] = weight[i] * source[i]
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
            entry[:] = 0.0
            for c in range(b, a):
                _subtract_product(entry, factor[a, c], inverse[c, b])
            for i in range(count):
                entry[i] *= pivot[i]
    return inverse, volume  # the upper triangle is never written or read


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
def _subtract_cholesky_term(
    out: np.ndarray, inverse: np.ndarray, standard: np.ndarray, whitened: np.ndarray
) -> None:
    """How a prior precision changes L, and through it the pixel's offset from its mean and the volume."""
    size, count = out.shape
    for j in range(size):
        row, earlier = out[j], np.zeros(count)
        for p in range(j, size):
            column, u, gradient = inverse[p, j], standard[p], whitened[p]
            for i in range(count):
                own = column[i] * gradient[i]
                row[i] -= column[i] * (u[i] * (earlier[i] + own / 2) + column[i] / 2)
                earlier[i] += own
