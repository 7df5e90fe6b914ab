"""Put wall and blood curves in one unit that is linear in concentration, or say why that cannot be done."""

from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError
from .bolus import count_baseline
from .input_function import BloodCurve
from .mismatch import saturation_in_wall
from .saturation import (
    MOST_RECOVERY,
    SaturationRecovery,
    saturation_in_baselines,
    saturation_in_header,
    saturation_in_shape,
)

# The wall's area under the curve over the blood's is a volume fraction, which no tissue takes past these.
VOLUME_FRACTION = (0.005, 2.0)


@dataclass(frozen=True, eq=False)
class Curves:
    """The wall's (pixel, frame) `signal` and the `blood`, and the last time before contrast."""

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
            raise InputError(
                f"{name}: --saturation-time needs the wall's and the blood's signal with their baselines, "
                "but a baseline is near zero; are they concentrations already?"
            )
        # Magnitude noise lifts a dark baseline, and the conversion would magnify that at the peak.
        variance = (
            self.signal[:, : self.baseline_frames].var(axis=1, ddof=min(1, self.baseline_frames - 1)).mean()
        )
        wall_baseline = np.sqrt(max(self.wall_baseline**2 - variance, self.wall_baseline**2 / 2))
        if blood_sequence is sequence:
            blood_baseline = np.sqrt(max(blood_baseline**2 - variance, blood_baseline**2 / 2))
        recovery = blood_sequence.recovery(self.blood.values, blood_baseline, sequence.t1_blood).max()
        if recovery > MOST_RECOVERY:
            doubt = f"its peak is at {recovery:.0%} of the sequence's ceiling, too near it to be converted"
            return replace(self, doubt=doubt)
        rates = blood_sequence.to_rate(self.blood.values, blood_baseline, sequence.t1_blood)
        note = (
            f"Signal was converted to R1 (1/s), for a saturation time of {sequence.saturation_time:g} ms and "
            f"T1 values of {sequence.t1_blood:g} ms in blood and {sequence.t1_myocardium:g} ms in the wall."
        )
        signal = sequence.to_rate(self.signal, wall_baseline, sequence.t1_myocardium)
        return replace(
            self, signal=signal, blood=replace(self.blood, values=rates), notes=(*self.notes, note)
        )

    def relative_because(self, recovery_time: float | None, as_scanned: bool) -> str | None:
        """Why flow cannot be absolute.

        `recovery_time` is the header's, for blood that is still signal. `as_scanned` says that blood and wall
        are the unconverted signal of one sequence, so that their baselines can be compared.
        """
        blood = np.interp(self.times, self.blood.times, self.aif)
        share = np.trapezoid(self.wall, self.times) / np.trapezoid(blood, self.times)
        same_unit = VOLUME_FRACTION[0] <= share <= VOLUME_FRACTION[1]
        sign = (
            self.doubt
            or saturation_in_shape(self.blood.times, self.aif)
            or self._saturation_in_height(recovery_time, as_scanned)
            or (same_unit and saturation_in_wall(self.times, self.wall, self.blood.times, self.aif))
        )
        if sign:
            return f"The blood pool is saturated ({sign}), so absolute flow would come out too high."
        if not same_unit:
            return (
                f"The wall enhances {share:.2g} times as much as the input function, so the two are not in "
                "the same unit."
            )
        return None

    def _saturation_in_height(self, recovery_time: float | None, as_scanned: bool) -> str | None:
        baseline = self.blood.baseline(self.arrival)
        if baseline <= 0.02 * self.aif.max():
            return None
        peak_over_baseline = self.blood.values.max() / baseline
        if recovery_time is not None:
            return saturation_in_header(recovery_time, peak_over_baseline)
        if as_scanned and self.wall_baseline > 0:
            return saturation_in_baselines(baseline / self.wall_baseline, peak_over_baseline)
        return None
