"""Evaluate any expression of a model at each draw of a trace, without storing it for all of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from .perfusion.relative import absolute_posterior
from .tape import Program, Translator


@dataclass(frozen=True)
class _Source:
    """A trace's model. It rides in the posterior's encoding, which copies keep and files leave out."""

    model: pm.Model | None = None

    def __deepcopy__(self, _: Any) -> "_Source":
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Source, ()


def remember_model(trace: xr.DataTree, model: pm.Model) -> None:
    trace["posterior"].encoding["model"] = _Source(model)


def model_of(trace: xr.DataTree, model: pm.Model | None = None) -> Any:
    """`model` if given, else the one that `sample` made the trace from, else the one in context."""
    remembered = trace["posterior"].encoding.get("model", _Source()).model
    model = model or remembered or pm.Model.get_context(error_if_none=False)  # pyright: ignore
    if model is None:
        raise ValueError(
            "This trace was not made by sample() in this process, so pass its model too, as model=..."
        )
    return model


class DrawProgram:
    """Computes `outputs`, expressions of a model's free variables, with the data that the trace was fitted to."""

    def __init__(self, trace: xr.DataTree, model: pm.Model, outputs: Sequence[Any]) -> None:
        needed = set(ancestors(outputs, blockers=model.basic_RVs))
        posterior = absolute_posterior(trace["posterior"].to_dataset())
        inputs = [rv for rv in model.free_RVs if rv in needed]
        if missing := [rv.name for rv in inputs if rv.name not in posterior]:
            raise ValueError(f"The trace has no draws of {', '.join(missing)}; is it from this model?")
        self._draws = {rv.name: posterior[rv.name].values for rv in inputs}
        self.shape = posterior.sizes["chain"], posterior.sizes["draw"]

        stored = trace["constant_data"].to_dataset() if "constant_data" in trace else xr.Dataset()
        data = {
            variable: stored[variable.name].values for variable in model.data_vars if variable.name in stored
        }
        data = {variable: value if variable.ndim else value.reshape(()) for variable, value in data.items()}
        for rv in model.observed_RVs if "observed_data" in trace else ():
            # An observed variable can be a parent too, after pm.observe.
            observed = trace["observed_data"].to_dataset()[rv.name].values
            data[rv] = data[model.rvs_to_values[rv]] = observed if rv.ndim else observed.reshape(())
        if "pixel" in posterior.sizes:
            data[model.dim_lengths["pixel"]] = np.array(posterior.sizes["pixel"])
        point = {rv: self._draws[rv.name][0, 0] for rv in inputs}
        self._program = Program(Translator(point, data), outputs)

    def __call__(self, values: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The outputs for one of the `draws`, valid until the next call."""
        self._program(np.zeros(0), *(values[name].ravel() for name in self._draws))
        return self._program.parts

    def draws(self, count: int | None = None) -> Iterator[dict[str, np.ndarray]]:
        """All draws, chain by chain, or up to `count` spaced evenly through them."""
        total = self.shape[0] * self.shape[1]
        for position in np.linspace(0, total - 1, min(count or total, total)).round().astype(int):
            yield {name: draws[divmod(position, self.shape[1])] for name, draws in self._draws.items()}

    def collect(self, count: int | None = None, dtype: type = float) -> list[np.ndarray]:
        """Each output at each of the `draws`, along a new first axis."""
        total = self.shape[0] * self.shape[1]
        arrays = [np.empty((min(count or total, total), *part.shape), dtype) for part in self._program.parts]
        for i, values in enumerate(self.draws(count)):
            for array, part in zip(arrays, self(values), strict=True):
                array[i] = part
        return arrays
