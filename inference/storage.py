"""PyMC's in-memory trace, without its compilation, and with pixel variables in half the memory or less."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pymc.backends.ndarray import NDArray

from .graph.density import Density
from .tape import Program


class Backend(NDArray):
    def setup(self, draws: int, chain: int, sampler_vars: Any = None) -> None:
        self.samples = {}  # PyMC copies the backend shallowly for each chain
        super().setup(draws, chain, sampler_vars)


def backend_for(density: Density, names: Sequence[str] | None) -> Backend:
    """Records the variables in `names`, or all that are not observed."""
    model = density.model
    if unknown := set(names or ()) - {variable.name for variable in model.unobserved_RVs}:
        raise ValueError(f"var_names has {sorted(unknown)}, which the model does not")
    variables = [variable for variable in model.unobserved_RVs if names is None or variable.name in names]
    program = density.program(model.replace_rvs_by_values(variables))
    shapes = {variable.name: part.shape for variable, part in zip(variables, program.parts, strict=True)}
    dtypes = {variable.name: np.dtype(variable.type.dtype) for variable in variables}
    for name, dtype in dtypes.items():
        if "pixel" in model.named_vars_to_dims.get(name, ()) and dtype.kind == "f":
            dtypes[name] = np.dtype("float32")
        elif name in ("label", "tissue") and dtype.kind == "i":
            dtypes[name] = np.dtype("int8")
    record = partial(_record, program, [model.value_vars.index(value) for value in density.variables])
    return Backend(model=model, vars=variables, fn=record, var_shapes=shapes, var_dtypes=dtypes)


def _record(program: Program, order: list[int], *values: np.ndarray) -> list[np.ndarray]:
    program(*(values[i].ravel() for i in order), np.ones(1))
    return program.parts
