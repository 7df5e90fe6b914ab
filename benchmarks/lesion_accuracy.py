"""The default model on fresh hearts with every effect of a scanner: python benchmarks/lesion_accuracy.py [HEARTS]

A quarter of the hearts are healthy, and the rest have a graded lesion of up to 50%. The tissue's family is drawn at
random. Prints the figures of docs/accuracy.md, and draws docs/reliability.png.
"""

import logging
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import binomtest

from cardiobayes.diagnostics import coverage
from cardiobayes.inference import sample
from cardiobayes.models import fermi_lesion, find_lesions, simulate_scanner

FIRST_SEED = 6000  # no prior was chosen on these hearts
FAMILIES = ("fermi", "two-compartment", "distributed")


def score(seed):
    rng = np.random.default_rng(seed)
    deficit, family = rng.uniform(0, 0.5) * (seed % 4 > 0), FAMILIES[seed % 3]
    phantom = simulate_scanner(seed, deficit=deficit, kinetics=family)
    study = phantom.study()
    # One chain is enough for these averages; the reference cases are run to convergence.
    posterior = sample(fermi_lesion(study), 200, chains=1, random_seed=seed, progressbar=False).posterior
    truth, lost = phantom.truth(study)[0], phantom.deficit[tuple(study.pixels.T)]
    level, chance = posterior["mbf"].mean("pixel").values, posterior["label"].values.mean(axis=(0, 1))
    pattern, true_pattern = posterior["mbf"].values / level[..., None], truth / truth.mean()
    x, y = (study.pixels - study.pixels.mean(axis=0)).T
    sectors = (np.floor(np.arctan2(y, x) * 3 / np.pi) % 6)[:, None] == np.arange(6)
    sectors = sectors / sectors.sum(axis=0)
    return {
        "family": family,
        "deficit": deficit,
        "pattern error": abs(pattern.mean(axis=(0, 1)) / true_pattern - 1).mean(),
        "pixels covered": coverage(pattern, true_pattern),
        "sectors covered": coverage(pattern @ sectors, true_pattern @ sectors),
        "level bias": level.mean() / truth.mean() - 1,
        "level error": abs(level.mean() / truth.mean() - 1),
        "level covered": coverage(level, truth.mean()),
        "half-width": np.ptp(np.quantile(level, [0.05, 0.95])) / 2 / level.mean(),
        "called lesion": (chance > 0.5).mean(),
        "core": (lost >= 0.35).sum(),
        "core found": (chance[lost >= 0.35] > 0.5).sum(),
        "probability": float(posterior["lesion_present"].mean()),
        "has lesion": find_lesions(truth, study).any(),
    }


def plot_reliability(table, path):
    bins = table.groupby(pd.cut(table["probability"], [-1, 0.03, 0.15, 0.5, 0.85, 0.97, 1]), observed=True)
    points = bins.agg(said=("probability", "mean"), had=("has lesion", "sum"), count=("probability", "size"))
    print(points.round(2).to_markdown())
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    left.plot([0, 1], [0, 1], color="0.7")
    for said, had, count in points.itertuples(index=False):
        left.plot([said] * 2, binomtest(had, count).proportion_ci(0.9, "wilson"), color="C0")
        left.plot(said, had / count, "o", color="C0")
        left.annotate(count, (said, had / count), (6, -3), textcoords="offset points")
    left.set(xlabel="Lesion probability", ylabel="Share of hearts with a lesion", title="With 90% intervals")
    for family, rows in table.groupby("family"):
        right.plot(rows["deficit"], rows["probability"], "o", markersize=4, label=family)
    right.set(xlabel="Deficit in the lesion's core", ylabel="Lesion probability", title="Each heart")
    right.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    seeds = range(FIRST_SEED, FIRST_SEED + int(sys.argv[1] if sys.argv[1:] else 100))
    table = pd.DataFrame(map(score, seeds))
    means = table.loc[:, "pattern error":"half-width"]
    print(
        pd.concat([means.groupby(table["family"]).mean(), means.mean().to_frame("all").T])
        .round(3)
        .to_markdown()
    )
    healthy = table.loc[table["deficit"] == 0, "called lesion"]
    print(f"Of {len(healthy)} healthy hearts, {(healthy > 0.005).sum()} have over 0.5% called lesion")
    print(f"Pixels that lost 35% and were found: {table['core found'].sum() / table['core'].sum():.1%}")
    print(f"Brier score: {((table['probability'] - table['has lesion']) ** 2).mean():.3f}")
    plot_reliability(table, Path(__file__).parents[1] / "docs" / "reliability.png")
