"""Jacobians in the shared variables, by differences. A field's is measured in full only when it has to be."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .curvature import DIFFERENCE

TRIALS = 3  # random directions, along which an earlier Jacobian is put to the test
MISFIT = 0.02  # of the change along those, that an earlier Jacobian may fail to explain

type Function = Callable[[np.ndarray], np.ndarray]


def slopes(function: Function, state: np.ndarray, at: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
    """(element, ...): the derivative of some `rows` of `function` in each of these elements of the state."""
    state, here = state.copy(), function(state)[rows].copy()
    result: Any = np.empty((len(at), *here.shape))
    for row, element in zip(result, at, strict=True):
        state[element] = (before := state[element]) + DIFFERENCE
        np.subtract(function(state)[rows], here, out=row)
        state[element] = before
    result /= DIFFERENCE
    return result if np.isfinite(result.sum()) else np.nan_to_num(result, posinf=0, neginf=0)


def trials(function: Function, state: np.ndarray, at: np.ndarray) -> np.ndarray:
    """(trial, ...): the derivative of `function` along the fixed random `directions` of some elements."""

    def moved(lengths: np.ndarray) -> np.ndarray:
        trial = state.copy()
        trial[at] += lengths @ along
        return function(trial)

    along = directions(len(at))
    return slopes(moved, np.zeros(TRIALS), np.arange(TRIALS))


def directions(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((TRIALS, size))


@dataclass(frozen=True)
class FieldSlopes:
    """A (row, column) function's Jacobian in a field: a (column, element) matrix for each row that changes."""

    matrices: dict[int, Any]

    @classmethod
    def measure(
        cls, function: Function, state: np.ndarray, at: np.ndarray, earlier: "FieldSlopes | None"
    ) -> "FieldSlopes":
        """Usually only a scale or a link function's slope has changed, and that multiplies the `earlier` rows."""
        changes, matrices = trials(function, state, at), {}
        for row in (moving := np.flatnonzero(changes.any(axis=(0, 2))).tolist()):
            if earlier and row in earlier.matrices:
                old, new = earlier.matrices[row] @ directions(len(at)).T, changes[:, row].T
                factors = (old * new).sum(axis=1) / np.maximum((old**2).sum(axis=1), 1e-300)
                if np.linalg.norm(factors[:, None] * old - new) < MISFIT * np.linalg.norm(new):
                    matrices[row] = scaled(earlier.matrices[row], factors)
        if missing := [row for row in moving if row not in matrices]:
            for row, matrix in zip(
                missing, slopes(function, state, at, missing).transpose(1, 2, 0), strict=True
            ):
                is_sparse = np.count_nonzero(matrix) < 0.02 * matrix.size
                matrices[row] = sparse.csr_array(matrix) if is_sparse else matrix
        return cls(matrices)


def scaled(matrix: Any, factors: np.ndarray) -> Any:
    """A dense or sparse matrix with each row multiplied by its factor."""
    return sparse.diags_array(factors) @ matrix if sparse.issparse(matrix) else factors[:, None] * matrix


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
