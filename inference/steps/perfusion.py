"""`PerfusionStep`: the other steps' moves in one sweep, sharing one reading of the graph."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.util import get_value_vars_from_user_vars
from pytensor.graph.basic import Variable

from ..graph.density import Density
from ..graph.roles import is_continuous, without_fields
from ..graph.target import Target
from ..laplace.approximation import Approximation, Gauges
from ..laplace.newton import scatter
from ..laplace.walker import Walker
from ..tape import Backend
from . import warmup
from .base import GraphStep
from .joint_hmc import JointHMC
from .mode_jump import Modes, can_jump
from .sweep import STATISTICS, Sweep, period_of


class PerfusionStep(GraphStep):
    """Gibbs, Metropolis, HMC and conjugate moves for a model with ``dims="pixel"``, read from the model's graph.

    It is the fast composition of `LabelGibbs`, `RegionFlip`, `PixelMetropolis`, `Conjugate` and a joint move
    of the slice-level variables. Hand it to ``pm.sample(step=PerfusionStep(model))``, or let `sample` use it.
    It takes every variable that it can sample, and PyMC assigns the rest. `step_plan` shows which move has which.
    On a model with no variable for each pixel, such as `fermi_lesion`, it is `JointHMC`.

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model in context.
    vars : list of model variables, optional
        Move only these, and leave the others to other steps.
    sweeps : int
        Sweeps per stored draw.
    held_out : (pixel,) boolean array, optional
        Pixels whose observations are left out of the likelihood.
    factors : sequence of model variables, optional
        Sample the product of only these distributions and Potentials, such as the prior's.
    backend : "tape" or "pytensor"
    density : Density, optional
        The model's, if it has been read already.
    """

    name = "perfusion"
    default_tune_steps = 14  # after those in which each mode was tuned, once for all chains
    stats_dtypes_shapes = {name: (np.float64, []) for name in STATISTICS}  # noqa: RUF012

    def __new__(cls, *_: Any, **__: Any) -> "PerfusionStep":
        # The base class would take the first argument for the variables.
        step = object.__new__(cls)
        step.stats_dtypes = [dict.fromkeys(STATISTICS, np.float64)]
        return step

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def __init__(
        self,
        model: pm.Model | None = None,
        *,
        vars: Sequence[Variable] | None = None,
        sweeps: int = 1,
        held_out: np.ndarray | None = None,
        factors: Sequence[Variable] | None = None,
        backend: Backend = "tape",
        density: Density | None = None,
    ) -> None:
        if sweeps < 1:
            raise ValueError(f"sweeps must be at least 1, not {sweeps}")
        context: Any = pm.modelcontext(model)
        self.sweeps, self._held_out, self._factors, self._given = sweeps, held_out, factors, density
        self._free = context.value_vars if vars is None else get_value_vars_from_user_vars(vars, context)
        super().__init__(self._free, model=context, backend=backend)

    def balance(self) -> None:
        """`sample` calls this when it will wait for the hyperparameters as well as the pixels."""
        self.period = min(self.period, 3)

    def prolong(self) -> None:
        """`sample` calls this when the chains have to go on."""
        self._sweep.prolong()

    def _new_density(self) -> Density:
        given, self._given = self._given, None
        return given or Density(self.model, self._factors, self._held_out, self._backend)  # pyright: ignore

    def _build(self, density: Density) -> None:
        if without_fields(density).pixel_variables:
            self._gauges, self._joint = gauges_for(density, self._free), None
            self.target = self._gauges.target
            self.vars = self.target.variables
        else:
            self.vars = [value for value in self._free if is_continuous(value)]
            self._joint = JointHMC(self.vars, model=self.model, density=density)
        if density.is_partial and (left := [value.name for value in self._free if value not in self.vars]):
            raise ValueError(
                f"Part of the density cannot be left out here: PyMC's own step would sample {', '.join(left)} "
                "from all of it"
            )
        if not self._joint:
            self._find_modes(density)

    def _find_modes(self, density: Density) -> None:
        target, start, is_usual_start = self.target, density.start, True
        # From afar, a tight Potential would push the search into whichever fit first meets it.
        potentials = {t.factor for t in density.mixed_terms if t.parents & {*target.fields}} & {
            *self.model.potentials
        }
        if potentials and without_fields(free := density.without(potentials)).pixel_variables:
            start, is_usual_start = warmup.find_top(gauges_for(free, self._free), start, True).state, False
            start = start if np.isfinite(target.evaluate(start).logp) else density.start
        walker = warmup.find_top(self._gauges, start, is_usual_start)
        self._top, self._sweep_at_start = walker.approximation, Sweep(target)
        self._modes = Modes([])
        if can_jump(target):  # every chain must know every mode, so all starts are tried here
            numbers = range(len(warmup.FIRST_SHARES))
            walkers = (warmup.settled(self._top, number, walker.rng) for number in numbers)
        else:
            walkers = [walker if target.label is None else warmup.settled(self._top, 0, walker.rng)]
        self._first_modes = [warmup.add_mode(each, self._modes, self._sweep_at_start) for each in walkers]
        self.period = min(map(period_of, self._modes.approximations))

    def _start(self, state: np.ndarray) -> np.ndarray:
        if self._joint:
            self._joint.setup_chain(self.rng, self._tune_draws * self.sweeps, 0)
            return state
        own = self.density.indices(self.vars)
        is_usual_start = np.allclose(state[own], self.density.start[own], rtol=1e-12, atol=1e-12)
        # PyMC spawns one generator per chain, and tells a step nothing else about which chain it is in.
        number = sum(getattr(self.rng.bit_generator.seed_seq, "spawn_key", ())) % len(warmup.FIRST_SHARES)
        sweep, modes = copy.deepcopy(self._sweep_at_start), Modes(list(self._modes.approximations))
        if not is_usual_start:
            if self.tune:
                walker = warmup.find_top(self._gauges, state, is_usual_start=False)
            else:
                walker = Walker(Approximation(self._gauges, state, self._top, rough=True), state, self.rng)
            walker.rng = self.rng
            index = warmup.add_mode(walker, modes, sweep, replace=True)
        elif self.target.label is not None and number >= len(self._first_modes):
            index = warmup.add_mode(warmup.settled(self._top, number, self.rng), modes, sweep)
        else:
            index = self._first_modes[number % len(self._first_modes)]
        walker = Walker(first := modes.approximations[index], state, self.rng)
        if is_usual_start or self.tune:
            walker.move_to(first.state.copy())
            scatter(walker)
        sweep.period = self.period
        sweep.begin_tuning(self._tune_draws * self.sweeps)
        self._walker, self._own_modes, self._sweep = walker, modes, sweep
        (started := state.copy())[own] = walker.state[own]
        return started

    def _move(self, state: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        if self._joint:
            self._joint.tune, point, statistics = self.tune, self.density.unflatten(state), {}
            for _ in range(self.sweeps):
                point, (statistics,) = self._joint.step(point)
            return self.density.flatten(point), dict.fromkeys(STATISTICS, 0.0) | statistics
        if not np.array_equal(state, self._walker.state):  # another step has moved
            self._walker.move_to(state)
        for _ in range(self.sweeps):
            self._sweep(self._walker, self._own_modes, self.tune)
        return self._walker.state, {str(name): value for name, value in self._sweep.statistics.items()}


def gauges_for(density: Density, free: Sequence[Variable]) -> Gauges:
    density = without_fields(density)
    gauges = Gauges(Target(density, free))
    if unsuited := gauges.curvature.unsuited:
        gauges = Gauges(Target(density, [value for value in free if value not in unsuited]))
    return gauges
