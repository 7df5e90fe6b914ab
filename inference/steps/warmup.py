"""Bring a chain from the model's initial point to the posterior. Nothing here is a valid Markov move."""

import numpy as np

from ..laplace.approximation import Approximation, Gauges
from ..laplace.newton import adopt, climb, climb_shared, finish, scatter, scatter_pixels
from ..laplace.walker import Walker
from .conjugate import draw_conjugates
from .label_gibbs import SCANS, draw_labels
from .mode_jump import Modes, can_jump
from .pixel_metropolis import PixelMoves
from .region_flip import Regions
from .scan import Scan
from .sweep import SHORT_STEP, Sweep

MOST_CLIMBS = 80
MOST_ROUNDS = 8
PILOT_SWEEPS, MOST_PILOTS = 42, 2
FIRST_SHARES = (0.1, 0.5, 0.7, 0.3)  # of the wall, lowest flows first; an empty class could not grow


def find_top(gauges: Gauges, state: np.ndarray, is_usual_start: bool) -> Walker:
    """A walker at the mode. From the usual start, that is with every pixel in the first class."""
    target = gauges.target
    if is_usual_start:
        (plain := state.copy())[target.label_at] = 0
        prior = gauges.priors.at(plain, gauges.priors.probes_at(plain))
        plain[target.local_at] = np.where(
            prior.precision[: prior.size] > 0, prior.mean, plain[target.local_at]
        )
        state = plain if np.isfinite(target.evaluate(plain).logp) else state
    walker = Walker(Approximation(gauges, state, None, rough=True), state.copy(), np.random.default_rng(0))
    _climb_to_top(walker)
    return walker


def settled(top: Approximation, number: int | None, rng: np.random.Generator) -> Walker:
    """A walker whose labels have settled, from the `number`-th of several starts or else from those of `top`."""
    walker, target = Walker(top, top.state.copy(), rng), top.target
    if number is not None and target.local:
        rank = top.own_estimates().argsort().argsort() / target.pixel_count
        state = walker.state.copy()
        state[target.label_at] = rank + 0.1 * rng.standard_normal(len(rank)) < FIRST_SHARES[number % 4]
        adopt(walker, state)
        _climb_to_top(walker)
    pixels, scan = PixelMoves(target), Scan()
    for _ in range(MOST_ROUNDS):
        before, regions = target.labels(walker.state), Regions(walker.approximation)
        scatter_pixels(walker)
        for _ in range(4):
            draw_labels(walker, scan, SCANS)
            for _ in range(4 * bool(target.neighbours.edges.size)):
                regions.flip(walker)
            draw_conjugates(walker)
            pixels.move_scales(walker)
            if target.local:
                pixels.move_local(walker)
        if np.sum(before != target.labels(walker.state)) <= 0.01 * target.pixel_count:
            climb_shared(walker)
            break
        climb(walker)
    return walker


def add_mode(walker: Walker, modes: Modes, sweep: Sweep, replace: bool = False) -> int:
    """The index of the mode that a walker is at. A new one is approximated, and `sweep` is tuned for it."""

    def known() -> int | None:
        return modes.find(walker.state) if modes.approximations and can_jump(walker.target) else None

    if (index := known()) is not None and not replace:
        return index
    finish(walker)
    pilot, alone = Sweep(walker.target), Modes([walker.approximation])
    scatter(walker)
    for _ in range(
        MOST_PILOTS if walker.target.shared else 0
    ):  # for longer while it keeps ending in short steps
        pilot.begin_tuning(PILOT_SWEEPS)
        for _ in range(PILOT_SWEEPS):
            pilot(walker, alone, is_tuning=True)
        if pilot.statistics["step_size"] > SHORT_STEP:
            break
    if (index := known()) is not None and not replace:  # it was only on its way to a known mode
        return index
    if index is None:
        index = len(modes.approximations) if can_jump(walker.target) else 0
    modes.approximations[index : index + 1] = alone.approximations
    sweep.learn_from(pilot, index)
    return index


def _climb_to_top(walker: Walker) -> None:
    target, pixels = walker.target, PixelMoves(walker.target)
    for _ in range(MOST_CLIMBS):
        for draw in target.conjugates:
            if draw.values[0] in target.density.pixel_variables:
                draw(walker.state, walker.rng)
        walker.move_to(walker.state)
        for _ in range(8 if target.noise else 1):
            pixels.move_scales(walker)
        if climb(walker) < 0.05 * target.pixel_count + 1:
            break
