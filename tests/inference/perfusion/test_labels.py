"""Label moves against exact enumeration."""

from functools import cache
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from cardiobayes.inference import PerfusionStep, sample
from cardiobayes.inference.laplace.walker import Walker
from cardiobayes.inference.steps import label_gibbs, region_flip
from cardiobayes.inference.steps.carried_hmc import CarriedHMC
from cardiobayes.inference.steps.scan import Scan
from cardiobayes.models import fermi_hbm, label_mrf, neighbours

PIXELS = np.argwhere(np.ones((2, 3)))


def only_labels_free(study, edit=None, **options):
    model = fermi_hbm(study, **options)
    fixed = {"mbf_mu": [1.0, 0.7], "mbf_variance": [0.09, 0.06], "mbf": [3.0, 2.6, 2.1, 2.8, 2.3, 1.9]}
    for name in ("omega", "lam"):
        fixed |= {f"{name}_mu": [1.5, 1.6], f"{name}_variance": [0.2, 0.3], name: np.linspace(4, 5, 6)}
    fixed |= {"delay": 1.0, "baseline": np.full(6, 5.0), "noise_variance": np.ones(6)}
    model = pm.observe(model, {name: np.array(value) for name, value in fixed.items()})
    if edit:
        with model:
            edit(model)
    return model


def enumerated(model):
    logp = model.compile_logp(mode="FAST_COMPILE")
    labels = np.array(list(product([0, 1], repeat=6)))
    return softmax([logp({"label": row}) for row in labels]) @ labels


@pytest.mark.parametrize(
    "options",
    [
        {"T_k": 4.0, "T_Fermi": 0.5, "order": 2},
        {"priors": {"label": pm.Bernoulli.dist(0.2)}},
        {"edit": lambda model: pm.Potential("few", -((model["label"].sum() - 1.0) ** 2))},
        {
            "edit": lambda model: pm.Potential(
                "dear", -pt.constant(np.linspace(1, 2, 6))[pt.eq(model["label"], 1)].sum()
            )
        },
    ],
    ids=["second order", "label prior", "potential on the count", "potential through a mask"],
)
def test_label_marginals_match_enumeration(tiny, z_scores, options):
    model = only_labels_free(tiny, **options)
    labels = sample(model, 800, random_seed=1, cores=1, progressbar=False).posterior["label"].values
    assert z_scores(labels, mean=enumerated(model)).max() < 4
    assert z_scores(labels, mean=enumerated(only_labels_free(tiny))).max() > 8  # the edit matters


DATA, BASIS = np.array([-0.7, -0.5, 0.1, -0.4, 0.2, 0.6]), np.array([np.ones(6), PIXELS[:, 1] - 1.0])
STEPS, SCATTERS, NOISE, CHANCES = (
    np.array([0, -0.6, 0.5]),
    np.array([0.1, 0.2, 0.15]),
    0.2,
    np.array([0.5, 0.3, 0.2]),
)


def field_model():
    """Three classes over a field, all linear and Gaussian, so that all but the labels can be integrated out."""
    with pm.Model(coords={"pixel": range(6)}) as model:
        tissue = pm.Categorical("tissue", CHANCES, dims="pixel")
        label_mrf(tissue, PIXELS, T_k=3.0)
        pm.Potential("any", -1.0 * pt.eq(tissue, 1).any())
        mean = pt.dot(pm.Normal("field", 0, 0.15, shape=2), BASIS) + pt.constant(STEPS)[tissue]
        level = pm.Normal("level", mean, pt.constant(SCATTERS)[tissue], dims="pixel")
        pm.Normal("signal", level, NOISE, observed=DATA, dims="pixel")
    return model


def exact_field_marginals():
    labels, (left, right) = np.array(list(product(range(3), repeat=6))), neighbours(PIXELS)[0]
    logps = [
        multivariate_normal.logpdf(
            DATA, STEPS[k], 0.15**2 * BASIS.T @ BASIS + np.diag(SCATTERS[k] ** 2 + NOISE**2)
        )
        + np.log(CHANCES[k]).sum()
        + np.sum(k[left] == k[right]) * 2 / 3
        - (k == 1).any()
        for k in labels
    ]
    return np.tensordot(softmax(logps), np.eye(3)[labels], 1)


regions_of = cache(region_flip.Regions)


def flip_region(walker):
    regions_of(walker.approximation).flip(walker)


def draw_labels(walker):
    label_gibbs.draw_labels(walker, Scan(), scans=2)


def run_moves(label_move, sweeps):
    approximation = PerfusionStep(field_model())._modes.approximations[0]
    walker, draws = Walker(approximation, approximation.state.copy(), np.random.default_rng(2)), []
    joint = CarriedHMC(walker.target)
    for _ in range(sweeps):
        joint.move(walker, np.full(6, np.pi / 2))
        for _ in range(3):
            label_move(walker)
        draws.append(walker.target.labels(walker.state))
    return np.eye(3)[np.reshape(draws, (4, -1, 6))]


def worst_score(z_scores, draws):
    """A class with a chance of 0.3% is drawn too seldom to tell its own error; the pixel's other two check it."""
    exact = exact_field_marginals()
    return z_scores(draws[:, :, exact > 0.01], mean=exact[exact > 0.01], mean_error=1e-9).max()


@pytest.mark.parametrize("label_move", [flip_region, draw_labels])
def test_each_label_move_alone_is_exact(z_scores, label_move):
    assert worst_score(z_scores, run_moves(label_move, 6400)) < 4.2


def test_the_check_fails_without_the_region_proposal_ratio(z_scores, monkeypatch):
    grow = region_flip._grow
    monkeypatch.setattr(region_flip, "_grow", lambda *arguments: (grow(*arguments)[0], 0.0))
    assert worst_score(z_scores, run_moves(flip_region, 1200)) > 8


def test_the_check_fails_without_the_jacobian(z_scores, monkeypatch):
    carry = label_gibbs.carry
    monkeypatch.setattr(label_gibbs, "carry", lambda *arguments: 0 * carry(*arguments))
    assert worst_score(z_scores, run_moves(draw_labels, 1600)) > 4.2


def two_mode_model():
    """Three levels for two classes: the middle third of the image can go with either end."""
    with pm.Model(coords={"pixel": range(12)}) as model:
        label = pm.Bernoulli("label", 0.5, dims="pixel")
        label_mrf(label, STRIP, T_k=2.0)
        mu = pm.Normal("mu", [0.5, -0.5], 0.3)
        pm.Normal(
            "signal", pm.Normal("level", mu[label], 0.08, dims="pixel"), 0.06, observed=STAIRS, dims="pixel"
        )
    return model


STRIP, STAIRS = np.argwhere(np.ones((6, 2))), np.repeat([-1.0, 0.003, 1.0], 4)


def test_jumps_give_two_modes_their_exact_shares(z_scores):
    labels, (left, right) = np.array(list(product([0, 1], repeat=12))), neighbours(STRIP)[0]
    gaps = STAIRS - np.where(labels, -0.5, 0.5)
    logps = (labels[:, left] == labels[:, right]).sum(axis=1) - (gaps**2).sum(axis=1) / 0.02
    for members in (labels, 1 - labels):  # each class's mean, integrated out
        precision = members.sum(axis=1) / 0.01 + 1 / 0.09
        logps += ((gaps * members).sum(axis=1) / 0.01) ** 2 / (2 * precision) - np.log(precision) / 2
    exact = softmax(logps) @ labels[:, 5]

    trace = sample(two_mode_model(), 1500, random_seed=1, cores=1, progressbar=False)
    middle = trace.posterior["label"].values[..., 5]
    assert 0.2 < exact < 0.8 and trace.sample_stats["jump_acceptance"].mean() > 0.2
    assert z_scores(middle, mean=exact) < 4 and np.ptp(middle.mean(axis=1)) < 0.3
