"""`Potts` draws for PyTensor's Numba backend, which PyMC's predictive sampling uses."""

from typing import Any

import numba
import numpy as np
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify

from .graph import BURN_IN
from .swendsen_wang import sweep


def register(rv_type: type) -> None:
    numba_core_rv_funcify.register(rv_type, _core)


def _core(op: Any, node: Any) -> Any:
    sites, classes, edges, weights = op.graph.sites, op.graph.classes, op.graph.edges, op.graph.weights

    @numba.njit
    def draw(rng: np.random.Generator, coupling: np.ndarray) -> np.ndarray:
        if not coupling.item() >= 0:
            raise ValueError("A Potts coupling cannot be negative")
        labels = np.zeros(sites, np.int64)
        sweep(labels, classes, edges.copy(), weights.copy(), coupling.item(), BURN_IN, rng)
        return labels

    return draw, None  # no cache key, since the graph is built in
