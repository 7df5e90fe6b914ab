import numpy as np

from cardiobayes.inference import fit_least_squares, mixture_labels, open_and_close
from cardiobayes.models import Lesion, simulate_perfusion


def test_the_classical_pipeline_finds_a_clear_lesion():
    phantom = simulate_perfusion(
        3, pixels=150, frames=30, contrast_to_noise=40, lesions=[Lesion(deficit=0.6)]
    )
    truth, lesion = phantom.truth(study := phantom.study())
    flow = fit_least_squares(study)
    found = open_and_close(study, mixture_labels(flow))
    assert np.median(abs(flow / truth - 1)) < 0.15
    assert 2 * np.sum(found & lesion) / (found.sum() + lesion.sum()) > 0.7  # Dice: 0 if nothing is found
