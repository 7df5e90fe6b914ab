"""A predictive score of a tracked cine, by which `compare` ranks the tracker's priors."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import xarray as xr

from ..perfusion.criteria import Criterion, common_fields


@dataclass(kw_only=True, repr=False)
class TrackingScore(Criterion):
    _kind: ClassVar[str | None] = "covariance penalty"


def tracking_score(tracks: xr.DataTree) -> TrackingScore:
    """How well the fitted motion would predict a second acquisition of the same cine. Higher is better.

    `elpd` is the images' log likelihood at the fitted motion less `p`, the part of it that comes from fitting
    their own noise (Efron's covariance penalty). Blocks of three tag spacings count as independent in `se`.
    Fits can be compared if they share the cine and the wall.
    """
    if "score" not in tracks:
        raise ValueError("This result holds no score; track the cine again")
    score, tracked = tracks["score"].dataset, tracks["constant_data"].dataset["tracked"].values
    blocks, sizes = score["log_likelihood"] - score["optimism"], tracks["motion"].sizes
    observed = tracks["observed_data"].dataset["frames"].values[:, tracked]
    fields = common_fields(observed, blocks.values, sizes["chain"] * sizes["draw"])
    return TrackingScore(
        **fields, p=float(score["optimism"].sum()), warning=False, elpd_i=blocks, mc_error=np.nan
    )
