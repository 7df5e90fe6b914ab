"""A Gaussian approximation of the posterior around one state. It shapes proposals and nothing else."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from ..graph.target import Target
from .curvature import RIDGE
from .metric import Metric
from .skew import Skew
from .transport import Transport
from .valley import Valley


@dataclass
class _Given:
    """What stays the same until the labels, the noise or the target's other `conditions` change."""

    key: bytes
    pull: np.ndarray
    weight: np.ndarray
    slope: np.ndarray | None = None


class Approximation:
    """Each pixel's likelihood as a quadratic in its local variables, with the edges left out.

    It is measured by differences on the model's own graph, so it follows any kinetics and likelihood.
    """

    def __init__(
        self, target: Target, state: np.ndarray, earlier: "Approximation | None", rough: bool
    ) -> None:
        """A `rough` one is for states far from the posterior: it leaves the valley bent."""
        self.target, self.state = target, state.copy()
        self._direct_at = target.shared_at[target.direct]
        self._noise_precision = target.noise_precision(state)
        precision = target.moments(state)[1]
        pixels = target.curvature.at(state, target.direct)
        ridge = RIDGE * (precision == 0) * np.eye(len(precision))[:, :, None]
        self._pixels = replace(pixels, own=pixels.own + ridge)
        self._pull = self._pull_at(state)
        self._class_pulls: np.ndarray | None = None
        self._latest: _Given | None = None
        self.metric = Metric(target, self.state, self._pixels, earlier.metric if earlier else None)
        self.valley: Valley | None = None
        self.centre = state[target.shared_at]
        if not rough and len(target.shared_at):
            self._fit_valley()
        if not rough and target.label is not None and target.local:
            self._class_pulls = np.array([self._pull_in_class(label) for label in range(target.classes)])
            self._latest = None

    def transport(self, state: np.ndarray) -> Transport:
        given = self._given(state)
        pull = given.pull.copy()
        shift = pull.reshape(-1)
        shift += (state[self._direct_at] - self.state[self._direct_at]) @ self._pixels.coupling
        if self.valley:
            shift += self.valley.features(state[self.target.shared_at]) @ self.valley.pulls
        mean, precision, _ = self.target.moments(state)
        return Transport(self._pixels.own, given.weight, pull, mean, precision)

    def place(self, state: np.ndarray, standard: np.ndarray | float) -> Transport:
        """Set the pixels' variables in `state` to these standardised values."""
        transport = self.transport(state)
        self.target.set_local(state, transport.place(standard))
        return transport

    def carried_gradient(self, state: np.ndarray, standard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Place the pixels, and return the gradients in the straightened shared variables and in `standard`."""
        return self._gradients(state, standard)[:2]

    def slope_at_centre(self, state: np.ndarray) -> np.ndarray:
        """How the labels, noise and field variances of `state` tilt the shared variables away from `centre`."""
        return self._field_slope(state) - self._own_slope if len(self.metric.fields) else 0 * self.centre

    def shared_share(self, rng: np.random.Generator) -> np.ndarray:
        """The part of the variance of each pixel's first variable that comes from the shared variables."""
        at, state, means = self.target.shared_at, self.state.copy(), []
        factor = self.metric.factor(state)
        for offset in solve_triangular(factor, rng.standard_normal((len(at), 24)), trans=1, lower=True).T:
            state[at] = self.centre + offset + self.bend(self.centre + offset)
            means.append(self.transport(state).place(0.0)[0])
        between = np.var(means, axis=0)
        return between / (between + self.transport(self.state).first_variance())

    def bend(self, shared: np.ndarray) -> np.ndarray | float:
        """Subtract this from the shared variables to straighten the valley; add it to bend it back."""
        return self.valley.offset(shared) if self.valley else 0.0

    def own_estimates(self) -> np.ndarray:
        """Each pixel's first local variable as its data alone suggest it, the others being under their priors."""
        mean, precision, _ = self.target.moments(self.state)
        precision[0] = 1e-3
        return Transport(self._pixels.own, np.ones(len(mean.T)), self._pull, mean, precision).place(0.0)[0]

    @cached_property
    def skew(self) -> Skew:
        state, scales = self.state.copy(), self.metric.scales

        def logp(shared: np.ndarray) -> float:
            state[self.target.shared_at] = shared
            return self.transport(state).log_evidence() + self.target.slice_logp(state)[0]

        factor = self.metric.factor(self.state)
        covariance = cho_solve((factor, True), np.eye(len(factor))[:, scales])[scales]
        return Skew(self.centre, scales, covariance, logp)

    @cached_property
    def _own_slope(self) -> np.ndarray:
        return self._field_slope(self.state)

    def _field_slope(self, state: np.ndarray) -> np.ndarray:
        """The approximation's gradient at the centre, through the pixels' prior means and the shared priors."""
        state = state.copy()
        state[self.target.shared_at] = self.centre
        if (given := self._given(state)).slope is None:
            transport = self.transport(state)
            by_mean = transport.precision * (transport.place(0.0) - transport.mean)
            given.slope = self.target.pull_back_moments(state, np.array([by_mean, 0 * by_mean])).copy()
        return np.nan_to_num(given.slope + self.target.slice_gradient(state), posinf=0, neginf=0)

    def _given(self, state: np.ndarray) -> _Given:
        key = state[self.target.conditions_at].tobytes()
        if self._latest is None or self._latest.key != key:
            pull, labels = self._pull.copy(), state[self.target.label_at]
            if self._class_pulls is not None:
                changed = np.flatnonzero(labels != self.state[self.target.label_at])
                pull[:, changed] = self._class_pulls[labels[changed].astype(int), :, changed].T
            self._latest = _Given(key, pull, self.target.noise_precision(state) / self._noise_precision)
        return self._latest

    def _pull_at(self, state: np.ndarray) -> np.ndarray:
        """The linear term of the quadratic that has the likelihood's slope at `state`."""
        values, (mean, precision, _) = self.target.local_values(state), self.target.moments(state)
        slope = np.nan_to_num(self.target.gradient(_without_edges(state))[0], posinf=0, neginf=0)
        return slope + precision * (values - mean) + np.einsum("abi,bi->ai", self._pixels.own, values)

    def _pull_in_class(self, label: int) -> np.ndarray:
        """The same near each pixel's mode in one class, so that a pixel on a border can cross it either way."""
        target, state = self.target, self.state.copy()
        state[target.label_at] = label
        (mean, precision, _), weight = target.moments(state), np.ones(target.pixel_count)

        def heights(pull: np.ndarray) -> np.ndarray:
            target.set_local(state, Transport(self._pixels.own, weight, pull, mean, precision).place(0.0))
            return np.nan_to_num(target.evaluate(state).per_pixel, nan=-np.inf)

        best = pull = self._pull
        highest = heights(pull)
        for _ in range(2):
            height = heights(pull := self._pull_at(state))
            best, highest = np.where(height > highest, pull, best), np.maximum(height, highest)
        return best

    def _fit_valley(self) -> None:
        """Gauss-Newton can overstate how far the loose directions reach, so measure that along the valley itself."""
        centre, swing = self.centre.copy(), self.metric.swing()
        for attempt in range(3):
            self.valley = None
            self.valley = valley = Valley(
                centre, self.metric.at(self.state), swing, self.metric.scales, self._probe
            )
            ends = [[centre + side * direction for side in (-1, 1)] for direction in valley.directions]
            slopes = [[self._probe(end + valley.offset(end))[0] for end in pair] for pair in ends]
            stiffness = np.array(
                [(low - high) @ d / 2 for (low, high), d in zip(slopes, valley.directions, strict=True)]
            )
            stiffness = np.nan_to_num(stiffness, nan=9).clip(1, 9)
            if attempt == 2 or (stiffness < 1.6).all():
                self.centre[self.metric.fields] += self.metric.field_step(valley.slope)
                break
            self.metric.stiffen(valley.coordinates, stiffness)

    def _probe(self, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state = _without_edges(self.state)
        state[self.target.shared_at] = shared
        by_shared, _, by_local = self._gradients(state, np.zeros(self._pull.shape))
        return by_shared, by_local.flatten()

    def _gradients(
        self, state: np.ndarray, standard: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        target, transport = self.target, self.place(state, standard)
        by_local, by_shared = target.gradient(state)
        by_standard = transport.whiten(by_local)
        by_pull, by_moments = transport.pull_back(standard, by_standard)
        by_shared = by_shared + target.pull_back_moments(state, by_moments)
        by_shared[target.direct] += self._pixels.coupling @ by_pull.ravel()
        if self.valley:
            by_shared = self.valley.pull_back(state[target.shared_at], by_shared, by_pull.ravel())
        return by_shared, by_standard, by_local


def _without_edges(state: np.ndarray) -> np.ndarray:
    return np.append(state[:-1], 0)
