"""The joint move and the sweep's rhythm, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

from cardiobayes.inference import PerfusionStep, sample
from cardiobayes.inference.graph import stable
from cardiobayes.inference.steps import carried_hmc, retry, tuning

NOISE = 0.5


def hierarchy(data):
    with pm.Model(coords={"pixel": range(len(data))}) as model:
        level = pm.Normal("level", pm.Normal("mu", 0, 1), pm.HalfNormal("sd", 1), dims="pixel")
        pm.Normal("signal", level, NOISE, observed=data, dims="pixel")
    return model


def exact_means(data):
    """Of log sd, mu and the first pixel, by quadrature."""
    sd, mu = np.meshgrid(np.exp(np.linspace(-9, 2, 300)), np.linspace(-1.5, 1.5, 200))
    evidence = stats.norm.logpdf(data[:, None, None], mu, np.hypot(sd, NOISE)).sum(axis=0)
    weights = softmax(evidence - mu**2 / 2 - sd**2 / 2 + np.log(sd))
    first = mu + (data[0] - mu) * sd**2 / (sd**2 + NOISE**2)
    return [np.sum(weights * value) for value in (np.log(sd), mu, first)]


def sampled(data):
    posterior = sample(hierarchy(data), 800, random_seed=1, cores=1, progressbar=False).posterior
    return np.stack([np.log(posterior["sd"]), posterior["mu"], posterior["level"][..., 0]], axis=-1)


def test_sweeps_that_move_only_the_pixels_keep_the_posterior(z_scores):
    data = np.random.default_rng(0).normal(0.3, 1.2, 120)
    assert PerfusionStep(hierarchy(data)).period > 1
    assert z_scores(sampled(data), mean=exact_means(data)).max() < 4


def test_a_spread_that_the_data_barely_see_is_sampled_exactly(z_scores):
    data = np.random.default_rng(1).normal(0.3, NOISE, 40)
    assert z_scores(sampled(data), mean=exact_means(data)).max() < 4


def test_retrying_failed_trajectories_keeps_the_posterior(z_scores, monkeypatch):
    monkeypatch.setattr(retry, "BAD_CHANCE", 0.9)
    monkeypatch.setattr(carried_hmc, "StepSize", lambda _: tuning.StepSize(1.5))
    monkeypatch.setattr(tuning.StepSize, "learn", lambda *_: None)
    data = np.random.default_rng(1).normal(0.3, NOISE, 40)
    assert z_scores(sampled(data), mean=exact_means(data)).max() < 4


def test_a_field_under_a_learnt_scale_is_sampled_exactly(z_scores):
    rng = np.random.default_rng(2)
    basis, data = rng.normal(size=(30, 20)) / 4, rng.normal(0, 0.7, 30)
    with pm.Model(coords={"pixel": range(30)}) as model:
        field = pm.HalfNormal("sd", 1) * pm.math.dot(basis, pm.Normal("weights", shape=20))
        pm.Normal("signal", field + pm.Normal("own", 0, 0.3, dims="pixel"), 0.4, observed=data, dims="pixel")
    sds = np.exp(np.linspace(-8, 2, 200))
    evidence = [
        stats.multivariate_normal.logpdf(data, cov=sd**2 * basis @ basis.T + np.eye(30) / 4) for sd in sds
    ]
    exact = softmax(evidence - sds**2 / 2 + np.log(sds)) @ sds
    draws = sample(model, 600, random_seed=1, cores=1, progressbar=False).posterior["sd"].values
    assert z_scores(draws, mean=exact) < 4


def test_a_mixture_prior_is_sampled_exactly_in_pixels_with_two_modes(z_scores):
    data, centres = np.linspace(-0.4, 0.4, 20), np.array([-1.0, 1.0])
    with pm.Model(coords={"pixel": range(20)}) as model:
        level = pm.NormalMixture("level", [0.3, 0.7], centres, 0.15, dims="pixel")
        pm.Normal("signal", level, NOISE, observed=data, dims="pixel")
    evidence = stats.norm.logpdf(data[:, None], centres, np.hypot(0.15, NOISE))
    exact = softmax(evidence + np.log([0.3, 0.7]), axis=1)[:, 1]
    draws = sample(model, 1000, random_seed=1, cores=1, progressbar=False).posterior["level"].values
    assert z_scores(draws > 0, mean=exact).max() < 4


def test_a_scale_above_each_pixels_own_is_sampled_exactly(z_scores):
    data = 2 * np.random.default_rng(4).standard_t(3, 40)
    with pm.Model(coords={"pixel": range(40)}) as model:
        spread = pm.LogNormal("sd", 0, 1) * pm.LogNormal("own", 0, 1, dims="pixel")
        pm.Normal("signal", pm.Normal("level", 0, spread, dims="pixel"), NOISE, observed=data, dims="pixel")
    logs = np.linspace(-6, 6, 200)
    fits = stats.norm.pdf(data[:, None, None], 0, np.hypot(np.exp(logs[:, None] + logs), NOISE))
    exact = softmax(np.log(fits @ stats.norm.pdf(logs)).sum(axis=0) - logs**2 / 2) @ logs
    draws = sample(model, 400, random_seed=1, cores=1, progressbar=False).posterior["sd"].values
    assert z_scores(np.log(draws), mean=exact) < 4


@pytest.mark.parametrize("is_masked", [True, False])
def test_a_tail_is_reached_where_an_unused_branch_overflows(z_scores, monkeypatch, is_masked):
    """Unmasked, the truncated normal's gradient is NaN once `mu` is about 8 sds past the bound."""
    if not is_masked:
        monkeypatch.setattr(stable, "_one_branch", lambda _: None)
    with pm.Model(coords={"pixel": range(3)}) as model:
        level = pm.TruncatedNormal("level", pm.Normal("mu", 9, 1), 1, lower=-3, upper=0, dims="pixel")
        pm.Normal("signal", level, 100, observed=np.zeros(3), dims="pixel")  # so mu keeps its prior
    draws = sample(model, 300, random_seed=1, cores=1, progressbar=False).posterior["mu"].values
    assert z_scores(draws > 9, mean=0.5) < 4
    target = PerfusionStep(model).target
    assert np.isfinite(target.gradient(target.density.start)[1]).all() == is_masked


def test_perfusion_step_takes_a_model_without_pixel_variables(z_scores):
    data = np.array([0.2, 0.6, 9.0])
    with pm.Model(coords={"pixel": range(3)}) as model:
        pm.Normal("signal", pm.Normal("mu"), 1, observed=data, dims="pixel")
    step = PerfusionStep(model, sweeps=2, held_out=data > 1)
    options = {"cores": 1, "progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    trace = pm.sample(300, tune=20, chains=2, model=model, step=step, random_seed=1, **options)
    draws = trace.posterior["mu"].values
    assert z_scores(draws, mean=0.8 / 3) < 4 and z_scores((draws - 0.8 / 3) ** 2, mean=1 / 3) < 4


def test_correlated_pixel_variables_are_sampled_exactly(z_scores):
    data = np.random.default_rng(3).multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 25)
    with pm.Model(coords={"pixel": range(25), "part": range(2)}) as model:
        correlation = pm.Uniform("correlation", -0.9, 0.9)
        pair = pm.MvNormal("pair", [0, 0], np.eye(2) + correlation * (1 - np.eye(2)), dims=("pixel", "part"))
        pm.Normal("signal", pair, NOISE, observed=data, dims=("pixel", "part"))
    grid, variance = np.linspace(-0.9, 0.9, 301), 1 + NOISE**2
    evidence = [
        stats.multivariate_normal.logpdf(data, cov=[[variance, r], [r, variance]]).sum() for r in grid
    ]
    draws = sample(model, 300, random_seed=1, cores=1, progressbar=False).posterior["correlation"].values
    assert z_scores(draws, mean=softmax(evidence) @ grid) < 4
