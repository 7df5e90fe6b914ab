"""A Potts model's graph, and its normalising constant by path sampling (Gelman and Meng, 1998)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

BURN_IN = 100  # sweeps from one colour; the slowest case on a plane, near the transition, takes tens
KNOTS = 32  # evenly spaced in log coupling, and as many again in agreement
LEAST_SWEEPS = 300  # at each knot: the error is then about a tenth of the coupling's posterior sd
LEAST_WORK = 300_000  # sweeps times sites and edges, so that a small graph's constant is nearly exact
FROZEN = 16.0  # the coupling times an edge's weight, at which a pair disagrees once in ten million


@dataclass(frozen=True, eq=False)
class Graph:
    sites: int
    classes: int
    edges: np.ndarray
    weights: np.ndarray

    @classmethod
    def checked(cls, edges: Any, classes: int, weights: Any, sites: int | None) -> "Graph":
        edges = np.asarray(edges)
        if edges.ndim != 2 or len(edges) != 2 or edges.dtype.kind not in "iu" or not edges.size:
            raise ValueError("edges must be a (2, edge) array of site numbers, such as neighbours(pixels)[0]")
        sites = int(edges.max()) + 1 if sites is None else sites
        if edges.min() < 0 or edges.max() >= sites or (edges[0] == edges[1]).any():
            raise ValueError(f"Each edge must join two different sites from 0 to {sites - 1}")
        if np.unique(np.sort(edges, axis=0), axis=1).shape != edges.shape:
            raise ValueError(
                "edges must list each pair once; a pair in both orders would double its coupling"
            )
        weights = np.array(np.broadcast_to(weights, edges.shape[1]), float)
        if not (np.isfinite(weights) & (weights > 0)).all():
            raise ValueError("The edges' weights must be positive")
        if classes < 2 or classes % 1:
            raise ValueError(f"classes must be a whole number of at least 2, not {classes}")
        return cls(sites, int(classes), np.array(edges, np.int64, order="C"), weights)

    def draw(self, coupling: float, rng: np.random.Generator) -> np.ndarray:
        if not coupling >= 0:
            raise ValueError(f"A Potts coupling cannot be negative, but is {coupling}")
        labels = np.zeros(self.sites, np.int64)
        self._sweep(labels, coupling, BURN_IN, rng)
        return labels

    def log_constant(self, coupling: Any) -> Any:
        """Its derivative is the mean agreement, which is taken as linear between the knots."""
        knots, agreement = self._path
        bends = np.diff(np.diff(agreement) / np.diff(knots), prepend=0, append=0)
        beyond: Any = pt.maximum(coupling[..., None] - knots, 0)
        return self.sites * np.log(self.classes) + agreement[0] * coupling + (bends / 2 * beyond**2).sum(-1)

    @cached_property
    def _path(self) -> tuple[np.ndarray, np.ndarray]:
        """Couplings, closest where the agreement changes fastest, and the mean agreement at each."""
        rng, labels = np.random.default_rng(0), np.zeros(self.sites, np.int64)
        sweeps = max(LEAST_SWEEPS, LEAST_WORK // (self.sites + len(self.weights)))

        def cooled(knots: np.ndarray, sweeps: int) -> np.ndarray:
            means = []
            for coupling in knots:
                self._sweep(labels, coupling, BURN_IN // 5, rng)
                means.append(self._sweep(labels, coupling, sweeps, rng))
            return np.maximum.accumulate(means)

        rough = np.append(0, np.geomspace(0.05 / self.weights.max(), FROZEN / self.weights.min(), KNOTS))
        pilot = cooled(rough, sweeps // 10)
        even = np.interp(np.linspace(pilot[0], pilot[-1], KNOTS)[1:-1], pilot, rough)
        knots = np.union1d(rough, even)
        return knots, cooled(knots, sweeps)

    def _sweep(self, labels: np.ndarray, coupling: float, sweeps: int, rng: np.random.Generator) -> float:
        from .swendsen_wang import sweep

        return sweep(labels, self.classes, self.edges, self.weights, float(coupling), sweeps, rng)
