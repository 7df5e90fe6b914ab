"""Markov random fields on the wall: neighbours, the label and flow fields, and smooth Gaussian fields."""

# PyTensor's annotations say that its elementwise functions return None.
# pyright: reportOperatorIssue=false, reportAttributeAccessIssue=false

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh
from scipy.spatial import KDTree

from ..potts.distribution import Potts

POTENTIALS = {"T_k": "label_mrf", "T_Fermi": "flow_mrf"}  # each temperature's unnormalised field


def neighbours(pixels: np.ndarray, order: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of neighbours once, as a (2, edge) array, and each pair's order.

    Order 1 is the 4 nearest pixels; order 2 adds the 8 that are two steps away (Yang et al., figure 3).

    >>> neighbours(np.array([[0, 0], [0, 1], [1, 1]]), order=2)[1]
    array([1, 2, 1])
    """
    if order not in (1, 2):
        raise ValueError(f"The neighbourhood's order is 1 or 2, not {order}")
    pairs = KDTree(pixels).query_pairs(order, p=1, output_type="ndarray")
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    return np.ascontiguousarray(pairs.T), np.abs(pixels[pairs[:, 0]] - pixels[pairs[:, 1]]).sum(axis=1)


def label_mrf(label: TensorVariable, pixels: np.ndarray, T_k: float, order: int = 1) -> TensorVariable:
    """Add the Potential of equations 9 to 11: agreeing beats disagreeing by ``2 / T_k`` per first-order edge.

    Second-order edges weigh half.
    """
    edges, orders = neighbours(pixels, order)
    left, right = _edge_ends("label_mrf", edges)
    weight = pm.Data("label_mrf_weight", 0.5 ** (orders - 1.0), dims=("label_mrf_edge",))
    agreement = 2.0 * pt.eq(label[left], label[right]) - 1
    return pm.Potential("label_mrf", weight * agreement / _temperature("T_k", T_k))


def potts_labels(pixels: np.ndarray, T_k: Any, order: int = 1) -> Any:
    """``label`` under the field of `label_mrf`, but normalised, so that `T_k` may be random."""
    edges, orders = neighbours(pixels, order)
    return Potts("label", 2 / T_k, edges, weights=0.5 ** (orders - 1.0), dims="pixel")


def flow_mrf(
    flow: TensorVariable,
    pixels: np.ndarray,
    T_Fermi: float,
    order: int = 1,
    label: TensorVariable | None = None,
) -> TensorVariable:
    """Add the Potential of equations 12 to 15, which pulls together the flows of like-labelled neighbours.

    `T_Fermi` is in the flow's unit. The field is not normalised, so it tilts the priors above it.
    """
    left, right = _edge_ends("flow_mrf", neighbours(pixels, order)[0])
    energy = abs(flow[left] - flow[right]) / _temperature("T_Fermi", T_Fermi)
    return pm.Potential("flow_mrf", -energy if label is None else -energy * pt.eq(label[left], label[right]))


def smooth_basis(pixels: np.ndarray, modes: int) -> np.ndarray:
    """(mode, pixel): the smoothest modes of a Gaussian MRF on the wall, each scaled by its standard deviation.

    The field has precision ``(kappa**2 + L)**2`` for the wall's graph Laplacian L, without its constant mode.
    Independent standard normal coefficients give it a mean variance of 1. Its range follows the wall's size.
    """
    count = len(pixels)
    modes = min(modes, count // 3)
    if modes == 0:
        return np.zeros((1, count))
    pairs = KDTree(pixels).query_pairs(1.5, output_type="ndarray")
    adjacency = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    laplacian = sparse.csc_array(csgraph.laplacian(adjacency + adjacency.T))
    roughness, shapes = eigsh(laplacian, modes + 1, sigma=-1e-3, v0=np.cos(np.arange(count)))
    basis = (shapes - shapes.mean(axis=0)) / (roughness + max(roughness[min(7, modes)], 1e-6))
    # A wall in several pieces has a constant mode for each; drop only what centring emptied.
    left, scales, _ = np.linalg.svd(basis, full_matrices=False)
    basis = (left * scales).T[:modes]
    return np.ascontiguousarray(basis * np.sqrt(count / np.sum(basis**2)))


def refuse_missing_constants(model: pm.Model) -> None:
    """Refuse a random parameter on which an MRF's unknown normalising constant depends."""

    def random_parents(*variables: Any) -> list[Any]:
        return [rv for rv in ancestors(variables, blockers=model.free_RVs) if rv in model.free_RVs]

    for name, variable in model.named_vars.items():
        short = name.rpartition("::")[2]
        is_unnormalised = (
            short in POTENTIALS and name.removesuffix(short) + POTENTIALS[short] in model.named_vars
        )
        if is_unnormalised and random_parents(variable):
            raise ValueError(_random_temperature_message(short))
        for label in random_parents(variable) if short == "label_mrf" else ():
            if label.dtype.startswith("int") and random_parents(*label.owner.inputs):
                raise ValueError(
                    f"The prior of {label.name} cannot have a random parameter: under the label MRF, its "
                    "normalising constant is unknown, so the posterior would be wrong."
                )


def _edge_ends(name: str, edges: np.ndarray) -> tuple[Any, Any]:
    left, right = (
        pm.Data(f"{name}_{end}", edges[i], dims=(f"{name}_edge",)) for i, end in enumerate(("left", "right"))
    )
    return left, right


def _temperature(name: str, value: float) -> Any:
    if isinstance(value, TensorVariable):
        raise ValueError(_random_temperature_message(name))
    if not value > 0:
        raise ValueError(f"{name} must be positive, not {value}")
    return pm.Data(name, np.float64(value))


def _random_temperature_message(name: str) -> str:
    return (
        f"{name} cannot be random: its MRF's normalising constant is unknown, so the posterior would be wrong. "
        "Compare fixed values with temperature_grid. For labels, use Potts, or give fermi_hbm a prior as T_k."
    )
