"""One slice's perfusion curves, ready for a model."""

from dataclasses import dataclass, field

import numpy as np

from ..geometry import Geometry
from .spacing import estimate_spacing, stated_spacing


@dataclass(frozen=True, eq=False, repr=False)
class PerfusionStudy:
    """The wall's curves and the input function of one slice.

    Attributes
    ----------
    signal : (pixel, frame) array
        Each wall pixel's curve, corrected for breathing and shading, with its baseline still in it.
    times : (frame,) array
        Frame times in seconds, strictly increasing.
    aif, aif_times : (sample,) arrays
        The input function above its own baseline, in the unit of `signal`, and its times on the same clock.
    pixels : (pixel, 2) integer array
        Each curve's x and y in the image.
    shape : (int, int)
        The image's size along x and y.
    baseline_frames : int
        How many frames precede the contrast's arrival in the blood pool.
    delay : float or None
        The bolus delay from blood pool to wall in seconds, if the user fixed it. Otherwise models infer it.
    relative_because : str or None
        Why flow can only be relative and what would make it absolute, or None where it is absolute.
    geometry : Geometry
        The slice's number and its place in the patient.
    image : (x, y) array or None
        The mean of the frames after the contrast's arrival, to draw maps on.
    blood_pool : (x, y) boolean array or None
        Where the input function was measured.
    right_ventricle : (float, float) or None
        The x and y of the blood that enhances before the left ventricle's, where it can be seen.
    shifts : (frame, 2) array or None
        How far each frame's heart lay from the masks along x and y, in pixels. None if nothing was moved.
    gain : (pixel,) array or None
        The coil gain that each curve was divided by. None if there was no shading to correct.
    preparation : tuple of str
        What was done to the scan, a sentence for each step.
    spacing_mm : (float, float)
        A pixel's size along x and y. By default the header's, or else what gives the wall an adult's size.
    frames : (x, y, frame) array or None
        The images around the heart at `times`, corrected for breathing, and within the heart for shading.
        They are in the scanner's unit, even where `signal` was converted, and are never saved.
    corner : (int, int)
        The x and y in the image of the first pixel of `frames`.
    left_out : dict
        The reason for each other slice of the series that could not be analysed, by its number.
    insertion : (float, float) or None
        The x and y at which the right ventricle joins the anterior wall, if the images show it.
    noise_ratio : (frame,) array or None
        Each frame's noise over the usual: above 1 where the heart left the plane. None if all are 1.
    found : tuple of str
        Which of "myocardium" and "blood_pool" were found in the images, and not given.
    """

    signal: np.ndarray
    times: np.ndarray
    aif: np.ndarray
    aif_times: np.ndarray
    pixels: np.ndarray
    shape: tuple[int, int]
    baseline_frames: int
    delay: float | None = None
    relative_because: str | None = None
    geometry: Geometry = field(default_factory=Geometry)
    image: np.ndarray | None = None
    blood_pool: np.ndarray | None = None
    right_ventricle: tuple[float, float] | None = None
    shifts: np.ndarray | None = None
    gain: np.ndarray | None = None
    preparation: tuple[str, ...] = ()
    spacing_mm: tuple[float, float] = (0.0, 0.0)
    frames: np.ndarray | None = None
    corner: tuple[int, int] = (0, 0)
    left_out: dict[int, str] = field(default_factory=dict)
    insertion: tuple[float, float] | None = None
    noise_ratio: np.ndarray | None = None
    found: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not any(self.spacing_mm):
            spacing = stated_spacing(self.geometry) or estimate_spacing([self.pixels])
            object.__setattr__(self, "spacing_mm", spacing)

    def __repr__(self) -> str:
        flow = f"relative. {self.relative_because}" if self.relative_because else "absolute."
        head = (
            f"<PerfusionStudy: {len(self.pixels)} wall pixels in {self.shape[0]} x {self.shape[1]}, "
            f"{len(self.times)} frames over {np.ptp(self.times):.3g} s, {self.baseline_frames} at baseline"
        )
        others = [f"Slice {index} was left out: {reason}." for index, reason in self.left_out.items()]
        return "\n  ".join([head, f"Flow is {flow}", *self.preparation, *others]) + ">"

    @property
    def wall(self) -> np.ndarray:
        """The (x, y) mask of the wall."""
        return self.to_image(np.ones(len(self.pixels))) > 0

    @property
    def baseline(self) -> np.ndarray:
        """Each pixel's mean signal before the bolus, or its first frame if the bolus is already arriving."""
        return self.signal[:, : max(self.baseline_frames, 1)].mean(axis=1)

    def to_image(self, values: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """Place one value per wall pixel on the (x, y) grid."""
        image = np.full(self.shape, fill, dtype=float)
        image[tuple(self.pixels.T)] = values
        return image
