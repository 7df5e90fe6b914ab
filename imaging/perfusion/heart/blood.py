"""Where in a cavity to measure the input function."""

import numpy as np
from scipy import ndimage

from ...masks import core_of
from .view import phase_weights


def pure_blood(frames: np.ndarray, cavity: np.ndarray) -> np.ndarray:
    """The pixels of the cavity's core that papillary muscles and trabeculae do not dilute."""
    core = core_of(cavity)
    rise = np.zeros(cavity.shape)
    rise[cavity] = frames[cavity] @ _rise_weights(frames[core])
    # A pixel is as pure as its darkest neighbour, so that a slight misalignment brings no muscle into it.
    purity = ndimage.grey_erosion(rise, footprint=ndimage.generate_binary_structure(2, 1))
    top = np.percentile(purity[core], 90)
    return core & (purity >= top - 0.2 * abs(top))


def muscle_share(frames: np.ndarray, wall: np.ndarray, pool: np.ndarray) -> float:
    """The wall's rise over the pool's as the bolus arrives: about 0.1 for pure blood, and 1 for muscle."""
    weights = _rise_weights(frames[pool])
    blood = float(np.mean(frames[pool] @ weights))
    return float(np.median(frames[wall] @ weights)) / blood if blood > 0 else 1.0


def diluted_slices(shares: dict[int, float]) -> list[int]:
    """Those whose `muscle_share` shows a pool that is a fifth more muscle than the purest slice's.

    That happens near the apex, and where systole nearly closes the cavity.
    """
    return [index for index, share in shares.items() if share > min(shares.values()) + 0.2]


def _rise_weights(blood: np.ndarray) -> np.ndarray:
    """Weights on the frames that give the rise from baseline to the peak of these (pixel, frame) curves."""
    baseline, _, upslope, peak = phase_weights(blood.mean(axis=0))[:4]
    return (upslope + peak) / 2 - baseline
