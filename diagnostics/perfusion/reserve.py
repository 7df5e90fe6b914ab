"""Flow reserve and the coronary territories, from the segment draws of several slices and two scans.

Each slice is fitted alone, but the error in its level of flow comes mostly from the shape of the tissue's response,
which one heart's slices and scans share. So draws are paired by the rank of their level (a Gaussian copula). That
keeps every posterior as it is, and only says which draws belong together.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from ...imaging import InputError
from ...imaging.segments import AHA_NAMES, TERRITORIES, WHOLE_WALL

WHOLE_HEART = "whole heart"
#: The standard deviation of the error in a scan's log level that the heart's other scan does not share. It is
#: assumed: an allowance for its own input function, noise and extraction.
OWN_ERROR = 0.08


def pair_draws(
    stress: Sequence[xr.Dataset], rest: Sequence[xr.Dataset], own_error: float = OWN_ERROR
) -> tuple[list[xr.Dataset], list[xr.Dataset]]:
    """Put the `segment_draws` of every slice of two scans on one `sample` dimension.

    A scan's slices share all of their level's error. The two scans share what exceeds `own_error`.
    """
    scans = [
        [draws.stack(sample=("chain", "draw"), create_index=False).transpose("sample", ...) for draws in scan]
        for scan in (stress, rest)
    ]
    count = max(draws.sizes["sample"] for scan in scans for draws in scan)
    spreads = [np.median([np.log(_level(draws)).std() for draws in scan]) for scan in scans]
    shared = 1 - own_error**2 / max(spreads[0] * spreads[1], own_error**2)
    first = ndtri((np.arange(count) + 0.5) / count)
    second = shared * first + np.sqrt(1 - shared**2) * np.random.default_rng(0).permutation(first)
    paired = [
        [_at_quantiles(draws, quantiles) for draws in scan]
        for scan, quantiles in zip(scans, (ndtr(first), ndtr(first)[second.argsort().argsort()]), strict=True)
    ]
    return paired[0], paired[1]


def flow_reserve(stress: xr.Dataset, rest: xr.Dataset, own_error: float = OWN_ERROR) -> xr.Dataset:
    """Draws of stress flow over rest flow, from the `segment_draws` of two scans of one slice.

    The scans need not be aligned, since segments are compared. Of the uncertainty in each scan's level of flow,
    the relative standard deviation `own_error` is its own. The rest is shared, and cancels.
    """
    require_absolute(stress, rest)
    if list(stress["segment"].values) != list(rest["segment"].values):
        raise InputError(
            "the two scans have different segments; give both --insertion and --levels, or neither"
        )
    (above,), (below,) = pair_draws([stress], [rest], own_error)
    return divide(above, below)


def is_absolute(draws: xr.Dataset) -> bool:
    return draws.attrs["flow"] == "mbf" and draws["mbf"].attrs["unit"] != "relative"


def require_absolute(stress: xr.Dataset, rest: xr.Dataset) -> None:
    for state, draws in (("stress", stress), ("rest", rest)):
        if not is_absolute(draws):
            raise InputError(f"the {state} scan has no absolute flow, so a reserve would mean nothing")


def divide(stress: xr.Dataset, rest: xr.Dataset) -> xr.Dataset:
    """The `reserve` of paired draws, or without absolute flow the `relative_reserve`: that over the whole wall's."""
    ratio, name = stress[stress.attrs["flow"]].values / rest[rest.attrs["flow"]].values, "reserve"
    if not (is_absolute(stress) and is_absolute(rest)):
        ratio, name = ratio / (_level(stress) / _level(rest))[:, None, None], "relative_reserve"
    values = xr.DataArray(ratio, dims=("sample", "segment", "layer"), attrs={"unit": "ratio"})
    return xr.Dataset({name: values}, stress["pixels"].coords, {"slice": stress.attrs["slice"]})


def territory_draws(slices: Sequence[xr.Dataset]) -> xr.Dataset:
    """The mean of each coronary territory's AHA segments and of them all, from one scan's paired draws."""
    flow = slices[0].attrs["flow"]
    names = [name for name in (flow, "lesion_burden") if name in slices[0]]
    segments = xr.concat([draws[names].drop_sel(segment=WHOLE_WALL) for draws in slices], "segment")
    numbers = np.array([AHA_NAMES.index(name) + 1 for name in segments["segment"].values])
    parts = []
    for name, members in (TERRITORIES | {WHOLE_HEART: numbers}).items():
        chosen = segments.isel(segment=np.isin(numbers, members))
        part = chosen.mean("segment", keep_attrs=True).assign_coords(pixels=chosen["pixels"].sum("segment"))
        parts.append(part.expand_dims(segment=[name], axis=1))
    return xr.concat(parts, "segment", coords=["pixels"]).assign_attrs(flow=flow, slice="all")


def _level(draws: xr.Dataset) -> np.ndarray:
    """The last segment is the whole wall or heart, and the first layer its whole depth."""
    return draws[draws.attrs["flow"]].values[:, -1, 0]


def _at_quantiles(draws: xr.Dataset, quantiles: np.ndarray) -> xr.Dataset:
    order = np.argsort(_level(draws), kind="stable")
    chosen = draws.isel(sample=order[(quantiles * len(order)).astype(int)])
    return chosen.drop_vars(["chain", "draw"], errors="ignore")
