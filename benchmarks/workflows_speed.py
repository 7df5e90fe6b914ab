"""Time reading, preparing, reports, start-up and cohorts on fresh inputs, and print Markdown tables.

    python benchmarks/workflows_speed.py [PART ...] [--seed N]

By default the timings run: reading, commands and cohort. The checks forms, saturation and kills run
when they are named. Reading uses one core.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS="1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode

import nibabel as nib
import numpy as np
import pydicom
import SimpleITK as sitk

from cardiobayes.imaging import SaturationRecovery, load_perfusion
from cardiobayes.imaging.series import read_series
from cardiobayes.inference import sample
from cardiobayes.models import fermi_lesion, simulate_perfusion
from cardiobayes.workflows.cli import main

TESTS = Path(__file__).parents[1] / "tests"
writers = argparse.Namespace(**runpy.run_path(TESTS / "imaging" / "writers.py"))
harness = argparse.Namespace(**runpy.run_path(TESTS / "workflows" / "cohort" / "harness.py"))
PROGRAM = Path(sys.executable).with_name("cardiobayes")
SIZES = {
    "small": (200, 40),
    "usual": (1000, 55),
    "tenfold pixels": (10_000, 55),
    "tenfold frames": (1000, 400),
}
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


def wall_clock(*words, repeats=1):
    return seconds(subprocess.run, list(map(str, words)), check=True, capture_output=True, repeats=repeats)[0]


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


def command_of(folder, row, out):
    files = ("series", "myocardium", "blood_pool", "times")
    values = {name: folder / value if name in files else value for name, value in row.items()}
    options = [
        f"--{k.replace('_', '-')}={v}" for k, v in values.items() if k not in ("id", "command", "series")
    ]
    return PROGRAM, row["command"], values["series"], *options, "--quiet", "--out", folder / out


def commands(folder, rng):
    bare, pymc = (wall_clock(sys.executable, "-c", code, repeats=3) for code in ("pass", "import pymc"))
    rows = [("python -c pass", bare), ("cardiobayes --help", wall_clock(PROGRAM, "--help", repeats=3))]
    table("Start-up (s)", ["command", "time"], [*rows, ("python -c 'import pymc'", pymc)])

    def run(command, simulation, **options):
        (row,) = write_studies(folder, rng, command, **simulation)
        whole = wall_clock(*command_of(folder, row | options, "out"))
        sampling = json.loads((folder / "out" / "summary.json").read_text())["sampling_s"]
        redraw = wall_clock(PROGRAM, "report", folder / "out")
        return whole, sampling, sampling + 2 * pymc, (whole - sampling) / pymc, redraw

    def rows():
        run("perfusion", {"pixels": 200}, draws=20, tune=10)  # these two fill the compiler's cache
        run("track", {})
        for name, (pixels, frames) in SIZES.items():
            length = (
                {"chains": 2, "draws": 20, "tune": 10} if "tenfold" in name else {"chains": 4, "draws": 250}
            )
            label = f"`perfusion`, {pixels:,} pixels, {frames} frames, {length['chains']} x {length['draws']} draws"
            yield label, *run("perfusion", {"pixels": pixels, "frames": frames}, **length)
        yield "`track`", *run("track", {})

    headings = ["command", "whole", "sampling", "target", "the rest, in imports of PyMC", "`report` alone"]
    table("Whole commands (s); the target is sampling plus two imports of PyMC", headings, rows())


def cohort(folder, rng):
    studies = [row | {"chains": 2, "draws": 150} for row in write_studies(folder, rng, "perfusion", 4)]
    studies += write_studies(folder, rng, "track", 4)
    # Two commands that share nothing show how much a second core can give on this machine.
    plain = [command_of(folder, studies[0] | {"cores": 1, "chains": 2, "draws": 20}, out) for out in "ab"]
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
    timings = ["reading", "commands", "cohort"]
    parts = {part.__name__: part for part in (reading, commands, cohort, forms, saturation, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--seed", type=int, default=int(time.time()))
    arguments = parser.parse_args()
    print(f"Seed {arguments.seed}")
    for name in arguments.parts or timings:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), np.random.default_rng(arguments.seed))
