"""Hamiltonian Monte Carlo on the shared variables, with every pixel carried along.

One pixel says little about its own shape, so given the pixels a hyperparameter can barely move. Each pixel is
therefore standardised through its Gaussian approximation, ``x = m(s) + L(s)^-T u``, and HMC moves s and u together.
In those coordinates the approximation's dynamics are a rotation, which is integrated exactly, so only its error
limits the step (Shahbaba et al., Split Hamiltonian Monte Carlo, 2014).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph.target import Evaluation, Target
from ..laplace.transport import Transport
from ..laplace.walker import Walker
from .retry import accept_or_retry, chance_of
from .tuning import Correction, StepSize

TRAJECTORY = 2.0  # a Gaussian forgets its start after a quarter turn, and the valley takes a little longer
MOST_KICKS = 10


class CarriedHMC:
    """One chain's move, with its tuning."""

    def __init__(self, target: Target, step_size: float = 0.6) -> None:
        self.step_size = StepSize(step_size)
        self.correction = Correction(len(target.shared_at), target.field_size)

    def move(self, walker: Walker, pixel_angle: np.ndarray) -> float:
        """Returns the first trajectory's chance of being accepted."""
        rng, flight = walker.rng, _Flight(walker, self.correction, pixel_angle)
        kicks = min(int(np.ceil(TRAJECTORY / self.step_size.value - 0.25)), MOST_KICKS)
        step = min(1.1 * self.step_size.value, 1.05 * TRAJECTORY / kicks) * rng.uniform(0.85, 1.15)
        start = flight.start()
        end = flight.fly(start, step, kicks)
        chance = chance_of(end.logp - start.logp)
        if walker.tuning:
            self.step_size.learn(step, chance)
            self.correction.learn(*flight.last_kick)
        if accepted := accept_or_retry(start, end, flight.fly, step, kicks, rng):
            walker.move_to(accepted.state, accepted.evaluation, accepted.transport)
        return chance


@dataclass(frozen=True)
class _Phase:
    """Position is the real part of `phase`, and momentum the imaginary. `logp` is of both."""

    phase: Any
    logp: float
    state: np.ndarray
    evaluation: Evaluation | None
    transport: Transport | None

    @property
    def energy(self) -> float:
        return -self.logp


class _Flight:
    """The dynamics at one state's labels and noise. A pixel that the approximation fits badly turns more slowly."""

    def __init__(self, walker: Walker, correction: Correction, pixel_angle: np.ndarray) -> None:
        self._walker, self._approximation, self._at = walker, walker.approximation, walker.target.shared_at
        self._factor = walker.approximation.metric.factor(walker.state)
        self._shift, self._scale, self._shape = (
            correction.shift,
            correction.scale,
            walker.target.local_at.shape,
        )
        self._speed = np.append(
            np.ones(len(self._at)), np.broadcast_to(pixel_angle / (np.pi / 2), self._shape)
        )
        # No other move changes a field, so it makes just the quarter turn that also renews its spread.
        self._speed[: walker.target.field_size] = np.pi / 2 / TRAJECTORY

    def start(self) -> _Phase:
        walker, approximation = self._walker, self._approximation
        offset = approximation.straighten(walker.state[self._at]) - approximation.centre
        shared = (self._factor.whiten(offset) - self._shift) / self._scale
        phase = np.append(shared, walker.standard) + 1j * walker.rng.standard_normal(len(self._speed))
        return _Phase(phase, walker.carried_logp + self._rest(phase, walker.state), walker.state, None, None)

    def fly(self, start: _Phase, step: float, kicks: int) -> _Phase:
        """Each step rotates, kicks and rotates again, so the ends need no gradient."""
        approximation, size, turn = self._approximation, len(self._at), step * self._speed
        half_turn = np.cos(turn.astype(np.float32) / 2).astype(float)
        half_turn = half_turn - 1j * np.sqrt(1 - half_turn**2)
        phase, state = start.phase.copy(), start.state.copy()
        for _ in range(kicks):
            phase *= half_turn
            by_shared, by_standard = approximation.carried_gradient(state, self._arrive(phase, state))
            force = np.append(self._scale * self._factor.pull(by_shared), by_standard) + phase.real
            self.last_kick = phase.real[:size].copy(), force[:size]
            if np.isfinite(force.sum()):  # any force keeps HMC exact, and to stop here would wall off a tail
                phase.imag += turn * force
            phase *= half_turn
        transport = approximation.place(state, self._arrive(phase, state))
        evaluation = self._walker.target.evaluate(state)
        logp = evaluation.logp + transport.log_volume.sum() + self._rest(phase, state)
        return _Phase(phase, logp if logp < np.inf else -np.inf, state, evaluation, transport)

    def _arrive(self, phase: Any, state: np.ndarray) -> np.ndarray:
        """Set the shared variables in `state`, and return the standardised pixels."""
        approximation, size = self._approximation, len(self._at)
        offset = self._factor.colour(self._shift + self._scale * phase.real[:size])
        state[self._at] = approximation.bend(approximation.centre + offset)
        return np.ascontiguousarray(phase.real[size:]).reshape(self._shape)

    def _rest(self, phase: Any, state: np.ndarray) -> float:
        """The log Jacobian of the map to the shared variables, less the kinetic energy."""
        return self._approximation.centring.log_jacobian(state[self._at]) - phase.imag @ phase.imag / 2
