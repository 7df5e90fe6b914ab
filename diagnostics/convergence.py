"""Geweke's test of whether a chain's start agrees with its end."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ..inference.mixing import rhat_and_ess


def geweke(
    data: xr.DataTree | xr.Dataset | xr.DataArray,
    var_names: str | Sequence[str] | None = None,
    *,
    first: float = 0.1,
    last: float = 0.5,
) -> xr.Dataset:
    """Geweke's z for each chain and element: the mean of its `first` part against that of its `last` part.

    For a converged chain z is standard normal, so a third of good chains fall outside (-1, 1) and one in
    twenty outside (-1.96, 1.96). A constant gives NaN.

    Parameters
    ----------
    data : DataTree, Dataset or DataArray
        With dims ``chain`` and ``draw``. From a DataTree, the posterior.
    var_names : str or sequence of str, optional
        By default the mapped flow of a perfusion trace, and otherwise every variable.

    Notes
    -----
    Both means take their variance from the effective sample size of the last part. A converged chain has the
    same spectrum throughout, the short first part estimates it poorly, and a drift there would inflate it.
    """
    if not (first > 0 and last > 0 and first + last <= 1):
        raise ValueError(f"first and last must be positive and add up to at most 1, not {first} and {last}")
    if isinstance(data, xr.DataTree):
        data = data["posterior"].to_dataset() if "posterior" in data else data.to_dataset()
    elif isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or "x")
    names = var_names or data.attrs.get("flow") or list(data)
    chosen = data[[names] if isinstance(names, str) else list(names)]
    early, late = (int(share * data.sizes["draw"]) for share in (first, last))
    if early < 2 or late < 10:
        raise ValueError(f"{data.sizes['draw']} draws are too few for Geweke's test")

    def score(draws: np.ndarray) -> np.ndarray:
        start, end = draws[..., :early].astype(float), draws[..., -late:].astype(float)
        _, ess = rhat_and_ess(np.moveaxis(end, -1, 0)[None])
        error = end.std(axis=-1, ddof=1) * np.sqrt((1 + late / early) / ess.reshape(end.shape[:-1]))
        with np.errstate(divide="ignore", invalid="ignore"):
            return (start.mean(axis=-1) - end.mean(axis=-1)) / error

    return xr.apply_ufunc(score, chosen, input_core_dims=[["draw"]], keep_attrs=False)
