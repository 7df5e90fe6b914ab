"""The posterior precision of the shared variables, with the pixels' own variables integrated out."""

from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack

from .curvature import DIFFERENCE, RIDGE, PixelCurvature, positive
from .target import Target


class Metric:
    """Measured at one state, and adjusted for any other state's labels and Gaussian priors.

    Attributes
    ----------
    fields : array
        The shared elements that shift pixels' prior means alike whatever their labels: the smooth fields.
    scales : array
        Those that change the precision of pixels' priors.
    """

    def __init__(
        self, target: Target, state: np.ndarray, pixels: PixelCurvature, earlier: "Metric | None"
    ) -> None:
        """Fields act linearly, so their slopes are taken over from an `earlier` metric."""
        self.target, self._state, self._pixels = target, state, pixels
        self._labels = target.labels(state)
        self._moments = np.array(
            [target.moments(self._labelled(label))[:2] for label in range(target.classes)]
        )
        self._measure_slopes(earlier)
        everything = np.arange(len(target.shared_at))
        chunks = np.array_split(np.arange(target.pixel_count), -(-target.pixel_count // 128))
        base = np.sum([self._information(chunk, self._labels[chunk], everything) for chunk in chunks], axis=0)
        base[np.ix_(target.direct, target.direct)] += pixels.direct
        self._base = self._with_priors(base)

    def at(self, state: np.ndarray) -> np.ndarray:
        metric = self._base + np.diag(self.target.moments(state)[2])
        labels, rows = self.target.labels(state), self._label_dependent
        changed = np.flatnonzero(labels != self._labels)
        sizes = np.bincount(self._labels, minlength=self.target.classes)
        # A few pixels on a border change no class enough to be worth the work.
        if (
            len(changed)
            and 10 * len(changed) > sizes[np.append(labels[changed], self._labels[changed])].min()
        ):
            change = self._information(changed, labels[changed], rows) - self._information(
                changed, self._labels[changed], rows
            )
            metric[rows] += change
            metric[:, rows] = metric[rows].T
        return metric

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
        shifts = self._shifts[self._labels, np.arange(target.pixel_count)].reshape(-1, len(target.shared_at))
        swing = (shifts.T @ shifts).astype(float) / target.pixel_count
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
            weighted = (change @ self._through[pixels]).astype(np.float32).ravel()
            force = weighted @ self._shifts[0, pixels].reshape(len(weighted), -1)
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

    def _labelled(self, label: int) -> np.ndarray:
        state = self._state.copy()
        state[self.target.label_at] = label
        return state

    def _measure_slopes(self, earlier: "Metric | None") -> None:
        """(class, pixel, variable, element): the slopes of the prior means, and of the log precisions."""
        target, size = self.target, len(self.target.shared_at)
        elements = np.setdiff1d(np.arange(size), earlier.fields if earlier else []).astype(int)
        shifts = np.empty((len(elements), target.classes, *target.local_at.shape), np.float32)
        scalings: dict[int, np.ndarray] = {}
        for label, (mean, precision) in enumerate(self._moments):
            state = self._labelled(label)
            for i, element in enumerate(elements):
                state[at := target.shared_at[element]] += DIFFERENCE
                moved_mean, moved_precision, _ = target.moments(state)
                state[at] = self._state[at]
                shifts[i, label] = (moved_mean - mean) / DIFFERENCE
                if not np.array_equal(moved_precision, precision):
                    slopes = scalings.setdefault(element, np.zeros(shifts.shape[1:]))
                    slopes[label] = (moved_precision - precision) / np.maximum(precision, 1e-300) / DIFFERENCE
        self.scales = np.array(list(scalings), int)
        self._scalings = np.reshape(list(scalings.values()), (len(scalings), *shifts.shape[1:])).transpose(
            1, 3, 2, 0
        )
        if earlier:
            self.fields, self._shifts = earlier.fields, earlier._shifts.copy()
            self._shifts[..., elements] = shifts.transpose(1, 3, 2, 0)
        else:
            self._shifts = np.ascontiguousarray(shifts.transpose(1, 3, 2, 0))
            alike = np.abs(shifts - shifts[:, :1]).max(axis=(1, 2, 3), initial=0) < 1e-6
            alike[self.scales] = alike[target.direct] = False
            self.fields = np.flatnonzero(alike & shifts.any(axis=(1, 2, 3)))
        self._label_dependent = np.setdiff1d(np.arange(size), self.fields)

    def _conditional(
        self, pixels: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pixel's prior precision, its covariance, and the precision with which its data see its prior mean."""
        precision, curvature = self._moments[labels, 1, :, pixels][:, :, None], self._pixels.own.T[pixels]
        covariance = np.linalg.inv(curvature + precision * np.eye(len(self._pixels.own)))
        return precision, covariance, (curvature @ covariance) * precision.mT

    def _information(self, pixels: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """These rows of what the pixels tell about the shared variables."""
        shifts, scalings = self._shifts[labels, pixels].astype(float), self._scalings[labels, pixels]
        precision, covariance, through = self._conditional(pixels, labels)
        size, direct, scales = shifts.shape[-1], self.target.direct, self.scales
        information = np.zeros((size, size))
        information[rows] = _inner(through @ shifts[..., rows], shifts)

        coupling = self._pixels.coupling.reshape(len(direct), *self.target.local_at.shape)[:, :, pixels].T
        response = covariance @ coupling
        cross = -_inner(precision * response, shifts)
        information[direct] += cross
        information[:, direct] += cross.T
        information[np.ix_(direct, direct)] -= _inner(coupling, response)

        informed = np.eye(shifts.shape[1]) - np.sqrt(precision) * covariance * np.sqrt(precision).mT
        information[np.ix_(scales, scales)] += _inner(scalings, informed**2 @ scalings) / 2
        return information[rows]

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
