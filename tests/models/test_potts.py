import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from cardiobayes.inference import sample
from cardiobayes.models import Potts, fermi_hbm, neighbours

EDGES = neighbours(np.argwhere(np.ones((3, 3))))[0]
QUIET = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}


def enumerated(classes, weights=1.0):
    states = np.array(list(itertools.product(range(classes), repeat=9)))
    return states, (weights * (states[:, EDGES[0]] == states[:, EDGES[1]])).sum(axis=1)


def test_density_and_draws_match_enumeration():
    weights, couplings = np.linspace(0.5, 1.5, 12), np.array([0, 0.4, 1, 2.5, 50])
    states, agreement = enumerated(3, weights)
    exact = couplings * agreement[5] - logsumexp(couplings[:, None] * agreement, axis=1)
    logp = pm.logp(Potts.dist(couplings, EDGES, 3, weights), states[5]).eval(mode="FAST_COMPILE")
    assert logp == pytest.approx(exact, abs=0.03)
    draws = pm.draw(Potts.dist(0.8, EDGES, 3, weights, size=3000), random_seed=1)
    seen = (weights * (draws[:, EDGES[0]] == draws[:, EDGES[1]])).sum(axis=1)
    assert seen.mean() == pytest.approx(softmax(0.8 * agreement) @ agreement, abs=4 * stats.sem(seen))


def test_the_coupling_of_hidden_labels_matches_enumeration(z_scores):
    image = np.array([1.2, 0.9, 1.4, 0.8, 1.1, 0.1, 1.0, -0.3, 0.0])
    with pm.Model(coords={"pixel": range(9)}):
        label = Potts("label", pm.Uniform("coupling", 0, 2), EDGES, dims="pixel")
        pm.Normal("image", label, 0.4, observed=image, dims="pixel")
        posterior = sample(draws=600, **QUIET).posterior
    (states, agreement), grid = enumerated(2), np.linspace(0.005, 1.995, 200)
    joint = softmax(grid[:, None] * agreement, axis=1) * stats.norm.pdf(image, states, 0.4).prod(axis=1)
    joint /= joint.sum()
    assert z_scores(posterior["coupling"].values, mean=joint.sum(axis=1) @ grid) < 4
    assert z_scores(posterior["label"].values[..., 5], mean=joint.sum(axis=0) @ states[:, 5]) < 4


def test_the_coupling_is_recovered_on_a_thousand_pixels():
    edges = neighbours(np.argwhere(np.ones((32, 32))))[0]
    labels = pm.draw(Potts.dist(0.7, edges), random_seed=2, mode="FAST_COMPILE")
    with pm.Model():
        Potts("label", pm.HalfNormal("coupling"), edges, observed=labels)
        draws = sample(draws=200, **QUIET).posterior["coupling"].values
    assert abs(draws.mean() - 0.7) < 3 * draws.std() < 0.12


def test_a_learnt_temperature_keeps_its_prior_without_data(tiny, z_scores):
    from cardiobayes.inference import sample_prior

    model = fermi_hbm(tiny, T_k=pm.LogNormal.dist(1, 0.5), T_Fermi=1e9)
    prior = sample_prior(model, 150, sweeps=1, **QUIET)
    assert z_scores(np.log(prior["T_k"].values), mean=1) < 4


@pytest.mark.parametrize(
    ("edges", "message"),
    [(EDGES.T, r"\(2, edge\)"), ([[0, 1], [1, 0]], "each pair once"), ([[0], [0]], "two different sites")],
)
def test_a_wrong_graph_is_refused(edges, message):
    with pytest.raises(ValueError, match=message):
        Potts.dist(1, edges)
