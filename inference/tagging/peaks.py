"""Whether a cine shows the peak of strain at all. Where it does not, the peaks are withheld."""

import numpy as np
import xarray as xr

from ...models.tagging.strain import QUANTITIES
from .results import strain_of_field

STILL_SHORTENING = 0.25  # of the fastest rate; a sine that slow is within 3% of its peak
LATE_START = 0.25  # share of the shortening that may precede frame 0: the first 80 ms or so of a healthy beat
LEAST_STRAIN = 0.025  # that tells a late start from a bent grid or the atria's push
LEAST_SEEN = 0.5  # share of the wall that must be on its tags around end-systole
MOST_FOLDED = 0.05


def with_peaks_judged(tracks: xr.DataTree, strain: xr.Dataset, laid: np.ndarray) -> xr.Dataset:
    """`strain` as it is, or with NaN for its peaks and the reason in the tracks' attribute `withheld`.

    `laid` is the field that had bent the tags by frame 0.
    """
    tracks.attrs["strain_before_frame_0"] = before = strain_of_field(tracks, laid)
    if reason := _reason(tracks, strain[QUANTITIES[tracks.attrs["view"]][0]], before):
        tracks.attrs["withheld"] = reason
        peaks = {
            name: each.copy(data=each.values * np.nan)
            for name, each in strain.items()
            if "frame" in each.attrs
        }
        return strain.assign(peaks)
    return strain


def _reason(tracks: xr.DataTree, along: xr.DataArray, before_start: float) -> str:
    curve, fit = along.values.mean(axis=(0, 1)), tracks["fit"].dataset
    seen = fit["aligned_share"].values >= LEAST_SEEN
    systole, shown = 1 + int(curve[1:].argmin()), np.append(curve[seen], 0)
    if max(-before_start, 0.7 * shown.max()) > max(LATE_START * np.ptp(shown), LEAST_STRAIN):
        return "the wall has already shortened in frame 0, so the cine does not start at end-diastole"
    rates = np.diff(curve) / (np.diff(along["time"].values) if "time" in along.coords else 1)
    if systole == len(curve) - 1 and rates[-1] < STILL_SHORTENING * rates.min():
        return "the wall is still shortening in the last frame, so the cine ends before end-systole"
    if not seen[systole - 1 : systole + 2].all():
        return "the tags are too faint, or were lost, around end-systole"
    if fit["folded_share"].values[systole] > MOST_FOLDED:
        return "part of the wall folds at end-systole, so a tag was jumped"
    return ""
