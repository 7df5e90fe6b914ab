"""Read what a population model needs from traces and result folders, and no more.

A trace and an open HDF5 file are indexed alike, so one reader serves both, and a folder's pixels stay on disk.
"""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...imaging.errors import InputError, reading
from ...imaging.segments import SECTOR_NAMES, WHOLE_WALL, Segmentation
from .first_stage import prior_pulls
from .measurement import Measurement, joined

type Result = xr.DataTree | xr.DataArray | Measurement | str | PathLike[str] | list[xr.DataTree]

PERFUSION = ("flow", "pattern")


def cohort_folders(folder: str | PathLike[str]) -> dict[str, Path]:
    """The finished studies of ``cardiobayes cohort``, by their ids."""
    with reading(path := Path(folder, "cohort.csv"), "a cohort's table"):
        done = pd.read_csv(path, dtype=str, keep_default_na=False).query("status == 'done'")
        # The table puts an apostrophe before an id that a spreadsheet would run as a formula.
        ids = done["id"].str.replace(r"^'(?=[=+\-@])", "", regex=True)
        return {id: Path(folder, name) for id, name in zip(ids, done["folder"], strict=True)}


def measure(result: Result, quantity: str = "flow") -> Measurement:
    """Summarise one scan for `population_model`, which otherwise does so itself for every formula that you try.

    Parameters
    ----------
    result : trace, list of one scan's traces, result folder, or DataArray
        A DataArray holds draws of anything, with the dims chain, draw and perhaps segment.
    quantity : str
        "flow", "pattern", or a peak of `track`, such as "peak_circumferential_strain".
    """
    if isinstance(result, Measurement):
        return result
    if isinstance(result, xr.DataArray):
        return _of_draws(result)
    if not isinstance(result, str | PathLike):
        return _of_slices(result if isinstance(result, list) else [result], quantity)
    import h5py

    path = Path(result, "posterior.nc" if quantity in PERFUSION else "tracks.nc")
    with reading(path, "a saved posterior"), h5py.File(path) as file:
        names = sorted((name for name in file if name.startswith("slice_")), key=lambda name: int(name[6:]))
        return _of_slices([file[name] for name in names] or [file], quantity)


def _of_draws(draws: xr.DataArray) -> Measurement:
    if "segment" not in draws.dims:
        draws = draws.expand_dims(segment=[WHOLE_WALL])
    elif draws.sizes["segment"] > 1:
        draws = draws.drop_sel(segment=WHOLE_WALL, errors="ignore")
    if set(draws.dims) != {"chain", "draw", "segment"}:
        raise InputError(
            f"draws need the dims chain, draw and segment alone, not {draws.dims}; select the rest"
        )
    draws = draws.dropna("segment").transpose("chain", "draw", "segment")
    unit = draws.attrs.get("units", draws.attrs.get("unit", ""))
    return Measurement.of(
        np.vstack(list(draws.values)), [str(name) for name in draws["segment"].values], unit
    )


def _of_slices(fits: list[Any], quantity: str) -> Measurement:
    return joined([_flow(fit, quantity) for fit in fits]) if quantity in PERFUSION else _peak(fits, quantity)


def _flow(fit: Any, quantity: str) -> Measurement:
    posterior = fit["posterior"]
    if "flow" not in posterior.attrs:
        raise InputError(f"it is no fit of a perfusion model, so it has no {quantity}")
    is_absolute = posterior.attrs["mbf_unit"] != "relative"
    if quantity == "flow" and not is_absolute:
        raise InputError("its flow is only relative, so its level means nothing; model the pattern instead")
    names, pixels, flows = _segments(fit, posterior.attrs["flow"])
    # The fit sees only flow times this error. Adding it back leaves each draw with the scan's own error.
    shared = np.ravel(posterior["level_error"]) if "level_error" in posterior and is_absolute else np.zeros(1)
    draws = np.log(flows.astype(float)) + shared[:, None]
    measured = Measurement.of(
        draws,
        names,
        posterior.attrs["mbf_unit"],
        is_log=True,
        shared_sd=float(shared.std()),
        is_converged=bool(np.all(posterior.attrs.get("converged", 1))),
    ).without_prior(draws, prior_pulls(fit, draws, pixels, is_absolute))
    return measured if quantity == "flow" else measured.centred()


def _segments(fit: Any, flow: str) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The names, pixel counts and (draw, segment) flows of the segments that have pixels."""
    if "segments" in fit:
        saved = fit["segments"]
        names = [
            name.decode() if isinstance(name, bytes) else str(name) for name in np.asarray(saved["segment"])
        ]
        counts, flows = np.asarray(saved["pixels"])[:-1, 0], np.asarray(saved[flow])[:, :, :-1, 0]
    else:
        pixels = np.column_stack([np.asarray(fit["curves"][axis]) for axis in "xy"])
        sector = Segmentation(names := SECTOR_NAMES, tuple(pixels.mean(axis=0))).assign(pixels)
        members = sector[:, None] == np.arange(len(names))
        counts = members.sum(axis=0)
        flows = np.asarray(fit["posterior"][flow]) @ (members / np.maximum(counts, 1))
    kept = np.flatnonzero(counts)
    return [names[i] for i in kept], counts[kept], flows.reshape(-1, len(counts))[:, kept]


def _peak(fits: list[Any], quantity: str) -> Measurement:
    """The mean over the slices that measure it, from the short axis if any does, as in the exam's own report."""
    peaks = {name for fit in fits for name in fit["posterior"] if name.startswith("peak_")}
    having = [
        fit for fit in fits if quantity in peaks & set(fit["posterior"]) and "withheld" not in fit.attrs
    ]
    if not having:
        others = ", ".join(sorted(peaks - {quantity}) or [*PERFUSION, "reserve"])
        raise InputError(f"it has no {quantity}, or withholds it; the other quantities are {others}")
    short = [fit for fit in having if fit.attrs["view"] == "short-axis"]
    slices = [fit["posterior"][quantity] for fit in short or having]
    draws = np.mean([np.ravel(each) for each in slices], axis=0, dtype=float)
    return Measurement.of(draws[:, None], [WHOLE_WALL], slices[0].attrs["units"])
