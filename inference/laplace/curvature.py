"""The curvature of each pixel's likelihood, measured by differences on the model's graph."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace

from ..graph.density import along_reach, gradients, total
from ..graph.parameters import location_and_scale
from ..graph.target import Target
from ..tape import Program

DIFFERENCE = 1e-5
RIDGE = 0.05  # keeps a direction that neither data nor a Gaussian prior pins down from taking huge steps
LOG_RIDGE = 0.7  # a log or logit scale has an exponential tail, with no curvature but an sd of about 1
MOST_DIRECT = 128  # elements; each costs an evaluation of the likelihood, and a row of every pixel's matrix


class Curvature:
    """Gauss-Newton for an observed variable with a location and a scale, and the Hessian for other terms.

    The Hessian of a noisy fit is often negative along the valley. Making it positive would add up, over all
    pixels, to information that is not there, so Gauss-Newton is used wherever it can be.

    Attributes
    ----------
    inputs : list
        The vectors, of one value per pixel, through which fields reach these terms.
    direct : array
        The shared elements that reach them otherwise, such as the delay.
    """

    def __init__(self, target: Target, skipped: Collection[Variable], partial: Sequence[Variable]) -> None:
        """The `skipped` factors are left out, and the `partial` ones count in only some pixels."""
        self._target, density = target, target.density
        shares = {factor: pt.dvector() for factor in partial}
        moving, fits, others, parts_of_partial = {*target.local, *target.shared}, {}, [], []
        for term in density.pixel_terms:
            if term.factor in skipped or not term.parents & moving or term.factor in fits:
                continue
            is_whole = term.factor in density.model.observed_RVs and term.value is density.logps[term.factor]
            if is_whole and term.reach and (pair := location_and_scale(target.parameters, term.factor)):
                shape, axis = np.shape(density.translator.reference[term.value]), term.reach.axis
                fits[term.factor] = [
                    _pixel_last(pt.broadcast_to(part, shape), axis)
                    for part in (pair[0] * density.weight(term.factor), pair[1])
                ]
            elif term.factor in shares:
                parts_of_partial.append(along_reach(term) * shares[term.factor])
            else:
                others.append(term.value)

        outputs = [total(others), total(parts_of_partial), *(part for pair in fits.values() for part in pair)]
        self.inputs, reached = self._ends(outputs)
        stand_ins: dict[Any, Any] = {vector: vector.type() for vector in self.inputs}
        other, partial_logp, *parts = (
            graph_replace(outputs, stand_ins, strict=False) if stand_ins else outputs
        )  # pyright: ignore
        examples = {new: density.translator.reference[old] for old, new in stand_ins.items()}

        direct = [value for value in target.shared if value in reached]
        self.unsuited = [value for value in direct if density.positions[value].size > MOST_DIRECT]
        self.direct = np.flatnonzero(np.isin(target.shared_at, density.indices(direct)))
        self._fits = [density.program_with(examples, parts[i : i + 2]) for i in range(0, len(parts), 2)]

        def gradient(logp: Any, extra: dict[Any, np.ndarray]) -> Program:
            slopes = gradients(logp, [*target.local, *stand_ins.values(), *direct])
            rows = [density.rows(value, slope) for value, slope in zip(target.local, slopes, strict=False)]
            return density.program_with(examples | extra, rows + slopes[len(rows) :])

        self._other = gradient(other, {}) if others else None
        if parts_of_partial:
            self._partial = gradient(
                partial_logp, dict.fromkeys(shares.values(), np.ones(density.pixel_count))
            )

    def of_fits(self, state: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """(pixel, n, n), over the pixel's local rows, its `inputs` and the direct elements, in that order."""
        (state, nudged), count = self._nudged(state, inputs), self._target.pixel_count
        blocks = np.zeros((count, len(nudged), len(nudged)))
        for program in self._fits:
            location, scale = program(state).reshape(2, -1, count).copy()
            slopes, spreads = np.empty((len(nudged), *location.shape), np.float32), {}
            for i, copy in enumerate(nudged):
                moved_location, moved_scale = program(copy).reshape(2, -1, count)
                np.divide(moved_location - location, scale * DIFFERENCE, out=slopes[i], casting="same_kind")
                if not np.array_equal(moved_scale, scale):
                    spreads[i] = (moved_scale / scale - 1) / DIFFERENCE
            by_pixel = np.ascontiguousarray(slopes.transpose(2, 0, 1), float)
            blocks += by_pixel @ by_pixel.mT
            for i, j in ((i, j) for i in spreads for j in spreads):
                blocks[:, i, j] += 2 * (spreads[i] * spreads[j]).sum(axis=0)
        return np.nan_to_num(blocks, posinf=0, neginf=0)

    def of_others(self, state: np.ndarray, inputs: np.ndarray) -> np.ndarray | float:
        """The same for the other terms."""
        if not self._other:
            return 0.0
        hessian, size = self._hessian(self._other, state, inputs, np.zeros(0)), len(self._target.local_at)
        hessian[:, :size, :size] = positive(hessian[:, :size, :size])
        return hessian

    def of_partial(self, state: np.ndarray, inputs: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The same for the partial factors, each weighed by its (pixel,) share."""
        return self._hessian(self._partial, state, inputs, shares)

    def _hessian(
        self, program: Program, state: np.ndarray, inputs: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        (state, nudged), (size, count) = self._nudged(state, inputs), self._target.local_at.shape
        gradient, own = program(state, shares.ravel()).copy(), size + len(inputs)
        changes = np.array([gradient - program(copy, shares.ravel()) for copy in nudged]) / DIFFERENCE
        changes = np.nan_to_num(changes, posinf=0, neginf=0)
        hessian = np.empty((count, len(nudged), len(nudged)))
        hessian[:, :own] = changes[:, : own * count].reshape(len(nudged), own, count).T
        hessian[:, own:, :own] = hessian[:, :own, own:].mT
        hessian[:, own:, own:] = changes[own:, own * count :] / count  # only their sum is ever used
        return hessian

    def _nudged(self, state: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        target, state = self._target, np.append(state, inputs)
        inputs_at = np.arange(len(state) - inputs.size, len(state)).reshape(inputs.shape)
        places = [*target.local_at, *inputs_at, *target.shared_at[self.direct]]
        nudged = [state.copy() for _ in places]
        for copy, at in zip(nudged, places, strict=True):
            copy[at] += DIFFERENCE
        return state, nudged

    def _ends(self, outputs: list[Any]) -> tuple[list[Any], set[Variable]]:
        """Walk back from `outputs` to the fields' last vectors, and to the variables that avoid those."""
        density, fields = self._target.density, set(self._target.fields)
        inputs, seen, pending = [], set(), list(outputs)
        while pending:
            if (variable := pending.pop()) in seen or not (parents := density.locality.parents(variable)):
                continue
            if (
                parents & fields
                and variable.type.ndim == 1
                and variable.type.dtype == "float64"
                and not density.locality.reach(variable)
                and len(density.translator.reference[variable]) == density.pixel_count
            ):
                inputs += [variable] * (variable not in inputs)
            else:
                seen.add(variable)
                pending += variable.owner.inputs if variable.owner else []
        return inputs, seen


def positive(matrices: np.ndarray) -> np.ndarray:
    """The symmetric part, with its eigenvalues made positive."""
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / 2)
    return (vectors * np.abs(values)[..., None, :]) @ vectors.mT


def _pixel_last(values: Any, axis: int) -> Any:
    return values.dimshuffle(*(a for a in range(values.ndim) if a != axis), axis)
