"""How much do the priors, and a pixel's own parameters, matter to the result?"""

from collections.abc import Sequence
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base.array import array_stats
from pytensor.graph.traversal import ancestors
from scipy.special import softmax

from ...inference import sample_prior
from ...inference.draws import DrawProgram, model_of
from ...inference.perfusion.relative import absolute_posterior
from ...models import origin_of

ALPHAS: Any = (0.99, 1.01)  # the powers to which a density is raised


def prior_sensitivity(
    trace: xr.DataTree,
    var_names: Sequence[str] | None = None,
    *,
    priors: Sequence[str] | None = None,
    model: pm.Model | None = None,
) -> pd.DataFrame:
    """ArviZ's power-scaling sensitivity of some variables to the priors and to the likelihood.

    A log density that sums over a thousand pixels makes the estimate noisy, so each has a ``noise`` column,
    and the diagnosis needs more than 0.05 and more than twice the noise.

    Parameters
    ----------
    var_names : sequence of str, optional
        By default the slice's mean flow, and every slice-level variable with at most three elements.
    priors : sequence of str, optional
        The priors and Potentials to scale. By default the slice-level priors that have no random parent,
        and the MRFs, which ArviZ alone would miss.
    """
    context, posterior = model_of(trace, model), trace["posterior"].to_dataset()
    if priors is None:
        free = set(context.free_RVs)
        tops = [
            rv
            for rv in free
            if "pixel" not in posterior[rv.name].dims and not free & set(ancestors(rv.owner.inputs))
        ]
        priors = sorted(
            [rv.name for rv in tops] + [p.name for p in context.potentials if p.name.endswith("_mrf")]
        )
    names = [*priors, *(rv.name for rv in context.observed_RVs)]
    totals = DrawProgram(trace, context, [_log_density(context, context[name]) for name in names]).collect()
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    logps = xr.Dataset(
        {name: (("chain", "draw"), total.reshape(shape)) for name, total in zip(names, totals, strict=True)}
    )
    flow = posterior.attrs.get("flow", "mbf")
    posterior[f"mean_{flow}"] = posterior[flow].mean("pixel")
    var_names = var_names or [
        str(name)
        for name, x in posterior.items()
        if x[0, 0].size <= 3 and x.std() > 0 and x.dtype.kind == "f"
    ]
    parts = {
        "prior": sum(logps[name] for name in priors),
        "likelihood": sum(logps[name] for name in names[len(priors) :]),
    }
    weights = {part: _power_weights(np.asarray(logp)) for part, logp in parts.items()}
    shifts = np.arange(1, 9) * shape[1] // 9
    rows = {}
    for name in var_names:
        for index in np.ndindex(posterior[name].shape[2:]):
            draws, row = posterior[name].values[:, :, *index].astype(float), {}
            for part, pair in weights.items():
                # Shifting the draws against the weights leaves only Monte Carlo noise.
                own, *noise = (_sensitivity(np.roll(draws, shift, axis=1), pair) for shift in (0, *shifts))
                row |= {part: own, f"{part} noise": np.mean(noise)}
            matters = [row[part] > max(0.05, 2 * row[f"{part} noise"]) for part in parts]
            is_resolved = row["likelihood noise"] < 0.025
            verdict = (
                "prior and data both matter"
                if matters[1]
                else "the prior decides"
                if is_resolved
                else "the prior matters"
            )
            diagnosis = verdict if matters[0] else "-"
            rows[_element(posterior[name], index)] = row | {"diagnosis": diagnosis}
    return pd.DataFrame.from_dict(rows, orient="index")


def _power_weights(logp: np.ndarray) -> list[np.ndarray]:
    return [
        softmax(np.ravel(array_stats.power_scale_lw(logp.ravel(), alpha))).reshape(logp.shape)
        for alpha in ALPHAS
    ]


def _sensitivity(draws: np.ndarray, weights: list[np.ndarray]) -> float:
    return np.asarray(
        array_stats.power_scale_sense(draws, weights[0], weights[1], ALPHAS[0], ALPHAS[1])
    ).item()


def _element(draws: xr.DataArray, index: tuple[int, ...]) -> str:
    return str(draws.name) + "".join(
        f"[{draws[dim].values[i]}]" for dim, i in zip(draws.dims[2:], index, strict=True)
    )


def effective_priors(
    model: pm.Model, draws: int = 500, *, random_seed: int | None = None, **kwargs: Any
) -> pd.DataFrame:
    """Each slice-level prior as declared, and as it is once the MRFs and other Potentials have tilted it.

    The flow MRF is not normalised, so it pulls the class spreads toward 0 before any data are seen. ``ess``
    is that of the effective prior's Markov chains. Keywords go to `sample_prior`.
    """
    effective = sample_prior(model, draws, random_seed=random_seed, **kwargs)
    names = [
        rv.name
        for rv in model.free_RVs
        if "pixel" not in effective[rv.name].dims and effective[rv.name][0, 0].size <= 3
    ]
    declared = pm.draw([model[name] for name in names], 2000, random_seed=random_seed, mode="FAST_COMPILE")
    rows = {}
    for name, direct in zip(names, declared, strict=True):
        for index in np.ndindex(direct.shape[1:]):
            chains = effective[name].values[:, :, *index]
            quantiles = np.ravel([np.quantile(x, [0.05, 0.5, 0.95]) for x in (direct[:, *index], chains)])
            rows[_element(effective[name], index)] = [*quantiles, az.ess(chains)]
    columns = [f"{kind} {level}" for kind in ("declared", "effective") for level in ("5%", "median", "95%")]
    return pd.DataFrame.from_dict(rows, orient="index", columns=[*columns, "ess"])


def conditional_label(
    trace: xr.DataTree,
    pixel: int,
    quantiles: Sequence[float] = (0.025, 0.25, 0.5, 0.75, 0.975),
    *,
    model: pm.Model | None = None,
) -> pd.DataFrame:
    """The paper's experiment (figure 15): fix a pixel's kinetic parameters at posterior quantiles, and see its label.

    The result is the label's full conditional, averaged over posterior draws of everything else.
    """
    context, posterior = model_of(trace, model), absolute_posterior(trace["posterior"].to_dataset())
    origin = origin_of(context)
    label = next((rv for rv in context.free_RVs if rv.name in ("label", "tissue")), None)
    if origin is None or label is None:
        raise ValueError("The experiment needs a labelled model that was built with perfusion_model")
    involved = [
        f
        for f in context.basic_RVs + context.potentials
        if f is label or label in ancestors(f.owner.inputs, context.free_RVs)
    ]
    program = DrawProgram(trace, context, [sum(_log_density(context, factor) for factor in involved)])
    fixed = (
        posterior[list(origin.kinetics.parameters)].isel(pixel=pixel).quantile(quantiles, ("chain", "draw"))
    )
    table = fixed.to_dataframe()[list(origin.kinetics.parameters)]

    def probability(values: dict[str, np.ndarray], settings: pd.Series) -> float:
        values, logps = {name: np.array(value) for name, value in values.items()}, []
        for name in settings.index.intersection(list(values)):
            values[name][pixel] = settings[name]
        for tissue in range(2 + (label.name == "tissue")):
            values[label.name][pixel] = tissue
            logps.append(float(program(values)[0]))
        return softmax(logps)[1]

    means = [
        np.mean([probability(values, settings) for values in program.draws(200)])
        for _, settings in table.iterrows()
    ]
    return table.assign(lesion_probability=means)


def _log_density(model: pm.Model, factor: Any) -> Any:
    if factor in model.potentials:
        return factor.sum()
    return pm.logp(factor, model.rvs_to_values[factor] if factor in model.observed_RVs else factor).sum()
