"""A model's log density as a function of some continuous variables: its value, its slope and its curvature."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from ..graph.density import Density, gradients, total
from ..graph.gaussian_terms import GaussianTerm, gaussian_terms
from ..tape import Program

DIFFERENCE = 1e-6
LARGE, PROBES = 100, 16  # elements of a variable whose information can be sketched, and gradients for that


class Block:
    """The `variables` lie `at` these places in a state. Those that `are_bounded` are logarithms or the like."""

    def __init__(self, density: Density, variables: Sequence[Variable]) -> None:
        self.density, self.variables, self.at = density, list(variables), density.indices(variables)
        model, sizes = density.model, [density.positions[value].size for value in variables]
        transforms = [model.rvs_to_transforms[model.values_to_rvs[value]] for value in variables]
        self.are_bounded = np.repeat([transform is not None for transform in transforms], sizes)
        self.are_large = np.repeat(np.greater(sizes, LARGE), sizes)
        self._terms = gaussian_terms(density)
        self._exact = self._program([term for term in self._terms if term.is_exact])
        density.check_against_model(sum(self.evaluate(density.start)[:2]))

    def evaluate(self, state: np.ndarray) -> tuple[float, float, np.ndarray]:
        """The log density's smooth part, the rest of it, and the gradient, which is valid until the next call."""
        result = self._exact(state)
        return float(result[0]), float(result[1]), result[2:]

    def information(self, state: np.ndarray, is_rough: bool = False) -> np.ndarray:
        """The expected information of the Gaussian terms plus the others' Hessian, from differences of gradients.

        A likelihood's own Hessian is often negative away from the mode, and along any scale that multiplies a field.
        Far from the posterior a rough matrix will do, in which a large variable has only the lengths of its rows.
        """
        sketched = self.are_large & is_rough
        rows = np.zeros((len(self.at),) * 2)
        rows[~sketched] = self._responses(state, np.eye(len(self.at))[~sketched])
        if sketched.any():
            rows[:, sketched] = 0
            rows[sketched, sketched] = self.row_lengths(state)
        return (rows + rows.T) / 2

    def row_lengths(self, state: np.ndarray) -> np.ndarray:
        """Of the information among the large variables' elements, from a few random directions."""
        ways = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, len(self.at))) * self.are_large
        return np.sqrt(np.mean(self._responses(state, ways)[:, self.are_large] ** 2, axis=0))

    def _responses(self, state: np.ndarray, ways: np.ndarray) -> np.ndarray:
        """The information times each of the `ways`."""
        program, nudged, fits = self._expected, state.copy(), iter(self._fits.parts)
        self._fits(state)
        expected = [each for term in self._terms for each in term.expect(*(next(fits) for _ in term.fit))]
        here, changes = program(state, *map(np.ravel, expected))[2:].copy(), np.empty(ways.shape)
        for place, change in zip(state[self.at] + DIFFERENCE * ways, changes, strict=True):
            nudged[self.at] = place
            np.subtract(here, program(nudged)[2:], out=change)
        _hold(program, state, self._terms)
        return np.nan_to_num(changes, posinf=0, neginf=0) / DIFFERENCE

    @cached_property
    def _expected(self) -> Program:
        return self._exact if all(term.is_exact for term in self._terms) else self._program(self._terms)

    @cached_property
    def _fits(self) -> Program:
        return self.density.program([part for term in self._terms for part in term.fit])

    def _program(self, terms: Sequence[GaussianTerm]) -> Program:
        """The log density and its gradient, with these `terms` in their factors' places."""
        density, replaced = self.density, {term.factor for term in terms}
        others = [term.value for term in density.terms if term.factor not in replaced]
        steps = [value for value in others if not self._has_slope(value)]
        smooth = total([*(value for value in others if value not in steps), *(term.logp for term in terms)])
        data = {variable: value for term in terms for variable, value in term.data.items()}
        program = density.program_with(data, [smooth, total(steps), *gradients(smooth, self.variables)])
        _hold(program, density.start, terms)
        return program

    def _has_slope(self, term: Variable) -> bool:
        """Whether some variable reaches it other than through an integer or a comparison."""

        def parents(value: Variable) -> Sequence[Variable] | None:
            is_real = getattr(value.type, "dtype", "").startswith("float")
            return value.owner.inputs if value.owner and is_real else None

        return not set(self.variables).isdisjoint(walk([term], parents))


def _hold(program: Program, state: np.ndarray, terms: Sequence[GaussianTerm]) -> None:
    program(state, *(value.ravel() for term in terms for value in term.data.values()))
