"""Geweke's (2004) joint-distribution test of the whole labelled sampler.

Alternating a sweep with a fresh draw of the data must leave the parameters distributed as their prior, which
here is the whole tilted joint, drawn independently with NumPy and weighted by its Potentials.
"""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from cardiobayes.inference import PerfusionStep
from cardiobayes.inference.graph import conjugate, neighbours
from cardiobayes.inference.steps import carried_hmc, scan
from cardiobayes.models import fermi_hbm
from cardiobayes.models import neighbours as edges_of

T_K, T_FERMI = 4.0, 1.5
CENTRES = {"mbf": 0.7, "omega": 1.6, "lam": 1.3}


def summaries(label, mbf, mbf_mu, mbf_variance, lam, noise_variance, delay):
    """Each argument has the draw first."""
    return np.stack(
        [
            label.mean(axis=1),
            label[:, 0] == label[:, 1],
            np.log(mbf).mean(axis=1),
            abs(mbf[:, 0] - mbf[:, 1]),
            np.mean(np.log(mbf) * label, axis=1),
            *mbf_mu.T,
            *np.log(mbf_variance).T,
            np.log(lam).std(axis=1),
            np.log(noise_variance).mean(axis=1),
            delay**2,
        ],
        axis=1,
    )


def prior_means(pixels, count=300_000):
    rng, (left, right) = np.random.default_rng(0), edges_of(pixels)[0]
    label = rng.integers(0, 2, (count, 6))
    mu = {name: rng.normal(centre, 0.25, (count, 2)) for name, centre in CENTRES.items()}
    variance = {name: stats.invgamma.rvs(4, scale=0.2, size=(count, 2), random_state=rng) for name in CENTRES}
    mbf, lam = (
        rng.lognormal(np.take_along_axis(mu[n], label, 1), np.take_along_axis(variance[n], label, 1) ** 0.5)
        for n in ("mbf", "lam")
    )
    same = label[:, left] == label[:, right]
    energy = (2 * same - 1) / T_K - same * abs(mbf[:, left] - mbf[:, right]) / T_FERMI
    weights = np.exp(energy.sum(axis=1)) * (mu["mbf"][:, 1] <= mu["mbf"][:, 0])
    weights /= weights.sum()
    noise = stats.invgamma.rvs(6, scale=300, size=(count, 6), random_state=rng)
    values = summaries(label, mbf, mu["mbf"], variance["mbf"], lam, noise, rng.normal(1, 0.3, count))
    mean = weights @ values
    return {"mean": mean, "mean_error": np.sqrt(weights**2 @ (values - mean) ** 2)}


def successive_draws(study, monkeypatch, sweeps):
    monkeypatch.setattr(carried_hmc, "MOST_KICKS", 2)  # no approximation suits data that keep changing
    register = pm.Model.register_rv
    monkeypatch.setattr(
        pm.Model, "register_rv", lambda *a, observed=None, **k: register(*a, **k)
    )  # frees the signal
    priors = {f"{name}_mu": pm.Normal.dist(centre, 0.25) for name, centre in CENTRES.items()}
    priors |= {f"{name}_variance": pm.InverseGamma.dist(4, 0.2) for name in CENTRES}
    priors |= {
        "noise_variance": pm.InverseGamma.dist(6, 300),
        "delay": pm.Normal.dist(1, 0.3),
        "baseline": pm.Normal.dist(0, 1),
    }
    model = fermi_hbm(study, priors=priors, T_k=T_K, T_Fermi=T_FERMI)
    step = PerfusionStep(model, vars=[rv for rv in model.free_RVs if rv.name != "signal"])
    rng, point = np.random.default_rng(1), model.initial_point()
    density, names = (
        step.target.density,
        ("label", "mbf", "mbf_mu", "mbf_variance", "lam", "noise_variance", "delay"),
    )
    signal = model["signal"].owner
    program = density.program(
        model.replace_rvs_by_values([*signal.op.dist_params(signal), *(model[name] for name in names)])
    )

    step.setup_chain(rng, 100, sweeps)
    rows = []
    for sweep in range(100 + sweeps):
        if sweep == 100:
            step.stop_tuning()
        program(density.flatten(point))
        mean, sd, *values = (part.copy() for part in program.parts)
        rows.append(values)
        point = step.step(point | {"signal": rng.normal(mean, sd)})[0]
    return summaries(*map(np.array, zip(*rows[100:], strict=True))).reshape(4, sweeps // 4, -1)


def test_the_labelled_sampler_keeps_the_joint_distribution(tiny, monkeypatch, z_scores):
    assert z_scores(successive_draws(tiny, monkeypatch, 3200), **prior_means(tiny.pixels)).max() < 4


def drop_edges(monkeypatch):
    tables = neighbours.Neighbours.tables
    monkeypatch.setattr(neighbours.Neighbours, "tables", lambda *arguments: 0 * tables(*arguments))


def drop_class_order(monkeypatch):
    monkeypatch.setattr(conjugate.ConjugateDraw, "_potential", lambda *_: 0.0)
    monkeypatch.setattr(conjugate.ConjugateDraw, "agrees_with", lambda *_: True)


def drop_proposal_ratio(monkeypatch):
    accept = scan.Scan.__call__

    def careless(self, walker, candidate, log_ratios, changed, gibbs_scans=0):
        return accept(self, walker, candidate, log_ratios if gibbs_scans else 0.0, changed, gibbs_scans)

    monkeypatch.setattr(scan.Scan, "__call__", careless)


@pytest.mark.parametrize("drop", [drop_edges, drop_class_order, drop_proposal_ratio])
def test_the_check_fails_when_a_term_is_dropped(tiny, monkeypatch, z_scores, drop):
    drop(monkeypatch)
    assert z_scores(successive_draws(tiny, monkeypatch, 1600), **prior_means(tiny.pixels)).max() > 4
