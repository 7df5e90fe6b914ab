"""What each of PyTensor's elementwise operations becomes on the tape, by the name of its scalar Op."""

from collections.abc import Callable, Mapping
from functools import partial, reduce

import numpy as np
from scipy import special

from . import kernel
from .algebra import Algebra, Lazy, of_number, of_view
from .recorder import call

type Rule = Callable[..., Lazy | None]


def _switch(a: Algebra, condition: Lazy, chosen: Lazy, other: Lazy) -> Lazy:
    if condition.number is not None:
        return chosen if condition.number else other
    if chosen.number is not None and chosen.number == other.number:
        return chosen
    return a.apply(kernel.SWITCH, condition, chosen, other)


def _power(a: Algebra, base: Lazy, exponent: Lazy) -> Lazy | None:
    return (
        a.power(base, exponent.number) if exponent.number is not None and exponent.number % 0.5 == 0 else None
    )


def _minimum(a: Algebra, x: Lazy, y: Lazy) -> Lazy:
    return a.scale(a.apply(kernel.MAXIMUM, a.scale(x, -1), a.scale(y, -1)), -1)


def _maximum(a: Algebra, x: Lazy, y: Lazy) -> Lazy:
    return x if y.number == -np.inf else a.apply(kernel.MAXIMUM, x, y)


def _sigmoid(a: Algebra, x: Lazy) -> Lazy:
    return a.reciprocal(a.shift(a.exp(a.scale(x, -1)), 1))


def _softplus(a: Algebra, x: Lazy) -> Lazy:
    gap = a.apply(kernel.LOG1P, a.exp(a.scale(a.apply(kernel.ABS, x), -1)))
    return a.add(_maximum(a, x, of_number(0, x.shape)), gap)


def _special(function: np.ufunc, a: Algebra, x: Lazy) -> Lazy:
    """SciPy's own function, without the checks that PyTensor makes at each call."""
    view = a.evaluate(x)
    return of_view(call(function, [view], [view.shape])[0], x.shape)


def negate(a: Algebra, truth: Lazy) -> Lazy:
    return a.apply(kernel.EQUAL, truth, of_number(0, truth.shape))


SCALAR_RULES: Mapping[str, Rule] = {
    "Add": Algebra.add,
    "Sub": lambda a, x, y: a.add(x, a.scale(y, -1)),
    "Neg": lambda a, x: a.scale(x, -1),
    "Mul": lambda a, *factors: reduce(a.multiply, factors),
    "TrueDiv": lambda a, x, y: a.multiply(x, a.reciprocal(y)),
    "Reciprocal": Algebra.reciprocal,
    "Sqr": lambda a, x: a.multiply(x, x),
    "Sqrt": lambda a, x: a.apply(kernel.SQRT, x),
    "Pow": _power,
    "Exp": Algebra.exp,
    "Log": Algebra.log,
    "Log1p": lambda a, x: a.apply(kernel.LOG1P, x),
    "Sigmoid": _sigmoid,
    "Tanh": lambda a, x: a.shift(a.scale(_sigmoid(a, a.scale(x, -2)), -2), 1),
    "Softplus": _softplus,
    "I0e": lambda a, x: a.apply(kernel.I0E, x),
    "I1e": lambda a, x: a.apply(kernel.I1E, x),
    **{
        name: partial(_special, getattr(special, name.lower()))
        for name in ("Erf", "Erfc", "Erfcx", "GammaLn", "Psi")
    },
    "Abs": lambda a, x: a.apply(kernel.ABS, x),
    "Sign": lambda a, x: a.apply(kernel.SIGN, x),
    "Identity": lambda a, x: x,
    "Second": lambda a, _, x: x,
    "Switch": _switch,
    "LT": lambda a, x, y: a.apply(kernel.LESS, x, y),
    "GT": lambda a, x, y: a.apply(kernel.LESS, y, x),
    "LE": lambda a, x, y: a.apply(kernel.LESS_EQUAL, x, y),
    "GE": lambda a, x, y: a.apply(kernel.LESS_EQUAL, y, x),
    "EQ": lambda a, x, y: a.apply(kernel.EQUAL, x, y),
    "NEQ": lambda a, x, y: negate(a, a.apply(kernel.EQUAL, x, y)),
    "IsNan": lambda a, x: negate(a, a.apply(kernel.EQUAL, x, x)),
    "IsInf": lambda a, x: a.apply(kernel.EQUAL, a.apply(kernel.ABS, x), of_number(np.inf, x.shape)),
    "Maximum": _maximum,
    "Minimum": _minimum,
    "Clip": lambda a, x, low, high: _minimum(a, _maximum(a, x, low), high),
}
# Memory holds every dtype as float64, so these and only these are right for a boolean result.
BOOLEAN_RULES: Mapping[str, Rule] = {
    **{
        name: SCALAR_RULES[name]
        for name in [
            "LT",
            "GT",
            "LE",
            "GE",
            "EQ",
            "NEQ",
            "IsNan",
            "IsInf",
            "Identity",
            "Second",
            "Switch",
            "Mul",
        ]
    },
    "AND": Algebra.multiply,
    "OR": _maximum,
    "Invert": negate,
}
