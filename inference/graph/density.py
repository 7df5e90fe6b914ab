"""A model's log density, sorted into terms by the pixels that they involve.

A pixel is any site with variables of its own: a pixel of the wall or of an image, or a group in a hierarchy.
"""

import copy
import gc
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.utils import CheckParameterValue, ParameterValueError
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes, reseed_rngs
from pytensor.configdefaults import config
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.math import All

from ...models.perfusion.mrf import refuse_missing_constants
from ..tape import Backend, Program, Reference, Translator, unflatten
from .locality import Locality, Reach
from .valued import Valued

MOST_ROWS = 8  # values per pixel in one variable; each pixel's are factorised together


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

    Parameters
    ----------
    factors : sequence of model variables, optional
        Keep only these distributions and Potentials, such as the prior's.
    held_out : (pixel,) boolean array, optional
        Pixels whose observations are left out.
    backend : "tape" or "pytensor"
        What evaluates the programs.

    Attributes
    ----------
    pixel_variables : list
        The value variables with an element or a few per pixel. Without any, every term is global.
    pixel_terms, edge_terms, mixed_terms, global_terms : list of Term
        Those that involve one pixel, a pair, any other set of pixels, and none.
    """

    def __init__(
        self,
        model: pm.Model,
        factors: Sequence[Variable] | None = None,
        held_out: np.ndarray | None = None,
        backend: Backend = "tape",
    ) -> None:
        refuse_missing_constants(model)
        self.model, self.is_partial = model, factors is not None or held_out is not None
        start = _initial_point(model)
        self.variables = list(model.value_vars)
        self.shapes = [start[value.name].shape for value in self.variables]
        self.edge_weight = pt.dscalar("edge_weight")  # 1, except while the pixels' own curvature is measured
        self.start = self.flatten(start)
        self.positions = dict(
            zip(self.variables, unflatten(np.arange(len(self.start)), self.shapes), strict=True)
        )
        self.point = {value: start[value.name] for value in self.variables} | {self.edge_weight: np.ones(())}
        self.translator = Translator(self.point, backend=backend)

        factors = list(model.basic_RVs + model.potentials if factors is None else factors)
        self.valued = Valued(model)
        self.logps: dict[Any, Any] = dict(zip(factors, self.valued.logps(factors), strict=True))
        self._weights = (
            {} if held_out is None else {rv: self._mask(rv, held_out) for rv in model.observed_RVs}
        )
        self.logps |= {rv: self.logps[rv] * weight for rv, weight in self._weights.items()}
        self._sort(self._with_pixel_dim())
        if backend == "tape" and not self._agrees(self.program([self.logp])(self.start)[0]):
            self.translator.notice("the tape does not reproduce its density")
            self.translator.backend = "pytensor"

    def with_pixel_variables(self, values: Sequence[Variable]) -> "Density":
        """The same density and state, sorted by these variables' elements instead."""
        other = copy.copy(self)
        other._sort(values)
        return other

    def without(self, factors: Collection[Variable]) -> "Density":
        """The product of the other factors, over the same state."""
        other = copy.copy(self)
        other.logps = {factor: logp for factor, logp in self.logps.items() if factor not in factors}
        other._sort(self.pixel_variables)
        return other

    def name_of(self, value: Variable) -> str:
        return self.model.values_to_rvs[value].name

    def class_count(self, rv: Variable) -> int:
        """How many values a label takes, or 0 if the variable is neither Bernoulli nor Categorical."""
        if isinstance(rv.owner.op, pm.Categorical):
            (probabilities,) = self.valued(rv.owner.op.dist_params(rv.owner))
            return np.shape(self.translator.reference[probabilities])[-1]
        return 2 if isinstance(rv.owner.op, pm.Bernoulli) else getattr(rv.owner.op, "classes", 0)  # Potts

    def weight(self, factor: Variable) -> Any:
        """What each element's log density is multiplied by: 0 for the observations of a held-out pixel."""
        return self._weights.get(factor, 1.0)

    def program(self, outputs: Sequence[Any]) -> Program:
        return Program(self.translator, outputs)

    def program_with(self, extra: Mapping[Variable, np.ndarray], outputs: Sequence[Any]) -> Program:
        """A program that takes more inputs after the state."""
        return Program(self.translator.with_inputs(extra), outputs)

    def flatten(self, point: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([*(point[value.name] for value in self.variables), 1.0], axis=None, dtype=float)

    def unflatten(self, state: np.ndarray) -> dict[str, np.ndarray]:
        parts = zip(self.variables, unflatten(state, self.shapes), strict=True)
        return {value.name: part.astype(value.type.dtype) for value, part in parts}

    def indices(self, values: Iterable[Variable]) -> np.ndarray:
        return np.concatenate([np.zeros(0, int), *(self.positions[value].ravel() for value in values)])

    def pixel_axis(self, value: Variable) -> int | None:
        """The axis of a variable that the dim ``pixel`` names. Without one, each element is a pixel."""
        dims = tuple(self.model.named_vars_to_dims.get(self.name_of(value), ()))
        return dims.index("pixel") if "pixel" in dims and len(dims) == value.type.ndim <= 2 else None

    def rows(self, value: Variable, tensor: Any) -> Any:
        """An array or tensor of a pixel variable's shape, as (row, pixel)."""
        if value.type.ndim == 2 and (axis := self.pixel_axis(value)) is not None:
            return tensor if axis else tensor.T
        return tensor[None] if value.type.ndim == 1 else tensor.reshape((1, -1))

    def rows_at(self, values: Iterable[Variable]) -> np.ndarray:
        """(row, pixel): where some pixel variables lie in the state."""
        rows = (self.rows(value, self.positions[value]) for value in values)
        return np.concatenate([np.zeros((0, self.pixel_count), int), *rows])

    def terms_of(self, value: Variable) -> list[Term]:
        return [term for term in self.terms if value in term.parents]

    def check_against_model(self, computed: float) -> None:
        """Compare a program's density at the start with `model.logp`, as PyTensor's own Ops evaluate it."""
        if not self._agrees(computed):
            raise ValueError("The fast steps cannot reproduce this model's logp; sample it with pm.sample")

    def _agrees(self, computed: float) -> bool:
        logps = {}
        for factor, logp in self.logps.items():
            try:
                logps[factor.name] = float(np.sum(self.translator.reference[logp]))
            except ParameterValueError as error:
                raise ValueError(f"{factor.name} has an invalid parameter: it needs {error}") from None
        if bad := [name for name, logp in logps.items() if not np.isfinite(logp)]:
            raise ValueError(
                f"The log density of {', '.join(bad)} is not finite at the model's initial point"
            )
        return bool(np.isclose(computed, sum(logps.values()), rtol=1e-9))

    def _with_pixel_dim(self) -> list[Variable]:
        """The variables that have the dim ``pixel``, and any vector as long as those."""
        dims, named = self.model.named_vars_to_dims, []
        for value in self.variables:
            if (axis := self.pixel_axis(value)) is not None:
                at = self.positions[value]
                count = int(self.translator.reference[self.model.dim_lengths["pixel"]])
                named += [value] * (at.shape[axis] == count and at.size <= MOST_ROWS * count)
        shapes = {self.rows(value, self.positions[value]).shape[1:] for value in named}
        return [
            value
            for value in self.variables
            if value in named or (self.positions[value].shape in shapes and self.name_of(value) not in dims)
        ]

    def _sort(self, pixel_variables: Sequence[Variable]) -> None:
        self.pixel_variables = list(pixel_variables)
        self.untied: Density | None = None  # what `roles.without_fields` has found
        self.pixel_count = max((self.rows(v, self.positions[v]).shape[1] for v in pixel_variables), default=0)
        self.locality = Locality(
            self.translator, {value: self.pixel_axis(value) for value in pixel_variables}
        )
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

    def _mask(self, rv: Variable, held_out: np.ndarray) -> np.ndarray:
        dims = tuple(self.model.named_vars_to_dims.get(rv.name, ()))
        shape = np.shape(self.translator.reference[self.logps[rv]])
        if "pixel" in dims and len(shape) == len(dims):
            axis = dims.index("pixel")
        else:
            locality = Locality(self.translator, {v: self.pixel_axis(v) for v in self._with_pixel_dim()})
            reach = locality.reach(self.logps[rv])
            axis = reach.axis if reach and reach.is_pixel else None
        if axis is None or np.shape(held_out) != (shape[axis],):
            raise ValueError(
                f"held_out needs one boolean per pixel, and {rv.name} must treat pixels separately"
            )
        return np.expand_dims(1.0 - np.asarray(held_out, bool), tuple(set(range(len(shape))) - {axis}))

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
