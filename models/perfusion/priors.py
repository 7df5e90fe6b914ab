"""Named priors that a user can replace."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import MeasurableOp
from pymc.printing import str_for_dist, str_for_potential_or_deterministic
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable

type Prior = TensorVariable | Callable[..., TensorVariable]


class Priors:
    """Declares a model's variables, each from the user's prior if there is one and else from the default.

    A prior is an unnamed distribution, such as ``pm.HalfNormal.dist(0.3)``, or a function that returns one.
    The function runs inside the model, so it can declare hyperpriors of its own. A pixel parameter's
    function may take `mu` and `sigma`, its location and spread from the level above.
    """

    def __init__(self, edits: Mapping[str, Prior] | None = None) -> None:
        self._edits = dict(edits or {})
        self._names: list[str] = []

    def has_any(self, *names: str) -> bool:
        """Whether the user gave a prior for any of these optional variables."""
        self._names += names
        return any(name in self._edits for name in names)

    def declare(self, name: str, default: Prior, dims: str | None = None, **parents: Any) -> TensorVariable:
        """Add the variable `name` to the current model."""
        prior = self.distribution(name, default, dims, **parents)
        return pm.modelcontext(None).register_rv(prior, name, dims=(dims,) if dims else None)

    def distribution(self, name: str, default: Prior, dims: str | None, **parents: Any) -> TensorVariable:
        """The prior for `name`, not yet in the model."""
        self._names.append(name)
        prior = self._edits.get(name, default)
        if not isinstance(prior, TensorVariable) and callable(prior):
            wanted = inspect.signature(prior).parameters
            if unknown := [key for key, p in wanted.items() if key not in parents and p.default is p.empty]:
                offered = ", ".join(parents) or "no arguments"
                raise ValueError(f"The prior for {name!r} asks for {unknown[0]!r}, but gets {offered}")
            prior = prior(**{key: value for key, value in parents.items() if key in wanted})
        require_distribution(name, prior)
        return change_dist_size(prior, (pm.modelcontext(None).dim_lengths[dims],) if dims else ())

    def declare_scale(self, name: str, variance: Prior, dims: str | None = None) -> Any:
        """A standard deviation, with its prior on ``{name}_variance`` or, if the user gave one, ``{name}_sd``."""
        as_sd, as_variance = f"{name}_sd", f"{name}_variance"
        if as_sd in self._edits and as_variance in self._edits:
            raise ValueError(f"Give a prior for {as_sd!r} or for {as_variance!r}, not both")
        if as_sd in self._edits:
            self._names.append(as_variance)
            return self.declare(as_sd, variance, dims)
        self._names.append(as_sd)
        return pt.sqrt(self.declare(as_variance, variance, dims))

    def check_all_used(self) -> None:
        """Refuse a prior that named no variable, since ignoring it would mislead."""
        for name in self._edits:
            if name not in self._names:
                hint = "".join(
                    f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, self._names, 1)
                )
                raise ValueError(
                    f"No prior is called {name!r}.{hint} Valid names: {', '.join(sorted(set(self._names)))}"
                )


def require_distribution(name: str, prior: Any) -> None:
    """Check that `prior` is an unnamed distribution whose random parameters all belong to the model."""
    model = pm.modelcontext(None)
    if not _is_random(prior) or prior in model.basic_RVs:
        raise TypeError(
            f"The prior for {name!r} must be an unnamed distribution, such as pm.Normal.dist(0, 1)"
        )
    if isinstance(prior.owner.op, pm.Mixture | pm.Censored):  # these take unnamed components by design
        return
    for parent in ancestors(prior.owner.inputs, blockers=model.basic_RVs):
        if _is_random(parent) and parent not in model.basic_RVs:
            raise ValueError(
                f"The prior for {name!r} has a random parameter that is not in this model. Name it inside a "
                "function: lambda: pm.Normal.dist(pm.Normal('centre'), 1)"
            )


def _is_random(value: Any) -> bool:
    return (
        isinstance(value, TensorVariable)
        and value.owner is not None
        and isinstance(value.owner.op, MeasurableOp)
    )


def describe_priors(model: pm.Model) -> dict[str, str]:
    """Every prior, the likelihood, each Potential and each MRF temperature, as the model's graph has them."""
    named = set(model.named_vars.values())
    lines = [str_for_dist(rv, named_vars=named) for rv in model.basic_RVs]
    lines += [
        str_for_potential_or_deterministic(p, dist_name="Potential", named_vars=named)
        for p in model.potentials
    ]
    described = {
        var.name: line.split(" ~ ", 1)[-1]
        for var, line in zip(model.basic_RVs + model.potentials, lines, strict=True)
    }
    scalars = [data for data in model.data_vars if data.ndim == 0 and data.name.startswith("T_")]
    return described | {
        data.name: f"{float(np.asarray(data.eval(mode='FAST_COMPILE'))):g}" for data in scalars
    }
