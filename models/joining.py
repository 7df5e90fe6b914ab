"""`join_models`: several models as one, with some variables in common."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import clone_get_equiv
from pytensor.graph.traversal import ancestors

from .perfusion.parts import origin_of


def join_models(models: Mapping[str, pm.Model], shared: Sequence[str]) -> pm.Model:
    """One model of several slices or scans, in which the variables named in `shared` are the same.

    Every other variable and dim gets its model's name in front: ``mbf`` becomes ``basal::mbf``, on the dim
    ``basal::pixel``. A shared variable has the prior of the first model that has it.

    `sample` moves all continuous variables together, which suits up to about four slices of `fermi_lesion`.
    """
    for name in shared:
        if sum(name in (rv.name for rv in model.free_RVs) for model in models.values()) < 2:
            raise ValueError(f"{name!r} cannot be shared: fewer than two models have such a free variable")
    with pm.Model() as joint:
        for prefix, model in models.items():
            _add(joint, prefix, model, shared)
    return joint


def _add(joint: Any, prefix: str, model: Any, shared: Sequence[str]) -> None:
    if (origin := origin_of(model)) and origin.study.relative_because:
        raise ValueError(
            f"The flow of {prefix} is only relative, and a joint model would report it as absolute"
        )
    copies: dict[Any, Any] = {}

    def copy(variable: Any) -> Any:
        known = [each for each in ancestors([variable], blockers=list(copies)) if each in copies]
        return clone_get_equiv(known, [variable], False, False, dict(copies))[variable]

    for short, variable in model.named_vars.items():  # each was declared after its parents
        name, dims = short if short in shared else f"{prefix}::{short}", []
        for dim in model.named_vars_to_dims.get(short, ()):
            dims.append(dim if short in shared else f"{prefix}::{dim}")
            if dims[-1] not in joint.coords:
                joint.add_coord(dims[-1], model.coords[dim], length=int(model.dim_lengths[dim].get_value()))
        if short in shared and (parents := _own_parents(model, variable, shared)):
            raise ValueError(f"{short!r} depends on {parents[0]!r}, so share that too")
        if short in shared and name in joint.named_vars:
            made = joint[name]
        elif variable in model.data_vars:
            made = pm.Data(name, np.array(variable.get_value()), dims=dims or None)
        elif variable in model.potentials:
            made = pm.Potential(name, copy(variable), dims=dims or None)
        elif variable in model.deterministics:
            made = pm.Deterministic(name, copy(variable), dims=dims or None)
        else:
            start = origin.start.get(short) if origin else None
            made = joint.register_rv(
                copy(variable),
                name,
                observed=copy(model.rvs_to_values[variable]) if variable in model.observed_RVs else None,
                dims=tuple(dims) or None,
                default_transform=model.rvs_to_transforms[variable],
                initval=model.rvs_to_initial_values.get(variable) if start is None else start,
            )
        copies[variable] = made


def _own_parents(model: Any, variable: Any, shared: Sequence[str]) -> list[str]:
    above = set(ancestors(variable.owner.inputs))
    return [rv.name for rv in model.free_RVs if rv in above and rv.name not in shared]
