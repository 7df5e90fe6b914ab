"""The density that `JointHMC` moves under, against PyMC's own."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors
from scipy import stats

from cardiobayes.inference import sample
from cardiobayes.inference.graph.density import Density
from cardiobayes.inference.graph.gaussian_terms import gaussian_terms
from cardiobayes.inference.graph.low_rank import LowRankSquares
from cardiobayes.inference.laplace.block import Block
from cardiobayes.inference.tape import Reference
from cardiobayes.models import fermi_lesion

QUIET = {"random_seed": 1, "cores": 1, "progressbar": False}


def nudged(density, seed, size=0.02):
    state = density.start.copy()
    state[:-1] += np.random.default_rng(seed).normal(0, size, len(state) - 1)
    return state


def value_at(graph, density, state):
    point = density.unflatten(state)
    return Reference({value: point[value.name] for value in density.variables})[graph]


def takes_the_shortcut(density):
    values = ancestors([term.logp for term in gaussian_terms(density)])
    return any(value.owner and isinstance(value.owner.op, LowRankSquares) for value in values)


def same_normal(mean, sd):
    return pm.Normal.dist(mean, 1.0 * sd)


def hyperpriors_with_awkward_names():
    return pm.Normal.dist(pm.Normal("weights") + pm.Normal("size"), pm.LogNormal("sd"))


@pytest.mark.parametrize(
    ("build", "is_short"),
    [
        (fermi_lesion, True),
        (lambda study: fermi_lesion(study, priors={"mbf_mu": hyperpriors_with_awkward_names}), True),
        (lambda study: fermi_lesion(study, likelihood=lambda mean, sd: pm.Normal.dist(mean, 2 * sd)), False),
        (lambda study: fermi_lesion(study, likelihood="student-t"), False),
        (lambda study: pm.observe(m := fermi_lesion(study), {"signal": m["curves"].get_value() + 1}), False),
    ],
)
def test_the_value_and_its_slope_are_the_models(study, build, is_short):
    density = Density(model := build(study))
    block, logp = Block(density, density.variables), model.logp()
    assert takes_the_shortcut(density) == is_short
    for seed in range(2):
        smooth, steps, gradient = block.evaluate(state := nudged(density, seed))
        assert smooth + steps == pytest.approx(value_at(logp, density, state), rel=1e-9)
        way = nudged(density, seed + 2, 1e-6) - density.start
        rise = value_at(logp, density, state + way) - value_at(logp, density, state - way)
        assert 2 * gradient @ way[:-1] == pytest.approx(rise, rel=1e-5)


def test_the_shortcut_has_the_plain_forms_information_with_pixels_held_out(study):
    held_out = np.arange(len(study.pixels)) % 3 == 0
    densities = [
        Density(fermi_lesion(study, likelihood=f), held_out=held_out) for f in ("normal", same_normal)
    ]
    assert [takes_the_shortcut(density) for density in densities] == [True, False]
    (short, plain), state = (Block(each, each.variables) for each in densities), nudged(densities[0], 0)
    information = plain.information(state)
    sd = np.sqrt(abs(np.diag(information)))
    assert abs((short.information(state) - information) / np.outer(sd, sd)).max() < 1e-3
    assert short.evaluate(state)[0] == pytest.approx(plain.evaluate(state)[0], rel=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_transforms_and_their_jacobians_are_pymcs(seed):
    with pm.Model() as model:
        top = pm.Gamma("top", 3, 1)
        inside = pm.Uniform("inside", -1, top, shape=2)
        ordered = pm.Normal(
            "ordered",
            inside.sum(),
            top,
            transform=pm.distributions.transforms.ordered,
            shape=3,
            initval=[0, 1, 2],
        )
        shares = pm.Dirichlet("shares", pt.exp(ordered))
        pm.Poisson("counts", 9 * shares, observed=[1, 2, 6])
        pm.Potential("pull", -(top**2))
    density = Density(model)
    state = nudged(density, seed, 0.5)
    for ours, theirs in zip(density.logps.values(), model.logp(sum=False), strict=True):
        np.testing.assert_allclose(value_at(ours, density, state), value_at(theirs, density, state))


def test_a_tail_whose_gradient_is_nan_is_still_visited(z_scores):
    with pm.Model():
        x = pm.Normal("x")
        pm.Potential("nothing", pt.switch(x < 1, 1e-9 * pt.sqrt(1 - x), 0))
        draws = sample(draws=500, **QUIET).posterior["x"].values
    assert z_scores(draws > 1, mean=0.1587) < 4


def test_a_preview_keeps_a_jump_in_the_density(z_scores):
    with pm.Model():
        pm.Potential("odds", np.log(4) * (pm.Normal("x") > 0))
        draws = sample(draws=300, method="laplace", **QUIET).posterior["x"].values
    assert z_scores(draws > 0, mean=0.8) < 4


def test_a_bound_that_bends_a_thin_ridge_is_straightened(z_scores):
    with pm.Model():
        bounded, free = pm.TruncatedNormal("bounded", 0, 1, upper=0), pm.Normal("free", 0, 0.1)
        pm.Normal("sum", bounded + free, 0.002, observed=0.1)
        posterior = sample(**QUIET).posterior
    assert posterior.attrs["converged"]  # unstraightened, its ESS is about 5
    precision = 1 + 1 / (0.1**2 + 0.002**2)
    mean, sd = 0.1 * (precision - 1) / precision, precision**-0.5
    assert z_scores(posterior["bounded"].values, mean=stats.truncnorm.mean(-np.inf, -mean / sd, mean, sd)) < 4


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_a_potential_that_forbids_most_of_the_posterior(z_scores, method):
    with pm.Model():
        x = pm.Normal("x", shape=3, initval=[30, 30, 30])
        pm.Potential("wall", pt.switch(x[0] > 0.5, 0, -np.inf))
        draws = sample(draws=600, method=method, **QUIET).posterior["x"].values
    assert z_scores(draws, mean=[stats.truncnorm.mean(0.5, np.inf), 0, 0]).max() < 4
