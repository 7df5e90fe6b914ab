"""A simulated scan with its truth, and the lesions that it can have."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....imaging import PerfusionStudy, SaturationRecovery, load_perfusion
from .scanner import Breathing


@dataclass(frozen=True)
class Lesion:
    """A wedge of the wall with altered flow.

    Attributes
    ----------
    angle, width : float
        Its centre and its extent around the wall, in degrees from the x axis.
    deficit : float
        The share of flow that is lost. A negative deficit makes a bright patch, which is not a lesion.
    depth : float
        How far it reaches from the inner surface, as a share of the wall's thickness.
    fade : float
        Over how many degrees the deficit fades at each side. A lesion that fades does so through the wall too.
    lag : float
        How many seconds later the contrast reaches its core.
    """

    angle: float = 120.0
    width: float = 70.0
    deficit: float = 0.45
    depth: float = 1.0
    fade: float = 0.0
    lag: float = 0.0

    def weight(self, angle: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """1 in the core and 0 outside, at these degrees around the wall and depths in it."""
        within = self.width / 2 - abs((angle - self.angle + 180) % 360 - 180)
        under = self.depth - depth if self.depth < 1 else np.full(depth.shape, np.inf)
        if not self.fade:
            return 1.0 * ((within >= 0) & (under > 0))
        along, across = np.clip([0.5 + within / self.fade, 0.5 + under / 0.6], 0, 1)
        return np.sin(np.pi / 2 * along) ** 2 * np.sin(np.pi / 2 * across) ** 2


@dataclass(frozen=True, eq=False)
class PerfusionPhantom:
    """A simulated scan: `series` is (x, y, frame), `times` is in seconds, and the other arrays are (x, y) images.

    Attributes
    ----------
    myocardium, blood_pool : boolean arrays
        Masks as a careful reader would draw them: only pixels that lie wholly in the wall, or well in the blood.
    mbf : array
        True flow in mL/min/g.
    lesion : boolean array
        Where a `Lesion` has at least half of its deficit.
    deficit : array
        The share of flow that lesions took.
    wall : boolean array
        Every pixel whose centre lies in the wall.
    insertion : (float, float)
        The x and y of the anterior insertion point, in a scan with a chest.
    pixel_size : float
        In millimetres.
    sequence : SaturationRecovery
        Where the signal saturates.
    breathing : Breathing
        Its ``origin(x + 1j * y, frame)`` says where the tissue that a pixel shows lies in frame 0.
    """

    series: np.ndarray
    times: np.ndarray
    myocardium: np.ndarray
    blood_pool: np.ndarray
    mbf: np.ndarray
    lesion: np.ndarray
    deficit: np.ndarray | None = None
    wall: np.ndarray | None = None
    insertion: tuple[float, float] | None = None
    pixel_size: float | None = None
    sequence: SaturationRecovery | None = None
    breathing: Breathing | None = None

    def study(self, **options: Any) -> PerfusionStudy:
        """Load the scan as a user's would be loaded. Options go to `load_perfusion`."""
        given: dict[str, Any] = {
            "myocardium": self.myocardium,
            "blood_pool": self.blood_pool,
            "sequence": self.sequence,
        }
        given |= {"linear": self.sequence is None, "spacing_mm": self.pixel_size}
        return load_perfusion(self.series, times=self.times, axes="xyt", **given | options)

    def truth(self, study: PerfusionStudy) -> tuple[np.ndarray, np.ndarray]:
        """The true flow and lesion label of each of the study's pixels."""
        where = tuple(study.pixels.T)
        return self.mbf[where], self.lesion[where]
