"""A state with its approximation, and what has been computed at it so far. Every move acts on one."""

import numpy as np

from ..graph.target import Evaluation
from .approximation import Approximation
from .transport import Transport


class Walker:
    """`tuning` is the gain with which moves adapt; it is 0 once draws count."""

    def __init__(self, approximation: Approximation, state: np.ndarray, rng: np.random.Generator) -> None:
        self.target, self.approximation, self.rng, self.tuning = approximation.target, approximation, rng, 0.0
        self.move_to(state)

    def move_to(
        self, state: np.ndarray, evaluation: Evaluation | None = None, transport: Transport | None = None
    ) -> None:
        self.state, self._evaluation, self._transport = state, evaluation, transport

    def use(self, approximation: Approximation) -> None:
        if approximation is not self.approximation:
            self.approximation, self._transport = approximation, None

    @property
    def evaluation(self) -> Evaluation:
        """Its `logp` is NaN after a pixel move, which keeps only the per-pixel terms."""
        self._evaluation = self._evaluation or self.target.evaluate(self.state)
        return self._evaluation

    @property
    def transport(self) -> Transport:
        self._transport = self._transport or self.approximation.transport(self.state)
        return self._transport

    @property
    def standard(self) -> np.ndarray:
        return self.transport.standardise(self.state[self.target.local_at])

    @property
    def carried_logp(self) -> float:
        """The log density of the shared variables and the standardised pixels."""
        if np.isnan(self.evaluation.logp):
            self._evaluation = None
        return self.evaluation.logp + self.transport.log_volume.sum()

    def offer(self, candidate: np.ndarray, standard: np.ndarray, log_ratio: float) -> float:
        """Place the pixels in `candidate`, and accept or reject it whole. Returns the chance of accepting."""
        transport = self.approximation.place(candidate, standard)
        evaluation = self.target.evaluate(candidate)
        log_ratio += evaluation.logp + transport.log_volume.sum() - self.carried_logp
        if not np.isfinite(log_ratio):
            return 0.0
        if log_ratio > -self.rng.standard_exponential():
            self.move_to(candidate, evaluation, transport)
        return float(np.exp(min(log_ratio, 0)))
