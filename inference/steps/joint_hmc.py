"""`JointHMC`: Hamiltonian Monte Carlo under a Gaussian approximation, whose own motion is integrated exactly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import Competence
from pytensor.graph.basic import Variable

from ...models.perfusion.parts import origin_of
from ..graph.density import Density
from ..laplace.block import Block
from ..laplace.gaussian import approximate
from .base import GraphStep
from .retry import accept_or_retry, chance_of
from .tuning import StepSize

TRAJECTORY = 1.8  # just over a quarter of the period, after which a Gaussian has forgotten its start
MOST_KICKS = 24
STARTS = 100  # draws of the approximation, of which the first that the model allows is taken
REJECTION = 0.1  # lower than is usual, since R-hat needs the draws to be many as well as cheap


@dataclass(frozen=True)
class _Phase:
    """Whitened position is the real part of `phase`, and momentum the imaginary. The log density has two parts."""

    phase: Any
    state: np.ndarray
    smooth: float
    steps: float  # the part that only jumps, which no step size can follow
    force: np.ndarray  # the part of the gradient that a standard normal does not explain

    @property
    def smooth_energy(self) -> float:
        return self.phase.imag @ self.phase.imag / 2 - self.smooth

    @property
    def energy(self) -> float:
        return self.smooth_energy - self.steps


class JointHMC(GraphStep):
    """Hamiltonian Monte Carlo on a block of continuous variables, with a dense metric from the model's curvature.

    The block is whitened by a Gaussian approximation, ``x = m + C z``, so that its log density is
    ``-|z|**2 / 2 + r(z)``. Under the first term alone, z and its momentum p turn in a circle. Each step is
    therefore a half kick, an exact rotation and a half kick (Shahbaba et al., Split Hamiltonian Monte Carlo, 2014)::

        p += e grad r(z) / 2;    z + i p *= exp(-i e);    p += e grad r(z) / 2

    A quarter turn gives a nearly independent draw, which is accepted against the exact density. A trajectory that
    fails badly is tried again in shorter steps (delayed rejection; Modi, Barnett and Carpenter, 2024).

    Parameters
    ----------
    vars : list of model variables
        Continuous. Set-up takes one gradient for each of their elements, so up to about 2,000 are practical.
    model : pm.Model, optional
        By default, the model in context.
    backend : "tape" or "pytensor"
    """

    name = "joint_hmc"
    default_tune_steps, first_sweeps = 20, 200
    stats_dtypes_shapes = {"joint_acceptance": (np.float64, []), "step_size": (np.float64, [])}  # noqa: RUF012

    def __init__(
        self,
        vars: Sequence[Variable],
        *,
        model: pm.Model | None = None,
        density: Density | None = None,
        **options: Any,
    ) -> None:
        self._given = [density] if density else []
        super().__init__(vars, model=model, **options)

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:  # pyright: ignore[reportIncompatibleMethodOverride]
        is_smooth = has_grad and var.dtype.startswith("float")
        return Competence.COMPATIBLE if is_smooth else Competence.INCOMPATIBLE

    def _new_density(self) -> Density:
        return self._given.pop() if self._given else super()._new_density()

    def _build(self, density: Density) -> None:
        if discrete := [density.name_of(v) for v in self.vars if not v.type.dtype.startswith("float")]:
            raise ValueError(f"JointHMC takes continuous variables, not {', '.join(discrete)}")
        self.block = block = Block(density, self.vars)
        hinted, origin = density.start.copy(), origin_of(density.model)
        for value in self.vars:
            if origin and value.name in origin.start:
                hinted[density.positions[value]] = origin.start[value.name]
        start = max(density.start, hinted, key=lambda state: sum(block.evaluate(state)[:2]))
        self.approximation = approximate(block, start, np.random.default_rng(0))

    def prolong(self) -> None:
        """The run has not converged, so take the step size that all the draws so far suggest."""
        self._is_prolonged = True

    def _start(self, state: np.ndarray) -> np.ndarray:
        self._gaussian, self._step_size = self.approximation, StepSize(0.45, REJECTION)
        at, self._here, self._is_prolonged = self.block.at, None, True
        if np.allclose(state[at], self.density.start[at], rtol=1e-12):  # chains start apart
            for spread in (*[1] * STARTS, 0.3, 0):
                here = self._arrive(spread * self.rng.standard_normal(len(at)) + 0j, state.copy())
                if np.isfinite(here.energy):
                    return here.state
        return state

    def _move(self, state: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        rng, gaussian, here = self.rng, self._gaussian, self._here
        if here is None or not np.array_equal(state, here.state):  # another step has moved
            here = self._arrive(gaussian.whiten(state[self.block.at]) + 0j, state)
        here = replace(here, phase=here.phase.real + 1j * rng.standard_normal(len(here.phase)))
        if self.tune or self._is_prolonged:
            self._step, self._is_prolonged = self._step_size.value, False
        kicks = min(int(np.ceil(TRAJECTORY / self._step - 0.25)), MOST_KICKS)
        step = min(1.1 * self._step, TRAJECTORY / kicks) * rng.uniform(0.85, 1.15)

        end = self._fly(here, step, kicks)
        chance = chance_of(here.energy - end.energy)
        self._step_size.learn(step, chance_of(here.smooth_energy - end.smooth_energy))
        self._here = end = accept_or_retry(here, end, self._fly, step, kicks, rng) or here
        if self.tune and self._draw in (self._tune_draws // 4, self._tune_draws // 2):
            self._follow(end.state)
        return end.state, {"joint_acceptance": chance, "step_size": step}

    def _fly(self, here: _Phase, step: float, kicks: int) -> _Phase:
        state, turn = here.state.copy(), np.exp(-1j * step)
        for _ in range(kicks):
            here = self._arrive((here.phase + 0.5j * step * here.force) * turn, state)
            here.phase.imag += step / 2 * here.force
        return here

    def _arrive(self, phase: Any, state: np.ndarray) -> _Phase:
        block, gaussian = self.block, self._gaussian
        state[block.at] = place = gaussian.colour(phase.real)
        smooth, steps, gradient = block.evaluate(state)
        force = gaussian.pull(gradient, place) + phase.real
        # A gradient can be NaN where the density is not. Any force will do there, and that place must be reached.
        return _Phase(phase, state, smooth, steps, force if np.isfinite(force.sum()) else 0 * phase.real)

    def _follow(self, state: np.ndarray) -> None:
        """The approximation was made given the other steps' variables at their start, and they have moved."""
        if len(self.vars) < len(self.density.variables):
            self._gaussian, self._here = approximate(self.block, state, self.rng), None
