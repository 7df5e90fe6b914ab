"""Does the model fit? Replicates of the signal, and what is left in the residuals."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ...inference import sample_prior
from ...inference.draws import DrawProgram, model_of
from ...models.perfusion.parts import find_tensor, origin_of


def prior_predictive(
    model: pm.Model, draws: int = 100, *, random_seed: int | None = None, **kwargs: Any
) -> xr.Dataset:
    """Draws of every variable and of ``signal`` from the prior, MRFs included. Keywords go to `sample_prior`."""
    prior = sample_prior(model, max(draws, 100), random_seed=random_seed, **kwargs)
    kept = prior.stack(sample=("chain", "draw")).isel(
        sample=np.linspace(0, prior.sizes["chain"] * prior.sizes["draw"] - 1, draws).astype(int)
    )
    kept = kept.drop_vars(["sample", "chain", "draw"]).rename(sample="draw").transpose("draw", ...)
    trace = xr.DataTree.from_dict({"posterior": kept.expand_dims("chain")})
    return kept.assign(signal=posterior_predictive(trace, draws, model=model, random_seed=random_seed))


def posterior_predictive(
    trace: xr.DataTree, draws: int = 100, *, model: pm.Model | None = None, random_seed: int | None = None
) -> xr.DataArray:
    """(draw, pixel, frame): replicates of the signal, in the scan's own unit.

    Correlated noise is carried from each replicate's own values, not from the measured ones. Each pixel then
    keeps its measured baseline, which such a model integrates out.
    """
    context = model_of(trace, model)
    rv, origin = context["signal"], origin_of(context)
    parameters = list(rv.owner.op.dist_params(rv.owner))
    noise = origin and origin.noise
    extras = [context["curves"]] if noise else []
    program = DrawProgram(trace, context, [*parameters, *extras])
    stand_ins = [parameter.type() for parameter in parameters]
    inputs = [dict(zip(parameters, stand_ins, strict=True)).get(value, value) for value in rv.owner.inputs]
    replicate = rv.owner.clone_with_new_inputs(inputs).outputs[rv.index]
    simulate = pm.compile(
        stand_ins, replicate, mode="FAST_COMPILE", random_seed=random_seed, allow_input_downcast=True
    )

    replicates = []
    for values in program.draws(draws):
        parts = program(values)
        signal = simulate(*parts[: len(parameters)])
        if origin and noise:
            change = noise.colour(signal - parts[-1])
            signal = (
                parts[-1] + change - change[:, : origin.study.baseline_frames].mean(axis=1, keepdims=True)
            )
        replicates.append(signal * (origin.scale if origin else 1))
    return xr.DataArray(np.array(replicates), dims=("draw", "pixel", "frame"), name="signal")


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
    lower, upper = np.quantile(correlations, [0.05, 0.95], axis=1)
    return pd.DataFrame(
        {"mean": np.mean(correlations, axis=1), "lower": lower, "upper": upper},
        pd.RangeIndex(1, lags + 1, name="lag"),
    )
