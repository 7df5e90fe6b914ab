"""Signal that has stopped following concentration: how to notice it, and how to undo it."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator

from ..errors import InputError

# Unsaturated boluses of many shapes stay below these.
MOST_LATE_LEVEL = 0.55
MOST_TOP_TO_RISE = 1.8
# Nearer to full recovery than this, a small error in the baseline is a large one in concentration.
MOST_RECOVERY = 0.9


@dataclass(frozen=True)
class SaturationRecovery:
    """A saturation-recovery sequence with a spoiled gradient-echo readout. Times are in milliseconds.

    Attributes
    ----------
    saturation_time : float
        From the saturation pulse to the centre of k-space.
    flip_angle, repetition_time, pulses_to_centre
        The readout: degrees, the time between its pulses, and how many come before the centre of k-space.
        Without them the readout is taken not to disturb the recovery.
    t1_blood, t1_myocardium : float
        Before contrast. Flow depends mostly on their ratio, which is similar at 1.5 T and 3 T.
    aif_saturation_time : float, optional
        That of a separate input-function series, whose readout is taken not to disturb the recovery.
    """

    saturation_time: float
    flip_angle: float = 0.0
    repetition_time: float = 0.0
    pulses_to_centre: int = 0
    t1_blood: float = 1600.0
    t1_myocardium: float = 1000.0
    aif_saturation_time: float | None = None

    def __post_init__(self) -> None:
        readout = (self.flip_angle, self.repetition_time, self.pulses_to_centre)
        if any(readout) and not (min(readout) > 0 and self.flip_angle < 90):
            raise InputError(
                "the readout needs all of --flip-angle (below 90), --repetition-time and --pulses-to-centre"
            )
        if not 1 <= self.saturation_time <= 2000 or min(self.t1_blood, self.t1_myocardium) < 50:
            raise InputError("--saturation-time (1 to 2,000) and the T1 values (50 or more) are milliseconds")
        if self.pulses_to_centre * self.repetition_time > self.saturation_time:
            raise InputError("--saturation-time: is shorter than the readout that leads up to it")

    def signal(self, rate: np.ndarray | float) -> np.ndarray:
        """The share of the fully recovered signal at a relaxation rate R1, in 1/s."""
        rate = np.asarray(rate) / 1000
        free = self.saturation_time - self.pulses_to_centre * self.repetition_time
        recovered = 1 - np.exp(-free * rate)
        if not self.pulses_to_centre:
            return recovered
        decay = np.exp(-self.repetition_time * rate)
        kept = decay * np.cos(np.radians(self.flip_angle))
        left = kept**self.pulses_to_centre
        return recovered * left + (1 - decay) * (1 - left) / (1 - kept)

    def to_rate(self, signal: np.ndarray, baseline: float, t1: float) -> np.ndarray:
        """R1 in 1/s, which is linear in concentration. The signal is `baseline` where T1 is `t1`."""
        # Noise can take the signal below zero, so the table starts at a negative rate.
        rates = np.linspace(-1, 8, 4001) * 1000 / self.saturation_time
        return np.interp(self.recovery(signal, baseline, t1), self.signal(rates), rates)

    def recovery(self, signal: np.ndarray, baseline: float, t1: float) -> np.ndarray:
        """The signal as a share of its ceiling."""
        return signal / baseline * self.signal(1000 / t1)


def saturation_in_shape(times: np.ndarray, aif: np.ndarray) -> str | None:
    """What in a baseline-free blood curve shows saturation, or None.

    A bolus peaks sharply, then mixes with all the body's blood and falls to a fraction of its peak.
    Saturation cuts the peak, which flattens it and lifts the late level against it.
    """
    curve = PchipInterpolator(times, aif)(np.linspace(times[0], times[-1], 4000))
    curve /= curve.max()
    start, crest = int(np.argmax(curve > 0.1)), int(np.argmax(curve > 0.9))
    late = curve[start + 2 * (len(curve) - start) // 3 :]
    level = float(np.median(late))
    # A scan that ends during the first pass has a high late level too, but one that is still changing.
    settled = np.ptp(np.percentile(late, [10, 90])) < 0.1 and np.ptp(times) * len(late) / len(curve) > 5
    if settled and level > MOST_LATE_LEVEL:
        return f"its signal stays at {level:.0%} of the peak long after the first pass"
    # The second test spares a curve that rises at once and decays slowly.
    flat = (curve > 1 - 0.2 * (1 - level)).sum() > 0.6 * (curve > (1 + level) / 2).sum()
    if (
        flat
        and (aif > 0.9 * aif.max()).sum() >= 3
        and (curve > 0.9).sum() > MOST_TOP_TO_RISE * (crest - start)
    ):
        return "its first-pass peak is flattened"
    return None
