"""Find and compare labellings before sampling starts. Nothing here is a valid Markov move."""

from collections.abc import Iterator

import numpy as np

from ...models.perfusion.lesion import LEAST_LESION
from ..laplace.approximation import Approximation
from ..laplace.newton import climb, climb_shared, scatter_pixels
from .moves import Chain

MOST_ROUNDS = 8
MARGIN = 30.0  # in log density, within which the estimates of two labellings' evidence are tied


def settle(chain: Chain) -> None:
    """Alternate label moves with Newton steps, until the labels stop changing."""
    target = chain.target
    for _ in range(MOST_ROUNDS):
        before = target.labels(chain.state)
        scatter_pixels(chain)
        for _ in range(4):
            chain.move_labels()
            for _ in range(4 * bool(target.neighbours.edges.size)):
                chain.move_region()
            chain.draw_conjugates()
            chain.move_noise()
            if target.local:
                chain.move_pixels()
        if np.sum(before != target.labels(chain.state)) <= 0.01 * target.pixel_count:
            climb_shared(chain)
            break
        climb(chain)


def polish(chain: Chain) -> None:
    settle(chain)
    climb(chain)


def wins(rival: Chain, chain: Chain) -> bool:
    """A larger lesion wins a tie, since region moves remove one more easily than they create it."""
    climb(rival)
    polish(rival)
    sizes = [np.count_nonzero(each.target.labels(each.state)) for each in (rival, chain)]
    lead = evidence(rival, chain.state) - evidence(chain, chain.state)
    return lead > (-MARGIN if sizes[0] >= sizes[1] + LEAST_LESION else MARGIN)


def best_threshold(chain: Chain) -> Chain | None:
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
                climb_shared(trial)
            trials.append(trial)
    return max(trials, key=lambda trial: evidence(trial, chain.state), default=None)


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


def evidence(chain: Chain, noise_from: np.ndarray) -> float:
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
