"""Bring a chain from the model's initial point to the posterior. Nothing here is a valid Markov move."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from ...models.perfusion.parts import origin_of
from ..graph.target import Target
from ..laplace.approximation import Approximation
from ..laplace.newton import adopt, climb_to_top, finish, scatter_pixels
from .labellings import MARGIN, best_threshold, evidence, polish, settle, wins
from .moves import Chain


@dataclass(frozen=True)
class Modes:
    """What is the same for every chain, and so is found once: the mode without labels, and the best with."""

    plain: Approximation
    best: Approximation


def first_state(target: Target) -> np.ndarray:
    """The initial point without labels, and at the model's pilot fit if it has one, where its priors allow."""
    density, origin = target.density, origin_of(target.density.model)
    state = density.start.copy()
    state[target.label_at] = 0
    for value in target.shared:
        if origin and value.name in origin.start:
            state[density.positions[value]] = origin.start[value.name]
    mean, precision, _ = target.moments(state)
    target.set_local(state, np.where(precision > 0, mean, target.local_values(state)))
    return state if np.isfinite(target.evaluate(state).logp) else density.start


def find_modes(target: Target, state: np.ndarray) -> Modes:
    chain = Chain(
        target, state.copy(), np.random.default_rng(0), Approximation(target, state, None, rough=True)
    )
    climb_to_top(chain)
    plain = chain.approximation
    if target.label is not None and len(plain.metric.fields):
        rival = best_threshold(chain)  # before the fields have learnt to cover a lesion
        polish(chain)
        if rival and wins(rival, chain):
            chain, rival = rival, best_threshold(rival)
            chain = rival if rival and wins(rival, chain) else chain
    finish(chain)
    return Modes(plain, chain.approximation)


def start_chain(modes: Modes, number: int | None, rng: np.random.Generator) -> Chain:
    """A chain that has settled from its own start, or from the plain mode if it has no `number`."""
    target = modes.plain.target
    chain = Chain(target, modes.best.state.copy(), rng, modes.best)
    if target.label is not None:
        own = Chain(target, modes.plain.state.copy(), rng, modes.plain)
        if number is not None:
            _start_apart(own, number)
        settle(own)
        # Smooth fields can take up a lesion so well that no one region move gains. Leave such a trap now.
        if (
            not len(modes.plain.metric.fields)
            or evidence(own, own.state) > evidence(chain, own.state) + MARGIN
        ):
            finish(chain := own)
    _scatter(chain)
    return chain


def _start_apart(chain: Chain, number: int) -> None:
    """Chains start from no lesion, half the wall, random labels and the lowest flows."""
    target, rng, count = chain.target, chain.rng, chain.target.pixel_count
    if not target.local:
        return
    rank = chain.approximation.own_estimates().argsort().argsort() / count
    if has_fields := len(chain.approximation.metric.fields):
        labels = [rank < 0, np.arange(count) < count / 2, rng.random(count) < 0.5, rank < 0.2][number % 4]
    else:  # classes that differ only by their own means cannot grow from nothing
        labels = rank + 0.1 * rng.standard_normal(count) < (0.1, 0.5, 0.7, 0.3)[number % 4]
    state = chain.state.copy()
    state[target.label_at] = labels
    adopt(chain, state)
    if not has_fields:
        climb_to_top(chain)


def _scatter(chain: Chain) -> None:
    """Leave the mode for a draw from the approximation."""
    target, rng, state = chain.target, chain.rng, chain.state.copy()
    if len(at := target.shared_at):
        factor = chain.approximation.metric.factor(state)
        state[at] += solve_triangular(factor, rng.standard_normal(len(at)), trans=1, lower=True).clip(
            -0.5, 0.5
        )
        state[at] += chain.approximation.bend(state[at])
        adopt(chain, state, slack=5 * len(at) + 50)
    scatter_pixels(chain)
