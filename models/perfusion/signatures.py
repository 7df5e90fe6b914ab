"""The few curves by which one pixel of the wall differs from another."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...imaging import PerfusionStudy
from ...imaging.perfusion.surroundings import neighbour_curves

LINGERING_LAGS_S = (
    4,
    5,
    6,
    8,
    12,
)  # the transit times of contrast that stays, which the upslope does not see


@dataclass(frozen=True, eq=False)
class Signatures:
    """(frame,) curves in noise levels, above their baselines.

    Attributes
    ----------
    wall
        The wall's mean enhancement.
    later
        What one second of delay adds to it.
    lingering
        What contrast that stays longer adds to it.
    spills : mapping
        The blood's, and where they are seen the right ventricle's and the lung's.
    """

    wall: np.ndarray
    later: np.ndarray
    lingering: np.ndarray
    spills: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, study: PerfusionStudy, scale: float) -> "Signatures":
        times, wall = study.times, (study.signal.mean(axis=0) - study.baseline.mean()) / scale
        lingering = np.mean([np.interp(times - lag, times, wall) for lag in LINGERING_LAGS_S], axis=0)
        spills = {name: curve / scale for name, curve in neighbour_curves(study).items()}
        return cls(wall, -np.gradient(wall, times), lingering, spills)

    @property
    def upslope(self) -> np.ndarray:
        """Weights on the frames up to the top of the wall's first rise, in which enhancement follows flow."""
        top = np.argmax(self.wall > 0.9 * self.wall.max()) + 1
        return self.wall.clip(0) * (np.arange(len(self.wall)) <= top)
