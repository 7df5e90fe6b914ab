"""The paper's models beside other samplers, and the tape beside PyTensor.

[SEED=N] python benchmarks/perfusion_speed.py [peers] [backends]
"""

import gc
import logging
import os
import sys
import time
import warnings

import arviz as az
import nutpie
import pandas as pd
import pymc as pm
import pytensor
from threadpoolctl import threadpool_limits

from cardiobayes.inference import sample, step_plan
from cardiobayes.inference.graph.density import Density
from cardiobayes.inference.steps.plan import step_for
from cardiobayes.models import (
    Lesion,
    fermi_hbm,
    fermi_hbm_unlabeled,
    simulate_perfusion,
)

SEED = int(os.environ.get("SEED", time.time() % 100_000))  # fresh inputs each run
QUIET = {"random_seed": SEED, "progressbar": False}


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
    sections = {"peers": peers, "backends": backends}
    sample(fermi_hbm(simulate_perfusion(0, pixels=100).study()), 10, cores=1, **QUIET)  # loads the kernels
    for name in sys.argv[1:] or sections:
        with threadpool_limits(1):
            table = pd.DataFrame.from_dict(sections[name](), orient="index")
        print(f"\n## {name} (seed {SEED})\n\n{table.to_markdown(floatfmt='.4g')}", flush=True)
