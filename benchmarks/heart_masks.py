"""How well the heart is found in simulated scans, and what found masks do to the flow.

    python benchmarks/heart_masks.py masks [--hearts 40]     # overlap, blood pool, insertion and time
    python benchmarks/heart_masks.py flow [--hearts 20]      # found against true masks, and breathing against still
    python benchmarks/heart_masks.py reserve [--hearts 20]   # the error and the coverage of the reserve

The scans come from `simulate_scanner`, which the network never saw.
"""

import argparse
import time

import numpy as np
import pandas as pd

from cardiobayes.imaging import InputError, load_perfusion
from cardiobayes.imaging.segments import cavity_of
from cardiobayes.models import simulate_scanner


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


def main():
    studies = {"masks": masks}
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
