"""The motion model of one cine: a spline field, its prior, and its link to the images."""

import numpy as np
from scipy import fft, ndimage, sparse

from ...imaging.tagging.grid import TagGrid
from ...imaging.tagging.wall import distance_to
from ...imaging.tagging.warp import Resampler
from .appearance import Appearance, Evidence
from .prior import MotionPrior
from .spline import SplineField

MARGIN = 1.5  # pixels around the tissue that are compared too, so that its edges count
STRETCH_WEIGHT = 0.4  # of first differences against second
SHIFT_WEIGHT = 1e-4  # makes the prior proper


def _quick_to_transform(side: slice, limit: int) -> slice:
    """Lengthen a side of the box: Fourier transforms of prime lengths take several times as long."""
    length = min(fft.next_fast_len(side.stop - side.start) or limit, limit)
    stop = min(side.start + length, limit)
    return slice(stop - length, stop)


class MotionModel:
    """Displacements from frame 0 of the pixels in `tissue`, an (x, y) mask on the (frame, x, y) `frames`.

    The field lives on a box around the tissue whose first pixel is `origin`. The prior precision of one
    frame's step in its coefficients is `stiffness`, the same for x and y.
    """

    def __init__(self, frames: np.ndarray, tissue: np.ndarray, grid: TagGrid, prior: MotionPrior) -> None:
        self.grid, self.prior = grid, prior
        self.frames = (frames / np.abs(frames[:, tissue]).mean()).astype(np.float32)
        distance = distance_to(tissue)
        tight = ndimage.find_objects((distance <= MARGIN + grid.spacing / 2).astype(int))[0]
        self.box = tuple(map(_quick_to_transform, tight, tissue.shape))
        self.origin = np.array([side.start for side in self.box])
        region = distance[self.box] <= MARGIN
        self.field = SplineField(region, prior.knot_spacing * grid.spacing)
        self.appearance = Appearance(grid, region)
        self._pixels = np.indices(region.shape) + self.origin[:, None, None]
        self._resample = Resampler(self.frames)

        stretch, bend, h = self.field.differences(1), self.field.differences(2), prior.knot_spacing
        energy = bend.T @ bend / h**2 + STRETCH_WEIGHT * stretch.T @ stretch
        energy += SHIFT_WEIGHT * h**2 * sparse.eye_array(self.field.size)
        self.stiffness = sparse.csr_array(energy / (prior.bending_sd * grid.spacing) ** 2)

    def design(self, points: np.ndarray) -> sparse.csr_array:
        """The (point, knot) matrix that gives the displacement of image points."""
        return self.field.design(points - self.origin)

    def positions(self, coefficients: np.ndarray) -> np.ndarray:
        """Where a field takes the box's pixels, (2, x, y)."""
        return self._pixels + self.field.displacement(coefficients)

    def pull_back(self, frame: int, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A frame seen from the tissue of frame 0, and where that tissue is still in the image."""
        return self._resample(frame, self.positions(coefficients))

    def pull_back_all(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`pull_back` for every frame of (frame, knot, 2) coefficients."""
        images, visible = zip(*(self.pull_back(*pair) for pair in enumerate(coefficients)), strict=True)
        return np.array(images), np.array(visible)

    def area_ratios(self, coefficients: np.ndarray) -> np.ndarray:
        """Each pixel's area in each frame, as a share of its area in frame 0."""
        along_x, along_y = self.field.slopes(coefficients)
        return (1 + along_x[:, 0]) * (1 + along_y[:, 1]) - along_x[:, 1] * along_y[:, 0]

    def on_image(self, values: np.ndarray) -> np.ndarray:
        """Values on the box, (..., x, y), as whole images that are 0 off the tracked region."""
        whole = np.zeros((*values.shape[:-2], *self.frames.shape[1:]), values.dtype)
        whole[..., *self.box] = values * self.field.region
        return whole

    def normal_equations(self, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
        """One frame's information matrix, on the field's pattern, and its (knot, 2) score."""
        return self.field.gram(evidence.information), self.field.project(evidence.force)
