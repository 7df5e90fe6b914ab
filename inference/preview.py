"""A quick look at a posterior: draws from the Gaussian approximation that its sampler builds."""

from typing import Any

import numpy as np
import xarray as xr
from pymc.step_methods.compound import BlockedStep
from scipy.special import softmax

from .graph.density import Density
from .steps.joint_hmc import STARTS, JointHMC
from .stopping import LEAST_OTHER_ESS

PREVIEW_DRAWS = 50  # per chain


class Preview:
    """Stands in for a `JointHMC` in the chains. Each draw comes with its log importance weight.

    The Gaussian knows only the density's smooth part. The rest, such as the prior odds of a lesion, is kept exactly:
    a new draw replaces the last with the Metropolis chance under that part alone.
    """

    default_tune_steps = 0

    def __init__(self, step: BlockedStep, density: Density) -> None:
        if not isinstance(step, JointHMC) or len(step.vars) < len(density.variables):
            raise ValueError(
                "A preview needs a model such as fermi_lesion, with no free labels and no parameters for each "
                "pixel alone. For a quick look at this one, ask for few draws instead."
            )
        self.vars, self.stats_dtypes = step.vars, [{"log_weight": np.float64, "accepted": np.bool}]
        self._density, self._block, self._gaussian = density, step.block, step.approximation

    def setup_chain(self, rng: np.random.Generator, *_: int) -> None:
        self._rng, self._steps, self._log_weight = rng, -np.inf, -np.inf

    def stop_tuning(self) -> None:
        pass

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[dict[str, Any]]]:
        state = self._density.start.copy()
        for _ in range(STARTS):
            whitened = self._rng.standard_normal(len(self._block.at))
            state[self._block.at] = self._gaussian.colour(whitened)
            smooth, steps, _ = self._block.evaluate(state)
            if accepted := bool(
                np.isfinite(smooth) and steps + self._rng.standard_exponential() > self._steps
            ):
                self._steps, self._log_weight = steps, smooth + whitened @ whitened / 2
                point = self._density.unflatten(state)
            if self._steps > -np.inf:
                return point, [{"log_weight": self._log_weight, "accepted": accepted}]
        raise ValueError("The model forbids nearly every draw of its approximation, so it has no preview")


def mark_as_preview(trace: xr.DataTree) -> None:
    """Say what the trace is, and how many draws from the true posterior its weights would make it worth."""
    statistics = trace["sample_stats"].to_dataset()
    weights = softmax(statistics["log_weight"].values).ravel()
    worth = float(1 / np.sum(np.bincount(statistics["accepted"].values.cumsum(), weights) ** 2))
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
