"""`RegionFlip`: create, remove or reshape a whole region of labels in one move."""

from typing import Any

import numba
import numpy as np

from ..graph.neighbours import Links
from ..laplace.approximation import Approximation
from ..laplace.walker import Walker
from .label_gibbs import LabelStep

FLIPS = 8  # per step; most regions are small


class RegionFlip(LabelStep):
    """Relabel a connected region at once: a Swendsen-Wang cut (Barbu and Zhu, IEEE TPAMI 2005).

    Under a strong Markov random field, single labels are held in place by their neighbours. This step picks a
    pixel of class a, and grows a region R from it, crossing each edge to another pixel of class a with a
    probability ``q_e`` that is lower where the data jump. It gives R another class b, and accepts with::

        min(1, p(new) / p(old) * prod(1 - q_e, edges from R to class b) / prod(1 - q_e, edges from R to class a))

    times the ratio of the chances of picking that first pixel. It is exact alone, and best beside `LabelGibbs`.

    Parameters
    ----------
    vars : list of model variables
        Bernoulli, Categorical or Potts, of any shape. The edges are those of the model's terms on pairs of labels.
    model : pm.Model, optional
        By default, the model in context.
    backend : "tape" or "pytensor"
    """

    name = "region_flip"
    stats_dtypes_shapes = {"region_acceptance": (np.float64, [])}  # noqa: RUF012

    def _start(self, state: np.ndarray) -> np.ndarray:
        self._regions = Regions(self._approximation)
        return state

    def _move(self, state: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        walker = self._walker(state)
        acceptance = np.mean([self._regions.flip(walker) for _ in range(FLIPS)])
        return walker.state, {"region_acceptance": acceptance}


class Regions:
    """The move itself. A region's local variables go with it to the other class."""

    def __init__(self, approximation: Approximation) -> None:
        self.approximation, self.target = approximation, (target := approximation.target)
        edges = np.unique(np.sort(target.neighbours.edges, axis=0), axis=1)
        self._links = Links(edges, target.pixel_count)
        if target.local:
            levels = approximation.own_estimates()
        else:  # each pixel's log odds of the last class against the first
            states = np.tile(approximation.state, (2, 1))
            states[:, target.label_at] = [[0], [target.classes - 1]]
            levels = target.evaluate(states[1]).per_pixel - target.evaluate(states[0]).per_pixel
        jumps = np.nan_to_num(levels[edges[0]] - levels[edges[1]], posinf=1e9, neginf=1e9) ** 2
        self._jumps = jumps / (np.median(jumps) + 1e-12) if len(jumps) else jumps

    def flip(self, walker: Walker) -> float:
        """Returns the chance of accepting."""
        target, links, rng = self.target, self._links, walker.rng
        labels = walker.state[target.label_at]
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
        candidate = walker.state.copy()
        candidate[target.label_at][region] = new_label
        return walker.offer(candidate, walker.standard, log_ratio)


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
