"""The groups of log densities that ArviZ's own comparisons and sensitivity checks read."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import xarray as xr

from ...inference.draws import DrawProgram, model_of
from .predictive import observations
from .sensitivity import log_priors


def add_log_densities(
    trace: xr.DataTree,
    *,
    folds: int | None = 1000,
    priors: Sequence[str] | None = None,
    model: pm.Model | None = None,
) -> xr.DataTree:
    """Add the groups ``log_likelihood`` and ``log_prior``, for `az.loo`, `az.compare` and `az.psense`.

    The trace is changed in place, and returned.

    Parameters
    ----------
    folds : int or None
        ArviZ takes minutes over a slice's tens of thousands of observations. So if there are more than this, they
        are dealt in turn into this many folds, and ArviZ leaves out a fold at a time. None keeps each apart.
    priors : sequence of str, optional
        The priors and Potentials that `az.psense` may scale. By default those of `prior_sensitivity`.
    """
    context, groups = model_of(trace, model), {}
    if folds is not None and folds < 2:
        raise ValueError(f"folds must be at least 2, or None, not {folds}")
    for rv in context.observed_RVs:
        program = DrawProgram(trace, context, [pm.logp(rv, context.rvs_to_values[rv])])
        shape = program(next(program.draws(1)))[0].shape
        if folds and (size := int(np.prod(shape))) > folds:
            fold = np.arange(size) % folds
            values = np.array([np.bincount(fold, program(each)[0].ravel()) for each in program.draws()])
            dims = ("fold",)
        else:
            values, dims = (
                program.collect(dtype=np.float32)[0],
                observations(trace, context, rv).dims[: len(shape)],
            )
        groups[rv.name] = ("chain", "draw", *dims), values.reshape(*program.shape, *values.shape[1:])
    trace["log_prior"] = log_prior = log_priors(trace, context, priors)
    trace["log_likelihood"] = xr.Dataset(groups, log_prior.coords)
    return trace
