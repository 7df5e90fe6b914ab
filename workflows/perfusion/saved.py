"""What `posterior.nc` holds beside the draws, so that a report can be redrawn from it."""

import numpy as np
import xarray as xr

from ...diagnostics.perfusion.scores import lesion_probability
from ...diagnostics.perfusion.segments import segment_draws
from ...imaging import PerfusionStudy
from ...imaging.segments import Segmentation
from ...inference.interval import INTERVAL

POSTERIOR = "posterior.nc"


def add_scan(trace: xr.DataTree, study: PerfusionStudy, plan: Segmentation) -> xr.DataTree:
    """Add the groups `maps` (per pixel), `segments` (draws per segment) and `scan` (how it was prepared)."""
    posterior = trace["posterior"].to_dataset()
    flow = posterior.attrs["flow"]
    if (detail := f"{flow}_detail") in posterior:  # the default model's two large arrays
        posterior = posterior.assign({name: _rounded(posterior[name]) for name in (flow, detail)})
        trace["posterior"] = posterior
    draws = posterior[flow].values.reshape(-1, len(study.pixels))
    maps = {}
    for name, values in ((flow, draws), ("pattern", draws / draws.mean(axis=1, keepdims=True))):
        lower, upper = np.quantile(np.sort(values.T), INTERVAL, axis=1)
        maps |= {name: values.mean(axis=0, dtype=float), f"{name}_lower": lower, f"{name}_upper": upper}
    if "label" in posterior:
        maps["lesion_probability"] = lesion_probability(trace).values
    trace["maps"] = xr.Dataset({name: ("pixel", values) for name, values in maps.items()})
    trace["segments"] = segment_draws(trace, study, plan)
    trace["scan"] = _scan(study)
    return trace


def _rounded(draws: xr.DataArray) -> xr.DataArray:
    """To a fifth of a percent, which is far within any interval, and compresses to a third of the size."""
    fraction, exponent = np.frexp(draws.values)
    return draws.copy(data=np.ldexp(np.round(fraction * 512) / 512, exponent))


def _scan(study: PerfusionStudy) -> xr.Dataset:
    """Only the heart's surroundings are kept of the image, because its corners can hold burnt-in text."""
    assert study.image is not None
    margin = max(4, round(0.3 * np.ptp(study.pixels, axis=0).max()))
    low = np.maximum(study.pixels.min(axis=0) - margin, 0)
    high = np.minimum(study.pixels.max(axis=0) + margin + 1, study.shape)
    box = slice(low[0], high[0]), slice(low[1], high[1])
    pool = np.zeros(study.shape) if study.blood_pool is None else study.blood_pool
    shifts = np.zeros((len(study.times), 2)) if study.shifts is None else study.shifts
    return xr.Dataset(
        {
            "image": (("x", "y"), study.image[box]),
            "blood_pool": (("x", "y"), pool[box].astype(np.int8)),
            "position": (("pixel", "axis"), study.pixels),
            "aif": ("aif_time", study.aif),
            "wall": ("time", study.signal.mean(axis=0) - study.baseline.mean()),
            "shift": (("time", "axis"), shifts),
        },
        {
            "x": np.arange(low[0], high[0]),
            "y": np.arange(low[1], high[1]),
            "axis": ["x", "y"],
            "time": study.times,
            "aif_time": study.aif_times,
        },
        {"baseline_frames": study.baseline_frames},
    )
