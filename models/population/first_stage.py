"""The prior that a perfusion fit put on its segments' log flow, as a Gaussian, from the fit's own record."""

import json
import re
from typing import Any

import numpy as np

from ...imaging import PerfusionStudy
from ..perfusion.fields import WallFields

_LOCATION_AND_SCALE = re.compile(r"(?:Normal\(|StudentT\([^,]+, )([-+.\de]+), ([-+.\de]+)\)")


def segment_prior(fit: Any, pixels: np.ndarray, is_absolute: bool) -> tuple[float, np.ndarray]:
    """Its centre and precision, for segments of these many `pixels`. A part with no Gaussian form counts as flat.

    The pattern's prior is taken at the scale that the fit learnt.
    """
    posterior, count = fit["posterior"], len(pixels)
    flow, centring = posterior.attrs["flow"], np.eye(count) - 1 / count
    pattern = np.zeros((count, count))
    if f"{flow}_field_sd" in posterior and "elasticity" in posterior:
        scale = np.asarray(posterior[f"{flow}_field_sd"]) / np.asarray(posterior["elasticity"])
        pattern = np.mean(scale**2) * _field_covariance(fit, count)
    elif "label" not in posterior and f"{flow}_variance" in posterior:
        pattern = np.diag(np.mean(np.asarray(posterior[f"{flow}_variance"])) / pixels)
    precision = np.linalg.pinv(centring @ pattern @ centring, 1e-8, hermitian=True)
    level = _LOCATION_AND_SCALE.fullmatch(json.loads(posterior.attrs["priors"]).get(f"{flow}_mu", ""))
    if not (level and is_absolute):
        return 0.0, precision
    return float(level[1]), precision + 1 / (count * float(level[2])) ** 2


def _field_covariance(fit: Any, count: int) -> np.ndarray:
    """Of the default model's field, averaged over `count` equal sectors. Where they begin hardly matters."""
    pixels = np.column_stack([np.asarray(fit["curves"][axis]) for axis in "xy"])
    pixels, none = pixels - pixels.min(axis=0), np.zeros(0)
    wall = WallFields(PerfusionStudy(none, none, none, none, pixels, tuple(pixels.max(axis=0) + 1), 0))
    around = np.argsort(np.arctan2(*(pixels - pixels.mean(axis=0)).T))
    modes = np.vstack([wall.broad_sd[:, None] * wall.broad, wall.detail])
    means = np.array([modes[:, sector].mean(axis=1) for sector in np.array_split(around, count)])
    return means @ means.T
