"""Hamiltonian Monte Carlo on the shared variables, with every pixel carried along.

One pixel says little about its own shape, so given the pixels a hyperparameter can barely move. Each pixel is
therefore standardised through its Gaussian approximation, ``x = m(s) + L(s)^-T u``, and HMC moves s and u together.
In those coordinates the approximation's dynamics are a rotation, which is integrated exactly, so only its error
limits the step (Shahbaba et al., Split Hamiltonian Monte Carlo, 2014).
"""

import numpy as np

from ..graph.target import Target
from ..laplace.walker import Walker
from .tuning import Correction, StepSize

TRAJECTORY = 1.6  # about a quarter of the period, after which a Gaussian has forgotten its start
MOST_KICKS = 16


class CarriedHMC:
    """One chain's move, with its tuning."""

    def __init__(self, target: Target, step_size: float = 0.6) -> None:
        self.step_size = StepSize(step_size)
        self.correction = Correction(len(target.shared_at), target.field_size)

    def move(self, walker: Walker, pixel_angle: np.ndarray) -> float:
        """Returns the chance of accepting. A pixel that the approximation fits badly has a small `pixel_angle`,
        and turns more slowly. Each step rotates, kicks and rotates again, so the ends need no gradient."""
        rng, approximation, at = walker.rng, walker.approximation, walker.target.shared_at
        factor, skew, centre = (
            approximation.metric.factor(walker.state),
            approximation.skew,
            approximation.centre,
        )
        shift, scale = self.correction.shift, self.correction.scale
        shape, size = walker.target.local_at.shape, len(at)
        # Now and then a short step, which gets out of a narrow part of the valley.
        is_short = not walker.tuning and rng.random() < 0.08
        kicks = min(int(np.ceil(TRAJECTORY / self.step_size.value - 0.25)), MOST_KICKS)
        step = min(1.1 * self.step_size.value, 1.05 * TRAJECTORY / kicks) * (
            rng.uniform(0.25, 0.6) if is_short else rng.uniform(0.85, 1.15)
        )
        turn = step * np.append(np.ones(size), np.broadcast_to(pixel_angle / (np.pi / 2), shape))
        half_turn = np.cos(turn.astype(np.float32) / 2).astype(float)
        half_turn = half_turn - 1j * np.sqrt(1 - half_turn**2)

        # Position is the real part, and momentum the imaginary.
        candidate = walker.state.copy()
        even = skew.undo(approximation.straighten(candidate[at]))
        position = np.append((factor.whiten(even - centre) - shift) / scale, walker.standard)
        force, phase = position, position + 1j * rng.standard_normal(len(position))

        def energy_terms() -> float:
            jacobian = skew.log_jacobian(even) + approximation.centring.log_jacobian(candidate[at])
            return jacobian - phase.imag @ phase.imag / 2

        def arrive() -> np.ndarray:
            even[:] = centre + factor.colour(shift + scale * phase.real[:size])
            candidate[at] = approximation.bend(skew.apply(even))
            return np.ascontiguousarray(phase.real[size:]).reshape(shape)

        before, seen = energy_terms(), position
        for _ in range(kicks):
            phase *= half_turn
            by_shared, by_standard = approximation.carried_gradient(candidate, arrive())
            seen = phase.real.copy()
            force = np.append(scale * factor.pull(skew.pull_back(even, by_shared)), by_standard) + seen
            phase.imag += turn * force
            phase *= half_turn
            if not abs(force.sum()) < np.inf:
                break
        standard = arrive()
        acceptance = walker.offer(candidate, standard, float(energy_terms() - before))
        if walker.tuning:
            self.step_size.learn(step, acceptance)
            self.correction.learn(seen[:size], force[:size])
        return acceptance
