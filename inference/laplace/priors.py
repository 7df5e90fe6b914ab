"""Each pixel's prior as a Gaussian whose mean and precision follow the variables above it.

A normal, log-normal or multivariate normal prior is one already. Any other is probed: the Gaussian is the
parabola through its log density at three points, which follow the prior's centre and span the pixel's posterior.
So it suits a pixel in a heavy tail, or in one component of a mixture.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.logprob.transforms import IntervalTransform, LogTransform
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace

from ..graph.density import gradients, total
from ..graph.target import Target

WIDTHS = 1e-3 * 2.0 ** np.arange(16)  # between the points; a pixel takes the first over which its prior bends
CLEAR_BEND, LEAST_BEND = (
    0.5,
    0.02,
)  # second differences of the log density; 1 where the width is a normal's sd


@dataclass(frozen=True)
class Moments:
    """The (feature, pixel) `table` of all that a pixel's Gaussian needs from the shared variables, in parts.

    Its last rows are the logs of the factors by which probed priors differ from their Gaussians, such as a
    component's weight.

    Attributes
    ----------
    mean : (row, pixel) array
    precision : (pair, pixel) array
        The entries of the prior precision at `pairs`, of which the diagonal ones come first.
    inputs : (input, pixel) array
        What a field hands to a pixel other than through its prior.
    """

    table: np.ndarray
    pairs: np.ndarray
    size: int
    input_count: int

    @property
    def mean(self) -> np.ndarray:
        return self.table[: self.size]

    @property
    def precision(self) -> np.ndarray:
        return self.table[self.size : self.size + len(self.pairs)]

    @property
    def inputs(self) -> np.ndarray:
        return self.table[self.size + len(self.pairs) :][: self.input_count]

    def times(self, vector: np.ndarray) -> np.ndarray:
        """The precision times a (row, pixel) vector."""
        product = self.precision[: self.size] * vector
        for (a, b), entry in zip(self.pairs[self.size :], self.precision[self.size :], strict=True):
            product[a] += entry * vector[b]
            product[b] += entry * vector[a]
        return product

    def matrices(self) -> np.ndarray:
        """The precision as (pixel, row, row)."""
        full = np.zeros((self.table.shape[1], self.size, self.size))
        for (a, b), entry in zip(self.pairs, self.precision, strict=True):
            full[:, a, b] = full[:, b, a] = entry
        return full


@dataclass(frozen=True)
class _Shape:
    """One variable's rows of the table."""

    means: list[Any]
    precision: Any  # by [a][b]
    mass: Any = None


class Priors:
    """Reads the local variables' priors from the graph. `covered` are the Gaussian ones."""

    def __init__(self, target: Target) -> None:
        self._target, self._density = target, target.density
        self._probes: dict[
            Variable, np.ndarray
        ] = {}  # for each probed variable: an offset, a width, and whether to count
        self._probed: list[tuple[Variable, Any, Any]] = []  # with its anchor and its bend
        self._shapes = {value: self._shape(value) for value in target.local}
        rvs = self._density.model.values_to_rvs
        self.probed = [rvs[value] for value, *_ in self._probed]
        self.covered = {rvs[value] for value, shape in self._shapes.items() if shape} - set(self.probed)
        firsts = self._density.rows_at(value for value, *_ in self._probed)[:, 0]
        self.probed_rows = np.flatnonzero(np.isin(target.local_at[:, 0], firsts))

    def build(self, inputs: Sequence[Any]) -> None:
        """Make the programs, with these `Moments.inputs`."""
        density, count = self._density, self._density.pixel_count
        means, diagonal, crosses, pairs = [], [], [], []
        for value, shape in self._shapes.items():
            first, rows = len(means), range(len(density.rows_at([value])))
            means += shape.means if shape else [0.0 for _ in rows]
            diagonal += [shape.precision[a][a] if shape else 0.0 for a in rows]
            for a, b in combinations(rows, 2) if shape and isinstance(shape.precision, list) else ():
                crosses.append(shape.precision[b][a])  # pyright: ignore[reportOptionalMemberAccess]
                pairs.append((first + b, first + a))
        self._size, self._input_count = len(means), len(inputs)
        self._pairs = np.array([(a, a) for a in range(len(means))] + pairs, np.int64).reshape(-1, 2)
        needed = [pt.zeros(count) + part for part in (*means, *diagonal, *crosses, *inputs)]
        masses = [shape.mass for shape in self._shapes.values() if shape and shape.mass is not None]
        self._table = density.program_with(self._probes, needed + masses)
        cotangents = {pt.dvector(): np.zeros(count) for _ in needed}
        product = total(part * cotangent for part, cotangent in zip(needed, cotangents, strict=True))
        self._back = density.program_with(self._probes | cotangents, gradients(product, self._target.shared))
        self._bends = density.program_with(
            self._probes, [part for _, *parts in self._probed for part in parts]
        )

    def probes_at(self, state: np.ndarray) -> np.ndarray:
        """(variable, 3, pixel): where each probed prior is to be read, for pixels near their values in `state`."""
        probes = np.zeros((len(self._probed), 3, self._density.pixel_count))
        if not self._probed:
            return probes
        shape, probes[:, 2] = (len(probes), 2, -1), 1
        anchors = self._bends(state, probes.ravel()).reshape(shape)[:, 0]
        probes[:, 0] = state[self._density.rows_at(value for value, *_ in self._probed)] - anchors
        widths, is_found = np.full(anchors.shape, WIDTHS[0]), np.zeros(anchors.shape, bool)
        for width in WIDTHS:
            probes[:, 1] = width
            bend = self._bends(state, probes.ravel()).reshape(shape)[:, 1]
            widths[~is_found & np.isfinite(bend)] = width
            is_found |= ~(bend < CLEAR_BEND)
        probes[:, 1] = widths
        return probes

    def spanning(self, probes: np.ndarray, sd: np.ndarray, data_dominate: np.ndarray) -> np.ndarray:
        """Probes that span each pixel's posterior, whose `sd` is known by now."""
        probes = probes.copy()
        for probe, rv, own_sd, is_informed in zip(probes, self.probed, sd, data_dominate, strict=True):
            if isinstance(rv.owner.op, pm.Mixture) or not self._has_centre(rv):
                probe[1] = np.maximum(np.where(is_informed, 0, probe[1]), 1.7 * own_sd)
            else:  # from the peak out to the pixel, which gives a heavy tail the weight that EM gives it
                probe[:2] = 0 * own_sd, np.hypot(probe[0], own_sd)
        return probes

    def _has_centre(self, rv: Any) -> bool:
        """Between bounds, PyMC's support point is just the middle."""
        return not isinstance(self._density.model.rvs_to_transforms[rv], IntervalTransform)

    def at(self, state: np.ndarray, probes: np.ndarray) -> Moments:
        table = self._table(state, probes.ravel()).reshape(-1, self._density.pixel_count).copy()
        if self._probed:  # a probe may have left the support
            np.copyto(table, 0.0, where=~np.isfinite(table))
        return Moments(table, self._pairs, self._size, self._input_count)

    def pull_back(self, state: np.ndarray, probes: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
        """The gradient in the shared variables, given those in the mean, the precision and the inputs."""
        gradient = self._back(state, probes.ravel(), cotangents.ravel())
        return np.nan_to_num(gradient, posinf=0, neginf=0) if self._probed else gradient

    def _shape(self, value: Variable) -> _Shape | None:
        density, model = self._density, self._density.model
        rv = model.values_to_rvs[value]
        terms = [term for term in density.terms if term.factor is rv]
        # The Gaussian must stay put while the variables that it carries move.
        others = set(self._target.local) - {value}
        if not terms or any(
            term.parents & others or (term.reach and not term.reach.is_pixel) for term in terms
        ):
            return None
        op, transform, zeros = (
            rv.owner.op,
            model.rvs_to_transforms[rv],
            np.zeros(density.positions[value].shape),
        )
        rows = range(len(density.rows(value, zeros)))
        if isinstance(op, pm.LogNormal if isinstance(transform, LogTransform) else pm.Normal) and (
            transform is None or isinstance(op, pm.LogNormal)
        ):
            mean, sd = (density.rows(value, part + zeros) for part in self._target.parameters[rv][1:])
            return _Shape([mean[a] for a in rows], {a: {a: sd[a] ** -2} for a in rows})
        if (
            isinstance(op, pm.MvNormal)
            and transform is None
            and density.pixel_axis(value) == 0
            and len(rows) > 1
        ):
            mean, covariance = density.valued(op.dist_params(rv.owner))
            if np.size(density.translator.reference[covariance]) == len(rows) ** 2:
                inverse: Any = pt.linalg.inv(covariance.reshape((len(rows),) * 2))  # pyright: ignore
                means = [(mean + zeros)[:, a] for a in rows]  # pyright: ignore
                return _Shape(means, [[inverse[a, b] for b in rows] for a in rows])
        return (
            self._probe(value, rv)
            if np.shape(density.translator.reference[density.logps[rv]]) == zeros.shape and zeros.ndim == 1
            else None
        )

    def _probe(self, value: Variable, rv: Any) -> _Shape | None:
        model = self._density.model
        try:
            anchor = support_point(rv)
        except NotImplementedError:
            return None
        if transform := model.rvs_to_transforms[rv]:
            anchor = transform.forward(anchor, *rv.owner.inputs)
        (anchor,) = self._density.valued([anchor])
        offset, width, is_used = (pt.dvector() for _ in range(3))
        ones = np.ones(self._density.pixel_count)
        self._probes |= {offset: 0 * ones, width: WIDTHS[0] * ones, is_used: ones}
        centre = value.type.filter_variable(anchor + offset)
        low, middle, high = (
            graph_replace(self._density.logps[rv], {value: value.type.filter_variable(point)}, strict=False)
            for point in (centre - width, centre, centre + width)
        )
        bend: Any = 2 * middle - low - high  # pyright: ignore[reportOperatorIssue]
        self._probed.append((value, anchor, bend))
        bend = pt.maximum(bend, LEAST_BEND)
        score: Any = (high - low) / (2 * pt.sqrt(bend))  # pyright: ignore[reportOperatorIssue]
        precision: Any = bend / width**2  # pyright: ignore[reportOperatorIssue]
        mass = middle + score**2 / 2 - pt.log(precision) / 2  # pyright: ignore
        return _Shape([centre + score / pt.sqrt(precision)], {0: {0: precision * is_used}}, mass * is_used)
