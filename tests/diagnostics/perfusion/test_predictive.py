import numpy as np
import pytest

from cardiobayes import diagnostics
from cardiobayes.inference import sample
from cardiobayes.inference.draws import model_of
from cardiobayes.models import fermi_hbm, neighbours, origin_of


def lag_one(residuals):
    return np.mean(residuals[..., 1:] * residuals[..., :-1]) / np.mean(residuals**2)


def test_replicates_have_the_datas_noise_and_its_correlation(correlated_fit):
    fitted, signal = (correlated_fit["curves"][name].values for name in ("fitted", "signal"))
    noise = diagnostics.posterior_predictive(correlated_fit, 10, random_seed=1).values - fitted
    assert noise.std() == pytest.approx((signal - fitted).std(), rel=0.15)
    assert lag_one(noise) == pytest.approx(lag_one(signal - fitted), abs=0.08) and lag_one(noise) > 0.52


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
    assert draws["signal"].shape == (100, 6, 30)
    assert np.mean(draws["label"].values[:, left] == draws["label"].values[:, right]) > 0.85  # 0.5 without it
