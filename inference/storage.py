"""Gather the chains' draws into a trace, without compiling anything, and in half the memory or less."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.base import MultiTrace
from pymc.backends.ndarray import NDArray

from .chains import Draw, Point
from .graph.density import Density

LARGEST_DOUBLE = 48  # elements of a variable that is stored in double precision, unless it is per pixel


class Storage:
    """Stores the variables in `names`, or all that are not observed."""

    def __init__(self, density: Density, names: Sequence[str] | None) -> None:
        self._density, model = density, density.model
        if unknown := set(names or ()) - {variable.name for variable in model.unobserved_RVs}:
            raise ValueError(f"var_names has {sorted(unknown)}, which the model does not")
        self._variables = [v for v in model.unobserved_RVs if names is None or v.name in names]
        self._program = density.program(density.valued(self._variables))
        self._shapes = {
            v.name: part.shape for v, part in zip(self._variables, self._program.parts, strict=True)
        }
        self._dtypes = {variable.name: self._dtype(variable) for variable in self._variables}
        self._row = np.dtype([(name, self._dtypes[name], shape) for name, shape in self._shapes.items()])
        self.bytes_per_draw = self._row.itemsize

    def record(self, point: Point) -> bytes:
        """One draw as bytes, since passing many small arrays between processes would cost as much as a step."""
        self._program(self._density.flatten(point))
        with np.errstate(over="ignore"):  # a wide prior's draw can be infinite in single precision
            return np.array(tuple(self._program.parts), self._row).tobytes()

    def gather(
        self,
        draws: Iterable[Draw],
        shape: tuple[int, int],
        step: Any,
        callback: Callable[[NDArray, Draw], None],
        **conversion: Any,
    ) -> xr.DataTree:
        """A trace of (chain, draw) `shape`. `conversion` goes to `pm.to_inference_data`."""
        model, traces = self._density.model, []
        for chain in range(shape[0]):
            trace = NDArray(
                model=model,
                vars=self._variables,
                fn=np.void.item,
                var_shapes=self._shapes,
                var_dtypes=self._dtypes,
            )
            trace.setup(shape[1], chain, step.stats_dtypes)
            traces.append(trace)
        for draw in draws:
            row = np.frombuffer(draw.values, self._row)[0]
            traces[draw.chain].record({"row": row}, draw.stats, in_warmup=False)
            callback(traces[draw.chain], draw)
        return pm.to_inference_data(MultiTrace(traces), model=model, **conversion)

    def _dtype(self, variable: Any) -> np.dtype:
        density, dtype = self._density, np.dtype(variable.type.dtype)
        is_per_pixel = "pixel" in density.model.named_vars_to_dims.get(variable.name, ())
        if dtype.kind == "f" and (is_per_pixel or np.prod(self._shapes[variable.name]) > LARGEST_DOUBLE):
            return np.dtype("float32")
        is_label = variable in density.model.free_RVs and 0 < density.class_count(variable) < 128
        return np.dtype("int8") if is_label or (variable.name == "label" and dtype.kind == "i") else dtype
