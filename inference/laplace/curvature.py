"""The curvature of each pixel's likelihood, measured by differences on the model's graph."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ..graph.density import Density, gradients, total
from ..graph.parameters import Parameters, location_and_scale

DIFFERENCE = 1e-5
RIDGE = 0.05  # keeps a direction that neither data nor a Gaussian prior pins down from taking huge steps


@dataclass(frozen=True)
class PixelCurvature:
    own: np.ndarray  # (local, local, pixel)
    coupling: np.ndarray  # (direct, local * pixel): the slope of the local gradient in the direct elements
    direct: np.ndarray  # (direct, direct)


class Curvature:
    """Gauss-Newton for an observed variable with a location and a scale, and the Hessian for other terms.

    The Hessian of a noisy fit is often negative along the valley. Making it positive would add up, over all
    pixels, to information that is not there, so Gauss-Newton is used wherever it can be.
    """

    def __init__(
        self,
        density: Density,
        parameters: Parameters,
        skipped: Collection[Variable],
        local: list[Variable],
        shared: list[Variable],
    ) -> None:
        self._local_at = density.indices(local).reshape(-1, density.pixel_count)
        self._shared_at = density.indices(shared)
        moving, fits, others = {*local, *shared}, {}, []
        for term in density.pixel_terms:
            if term.factor in skipped or not term.parents & moving or term.factor in fits:
                continue
            pair = (
                location_and_scale(parameters, term.factor)
                if term.factor in density.model.observed_RVs
                else None
            )
            if pair and term.reach and term.value is density.logps[term.factor]:
                shape, axis = np.shape(density.translator.reference[term.value]), term.reach.axis
                fits[term.factor] = [
                    _pixel_last(pt.broadcast_to(part, shape), axis)
                    for part in (pair[0] * density.weight(term.factor), pair[1])
                ]
            else:
                others.append(term.value)
        self._fits = [density.program(pair) for pair in fits.values()]
        self._other_gradient = density.program(gradients(total(others), local + shared)) if others else None

    def at(self, state: np.ndarray, direct: np.ndarray) -> PixelCurvature:
        """At `state`, for the shared elements in `direct`."""
        size, count = self._local_at.shape
        nudged = [state.copy() for _ in range(size + len(direct))]
        for copy, at in zip(nudged, [*self._local_at, *self._shared_at[direct]], strict=True):
            copy[at] += DIFFERENCE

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
        blocks = np.nan_to_num(blocks, posinf=0, neginf=0)
        own, coupling, direct_hessian = (
            blocks[:, :size, :size],
            -blocks[:, :size, size:].T,
            blocks[:, size:, size:].sum(0),
        )

        if self._other_gradient and nudged:
            gradient = self._other_gradient(state).copy()
            changes = (
                np.nan_to_num([gradient - self._other_gradient(copy) for copy in nudged], posinf=0, neginf=0)
                / DIFFERENCE
            )
            by_local = changes[:, : size * count].reshape(len(nudged), size, count)
            own, coupling = own + positive(by_local[:size].T), coupling - by_local[size:]
            direct_hessian += changes[size:, size * count + direct]
        return PixelCurvature(
            np.ascontiguousarray(own.T), coupling.reshape(len(direct), size * count), direct_hessian
        )


def positive(matrices: np.ndarray) -> np.ndarray:
    """The symmetric part, with its eigenvalues made positive."""
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / 2)
    return (vectors * np.abs(values)[..., None, :]) @ vectors.mT


def _pixel_last(values: Any, axis: int) -> Any:
    return values.dimshuffle(*(a for a in range(values.ndim) if a != axis), axis)
