"""When the contrast arrives."""

import numpy as np

from ..errors import InputError

MOST_LEADING_FRAMES = 5


def noise_of(curve: np.ndarray) -> float:
    """The noise of a curve or of rows of curves, from second differences, which a smooth bolus barely touches."""
    return float(1.4826 * np.median(np.abs(np.diff(curve, 2))) / np.sqrt(6))


def require_bolus(curve: np.ndarray, name: str) -> np.ndarray:
    """The curve's rise above its lowest value so far, which must stand clear of the noise."""
    rise = curve - np.minimum.accumulate(curve)
    least = max(10 * noise_of(curve), 0.02 * abs(np.median(curve)))
    if rise.max() <= least or (rise >= 0.25 * rise.max()).sum() < 2:
        raise InputError(f"{name}: shows no bolus: the signal never rises clearly above its noise")
    return rise


def find_arrival(curve: np.ndarray, name: str) -> int:
    """How many samples of a blood curve precede the bolus."""
    too_late = InputError(
        f"{name}: the contrast is already arriving in the first frames, so the baseline is unknown; if it "
        "is not, give --baseline-frames"
    )
    if curve[0] - curve.min() > max(0.5 * np.ptp(curve), 20 * noise_of(curve)):
        raise too_late
    rise = require_bolus(curve, name)
    # A saturated curve can climb higher on recirculation than on the first pass.
    steep = int(np.argmax(rise >= 0.5 * rise.max()))
    foot = int(np.flatnonzero(rise[:steep] <= 0.1 * rise.max())[-1])
    while foot > 0:
        before = curve[:foot]
        level = np.median(before)
        scatter = max(1.4826 * np.median(np.abs(before - level)), 0.001 * rise.max())
        if curve[foot] <= level + 3 * scatter or curve[foot] <= curve[foot - 1]:
            break
        foot -= 1
    if foot == 0 and curve[1] - curve[0] > 0.02 * rise.max():
        raise too_late
    return foot + 1


def count_baseline(times: np.ndarray, arrival: float) -> int:
    """How many samples lie at or before `arrival`, the last time without contrast. At least the first does."""
    return max(int(np.searchsorted(times, arrival, "right")), 1)


def count_leading_frames(curve: np.ndarray) -> int:
    """How many first frames are much brighter than the baseline, as frames without saturation are.

    `curve` is a region's mean. Contrast only adds signal, so an early drop cannot be contrast.
    """
    margin = max(8 * noise_of(curve), 0.1 * np.ptp(curve[MOST_LEADING_FRAMES:]))
    for count in range(min(MOST_LEADING_FRAMES, len(curve) // 4), 0, -1):
        level = np.median(curve[count : count + 3])
        if curve[:count].min() - level > max(margin, 0.2 * abs(level)):
            return count
    return 0
