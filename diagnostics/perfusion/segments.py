"""Flow by segment and wall layer, with intervals."""

import numpy as np
import pandas as pd
import xarray as xr

from ...imaging import PerfusionStudy
from ...imaging.segments import WHOLE_WALL, Segmentation, cavity_centre, plan_segments, wall_depth
from ...inference.interval import INTERVAL

LAYERS = ("whole", "inner", "outer")


def segment_draws(
    trace: xr.DataTree, study: PerfusionStudy, segmentation: Segmentation | None = None
) -> xr.Dataset:
    """Average each posterior draw over each segment and layer of the wall.

    Averaging draws, not intervals, keeps the errors that neighbouring pixels share.

    Parameters
    ----------
    trace : DataTree
        From `sample`, for a model of `study`.
    segmentation : Segmentation, optional
        From `plan_segments`. By default, six plain sectors.

    Returns
    -------
    Dataset
        With dims (chain, draw, segment, layer): the flow under its own name and, for labelled models,
        `lesion_burden`. Also `pattern`, the flow over the whole wall's, which is free of the level's error,
        and `inner_to_outer`, the ratio of the two layers' flows. The last segment is the
        whole wall, and a region without pixels is NaN.
    """
    wall = study.wall
    segmentation = segmentation or plan_segments([cavity_centre(wall)], [study.geometry])[0]
    sector = segmentation.assign(study.pixels)
    depth = wall_depth(wall, study.geometry.pixel_size)[tuple(study.pixels.T)]
    in_segment = np.vstack(
        [sector == np.arange(len(segmentation.names))[:, None], np.ones_like(sector, bool)]
    )
    members = in_segment[:, None] & np.array([np.ones_like(sector, bool), depth < 0.5, depth >= 0.5])
    counts = members.sum(axis=2)
    weights = members.reshape(-1, len(sector)).T.astype(np.float32)

    def average(name: str, unit: str) -> xr.DataArray:
        draws = trace["posterior"][name].transpose("chain", "draw", "pixel").values
        sums = (draws @ weights).reshape(*draws.shape[:2], *counts.shape)
        means = sums / np.where(counts, counts, np.nan)
        return xr.DataArray(means, dims=("chain", "draw", "segment", "layer"), attrs={"unit": unit})

    attrs = trace["posterior"].attrs
    flow = attrs["flow"]
    coords = {
        "segment": [*segmentation.names, WHOLE_WALL],
        "layer": list(LAYERS),
        "pixels": (("segment", "layer"), counts),
    }
    draws = xr.Dataset(
        {flow: average(flow, attrs["mbf_unit"])}, coords, {"flow": flow, "slice": study.geometry.index}
    )
    level = draws[flow].sel(segment=WHOLE_WALL, layer="whole", drop=True)
    draws["pattern"] = (draws[flow] / level).assign_attrs(unit="share of the wall's mean")
    ratio = draws[flow].sel(layer="inner", drop=True) / draws[flow].sel(layer="outer", drop=True)
    draws["inner_to_outer"] = ratio.assign_attrs(unit="ratio")
    if "label" in trace["posterior"]:
        draws["lesion_burden"] = average("label", "share of pixels")
    return draws


def segment_table(draws: xr.Dataset) -> pd.DataFrame:
    """One row per segment, layer and quantity of `segment_draws` or `flow_reserve`, with a 90% interval."""
    rows = []
    for quantity, values in draws.data_vars.items():
        if "layer" not in values.dims:
            values = values.expand_dims(layer=[LAYERS[0]], axis=-1)
        samples = values.values.reshape(-1, *values.shape[-2:])
        mean, (lower, upper) = samples.mean(axis=0), np.quantile(samples, INTERVAL, axis=0)
        rows += [
            {
                "slice": draws.attrs["slice"],
                "segment": str(values["segment"].values[segment]),
                "layer": LAYERS[layer],
                "quantity": quantity,
                "mean": mean[segment, layer],
                "lower": lower[segment, layer],
                "upper": upper[segment, layer],
                "unit": values.attrs["unit"],
                "pixels": int(draws["pixels"].values[segment, layer]),
            }
            for segment, layer in np.ndindex(mean.shape)
        ]
    return pd.DataFrame(rows)
