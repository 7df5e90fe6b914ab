"""What our step methods share: reading the model's graph, and passing between PyMC's points and flat states."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pymc.util import get_value_vars_from_user_vars
from pytensor.graph.basic import Variable

from ..graph.density import Density, building_graphs
from ..tape import Backend

type Point = dict[str, np.ndarray]


class GraphStep(BlockedStep):
    """A step that moves `vars` under the model's own density, given the other variables.

    A subclass makes its programs in `_build`, once, and each chain's own state in `_start`.
    """

    density: Density

    def __init__(
        self,
        vars: Sequence[Variable],
        *,
        model: pm.Model | None = None,
        backend: Backend = "tape",
        rng: Any = None,
        **_pymcs: Any,
    ) -> None:
        if unknown := set(_pymcs) - {"blocked", "initial_point", "compile_kwargs"}:
            raise TypeError(f"{type(self).__name__} takes no argument {unknown.pop()!r}")
        self.model: Any = pm.modelcontext(model)
        self.vars, self._backend = get_value_vars_from_user_vars(vars, self.model), backend
        self._read_model()
        self.setup_chain(np.random.default_rng(rng), 0, 0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        pairs = zip(self._data, self._read_data(), strict=True)
        if any(not np.array_equal(old, new, equal_nan=True) for old, new in pairs):
            self._read_model()  # pm.set_data came between
        self.tune, self._tune_draws, self._draw = tune > 0, tune, 0

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        with np.errstate(all="ignore"):  # proposals may leave the support, and are then rejected
            state = self.density.flatten(point)
            if not self._draw:
                state = self._start(state)
            state, statistics = self._move(state)
        self._draw += 1
        positions = self.density.positions
        moved = {value.name: np.asarray(state[positions[value]], value.type.dtype) for value in self.vars}
        return point | moved, [statistics]

    def _build(self, density: Density) -> None:
        raise NotImplementedError

    def _start(self, state: np.ndarray) -> np.ndarray:
        return state

    def _move(self, state: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        raise NotImplementedError

    def _new_density(self) -> Density:
        return Density(self.model, backend=self._backend)  # pyright: ignore[reportArgumentType]

    def _read_model(self) -> None:
        self._data = [value.copy() for value in self._read_data()]
        with building_graphs(), np.errstate(all="ignore"):
            self.density = self._new_density()
            self._build(self.density)

    def _read_data(self) -> list[np.ndarray]:
        shared = [data for data in self.model.data_vars if hasattr(data, "get_value")]
        return [np.asarray(data.get_value(borrow=True)) for data in shared]
