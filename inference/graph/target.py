"""A model as the moves see it: each variable's role, and the programs that the moves call."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Variable

from ..tape import Program
from .conjugate import conjugate_draws
from .density import Density, gradients, total
from .neighbours import Neighbours
from .parameters import location_and_scale, read_parameters
from .roles import Roles


@dataclass
class Evaluation:
    """The density at one state: in all, by pixel, and the (feature, pixel) values that the edges read."""

    logp: float
    per_pixel: np.ndarray
    features: np.ndarray


class Target:
    """The moves change the `free` variables, by default all, and hold the rest fixed. `Roles` explains the lists.

    Attributes
    ----------
    shared : list
        The fields and then the small slice-level variables.
    variables : list
        Those that some move takes.
    conditions_at : array
        Where the state has all else on which pixels depend, such as the labels and the noise.
    """

    def __init__(
        self, density: Density, free: Collection[Variable] | None = None, *, conjugate: bool = True
    ) -> None:
        self.density, self.pixel_count = density, density.pixel_count
        self.neighbours = Neighbours(density, density.edge_terms)
        self._value = density.program([density.logp, density.per_pixel, *self.neighbours.features])
        density.check_against_model(self._value(density.start)[0])

        free = [value for value in density.variables if free is None or value in free]
        self.parameters = read_parameters(density)
        self.conjugates = conjugate_draws(density, self.parameters, self._value, free) if conjugate else []
        exact = {value for draw in self.conjugates for value in draw.values}
        roles = Roles.of(density, self.parameters, free, exact)
        self.label, self.classes, self.local = roles.label, roles.classes, roles.local
        self.noise, self.spreads, self.fields = roles.noise, roles.spreads, roles.fields
        self.shared = roles.fields + roles.small
        taken = {*exact, *self.local, *self.noise, *self.spreads, *self.shared, self.label}
        self.variables = [value for value in free if value in taken]

        self.local_at, self.shared_at = density.rows_at(self.local), density.indices(self.shared)
        self.field_size = len(density.indices(self.fields))
        self.label_at = slice(0, 0)
        if self.label is not None:
            self.label_at = slice(first := density.positions[self.label].item(0), first + self.pixel_count)
        parents = frozenset().union(*(term.parents for term in density.terms if term.reach))
        self.conditions_at = density.indices(
            v for v in density.variables if v in parents and v not in self.local + self.shared
        )
        self._pixel_of = np.zeros(len(density.start), int)
        self._pixel_of[density.rows_at(density.pixel_variables)] = np.arange(self.pixel_count)
        self.mixed_parents = frozenset().union(*(term.parents for term in density.mixed_terms))

        by_variable = gradients(density.logp, self.local + self.shared)
        by_row = [density.rows(value, slope) for value, slope in zip(self.local, by_variable, strict=False)]
        self._gradient = density.program(by_row + by_variable[len(by_row) :])
        slice_logp = total(term.value for term in density.global_terms)
        self.slice_gradient = density.program(gradients(slice_logp, self.shared))
        self.mixed_logp = density.program([total(term.value for term in density.mixed_terms)])

    def labels(self, state: np.ndarray) -> np.ndarray:
        """As integers; all 0 in a model without labels."""
        return np.zeros(self.pixel_count, int) if self.label is None else state[self.label_at].astype(int)

    def noise_precision(self, state: np.ndarray) -> np.ndarray:
        """Each pixel's, up to a constant. It depends on no local or shared variable, and may be just 1."""
        if self._noise_scale is None:
            return np.ones(self.pixel_count)
        state = state.copy()
        state[self.shared_at] = self.density.start[self.shared_at]
        return self._noise_scale(state) ** -2

    def keep_pixels(self, candidate: np.ndarray, state: np.ndarray, kept: np.ndarray) -> None:
        """Put back the `kept` pixels of `state`, into a candidate that differs from it only in pixels."""
        np.copyto(candidate, state, where=kept[self._pixel_of])

    def evaluate(self, state: np.ndarray) -> Evaluation:
        result = self._value(state)
        rows = result[1:].reshape(-1, self.pixel_count).copy()
        return Evaluation(result[0], rows[0], rows[1:])

    def gradient(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In the (row, pixel) local and in the shared variables, valid until the next call."""
        result, split = self._gradient(state), self.local_at.size
        return result[:split].reshape(self.local_at.shape), result[split:]

    @cached_property
    def _noise_scale(self) -> Program | None:
        density = self.density
        fits = (
            location_and_scale(self.parameters, rv)
            for rv in density.model.observed_RVs
            if rv in density.logps
        )
        for _, scale in filter(None, fits):
            reach = density.locality.reach(scale)
            if (
                self.local
                and reach
                and reach.is_pixel
                and not density.locality.parents(scale) & set(self.local)
            ):
                first = tuple(slice(None) if axis == reach.axis else 0 for axis in range(scale.ndim))
                return density.program([scale[first]])
        return None
