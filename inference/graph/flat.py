"""Restate a term as a vector that reads each site's value by index, so that its locality can be proved.

An image's ``spin[1:] * spin[:-1]`` becomes ``spins[below] * spins[above]``, with `spins` the flat image.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ..tape import Reference, perform


class Flattener:
    """`vectors` has each site variable's flat form. `has_sites` tells whether a tensor depends on any."""

    def __init__(
        self,
        reference: Reference,
        vectors: Mapping[Variable, Any],
        has_sites: Callable[[Variable], object],
        is_random: Callable[[Variable], object],
    ) -> None:
        self._reference, self._vectors = reference, vectors
        self._has_sites, self._is_random = has_sites, is_random
        self._known: dict[tuple[Variable, bytes], Any] = {}

    def elements(self, tensor: Any, index: np.ndarray) -> Any:
        """``tensor.ravel()[index]``, with the indexing done as early as it can be."""
        if (key := (tensor, index.tobytes())) not in self._known:
            self._known[key] = self._elements(tensor, index)
        return self._known[key]

    def _elements(self, tensor: Any, index: np.ndarray) -> Any:
        if tensor in self._vectors:
            return self._vectors[tensor][index]
        if not (self._has_sites(tensor) and tensor.owner):
            return tensor.ravel()[index]
        op, inputs = tensor.owner.op, tensor.owner.inputs
        if isinstance(op, TypeCastingOp | SpecifyShape | CheckParameterValue):
            return self.elements(inputs[0], index)
        if isinstance(op, Elemwise) and len(tensor.owner.outputs) == 1:
            shape = np.shape(self._reference[tensor])
            parts = [
                self.elements(x, np.broadcast_to(self._numbers(x), shape).ravel()[index]) for x in inputs
            ]
            return Elemwise(op.scalar_op)(*parts)
        is_lookup = isinstance(op, AdvancedSubtensor) and len(inputs) == 2 and inputs[0].type.ndim == 1
        if is_lookup and not self._has_sites(inputs[0]) and inputs[1].type.dtype != "bool":
            return inputs[0][self.elements(inputs[1], index)]
        source, numbers = self._source(tensor)
        return tensor.ravel()[index] if source is tensor else self.elements(source, numbers.ravel()[index])

    def _numbers(self, tensor: Variable) -> np.ndarray:
        value = self._reference[tensor]
        return np.arange(np.size(value)).reshape(np.shape(value))

    def _source(self, tensor: Any) -> tuple[Any, np.ndarray]:
        """The tensor whose elements this one only moves about, and which of them lands where."""
        node = tensor.owner
        if node and isinstance(node.op, Subtensor | AdvancedSubtensor | DimShuffle | Reshape | Alloc | Join):
            is_moved = [bool(self._has_sites(x)) for x in node.inputs]
            moves_all = isinstance(node.op, Join) and all(
                is_moved[i] or not x.type.ndim for i, x in enumerate(node.inputs)
            )
            is_fixed = not any(map(self._is_random, node.inputs[1:]))
            if moves_all or (is_fixed and not isinstance(node.op, Join)):
                found = {x: self._source(x) for x, moved in zip(node.inputs, is_moved, strict=True) if moved}
                if len(sources := {source for source, _ in found.values()}) == 1:
                    values = [
                        found[x][1].astype(float) if x in found else self._reference[x] for x in node.inputs
                    ]
                    detached = node.op.make_node(
                        *(x.astype("float64") if x in found else x for x in node.inputs)
                    )
                    return sources.pop(), np.asarray(perform(detached, values)[0]).astype(np.int64)
        return tensor, self._numbers(tensor)
