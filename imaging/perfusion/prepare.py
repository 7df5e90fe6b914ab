"""From one slice's frames to curves that a kinetic model can trust."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..errors import InputError, UnusableSlice
from ..formats.sources import Source
from ..masks import Mask, core_of
from ..scan import Scan
from ..times import Times
from .bolus import (
    count_baseline,
    find_arrival,
    first_pass,
    noise_of,
    require_bolus,
    require_first_pass,
    require_forwards,
    require_no_jumps,
    starts_rising,
)
from .curves import Curves, saturated
from .damage import is_clipped, require_no_overflow, screen
from .heart.blood import pure_blood
from .heart.find import find_junctions
from .input_function import BloodCurve, given_input_function, measure_low_resolution, read_input_function
from .region import Region
from .saturation import SaturationRecovery
from .study import PerfusionStudy
from .timing import time_frames

LEAST_FRAMES_AFTER_ARRIVAL = 4
LEAST_LUNG_TRANSIT_S = 2.0
# Tissue lags the blood and holds its contrast, so its curve is never this well correlated with the blood's.
LIKE_BLOOD = 0.98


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
    linear: bool
    find_pool: bool  # the pool is only the cavity's middle, from which pure blood is yet to be chosen


class PreparedSlice:
    """A slice that has been corrected for breathing and shading. `study` gives its curves."""

    def __init__(self, scan: Scan, wall: Mask, pool: np.ndarray | None, settings: Settings) -> None:
        self.scan, self.wall, self.settings = scan, wall.pixels, settings
        count = scan.frames.shape[2]
        mask_frame = wall.frame if settings.mask_frame is None else settings.mask_frame
        if mask_frame is not None and not 0 <= mask_frame < count:
            raise InputError(
                f"{scan.name}: has frames 0 to {count - 1}, so --mask-frame cannot be {mask_frame}"
            )
        self.sound = sound = screen(scan, wall.pixels, pool)
        self.pool = None if pool is None else pool & ~sound.corrupt
        aif_times = None if settings.aif is None else read_input_function(settings.aif)[0]
        self.timing = time_frames(scan, sound.kept, sound.leading, settings.times, aif_times)
        self.times = self.timing.times
        self.region = region = Region.around(sound.frames, wall.pixels, self.pool)
        region.notes += sound.notes
        require_forwards(region.frames[region.wall].mean(axis=0), scan.name)
        if self.pool is not None and scan.input_function is None:
            require_no_overflow(scan.name, sound.frames[self.pool])
        if settings.correct_motion:
            shown = mask_frame is not None and sound.kept[mask_frame]
            region.correct_breathing(int(sound.kept[:mask_frame].sum()) if shown else None)
        self.junctions = find_junctions(scan, region)
        if settings.find_pool and pool is not None:
            region.pool = pure_blood(region.frames, region.heart & ~region.wall & ~sound.corrupt[region.box])
            self.pool = region.paste(region.pool, scan.shape)

    def study(self, donor: "PreparedSlice | None") -> PerfusionStudy:
        """The finished study, with the input function of `donor` if there is one."""
        curves = self._borrow(donor) if donor else self.curves
        self._require_tissue(curves)
        dual = self.scan.input_function is not None and self.settings.aif is None
        if (sequence := self.settings.sequence) is not None:
            curves = curves.to_rates(self.scan.name, sequence, self._blood_sequence(sequence))
        linear = self.settings.linear or dual or sequence is not None
        region, baseline_frames, alive = self.region, curves.baseline_frames, ~self.sound.corrupt[self.wall]
        return PerfusionStudy(
            signal=curves.signal[alive],
            times=self.times,
            aif=curves.aif,
            aif_times=curves.blood.times,
            pixels=np.argwhere(self.wall)[alive],
            shape=self.scan.shape,
            baseline_frames=baseline_frames,
            relative_because=curves.relative_because(linear, self.timing.measured),
            geometry=self.scan.geometry,
            image=region.mean_image(self.sound.frames, baseline_frames),
            blood_pool=self.pool,
            right_ventricle=region.find_right_ventricle(baseline_frames),
            shifts=region.shifts,
            noise_ratio=region.noise_ratio,
            gain=None if region.gain is None else region.gain[alive],
            preparation=(*region.notes, *curves.notes),
            frames=region.frames,
            corner=(int(region.corner[0]), int(region.corner[1])),
        )

    @cached_property
    def curves(self) -> Curves:
        """The wall's signal with this slice's own input function."""
        blood = self._blood()
        require_no_jumps(blood.values, blood.name)
        require_no_jumps(np.median(self.region.frames[self.region.wall], axis=0), self.scan.name)
        arrival = self._arrival(blood)
        require_first_pass(blood.values, count_baseline(blood.times, arrival), blood.name)
        self._require_left_ventricle()
        curves = Curves(self._wall_signal(arrival), self.times, blood, arrival)
        if self.settings.aif is None:
            pool = self._pool_curve()  # again, now that it has the wall's gain
            if self.scan.input_function is None:
                curves = replace(curves, blood=pool)
            else:
                note = "The input function comes from the separate low-resolution series."
                curves = replace(curves, notes=(note,)).rescale_blood(pool.baseline(arrival))
        return replace(curves, doubt=self._doubt(curves))

    def _doubt(self, curves: Curves) -> str | None:
        """What in the images makes the input function's height or timing unsure."""
        blood, before = curves.blood, count_baseline(curves.blood.times, curves.arrival)
        if self.settings.baseline_frames is None and before == 1 and starts_rising(blood.values):
            return "The contrast is already arriving in the first frame, so the blood's baseline is unknown."
        end = blood.times[first_pass(blood.values, before)[1] or -1]
        if any(curves.arrival <= self.times[frame] <= end for frame in self.sound.repeated):
            return "A frame is repeated during the first pass, so the bolus's timing is unsure."
        if self.pool is not None:
            clipped = self.scan.input_function is None and is_clipped(self.sound.frames[self.pool])
            return saturated("its peak is cut off at the image's largest value") if clipped else None
        cavity = self.region.blood_curve()
        if cavity is None or self.settings.sequence is not None:
            return None
        return curves.differs_from_cavity(cavity)

    def _require_left_ventricle(self) -> None:
        """A blood pool outside the cavity can be the aorta's, but not one that fills before the cavity does."""
        region = self.region
        cavity = region.heart & ~region.wall
        if region.pool is None or not cavity.any() or cavity[region.pool].mean() > 0.5:
            return
        curves = (region.frames[mask].mean(axis=0) for mask in (region.pool, core_of(cavity)))
        pool_time, cavity_time = (self.times[np.argmax(c - c[0] >= 0.5 * (c.max() - c[0]))] for c in curves)
        if cavity_time - pool_time > LEAST_LUNG_TRANSIT_S:
            raise UnusableSlice(
                self.scan.name,
                "the blood pool fills before the wall's cavity does; is it the right ventricle?",
            )

    def _require_tissue(self, curves: Curves) -> None:
        """The middle of a ring is muscle, but that of a filled outline or a blood pool's mask is blood."""
        middle = self.region.frames[core_of(self.region.wall)].mean(axis=0)
        if np.corrcoef(middle, np.interp(self.times, curves.blood.times, curves.aif))[0, 1] > LIKE_BLOOD:
            raise UnusableSlice(
                self.scan.name, "the myocardium's mask holds blood; it must mark the wall without its cavity"
            )

    def _borrow(self, donor: "PreparedSlice") -> Curves:
        lent = donor.curves
        note = f"The input function is that of slice {donor.scan.geometry.index}."
        curves = replace(
            lent, signal=self._wall_signal(lent.arrival), times=self.times, notes=(*lent.notes, note)
        )
        if not self.settings.correct_shading or lent.wall_baseline <= 0:
            return curves
        # The two walls' baselines differ as the two slices' coil gains do.
        return curves.rescale_blood(
            lent.blood.baseline(lent.arrival) * curves.wall_baseline / lent.wall_baseline
        )

    def _pool_curve(self) -> BloodCurve:
        values = self.region.blood_curve()
        assert values is not None
        return BloodCurve(f"{self.scan.name} (blood pool)", self.times, values)

    def _blood(self) -> BloodCurve:
        if self.settings.aif is not None:
            return given_input_function(self.settings.aif, self.timing)
        if self.scan.input_function is not None and self.pool is not None:
            return measure_low_resolution(self.scan, self.pool, self.timing)
        return self._pool_curve()

    def _blood_sequence(self, sequence: SaturationRecovery) -> SaturationRecovery:
        if sequence.aif_saturation_time is not None:
            return SaturationRecovery(sequence.aif_saturation_time)
        if self.scan.input_function is None or self.settings.aif is not None:
            return sequence
        if (recovery_time := self.scan.input_function.recovery_time) is None:
            raise InputError(f"{self.scan.name}: its input-function series needs --aif-saturation-time")
        return SaturationRecovery(1000 * recovery_time)

    def _arrival(self, blood: BloodCurve) -> float:
        """The time of the last sample before the bolus."""
        given = self.settings.baseline_frames
        if given is None:
            return float(blood.times[find_arrival(blood.values, blood.name) - 1])
        require_bolus(blood.values, blood.name)
        stored = np.flatnonzero(self.sound.kept)
        if not stored[0] < given <= stored[-1]:
            first, last = stored[0] + 1, stored[-LEAST_FRAMES_AFTER_ARRIVAL]
            raise InputError(f"{self.scan.name}: --baseline-frames must be from {first} to {last}")
        return float(self.times[stored < given][-1])

    def _wall_signal(self, arrival: float) -> np.ndarray:
        before = count_baseline(self.times, arrival)
        if len(self.times) - before < LEAST_FRAMES_AFTER_ARRIVAL:
            raise UnusableSlice(self.scan.name, "the scan ends as the bolus arrives")
        if self.settings.correct_shading:
            self.region.correct_shading(self.times, before)
        signal = self.region.frames[self.region.wall]
        mean = signal.mean(axis=0)
        error = noise_of(mean) * np.hypot(before**-0.5, 0.5)
        if mean[before:].mean() - mean[:before].mean() <= 3 * error + 1e-3 * np.abs(mean).max():
            raise UnusableSlice(self.scan.name, "shows no bolus in the wall: its signal does not rise")
        return signal
