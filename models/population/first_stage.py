"""The prior that a perfusion fit put on its segments' log flow, as a Gaussian, from the fit's own record."""

import json
import re
from typing import Any

import numpy as np

from ...imaging import PerfusionStudy
from ..perfusion.fields import WallFields

_LOCATION_AND_SCALE = re.compile(r"(?:Normal\(|StudentT\([^,]+, )([-+.\de]+), ([-+.\de]+)\)")


def prior_pulls(fit: Any, draws: np.ndarray, pixels: np.ndarray, is_absolute: bool) -> np.ndarray:
    """Minus the gradient of its log density at (draw, segment) log flows, given each draw's own scale.

    `pixels` are the segments' sizes. A part of the prior that has no Gaussian form counts as flat.
    """
    posterior, count = fit["posterior"], len(pixels)
    flow, centring = posterior.attrs["flow"], np.eye(count) - 1 / count
    pattern, variance = np.zeros((count, count)), np.ones(1)
    if f"{flow}_field_sd" in posterior and "elasticity" in posterior:
        pattern = _field_covariance(fit, count)
        variance = (np.ravel(posterior[f"{flow}_field_sd"]) / np.ravel(posterior["elasticity"])) ** 2
    elif "label" not in posterior and f"{flow}_variance" in posterior:
        pattern, variance = np.diag(1 / pixels), np.ravel(posterior[f"{flow}_variance"])
    if f"{flow}_effect" in posterior:  # covariates set the pattern's mean, and their prior is wide
        pattern = 0 * pattern
    pulls = draws @ np.linalg.pinv(centring @ pattern @ centring, 1e-8, hermitian=True) / variance[:, None]
    level = _LOCATION_AND_SCALE.fullmatch(json.loads(posterior.attrs["priors"]).get(f"{flow}_mu", ""))
    if level and is_absolute:
        pulls += (draws.mean(axis=1, keepdims=True) - float(level[1])) / (count * float(level[2]) ** 2)
    return pulls


def _field_covariance(fit: Any, count: int) -> np.ndarray:
    """Of the default model's field, averaged over `count` equal sectors. Where they begin hardly matters."""
    pixels = np.column_stack([np.asarray(fit["curves"][axis]) for axis in "xy"])
    pixels, none = pixels - pixels.min(axis=0), np.zeros(0)
    wall = WallFields(PerfusionStudy(none, none, none, none, pixels, tuple(pixels.max(axis=0) + 1), 0))
    around = np.argsort(np.arctan2(*(pixels - pixels.mean(axis=0)).T))
    modes = np.vstack([wall.broad_sd[:, None] * wall.broad, wall.detail])
    means = np.array([modes[:, sector].mean(axis=1) for sector in np.array_split(around, count)])
    return means @ means.T
