from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import logsumexp

from cardiobayes.diagnostics import block_cross_validation, compare, loo, temperature_grid, waic
from cardiobayes.diagnostics.perfusion import psis
from cardiobayes.inference import sample
from cardiobayes.models import KINETICS, fermi_hbm, fermi_hbm_nonspatial, origin_of
from cardiobayes.models.perfusion.quadrature import Quadrature

QUICK = {"random_seed": 1, "cores": 1, "progressbar": False}


@pytest.fixture(scope="module")
def log_likelihood(study, hbm_fit):
    """(draw, pixel, frame), with NumPy and SciPy."""
    model, trace = hbm_fit
    scale, quadrature = origin_of(model).scale, Quadrature.of(study)
    draws, knots = az.extract(trace).transpose("sample", ...), quadrature.kernel(study.aif / scale)[:-1]
    responses = KINETICS["fermi"].response(
        quadrature.lags, *(draws[n].values[..., None].astype(float) for n in ("mbf", "omega", "lam"))
    )
    curves = responses @ np.array(
        [quadrature.at_frames(knots, study.times, delay) for delay in draws["delay"].values]
    )
    return stats.norm.logpdf(
        study.signal / scale,
        curves + draws["baseline"].values[..., None],
        draws["noise_variance"].values[..., None] ** 0.5,
    )


def test_waic_matches_a_direct_calculation(hbm_fit, log_likelihood):
    penalty = log_likelihood.var(axis=0, ddof=1)
    expected = logsumexp(log_likelihood, axis=0) - np.log(len(log_likelihood)) - penalty
    result = waic(hbm_fit[1])
    np.testing.assert_allclose(result.elpd_i, expected, atol=1e-4)
    assert result.p == pytest.approx(penalty.sum(), rel=1e-4)
    assert result.se == pytest.approx(expected.sum(axis=1).std() * len(expected) ** 0.5, rel=1e-4)
    ratios = np.exp(log_likelihood - expected - penalty)
    influence = (ratios - (log_likelihood - log_likelihood.mean(axis=0)) ** 2).sum(axis=(1, 2))
    by_chain = influence.reshape(hbm_fit[1]["posterior"].sizes["chain"], -1).mean(axis=1)
    assert result.mc_error == pytest.approx(stats.sem(by_chain), rel=1e-2)
    assert loo(hbm_fit[1]).elpd == pytest.approx(result.elpd, abs=0.05 * result.p)


def test_psis_is_arvizs(monkeypatch):
    monkeypatch.setattr(psis, "PART", 16)
    values = stats.t.logpdf(np.random.default_rng(0).normal(1, np.linspace(0.1, 2, 40), (1000, 40)), 9)
    expected, shapes, _ = array_stats.loo(values.T[:, None], r_eff=1.0)
    elpd, shape = psis.psis_loo(values, *values.shape)
    np.testing.assert_allclose(elpd, expected, atol=1e-4)
    np.testing.assert_allclose(shape, shapes, atol=1e-2)


def test_a_reopened_trace_needs_its_model_and_ignores_later_set_data(study, hbm_fit, tmp_path):
    hbm_fit[1].to_netcdf(tmp_path / "fit.nc")
    reopened = xr.load_datatree(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="pass its model"):
        waic(reopened)
    model = fermi_hbm(study)
    pm.set_data({"curves": 2 * model["curves"].get_value()}, model)
    assert waic(reopened, model).elpd == pytest.approx(waic(hbm_fit[1]).elpd)


def test_comparison_picks_the_generating_kinetics_and_calls_a_rerun_a_tie(study, hbm_fit):
    fits = {
        "fermi": waic(hbm_fit[1]),
        "again": waic(sample(fermi_hbm(study), 100, **QUICK | {"random_seed": 2})),
    }
    fits["tofts"] = waic(sample(fermi_hbm(study, kinetics="extended-tofts"), 40, **QUICK))
    assert compare(fits)["verdict"].to_dict() == {"fermi": "tie", "again": "tie", "tofts": "worse"}
    assert az.compare(fits).index[-1] == "tofts"


def test_fits_of_different_data_are_refused(tiny):
    fits = [
        sample(fermi_hbm_nonspatial(s), 30, chains=2, **QUICK)
        for s in (tiny, replace(tiny, signal=tiny.signal[::-1]))
    ]
    with pytest.raises(ValueError, match="different data"):
        compare(dict(enumerate(fits)))


def test_held_out_pixels_favour_a_spatial_prior_and_do_not_see_their_own_data(study, phantom):
    options = {"blocks": 30, "folds": 2, "draws": 60, "chains": 2, "cores": 1, "random_seed": 1}
    scores = {
        build.__name__: block_cross_validation(build(study), **options)
        for build in (fermi_hbm, fermi_hbm_nonspatial)
    }
    assert compare(scores).index[0] == "fermi_hbm"
    lesion = phantom.truth(study)[1]
    blind = (
        sample(fermi_hbm_nonspatial(study), 40, chains=2, held_out=lesion, **QUICK).posterior["mbf"].values
    )
    assert blind[..., lesion].mean() == pytest.approx(blind[..., ~lesion].mean(), rel=0.05)


def test_the_grid_has_a_row_for_each_pair(tiny):
    table = temperature_grid(tiny, [1, 4], [10], draws=30, random_seed=1, cores=1)
    assert sorted(table.index) == [(1, 10), (4, 10)]
    assert table["difference"].iloc[0] == 0 and (table["waic"] == -2 * table["elpd"]).all()
