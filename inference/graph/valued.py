"""A model's expressions as functions of its value variables, with what they have in common built once."""

from collections.abc import Sequence
from typing import Any

import pymc as pm
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.random.op import RandomVariable

from ..tape import pending_nodes
from .stable import stabilised


class Valued:
    """``model.replace_rvs_by_values``, which would return a new copy of the graph each time."""

    def __init__(self, model: pm.Model) -> None:
        self._model = model
        self._valued: dict[Variable, Variable] = {}
        self._outputs: dict[Any, Sequence[Variable]] = {}

    def __call__(self, tensors: Sequence[Variable]) -> list[Any]:
        for node in pending_nodes(tensors, self._valued):
            self._valued.update(zip(node.outputs, self._rebuilt(node), strict=True))
        return [self._known(tensor) for tensor in tensors]

    def logps(self, factors: Sequence[Variable]) -> list[Any]:
        """``model.logp(factors, sum=False)``, whose time goes on deriving densities. Basic ones need no deriving."""
        model = self._model
        if all(isinstance(rv.owner.op, RandomVariable) for rv in model.basic_RVs):
            logps: Any = [self._logp(each) if each in model.rvs_to_values else each for each in factors]
        else:
            logps = model.logp(factors, sum=False)
        return stabilised(self(logps))

    def _logp(self, rv: Any) -> Any:
        value, *inputs = self([rv, *rv.owner.inputs])
        logp = _logprob(rv.owner.op, (value,), *inputs)
        if (transform := self._model.rvs_to_transforms[rv]) is None:
            return logp
        jacobian = transform.log_jac_det(self._model.rvs_to_values[rv], *inputs)
        tied = range(jacobian.ndim, logp.ndim)  # an ordering ties independent elements together
        return (logp.sum(tied) if tied else logp) + jacobian

    def _rebuilt(self, node: Apply) -> Sequence[Variable]:
        inputs = [self._known(value) for value in node.inputs]
        if any(output in self._model.rvs_to_values for output in node.outputs):
            return [self._value_of(output, inputs) for output in node.outputs]
        if (key := (node.op, *inputs)) not in self._outputs:
            is_same = all(a is b for a, b in zip(inputs, node.inputs, strict=True))
            self._outputs[key] = (node if is_same else node.clone_with_new_inputs(inputs)).outputs
        return self._outputs[key]

    def _value_of(self, rv: Variable, inputs: Sequence[Variable]) -> Variable:
        if (value := self._model.rvs_to_values.get(rv)) is None:
            return rv
        if (transform := self._model.rvs_to_transforms[rv]) is not None:
            value = transform.backward(value, *inputs)
        return self([rv.type.filter_variable(value, allow_convert=True)])[0]

    def _known(self, value: Variable) -> Variable:
        if isinstance(value, Constant) and getattr(value.data, "size", 0) == 1:  # each copy has its own
            return self._outputs.setdefault((value.type, value.data.tobytes()), [value])[0]
        return self._valued.get(value, value)
