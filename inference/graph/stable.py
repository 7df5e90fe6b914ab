"""Rewrite a log density where it would overflow, or loop over pixels, as PyTensor does when it compiles.

Only the few nodes concerned are touched. Rewriting whole graphs would take longer than a fit.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import specify_shape

from ..tape import pending_nodes

_LOGARITHMS = {"Log", "Log1p"}
_SATURATING = {"Sigmoid", "Exp", "Expm1", "Softmax", "Erf", "Erfc"}
_TAILS = {"Erf", "Erfc", "Erfcx"}
_BETWEEN = {"Add", "Sub", "Neg", "Sum", "DimShuffle", "Subtensor", "AdvancedSubtensor"}


def stabilised(outputs: Sequence[Any]) -> list[Any]:
    new: dict[Variable, Any] = {}
    for node in pending_nodes(outputs, new):
        inputs = [new.get(value, value) for value in node.inputs]
        is_same = all(a is b for a, b in zip(inputs, node.inputs, strict=True))
        rebuilt = node if is_same else node.clone_with_new_inputs(inputs)
        better = _stable_logarithm(rebuilt) if _name(node) in _LOGARITHMS else _one_solve(rebuilt)
        if _name(node) == "Switch":
            better = _one_branch(rebuilt)
        if _name(node) == "LogSumExp":  # its own code would have to be compiled
            better = _log_sum_exp(inputs[0], node.op.axis)
        if _name(node) == "Sum" and inputs[0].type == node.outputs[0].type and not inputs[0].type.ndim:
            better = inputs[0]  # pm.CAR sums a scalar along axis 0, which only compiled code can do
        new.update(zip(node.outputs, rebuilt.outputs if better is None else [better], strict=True))
    return [new.get(output, output) for output in outputs]


def _name(node: Apply | None) -> str:
    return type(node.op.scalar_op if isinstance(node.op, Elemwise) else node.op).__name__ if node else ""


def _stable_logarithm(node: Apply) -> Any:
    """PyTensor's own rewrite of a logarithm and the saturating function inside it, such as log(sigmoid(x))."""
    if _name(node) == "Log" and _name(node.inputs[0].owner) == "Exp":  # common, and the tape sees to it
        return None
    ends, saturates, pending = [], False, list(node.inputs)
    while pending:
        value = pending.pop()
        if _name(value.owner) in _BETWEEN:
            pending += value.owner.inputs
        elif _name(value.owner) in _SATURATING:
            ends, saturates = ends + value.owner.inputs, True
        else:
            ends.append(value)
    if not saturates:
        return None
    stand_ins = {end: end.type() for end in ends if not isinstance(end, Constant)}
    small: Any = graph_replace(node.outputs[0], stand_ins, strict=False)
    small = rewrite_graph(small, include=("canonicalize", "stabilize", "specialize"))
    return graph_replace(small, {new: old for old, new in stand_ins.items()}, strict=False)


def _one_branch(node: Apply) -> Any:
    """A choice between two formulas, such as a normal's two tails, whose gradient ignores the one not chosen.

    That one may overflow, and 0 times infinity is NaN. So its gradient is masked where it joins the other's.
    """
    condition, *branches = node.inputs
    if not all(any(_name(v.owner) in _TAILS for v in _formula(branch, ())) for branch in branches):
        return None
    masked = []
    for branch, other, is_used in zip(
        branches, branches[::-1], (condition, pt.eq(condition, 0)), strict=True
    ):
        common = set(ancestors([other]))
        joins = [v for v in _formula(branch, common) if v in common and v.dtype.startswith("float")]
        masks: Any = {v: pt.switch(is_used, v, disconnected_grad(v)) for v in joins}
        masks = {v: mask for v, mask in masks.items() if mask.type == v.type}
        masked.append(graph_replace(branch, masks, strict=False) if masks else branch)
    return pt.switch(condition, *masked)


def _formula(value: Variable, ends: Collection[Variable]) -> Iterator[Any]:
    """The elementwise operations that lead to `value`, back to the `ends`."""
    return walk(
        [value],
        lambda v: v.owner.inputs if v not in ends and isinstance(v.owner and v.owner.op, Elemwise) else None,
    )


def _log_sum_exp(values: Any, axis: Any) -> Any:
    largest = values.max(axis, keepdims=True)
    largest: Any = disconnected_grad(pt.switch(pt.isinf(largest), 0.0, largest))
    exponentials: Any = pt.exp(values - largest)
    return pt.log(exponentials.sum(axis)) + largest.squeeze(axis)


def _one_solve(node: Apply) -> Any:
    """One small triangular matrix against a vector per pixel, as in an MvNormal: a product with its inverse."""
    core: Any = node.op.core_op if isinstance(node.op, Blockwise) else None
    if core is None or type(core).__name__ != "SolveTriangular" or core.b_ndim != 1:
        return None
    matrix: Any = node.inputs[0]
    vectors = node.inputs[1]
    if vectors.type.ndim != 2 or vectors.type.broadcastable[0] or not matrix.type.broadcastable[0]:
        return None
    identity: Any = pt.eye(matrix.shape[-1])
    inverse: Any = pt.linalg.solve_triangular(  # pyright: ignore[reportPrivateImportUsage]
        matrix[0], identity, lower=core.lower, unit_diagonal=core.unit_diagonal
    )
    return specify_shape(pt.dot(vectors, inverse.T), node.outputs[0].type.shape)
