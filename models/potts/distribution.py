"""`Potts`: labels on a graph as a PyMC distribution, normalised so that its coupling can have a prior."""

# PyMC declares a distribution's methods without `self`, and PyTensor's annotations of operators are wrong.
# pyright: reportSelfClsParameterName=false, reportIncompatibleMethodOverride=false, reportOperatorIssue=false
# pyright: reportGeneralTypeIssues=false, reportAttributeAccessIssue=false, reportArgumentType=false
# pyright: reportIndexIssue=false

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.variable import shared_rng

from .graph import Graph


class PottsRV(RandomVariable):
    __props__ = (*RandomVariable.__props__, "graph")
    name, signature, dtype = "potts", "()->(n)", "int64"
    _print_name = ("Potts", "\\operatorname{Potts}")

    def __init__(self, *, graph: Graph, **props: Any) -> None:
        from .compiled import register  # slow to import, and few models need it

        register(PottsRV)
        super().__init__(**props)
        self.graph, self.classes = graph, graph.classes

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple[int]:
        return (self.graph.sites,)

    def rng_fn(self, rng: np.random.Generator, coupling: np.ndarray, size: Any) -> np.ndarray:
        couplings = np.asarray(coupling) if size is None else np.broadcast_to(coupling, size)
        draws = [self.graph.draw(each, rng) for each in couplings.flat]
        return np.reshape(draws, (*couplings.shape, self.graph.sites))


class Potts(pm.Discrete):
    """Labels from 0 to ``classes - 1`` on any graph, where neighbours tend to agree::

        p(k) = exp(coupling * sum over edges (i, j) of weight_ij * [k_i = k_j]) / Z(coupling)

    Draws come from Swendsen-Wang sweeps. ``log Z`` comes from path sampling, once for each distribution, so the
    coupling can be a random variable, as in Moores et al.'s bayesImageS.

    Parameters
    ----------
    coupling : float or random variable
        At least 0, which makes the labels independent. On a square grid, one class takes over above
        ``log(1 + sqrt(classes))``. The paper's temperature is ``T_k = 2 / coupling``.
    edges : (2, edge) integer array
        Each pair of neighbours once, as from ``neighbours(pixels)[0]``.
    classes : int
    weights : float or (edge,) array
        Positive.
    sites : int, optional
        By default the length of `dims`, `shape` or `observed`, or else up to the highest number in `edges`.

    Examples
    --------
    >>> with pm.Model(coords={"pixel": range(3)}):
    ...     label = Potts("label", pm.HalfNormal("coupling"), [[0, 1], [1, 2]], classes=3, dims="pixel")
    >>> label.type.shape
    (3,)
    """

    rv_type = PottsRV

    @classmethod
    def rv_op(cls, coupling: Any, graph: Graph, *, size: Any = None, rng: Any = None) -> Any:
        rng = shared_rng(seed=None) if rng is None else rng
        return PottsRV(graph=graph)(coupling, size=size, rng=rng, return_next_rng=True)[1]

    @classmethod
    def dist(
        cls,
        coupling: Any,
        edges: Any,
        classes: int = 2,
        weights: Any = 1.0,
        sites: int | None = None,
        *,
        shape: Any = None,
        size: Any = None,
        **options: Any,
    ) -> Any:
        if shape is not None:
            *batch, last = shape if isinstance(shape, tuple | list) else (shape,)
            sites, size = sites or int(pt.as_tensor(last).eval(mode="FAST_COMPILE")), batch or None
        graph = Graph.checked(edges, classes, weights, sites)
        return super().dist([pt.as_tensor(coupling).astype("float64"), graph], size=size, **options)


@_logprob.register(PottsRV)
def _potts_logp(op: PottsRV, values: Any, rng: Any, size: Any, coupling: Any, **_: Any) -> Any:
    (labels,), graph = values, op.graph
    left, right = graph.edges
    agreement = coupling[..., None] * graph.weights * pt.eq(labels[..., left], labels[..., right])
    support = pt.switch((labels >= 0) & (labels < graph.classes), 0.0, -np.inf)
    logp = agreement.sum(-1) + support.sum(-1) - graph.log_constant(coupling)
    return check_parameters(logp, coupling >= 0, msg="coupling >= 0")


@_support_point.register(PottsRV)
def _potts_support_point(op: PottsRV, rv: Any, *_: Any) -> Any:
    return pt.zeros(rv.shape, "int64")
