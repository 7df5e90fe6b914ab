"""Records vector instructions on strided views of buffers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from . import kernel

type Shape = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    size: int
    constant: np.ndarray | None = None
    writers: list["Instruction | Call"] = field(default_factory=list)
    is_never_negative: bool = False


class View:
    """Part of a buffer. `index` is a NumPy view of the buffer's offsets, so NumPy does the slicing."""

    __slots__ = ("buffer", "index", "offset", "shape", "strides")

    def __init__(self, buffer: Buffer, index: np.ndarray) -> None:
        self.buffer, self.index, self.shape = buffer, index, index.shape
        self.offset = index.item(0) if index.size else 0
        self.strides = tuple(
            s // index.itemsize * (n > 1) for s, n in zip(index.strides, index.shape, strict=True)
        )

    @property
    def key(self) -> tuple[object, ...]:
        return id(self.buffer), self.offset, self.shape, self.strides

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "View":
        return View(self.buffer, move(self.index))


@dataclass(eq=False)
class Instruction:
    """One opcode over `rows` by `columns`. Each operand is (buffer, offset, row stride, column stride)."""

    opcode: int
    rows: int
    columns: int
    operands: list[tuple[Buffer, int, int, int]]
    table_size: int = 0

    @property
    def reads(self) -> list[Buffer]:
        return [operand[0] for operand in self.operands[1:]]


@dataclass(eq=False)
class Call:
    """Work that is left to NumPy: ``function(*inputs, *outputs)`` fills the outputs."""

    function: Callable[..., object]
    inputs: Sequence[View]
    outputs: Sequence[View]

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in self.inputs]


@lru_cache(32)
def _offsets(size: int) -> np.ndarray:
    return np.arange(size)


def _axis_order(shape: Shape) -> list[int]:
    """The longest axis goes last in memory, since that is the one that vectorises."""
    return sorted(range(len(shape)), key=shape.__getitem__)


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    return tuple(0 if 0 in sizes else max(sizes) for sizes in zip(*shapes, strict=True))


def flat_view(size: int) -> View:
    return View(Buffer(size), _offsets(size))


def fresh(shape: Shape) -> View:
    if len(shape) < 2:
        return flat_view(shape[0] if shape else 1).moved(lambda index: index.reshape(shape))
    order = _axis_order(shape)
    index = (
        _offsets(int(np.prod(shape))).reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
    )
    return View(Buffer(index.size), index)


def constant(values: np.ndarray) -> View:
    view = fresh(values.shape)
    view.buffer.constant = values.transpose(_axis_order(values.shape)).astype(float).ravel()
    view.buffer.is_never_negative = bool((view.buffer.constant >= 0).all())
    return view


def call(function: Callable[..., object], inputs: Sequence[View], shapes: Sequence[Shape]) -> list[View]:
    outputs = [fresh(shape) for shape in shapes]
    work = Call(function, inputs, outputs)
    for output in outputs:
        output.buffer.writers.append(work)
    return outputs


class Recorder:
    """Makes instructions, each distinct one once. They are found later by following `Buffer.writers`."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], tuple[View, Sequence[View]]] = {}
        self._factors: dict[tuple[object, ...], Sequence[View]] = {}  # of each product
        self._numbers: dict[tuple[float, int], View] = {}

    def number(self, value: float, ndim: int) -> View:
        if (value, ndim) not in self._numbers:
            self._numbers[value, ndim] = constant(np.full((1,) * ndim, value))
        return self._numbers[value, ndim]

    def apply(self, opcode: int, *inputs: View) -> View:
        """An elementwise opcode on views with equally many axes."""
        if opcode in (kernel.ADD, kernel.MULTIPLY, kernel.MULTIPLY_ADD):  # the kernel wants a scalar second
            pair = sorted(inputs[:2], key=lambda view: (-max(view.shape, default=1), -view.index.size))
            inputs = (*pair, *inputs[2:])
        key = (opcode, *(view.key for view in inputs))
        if key not in self._known:
            out = fresh(broadcast_shape([view.shape for view in inputs]))
            _emit(opcode, out.shape, [out, *inputs])
            self._known[key] = out, inputs
            out.buffer.is_never_negative = opcode in (kernel.EXP, kernel.SQRT, kernel.ABS) or (
                opcode in (kernel.ADD, kernel.MULTIPLY, kernel.MULTIPLY_ADD, kernel.RECIPROCAL)
                and all(view.buffer.is_never_negative for view in inputs)
            )
            if opcode == kernel.MULTIPLY:
                self._factors[out.key] = inputs
        return self._known[key][0]

    def total(self, view: View, axis: int) -> View:
        key = ("total", axis, view.key)
        if key not in self._known:
            shape = tuple(1 if a == axis else size for a, size in enumerate(view.shape))
            if sum(size > 1 for size in view.shape) > 2:
                (out,) = call(_Total(axis), [view], [shape])
            elif axis == _axis_order(view.shape)[-1]:
                _emit(kernel.SUM_COLUMNS, view.shape, [out := fresh(shape), view])
            elif factors := self._factors.get(view.key):
                _emit(kernel.DOT_ROWS, view.shape, [out := fresh(shape), *factors])
            else:
                _emit(kernel.SUM_ROWS, view.shape, [out := fresh(shape), view])
            self._known[key] = out, [view]
        return self._known[key][0]

    def gather(self, table: View, positions: View) -> View:
        """``table[positions]``, for a contiguous vector."""
        key = ("gather", table.key, positions.key)
        if key not in self._known:
            out = fresh(positions.shape)
            _emit(kernel.GATHER, out.shape, [out, positions, _first(table, len(out.shape))], table.shape[0])
            self._known[key] = out, [table, positions]
        return self._known[key][0]

    def scatter(self, size: int, positions: View, values: View) -> View:
        """A vector of `size` in which `values` are added up at `positions`, both vectors."""
        if not positions.index.size:
            return constant(np.zeros(size))
        out = flat_view(size)
        _emit(kernel.SCATTER, positions.shape, [_first(out, 1), positions, values], size)
        return out


def copy_into(target: View, source: View) -> None:
    if target.index.size:
        _emit(kernel.COPY, target.shape, [target, source])


@dataclass(frozen=True)
class _Total:
    axis: int

    def __call__(self, values: np.ndarray, out: np.ndarray) -> None:
        values.sum(self.axis, keepdims=True, out=out)


def _first(vector: View, ndim: int) -> View:
    return vector.moved(lambda index: index[:1].reshape((1,) * ndim))


def _emit(opcode: int, shape: Shape, views: Sequence[View], table_size: int = 0) -> None:
    *outer, row_axis, column_axis = [-1, -1, *(axis for axis in _axis_order(shape) if shape[axis] != 1)]
    outer = [axis for axis in outer if axis >= 0]
    sizes = (*shape, 1)
    for position in np.ndindex(*(shape[axis] for axis in outer)) if outer else [()]:
        operands = []
        for view in views:
            strides = (*view.strides, 0)
            offset = view.offset + sum(strides[axis] * at for axis, at in zip(outer, position, strict=True))
            operands.append((view.buffer, offset, strides[row_axis], strides[column_axis]))
        views[0].buffer.writers.append(
            Instruction(opcode, sizes[row_axis], sizes[column_axis], operands, table_size)
        )
