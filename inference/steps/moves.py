"""The Markov moves of one chain. Each leaves the model's posterior invariant, whatever the approximation."""

import numba
import numpy as np
from scipy.linalg import lapack

from ..graph.target import Evaluation, Target
from ..laplace.approximation import Approximation
from ..laplace.transport import Transport
from .regions import Regions
from .tuning import Bias, StepSize

TAIL_DEGREES = 16  # of the Student-t proposal; a pixel far in its tail would stick under a normal one
TRAJECTORY = 1.6  # about a quarter of the period, after which a Gaussian has forgotten its start
MOST_KICKS = 8
MAIN_PAIR_SHARE = 0.7  # of label moves, that are between the first two classes for every pixel
PRIOR_CARRY_SHARE = 0.25


class Chain:
    """One chain's state and tuning. Moves return their acceptance rate, and adapt while `tuning`."""

    def __init__(
        self, target: Target, state: np.ndarray, rng: np.random.Generator, approximation: Approximation
    ) -> None:
        self.target, self.state, self.rng, self.approximation = target, state, rng, approximation
        self.tuning = 0.0  # the gain of the adaptation
        self.pixel_angle = np.full(target.pixel_count, np.pi / 2)
        self.step_size, self.bias = StepSize(0.6), Bias(len(target.shared_at))
        self.noise_step = 0.35
        self.share = {"pixels": 1.0, "labels": 1.0, "noise": 1.0}  # of pixels that take part, for mixed terms
        self._evaluation: Evaluation | None = None
        self._transport: Transport | None = None
        self._regions: Regions | None = None

    def use(self, approximation: Approximation) -> None:
        self.approximation, self.bias = approximation, Bias(len(self.target.shared_at))
        self._regions = self._transport = None

    def restart_from(self, state: np.ndarray) -> None:
        self.state, self._evaluation, self._transport = state, None, None

    @property
    def evaluation(self) -> Evaluation:
        self._evaluation = self._evaluation or self.target.evaluate(self.state)
        return self._evaluation

    @property
    def carried_logp(self) -> float:
        """The log density of the shared variables and the standardised pixels."""
        if np.isnan(self.evaluation.logp):  # a pixel move keeps only the per-pixel terms
            self._evaluation = None
        return self.evaluation.logp + self.transport.log_volume.sum()

    @property
    def transport(self) -> Transport:
        self._transport = self._transport or self.approximation.transport(self.state)
        return self._transport

    @property
    def standard(self) -> np.ndarray:
        return self.transport.standardise(self.target.local_values(self.state))

    def draw_conjugates(self, above_pixels_only: bool = False) -> None:
        """With `above_pixels_only`, just those on which no pixel depends, which leaves the evaluation usable."""
        target = self.target
        for draw in target.conjugates:
            if any(value in target.conditions or value in target.shared for value in draw.values):
                if not above_pixels_only:
                    draw(self.state, self.rng)
                    self.restart_from(self.state)
                continue
            before = target.slice_logp(self.state)[0]
            draw(self.state, self.rng)
            if self._evaluation:
                self._evaluation.logp += target.slice_logp(self.state)[0] - before

    def slice_upper(self) -> None:
        """Neal's slice sampler, stepping out, on each variable that no pixel depends on."""
        state, rng = self.state, self.rng

        def logp(at: int, value: float) -> float:
            state[at] = value
            return self.target.slice_logp(state)[0]

        for at in self.target.density.indices(self.target.upper):
            start = float(state[at])
            level = logp(at, start) - rng.standard_exponential()
            low = start - rng.random()
            high, lower_steps = low + 1, rng.integers(64)
            for _ in range(lower_steps):
                if not logp(at, low) > level:
                    break
                low -= 1
            for _ in range(63 - lower_steps):
                if not logp(at, high) > level:
                    break
                high += 1
            while not logp(at, value := rng.uniform(low, high)) >= level:
                low, high = (value, high) if value < start else (low, value)
            self.restart_from(state)

    def move_pixels(self) -> float:
        """Metropolis for every pixel's local variables, by Crank-Nicolson steps on its approximation."""
        rng, standard = self.rng, self.standard
        size, count = standard.shape
        normals, chi_square = rng.standard_normal((size, count)), rng.chisquare(TAIL_DEGREES + size, count)
        # NumPy vectorises only single-precision cosines.
        proposed, ratio = _crank_nicolson(
            standard, np.cos(self.pixel_angle.astype(np.float32)), normals, chi_square
        )
        correction = (TAIL_DEGREES + size) / 2 * np.log(ratio)

        candidate = self.state.copy()
        self.target.set_local(candidate, self.transport.place(proposed))
        moved = self._accept_pixels("pixels", candidate, correction + rng.standard_exponential(count))
        if self.tuning and self.share["pixels"] == 1:
            self.pixel_angle = (self.pixel_angle * np.exp(self.tuning * (moved - 0.35))).clip(0.02, np.pi / 2)
        return np.count_nonzero(moved) / len(moved)

    def move_noise(self) -> None:
        """Random-walk Metropolis for every pixel's noise, where it has no conjugate draw."""
        for value in self.target.noise:
            candidate, count = self.state.copy(), self.target.pixel_count
            candidate[self.target.density.positions[value]] += self.noise_step * self.rng.standard_normal(
                count
            )
            moved = self._accept_pixels("noise", candidate, self.rng.standard_exponential(count))
            self.noise_step *= np.exp(self.tuning * (moved.mean() / self.share["noise"] - 0.44))
            self._transport = None

    def move_labels(self) -> float:
        """Metropolised Gibbs for every label, with the pixel's variables carried along."""
        target, rng = self.target, self.rng
        candidate = self.state.copy()
        labels = candidate[target.label_at]
        if target.classes > 2 and rng.random() < MAIN_PAIR_SHARE:
            labels[:] = np.where(labels < 2, 1 - labels, labels)
        else:
            labels[:] = (labels.astype(int) + rng.integers(1, target.classes, len(labels))) % target.classes
        # The approximation may say little about a class that is far from a pixel's usual one.
        carry = self._carry_by_prior if rng.random() < PRIOR_CARRY_SHARE else self._carry_by_approximation
        # A tenth of the pixels sit out, or a label that the data leave at even odds would just alternate.
        chances = np.log(0.9 / rng.random(len(labels))) * (labels != self.state[target.label_at])
        moved = self._accept_pixels(
            "labels", candidate, np.where(chances > 0, carry(candidate) + chances, -np.inf)
        )
        if moved.any():
            self._transport = None
        return np.count_nonzero(moved) / len(moved)

    def move_region(self) -> float:
        """Relabel a connected region at once, while the smooth fields take up the change."""
        self._regions = self._regions or Regions(self.approximation)
        candidate, log_ratio = self._regions.propose(self.state, self.rng)
        if not np.isfinite(log_ratio):
            return 0.0
        before = self.state
        self._accept_carried(candidate, self.standard, log_ratio)
        return float(self.state is not before)

    def move_jointly(self) -> float:
        """Hamiltonian Monte Carlo on the shared variables and the pixels together.

        Standardised, the approximation's dynamics are a rotation, which is integrated exactly, so only its
        error limits the step. Each step rotates, kicks and rotates again, so the ends need no gradient. A pixel
        that the approximation fits badly turns more slowly.
        """
        rng, at, bend = self.rng, self.target.shared_at, self.approximation.bend
        factor = self.approximation.metric.factor(self.state)
        slope = self.approximation.slope_at_centre(self.state) + self.bias.value
        centre = self.approximation.centre + _solve(factor, _solve(factor, slope), transposed=True)
        shape, size = self.target.local_at.shape, len(at)
        # Now and then a short step, which gets out of a narrow part of the valley.
        is_short = not self.tuning and rng.random() < 0.08
        kicks = min(int(np.ceil(TRAJECTORY / self.step_size.value - 0.25)), MOST_KICKS)
        step = min(1.1 * self.step_size.value, 1.05 * TRAJECTORY / kicks) * (
            rng.uniform(0.25, 0.6) if is_short else rng.uniform(0.85, 1.15)
        )
        turn = step * np.append(np.ones(size), np.broadcast_to(self.pixel_angle / (np.pi / 2), shape))
        half_turn = np.cos(turn.astype(np.float32) / 2).astype(float)
        half_turn = half_turn - 1j * np.sqrt(1 - half_turn**2)

        # Position is the real part, and momentum the imaginary.
        skew, candidate = self.approximation.skew, self.state.copy()
        even = skew.undo(self.state[at] - bend(self.state[at]))
        position = np.append((even - centre) @ factor, self.standard)
        force, phase = position, position + 1j * rng.standard_normal(len(position))
        before = skew.log_jacobian(even) - phase.imag @ phase.imag / 2

        def arrive() -> np.ndarray:
            even[:] = centre + _solve(factor, phase.real[:size], transposed=True)
            straight = skew.apply(even)
            candidate[at] = straight + bend(straight)
            return np.ascontiguousarray(phase.real[size:]).reshape(shape)

        for _ in range(kicks):
            phase *= half_turn
            by_shared, by_standard = self.approximation.carried_gradient(candidate, arrive())
            force = np.append(_solve(factor, skew.pull_back(even, by_shared)), by_standard) + phase.real
            phase.imag += turn * force
            phase *= half_turn
        standard = arrive()
        after = skew.log_jacobian(even) - phase.imag @ phase.imag / 2
        acceptance = self._accept_carried(candidate, standard, float(after - before))
        if self.tuning:
            self.step_size.learn(step, acceptance)
            self.bias.learn(factor @ force[:size].clip(-3, 3))
        return acceptance

    def _accept_carried(self, candidate: np.ndarray, standard: np.ndarray, log_ratio: float) -> float:
        """Place the pixels in `candidate`, and accept or reject it whole. Returns the chance of accepting."""
        transport = self.approximation.place(candidate, standard)
        evaluation = self.target.evaluate(candidate)
        log_ratio += evaluation.logp + transport.log_volume.sum() - self.carried_logp
        if not np.isfinite(log_ratio):
            return 0.0
        if log_ratio > -self.rng.standard_exponential():
            self.state, self._evaluation, self._transport = candidate, evaluation, transport
        return float(np.exp(min(log_ratio, 0)))

    def _carry_by_approximation(self, candidate: np.ndarray) -> np.ndarray:
        """Place the pixels under the candidate's labels, and return each one's log Jacobian."""
        return self.approximation.place(candidate, self.standard).log_volume - self.transport.log_volume

    def _carry_by_prior(self, candidate: np.ndarray) -> np.ndarray:
        """The same, keeping each variable's standard score under its prior."""
        old, (mean, precision, _) = self.transport, self.target.moments(candidate)
        stretch = np.sqrt(np.divide(old.precision, precision, out=np.ones_like(mean), where=precision > 0))
        self.target.set_local(candidate, mean + stretch * (self.target.local_values(candidate) - old.mean))
        return np.log(stretch.prod(axis=0))

    def _accept_pixels(self, move: str, candidate: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """Give each pixel in turn its candidate if its margin, plus the change in log density, is positive."""
        target, rng, old = self.target, self.rng, self.evaluation
        new = target.evaluate(candidate)
        margins += new.per_pixel - old.per_pixel
        if self.share[move] < 1:
            margins[rng.random(len(margins)) > self.share[move]] = -np.inf
        tables = target.neighbours.tables(self.state, old.features, new.features)
        # A random direction makes the scan reversible, so that it can serve as a proposal itself.
        moved = target.neighbours.accept(margins, tables, rng.random() < 0.5)
        if not moved.any():
            return moved
        np.copyto(target.pixel_rows(candidate), target.pixel_rows(self.state), where=~moved)

        if target.mixed_parents and not target.mixed_parents.isdisjoint(
            [*target.local, *target.noise, target.label if move == "labels" else None]
        ):
            change = -target.mixed_logp(self.state)[0] + target.mixed_logp(candidate)[0]
            accepted = change > -rng.standard_exponential()
            self.share[move] = min(1.0, self.share[move] * np.exp(2 * self.tuning * (accepted - 0.4)))
            if not accepted:
                return np.zeros_like(moved)
        self.state = candidate
        per_pixel, features = (
            np.where(moved, new.per_pixel, old.per_pixel),
            np.where(moved, new.features, old.features),
        )
        self._evaluation = Evaluation(np.nan, per_pixel, features)
        return moved


def _solve(lower: np.ndarray, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
    return lapack.dtrtrs(lower, vector, lower=True, trans=transposed)[0]


@numba.njit(cache=True, error_model="numpy")
def _crank_nicolson(
    standard: np.ndarray, keep: np.ndarray, normals: np.ndarray, chi_square: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A step that leaves a Student-t invariant, and the ratio of ``degrees + |u|**2`` after it to before."""
    size, count = standard.shape
    before, after = np.full(count, float(TAIL_DEGREES)), np.full(count, float(TAIL_DEGREES))
    for a in range(size):
        for i in range(count):
            before[i] += standard[a, i] ** 2
    scale, proposed = (
        np.sqrt((1 - keep.astype(np.float64) ** 2) * before / chi_square),
        np.empty((size, count)),
    )
    for a in range(size):
        for i in range(count):
            proposed[a, i] = keep[i] * standard[a, i] + scale[i] * normals[a, i]
            after[i] += proposed[a, i] ** 2
    return proposed, after / before
