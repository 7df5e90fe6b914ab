"""How the pixels' Gaussian priors depend on the shared variables, measured by differences."""

import numpy as np

from ..graph.target import Target
from .curvature import DIFFERENCE


class Slopes:
    """An element shifts the prior mean of few of a pixel's variables, so only those pairs, or entries, are kept.

    Attributes
    ----------
    precisions : (class, variable, pixel) array
    shifts : (class, pixel, entry) array
        The slopes of the prior means.
    variables, elements : (entry,) array, (entry, element) array
        Each entry's variable, and a 1 at its element.
    fields : array
        The elements that shift the means alike whatever the labels: the smooth fields.
    scales, scalings : array, (class, pixel, variable, scale) array
        The elements that change the precisions, and the slopes of their logarithms.
    """

    def __init__(self, target: Target, state: np.ndarray, earlier: "Slopes | None") -> None:
        """Fields act linearly, so their slopes are taken over from `earlier` ones."""
        size, states = len(target.shared_at), np.tile(state, (target.classes, 1))
        states[:, target.label_at] = np.arange(target.classes)[:, None]

        def moments() -> np.ndarray:
            return np.stack([target.moments(each)[:2] for each in states], axis=1)

        means, self.precisions = moments()
        known = earlier.fields.tolist() if earlier else []
        self._entries = (
            {key: shift for key, shift in earlier._entries.items() if key[1] in known} if earlier else {}
        )
        scalings = {}
        for element in sorted(set(range(size)) - set(known)):
            states[:, at := target.shared_at[element]] += DIFFERENCE
            moved_means, moved_precisions = moments()
            states[:, at] = state[at]
            for variable in np.flatnonzero((moved_means != means).any(axis=(0, 2))):
                self._entries[variable, element] = (
                    moved_means[:, variable] - means[:, variable]
                ) / DIFFERENCE
            if not np.array_equal(moved_precisions, self.precisions):
                change = moved_precisions - self.precisions
                scalings[element] = change / np.maximum(self.precisions, 1e-300) / DIFFERENCE

        keys = sorted(self._entries)
        self.variables, elements = np.array(keys, int).reshape(-1, 2).T
        self.elements = np.eye(size)[elements]
        shifts = np.reshape(
            [self._entries[key] for key in keys], (len(keys), target.classes, target.pixel_count)
        )
        self.shifts = np.ascontiguousarray(shifts.transpose(1, 2, 0))
        self.scales = np.array(list(scalings), int)
        self.scalings = np.reshape(list(scalings.values()), (len(scalings), *means.shape)).transpose(
            1, 3, 2, 0
        )
        if earlier:
            self.fields = earlier.fields
        else:
            by_label = np.ptp(shifts, axis=1).max(axis=1) >= 1e-6
            self.fields = np.setdiff1d(elements, [*elements[by_label], *self.scales, *target.direct])

    def pull_back(self, shifts: np.ndarray, by_mean: np.ndarray) -> np.ndarray:
        """(..., element), from some pixels' `shifts` and (pixel, ..., variable) weights on their means."""
        by_entry = np.empty((*by_mean.shape[1:-1], len(self.variables)))
        for variable in np.unique(self.variables):
            block = slice(*np.searchsorted(self.variables, [variable, variable + 1]))
            by_entry[..., block] = np.ascontiguousarray(by_mean[..., variable]).T @ shifts[:, block]
        return by_entry @ self.elements

    def square(self, shifts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(element, element): the sum over some pixels of a (pixel, variable, variable) form in their means."""
        by_entry = np.empty((len(self.variables),) * 2)
        for variable in np.unique(self.variables):
            start, end = np.searchsorted(self.variables, [variable, variable + 1])
            block = shifts[:, start:end].T @ (
                weights[:, variable, self.variables[start:]] * shifts[:, start:]
            )
            by_entry[start:end, start:], by_entry[start:, start:end] = block, block.T
        return self.elements.T @ by_entry @ self.elements
