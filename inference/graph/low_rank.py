"""The sum of squares of correlated noise about a product of two thin matrices, without forming that product.

With weights W, curves C, a filter in space S and a layer's precision in time Q, the data Y enter only through
``Z = S Y Q``. For ``V = S W``, the sum over a layer's pixels is ``<Z, S Y> - 2 <V, Z C'> + <V'V, C Q C'>``.
"""

from collections.abc import Sequence
from itertools import pairwise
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
        self._layers = [
            slice(*ends) for ends in pairwise([0, *noise.members.sum(axis=1).cumsum().astype(int)])
        ]

    def summarise(self, data: np.ndarray) -> tuple[np.ndarray, float]:
        """The summary as a vector, and the first term."""
        spaced = self._space @ data
        pulls = np.vstack(
            [spaced[rows] @ each for rows, each in zip(self._layers, self._precisions, strict=True)]
        )
        return np.append(pulls, self._fixed @ pulls.T), float(np.vdot(pulls, spaced))

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.dscalar(), inputs[0].type(), inputs[1].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        weights, curves, summary = inputs
        count, moving = len(weights), curves[: len(curves) - len(self._fixed)]
        pulls, seen = (
            summary[: count * curves.shape[1]].reshape(count, -1),
            summary[count * curves.shape[1] :],
        )
        spaced, seen = (
            _times(*self._there, weights.T),
            np.concatenate([moving @ pulls.T, seen.reshape(-1, count)]),
        )
        filtered = np.concatenate([moving @ self._precisions, self._filtered], axis=1)
        fitted, by_curves = np.empty_like(seen), np.zeros_like(curves)
        by_moving = by_curves[: len(moving)]
        by_moving -= spaced[: len(moving)] @ pulls
        for rows, each, products in zip(self._layers, filtered, filtered @ curves.T, strict=True):
            np.matmul(products, own := spaced[:, rows], out=fitted[:, rows])
            by_moving += own[: len(moving)] @ own.T @ each
        fitted -= seen
        results = np.vdot(spaced, fitted - seen), _times(*self._back, fitted).T, by_curves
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
