"""Edited models against nutpie's NUTS, which shares no move and no graph analysis with our step."""

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import pytest
from nutpie.compiled_pyfunc import from_pyfunc

from cardiobayes.inference import sample, step_plan
from cardiobayes.inference.graph.stable import stabilised
from cardiobayes.inference.tape import Program, Reference, Translator, unflatten
from cardiobayes.models import Kinetics, Parameter, Rician, fermi_hbm_unlabeled, flow_mrf, perfusion_model

# Informative spreads keep the funnels mild enough for NUTS to be a trustworthy reference.
PRIORS = {f"{name}_variance": pm.InverseGamma.dist(12, 0.6) for name in ("mbf", "omega", "lam")}
# Six pixels say little about the shape. Its long, bent valley would need far longer chains from both samplers.
PRIORS |= {"omega_mu": pm.Normal.dist(1.1, 0.12), "delay": pm.Normal.dist(1.8, 0.15)}
ONE_COMPARTMENT = Kinetics(
    "one-compartment",
    {"mbf": Parameter(2.0, unit="mL/min/g"), "lam": Parameter(10.0, unit="s")},
    lambda lag, mbf, lam: mbf * 1.05 / 60 * pt.exp(-lag / lam),
)


def edited(study, priors=None, drop=None, **options):
    kept = {name: prior for name, prior in PRIORS.items() if not (drop and name.startswith(drop))}
    return fermi_hbm_unlabeled(study, priors=kept | (priors or {}), **{"T_Fermi": 2.0} | options)


def with_potential(study):
    with edited(study) as model:
        pm.Potential("known_mean", -(((model["mbf"].mean() - 2.2) / 0.15) ** 2) / 2)
    return model


def with_extra_variable(study):
    with edited(study) as model:
        pm.Normal(
            "pet", pm.Normal("pet_bias", 0, 0.1) + model["mbf"], 0.4, observed=np.full(6, 2.0), dims="pixel"
        )
    return model


def with_new_data(study):
    with edited(study) as model:
        curves = model["curves"].get_value()
        pm.set_data({"curves": curves[:, :1] + 0.7 * (curves - curves[:, :1]), "T_Fermi": 0.5})
    return model


def from_parts(study):
    with perfusion_model(study) as parts:
        mbf = pm.Uniform("mbf", 0.5, 2.8, dims="pixel")
        flow_mrf(mbf, study.pixels, 1.0, order=2)
        shape = {
            "omega": pm.Gamma("omega", mu=5, sigma=1),
            "lam": pm.LogNormal("lam", 1.3, 0.3, dims="pixel"),
        }
        parts.observe(parts.enhancement({"mbf": mbf, **shape}, pm.Normal("delay", 1.5, 0.3, dims="pixel")))
    return parts.model


def with_car_field(study):
    def prior(mu, sigma):
        adjacency = 1.0 * (abs(study.pixels[:, None] - study.pixels).sum(axis=2) == 1)
        field = pm.CAR("field", np.full(6, 0.5), adjacency, 0.9, pm.Gamma("tau", 8, 1), dims="pixel")
        return pm.LogNormal.dist(mu + field, sigma)

    return edited(study, {"mbf": prior})


def log_student(mu, sigma):
    def exponentiated(mu, sigma, size):
        return pt.exp(pm.StudentT.dist(4, mu=mu, sigma=sigma / 4, size=size))

    return pm.CustomDist.dist(mu, sigma, dist=exponentiated)


def hyperhyperprior():
    return pm.InverseGamma.dist(12, pm.LogNormal("rate", np.log(2.5), 0.2))


# Each edit, and a quantity that it must change.
EDITS = {
    "student-t hyperprior": (
        lambda s: edited(s, {"mbf_mu": pm.StudentT.dist(8, mu=0.4, sigma=0.08)}),
        "mbf_mu",
    ),
    "half-normal spread": (
        lambda s: edited(
            s, {"mbf_sd": pm.Truncated.dist(pm.HalfNormal.dist(0.05), lower=0.07)}, "mbf_variance"
        ),
        "roughness",
    ),
    "gamma pixels": (
        lambda s: edited(
            s, {"lam": lambda mu, sigma: pm.Gamma.dist(mu=pt.exp(mu), sigma=sigma * pt.exp(mu) / 2)}
        ),
        "lam_spread",
    ),
    "hyperhyperprior": (lambda s: edited(s, {"mbf_variance": hyperhyperprior}), "mbf_variance"),
    "shared noise": (lambda s: edited(s, shared_noise=True), "noise_spread"),
    "half-normal noise": (lambda s: edited(s, {"noise_sd": pm.HalfNormal.dist(0.25)}), "noise"),
    "student-t likelihood": (lambda s: edited(s, likelihood="student-t"), "noise"),
    "rician likelihood": (
        lambda s: edited(s, likelihood=lambda mean, sd: Rician.dist(mean, 0 * sd + 3)),
        "baseline",
    ),
    "own kinetics": (lambda s: edited(s, drop="omega", kinetics=ONE_COMPARTMENT), "lam"),
    "potential": (with_potential, "mbf"),
    "car": (with_car_field, "mbf_mu"),
    "log-student": (lambda s: edited(s, {"mbf": log_student}), "roughness"),
    "extra variable": (with_extra_variable, "mbf"),
    "do": (lambda s: pm.do(edited(s), {"mbf_mu": np.float64(0.3)}), "mbf"),
    "set_data": (with_new_data, "mbf"),
    "from parts": (from_parts, "mbf"),
}


def nuts(model):
    """NUTS on `model.logp`, played from a tape to spare its compilation. The tape is checked at the last draw."""
    start = model.initial_point()
    point = {value: start[value.name] for value in model.value_vars}
    logps, translator = [logp.sum() for logp in stabilised(model.logp(sum=False))], Translator(point)
    density = Program(translator, [sum(logps), *pt.grad(sum(logps), model.value_vars)])
    natural = Program(translator, model.replace_rvs_by_values(model.free_RVs))
    flat = np.concatenate([np.ravel(value) for value in point.values()])

    def logp(x):
        result = density(x)
        return result[0], result[1:].copy()

    compiled = from_pyfunc(
        len(flat),
        lambda: logp,
        lambda *_: lambda x: {"x": x.copy()},
        [np.dtype(float)],
        [flat.shape],
        ["x"],
        make_initial_point_fn=lambda _: flat + 0.01,  # it refuses a gradient of exactly 0
    )
    draws = (
        nutpie.sample(
            compiled, draws=600, tune=400, chains=2, cores=1, seed=1, progress_bar=False, target_accept=0.9
        )
        .posterior["x"]
        .values
    )
    reference = Reference(
        dict(zip(point, unflatten(draws[0, -1], [np.shape(x) for x in point.values()]), strict=True))
    )
    assert density(draws[0, -1])[0] == pytest.approx(sum(reference[logp] for logp in logps))
    values = [[[part.copy() for part in (natural(x), natural.parts)[1]] for x in chain] for chain in draws]
    return {
        rv.name: np.array([[draw[i] for draw in chain] for chain in values])
        for i, rv in enumerate(model.free_RVs)
    }


def ours(model):
    posterior = sample(model, 300, random_seed=1, cores=1, progressbar=False).posterior
    return {rv.name: posterior[rv.name].values for rv in model.free_RVs}


def assert_same_posterior(z_scores, draws, reference):
    """Means and spreads agree. About 70 comparisons are made, so the bound is 4.5 standard errors."""
    for name, values in reference.items():
        centre = values.mean(axis=(0, 1))
        assert z_scores(draws[name], values).max() < 4.5, name
        assert z_scores(abs(draws[name] - centre), abs(values - centre)).max() < 4.5, name


def summaries(draws):
    noise = draws["noise_sd"] ** 2 if "noise_sd" in draws else draws["noise_variance"]
    noise = noise.reshape(*noise.shape[:2], -1)
    spreads = {
        "roughness": draws["mbf"].std(axis=2),
        "lam_spread": np.log(draws["lam"]).std(axis=2),
        "noise_spread": noise.std(axis=2),
    }
    means = {name: values.reshape(*values.shape[:2], -1).mean(axis=2) for name, values in draws.items()}
    return means | spreads | {"noise": noise.mean(axis=2)}


@pytest.fixture(scope="module")
def unedited(tiny):
    return ours(edited(tiny))


def test_the_unlabeled_model_matches_nuts_on_pytensors_own_compilation(tiny, unedited, z_scores):
    compiled = nutpie.compile_pymc_model(edited(tiny))
    posterior = nutpie.sample(
        compiled, draws=800, chains=2, cores=1, seed=1, progress_bar=False, target_accept=0.9
    ).posterior
    assert_same_posterior(z_scores, unedited, {name: posterior[name].values for name in unedited})


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_model_matches_nuts_and_not_the_original(tiny, unedited, z_scores, edit):
    build, changed = EDITS[edit]
    draws = ours(build(tiny))
    assert_same_posterior(z_scores, draws, nuts(build(tiny)))
    assert z_scores(summaries(draws)[changed], summaries(unedited)[changed]) > 5


@pytest.mark.parametrize(
    ("priors", "variable", "step"),
    [
        ({}, "mbf_mu", "conjugate normal + joint HMC"),
        ({}, "noise_variance", "conjugate inverse gamma"),
        ({"mbf_mu": pm.StudentT.dist(4, mu=0, sigma=1)}, "mbf_mu", "joint HMC"),
        ({"mbf": lambda mu, sigma: pm.LogNormal.dist(2 * mu, sigma)}, "mbf_mu", "joint HMC"),
        ({"mbf": lambda mu, sigma: pm.LogNormal.dist(mu, sigma + 0.1)}, "mbf_variance", "joint HMC"),
        (
            {"mbf": lambda mu, sigma: pm.LogNormal.dist(mu, 2 * sigma)},
            "mbf_variance",
            "conjugate inverse gamma + joint HMC",
        ),
        (
            {
                "mbf": lambda mu, sigma: pm.LogNormal.dist(mu, 0.05 / sigma),
                "mbf_variance": pm.Gamma.dist(2, 20),
            },
            "mbf_variance",
            "conjugate gamma + joint HMC",
        ),
        ({"noise_sd": pm.HalfNormal.dist(1)}, "noise_sd", "random-walk Metropolis"),
        ({"mbf_variance": hyperhyperprior}, "rate", "joint HMC"),
    ],
)
def test_a_conjugate_step_is_chosen_only_for_a_conjugate_form(tiny, priors, variable, step):
    assert step_plan(edited(tiny, priors)).loc[variable, "step"] == step
