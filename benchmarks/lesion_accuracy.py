"""The default model on fresh phantoms: false lesions, missed lesions, flow error and coverage.

python benchmarks/lesion_accuracy.py [--seed N] [--count N] [--draws N] [--kinds KIND ...]
"""

import argparse
import time

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import ndimage

from cardiobayes.diagnostics import coverage, cross_entropy, lesion_probability, mbf_error, misclassified
from cardiobayes.inference import fit_least_squares, sample
from cardiobayes.models import Lesion, fermi_lesion, simulate_perfusion


def wedge(rng, width=(40, 130), depth=1.0, angle=None):
    angle = rng.uniform(0, 360) if angle is None else angle
    return Lesion(angle, rng.uniform(*width), rng.uniform(1 / 3, 0.6), depth)


def two_wedges(rng):
    first = wedge(rng, (30, 90))
    return [first, wedge(rng, (40, 90), 0.5, first.angle + rng.uniform(120, 240))]


KINDS = {
    "healthy": lambda rng: {"lesions": []},
    "healthy, correlated noise": lambda rng: {"lesions": [], "noise_correlation": rng.uniform(0.3, 0.6)},
    "healthy, edge blood and a bad frame": lambda rng: {
        "lesions": [],
        "edge_blood": 0.3,
        "bad_frame": int(rng.integers(16, 36)),
    },
    "healthy, bright patch": lambda rng: {
        "lesions": [Lesion(rng.uniform(0, 360), rng.uniform(10, 35), -rng.uniform(0.4, 0.8))]
    },
    "healthy, uniformly low": lambda rng: {"lesions": [], "flow": rng.uniform(0.7, 1.2)},
    "transmural": lambda rng: {"lesions": [wedge(rng)]},
    "subendocardial": lambda rng: {"lesions": [wedge(rng, depth=0.5)]},
    "two lesions": lambda rng: {"lesions": two_wedges(rng)},
    "small lesion": lambda rng: {"lesions": [wedge(rng, (11, 16))]},
    "two thirds of the wall": lambda rng: {"lesions": [wedge(rng, (240, 240))]},
    "lesion, varying delay": lambda rng: {"lesions": [wedge(rng)], "delay_variation": rng.uniform(0.3, 0.8)},
    "healthy, blurred edges": lambda rng: {"lesions": [], "blur": rng.uniform(0.4, 0.7)},
    "lesion, breathing": lambda rng: {"lesions": [wedge(rng)], "breathing": rng.uniform(1.5, 3.5)},
    "lesion, two-compartment": lambda rng: {
        "lesions": [wedge(rng)],
        "kinetics": "two-compartment",
        "contrast_to_noise": 12,
    },
}


def score(kind, seed, draws):
    rng = np.random.default_rng(seed)
    usual = {
        "pixels": rng.integers(750, 1000),
        "frames": rng.integers(45, 63),
        "flow": rng.uniform(2.2, 3.5),
        "contrast_to_noise": rng.uniform(7, 18),
        "delay": rng.uniform(0.5, 2.5),
    }
    phantom = simulate_perfusion(seed, **usual | KINDS[kind](rng))
    study = phantom.study()
    truth, lesion = phantom.truth(study)
    started = time.perf_counter()
    trace = sample(fermi_lesion(study), draws, random_seed=seed, progressbar=False, cores=1)
    seconds, flow, probability = (
        time.perf_counter() - started,
        trace.posterior["mbf"].values,
        lesion_probability(trace).values,
    )

    x, y = (study.pixels - study.pixels.mean(axis=0)).T
    sectors = np.eye(6)[(np.arctan2(y, x) // (np.pi / 3)).astype(int) % 6]
    regions = ndimage.label(phantom.lesion, np.ones((3, 3)))[0][tuple(study.pixels.T)]
    found = [probability[regions == number] for number in range(1, regions.max() + 1)]
    error = mbf_error(flow.mean(axis=(0, 1)), truth)
    return {
        "kind": kind,
        "misclassified %": 100 * misclassified(probability, lesion) / len(lesion),
        "cross-entropy": cross_entropy(probability, lesion, clip=1e-4),
        "missed": sum(len(region) >= 20 and np.median(region) <= 0.5 for region in found),
        "error %": 100 * error,
        "error / least squares": error / mbf_error(fit_least_squares(study), truth),
        "pixel coverage": coverage(flow, truth),
        "sector coverage": coverage(flow @ sectors, truth @ sectors),
        "converged": trace.posterior.attrs["converged"],
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=20_000)
    parser.add_argument("--count", type=int, default=4, help="phantoms of each kind")
    parser.add_argument("--draws", type=int, help="per chain; by default, until converged")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    options = parser.parse_args()
    jobs = [
        (kind, options.seed + 100 * repeat + list(KINDS).index(kind), options.draws)
        for repeat in range(options.count)
        for kind in options.kinds
    ]
    rows = []
    for row in Parallel(-1, return_as="generator")(delayed(score)(*job) for job in jobs):
        rows.append(row)
        print(
            *(f"{value:.3g}" if isinstance(value, float) else value for value in row.values()),
            sep=" | ",
            flush=True,
        )
    table = pd.DataFrame(rows).set_index("kind")
    summary = table.groupby("kind", sort=False).mean()
    summary.loc["all with Fermi kinetics"] = table[~table.index.str.contains("two-compartment")].mean()
    print(summary.to_markdown(floatfmt=".3g"))
    healthy = table.loc[table.index.str.startswith("healthy"), "misclassified %"]
    print(
        f"\n{(healthy <= 1).sum()} of {len(healthy)} healthy hearts have at most 1% of pixels called lesion."
    )
