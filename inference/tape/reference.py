"""Evaluate a graph node by node with each Op's own Python code: slow, but plainly right."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.scalar import Reciprocal
from pytensor.tensor.elemwise import Elemwise


def pending_nodes(outputs: Sequence[Variable], done: Container[Variable]) -> Iterator[Apply]:
    """The nodes behind `outputs`, inputs first. The caller adds each node's outputs to `done`."""
    stack = [output for output in outputs if output.owner]
    while stack:
        if stack[-1] in done:
            stack.pop()
        elif waiting := [value for value in stack[-1].owner.inputs if value.owner and value not in done]:
            stack.extend(waiting)
        else:
            yield stack.pop().owner


def root_value(variable: Variable) -> Any:
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return variable.get_value(borrow=True)
    raise ValueError(f"The graph needs a value for {variable}")


def perform(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    if isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Reciprocal):
        inputs = [np.asarray(inputs[0], float)]  # PyTensor passes an integer to NumPy, whose 1 / 20 is then 0
    with np.errstate(all="ignore"):
        node.op.perform(node, inputs, storage)
    return [cell[0] for cell in storage]


class Reference:
    """The values of a graph's variables at one point, each computed once when it is asked for."""

    def __init__(self, point: Mapping[Variable, np.ndarray]) -> None:
        self._values: dict[Variable, Any] = {v: np.asarray(value, v.type.dtype) for v, value in point.items()}

    def with_values(self, extra: Mapping[Variable, np.ndarray]) -> "Reference":
        """One that has more inputs, and starts from what this one has computed."""
        other = Reference(extra)
        other._values |= self._values
        return other

    def __getitem__(self, variable: Variable) -> Any:
        for node in pending_nodes([variable], self._values):
            self._values.update(
                zip(node.outputs, perform(node, [self._known(v) for v in node.inputs]), strict=True)
            )
        return self._known(variable)

    def _known(self, variable: Variable) -> Any:
        return self._values[variable] if variable in self._values else root_value(variable)
