"""What becomes of scanner-like scans with a fault, or with a harmless change, as a Markdown table.

    python benchmarks/fault_accuracy.py [--hearts N] [--seed N]

Nothing is sampled. A study counts as the same if the wall's rise over the blood's peak, per second of the blood's
first pass, is within 5% of the clean scan's: flow is proportional to that.
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from cardiobayes.imaging import InputError, load_perfusion
from cardiobayes.models import simulate_scanner

OUTCOMES = ("same", "relative", "refused", "silently different")


def level(study):
    rise = study.signal.mean(axis=0) - study.baseline.mean()
    end = study.aif_times[np.argmax(study.aif)] + 5
    wall, blood = (
        np.interp(end, study.times, ndimage.uniform_filter1d(rise, 3)),
        study.aif * (study.aif_times < end),
    )
    return wall / np.trapezoid(blood, study.aif_times)


def changes(phantom, folder, rng):
    """Each change as the arguments that differ from the clean scan's."""
    series, wall, pool = phantom.series, phantom.myocardium, phantom.blood_pool
    blood = series[pool].mean(axis=0)
    upslope = int(np.argmax(blood > (blood[0] + blood.max()) / 2))

    def with_pixels(mask, count, value):
        changed = series.copy()
        changed[tuple(rng.permutation(np.argwhere(mask))[:count].T)] = value
        return {"series": changed}

    def as_pictures(turn):
        for name, mask in (("wall", wall), ("pool", pool)):
            Image.fromarray(255 * turn(mask).T.astype(np.uint8)).save(folder / f"{name}.png")
        return {"myocardium": folder / "wall.png", "blood_pool": folder / "pool.png"}

    repeated, blank = series.copy(), series.copy()
    repeated[..., upslope], blank[..., -5] = series[..., upslope - 1], 0
    yield "harmless: none", {}
    yield "harmless: 8 bits", {"series": np.round(series * 255 / series.max())}
    yield "harmless: PNG masks", as_pictures(np.asarray)
    yield "harmless: input function as a table", {"blood_pool": None, "aif": blood}
    yield "mirrored PNG masks", as_pictures(np.fliplr)
    yield "12 dead wall pixels", with_pixels(wall, 12, 0)
    yield "a hot blood pixel", with_pixels(pool, 1, 65535 * series.max() / 1000)
    yield "a blank frame", {"series": blank}
    yield "a repeated upslope frame", {"series": repeated}
    yield "frames reversed", {"series": series[..., ::-1]}
    yield "frames sorted by name", {"series": series[..., sorted(range(len(blood)), key=str)]}
    yield "peak wrapped in 8 bits", {"series": np.round(series * rng.uniform(270, 400) / blood.max()) % 256}
    yield "peak clipped", {"series": series.clip(max=0.75 * blood.max())}
    yield "table at half scale", {"blood_pool": None, "aif": blood / 2}
    yield "table at double scale", {"blood_pool": None, "aif": blood * 2}
    yield (
        "filled wall",
        {"myocardium": ndimage.binary_fill_holes(phantom.wall), "blood_pool": None, "aif": blood},
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hearts", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, counts = np.random.default_rng(options.seed), defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        for heart in range(options.hearts):
            phantom = simulate_scanner(
                int(rng.integers(2**31)), **{"saturation_time": None} if heart % 2 else {}
            )
            clean = {
                name: getattr(phantom, name)
                for name in ("series", "myocardium", "blood_pool", "times", "sequence")
            }
            clean |= {"axes": "xyt", "linear": phantom.sequence is None}
            expected = level(load_perfusion(**clean))
            for name, change in changes(phantom, Path(folder), rng):
                try:
                    study = load_perfusion(**clean | change)
                    same = abs(level(study) / expected - 1) < 0.05
                    outcome = "relative" if study.relative_because else OUTCOMES[0 if same else -1]
                except InputError:
                    outcome = "refused"
                counts[name][outcome] += 1
    print(f"| change | {' | '.join(OUTCOMES)} |\n|{' --- |' * 5}")
    for name, count in counts.items():
        print(f"| {name} | {' | '.join(str(count[outcome]) for outcome in OUTCOMES)} |")


if __name__ == "__main__":
    main()
