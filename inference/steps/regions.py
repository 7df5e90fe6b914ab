"""Proposals that create, remove or reshape a whole region of labels (Swendsen-Wang cuts)."""

import numba
import numpy as np

from ..graph.neighbours import Links
from ..laplace.approximation import Approximation


class Regions:
    """Grows a cluster of like-labelled pixels that tends to stop where the data jump, and relabels it."""

    def __init__(self, approximation: Approximation) -> None:
        self.approximation, self.target = approximation, approximation.target
        edges = np.unique(np.sort(self.target.neighbours.edges, axis=0), axis=1)
        self._links = Links(edges, self.target.pixel_count)
        levels = approximation.own_estimates() if self.target.local else np.zeros(self.target.pixel_count)
        jumps = np.nan_to_num(levels[edges[0]] - levels[edges[1]]) ** 2
        self._jumps = jumps / (np.median(jumps) + 1e-12)

    def propose(self, state: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """A candidate without its pixels placed, and the log ratio of the reverse proposal to this one."""
        target, links = self.target, self._links
        labels = state[target.label_at]
        # Every class is as likely to be picked, so that a speck gets its chance to go.
        sizes = np.bincount(labels.astype(int), minlength=target.classes)
        old_label = rng.choice(np.flatnonzero(sizes))
        seed = int(rng.choice(np.flatnonzero(labels == old_label)))
        new_label = (old_label + rng.integers(1, target.classes)) % target.classes
        # Weak bonds reshape a border; strong ones that break at any jump pick out whole lesions.
        strength, tolerance = 1 - 0.6 * 0.05 ** rng.random(), 6 * 10 ** rng.random()
        bonds = strength * np.exp(-self._jumps / tolerance)
        region, log_ratio = _grow(
            labels, seed, float(new_label), bonds, links.starts, links.others, links.edge, rng
        )

        log_ratio += np.log(np.count_nonzero(sizes) * sizes[old_label])
        sizes[[old_label, new_label]] += -len(region), len(region)
        log_ratio -= np.log(np.count_nonzero(sizes) * sizes[new_label])
        labels = labels.copy()
        labels[region] = new_label
        return self.approximation.metric.relabelled(state, labels), log_ratio


@numba.njit(cache=True)
def _grow(
    labels: np.ndarray,
    seed: int,
    new_label: float,
    bonds: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    edge: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    old_label, inside, members = (
        labels[seed],
        np.zeros(len(labels), np.bool_),
        np.empty(len(labels), np.int64),
    )
    inside[seed], members[0], size, done = True, seed, 1, 0
    while done < size:
        for link in range(starts[members[done]], starts[members[done] + 1]):
            other = others[link]
            if not inside[other] and labels[other] == old_label and rng.random() < bonds[edge[link]]:
                inside[other], members[size], size = True, other, size + 1
        done += 1
    # Each direction needs every bond broken that would have joined the region to like-labelled pixels.
    log_ratio = 0.0
    for pixel in members[:size]:
        for link in range(starts[pixel], starts[pixel + 1]):
            other = others[link]
            if not inside[other]:
                direction = int(labels[other] == new_label) - int(labels[other] == old_label)
                log_ratio += direction * np.log1p(-bonds[edge[link]])
    return members[:size], float(log_ratio)
