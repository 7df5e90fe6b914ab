"""When the contrast arrives."""

from math import comb

import numpy as np
from scipy.special import ndtri

from ..errors import UnusableSlice

MOST_LEADING_FRAMES = 5
FOOT_STEP = 0.02  # of the bolus's height: a larger rise in one frame is contrast


def noise_of(curve: np.ndarray, order: int = 2) -> float:
    """The noise of a curve or of rows of curves, from differences of an order that a smooth bolus barely touches."""
    differences = np.diff(curve, order) / np.sqrt(comb(2 * order, order))
    return float(np.median(abs(differences - np.median(differences))) / ndtri(0.75))


def require_bolus(curve: np.ndarray, name: str) -> np.ndarray:
    """The curve's rise above its lowest value so far, which must stand clear of the noise."""
    rise = curve - np.minimum.accumulate(curve)
    least = max(10 * noise_of(curve), 0.02 * abs(np.median(curve)))
    if rise.max() <= least or (rise >= 0.25 * rise.max()).sum() < 2:
        raise UnusableSlice(name, "shows no bolus: the signal never rises clearly above its noise")
    return rise


def find_arrival(curve: np.ndarray, name: str) -> int:
    """How many samples of a blood curve precede the bolus."""
    too_late = UnusableSlice(
        name,
        "the contrast is already arriving in the first frames, so the baseline is unknown; if it is not, "
        "give --baseline-frames",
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
        # The right ventricle's bolus can make the baseline drift, and then its scatter hides the foot.
        step = curve[foot] - curve[foot - 1]
        if step <= 0 or (curve[foot] <= level + 3 * scatter and step <= FOOT_STEP * rise.max()):
            break
        foot -= 1
    # A first frame that is darker than all that follow has little contrast yet.
    if foot == 0 and starts_rising(curve) and curve[0] > min(curve[1:].min(), 0.3 * curve.max()):
        raise too_late
    return foot + 1


def starts_rising(curve: np.ndarray) -> bool:
    """Whether a blood curve has left its baseline by its second sample."""
    return bool(curve[1] - curve[0] > FOOT_STEP * np.ptp(curve))


def first_pass(curve: np.ndarray, baseline_count: int) -> tuple[int, int | None]:
    """Where a blood curve crests, and where it has fallen again by a fifth of its rise, if it does."""
    rise = curve - curve[:baseline_count].mean()
    crest = int(np.argmax(rise >= 0.9 * rise.max()))
    fallen = np.flatnonzero(rise[crest:] < 0.8 * np.maximum.accumulate(rise[crest:]))
    return crest, crest + int(fallen[0]) if len(fallen) else None


def require_first_pass(curve: np.ndarray, baseline_count: int, name: str) -> None:
    """The wall peaks as the blood falls. Saturated blood may never fall, but then stays up for long."""
    crest, fallen = first_pass(curve, baseline_count)
    if fallen is None and len(curve) - crest <= crest - baseline_count + 1:
        raise UnusableSlice(name, "the scan ends before the bolus has passed its peak")


def require_forwards(wall: np.ndarray, name: str) -> None:
    """Contrast stays in the wall for minutes, so its mean curve cannot end well below where it began."""
    start, end = np.median(wall[:3]), np.median(wall[-3:])
    if start - end > max(0.1 * np.ptp(wall), 8 * noise_of(wall)) and end - wall.min() < 0.1 * np.ptp(wall):
        raise UnusableSlice(
            name,
            "the wall ends darker than it began, so the frames run backwards in time or start after the "
            "bolus; give the DICOM files, or store the frames from first to last",
        )


def require_no_jumps(curve: np.ndarray, name: str) -> None:
    """No first pass loses half its height within a frame and then regains as much within another."""
    steps = np.diff(curve) / max(0.5 * np.ptp(curve), 10 * noise_of(curve), 1e-30)
    if (np.logical_or.accumulate(steps < -1) & (steps > 1)).any():
        raise UnusableSlice(
            name,
            f"the signal jumps down and up again after frame {np.argmax(steps < -1)}, so frames are out of "
            "order or corrupt; sort them by time, or remove the bad ones",
        )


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
