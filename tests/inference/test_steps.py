"""The public steps, alone and beside PyMC's, on models that are not all cardiac."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import digamma, softmax

from cardiobayes.inference import (
    Conjugate,
    JointHMC,
    LabelGibbs,
    PerfusionStep,
    PixelMetropolis,
    RegionFlip,
    sample,
)
from cardiobayes.models import fermi_hbm, fermi_hbm_nonspatial, label_mrf

IMAGE = np.array([[0.9, 0.4, -0.2], [1.1, 0.1, -0.8], [0.3, -0.5, -0.6]])
UNCOMPILED = {"mode": "FAST_COMPILE"}


def run(model, steps, draws, **options):
    options = {"tune": 150, "chains": 2, "random_seed": 1, "compile_kwargs": UNCOMPILED} | options
    quiet = {"cores": 1, "quiet": True, "compute_convergence_checks": False}
    return pm.sample(draws, model=model, step=steps, **options, **quiet).posterior


def ising(gain):
    with pm.Model() as model:
        spin = 2 * pm.Bernoulli("label", 0.5, shape=IMAGE.shape) - 1
        pm.Potential("ising", 0.35 * ((spin[1:] * spin[:-1]).sum() + (spin[:, 1:] * spin[:, :-1]).sum()))
        pm.Normal("image", gain() * spin, 1, observed=IMAGE)
    return model


def enumerated(gains, log_prior):
    """The labels' and the gain's posterior means."""
    labels = np.reshape(list(product([0, 1], repeat=9)), (-1, 3, 3))
    spin = 2 * labels - 1
    pairs = (spin[:, 1:] * spin[:, :-1]).sum((1, 2)) + (spin[:, :, 1:] * spin[:, :, :-1]).sum((1, 2))
    misfit = ((IMAGE - gains[:, None, None, None] * spin) ** 2).sum((2, 3))
    weights = softmax(0.35 * pairs - misfit / 2 + log_prior[:, None])
    return np.tensordot(weights.sum(axis=0), labels, 1), weights.sum(axis=1) @ gains


@pytest.mark.parametrize("partner", [pm.NUTS, JointHMC, None])
def test_labels_and_a_gain_match_enumeration(z_scores, partner):
    model, gains = ising(lambda: pm.Normal("gain", 0.8, 0.3)), np.linspace(-1, 2.5, 141)
    if partner:
        posterior = run(
            model, [LabelGibbs([model["label"]], model=model), partner([model["gain"]], model=model)], 800
        )
    else:
        posterior = sample(model, 400, random_seed=1, cores=1, progressbar=False).posterior
    labels, gain = enumerated(gains, stats.norm.logpdf(gains, 0.8, 0.3))
    assert z_scores(posterior["label"].values, mean=labels).max() < 4
    assert z_scores(posterior["gain"].values, mean=gain) < 4


@pytest.mark.parametrize(("step", "backend"), [(RegionFlip, "tape"), (LabelGibbs, "pytensor")])
def test_a_label_step_alone_matches_enumeration(z_scores, step, backend):
    model = ising(lambda: 0.8)
    posterior = run(model, step([model["label"]], model=model, backend=backend), 1000)
    assert z_scores(posterior["label"].values, mean=enumerated(np.array([0.8]), np.zeros(1))[0]).max() < 4


def test_pixel_metropolis_samples_groups_of_counts(z_scores):
    group, counts = np.array([0, 0, 1, 2, 2, 2]), np.array([3, 5, 0, 9, 12, 7])
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 0.5, shape=3)[group], observed=counts)
    draws = np.log(run(model, PixelMetropolis([model["rate"]], model=model), 1000)["rate"].values)
    exact = digamma(2 + np.bincount(group, counts)) - np.log(0.5 + np.bincount(group))
    assert z_scores(draws, mean=exact).max() < 4


def test_the_three_named_steps_alone_match_sample_on_the_papers_model(tiny, z_scores):
    centres = {"mbf": 0.8, "omega": 1.1, "lam": 1.4}
    priors = {f"{name}_variance": pm.InverseGamma.dist(12, 0.6) for name in centres}
    priors |= {f"{name}_mu": pm.Normal.dist(centre, 0.15) for name, centre in centres.items()}
    with fermi_hbm(tiny, priors=priors | {"delay": pm.Normal.dist(1.8, 0.15)}, T_k=6.0) as model:
        steps = [
            LabelGibbs([model["label"]]),
            PixelMetropolis([model[name] for name in (*centres, "baseline", "delay")]),
            Conjugate([model[name] for name in (*priors, "noise_variance")]),
        ]
    ours, fast = (
        run(model, steps, 1200),
        sample(model, 400, random_seed=1, cores=1, progressbar=False).posterior,
    )
    for rv in model.free_RVs:
        assert z_scores(ours[rv.name].values, fast[rv.name].values).max() < 4.5, rv.name


def test_the_whole_sweep_combines_with_nuts(z_scores):
    data = np.array([0.2, 1.4, -0.3, 0.9])
    with pm.Model(coords={"pixel": range(4)}) as model:
        level = pm.Normal("level", mu := pm.Normal("mu"), 1, dims="pixel")
        pm.Normal("signal", level, 1, observed=data, dims="pixel")
        nuts = pm.NUTS([mu], compile_kwargs=UNCOMPILED)
        for step in (PerfusionStep(), PerfusionStep(vars=[level])):
            assert z_scores(run(model, [step, nuts], 250, tune=60)["mu"].values, mean=data.sum() / 6) < 4


@pytest.mark.parametrize(
    ("step", "name", "message"),
    [(Conjugate, "delay", "no conjugate form"), (LabelGibbs, "mbf", "Bernoulli or Categorical")],
)
def test_a_step_refuses_a_variable_that_it_cannot_sample(tiny, step, name, message):
    with fermi_hbm_nonspatial(tiny) as model, pytest.raises(ValueError, match=message):
        step([model[name]])


def test_a_random_class_probability_under_the_label_mrf_is_refused_by_any_name():
    with pm.Model(coords={"pixel": range(4)}):
        zone = pm.Bernoulli("zone", pm.Beta("share", 1, 1), dims="pixel")
        label_mrf(zone, np.argwhere(np.ones((2, 2))), T_k=2.0)
        with pytest.raises(ValueError, match="normalising constant"):
            LabelGibbs([zone])


def test_chains_stuck_in_different_classes_are_reported_without_any_flow(caplog):
    with pm.Model(coords={"pixel": range(30)}) as model:
        zone = pm.Categorical("zone", np.ones(3) / 3, dims="pixel")
        pm.Potential("one_class", -50 * pt.neq(zone, zone[0]).any())
    starts = [{"zone": np.full(30, label)} for label in range(3)]
    trace = sample(model, 30, chains=3, initvals=starts, random_seed=1, cores=1, progressbar=False)
    assert not trace.posterior.attrs["converged"] and "disagree about zone" in caplog.text


def test_a_preview_is_exact_for_a_gaussian_and_its_weights_expose_a_funnel(z_scores):
    def preview(spread):
        with pm.Model():
            pm.Normal("y", pm.Normal("x", 0, spread(), shape=30), 1, observed=np.ones(30))
            return sample(method="laplace", random_seed=1, progressbar=False).posterior

    gaussian, funnel = preview(lambda: 1), preview(lambda: pm.LogNormal("sd", -2, 2))
    assert z_scores(gaussian["x"].values, mean=0.5).max() < 4.5 and not gaussian.attrs["converged"]
    assert gaussian.attrs["importance_ess"] > 195 and funnel.attrs["importance_ess"] < 100
