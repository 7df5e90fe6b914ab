"""The size of a pixel in millimetres, which a file often does not know."""

import numpy as np

from ..geometry import Geometry

MID_WALL_RADIUS_MM = 25.0  # of an adult's left ventricle, between systole and diastole


def stated_spacing(geometry: Geometry) -> tuple[float, float] | None:
    """The header's pixel size, unless it is the 1 mm that programs write when they know no geometry."""
    size = geometry.pixel_size
    if size is None or not min(size) > 0 or (size == (1, 1) and geometry.long_axis is None):
        return None
    return size


def estimate_spacing(walls: list[np.ndarray]) -> tuple[float, float]:
    """The pixel size that gives the median of these walls, each as (pixel, 2) positions, an adult's size."""
    radii = [np.hypot(*(pixels - pixels.mean(axis=0)).T).mean() for pixels in walls]
    size = MID_WALL_RADIUS_MM / max(float(np.median(radii)), 1.0)
    return size, size
