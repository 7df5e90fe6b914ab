"""`LabelGibbs`: draw every pixel's label given its neighbours'."""

from typing import Any

import numpy as np
from pymc.step_methods.compound import Competence

from ..graph.density import Density
from ..graph.target import Target
from ..laplace.approximation import Approximation, Gauges
from ..laplace.walker import Walker
from .base import GraphStep
from .scan import Scan

SCANS = 12  # of the labels, that cost about as much as the one evaluation of the density which they share
PRIOR_CARRY_SHARE = (
    0.25  # the approximation may say little about a class that is far from a pixel's usual one
)


class LabelStep(GraphStep):
    """A step for one array of labels, of any shape."""

    default_blocked = False

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:  # pyright: ignore[reportIncompatibleMethodOverride]
        is_label = var.owner and var.owner.op.name in ("bernoulli", "categorical", "potts")
        return Competence.COMPATIBLE if is_label else Competence.INCOMPATIBLE

    def _build(self, density: Density) -> None:
        if len(self.vars) > 1 or not density.class_count(self.model.values_to_rvs[self.vars[0]]):
            names = ", ".join(map(density.name_of, self.vars))
            raise ValueError(
                f"{type(self).__name__} takes one Bernoulli or Categorical variable, not {names}"
            )
        target = Target(density.with_pixel_variables(self.vars), self.vars, conjugate=False)
        if len(density.positions[self.vars[0]].ravel()) != target.pixel_count:
            raise ValueError(f"{type(self).__name__} takes one label per pixel")
        self._approximation = Approximation(Gauges(target), density.start, None, rough=True)

    def _walker(self, state: np.ndarray) -> Walker:
        walker = Walker(self._approximation, state, self.rng)
        walker.tuning = self.tune / np.sqrt(1.5 + self._draw / 2)
        return walker


class LabelGibbs(LabelStep):
    """Gibbs sampling of discrete labels under a Markov random field (Geman and Geman, 1984).

    Each label ``k_i`` in turn is drawn between its own class a and another, b, with::

        P(k_i = b | the rest) = 1 / (1 + exp(-d))
        d = h_i(b) - h_i(a) + sum over neighbours j of (J_ij(b, k_j) - J_ij(a, k_j))

    The terms h on one label and J on two are read from the model's graph. With two classes this is the full
    conditional; with K, a step makes K - 1 scans, with b at random. A term on more labels than two, such as a
    Potential on their count, accepts or rejects each scan as a whole.

    Parameters
    ----------
    vars : list of model variables
        Bernoulli, Categorical or Potts, of any shape.
    model : pm.Model, optional
        By default, the model in context.
    backend : "tape" or "pytensor"
    """

    name = "label_gibbs"
    stats_dtypes_shapes = {"label_changes": (np.float64, [])}  # noqa: RUF012

    def _start(self, state: np.ndarray) -> np.ndarray:
        self._scan = Scan()
        return state

    def _move(self, state: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        walker = self._walker(state)
        for _ in range((walker.target.classes - 1) * self._scan.repeats):
            draw_labels(walker, self._scan)
        changes = np.mean(walker.target.labels(walker.state) != walker.target.labels(state))
        return walker.state, {"label_changes": changes}


def draw_labels(walker: Walker, scan: Scan, scans: int = 1) -> float:
    """A pixel's local variables go with it to the other class. Returns the share that moved."""
    target, rng, candidate = walker.target, walker.rng, walker.state.copy()
    if target.classes < 2:
        return 0.0
    others = target.labels(candidate) + rng.integers(1, target.classes, target.pixel_count)
    candidate[target.label_at] = others % target.classes
    jacobians: Any = 0.0
    if target.local:
        jacobians = (_carry_by_prior if rng.random() < PRIOR_CARRY_SHARE else carry)(walker, candidate)
    moved = scan(walker, candidate, jacobians, [target.label, *target.local], scans)
    return np.count_nonzero(moved) / len(moved)


def carry(walker: Walker, candidate: np.ndarray) -> np.ndarray:
    """Place the pixels under the candidate's priors, and return each one's log Jacobian."""
    return walker.approximation.place(candidate, walker.standard).log_volume - walker.transport.log_volume


def _carry_by_prior(walker: Walker, candidate: np.ndarray) -> np.ndarray:
    """The same, keeping each variable's standard score under its prior."""
    old, new, at = walker.transport.prior, walker.approximation.moments(candidate), walker.target.local_at
    before, after = old.precision[: old.size], new.precision[: new.size]
    stretch = np.sqrt(np.divide(before, after, out=np.ones_like(after), where=before * after > 0))
    candidate[at] = new.mean + stretch * (candidate[at] - old.mean)
    return np.log(stretch.prod(axis=0))
