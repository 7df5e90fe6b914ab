"""Simulation-based calibration (Talts et al., 2018; Modrák et al., 2023)."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure
from rich.progress import track
from scipy import stats

from ..inference import sample, sample_prior
from ..inference.draws import DrawProgram
from ..inference.perfusion.relative import absolute_posterior
from .figures import axes_grid
from .perfusion.checks import plot_uniform
from .perfusion.predictive import observations, only_observed, replicates, spaced

FALSE_ALARM = 0.01  # the chance that a calibrated model is flagged for any quantity
RANK_DRAWS = 39  # thinned from each fit, so that they are nearly independent
PRIOR_SWEEPS = 25  # between two truths, where Potentials make the prior a Markov chain
LIKELIHOOD = "log likelihood"


@dataclass(frozen=True, repr=False)
class Calibration:
    """
    Attributes
    ----------
    ranks : DataFrame
        The truth's place among the posterior draws, from 0 to 1, for each simulation and quantity.
    """

    ranks: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """The ranks' normal scores should have a mean of 0 and a spread of 1. ``p`` tests both."""
        scores, count = stats.norm.ppf(self.ranks), len(self.ranks)
        mean, square = scores.mean(axis=0), np.mean(scores**2, axis=0)
        spread = scores.std(axis=0, ddof=1)
        tails = {
            "the posterior is too low": stats.norm.sf(mean * np.sqrt(count)),
            "the posterior is too high": stats.norm.cdf(mean * np.sqrt(count)),
            "the posterior is too narrow": stats.chi2.sf(count * square, count),
            "the posterior is too wide": stats.chi2.cdf(count * square, count),
        }
        tails = pd.DataFrame(tails, self.ranks.columns)
        p = np.minimum(4 * tails.min(axis=1), 1)
        inside = (abs(self.ranks - 0.5) < 0.45).mean()
        table = pd.DataFrame({"mean": mean, "spread": spread, "90% coverage": inside, "p": p})
        return table.assign(verdict=tails.idxmin(axis=1).where(p < FALSE_ALARM / len(p), "-"))

    @property
    def passed(self) -> bool:
        return bool((self.table["verdict"] == "-").all())

    def plot(self, names: Sequence[str] | None = None) -> Figure:
        """Rank histograms, by default of the eight least uniform quantities."""
        names = list(names or self.table["p"].sort_values().index[:8])
        rows, columns = -(-len(names) // 4), min(len(names), 4)
        figure, axes = axes_grid(None, rows, columns, 2.5 * columns, 2.2 * rows)
        for ax, name in zip(axes.flat, names, strict=False):
            plot_uniform(self.ranks[name].to_numpy(), ax, "Rank of the truth").set_title(name)
        for ax in axes.flat[len(names) :]:
            ax.remove()
        return figure

    def __repr__(self) -> str:
        head = f"{'Passed' if self.passed else 'Failed'} in {len(self.ranks)} simulations."
        return f"{head}\n{self.table.to_string(float_format='%.2g')}"


def calibrate(
    build_model: Callable[[], pm.Model],
    simulations: int = 100,
    *,
    simulate_from: Callable[[], pm.Model] | None = None,
    var_names: Sequence[str] | None = None,
    draws: int = 200,
    chains: int = 2,
    random_seed: int | None = None,
    progressbar: bool = True,
    **kwargs: Any,
) -> Calibration:
    """Draw truths from a model's prior, simulate data, fit them, and see whether the truths' ranks are uniform.

    They are if the density, the simulator and the sampler agree. Only the observations change between fits:
    what the model measured from its study, such as its noise's correlation, stays.

    Parameters
    ----------
    build_model : function of no arguments
        Such as ``lambda: fermi_hbm(study, priors=edits)``. Use a small study.
    simulations : int
        Each is a fit. A hundred show a bias of half a posterior sd, or a width that is wrong by half.
    simulate_from : function of no arguments, optional
        Another model for the truths and the data, to see what a wrong assumption does.
    var_names : sequence of str, optional
        By default the continuous variables that have up to three elements, flow, and the log likelihood. Of a
        larger array, the first element and the mean are ranked.
    draws, chains, random_seed, progressbar, **kwargs
        For `sample`.
    """
    if simulations < 2 or draws * chains < RANK_DRAWS:
        raise ValueError(f"Calibration needs at least 2 simulations, each of {RANK_DRAWS} draws")
    rng, model = np.random.default_rng(random_seed), build_model()
    source = simulate_from() if simulate_from else model
    truths = xr.DataTree.from_dict({"posterior": _prior_draws(source, simulations, rng)})
    data = replicates(truths, source, only_observed(source), simulations, rng)
    original, rows = observations(truths, model, rv := only_observed(model)).values, []
    options = {"chains": chains, "cores": 1, "progressbar": False, "random_seed": rng} | kwargs
    logger, is_data = logging.getLogger("cardiobayes"), model.rvs_to_values[rv] in model.data_vars
    logger.addFilter(
        quiet := lambda record: "not converged" not in record.getMessage()
    )  # the ranks judge that
    try:
        for number in track(range(simulations), "Calibrating", disable=not progressbar, transient=True):
            fitted: Any = model if is_data else pm.observe(model, {rv: data[number]})
            if is_data:
                model.rvs_to_values[rv].set_value(data[number])
            posterior = absolute_posterior(sample(fitted, draws, **options)["posterior"].to_dataset())
            truth = truths["posterior"].to_dataset().isel(draw=[number])
            rows.append(_ranks(fitted, truth, spaced(posterior, RANK_DRAWS), var_names, rng))
    finally:
        logger.removeFilter(quiet)
        if is_data:
            model.rvs_to_values[rv].set_value(original)
    return Calibration(pd.DataFrame(rows))


def _prior_draws(model: pm.Model, count: int, rng: np.random.Generator) -> xr.Dataset:
    """Each variable's own simulator where that is the whole prior, since it then checks the density too."""
    if model.potentials:
        return spaced(
            sample_prior(model, count, sweeps=PRIOR_SWEEPS, chains=2, cores=1, random_seed=rng), count
        )
    names, modes = [variable.name for variable in model.unobserved_RVs], {"mode": "FAST_COMPILE"}
    prior = pm.sample_prior_predictive(count, model, names, random_seed=rng, compile_kwargs=modes)
    return prior["prior"].to_dataset()


def _ranks(
    model: pm.Model, truth: xr.Dataset, posterior: xr.Dataset, names: Sequence[str] | None, rng: Any
) -> dict[str, float]:
    both = [
        str(name)
        for name in posterior
        if name in truth and truth[name].shape[2:] == posterior[name].shape[2:]
    ]
    if unknown := set(names or ()) - set(both):
        raise ValueError(f"var_names has {sorted(unknown)}, which the models do not both have")
    flow, quantities = posterior.attrs.get("flow"), {}
    usual = (n for n in both if n == flow or (truth[n].size <= 3 and posterior[n].dtype.kind == "f"))
    for name in names or usual:
        values = np.vstack([part[name].values.reshape(part.sizes["draw"], -1) for part in (truth, posterior)])
        if values.shape[1] > 3:
            quantities |= {f"{name}[0]": values[:, 0], f"mean {name}": values.mean(axis=1)}
        else:
            quantities |= {name + f"[{i}]" * (values.shape[1] > 1): each for i, each in enumerate(values.T)}
    if not names and {rv.name for rv in model.free_RVs} <= set(
        both
    ):  # it catches a fit that ignores its data
        rv = only_observed(model)
        total = [pm.logp(rv, model.rvs_to_values[rv]).sum()]
        trees = (xr.DataTree.from_dict({"posterior": part.drop_attrs()[both]}) for part in (truth, posterior))
        quantities[LIKELIHOOD] = np.concatenate(
            [DrawProgram(tree, model, total).collect()[0] for tree in trees]
        )
    # Ties are broken at random, and a rank is spread over its share of the unit interval.
    return {
        name: (np.sum(values < values[0]) + rng.random() * np.sum(values == values[0])) / len(values)
        for name, values in quantities.items()
    }
