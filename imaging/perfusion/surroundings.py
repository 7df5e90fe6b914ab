"""What lies on either side of the wall, and can spill into its pixels."""

from typing import cast

import numpy as np
from scipy import ndimage

from ..masks import core_of
from ..segments import cavity_of
from .study import PerfusionStudy

NEIGHBOURHOOD_MM = (3.0, 15.0)  # beyond the wall: clear of its own blur, and near enough to reach it


def edge_distances(study: PerfusionStudy) -> tuple[np.ndarray, np.ndarray]:
    """Each wall pixel's distance in mm from the wall's inner surface, and from its outer."""
    wall = np.pad(study.wall, 1)
    cavity, where, half = cavity_of(wall), tuple(study.pixels.T + 1), min(study.spacing_mm) / 2
    outer = _distance(wall | cavity, study)[where] - half
    inner = _distance(~cavity, study)[where] - half if cavity.any() else outer.max() + half - outer
    return inner, outer


def neighbour_curves(study: PerfusionStudy) -> dict[str, np.ndarray]:
    """The enhancement of the ``blood`` in the cavity, the ``right_ventricle`` and the ``lung``, in the signal's unit.

    They come from the images, so they are as saturated as what spills over. One that is not seen is left out.
    """
    wall, (x, y) = study.wall, study.corner
    blood = np.interp(study.times, study.aif_times, study.aif)
    if study.frames is None:
        return {"blood": blood}
    wall = wall[x : x + study.frames.shape[0], y : y + study.frames.shape[1]]
    # A study that was edited by hand may no longer match its images.
    if study.frames.shape != (*wall.shape, len(study.times)) or not (cavity := cavity_of(wall)).any():
        return {"blood": blood}
    unit = np.ptp(study.signal.mean(axis=0)) / np.ptp(study.frames[wall].mean(axis=0))
    blood = unit * study.frames[core_of(cavity)].mean(axis=0)
    blood -= blood[: study.baseline_frames].mean()

    beyond = _distance(~(wall | cavity), study)
    outside = unit * study.frames[(beyond > NEIGHBOURHOOD_MM[0]) & (beyond < NEIGHBOURHOOD_MM[1])]
    outside -= outside[:, :1]
    # Contrast passes the right ventricle and then the lung before it fills the left, and reaches muscle after.
    filling = int(np.argmax(blood > blood.max() / 2))
    early = outside[:, : filling + 1].mean(axis=1)
    is_bright = early > early.max(initial=0) / 4
    leads = early > outside[:, filling:].mean(axis=1) * (blood[: filling + 1].mean() / blood[filling:].mean())
    curves = {"blood": blood}
    for name, where in (("right_ventricle", leads & is_bright), ("lung", leads & ~is_bright)):
        if where.any():
            curves[name] = outside[where].mean(axis=0)
    return curves


def _distance(mask: np.ndarray, study: PerfusionStudy) -> np.ndarray:
    return cast(np.ndarray, ndimage.distance_transform_edt(mask, study.spacing_mm))
