"""The PyMC step method that sweeps over a perfusion model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pytensor.graph.basic import Variable

from ..graph.density import Density, building_graphs
from ..graph.target import Target
from ..laplace.approximation import Approximation
from ..laplace.newton import refit
from . import warmup
from .moves import Chain
from .tuning import LARGEST_STEP, StepSize

_STATISTICS = ("pixel_acceptance", "label_changes", "region_acceptance", "joint_acceptance", "step_size")
REFIT_EVERY = 14  # tuning draws
LONGEST_PERIOD = 5
THOROUGH_EVERY = 3  # whole sweeps, of which one makes every move
EASY_STEP = 0.65
LEAST_WHOLE_SWEEPS = 80  # per chain, for the hyperparameters' sake


class PerfusionStep(BlockedStep):
    """Gibbs, Metropolis, HMC and conjugate moves for a model with ``dims="pixel"``, read from the model's graph.

    Hand it to ``pm.sample(step=PerfusionStep(model))``; `sample` does that for you. It takes every variable
    that it can sample, and PyMC assigns the rest. `step_plan` shows which move has which variable.

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model in context.
    sweeps : int
        Sweeps per stored draw.
    held_out : (pixel,) boolean array, optional
        Pixels whose observations are left out of the likelihood.
    factors : sequence of model variables, optional
        Sample the product of only these distributions and Potentials, such as the prior's.
    density : Density, optional
        The model's, if it has been read already.
    """

    name = "perfusion"
    default_tune_steps = 42
    stats_dtypes_shapes = {name: (float, []) for name in _STATISTICS}  # noqa: RUF012

    def __new__(cls, *_: Any, **__: Any) -> "PerfusionStep":
        # The base class would split the variables between several instances.
        step = object.__new__(cls)
        step.stats_dtypes = [dict.fromkeys(_STATISTICS, float)]
        return step

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def __init__(
        self,
        model: pm.Model | None = None,
        *,
        sweeps: int = 1,
        held_out: np.ndarray | None = None,
        factors: Sequence[Variable] | None = None,
        density: Density | None = None,
    ) -> None:
        if sweeps < 1:
            raise ValueError(f"sweeps must be at least 1, not {sweeps}")
        self.model: Any = pm.modelcontext(model)
        self.sweeps, self._held_out, self._factors = sweeps, held_out, factors
        self._build(density)
        self.setup_chain(np.random.default_rng(), 0, 0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        if any(
            not np.array_equal(old, new, equal_nan=True)
            for old, new in zip(self._data, self._read_data(), strict=True)
        ):
            self._build()  # pm.set_data came between
        # PyMC spawns one generator per chain, and tells a step nothing else about which chain it is in.
        self._number = sum(getattr(self.rng.bit_generator.seed_seq, "spawn_key", ()))
        self.tune, self._tune_draws, self._draw = tune > 0, tune, 0
        self._chain: Chain | None = None
        self._recent: list[np.ndarray] = []
        self._labels_move = False  # whether any did once tuning was under way
        self._swept, self._statistics = 0, dict.fromkeys(_STATISTICS, 0.0)  # of each move's latest turn
        self._adapted = 0  # sweeps since the approximation last changed

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[dict[str, Any]]]:
        density = self.target.density
        with np.errstate(all="ignore"):  # proposals may leave the support, and are then rejected
            state = density.flatten(point)
            if self._chain is None:
                self._chain = self._first_chain(state)
            elif not np.array_equal(state, self._chain.state):  # another step has moved
                self._chain.restart_from(state)
            chain = self._chain
            chain.tuning = 1 / np.sqrt(1.5 + self._adapted / 2) if self.tune else 0.0
            self._adapted += self.sweeps
            for _ in range(self.sweeps):
                self._sweep(chain)
            if self.tune:
                self._consider_refit(chain)
        self._draw += 1
        return point | density.unflatten(chain.state), [
            self._statistics | {"step_size": chain.step_size.value}
        ]

    def _sweep(self, chain: Chain) -> None:
        target, rates, step = self.target, self._statistics, chain.step_size.value
        has_tuning_left = self.tune and (self._draw < REFIT_EVERY or step < LARGEST_STEP)
        period = 1 if has_tuning_left else self.period
        is_whole, is_thorough = self._swept % period == 0, self._swept % (period * THOROUGH_EVERY) == 0
        self._swept += 1
        # A long step shows that the approximation suits the pixels, and the joint move then moves them well.
        is_easy = is_whole and target.shared and not has_tuning_left and (period > 1 or step > EASY_STEP)
        if is_whole:
            if not (is_light := bool(is_easy and period == 1 and not is_thorough)):
                chain.move_noise()
            chain.draw_conjugates(above_pixels_only=is_light)
            chain.slice_upper()
            if target.shared:
                rates["joint_acceptance"] = chain.move_jointly()
        if target.local and (is_thorough or not is_easy):
            rates["pixel_acceptance"] = chain.move_pixels()
        if target.label is None:
            return
        if is_thorough and target.neighbours.edges.size:
            rates["region_acceptance"] = chain.move_region()
        if is_thorough or self._labels_move or (is_whole and not is_easy):
            rates["label_changes"] = chain.move_labels()
            self._labels_move |= self.tune and self._draw > REFIT_EVERY // 2 and rates["label_changes"] > 0

    @building_graphs()
    def _build(self, density: Density | None = None) -> None:
        self._data = [value.copy() for value in self._read_data()]
        self.target = Target(density or Density(self.model, self._factors, self._held_out))
        self.vars = self.target.variables
        if (self._factors or self._held_out is not None) and len(self.vars) < len(self.model.value_vars):
            left = ", ".join(value.name for value in self.model.value_vars if value not in self.vars)
            raise ValueError(
                f"Part of the density cannot be left out here: PyMC's own step would sample {left} from all of it"
            )
        with np.errstate(all="ignore"):
            self._modes = warmup.find_modes(self.target, warmup.first_state(self.target))
            self.period = _period(self._modes.best)
        self.least_sweeps = LEAST_WHOLE_SWEEPS * self.period

    def _read_data(self) -> list[np.ndarray]:
        return [
            np.asarray(data.get_value(borrow=True))
            for data in self.model.data_vars
            if hasattr(data, "get_value")
        ]

    def _first_chain(self, state: np.ndarray) -> Chain:
        is_usual_start = np.allclose(state, self.target.density.start, rtol=1e-12, atol=1e-12)
        if not (self.tune or is_usual_start):
            chain = Chain(
                self.target, state, self.rng, Approximation(self.target, state, self._modes.plain, rough=True)
            )
            refit(chain, [state])
            return chain
        if is_usual_start:
            return warmup.start_chain(self._modes, self._number, self.rng)
        return warmup.start_chain(
            warmup.find_modes(self.target, state), None, self.rng
        )  # the user's initvals

    def _consider_refit(self, chain: Chain) -> None:
        """Every so often, recentre an approximation that forces short steps or that the chain has left behind."""
        self._recent.append(chain.state.copy())
        if (
            len(self._recent) < max(REFIT_EVERY, self._draw // 3)
            or self._draw > self._tune_draws - REFIT_EVERY
        ):
            return
        states, self._recent = self._recent, []
        labels = self.target.labels
        at, factor = self.target.shared_at, chain.approximation.metric.factor(chain.state)
        drift = np.abs((np.mean(states[-8:], axis=0)[at] - chain.approximation.centre) @ factor).max(
            initial=0
        )
        if (
            chain.step_size.value < 0.5
            or drift > 3
            or np.mean(labels(chain.state) != labels(chain.approximation.state)) > 0.01
        ):
            refit(chain, states[len(states) // 3 :])
            chain.step_size, self._adapted = StepSize(max(chain.step_size.value, 0.4)), 0
            chain.pixel_angle = np.sqrt(chain.pixel_angle * np.pi / 2)


def _period(approximation: Approximation) -> int:
    """Sweeps per whole sweep: 1, unless the shared variables cause little of the pixels' posterior variance."""
    if not (approximation.target.local and approximation.target.shared):
        return 1
    share = np.quantile(approximation.shared_share(np.random.default_rng(0)), 0.95)
    return int(np.clip(np.nan_to_num(0.45 / share, nan=1), 1, LONGEST_PERIOD))
