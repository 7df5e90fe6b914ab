import json
from dataclasses import replace
from multiprocessing import get_context

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr

from cardiobayes.diagnostics import lesion_probability, mbf_error, misclassified, waic
from cardiobayes.inference import (
    PerfusionStep,
    sample,
    sampling,
)
from cardiobayes.inference import stopping as convergence
from cardiobayes.inference.mixing import rhat_and_ess
from cardiobayes.inference.stopping import judge
from cardiobayes.models import (
    KINETICS,
    fermi_hbm,
    fermi_hbm_nonspatial,
    fermi_lesion,
    simulate_perfusion,
)

QUICK = {"random_seed": 1, "cores": 1, "progressbar": False}
SHORT = QUICK | {"draws": 40, "chains": 2}


@pytest.mark.parametrize("build", [fermi_hbm, fermi_hbm_nonspatial])
@pytest.mark.parametrize("kinetics", KINETICS)
def test_every_kinetics_works_with_and_without_labels(build, kinetics):
    # Two compartments read this tissue nearly twice too high, and a flow above 6 would be made relative.
    study = simulate_perfusion(3, pixels=150, frames=30, contrast_to_noise=14, flow=2.0).study()
    trace = sample(build(study, kinetics=kinetics), **SHORT | {"draws": 10, "chains": 1, "tune": 10})
    posterior, curves = trace.posterior, trace["curves"]
    flow = posterior[posterior.attrs["flow"]]
    assert ("mbf" in posterior) == (kinetics != "extended-tofts")
    assert flow.attrs["units"] == ("1/min" if kinetics == "extended-tofts" else "mL/min/g")
    assert (curves["signal"] - curves["fitted"]).std() < 1.3 * study.signal[:, :5].std()


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_seed_gives_the_same_draws_on_any_number_of_cores(tiny, start_method):
    one, two = (
        sample(fermi_lesion(tiny), **SHORT | {"cores": cores}, mp_ctx=start_method).posterior["mbf"]
        for cores in (1, 2)
    )
    np.testing.assert_array_equal(one, two)
    assert not np.array_equal(one[0], one[1])


def test_a_short_fit_does_not_wait_for_new_processes(monkeypatch):
    monkeypatch.setattr(sampling, "cpu_count", lambda: 8)
    assert [sampling._cores(4, work, get_context("spawn")) for work in (1e6, 1e8)] == [1, 4]


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_the_signals_unit_changes_nothing(tiny, z_scores, factor):
    scaled = replace(tiny, signal=factor * tiny.signal, aif=factor * tiny.aif)
    fits = [
        sample(fermi_hbm(study), 100, chains=2, **QUICK).posterior["mbf"].values for study in (tiny, scaled)
    ]
    assert z_scores(*fits).max() < 4


def test_a_saturated_scan_gives_relative_flow_and_can_still_be_compared(study):
    absolute, relative = (
        sample(fermi_hbm(s), **SHORT) for s in (study, replace(study, relative_because="it is saturated"))
    )
    posterior = relative.posterior
    assert (posterior.attrs["mbf_unit"], posterior.attrs["relative_because"]) == (
        "relative",
        "it is saturated",
    )
    np.testing.assert_allclose(posterior["mbf"].where(posterior["label"] == 0).median("pixel"), 1, rtol=1e-5)
    assert abs(posterior["mbf_mu"][..., 0].mean()) < 0.05
    assert waic(relative).elpd == pytest.approx(waic(absolute).elpd)


def test_the_step_works_in_pm_sample_and_sees_later_set_data(tiny):
    def flow(step):
        options = {"compute_convergence_checks": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
        return pm.sample(30, step=step, chains=2, var_names=["mbf"], **options, **QUICK).posterior["mbf"]

    with fermi_hbm_nonspatial(tiny) as model:
        earlier = PerfusionStep()
        pm.set_data({"aif_kernel": 4 * model["aif_kernel"].get_value()})
        seen, fresh = flow(earlier), flow(PerfusionStep())
    np.testing.assert_allclose(seen, fresh, rtol=1e-6)
    assert seen.mean() < 3 / 2  # it would be 3 with the old input function


def test_a_variable_that_the_step_cannot_take_goes_to_pymc(tiny, z_scores):
    with fermi_hbm_nonspatial(tiny) as model:
        pm.Normal("rating", pm.Bernoulli("smoker", 0.5), 1, observed=1.5)
    posterior = sample(model, 300, chains=2, compile_kwargs={"mode": "FAST_COMPILE"}, **QUICK).posterior
    assert json.loads(posterior.attrs["step_plan"])["smoker"]["step"] == "PyMC's default"
    assert z_scores(posterior["smoker"].values, mean=1 / (1 + np.exp(-1))) < 4


def test_a_run_that_cannot_converge_says_so(tiny, caplog):
    trace = sample(fermi_hbm(tiny), chains=1, max_sweeps=350, **QUICK)
    assert trace.posterior.sizes["draw"] <= 350 and not trace.posterior.attrs["converged"]
    assert (
        "have not converged" in trace.posterior.attrs["convergence"] and "have not converged" in caplog.text
    )


def test_without_tuning_the_chains_still_start_at_the_posterior(phantom, study):
    trace = sample(fermi_lesion(study), 5, tune=0, chains=1, **QUICK)
    truth, lesion = phantom.truth(study)
    assert misclassified(lesion_probability(trace).values, lesion) <= 0.015 * len(lesion)
    flow = trace.posterior["mbf"].values.mean(axis=(0, 1))
    assert mbf_error(flow * truth.mean() / flow.mean(), truth) < 0.1  # the initial point is off by a fifth


def test_a_long_run_thins_its_trace_and_keeps_its_earlier_draws(study, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_DRAWS", 300)
    monkeypatch.setattr(convergence, "LEAST_ESS", 10_000)
    first, longer = (
        sample(fermi_lesion(study), chains=2, max_sweeps=most, **QUICK).posterior["mbf"]
        for most in (250, 500)
    )
    assert first.sizes["draw"] == longer.sizes["draw"] == 250
    np.testing.assert_array_equal(longer[:, :125], first[:, 1::2])


@pytest.mark.parametrize("at", [3, 40])
def test_an_interrupted_run_is_not_returned_as_finished(tiny, at):
    def interrupt(trace, draw):
        if draw.draw_idx == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sample(fermi_hbm(tiny), callback=interrupt, **SHORT)


@pytest.mark.parametrize("seed", range(4))
def test_rhat_and_ess_are_arvizs(seed):
    rng = np.random.default_rng(seed)
    draws = rng.standard_normal((3, 100 + seed, 12))
    draws[..., :6] = (draws[..., :6].cumsum(axis=1) / 3).round()  # slow, and with ties
    data, (rhat, ess) = xr.Dataset({"x": (("chain", "draw", "pixel"), draws)}), rhat_and_ess(draws)
    np.testing.assert_allclose(rhat, az.rhat(data)["x"])
    np.testing.assert_allclose(ess, az.ess(data)["x"])


def test_chains_that_disagree_about_labels_have_not_converged():
    dims, labels = ("chain", "draw", "pixel"), np.zeros((4, 500, 3), int)
    labels[0, :, 0] = labels[1:, :, 1] = 1
    verdict = judge(
        xr.Dataset({"mbf": (dims, np.random.default_rng(0).random(labels.shape)), "label": (dims, labels)}),
        "mbf",
    )
    assert verdict.faults == ("the chains disagree about label in 2 places",)
