"""Flow relative to the slice's healthy level, for scans whose input function has no trustworthy scale."""

import numpy as np
import xarray as xr

from ...models.perfusion.kinetics import Kinetics


def make_relative(posterior: xr.Dataset, kinetics: Kinetics) -> xr.Dataset:
    """Every quantity that has the unit of flow, over the slice's healthy level."""
    unit = kinetics.unit_of(kinetics.flow)
    names = [name for name in (*kinetics.parameters, *kinetics.units) if kinetics.unit_of(name) == unit]
    return divide_by_healthy_level(posterior, kinetics.flow, names)


def divide_by_healthy_level(posterior: xr.Dataset, flow_name: str, names: list[str]) -> xr.Dataset:
    """Each draw's ``healthy_level`` is its median flow outside lesions, or without labels its upper quartile."""
    flow = posterior[flow_name]
    if "label" in posterior:
        healthy = posterior["label"] != 1
        level = flow.where(healthy | ~healthy.any("pixel")).median("pixel")
    else:
        level = flow.quantile(0.75, "pixel").drop_vars("quantile").astype(flow.dtype)
    names = [*names, *(f"{name}_mu" for name in names)]
    posterior = posterior.assign(healthy_level=level).assign_attrs(relative_variables=" ".join(names))
    return _rescaled(posterior, 1 / level)


def absolute_posterior(posterior: xr.Dataset) -> xr.Dataset:
    """The draws on the model's own scale."""
    return _rescaled(posterior, posterior["healthy_level"]) if "healthy_level" in posterior else posterior


def _rescaled(posterior: xr.Dataset, factor: xr.DataArray) -> xr.Dataset:
    names = [name for name in posterior.attrs["relative_variables"].split() if name in posterior]
    # A name that ends in _mu is the mean of a logarithm.
    return posterior.assign(
        {n: posterior[n] + np.log(factor) if n.endswith("_mu") else posterior[n] * factor for n in names}
    )
