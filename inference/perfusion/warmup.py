"""Bring a chain from the model's initial point to the posterior. Nothing here is a valid Markov move."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from ...models.perfusion.parts import origin_of
from .approximation import Approximation
from .moves import Chain
from .presence import LEAST_LESION
from .target import Target

MOST_CLIMBS = 80
MOST_ROUNDS = 8
LONGEST_STRIDE = 1.5  # in posterior sds along the valley; its shape is known no further
MARGIN = 30.0  # in log density, within which the estimates of two labellings' evidence are tied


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
    _climb_to_top(chain)
    plain = chain.approximation
    if target.label is not None and len(plain.metric.fields):
        rival = _best_threshold(chain)  # before the fields have learnt to cover a lesion
        _polish(chain)
        if rival and _wins(rival, chain):
            chain, rival = rival, _best_threshold(rival)
            chain = rival if rival and _wins(rival, chain) else chain
    _finish(chain)
    return Modes(plain, chain.approximation)


def _wins(rival: Chain, chain: Chain) -> bool:
    """A larger lesion wins a tie, since region moves remove one more easily than they create it."""
    _climb(rival)
    _polish(rival)
    sizes = [np.count_nonzero(each.target.labels(each.state)) for each in (rival, chain)]
    lead = _height(rival, chain.state) - _height(chain, chain.state)
    return lead > (-MARGIN if sizes[0] >= sizes[1] + LEAST_LESION else MARGIN)


def _polish(chain: Chain) -> None:
    _settle(chain)
    _climb(chain)


def _finish(chain: Chain) -> None:
    """Follow the valley from the mode to the posterior's bulk, where the pixels have more room to spread."""
    target, at = chain.target, chain.target.shared_at
    _climb(chain)
    for _ in range(MOST_ROUNDS):
        refit(chain, [chain.state])
        approximation, spread = chain.approximation, chain.rng.standard_normal(target.local_at.shape)
        if not (valley := approximation.valley):
            break
        state = approximation.state.copy()
        slope = np.mean([approximation.carried_gradient(state, side * spread)[0] for side in (-1, 1)], axis=0)
        step = cho_solve((approximation.metric.factor(state), True), np.nan_to_num(slope))
        if (distance := np.abs(valley.coordinates @ step).max(initial=0)) < LONGEST_STRIDE:
            break
        state[at] += step * LONGEST_STRIDE / distance
        state[at] += approximation.bend(state[at])
        approximation.place(state, 0.0)
        if not np.isfinite(target.evaluate(state).logp):
            break
        chain.restart_from(state)


def start_chain(modes: Modes, number: int | None, rng: np.random.Generator) -> Chain:
    """A chain that has settled from its own start, or from the plain mode if it has no `number`."""
    target = modes.plain.target
    chain = Chain(target, modes.best.state.copy(), rng, modes.best)
    if target.label is not None:
        own = Chain(target, modes.plain.state.copy(), rng, modes.plain)
        if number is not None:
            _start_apart(own, number)
        _settle(own)
        # Smooth fields can take up a lesion so well that no one region move gains. Leave such a trap now.
        if not len(modes.plain.metric.fields) or _height(own, own.state) > _height(chain, own.state) + MARGIN:
            _finish(chain := own)
    _scatter(chain)
    return chain


def rescued(modes: Modes, states: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The chains' states, but with the best one in place of any that is trapped in a far worse labelling."""
    target, rng = modes.plain.target, np.random.default_rng(0)
    chains = [Chain(target, state.copy(), rng, modes.plain) for state in states]
    for chain in 2 * chains:
        _climb(chain)
    heights = np.array([_height(chain, states[0]) for chain in chains])
    best = states[int(heights.argmax())]
    differ = np.array([(target.labels(state) != target.labels(best)).mean() > 0.005 for state in states])
    return [
        best if trapped else state
        for state, trapped in zip(states, differ & (heights < heights.max() - 1.5 * MARGIN), strict=True)
    ]


def refit(chain: Chain, states: Sequence[np.ndarray]) -> None:
    """Centre the chain's approximation on the mean of some of its states, taken along the valley.

    The mode will not do: it ignores how the pixels' spread changes along the valley, and can be far off.
    """
    target, bend, at = chain.target, chain.approximation.bend, chain.target.shared_at
    centre = chain.state.copy()
    straight = np.mean([state[at] - bend(state[at]) for state in states], axis=0)
    centre[at] = straight + bend(straight)
    chain.approximation.place(centre, 0.0)
    usable = np.isfinite(target.evaluate(centre).logp)
    chain.use(Approximation(target, centre if usable else chain.state, chain.approximation, rough=False))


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
    _adopt(chain, state)
    if not has_fields:
        _climb_to_top(chain)


def _scatter(chain: Chain) -> None:
    """Leave the mode for a draw from the approximation."""
    target, rng, state = chain.target, chain.rng, chain.state.copy()
    if len(at := target.shared_at):
        factor = chain.approximation.metric.factor(state)
        state[at] += solve_triangular(factor, rng.standard_normal(len(at)), trans=1, lower=True).clip(
            -0.5, 0.5
        )
        state[at] += chain.approximation.bend(state[at])
        _adopt(chain, state, slack=5 * len(at) + 50)
    _scatter_pixels(chain)


def _scatter_pixels(chain: Chain) -> None:
    target, state = chain.target, chain.state.copy()
    target.set_local(state, chain.transport.place(chain.rng.standard_normal(target.local_at.shape)))
    _adopt_pixels(chain, state, slack=5 + len(target.local))


def _settle(chain: Chain) -> None:
    """Alternate label moves with Newton steps, until the labels stop changing."""
    target = chain.target
    for _ in range(MOST_ROUNDS):
        before = target.labels(chain.state)
        _scatter_pixels(chain)
        for _ in range(4):
            chain.move_labels()
            for _ in range(4 * bool(target.neighbours.edges.size)):
                chain.move_region()
            chain.draw_conjugates()
            chain.move_noise()
            if target.local:
                chain.move_pixels()
        if np.sum(before != target.labels(chain.state)) <= 0.01 * target.pixel_count:
            _climb_shared(chain)
            break
        _climb(chain)


def _best_threshold(chain: Chain) -> Chain | None:
    """The best new labelling that thresholds the pixels' own flows, with the shared variables refitted."""
    target, trials = chain.target, []
    for labels in _thresholds(chain):
        if np.mean(labels != target.labels(chain.state)) < 0.01 or labels.mean() == 0:
            continue
        state = chain.approximation.metric.relabelled(chain.state, labels)
        if np.isfinite(target.mixed_logp(state)[0]):
            chain.approximation.place(state, 0.0)
            trial = Chain(target, state, chain.rng, chain.approximation)
            for _ in range(2):
                _climb_shared(trial)
            trials.append(trial)
    return max(trials, key=lambda trial: _height(trial, chain.state), default=None)


def _thresholds(chain: Chain) -> Iterator[np.ndarray]:
    left, right = chain.target.neighbours.edges
    levels = chain.approximation.own_estimates()

    def vote(values: np.ndarray) -> np.ndarray:
        return (
            1.5 * values
            + np.bincount(left, values[right], len(values))
            + np.bincount(right, values[left], len(values))
        )

    half = vote(np.ones(len(levels))) / 2
    levels = vote(levels) / (2 * half)
    cuts = np.linspace(np.quantile(levels, 0.005), np.quantile(levels, 0.995), 10)[1:-1]
    yield from (vote(levels < cut) > half for cut in cuts)
    for label in range(2, chain.target.classes):  # further classes lie above the healthy one
        yield from (label * (vote(levels > cut) > half) for cut in cuts[3::2])


def _height(chain: Chain, noise_from: np.ndarray) -> float:
    """The labelling's evidence by Laplace's method, at another state's noise so that two can be compared."""
    target, state = chain.target, chain.state.copy()
    noise = target.density.indices(
        v for v in target.density.pixel_variables if v not in [*target.local, target.label]
    )
    state[noise] = noise_from[noise]
    volume = chain.approximation.place(state, 0.0).log_volume.sum()
    volume -= np.log(np.diag(chain.approximation.metric.factor(state))).sum()
    logp = target.evaluate(state).logp + volume + _label_entropy(chain.approximation, state)
    return np.nan_to_num(logp, nan=-np.inf)


def _label_entropy(approximation: Approximation, state: np.ndarray) -> float:
    """One labelling stands for the many that differ from it at the border: the log of about how many."""
    target, other = approximation.target, state.copy()
    other[target.label_at] = target.labels(state) == 0
    gains = approximation.place(other, 0.0).log_volume - approximation.transport(state).log_volume
    old, new = target.evaluate(state), target.evaluate(other)
    (neither, right), (left, _) = target.neighbours.tables(state, old.features, new.features)
    by_edge = np.append(left - neither, right - neither)
    gains += new.per_pixel - old.per_pixel + np.bincount(target.neighbours.edges.ravel(), by_edge, len(gains))
    # A pixel that is sure to change is an error in the labelling, and not doubt about it.
    return np.logaddexp(0, np.nan_to_num(gains, nan=-np.inf).clip(max=3)).sum()


def _climb_to_top(chain: Chain) -> None:
    for _ in range(MOST_CLIMBS):
        for draw in chain.target.conjugates:
            if draw.values[0] in chain.target.density.pixel_variables:
                draw(chain.state, chain.rng)
        chain.restart_from(chain.state)
        for _ in range(8):
            chain.move_noise()
        if _climb(chain) < 0.05 * chain.target.pixel_count + 1:
            break


def _climb(chain: Chain) -> float:
    """Refit the approximation, then take damped Newton steps. Returns the gain in log density."""
    target = chain.target
    chain.restart_from(chain.state)
    chain.use(Approximation(target, chain.state, chain.approximation, rough=True))
    gain, values = -chain.evaluation.per_pixel.sum(), target.local_values(chain.state)
    step = chain.transport.place(0.0) - values
    longest = (abs(step) * np.sqrt(chain.transport.precision.clip(0, 1))).max(axis=0, initial=0)
    step /= np.maximum(1, longest / 0.7)
    for fraction in (1, 0.3) if longest.max() < 0.1 else (1, 0.5, 0.2, 0.05):
        state = chain.state.copy()
        target.set_local(state, values + fraction * step)
        _adopt_pixels(chain, state)
    return gain + chain.evaluation.per_pixel.sum() + _climb_shared(chain) + _climb_shared(chain)


def _climb_shared(chain: Chain) -> float:
    if not len(at := chain.target.shared_at):
        return 0.0
    standard = chain.standard
    slope = chain.approximation.carried_gradient(chain.state.copy(), standard)[0]
    step = cho_solve((chain.approximation.metric.factor(chain.state), True), np.nan_to_num(slope))
    if step @ slope < 0.05:
        return 0.0
    for fraction in 0.4 ** np.arange(8) / max(1, np.abs(step).max()):
        state = chain.state.copy()
        state[at] += fraction * step
        if (rise := _rise(chain, state, standard)) > 0:
            chain.restart_from(state)
            return rise
    return 0.0


def _adopt(chain: Chain, state: np.ndarray, slack: float = np.inf) -> None:
    """Move to `state` with the pixels carried along, if it is possible and no more than `slack` worse."""
    if _rise(chain, state, chain.standard) > -slack:
        chain.restart_from(state)


def _rise(chain: Chain, state: np.ndarray, standard: np.ndarray) -> float:
    """Place the pixels in `state`, and return how much denser it is than the chain's."""
    volume = chain.approximation.place(state, standard).log_volume.sum()
    return chain.target.evaluate(state).logp + volume - chain.carried_logp


def _adopt_pixels(chain: Chain, state: np.ndarray, slack: float = 0.0) -> None:
    """Take the pixels of `state` that are no more than `slack` worse."""
    target = chain.target
    better = target.evaluate(state).per_pixel > chain.evaluation.per_pixel - slack
    np.copyto(target.pixel_rows(state), target.pixel_rows(chain.state), where=~better)
    if np.isfinite(target.evaluate(state).logp):
        chain.restart_from(state)
