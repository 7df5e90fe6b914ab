"""The posterior precision of the shared variables, with the pixels' own variables integrated out."""

from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack

from ..graph.target import Target
from .curvature import DIFFERENCE, RIDGE, PixelCurvature, positive
from .slopes import Slopes


class Metric:
    """Measured at one state, and adjusted for any other state's labels and Gaussian priors."""

    def __init__(
        self, target: Target, state: np.ndarray, pixels: PixelCurvature, earlier: "Metric | None"
    ) -> None:
        self.target, self._state, self._pixels = target, state, pixels
        self._labels = target.labels(state)
        self._latest: tuple[np.ndarray, np.ndarray | float] = self._labels, 0.0
        self._slopes = Slopes(target, state, earlier._slopes if earlier else None)
        self.fields, self.scales = self._slopes.fields, self._slopes.scales
        base = self._information(np.arange(target.pixel_count), self._labels)
        base[np.ix_(target.direct, target.direct)] += pixels.direct
        self._base = self._with_priors(base)

    def at(self, state: np.ndarray) -> np.ndarray:
        return self._base + self._label_change(state) + np.diag(self.target.moments(state)[2])

    def factor(self, state: np.ndarray) -> np.ndarray:
        """The lower Cholesky factor, or a cautious diagonal one if the adjustment for labels broke it."""
        metric = self.at(state)
        factor, failed = lapack.dpotrf(metric, lower=True)
        return np.diag(np.sqrt(np.abs(np.diag(metric)) * len(metric))) if failed else factor

    def stiffen(self, coordinates: np.ndarray, factors: np.ndarray) -> None:
        """Multiply the precision of some coordinates that have unit variance under this metric."""
        self._base += coordinates.T * (factors - 1) @ coordinates

    def swing(self) -> np.ndarray:
        """A quadratic form for how far a change in the shared variables moves the average pixel."""
        target = self.target
        shifts, size = self._slopes.shifts[self._labels, np.arange(target.pixel_count)], len(target.local)
        swing = self._slopes.square(shifts, np.broadcast_to(np.eye(size), (len(shifts), size, size))) / len(
            shifts
        )
        # A direct scalar, such as the delay, moves every pixel; a direct vector is taken to act linearly.
        is_scalar = np.isin(target.shared_at, target.density.indices(v for v in target.shared if not v.ndim))
        swing[target.direct, target.direct] += is_scalar[target.direct]
        return swing

    def relabelled(self, state: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """`state` with other labels, and with its fields shifted to make up for them as best they can."""
        target, after = self.target, state.copy()
        after[target.label_at] = labels
        fields, pixels = target.shared_at[self.fields], np.flatnonzero(labels != state[target.label_at])
        if len(fields) and len(pixels):
            # The change is measured with the fields held fixed, so relabelling back undoes the shift exactly.
            before = state.copy()
            before[fields] = after[fields] = self._state[fields]
            change = (target.moments(after)[0] - target.moments(before)[0]).T[pixels, None]
            force = self._slopes.pull_back(
                self._slopes.shifts[0, pixels], (change @ self._through[pixels])[:, 0]
            )
            after[fields] = state[fields] - self.field_step(force)
        return after

    def field_step(self, gradient: np.ndarray) -> np.ndarray:
        """Newton's step in the fields alone, given a gradient in all the shared elements."""
        return (
            cho_solve(self._field_factor, gradient[self.fields], check_finite=False)
            if len(self.fields)
            else gradient[:0]
        )

    @cached_property
    def _through(self) -> np.ndarray:
        return self._conditional(np.arange(self.target.pixel_count), self._labels)[2]

    @cached_property
    def _field_factor(self) -> tuple[np.ndarray, bool]:
        return cho_factor(self.at(self._state)[np.ix_(self.fields, self.fields)])

    def _label_change(self, state: np.ndarray) -> np.ndarray | float:
        labels = self.target.labels(state)
        if not np.array_equal(labels, self._latest[0]):
            changed = np.flatnonzero(labels != self._labels)
            new, old = labels[changed], self._labels[changed]
            sizes = np.bincount(self._labels, minlength=self.target.classes)
            # A few pixels on a border change no class enough to be worth the work.
            matters = len(changed) and 10 * len(changed) > sizes[np.append(new, old)].min()
            self._latest = (
                labels,
                self._information(changed, new) - self._information(changed, old) if matters else 0.0,
            )
        return self._latest[1]

    def _conditional(
        self, pixels: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pixel's prior precision, its covariance, and the precision with which its data see its prior mean."""
        precision, curvature = (
            self._slopes.precisions[labels, :, pixels][:, :, None],
            self._pixels.own.T[pixels],
        )
        covariance = np.linalg.inv(curvature + precision * np.eye(len(self._pixels.own)))
        return precision, covariance, (curvature @ covariance) * precision.mT

    def _information(self, pixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """What these pixels tell about the shared variables."""
        slopes, direct, scales = self._slopes, self.target.direct, self.scales
        shifts, scalings = slopes.shifts[labels, pixels], slopes.scalings[labels, pixels]
        precision, covariance, through = self._conditional(pixels, labels)
        information = slopes.square(shifts, through)

        coupling = self._pixels.coupling.reshape(len(direct), *self.target.local_at.shape)[:, :, pixels].T
        response = covariance @ coupling
        cross = -slopes.pull_back(shifts, (precision * response).mT)
        information[direct] += cross
        information[:, direct] += cross.T
        information[np.ix_(direct, direct)] -= _inner(coupling, response)

        informed = np.eye(covariance.shape[1]) - np.sqrt(precision) * covariance * np.sqrt(precision).mT
        information[np.ix_(scales, scales)] += _inner(scalings, informed**2 @ scalings) / 2
        return information

    def _with_priors(self, metric: np.ndarray) -> np.ndarray:
        """Add the curvature of the priors that are not Gaussian, and make the sum positive."""
        target, state = self.target, self._state.copy()
        known, gradient = target.moments(state)[2], target.slice_gradient(state).copy()
        for element in np.flatnonzero(known == 0):
            state[at := target.shared_at[element]] += DIFFERENCE
            metric[element] += np.nan_to_num(gradient - target.slice_gradient(state)) / DIFFERENCE
            state[at] = self._state[at]
        scale = np.sqrt(np.abs(np.diag(metric)) + RIDGE)
        metric = positive(metric / np.outer(scale, scale)) * np.outer(scale, scale) + np.diag(
            RIDGE * (known == 0)
        )
        return metric


def _inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.tensordot(left, right, ([0, 1], [0, 1]))
