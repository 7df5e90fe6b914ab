import warnings

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

from cardiobayes import diagnostics
from cardiobayes.inference import sample
from cardiobayes.inference.draws import model_of
from cardiobayes.models import fermi_hbm, neighbours, origin_of


def lag_one(residuals):
    return np.mean(residuals[..., 1:] * residuals[..., :-1]) / np.mean(residuals**2)


def test_replicates_have_the_datas_noise_and_its_correlation(correlated_fit):
    fitted, signal = (correlated_fit["curves"][name].values for name in ("fitted", "signal"))
    groups = diagnostics.posterior_predictive(correlated_fit, 10, random_seed=1)
    assert np.allclose(groups["observed_data"]["signal"], signal)
    noise = groups["posterior_predictive"]["signal"].values[0] - fitted
    assert noise.std() == pytest.approx((signal - fitted).std(), rel=0.15)
    # Differences drop the slow terms that the model integrates out. Theirs is (0.6 - 1) / 2, and -0.5 if white.
    # On so small a wall, the estimate is shrunk about a sixth of the way to white.
    assert lag_one(np.diff(noise)) == pytest.approx(-0.2 - 0.3 / 6, abs=0.04)


def test_residual_autocorrelation_shows_only_what_the_model_misses(correlated_fit):
    assert diagnostics.residual_autocorrelation(correlated_fit)["mean"].abs().max() < 0.06
    study = origin_of(model_of(correlated_fit)).study
    white = sample(fermi_hbm(study), 30, chains=2, random_seed=1, cores=1, progressbar=False)
    assert diagnostics.residual_autocorrelation(white).loc[1, "lower"] > 0.4


def test_prior_predictive_labels_feel_the_mrf(tiny):
    model = fermi_hbm(tiny, T_k=1.0, T_Fermi=1e6)
    draws, (left, right) = (
        diagnostics.prior_predictive(model, 100, chains=2, random_seed=1, cores=1),
        neighbours(tiny.pixels)[0],
    )
    assert draws["prior_predictive"]["signal"].shape == (1, 100, 6, 30)
    labels = draws["prior"]["label"].values
    assert np.mean(labels[..., left] == labels[..., right]) > 0.85  # 0.5 without it


def test_arviz_takes_the_groups(correlated_fit):
    import arviz as az

    trace = diagnostics.add_log_densities(correlated_fit.copy(), folds=300)
    assert "log_likelihood" not in correlated_fit
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")  # of so few draws
        assert az.loo(trace).elpd == pytest.approx(diagnostics.loo(trace).elpd, rel=0.005)
        warnings.filterwarnings("ignore", "DataTree.ds")  # in ArviZ's own code
        assert az.psense(trace, var_names=["level_error"])["level_error"] > 0.1
    az.plot_ppc_dist(diagnostics.posterior_predictive(trace, 5), num_samples=5)
    diagnostics.plot_predictive(trace, draws=10)
    assert len(diagnostics.plot_residuals(trace).axes) > 2
    plt.close("all")


def test_loo_pit_is_uniform_only_under_the_right_noise():
    data = np.random.default_rng(0).normal(size=(100, 4))
    spreads = []
    for sd in (1, 0.5):
        with pm.Model(coords={"pixel": range(100)}):
            pm.Normal("y", pm.Normal("mean", 0, 2, dims="pixel")[:, None], sd, observed=data)
            trace = sample(draws=200, chains=2, random_seed=1, cores=1, progressbar=False)
        spreads.append(np.std(diagnostics.loo_pit(trace, random_seed=1)))
    assert spreads[0] == pytest.approx(12**-0.5, abs=0.025) and spreads[1] > 0.35
    diagnostics.plot_loo_pit(trace)
    shown = (
        diagnostics.plot_map(np.argwhere(np.ones((10, 10))), trace.posterior["mean"]).images[0].get_array()
    )
    assert np.corrcoef(shown.T.ravel(), data.mean(axis=1))[0, 1] > 0.95
    plt.close("all")
