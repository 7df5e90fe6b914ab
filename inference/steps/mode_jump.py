"""Jump between the modes of a two-class model, with the labels tempered on the way.

The paper's model can explain a wall as a thin lesion in varying tissue, or as two broad classes. No move of one
label or one region leads from one to the other. This move maps the shared variables from one mode's Gaussian to
the other's. At either end, with the pixels standardised, the density of the labels is exactly an Ising model,
``E(k) = c + sum(h_i k_i) + sum(J_ij k_i k_j)``. The labels are carried across by scans under
a sequence of Ising models ``E_t`` that leads from one to the other, and the sum of ``E_t+1(k_t) - E_t(k_t)`` takes the
place of the log density ratio (Neal's annealed importance sampling; Karagiannis and Andrieu, 2013).
"""

from dataclasses import dataclass

import numba
import numpy as np

from ..graph.target import Target
from ..laplace.approximation import Approximation
from ..laplace.walker import Walker

STAGES, SCANS = 32, 50  # of the path between the two Ising models, and in each stage
SOFT_FIELD = 5.0  # beyond about this, a stronger field changes no label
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
        return int(
            np.argmin([np.sum(((shared - each.centre) / each.sd) ** 2) for each in self.approximations])
        )

    def jump(self, walker: Walker) -> float:
        """Returns the chance of accepting."""
        target, rng, count, at = walker.target, walker.rng, len(self.approximations), walker.target.shared_at
        here = self.by_shared(walker.state)
        there = (here + rng.integers(1, count)) % count
        source, goal = self.approximations[here], self.approximations[there]
        whitened, log_volume = _whitened(source, walker.state[at])
        candidate, factor = walker.state.copy(), goal.metric.factor(goal.state)
        candidate[at] = goal.bend(goal.centre + factor.colour(whitened))
        if not np.isfinite(candidate[at]).all() or self.by_shared(candidate) != there:
            return 0.0

        standard = source.transport(walker.state).standardise(walker.state[target.local_at])
        old, new = _Ising.of(source, walker.state, standard), _Ising.of(goal, candidate, standard)
        log_ratio = new.constant - old.constant + _whitened(goal, candidate[at])[1] - log_volume
        if not np.isfinite(log_ratio + sum(each.fields.sum() + each.couplings.sum() for each in (old, new))):
            return 0.0
        log_ratio += _carry_labels(target, candidate[target.label_at], old, new, rng)
        if log_ratio > -rng.standard_exponential():
            goal.place(candidate, standard)
            walker.move_to(candidate)
        return float(np.exp(min(log_ratio, 0)))


def _whitened(approximation: Approximation, shared: np.ndarray) -> tuple[np.ndarray, float]:
    """The shared variables as standard normals, and the log volume of a unit of those."""
    factor = approximation.metric.factor(approximation.state)
    log_volume = approximation.centring.log_jacobian(shared) - np.log(factor.lower.diagonal()).sum()
    return factor.whiten(approximation.straighten(shared) - approximation.centre), log_volume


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


def _carry_labels(
    target: Target, labels: np.ndarray, old: _Ising, new: _Ising, rng: np.random.Generator
) -> float:
    """Changes `labels`, and returns the log weight.

    A field of -100 at one end would outvote the other end's +2 nearly all the way, so fields are blended on a
    scale that saturates.
    """
    ends, links = target.neighbours.edges.ravel(), target.neighbours.links
    blends = np.linspace(0, 1, STAGES + 1)[:, None]
    couplings = old.couplings + blends * (new.couplings - old.couplings)
    # With half of its neighbours in each class, a pixel feels only its field plus this.
    halves = np.array([np.bincount(ends, np.tile(each, 2), len(labels)) / 2 for each in couplings])
    first, last = (
        (h := each.fields + half) / (SOFT_FIELD + abs(h))
        for each, half in ((old, halves[0]), (new, halves[-1]))
    )
    soft = first + blends * (last - first)
    fields = SOFT_FIELD * soft / (1 - abs(soft)) - halves
    fields[0], fields[-1] = old.fields, new.fields
    return _temper(
        labels, fields, np.ascontiguousarray(couplings[:, links.edge]), links.starts, links.others, SCANS, rng
    )


@numba.njit(cache=True)
def _temper(
    labels: np.ndarray,
    fields: np.ndarray,
    couplings: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    scans: int,
    rng: np.random.Generator,
) -> float:
    """Each stage blends two successive rows of `fields` and `couplings`. Those are by link, so an edge has two."""
    count, log_weight = len(labels), 0.0
    for stage in range(len(fields) - 1):
        gain, change = (
            fields[stage].copy(),
            fields[stage + 1] - fields[stage],
        )  # for a pixel in the second class
        coupling, coupling_change = couplings[stage], couplings[stage + 1] - couplings[stage]
        gap = np.sum(labels * change) / 2
        for pixel in range(count):
            for link in range(starts[pixel], starts[pixel + 1]):
                gain[pixel] += coupling[link] * labels[others[link]]
                change[pixel] += coupling_change[link] * labels[others[link]]
        gap += np.sum(labels * change) / 2
        for scan in range(scans):
            log_weight += gap / (2 * scans)
            blend, backwards = (scan + 0.5) / scans, rng.random() < 0.5
            for turn in range(count):
                pixel = count - 1 - turn if backwards else turn
                sign = 1 - 2 * labels[pixel]
                cost = -sign * (gain[pixel] + blend * change[pixel])
                # Metropolis, which flips more often than Gibbs. The cubic is a cheap bound on exp(cost).
                chance = rng.random()
                if cost > 0 and (
                    chance * (1 + cost * (1 + cost * (0.5 + cost / 6))) > 1 or chance > np.exp(-cost)
                ):
                    continue
                labels[pixel] += sign
                gap += sign * change[pixel]
                for link in range(starts[pixel], starts[pixel + 1]):
                    gain[others[link]] += sign * coupling[link]
                    change[others[link]] += sign * coupling_change[link]
            log_weight += gap / (2 * scans)
    return log_weight
