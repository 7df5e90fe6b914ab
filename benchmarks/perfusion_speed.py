"""Perfusion sampling and diagnostics, each beside its peer in the same run.

python benchmarks/perfusion_speed.py [peers] [converged] [edits] [scaling] [tenfold] [diagnostics] [limit] [backends]
"""

import gc
import logging
import os
import sys
import time
import timeit
import warnings
from collections import defaultdict
from contextlib import suppress
from multiprocessing import get_context

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import psutil
import pymc as pm
import pytensor
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

from cardiobayes import diagnostics
from cardiobayes.inference import fit_least_squares, sample, step_plan
from cardiobayes.inference.graph.density import Density
from cardiobayes.inference.steps.plan import step_for
from cardiobayes.models import (
    ZOO,
    Kinetics,
    Lesion,
    Parameter,
    fermi_hbm,
    fermi_hbm_unlabeled,
    fermi_lesion,
    simulate_paper_phantom,
    simulate_perfusion,
)

SEED = int(os.environ.get("SEED", time.time() % 100_000))  # fresh inputs each run
QUIET = {"random_seed": SEED, "progressbar": False}
CHECKS = ("waic", "loo", "geweke", "posterior_predictive", "residual_autocorrelation", "prior_sensitivity")


def timed(function, *arguments, clock=time.perf_counter, **keywords):
    start = clock()
    return function(*arguments, **keywords), clock() - start


def efficiency(trace, seconds, compilation):
    posterior = trace.posterior.to_dataset()
    hypers = [
        name
        for name in posterior
        if "pixel" not in posterior[name].dims and "__" not in name and name != "lesion_burden"
    ]
    ess = az.ess(posterior[["mbf", *hypers]])
    worst = min(float(ess[name].min()) for name in hypers)
    rhat = max(float(value.max()) for value in az.rhat(posterior[hypers]).values())
    return {
        "compilation s": compilation,
        "CPU s": seconds,
        "median MBF ESS/s": float(ess["mbf"].median()) / seconds,
        "worst hyperparameter ESS/s": worst / seconds,
        "its ESS": worst,
        "hyperparameter R-hat": rhat,
    }


def peers():
    """One core each, with tuning. Compilation is apart: for ours, recording the graph, as `step_plan` does."""
    lesion = Lesion(width=120, deficit=0.4)  # through the wall, in healthy tissue that varies by 8%
    phantom = simulate_perfusion(SEED, lesions=[lesion], pixels=870, frames=58, flow=2.8, contrast_to_noise=9)
    study, rows, cpu = phantom.study(), {}, {"clock": time.process_time}

    def ours(model, *draws, **options):
        gc.disable()  # as in `sample`, or more would be subtracted than was spent
        with pytensor.config.change_flags(traceback__limit=0):
            recording = min(timed(step_plan, model, **cpu)[1] for _ in range(2))
        gc.enable()
        trace, seconds = timed(sample, model, *draws, cores=1, **options, **QUIET, **cpu)
        return efficiency(trace, seconds - recording, recording)

    rows["unlabeled, ours"] = ours(fermi_hbm_unlabeled(study), 1000, chains=2)
    compiled, compilation = timed(nutpie.compile_pymc_model, fermi_hbm_unlabeled(study), **cpu)
    options = {"chains": 2, "cores": 1, "seed": SEED, "progress_bar": False}
    rows["unlabeled, nutpie"] = efficiency(
        *timed(nutpie.sample, compiled, draws=1000, **options, **cpu), compilation
    )
    rows["unlabeled, ours, default run"] = ours(fermi_hbm_unlabeled(study))
    rows["labelled, ours"] = ours(fermi_hbm(study), 1000, chains=2)
    rows["labelled, ours, default run"] = ours(fermi_hbm(study))
    stamps = []
    pm.sample(
        10,
        tune=10,
        model=fermi_hbm(study),
        chains=1,
        compute_convergence_checks=False,
        callback=lambda **_: stamps.append(time.process_time()),
        **QUIET,
    )
    rows["labelled, stock pm.sample"] = {"draws/s": (stock := (len(stamps) - 1) / (stamps[-1] - stamps[0]))}
    for name, row in rows.items():
        if "ours" in name:  # stock PyMC's draws are counted as if they were independent
            peer = rows["unlabeled, nutpie"]["median MBF ESS/s"] if "unlabeled" in name else stock
            row["ratio to the peer"] = row["median MBF ESS/s"] / peer
    return rows


def converged():
    """Wall time of a default `sample` on all cores, against a pixelwise SciPy least-squares loop."""
    paper, rows = simulate_paper_phantom(SEED).study, {}
    usual = simulate_perfusion(SEED, pixels=940).study()
    starts = {
        "fork": {"mp_ctx": "fork"},
        "spawn": {"mp_ctx": "spawn"},
        "spawn, cores=2": {"mp_ctx": "spawn", "cores": 2},
    }
    jobs = [("fermi-hbm", "the paper's phantom", paper, method) for method in starts]
    jobs += [("fermi-lesion", "940 pixels", usual, method) for method in starts]
    jobs += [(name, "940 pixels", usual, "fork") for name in ZOO if name != "fermi-lesion"]
    for pixels, frames in [(200, 40), (1000, 400)]:
        study = simulate_perfusion(SEED, pixels=pixels, frames=frames).study()
        jobs.append(("fermi-lesion", f"{pixels} pixels of {frames} frames", study, "fork"))
    for name, what, study, method in jobs:
        trace, seconds = timed(sample, ZOO[name].build(study), **starts[method], **QUIET)
        attrs, peer = trace.posterior.attrs, timed(fit_least_squares, study)[1]
        rows[f"{name}, {what}, {method}"] = {
            "s": seconds,
            "least squares s": peer,
            "ratio": seconds / peer,
            "R-hat": attrs["mbf_max_rhat"],
            "ESS": attrs["mbf_min_ess"],
        }
    return rows


def sweep_ms(model, sweeps=40):
    """Of whole sweeps, so that models with different periods can be compared."""
    step, point = step_for(Density(model)), model.initial_point()
    step.period = 1
    step.setup_chain(np.random.default_rng(SEED), 42, sweeps)
    for _ in range(42):
        point = step.step(point)[0]
    step.stop_tuning()
    start = time.process_time()
    for _ in range(sweeps):
        point = step.step(point)[0]
    return 1000 * (time.process_time() - start) / sweeps


def edits():
    study = simulate_paper_phantom(SEED).study

    def extended(add):
        with fermi_hbm(study) as model:
            add(model)
        return model

    own = Kinetics(
        "own",
        {"mbf": Parameter(2.0), "transit": Parameter(10.0)},
        lambda lag, mbf, transit: mbf / 57 * pt.exp(-lag / transit),
    )
    options = {
        "none": {},
        "Student-t hyperprior": {"priors": {"mbf_mu": pm.StudentT.dist(4, mu=0.7, sigma=1)}},
        "half-normal spread": {"priors": {"mbf_sd": pm.HalfNormal.dist(0.3)}},
        "gamma pixels": {
            "priors": {"mbf": lambda mu, sigma: pm.Gamma.dist(mu=pt.exp(mu), sigma=sigma * pt.exp(mu))}
        },
        "hyperprior on a hyperprior": {
            "priors": {"mbf_variance": lambda: pm.InverseGamma.dist(2, pm.Exponential("rate", 50))}
        },
        "shared noise": {"shared_noise": True},
        "Student-t likelihood": {"likelihood": "student-t"},
        "Rician likelihood": {"likelihood": "rician"},
        "second-order MRFs": {"order": 2},
        "two-compartment": {"kinetics": "two-compartment"},
        "own kinetics": {"kinetics": own},
    }
    models = {name: fermi_hbm(study, **keywords) for name, keywords in options.items()}
    models["Potential"] = extended(
        lambda model: pm.Potential("mean", -(((model["mbf"].mean() - 2.7) / 0.1) ** 2))
    )
    models["extra variable"] = extended(
        lambda m: pm.Normal(
            "pet", m["mbf"] * pm.LogNormal("gain", 0, 0.1), 1, observed=np.full(len(study.pixels), 2.7)
        )
    )
    models["pm.do"] = pm.do(fermi_hbm(study), {"omega_mu": np.zeros(2)})
    times = {name: sweep_ms(model) for name, model in models.items()}
    return {name: {"ms per sweep": ms, "ratio": ms / times["none"]} for name, ms in times.items()}


def scaling():
    rows = {}
    for pixels, frames in [(200, 40), (1000, 40), (10_000, 40), (1000, 400)]:
        study = simulate_perfusion(SEED, pixels=pixels, frames=frames).study()
        rows[f"{pixels} pixels, {frames} frames"] = {
            f"{build.__name__} ms per sweep": sweep_ms(build(study), 20)
            for build in (fermi_hbm, fermi_lesion)
        }
    return rows


def fit_and_compare(results):
    study, traces, rows = simulate_perfusion(SEED, pixels=10_000, frames=40).study(), {}, {}
    for build in (fermi_lesion, fermi_hbm):
        traces[build.__name__], seconds = timed(sample, build(study), 250, mp_ctx="fork", **QUIET)
        attrs = traces[build.__name__].posterior.attrs
        rows[build.__name__] = {"s": seconds, "R-hat": attrs["mbf_max_rhat"], "ESS": attrs["mbf_min_ess"]}
    rows["compare"] = {"s": timed(diagnostics.compare, traces)[1]}
    results.put(rows | {"least squares": {"s": timed(fit_least_squares, study)[1]}})


def tenfold():
    """Two fits of 250 draws a chain on 10,000 pixels and their comparison, in a process of their own."""
    context, peak = get_context("spawn"), 0
    process = context.Process(target=fit_and_compare, args=(results := context.SimpleQueue(),))
    process.start()
    parent = psutil.Process(process.pid)
    while results.empty() and process.is_alive():
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_full_info().pss for each in [parent, *parent.children()]))
        time.sleep(1)
    process.join()
    assert process.exitcode == 0
    return results.get() | {"all of it, with the chains' processes": {"peak GB": peak / 1e9}}


def checks():
    rows = defaultdict(dict)
    for pixels in (200, 940):
        study, ours, peer = (
            simulate_perfusion(SEED, pixels=pixels).study(),
            f"{pixels} pixels",
            f"peer, {pixels}",
        )
        model = fermi_hbm(study)
        trace = sample(model, 250, **QUIET)
        for name in CHECKS:
            rows[name][ours] = timed(getattr(diagnostics, name), trace)[1]
        rows["prior_predictive"][ours] = timed(diagnostics.prior_predictive, model, random_seed=SEED)[1]
        rows["temperature_grid"][ours] = timed(diagnostics.temperature_grid, study, random_seed=SEED)[1]
        if pixels == 200:  # ArviZ would take minutes on the larger wall
            stored, seconds = timed(pm.compute_log_likelihood, trace.copy(), model=model, progressbar=False)
            rows["loo"][peer] = seconds + timed(az.loo, stored)[1]
            rows["posterior_predictive"][peer] = timed(pm.sample_posterior_predictive, trace, model, **QUIET)[
                1
            ]
    return rows


def limit():
    """A sweep against the time that its likelihood's arithmetic alone would take at the machine's best."""
    square, values = np.ones((600, 600)), np.linspace(-5, 5, 4000)
    flops = 2 * 600**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=9))
    exp_s = (
        min(timeit.repeat(lambda: np.exp(values.astype(np.float32)), number=100, repeat=9))
        / 100
        / len(values)
    )
    study = simulate_paper_phantom(SEED).study
    model = fermi_hbm(study)
    responses = len(study.pixels) * len(model["lags"].get_value())
    product = 2 * responses * len(study.times) / flops
    # A whole sweep needs two gradients, of two products each, and three values. Double precision halves exp's rate.
    least = 1000 * (7 * product + 5 * responses * 2 * exp_s)
    took = sweep_ms(model, 90)
    return {
        "fermi_hbm": {
            "GFlop/s": flops / 1e9,
            "least ms": least,
            "whole sweep ms": took,
            "ratio": took / least,
        }
    }


def backends():
    """Run it twice: PyTensor's cache is cold for a model that it has not seen, and warm the second time."""
    model, rows = fermi_hbm_unlabeled(simulate_perfusion(1, pixels=200).study()), {}
    for backend in ("tape", "pytensor"):
        step, seconds = timed(step_for, Density(model, backend=backend), clock=time.process_time)
        point = step.step(model.initial_point())[0]
        start = time.process_time()
        for _ in range(100):
            point = step.step(point)[0]
        rows[backend] = {"set-up CPU s": seconds, "ms per sweep": 10 * (time.process_time() - start)}
    return rows


if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", UserWarning)  # the peers warn of Potentials and Pareto shapes
    sections = {
        "peers": peers,
        "converged": converged,
        "edits": edits,
        "scaling": scaling,
        "tenfold": tenfold,
        "diagnostics": checks,
        "limit": limit,
        "backends": backends,
    }
    sample(fermi_lesion(simulate_perfusion(0, pixels=100).study()), 10, cores=1, **QUIET)  # loads the kernels
    for name in sys.argv[1:] or sections:
        with threadpool_limits(1):
            table = pd.DataFrame.from_dict(sections[name](), orient="index")
        print(f"\n## {name} (seed {SEED})\n\n{table.to_markdown(floatfmt='.4g')}", flush=True)
