"""Accuracy and calibration of `track` on fresh simulated cines, as Markdown tables.

python benchmarks/tagging_accuracy.py [--cases 10] [--seed 100] [--elastix]

The priors' defaults were chosen on other cines, none of which this script makes.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from cardiobayes.diagnostics.tagging import tracking_checks
from cardiobayes.imaging.segments import SECTOR_NAMES, Segmentation
from cardiobayes.imaging.tagging import combine_lines
from cardiobayes.imaging.tagging.wall import long_axis_regions, outward_directions
from cardiobayes.inference.tagging import regional_strain, track
from cardiobayes.inference.tagging.results import end_systole, has_wall, ventricle_of
from cardiobayes.models.tagging import SimulatedCine, simulate_tagged
from cardiobayes.models.tagging.strain import QUANTITIES

FADING = 0.9 * 0.2 ** (np.arange(20) / 20)
LONG = {"view": "long-axis", "size": 128}
KINDS = {
    "short axis": {},
    "long axis": LONG,
    "faint first frame": {"contrast": np.r_[0.25, FADING[1:]]},
    "8 frames": {"frames": 8},
    "no scanner effects": {"scanner": False},
}


def random_cine(seed: list[int], **fixed) -> SimulatedCine:
    rng = np.random.default_rng(seed)
    varied = {
        "size": 112,
        "scanner": True,
        "spacing": rng.uniform(4.4, 6.3),
        "angle": rng.uniform(0, 90),
        "noise": rng.uniform(0.03, 0.07),
        "contraction": rng.uniform(0.22, 0.38),
        "twist": rng.uniform(-12, 12),
        "weakness": rng.uniform(0, 0.8),
        "weak_angle": rng.uniform(0, 360),
        "drift": tuple(rng.normal(0, 1.5, 2)),
        "thickness": rng.uniform(6, 9),
        "radius": rng.uniform(14, 19),
    }
    return simulate_tagged(random_seed=rng, **varied | fixed)


def true_strain(cine: SimulatedCine, tracks: xr.DataTree) -> np.ndarray:
    """(direction, frame, segment) Green strain along and across the tracked wall. The whole wall comes first."""
    ventricle, view = ventricle_of(tracks), tracks.attrs["view"]
    pixels = np.argwhere(ventricle.wall).astype(float)
    outward = outward_directions(ventricle, pixels, view, (1, 1))
    sectors = Segmentation(SECTOR_NAMES, ventricle.centre)
    segment = long_axis_regions(ventricle, pixels) if view == "long-axis" else sectors.assign(pixels)
    members = np.array([segment >= 0, *(segment == k for k in range(6))])
    means = (members / members.sum(axis=1, keepdims=True).clip(1)).T
    return np.array(
        [cine.green_strain(pixels, each) @ means for each in (outward @ [[0, 1], [-1, 0]], outward)]
    )


def rms(miss: np.ndarray) -> float:
    return np.sqrt(np.mean(np.sum(miss[1:] ** 2, axis=2)))


def with_mask(cine: SimulatedCine, elastix: bool) -> dict[str, float]:
    points = cine.wall_points()
    tracks = track(cine.study, points=points, random_seed=0, progressbar=False)
    miss = tracks["points"]["position"].values - cine.positions(points)
    squares = ((miss[1:] / tracks["points"]["sd"].values[1:]) ** 2).sum(axis=2)
    scores = {"RMS error (px)": rms(miss)}
    if elastix:
        from tagging_speed import elastix_chain

        scores["elastix's"] = rms(elastix_chain(cine.study.frames, points) - cine.positions(points))
    scores["positions covered"] = np.mean(squares < stats.chi2.ppf(0.9, 2))
    draws, systole = regional_strain(tracks).sel(layer="whole"), end_systole(tracks)
    names = zip(("along", "radial"), QUANTITIES[cine.heart.view], true_strain(cine, tracks), strict=False)
    for label, name, truth in names:
        below = (draws[name].values < truth).mean(axis=(0, 1))[1:]
        covered = (below > 0.05) & (below < 0.95)
        error = draws[name].values[:, :, systole, 0].mean() / truth[systole, 0] - 1
        scores |= {
            f"{label}: bias": error,
            f"{label}: error": abs(error),
            f"{label}: global covered": covered[:, 0].mean(),
            f"{label}: segments covered": covered[:, 1:].mean(),
        }
    return scores | {"cautioned": not all(check.passed for check in tracking_checks(tracks))}


def peak(tracks: xr.DataTree) -> float:
    return tracks["posterior"][f"peak_{QUANTITIES[tracks.attrs['view']][0]}"].mean().item()


def without_mask(seed: list[int], fixed: dict) -> dict[str, float]:
    cine = random_cine(seed, **fixed)
    found = track(replace(cine.study, myocardium=None), random_seed=0, progressbar=False)
    lines = combine_lines(*(random_cine(seed, **fixed, lines=family).study for family in (0, 1)))
    grid, lines = (peak(track(study, random_seed=0, progressbar=False)) for study in (cine.study, lines))
    true = cine.study.myocardium
    wall = found["constant_data"]["wall"].values if has_wall(found) else np.zeros_like(true)
    return {
        "Dice": 2 * (wall & true).sum() / (wall.sum() + true.sum()),
        "view right": found.attrs["view"] == cine.heart.view,
        "cautioned": not all(check.passed for check in tracking_checks(found)),
        "peak less the mask's": abs(peak(found) - grid) if has_wall(found) else np.nan,
        "lines less the grid's": abs(lines - grid),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--elastix", action="store_true", help="run the peer too; it needs itk-elastix")
    options = parser.parse_args()
    seeds = {kind: [[options.seed, k, n] for n in range(options.cases)] for k, kind in enumerate(KINDS)}
    means = {
        kind: pd.DataFrame(
            [with_mask(random_cine(seed, **fixed), options.elastix) for seed in seeds[kind]]
        ).mean()
        for kind, fixed in KINDS.items()
    }
    print(pd.DataFrame(means).to_markdown(floatfmt=".3f"), end="\n\n", flush=True)
    for kind in ("short axis", "long axis"):
        table = pd.DataFrame([without_mask(seed, KINDS[kind]) for seed in seeds[kind]], dtype=float)
        print(
            table.agg(["mean", "min", "max"]).rename_axis(kind).to_markdown(floatfmt=".3f"),
            end="\n\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
