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
from scipy.special import ndtri, softmax
from scipy.stats import rankdata

from ...inference import sample_prior
from ...inference.draws import DrawProgram, model_of
from ...inference.perfusion.relative import absolute_posterior
from ...models import origin_of

LARGEST_SMALL = 16  # elements of a variable that is a parameter, and not a field
LEAST_ESS = 100  # with fewer effective draws, the errors are themselves unreliable
ERRORS = 2.5  # Monte Carlo standard errors on either side; each variable is tried against a dozen priors
SLIGHT, SOME, MOST = 0.1, 0.3, 0.5  # conventions for an influence, as a share of precision or a shift in sds


def prior_sensitivity(
    trace: xr.DataTree,
    var_names: Sequence[str] | None = None,
    *,
    priors: Sequence[str] | None = None,
    model: pm.Model | None = None,
) -> pd.DataFrame:
    """Which prior has most influence on each variable, found by power-scaling without a refit.

    Raising a prior to a power moves a posterior mean at the rate of its covariance with the log prior (Kallioinen
    et al., 2024). Each prior is scaled alone, on the sampler's unbounded scale, because a sum over many priors or
    over the likelihood is mostly noise.

    Parameters
    ----------
    var_names : sequence of str, optional
        By default the slice's mean flow, and every slice-level variable with at most three elements.
    priors : sequence of str, optional
        The priors and Potentials to scale. By default those of up to 16 elements that have no random parent.

    Returns
    -------
    DataFrame
        ``strongest`` names the prior. ``share`` is the part of the posterior's precision that it supplies: about 1
        if the data say nothing. ``shift`` is how many posterior standard deviations it has moved the variable.
        Each has its Monte Carlo error. ``diagnosis`` is "the prior decides", "prior and data conflict", "the prior
        matters", "-" if no prior does, or "undetermined" if the draws are too few to tell.
    """
    context, posterior = model_of(trace, model), trace["posterior"].to_dataset()
    logps = log_priors(trace, context, priors, unbounded=True)
    if (flow := posterior.attrs.get("flow", "mbf")) in posterior:
        posterior[f"mean_{flow}"] = posterior[flow].mean(posterior[flow].dims[2:])
    var_names = var_names or [
        str(name)
        for name, x in posterior.items()
        if x[0, 0].size <= 3 and x.std() > 0 and x.dtype.kind == "f"
    ]
    rows = {
        _element(posterior[name], index): _influences(posterior[name].values[:, :, *index], logps)
        for name in var_names
        for index in np.ndindex(posterior[name].shape[2:])
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def log_priors(
    trace: xr.DataTree, model: pm.Model, names: Sequence[str] | None = None, *, unbounded: bool = False
) -> xr.Dataset:
    """Each named prior's log density at each draw. By default, the small priors at the top of the hierarchy."""
    posterior, free = trace["posterior"].to_dataset(), set(model.free_RVs)
    names = names or [
        rv.name
        for rv in model.free_RVs
        if rv.name in posterior
        and "pixel" not in posterior[rv.name].dims
        and posterior[rv.name][0, 0].size <= LARGEST_SMALL
        and not free & set(ancestors(rv.owner.inputs))
    ]
    if not names or set(names) - {factor.name for factor in model.free_RVs + model.potentials}:
        raise ValueError(f"priors must name some of the model's free variables or Potentials, not {names}")
    outputs = []
    for factor in (model[name] for name in names):
        outputs.append(_log_density(model, factor))
        if unbounded and (transform := model.rvs_to_transforms.get(factor)):
            inputs = factor.owner.inputs
            outputs[-1] += transform.log_jac_det(transform.forward(factor, *inputs), *inputs).sum()
    program = DrawProgram(trace, model, outputs)
    totals = zip(names, program.collect(), strict=True)
    return xr.Dataset(
        {name: (("chain", "draw"), total.reshape(program.shape)) for name, total in totals},
        {dim: posterior[dim] for dim in ("chain", "draw")},
    )


def _influences(draws: np.ndarray, logps: xr.Dataset) -> dict[str, Any]:
    """Normal scores stand in for the draws, so that a long tail does not drown the estimate."""
    score = ndtri((rankdata(draws).reshape(draws.shape) - 0.5) / draws.size)
    logp = logps.to_dataarray().values
    logp = logp - logp.mean(axis=(1, 2), keepdims=True)
    products = np.array(
        [logp * (score.var() - score**2), logp * score]
    )  # (share or shift, prior, chain, draw)
    means = products.mean(axis=(2, 3))
    errors = np.nan_to_num(array_stats.mcse(products, chain_axis=2, draw_axis=3), nan=np.inf)
    errors[:, np.ptp(logp, axis=(1, 2)) == 0] = 0
    least, most = abs(means) - ERRORS * errors, abs(means) + ERRORS * errors
    strongest = least.max(axis=0).argmax() if least.max() > SLIGHT else abs(means).max(axis=0).argmax()
    ess: Any = array_stats.ess(score, chain_axis=0, draw_axis=1)
    is_short = not ess >= LEAST_ESS
    verdicts = {
        "prior and data conflict": least[1, strongest] > 2 * MOST,
        "the prior decides": least[0, strongest] > MOST,
        "the prior matters": least.max() > SLIGHT,
        "-": most.max() < SOME,
    }
    return {
        "strongest": list(logps)[strongest],
        "share": means[0, strongest],
        "share error": errors[0, strongest],
        "shift": means[1, strongest],
        "shift error": errors[1, strongest],
        "diagnosis": next(
            (verdict for verdict, holds in verdicts.items() if holds and not is_short), "undetermined"
        ),
    }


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
