"""From one slice's frames to curves that a kinetic model can trust."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import InputError
from ..formats.sources import Source, name_of
from ..masks import Mask
from ..scan import Scan
from ..times import Times, read_times
from .bolus import count_baseline, count_leading_frames, find_arrival, noise_of, require_bolus
from .curves import Curves
from .input_function import USUAL_STEP_S, BloodCurve, measure_low_resolution, read_input_function
from .region import Region
from .saturation import SaturationRecovery
from .study import PerfusionStudy

LEAST_FRAMES = 8
LEAST_FRAMES_AFTER_ARRIVAL = 4
# A header's interval is often the readout's repetition time, and then spans no first pass.
LEAST_DURATION_S = 12.0


@dataclass(frozen=True, eq=False)
class Settings:
    """The options of `load_perfusion` that apply to each slice."""

    aif: Source | None
    times: Times | None
    mask_frame: int | None
    baseline_frames: int | None
    correct_motion: bool
    correct_shading: bool
    sequence: SaturationRecovery | None


class PreparedSlice:
    """A slice that has been corrected for breathing and shading. `study` gives its curves."""

    def __init__(self, scan: Scan, wall: Mask, pool: np.ndarray | None, settings: Settings) -> None:
        self.scan, self.wall, self.pool, self.settings = scan, wall.pixels, pool, settings
        count = scan.frames.shape[2]
        if count < LEAST_FRAMES:
            raise InputError(
                f"{scan.name}: has {count} frame(s), but a first pass needs {LEAST_FRAMES} or more"
            )
        mask_frame = wall.frame if settings.mask_frame is None else settings.mask_frame
        if mask_frame is not None and not 0 <= mask_frame < count:
            raise InputError(
                f"{scan.name}: has frames 0 to {count - 1}, so --mask-frame cannot be {mask_frame}"
            )
        self.region = region = Region.around(scan.name, scan.frames, wall.pixels, pool)
        self.leading = max(scan.unprepared_frames, count_leading_frames(region.frames.mean(axis=(0, 1))))
        region.drop_leading(self.leading)
        self.times = self._frame_times()
        if settings.correct_motion:
            region.correct_breathing(
                None if mask_frame is None or mask_frame < self.leading else mask_frame - self.leading
            )

    def study(self, donor: "PreparedSlice | None") -> PerfusionStudy:
        """The finished study. Without a blood pool or a table, the input function is `donor`'s."""
        borrowed = donor if self.pool is None and self.settings.aif is None else None
        source = borrowed or self
        curves = self._borrow(borrowed) if borrowed else self.curves
        recovery_time = (source.scan.input_function or source.scan).recovery_time
        if self.settings.aif is not None:
            recovery_time = None
        if (sequence := self.settings.sequence) is not None:
            curves = curves.to_rates(self.scan.name, sequence, self._blood_sequence(sequence, recovery_time))
            recovery_time = None
        as_scanned = sequence is None and self.settings.aif is None and source.scan.input_function is None
        region, baseline_frames = self.region, curves.baseline_frames
        return PerfusionStudy(
            signal=curves.signal,
            times=self.times,
            aif=curves.aif,
            aif_times=curves.blood.times,
            pixels=np.argwhere(self.wall),
            shape=self.scan.shape,
            baseline_frames=baseline_frames,
            relative_because=curves.relative_because(recovery_time, as_scanned),
            geometry=self.scan.geometry,
            image=region.mean_image(self.scan.frames, self.leading, baseline_frames),
            blood_pool=self.pool,
            right_ventricle=region.find_right_ventricle(baseline_frames),
            shifts=region.shifts,
            gain=region.gain,
            preparation=(*region.notes, *curves.notes),
        )

    @cached_property
    def curves(self) -> Curves:
        """The wall's signal with this slice's own input function."""
        blood = self._blood()
        arrival = self._arrival(blood)
        signal = self._wall_signal(arrival)
        if self.settings.aif is not None:
            return Curves(signal, self.times, blood, arrival)
        pool = self._pool_curve()  # again, now that it has the wall's gain
        if self.scan.input_function is None:
            return Curves(signal, self.times, pool, arrival)
        note = "The input function comes from the separate low-resolution series."
        return Curves(signal, self.times, blood, arrival, (note,)).rescale_blood(pool.baseline(arrival))

    def _borrow(self, donor: "PreparedSlice") -> Curves:
        lent = donor.curves
        note = f"The input function is that of slice {donor.scan.geometry.index}."
        curves = Curves(
            self._wall_signal(lent.arrival), self.times, lent.blood, lent.arrival, (*lent.notes, note)
        )
        if not self.settings.correct_shading or lent.wall_baseline <= 0:
            return curves
        # The two walls' baselines differ as the two slices' coil gains do.
        return curves.rescale_blood(
            lent.blood.baseline(lent.arrival) * curves.wall_baseline / lent.wall_baseline
        )

    def _frame_times(self) -> np.ndarray:
        scan, given = self.scan, self.settings.times
        count = scan.frames.shape[2]
        if given is None:
            if scan.times is None:
                raise InputError(f"{scan.name}: the frame times are unknown; give them with --times")
            step = np.median(np.diff(scan.times))
            if np.ptp(scan.times) < LEAST_DURATION_S or step > USUAL_STEP_S[1]:
                raise InputError(
                    f"{scan.name}: its header puts the frames {step:g} s apart, which cannot be right for a "
                    "first pass; give the frame times with --times"
                )
            return scan.times[self.leading :]
        times = read_times(given, count, USUAL_STEP_S)
        if len(times) not in (count, count - self.leading):
            name = name_of(given, "the frame times")
            raise InputError(f"{name}: has {len(times)} times, but {scan.name} has {count} frames")
        return times[self.leading - count :]

    def _pool_curve(self) -> BloodCurve:
        values = self.region.blood_curve()
        assert values is not None
        return BloodCurve(f"{self.scan.name} (blood pool)", self.times, values)

    def _blood(self) -> BloodCurve:
        if self.settings.aif is not None:
            return read_input_function(self.settings.aif, self.times, self.leading)
        if self.scan.input_function is not None and self.pool is not None:
            return measure_low_resolution(self.scan, self.pool, self.times)
        return self._pool_curve()

    def _blood_sequence(
        self, sequence: SaturationRecovery, recovery_time: float | None
    ) -> SaturationRecovery:
        if sequence.aif_saturation_time is not None:
            return SaturationRecovery(sequence.aif_saturation_time)
        if self.scan.input_function is None or self.settings.aif is not None:
            return sequence
        if recovery_time is None:
            raise InputError(f"{self.scan.name}: its input-function series needs --aif-saturation-time")
        return SaturationRecovery(1000 * recovery_time)

    def _arrival(self, blood: BloodCurve) -> float:
        """The time of the last sample before the bolus."""
        given = self.settings.baseline_frames
        if given is None:
            return float(blood.times[find_arrival(blood.values, blood.name) - 1])
        require_bolus(blood.values, blood.name)
        if not 0 < given - self.leading < len(self.times):
            first, last = self.leading + 1, self.leading + len(self.times) - LEAST_FRAMES_AFTER_ARRIVAL
            raise InputError(f"{self.scan.name}: --baseline-frames must be from {first} to {last}")
        return float(self.times[given - self.leading - 1])

    def _wall_signal(self, arrival: float) -> np.ndarray:
        before = count_baseline(self.times, arrival)
        if len(self.times) - before < LEAST_FRAMES_AFTER_ARRIVAL:
            raise InputError(f"{self.scan.name}: the scan ends as the bolus arrives")
        if self.settings.correct_shading:
            self.region.correct_shading(self.times, before)
        signal = self.region.frames[self.region.wall]
        mean = signal.mean(axis=0)
        error = noise_of(mean) * np.hypot(before**-0.5, 0.5)
        if mean[before:].mean() - mean[:before].mean() <= 3 * error + 1e-3 * np.abs(mean).max():
            raise InputError(f"{self.scan.name}: shows no bolus in the wall: its signal does not rise")
        return signal
