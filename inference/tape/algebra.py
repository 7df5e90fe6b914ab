"""Lazy sums of products, so that small factors meet before any full-size array is touched.

A Gaussian likelihood's noise then leaves the sum over frames, and its logarithm is taken once per pixel.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from . import kernel
from .recorder import Recorder, Shape, View, broadcast_shape, constant

type Term = tuple[float, dict[Shape, View]]  # a number times at most one factor of each shape


@dataclass(eq=False)
class Lazy:
    shape: Shape
    terms: list[Term]

    @property
    def number(self) -> float | None:
        """Its value, if that is one known number."""
        return None if any(factors for _, factors in self.terms) else sum(scale for scale, _ in self.terms)


def of_view(view: View, shape: Shape | None = None) -> Lazy:
    return Lazy(view.shape if shape is None else shape, [(1.0, {view.shape: view})])


def of_array(values: np.ndarray) -> Lazy:
    if values.size == 0 or (values == values.item(0)).all():
        return of_number(float(values.item(0)) if values.size else 0.0, values.shape)
    return of_view(constant(values))


def of_number(value: float, shape: Shape) -> Lazy:
    return Lazy(shape, [(value, {})] if value else [])


def rearranged(value: Lazy, move: Callable[[np.ndarray], np.ndarray], shape: Shape) -> Lazy:
    """Reorder, add or drop axes, without evaluating."""
    terms = [(scale, [view.moved(move) for view in factors.values()]) for scale, factors in value.terms]
    return Lazy(shape, [(scale, {view.shape: view for view in views}) for scale, views in terms])


class Algebra:
    def __init__(self) -> None:
        self.recorder = Recorder()
        self._logs: dict[tuple[object, ...], View] = {}

    def evaluate(self, value: Lazy) -> View:
        """Record the instructions for `value`. The view has length 1 on axes along which nothing varies."""
        ndim, apply, number = len(value.shape), self.recorder.apply, self.recorder.number
        offset = sum(scale for scale, factors in value.terms if not factors)
        total = number(offset, ndim) if offset else None
        terms = [term for term in value.terms if term[1]]
        for scale, factors in sorted(
            terms, key=lambda term: (math.prod(broadcast_shape([*term[1]])), term[0] != 1)
        ):
            first, *others = self._factors(scale, factors, ndim)
            for factor in others[: len(others) - (total is not None)]:
                first = apply(kernel.MULTIPLY, first, factor)
            if total is None:
                total = first
            else:
                total = (
                    apply(kernel.MULTIPLY_ADD, first, others[-1], total)
                    if others
                    else apply(kernel.ADD, first, total)
                )
        if not terms or total is None:
            return number(offset, ndim)
        if len(value.terms) > 1:  # later users start from the result
            value.terms = of_view(total).terms
        return total

    def full(self, value: Lazy) -> View:
        """`evaluate`, broadcast to the value's shape."""
        view = self.evaluate(value)
        return (
            view
            if view.shape == value.shape
            else view.moved(lambda index: np.broadcast_to(index, value.shape))
        )

    def apply(self, opcode: int, *values: Lazy) -> Lazy:
        result = self.recorder.apply(opcode, *map(self.evaluate, values))
        return of_view(result, broadcast_shape([value.shape for value in values]))

    def add(self, *values: Lazy) -> Lazy:
        return Lazy(
            broadcast_shape([value.shape for value in values]), [t for value in values for t in value.terms]
        )

    def scale(self, value: Lazy, by: float) -> Lazy:
        if not math.isfinite(by):
            return Lazy(value.shape, [(by, of_view(self.evaluate(value)).terms[0][1])])
        return Lazy(value.shape, [(scale * by, factors) for scale, factors in value.terms if by])

    def shift(self, value: Lazy, by: float) -> Lazy:
        return self.add(value, of_number(by, value.shape))

    def multiply(self, left: Lazy, right: Lazy) -> Lazy:
        shape = broadcast_shape([left.shape, right.shape])
        for value, other in ((left, right), (right, left)):
            if (number := other.number) is not None:
                return Lazy(shape, self.scale(value, number).terms)
        (left_scale, factors), (right_scale, more) = self._term(left), self._term(right)
        factors = dict(factors)
        for key, view in more.items():
            factors[key] = (
                self.recorder.apply(kernel.MULTIPLY, factors[key], view) if key in factors else view
            )
        return Lazy(shape, [(left_scale * right_scale, factors)])

    def reciprocal(self, value: Lazy) -> Lazy:
        scale, factors = self._term(value)
        inverses = {key: self.recorder.apply(kernel.RECIPROCAL, view) for key, view in factors.items()}
        return Lazy(value.shape, [(1 / scale if scale else math.inf, inverses)])

    def power(self, base: Lazy, exponent: float) -> Lazy:
        """For whole exponents and halves."""
        if exponent < 0:
            return self.reciprocal(self.power(base, -exponent))
        if exponent % 1:
            return self.multiply(self.apply(kernel.SQRT, base), self.power(base, exponent - 0.5))
        if exponent < 2:
            return base if exponent else of_number(1.0, base.shape)
        half = self.power(base, exponent // 2)
        return self.multiply(self.multiply(half, half), self.power(base, exponent % 2))

    def exp(self, value: Lazy) -> Lazy:
        exponent = self.evaluate(value)
        result = self.recorder.apply(kernel.EXP, exponent)
        self._logs[result.key] = exponent
        return of_view(result, value.shape)

    def log(self, value: Lazy) -> Lazy:
        scale, factors = self._term(value)
        # A product over two axes is split, unless two of its factors could be negative together.
        is_small = len(factors) > 1 and sum(size > 1 for size in broadcast_shape([*factors])) < 2
        if scale <= 0 or is_small or sum(not view.buffer.is_never_negative for view in factors.values()) > 1:
            return self.apply(kernel.LOG, value)
        logs = [
            self._logs.get(view.key) or self.recorder.apply(kernel.LOG, view) for view in factors.values()
        ]
        return self.add(of_number(math.log(scale), value.shape), *map(of_view, logs))

    def total(self, value: Lazy, axes: Sequence[int]) -> Lazy:
        for axis in sorted(axes, key=value.shape.__getitem__):
            shape = tuple(1 if a == axis else size for a, size in enumerate(value.shape))
            parts = [
                self._total_of_term(term, axis, value.shape) for term in value.terms if value.shape[axis]
            ]
            value = Lazy(shape, [term for part in parts for term in part.terms])
        kept = tuple(size for axis, size in enumerate(value.shape) if axis not in axes)
        return rearranged(value, lambda index: index.squeeze(tuple(axes)), kept)

    def _total_of_term(self, term: Term, axis: int, shape: Shape) -> Lazy:
        scale, factors = term
        inside = {key: view for key, view in factors.items() if key[axis] > 1}
        outside = {key: view for key, view in factors.items() if key[axis] == 1}
        if not inside:
            return Lazy(shape, [(scale * shape[axis], outside)])
        summed = self.recorder.total(self.evaluate(Lazy(shape, [(1.0, inside)])), axis)
        return self.multiply(Lazy(shape, [(scale, outside)]), of_view(summed))

    def _term(self, value: Lazy) -> Term:
        if (number := value.number) is not None:
            return number, {}
        if len(value.terms) > 1:
            self.evaluate(value)
        return value.terms[0]

    def _factors(self, scale: float, factors: dict[Shape, View], ndim: int) -> list[View]:
        """A term's factors, largest first, with the small ones already multiplied where that stays small."""
        views = list(factors.values())
        if scale != 1:
            views.append(self.recorder.number(scale, ndim))
        views.sort(key=lambda view: view.index.size)
        while len(views) > 2 and views[0].index.size == 1:
            views[:2] = [self.recorder.apply(kernel.MULTIPLY, views[0], views[1])]
        return views[::-1]
