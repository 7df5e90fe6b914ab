"""How much a model knows about a block of continuous variables: its curvature, from differences of gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ..graph.density import Density, gradients, total
from ..graph.parameters import location_and_scale, read_parameters

DIFFERENCE = 1e-6


class Fisher:
    """The expected information of observations that have a location and a scale, plus the other terms' Hessian.

    The likelihood's own Hessian is often negative away from the mode, and along any scale that multiplies a
    field. The expected one never is.
    """

    def __init__(self, density: Density, variables: Sequence[Variable]) -> None:
        self._at, parameters = density.indices(variables), read_parameters(density.model)
        fits = {
            rv: location_and_scale(parameters, rv) for rv in density.model.observed_RVs if rv in density.logps
        }
        fits = {rv: pair for rv, pair in fits.items() if pair}
        for rv in density.model.free_RVs:
            if (
                isinstance(rv.owner.op, pm.Normal)
                and rv in density.logps
                and density.model.rvs_to_transforms[rv] is None
            ):
                value, location, scale = parameters[rv]
                if density.locality.parents(location) or density.locality.parents(scale):
                    fits[rv] = location - value, scale
        logp = total(term.value for term in density.terms if term.factor not in fits)
        parts: list[Any] = []
        held: dict[Variable, np.ndarray] = {}
        for rv, (location, scale) in fits.items():
            shape = np.shape(density.translator.reference[density.logps[rv]])
            parts += [pt.broadcast_to(part, shape) for part in (location, scale)]
            centre, spread = (pt.tensor(shape=shape) for _ in range(2))
            held |= {centre: np.zeros(shape), spread: np.ones(shape)}
            loss = (spread**2 + (location - centre) ** 2) / (2 * scale**2) + pt.log(scale)
            logp -= (loss * density.weight(rv)).sum()
        self._fit = density.program(parts)
        self._gradient = density.program_with(held, gradients(logp, list(variables)))

    def at(self, state: np.ndarray) -> np.ndarray:
        fit, state = self._fit(state).copy(), state.copy()
        here, rows = self._gradient(state, fit).copy(), np.empty((len(self._at),) * 2)
        for row, at in zip(rows, self._at, strict=True):
            state[at] = (before := state[at]) + DIFFERENCE
            np.subtract(here, self._gradient(state, fit), out=row)
            state[at] = before
        return np.nan_to_num(rows + rows.T, posinf=0, neginf=0) / (2 * DIFFERENCE)
