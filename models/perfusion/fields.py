"""Gaussian fields on the wall, with sizes in millimetres."""

import numpy as np
from scipy.spatial.distance import cdist

from ...imaging import PerfusionStudy
from ...imaging.perfusion.surroundings import edge_distances
from .signatures import Signatures

MIDDLE, INNER, OUTER = range(3)  # the wall's layers
EDGE_MM = 1.7  # about half the width of a scanner's point spread
RANGE_MM = 25.0  # of flow's correlation along the wall: a third of a coronary territory
THROUGH_WALL = 2.0  # flow changes this much faster through the wall than along it
FINEST_MM = 2.1  # the field's detail; no perfusion scan resolves more
BROAD_MODES = 30  # those that any scan determines well
MOST_MODES, MOST_KNOTS = 450, 640  # these bound the work on any wall
LEAST_SHADING_ERROR = 0.01


class WallFields:
    """The bases from which a study's fields are built. Each is a (mode, pixel) array.

    Attributes
    ----------
    broad, broad_sd, detail
        A Matérn 1/2 field of variance 1 with no mean is ``(broad_sd * u) @ broad + v @ detail``, for standard
        normal u and v.
    depth, layer : (pixel,) arrays
        The distance in mm to the nearer surface, and whether that is `MIDDLE`, `INNER` or `OUTER`.
    outwards : (pixel,) array
        The position through the wall, with a mean of 0 and a spread of about 1.
    """

    def __init__(self, study: PerfusionStudy) -> None:
        self._study, self._places = study, (study.pixels - study.pixels.mean(axis=0)) * study.spacing_mm
        inner, outer = edge_distances(study)
        self.depth = np.minimum(inner, outer)
        self.layer = np.where(self.depth > EDGE_MM, MIDDLE, np.where(inner <= outer, INNER, OUTER))

        self.outwards = (inner - outer - np.mean(inner - outer)) / max(np.std(inner - outer), EDGE_MM)
        across = np.sqrt(THROUGH_WALL**2 - 1) * (inner - outer) / 2
        count = min(int(len(inner) * np.prod(study.spacing_mm) / FINEST_MM**2), MOST_MODES)
        modes, variances = _eigenfunctions(np.column_stack([self._places, across]), max(count, 2))
        sd, split = (
            np.sqrt(variances / variances.sum()),
            min(BROAD_MODES, len(modes) - 1),
        )
        self.broad, self.broad_sd, self.detail = modes[:split], sd[:split], sd[split:, None] * modes[split:]

    @property
    def shading_sd(self) -> float:
        """How far off the coil's gain may be: as uneven around the wall as the corrected baseline still is."""
        signal, baseline, waves = self._study.signal, self._study.baseline, self.waves(3, constant=True)
        uneven = np.linalg.lstsq(waves.T, baseline)[0] @ waves
        # Concentration images have no baseline to speak of.
        level = max(baseline.mean(), np.ptp(signal.mean(axis=0)) / 3)
        return float(np.hypot(LEAST_SHADING_ERROR, uneven.std() / level))

    def edge_sd(self, curves: Signatures) -> tuple[float, float]:
        """How far off the gain may be on the inner and the outer edge.

        A mask that strays shows as blood in the edge's pixels, and trabeculae, fat and lung come with it.
        """
        others = [np.ones(len(curves.wall)), curves.wall, curves.later, curves.lingering]
        design = np.array([curves.spills["blood"] - curves.wall, *others]).T
        mean = self._study.signal.mean(axis=0)
        share = (
            np.linalg.lstsq(design, (self._study.signal - mean).T)[0][0] * np.ptp(curves.wall) / np.ptp(mean)
        )
        waves = self.layered(4, (0, 1, 0))
        strays = (np.linalg.lstsq(waves.T, share)[0] @ waves)[self.layer == INNER]
        spread = np.sqrt(np.sum(strays**2) / max(len(strays), 1))
        return float(np.hypot(0.01, spread)), float(np.hypot(0.03, spread))

    def waves(self, orders: int, constant: bool = False) -> np.ndarray:
        """Sines and cosines around the wall. Standard normal coefficients give a field of variance 1."""
        order = np.arange(1, orders + 1)[:, None]
        turns = np.exp(1j * order * np.arctan2(*self._places.T[::-1])) / np.sqrt(order)
        basis = np.vstack([np.ones((int(constant), len(self._places))), turns.real, turns.imag])
        return basis / np.sqrt((basis**2).sum(axis=0).mean())

    def layered(self, orders: int, sizes: tuple[float, float, float]) -> np.ndarray:
        """Waves of their own in each layer, with the standard deviations `sizes`."""
        waves = self.waves(orders, constant=True)
        return np.vstack([size * waves * (self.layer == layer) for layer, size in enumerate(sizes) if size])


def _eigenfunctions(places: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading ones of an exponential covariance less its mean, each of mean square 1, and their variances.

    On a large wall they are extended from evenly spread knots (Nyström's method).
    """
    if len(places) < 3:
        raise ValueError(f"A field needs a wall of at least 3 pixels, not {len(places)}")
    knots = _spread_out(places, MOST_KNOTS)
    covariance = np.exp(-cdist(places, places[knots]) / RANGE_MM)
    covariance -= covariance.mean(axis=0)
    covariance -= covariance.mean(axis=1, keepdims=True)
    variances, vectors = np.linalg.eigh((covariance[knots] + covariance[knots].T) / 2)
    leading = np.argsort(-variances)[: min(count, len(knots) - 1)]
    modes = np.ascontiguousarray((covariance @ vectors[:, leading]).T)
    return modes / modes.std(axis=1, keepdims=True), variances[leading]


def _spread_out(places: np.ndarray, count: int) -> np.ndarray:
    """The indices of up to `count` places, each the farthest from those before it."""
    if len(places) <= count:
        return np.arange(len(places))
    chosen, gaps = [0], np.full(len(places), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, cdist(places[chosen[-1:]], places)[0])
        chosen.append(int(gaps.argmax()))
    return np.array(chosen)
