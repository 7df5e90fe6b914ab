"""One slice's images over time, whatever file they came from."""

from dataclasses import dataclass, field

import numpy as np

from .geometry import Geometry


@dataclass(frozen=True, eq=False)
class Scan:
    """The frames of one slice, as stored.

    Attributes
    ----------
    frames : (x, y, frame) array
    source : str
        The file's name, for error messages only.
    times : (frame,) array or None
        Seconds, where the header gives them.
    untimed_because : str
        Why there are no `times`.
    clocked : bool
        Whether `times` were read off a clock, frame by frame. One stated step is often a placeholder.
    rows_reversed : bool
        Whether a converter stored the rows of the DICOM images from last to first.
    geometry : Geometry
    unprepared_frames : int
        How many leading frames the header marks as proton-density weighted.
    recovery_time : float or None
        Seconds from the saturation pulse to the readout, where the header gives it.
    input_function : Scan or None
        The low-resolution series that was acquired alongside, to measure the blood pool.
    """

    frames: np.ndarray
    source: str
    times: np.ndarray | None = None
    geometry: Geometry = field(default_factory=Geometry)
    unprepared_frames: int = 0
    recovery_time: float | None = None
    input_function: "Scan | None" = None
    clocked: bool = False
    rows_reversed: bool = False
    untimed_because: str = "the file holds none"

    @property
    def shape(self) -> tuple[int, int]:
        return self.frames.shape[0], self.frames.shape[1]

    @property
    def name(self) -> str:
        """The source, with the slice's number if there are several."""
        return self.source if self.geometry.count == 1 else f"{self.source} (slice {self.geometry.index})"
