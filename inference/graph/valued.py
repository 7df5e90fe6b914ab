"""A model's expressions as functions of its value variables, with what they have in common computed once."""

from collections.abc import Sequence
from typing import Any

import pymc as pm
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.rewriting.basic import SequentialGraphRewriter
from pytensor.tensor.random.op import RandomVariable

from ..tape import pending_nodes
from .stable import stabilised


class Valued:
    """PyMC returns a new copy of the graph each time that it is asked. This merges the copies."""

    def __init__(self, model: pm.Model) -> None:
        self._model = model
        self._merged: dict[Variable, Variable] = {}
        self._outputs: dict[Any, Sequence[Variable]] = {}

    def __call__(self, tensors: Sequence[Variable]) -> list[Any]:
        return self._merge(self._model.replace_rvs_by_values(tensors))

    def logps(self, factors: Sequence[Variable]) -> list[Any]:
        """``model.logp(factors, sum=False)``."""
        model = self._model
        rvs = [factor for factor in factors if factor in model.rvs_to_values]
        potentials = [factor for factor in factors if factor not in model.rvs_to_values]
        # Most of PyMC's time goes on rewrites that derive a density, which a basic distribution already has.
        is_basic = all(isinstance(rv.owner.op, RandomVariable) for rv in model.basic_RVs)
        logps = transformed_conditional_logp(
            rvs,
            rvs_to_values=model.rvs_to_values,
            rvs_to_transforms=model.rvs_to_transforms,
            ir_rewriter=SequentialGraphRewriter() if is_basic else None,
        )
        found = dict(zip(rvs + potentials, logps + model.replace_rvs_by_values(potentials), strict=True))
        return stabilised(self._merge([found[factor] for factor in factors]))

    def _merge(self, outputs: Sequence[Variable]) -> list[Any]:
        for node in pending_nodes(outputs, self._merged):
            inputs = [self._first(value) for value in node.inputs]
            if (key := (node.op, *inputs)) not in self._outputs:
                is_same = all(a is b for a, b in zip(inputs, node.inputs, strict=True))
                self._outputs[key] = (node if is_same else node.clone_with_new_inputs(inputs)).outputs
            self._merged.update(zip(node.outputs, self._outputs[key], strict=True))
        return [self._first(output) for output in outputs]

    def _first(self, value: Variable) -> Variable:
        if isinstance(value, Constant) and getattr(value.data, "size", 0) == 1:
            return self._outputs.setdefault((value.type, value.data.tobytes()), [value])[0]
        return self._merged.get(value, value)
