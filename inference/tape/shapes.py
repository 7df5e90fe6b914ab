"""Find the parts of a graph whose shapes change with the point, as with a boolean index. A tape cannot hold them."""

from collections.abc import Iterable

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import Alloc, ARange, Nonzero, Split
from pytensor.tensor.extra_ops import Repeat, Unique
from pytensor.tensor.shape import Reshape, Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, Subtensor

from .reference import pending_nodes

CONSTANT, FIXED, VARYING, RESHAPING = range(-1, 3)  # FIXED is known from the point's shapes alone


class Shapes:
    def __init__(self, point: Iterable[Variable]) -> None:
        self._kinds = dict.fromkeys(point, VARYING)

    def are_steady(self, variable: Variable) -> bool:
        """Whether no array behind `variable` changes its shape."""
        for node in pending_nodes([variable], self._kinds):
            self._kinds.update(dict.fromkeys(node.outputs, self._kind(node)))
        return self._kinds.get(variable, FIXED) != RESHAPING

    def is_constant(self, variable: Variable) -> bool:
        return self.are_steady(variable) and self._kinds.get(variable, CONSTANT) == CONSTANT

    def _kind(self, node: Apply) -> int:
        op, kinds = node.op, [self._kinds.get(value, CONSTANT) for value in node.inputs]
        if (most := max(kinds, default=CONSTANT)) != VARYING:
            return most
        if isinstance(op, Shape | Shape_i):
            return FIXED
        indices = [value for value, kind in zip(node.inputs[1:], kinds[1:], strict=True) if kind > FIXED]
        reshapes = (
            isinstance(op, Nonzero | Unique | ARange)
            or (isinstance(op, Alloc | Reshape | Repeat | Split) and indices)
            or (
                isinstance(op, Subtensor)
                and indices
                and any(isinstance(entry, slice) for entry in op.idx_list)
            )
            or (
                isinstance(op, AdvancedSubtensor | AdvancedIncSubtensor)
                and any(index.type.dtype == "bool" for index in indices)
            )
        )
        return RESHAPING if reshapes else VARYING
