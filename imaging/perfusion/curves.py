"""Put wall and blood curves in one unit that is linear in concentration, or say why that cannot be done."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from ..errors import UnusableSlice
from .bolus import count_baseline
from .input_function import BloodCurve
from .saturation import MOST_RECOVERY, SaturationRecovery, saturation_in_shape

# The wall's area under the curve over the blood's is a volume fraction, which no tissue takes past these.
VOLUME_FRACTION = (0.005, 2.0)
# What shading, noise and trabeculae can make of the same blood. A table of plasma concentration gives 0.58.
LEAST_CAVITY_OVER_TABLE, MOST_CAVITY_OVER_TABLE = 0.65, 1.25
# A bolus of gadolinium peaks within these, in mmol/L. Signal that only lost its baseline is far larger.
PEAK_CONCENTRATION = (0.1, 20.0)


@dataclass(frozen=True, eq=False)
class Curves:
    """The wall's (pixel, frame) `signal` and the `blood`, and the last time before contrast.

    `doubt` is a sentence that says why the two cannot give absolute flow, whatever else is known.
    """

    signal: np.ndarray
    times: np.ndarray
    blood: BloodCurve
    arrival: float
    notes: tuple[str, ...] = ()
    doubt: str | None = None

    @property
    def baseline_frames(self) -> int:
        return count_baseline(self.times, self.arrival)

    @property
    def aif(self) -> np.ndarray:
        return self.blood.values - self.blood.baseline(self.arrival)

    @property
    def wall_baseline(self) -> float:
        return float(self.signal[:, : self.baseline_frames].mean())

    @property
    def wall(self) -> np.ndarray:
        """The wall's mean enhancement."""
        return self.signal.mean(axis=0) - self.wall_baseline

    def rescale_blood(self, baseline: float) -> "Curves":
        """Bring blood from another sequence to the wall's unit, in which its baseline is `baseline`.

        Saturation-recovery signal is proportional to R1 at first, so the ratio of baselines is the
        ratio of the two sequences' sensitivities.
        """
        own = self.blood.baseline(self.arrival)
        if min(own / self.aif.max(), baseline / np.ptp(self.wall)) < 0.005:
            return self  # concentrations already
        return replace(self, blood=replace(self.blood, values=self.blood.values * baseline / own))

    def to_rates(
        self, name: str, sequence: SaturationRecovery, blood_sequence: SaturationRecovery
    ) -> "Curves":
        """Convert both to R1. If the blood is too saturated for that, nothing changes but `doubt`."""
        blood_baseline = self.blood.baseline(self.arrival)
        if self.wall_baseline < 0.03 * np.ptp(self.wall) or blood_baseline < 0.005 * self.aif.max():
            raise UnusableSlice(
                name,
                "--saturation-time needs the wall's and the blood's signal with their baselines, but a "
                "baseline is near zero; are they concentrations already?",
            )
        # Magnitude noise lifts a dark baseline, and the conversion would magnify that at the peak.
        # Medians, because the wall's edges also hold fat and the right ventricle's earlier bolus.
        before = self.signal[:, : self.baseline_frames]
        freedom = max(self.baseline_frames - 1, 1)
        variance = np.median(before.var(axis=1)) * self.baseline_frames / chdtri(freedom, 0.5)
        level = np.median(before.mean(axis=1))
        wall_baseline = np.sqrt(max(level**2 - variance, level**2 / 2))
        if blood_sequence is sequence and self.blood.given:  # on the wall's scale, the T1s give its baseline
            expected = wall_baseline * sequence.signal(1000 / sequence.t1_blood)
            expected /= sequence.signal(1000 / sequence.t1_myocardium)
            blood_baseline *= float(expected / np.sqrt(expected**2 + variance))
        elif blood_sequence is sequence:
            blood_baseline = np.sqrt(max(blood_baseline**2 - variance, blood_baseline**2 / 2))
        recovery = blood_sequence.recovery(self.blood.values, blood_baseline, sequence.t1_blood).max()
        if recovery > MOST_RECOVERY:
            sign = f"its peak is at {recovery:.0%} of the sequence's ceiling, too near it to be converted"
            return replace(self, doubt=saturated(sign))
        rates = blood_sequence.to_rate(self.blood.values, blood_baseline, sequence.t1_blood)
        note = (
            f"Signal was converted to R1 (1/s), for a saturation time of {sequence.saturation_time:g} ms and "
            f"T1 values of {sequence.t1_blood:g} ms in blood and {sequence.t1_myocardium:g} ms in the wall."
        )
        signal = sequence.to_rate(self.signal, wall_baseline, sequence.t1_myocardium)
        return replace(
            self, signal=signal, blood=replace(self.blood, values=rates), notes=(*self.notes, note)
        )

    def differs_from_cavity(self, cavity: np.ndarray) -> str | None:
        """How the cavity's own mean curve shows that a given input function is not in the images' unit.

        Saturation can lower the cavity's peak, but cannot lift it, and hardly touches the late frames.
        """
        cavity = cavity - cavity[: self.baseline_frames].mean()
        blood, late = np.interp(self.times, self.blood.times, self.aif), -(len(self.times) // 5 + 1)
        ratio = cavity.max() / self.aif.max()
        if ratio <= MOST_CAVITY_OVER_TABLE:
            # Only a cavity that shows blood, once the first pass is over, can show the table to be too large.
            tail = blood[late:].mean()
            if not 0.05 < tail / blood.max() < 0.5 or np.corrcoef(cavity, blood)[0, 1] < 0.8:
                return None
            ratio = max(ratio, cavity[late:].mean() / tail)
            if ratio >= LEAST_CAVITY_OVER_TABLE:
                return None
        return (
            f"The cavity enhances {ratio:.2g} times as much as the input function, so the two are not in the "
            "same unit."
        )

    @property
    def is_concentration(self) -> bool:
        """Whether both start from zero, as no scanner's signal does, and the blood peaks as a dose would."""
        peak = self.aif.max()
        return (
            abs(self.wall_baseline) < 0.1 * self.wall.max()
            and abs(self.blood.baseline(self.arrival)) < 0.02 * peak
            and PEAK_CONCENTRATION[0] < peak < PEAK_CONCENTRATION[1]
        )

    def relative_because(self, linear: bool, timed: bool) -> str | None:
        """Why flow cannot be absolute, and what would make it so.

        Absolute flow needs evidence, because the curves cannot show a mild saturation or a wrong clock.
        `linear` says that the signal is known to follow concentration, and `timed` that the frame times
        were measured.
        """
        if self.doubt:
            return self.doubt
        if sign := saturation_in_shape(self.blood.times, self.aif):
            return saturated(sign)
        blood = np.interp(self.times, self.blood.times, self.aif)
        share = np.trapezoid(self.wall, self.times) / np.trapezoid(blood, self.times)
        if not VOLUME_FRACTION[0] <= share <= VOLUME_FRACTION[1]:
            return (
                f"The wall enhances {share:.2g} times as much as the input function, so the two are not in "
                "the same unit."
            )
        missing = []
        if not (linear or self.is_concentration):
            missing.append(
                "The signal is not known to be linear in concentration: give the sequence with "
                "--saturation-time, or --linear if it is."
            )
        if not timed:
            missing.append(
                "The header gives one step between frames, which is often the repetition time or a "
                "placeholder: give the measured frame times with --times."
            )
        return " ".join(missing) or None


def saturated(sign: str) -> str:
    return f"The blood pool is saturated ({sign}), so absolute flow would come out too high."
