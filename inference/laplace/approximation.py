"""A Gaussian approximation of the posterior around one state. It shapes proposals and nothing else."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from ..graph.target import Target
from .centring import Centring
from .curvature import DIFFERENCE, LOG_RIDGE, RIDGE, Curvature, positive
from .metric import Metric
from .priors import Moments, Priors
from .transport import Transport
from .valley import Valley


class Gauges:
    """The programs that measure a target's approximations, which are built once."""

    def __init__(self, target: Target) -> None:
        self.target, self.priors = target, Priors(target)
        self.curvature = Curvature(target, self.priors.covered, self.priors.probed)
        self.priors.build(self.curvature.inputs)
        model, loose = target.density.model, []
        for value in target.local:  # towards a bound, Gauss-Newton sees no curvature at all
            rv = model.values_to_rvs[value]
            loose += [value] * bool(model.rvs_to_transforms[rv] and rv not in self.priors.covered)
        self.loose_rows = np.flatnonzero(np.isin(target.local_at[:, 0], target.density.indices(loose)))


@dataclass
class _Given:
    """What stays the same until the labels, the noise or the target's other conditions change."""

    key: bytes
    pull: np.ndarray
    weight: np.ndarray


class Approximation:
    """Each pixel's likelihood as a quadratic in its local variables, with the edges left out.

    It is measured by differences on the model's own graph, so it follows any kinetics and likelihood. The
    shared variables are Gaussian once they are straightened: see `straighten`.
    """

    def __init__(
        self, gauges: Gauges, state: np.ndarray, earlier: "Approximation | None", rough: bool
    ) -> None:
        """A `rough` one is for states far from the posterior: it leaves the valley bent."""
        self.gauges, self.target, self.state = gauges, (target := gauges.target), state.copy()
        priors, size, self._direct = gauges.priors, len(target.local_at), gauges.curvature.direct
        self._direct_at, self._noise_precision = target.shared_at[self._direct], target.noise_precision(state)
        self._probes = wide = priors.probes_at(state)
        self._moments = self.moments(state)
        curvature = gauges.curvature.of_fits(state, inputs := self._moments.inputs)
        curvature += gauges.curvature.of_others(state, inputs)
        curvature[:, range(size), range(size)] += RIDGE * (self._moments.precision[:size].T == 0)
        curvature[:, gauges.loose_rows, gauges.loose_rows] += LOG_RIDGE
        informing = curvature
        if len(rows := priors.probed_rows):
            variance = np.linalg.inv(curvature[:, :size, :size] + self._moments.matrices())[:, rows, rows].T
            data_dominate = variance * self._moments.precision[rows] < 0.5
            self._probes = priors.spanning(wide, np.sqrt(variance), data_dominate)
            self._moments = self.moments(state)
            # Such a pixel is no draw from its Gaussian, so the metric takes its prior's Hessian instead.
            wide[:, 2] = ~data_dominate
            informing = curvature + gauges.curvature.of_partial(state, inputs, 1 - wide[:, 2])
            prior = priors.at(state, wide).matrices()
            informing[:, :size, :size] = positive(informing[:, :size, :size] + prior) - prior
        self._own = np.ascontiguousarray(curvature[:, :size, :size].T)
        coupling = -np.ascontiguousarray(curvature[:, :size, size:].T)
        self._by_input, by_direct = np.split(coupling, [self._moments.input_count])
        self._by_direct = by_direct.reshape(len(self._direct), target.local_at.size)
        self._pull = self._pull_at(state)
        self._class_pulls: np.ndarray | None = None
        self._latest: _Given | None = None
        self.valley: Valley | None = None
        self.centre = state[target.shared_at]
        if target.shared:
            old = earlier.metric if earlier else None
            self.metric = Metric(
                target, self.state, partial(priors.at, probes=wide), informing, self._direct, old
            )
            self.centring = Centring(target, self.state, self.metric)
            if not rough and target.fields:
                self.metric.correct(self.centring.scales, self._response)
            if not rough and len(target.shared_at) > target.field_size:
                self._fit_valley()
        if not rough and target.label is not None and target.local:
            self._class_pulls = np.array([self._pull_in_class(label) for label in range(target.classes)])
            self._latest = None

    def moments(self, state: np.ndarray) -> Moments:
        return self.gauges.priors.at(state, self._probes)

    def transport(self, state: np.ndarray) -> Transport:
        given, moments = self._given(state), self.moments(state)
        pull = given.pull.copy()
        shift = pull.reshape(-1)
        shift += (state[self._direct_at] - self.state[self._direct_at]) @ self._by_direct
        if moments.input_count:
            pull += np.einsum("kai,ki->ai", self._by_input, moments.inputs - self._moments.inputs)
        if self.valley:
            shift += (
                self.valley.features(self.centring.undo(state[self.target.shared_at])) @ self.valley.pulls
            )
        return Transport(self._own, given.weight, pull, moments)

    def place(self, state: np.ndarray, standard: np.ndarray | float) -> Transport:
        """Set the pixels' variables in `state` to these standardised values."""
        transport = self.transport(state)
        state[self.target.local_at] = transport.place(standard)
        return transport

    def straighten(self, shared: np.ndarray) -> np.ndarray:
        """The shared variables with the fields' funnels and the valley's bend taken out."""
        linear = self.centring.undo(shared)
        return linear - self.valley.offset(linear) if self.valley else linear

    def bend(self, straight: np.ndarray) -> np.ndarray:
        return self.centring.apply(straight + self.valley.offset(straight) if self.valley else straight)

    def carried_gradient(self, state: np.ndarray, standard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Place the pixels, and return the gradients in the straightened shared variables and in `standard`."""
        return self._gradients(state, standard)[:2]

    def shared_share(self, rng: np.random.Generator) -> np.ndarray:
        """The part of the variance of each pixel's first variable that comes from the shared variables."""
        at, state, means = self.target.shared_at, self.state.copy(), []
        for offset in self.metric.factor(state).colour(rng.standard_normal((len(at), 24))).T:
            state[at] = self.bend(self.centre + offset)
            means.append(self.transport(state).place(0.0)[0])
        between = np.var(means, axis=0)
        return between / (between + self.transport(self.state).response(0)[0] ** 2)

    def own_estimates(self) -> np.ndarray:
        """Each pixel's first local variable as its data alone suggest it, the others being under their priors."""
        moments = replace(self._moments, table=self._moments.table.copy())
        moments.precision[0], moments.precision[moments.size :] = 1e-3, 0
        return Transport(self._own, np.ones(self.target.pixel_count), self._pull, moments).place(0.0)[0]

    def field_noise(self, rng: np.random.Generator) -> np.ndarray:
        """A draw of the fields about their centre, given the small shared variables."""
        whitened = np.zeros(len(self.centre))
        whitened[: self.target.field_size] = rng.standard_normal(self.target.field_size)
        return self.metric.factor(self.state).colour(whitened)

    @cached_property
    def sd(self) -> np.ndarray:
        """Of each shared element."""
        return np.linalg.norm(self.metric.factor(self.state).colour(np.eye(len(self.centre))), axis=1)

    @cached_property
    def trades(self) -> list[np.ndarray]:
        """Unit directions in the state, along which the pixels' own spreads cancel a slice-level scale."""

        def change(at: np.ndarray) -> np.ndarray:
            (nudged := self.state.copy())[at] += DIFFERENCE
            return self.moments(nudged).precision - self._moments.precision

        ways = []
        for at, scale in product(self.target.density.rows_at(self.target.spreads), self.metric.scales):
            own, shared, way = change(at), change(self.target.shared_at[scale]), np.zeros(len(self.state))
            way[at] = -np.nan_to_num((own * shared).sum(axis=0) / (own**2).sum(axis=0))
            way[self.target.shared_at[scale]] = 1
            ways += [way / np.linalg.norm(way)] * bool(way[at].any())
        return ways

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
        values, moments = state[self.target.local_at], self.moments(state)
        slope = np.nan_to_num(self.target.gradient(_without_edges(state))[0], posinf=0, neginf=0)
        return slope + moments.times(values - moments.mean) + np.einsum("abi,bi->ai", self._own, values)

    def _pull_in_class(self, label: int) -> np.ndarray:
        """The same near each pixel's mode in one class, so that a pixel on a border can cross it either way."""
        target, state = self.target, self.state.copy()
        state[target.label_at] = label
        moments, weight = self.moments(state), np.ones(target.pixel_count)

        def heights(pull: np.ndarray) -> np.ndarray:
            state[target.local_at] = Transport(self._own, weight, pull, moments).place(0.0)
            return np.nan_to_num(target.evaluate(state).per_pixel, nan=-np.inf)

        best = pull = self._pull
        highest = heights(pull)
        for _ in range(2):
            height = heights(pull := self._pull_at(state))
            best, highest = np.where(height > highest, pull, best), np.maximum(height, highest)
        return best

    def _fit_valley(self) -> None:
        """Gauss-Newton can overstate how far the loose directions reach, so measure that along the valley itself."""
        for attempt in range(3):
            self.valley = valley = Valley(self.centre, self.metric, self.state)
            valley.fit(self._probe)
            ends = [[self.centre + side * direction for side in (-1, 1)] for direction in valley.directions]
            slopes = [[self._probe(end + valley.offset(end))[0] for end in pair] for pair in ends]
            stiffness = np.array(
                [(low - high) @ d / 2 for (low, high), d in zip(slopes, valley.directions, strict=True)]
            )
            stiffness = np.nan_to_num(stiffness, nan=9).clip(1, 9)
            if attempt == 2 or (stiffness < 1.6).all():
                break
            self.metric.stiffen(valley.coordinates, stiffness)

    def _response(self, path: np.ndarray) -> np.ndarray:
        """How the gradient falls along a path through the centre, averaged over the fields' spread.

        For a field's scale, Gauss-Newton at the field's mean misses about half of that.
        """
        noises = [self.field_noise(np.random.default_rng(seed)) for seed in range(3)]
        points = [self.centre + side * noise for noise in noises for side in (-1, 1)]
        return (
            np.mean([self._probe(point - path)[0] - self._probe(point + path)[0] for point in points], axis=0)
            / 2
        )

    def _probe(self, linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state = _without_edges(self.state)
        state[self.target.shared_at] = self.centring.apply(linear)
        by_shared, _, by_local = self._gradients(state, np.zeros(self._pull.shape))
        return by_shared, by_local.flatten()

    def _gradients(
        self, state: np.ndarray, standard: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        target, transport = self.target, self.place(state, standard)
        by_local, by_shared = target.gradient(state)
        by_standard = transport.whiten(by_local)
        by_pull, by_table = transport.pull_back(standard, by_standard)
        if len(self._by_input):
            by_table = np.vstack([by_table, np.einsum("kai,ai->ki", self._by_input, by_pull)])
        by_shared = by_shared + self.gauges.priors.pull_back(state, self._probes, by_table)
        by_shared[self._direct] += self._by_direct @ by_pull.ravel()
        by_shared = self.centring.pull_back(shared := state[target.shared_at], by_shared)
        if self.valley:
            by_shared = self.valley.pull_back(self.centring.undo(shared), by_shared, by_pull.ravel())
        return by_shared, by_standard, by_local


def _without_edges(state: np.ndarray) -> np.ndarray:
    return np.append(state[:-1], 0)
