import matplotlib.pyplot as plt
import numpy as np
import pytest

from cardiobayes import diagnostics
from cardiobayes.inference import sample_prior


def test_classes_and_scores(phantom, study, hbm_fit):
    truth, lesion = phantom.truth(study)
    assert ((diagnostics.classify(hbm_fit[1], 0.5) == "lesion") == lesion).all()
    assert diagnostics.mbf_error(1.1 * truth, truth) == pytest.approx(0.1)
    assert diagnostics.cross_entropy(np.array([0.0, 0.5]), np.array([True, False])) == pytest.approx(
        np.log(2e15) / 2
    )


def test_plots_draw_on_the_callers_axes_with_units(study, hbm_fit):
    model, trace = hbm_fit
    figure, (first, second, third) = plt.subplots(1, 3)
    assert diagnostics.plot_flow(trace, first).images[0].colorbar.ax.get_ylabel() == "MBF (mL/min/g)"
    assert diagnostics.plot_classification(trace, ax=second) is second
    prior = sample_prior(model, 20, chains=1, random_seed=1)
    assert (
        diagnostics.plot_prior_posterior(trace, prior, "mbf", third, pixel=0).get_xlabel() == "mbf (mL/min/g)"
    )
    assert diagnostics.plot_violins(trace, 0).figure is not figure
    for plot in (diagnostics.plot_fits, diagnostics.plot_traces, diagnostics.plot_geweke):
        assert [ax.get_title() for ax in plot(trace).axes[:4]] == list(diagnostics.typical_pixels(trace))
    plt.close("all")
