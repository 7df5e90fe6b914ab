"""Whether a tracked cine can be trusted: convergence of the quilt's chains, and signs of lost tags."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ...imaging.tagging.wall import pixels_of
from ...inference.tagging.results import has_wall

LEAST_AGREEMENT = 0.95
LEAST_ALIGNED = 0.7  # pure noise scores about 0.1
MOST_FOLDED = 0.01
LARGEST_SAFE_STEP = 0.75  # tag spacings


class Check(NamedTuple):
    passed: bool
    sentence: str


def quilt_convergence(tracks: xr.DataTree) -> xr.Dataset:
    """Per frame: split R-hat of the number of live quads, and the share of nodes on which the chains agree.

    R-hat is NaN where no chain's count changed. It is ArviZ's, without the time that importing it takes.
    """
    quilt = tracks["quilt"].dataset
    counts, half = quilt["live_quads"].values, quilt.sizes["draw"] // 2
    halves = np.concatenate([counts[:, :half], counts[:, -half:]])
    within, between = halves.var(axis=1, ddof=1).mean(axis=0), halves.mean(axis=1).var(axis=0, ddof=1)
    rhat = np.sqrt((half - 1) / half + between / np.where(within > 0, within, np.nan))
    return xr.Dataset({"rhat": ("frame", rhat), "agreement": quilt["chains_agree"].mean("node")})


def _frames(flags: xr.DataArray) -> str:
    numbers = np.flatnonzero(flags.values)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    listed = ", ".join(f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)
    return f"frame {listed}" if len(numbers) == 1 else f"frames {listed}"


def _check(faults: xr.DataArray, good: str, bad: str) -> Check:
    return Check(False, bad.format(_frames(faults))) if faults.any() else Check(True, good)


def convergence_check(tracks: xr.DataTree) -> Check:
    """Passes if, in every frame, the chains agree on 95% of the quads."""
    if tracks["quilt"].sizes["chain"] < 2:
        return Check(False, "One chain cannot show whether the sampler converged.")
    agreement = tracks["quilt"].dataset["chains_agree"].mean("node")
    return _check(
        agreement < LEAST_AGREEMENT,
        f"The chains agree on which quad is which ({agreement.min().item():.0%} in the worst frame).",
        "The chains disagree on more than 5% of the quads in {}, so tags may have been confused there.",
    )


def tracking_checks(tracks: xr.DataTree) -> list[Check]:
    """The checks that the report leads with."""
    fit = tracks["fit"].dataset
    checks = [
        convergence_check(tracks),
        _check(
            fit["aligned_share"] < LEAST_ALIGNED,
            "The tracked tissue stays on its tags in every frame.",
            "Over much of the wall the tags are too faint or were not followed in {}.",
        ),
        _check(
            fit["folded_share"] > MOST_FOLDED,
            "The wall does not fold or collapse.",
            "Part of the wall folds or collapses in {}, a sign of a jumped tag or of blood in the mask.",
        ),
    ]
    if (fast := fit["largest_step"] > LARGEST_SAFE_STEP).any():
        checks.append(Check(False, f"Tissue moves nearly a whole tag spacing at once in {_frames(fast)}."))
    data = tracks["constant_data"].dataset
    if not has_wall(tracks):
        return [*checks, Check(False, "No left ventricle was found, so strain needs a myocardium mask.")]
    if not data["cavity"].values[pixels_of(data["centre"].values, data["cavity"].shape)]:
        checks.append(Check(False, "The centre is not in a cavity, so strain has the wrong directions."))
    if tracks.attrs["wall_source"] == "image":
        checks.append(Check(False, "The wall was found from the image: check its outline, or give a mask."))
    return checks
