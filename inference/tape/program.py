"""A graph's outputs as a fast function of one flat vector."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from pytensor import function as compile_graph  # pyright: ignore[reportPrivateImportUsage]
from pytensor.compile.mode import get_mode
from pytensor.compile.sharedvalue import shared
from pytensor.graph.basic import Variable

from . import kernel
from .recorder import Call, View, copy_into, flat_view, fresh
from .schedule import lay_out
from .translate import ShapeChanged, Translator

_RESHAPES = "one of its arrays changes shape, as x[mask] does; x * mask would not"


class Program:
    """Computes `outputs` from the values of the translator's variables, laid end to end as float64.

    Data and shapes are read once, here. A call returns the outputs end to end, in memory that the next call
    overwrites; `parts` holds a shaped view of each. Variables that a call leaves off the end keep their values.
    PyMC's parameter checks are not made: each reduces over a whole array, so one pixel's bad proposal would
    condemn the rest.

    With the translator's `backend` set to ``"pytensor"``, or a graph that the tape cannot hold, PyTensor
    compiles the outputs at the first call.

    >>> import pytensor.tensor as pt
    >>> x = pt.vector("x")
    >>> program = Program(Translator({x: np.zeros(2)}), [2 * x, x.sum()])
    >>> program(np.array([1.0, 2.0]))
    array([2., 4., 3.])
    """

    def __init__(self, translator: Translator, outputs: Sequence[Variable]) -> None:
        self._notice, views = translator.notice, None
        if translator.backend == "tape":
            try:
                if not all(map(translator.shapes.are_steady, outputs)):
                    raise ShapeChanged
                views = [translator.view(output) for output in outputs]
            except ShapeChanged:
                translator.notice(_RESHAPES)
            except (TypeError, ValueError, NotImplementedError, AttributeError) as error:
                translator.notice(f"the tape cannot hold one of its operations ({error})")
        self._is_taped = views is not None
        views = views or [fresh(np.shape(translator.reference[output])) for output in outputs]
        self._point, self._data, self._outputs = translator.point, translator.data, list(outputs)
        self._shapes = [view.shape for view in views]
        result = flat_view(sum(view.index.size for view in views))
        for view, index in zip(views, unflatten(result.index, self._shapes), strict=True):
            copy_into(View(result.buffer, index), view)

        layout = lay_out(translator.source.buffer, result.buffer)
        self._memory, self._instructions = layout.memory, layout.instructions

        def locate(view: View) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
            return layout.addresses[view.buffer] + view.offset, view.shape, view.index.strides

        self._source_at, self._result_at = locate(translator.source), locate(result)
        self._stages = [
            (stage.function, [*map(locate, (*stage.inputs, *stage.outputs))])
            if isinstance(stage, Call)
            else stage
            for stage in layout.stages
        ]

    def __call__(self, *vectors: np.ndarray) -> np.ndarray:
        source, stages, result = self._bound
        np.concatenate(vectors, out=source[: sum(map(len, vectors))])
        if not stages and not self._is_taped:
            stages.append(self._compile())
        try:
            with np.errstate(all="ignore"):
                for stage in stages:
                    stage()
        except ShapeChanged:
            self._notice(_RESHAPES)
            stages[:] = [self._compile()]
            stages[0]()
        return result

    @cached_property
    def parts(self) -> list[np.ndarray]:
        return unflatten(self._bound[2], self._shapes)

    def __getstate__(self) -> dict[str, Any]:
        # Pickling would turn views of the memory into copies.
        return {name: value for name, value in vars(self).items() if name not in ("_bound", "parts")}

    @cached_property
    def _bound(self) -> tuple[np.ndarray, list[Callable[[], object]], np.ndarray]:
        def array(address: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
            return as_strided(self._memory[address:], shape, strides)

        self._memory = _aligned(self._memory)
        stages: list[Callable[[], object]] = [
            partial(kernel.play, self._memory, self._instructions, stage)
            if isinstance(stage, np.ndarray)
            else partial(stage[0], *(array(*where) for where in stage[1]))
            for stage in self._stages
        ]
        return array(*self._source_at), stages if self._is_taped else [], array(*self._result_at)

    def _compile(self) -> Callable[[], None]:
        """PyTensor's own compiled function, on the same memory."""
        givens = [(variable, shared(value)) for variable, value in self._data.items()]
        mode = get_mode(None).including("local_remove_check_parameter")
        function = compile_graph(
            list(self._point), self._outputs, mode, givens=givens, on_unused_input="ignore"
        )
        inputs = unflatten(self._bound[0], [np.shape(value) for value in self._point.values()])

        def run() -> None:
            typed = [
                value.astype(variable.type.dtype) for variable, value in zip(self._point, inputs, strict=True)
            ]
            try:
                values: Any = function(*typed)
            except np.linalg.LinAlgError:
                values = [np.nan] * len(self.parts)
            for part, value in zip(self.parts, values, strict=True):
                part[...] = value

        return run


def _aligned(memory: np.ndarray) -> np.ndarray:
    """A copy that starts a cache line. Vector loads that straddle two lines cost double."""
    padded = np.empty(len(memory) + 8)
    aligned = padded[-padded.ctypes.data % 64 // 8 :][: len(memory)]
    aligned[:] = memory
    return aligned


def unflatten(vector: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    """Views of consecutive stretches of `vector`, one for each shape."""
    views, start = [], 0
    for shape in shapes:
        size = math.prod(shape)
        views.append(vector[start : start + size].reshape(shape))
        start += size
    return views
