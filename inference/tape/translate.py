"""Turn PyTensor nodes into tape instructions. An Op that has no rule here runs its own Python code."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarType
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, Split, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pytensor.tensor.math import All, Any as AnyTrue, Dot, Sum  # isort: skip
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, IncSubtensor, Subtensor
from pytensor.tensor.type import TensorType

from .algebra import Algebra, Lazy, of_array, of_view, rearranged
from .products import Products
from .recorder import View, broadcast_shape, call, constant, copy_into, flat_view, fresh
from .reference import Reference, pending_nodes, perform, root_value
from .rules import BOOLEAN_RULES, SCALAR_RULES, negate
from .shapes import Shapes

type Backend = Literal["tape", "pytensor"]


class ShapeChanged(Exception):
    """An Op that `Shapes` does not know has changed its output's shape."""


class Notice:
    """Says why PyTensor has to compile, once for each reason."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def __call__(self, reason: str) -> None:
        if reason not in self._given:
            self._given.add(reason)
            logging.getLogger("cardiobayes").warning(
                "PyTensor will compile this model, which is slower: %s", reason
            )


@dataclass(frozen=True)
class _Perform:
    """Runs an Op's Python code on the tape's memory."""

    node: Apply
    known: Mapping[int, Any]

    def __call__(self, *arrays: np.ndarray) -> None:
        supply = iter(arrays)
        inputs = [
            self.known[i] if i in self.known else next(supply).astype(variable.type.dtype, copy=False)
            for i, variable in enumerate(self.node.inputs)
        ]
        try:
            results = perform(self.node, inputs)
        except ValueError:
            if "linalg" not in type(getattr(self.node.op, "core_op", self.node.op)).__module__:
                raise
            for out in supply:  # a singular or infinite matrix: NaN rejects the proposal, as when compiled
                out[...] = np.nan
            return
        for result, out in zip(results, supply, strict=True):
            if np.shape(result) != out.shape:
                raise ShapeChanged
            out[...] = result


class Translator:
    """Gives each variable a `Lazy` if it depends on the point, and otherwise its plain value.

    `point` names the inputs, and gives an example of each. `data` overrides shared variables' values.
    Programs that share a translator share its work.
    """

    def __init__(
        self,
        point: Mapping[Variable, np.ndarray],
        data: Mapping[Variable, np.ndarray] | None = None,
        backend: Backend = "tape",
    ) -> None:
        if backend not in ("tape", "pytensor"):
            raise ValueError(f'backend is "tape" or "pytensor", not {backend!r}')
        self.backend: Backend = backend
        self.notice = Notice()
        self.point, self.data = (
            dict(point),
            {v: np.asarray(value, v.type.dtype) for v, value in (data or {}).items()},
        )
        self.reference, self.algebra = Reference(self.point | self.data), Algebra()
        self.shapes, self._products = Shapes(point), Products()
        self.source = flat_view(sum(np.size(value) for value in point.values()))
        self._values: dict[Variable, Any] = dict(self.data)
        self._constants: dict[Variable, Lazy] = {}
        start = 0
        for variable, value in point.items():
            index = self.source.index[start : (start := start + np.size(value))].reshape(np.shape(value))
            self._values[variable] = of_view(View(self.source.buffer, index))

    def with_inputs(self, extra: Mapping[Variable, np.ndarray]) -> "Translator":
        """One whose programs take more inputs after these."""
        if not extra:
            return self
        other = Translator(self.point | dict(extra), self.data, self.backend)
        other.notice, other.reference = self.notice, self.reference.with_values(extra)
        return other

    def view(self, variable: Variable) -> View:
        for node in pending_nodes([variable], self._values):
            self._values.update(zip(node.outputs, self._translate(node), strict=True))
        return self._full(variable)

    def _value(self, variable: Variable) -> Any:
        return self._values[variable] if variable in self._values else root_value(variable)

    def _lazy(self, variable: Variable) -> Lazy:
        if isinstance(value := self._value(variable), Lazy):
            return value
        if variable not in self._constants:
            self._constants[variable] = of_array(np.asarray(value))
        return self._constants[variable]

    def _full(self, variable: Variable) -> View:
        return self.algebra.full(self._lazy(variable))

    def _translate(self, node: Apply) -> Sequence[Any]:
        values = [self._value(variable) for variable in node.inputs]
        varies = [isinstance(value, Lazy) for value in values]
        if any(varies) and not all(map(_fits_memory, node.outputs)):
            raise TypeError(f"{node.op} gives a {node.outputs[0].type}")
        if not any(varies):
            is_constant = self.shapes.is_constant(node.outputs[0])  # the reference may have it already
            return (
                [self.reference[output] for output in node.outputs] if is_constant else perform(node, values)
            )
        result = (
            self._elementwise(node)
            if isinstance(node.op, Elemwise)
            else self._structural(node, values, varies)
        )
        if isinstance(result, Lazy) and (number := result.number) is not None:
            return [np.broadcast_to(np.asarray(number, node.outputs[0].type.dtype), result.shape)]
        if result is not None:
            return result if isinstance(result, list) else [result]
        known = {i: value for i, value in enumerate(values) if not varies[i]}
        inputs = [self._full(variable) for i, variable in enumerate(node.inputs) if varies[i]]
        shapes = [np.shape(self.reference[output]) for output in node.outputs]
        return [of_view(view) for view in call(_Perform(_detached(node), known), inputs, shapes)]

    def _elementwise(self, node: Apply) -> Lazy | None:
        name, dtype = type(node.op.scalar_op).__name__, np.dtype(node.outputs[0].type.dtype)
        values = [self._lazy(variable) for variable in node.inputs]
        if name == "Cast" and (dtype == "float64" or node.inputs[0].type.dtype == "bool" or _widens(node)):
            return values[0]
        rule = (BOOLEAN_RULES if dtype.kind == "b" else SCALAR_RULES).get(name)
        if rule is None or (result := rule(self.algebra, *values)) is None:
            return None
        shape = broadcast_shape([value.shape for value in values])
        return result if result.shape == shape else Lazy(shape, result.terms)

    def _structural(self, node: Apply, values: list[Any], varies: list[bool]) -> Any:
        op, first, algebra = node.op, values[0], self.algebra
        if isinstance(op, CheckParameterValue):
            return first
        if isinstance(op, Dot) or (isinstance(op, Blockwise) and isinstance(op.core_op, Dot)):
            return self._dot(node)
        if isinstance(op, Join | MakeVector):
            return self._join(node)
        if isinstance(op, AdvancedSubtensor) and any(varies[1:]):
            return self._take(node)
        if isinstance(op, IncSubtensor | AdvancedIncSubtensor):
            return self._increment(node, values, varies)
        if any(varies[1:]):
            return None
        if isinstance(op, Shape | Shape_i):
            return perform(node, [np.broadcast_to(0.0, first.shape)])
        if isinstance(op, TypeCastingOp | SpecifyShape | ScalarFromTensor | TensorFromScalar):
            return first
        if isinstance(op, CheckAndRaise):
            perform(node, [np.zeros(()), *values[1:]])
            return first
        if isinstance(op, DimShuffle):
            shape = tuple(1 if axis == "x" else first.shape[axis] for axis in op.new_order)
            return rearranged(first, lambda index: perform(node, [index])[0], shape)
        if isinstance(op, Alloc):
            shape = tuple(int(size) for size in values[1:])
            return rearranged(first, lambda index: index[(None,) * (len(shape) - index.ndim) + (...,)], shape)
        if isinstance(op, Sum | All | AnyTrue):
            axes = range(len(first.shape)) if op.axis is None else op.axis
            if isinstance(op, Sum):
                return algebra.total(first, axes)
            none = negate(
                algebra,
                algebra.total(
                    negate(algebra, first) if isinstance(op, All) else _truth(algebra, first), axes
                ),
            )
            return none if isinstance(op, All) else negate(algebra, none)
        if isinstance(op, Subtensor | AdvancedSubtensor | Reshape | Split):
            view = algebra.full(first)
            return [
                self._moved(view, np.asarray(index)) for index in perform(node, [view.index, *values[1:]])
            ]
        return None

    def _moved(self, view: View, index: np.ndarray) -> Any:
        """The elements of a view's buffer at `index`: another view where NumPy made one, else a gather."""
        if index.size == 0:
            return np.zeros(index.shape)
        if index.size == 1 or np.may_share_memory(index, view.index):
            return of_view(View(view.buffer, index))
        whole = View(view.buffer, np.arange(view.buffer.size))
        return of_view(self.algebra.recorder.gather(whole, constant(index)))

    def _dense(self, variable: Variable) -> View:
        view = self._full(variable)
        if view.index.flags.c_contiguous or view.index.flags.f_contiguous:
            return view
        copy_into(dense := fresh(view.shape), view)
        return dense

    def _dot(self, node: Apply) -> Lazy | None:
        for side, (matrix, other) in enumerate([node.inputs, node.inputs[::-1]]):
            if isinstance(known := self._value(matrix), Lazy):
                continue
            if np.ndim(known) == other.type.ndim == 2:
                shape = np.shape(self.reference[node.outputs[0]])
                if product := self._products.of(known, bool(side), is_vector=shape[1 - side] == 1):
                    return of_view(call(product, [self._dense(other)], [shape])[0])
        left, right = map(self._dense, node.inputs)
        if len(left.shape) != 2 or len(right.shape) != 2:
            return None
        return of_view(call(np.matmul, [left, right], [(left.shape[0], right.shape[1])])[0])

    def _join(self, node: Apply) -> Lazy | None:
        if isinstance(node.op, MakeVector):
            axis, parts = (
                0,
                [self._full(variable).moved(lambda index: index[None]) for variable in node.inputs],
            )
        elif hasattr(node.op, "axis"):
            axis, parts = node.op.axis, [self._full(variable) for variable in node.inputs]
        else:
            return None
        ends = np.cumsum([part.shape[axis] for part in parts])
        joined = fresh(tuple(int(ends[-1]) if a == axis else size for a, size in enumerate(parts[0].shape)))
        for index, part in zip(np.split(joined.index, ends[:-1], axis), parts, strict=True):
            copy_into(View(joined.buffer, index), part)
        return of_view(joined)

    def _take(self, node: Apply) -> Lazy | None:
        table, *indices = node.inputs
        if table.type.ndim != 1 or len(indices) != 1 or indices[0].type.dtype == "bool":
            return None
        return of_view(self.algebra.recorder.gather(self._dense(table), self._full(indices[0])))

    def _increment(self, node: Apply, values: list[Any], varies: list[bool]) -> Lazy | None:
        base, change, *indices = node.inputs
        if node.op.set_instead_of_inc or getattr(node.op, "ignore_duplicates", False):
            return None
        shape, amounts = self._lazy(base).shape, self._full(change)
        if isinstance(node.op, IncSubtensor) and not any(varies[2:]):
            added = fresh(shape)  # memory starts at 0, and nothing writes the rest of this
            region = Subtensor(node.op.idx_list).make_node(base, *indices)
            index = np.asarray(perform(region, [added.index, *values[2:]])[0])
            copy_into(View(added.buffer, index), amounts.moved(lambda at: np.broadcast_to(at, index.shape)))
        elif (
            len(shape) == len(indices) == indices[0].type.ndim == change.type.ndim == 1
            and indices[0].type.dtype != "bool"
        ):
            added = self.algebra.recorder.scatter(shape[0], self._full(indices[0]), amounts)
        else:
            return None
        return self.algebra.add(self._lazy(base), of_view(added))


def _fits_memory(variable: Variable) -> bool:
    """Whether it is a dense array of real numbers."""
    is_dense = type(variable.type) in (TensorType, ScalarType)
    return is_dense and np.dtype(variable.type.dtype).kind in "biuf"


def _truth(a: Algebra, value: Lazy) -> Lazy:
    return negate(a, negate(a, value))


def _widens(node: Apply) -> bool:
    return np.can_cast(node.inputs[0].type.dtype, node.outputs[0].type.dtype)


def _detached(node: Apply) -> Apply:
    """The node without the graph behind it, which need not be pickled with a tape."""
    return Apply(
        node.op, [variable.type() for variable in node.inputs], [output.type() for output in node.outputs]
    )
