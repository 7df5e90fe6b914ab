"""A model's log density, sorted into terms by the pixels that they involve."""

import gc
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes, reseed_rngs
from pytensor.configdefaults import config
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.math import All

from ...models.perfusion.mrf import TEMPERATURES, random_temperature_message
from ..tape import Program, Reference, Translator, unflatten
from .locality import Locality, Reach


@dataclass(frozen=True)
class Term:
    """Part of one of the model's factors. `parents` are the value variables that it depends on."""

    factor: Variable
    value: Any
    reach: Reach | None
    parents: frozenset[Variable]


@contextmanager
def building_graphs() -> Generator[None]:
    """Graphs are many small objects: collecting cycles and noting their origins would take a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        with config.change_flags(traceback__limit=0):
            yield
    finally:
        if was_on:
            gc.enable()


def total(values: Iterable[Any]) -> Any:
    return reduce(add, (value.sum() for value in values), pt.constant(np.float64(0)))


def gradients(cost: Any, values: list[Variable]) -> list[Any]:
    return list(pt.grad(cost, values, disconnected_inputs="ignore")) if values else []  # pyright: ignore


class Density:
    """The terms of `model.logp`, and the flat state vector that programs over them take.

    Attributes
    ----------
    pixel_variables : list
        The value variables with one element per pixel. They lead the state, one row each. Without any,
        every term is global.
    pixel_terms, edge_terms, mixed_terms, global_terms : list of Term
        Those that involve one pixel, a pair, any other set of pixels, and none.
    """

    def __init__(
        self, model: pm.Model, factors: Sequence[Variable] | None = None, held_out: np.ndarray | None = None
    ) -> None:
        _refuse_missing_constants(model)
        self.model, self.is_partial = model, factors is not None or held_out is not None
        start = _initial_point(model)
        self.pixel_variables = [
            value
            for value in model.value_vars
            if tuple(model.named_vars_to_dims.get(self.name_of(value), ())) == ("pixel",)
            and start[value.name].shape == (len(model.coords["pixel"] or ()) or len(start[value.name]),)
        ]
        self.variables = self.pixel_variables + [v for v in model.value_vars if v not in self.pixel_variables]
        self.pixel_count = len(start[self.pixel_variables[0].name]) if self.pixel_variables else 0
        self.shapes = [start[value.name].shape for value in self.variables]
        self.edge_weight = pt.dscalar("edge_weight")  # 1, except while the pixels' own curvature is measured
        self.start = self.flatten(start)
        self.positions = dict(
            zip(self.variables, unflatten(np.arange(len(self.start)), self.shapes), strict=True)
        )
        self.point = {value: start[value.name] for value in self.variables} | {self.edge_weight: np.ones(())}
        self.translator = Translator(self.point)
        self.locality = Locality(self.translator, self.pixel_variables)

        factors = list(model.basic_RVs + model.potentials if factors is None else factors)
        self.logps: dict[Any, Any] = dict(zip(factors, model.logp(factors, sum=False), strict=True))  # pyright: ignore
        self._weights = (
            {} if held_out is None else {rv: self._mask(rv, held_out) for rv in model.observed_RVs}
        )
        self.logps |= {rv: self.logps[rv] * weight for rv, weight in self._weights.items()}
        self.terms = [term for factor, logp in self.logps.items() for term in self._split(factor, logp)]
        self.pixel_terms = [term for term in self.terms if term.reach and term.reach.is_pixel]
        self.edge_terms = [term for term in self.terms if term.reach and term.reach.is_edge]
        self.mixed_terms = [t for t in self.terms if t.reach and not (t.reach.is_pixel or t.reach.is_edge)]
        self.global_terms = [term for term in self.terms if not term.reach]
        self.per_pixel = reduce(add, map(along_reach, self.pixel_terms), pt.zeros(self.pixel_count))
        self.logp = (
            total([self.per_pixel] if self.pixel_terms else [])
            + self.edge_weight * total(term.value for term in self.edge_terms)
            + total(term.value for term in self.mixed_terms + self.global_terms)
        )

    def name_of(self, value: Variable) -> str:
        return self.model.values_to_rvs[value].name

    def class_count(self, rv: Variable) -> int:
        """How many values a label takes, or 0 if the variable is neither Bernoulli nor Categorical."""
        if isinstance(rv.owner.op, pm.Categorical):
            (probabilities,) = self.model.replace_rvs_by_values(rv.owner.op.dist_params(rv.owner))
            return np.shape(self.translator.reference[probabilities])[-1]
        return 2 if isinstance(rv.owner.op, pm.Bernoulli) else 0

    def weight(self, factor: Variable) -> Any:
        """What each element's log density is multiplied by: 0 for the observations of a held-out pixel."""
        return self._weights.get(factor, 1.0)

    def program(self, outputs: Sequence[Any]) -> Program:
        return Program(self.translator, outputs)

    def program_with(self, extra: Mapping[Variable, np.ndarray], outputs: Sequence[Any]) -> Program:
        """A program that takes more inputs after the state."""
        return Program(Translator(self.point | dict(extra)), outputs)

    def flatten(self, point: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([*(point[value.name] for value in self.variables), 1.0], axis=None, dtype=float)

    def unflatten(self, state: np.ndarray) -> dict[str, np.ndarray]:
        parts = zip(self.variables, unflatten(state, self.shapes), strict=True)
        return {value.name: part.astype(value.type.dtype) for value, part in parts}

    def indices(self, values: Iterable[Variable]) -> np.ndarray:
        return np.concatenate([np.zeros(0, int), *(self.positions[value].ravel() for value in values)])

    def terms_of(self, value: Variable) -> list[Term]:
        return [term for term in self.terms if value in term.parents]

    def check_against_model(self, computed: float) -> None:
        """Compare a program's density at the start with `model.logp`, as PyTensor's own Ops evaluate it."""
        logps = {
            factor.name: float(np.sum(self.translator.reference[logp])) for factor, logp in self.logps.items()
        }
        if bad := [name for name, logp in logps.items() if not np.isfinite(logp)]:
            raise ValueError(
                f"The log density of {', '.join(bad)} is not finite at the model's initial point"
            )
        if not np.isclose(computed, sum(logps.values()), rtol=1e-9):
            raise ValueError("The fast steps cannot reproduce this model's logp; sample it with pm.sample")

    def _mask(self, rv: Variable, held_out: np.ndarray) -> np.ndarray:
        dims = tuple(self.model.named_vars_to_dims.get(rv.name, ()))
        reach = self.locality.reach(self.logps[rv])
        if not self.pixel_variables and "pixel" in dims and self.logps[rv].ndim == len(dims):
            reach = Reach(dims.index("pixel"))
        shape = np.shape(self.translator.reference[self.logps[rv]])
        if not (reach and reach.is_pixel) or np.shape(held_out) != (shape[reach.axis],):
            raise ValueError(
                f"held_out needs one boolean per pixel, and {rv.name} must treat pixels separately"
            )
        return np.expand_dims(
            1.0 - np.asarray(held_out, bool), tuple(a for a in range(self.logps[rv].ndim) if a != reach.axis)
        )

    def _split(self, factor: Variable, logp: Any) -> Iterator[Term]:
        checks = [
            v.owner for v in ancestors([logp]) if v.owner and isinstance(v.owner.op, CheckParameterValue)
        ]
        # A sigma that is not positive gives NaN, which every step rejects, so that check is not worth a pass.
        conditions = [
            c for check in checks if check.op.msg != "sigma > 0" for c in _conditions(check.inputs[1:])
        ]
        guards: list[Any] = [
            pt.switch(condition, 0.0, -np.inf) for condition in conditions if self.locality.parents(condition)
        ]
        for value in (*self.locality.terms(logp), *guards):
            yield Term(factor, value, self.locality.reach(value), self.locality.parents(value))


def along_reach(term: Term) -> Any:
    """The term as a vector, with one element per pixel or edge."""
    assert term.reach
    others = [axis for axis in range(term.value.ndim) if axis != term.reach.axis]
    return term.value.sum(others) if others else term.value


def _initial_point(model: pm.Model) -> dict[str, np.ndarray]:
    """`model.initial_point`, without compiling it."""
    expressions = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    expressions, reference = replace_rng_nodes(expressions), Reference({})
    reseed_rngs(find_rng_nodes(expressions), 0)
    values = (model.rvs_to_values[rv] for rv in model.free_RVs)
    return {value.name: np.asarray(reference[part]) for value, part in zip(values, expressions, strict=True)}


def _conditions(values: Sequence[Variable]) -> Iterator[Variable]:
    for value in values:
        if value.owner and isinstance(value.owner.op, ScalarFromTensor | All | MakeVector):
            yield from _conditions(value.owner.inputs)
        else:
            yield value


def _refuse_missing_constants(model: pm.Model) -> None:
    for name in TEMPERATURES:
        if name in model.named_vars and set(ancestors([model[name]])) & set(model.free_RVs):
            raise ValueError(random_temperature_message(name))
    for label in (
        rv for rv in model.free_RVs if rv.name in ("label", "tissue") and "label_mrf" in model.named_vars
    ):
        if set(ancestors(label.owner.inputs)) & set(model.free_RVs):
            raise ValueError(
                f"The prior of {label.name} cannot have a random parameter: under the label MRF, its normalising "
                "constant is unknown, so the posterior would be wrong."
            )
