"""Exact draws for variables whose conditional the graph shows to be normal or gamma."""

# PyTensor's annotations say that its elementwise functions return None.
# pyright: reportOperatorIssue=false, reportAttributeAccessIssue=false

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import LogTransform
from pytensor.compile.ops import TypeCastingOp
from pytensor.gradient import disconnected_grad, grad
from pytensor.graph.basic import Variable
from pytensor.scalar import Add, Exp, Identity, Mul, Pow, Reciprocal, Sqrt, TrueDiv
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ..tape import Program
from .density import Density, total
from .parameters import Parameters


@dataclass(frozen=True)
class Conjugate:
    """A variable's conditional: normal (precision, precision times mean), or gamma (shape, rate).

    `sign` is 0 for a normal; otherwise the gamma variable is ``exp(sign * value)``.
    """

    value: Variable
    sign: int
    first: Any
    second: Any
    children: frozenset[Variable]
    potentials: frozenset[Variable]


def match(density: Density, parameters: Parameters, value: Variable) -> Conjugate | None:
    """The conjugate form of `value`, if its prior and every factor that depends on it have one."""
    model = density.model
    rv = model.values_to_rvs[value]
    op, transform = rv.owner.op, model.rvs_to_transforms[rv]
    if isinstance(op, pm.Normal) and transform is None and value not in density.pixel_variables:
        mean, sd = parameters[rv][1:]
        sign, first, second = 0, sd**-2, mean * sd**-2
    elif isinstance(op, pm.InverseGamma | pm.Gamma) and isinstance(transform, LogTransform):
        shape, scale = parameters[rv][1:]
        sign, first, second = (-1, shape, scale) if isinstance(op, pm.InverseGamma) else (1, shape, 1 / scale)
    else:
        return None

    terms = [term for term in density.terms_of(value) if term.factor is not rv]
    potentials = frozenset(term.factor for term in terms if term.factor in model.potentials)
    children = list(dict.fromkeys(term.factor for term in terms if term.factor not in potentials))
    if not children or rv not in density.logps or any(t.reach for t in terms if t.factor in potentials):
        return None
    for child in children:
        if not isinstance(child.owner.op, pm.Normal | pm.LogNormal):
            return None
        outcome, mean, sd = parameters[child]
        involved = [value in density.locality.parents(part) for part in (outcome, mean, sd)]
        residual = (pt.log(outcome) if isinstance(child.owner.op, pm.LogNormal) else outcome) - mean
        each = pt.ones_like(outcome) * density.weight(child)
        if sign == 0 and involved == [False, True, False] and _is_shifted(density, mean, value):
            precision = _by_element(mean, each * sd**-2, value)
            first, second = (
                first + precision,
                second + precision * value + _by_element(mean, each * residual * sd**-2, value),
            )
        elif sign and involved == [False, False, True] and _power(density, sd, value) == -sign / 2:
            log_variance = -2 * sign * pt.log(sd)
            first = first + _by_element(log_variance, each, value) / 2
            second = (
                second
                + _by_element(log_variance, each * (residual / sd) ** 2, value) * pt.exp(-sign * value) / 2
            )
        else:
            return None
    return Conjugate(value, sign, first, second, frozenset(children), potentials)


class ConjugateDraw:
    """Draws conjugate variables of one family that are independent given the rest.

    Potentials on them that involve no pixel, such as the order of the classes, accept or reject the draw.
    """

    def __init__(self, density: Density, forms: Sequence[Conjugate]) -> None:
        self.forms, self.values = forms, [form.value for form in forms]
        self._where = density.indices(self.values)
        self._signs = np.concatenate(
            [np.full(density.positions[form.value].size, form.sign) for form in forms]
        )
        firsts, seconds = zip(
            *((f.first * pt.ones_like(f.value), f.second * pt.ones_like(f.value)) for f in forms), strict=True
        )
        self._statistics = density.program([*firsts, *seconds])
        potentials = [term.value for term in density.terms if any(term.factor in f.potentials for f in forms)]
        self._tilt = density.program([total(potentials)]) if potentials else None

    def __call__(self, state: np.ndarray, rng: np.random.Generator) -> None:
        before, tilt = state[self._where], self._potential(state)
        first, second = self._statistics(state).reshape(2, -1)
        state[self._where] = self._draw(first, second, rng)
        if self._tilt and not self._potential(state) - tilt > -rng.standard_exponential():
            state[self._where] = before

    def agrees_with(self, logp: Program, state: np.ndarray) -> bool:
        """Whether the model's density changes between nearby points as the conjugate form says."""
        rng = np.random.default_rng(0)
        first, second = self._statistics(state).reshape(2, -1).copy()
        gaps = []
        for step in [0.0, *(0.3 * rng.standard_normal((2, len(first)))), 0.3, -0.3]:
            moved = state.copy()
            moved[self._where] = value = state[self._where] + step
            gamma = self._signs * value
            form = (
                first * gamma - second * np.exp(gamma)
                if self._signs[0]
                else (second - first * value / 2) * value
            )
            if np.isfinite(tilt := self._potential(moved)):
                gaps.append(logp(moved)[0] - form.sum() - tilt)
        return len(gaps) > 1 and np.allclose(gaps, gaps[0], rtol=1e-9, atol=1e-6)

    def _draw(self, first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self._signs[0]:
            return second / first + rng.standard_normal(len(first)) / np.sqrt(first)
        if first.min() >= 1:
            return self._signs * np.log(rng.standard_gamma(first) / second)
        # A vague prior on an empty class would underflow, so stay on the log scale.
        log_gamma = np.log(rng.standard_gamma(first + 1)) - rng.standard_exponential(len(first)) / first
        return self._signs * (log_gamma - np.log(second))

    def _potential(self, state: np.ndarray) -> float:
        return self._tilt(state)[0] if self._tilt else 0.0


def conjugate_draws(
    density: Density, parameters: Parameters, logp: Program, values: Sequence[Variable]
) -> list[ConjugateDraw]:
    """Draws for each of the `values` with a conjugate form that `logp` confirms, grouped to share programs."""
    groups: list[list[Conjugate]] = []
    for form in filter(None, (match(density, parameters, value) for value in values)):
        group = next((g for g in groups if all(_independent(density, form, other) for other in g)), None)
        if group is None:
            groups.append([form])
        else:
            group.append(form)
    draws = [ConjugateDraw(density, group) for group in groups]
    return [draw for draw in draws if draw.agrees_with(logp, density.start)]


def _independent(density: Density, one: Conjugate, other: Conjugate) -> bool:
    def factors(form: Conjugate) -> set[Variable]:
        return {density.model.values_to_rvs[form.value], *form.children}

    is_pixel = [form.value in density.pixel_variables for form in (one, other)]
    return bool(one.sign) == bool(other.sign) and not any(is_pixel) and not factors(one) & factors(other)


def _by_element(expression: Any, weights: Any, value: Variable) -> Any:
    """For each element of `value`, the sum of the weights at which `expression` selects it."""
    return grad((expression * disconnected_grad(weights)).sum(), value)


def _involved(density: Density, expression: Variable, value: Variable) -> tuple[Any, list[int]]:
    """The scalar Op behind an expression (`Identity` if it only selects), and its inputs that involve `value`."""
    op = expression.owner.op
    involved = [
        i for i, part in enumerate(expression.owner.inputs) if value in density.locality.parents(part)
    ]
    if involved == [0] and isinstance(op, Subtensor | AdvancedSubtensor | DimShuffle | Alloc | TypeCastingOp):
        return Identity(), involved
    return op.scalar_op if isinstance(op, Elemwise) else None, involved


def _is_shifted(density: Density, expression: Variable, value: Variable, shift: bool = True) -> bool:
    """Whether each element of `expression` is one element of `value`, plus something else if `shift`."""
    if expression is value:
        return True
    op, involved = _involved(density, expression, value)
    passes = len(involved) == 1 and (isinstance(op, Identity) or (shift and isinstance(op, Add)))
    return passes and _is_shifted(density, expression.owner.inputs[involved[0]], value, shift)


def _power(density: Density, expression: Variable, value: Variable) -> float:
    """p if each element of `expression` is proportional to ``exp(value)**p`` for one element, else NaN."""
    op, involved = (None, []) if expression is value else _involved(density, expression, value)
    if len(involved) != 1:
        return np.nan
    inputs, at = expression.owner.inputs, involved[0]
    if isinstance(op, Exp):
        return 1.0 if _is_shifted(density, inputs[0], value, shift=False) else np.nan
    if isinstance(op, Pow) and at == 0 and not density.locality.parents(inputs[1]):
        exponents = np.unique(density.translator.reference[inputs[1]])
        factor = exponents[0] if len(exponents) == 1 else np.nan
    else:
        factors = {Identity: 1, Mul: 1, Sqrt: 0.5, Reciprocal: -1, TrueDiv: -1 if at else 1}
        factor = factors.get(type(op), np.nan)  # pyright: ignore[reportArgumentType]
    return factor * _power(density, inputs[at], value)
