"""Give each variable of a model its role in the sampler, and build the programs that the moves call."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ..laplace.curvature import Curvature
from .conjugate import conjugate_draws
from .density import Density, gradients, total
from .neighbours import Neighbours
from .parameters import Parameters, gaussian_shape, location_and_scale, read_parameters

LARGEST_BLOCK = 400  # elements of one slice-level variable; the joint move factorises a dense matrix


@dataclass
class Evaluation:
    """The density at one state: in all, by pixel, and the (feature, pixel) values that the edges read."""

    logp: float
    per_pixel: np.ndarray
    features: np.ndarray


class Target:
    """A model as the moves see it.

    Attributes
    ----------
    label : value variable or None
        The discrete pixel variable, with `classes` values.
    local : list
        Continuous pixel variables that move together, such as the Fermi parameters and the baseline.
    noise : list
        Pixel variables that set only the likelihood's scale, and have no conjugate form.
    shared : list
        Slice-level variables on which pixels depend, such as class means, smooth fields and the delay.
    upper : list
        Slice-level variables on which no pixel depends, and which have no conjugate form.
    conditions : list
        All else on which pixels depend, such as the labels and the noise.
    direct : array
        The elements of `shared` that reach a pixel other than through its Gaussian prior.
    """

    def __init__(self, density: Density) -> None:
        if not density.pixel_variables:
            raise ValueError("The model has no free variable with dims='pixel'; sample it with pm.sample")
        self.density = density
        self.pixel_count = count = density.pixel_count
        self.neighbours = Neighbours(density, density.edge_terms)
        self._value = density.program([density.logp, density.per_pixel, *self.neighbours.features])
        density.check_against_model(self._value(density.start)[0])

        parameters = read_parameters(density.model)
        self.conjugates = conjugate_draws(density, parameters, self._value)
        fits = [
            location_and_scale(parameters, rv) for rv in density.model.observed_RVs if rv in density.logps
        ]
        self._assign_roles([pair for pair in fits if pair])
        self.local_at = density.indices(self.local).reshape(-1, count)
        self._local_rows = self.local_at[:, 0] // count
        self.shared_at = density.indices(self.shared)
        parents = frozenset().union(*(term.parents for term in density.terms if term.reach))
        self.conditions = [v for v in density.variables if v in parents and v not in self.local + self.shared]
        self.conditions_at, self.label_at = density.indices(self.conditions), slice(0, 0)
        if self.label is not None:
            self.label_at = slice(first := density.positions[self.label][0], first + count)

        self._gradient = density.program(gradients(density.logp, self.local + self.shared))
        slice_logp = total(term.value for term in density.global_terms)
        self.slice_logp = density.program([slice_logp])
        self.slice_gradient = density.program(gradients(slice_logp, self.shared))
        self.mixed_logp = density.program([total(term.value for term in density.mixed_terms)])
        self.mixed_parents = frozenset().union(*(term.parents for term in density.mixed_terms))
        carried = self._build_moments(parameters)
        self.curvature = Curvature(density, parameters, carried, self.local, self.shared)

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

    def local_values(self, state: np.ndarray) -> np.ndarray:
        """(variable, pixel), copied."""
        return self.pixel_rows(state)[self._local_rows]

    def set_local(self, state: np.ndarray, values: np.ndarray) -> None:
        self.pixel_rows(state)[self._local_rows] = values

    def pixel_rows(self, state: np.ndarray) -> np.ndarray:
        return state[: len(self.density.pixel_variables) * self.pixel_count].reshape(-1, self.pixel_count)

    def evaluate(self, state: np.ndarray) -> Evaluation:
        result = self._value(state)
        rows = result[1:].reshape(-1, self.pixel_count).copy()
        return Evaluation(result[0], rows[0], rows[1:])

    def gradient(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In the local and in the shared variables, valid until the next call."""
        result, split = self._gradient(state), self.local_at.size
        return result[:split].reshape(self.local_at.shape), result[split:]

    def moments(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The local variables' prior mean and precision, and the shared variables' prior precision."""
        result = self._moments(state).copy()
        mean, precision = result[: 2 * self.local_at.size].reshape(2, *self.local_at.shape)
        return mean, precision, result[2 * self.local_at.size :]

    def pull_back_moments(self, state: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
        """The gradient in the shared variables, given those in the (2, variable, pixel) mean and precision."""
        return self._moments_back(state, cotangents.ravel())

    def _assign_roles(self, fits: list[tuple[Any, Any]]) -> None:
        """`fits` are the location and the scale of each observed variable that has them."""
        density, parents = self.density, self.density.locality.parents
        spreads = frozenset().union(*(parents(scale) - parents(location) for location, scale in fits))
        exact = {value for draw in self.conjugates for value in draw.values}
        labels = [
            (value, k)
            for value in density.pixel_variables
            if (k := density.class_count(density.model.values_to_rvs[value]))
        ]
        self.label, self.classes = labels[0] if labels else (None, 1)
        self.local, self.noise, self.shared, self.upper = [], [], [], []
        for value in (value for value in density.variables if value.type.dtype.startswith("float")):
            if value in density.pixel_variables:
                (self.noise if value in spreads else self.local).extend([value] * (value not in exact))
            elif density.positions[value].size > LARGEST_BLOCK:
                continue
            elif any(term.reach for term in density.terms_of(value)):
                self.shared.append(value)
            elif value not in exact:
                self.upper.append(value)
        claimed = {*exact, *self.local, *self.noise, *self.shared, *self.upper, self.label}
        self.variables = [value for value in density.model.value_vars if value in claimed]

        self._noise_scale = None
        for _, scale in fits[:1]:
            if (
                (reach := density.locality.reach(scale))
                and reach.is_pixel
                and not parents(scale) & set(self.local)
            ):
                first = tuple(slice(None) if axis == reach.axis else 0 for axis in range(scale.ndim))
                self._noise_scale = density.program([scale[first]])

    def _build_moments(self, parameters: Parameters) -> set[Variable]:
        """Returns the local variables' priors that have a Gaussian shape."""
        density, locality = self.density, self.density.locality

        def shape_of(value: Variable, moving: list[Variable]) -> tuple[Any, Any] | None:
            """The Gaussian shape, if it stays put while the variables that it carries move."""
            shape = gaussian_shape(density.model, parameters, value)
            if shape is None or any(locality.parents(part) & set(moving) for part in shape):
                return None
            return (
                shape
                if all(not (reach := locality.reach(part)) or reach.is_pixel for part in shape)
                else None
            )

        def spread(part: Any, value: Variable) -> Any:
            return pt.zeros(density.positions[value].shape) + part

        shapes = {value: shape_of(value, self.local) for value in self.local}
        moments = [spread((shapes[value] or (0, 0))[i], value) for i in (0, 1) for value in self.local]
        precisions = [
            spread((shape_of(value, self.local + self.shared) or (0, 0))[1], value) for value in self.shared
        ]
        self._moments = density.program([*moments, *precisions])
        cotangents = {pt.dvector(): np.zeros(self.pixel_count) for _ in moments}
        product = total(moment * cotangent for moment, cotangent in zip(moments, cotangents, strict=True))
        self._moments_back = density.program_with(cotangents, gradients(product, self.shared))

        carried = {density.model.values_to_rvs[value] for value, shape in shapes.items() if shape}
        reaching = frozenset().union(*(t.parents for t in density.pixel_terms if t.factor not in carried))
        self.direct = np.flatnonzero(np.isin(self.shared_at, density.indices(reaching & set(self.shared))))
        return carried
