"""The strain at end-systole, as the numbers and the sentences that lead the summary."""

import numpy as np
import xarray as xr

from ...diagnostics.tagging.checks import tracking_checks
from ...inference.interval import INTERVAL
from ...inference.tagging.results import end_systole, has_peak
from ...models.tagging.strain import QUANTITIES, engineering_name


def peak_facts(exam: xr.Dataset) -> dict[str, float]:
    """Each peak of `exam_strain`, with the ends of its 90% interval."""
    facts = {}
    for name, draws in exam.items():
        if str(name).startswith("peak_"):
            lower, upper = np.quantile(draws.values, INTERVAL)
            facts |= {
                name: float(draws.values.mean()),
                f"{name}_lower": float(lower),
                f"{name}_upper": float(upper),
            }
    return facts


def finding(slices: list[xr.DataTree], peaks: dict[str, float]) -> str:
    """The result in a sentence for each view. What speaks against using it comes first."""
    if not peaks:
        for reason in filter(None, (tracks.attrs.get("withheld") for tracks in slices)):
            return f"Do not use this result for peak strain: {reason}."
        return "The tags were tracked, but no left ventricle was found, so there is no strain."
    sentences, measured = [], list(filter(has_peak, slices))
    if not all(check.passed for tracks in measured for check in tracking_checks(tracks)):
        sentences.append("A check failed, so read the cautions before using this result.")
    for view, (along, *_) in QUANTITIES.items():
        if own := [tracks for tracks in measured if tracks.attrs["view"] == view]:
            mean, lower, upper = (peaks[f"peak_{along}{end}"] for end in ("", "_lower", "_upper"))
            where = f"frame {end_systole(own[0])}" if len(own) == 1 else f"the mean of {len(own)} slices"
            sentences.append(
                f"Peak {along.replace('_', ' ')} is {mean:.3f} (90% interval {lower:.3f} to {upper:.3f}; {where}) "
                f"as Green strain, or {peaks[f'peak_{engineering_name(along)}']:.1%} as engineering strain."
            )
    if "peak_twist" in peaks:
        sentences.append(f"Peak twist is {peaks['peak_twist']:.1f} degrees.")
    if left_out := [str(tracks.attrs["slice"]) for tracks in slices if not has_peak(tracks)]:
        sentences.append(f"These slices gave no peak and are left out: {', '.join(left_out)}.")
    return " ".join(sentences)
