"""Noise levels that are measured once from the data, and the likelihoods."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from scipy.interpolate import CubicSpline
from scipy.special import ndtri

from ...imaging import PerfusionStudy
from .rician import Rician

BAD_FRAME_RATIO = 1.5  # a frame whose misfit exceeds the usual one by this much is down-weighted

LIKELIHOODS: Mapping[str, Callable[[Any, Any], Any]] = {
    "normal": lambda mean, sd: pm.Normal.dist(mean, sd),
    "student-t": lambda mean, sd: pm.StudentT.dist(4, mu=mean, sigma=sd),
    "rician": Rician.dist,
}


def noise_level(curves: np.ndarray) -> float:
    """The frame-to-frame noise of smooth curves, from their third differences."""
    differences = np.diff(curves, 3).ravel() / np.sqrt(20)
    return float(np.median(abs(differences - np.median(differences))) / ndtri(0.75))


def signal_scale(study: PerfusionStudy) -> float:
    """The unit in which every model sees the study, so that no prior depends on the scanner's."""
    return max(noise_level(study.signal), 1e-4 * float(np.ptp(study.signal.mean(axis=0))))


def frame_noise(study: PerfusionStudy, kernel_rows: np.ndarray) -> np.ndarray:
    """Each frame's noise relative to the usual: 1, or more in a frame that no smooth tissue curve explains.

    `kernel_rows` (curve, frame) spans the curves that tissue can produce.
    """
    design = np.vstack([np.ones(len(study.times)), kernel_rows]).T
    ratio = np.ones(len(study.times))
    if len(design) < 2 * design.shape[1] or len(study.signal) < 60:
        return ratio
    for _ in range(4):
        basis = np.linalg.qr(design / ratio[:, None])[0]
        weighted = study.signal / ratio
        leverage = np.minimum((basis**2).sum(axis=1), 0.9)
        # The upper quartile ignores the few edge pixels that hold blood.
        misfit = (
            np.quantile(abs(weighted - weighted @ basis @ basis.T), 0.75, axis=0)
            / np.sqrt(1 - leverage)
            * ratio
        )
        excess = misfit / max(np.median(misfit), signal_scale(study) / 2)
        # An artefact shifts many pixels alike, so averaging over pixels does not remove it: square the ratio.
        ratio = np.where(excess > BAD_FRAME_RATIO, (excess / BAD_FRAME_RATIO) ** 2 * BAD_FRAME_RATIO, 1)
    return ratio


def aif_noise(study: PerfusionStudy) -> float:
    """The input function's noise: its scatter before the arrival, or its roughness if that is too short."""
    before = study.aif[study.aif_times <= study.times[max(study.baseline_frames - 1, 0)]]
    return float(before.std(ddof=1)) if len(before) >= 5 else noise_level(study.aif)


def aif_artefacts(study: PerfusionStudy, frame_ratio: np.ndarray) -> np.ndarray:
    """(artefact, sample): how far off the input function may be in the frames that are worst in the wall."""
    worst = [frame for frame in np.argsort(-frame_ratio)[:3] if frame_ratio[frame] > 1]
    spoilt = np.isin(study.aif_times, study.times[worst])
    expected = CubicSpline(study.aif_times[~spoilt], study.aif[~spoilt])(study.aif_times)
    return np.diag(expected - study.aif)[spoilt]
