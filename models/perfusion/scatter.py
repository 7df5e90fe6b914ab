"""Each pixel's own departure from the flow field, for users who give a pixel's flow a prior."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import log
from pytensor.graph.replace import graph_replace

from .forward import UNCOMPILED
from .priors import Priors

TYPICAL_SCATTER = 0.02
_TRIAL_MU, _TRIAL_SIGMA = 3.0, 0.5  # any will do, if they take the prior well away from where it was


def declare_scatter(priors: Priors, name: str) -> Any:
    """What each pixel adds to the logarithm of its enhancement. It is 0 unless `name` or its ``_sd`` has a prior.

    The prior of flow takes `mu` and `sigma`, as in the paper's models. Sampling it as written would leave a
    thousand pixels pinned to a field that cannot move without them. So it is declared at ``mu = 0, sigma = 1`` and
    then shifted and scaled, which is the same prior as long as those are the location and scale of its logarithm.
    """
    if not priors.has_any(name, f"{name}_sd"):
        return 0.0
    sd = priors.declare(f"{name}_sd", pm.LogNormal.dist(np.log(TYPICAL_SCATTER), 0.6))
    mu, sigma = pt.constant(np.float64(0)), pt.constant(np.float64(1))
    unit = priors.distribution(name, pm.LogNormal.dist(mu, sigma), "pixel", mu=mu, sigma=sigma)
    trial: Any = {mu: pt.constant(np.float64(_TRIAL_MU)), sigma: pt.constant(np.float64(_TRIAL_SIGMA))}
    standard, moved = (
        pm.draw(each, random_seed=0, mode=UNCOMPILED)
        for each in (unit, graph_replace(unit, trial, strict=False))
    )
    if np.min(standard) < 0 or not np.allclose(moved, np.exp(_TRIAL_MU) * standard**_TRIAL_SIGMA):
        raise ValueError(
            f"In this model, the prior for {name!r} must be a function of mu and sigma, which are the location and "
            f"scale of its logarithm. For the level of flow edit '{name}_mu', or add a Potential on {name!r}."
        )
    model = pm.modelcontext(None)
    return sd * pt.log(model.register_rv(unit, f"{name}_scatter", dims=("pixel",), default_transform=log))
