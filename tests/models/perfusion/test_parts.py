import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, linalg, stats

from cardiobayes.imaging import PerfusionStudy
from cardiobayes.inference import step_plan
from cardiobayes.models import (
    KINETICS,
    ZOO,
    Rician,
    describe_priors,
    describe_zoo,
    fermi_hbm,
    neighbours,
    paper_priors,
    smooth_basis,
    two_compartment,
)
from cardiobayes.models.perfusion.quadrature import Quadrature


def bolus(t):
    return np.maximum(t - 6, 0) ** 3 * np.exp(-np.maximum(t - 6, 0) / 1.5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", KINETICS)
def test_the_convolution_matches_adaptive_quadrature(name, seed):
    rng, kinetics = np.random.default_rng(seed), KINETICS[name]
    times, delay = np.cumsum(rng.uniform(0.7, 0.9, 50)), rng.uniform(-1, 3)
    study = PerfusionStudy(
        np.zeros((1, 50)), times, bolus(times), times, np.zeros((1, 2), int), (1, 1), int(np.sum(times < 6))
    )
    values = {key: p.typical * np.exp(rng.normal(0, 0.3)) for key, p in kinetics.parameters.items()}
    quadrature = Quadrature.of(study)
    knots = kinetics.response(quadrature.lags, **values) @ quadrature.kernel(study.aif)[:-1]

    def exact(t):
        return integrate.quad(lambda s: kinetics.response(s, **values) * bolus(t - s), 0, max(t - 6, 0))[0]

    expected = np.array([exact(t - delay) for t in times])
    np.testing.assert_allclose(
        quadrature.at_frames(knots[None], times, delay)[0], expected, atol=2e-3 * expected.max()
    )


def test_two_compartment_solves_its_differential_equations():
    mbf, vp, ve, ps, haematocrit = 2.0, 0.07, 0.2, 0.8, 0.4
    flow, leak = mbf * 1.05 / 60 * (1 - haematocrit), ps / 60
    system = np.array(
        [[-(flow + leak) / vp, leak / ve], [leak / vp, -leak / ve]]
    )  # amounts in plasma and interstitium
    for lag in (0.0, 1.0, 20.0):
        expected = flow / (1 - haematocrit) * linalg.expm(system * lag)[:, 0].sum()
        assert two_compartment(haematocrit).response(lag, mbf, vp, ve, ps) == pytest.approx(expected)


def test_the_fermi_forms_agree_and_start_at_the_flow():
    lags, omega, lam = np.linspace(0, 30, 7), 4.0, 2.5
    amplitude = 3 * (1 + np.exp(-omega / lam))
    expected = 1.05 / 60 * amplitude / (1 + np.exp((lags - omega) / lam))
    np.testing.assert_allclose(KINETICS["fermi"].response(lags, 3, omega, lam), expected)
    half_time = lam * np.log(2 + np.exp(omega / lam))
    np.testing.assert_allclose(KINETICS["fermi-tail"].response(lags, 3, half_time, omega / lam, 0), expected)
    assert KINETICS["fermi-amplitude"].flow_of({"A": amplitude, "omega": omega, "lam": lam}) == pytest.approx(
        3
    )


def test_rician_is_scipys():
    values = np.array([0.3, 2.0, 9.0])
    np.testing.assert_allclose(
        pm.logp(Rician.dist(2.5, 1.5), values).eval(mode="FAST_COMPILE"),
        stats.rice.logpdf(values, 2.5 / 1.5, scale=1.5),
        rtol=1e-6,
    )
    draws = pm.draw(Rician.dist(2.5, 1.5, size=4000), random_seed=1, mode="FAST_COMPILE")
    assert stats.kstest(draws, stats.rice(2.5 / 1.5, scale=1.5).cdf).pvalue > 1e-3


def test_an_inner_pixel_has_4_or_12_neighbours_and_each_edge_counts_once():
    pixels = np.argwhere(np.ones((5, 5)))
    assert [np.sum(neighbours(pixels, order)[0] == 12) for order in (1, 2)] == [4, 12]
    assert neighbours(pixels)[0].shape == (2, 40)


def test_smooth_fields_have_unit_variance_and_no_mean_even_on_a_broken_wall(study):
    for pixels in (study.pixels, study.pixels[abs(study.pixels[:, 0] - study.pixels[:, 0].mean()) > 2]):
        basis = smooth_basis(pixels, 20)
        assert np.mean(np.sum(basis**2, axis=0)) == pytest.approx(1)
        np.testing.assert_allclose(basis.mean(axis=1), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"mbf_mean": pm.Normal.dist()}}, "Did you mean 'mbf_mu'.*Valid names: baseline, delay"),
        ({"priors": {"mbf_mu": 3.0}}, "must be an unnamed distribution"),
        ({"priors": {"mbf_mu": pm.Normal.dist(pm.Normal.dist())}}, "Name it inside a function"),
        ({"priors": {"mbf": lambda mean: pm.LogNormal.dist(mean)}}, "asks for 'mean', but gets mu, sigma"),
        ({"priors": {"mbf_sd": pm.HalfNormal.dist(), "mbf_variance": pm.HalfNormal.dist()}}, "not both"),
        ({"T_Fermi": pm.HalfNormal.dist()}, "T_Fermi cannot be random"),
        ({"T_Fermi": 0}, "T_Fermi must be positive"),
        ({"kinetics": "tofts"}, "choose from fermi"),
        ({"likelihood": "rice"}, "choose from normal"),
    ],
)
def test_a_wrong_edit_is_refused_by_name(tiny, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fermi_hbm(tiny, **options)


def test_what_lacks_a_normalising_constant_is_refused_when_sampled(tiny):
    model = fermi_hbm(tiny)
    with pytest.raises(ValueError, match="T_Fermi cannot be random"):
        step_plan(pm.do(model, {"T_Fermi": pt.exp(model["delay"])}))
    with pytest.raises(ValueError, match="prior of label cannot have a random parameter"):
        step_plan(fermi_hbm(tiny, priors={"label": lambda: pm.Bernoulli.dist(pm.Beta("share", 2, 2))}))


def test_priors_are_described_as_resolved(tiny):
    described = describe_priors(
        fermi_hbm(tiny, priors=paper_priors("fermi-amplitude"), kinetics="fermi-amplitude", T_k=0.1)
    )
    assert (described["A_variance"], described["T_k"]) == ("InverseGamma(0.1, 0.1)", "0.1")


def test_the_zoo_lists_each_model_with_its_graph():
    text = describe_zoo()
    assert all(name in text and entry.constructor in text for name, entry in ZOO.items())
    assert text.count("signal ~ Normal") == len(ZOO)
