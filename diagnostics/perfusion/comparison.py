"""Rank fits of one study, and fit the paper's grid of temperatures."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from joblib import Parallel, delayed

from ...imaging import PerfusionStudy
from ...inference import sample
from ...models import fermi_hbm
from ..tagging.score import tracking_score
from .criteria import Criterion, loo, waic

CRITERIA: Mapping[str, Callable[..., Criterion]] = {"waic": waic, "loo": loo}


def compare(fits: Mapping[Any, xr.DataTree | Criterion], criterion: str = "waic") -> pd.DataFrame:
    """Rank fits of the same data, best first.

    Parameters
    ----------
    fits : mapping of name to trace, or to the result of `waic`, `loo` or `block_cross_validation`
    criterion : "waic" or "loo"
        What to compute for the traces.

    Returns
    -------
    DataFrame
        ``elpd`` (higher is better), the effective number of parameters ``p``, the ``difference`` from the
        best with its standard error ``se`` (clustered by pixel or block) and its ``mc_error``, and the
        ``verdict``: "best", "worse", or "tie" within twice the two errors combined.
    """
    if criterion not in CRITERIA:
        raise ValueError(f"Unknown criterion {criterion!r}; choose from {', '.join(CRITERIA)}")
    scores = {
        name: fit
        if isinstance(fit, Criterion)
        else (tracking_score if "quilt" in fit else CRITERIA[criterion])(fit)
        for name, fit in fits.items()
    }
    ranked = sorted(scores, key=lambda name: -scores[name].elpd)
    best, rows = scores[ranked[0]], []
    for name in ranked:
        score = scores[name]
        if score.data_digest != best.data_digest:
            raise ValueError(
                f"{name!r} and {ranked[0]!r} were fitted to different data, so they cannot be compared"
            )
        if score.kind != best.kind or not score.elpd_i.coords.equals(best.elpd_i.coords):
            raise ValueError(
                f"{name!r} and {ranked[0]!r} were scored in different ways, so they cannot be compared"
            )
        gaps = score.cluster_totals() - best.cluster_totals()
        se, mc_error = (
            np.sqrt(len(gaps) * gaps.var(ddof=1)),
            np.hypot(score.mc_error, best.mc_error) * (score is not best),
        )
        is_tie = abs(gaps.sum()) <= 2 * np.hypot(se, np.nan_to_num(mc_error))
        rows.append([score.elpd, score.p, gaps.sum(), se, mc_error, "tie" if is_tie else "worse"])
    if all(row[-1] == "worse" for row in rows[1:]):
        rows[0][-1] = "best"
    table = pd.DataFrame(rows, pd.Index(ranked), ["elpd", "p", "difference", "se", "mc_error", "verdict"])
    table.attrs["criterion"] = best.kind
    return table


def temperature_grid(
    study: PerfusionStudy,
    T_k: Sequence[float] = (0.01, 0.1, 1),
    T_Fermi: Sequence[float] = (1, 10, 100),
    *,
    draws: int = 250,
    random_seed: int | None = None,
    cores: int = -1,
    **options: Any,
) -> pd.DataFrame:
    """`compare` by WAIC over a grid of `fermi_hbm`'s temperatures, fitted in parallel. The default is the paper's.

    The table also has ``waic`` (``-2 * elpd``, as in the paper's Table 5), and each fit's ``max_rhat``: a low
    `T_k` can freeze the labels, and the WAIC of chains that disagree means little. Options go to `fermi_hbm`.
    """
    grid = list(product(T_k, T_Fermi))
    seeds = np.random.default_rng(random_seed).integers(2**62, size=len(grid))
    jobs = (
        delayed(_fit_cell)(study, cell, draws, seed, options) for cell, seed in zip(grid, seeds, strict=True)
    )
    results: dict[Any, Any] = dict(zip(grid, Parallel(cores)(jobs), strict=True))
    table = compare({cell: score for cell, (score, _) in results.items()}).rename_axis(["T_k", "T_Fermi"])
    return table.assign(waic=-2 * table["elpd"], max_rhat=[results[cell][1] for cell in table.index])


def _fit_cell(
    study: PerfusionStudy, cell: tuple[float, float], draws: int, seed: int, options: dict[str, Any]
) -> Any:
    model = fermi_hbm(study, T_k=cell[0], T_Fermi=cell[1], **options)
    trace = sample(model, draws, random_seed=seed, cores=1, progressbar=False)
    return waic(trace), trace["posterior"].attrs["mbf_max_rhat"]
