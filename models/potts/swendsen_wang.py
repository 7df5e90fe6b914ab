"""Draws from a Potts model, by the cluster moves of Swendsen and Wang (1987)."""

import numba
import numpy as np


@numba.njit(cache=True)
def sweep(
    labels: np.ndarray,
    classes: int,
    edges: np.ndarray,
    weights: np.ndarray,
    coupling: float,
    sweeps: int,
    rng: np.random.Generator,
) -> float:
    """Update `labels` in place, and return the mean weight of the edges that agree.

    A sweep bonds each agreeing pair with probability ``1 - exp(-coupling * weight)``, and gives each cluster a
    class at random. The mean is taken given the clusters, which is less noisy than counting.
    """
    chances, parent, total = -np.expm1(-coupling * weights), np.arange(len(labels)), 0.0
    for _ in range(sweeps):
        parent[:] = np.arange(len(labels))
        for edge in range(len(weights)):
            left, right = edges[0, edge], edges[1, edge]
            if labels[left] == labels[right] and rng.random() < chances[edge]:
                left, right = _root(parent, left), _root(parent, right)
                parent[max(left, right)] = min(left, right)
        for site in range(len(labels)):  # a parent comes before its children
            parent[site] = parent[parent[site]]
            labels[site] = int(classes * rng.random()) if parent[site] == site else labels[parent[site]]
        for edge in range(len(weights)):
            total += weights[edge] * (
                1.0 if parent[edges[0, edge]] == parent[edges[1, edge]] else 1 / classes
            )
    return total / sweeps


@numba.njit(cache=True, inline="always")
def _root(parent: np.ndarray, site: int) -> int:
    while parent[site] != site:
        parent[site] = parent[parent[site]]
        site = parent[site]
    return site
