"""Show which move samples which variable, and why."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable

from ..graph.density import Density, building_graphs
from ..graph.roles import without_fields
from ..graph.target import Target
from .joint_hmc import JointHMC
from .perfusion import PerfusionStep, gauges_for


def step_for(density: Density) -> Any:
    """The step that `sample` uses. PyMC assigns its own to the variables that this one leaves."""
    if sorted_density := _by_pixels(density):
        return PerfusionStep(density.model, density=sorted_density)
    if not density.model.continuous_value_vars:
        raise ValueError(
            "The model has no continuous variable and no array of labels; sample it with pm.sample"
        )
    return JointHMC(density.model.continuous_value_vars, model=density.model, density=density)


def step_plan(model: pm.Model | None = None) -> pd.DataFrame:
    """The step for each free variable of a model, with the reason that the graph gives for it."""
    with building_graphs():
        density = Density(pm.modelcontext(model))  # pyright: ignore[reportArgumentType]
        if sorted_density := _by_pixels(density):
            return _pixel_plan(gauges_for(sorted_density, density.variables).target)
        return _joint_plan(density)


def _by_pixels(density: Density) -> Density | None:
    """The density sorted by its pixels' own variables, or else by an array of labels, if it has either."""
    if without_fields(density).pixel_variables:
        return density
    rvs = density.model.values_to_rvs
    labels = [v for v in density.variables if density.positions[v].size > 1 and density.class_count(rvs[v])]
    return density.with_pixel_variables(labels[:1]) if labels else None


def plan_of(step: Any, density: Density) -> pd.DataFrame:
    return _pixel_plan(step.target) if isinstance(step, PerfusionStep) else _joint_plan(density)


def _joint_plan(density: Density) -> pd.DataFrame:
    model = density.model
    ours, theirs = ("joint HMC", "it is continuous"), ("PyMC's default", "it is discrete")
    return _table(
        {density.name_of(v): theirs if v in model.discrete_value_vars else ours for v in model.value_vars}
    )


def summary_of(plan: pd.DataFrame) -> str:
    """A line for each step, with the first few of its variables."""
    lines = []
    for step, names in plan.groupby("step", sort=False).groups.items():
        more = f" and {len(names) - 4} more" if len(names) > 4 else ""
        lines.append(f"{step}: {', '.join(map(str, names[:4]))}{more}")
    return "\n".join(lines)


def _table(rows: dict[str, tuple[str, str]]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(rows, orient="index", columns=["step", "why"]).rename_axis("variable")


def _pixel_plan(target: Target) -> pd.DataFrame:
    density = target.density
    rows = {}
    for value in density.model.value_vars:
        steps = list(_steps(target, value)) or [("PyMC's default", _why_left(target, value))]
        mixed = dict.fromkeys(str(term.factor.name) for term in density.mixed_terms if value in term.parents)
        if mixed and value in [*target.local, *target.noise, *target.spreads, target.label]:
            steps.append(("", f"each sweep is accepted as a whole against {', '.join(mixed)}"))
        rows[density.name_of(value)] = (
            " + ".join(step for step, _ in steps if step),
            "; ".join(why for _, why in steps),
        )
    return _table(rows)


def _steps(target: Target, value: Variable) -> Iterator[tuple[str, str]]:
    for form in (form for draw in target.conjugates for form in draw.forms if form.value is value):
        family = {0: "normal", -1: "inverse gamma", 1: "gamma"}[form.sign]
        children = ", ".join(sorted(str(child.name) for child in form.children))
        accepted = "".join(sorted(f", accepted against {potential.name}" for potential in form.potentials))
        yield (
            f"conjugate {family}",
            f"its prior is conjugate for {children}, which model.logp confirms{accepted}",
        )
    if value is target.label:
        yield "Gibbs", "a discrete value per pixel"
        if target.neighbours.edges.size:
            yield "region moves", "edge terms tie neighbours together"
    elif value in target.local:
        yield "pixel Metropolis" + " + joint HMC" * bool(target.shared), "a continuous value per pixel"
    elif value in target.noise:
        yield "random-walk Metropolis", "it sets only a pixel's noise, and has no conjugate form"
    elif value in target.spreads:
        yield "random-walk Metropolis", "it sets only a pixel's own prior, so the pixel is carried along"
    elif value in target.fields:
        yield "joint HMC", "it is a field, and the pixels are carried along"
    elif value in target.shared:
        yield "joint HMC", "it is slice-level, and the pixels are carried along"


def _why_left(target: Target, value: Variable) -> str:
    if value.type.dtype.startswith("float"):
        return "it is too large for the joint move, and is not each pixel's own"
    return "it is discrete, and not the first Bernoulli or Categorical variable with dims 'pixel'"
