"""The sum of squares of correlated noise about a product of two thin matrices, without forming that product.

With weights W, curves C, a filter in space S and a layer's precision in time Q, the data Y enter only through
``Z = S Y Q``. For ``V = S W``, the sum over a layer's pixels is ``<Z, S Y> - 2 <V, Z C'> + <V'V, C Q C'>``.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from scipy import sparse

from ...models.perfusion.correlated import CorrelatedNoise


class LowRankSquares(Op):
    """From W, C and a summary of Y: the last two terms, and half their gradients in W and in C.

    Only `kept` pixels count. C ends with the `fixed` curves, whose products with Z are part of the summary.
    """

    def __init__(self, noise: CorrelatedNoise, kept: np.ndarray, fixed: np.ndarray) -> None:
        order = np.argsort(noise.members.argmax(axis=0), kind="stable")
        self._space = sparse.csr_array(sparse.diags_array(kept / noise.pixel_sd) @ noise.in_space)[order]
        self._there, self._back = _rows_of(self._space), _rows_of(self._space.T.tocsr())
        whitener = noise.in_time / noise.frame_sd[..., None]
        self._precisions = whitener.mT @ whitener
        self._fixed, self._filtered = fixed, fixed @ self._precisions
        self._ends = np.append(0, noise.members.sum(axis=1).cumsum()).astype(int)

    def summarise(self, data: np.ndarray) -> tuple[np.ndarray, float]:
        """The summary as a vector, and the first term."""
        spaced = self._space @ data
        layers = np.split(spaced, self._ends[1:-1])
        pulls = np.vstack([own @ each for own, each in zip(layers, self._precisions, strict=True)])
        return np.append(pulls, self._fixed @ pulls.T), float(np.vdot(pulls, spaced))

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.dscalar(), inputs[0].type(), inputs[1].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        weights, curves, summary = inputs
        moving = curves[: len(curves) - len(self._fixed)]
        pulls = summary[: len(weights) * curves.shape[1]].reshape(len(weights), -1)
        seen = np.concatenate([moving @ pulls.T, summary[pulls.size :].reshape(-1, len(weights))])
        filtered = np.concatenate([moving @ self._precisions, self._filtered], axis=1)
        spaced = _times(*self._there, weights.T)
        squares, misfit, grams = _by_layers(spaced, seen, filtered @ curves.T, self._ends)
        by_curves, rows = np.zeros_like(curves), slice(len(moving))
        by_curves[rows] = (grams[:, rows] @ filtered).sum(axis=0) - spaced[rows] @ pulls
        results = np.asarray(squares), _times(*self._back, misfit).T, by_curves
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = result

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False, False], [True, False, False], [False] * 3]

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Variable]:
        return [2 * cotangents[0] * outputs[1], 2 * cotangents[0] * outputs[2], disconnected_type()]


def _rows_of(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data


@numba.njit(cache=True, fastmath={"contract"})
def _times(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, thin: np.ndarray) -> np.ndarray:
    """A sparse matrix times a few vectors. With three sums in registers, it takes a third of SciPy's time."""
    out, last = np.empty(thin.shape), len(thin) - 1
    for a in range(0, last + 1, 3):
        b, c = min(a + 1, last), min(a + 2, last)
        for row in range(out.shape[1]):
            first = second = third = 0.0
            for at in range(starts[row], starts[row + 1]):
                value, column = values[at], columns[at]
                first += value * thin[a, column]
                second += value * thin[b, column]
                third += value * thin[c, column]
            out[a, row], out[b, row], out[c, row] = first, second, third
    return out


@numba.njit(cache=True, fastmath={"contract", "reassoc"})
def _by_layers(
    spaced: np.ndarray, seen: np.ndarray, products: np.ndarray, ends: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """From V', C Z' and each layer's C Q C': the two terms, half their gradient in V', and each layer's V'V."""
    squares, misfit, grams = 0.0, np.zeros(seen.shape), np.zeros(products.shape)
    for layer in range(len(products)):
        start, end = ends[layer], ends[layer + 1]
        for a in range(len(spaced)):
            own, out, data = spaced[a, start:end], misfit[a, start:end], seen[a, start:end]
            for b in range(len(spaced)):
                other, product, gram = spaced[b, start:end], products[layer, a, b], 0.0
                for i in range(len(own)):
                    out[i] += product * other[i]
                    gram += own[i] * other[i]
                grams[layer, a, b] = gram
            for i in range(len(own)):
                out[i] -= data[i]
                squares += own[i] * (out[i] - data[i])
    return squares, misfit, grams
