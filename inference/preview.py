"""A quick look at a posterior: independent draws from the Gaussian approximation that its sampler builds."""

from typing import Any

import numpy as np
import xarray as xr
from pymc.step_methods.compound import BlockedStep
from scipy.special import softmax

from .graph.density import Density
from .steps.joint_hmc import JointHMC
from .stopping import LEAST_OTHER_ESS


class Preview:
    """Stands in for a `JointHMC` in the chains. Each draw comes with its log importance weight."""

    default_tune_steps = 0

    def __init__(self, step: BlockedStep, density: Density) -> None:
        if not isinstance(step, JointHMC) or len(step.vars) < len(density.variables):
            raise ValueError(
                'method="laplace" needs a model such as fermi_lesion, with no free labels and no free variable '
                "per pixel. For a quick look at this one, give few draws instead."
            )
        self.vars, self.stats_dtypes = step.vars, [{"log_weight": np.float64}]
        self._density, self._block, self._gaussian = density, step._block, step._shared
        self._logp = density.program([density.logp])

    def setup_chain(self, rng: np.random.Generator, *_: int) -> None:
        self._rng = rng

    def stop_tuning(self) -> None:
        pass

    def step(self, _: Any) -> tuple[dict[str, np.ndarray], list[dict[str, float]]]:
        state, whitened = self._density.start.copy(), self._rng.standard_normal(len(self._block.at))
        state[self._block.at] = self._gaussian.colour(whitened)
        log_weight = np.nan_to_num(self._logp(state)[0] + whitened @ whitened / 2, nan=-np.inf)
        return self._density.unflatten(state), [{"log_weight": log_weight}]


def mark_as_preview(trace: xr.DataTree) -> None:
    """Say what the trace is, and how many draws from the true posterior its weights would make it worth."""
    weights = softmax(trace["sample_stats"].to_dataset()["log_weight"].values)
    worth = float(1 / np.sum(weights**2))
    advice = (
        "so it is close to the posterior" if worth >= LEAST_OTHER_ESS else "so sample before you quote it"
    )
    trace["posterior"].attrs |= {
        "method": "laplace",
        "converged": 0,
        "importance_ess": worth,
        "mbf_max_rhat": np.nan,
        "mbf_min_ess": worth,
        "convergence": f"This is a preview from a Gaussian approximation. By their importance weights, its "
        f"{weights.size} draws are worth {worth:.0f}, {advice}.",
    }
