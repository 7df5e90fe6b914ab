"""Add to a trace what it needs to be read, redrawn and trusted without its model."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...models.perfusion.excursion import excursion_of, prior_probability
from ...models.perfusion.parts import Origin, fitted_signal
from ...models.perfusion.priors import describe_priors
from ..draws import DrawProgram
from ..graph.density import Density
from ..stopping import Verdict
from ..version import FORMAT_VERSION
from .relative import divide_by_healthy_level

FITTED_DRAWS = 40
POSSIBLE_FLOW = (0.1, 6.0)  # mL/min/g, as a wall's mean: from under an infarct's to over any stress response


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
    if "lesion_tilt" in model.named_vars:
        attrs["lesion_prior_probability"] = prior_probability(model)
        attrs["lesion_deficit"] = excursion_of(model).op.deficit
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
    if origin and "mbf" in posterior and not origin.study.relative_because:
        mean = float(posterior["mbf"].mean())
        if not POSSIBLE_FLOW[0] <= mean <= POSSIBLE_FLOW[1]:
            withhold_absolute(
                trace,
                f"The wall's mean flow came out at {mean:.2g} mL/min/g, which no living heart has. Check the "
                "input function's unit, the frame times, and that the signal is linear.",
            )
    if origin and (fitted := fitted_signal(model)) is not None:
        trace["curves"] = _curves(trace, density, origin, fitted)


def withhold_absolute(trace: xr.DataTree, reason: str) -> None:
    """Make a described trace's flow relative."""
    posterior = trace["posterior"].to_dataset()
    unit = posterior.attrs["mbf_unit"]
    names = [str(name) for name, values in posterior.items() if values.attrs.get("units") == unit]
    posterior = divide_by_healthy_level(posterior, posterior.attrs["flow"], names)
    for name in names:
        posterior[name].attrs["units"] = "relative"
    trace["posterior"] = posterior.assign_attrs(mbf_unit="relative", relative_because=reason)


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
