"""The default model: its density against closed forms, and its answers against simulated truth."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats

from cardiobayes.diagnostics import lesion_probability, misclassified
from cardiobayes.imaging import load_perfusion
from cardiobayes.inference import fit_least_squares, mixture_labels, open_and_close, sample, sample_prior
from cardiobayes.inference.graph.density import Density
from cardiobayes.models import (
    Lesion,
    fermi_lesion,
    find_lesions,
    origin_of,
    simulate_perfusion,
    simulate_scanner,
)
from cardiobayes.models.perfusion.excursion import LEAST_AREA_MM2, prior_probability
from cardiobayes.models.perfusion.parts import fitted_signal

QUIET = {"random_seed": 1, "cores": 1, "progressbar": False}


def short_fit(study, **options):
    return sample(fermi_lesion(study, **options), 100, chains=1, **QUIET)


def pattern_of(trace):
    flow = trace.posterior["mbf"].values.reshape(-1, trace.posterior.sizes["pixel"])
    return flow / flow.mean(axis=1, keepdims=True)


def test_it_converges_on_a_lesion_and_beats_least_squares(phantom, study):
    trace, (truth, lesion) = sample(fermi_lesion(study), **QUIET), phantom.truth(study)
    posterior, least_squares = trace.posterior, fit_least_squares(study)
    assert posterior.attrs["converged"] and posterior.attrs["lesion_prior_probability"] == 0.5
    is_border = ndimage.binary_dilation(phantom.lesion) & ndimage.binary_dilation(
        phantom.wall & ~phantom.lesion
    )
    is_wrong = (lesion_probability(trace).values > 0.5) != lesion
    assert is_border[tuple(study.pixels.T)][is_wrong].all() and is_wrong.sum() < 0.15 * lesion.sum()
    assert posterior["lesion_present"].mean() > 0.992 - 4 * 0.004  # a long run's, less Monte Carlo error
    assert 0.35 < posterior["lesion_depth"].mean() < 0.5  # 0.45 in truth; the field rounds off a sharp border
    assert posterior["lesion_burden"].std() > 0
    errors = [
        abs(each / each.mean() * truth.mean() / truth - 1).mean()
        for each in (pattern_of(trace).mean(axis=0), least_squares)
    ]
    assert errors[0] < errors[1]
    baseline = open_and_close(study, mixture_labels(least_squares))
    assert misclassified(baseline, lesion) < lesion.sum()  # what finding nothing would score


def test_its_intervals_are_neither_too_narrow_nor_too_wide():
    """On scanner-like hearts of all three families, which it does not assume."""
    patterns, levels = [], []
    for seed in range(6):
        family = ("fermi", "two-compartment", "distributed")[seed % 3]
        phantom = simulate_scanner(
            900 + seed, deficit=0.45 * (seed % 2), kinetics=family, pixels=350, frames=36
        )
        trace, truth = short_fit(study := phantom.study()), phantom.truth(study)[0]
        pattern, level = np.log(pattern_of(trace)), np.log(trace.posterior["mbf"].mean("pixel").values)
        patterns.append((pattern.mean(axis=0) - np.log(truth / truth.mean())) / pattern.std(axis=0))
        levels.append((level.mean() - np.log(truth.mean())) / level.std())
        assert seed % 2 or (lesion_probability(trace) > 0.5).mean() <= 0.005

    def is_calibrated(scores):
        return 0.8 <= np.mean(abs(scores) < stats.norm.ppf(0.95)) <= 0.97

    scores = np.concatenate(patterns)
    assert is_calibrated(scores) and not is_calibrated(scores * 2) and not is_calibrated(scores / 2)
    assert stats.chi2.ppf(0.005, 6) < np.sum(np.square(levels)) < stats.chi2.ppf(0.995, 6)


@pytest.mark.parametrize(
    "conditions",
    [
        {"lesions": [Lesion(width=30, deficit=-0.6)]},
        {"lesions": [], "flow": 0.8, "edge_blood": 0.3, "bad_frame": 16},
        {"lesions": [], "blur": 0.6},
    ],
    ids=["bright patch", "low, with artefacts", "edges mixed with lung and blood"],
)
def test_it_finds_no_lesion_where_there_is_none(conditions):
    trace = short_fit(simulate_perfusion(7, pixels=300, frames=40, **conditions).study())
    assert trace.posterior["lesion_present"].mean() < 0.5 and lesion_probability(trace).max() < 0.5


def test_interpolating_the_images_changes_neither_the_finding_nor_the_intervals():
    phantom = simulate_perfusion(2, pixels=200, frames=30, k_space=0.8, lesions=[Lesion(width=90, fade=25)])
    fine = ndimage.zoom(phantom.series, (2, 2, 1), grid_mode=True, mode="nearest")
    masks = [np.kron(mask, np.ones((2, 2))) > 0 for mask in (phantom.myocardium, phantom.blood_pool)]
    doubled = load_perfusion(
        fine, *masks, times=phantom.times, axes="xyt", linear=True, spacing_mm=phantom.pixel_size / 2
    )
    fits = [short_fit(phantom.study()), short_fit(doubled)]
    burdens = [float(trace.posterior["lesion_burden"].mean()) for trace in fits]
    assert (
        burdens[1] == pytest.approx(burdens[0], abs=float(fits[0].posterior["lesion_burden"].std()))
        and burdens[0] > 0.15
    )
    widths = [pattern_of(trace).std(axis=0).mean() for trace in fits]
    assert widths[1] == pytest.approx(widths[0], rel=0.3)  # taking the pixels as independent would halve it


def test_the_likelihood_is_the_normal_whose_noise_it_draws(tiny):
    model = fermi_lesion(tiny)
    density, noise, size = Density(model), origin_of(model).noise, tiny.signal.size
    units = np.eye(size).reshape(size, *tiny.signal.shape)
    root = np.reshape([*noise.colour(units * noise.sd)], (size, size)).T
    state = density.start + np.append(np.random.default_rng(0).normal(0, 0.01, len(density.start) - 1), 0)
    outputs = [
        density.logps[model["signal"]],
        *model.replace_rvs_by_values([fitted_signal(model), model["noise_variance"]]),
    ]
    (program := density.program(outputs))(state)
    logp, fitted, variance = program.parts
    expected = stats.multivariate_normal(fitted.ravel(), variance * root @ root.T)
    assert logp.sum() == pytest.approx(expected.logpdf(model["curves"].get_value().ravel()), rel=1e-7)


@pytest.mark.parametrize(
    ("pixels", "chance", "priors"),
    [(40, 0.5, {}), (120, 0.2, {"mbf_field_sd": pm.Gamma.dist(mu=0.15, sigma=0.03)})],
)
def test_the_prior_probability_of_a_lesion_is_the_users(pixels, chance, priors, z_scores):
    study = simulate_perfusion(1, pixels=pixels, frames=20).study()
    model = fermi_lesion(study, lesion_probability=chance, priors=priors)
    present = sample_prior(model, 500, sweeps=1, chains=2, var_names=["lesion_present"], **QUIET)
    assert z_scores(present["lesion_present"].values, mean=chance, mean_error=0.015) < 4
    assert prior_probability(model) == chance
    assert prior_probability(pm.do(model, {"mbf_field_sd": np.float64(0.02)})) < chance / 4


def test_an_edited_prior_moves_the_posterior(study):
    trace = short_fit(study, priors={"mbf_mu": pm.Normal.dist(np.log(2.2), 0.005)}, lesion_deficit=0.7)
    assert float(trace.posterior["mbf_mu"].mean()) == pytest.approx(np.log(2.2), abs=0.01)
    assert trace.posterior["lesion_present"].mean() < 0.1


def log_student(mu, sigma):
    def exponentiated(mu, sigma, size):
        return pm.math.exp(pm.StudentT.dist(4, mu=mu, sigma=sigma, size=size))

    return pm.CustomDist.dist(mu, sigma, dist=exponentiated)


def test_each_pixels_flow_can_have_heavy_tails(study, tiny, z_scores):
    model = fermi_lesion(study, priors={"mbf": log_student, "mbf_mu": pm.Flat.dist()})
    assert sample(model, **QUIET).posterior.attrs["converged"]
    model = fermi_lesion(tiny, priors={"mbf": log_student})
    scatter = np.log(sample_prior(model, 400, sweeps=1, chains=2, **QUIET)["mbf_scatter"].values)
    assert z_scores((abs(scatter) > 2).mean(axis=2), mean=2 * stats.t.sf(2, 4)) < 4


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"mbf": pm.LogNormal.dist(1, 1)}, "function of mu and sigma"),
        ({"mbf": lambda mu, sigma: pm.Gamma.dist(mu=np.e**mu, sigma=sigma)}, "function of mu and sigma"),
        ({"mbf_field_sd": pm.HalfFlat.dist()}, "proper distributions"),
    ],
)
def test_a_prior_that_it_cannot_follow_is_refused(tiny, priors, message):
    with pytest.raises(ValueError, match=message):
        fermi_lesion(tiny, priors=priors)


def test_a_preview_is_close_to_the_posterior(study):
    model = fermi_lesion(study)
    quick, full = (pattern_of(sample(model, method=method, **QUIET)) for method in ("laplace", "mcmc"))
    assert np.sqrt(np.mean(((quick.mean(axis=0) - full.mean(axis=0)) / full.std(axis=0)) ** 2)) < 0.2
    assert np.median(quick.std(axis=0) / full.std(axis=0)) == pytest.approx(1, abs=0.1)


def test_a_flow_that_no_heart_has_is_withheld(study):
    posterior = short_fit(replace(study, aif=study.aif / 4)).posterior
    assert (
        posterior.attrs["mbf_unit"] == "relative" and "no living heart" in posterior.attrs["relative_because"]
    )
    assert float(posterior["mbf"].median()) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("option", [{"lesion_probability": 1}, {"lesion_deficit": 25}])
def test_a_share_outside_0_to_1_is_refused(tiny, option):
    with pytest.raises(ValueError, match="between 0 and 1"):
        fermi_lesion(tiny, **option)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 1000), st.floats(0.05, 0.5))
def test_lesions_are_large_low_regions_whatever_the_level(study, seed, deficit):
    image = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(study.shape), 2)
    flow = np.exp(0.3 * image / image.std())[tuple(study.pixels.T)]
    lesion = find_lesions(flow, study, deficit)
    is_low = flow <= (1 - deficit) * np.quantile(flow, 0.7, method="nearest")
    regions = ndimage.label(study.to_image(is_low), np.ones((3, 3)))[0][tuple(study.pixels.T)]
    is_large = np.bincount(regions) * np.prod(study.spacing_mm) >= LEAST_AREA_MM2
    np.testing.assert_array_equal(lesion, is_low & is_large[regions])
    np.testing.assert_array_equal(find_lesions(np.array([flow, 4 * flow]), study, deficit), [lesion, lesion])
