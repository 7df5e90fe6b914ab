"""Whether a lesion is present: a connected region of lesion pixels that is more than a speck."""

import numba
import numpy as np

from ...models.perfusion.lesion import LEAST_LESION
from ..graph.density import along_reach, total
from ..graph.neighbours import Neighbours
from ..graph.target import Target

_TILTS = np.append(0, np.geomspace(0.001, 10, 19))


def lesion_present(labels: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For (..., pixel) labels."""
    flat = labels.reshape(-1, labels.shape[-1]) == 1
    return (_largest_regions(flat, edges) >= LEAST_LESION).reshape(labels.shape[:-1])


def prior_probability(target: Target, rng: np.random.Generator) -> float:
    """The probability of `lesion_present` under the terms that involve the labels alone, by simulation.

    It is good to a factor of about two, and 0 means too rare to have been seen. Classes other than healthy
    and lesion are left out. NaN if the labels' prior has unknown parameters.
    """
    density, label = target.density, target.label
    if label is None or any(
        t.parents != {label} for t in density.terms if t.factor.name == density.name_of(label)
    ):
        return np.nan

    def own(terms: list) -> list:
        return [term for term in terms if term.parents == {label}]

    neighbours = Neighbours(density, own(density.edge_terms))
    local = density.program([sum(map(along_reach, own(density.pixel_terms))), *neighbours.features])
    mixed = density.program([total(term.value for term in own(density.mixed_terms))])
    state = density.start.copy()

    def at(labels: np.ndarray | int) -> np.ndarray:
        state[target.label_at] = labels
        return state

    healthy, lesion = (local(at(value)).reshape(-1, target.pixel_count).copy() for value in (0, 1))
    (neither, right), (left, both) = neighbours.tables(state, healthy[1:], lesion[1:])
    # Each edge's table is a reward for agreeing, and a pull on each end.
    coupling, pulls = (
        (neither + both - left - right) / 2,
        (both - neither + np.array([left - right, right - left])) / 2,
    )
    log_odds = (
        lesion[0] - healthy[0] + np.bincount(neighbours.edges.ravel(), pulls.ravel(), target.pixel_count)
    )

    def simulate(tilt: float, sweeps: int) -> np.ndarray:
        return _swendsen_wang(log_odds - tilt, coupling, neighbours.edges, sweeps, rng)[sweeps // 10 :]

    # No draw is wholly healthy, yet the mixed terms may favour that state: integrate the count along a tilt.
    none = np.exp(-np.trapezoid([simulate(tilt, 40).sum(axis=1).mean() for tilt in _TILTS], _TILTS))
    draws = simulate(0, 1000)
    weights = np.exp([mixed(at(labels))[0] for labels in draws]) * draws.any(axis=1)
    return float(
        np.mean(weights * lesion_present(draws, neighbours.edges))
        / (weights.mean() + none * np.exp(mixed(at(0))[0]))
    )


@numba.njit(cache=True)
def _components(count: int, edges: np.ndarray, joined: np.ndarray) -> np.ndarray:
    """For each pixel, the lowest pixel that the joined edges connect it to."""
    parent = np.arange(count)
    for edge in np.flatnonzero(joined):
        left, right = edges[0, edge], edges[1, edge]
        while parent[left] != left:
            parent[left] = left = parent[parent[left]]
        while parent[right] != right:
            parent[right] = right = parent[parent[right]]
        parent[max(left, right)] = min(left, right)
    for pixel in range(count):
        parent[pixel] = parent[parent[pixel]]
    return parent


@numba.njit(cache=True)
def _swendsen_wang(
    log_odds: np.ndarray, coupling: np.ndarray, edges: np.ndarray, sweeps: int, rng: np.random.Generator
) -> np.ndarray:
    """Whole clusters flip, since a lesion would hardly ever grow from single pixels."""
    count, bond = len(log_odds), 1 - np.exp(-np.abs(coupling))
    labels, draws = np.zeros(count, np.bool_), np.empty((sweeps, count), np.bool_)
    for sweep in range(sweeps):
        is_content = (labels[edges[0]] == labels[edges[1]]) == (coupling > 0)
        cluster = _components(count, edges, is_content & (rng.random(len(bond)) < bond))
        gain, flips = np.bincount(cluster, np.where(labels, -log_odds, log_odds)), np.zeros(count, np.bool_)
        for root in np.flatnonzero(cluster == np.arange(count)):
            flips[root] = rng.logistic() < gain[root]
        draws[sweep] = labels = labels ^ flips[cluster]
    return draws


@numba.njit(cache=True)
def _largest_regions(lesions: np.ndarray, edges: np.ndarray) -> np.ndarray:
    largest = np.zeros(len(lesions), np.int64)
    for draw, lesion in enumerate(lesions):
        if lesion.any():
            regions = _components(len(lesion), edges, lesion[edges[0]] & lesion[edges[1]])
            largest[draw] = np.bincount(regions[lesion]).max()
    return largest
