"""Breathing correction: a shift for each frame, then the heart's turn and smooth deformation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage
from threadpoolctl import threadpool_limits

from .deformation import Polynomial, fit_deformation
from .shifts import LEAST_FRACTION, align, best_position, find_shifts

MOST_FRAMES = 120  # in one fit, whose cost grows as their cube; a longer series is dealt into several
STRAY_MISFIT = 1.5  # times the usual: where the misfit that is not noise outgrows the noise


@dataclass(frozen=True, eq=False)
class Motion:
    """Where each frame shows the tissue that the masks mark.

    `coefficients` is (frame, term, 2): each frame's displacement from the heart's average pose. `pose` is the
    masks' own.
    """

    polynomial: Polynomial
    coefficients: np.ndarray
    pose: np.ndarray

    def follow(self, points: np.ndarray) -> np.ndarray:
        """The (frame, point, 2) places of the masks' (point, 2) pixels."""
        average = points
        for _ in range(5):  # inverts the pose, which is nearly a shift
            average = points - self.polynomial.terms(average) @ self.pose
        return points + self.polynomial.terms(average) @ (self.coefficients - self.pose)

    def seen_from(self, frame: int) -> "Motion":
        """The same motion, for masks on this frame."""
        return replace(self, pose=self.coefficients[frame])

    @property
    def shifts(self) -> np.ndarray:
        """The (frame, 2) displacement of the heart as a whole."""
        return self.coefficients[:, 0] - self.pose[0]

    @property
    def deforms(self) -> bool:
        return bool(self.coefficients[:, 1:].any())

    def undo(self, frames: np.ndarray) -> np.ndarray:
        """Move (x, y, frame) images onto the masks, without blurring them or colouring their noise."""
        if not self.deforms:
            return align(frames, self.shifts)
        shape = frames.shape[:2]
        places = self.follow(np.argwhere(np.ones(shape))).clip(0, np.subtract(shape, 1))
        along_x, along_y = map(_refinement, shape)
        images = [
            ndimage.map_coordinates(
                along_x @ image @ along_y.T, 2 * at.T + 0.5, mode="reflect", prefilter=False
            )
            for image, at in zip(np.ascontiguousarray(np.moveaxis(frames, 2, 0)), places, strict=True)
        ]
        return np.stack(images, axis=1).reshape(frames.shape)


@threadpool_limits.wrap(1)  # the matrices are small, so BLAS threads would only wait for each other
def find_motion(frames: np.ndarray, wall: np.ndarray, heart: np.ndarray, mask_frame: int | None) -> Motion:
    """The heart's motion through (x, y, frame) images. `heart` is the wall with its cavity.

    Without a `mask_frame`, or if that frame shows too little, the masks belong to the frame that they fit best.
    A still series gives no displacement at all.
    """
    shifts = find_shifts(frames, wall, heart, mask_frame)
    images = np.moveaxis((frames - frames.mean()) / (frames.std() or 1), 2, 0).astype(np.float32, order="C")
    polynomial, pixels = Polynomial.around(heart), np.argwhere(wall)
    coefficients, errors = np.empty((len(images), 6, 2)), np.empty(len(images))
    parts = -(-len(images) // MOST_FRAMES)
    for part in (slice(first, None, parts) for first in range(parts)):
        coefficients[part], errors[part] = fit_deformation(images[part], heart, polynomial, shifts[part])
    further = polynomial.terms(pixels) @ coefficients - shifts[:, None]
    if shifts.any():
        needed = np.percentile(_length(further - np.median(further, axis=0)), 75)
    else:  # only a change from beat to beat is surely no trick of the contrast
        needed = np.median(_length(np.diff(further, axis=0)))
    if needed < LEAST_FRACTION:
        coefficients = np.zeros_like(coefficients)
        coefficients[:, 0] = shifts
        return Motion(polynomial, coefficients, np.zeros_like(coefficients[0]))
    motion = Motion(polynomial, coefficients, np.zeros_like(coefficients[0]))
    sure = errors <= max(2 * LEAST_FRACTION, errors.min())
    if mask_frame is not None and sure[mask_frame]:
        return motion.seen_from(mask_frame)
    best = best_position(np.moveaxis(motion.undo(frames), 2, 0), pixels - motion.shifts[sure, None])
    # The shape that the heart usually has at that depth of breath.
    breath = np.column_stack([np.ones(len(shifts)), motion.shifts])
    return replace(motion, pose=np.tensordot(breath[sure][best] @ np.linalg.pinv(breath), coefficients, 1))


def noise_ratios(curves: np.ndarray) -> np.ndarray:
    """How many times worse than usual each frame of the wall's aligned (pixel, frame) curves fits its neighbours.

    A frame whose heart left the plane, or was caught in another phase of the beat, shows other tissue, which no
    alignment undoes. Every other frame gets exactly 1.
    """
    count = curves.shape[1]
    misfits = np.empty(count)
    for frame in range(count):
        near = np.argsort(np.abs(np.arange(count) - frame), kind="stable")[1:7]
        # Medians, so that two stray frames in a row do not vouch for each other.
        groups = [near[near < frame][:3], near[near > frame][:3], near[:4]]
        others = [np.median(curves[:, group], axis=1) for group in groups if len(group)]
        design = np.column_stack([np.ones(len(curves)), *others])
        misfits[frame] = np.std(curves[:, frame] - design @ np.linalg.lstsq(design, curves[:, frame])[0])
    usual = np.maximum(ndimage.median_filter(misfits, 9, mode="mirror"), np.median(misfits))
    ratios = misfits / (usual + 1e-3 * curves.std() + np.finfo(float).tiny)
    return np.where(ratios > STRAY_MISFIT, ratios, 1.0)


def _length(displacements: np.ndarray) -> np.ndarray:
    """Each frame's root mean square, of (frame, pixel, 2) displacements."""
    return np.sqrt((displacements**2).sum(axis=2).mean(axis=1))


def _refinement(size: int) -> np.ndarray:
    """From a row's values to a cubic spline through its cosine series at twice the resolution: nearly a sinc."""
    finer = fft.idct(fft.dct(np.eye(size), axis=0, norm="ortho"), n=2 * size, axis=0, norm="ortho")
    return np.sqrt(2) * ndimage.spline_filter1d(finer, axis=0, mode="reflect")
