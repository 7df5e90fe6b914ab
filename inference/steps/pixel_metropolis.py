"""`PixelMetropolis`: a Metropolis step for each pixel's continuous variables, all pixels at once."""

from typing import Any

import numba
import numpy as np
from pymc.step_methods.compound import Competence

from ..graph.density import Density
from ..graph.target import Target
from ..laplace.approximation import Approximation, Gauges
from ..laplace.newton import climb
from ..laplace.walker import Walker
from .base import GraphStep
from .label_gibbs import carry
from .scan import Scan

TAIL_DEGREES = 16  # of the Student-t proposal; a pixel far in its tail would stick under a normal one
FAR_STRIDE = 3  # in sds: the median step towards a heavy tail or a second mode
SPREAD_STRIDE = 3.0  # for the log of a pixel's own spread, whose sd is a little over 1
WALK_ACCEPTANCE = 0.44  # the best for a random walk in one dimension


class PixelMetropolis(GraphStep):
    """Metropolis-Hastings for the variables that each pixel has its own of, such as the Fermi parameters.

    A pixel's vector x has a Gaussian approximation ``N(m, P^-1)``, from its prior and its likelihood's
    Gauss-Newton curvature. With ``P = L L^T`` and ``u = L^T (x - m)``, the proposal is a Crank-Nicolson step
    (Cotter et al., Statistical Science 2013)::

        u' = u cos(a) + s sin(a) z,    z ~ N(0, I)

    The scale s is drawn so that the step leaves a Student-t density q invariant, and it is accepted with
    probability ``min(1, p(x') q(u) / (p(x) q(u')))``, where p is the exact density. Each pixel tunes its own
    angle a, from a right angle, which is an independent draw, down to a short random walk.

    Parameters
    ----------
    vars : list of model variables
        Continuous. The pixels are those of the dim ``pixel``, or else the elements of the largest variable.
        A variable of another shape, such as the slice's delay, gets a random walk in each element.
    model : pm.Model, optional
        By default, the model in context.
    backend : "tape" or "pytensor"
    """

    name = "pixel_metropolis"
    stats_dtypes_shapes = {"pixel_acceptance": (np.float64, [])}  # noqa: RUF012

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:  # pyright: ignore[reportIncompatibleMethodOverride]
        return (
            Competence.COMPATIBLE if has_grad and var.dtype.startswith("float") else Competence.INCOMPATIBLE
        )

    def _build(self, density: Density) -> None:
        if discrete := [density.name_of(v) for v in self.vars if not v.type.dtype.startswith("float")]:
            raise ValueError(f"PixelMetropolis takes continuous variables, not {', '.join(discrete)}")
        largest = max((density.positions[value] for value in self.vars), key=np.size).shape
        own = [value for value in self.vars if value in density.pixel_variables] or [
            value for value in self.vars if density.positions[value].shape == largest
        ]
        self._gauges = Gauges(Target(density.with_pixel_variables(own), own, conjugate=False))
        self._others_at = density.indices(value for value in self.vars if value not in own)

    def _start(self, state: np.ndarray) -> np.ndarray:
        self._walker = Walker(Approximation(self._gauges, state, None, rough=True), state, self.rng)
        self._moves, self._strides = PixelMoves(self._gauges.target), np.full(len(self._others_at), 0.1)
        return state

    def _move(self, state: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        walker, moves, draw = self._walker, self._moves, self._draw
        walker.move_to(state)
        walker.tuning = self.tune / np.sqrt(1.5 + draw / 20)
        if self.tune and draw < min(20, self._tune_draws / 2):
            climb(walker)
        elif self.tune and draw % 20 == 0 and draw < 0.8 * self._tune_draws:
            walker.approximation.place(centre := state.copy(), 0.0)
            is_usable = np.isfinite(walker.target.evaluate(centre).logp)
            walker.use(Approximation(self._gauges, centre if is_usable else state, None, rough=True))
        rates = [moves.move_local(walker) for _ in range(moves.scan.repeats * bool(walker.target.local))]
        moves.reach_far(walker)
        moves.move_scales(walker)
        for i, at in enumerate(self._others_at):
            candidate = walker.state.copy()
            candidate[at] += self._strides[i] * self.rng.standard_normal()
            walker.move_to(walker.state)  # a pixel move leaves the total unknown
            change = walker.target.evaluate(candidate).logp - walker.evaluation.logp
            if accepted := change > -self.rng.standard_exponential():
                walker.move_to(candidate)
            self._strides[i] *= np.exp(walker.tuning * (accepted - WALK_ACCEPTANCE))
        return walker.state, {"pixel_acceptance": np.mean(rates or 0.0)}


class PixelMoves:
    """One chain's pixel moves, with their tuning."""

    def __init__(self, target: Target) -> None:
        self.angle, self.scan, self._far_scan = np.full(target.pixel_count, np.pi / 2), Scan(), Scan()
        self._strides = [0.35] * len(target.noise) + [SPREAD_STRIDE] * len(target.spreads)
        self._scans = [Scan() for _ in self._strides]

    def move_local(self, walker: Walker) -> float:
        """Returns the share of pixels that moved."""
        rng, standard, transport = walker.rng, walker.standard, walker.transport
        size, count = standard.shape
        normals, chi_square = rng.standard_normal((size, count)), rng.chisquare(TAIL_DEGREES + size, count)
        # NumPy vectorises only single-precision cosines.
        proposed, ratio = _crank_nicolson(
            standard, np.cos(self.angle.astype(np.float32)), normals, chi_square, TAIL_DEGREES
        )
        correction = (TAIL_DEGREES + size) / 2 * np.log(ratio)

        candidate = walker.state.copy()
        candidate[walker.target.local_at] = transport.place(proposed)
        moved = self.scan(walker, candidate, correction, walker.target.local)
        walker.move_to(walker.state, walker.evaluation, transport)
        if walker.tuning and self.scan.share == 1:
            self.angle = (self.angle * np.exp(walker.tuning * (moved - 0.35))).clip(0.02, np.pi / 2)
        return np.count_nonzero(moved) / len(moved)

    def reach_far(self, walker: Walker) -> None:
        """A Cauchy random walk in each variable whose prior is not Gaussian.

        The pixel's other variables follow it half of the time. Near a bound they should not, since the variable
        moves far there and the fit hardly changes.
        """
        target, rng, transport = walker.target, walker.rng, walker.transport
        for row in walker.approximation.gauges.priors.probed_rows:
            follows = rng.random(target.pixel_count) < 0.5
            way = transport.response(int(row)) * (follows | (np.arange(len(target.local_at)) == row)[:, None])
            candidate = walker.state.copy()
            candidate[target.local_at] += FAR_STRIDE * rng.standard_cauchy(target.pixel_count) * way
            self._far_scan(walker, candidate, 0.0, target.local)
        walker.move_to(walker.state, walker.evaluation, transport)

    def move_scales(self, walker: Walker) -> None:
        """A random walk for each pixel's noise, and for each spread of its own, which carries it along."""
        target, rng = walker.target, walker.rng
        for i, value in enumerate(target.noise + target.spreads):
            for at in target.density.rows_at([value]):
                candidate = walker.state.copy()
                candidate[at] += self._strides[i] * rng.standard_normal(len(at))
                jacobians = carry(walker, candidate) if value in target.spreads else 0.0
                moved = self._scans[i](walker, candidate, jacobians, [value, *target.local])
                self._strides[i] *= np.exp(
                    walker.tuning * (moved.mean() / self._scans[i].share - WALK_ACCEPTANCE)
                )

    def trade_scales(self, walker: Walker) -> None:
        """Move a slice-level scale against all the pixels' own spreads (interweaving; Yu and Meng, 2011)."""
        for way in walker.approximation.trades:
            stride = SPREAD_STRIDE * walker.rng.standard_normal()
            walker.offer(walker.state + stride * way, walker.standard, 0.0)


@numba.njit(cache=True, error_model="numpy")
def _crank_nicolson(
    standard: np.ndarray, keep: np.ndarray, normals: np.ndarray, chi_square: np.ndarray, degrees: int
) -> tuple[np.ndarray, np.ndarray]:
    """A step that leaves a Student-t invariant, and the ratio of ``degrees + |u|**2`` after it to before."""
    size, count = standard.shape
    before, after = np.full(count, float(degrees)), np.full(count, float(degrees))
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
