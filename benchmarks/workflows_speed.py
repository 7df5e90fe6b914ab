"""Time the commands and every feature around the samplers on fresh inputs, and print Markdown tables.

    python benchmarks/workflows_speed.py [PART ...] [--seed N] [--cases FOLDER ...]

By default the timings run: commands, first, reading, preparing, exams, cohort, population and diagnostics. The
checks forms, saturation and kills run when they are named. `commands` also times each FOLDER that has a case.json
with the command's arguments. Times are elapsed seconds. Commands may use every core, and functions use one.
"""

import argparse
import json
import logging
import os
import runpy
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode

import arviz as az
import nibabel as nib
import numpy as np
import pydicom
import pymc as pm
import SimpleITK as sitk
from breathing import ours, simple_itk
from population_accuracy import QUIET, cohort_from
from threadpoolctl import threadpool_limits

from cardiobayes import diagnostics as checks
from cardiobayes.imaging import SaturationRecovery, load_perfusion
from cardiobayes.imaging.perfusion.region import Region
from cardiobayes.imaging.series import read_series
from cardiobayes.inference import sample
from cardiobayes.models import (
    fermi_lesion,
    measure,
    population_model,
    simulate_perfusion,
    simulate_scanner,
    simulate_tagged,
)
from cardiobayes.workflows.cli import main

TESTS = Path(__file__).parents[1] / "tests"
writers = argparse.Namespace(**runpy.run_path(TESTS / "imaging" / "writers.py"))
harness = argparse.Namespace(**runpy.run_path(TESTS / "workflows" / "cohort" / "harness.py"))
PROGRAM = Path(sys.executable).with_name("cardiobayes")
DIAGNOSTICS = ["waic", "loo", "posterior_predictive", "loo_pit", "residual_autocorrelation"]
DIAGNOSTICS += ["prior_sensitivity", "add_log_densities"]
FAULTS = {
    "kinetics": ["fermi", "two-compartment"],
    "contrast_to_noise": [4, 6, 10, 20, 1000],
    "delay_variation": [0, 0.5, 1.5],
    "noise_correlation": [0, 0.6],
    "edge_blood": [0, 0.3],
    "breathing": [0, 0, 2],
    "shading": [1, 2],
    "bad_frame": [None] * 14 + list(range(12, 26, 2)),
}


def seconds(function, *arguments, repeats=1, **options):
    """The shortest time of the calls, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments, **options)
        times.append(time.perf_counter() - start)
    return min(times), result


def wall_clock(*words, repeats=1, cwd=None, **environment):
    run = partial(subprocess.run, check=True, capture_output=True, cwd=cwd, env=os.environ | environment)
    return seconds(run, list(map(str, words)), repeats=repeats)[0]


def timed_command(out, *words, **options):
    """A command's whole time, and how much of it was sampling."""
    whole = wall_clock(PROGRAM, *words, "--quiet", "--out", out, **options)
    summaries = [*out.glob("*/summary.json")] or [out / "summary.json"]
    return whole, sum(json.loads(path.read_text())["sampling_s"] for path in summaries)


def table(title, headings, rows):
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    for row in rows:
        cells = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)


def reading(folder, rng):
    def with_simpleitk(path):
        return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))

    def with_pydicom(path):
        images = sorted(map(pydicom.dcmread, path.iterdir()), key=lambda data: data.AcquisitionTime)
        return np.stack([data.pixel_array for data in images])

    def rows():
        sitk.ProcessObject.SetGlobalWarningDisplay(False)
        for shape in ((128, 128, 1, 40), (256, 256, 3, 60), (256, 256, 3, 400)):
            series = rng.integers(0, 1000, shape, np.uint16)
            dicom = writers.write_dicom(folder / str(shape[3]), series, 0.8 * np.arange(shape[3]))
            nifti = writers.write_nifti(folder / "series.nii.gz", series)
            calls = [
                (read_series, dicom),
                (with_simpleitk, dicom),
                (with_pydicom, dicom),
                (read_series, nifti),
            ]
            calls.append((lambda path: np.asarray(nib.load(path).dataobj), nifti))
            yield " x ".join(map(str, shape)), *(seconds(*call, repeats=2)[0] for call in calls)

    table("Reading (s)", ["series", "DICOM", "SimpleITK", "pydicom loop", "NIfTI", "nibabel"], rows())


def forms(folder, rng):
    """The same phantom in every format, through the command line."""
    scan, maps = writers.small_scan(rng.integers(2**31), pixels=150), {}
    for form, arguments in writers.every_form(folder, *scan).items():
        words = [str(arguments.pop("series"))] + [
            f"--{k.replace('_', '-')}={v}" for k, v in arguments.items()
        ]
        quick = ["--model=fermi-hbm", "--chains=2", "--draws=50", "--cores=1", "--quiet"]
        assert main(["perfusion", *words, *quick, "--out", str(folder / "out")]) == 0
        image = nib.load(folder / "out" / "mbf.nii.gz")
        corners = nib.affines.apply_affine(image.affine, [[0, 0, 0], [*image.shape[:2], 0]])
        maps[form] = image.get_fdata(), corners if image.header["sform_code"] else None
    flow, place = maps["nifti"]
    rows = [
        (form, np.abs(values - flow).max(), "none" if corners is None else np.abs(corners - place).max())
        for form, (values, corners) in maps.items()
    ]
    table("Largest difference from NIfTI's result", ["form", "flow (mL/min/g)", "position (mm)"], rows)


def saturation(folder, rng):
    """How often a linear scan is taken to contradict `linear`, and how well conversion restores flow."""

    def is_called_saturated():
        ranges = {"pixels": (100, 500), "frames": (26, 80)}
        options = {name: rng.integers(*ends) for name, ends in ranges.items()}
        options |= {name: rng.choice(values) for name, values in FAULTS.items()}
        phantom = simulate_perfusion(
            rng.integers(2**31), flow=rng.uniform(0.8, 4), delay=rng.uniform(0, 3), **options
        )
        return bool(phantom.study(linear=True).relative_because)

    alarms = sum(is_called_saturated() for _ in range(400))
    table("Linear scans with faults, from the simulator", ["scans", "called saturated"], [(400, alarms)])

    def flows():
        sequence = SaturationRecovery(110, flip_angle=12, repetition_time=2.5, pulses_to_centre=30)
        phantom = simulate_perfusion(rng.integers(2**31), pixels=500, contrast_to_noise=1e4)
        masks = phantom.myocardium, phantom.blood_pool
        for rate, options in product((5, 10, 25), ({}, {"sequence": sequence})):
            series = writers.saturate(phantom, sequence, rate)
            study = load_perfusion(series, *masks, times=phantom.times, axes="xyt", **options)
            if study.relative_because:
                yield rate, "yes" if options else "no", "relative"
                continue
            trace = sample(fermi_lesion(study), 50, chains=2, random_seed=1, cores=1, progressbar=False)
            flow = trace.posterior["mbf"].mean(("chain", "draw")).values
            yield rate, "yes" if options else "no", float(np.mean(flow / phantom.truth(study)[0]))

    table(
        "Flow in a saturated scan", ["blood's peak rise in R1 (1/s)", "converted", "flow over truth"], flows()
    )


def write_studies(folder, rng, command, count=1, **simulation):
    """Fresh simulated studies, as rows of a manifest."""
    first = int(rng.integers(10**6))
    return [harness.write_study(folder, first + k, command, simulation) for k in range(count)]


def scanner_command(folder, rng, masks=True, **simulation):
    phantom, stem = simulate_scanner(rng.integers(2**31), **simulation), folder / str(rng.integers(2**31))
    affine = writers.short_axis_affine(pixel=(phantom.pixel_size,) * 2)

    def saved(name):
        return writers.write_nifti(f"{stem}-{name}.nii.gz", getattr(phantom, name)[:, :, None], affine)

    words = ["perfusion", saved("series"), "--times", writers.write_times(Path(f"{stem}.csv"), phantom.times)]
    drawn = ["--myocardium", saved("myocardium"), "--blood-pool", saved("blood_pool")]
    return [*words, "--saturation-time", 100, *drawn * masks]


def tagged_command(folder, rng, mask=True):
    study, stem = simulate_tagged(scanner=True, random_seed=rng).study, folder / str(rng.integers(2**31))
    series = writers.write_nifti(f"{stem}.nii.gz", np.moveaxis(study.frames, 0, 2)[:, :, None])
    wall = writers.write_nifti(f"{stem}-wall.nii.gz", study.myocardium[:, :, None])
    return ["track", series, *["--myocardium", wall] * mask]


def commands(folder, rng):
    out = folder / "out"
    inputs = {
        "`perfusion`, scanner-like": (scanner_command(folder, rng), None),
        "the same without masks": (scanner_command(folder, rng, masks=False), None),
        "the same with 3,000 pixels": (scanner_command(folder, rng, pixels=3000), None),
        "`track`, scanner-like": (tagged_command(folder, rng), None),
        "the same without a mask": (tagged_command(folder, rng, mask=False), None),
    }
    for case in arguments.cases:
        inputs[case.name] = json.loads((case / "case.json").read_text())["arguments"].split(), case

    def rows():
        for words, _ in list(inputs.values())[:4:3]:  # these fill the compiler's cache
            timed_command(out / words[0], *words)
        for number, (name, (words, cwd)) in enumerate(inputs.items()):
            pymc = wall_clock(sys.executable, "-c", "import pymc")
            whole, sampling = timed_command(out / str(number), *words, cwd=cwd)
            yield name, whole, sampling, whole - sampling, pymc, (whole - sampling) / pymc

    headings = ["command", "whole", "sampling", "overhead", "`import pymc`", "ratio"]
    table("Whole commands (s); the target ratio is 2", headings, rows())
    others = {"`--help`": ["--help"], "`report` of a perfusion run": ["report", out / "0"]}
    table(
        "Without sampling (s)", ["command", "time"], [(k, wall_clock(PROGRAM, *v)) for k, v in others.items()]
    )


def first(folder, rng):
    def rows():
        for words in scanner_command(folder, rng), tagged_command(folder, rng):
            cache = {"NUMBA_CACHE_DIR": str(folder / "cache")}
            yield f"`{words[0]}`", *(timed_command(folder / words[0], *words, **cache)[0] for _ in range(2))

    table("With an empty compiler cache (s)", ["command", "first run", "second run"], rows())


def preparing(folder, rng):
    def rows():
        for pixels, frames in (400, 40), (4000, 40), (400, 400):
            phantom = simulate_scanner(rng.integers(2**31), pixels=pixels, frames=frames)
            region = Region.around(phantom.series, phantom.myocardium, None)
            load = partial(load_perfusion, phantom.series, times=phantom.times, axes="xyt")
            calls = [partial(method, region, frames // 3) for method in (ours, simple_itk)]
            calls += [partial(load, phantom.myocardium, phantom.blood_pool), load]
            yield pixels, frames, *(seconds(call)[0] for call in calls)

    headings = ["pixels", "frames", "breathing", "SimpleITK's affine", "`load_perfusion`", "without masks"]
    table("Preparing a scanner-like slice (s)", headings, rows())


def exams(folder, rng):
    seed, out = rng.integers(2**31), folder / "out"
    for number, flow in (1, 2.5), (2, 1.0):
        phantom = simulate_scanner(seed, flow=flow, deficit=0)
        affine, stack = writers.short_axis_affine(pixel=(phantom.pixel_size,) * 2), phantom.series[:, :, None]
        series = np.repeat(stack * 3000 / stack.max(), 3, axis=2)
        writers.write_dicom(folder / "exam", series, phantom.times, number=number, affine=affine)
    scans = f"{folder / 'exam'}:1", "--rest", f"{folder / 'exam'}:2", "--saturation-time", 100
    cines = [tagged_command(folder, rng)[1] for _ in range(4)]
    rows = [
        ("stress and rest in DICOM, three slices each, no masks", *timed_command(out, "perfusion", *scans)),
        (
            "`reserve` of those",
            wall_clock(PROGRAM, "reserve", out / "stress", out / "rest", "--out", out / "r"),
            0,
        ),
        ("four tagged cines, no masks", *timed_command(folder / "tracks", "track", *cines)),
    ]
    table("Whole exams (s)", ["exam", "whole", "sampling"], rows)


def population(folder, rng):
    studies = (simulate_perfusion(rng.integers(2**31), pixels=120, frames=35, lesions=()) for _ in range(2))
    pool = [measure(sample(fermi_lesion(phantom.study()), **QUIET)) for phantom in studies]

    def rows():
        for subjects in 20, 200:
            cohort = cohort_from(pool, rng.integers(2**31), subjects, states=("rest", "stress"))
            building, model = seconds(population_model, *cohort, "flow ~ treatment * state + segment")
            fits = [seconds(sample, model, **QUIET)]
            if subjects == 20:
                fits.append(
                    seconds(pm.sample, 500, tune=500, chains=2, model=model, nuts_sampler="nutpie", **QUIET)
                )
            for sampler, (taken, trace) in zip(("`sample`", "nutpie"), fits, strict=False):
                yield (
                    subjects,
                    sampler,
                    building,
                    taken,
                    round(az.ess(trace, var_names="effect")["effect"].min().item()),
                )

    headings = ["subjects", "sampler", "building", "compiling and sampling", "least ESS of an effect"]
    table("A population with rest and stress scans (s)", headings, rows())


def diagnostics(folder, rng):
    def times(pixels):
        model = fermi_lesion(simulate_scanner(rng.integers(2**31), pixels=pixels, frames=50).study())
        trace = sample(model, 250, chains=4, random_seed=1, progressbar=False)
        calls = {name: partial(getattr(checks, name), trace) for name in DIAGNOSTICS}
        calls["prior_predictive"] = partial(checks.prior_predictive, model)
        found = {name: seconds(call) for name, call in calls.items()}
        found["compare"] = seconds(checks.compare, {"a": found["waic"][1], "b": found["waic"][1]})
        return {f"`{name}`": taken for name, (taken, _) in found.items()}, model, trace

    (small, model, trace), (large, *_) = times(300), times(3000)
    few = trace.isel(draw=slice(25), missing_dims="ignore")
    peers = {
        "`waic`": partial(pm.compute_log_likelihood, trace, extend_inferencedata=False),
        "`posterior_predictive`": partial(pm.sample_posterior_predictive, few),
    }
    peers = {name: seconds(call, model=model, progressbar=False)[0] for name, call in peers.items()}
    rows = [(name, small[name], large[name], peers.get(name, "")) for name in small]
    headings = ["function", "300 pixels", "3,000 pixels", "PyMC's log likelihood or replicates, 300 pixels"]
    table("Diagnostics of 1,000 draws of the default model (s)", headings, rows)


def cohort(folder, rng):
    studies = [row | {"chains": 2, "draws": 150} for row in write_studies(folder, rng, "perfusion", 4)]
    studies += write_studies(folder, rng, "track", 4)
    # Two commands that share nothing show how much a second core can give on this machine.
    words = PROGRAM, *scanner_command(folder, rng), "--cores=1", "--quiet", "--out"
    plain = [(*words, folder / out) for out in "ab"]
    alone = wall_clock(*plain[0], repeats=2)  # the first also fills the compiler's cache
    with ThreadPoolExecutor(2) as pool:
        together = max(pool.map(lambda words: wall_clock(*words), plain))
    words = PROGRAM, "cohort", harness.write_manifest(folder, studies), "--out"
    one, two = (wall_clock(*words, folder / str(workers), "--workers", workers) for workers in (1, 2))
    same = all(
        harness.draws_of(folder / "1" / row["id"]).equals(harness.draws_of(folder / "2" / row["id"]))
        for row in studies
    )
    headings = [
        "1 worker (s)",
        "2 workers (s)",
        "speed-up",
        "that of two plain commands",
        "same draws",
        "rerun (s)",
    ]
    row = one, two, one / two, 2 * alone / together, same, wall_clock(*words, folder / "2")
    table("A cohort of 4 perfusion and 4 tagging studies; the target speed-up is 1.7", headings, [row])


def kills(folder, rng):
    first = int(rng.integers(10**6))
    rows = [harness.write_study(folder, first + k, ("perfusion", "track")[k % 2]) for k in range(20)]
    (folder / rows[6]["series"]).write_bytes(b"corrupt")
    _, before = harness.survive_kills(folder, rows)
    states = [row["status"] for row in harness.read_table(folder / "out").values()]
    lost = len(before.items() - harness.finished(folder / "out").items())
    table(
        "20 studies, one corrupt, through a killed worker and a killed driver",
        ["done", "failed", "finished when the driver died", "of those, lost or redone"],
        [(states.count("done"), states.count("failed"), len(before), lost)],
    )


if __name__ == "__main__":
    threadpool_limits(1)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    logging.disable(logging.WARNING)
    timings = commands, first, reading, preparing, exams, cohort, population, diagnostics
    parts = {part.__name__: part for part in (*timings, forms, saturation, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--seed", type=int, default=int(time.time()))
    parser.add_argument("--cases", type=Path, nargs="+", default=[])
    arguments = parser.parse_args()
    print(f"Seed {arguments.seed}")
    for name in arguments.parts or list(parts)[: len(timings)]:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), np.random.default_rng(arguments.seed))
