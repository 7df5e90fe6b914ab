"""The default model, beside its peers in the same run.

python benchmarks/default_speed.py [converged] [tenfold] [priors] [nutpie] [--cases FOLDER] [--seed N]

FOLDER holds reference cases, whose scanner-like and real scans are then timed too.
"""

import argparse
import gc
import json
import logging
import os
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from arviz_stats.base import array_stats
from edited_priors import log_student
from threadpoolctl import threadpool_limits

from cardiobayes.inference import fit_least_squares, sample
from cardiobayes.models import fermi_hbm, fermi_lesion, simulate_perfusion, simulate_scanner
from cardiobayes.workflows.cli import build_parser
from cardiobayes.workflows.perfusion.pipeline import load


def timed(work, *arguments, clock=time.perf_counter, **keywords):
    gc.collect()  # or this would pay for the last one's garbage
    start = clock()
    return work(*arguments, **keywords), clock() - start


def fit(study, seed, build=fermi_lesion, **options):
    return sample(build(study), random_seed=seed, progressbar=False, **options).posterior


def pattern(posterior):
    return (posterior["mbf"] / posterior["mbf"].mean("pixel")).values


def studies(cases, seed):
    for each in range(seed, seed + 6):
        yield f"scanner-like, seed {each}", simulate_scanner(each).study()
    for case in sorted([*cases.glob("scanner-*"), *cases.glob("real-*")]) if cases else ():
        os.chdir(case)
        words = json.loads(Path("case.json").read_text())["arguments"].split()
        yield case.name, load(build_parser().parse_args([*words, "--out", "unused"]))[0]


def converged(options):
    """Elapsed time over that of least squares."""
    rows = {}
    for name, study in studies(options.cases, options.seed):
        model, building = timed(fermi_lesion, study)
        (full, seconds), (quick, preview) = (
            timed(sample, model, method=method, random_seed=options.seed, progressbar=False)
            for method in ("mcmc", "laplace")
        )
        full, quick = full.posterior, quick.posterior
        peer, (exact, rough) = timed(fit_least_squares, study)[1], map(pattern, (full, quick))
        gaps = (rough.mean(axis=(0, 1)) - exact.mean(axis=(0, 1))) / exact.std(axis=(0, 1))
        rows[name] = {
            "pixels": len(study.pixels),
            "frames": len(study.times),
            "least squares s": peer,
            "building s": building,
            "sampling s": seconds,
            "ratio": seconds / peer,
            "ratio of both": (building + seconds) / peer,
            "converged": full.attrs["converged"],
            "preview s": preview,
            "its ratio": preview / peer,
            "with building": (building + preview) / peer,
            "its error, in sd": np.sqrt(np.mean(gaps**2)),
            "its sd, relative": np.median(rough.std(axis=(0, 1)) / exact.std(axis=(0, 1))),
            "its draws' worth": quick.attrs["importance_ess"],
        }
    return rows | {"median": pd.DataFrame(rows).median(axis=1).to_dict()}


def at_size(seed, build, pixels, frames):
    threadpool_limits(1)
    logging.disable(logging.WARNING)
    fit(simulate_perfusion(0, pixels=100).study(), 0, build, draws=10)  # loads the kernels
    study = simulate_perfusion(seed, pixels=pixels, frames=frames).study()
    posterior, seconds = timed(fit, study, seed, build, mp_ctx="fork")
    peaks = [resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return {"s": seconds, "converged": posterior.attrs["converged"], "largest process, GB": max(peaks) / 1e6}


def tenfold(options):
    rows = {}
    for build, size in product((fermi_lesion, fermi_hbm), [(600, 50), (6000, 50), (600, 500)]):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # so that each has its own peak of memory
            rows[f"{build.__name__} {size}"] = pool.submit(at_size, options.seed, build, *size).result()
    return rows


def edited(**priors):
    return lambda study: fermi_lesion(study, priors=priors)


def known_mean(study):
    with fermi_lesion(study) as model:
        pm.Potential("known_mean", -(((model["mbf"].mean() / 2.8 - 1) / 0.002) ** 2) / 2)
    return model


EDITS = {
    "unedited": fermi_lesion,
    "log-Student flow": edited(mbf=lambda mu, sigma: log_student(None, mu, sigma)),
    "Student field": edited(mbf_field=lambda sigma: pm.StudentT.dist(4, sigma=sigma)),
    "Laplace field": edited(mbf_field=lambda sigma: pm.Laplace.dist(0, sigma)),
    "half-Cauchy spread": edited(mbf_field_sd=pm.HalfCauchy.dist(1)),
    "level cut off below the data's": edited(mbf_mu=pm.TruncatedNormal.dist(0.7, 1, upper=1)),
    "mixture for the level": edited(mbf_mu=pm.NormalMixture.dist([0.5, 0.5], [0, 1.1], 0.3)),
    "Student likelihood": lambda study: fermi_lesion(study, likelihood="student-t"),
    "mean flow known to 0.2%": known_mean,
}


def priors(options):
    """Processor time on one core, over the unedited model's."""
    rows = {name: {} for name in EDITS}
    for pixels in (200, 1000):
        study, times = simulate_perfusion(options.seed, pixels=pixels).study(), []
        for name, build in EDITS.items():
            posterior, seconds = timed(fit, study, options.seed, build, cores=1, clock=time.process_time)
            times.append(seconds)
            rows[name] |= {f"{pixels} s": seconds, f"{pixels} ratio": seconds / times[0]}
            rows[name][f"{pixels} converged"] = posterior.attrs["converged"]
    return rows


def nutpie(options):
    """Processor time on one core, with tuning. Only nutpie's compilation is left out."""
    import nutpie

    cpu = {"clock": time.process_time}
    model = fermi_lesion(simulate_scanner(options.seed, pixels=350, frames=50).study())
    ours, our_seconds = timed(sample, model, 500, random_seed=options.seed, cores=1, progressbar=False, **cpu)
    # From its own jittered start it never finds this posterior, so it is given one of our draws.
    start = {rv: ours.posterior[rv.name].values[0, -1].astype(float) for rv in model.free_RVs}
    compiled, compilation = timed(
        nutpie.compile_pymc_model, model, initial_points=start, jitter_rvs=set(), **cpu
    )
    settings = {"draws": 500, "chains": 2, "cores": 1, "seed": options.seed, "progress_bar": False}
    theirs, their_seconds = timed(nutpie.sample, compiled, **settings, **cpu)
    flows, rows = [each.posterior["mbf"].values.astype(float) for each in (ours, theirs)], {}
    for name, flow, seconds in zip(("sample", "nutpie"), flows, (our_seconds, their_seconds), strict=True):
        ess = array_stats.ess(flow, chain_axis=0, draw_axis=1)
        rows[name] = {"s": seconds, "median ESS/s": np.median(ess) / seconds, "least": ess.min() / seconds}
    pair = [pattern(each.posterior).astype(float) for each in (ours, theirs)]
    errors = np.hypot(*(array_stats.mcse(each, chain_axis=0, draw_axis=1) for each in pair))
    gaps = (pair[0].mean(axis=(0, 1)) - pair[1].mean(axis=(0, 1))) / errors
    rows["nutpie"] |= {
        "compilation s": compilation,
        "RMS z of the gaps in pattern": np.sqrt(np.mean(gaps**2)),
        "our sd of flow over its": np.median(flows[0].std(axis=(0, 1)) / flows[1].std(axis=(0, 1))),
    }
    return rows


if __name__ == "__main__":
    sections = {each.__name__: each for each in (converged, tenfold, priors, nutpie)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--cases", type=lambda text: Path(text).resolve())
    parser.add_argument("--seed", type=int, default=int(time.time()) % 100_000)  # fresh inputs each run
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for build in fermi_lesion, fermi_hbm:  # loads the kernels
            fit(simulate_perfusion(0, pixels=100).study(), 0, build, draws=10)
        for name in options.sections:
            table = pd.DataFrame.from_dict(sections[name](options), orient="index").to_markdown(
                floatfmt=".4g"
            )
            print(f"\n## {name} (seed {options.seed})\n\n{table}", flush=True)
