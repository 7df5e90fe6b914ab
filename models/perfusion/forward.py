"""Many draws of an expression from its priors, in less time than PyTensor would take to compile it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile.mode import Mode
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.variable import shared_rng
from pytensor.tensor.rewriting.math import local_batched_matmul_to_core_matmul_with_reshape

PRIOR_DRAWS, BATCH = 2000, 400
UNCOMPILED = Mode("py", "None")
_ONE_PRODUCT = in2out(
    local_batched_matmul_to_core_matmul_with_reshape
)  # for a batch, and not one for each draw


def draws(expression: Any, parents: Sequence[Any]) -> Iterator[np.ndarray]:
    """`PRIOR_DRAWS` in batches. `parents` are the free variables behind it, in the model's order.

    A flat prior on one number, such as the level of flow, has no draws, so that number is held at 0.
    """
    held = {rv: pt.zeros(()) for rv in parents if isinstance(rv.owner.op, pm.Flat) and not rv.ndim}
    batches, size = dict(held), BATCH
    try:
        for rv in (rv for rv in parents if rv not in held):
            batches[rv] = _batch(rv, batches)
    except NotImplementedError:  # a CustomDist with a hyperprior can only be drawn one at a time
        batches, size = held, 1
    batched = rewrite_graph(vectorize_graph(expression, batches), (), _ONE_PRODUCT, clone=True)
    draw: Any = pm.compile([], batched, random_seed=0, mode=UNCOMPILED)
    try:
        yield from (draw() for _ in range(PRIOR_DRAWS // size))
    except NotImplementedError as error:
        raise ValueError(
            "The prior probability of a lesion is found from draws of flow, so the priors behind flow must be "
            f"proper distributions that can be drawn from. {str(error).splitlines()[0]}."
        ) from None


def _batch(rv: Any, parents: dict[Any, Any]) -> Any:
    """A batch of draws of a variable, each given its own draw of the `parents`."""
    if not parents.keys() & set(ancestors(rv.owner.inputs)):
        return change_dist_size(rv, BATCH, expand=True)
    op, size = rv.owner.op, (BATCH, *tuple(rv.shape)[: rv.ndim - rv.owner.op.ndim_supp])
    parameters = vectorize_graph(list(op.dist_params(rv.owner)), parents)
    if isinstance(op, pm.SymbolicRandomVariable):
        return op.rebuild_rv(*parameters, size=size)
    return op.make_node(shared_rng(seed=0), size, *parameters).outputs[rv.index]
