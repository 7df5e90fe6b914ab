"""Show which move samples which variable, and why."""

from collections.abc import Iterator

import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable

from ..graph.density import Density
from ..graph.target import LARGEST_BLOCK, Target


def step_plan(model: pm.Model | None = None) -> pd.DataFrame:
    """The step for each free variable of a model, with the reason that the graph gives for it."""
    return plan_of(Target(Density(pm.modelcontext(model))))  # pyright: ignore[reportArgumentType]


def plan_of(target: Target) -> pd.DataFrame:
    density = target.density
    rows = {}
    for value in density.model.value_vars:
        steps = list(_steps(target, value)) or [("PyMC's default", _why_left(target, value))]
        mixed = dict.fromkeys(str(term.factor.name) for term in density.mixed_terms if value in term.parents)
        if mixed and value in [*target.local, *target.noise, target.label]:
            steps.append(("", f"each sweep is accepted as a whole against {', '.join(mixed)}"))
        rows[density.name_of(value)] = (
            " + ".join(step for step, _ in steps if step),
            "; ".join(why for _, why in steps),
        )
    return pd.DataFrame.from_dict(rows, orient="index", columns=["step", "why"]).rename_axis("variable")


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
    elif value in target.shared:
        yield "joint HMC", "pixels depend on it, so they are carried along"
    elif value in target.upper:
        yield "slice", "no pixel depends on it directly, and it has no conjugate form"


def _why_left(target: Target, value: Variable) -> str:
    if value.type.dtype.startswith("float"):
        return f"it has over {LARGEST_BLOCK} elements, but its dims are not just 'pixel'"
    return "it is discrete, and not the first Bernoulli or Categorical variable with dims 'pixel'"
