"""One slice's tagged cine, ready for the tracker."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import InputError
from ..geometry import Geometry

SPIKE = 2.5  # times the brightest neighbour; the finest tags that can be tracked reach 2


@dataclass(frozen=True, eq=False, repr=False)
class TaggedStudy:
    """A grid-tagged cine of one slice.

    Attributes
    ----------
    frames : (frame, x, y) array
    myocardium : (x, y) boolean array or None
        The wall in frame 0.
    times : (frame,) array or None
        Frame times in seconds, where known.
    pixel_size : (float, float) or None
        Millimetres along x and y, where known.
    source : str
        The file's name, for error messages only.
    geometry : Geometry
        The slice's number and its place in the patient.
    """

    frames: np.ndarray
    myocardium: np.ndarray | None = None
    times: np.ndarray | None = None
    pixel_size: tuple[float, float] | None = None
    source: str = "the series"
    geometry: Geometry = field(default_factory=Geometry)

    def require_trackable(self) -> None:
        """Refuse frames that no tracker could use."""
        if self.frames.ndim != 3 or len(self.frames) < 2:
            raise InputError(f"{self.source}: has a single frame, so there is no motion to track")
        if not np.isfinite(self.frames).all():
            raise InputError(f"{self.source}: holds NaN or infinite values")

    def without_spikes(self) -> "TaggedStudy":
        """The study with each hot pixel replaced by its neighbours' mean. MR images are too smooth to hold one."""
        frames = np.array(self.frames, dtype=float)
        for frame in frames:
            padded = np.pad(frame, 1, mode="reflect")
            x, y = np.nonzero(frame > SPIKE * np.abs(padded[:-2, 1:-1]))
            around = np.array([padded[x + k // 3, y + k % 3] for k in (0, 1, 2, 3, 5, 6, 7, 8)])
            hot = frame[x, y] > SPIKE * np.abs(around).max(axis=0)
            frame[x[hot], y[hot]] = around[:, hot].mean(axis=0)
        return replace(self, frames=frames)

    def __repr__(self) -> str:
        count, width, height = self.frames.shape
        facts = [f"{count} frames of {width} x {height} pixels"]
        if self.pixel_size is not None:
            facts.append("{:.3g} x {:.3g} mm each".format(*self.pixel_size))
        facts.append("times unknown" if self.times is None else f"over {np.ptp(self.times):.3g} s")
        facts.append("no mask" if self.myocardium is None else f"{self.myocardium.sum()} wall pixels")
        return f"<TaggedStudy: {', '.join(facts)}>"
