"""The strain at end-systole, as the numbers and the sentence that lead the summary."""

import numpy as np
import xarray as xr

from ...inference.interval import INTERVAL
from ...inference.tagging.results import end_systole, has_wall
from ...models.tagging.strain import QUANTITIES


def peak_facts(slices: list[xr.DataTree]) -> dict[str, float]:
    """Each quantity at end-systole, averaged over the slices, with the ends of its 90% interval."""
    measured, facts = list(filter(has_wall, slices)), {}
    for quantity in QUANTITIES[slices[0].attrs["view"]] if measured else ():
        name = f"peak_{quantity}"
        draws = np.mean([tracks["posterior"].dataset[name].values for tracks in measured], axis=0)
        lower, upper = np.quantile(draws, INTERVAL)
        facts |= {name: float(draws.mean()), f"{name}_lower": float(lower), f"{name}_upper": float(upper)}
    return facts


def finding(slices: list[xr.DataTree]) -> str:
    """The result in one sentence."""
    if not (facts := peak_facts(slices)):
        return "The tags were tracked, but no left ventricle was found, so there is no strain."
    name, measured = next(iter(facts)), list(filter(has_wall, slices))
    count = len(measured)
    mean, lower, upper = (facts[name + end] for end in ("", "_lower", "_upper"))
    where = f"frame {end_systole(measured[0])}" if count == 1 else f"the mean of {count} slices"
    subject = name.replace("_", " ").capitalize()
    return f"{subject} is {mean:.3f} (90% interval {lower:.3f} to {upper:.3f}; {where})."
