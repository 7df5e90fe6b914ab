"""The figures of docs/populations.md: python benchmarks/population_accuracy.py [coverage] [speed] [joint]"""

import logging
import sys
import time
from dataclasses import replace

import numpy as np
import pymc as pm

from cardiobayes.diagnostics import effect_table, segment_draws
from cardiobayes.inference import sample
from cardiobayes.models import fermi_lesion, join_models, measure, population_model, simulate_cohort

QUIET = {"cores": 1, "progressbar": False, "random_seed": 1}
POOL, RATIO = 12, 1.25


def fitted_pool():
    """Fits of tissue that the model does not assume, each as its error in log flow."""
    cohort, errors, slopes = (
        simulate_cohort(0, POOL, pixels=120, frames=35, kinetics="two-compartment"),
        [],
        [],
    )
    for id, flow in zip(cohort.covariates["id"], cohort.covariates["true_flow"], strict=True):
        study = (phantom := cohort.scan(id)).study()
        scan = measure(trace := sample(fermi_lesion(study), 100, chains=2, **QUIET))
        errors.append(replace(scan, value=scan.value - np.log(flow), is_converged=True))
        fitted = np.log(segment_draws(trace, study)["pattern"].values[:, :, :-1, 0]).mean(axis=(0, 1))
        trace["posterior"]["mbf"].values[:] = phantom.truth(study)[0]
        true = np.log(segment_draws(trace, study)["pattern"].values[0, 0, :-1, 0])
        slopes.append([true, fitted, scan.centred().value])
    true, fitted, undone = np.hstack(slopes)
    print(f"Slope on the true pattern: {fitted @ true / (true @ true):.2f} as fitted,", end=" ")
    print(f"{undone @ true / (true @ true):.2f} with the prior divided out", flush=True)
    return errors


def cohort_from(pool, seed, subjects, **options):
    """New true flows, each measured with the error and covariance of one of the pool's fits."""
    table = simulate_cohort(seed, subjects, treatment_ratio=RATIO, **options).covariates
    picks = np.random.default_rng([1, seed]).integers(len(pool), size=len(table))
    pairs = zip(picks, table["true_flow"], strict=True)
    return [replace(pool[i], value=pool[i].value + np.log(flow)) for i, flow in pairs], table


def coverage(pool):
    hits = []
    for seed in range(100):
        trace = sample(
            population_model(*cohort_from(pool, seed, 12), "flow ~ treatment"), 150, chains=2, **QUIET
        )
        row = effect_table(trace).loc["treatment[treated]"]
        hits.append(row["lower"] < RATIO < row["upper"])
    print(f"The 90% interval holds the effect in {sum(hits)} of {len(hits)} cohorts of 12", flush=True)


def speed(pool):
    cohort, started = cohort_from(pool, 0, 200, states=("rest", "stress")), time.process_time()
    trace = sample(population_model(*cohort, "flow ~ treatment * state + segment"), **QUIET)
    print(f"200 subjects, 400 scans: {time.process_time() - started:.0f} s of CPU", flush=True)
    print(trace.posterior.attrs["convergence"], flush=True)


def joint():
    """Both stages at once. Each scan's level is normal around the regression, with a known spread."""
    cohort, spread = simulate_cohort(3, 4, pixels=60, frames=25, subject_sd=0.05, scan_sd=0), 0.05
    table, studies = cohort.covariates, [cohort.scan(id).study() for id in cohort.covariates["id"]]
    traces = [sample(fermi_lesion(study), 200, chains=2, **QUIET) for study in studies]
    known = {"subject_sd": pm.LogNormal.dist(np.log(spread), 0.01)}
    staged = sample(population_model(traces, table, "flow ~ treatment", priors=known), **QUIET)

    def level(is_treated):
        return lambda: pm.Normal.dist(pm.Normal("intercept", 1, 2) + pm.Normal("effect") * is_treated, spread)

    pairs = zip(table["id"], studies, table["treatment"] == "treated", strict=True)
    models = {id: fermi_lesion(study, priors={"mbf_mu": level(float(x))}) for id, study, x in pairs}
    whole = sample(join_models(models, ["intercept", "effect", "level_error"]), 250, chains=2, **QUIET)
    for name, trace in (("Two stages", staged), ("One joint model", whole)):
        draws = trace.posterior["effect"].values
        print(
            f"{name}: effect {draws.mean():.3f}, sd {draws.std():.3f}.", trace.posterior.attrs["convergence"]
        )


if __name__ == "__main__":
    logging.getLogger("cardiobayes").setLevel(logging.ERROR)
    chosen = sys.argv[1:] or ["speed", "coverage", "joint"]
    pool = fitted_pool() if set(chosen) - {"joint"} else None
    for name in chosen:
        joint() if name == "joint" else {"coverage": coverage, "speed": speed}[name](pool)
