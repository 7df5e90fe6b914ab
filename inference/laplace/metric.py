"""The posterior precision of the shared variables, with the pixels' own variables integrated out.

Each pixel sees the shared variables through a few features: its prior's mean and precision, its inputs and the
direct elements. With J their Jacobian and W the information that the pixel's data hold about them, the
precision is the sum of ``J^T W J`` over pixels, plus the curvature of the slice-level terms.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from pymc.distributions.transforms import ZeroSumTransform
from scipy.linalg import blas, cholesky, lapack, solve_triangular

from ..graph.target import Target
from .curvature import LOG_RIDGE, RIDGE, positive
from .priors import Moments
from .slopes import FieldSlopes, dense, scaled, slopes

LEAST_SCALING = 0.1  # of a log precision, for each unit of a scale; a log variance has 1


class Factor:
    """A precision as ``L L^T``. Its whitened coordinates are ``L^T offset``; the last ones are marginal."""

    def __init__(self, lower: np.ndarray) -> None:
        self.lower = np.asfortranarray(lower)

    def whiten(self, offset: np.ndarray) -> np.ndarray:
        return blas.dtrmv(self.lower, offset, lower=True, trans=True)

    def colour(self, whitened: np.ndarray) -> np.ndarray:
        return lapack.dtrtrs(self.lower, whitened, lower=True, trans=True)[0]

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in the shared variables as one in the whitened coordinates."""
        return lapack.dtrtrs(self.lower, gradient, lower=True)[0]

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return self.colour(self.pull(gradient))


class Metric:
    """Measured at one state, and adjusted for any other state's labels.

    Attributes
    ----------
    scales : array
        The small elements that change most pixels' prior precision.
    """

    def __init__(
        self,
        target: Target,
        state: np.ndarray,
        moments_at: Callable[[np.ndarray], Moments],
        curvature: np.ndarray,
        direct: np.ndarray,
        earlier: "Metric | None",
    ) -> None:
        self.target, self._moments_at, self._curvature = target, moments_at, curvature
        self._labels, split, pixels = target.labels(state), target.field_size, np.arange(target.pixel_count)
        states = np.tile(state, (target.classes, 1))
        states[:, target.label_at] = np.arange(target.classes)[:, None]
        self._moments = [moments_at(each) for each in states]
        self._precisions = np.array([moments.matrices() for moments in self._moments])
        # (class, pixel, feature, small element), where the last features are the direct elements.
        by_small = np.array([slopes(self.table, each, target.shared_at[split:]) for each in states])
        self._is_direct = direct[:, None] == np.arange(len(target.shared_at))
        own = np.broadcast_to(
            self._is_direct[:, split:], (target.classes, len(pixels), len(direct), by_small.shape[1])
        )
        self._small = np.concatenate([by_small.transpose(0, 3, 2, 1), own], axis=2)
        size = len(target.local_at)
        self._precision_rows = slice(size, size + len(self._moments[0].pairs))
        precisions = np.array([moments.precision[:size] for moments in self._moments])[:, None]
        is_scaled = abs(by_small[:, :, size : 2 * size]) > LEAST_SCALING * precisions
        self.scales = split + np.flatnonzero((is_scaled.mean(axis=3) > 0.5).any(axis=(0, 2)))

        self.weights = self._weights(pixels, self._precisions[self._labels, pixels])
        self.fields = self.field_slopes(state, earlier)
        model = target.density.model
        transformed = [v for v in target.shared if model.rvs_to_transforms[model.values_to_rvs[v]]]
        self._ridge = np.where(
            np.isin(target.shared_at[split:], target.density.indices(transformed)), LOG_RIDGE, RIDGE
        )
        self._matrix = self._assemble(state)
        self._base = self._factorise(self._matrix)
        self._latest = self._labels, self._base

    def factor(self, state: np.ndarray) -> Factor:
        """At the state's labels. With fields, that would take too long, so it is the same for all."""
        target = self.target
        if target.label is None or target.fields:
            return self._base
        if not np.array_equal(labels := target.labels(state), self._latest[0]):
            changed = np.flatnonzero(labels != self._labels)
            new, old = labels[changed], self._labels[changed]
            sizes, factor = np.bincount(self._labels, minlength=target.classes), self._base
            # A few pixels on a border change no class enough to be worth the work.
            if len(changed) and 10 * len(changed) > sizes[np.append(new, old)].min():
                weights = self._weights(changed, self._precisions[new, changed])
                gained = self._small_information(changed, new, weights)
                lost = self._small_information(changed, old, self.weights[changed])
                factor = self._factorise(self._matrix + gained - lost)
            self._latest = labels, factor
        return self._latest[1]

    def stiffen(self, coordinates: np.ndarray, factors: np.ndarray) -> None:
        """Multiply the precision of some coordinates of the small elements that have unit variance."""
        split, lower = self.target.field_size, self._base.lower.copy()
        change = coordinates[:, split:].T * (factors - 1) @ coordinates[:, split:]
        self._matrix[split:, split:] += change
        lower[split:, split:] = cholesky(lower[split:, split:] @ lower[split:, split:].T + change, lower=True)
        self._base = Factor(lower)
        self._latest = self._labels, self._base

    def correct(self, elements: np.ndarray, response: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace some small elements' rows by what is measured. `response` is the true precision times a vector."""
        split, matrix, lower = self.target.field_size, self._matrix, self._base.lower
        matrix[:split, split:] = matrix[split:, :split].T
        field, others = Factor(lower[:split, :split]), np.setdiff1d(np.arange(split, len(matrix)), elements)
        for element in elements:
            path = np.zeros(len(matrix))  # one conditional sd, with the fields at their conditional means
            path[element] = length = 1 / np.linalg.norm(lower[element, split:])
            path[:split] = -length * field.colour(lower[element, :split])
            gap = (response(path) - matrix @ path) / length
            if np.isfinite(gap).all():
                # Where a field can stand in for a mean, their tie is too close to measure, so it stays as it was.
                gap[others] = lower[others, :split] @ field.pull(gap[:split])
                gap[element] -= gap @ path / length / 2
                matrix[element] += gap
                matrix[:, element] += gap
        self._base = self._factorise(matrix, lower[:split, :split])
        self._latest = self._labels, self._base

    def swing(self, directions: np.ndarray) -> np.ndarray:
        """A quadratic form in (element, direction) `directions`, for how far they move the average pixel."""
        target, split, size = self.target, self.target.field_size, len(self.target.local_at)
        shifts = self._small[self._labels, np.arange(target.pixel_count), :size] @ directions[split:]
        for at, by_table, _ in self.fields:
            for row in (row for row in by_table.matrices if row < size):
                shifts[:, row] += by_table.matrices[row] @ directions[at]
        # A direct scalar, such as the delay, moves every pixel; a direct vector is taken to act linearly.
        is_scalar = np.isin(
            target.shared_at, target.density.indices(v for v in target.shared if not v.type.ndim)
        )
        direct = directions[self._is_direct.any(axis=0) & is_scalar]
        return np.tensordot(shifts, shifts, ([0, 1], [0, 1])) / len(shifts) + direct.T @ direct

    def field_slopes(
        self, state: np.ndarray, earlier: "Metric | None"
    ) -> list[tuple[slice, FieldSlopes, FieldSlopes]]:
        """Each field's place among the shared elements, and the slopes of the table and the slice's gradient."""
        result, start = [], 0
        for i, value in enumerate(self.target.fields):
            at, old = self.target.density.indices([value]), earlier.fields[i] if earlier else (None,) * 3
            by_table = FieldSlopes.measure(self.table, state, at, old[1])
            by_gradient = FieldSlopes.measure(self._slice_gradient, state, at, old[2])
            result.append((slice(start, start := start + len(at)), by_table, by_gradient))
        return result

    def diagonal(self, state: np.ndarray) -> np.ndarray:
        """Of the precision at a nearby state, holding fixed the curvature of the pixels' likelihood."""
        target = self.target
        diagonal = np.zeros(len(target.shared_at))
        weights = self._weights(np.arange(target.pixel_count), self._moments_at(state).matrices())
        for at, by_table, by_gradient in self.field_slopes(state, self):
            diagonal[at] = sum(weights[:, row, row] @ m**2 for row, m in by_table.matrices.items())
            diagonal[at] -= sum(matrix.diagonal(-at.start) for matrix in by_gradient.matrices.values())
        if len(vectors := self.small_vectors):
            by_table = slopes(self.table, state, target.shared_at[vectors])
            rows = np.arange(by_table.shape[1])
            diagonal[vectors] = np.einsum("efi,if->e", by_table**2, weights[:, rows, rows])
            diagonal[vectors] -= np.diag(
                slopes(target.slice_gradient, state, target.shared_at[vectors], vectors)
            )
        direct = np.arange(-len(self._is_direct), 0)
        return diagonal + weights[:, direct, direct].sum(axis=0) @ self._is_direct

    @cached_property
    def small_vectors(self) -> np.ndarray:
        """The elements of the small variables that look like coefficients: several, and centred on 0."""
        density = self.target.density
        model, at = density.model, []
        for value in (value for value in self.target.shared if value not in self.target.fields):
            transform, each = (
                model.rvs_to_transforms[model.values_to_rvs[value]],
                density.positions[value].ravel(),
            )
            is_linear = transform is None or isinstance(transform, ZeroSumTransform)
            at += [*each] if is_linear and len(each) > 2 and not density.start[each].any() else []
        return np.flatnonzero(np.isin(self.target.shared_at, at))

    def table(self, state: np.ndarray) -> np.ndarray:
        return self._moments_at(state).table

    def _slice_gradient(self, state: np.ndarray) -> np.ndarray:
        return self.target.slice_gradient(state)[None]

    def _weights(self, pixels: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """(pixel, feature, feature): W for these pixels, had they these prior precisions."""
        moments, curvature = self._moments[0], self._curvature[pixels]
        size, features, entries = moments.size, self._small.shape[2], self._precision_rows
        own, coupling = curvature[:, :size, :size], curvature[:, :size, size:]
        covariance = np.linalg.inv(own + prior)
        response, through = covariance @ coupling, own @ covariance @ prior

        weights, masses = np.zeros((len(pixels), features, features)), entries.stop + moments.input_count
        rest = np.r_[entries.stop : masses, len(moments.table) : features]
        weights[:, :size, :size], weights[:, :size, rest] = through, prior @ response
        weights[:, rest, :size] = weights[:, :size, rest].mT
        weights[:, rest[:, None], rest] = curvature[:, size:, size:] - coupling.mT @ response
        # A Gaussian's information about its precision, from a draw that is seen through noise.
        seen = np.linalg.inv(prior + (prior.diagonal(0, 1, 2) == 0)[:, None] * np.eye(size)) - covariance
        (a, b), counts = moments.pairs.T, np.where(np.arange(len(moments.pairs)) < size, 0.5, 1)
        weights[:, entries, entries] = np.outer(counts, counts) * (
            seen[:, a[:, None], a] * seen[:, b[:, None], b] + seen[:, a[:, None], b] * seen[:, b[:, None], a]
        )
        weights[:, (masses := np.arange(masses, len(moments.table))), masses] = 1
        return weights

    def _small_information(self, pixels: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        small = self._small[labels, pixels]
        return np.tensordot(small, weights @ small, ([0, 1], [0, 1]))

    def _assemble(self, state: np.ndarray) -> np.ndarray:
        target, split, pixels = self.target, self.target.field_size, np.arange(self.target.pixel_count)
        matrix = np.zeros((len(target.shared_at),) * 2)
        matrix[split:] = -slopes(target.slice_gradient, state, target.shared_at[split:])
        # A prior that curves upwards here must not cancel the data's information, or the ridge.
        matrix[split:, split:] = positive(matrix[split:, split:])
        matrix[split:, split:] += self._small_information(pixels, self._labels, self.weights)
        if not split:
            return matrix
        weighted = self.weights @ self._small[self._labels, pixels]
        blocks = [(at, row, m) for at, by_table, _ in self.fields for row, m in by_table.matrices.items()]
        first = self._small.shape[2] - len(self._is_direct)
        blocks += [
            (slice(element, element + 1), first + row, np.ones((len(pixels), 1)))
            for row, element in np.argwhere(self._is_direct[:, :split])
        ]
        for at, _, by_gradient in self.fields:
            matrix[:split, at] -= sum(dense(m[:split]) for m in by_gradient.matrices.values())
        for at, row, left in blocks:
            matrix[split:, at] += (left.T @ weighted[:, row]).T
            for other_at, other_row, right in blocks:
                if (weights := self.weights[:, row, other_row]).any():
                    matrix[at, other_at] += dense(left.T @ scaled(right, weights))
        return matrix

    def _factorise(self, matrix: np.ndarray, field_root: np.ndarray | None = None) -> Factor:
        """From the lower blocks. Away from the mode, curvature can be negative; it is then taken as positive."""
        split, lower = self.target.field_size, np.zeros(matrix.shape, order="F")
        if split:
            lower[:split, :split] = _root(matrix[:split, :split]) if field_root is None else field_root
            lower[split:, :split] = solve_triangular(
                lower[:split, :split], matrix[split:, :split].T, lower=True, check_finite=False
            ).T
        if len(marginal := matrix[split:, split:] - lower[split:, :split] @ lower[split:, :split].T):
            # Where a slice-level prior is flat, the ridge stands in for it.
            lower[split:, split:] = _root(marginal + np.diag(self._ridge))
        return Factor(lower)


def _root(matrix: np.ndarray) -> np.ndarray:
    lower, failed = lapack.dpotrf(matrix, lower=True)
    if not failed and np.isfinite(lower.diagonal()).all():
        return lower
    matrix = np.nan_to_num(matrix, posinf=0, neginf=0)
    scale = np.sqrt(np.abs(np.diag(matrix)) + RIDGE)
    return scale[:, None] * cholesky(
        positive(matrix / np.outer(scale, scale)) + 1e-9 * np.eye(len(scale)), lower=True
    )
