"""Read curves at delayed frame times: a PyTensor Op with its gradient."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from numba.extending import register_jitable
from pytensor.gradient import disconnected_type, grad_not_implemented
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.blockwise import vectorize_node_fallback

_kernel = numba.njit(cache=True, fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")
_dense = np.ascontiguousarray


@_kernel
def _weights(fraction: float) -> tuple[float, float, float, float]:
    rest = 1 - fraction
    second = 2 / 3 - fraction * fraction * (1 - fraction / 2)
    third = 2 / 3 - rest * rest * (1 - rest / 2)
    return rest * rest * rest * (1 / 6), second, third, fraction * fraction * fraction * (1 / 6)


@_kernel
def _spans(position: float, least: float, most: float, last: float) -> range:
    """The knot intervals in which some curve is read for this frame; a whole interval vectorises."""
    return range(int(min(max(position - most, 1), last)), int(min(max(position - least, 0), last)) + 1)


@_kernel
def _shift_range(shifts: np.ndarray) -> tuple[float, float]:
    least, most = np.inf, -np.inf
    for shift in shifts:
        least, most = (shift if shift < least else least), (shift if shift > most else most)
    return (least, most) if least <= most else (0.0, 0.0)


@_kernel
def _read(knots: np.ndarray, positions: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    values, last = np.zeros((len(positions), len(shifts))), len(knots) - 3.0
    least, most = _shift_range(shifts)
    for frame, position in enumerate(positions):
        out = values[frame]
        for k in _spans(position, least, most, last):
            first, second, third, fourth = knots[k - 1], knots[k], knots[k + 1], knots[k + 2]
            for i in range(len(shifts)):
                fraction = min(position - shifts[i], last) - k
                a, b, c, d = _weights(fraction)
                value = a * first[i] + b * second[i] + c * third[i] + d * fourth[i]
                out[i] += value if (fraction >= 0) & (fraction < 1) else 0.0
    return values


@_kernel
def _read_back(
    knots: np.ndarray, positions: np.ndarray, shifts: np.ndarray, cotangent: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    by_knot, by_shift, last = np.zeros(knots.shape), np.zeros(len(shifts)), len(knots) - 3.0
    least, most = _shift_range(shifts)
    fractions, amounts = np.empty(len(shifts)), np.empty(len(shifts))
    for frame, position in enumerate(positions):
        upstream = cotangent[frame]
        for k in _spans(position, least, most, last):
            for i in range(len(shifts)):
                fraction, amount = min(position - shifts[i], last) - k, upstream[i]
                fractions[i], amounts[i] = fraction, amount if (fraction >= 0) & (fraction < 1) else 0.0
            first, second, third, fourth = by_knot[k - 1], by_knot[k], by_knot[k + 1], by_knot[k + 2]
            for i in range(len(shifts)):
                (a, b, c, d), amount = _weights(fractions[i]), amounts[i]
                first[i] += a * amount
                second[i] += b * amount
                third[i] += c * amount
                fourth[i] += d * amount
            first, second, third, fourth = knots[k - 1], knots[k], knots[k + 1], knots[k + 2]
            for i in range(len(shifts) if k < last else 0):
                left, middle, right = second[i] - first[i], third[i] - second[i], fourth[i] - third[i]
                bend = (left - middle) * (1 - fractions[i]) ** 2 + (right - middle) * fractions[i] ** 2
                by_shift[i] -= amounts[i] * (middle + bend / 2)
    return by_knot, by_shift


@register_jitable
def read_delayed(knots: np.ndarray, positions: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """`ReadDelayed` on arrays."""
    return _read(_dense(knots.T), _dense(positions), _dense(shifts)).T


@register_jitable
def _pull_back(
    knots: np.ndarray, positions: np.ndarray, shifts: np.ndarray, cotangent: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    by_knot, by_shift = _read_back(_dense(knots.T), _dense(positions), _dense(shifts), _dense(cotangent.T))
    return by_knot.T, by_shift


class ReadDelayed(Op):
    """Evaluate each row's cubic B-spline at ``positions - shifts[row]``, in units of the knot spacing.

    The curves are 0 before the second knot and constant after the third from last.
    """

    __props__ = ()
    row_inputs = (0, 2)  # output row i depends on row i of these alone, so pixels stay independent

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(value).astype("float64") for value in inputs]
        return Apply(self, tensors, [pt.dmatrix()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = read_delayed(*inputs)

    def infer_shape(self, *context: Any) -> list[tuple[Variable, Variable]]:
        knots, positions, _ = context[-1]
        return [(knots[0], positions[0])]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [True]]

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Variable]
    ) -> list[Variable]:
        by_knot, by_shift = ReadDelayedGradient().make_node(*inputs, cotangents[0]).outputs
        return [by_knot, disconnected_type(), by_shift]


class ReadDelayedGradient(Op):
    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.dmatrix(), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0], output_storage[1][0] = _pull_back(*inputs)

    def infer_shape(self, *context: Any) -> list[Any]:
        knots, _, shifts, _ = context[-1]
        return [knots, shifts]

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Variable]
    ) -> list[Variable]:
        return [grad_not_implemented(self, index, value) for index, value in enumerate(inputs)]


@_vectorize_node.register(ReadDelayed)
def _read_batch(op: Op, node: Apply, knots: Any, positions: Any, shifts: Any) -> Any:
    """A batch is only more rows."""
    if positions.ndim > 1 or knots.type.broadcastable[:-1] != shifts.type.broadcastable:
        return vectorize_node_fallback(op, node, knots, positions, shifts)
    rows: Any = op(knots.reshape((-1, knots.shape[-1])), positions, shifts.ravel())
    return [rows.reshape((*tuple(shifts.shape), -1))]


# Numba would otherwise keep running a cached caller after an edit to the kernels above.
_SOURCE_KEY = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


@register_funcify_and_cache_key(ReadDelayed)
def _compile_read(op: Op, **_: Any) -> tuple[Callable[..., Any], str]:
    @numba_njit
    def read(knots: np.ndarray, positions: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return read_delayed(knots, positions, shifts)

    return read, f"read{_SOURCE_KEY}"


@register_funcify_and_cache_key(ReadDelayedGradient)
def _compile_read_back(op: Op, **_: Any) -> tuple[Callable[..., Any], str]:
    @numba_njit
    def read_back(knots: np.ndarray, positions: np.ndarray, shifts: np.ndarray, cotangent: np.ndarray) -> Any:
        return _pull_back(knots, positions, shifts, cotangent)

    return read_back, f"back{_SOURCE_KEY}"
