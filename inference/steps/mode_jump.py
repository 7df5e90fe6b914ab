"""Jump between the modes of a two-class model, with the labels tempered on the way.

The paper's model can explain a wall as a thin lesion in varying tissue, or as two broad classes. No move of one
label or one region leads from one to the other. This move maps the shared variables from one mode's Gaussian to
the other's. At either end, with the pixels standardised, the density of the labels is exactly an Ising model,
``E(k) = c + sum(h_i k_i) + sum(J_ij k_i k_j)``. The labels are carried across by Gibbs scans under
``(1 - b) E_old + b E_new`` as b rises from 0 to 1, and the sum of ``db * (E_new - E_old)`` takes the place of the
log density ratio (Neal's annealed importance sampling; Karagiannis and Andrieu, 2013).
"""

from dataclasses import dataclass

import numba
import numpy as np
from scipy.special import expit

from ..graph.target import Target
from ..laplace.approximation import Approximation
from ..laplace.walker import Walker

import os
SCANS = int(os.environ.get("SC",400))
# The labels change where one end's strong fields give way, which is close to the other end.
BLENDS = np.concatenate([[0], expit(np.linspace(-6, 6, SCANS)), [1]])
DISTINCT = 0.3  # two labellings are one mode if they differ in less than this share of the smaller class


def can_jump(target: Target) -> bool:
    is_ising = target.classes == 2 and target.mixed_parents.isdisjoint([target.label, *target.local])
    return is_ising and bool(target.local and target.shared) and not target.fields


class Modes:
    """An approximation for each known mode. A move picks one by variables that it does not change."""

    def __init__(self, approximations: list[Approximation]) -> None:
        self.approximations = approximations

    def find(self, state: np.ndarray) -> int | None:
        """The mode that has about these labels, if there is one."""
        index = self.by_labels(state)
        known = self.approximations[index]
        pair = np.array([known.target.labels(each) for each in (state, known.state)]) == 1
        smaller = min(*pair.mean(axis=1), *(1 - pair.mean(axis=1)))
        return index if np.mean(pair[0] != pair[1]) <= DISTINCT * smaller else None

    def by_labels(self, state: np.ndarray) -> int:
        if len(self.approximations) == 1:
            return 0
        at = self.approximations[0].target.label_at
        return int(np.argmin([np.count_nonzero(each.state[at] != state[at]) for each in self.approximations]))

    def by_shared(self, state: np.ndarray) -> int:
        if len(self.approximations) == 1:
            return 0
        shared = state[self.approximations[0].target.shared_at]
        return int(np.argmin([np.sum(((shared - each.centre) / each.sd) ** 2) for each in self.approximations]))

    def jump(self, walker: Walker) -> float:
        """Returns the chance of accepting."""
        target, rng, count, at = walker.target, walker.rng, len(self.approximations), walker.target.shared_at
        here = self.by_shared(walker.state)
        there = (here + rng.integers(1, count)) % count
        source, goal = self.approximations[here], self.approximations[there]
        whitened, log_volume = _whitened(source, walker.state[at])
        candidate, factor = walker.state.copy(), goal.metric.factor(goal.state)
        candidate[at] = goal.bend(goal.skew.apply(goal.centre + factor.colour(whitened)))
        if not np.isfinite(candidate[at]).all() or self.by_shared(candidate) != there:
            return 0.0

        standard = source.transport(walker.state).standardise(walker.state[target.local_at])
        old, new = _Ising.of(source, walker.state, standard), _Ising.of(goal, candidate, standard)
        log_ratio = new.constant - old.constant + _whitened(goal, candidate[at])[1] - log_volume
        fields, couplings = np.array([old.fields, new.fields]), np.array([old.couplings, new.couplings])
        if not np.isfinite(log_ratio + fields.sum() + couplings.sum()):
            return 0.0
        links, labels = target.neighbours.links, candidate[target.label_at]
        log_ratio += _temper(labels, fields, couplings[:, links.edge], links.starts, links.others, BLENDS, rng)
        if os.environ.get("LR"): print(f"{here}>{there}:{log_ratio:.0f}",end=" ")
        if log_ratio > -rng.standard_exponential():
            goal.place(candidate, standard)
            walker.move_to(candidate)
        return float(np.exp(min(log_ratio, 0)))


def _whitened(approximation: Approximation, shared: np.ndarray) -> tuple[np.ndarray, float]:
    """The shared variables as standard normals, and the log volume of a unit of those."""
    skew, factor = approximation.skew, approximation.metric.factor(approximation.state)
    even = skew.undo(approximation.straighten(shared))
    log_volume = skew.log_jacobian(even) + approximation.centring.log_jacobian(shared)
    return factor.whiten(even - approximation.centre), log_volume - np.log(factor.lower.diagonal()).sum()


@dataclass(frozen=True)
class _Ising:
    """The log density as a function of the labels, with each pixel's standardised variables held."""

    constant: float
    fields: np.ndarray
    couplings: np.ndarray

    @classmethod
    def of(cls, approximation: Approximation, state: np.ndarray, standard: np.ndarray) -> "_Ising":
        target, ends = approximation.target, []
        for label in (0, 1):
            (uniform := state.copy())[target.label_at] = label
            ends.append((approximation.place(uniform, standard).log_volume, target.evaluate(uniform)))
        (first_volume, first), (second_volume, second) = ends
        (neither, right), (left, both) = target.neighbours.tables(state, first.features, second.features)
        by_edge = np.append(left - neither, right - neither)
        fields = second.per_pixel + second_volume - first.per_pixel - first_volume
        fields += np.bincount(target.neighbours.edges.ravel(), by_edge, len(fields))
        return cls(first.logp + first_volume.sum(), fields, both + neither - left - right)


@numba.njit(cache=True)
def _temper(
    labels: np.ndarray,
    fields: np.ndarray,
    couplings: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    blends: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Changes `labels`, and returns the log weight. `couplings` are by link, so each edge has two."""
    count, gains = len(labels), fields.copy()  # what each pixel gains in the second class, at either end
    for pixel in range(count):
        for link in range(starts[pixel], starts[pixel + 1]):
            gains[0, pixel] += couplings[0, link] * labels[others[link]]
            gains[1, pixel] += couplings[1, link] * labels[others[link]]
    gap = np.sum(labels * (fields[1] + gains[1] - fields[0] - gains[0])) / 2
    log_weight = blends[1] * gap
    for scan in range(1, len(blends) - 1):
        blend, backwards = blends[scan], rng.random() < 0.5
        for turn in range(count):
            pixel = count - 1 - turn if backwards else turn
            sign = 1 - 2 * labels[pixel]
            gain = sign * (gains[0, pixel] + blend * (gains[1, pixel] - gains[0, pixel]))
            if gain > -37 and rng.random() * (1 + np.exp(-gain)) < 1:  # the generator's least step is exp(-37)
                labels[pixel] += sign
                gap += sign * (gains[1, pixel] - gains[0, pixel])
                for link in range(starts[pixel], starts[pixel + 1]):
                    gains[0, others[link]] += sign * couplings[0, link]
                    gains[1, others[link]] += sign * couplings[1, link]
        log_weight += (blends[scan + 1] - blend) * gap
    return log_weight
