"""Does the model fit? Replicates of the signal, and what is left in the residuals."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Constant

from ...inference import sample_prior
from ...inference.draws import DrawProgram, model_of
from ...inference.interval import INTERVAL
from ...models.perfusion.parts import find_tensor, origin_of

PIT_OBSERVATIONS, PIT_DRAWS = 2000, 400


def prior_predictive(
    model: pm.Model, draws: int = 100, *, random_seed: int | None = None, **kwargs: Any
) -> xr.DataTree:
    """ArviZ's groups ``prior``, ``prior_predictive`` and ``observed_data``, with MRFs and other Potentials included.

    The signal is in the scan's own unit. Keywords go to `sample_prior`.
    """
    prior = spaced(sample_prior(model, max(draws, 100), random_seed=random_seed, **kwargs), draws)
    groups = posterior_predictive(
        xr.DataTree.from_dict({"posterior": prior}), draws, model=model, random_seed=random_seed
    )
    return xr.DataTree.from_dict(
        {
            "prior": prior,
            "prior_predictive": groups["posterior_predictive"].to_dataset(),
            "observed_data": groups["observed_data"].to_dataset(),
        }
    )


def posterior_predictive(
    trace: xr.DataTree, draws: int = 100, *, model: pm.Model | None = None, random_seed: int | None = None
) -> xr.DataTree:
    """ArviZ's groups ``posterior_predictive`` and ``observed_data``, in the scan's own unit.

    The replicates of ``signal`` are (chain, draw, pixel, frame), with one chain of draws from all of the trace's.
    Correlated noise is carried from each replicate's own values, not from the measured ones. Each pixel then
    keeps its measured baseline, which such a model integrates out.
    """
    context = model_of(trace, model)
    origin, replicated, observed = origin_of(context), {}, {}
    for rv in context.observed_RVs:
        measured = observations(trace, context, rv)
        values = replicates(trace, context, rv, draws, random_seed)
        if origin and origin.noise and rv.name == "signal":
            change = values - measured.values
            values = values - change[..., : origin.study.baseline_frames].mean(axis=-1, keepdims=True)
        scale = origin.scale if origin and rv.name == "signal" else 1
        observed[rv.name] = measured * scale
        replicated[rv.name] = ("chain", "draw", *measured.dims), values[None] * scale
    data = xr.Dataset(observed)
    count = next(iter(replicated.values()))[1].shape[1]
    predicted = xr.Dataset(replicated, {**data.coords, "chain": [0], "draw": np.arange(count)})
    return xr.DataTree.from_dict({"posterior_predictive": predicted, "observed_data": data})


def loo_pit(
    trace: xr.DataTree, *, model: pm.Model | None = None, random_seed: int | None = None
) -> np.ndarray:
    """For up to 2,000 observations, the chance that a prediction without each lies below it.

    The values are uniform if the model is right. Where noise is correlated, a prediction is also given the values
    before it. Observations are left out by Pareto-smoothed importance sampling.
    """
    from arviz_stats.base.array import array_stats

    context, rng = model_of(trace, model), np.random.default_rng(random_seed)
    rv = only_observed(context)
    measured = observations(trace, context, rv).values.ravel()
    chosen = rng.permutation(measured.size)[:PIT_OBSERVATIONS]
    program = DrawProgram(trace, context, [pm.logp(rv, context.rvs_to_values[rv])])
    if program(next(program.draws(1)))[0].size != measured.size:
        raise ValueError(f"LOO-PIT needs a density for each value of {rv.name}, which is multivariate")
    logps = np.array([program(values)[0].ravel()[chosen] for values in program.draws(PIT_DRAWS)])
    simulated = np.array([each.ravel()[chosen] for each in _conditionals(trace, context, rv, PIT_DRAWS, rng)])
    weights = np.exp(array_stats.psislw(logps.T, axis=-1)[0]).T
    below = (simulated < measured[chosen]) + rng.random(len(chosen)) * (simulated == measured[chosen])
    return (weights * below).sum(axis=0) / weights.sum(axis=0)


def only_observed(model: pm.Model) -> Any:
    if len(model.observed_RVs) != 1:
        raise ValueError(f"This needs exactly one observed variable, not {len(model.observed_RVs)}")
    return model.observed_RVs[0]


def observations(trace: xr.DataTree, model: pm.Model, rv: Any) -> xr.DataArray:
    """Those that the trace was fitted to, or else the model's."""
    if "observed_data" in trace:
        return trace["observed_data"].to_dataset()[rv.name]
    values, dims = model.rvs_to_values[rv].eval(mode="FAST_COMPILE"), model.named_vars_to_dims.get(rv.name)
    return xr.DataArray(values, dims=dims or [f"{rv.name}_dim_{axis}" for axis in range(values.ndim)])


def spaced(draws: xr.Dataset, count: int) -> xr.Dataset:
    """One chain of `count` draws, evenly spaced through all the chains."""
    at = np.linspace(0, draws.sizes["chain"] * draws.sizes["draw"] - 1, count).astype(int)
    chain, draw = (xr.DataArray(index, dims="kept") for index in np.divmod(at, draws.sizes["draw"]))
    kept = draws.isel(chain=chain, draw=draw).drop_vars(["chain", "draw"]).rename(kept="draw")
    return kept.assign_coords(draw=np.arange(count)).expand_dims(chain=[0])


def replicates(trace: xr.DataTree, model: pm.Model, rv: Any, draws: int, random_seed: Any) -> np.ndarray:
    """New values of an observed variable, on the model's scale, for draws spaced through a trace."""
    simulated = _conditionals(trace, model, rv, draws, random_seed)
    if not ((origin := origin_of(model)) and origin.noise and rv.name == "signal"):
        return np.array(list(simulated))
    measured = observations(trace, model, rv).values
    return np.array([measured + each for each in origin.noise.colour(each - measured for each in simulated)])


def _conditionals(
    trace: xr.DataTree, model: pm.Model, rv: Any, draws: int, seed: Any
) -> Iterator[np.ndarray]:
    parameters = [value for value in rv.owner.op.dist_params(rv.owner) if not isinstance(value, Constant)]
    program = DrawProgram(trace, model, parameters)
    stand_ins = {parameter: parameter.type() for parameter in parameters}
    inputs = [stand_ins.get(value, value) for value in rv.owner.inputs]
    simulate = pm.compile(
        list(stand_ins.values()),
        rv.owner.clone_with_new_inputs(inputs).outputs[rv.index],
        mode="FAST_COMPILE",
        random_seed=int(np.random.default_rng(seed).integers(2**31)),
        allow_input_downcast=True,
    )
    return (simulate(*program(values)) for values in program.draws(draws))


def residual_autocorrelation(
    trace: xr.DataTree, lags: int = 10, *, model: pm.Model | None = None
) -> pd.DataFrame:
    """The correlation in time of what the model leaves unexplained, pooled over pixels.

    Where the model's noise is right, ``lower`` to ``upper`` (90%, over draws) lies near 0 at every lag.
    """
    context = model_of(trace, model)
    mean = next(each for name in ("expected", "fitted") if (each := find_tensor(context, name)) is not None)
    noise = (origin := origin_of(context)) and origin.noise
    misfit = (context["curves"] - mean) / (noise.sd if noise else 1)
    residuals = DrawProgram(trace, context, [misfit]).collect(60, np.float32)[0]
    residuals /= np.sqrt(np.mean(residuals**2, axis=2, keepdims=True))
    correlations = [
        np.mean(residuals[..., lag:] * residuals[..., :-lag], axis=(1, 2)) for lag in range(1, lags + 1)
    ]
    lower, upper = np.quantile(correlations, INTERVAL, axis=1)
    return pd.DataFrame(
        {"mean": np.mean(correlations, axis=1), "lower": lower, "upper": upper},
        pd.RangeIndex(1, lags + 1, name="lag"),
    )
