"""Noise levels that are measured once from the data, and the likelihoods."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm

from ...imaging import PerfusionStudy
from ...imaging.perfusion.bolus import noise_of
from .rician import Rician

LIKELIHOODS: Mapping[str, Callable[[Any, Any], Any]] = {
    "normal": lambda mean, sd: pm.Normal.dist(mean, sd),
    "student-t": lambda mean, sd: pm.StudentT.dist(4, mu=mean, sigma=sd),
    "rician": Rician.dist,
}


def signal_scale(study: PerfusionStudy) -> float:
    """The unit in which every model sees the study, so that no prior depends on the scanner's."""
    return max(noise_of(study.signal, order=3), 1e-4 * float(np.ptp(study.signal.mean(axis=0))))
