"""WAIC and PSIS-LOO, with one pixel's frame as the unit. The log-likelihood is never held whole."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from ...inference.draws import DrawProgram, model_of
from .psis import psis_loo

PIECE = 4e6  # log-likelihood values held at once
DOUBTFUL_SHARE = 0.03  # of observations; among tens of thousands, a few always fail the usual checks


@dataclass(kw_only=True, repr=False)
class Criterion(az.ELPDData):
    """ArviZ's container, which `az.compare` accepts. `se` treats pixels, not frames, as independent.

    Attributes
    ----------
    mc_error : float
        The Monte Carlo error of `elpd`, from the chains' disagreement.
    warning : bool
        Over 3% of the observations have a WAIC penalty above 0.4, or a Pareto k above `good_k`.
    data_digest : str
        Identifies the observations, so that `compare` can refuse fits of different data.
    """

    mc_error: float
    data_digest: str

    def cluster_totals(self) -> np.ndarray:
        """`elpd_i`, added up over each set of observations that depend on one another."""
        return self.elpd_i.values.reshape(len(self.elpd_i), -1).sum(axis=1)


@dataclass(kw_only=True, repr=False)
class WAIC(Criterion):
    """`elpd` is on the log scale, where higher is better; the paper's Table 5 shows ``-2 * elpd``."""

    _kind: ClassVar[str | None] = "waic"


@dataclass(kw_only=True, repr=False)
class LOO(Criterion):
    _kind: ClassVar[str | None] = "loo"


def waic(trace: xr.DataTree, model: pm.Model | None = None) -> WAIC:
    """The widely applicable information criterion (Watanabe, 2010).

    A trace that does not come straight from `sample`, and has no ``log_likelihood`` group, needs its `model`.
    """

    def estimate(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        penalty = log_likelihood.var(axis=0, ddof=1, dtype=float)
        return _log_mean_exp(log_likelihood) - penalty, penalty

    (elpd, penalty), fields = _pointwise(trace, model, estimate)
    return WAIC(
        **fields, p=float(penalty.sum()), warning=bool((penalty > 0.4).mean() > DOUBTFUL_SHARE), elpd_i=elpd
    )


def loo(trace: xr.DataTree, model: pm.Model | None = None) -> LOO:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari et al., 2017).

    Where the noise is autoregressive, each frame's density is conditional on the frame before it.
    """

    def estimate(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        elpd, shape = psis_loo(log_likelihood)
        return elpd, _log_mean_exp(log_likelihood) - elpd, shape

    (elpd, penalty, shape), fields = _pointwise(trace, model, estimate)
    warning = bool((shape > fields["good_k"]).mean() > DOUBTFUL_SHARE)
    return LOO(**fields, p=float(penalty.sum()), warning=warning, elpd_i=elpd, pareto_k=shape)


def common_fields(observed: np.ndarray, totals: np.ndarray, draws: int) -> dict[str, Any]:
    return {
        "elpd": float(totals.sum()),
        "se": float(np.sqrt(len(totals) * totals.var())),
        "n_samples": draws,
        "n_data_points": observed.size,
        "scale": "log",
        "good_k": min(1 - 1 / np.log10(draws), 0.7),
        "data_digest": hashlib.sha256(observed.astype(np.float32).tobytes()).hexdigest(),
    }


def _pointwise(
    trace: xr.DataTree, model: pm.Model | None, estimate: Callable[[np.ndarray], tuple[np.ndarray, ...]]
) -> tuple[list[xr.DataArray], dict[str, Any]]:
    """Apply `estimate` to each (draw, observation) piece. Its first result is the pointwise elpd."""
    observations = list(trace["observed_data"].to_dataset().values())
    if len(observations) != 1:
        raise ValueError(f"A criterion needs exactly one observed variable, not {len(observations)}")
    (observed,), sizes = observations, trace["posterior"].sizes
    results, by_chain = [], np.zeros(sizes["chain"])
    with threadpool_limits(1):
        for piece in _pieces(trace, model, observed):
            results.append(estimate(piece))
            # To first order, each chain's draws move the total by the mean of this influence.
            influence = (
                np.exp(piece - _log_mean_exp(piece).astype(piece.dtype)) - (piece - piece.mean(axis=0)) ** 2
            )
            by_chain += influence.sum(axis=1, dtype=float).reshape(sizes["chain"], -1).mean(axis=1)
    arrays = [observed.copy(data=part.reshape(observed.shape)) for part in np.concatenate(results, axis=1)]
    fields = common_fields(
        observed.values,
        arrays[0].values.reshape(len(observed), -1).sum(axis=1),
        sizes["chain"] * sizes["draw"],
    )
    fields["mc_error"] = float(by_chain.std(ddof=1) / np.sqrt(len(by_chain))) if len(by_chain) > 1 else np.nan
    return arrays, fields


def _pieces(trace: xr.DataTree, model: pm.Model | None, observed: xr.DataArray) -> Iterator[np.ndarray]:
    draws = trace["posterior"].sizes["chain"] * trace["posterior"].sizes["draw"]
    step = max(int(PIECE / draws / observed[0].size), 1)
    parts = [slice(start, start + step) for start in range(0, len(observed), step)]
    if "log_likelihood" in trace and "fold" not in trace["log_likelihood"].dims:
        stored = trace["log_likelihood"].to_dataset()[observed.name]
        yield from (stored[:, :, part].values.reshape(draws, -1) for part in parts)
        return
    context = model_of(trace, model)
    rv = context[observed.name]
    outputs = [pm.logp(rv, context.rvs_to_values[rv])]
    whole = DrawProgram(trace, context, outputs)
    (first,) = whole.collect(2)
    for part in parts:
        try:
            program = DrawProgram(trace, context, outputs, part)
            separable = np.allclose(program.collect(2)[0], first[:, part])
        except (ValueError, IndexError, AssertionError):
            program, separable = whole, False
        # A likelihood that reads other pixels, or data without a pixel dim, must be evaluated whole.
        values = (
            program.collect(dtype=np.float32)[0]
            if separable
            else np.array([whole(d)[0][part].copy() for d in whole.draws()])
        )
        yield values.reshape(draws, -1)


def _log_mean_exp(values: np.ndarray) -> np.ndarray:
    top = values.max(axis=0)
    return top + np.log(np.exp(values - top).mean(axis=0, dtype=float))
