"""How well the heart is found in simulated scans, and what found masks do to the flow.

    python benchmarks/heart_masks.py masks       # overlap, blood pool, insertion and time
    python benchmarks/heart_masks.py flow        # the default model with found masks, against true ones
    python benchmarks/heart_masks.py breathing   # its pattern's error in a breathing heart, against a still one
    python benchmarks/heart_masks.py reserve     # the error and the coverage of the reserve

The scans come from `simulate_scanner`, which the network never saw.
"""

import argparse
import time

import numpy as np
import pandas as pd

from cardiobayes.diagnostics import flow_reserve, segment_draws
from cardiobayes.imaging import InputError, load_perfusion
from cardiobayes.imaging.segments import cavity_centre, cavity_of, plan_segments
from cardiobayes.inference import sample
from cardiobayes.models import fermi_lesion, simulate_scanner


def varied(seed, **options):
    """Any size, thickness, turn and mirroring, from systole to diastole, with breathing of up to 12 mm."""
    rng = np.random.default_rng([seed, 7])
    cavity, radius = rng.uniform(0.48, 0.78), rng.uniform(14, 26)
    pixels = int(np.pi * radius**2 * (1 - cavity**2))
    drawn = {"cavity": cavity, "pixels": pixels, "deficit": rng.choice([0, 0.45, 0.7], p=[0.4, 0.4, 0.2])}
    return simulate_scanner(seed, **drawn | {"breathing": rng.uniform(0, 0.38) * radius} | options)


def find(phantom):
    options = {"times": phantom.times, "axes": "xyt", "sequence": phantom.sequence}
    return load_perfusion(phantom.series, mask_frame=0, spacing_mm=phantom.pixel_size, **options)


def masks(seed):
    phantom = varied(seed)
    start = time.process_time()
    study = find(phantom)
    seconds, core = time.process_time() - start, phantom.deficit >= 0.35
    insertion = np.subtract(study.insertion or np.nan, phantom.insertion)
    return {
        "dice": 2 * (study.wall & phantom.wall).sum() / (study.wall.sum() + phantom.wall.sum()),
        "pool in cavity": cavity_of(phantom.wall)[study.blood_pool].mean(),
        "lesion in wall": study.wall[core].mean() if core.any() else np.nan,
        "insertion mm": np.hypot(*insertion) * phantom.pixel_size,
        "seconds": seconds,
    }


def fit(study, seed, insertion=None):
    """The mean flow of each pixel, whether a lesion is likelier than not, and the draws of each segment."""
    trace = sample(fermi_lesion(study), 200, chains=2, cores=1, random_seed=seed, progressbar=False)
    (plan,) = plan_segments(
        [cavity_centre(study.wall)],
        [study.geometry],
        insertion=[insertion or study.insertion],
        right_ventricle=[study.right_ventricle],
    )
    means = trace["posterior"].to_dataset()[["mbf", "lesion_present"]].mean(["chain", "draw"])
    return means["mbf"].values, bool(means["lesion_present"] > 0.5), segment_draws(trace, study, plan)


def pattern_error(phantom, study, mbf):
    ratio = mbf / phantom.truth(study)[0]
    return np.abs(ratio / ratio.mean() - 1).mean()


def flow(seed):
    phantom = varied(seed)
    true, found = fit(phantom.study(), seed, phantom.insertion), fit(find(phantom), seed)
    means = [draws["mbf"].sel(layer="whole").mean(["chain", "draw"]).values for *_, draws in (found, true)]
    gaps = means[0] / means[1] - 1
    return {
        "has lesion": phantom.lesion.any(),
        "found masks say": found[1],
        "same finding": found[1] == true[1],
        "wall's gap": gaps[-1],
        "segments' gap": np.abs(gaps[:-1]).mean(),
        "segments within 5%": np.mean(np.abs(gaps[:-1]) < 0.05),
    }


def breathing(seed):
    """Breaths of 12 mm each way, in a heart of few pixels, where misalignment costs most."""
    small = {"pixels": 330, "cavity": 0.68, "frames": 45}
    moving = varied(seed, breathing=12 / varied(seed, **small | {"frames": 8}).pixel_size, **small)
    still = varied(seed, breathing=0, deformation=False, **small)
    errors = [
        pattern_error(each, study := each.study(), fit(study, seed, each.insertion)[0])
        for each in (moving, still)
    ]
    return {"breathing": errors[0], "still": errors[1], "difference": errors[0] - errors[1]}


def reserve(seed):
    """The scans share their anatomy and their tissue's family, but not its transit times, the bolus or the noise."""
    stress, rest = varied(seed, flow=2.8, frames=56), varied(seed, flow=1.0, frames=50, deficit=0)
    draws = [fit(find(phantom), seed)[2] for phantom in (stress, rest)]
    truths = [phantom.mbf[phantom.wall].mean() for phantom in (stress, rest)]
    levels = [
        np.log(each["mbf"].values[..., -1, 0] / truth) for each, truth in zip(draws, truths, strict=True)
    ]
    error = np.log(flow_reserve(*draws)["reserve"].values[:, -1, 0] * truths[1] / truths[0])
    lower, upper = np.quantile(error, [0.05, 0.95])
    return {
        "stress error": levels[0].mean(),
        "rest error": levels[1].mean(),
        "claimed level sd": np.mean([level.std() for level in levels]),
        "reserve error": error.mean(),
        "claimed reserve sd": error.std(),
        "covered": lower < 0 < upper,
    }


def main():
    studies = {study.__name__: study for study in (masks, flow, breathing, reserve)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--hearts", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    rows = {}
    for seed in range(options.seed, options.seed + options.hearts):
        try:
            rows[seed] = studies[options.study](seed)
            print(seed, {name: round(float(value), 3) for name, value in rows[seed].items()}, flush=True)
        except InputError as fault:
            print(seed, "refused:", fault, flush=True)
    print(pd.DataFrame(rows).T.astype(float).describe(percentiles=[0.05, 0.5, 0.95]).round(3).to_markdown())


if __name__ == "__main__":
    main()
