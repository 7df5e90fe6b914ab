"""Prove from the graph which pixels each term of a density involves.

The sampler updates all pixels at once, which is right only for terms that involve one pixel or one pair.
Anything that cannot be shown to be so is `MIXED`, and gets a slower treatment that is always right.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar import Add, Mul, Neg, Sub, TrueDiv
from pytensor.tensor.basic import Alloc, Join, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ..tape import Translator, pending_nodes, perform
from .flat import Flattener

OWN_PIXEL = b""


@dataclass(frozen=True)
class Reach:
    """Element j along `axis` involves only pixel j (`OWN_PIXEL`), or pixel ``index[j]`` of each other index."""

    axis: int
    indices: frozenset[bytes] = frozenset([OWN_PIXEL])

    @property
    def is_pixel(self) -> bool:
        return self.indices == {OWN_PIXEL}

    @property
    def is_edge(self) -> bool:
        if len(self.indices) != 2 or OWN_PIXEL in self.indices:
            return False
        left, right = (np.frombuffer(index, np.int64) for index in self.indices)
        return bool((left != right).all())

    def along(self, axis: int) -> "Reach":
        return Reach(axis, self.indices)


MIXED = Reach(-1, frozenset())


class Locality:
    """The `Reach` of any variable in a graph, or None if it involves no pixel variable."""

    def __init__(self, translator: Translator, pixel_axes: Mapping[Variable, int | None]) -> None:
        """`pixel_axes` has each pixel variable's axis of pixels, or None if all its elements are pixels."""
        self._reference = reference = translator.reference
        self._shapes = translator.shapes
        self._reach: dict[Variable, Reach | None] = {}
        self._parents: dict[Variable, frozenset[Variable]] = {v: frozenset([v]) for v in translator.point}
        self._count, vectors = 0, {}
        for value, axis in pixel_axes.items():
            rows: Any = value if axis is not None or value.type.ndim == 1 else pt.flatten(value)
            self._reach[value], self._parents[rows] = MIXED, self._parents[value]
            self._reach[rows], self._count = Reach(axis or 0), np.shape(reference[rows])[axis or 0]
            vectors |= {value: rows} if rows.type.ndim == 1 else {}
        self._flattener = Flattener(reference, vectors, self.reach, self.parents)
        self.gathers: dict[Variable, tuple[Variable, bytes]] = {}  # vector[index], for a fixed index

    def reach(self, variable: Variable) -> Reach | None:
        for node in pending_nodes([variable], self._parents):
            is_shape = isinstance(node.op, Shape | Shape_i) and self._shapes.are_steady(node.inputs[0])
            parents = frozenset().union(
                *(self._parents.get(value, ()) for value in node.inputs if not is_shape)
            )
            reaches = [self._reach.get(value) for value in node.inputs]
            reach = None if is_shape or not any(reaches) else self._follow(node, reaches)
            for output in node.outputs:
                self._reach[output], self._parents[output] = reach, parents
        return self._reach.get(variable)

    def parents(self, variable: Variable) -> frozenset[Variable]:
        """The model's value variables on which `variable` depends."""
        self.reach(variable)
        return self._parents.get(variable, frozenset())

    def terms(self, factor: Any) -> Iterator[Any]:
        """Tensors whose elements add up to the factor's, split until each is as local as it can be."""
        reach = self.reach(factor)
        if not reach or reach.is_pixel or reach.is_edge or not factor.owner:
            yield factor
            return
        op, inputs = factor.owner.op, factor.owner.inputs
        scalar_op = getattr(op, "scalar_op", None) if isinstance(op, Elemwise) else None
        sizes = [np.size(self._reference[value]) for value in inputs]
        moving = [i for i, value in enumerate(inputs) if self.reach(value)]
        if isinstance(op, Sum | DimShuffle | TypeCastingOp | CheckParameterValue):
            yield from self.terms(inputs[0])
        elif isinstance(scalar_op, Add | Sub | Neg) and set(sizes) == {np.size(self._reference[factor])}:
            for i, value in enumerate(inputs):
                negated = isinstance(scalar_op, Neg) or (isinstance(scalar_op, Sub) and i == 1)
                yield from (-term if negated else term for term in self.terms(value))
        elif (
            (isinstance(scalar_op, Mul) or (isinstance(scalar_op, TrueDiv) and moving == [0]))
            and len(moving) == 1
            and len(inputs) == 2
            and sizes[1 - moving[0]] == 1
        ):
            scale = inputs[1 - moving[0]].sum()
            yield from (op(term, scale) for term in self.terms(inputs[moving[0]]))
        elif isinstance(scalar_op, Mul) and (sums := [i for i in moving if self._is_wide_sum(inputs[i])]):
            for part in inputs[sums[0]].owner.inputs:  # spin * (above + left)
                part = pt.broadcast_to(part, np.shape(self._reference[inputs[sums[0]]]))
                yield from self.terms(op(*inputs[: sums[0]], part, *inputs[sums[0] + 1 :]))
        else:
            yield self._as_local(factor)

    def _is_wide_sum(self, tensor: Any) -> bool:
        is_sum = tensor.owner and isinstance(getattr(tensor.owner.op, "scalar_op", None), Add)
        return bool(is_sum) and sum(bool(self.reach(part)) for part in tensor.owner.inputs) > 1

    def _as_local(self, term: Any) -> Any:
        """The term as a vector over pixels or edges, if indexing is all that hides that form. Else as it is."""
        if not self._shapes.are_steady(term):
            return term
        order = np.arange(np.size(self._reference[term]))
        # Backwards, a pixel's own value is read by an index too, as each end of an edge must be.
        for index in (order, order[::-1]) if len(order) > 1 or self._count == 1 else ():
            flat = self._flattener.elements(term, index)
            if not (reach := self.reach(flat)) or reach is MIXED:
                break
            if reach.is_pixel or reach.is_edge:
                return flat
            if len(reach.indices) == 1:  # several elements for each pixel, as in ``effect[group]``
                summed = pt.zeros(self._count)[np.frombuffer(min(reach.indices), np.int64)].inc(flat)
                self._reach[summed], self._parents[summed] = Reach(0), self.parents(flat)
                return summed
        return term

    def _follow(self, node: Apply, reaches: list[Reach | None]) -> Reach:
        op, first = node.op, reaches[0]
        if isinstance(op, CheckParameterValue):  # its conditions are accounted for as terms of their own
            return first or MIXED
        if MIXED in reaches or not self._shapes.are_steady(node.outputs[0]):
            return MIXED
        others = any(reaches[1:])
        if isinstance(op, Elemwise):
            return self._unless_broadcast(node, _merge(reaches))
        if first and not others and isinstance(op, TypeCastingOp | SpecifyShape):
            return first
        if first and isinstance(op, DimShuffle):
            return first.along(op.new_order.index(first.axis)) if first.axis in op.new_order else MIXED
        if first and not others and isinstance(op, Alloc):
            added = node.outputs[0].type.ndim - node.inputs[0].type.ndim
            return self._unless_broadcast(node, first.along(first.axis + added))
        if first and isinstance(op, Softmax | LogSoftmax):
            return MIXED if op.axis is None or first.axis in op.axis else first
        if first and isinstance(op, CAReduce):
            if op.axis is None or first.axis in op.axis:
                return MIXED
            return first.along(first.axis - sum(axis < first.axis for axis in op.axis))
        if (
            isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot)
            and node.outputs[0].type.ndim == 2
        ):
            return (
                _merge(reaches)
                if all(not reach or reach.axis == i for i, reach in enumerate(reaches))
                else MIXED
            )
        if rows := getattr(op, "row_inputs", None):
            fits = all(not reach or (i in rows and reach.axis == 0) for i, reach in enumerate(reaches))
            return _merge(reaches) if fits else MIXED
        if isinstance(op, AdvancedSubtensor) and not first:
            return self._look_up(node, reaches)
        if isinstance(op, Subtensor | AdvancedSubtensor | Reshape | Join | Split) and len(node.outputs) == 1:
            return self._move(node, reaches)
        return MIXED

    def _unless_broadcast(self, node: Apply, reach: Reach) -> Reach:
        if reach is MIXED or self._count > 1:
            return reach
        return reach if np.shape(self._reference[node.outputs[0]])[reach.axis] == 1 else MIXED

    def _look_up(self, node: Apply, reaches: list[Reach | None]) -> Reach:
        """``table[labels]``: the result's leading axes are those of the indices."""
        indices = node.inputs[1:]
        plain = all(isinstance(entry, int) for entry in node.op.idx_list)
        if not plain or any(index.type.dtype == "bool" for index in indices):
            return MIXED
        ndim = max(index.type.ndim for index in indices)
        pairs = zip(indices, reaches[1:], strict=True)
        return _merge([reach.along(reach.axis + ndim - index.type.ndim) for index, reach in pairs if reach])

    def _move(self, node: Apply, reaches: list[Reach | None]) -> Reach:
        """Run an Op that only moves elements on their pixel numbers, and see where those land."""
        moved = range(len(reaches)) if isinstance(node.op, Join) else [0]
        inputs = []
        for i, (variable, reach) in enumerate(zip(node.inputs, reaches, strict=True)):
            value = self._reference[variable]
            if (reach and not reach.is_pixel) or (i not in moved and self._parents.get(variable)):
                return MIXED
            if i in moved:
                numbers = _along(np.arange(self._count), reach.axis, np.ndim(value)) if reach else -1
                value = np.broadcast_to(numbers, np.shape(value)).astype(float)
            inputs.append(value)
        landed = np.asarray(perform(node, inputs)[0])
        for axis, size in enumerate(landed.shape):
            own = _along(np.arange(size), axis, landed.ndim)
            if size == self._count and ((landed == own) | (landed < 0)).all():
                return Reach(axis)
        if landed.ndim == node.inputs[0].type.ndim == 1 and not isinstance(node.op, Join):
            index = landed.astype(np.int64).tobytes()
            self.gathers[node.outputs[0]] = node.inputs[0], index
            return Reach(0, frozenset([index])) if index else MIXED
        return MIXED


def _along(values: np.ndarray, axis: int, ndim: int) -> np.ndarray:
    return values.reshape([-1 if a == axis else 1 for a in range(ndim)])


def _merge(reaches: Sequence[Reach | None]) -> Reach:
    present = [reach for reach in reaches if reach]
    if len({reach.axis for reach in present}) > 1:
        return MIXED
    return Reach(present[0].axis, frozenset().union(*(reach.indices for reach in present)))
