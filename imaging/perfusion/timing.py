"""Which frames of a first pass are used, when they were taken, and whether that was measured."""

from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError
from ..formats.sources import name_of
from ..scan import Scan
from ..times import Times, read_times

USUAL_STEP_S = (0.05, 30.0)
# A header's interval is often the readout's repetition time, and then spans no first pass.
LEAST_DURATION_S = 12.0


@dataclass(frozen=True, eq=False)
class Timing:
    """The `times` of the stored frames that `kept` marks. The `leading` ones have no saturation weighting."""

    kept: np.ndarray
    leading: int
    times: np.ndarray
    measured: bool

    def of_kept_frames(self, values: np.ndarray) -> np.ndarray | None:
        """From one value per stored frame, with or without the leading ones. None for any other number."""
        if len(values) not in (len(self.kept), len(self.kept) - self.leading):
            return None
        return values[self.kept[-len(values) :]]


def time_frames(
    scan: Scan, kept: np.ndarray, leading: int, given: Times | None, aif_times: np.ndarray | None
) -> Timing:
    """From the user, or else a clock, or else an input function with a row per frame, or else a stated step."""
    timing = Timing(kept, leading, np.empty(0), measured=True)
    if given is not None:
        listed = read_times(given, len(kept), USUAL_STEP_S)
        if (times := timing.of_kept_frames(listed)) is None:
            name = name_of(given, "the frame times")
            raise InputError(f"{name}: has {len(listed)} times, but {scan.name} has {len(kept)} frames")
        return replace(timing, times=times)
    if not scan.clocked and aif_times is not None and (times := timing.of_kept_frames(aif_times)) is not None:
        return replace(timing, times=times)
    if scan.times is None:
        raise InputError(
            f"{scan.name}: the frame times are unknown, because {scan.untimed_because}; give them "
            "with --times"
        )
    step = np.median(np.diff(scan.times))
    if np.ptp(scan.times) < LEAST_DURATION_S or step > USUAL_STEP_S[1]:
        raise InputError(
            f"{scan.name}: its header puts the frames {step:g} s apart, which cannot be right for a first "
            "pass; give the frame times with --times"
        )
    return replace(timing, times=scan.times[kept], measured=scan.clocked)
