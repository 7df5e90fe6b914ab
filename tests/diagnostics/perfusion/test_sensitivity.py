import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

from cardiobayes import diagnostics
from cardiobayes.inference import sample
from cardiobayes.inference.draws import model_of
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


def test_sensitivity_matches_the_conjugate_answers():
    with pm.Model():
        pm.InverseGamma("unseen", 1, 0.01)
        for name, sd, value in (("measured", 0.05, 0), ("halved", 1, 0), ("fought", 1, 8)):
            pm.Normal(f"{name}_y", pm.Normal(name), sd, observed=value)
        trace = sample(draws=1000, random_seed=1, cores=1, progressbar=False)
    table = diagnostics.prior_sensitivity(trace)
    assert list(table["diagnosis"][["unseen", "measured", "halved", "fought"]]) == [
        "the prior decides",
        "-",
        "the prior matters",
        "prior and data conflict",
    ]
    halved, fought = table.loc["halved"], table.loc["fought"]
    assert halved["share"] == pytest.approx(0.5, abs=4 * halved["share error"])
    assert fought["shift"] == pytest.approx(-4 * 0.5**0.5, abs=4 * fought["shift error"])
    few = diagnostics.prior_sensitivity(trace.isel(draw=slice(10)), ["measured"], model=model_of(trace))
    assert few["diagnosis"].item() == "undetermined"


def test_the_conditional_label_follows_the_truth(phantom, study, hbm_fit):
    flow = hbm_fit[1].posterior["mbf"].values.mean(axis=(0, 1))
    tables = {
        name: diagnostics.conditional_label(hbm_fit[1], pixel, [0.1, 0.9])
        for name, pixel in [("low", flow.argmin()), ("high", flow.argmax())]
    }
    assert tables["low"]["lesion_probability"].min() > 0.9 > 0.1 > tables["high"]["lesion_probability"].max()
    assert len(diagnostics.plot_conditional(tables).lines) == 2
    plt.close("all")
