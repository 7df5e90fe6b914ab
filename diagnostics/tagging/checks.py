"""Whether a tracked cine can be trusted: convergence of the quilt's chains, and signs of lost tags."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from ...imaging.tagging.wall import pixels_of
from ...inference.tagging.quilt import MOST_RHAT, split_rhat
from ...inference.tagging.results import end_systole, has_wall

LEAST_ALIGNED = 0.65
LEAST_SEEN = 0.15  # in the frame or two that the heart's fast filling blurs; pure noise scores about 0.05
MOST_FOLDED = 0.01
MOST_STRAYED = 0.05
LARGEST_SAFE_STEP = 1.5  # tag spacings; a young heart fills at 1
CLEAR_WALL = 0.68  # the support of a wall that needs no second look


class Check(NamedTuple):
    passed: bool
    sentence: str


def quilt_convergence(tracks: xr.DataTree) -> xr.Dataset:
    """Per frame: the quilt's R-hat, and the share of nodes on which the chains agree.

    R-hat is the largest split R-hat of the number of live quads and of their mean departure from the
    prediction in x and y. It is NaN where every draw is the same.
    """
    quilt = tracks["quilt"].dataset
    traces = [split_rhat(quilt[name].values).T for name in ("live_quads", "departure") if name in quilt]
    rhat = np.fmax.reduce(np.vstack(traces))
    return xr.Dataset({"rhat": ("frame", rhat), "agreement": quilt["chains_agree"].mean("node")})


def _frames(flags: xr.DataArray) -> str:
    numbers = np.flatnonzero(flags.values)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    listed = ", ".join(f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)
    return f"frame {listed}" if len(numbers) == 1 else f"frames {listed}"


def _check(faults: xr.DataArray, good: str, bad: str) -> Check:
    return Check(False, bad.format(_frames(faults))) if faults.any() else Check(True, good)


def convergence_check(tracks: xr.DataTree) -> Check:
    """Passes if, in every frame, the quilt's R-hat is at most 1.05."""
    if tracks["quilt"].sizes["chain"] < 2:
        return Check(False, "One chain cannot show whether the sampler converged.")
    rhat = quilt_convergence(tracks)["rhat"].fillna(1)
    return _check(
        rhat > MOST_RHAT,
        f"The chains agree on which quad is which (R-hat is at most {rhat.max().item():.2f}).",
        f"The chains disagree in {{}} (R-hat {rhat.max().item():.2f}), so tags may have been confused there.",
    )


def tracking_checks(tracks: xr.DataTree) -> list[Check]:
    """The checks that the report leads with."""
    fit = tracks["fit"].dataset
    faint = fit["aligned_share"] < LEAST_ALIGNED
    lasting = ndimage.binary_opening(faint.values, np.ones(3))
    last = end_systole(tracks) if has_wall(tracks) and "posterior" in tracks else fit.sizes["frame"]
    checks = [
        Check(False, f"No peak is given: {reason}.") for reason in [tracks.attrs.get("withheld")] if reason
    ]
    checks += [
        convergence_check(tracks),
        _check(
            faint & ((fit["frame"] <= last) | lasting | (fit["aligned_share"] < LEAST_SEEN)),
            "The tracked tissue stays on its tags for as long as they last.",
            "Over much of the wall the tags are too faint or were not followed in {}.",
        ),
        _check(
            fit["folded_share"] > MOST_FOLDED,
            "The wall does not fold or collapse.",
            "Part of the wall folds or collapses in {}, a sign of a jumped tag or of blood in the mask.",
        ),
    ]
    if (fast := fit["largest_step"] > LARGEST_SAFE_STEP).any():
        checks.append(Check(False, f"Tissue moves well over a tag spacing at once in {_frames(fast)}."))
    if "stray_share" in fit and (strayed := fit["stray_share"] > MOST_STRAYED).any():
        checks.append(
            Check(False, f"Part of the wall is a tag away from its usual path in {_frames(strayed)}.")
        )
    data = tracks["constant_data"].dataset
    if not has_wall(tracks):
        return [*checks, Check(False, "No left ventricle was found, so strain needs a mask of its wall.")]
    if not data["cavity"].values[pixels_of(data["centre"].values, data["cavity"].shape)]:
        checks.append(Check(False, "The centre is not in a cavity, so strain has the wrong directions."))
    if tracks.attrs["wall_source"] == "image":
        clear = tracks.attrs.get("wall_support", 0) >= CLEAR_WALL
        sentence = (
            "The wall is clear in the image."
            if clear
            else "The wall is unclear in the image: check its outline, or give a mask."
        )
        checks.append(Check(clear, sentence))
    return checks
