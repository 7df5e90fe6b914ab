"""Draw the README's picture: python docs/make_picture.py"""

from pathlib import Path

import matplotlib.pyplot as plt

from cardiobayes.diagnostics import plot_flow, plot_lesion_probability, plot_map
from cardiobayes.inference import fit_least_squares, sample
from cardiobayes.models import fermi_lesion, simulate_scanner

if __name__ == "__main__":
    phantom = simulate_scanner(2, kinetics="distributed", flow=2.8)
    study = phantom.study()
    trace, scale = sample(fermi_lesion(study), random_seed=1), {"vmin": 1, "vmax": 4}
    figure, (scan, *axes) = plt.subplots(1, 5, figsize=(13, 2.7), layout="constrained")
    scan.imshow(phantom.series[..., study.baseline_frames + 10].T, cmap="gray")
    scan.set(title="One frame", xticks=[], yticks=[])
    plot_map(study, phantom.truth(study)[0], axes[0], label=None, **scale).set_title("True flow")
    plot_map(study, fit_least_squares(study), axes[1], label=None, **scale).set_title("Least squares")
    plot_flow(trace, axes[2], **scale).set_title("Posterior mean")
    plot_lesion_probability(trace, axes[3]).set_title("Lesions")
    figure.savefig(Path(__file__).with_name("maps.png"), dpi=85)
