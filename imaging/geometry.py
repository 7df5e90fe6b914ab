"""Where a slice lies in its stack and in the patient."""

from dataclasses import dataclass

import numpy as np

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # from the patient axes of DICOM and ITK to NIfTI's
TOWARDS_APEX = np.array([-1.0, 1.0, -1.0]) / np.sqrt(3)  # left, anterior and inferior, in RAS


@dataclass(frozen=True, eq=False)
class Geometry:
    """The place of one slice.

    Attributes
    ----------
    affine : (4, 4) array or None
        Takes (x, y, 0, 1) to millimetres in NIfTI's patient axes (RAS). None where the file does not say.
    pixel_size : (float, float) or None
        Millimetres along x and y, where known.
    index, count : int
        The slice's position in the series, from 0, and the series' number of slices.
    thickness : float or None
        Millimetres, where known.
    """

    affine: np.ndarray | None = None
    pixel_size: tuple[float, float] | None = None
    index: int = 0
    count: int = 1
    thickness: float | None = None

    @property
    def long_axis(self) -> np.ndarray | None:
        """The slice's unit normal that points to the apex, or None unless this is an oblique short axis.

        A real short-axis plane is never square to the scanner, so such an affine is a placeholder.
        """
        if self.affine is None:
            return None
        normal = np.cross(self.affine[:3, 0], self.affine[:3, 1])
        normal /= np.linalg.norm(normal)
        agreement = normal @ TOWARDS_APEX
        if np.abs(normal).max() > 0.999 or abs(agreement) < 0.5:
            return None
        return normal * np.sign(agreement)


def slice_affine(stack: np.ndarray, index: int) -> np.ndarray:
    """The affine of one slice of a regular stack."""
    affine = np.array(stack, dtype=float)
    affine[:3, 3] += index * affine[:3, 2]
    return affine


def stack_affine(geometries: list[Geometry]) -> np.ndarray | None:
    """One affine that places all these slices, or None if they are unplaced, tilted or unevenly spaced."""
    first, last = geometries[0], geometries[-1]
    if first.affine is None or last.affine is None:
        return None
    stack = first.affine.copy()
    if last.index != first.index:
        stack[:3, 2] = (last.affine[:3, 3] - first.affine[:3, 3]) / (last.index - first.index)
    stack = slice_affine(stack, -first.index)
    for geometry in geometries:
        assert geometry.affine is not None
        gap = np.abs(slice_affine(stack, geometry.index) - geometry.affine)
        if gap[:, :2].max() > 1e-3 or gap[:, 3].max() > 0.1:
            return None
    return stack
