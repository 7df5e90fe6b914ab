"""Add to a trace what it needs to be read, redrawn and trusted without its model."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...models.perfusion.mrf import neighbours
from ...models.perfusion.parts import Origin
from ...models.perfusion.priors import describe_priors
from ..draws import DrawProgram, find_tensor
from ..graph.density import Density
from ..graph.target import Target
from ..stopping import Verdict
from .presence import lesion_present, prior_probability

FORMAT_VERSION = 1
FITTED_DRAWS = 40


def describe(
    trace: xr.DataTree,
    density: Density,
    plan: pd.DataFrame,
    origin: Origin | None,
    verdict: Verdict | None,
    seconds: float,
) -> None:
    model, posterior = density.model, trace["posterior"].to_dataset()
    attrs: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "sampling_s": seconds,
        "step_plan": json.dumps(plan.to_dict("index")),
        "priors": json.dumps(describe_priors(model)),
    }
    if verdict:
        attrs |= {"mbf_max_rhat": verdict.max_rhat, "mbf_min_ess": verdict.min_ess}
        attrs |= {"converged": int(not verdict.faults), "convergence": str(verdict)}
    if "lesion_depth" in posterior and "label" in posterior:
        target = Target(density)
        edges = neighbours(origin.study.pixels)[0] if origin else target.neighbours.edges
        posterior["lesion_present"] = (
            ("chain", "draw"),
            lesion_present(posterior["label"].values, edges).astype("int8"),
        )
        attrs["lesion_prior_probability"] = prior_probability(target, np.random.default_rng(0))
    if origin:
        kinetics, reason = origin.kinetics, origin.study.relative_because
        relative = posterior.attrs.get("relative_variables", "").split()
        for name in {*kinetics.parameters, *kinetics.units} & set(posterior):
            posterior[name].attrs["units"] = "relative" if name in relative else kinetics.unit_of(name)
        attrs |= {
            "flow": kinetics.flow,
            "mbf_unit": "relative" if reason else kinetics.unit_of(kinetics.flow),
        }
        attrs |= {"kinetics": kinetics.name, "kinetic_constants": json.dumps(dict(kinetics.constants))}
        attrs |= {"relative_because": reason} if reason else {}
    trace["posterior"] = posterior.assign_attrs(attrs)
    if origin and (fitted := find_tensor(model, "fitted")) is not None:
        trace["curves"] = _curves(trace, density, origin, fitted)


def _curves(trace: xr.DataTree, density: Density, origin: Origin, fitted: Any) -> xr.Dataset:
    """The measured and the mean fitted curves, in the scan's own unit, with where and when they were taken."""
    model, study = density.model, origin.study
    curves = {"signal": model["curves"].eval(mode="FAST_COMPILE")}
    if all(rv.name in trace["posterior"] for rv in model.free_RVs):
        curves["fitted"] = (
            DrawProgram(trace, model, [fitted]).collect(FITTED_DRAWS, np.float32)[0].mean(axis=0)
        )
    return xr.Dataset(
        {name: (("pixel", "frame"), values * origin.scale) for name, values in curves.items()},
        coords={
            "x": ("pixel", study.pixels[:, 0]),
            "y": ("pixel", study.pixels[:, 1]),
            "time": ("frame", study.times),
        },
    )
