"""WAIC and PSIS-LOO, with one pixel's frame as the unit. The log-likelihood is never held whole."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from ...inference.draws import DrawProgram, model_of
from .psis import psis_loo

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
    sums = _Sums(trace, model)
    for _ in sums:
        pass
    penalty = sums.variance()
    fields = sums.fields(sums.log_mean() - penalty)
    return WAIC(**fields, p=float(penalty.sum()), warning=bool((penalty > 0.4).mean() > DOUBTFUL_SHARE))


def loo(trace: xr.DataTree, model: pm.Model | None = None) -> LOO:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari et al., 2017).

    Where the noise is autoregressive, each frame's density is conditional on the frame before it.
    """
    sums = _Sums(trace, model)
    elpd, shape = psis_loo(sums, sums.chains * sums.draws, sums.observed.size)
    fields = sums.fields(elpd)
    warning = bool((shape > fields["good_k"]).mean() > DOUBTFUL_SHARE)
    return LOO(
        **fields, p=float((sums.log_mean() - elpd).sum()), warning=warning, pareto_k=sums.labelled(shape)
    )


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


class _Sums:
    """Yields each draw's log likelihoods, and adds up on the way what the criteria need of each chain's."""

    def __init__(self, trace: xr.DataTree, model: pm.Model | None) -> None:
        observations = list(trace["observed_data"].to_dataset().values())
        if len(observations) != 1:
            raise ValueError(f"A criterion needs exactly one observed variable, not {len(observations)}")
        (self.observed,), sizes = observations, trace["posterior"].sizes
        self.chains, self.draws = sizes["chain"], sizes["draw"]
        self._rows = _log_likelihoods(trace, model, self.observed.name)
        # The likelihoods are added up over the largest so far, so that they neither vanish nor overflow.
        self._tops = np.full((self.chains, self.observed.size), np.finfo(np.float32).min, np.float32)
        self._likelihoods, self._logs, self._squares = np.zeros((3, *self._tops.shape))

    def __iter__(self) -> Iterator[np.ndarray]:
        with threadpool_limits(1):
            for number, row in enumerate(self._rows):
                chain, values = number // self.draws, row.astype(np.float32).reshape(self.observed.size)
                top = np.maximum(self._tops[chain], values)
                self._likelihoods[chain] *= np.exp(self._tops[chain] - top)
                self._likelihoods[chain] += np.exp(values - top)
                self._tops[chain] = top
                self._logs[chain] += values
                self._squares[chain] += np.square(values, dtype=float)
                yield values

    def _by_chain(self) -> tuple[np.ndarray, np.ndarray]:
        """The log of each chain's mean likelihood, and its logs' mean squared distance from all chains' mean."""
        logs, squares = self._logs / self.draws, self._squares / self.draws
        mean = logs.mean(axis=0)
        return self._tops + np.log(self._likelihoods / self.draws), squares - 2 * mean * logs + mean**2

    def log_mean(self) -> np.ndarray:
        return np.logaddexp.reduce(self._by_chain()[0]) - np.log(self.chains)

    def variance(self) -> np.ndarray:
        return self._by_chain()[1].sum(axis=0) * self.draws / (self.chains * self.draws - 1)

    def labelled(self, values: np.ndarray) -> xr.DataArray:
        return self.observed.copy(data=values.reshape(self.observed.shape))

    def fields(self, elpd: np.ndarray) -> dict[str, Any]:
        """Those of a criterion with these pointwise values."""
        totals, (log_means, spreads) = elpd.reshape(len(self.observed), -1).sum(axis=1), self._by_chain()
        # To first order, each chain's draws move the total by this influence.
        influence = (np.exp(log_means - self.log_mean()) - spreads).sum(axis=1)
        return common_fields(self.observed.values, totals, self.chains * self.draws) | {
            "elpd_i": self.labelled(elpd),
            "mc_error": float(influence.std(ddof=1) / np.sqrt(self.chains)) if self.chains > 1 else np.nan,
        }


def _log_likelihoods(trace: xr.DataTree, model: pm.Model | None, name: Any) -> Iterator[np.ndarray]:
    if "log_likelihood" in trace and "fold" not in trace["log_likelihood"].dims:
        return (draw for chain in trace["log_likelihood"].to_dataset()[name] for draw in chain.values)
    context = model_of(trace, model)
    program = DrawProgram(trace, context, [pm.logp(context[name], context.rvs_to_values[context[name]])])
    return (program(values)[0] for values in program.draws())
