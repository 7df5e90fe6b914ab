"""Each distribution's value and parameters, as functions of the sampler's state."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ...models.perfusion.rician import Rician
from .density import Density

type Parameters = dict[Variable, list[Any]]

_READABLE = (pm.Normal, pm.LogNormal, pm.StudentT, pm.Laplace, pm.Gamma, pm.InverseGamma, Rician)


def read_parameters(density: Density) -> Parameters:
    """``[value, *parameters]`` for each variable of a family that the steps recognise."""
    lists = {
        rv: [rv, *rv.owner.op.dist_params(rv.owner)]
        for rv in density.model.basic_RVs
        if isinstance(rv.owner.op, _READABLE)
    }
    replaced = iter(density.valued([part for parts in lists.values() for part in parts]))
    return {rv: [pt.cast(next(replaced), "float64") for _ in parts] for rv, parts in lists.items()}


def location_and_scale(parameters: Parameters, rv: Variable) -> tuple[Any, Any] | None:
    """The mean and standard deviation of a Gaussian that carries about as much information as `rv`."""
    op = rv.owner.op
    if isinstance(op, pm.Normal | pm.Laplace | Rician):
        return tuple(parameters[rv][1:])  # pyright: ignore[reportReturnType]
    if isinstance(op, pm.StudentT):
        degrees, mean, scale = parameters[rv][1:]
        return mean, scale * pt.sqrt((degrees + 3) / (degrees + 1))
    return None
