import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

from cardiobayes import diagnostics
from cardiobayes.inference import sample
from cardiobayes.models import fermi_hbm_unlabeled, neighbours


def test_the_effective_prior_matches_importance_sampling(tiny):
    priors = {"mbf_sd": pm.HalfNormal.dist(0.3), "mbf_mu": pm.Normal.dist(1, 0.1)}
    row = diagnostics.effective_priors(
        fermi_hbm_unlabeled(tiny, priors=priors, T_Fermi=1), 200, chains=2, random_seed=1, cores=1
    ).loc["mbf_sd"]
    rng, (left, right) = np.random.default_rng(0), neighbours(tiny.pixels)[0]
    sd = np.sort(abs(rng.normal(0, 0.3, 400_000)))
    flow = rng.lognormal(rng.normal(1, 0.1, len(sd)), sd, (6, len(sd)))
    cumulative = np.cumsum(np.exp(-abs(flow[left] - flow[right]).sum(axis=0)))
    assert np.interp(row["effective median"], sd, cumulative / cumulative[-1]) == pytest.approx(
        0.5, abs=2 / row["ess"] ** 0.5
    )
    assert row["effective median"] < row["declared median"] / 3


def test_sensitivity_flags_a_prior_that_fights_the_data(tiny):
    model = fermi_hbm_unlabeled(tiny, priors={"mbf_mu": pm.Normal.dist(0.3, 0.1)})
    trace = sample(model, 300, random_seed=1, cores=1, progressbar=False)
    table = diagnostics.prior_sensitivity(trace, ["mbf_mu", "baseline"], priors=["mbf_mu"])
    assert table.loc["mbf_mu", "diagnosis"] != "-"
    assert (table.drop("mbf_mu")["diagnosis"] == "-").sum() >= 5


def test_the_conditional_label_follows_the_truth(phantom, study, hbm_fit):
    flow = hbm_fit[1].posterior["mbf"].values.mean(axis=(0, 1))
    tables = {
        name: diagnostics.conditional_label(hbm_fit[1], pixel, [0.1, 0.9])
        for name, pixel in [("low", flow.argmin()), ("high", flow.argmax())]
    }
    assert tables["low"]["lesion_probability"].min() > 0.9 > 0.1 > tables["high"]["lesion_probability"].max()
    assert len(diagnostics.plot_conditional(tables).lines) == 2
    plt.close("all")
