"""`PerfusionStep`: the other steps' moves in one sweep, sharing one reading of the graph."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pymc.util import get_value_vars_from_user_vars
from pytensor.graph.basic import Variable

from ..graph.density import Density
from ..graph.roles import without_fields
from ..graph.target import Target
from ..laplace.approximation import Approximation, Gauges
from ..laplace.newton import finish, refit, scatter
from ..laplace.walker import Walker
from ..tape import Backend
from . import warmup
from .base import GraphStep
from .mode_jump import Modes, can_jump
from .sweep import REFIT_EVERY, SHORT_STEP, STATISTICS, Sweep, period_of

LEAST_WHOLE_SWEEPS = 80  # per chain, for the hyperparameters' sake
PILOT_SWEEPS, MOST_PILOTS = 42, 3


class PerfusionStep(GraphStep):
    """Gibbs, Metropolis, HMC and conjugate moves for a model with ``dims="pixel"``, read from the model's graph.

    It is the fast composition of `LabelGibbs`, `RegionFlip`, `PixelMetropolis`, `Conjugate` and a joint move
    of the slice-level variables. Hand it to ``pm.sample(step=PerfusionStep(model))``, or let `sample` use it.
    It takes every variable that it can sample, and PyMC assigns the rest. `step_plan` shows which move has which.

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
    default_tune_steps = 42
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

    def prolong(self) -> None:
        """`sample` calls this when the chains have to go on."""
        self._sweep.prolong()

    def _new_density(self) -> Density:
        given, self._given = self._given, None
        return given or Density(self.model, self._factors, self._held_out, self._backend)  # pyright: ignore

    def _build(self, density: Density) -> None:
        self._gauges = gauges_for(density, self._free)
        self.target = target = self._gauges.target
        self.vars = target.variables
        if density.is_partial and (left := [value.name for value in self._free if value not in self.vars]):
            raise ValueError(
                f"Part of the density cannot be left out here: PyMC's own step would sample {', '.join(left)} "
                "from all of it"
            )
        start, is_usual_start = density.start, True
        # From afar, a tight Potential would push the search into whichever fit first meets it.
        potentials = {t.factor for t in density.mixed_terms if t.parents & {*target.fields}} & {*self.model.potentials}
        if potentials and without_fields(free := density.without(potentials)).pixel_variables:
            start, is_usual_start = warmup.find_top(gauges_for(free, self._free), start, True).state, False
            start = start if np.isfinite(target.evaluate(start).logp) else density.start
        walker = warmup.find_top(self._gauges, start, is_usual_start)
        self._top, self._tuned = walker.approximation, Sweep(target)
        if can_jump(target):  # every chain must know the modes, so the two likeliest starts are tried here
            walker = warmup.settled(self._top, 0, walker.rng)
        finish(walker)
        self._modes = Modes([walker.approximation])
        if can_jump(target):
            self._second_mode = _add_mode(self._modes, warmup.settled(self._top, 1, walker.rng))
        elif target.label is None and target.shared:
            self._pilot(walker)
        self.period = min(map(period_of, self._modes.approximations))
        self.least_sweeps = LEAST_WHOLE_SWEEPS * self.period

    def _pilot(self, walker: Walker) -> None:
        """Tune once for all chains, and for longer while that keeps ending in short steps."""
        scatter(walker)
        for _ in range(MOST_PILOTS):
            self._tuned.begin_tuning(PILOT_SWEEPS)
            for _ in range(PILOT_SWEEPS):
                self._tuned(walker, self._modes, is_tuning=True)
            if self._tuned.statistics["step_size"] > SHORT_STEP:
                break
        self._tuned.is_piloted, self.default_tune_steps = True, REFIT_EVERY

    def _start(self, state: np.ndarray) -> np.ndarray:
        target, own = self.target, self.density.indices(self.vars)
        is_usual_start = np.allclose(state[own], self.density.start[own], rtol=1e-12, atol=1e-12)
        # PyMC spawns one generator per chain, and tells a step nothing else about which chain it is in.
        number = sum(getattr(self.rng.bit_generator.seed_seq, "spawn_key", ()))
        self._sweep = copy.deepcopy(self._tuned) if is_usual_start else Sweep(target)
        modes = Modes(list(self._modes.approximations))
        if is_usual_start and (target.label is None or (can_jump(target) and number % 4 < 2)):
            index = self._second_mode if target.label is not None and number % 2 else 0
        elif is_usual_start:
            index = _add_mode(modes, warmup.settled(self._top, number, self.rng))
        else:
            if self.tune:
                walker = warmup.find_top(self._gauges, state, is_usual_start=False)
            else:
                walker = Walker(Approximation(self._gauges, state, self._top, rough=True), state, self.rng)
            (finish if self.tune else partial(refit, states=[state]))(walker)
            index = _put_mode(modes, walker.approximation)
        first = modes.approximations[index]
        walker = Walker(first, first.state.copy() if is_usual_start or self.tune else state, self.rng)
        if is_usual_start or self.tune:
            scatter(walker)
        self._walker, self._own_modes = walker, modes
        self._sweep.period = self.period
        self._sweep.begin_tuning(self._tune_draws * self.sweeps)
        (started := state.copy())[own] = walker.state[own]
        return started

    def _move(self, state: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        if not np.array_equal(state, self._walker.state):  # another step has moved
            self._walker.move_to(state)
        for _ in range(self.sweeps):
            self._sweep(self._walker, self._own_modes, self.tune)
        return self._walker.state, dict(self._sweep.statistics)


def _add_mode(modes: Modes, walker: Walker) -> int:
    """The index of the mode at which a walker has settled, which is added if it is new."""
    if can_jump(walker.target) and (index := modes.find(walker.state)) is not None:
        return index
    finish(walker)
    return _put_mode(modes, walker.approximation)


def _put_mode(modes: Modes, approximation: Approximation) -> int:
    index = modes.find(approximation.state) if can_jump(approximation.target) else 0
    index = len(modes.approximations) if index is None else index
    modes.approximations[index : index + 1] = [approximation]
    return index


def gauges_for(density: Density, free: Sequence[Variable]) -> Gauges:
    density = without_fields(density)
    if not density.pixel_variables:
        raise ValueError("The model has no free variable that is each pixel's own; use JointHMC, or sample")
    gauges = Gauges(Target(density, free))
    if unsuited := gauges.curvature.unsuited:
        gauges = Gauges(Target(density, [value for value in free if value not in unsuited]))
    return gauges
